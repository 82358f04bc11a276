"""Schemes that need no measure of uncertainty (Agarwal and Chen 2016, 3.2.3 and 6.4)."""

from dataclasses import dataclass

from frontlist.explore.interval import Interval, softmax, winner
from frontlist.explore.policies import Scheme
from frontlist.numerics.arrays import Floats


@dataclass(frozen=True)
class RateSoftMax(Scheme):
    """Shares in proportion to `exp(rate/temperature)`, so the temperature must suit the rates."""

    temperature: float = 0.005

    def _shares(self, state: Interval) -> Floats:
        return softmax(state.rates, self.temperature)


@dataclass(frozen=True)
class DecayingEpsilon(Scheme):
    """ε-greedy with `ε = min(1, views/(the live items' mean views so far))`."""

    views: float = 100.0

    def _shares(self, state: Interval) -> Floats:
        share = min(1.0, self.views / float(state.gamma.mean()))
        return (1 - share) * winner(state.rates) + share / len(state.alpha)


@dataclass(frozen=True)
class FewViewsEpsilon(Scheme):
    """ε-greedy that spreads `share` only over items with under `views`, counting the prior's."""

    share: float = 0.2
    views: float = 200.0

    def _shares(self, state: Interval) -> Floats:
        best, few = winner(state.rates), state.gamma < self.views
        return (1 - self.share) * best + self.share * few / few.sum() if few.any() else best


@dataclass(frozen=True)
class Exp3(Scheme):
    """`(1 − share)·softmax(eta·gains) + share/items` (Auer and others 1995)."""

    eta: float = 10.0
    share: float = 0.1

    uses_gains = True

    def _shares(self, state: Interval) -> Floats:
        return (1 - self.share) * softmax(self.eta * state.gains, 1) + self.share / len(state.alpha)
