"""The factor term at its posterior mode under a fixed penalty: alternating least squares.

A positive-only log has no likelihood to learn the priors' variances from. A penalty that was
chosen on held-out pairs ranks better, and needs a few sweeps where a chain needs dozens.
"""

import numpy as np

from frontlist.numerics.arrays import Floats
from frontlist.numerics.team import ALONE, Team
from frontlist.sampler.factors import FactorTerm, Side
from frontlist.sampler.priors import Features, RegressionPrior
from frontlist.sampler.terms import Working

FEATURE_PENALTY = 1.0
BIAS_PRECISION = 1e8  # Biases are held at 0, as free ones cost up to 8% of nDCG.


class PenaltyPrior(RegressionPrior):
    """`Σ⁻¹ = penalty·I` for good, and `G` is the ridge regression of the blocks."""

    def __init__(
        self,
        features: Features,
        size: int,
        rng: np.random.Generator,
        penalty: float,
        team: Team = ALONE,
    ) -> None:
        super().__init__(features, size, rng, None, team)
        precisions = np.where(np.arange(size), penalty, BIAS_PRECISION)
        self.covariance, self.precision = np.diag(1 / precisions), np.diag(precisions)
        self.penalties[:] = FEATURE_PENALTY

    def draw(self, blocks: Floats) -> None:
        residuals = np.subtract(blocks, self.means, out=self.means)
        self._draw_declared(np.zeros_like(self.coefficients), residuals)
        np.subtract(blocks, residuals, out=self.means)


class ModeTerm(FactorTerm):
    """Its sides have `PenaltyPrior`s. The last sweep is the result, so nothing is averaged."""

    def __init__(self, users: Side, items: Side) -> None:
        super().__init__(users, items)
        users.block.noisy = items.block.noisy = False

    def draw(self, working: Working) -> None:
        for side, other in (self.items, self.users), (self.users, self.items):
            side.block.draw(other.design(), working)
            side.draw_priors()

    def record(self) -> None:
        pass

    def settle(self) -> None:
        for side in self.users, self.items:
            coefficients = side.newcomers.coefficients[:, : side.block.size]
            side.averages.add(newcomer_coefficients=coefficients)
