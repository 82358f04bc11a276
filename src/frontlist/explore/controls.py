"""Lists that a site could make without a model, to be the control of an experiment."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from frontlist.explore.policies import Policy
from frontlist.explore.slates import NO_SHARES, ChoiceSets, Slates
from frontlist.numerics.arrays import Floats, Ints


@dataclass(frozen=True)
class Control(Policy):
    """It reads no score, so boosts do not move it. Filters, pins and bans apply."""

    epsilon: float = 0.0

    @abstractmethod
    def order(self, births: Floats) -> Ints:
        """The places of candidates with these times of publication, best first."""

    def choose(
        self, choices: ChoiceSets, seed: int, first_visit: int, shares: Floats = NO_SHARES
    ) -> Slates:
        """The candidates come in `order`."""
        ranks = -np.arange(float(len(choices.items)))
        scores = choices.scores._replace(utility=ranks, utility_sd=np.zeros(len(ranks)))
        return super().choose(choices._replace(scores=scores), seed, first_visit, shares)

    @property
    def serves_plans(self) -> bool:
        return False


@dataclass(frozen=True)
class Latest(Control):
    """Newest first."""

    def order(self, births: Floats) -> Ints:
        return np.argsort(-births, kind="stable")


@dataclass(frozen=True)
class AsGiven(Control):
    """The caller's candidates, in the caller's order."""

    def order(self, births: Floats) -> Ints:
        return np.arange(len(births))
