"""The partners' features as a population: their mean, their covariance, its leading directions."""

import numpy as np
from scipy import sparse

from frontlist.numerics.arrays import Floats

SPARE_DIRECTIONS, POWER_STEPS = 10, 5


class PartnerMoments:
    """`sample` has a row for each of some events, so a partner counts as often as they come."""

    def __init__(self, sample: sparse.csr_array) -> None:
        self.sample = sample.astype(np.float64)
        self.mean = self.sample.sum(axis=0) / sample.shape[0]

    def covariance_times(self, directions: Floats) -> Floats:
        scores = self.sample @ directions - self.mean @ directions
        return self.sample.T @ scores / len(scores)

    def principal(self, directions: Floats) -> tuple[Floats, Floats]:
        """The rotation that makes the directions' scores uncorrelated, and their variances.

        The largest variance comes first.
        """
        scores = self.sample @ directions - self.mean @ directions
        variances, rotation = np.linalg.eigh(scores.T @ scores / len(scores))
        return rotation[:, ::-1], np.maximum(variances[::-1], 0)

    def components(self, count: int, width: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """Up to `count` principal components of the first `width` columns, and their variances."""
        directions = np.zeros((len(self.mean), min(count + SPARE_DIRECTIONS, width - 1)))
        directions[1:width] = rng.standard_normal(directions[1:width].shape)
        for _ in range(POWER_STEPS):
            directions[1:width] = np.linalg.qr(self.covariance_times(directions)[1:width])[0]
        rotation, variances = self.principal(directions)
        kept = np.flatnonzero(variances > 1e-9)[:count]
        return directions @ rotation[:, kept], variances[kept]

    def centred(self, coefficients: Floats) -> Floats:
        """A copy whose first row, the constant's, makes each column's mean score 0."""
        centred = coefficients.copy()
        centred[0] = -self.mean[1:] @ coefficients[1:]
        return centred

    def centred_slope(self, slope: Floats) -> Floats:
        """The slope for coefficients that go through `centred`."""
        return slope - np.outer(self.mean, slope[0])
