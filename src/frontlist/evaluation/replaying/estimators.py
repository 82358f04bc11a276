"""From a policy's chances to its value (Agarwal and Chen 2016, 4.4)."""

from dataclasses import dataclass, replace

import numpy as np

from frontlist.evaluation.replaying.log import ReplayLog
from frontlist.evaluation.replaying.weighing import Weighed
from frontlist.metrics.estimate import Estimate
from frontlist.numerics.arrays import Floats

MATCHING, INVERSE, NORMALISED, ROBUST = ESTIMATORS = (
    "matching",
    "inverse-probability",
    "self-normalised",
    "doubly-robust",
)
FEWEST_EFFECTIVE_ROWS = 30
TOLERATED_GAP = 0.05


@dataclass(frozen=True)
class Valuation:
    estimates: dict[str, Estimate | None]
    """`None` where there is nothing to estimate from."""
    matched: int
    effective_rows: float
    unsupported: float
    """The share of the policy's choices that the log has no evidence for."""
    doubt: str | None
    """Why the estimates cannot be trusted, if they cannot."""


def value_policy(log: ReplayLog, weighed: Weighed) -> Valuation:
    units, rewards, views = log.units, log.rewards, log.views
    weights = weighed.chances / log.probabilities
    mass = weights * views
    estimates: dict[str, Estimate | None] = dict.fromkeys(ESTIMATORS[0 if log.is_uniform else 1 :])
    if not mass.any():
        return Valuation(estimates, 0, 0.0, 1.0, "the log never shows what it would choose")

    corrected = weighed.expected + weights * (rewards - weighed.predicted)
    estimates[INVERSE] = _guarded(units.mean(weights * rewards, views), log, mass)
    estimates[NORMALISED] = _guarded(units.mean(rewards, mass), log, mass)
    estimates[ROBUST] = _guarded(units.mean(corrected, views), log, mass)
    if log.is_uniform and (kept := weighed.kept * views).any():
        estimates[MATCHING] = _guarded(units.mean(rewards, kept), log, kept)

    # Weights average 1 if the log could have shown all that the policy chooses.
    support = units.mean(weights, views)
    low, high = support.interval(0.999)
    effective = float(mass.sum() ** 2 / (mass @ weights))
    outside = 1 - float(np.average(weighed.reachable, weights=views))
    is_short = high is not None and high < 1 - TOLERATED_GAP
    unsupported = round(max(outside, 1 - support.value if is_short else 0.0, 0.0), 9)
    doubt = None
    if unsupported > TOLERATED_GAP:
        doubt = f"the log has no evidence for {unsupported:.0%} of its choices"
    elif low is not None and low > 1 + TOLERATED_GAP:
        doubt = f"its weights average {support.value:.2f}, so the probabilities or pools are wrong"
    elif effective < FEWEST_EFFECTIVE_ROWS:
        doubt = f"its matches are worth only {effective:.0f} rows"
    return Valuation(estimates, int(np.count_nonzero(mass)), effective, unsupported, doubt)


def value_log(log: ReplayLog) -> Estimate:
    """What the logging policy itself earned."""
    return _guarded(log.units.mean(log.rewards, log.views), log, log.views)


def _guarded(estimate: Estimate, log: ReplayLog, mass: Floats) -> Estimate:
    """Allow for a rare reward on a heavy row, whose absence makes a sample look precise."""
    weights = mass / np.where(log.views, log.views, 1)
    squares, (lowest, highest) = mass * weights, log.typical_extremes
    heavy = float(squares @ weights / squares.sum() / mass.sum())
    jump, is_low = heavy * (highest - lowest), estimate.value <= (lowest + highest) / 2
    least = min(estimate.value, 0.0) if log.rewards.min() >= 0 else -np.inf
    return replace(estimate, rise=jump * is_low, fall=jump * (not is_low), least=least)
