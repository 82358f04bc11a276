"""Adaptive rejection sampling (Gilks and Wild 1992) of one coefficient of a logistic regression.

The log density is concave, so its tangents lie above it and its chords below. A point is proposed
from the tangents, and accepted at once if the chords vouch for it. Otherwise the density is
evaluated there, which settles the matter and adds a tangent. Every accepted draw is exact.
"""

import math

import numpy as np

from frontlist.numerics.arrays import Floats
from frontlist.numerics.jit import inlined

POINT, VALUE, SLOPE, EDGE, MASS = range(5)
"""The rows of a hull. A tangent rules up to its `EDGE`, and `MASS` is cumulative."""
MOST_TANGENTS, MOST_TRIES = 32, 1000
FIRST_REACH = 1.2  # in sds either side of the mode, where two tangents waste the least


@inlined
def draw_step(
    events: tuple[Floats, Floats, Floats, Floats],
    centre: float,
    precision: float,
    floor: float,
    hull: Floats,
    rng: np.random.Generator,
) -> float:
    """Draw `δ ≥ floor` from `N(δ; centre, 1/precision)·Π Binomial(clicks; views, σ(s + δ·f))`.

    `events` holds `s`, `f`, the clicks and the views, and `floor` is at most 0. `hull` is scratch
    space. The result is not a number if the density is not.
    """
    value, slope, curvature = _log_density(events, centre, precision, 0.0)
    count = _insert(hull, 0, 0.0, value, slope)
    mode, reach = max(slope / curvature, floor), FIRST_REACH / math.sqrt(curvature)
    for side in -1.0, 1.0:
        # The outer tangents must fall away, or the envelope would have no finite mass.
        step = side * reach
        for _ in range(MOST_TRIES):
            point = max(mode + step, floor)
            value, slope, _ = _log_density(events, centre, precision, point)
            count = _insert(hull, count, point, value, slope)
            if point == floor or not side * slope * reach > -0.1:
                break
            step *= 2

    for _ in range(MOST_TRIES):
        tangent, point = _propose(hull, count, floor, rng)
        offset = point - hull[POINT, tangent]
        bar = hull[VALUE, tangent] + hull[SLOPE, tangent] * offset - rng.standard_exponential()
        other = tangent + (1 if offset > 0 else -1)
        if 0 <= other < count:
            rise = hull[VALUE, other] - hull[VALUE, tangent]
            run = hull[POINT, other] - hull[POINT, tangent]
            if bar <= hull[VALUE, tangent] + offset * rise / run:
                return point
        value, slope, _ = _log_density(events, centre, precision, point)
        if bar <= value:
            return point
        count = _insert(hull, count, point, value, slope)
    return math.nan


@inlined
def _log_density(
    events: tuple[Floats, Floats, Floats, Floats], centre: float, precision: float, step: float
) -> tuple[float, float, float]:
    """The value, the slope, and minus the second derivative."""
    scores, column, clicks, views = events
    value, slope = -precision * (step - centre) ** 2 / 2, precision * (centre - step)
    curvature = precision
    for n in range(len(scores)):
        score = scores[n] + step * column[n]
        softplus, lesser = _logistic(abs(score))
        chance = 1 - lesser if score > 0 else lesser
        value += clicks[n] * score - views[n] * (softplus + (score if score > 0 else 0.0))
        slope += column[n] * (clicks[n] - views[n] * chance)
        curvature += column[n] * column[n] * views[n] * lesser * (1 - lesser)
    return value, slope, curvature


@inlined
def _logistic(size: float) -> tuple[float, float]:
    """`log(1 + e^−size)` and `σ(−size)`, to 1e-9. Unlike `exp` and `log`, series vectorise."""
    x = (size if size < 40 else 40.0) * (-1 / 64)
    odds = 1 + x * (1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120)))))
    for _ in range(6):
        odds *= odds
    shared = odds / ((1 + odds) * (2 + odds))
    z = shared * (1 + odds)  # log(1 + odds) = 2·atanh(z)
    y = z * z
    tail = 1 / 9 + y * (1 / 11 + y * (1 / 13 + y * (1 / 15 + y * (1 / 17))))
    return 2 * z * (1 + y * (1 / 3 + y * (1 / 5 + y * (1 / 7 + y * tail)))), shared * (2 + odds)


@inlined
def _insert(hull: Floats, count: int, point: float, value: float, slope: float) -> int:
    """Add a tangent in order, and return the new count. A full hull drops one beside an end."""
    if count == hull.shape[1]:
        count -= 1
        for place in range(1 if hull[VALUE, 1] < hull[VALUE, count - 1] else count - 1, count):
            for row in POINT, VALUE, SLOPE:
                hull[row, place] = hull[row, place + 1]
    place = count
    while place and hull[POINT, place - 1] > point:
        for row in POINT, VALUE, SLOPE:
            hull[row, place] = hull[row, place - 1]
        place -= 1
    hull[POINT, place], hull[VALUE, place], hull[SLOPE, place] = point, value, slope
    return count + 1


@inlined
def _propose(hull: Floats, count: int, floor: float, rng: np.random.Generator) -> tuple[int, float]:
    """A draw from the piecewise exponential envelope, with the tangent that it fell under."""
    left, highest = floor, -math.inf
    for k in range(count):
        right = math.inf
        if k + 1 < count:
            gap, bend = hull[POINT, k + 1] - hull[POINT, k], hull[SLOPE, k] - hull[SLOPE, k + 1]
            rise = hull[VALUE, k + 1] - hull[VALUE, k] - hull[SLOPE, k + 1] * gap
            # Any tangent bounds the density everywhere, so rounding here costs no exactness.
            right = hull[POINT, k] + (min(max(rise / bend, 0.0), gap) if bend > 0 else 0.0)
        peak = right if hull[SLOPE, k] > 0 else left
        hull[EDGE, k] = left = right
        hull[MASS, k] = hull[VALUE, k] + hull[SLOPE, k] * (peak - hull[POINT, k])
        highest = max(highest, hull[MASS, k])
    left, total = floor, 0.0
    for k in range(count):
        rate = abs(hull[SLOPE, k]) + 1e-100
        share = -math.expm1(-rate * (hull[EDGE, k] - left))
        total += math.exp(hull[MASS, k] - highest) * share / rate
        hull[MASS, k], left = total, hull[EDGE, k]

    chosen, k = rng.random() * total, 0
    while k + 1 < count and hull[MASS, k] <= chosen:
        k += 1
    left, right = hull[EDGE, k - 1] if k else floor, hull[EDGE, k]
    rate = abs(hull[SLOPE, k]) + 1e-100
    fall = -math.log1p(rng.random() * math.expm1(-rate * (right - left))) / rate
    return k, right - fall if hull[SLOPE, k] > 0 else left + fall
