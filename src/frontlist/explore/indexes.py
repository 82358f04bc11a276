"""Schemes that give each item a priority (Agarwal and Chen 2016, 3.2 and 6.4)."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import gammaincc

from frontlist.explore.gittins import gittins_index
from frontlist.explore.interval import Interval, winner
from frontlist.explore.policies import Policy, Scheme
from frontlist.numerics.arrays import Floats

Priority = Callable[[Any, Floats], Floats]
"""Of some items, if they had so many views in all and kept their rates."""

# An item's first chunks are its smallest, because there a few views change its priority most.
_EDGES = np.linspace(0, 1, 33) ** 2
_CHUNKS = np.diff(_EDGES)
EVERY = slice(None)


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
        rate, doubt = rates[items], log_total / views
        variance = np.minimum(0.25, rate * (1 - rate) + np.sqrt(2 * doubt))
        return rate + width * np.sqrt(doubt * variance)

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

    def _shares(self, state: Interval) -> Floats:
        rates = state.rates

        def priority(items: Any, views: Floats) -> Floats:
            return np.log(rates[items]) + self.bonus(rates[items], views, state.later[items])

        return hypothetical_run(priority, state.gamma, self.pace * state.views)
