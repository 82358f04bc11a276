"""Schemes that give each item a priority (Agarwal and Chen 2016, 3.2 and 6.4).

The Gittins index of a Beta-binomial arm (Gittins 1979; Agarwal and Chen 2016, 3.2.1).
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import gammaincc

from frontlist.errors import InputError
from frontlist.explore.interval import Interval, checked_state, winner
from frontlist.explore.policies import Policy, Scheme, gamma_state
from frontlist.explore.slates import ChoiceSets, Outlook
from frontlist.numerics.arrays import Floats
from frontlist.numerics.jit import kernel

DEEPEST = 10_000
Priority = Callable[[Any, Floats], Floats]
"""Of some items, if they had so many views in all and kept their rates."""

# An item's first chunks are its smallest, because there a few views change its priority most.
_EDGES = np.linspace(0, 1, 33) ** 2
_CHUNKS = np.diff(_EDGES)
EVERY = slice(None)


def gittins_index(
    alpha: ArrayLike,
    gamma: ArrayLike,
    discount: float = 0.99,
    *,
    pulls: float = math.inf,
    depth: int = 200,
) -> Floats:
    """The charge per pull at which stopping and going on are worth the same.

    Args:
        alpha, gamma: Each arm's successes and pulls, with its prior's.
        discount: What a reward is worth if it comes one pull later.
        pulls: The most pulls that are left. If finite, it gives the finite-horizon index.
        depth: The pulls that are looked ahead. The arm is taken to learn nothing after them.

    >>> gittins_index([1], [2], 0.9).round(4)
    array([0.7029])
    """
    if not (0 <= discount <= 1 and pulls >= 1) or (discount == 1 and pulls == math.inf):
        raise InputError("pulls must be at least 1, and discount from 0 to 1 (below 1 if endless)")
    if not 1 <= depth <= DEEPEST:
        raise InputError(f"depth must be from 1 to {DEEPEST:,}, not {depth}")
    depth = int(min(depth, pulls))
    beyond = pulls - depth if discount == 1 else (1 - discount ** (pulls - depth)) / (1 - discount)
    return _indexes(*checked_state(alpha, gamma), float(discount), depth, float(beyond))


@kernel
def _indexes(alpha: Floats, gamma: Floats, discount: float, depth: int, beyond: float) -> Floats:
    """Backward induction gives the value at a charge and its slope, for Newton's method."""
    indexes = np.empty(len(alpha))
    values, pulls = np.empty(depth + 1), np.empty(depth + 1)
    for arm in range(len(alpha)):
        charge = alpha[arm] / gamma[arm]
        for _ in range(30):
            for wins in range(depth + 1):
                margin = (alpha[arm] + wins) / (gamma[arm] + depth) - charge
                values[wins], pulls[wins] = max(margin, 0) * beyond, (margin > 0) * beyond
            for done in range(depth - 1, -1, -1):
                unit = 1 / (gamma[arm] + done)
                for wins in range(done + 1):
                    p = (alpha[arm] + wins) * unit
                    value = p - charge + discount * (p * values[wins + 1] + (1 - p) * values[wins])
                    count = 1 + discount * (p * pulls[wins + 1] + (1 - p) * pulls[wins])
                    goes_on = value > 0 or done == 0
                    values[wins], pulls[wins] = value * goes_on, count * goes_on
            charge += values[0] / pulls[0]
            if values[0] / pulls[0] < 1e-7 * charge:
                break
        indexes[arm] = charge
    return indexes


def hypothetical_run(priority: Priority, gamma: Floats, views: float) -> Floats:
    """Hand out the views chunk by chunk, each to the item whose priority is then highest.

    Priorities fall with views, so that is the same as taking every item's chunks in one order.
    """
    now = priority(EVERY, gamma)
    rivals = np.flatnonzero(now >= min(priority(EVERY, gamma + views).max(), now.max()))
    table = np.minimum.accumulate(priority(rivals, gamma[rivals] + views * _EDGES[:-1, None]))
    chunk, rival = np.divmod(np.argsort(-table, axis=None), len(rivals))
    handed = np.minimum(_CHUNKS[chunk].cumsum(), 1)
    handed[1:] -= handed[:-1].copy()
    return np.bincount(rivals[rival], handed, len(gamma)).astype(float)


def _ucb1(state: Interval, width: float) -> Priority:
    rates, log_total = state.rates, math.log(max(state.gamma.sum() + state.views / 2, 1))

    def priority(items: Any, views: Floats) -> Floats:
        rate, uncertainty = rates[items], log_total / views
        variance = np.minimum(0.25, rate * (1 - rate) + np.sqrt(2 * uncertainty))
        return rate + width * np.sqrt(uncertainty * variance)

    return priority


def _poker(state: Interval, horizon: float) -> Priority:
    rates, root = state.rates, math.sqrt(len(state.alpha))
    ranked = np.sort(rates)
    step = (ranked[-1] - ranked[-math.ceil(root)]) / root

    def priority(items: Any, views: Floats) -> Floats:
        tail = gammaincc(rates[items] * views, (ranked[-1] + step) * views)
        return rates[items] + horizon * step * tail

    return priority


@dataclass(frozen=True)
class BUCB1(Scheme):
    """UCB1-tuned in a hypothetical run. `width` scales its bonus."""

    width: float = 1.0

    def _shares(self, state: Interval) -> Floats:
        return hypothetical_run(_ucb1(state, self.width), state.gamma, state.views)


@dataclass(frozen=True)
class BPoker(Scheme):
    """POKER in a hypothetical run. `horizon` weighs the chance of beating the best item."""

    horizon: float = 30.0

    def _shares(self, state: Interval) -> Floats:
        return hypothetical_run(_poker(state, self.horizon), state.gamma, state.views)


@dataclass(frozen=True)
class WTAUCB1(BUCB1):
    """The whole interval goes to the highest UCB1 priority."""

    def _shares(self, state: Interval) -> Floats:
        return winner(_ucb1(state, self.width)(EVERY, state.gamma))


@dataclass(frozen=True)
class WTAPoker(BPoker):
    """The whole interval goes to the highest POKER priority."""

    def _shares(self, state: Interval) -> Floats:
        return winner(_poker(state, self.horizon)(EVERY, state.gamma))


@dataclass(frozen=True)
class Gittins(Scheme):
    """The whole interval goes to the highest Gittins index, with `discount` for each view."""

    discount: float = 0.999
    depth: int = 100

    def __post_init__(self) -> None:
        super().__post_init__()
        gittins_index(1, 2, self.discount, depth=self.depth)

    def _shares(self, state: Interval) -> Floats:
        clicks = np.minimum(state.alpha, state.gamma)
        return winner(gittins_index(clicks, state.gamma, self.discount, depth=self.depth))


@dataclass(frozen=True)
class HorizonIndex(Policy):
    """Optimism in proportion to the use that can still be made of what is learned.

    The index is `log rate + width·sd·sqrt(log(1 + views left/views so far))`, where `sd` is that of
    the log rate: a closed form with the shape of the finite-horizon Gittins index. A plan hands
    out views in a hypothetical run, counting each `pace` times. One visit ranks by the index, with
    noise of `temper` sds to spread the visits that come before any feedback.
    """

    width: float = 0.8
    pace: float = 3.0
    temper: float = 0.2

    @property
    def rescores(self) -> bool:
        return True

    def bonus(self, rates: Floats, views: Floats, later: Floats) -> Floats:
        return self.width * np.sqrt(np.log1p(later / views) / (rates * views))

    def _perturbation(self) -> tuple[float, float, float]:
        return 0.0, float(self.temper), 0.0

    def _planned_utilities(self, choices: ChoiceSets, outlook: Outlook) -> Floats:
        if self.serves_plans:
            return super()._planned_utilities(choices, outlook)
        alpha, gamma = gamma_state(choices.scores)
        return choices.scores.utility + self.bonus(alpha / gamma, gamma, outlook.later)

    def _shares(self, state: Interval) -> Floats:
        rates = state.rates

        def priority(items: Any, views: Floats) -> Floats:
            return np.log(rates[items]) + self.bonus(rates[items], views, state.later[items])

        return hypothetical_run(priority, state.gamma, self.pace * state.views)
