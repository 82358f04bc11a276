"""Scoring and learning for `s = offset + site + slot + α + β + u'v`, one event at a time.

The user, the item and the site's level are independent Gaussians, updated by moment matching.
An item is not independent of the slots: one seen only in slot 3 may be poor, or the slot may be.
So each item's belief is kept *given* the slots' effects `c`, with mean `m + B'c`. Whatever is
later learned about a slot then corrects every item that was shown in it.
"""

import math
from typing import NamedTuple

import numpy as np

from frontlist.numerics.arrays import Floats, Ints
from frontlist.numerics.jit import inlined, kernel
from frontlist.online.beliefs import GUEST, GaussianState, project, recall, remember
from frontlist.online.link import click_moments, observe, thinned_update, to_click_rates
from frontlist.online.slots import SLOTS

HOUR, DAY = 3600.0, 86400.0
SITE_HALF_LIFE, SLOT_HALF_LIFE = 12 * HOUR, 30 * DAY
NOW, LEVEL, LEVEL_VARIANCE, SLOTS_IN_USE = range(4)


class Site(NamedTuple):
    """What all events share. Slot arrays leave out the first slot, whose effect is 0."""

    state: Floats
    """The latest time, the level's mean and variance, and how many slots have had an event."""
    slot_means: Floats
    slot_covariance: Floats
    start_slot_variances: Floats
    start_level_variance: float
    noise_variance: float
    """0 for clicks."""


def start_site(slot_variances: Floats, level_variance: float, noise_variance: float) -> Site:
    state = np.array([-np.inf, 0.0, level_variance, 0.0])
    variances = np.array(slot_variances, np.float64)
    settings = float(level_variance), float(noise_variance)
    return Site(state, np.zeros(SLOTS - 1), np.diag(variances), variances, *settings)


class _Pair(NamedTuple):
    """Scratch space for one user and one item."""

    user_mean: Floats
    user_covariance: Floats
    user_gain: Floats
    item_mean: Floats
    item_covariance: Floats
    item_gain: Floats
    loadings: Floats
    """How the score moves with each slot's effect."""
    slot_gain: Floats
    trace_weights: Floats


@kernel
def _scratch(size: int) -> _Pair:
    vectors, triangles = np.zeros((4, size)), np.zeros((3, size * (size + 1) // 2))
    slots = np.zeros((2, SLOTS - 1))
    for a in range(1, size):
        for b in range(1, a + 1):
            triangles[2, a * (a + 1) // 2 + b] = 1 if a == b else 2
    return _Pair(
        vectors[0], triangles[0], vectors[1],
        vectors[2], triangles[1], vectors[3],
        slots[0], slots[1], triangles[2],
    )  # fmt: skip


@inlined
def _meet(
    items: GaussianState, item: int, site: Site, pair: _Pair
) -> tuple[float, float, float, float]:
    """Bring an item to the user in `pair`.

    Returns the score's mean in the first slot; its variance given the slots' effects; the item's
    part of that variance; and the share of the item's learning that remains.
    """
    user, mean = pair.user_mean, pair.item_mean
    kept = recall(items, item, site.state[NOW], mean, pair.item_covariance)
    for slot in range(int(site.state[SLOTS_IN_USE])):
        loading = 0.0
        if kept > 0:
            for a in range(len(mean)):
                coupling = kept * items.couplings[items.places[item], slot, a]
                mean[a] += coupling * site.slot_means[slot]
                loading += coupling * (user[a] if a else 1.0)
        pair.loadings[slot] = loading
    score = site.state[LEVEL] + user[0] + mean[0]
    for a in range(1, len(mean)):
        score += user[a] * mean[a]
    of_item = project(pair.item_covariance, user, pair.item_gain)
    variance = of_item + project(pair.user_covariance, mean, pair.user_gain)
    for entry in range(len(pair.trace_weights)):
        both = pair.user_covariance[entry] * pair.item_covariance[entry]
        variance += pair.trace_weights[entry] * both
    return score, variance, of_item, kept


@inlined
def _slot_variance(site: Site, pair: _Pair) -> float:
    variance, slots = 0.0, int(site.state[SLOTS_IN_USE])
    for a in range(slots):
        gain = 0.0
        for b in range(slots):
            gain += site.slot_covariance[a, b] * pair.loadings[b]
        pair.slot_gain[a] = gain
        variance += gain * pair.loadings[a]
    return max(variance, 0.0)


@inlined
def _on_response_scale(score: float, variance: float, noise_variance: float) -> tuple[float, float]:
    if noise_variance > 0:
        return score, math.sqrt(variance)
    first, second, _ = click_moments(score, variance)
    return first, math.sqrt(max(second - first * first, 0.0))


@kernel
def score_lists(
    users: GaussianState,
    items: GaussianState,
    site: Site,
    visitors: Ints,
    offsets: Floats,
    starts: Ints,
    candidates: Ints,
) -> Floats:
    """Score `candidates[starts[v]:starts[v + 1]]` for each visit `v`, changing nothing.

    The rows are the response's mean and sd, then what a policy ranks by: that mean as log-odds or
    in units of the noise, and the sd on that scale that is due to the item.
    """
    scores = np.empty((4, len(candidates)))
    pair, noise = _scratch(users.start_means.shape[1]), site.noise_variance
    for visit, user in enumerate(visitors):
        recall(users, user, site.state[NOW], pair.user_mean, pair.user_covariance)
        for n in range(starts[visit], starts[visit + 1]):
            score, variance, of_item, _ = _meet(items, candidates[n], site, pair)
            of_slots = _slot_variance(site, pair)
            scores[0, n], scores[1, n] = score + offsets[visit], variance + of_slots
            scores[3, n] = math.sqrt((of_item + of_slots) / (noise if noise > 0 else 1.0))
    if noise > 0:
        for n in range(len(candidates)):
            scores[1, n], scores[2, n] = math.sqrt(scores[1, n]), scores[0, n] / math.sqrt(noise)
    else:
        to_click_rates(scores[0], scores[1], scores[2])
    return scores


@kernel
def follow_events(
    users: GaussianState,
    items: GaussianState,
    site: Site,
    user_rows: Ints,
    item_rows: Ints,
    slots: Ints,
    columns: Floats,
    predict: bool,
    learn: bool,
) -> Floats:
    """Predict each event, or learn it, or do one and then the other.

    `columns` has rows of offsets, times, responses and views, the last two already weighted. For
    single views from a log that keeps only some non-clicks, a fifth row has the share kept.
    Returns rows of means and sds, which are filled if `predict`.
    """
    predictions = np.empty((2, len(item_rows)))
    pair, noise = _scratch(users.start_means.shape[1]), site.noise_variance
    for n in range(len(item_rows)):
        user, item, slot = user_rows[n], item_rows[n], slots[n] - 1
        response, views = columns[2, n], columns[3, n]
        if learn:
            _advance(site, columns[1, n], slot)
        now = site.state[NOW]
        recall(users, user, now, pair.user_mean, pair.user_covariance)
        score, variance, of_item, kept = _meet(items, item, site, pair)
        score += columns[0, n] + (site.slot_means[slot] if slot >= 0 else 0.0)
        if predict:
            shown = variance + _slot_variance(site, pair)
            predictions[0, n], predictions[1, n] = _on_response_scale(score, shown, noise)
        if not learn or views == 0:
            continue

        if views > 1 and users.places[user] == GUEST and len(columns) == 4:
            # The views are those of many visitors, whose differences average out.
            averaged = (variance - of_item) * (1 - 1 / views)
            variance -= averaged
            if noise == 0:
                rate = click_moments(score, averaged)[0]
                score = math.log(rate / (1 - rate))
        if slot >= 0:
            pair.loadings[slot] += 1
        of_slots = _slot_variance(site, pair)
        variance += of_slots + site.state[LEVEL_VARIANCE]
        if len(columns) > 4:
            slope, curvature = thinned_update(response > 0, score, variance, columns[4, n])
            slope, curvature = views * slope, min(views * curvature, 0.9 / variance)
        else:
            slope, curvature = observe(score, variance, response, views, noise)

        remember(
            users, user, now, views,
            pair.user_mean, pair.user_covariance, pair.user_gain, slope, curvature,
        )  # fmt: skip
        _update_item(items, item, kept, site, pair, views, of_slots, slope, curvature)
    return predictions


@inlined
def _advance(site: Site, time: float, slot: int) -> None:
    """Let the site's own effects fade up to `time`. A late event counts as happening now."""
    state = site.state
    state[SLOTS_IN_USE] = max(state[SLOTS_IN_USE], slot + 1)
    elapsed = time - state[NOW]
    if elapsed > 0:
        state[NOW] = time
        kept, start = np.exp2(-elapsed / SITE_HALF_LIFE), site.start_level_variance
        state[LEVEL] *= kept
        state[LEVEL_VARIANCE] = start + kept * kept * (state[LEVEL_VARIANCE] - start)
        kept, slots = np.exp2(-elapsed / SLOT_HALF_LIFE), int(state[SLOTS_IN_USE])
        for a in range(slots):
            site.slot_means[a] *= kept
            for b in range(slots):
                site.slot_covariance[a, b] *= kept * kept
            site.slot_covariance[a, a] += (1 - kept * kept) * site.start_slot_variances[a]


@inlined
def _update_item(
    items: GaussianState,
    item: int,
    kept: float,
    site: Site,
    pair: _Pair,
    views: float,
    of_slots: float,
    slope: float,
    curvature: float,
) -> None:
    """Update the site, and the item given the slots: a Kalman step on their joint belief."""
    state, slots = site.state, int(site.state[SLOTS_IN_USE])
    state[LEVEL] += state[LEVEL_VARIANCE] * slope
    state[LEVEL_VARIANCE] -= state[LEVEL_VARIANCE] ** 2 * curvature

    # Knowing the slots would leave less noise, so the item's own step is larger.
    sharper = 1 / (1 - curvature * of_slots)
    place = remember(
        items, item, state[NOW], views,
        pair.item_mean, pair.item_covariance, pair.item_gain, slope * sharper, curvature * sharper,
    )  # fmt: skip
    for slot in range(slots):
        if place >= 0:
            pull = curvature * sharper * pair.loadings[slot]
            for a in range(len(pair.item_gain)):
                coupling = kept * items.couplings[place, slot, a] - pull * pair.item_gain[a]
                items.couplings[place, slot, a] = coupling
                items.means[place, a] -= coupling * site.slot_means[slot]
        site.slot_means[slot] += pair.slot_gain[slot] * slope
        for other in range(slots):
            shrink = pair.slot_gain[slot] * pair.slot_gain[other] * curvature
            site.slot_covariance[slot, other] -= shrink
