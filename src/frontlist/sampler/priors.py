"""The regression prior of a block, drawn in the same chain as the block."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from frontlist.numerics.arrays import Floats, Ints
from frontlist.numerics.simd import padded
from frontlist.numerics.team import ALONE, Team
from frontlist.sampler.divided import DividedRegression
from frontlist.sampler.regression import draw_given_blocks, draw_given_deviations

# These constants assume standardised responses and features.
WISHART_SCALE = 0.3
PENALTY_RATE = 1e-4  # small enough that a useless column can switch itself off
PENALTY_SHAPE = 0.5
HELD_DRAWS = 15
FIRST_VARIANCE = 0.1
FIRST_PENALTY = 5.0
WIDE_GROUP = 50


@dataclass(frozen=True)
class Features:
    """A feature matrix whose columns are grouped by the table column that they came from.

    The first column is the intercept, alone in group 0, and groups are contiguous.
    """

    matrix: sparse.csr_array
    groups: Ints


def draw_penalties(groups: Ints, squares: Floats, size: int, rng: np.random.Generator) -> Floats:
    """`λ_g ~ Gamma(½ + p_g·d/2, rate + ½·Σ squares)` for each group. The intercept's stays at 1."""
    penalties = rng.gamma(PENALTY_SHAPE + np.bincount(groups) * size / 2)
    penalties /= PENALTY_RATE + np.bincount(groups, squares) / 2
    penalties[0] = 1
    return penalties


class RegressionPrior:
    """`A_i ~ N(G'x_i, Σ)` and `G_f ~ N(0, Σ/λ_g)`, with one `λ_g` for each table column.

    The hyperpriors are `Σ ~ InverseWishart(d + 1, 0.3·I)` and `λ_g ~ Gamma(½, rate 1e-4)`.

    `derived` adds one more group of dense features, whose rows of `G` come last.
    Each member of `team` has some of the entities, and they all draw the same `G`, `Σ` and `λ`.
    """

    changing: tuple[str, ...] = (
        *("coefficients", "means", "covariance", "precision", "penalties"),
        *("_rng", "_draws", "_divided"),
    )

    def __init__(
        self,
        features: Features,
        size: int,
        rng: np.random.Generator,
        derived: Floats | None = None,
        team: Team = ALONE,
    ) -> None:
        entities, self.declared = features.matrix.shape
        self.size, self._rng, self._draws = size, rng, 0
        self.team, self.count = team, team.sum(entities)
        self._columns = sparse.csc_array(features.matrix, dtype=np.float32)
        self._compressed = (
            self._columns.indptr.astype(np.int64),
            self._columns.indices.astype(np.int32, copy=False),
            self._columns.data,
        )
        self._divided = DividedRegression(self._columns, team) if team.size > 1 else None
        self._feature_means = team.sum(self._columns.sum(axis=0, dtype=np.float64)) / self.count
        self._moments = None
        if self.declared**2 < team.sum(self._columns.nnz):
            precise = self._columns.astype(np.float64)
            self._moments = team.sum((precise.T @ precise).toarray()) / self.count
        self._derived = np.empty((entities, 0), np.float32) if derived is None else derived
        self._derived_products = team.sum((self._derived.T @ self._derived).astype(np.float64))
        extra_group = np.full(self._derived.shape[1], features.groups[-1] + 1)
        self.groups = np.concatenate([features.groups, extra_group])
        self._wide = {
            group: self._columns[:, features.groups == group].tocsr()
            for group in np.flatnonzero(np.bincount(features.groups) >= WIDE_GROUP).tolist()
        }

        self.coefficients = np.zeros((len(self.groups), padded(size + 1)), np.float32)
        self.means = np.zeros((entities, padded(size + 1)), np.float32)
        self.centre: Floats = np.zeros(size)
        self._prior_scatter: Floats = WISHART_SCALE * np.eye(size)
        self.covariance = FIRST_VARIANCE * np.eye(size)
        self.precision = np.linalg.inv(self.covariance)
        self.penalties = np.full(self.groups[-1] + 1, FIRST_PENALTY)

    def start_at(self, centre: Floats, variances: Floats) -> None:
        """Add a fixed `centre` to every mean, and scale `Σ` and its prior to `variances`."""
        self._prior_scatter = np.diag(WISHART_SCALE * variances / FIRST_VARIANCE)
        self.centre = centre
        self.means[:, : self.size] = centre
        self.covariance, self.precision = np.diag(variances), np.diag(1 / variances)

    def start_bias_at(self, variance: float) -> None:
        self.covariance[0, 0] = min(max(variance, FIRST_VARIANCE), 1)
        self.precision = np.linalg.inv(self.covariance)

    def draw(self, blocks: Floats) -> None:
        """Draw `G`, then `Σ`, then `λ`, given the blocks."""
        residuals = np.subtract(blocks, self.means, out=self.means)
        noise = np.zeros_like(self.coefficients)
        standard = self._rng.standard_normal((len(noise), self.size))
        noise[:, : self.size] = standard @ np.linalg.cholesky(self.covariance).T
        penalties, declared = self.penalties[self.groups], self.declared
        self._draw_declared(noise, residuals)
        if self._derived.shape[1]:
            self._draw_derived(penalties[-1], noise[declared:], residuals)
        for group in self._wide if self._draws >= HELD_DRAWS else ():
            self._stretch_group(group, residuals)

        scatter = self.team.sum(residuals.T @ residuals)[: self.size, : self.size]
        self._draw_covariance(scatter + self._coefficient_scatter(), self.count + len(self.groups))
        rows = self.coefficients[:, : self.size]
        squares = ((rows @ self.precision) * rows).sum(axis=1)
        self._draws += 1
        # Early blocks show no trace of their features, which would switch useful columns off.
        if self._draws > HELD_DRAWS:
            self.penalties = draw_penalties(self.groups, squares, self.size, self._rng)
        np.subtract(blocks, residuals, out=self.means)

    def draw_with_blocks(self, grams: Floats, blocks: Floats) -> None:
        """Draw `G` again, moving the blocks with it (interweaving, Yu and Meng 2011).

        A thin entity's block is little more than a draw from the prior, so `draw` alone would
        need thousands of sweeps to learn `G` from such blocks.
        """
        noise = self._rng.standard_normal((self.declared, self.size), np.float32)
        (self._divided.draw_given_deviations if self._divided else draw_given_deviations)(
            *self._compressed,
            self.penalties[self.groups],
            self.precision,
            grams,
            noise,
            self.coefficients[: self.declared],
            self.means,
            blocks,
        )

    def stretch(self, scales: Floats, whole: bool) -> None:
        """Follow when the blocks, if `whole`, or else only `A − XG`, are multiplied by `scales`."""
        if whole:
            self.coefficients[:, : self.size] *= scales.astype(np.float32)
            self.means[:, : self.size] *= scales.astype(np.float32)
        self.covariance = self.covariance * np.outer(scales, scales)
        self.precision = self.precision / np.outer(scales, scales)

    def stretch_cost(self, pieces: Floats, whole: bool) -> tuple[Floats, Floats]:
        """`Stretch.counts` and `Stretch.squares`. A row of `pieces` marks a piece's coordinates."""
        count, scatter = self.size + 1, self._prior_scatter
        if not whole:  # G stays as it is while its prior, which is N(0, Σ/λ), changes.
            count, scatter = count + len(self.groups), scatter + self._coefficient_scatter()
        return count * pieces.sum(axis=1), pieces @ (scatter * self.precision) @ pieces.T

    def predict(self, coefficients: Floats) -> Floats:
        """`G'x` for each entity, over the declared features."""
        return self._columns @ coefficients[: self.declared, : self.size]

    def explained_covariance(self, coefficients: Floats) -> Floats:
        """The covariance of `G'x` across the entities, over the declared features."""
        rows = coefficients[: self.declared, : self.size].astype(np.float64)
        if self._moments is None:
            explained = self.predict(rows)
            second = self.team.sum(explained.T @ explained) / self.count
        else:
            second = rows.T @ (self._moments @ rows)
        mean = self._feature_means @ rows
        return second - np.outer(mean, mean)

    def _coefficient_scatter(self) -> Floats:
        rows = self.coefficients[:, : self.size]
        return (rows.T * self.penalties[self.groups]) @ rows

    def _draw_declared(self, noise: Floats, residuals: Floats) -> None:
        penalties, declared = self.penalties[self.groups], self.declared
        drawn = penalties[:declared], noise[:declared], self.coefficients[:declared], residuals
        if self._divided is None:
            draw_given_blocks(*self._compressed, *drawn)
        else:
            self._divided.draw_given_blocks(*drawn)

    def _draw_derived(self, penalty: float, noise: Floats, residuals: Floats) -> None:
        rows = self.coefficients[self.declared :]
        precision = self._derived_products + penalty * np.eye(len(rows))
        shift = self.team.sum(self._derived.T @ residuals) - penalty * rows
        step = np.linalg.solve(precision, shift + np.linalg.cholesky(precision) @ noise)
        rows += step
        residuals -= self._derived @ step.astype(np.float32)

    def _stretch_group(self, group: int, residuals: Floats) -> None:
        """Rescale a group's rows and its `λ` together, as with many rows each pins the other."""
        members = self.groups == group
        explained = self._wide[group] @ self.coefficients[members]
        products = self.team.sum(np.array([explained.T @ explained, explained.T @ residuals]))
        curvature, slope = (self.precision * products[:, : self.size, : self.size]).sum((1, 2))
        if curvature <= 0:
            return
        scale = float(1 + slope / curvature + self._rng.standard_normal() / np.sqrt(curvature))
        penalty = self.penalties[group]
        log_ratio = -(1 + 2 * PENALTY_SHAPE) * np.log(abs(scale)) - PENALTY_RATE * penalty * (
            scale**-2 - 1
        )
        if -self._rng.standard_exponential() < log_ratio:
            self.coefficients[members] *= scale
            self.penalties[group] = penalty / scale**2
            residuals -= (scale - 1) * explained

    def _draw_covariance(self, scatter: Floats, count: int) -> None:
        """A Wishart draw of `Σ⁻¹` by Bartlett's decomposition."""
        size = self.size
        bartlett = np.tril(self._rng.standard_normal((size, size)), -1)
        np.fill_diagonal(bartlett, np.sqrt(self._rng.chisquare(count + size + 1 - np.arange(size))))
        root = np.linalg.solve(np.linalg.cholesky(scatter + self._prior_scatter).T, bartlett)
        self.precision = root @ root.T
        self.covariance = np.linalg.inv(self.precision)


class FixedPrior(RegressionPrior):
    """Stays as it starts, for a block with too few rows to learn a prior from."""

    def draw(self, blocks: Floats) -> None:
        pass

    def draw_with_blocks(self, grams: Floats, blocks: Floats) -> None:
        pass
