"""Monte Carlo EM (Agarwal and Chen 2016, section 8.2): priors that are estimated, not drawn.

Variational EM for clicks (Jaakkola and Jordan 2000; Agarwal and Chen 2016, section 8.2.3).
"""

from collections.abc import Callable

import numpy as np

from frontlist.numerics.arrays import Floats
from frontlist.sampler.chain import Averages
from frontlist.sampler.factors import FactorTerm
from frontlist.sampler.families import Family, Logistic
from frontlist.sampler.priors import WISHART_SCALE, Features, FixedPrior, RegressionPrior
from frontlist.sampler.workers import RowRange

E_STEP_SWEEPS = 10


class EstimatedPrior(RegressionPrior):
    """Held for an E-step of some sweeps, then regressed on the blocks' means.

    `regress` predicts each row of its centred targets from the other rows. A flexible regressor's
    own fitted values would leave no residual, and the prior's variance would collapse.
    `coefficients` holds only the intercept.
    """

    changing = (*RegressionPrior.changing, "_e_step")

    def __init__(
        self,
        features: Features,
        size: int,
        rng: np.random.Generator,
        regress: Callable[[Floats], Floats],
    ) -> None:
        super().__init__(_intercept(features), size, rng)
        self._regress, self._e_step = regress, Averages()

    def draw(self, blocks: Floats) -> None:
        draws = blocks[:, : self.size].astype(np.float64)
        self._e_step.add(blocks=draws, squares=draws.T @ draws)
        if self._e_step.count < E_STEP_SWEEPS:
            return
        means, squares = self._e_step["blocks"], self._e_step["squares"]
        centre = means.mean(axis=0)
        predicted = centre + self._regress(means - centre)
        self.coefficients[0, : self.size], self.means[:, : self.size] = centre, predicted
        # The residual sum of squares, plus the summed posterior covariances.
        scatter = (means - predicted).T @ (means - predicted) + squares - means.T @ means
        self.set_covariance((scatter + WISHART_SCALE * np.eye(self.size)) / (len(means) + 1))
        self._e_step = Averages()

    def set_covariance(self, covariance: Floats) -> None:
        self.covariance = self.constrain(covariance).astype(float)
        self.precision = np.linalg.inv(self.covariance)

    def constrain(self, covariance: Floats) -> Floats:
        """The nearest covariance that the method allows."""
        return covariance

    def draw_with_blocks(self, grams: Floats, blocks: Floats) -> None:
        """There are no coefficients to draw."""


class HeldPrior(FixedPrior):
    """`N(G'x, Σ)` as given, for a run of the E-step alone."""

    def __init__(
        self, features: Features, coefficients: Floats, covariance: Floats, rng: np.random.Generator
    ) -> None:
        super().__init__(_intercept(features), len(covariance), rng)
        self.means[:, : self.size] = features.matrix @ coefficients
        self.covariance, self.precision = covariance.astype(float), np.linalg.inv(covariance)


class HeldFamily:
    """A family whose noise is given, as is each event's offset, for a run of the E-step alone."""

    level = 0.0

    def __init__(self, family: Family, offsets: Floats, noise_variance: float) -> None:
        self.responses, self.information = family.responses, family.information
        self._family, self._offsets = family, offsets.astype(np.float32)
        self.noise_variance = noise_variance
        self._precision = 1 / (noise_variance or 1)

    def fill(self, part: RowRange, scores: Floats, own: Floats, pairs: Floats) -> float:
        return self._family.fill(part, scores + self._offsets[part.rows], own, pairs)

    def draw(self, statistic: float, rng: np.random.Generator) -> float:
        self._family.draw(statistic, rng)  # The variational bound still follows the scores.
        return self._precision

    def linearise(self, part: RowRange, scores: Floats, pairs: Floats) -> float:
        self._family.linearise(part, scores + self._offsets[part.rows], pairs)
        return self._precision


class UnturnedTerm(FactorTerm):
    """Factors that their priors hold in place, so that draws are neither rescaled nor turned."""

    def stretch(self) -> None:  # type: ignore[override]
        return None

    def record(self) -> None:
        for side in self.users, self.items:
            side.record(np.eye(side.block.size), np.zeros(side.block.size))


def _intercept(features: Features) -> Features:
    return Features(features.matrix[:, :1], features.groups[:1])


class Variational:
    """A Gaussian lower bound on the logistic likelihood, which touches it at `s = ±ξ`.

    A view has the weight `w = tanh(ξ/2)/(2ξ)` and the response `(click − ½)/w`. Each event's `ξ`
    is held for an E-step, and then set to the root of the mean of `s²` over it.

    It is no `Logistic`, as the chain's moves on the exact likelihood are not part of this method.
    """

    changing = ("_squares", "_targets", "_roots", "_sweeps")
    noise_variance = 0.0

    def __init__(self, exact: Logistic) -> None:
        self.responses, self.level = exact.responses, exact.level
        self.information, self.linearise = exact.information, exact.linearise
        self.bias_variance = exact.bias_variance
        self._views = exact.weights if len(exact.weights) else np.ones_like(exact.responses)
        self._excess = (self.responses - self._views / 2) / np.maximum(self._views, 1e-30)
        self._squares, self._targets, self._roots = np.zeros((3, len(self._views)), np.float32)
        self._sweeps = 0

    def fill(self, part: RowRange, scores: Floats, own: Floats, pairs: Floats) -> float:
        rows = part.rows
        self._squares[rows] += scores**2
        if self._sweeps % E_STEP_SWEEPS == 0:
            touch = np.sqrt(self._squares[rows] / (E_STEP_SWEEPS if self._sweeps else 1) + 1e-12)
            weights = np.tanh(touch / 2) / (2 * touch)
            self._targets[rows] = self._excess[rows] / weights
            self._roots[rows], self._squares[rows] = np.sqrt(self._views[rows] * weights), 0
        pairs[:, 0], pairs[:, 1] = self._targets[rows] - scores + own, self._roots[rows]
        return 0.0

    def draw(self, statistic: float, rng: np.random.Generator) -> float:
        self._sweeps += 1
        return 1.0
