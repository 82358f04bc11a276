"""Monte Carlo EM (Agarwal and Chen 2016, section 8.2): priors that are estimated, not drawn."""

from collections.abc import Callable

import numpy as np

from frontlist.numerics.arrays import Floats
from frontlist.sampler.averages import Averages
from frontlist.sampler.priors import WISHART_SCALE, Features, RegressionPrior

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
        super().__init__(Features(features.matrix[:, :1], features.groups[:1]), size, rng)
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
        self.covariance = (scatter + WISHART_SCALE * np.eye(self.size)) / (len(means) + 1)
        self.precision = np.linalg.inv(self.covariance)
        self._e_step = Averages()

    def draw_with_blocks(self, grams: Floats, blocks: Floats) -> None:
        """There are no coefficients to draw."""
