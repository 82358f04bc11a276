"""Joining what page views and age say with a model of clicks on lists.

Each is a shift of the model's log-odds, with a slope that clicks teach. The model learns each
item's rate from the same clicks, knowing nothing of the shift. So as far as it has learned an item,
the shift that the item had when shown is taken back out, and only its change since then remains.
"""

from typing import NamedTuple

import numpy as np

from frontlist.numerics.arrays import Floats, Ints
from frontlist.numerics.jit import inlined, kernel
from frontlist.online.gamma import FIRST_RATE, SHAPE
from frontlist.online.gaussian import DAY

VIEWS, STALENESS = range(2)
"""The two predictors."""
PRIOR_SLOPES, PRIOR_PRECISIONS = np.array([0.9, 1.0]), np.array([100.0, 10.0])
LEAST_SLOPES, MOST_SLOPES = np.array([0.5, 0.0]), np.array([1.2, 2.0])
FRESH_FOR = 2 * DAY
POSITIONS, MEMORY = 10, 5000.0  # impressions
MOST_PRECISION = 5000.0

SHOWN, CLICKED, SHIFTED = range(3)
EXPECTED, EXPECTED_SHIFTED, UPDATED = range(3)


class Calibration(NamedTuple):
    slopes: Floats
    precisions: Floats
    site: Floats
    """Recent impressions, their clicks, and the sum of `exp(shift)` over them."""
    positions: Floats
    """For each position and predictor: sums of `exp(shift)` times its powers 0, 1 and 2."""
    items: Floats
    """The clicks expected of each item's impressions without the shift and with it, and when."""


def start_calibration() -> Calibration:
    site, positions = np.array([1.0, FIRST_RATE, 1.0]), np.zeros((POSITIONS, 2, 3))
    return Calibration(
        PRIOR_SLOPES.copy(), PRIOR_PRECISIONS.copy(), site, positions, np.zeros((0, 3))
    )


@inlined
def _staleness(start: float, now: float) -> float:
    age = now - start
    return -np.log(age / FRESH_FOR) if FRESH_FOR < age < np.inf else 0.0


@inlined
def _fading(own: Floats, now: float) -> float:
    return float(np.exp2(min(own[UPDATED] - now, 0.0) / DAY))


@kernel
def shifts_for(
    state: Calibration, from_views: Floats, ageing: float, starts: Floats, items: Ints, now: Floats
) -> Floats:
    """`ageing` is the weight of the items' `starts`. `now` has one time, or one for each item."""
    shifts, usual = np.empty(len(items)), np.log(state.site[SHIFTED] / state.site[SHOWN])
    for n, item in enumerate(items):
        time, own = now[min(n, len(now) - 1)], state.items[item]
        shift = state.slopes[VIEWS] * from_views[n] - usual
        if ageing:
            shift += state.slopes[STALENESS] * ageing * _staleness(starts[item], time)
        if own[EXPECTED] != own[EXPECTED_SHIFTED]:
            kept = _fading(own, time)
            shift -= np.log((SHAPE + kept * own[EXPECTED_SHIFTED]) / (SHAPE + kept * own[EXPECTED]))
        shifts[n] = shift
    return shifts


@kernel
def learn_impressions(
    state: Calibration,
    from_views: Floats,
    ageing: float,
    starts: Floats,
    items: Ints,
    events: Floats,
) -> None:
    """`events` has rows of times, clicks, views and positions."""
    site, values = state.site, np.empty(2)
    for n, item in enumerate(items):
        time, clicks, views = events[0, n], events[1, n], events[2, n]
        values[VIEWS], values[STALENESS] = from_views[n], ageing * _staleness(starts[item], time)
        odds = np.exp(min(max(state.slopes[0] * values[0] + state.slopes[1] * values[1], -20), 20))
        kept, own = np.exp(-views / MEMORY), state.items[item]
        site[SHOWN], site[SHIFTED] = kept * site[SHOWN] + views, kept * site[SHIFTED] + views * odds
        site[CLICKED] = kept * site[CLICKED] + clicks

        expected = views * (site[CLICKED] + 1) / (site[SHOWN] + 1 / FIRST_RATE)
        left, relative = _fading(own, time), odds * site[SHOWN] / site[SHIFTED]
        own[EXPECTED] = left * own[EXPECTED] + expected
        own[EXPECTED_SHIFTED] = left * own[EXPECTED_SHIFTED] + expected * relative
        own[UPDATED] = time

        # A click is compared with other impressions in its position, so position teaches nothing.
        for which in range(2):
            sums, value = (
                state.positions[int(min(events[3, n], POSITIONS)) - 1, which],
                values[which],
            )
            for power in range(3):
                sums[power] = kept * sums[power] + views * odds * value**power
            if clicks and sums[0]:
                mean, precision = sums[1] / sums[0], state.precisions[which]
                precision += clicks * max(sums[2] / sums[0] - mean**2, 0.0)
                slope = state.slopes[which] + clicks * (value - mean) / precision
                state.slopes[which] = min(max(slope, LEAST_SLOPES[which]), MOST_SLOPES[which])
                state.precisions[which] = min(precision, MOST_PRECISION)
