"""The Bayesian schemes of Agarwal and Chen (2016), 6.3."""

from dataclasses import dataclass

import numpy as np

from frontlist.explore.gain import best_shares, relaxed_shares
from frontlist.explore.interval import Interval, winner
from frontlist.explore.policies import Scheme
from frontlist.numerics.arrays import Floats


def _stretched(state: Interval, intervals: float) -> Interval:
    """The state with a first stage of so many intervals. Only this one's part of it is served."""
    more, soon = max(intervals - 1, 0), state.upcoming
    taken = np.minimum(more * soon.first, soon.later)
    return state._replace(
        views=state.views * (1 + more),
        later=np.maximum(state.later - more * state.views, 0),
        upcoming=soon._replace(first=soon.first + taken, later=soon.later - taken),
    )


@dataclass(frozen=True)
class Bayes2x2(Scheme):
    """Each item gets `rho` times the share that would pay best against the best item alone.

    `exact` takes the gain from the negative binomial, and not from its normal approximation.
    `lookahead` is the intervals over which the exploring may be spread.

    >>> Bayes2x2().plan(alpha=[500, 4, 10], gamma=[1e4, 100, 1e3], remaining=20, traffic=1000) > 0
    array([ True,  True, False])
    """

    rho: float = 0.25
    exact: bool = True
    lookahead: float = 1.0

    def _shares(self, state: Interval) -> Floats:
        rates = state.rates
        if state.views == 0:
            return winner(rates)
        best, stage = rates.argmax(), _stretched(state, self.lookahead)
        shares = self.rho * best_shares(
            stage.alpha, stage.gamma, stage.later, stage.views,
            rates[best], stage.discount, bool(self.exact),
        )  # fmt: skip
        shares[best] = 0
        total = shares.sum()
        shares[best] = max(1 - total, 0)
        return shares / max(total, 1)


@dataclass(frozen=True)
class BayesGeneral(Scheme):
    """All items bid for views, now and later, at the two prices that clear the market.

    With the book's `lookahead` of 1, it crowds into one interval what could be learned in steps.
    """

    exact: bool = False
    lookahead: float = 3.0

    uses_upcoming = True

    def _shares(self, state: Interval) -> Floats:
        state = _stretched(state, self.lookahead)
        if state.views == 0 or not state.later.any():
            return winner(state.rates)
        live = state.alpha, state.gamma, np.full(len(state.alpha), state.views), state.later
        alpha, gamma, first, later = np.concatenate([live, state.upcoming], axis=1)
        shares = relaxed_shares(
            alpha, gamma, first, later, len(state.alpha), state.discount, bool(self.exact)
        )
        return shares / shares.sum()
