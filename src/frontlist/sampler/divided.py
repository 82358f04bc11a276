"""Drawing a prior's coefficients when each member of a team has some of the entities.

The kernels in `regression` take one feature after another, and asking the team about each would
take too long. These draws have the same distribution, and need few sums.
"""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve_triangular

from frontlist.numerics.arrays import Floats, Ints
from frontlist.numerics.jit import kernel
from frontlist.numerics.team import Team
from frontlist.sampler.regression import measure_deviations, move_deviations
from frontlist.sampler.state import Rota

MOST_RUNS = 16  # in one sweep, as each costs the team a round trip


class DividedRegression:
    changing = ("_runs",)

    def __init__(self, columns: sparse.csc_array, team: Team) -> None:
        self._columns, self._team = columns, team
        precise = columns.astype(np.float64)
        self._products = team.sum(sparse.tril(precise.T @ precise, format="csr"))
        self._runs = Rota(_disjoint_runs(team.sum(abs(columns).T @ abs(columns))))

    def draw_given_blocks(
        self, penalties: Floats, noise: Floats, coefficients: Floats, residuals: Floats
    ) -> None:
        """A pass over the features in turn is a triangular solve with `X'X + Λ`."""
        lower = self._products + sparse.diags_array(penalties)
        pull = self._team.sum(self._columns.T @ residuals) - penalties[:, None] * coefficients
        pull += np.sqrt(lower.diagonal())[:, None] * noise
        steps = spsolve_triangular(lower, pull).astype(np.float32)
        coefficients += steps
        residuals -= self._columns @ steps

    def draw_given_deviations(
        self,
        starts: Ints,
        entities: Ints,
        values: Floats,
        penalties: Floats,
        precision: Floats,
        grams: Floats,
        noise: Floats,
        coefficients: Floats,
        prior_means: Floats,
        blocks: Floats,
    ) -> None:
        """Features that no entity has together, such as a category's levels, are drawn at once."""
        for _ in range(min(MOST_RUNS, len(self._runs.turns))):
            run = next(self._runs)
            columns = starts[run.start :], entities, values
            sums = np.zeros((run.stop - run.start, grams.shape[1]), np.float32)
            _measure(*columns, grams, blocks, len(precision), sums)
            _move(
                *columns, penalties[run], precision, self._team.sum(sums), noise[run],
                coefficients[run], prior_means, blocks,
            )  # fmt: skip


def _disjoint_runs(overlaps: sparse.sparray) -> list[slice]:
    earlier = sparse.tril(overlaps, -1, format="coo")
    nearest = np.full(overlaps.shape[0], -1)
    np.maximum.at(nearest, earlier.row, earlier.col)
    runs, first = [], 0
    for feature, other in enumerate(nearest.tolist()):
        if other >= first:
            runs.append(slice(first, feature))
            first = feature
    return [*runs, slice(first, len(nearest))]


@kernel
def _measure(
    starts: Ints,
    entities: Ints,
    values: Floats,
    grams: Floats,
    blocks: Floats,
    size: int,
    sums: Floats,
) -> None:
    scratch = np.empty(grams.shape[1])
    for feature in range(len(sums)):
        own = slice(starts[feature], starts[feature + 1])
        measure_deviations(entities[own], values[own], grams, blocks, size, scratch, sums[feature])


@kernel
def _move(
    starts: Ints,
    entities: Ints,
    values: Floats,
    penalties: Floats,
    precision: Floats,
    sums: Floats,
    noise: Floats,
    coefficients: Floats,
    prior_means: Floats,
    blocks: Floats,
) -> None:
    for feature in range(len(sums)):
        own, row = slice(starts[feature], starts[feature + 1]), slice(feature, feature + 1)
        move_deviations(
            entities[own], values[own], penalties[feature], precision, sums[row], noise[row],
            coefficients[feature], prior_means, blocks,
        )  # fmt: skip
