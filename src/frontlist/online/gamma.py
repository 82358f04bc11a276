"""Gamma-Poisson click rates (Agarwal and Chen 2016, chapter 6).

`clicks ~ Poisson(views · level · slot effect · rate)` and `rate ~ Gamma(shape, shape/prior mean)`.
Views are kept by slot, so a better estimate of a slot's effect corrects every item shown in it.
"""

import math
from typing import NamedTuple

import numpy as np

from frontlist.numerics.arrays import Floats, Ints, grown
from frontlist.numerics.jit import inlined, kernel
from frontlist.online.slots import SLOTS

SHAPE = 4.0  # the book's: rates vary among items with an sd of half their mean
FIRST_RATE = 0.05
LEVEL_HALF_LIFE = 3600.0
LEVEL_PRIOR_CLICKS = 50.0
SLOT_PRIOR_CLICKS = 2.0
NOW, REFIT_TIME, UNFITTED_VIEWS, PRIOR_MEAN, LEVEL_CLICKS, LEVEL_EXPECTED, SLOTS_IN_USE = range(7)


class Rates(NamedTuple):
    clicks: Floats
    views: Floats
    """For each item and slot, weighted by the site's level at the time."""
    slot_clicks: Floats
    slot_effects: Floats
    state: Floats


def start_rates() -> Rates:
    state = np.array([-np.inf, -np.inf, 0, FIRST_RATE, 0, 0, 1])
    return Rates(np.zeros(0), np.zeros((0, SLOTS)), np.zeros(SLOTS), np.ones(SLOTS), state)


def with_items(rates: Rates, items: int) -> Rates:
    if items <= len(rates.clicks):
        return rates
    return rates._replace(clicks=grown(rates.clicks, items), views=grown(rates.views, items))


@inlined
def _exposure(rates: Rates, item: int) -> float:
    """The item's views, as so many views of the first slot."""
    exposure = 0.0
    for slot in range(int(rates.state[SLOTS_IN_USE])):
        exposure += rates.views[item, slot] * rates.slot_effects[slot]
    return exposure


@inlined
def _posterior(rates: Rates, item: int) -> tuple[float, float]:
    """The mean and the shape of an item's rate."""
    shape = SHAPE + rates.clicks[item]
    return shape / (SHAPE / rates.state[PRIOR_MEAN] + _exposure(rates, item)), shape


@inlined
def _level(state: Floats) -> float:
    return (LEVEL_PRIOR_CLICKS + state[LEVEL_CLICKS]) / (LEVEL_PRIOR_CLICKS + state[LEVEL_EXPECTED])


@kernel
def score_items(rates: Rates, candidates: Ints) -> Floats:
    """Rows of the click rate's mean and sd, then of the log of the mean and its sd."""
    scores = np.empty((4, len(candidates)))
    for n, item in enumerate(candidates):
        rate, shape = _posterior(rates, item)
        mean = min(rate * _level(rates.state), 1.0)
        scores[0, n], scores[1, n] = mean, mean / math.sqrt(shape)
        scores[2, n], scores[3, n] = math.log(rate), 1 / math.sqrt(shape)
    return scores


@kernel
def follow_clicks(
    rates: Rates,
    items: int,
    half_life: float,
    rows: Ints,
    slots: Ints,
    columns: Floats,
    learn: bool,
) -> Floats:
    """Predict each event, and then learn it if asked. Returns rows of means and sds.

    `columns` has rows of times, clicks and views. `items` is the number of items in use.
    """
    predictions, state = np.empty((2, len(rows))), rates.state
    for n, item in enumerate(rows):
        slot, time, clicks, views = slots[n], columns[0, n], columns[1, n], columns[2, n]
        if learn and time > state[NOW]:
            kept = np.exp2((state[NOW] - time) / LEVEL_HALF_LIFE)
            state[LEVEL_CLICKS] *= kept
            state[LEVEL_EXPECTED] *= kept
            state[NOW] = time
            if time - state[REFIT_TIME] > half_life / 16:
                refit(rates, items, half_life)
        rate, shape = _posterior(rates, item)
        rate *= rates.slot_effects[slot]
        level = _level(state)
        predictions[0, n] = min(rate * level, 1.0)
        predictions[1, n] = predictions[0, n] / math.sqrt(shape)
        if learn:
            # A row of many views says more about its item than about the site.
            say = 1 / (1 + rate * views / shape) if time > -np.inf else 0.0
            state[LEVEL_CLICKS] += say * clicks
            state[LEVEL_EXPECTED] += say * views * rate
            state[SLOTS_IN_USE] = max(state[SLOTS_IN_USE], slot + 1)
            rates.clicks[item] += clicks
            rates.views[item, slot] += views * level
            rates.slot_clicks[slot] += clicks
            # A refit visits every item, so waiting this long keeps the cost per event constant.
            state[UNFITTED_VIEWS] += min(views, 32)
            if state[UNFITTED_VIEWS] >= max(32, items):
                refit(rates, items, half_life)
    return predictions


@kernel
def refit(rates: Rates, items: int, half_life: float) -> None:
    """Fade the counts, and take one EM step for the slots' effects and the prior mean."""
    state, slots = rates.state, int(rates.state[SLOTS_IN_USE])
    elapsed = state[NOW] - state[REFIT_TIME] if state[REFIT_TIME] > -np.inf else 0.0
    kept = np.exp2(-elapsed / half_life)
    state[REFIT_TIME], state[UNFITTED_VIEWS] = state[NOW], 0
    expected = np.zeros(slots)
    clicks, exposure = 0.1, 0.1 / state[PRIOR_MEAN]
    for item in range(items):
        rates.clicks[item] *= kept
        for slot in range(slots):
            rates.views[item, slot] *= kept
        rate, _ = _posterior(rates, item)
        for slot in range(slots):
            expected[slot] += rates.views[item, slot] * rate
        seen = _exposure(rates, item)
        say = SHAPE / (SHAPE + state[PRIOR_MEAN] * seen)
        clicks += say * rates.clicks[item]
        exposure += say * seen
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
