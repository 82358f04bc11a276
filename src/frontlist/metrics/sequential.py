"""Comparing rates with intervals that hold however often they are looked at.

The boundary is the normal mixture of Robbins (1970), applied to the log of a ratio of rates. Its
variance is measured between independent groups, so a reader's repeated visits count as one's.
"""

import math
from typing import NamedTuple

import numpy as np

from frontlist.numerics.arrays import Floats

LIKELY_LIFT = 0.1
"""The sd of the mixture. The test is valid for any value, and quickest for lifts near this one."""
FEWEST_CLICKS, FEWEST_GROUPS = 20, 20


class Lift(NamedTuple):
    """One rate over another, less 1."""

    value: float
    low: float
    high: float


def lift(arm: Floats, control: Floats, error_rate: float = 0.05) -> Lift | None:
    """Each table has a row of `(trials, clicks)` for each group. `None` if there is too little.

    The chance that the interval ever misses the truth is about `error_rate` at most.
    """
    if not all(map(_is_enough, (arm, control))):
        return None
    (log_rate, variance), (other_log_rate, other_variance) = _log_rate(arm), _log_rate(control)
    centre, variance = log_rate - other_log_rate, variance + other_variance
    information = LIKELY_LIFT**2 / variance
    boundary = (1 + 1 / information) * (math.log1p(information) - 2 * math.log(error_rate))
    reach = math.sqrt(variance * boundary)
    return Lift(*(math.expm1(each) for each in (centre, centre - reach, centre + reach)))


def _is_enough(groups: Floats) -> bool:
    trials, clicks = groups.T
    return bool(clicks.sum() >= FEWEST_CLICKS and np.count_nonzero(trials) >= FEWEST_GROUPS)


def _log_rate(groups: Floats) -> tuple[float, float]:
    """By the delta method. The variance is never taken to be below that of a Poisson count."""
    trials, clicks = groups.T
    total, count = clicks.sum(), np.count_nonzero(trials)
    residuals = clicks - total / trials.sum() * trials
    spread = residuals @ residuals * count / (count - 1)
    return math.log(total / trials.sum()), float(max(spread, total) / total**2)
