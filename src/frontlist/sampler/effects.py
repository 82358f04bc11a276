"""The term `ε_c`: one number for each cell that has events, such as a user in a context."""

import numpy as np

from frontlist.numerics.arrays import Floats, Ints
from frontlist.numerics.jit import kernel
from frontlist.numerics.team import UNDIVIDED, Partitioning
from frontlist.sampler.chain import Averages
from frontlist.sampler.terms import Stretch, Working

FIRST_VARIANCE = 0.02
SHARED_FREEDOM, SHARED_SQUARES = 1.0, 1e-3
GROUP_FREEDOM = 4.0


class EffectTerm:
    """`ε_c ~ N(0, τ²·ψ_g)` for the cell's group `g`, with `10⁻³/τ² ~ χ²(1)` and `4/ψ_g ~ χ²(4)`.

    A group with many cells finds its own variance, and one with few borrows the others'.
    """

    changing = ("effects", "shared", "relative", "_means", "_averages", "_rng", "_cell_rng")

    def __init__(
        self, cells: Ints, groups: Ints, rng: np.random.Generator, spread: Partitioning = UNDIVIDED
    ) -> None:
        self._cells, self._groups, self._rng = cells, groups, rng
        self._spread, self._cell_rng, self._averages = spread, spread.rows.own(rng), Averages()
        count = spread.rows.max(groups.max()) + 1
        self._counts = spread.rows.sum(np.bincount(groups, minlength=count))
        self.shared, self.relative = FIRST_VARIANCE, np.ones(len(self._counts))
        self.effects, self._means = np.zeros((2, len(groups)), np.float32)
        self.values, self._grams = np.zeros(len(cells), np.float32), np.zeros((len(groups), 2))

    @property
    def variances(self) -> Floats:
        """By group."""
        return self.shared * self.relative

    def grams(self, working: Working) -> Floats:
        """Each cell's `Σ w` and `Σ w·e`, before the factor on every weight."""
        self._grams.fill(0)
        _sum_cells(self._cells, working.pairs, self._grams)
        return self._spread.events.sum(self._grams)

    def draw(self, working: Working) -> None:
        rng = self._rng
        sums = _draw_cells(
            self.grams(working), working.precision, self._groups, 1 / self.variances,
            working.overrelaxation, self._cell_rng, self._means, self.effects,
        )  # fmt: skip
        squares, slopes, curvatures = self._spread.rows.sum(sums).T
        self.relative = (GROUP_FREEDOM + squares / self.shared) / rng.chisquare(
            GROUP_FREEDOM + self._counts
        )
        self.shared = (SHARED_SQUARES + squares @ (1 / self.relative)) / rng.chisquare(
            SHARED_FREEDOM + self._counts.sum()
        )
        # Thin cells are little more than draws from the prior, so those two steps barely move.
        each = self._propose(slopes, curvatures, GROUP_FREEDOM, GROUP_FREEDOM / self.relative)
        self.relative *= each**2
        totals = np.array([[each @ slopes], [each**2 @ curvatures]])
        whole = self._propose(totals[0], totals[1], SHARED_FREEDOM, SHARED_SQUARES / self.shared)
        self.shared *= float(whole[0]) ** 2
        _look_up((each * whole).astype(np.float32), self._groups, self.effects, True)

    def evaluate(self, rows: slice) -> None:
        _look_up(self.effects, self._cells[rows], self.values[rows], False)

    def stretch(self) -> Stretch:
        def apply(scales: Floats) -> None:
            self.effects *= np.float32(scales[0])
            self.shared *= float(scales[0]) ** 2

        costs = np.array([SHARED_FREEDOM]), np.array([[SHARED_SQUARES / self.shared]])
        return Stretch(*costs, lambda rows: [self.values[rows]], apply)

    def record(self) -> None:
        self._averages.add(means=self._means, variances=self.variances)

    def settle(self) -> None:
        self.effects = self._averages["means"]
        self.shared, self.relative = 1.0, self._averages["variances"]

    def posterior_variances(self, working: Working) -> Floats:
        weights = working.precision * self.grams(working)[:, 0]
        return 1 / (weights + 1 / self.variances[self._groups])

    def _propose(
        self, slopes: Floats, curvatures: Floats, freedom: float, squares: Floats | float
    ) -> Floats:
        """Scales for effects and their sd together: drawn by the likelihood, kept by the prior."""
        rng, curvatures = self._rng, np.maximum(curvatures, 1e-30)
        scales = slopes / curvatures + rng.standard_normal(len(slopes)) / np.sqrt(curvatures)
        log_ratio = -(1 + freedom) * np.log(abs(scales)) - squares * (scales**-2 - 1) / 2
        return np.where(-rng.standard_exponential(len(slopes)) < log_ratio, scales, 1)


@kernel
def _look_up(table: Floats, places: Ints, found: Floats, multiply: bool) -> None:
    """`np.take`, without its copy of the places."""
    for n in range(len(found)):
        found[n] = table[np.uintp(places[n])] * (found[n] if multiply else np.float32(1))


@kernel
def _sum_cells(cells: Ints, working: Floats, sums: Floats) -> None:
    for n in range(len(cells)):
        cell, weight = np.uintp(cells[n]), working[n, 1] * working[n, 1]
        sums[cell, 0] += weight
        sums[cell, 1] += weight * working[n, 0]


@kernel
def _draw_cells(
    grams: Floats,
    precision: float,
    groups: Ints,
    prior_precisions: Floats,
    overrelaxation: float,
    rng: np.random.Generator,
    means: Floats,
    draws: Floats,
) -> Floats:
    """Returns each group's `Σ ε²`, and the slope and curvature of scaling its draws.

    See `draw_blocks` for `overrelaxation`.
    """
    sums, fresh = np.zeros((len(prior_precisions), 3)), 1 - overrelaxation * overrelaxation
    for cell in range(len(groups)):
        group = np.uintp(groups[cell])
        weight, shift = precision * grams[cell, 0], precision * grams[cell, 1]
        variance = 1 / (weight + prior_precisions[group])
        mean, noise = shift * variance, np.sqrt(fresh * variance) * rng.standard_normal()
        draw = mean + overrelaxation * (mean - draws[cell]) + noise
        means[cell], draws[cell] = mean, draw
        sums[group, 0] += draw * draw
        sums[group, 1] += shift * draw
        sums[group, 2] += weight * draw * draw
    return sums
