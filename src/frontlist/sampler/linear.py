"""The term `b'x_n`: a regression on the features of the event itself."""

import numpy as np
from scipy import linalg, sparse

from frontlist.numerics.arrays import Floats, Ints
from frontlist.numerics.jit import kernel
from frontlist.sampler.chain import Averages
from frontlist.sampler.priors import Features, draw_penalties
from frontlist.sampler.terms import Stretch, Working
from frontlist.sampler.workers import RowRange


class LinearTerm:
    """`b_f ~ N(0, 1/λ_g)`, drawn jointly. The first `fixed_groups` groups keep `λ = 1`."""

    changing = ("coefficients", "_penalties", "_averages", "_rng")

    def __init__(self, features: Features, fixed_groups: int, rng: np.random.Generator) -> None:
        matrix = sparse.csr_array(features.matrix, dtype=np.float32)
        matrix.sort_indices()
        self._starts, self._columns, self._entries = matrix.indptr, matrix.indices, matrix.data
        self._groups, self._fixed_groups, self._rng = features.groups, fixed_groups, rng
        self._penalties = np.ones(features.groups[-1] + 1)
        self._averages = Averages()
        self.coefficients = np.zeros(matrix.shape[1])
        self.values = np.zeros(matrix.shape[0], np.float32)

    def draw(self, working: Working) -> None:
        precision, shift = self.conditional(working)
        root = np.linalg.cholesky(precision)
        noise = self._rng.standard_normal(len(shift))
        self.coefficients = linalg.cho_solve((root, True), shift + root @ noise)
        self._penalties = draw_penalties(self._groups, self.coefficients**2, 1, self._rng)
        self._penalties[: self._fixed_groups] = 1

    def conditional(self, working: Working) -> tuple[Floats, Floats]:
        """The precision of `b`, and its product with the mean, given everything else."""
        size = len(self.coefficients)

        def sum_part(part: RowRange) -> Floats:
            sums = np.zeros((size + 1, size))
            starts = self._starts[part.rows.start :]
            _sum_products(starts, self._columns, self._entries, working.pairs[part.rows], sums)
            return sums

        sums = working.precision * working.total(sum_part)
        lower = sums[:size]
        return lower + np.tril(lower, -1).T + np.diag(self._penalties[self._groups]), sums[size]

    def evaluate(self, rows: slice) -> None:
        starts = self._starts[rows.start :]
        _multiply(starts, self._columns, self._entries, self.coefficients, self.values[rows])

    def stretch(self) -> Stretch | None:
        return None

    def record(self) -> None:
        self._averages.add(coefficients=self.coefficients)

    def settle(self) -> None:
        self.coefficients = self._averages["coefficients"]


@kernel
def _sum_products(
    starts: Ints, columns: Ints, entries: Floats, working: Floats, sums: Floats
) -> None:
    """Add the lower triangle of `X'WX` to `sums`, and `X'We` to its last row."""
    for event in range(len(working)):
        weight = np.float64(working[event, 1]) ** 2
        for n in range(starts[event], starts[event + 1]):
            column, weighted = np.uintp(columns[n]), weight * entries[n]
            sums[-1, column] += weighted * working[event, 0]
            for m in range(starts[event], n + 1):
                sums[column, np.uintp(columns[m])] += weighted * entries[m]


@kernel
def _multiply(
    starts: Ints, columns: Ints, entries: Floats, coefficients: Floats, values: Floats
) -> None:
    for event in range(len(values)):
        value = 0.0
        for n in range(starts[event], starts[event + 1]):
            value += entries[n] * coefficients[np.uintp(columns[n])]
        values[event] = value
