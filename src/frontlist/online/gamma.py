"""Gamma-Poisson and Beta-binomial click rates (Agarwal and Chen 2016, chapter 6).

clicks ~ Poisson(views · site level · slot effect · segment effect · repeat effect · rate)
    rate ~ Gamma(the item's shape, mean = prior mean · the item's lift)

Views are kept by slot, so a better estimate of a slot's effect corrects every item shown in it.

Versions of one story share a level: `rate = prior mean · lift · level · own`, where `level` and
`own` are Gamma with mean 1. A version's prior is that product, given its siblings' clicks.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import betaln, gammaln, xlogy

from frontlist.numerics.arrays import Floats, Ints
from frontlist.numerics.jit import inlined, kernel
from frontlist.online.cells import Cells, claim, locate
from frontlist.online.segments import ALL_ITEMS, count_along, in_segment, segment_effect
from frontlist.online.slots import SLOTS

SHAPE = 4.0  # the book's: rates vary among items with an sd of half their mean
FIRST_RATE = 0.05
LEVEL_HALF_LIFE, LEVEL_STEP = 3600.0, 60.0
LEVEL_PRIOR_CLICKS, MOST_SAY = 50.0, 5.0
SLOT_PRIOR_CLICKS = 2.0
USER_SHIFT = 32
VERSION_SHAPE = 24.0  # without a fit, versions differ from their story with an sd of a fifth
VERSION_HEDGE = 2.0  # Scores allow this many times that variance: a missed winner costs the most.
MOST_SIBLINGS = 32  # that inform one version, so that a huge story costs no more than this

NOW, REFIT_TIME, LEVEL_TIME, UNFITTED_VIEWS, LEVEL_CLICKS, LEVEL_EXPECTED = range(6)
LEVEL, SLOTS_IN_USE, PRIOR_MEAN, HALF_LIFE, STRENGTH, IS_BINOMIAL = range(6, 12)
CLICKS, LIFT, PRIOR_SHAPE, VIEWS = range(4)


class Rates(NamedTuple):
    items: Floats
    """A row for each: `CLICKS`, `LIFT`, `PRIOR_SHAPE`, then from `VIEWS` its views in each slot,
    weighted by the other effects at the time."""
    slot_clicks: Floats
    slot_effects: Floats
    repeat_effects: Floats
    """By the times that the user has seen the item. The last holds for any more."""
    state: Floats
    to_next: Ints = np.zeros(0, np.int32)
    """See `Stories`."""
    version_shape: Floats = np.array([VERSION_SHAPE])


def start_rates(
    half_life: float, prior_mean: float, strength: float, binomial: bool, repeat_effects: Floats
) -> Rates:
    state = np.array([*[-np.inf] * 3, 0, 0, 0, 1, 1, prior_mean, half_life, strength, binomial])
    items = np.zeros((0, VIEWS + SLOTS))
    return Rates(items, np.zeros(SLOTS), np.ones(SLOTS), repeat_effects, state)


@inlined
def _exposure(rates: Rates, item: int) -> float:
    """The item's views, as so many views of the first slot."""
    exposure = 0.0
    for slot in range(int(rates.state[SLOTS_IN_USE])):
        exposure += rates.items[item, VIEWS + slot] * rates.slot_effects[slot]
    return exposure


@inlined
def _story_level(
    rates: Rates, item: int, with_own: bool, hedge: float
) -> tuple[float, float, float]:
    """The mean and shape of a version's `level`, from its siblings; and the shape of its `own`.

    The prior's shape is split so that a version whose siblings have no views keeps its whole
    variance. However many views a sibling has, it counts for no more than `own`'s shape in clicks.
    """
    whole = rates.items[item, PRIOR_SHAPE]
    own_shape = max(rates.version_shape[0] / hedge, 1.25 * whole)
    prior_shape, level, shape = whole * (own_shape + 1) / (own_shape - whole), 0.0, 0.0
    for _ in range(3):  # Each round weighs the siblings at the level that the one before found.
        shape, expected, other = prior_shape, prior_shape, np.int64(item)
        for _ in range(MOST_SIBLINGS):
            other += rates.to_next[other]
            if other != item or with_own:
                due = rates.state[PRIOR_MEAN] * rates.items[other, LIFT] * _exposure(rates, other)
                weight = own_shape / (own_shape + level * due)
                shape += weight * rates.items[other, CLICKS]
                expected += weight * due
            if other == item:
                break
        level = shape / expected
    return level, shape, own_shape


@kernel
def story_state(rates: Rates, items: Ints) -> tuple[tuple[float, float, float], Floats]:
    """The story's level from all its versions; and rows of these ones' clicks, views and means."""
    table = np.empty((3, len(items)))
    for n, item in enumerate(items):
        table[0, n], table[1, n] = rates.items[item, CLICKS], _exposure(rates, item)
        table[2, n] = rates.state[PRIOR_MEAN] * rates.items[item, LIFT]
    return _story_level(rates, items[0], True, 1.0), table


@inlined
def _posterior(rates: Rates, item: int) -> tuple[float, float, float]:
    """The mean and the shape of an item's rate, and the share of it that rests on views."""
    prior_shape, exposure = rates.items[item, PRIOR_SHAPE], _exposure(rates, item)
    prior_mean = rates.state[PRIOR_MEAN] * rates.items[item, LIFT]
    if item < len(rates.to_next) and rates.to_next[item]:
        level, level_shape, own_shape = _story_level(rates, item, False, VERSION_HEDGE)
        prior_mean *= level
        prior_shape = level_shape * own_shape / (level_shape + own_shape + 1)
    views = prior_shape / prior_mean + exposure
    shape = prior_shape + rates.items[item, CLICKS]
    return shape / views, shape, exposure / views


def pairs_in(seen: Cells) -> tuple[Ints, Ints]:
    """The user and the item of each place. An empty one has the user -1."""
    return (seen.keys >> USER_SHIFT) - 1, seen.keys & (1 << USER_SHIFT) - 1


def pair_keys(users: Ints, items: Ints) -> Ints:
    return ((users + 1) << USER_SHIFT) + items


@inlined
def _pair(user: int, item: int) -> int:
    return ((np.int64(user) + 1) << USER_SHIFT) + item  # type: ignore[return-value]


@inlined
def _repeat_effect(rates: Rates, seen: Cells, user: int, item: int) -> float:
    if user < 0:
        return 1.0
    times = seen.values[locate(seen, _pair(user, item)), 0]
    return rates.repeat_effects[int(min(times, len(rates.repeat_effects) - 1))]


@inlined
def _mean_and_sd(state: Floats, rate: float, shape: float) -> tuple[float, float]:
    mean = min(rate, 1.0)
    if state[IS_BINOMIAL]:
        return mean, math.sqrt(mean * max(1 - mean, 1e-12) / (shape / mean + 1))
    return mean, mean / math.sqrt(shape)


@kernel
def score_items(
    rates: Rates, cells: Cells, seen: Cells, users: Ints, paths: Ints, starts: Ints, items: Ints
) -> Floats:
    """Rows of the click rate's mean and sd, then of the log of the mean and its sd.

    Visit `v`, by `users[v]` in the segment `paths[v]`, scores `items[starts[v]:starts[v + 1]]`.
    """
    scores, state = np.empty((4, len(items))), rates.state
    now, half_life = state[NOW], state[HALF_LIFE]
    for visit, user in enumerate(users):
        path = paths[visit]
        effect = state[LEVEL] * (segment_effect(cells, path, now, half_life) if len(path) else 1.0)
        for n in range(starts[visit], starts[visit + 1]):
            item = items[n]
            rate, shape, _ = _posterior(rates, item)
            rate, shape = in_segment(
                cells, path, item, rate, shape, state[STRENGTH], now, half_life
            )
            rate *= effect * _repeat_effect(rates, seen, user, item)
            mean, sd = _mean_and_sd(state, rate, shape)
            scores[0, n], scores[1, n], scores[2, n], scores[3, n] = (
                mean,
                sd,
                math.log(rate),
                sd / mean,
            )
    return scores


@kernel
def follow_clicks(
    rates: Rates,
    cells: Cells,
    seen: Cells,
    in_use: int,
    rows: Ints,
    paths: Ints,
    columns: Floats,
    learn: bool,
) -> Floats:
    """Predict each event, and then learn it if asked. Returns rows of means, sds and shapes.

    `rows` has rows of users, items and slots, and `columns` of times, clicks and views. `in_use` is
    the number of items.
    """
    predictions, state = np.empty((3, rows.shape[1])), rates.state
    half_life = state[HALF_LIFE]
    for n in range(rows.shape[1]):
        user, item, slot, path = rows[0, n], rows[1, n], rows[2, n], paths[n]
        time, clicks, views = columns[0, n], columns[1, n], columns[2, n]
        if learn and time > state[NOW]:
            _advance(state, time)
            if time - state[REFIT_TIME] > half_life / 16:
                refit(rates, in_use)
        now = state[NOW]
        overall, overall_shape, known = _posterior(rates, item)
        rate, shape = in_segment(
            cells, path, item, overall, overall_shape, state[STRENGTH], now, half_life
        )
        of_segment = segment_effect(cells, path, now, half_life) if len(path) else 1.0
        of_slot = rates.slot_effects[slot]
        effect = state[LEVEL] * of_segment * _repeat_effect(rates, seen, user, item)
        predictions[0, n], predictions[1, n] = _mean_and_sd(state, rate * effect * of_slot, shape)
        predictions[2, n] = shape
        if not learn:
            continue
        # Only a known item says anything about the site, and a row of many views says little more
        # than one of a few: its surprise is more likely the item's own.
        expected = views * effect * of_slot * rate
        say = known / (1 + expected * (1 / shape + 1 / MOST_SAY))
        credible = say * min(clicks, 3 * expected + min(views, 10))
        if time > -np.inf:
            state[LEVEL_CLICKS] += credible
            state[LEVEL_EXPECTED] += say * expected / state[LEVEL]
        if len(path):
            if_typical = say * expected * overall / (rate * of_segment)
            count_along(cells, path, ALL_ITEMS, credible, if_typical, now, half_life)
            count_along(cells, path, item, clicks, views * effect * of_slot, now, half_life)
        if user >= 0:
            seen.values[claim(seen, _pair(user, item)), 0] += min(views, 1.0)
        state[SLOTS_IN_USE] = max(state[SLOTS_IN_USE], slot + 1)
        rates.items[item, CLICKS] += clicks
        rates.items[item, VIEWS + slot] += views * effect
        rates.slot_clicks[slot] += clicks
        # A refit visits every item, so waiting this long keeps the cost per event constant.
        state[UNFITTED_VIEWS] += min(views, 32)
        if state[UNFITTED_VIEWS] >= max(32, in_use):
            refit(rates, in_use)
    return predictions


@inlined
def _advance(state: Floats, time: float) -> None:
    """The level moves only in steps of time, so rows of one moment are all weighed alike."""
    state[NOW] = time
    if time - state[LEVEL_TIME] >= LEVEL_STEP:
        kept = np.exp2((state[LEVEL_TIME] - time) / LEVEL_HALF_LIFE)
        state[LEVEL_CLICKS] *= kept
        state[LEVEL_EXPECTED] *= kept
        clicks, expected = state[LEVEL_CLICKS], state[LEVEL_EXPECTED]
        state[LEVEL] = (LEVEL_PRIOR_CLICKS + clicks) / (LEVEL_PRIOR_CLICKS + expected)
        state[LEVEL_TIME] = time


@kernel
def refit(rates: Rates, in_use: int) -> None:
    """Fade the counts, and take one EM step for the slots' effects and the prior mean."""
    state, slots, items = rates.state, int(rates.state[SLOTS_IN_USE]), rates.items
    elapsed = state[NOW] - state[REFIT_TIME] if state[REFIT_TIME] > -np.inf else 0.0
    kept = np.exp2(-elapsed / state[HALF_LIFE])
    state[REFIT_TIME], state[UNFITTED_VIEWS] = state[NOW], 0
    expected = np.zeros(slots)
    clicks, exposure = 0.1, 0.1 / state[PRIOR_MEAN]
    for item in range(in_use):
        items[item, CLICKS] *= kept
        for slot in range(slots):
            items[item, VIEWS + slot] *= kept
        rate, _, known = _posterior(rates, item)
        for slot in range(slots):
            expected[slot] += items[item, VIEWS + slot] * rate
        clicks += (1 - known) * items[item, CLICKS]
        exposure += (1 - known) * _exposure(rates, item) * items[item, LIFT]
    state[PRIOR_MEAN] = max(clicks / exposure, 1e-6)

    # Each slot's effect is shrunk toward the one above it, and the first is the unit.
    effect = 1.0
    for slot in range(SLOTS):
        if slot < slots:
            rates.slot_clicks[slot] *= kept
            prior_views = SLOT_PRIOR_CLICKS / effect
            effect = (rates.slot_clicks[slot] + SLOT_PRIOR_CLICKS) / (expected[slot] + prior_views)
        rates.slot_effects[slot] = effect
    unit = rates.slot_effects[0]
    state[PRIOR_MEAN] *= unit
    for slot in range(SLOTS):
        rates.slot_effects[slot] /= unit


def negative_binomial(clicks: Floats, views: Floats, alpha: Floats, gamma: Floats) -> Floats:
    """For Poisson clicks and a Gamma rate.

    >>> float(np.exp(negative_binomial(np.arange(500), 100, 4, 100)).sum().round(9))
    1.0
    """
    ways = gammaln(clicks + alpha) - gammaln(alpha) - gammaln(clicks + 1)
    return ways - alpha * np.log1p(views / gamma) + xlogy(clicks, views / (gamma + views))


def beta_binomial(clicks: Floats, views: Floats, alpha: Floats, gamma: Floats) -> Floats:
    """For binomial clicks and a Beta rate.

    >>> float(np.exp(beta_binomial(np.arange(101), 100, 4, 100)).sum().round(9))
    1.0
    """
    misses, beta = views - clicks, np.maximum(gamma - alpha, 1e-9)
    ways = -np.log1p(views) - betaln(clicks + 1, misses + 1)
    return ways + betaln(clicks + alpha, misses + beta) - betaln(alpha, beta)
