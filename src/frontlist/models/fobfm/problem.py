"""The sums over events that EM needs, taken on several threads."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np
from scipy import sparse

from frontlist.features.few_rows import SparseRows
from frontlist.models.fobfm.passes import Blocks, Log, Sums, curve, visit
from frontlist.models.fobfm.population import Population
from frontlist.numerics.arrays import Floats, Ints
from frontlist.numerics.simd import padded
from frontlist.sampler.workers import Workers

PARTS, SMALLEST_PART = 4, 40_000
LONGEST_STEP = 1.0  # in log-odds; Newton's method overshoots where clicks are rare


@dataclass
class Problem:
    """The events, and how they are shared among threads."""

    log: Log
    population: Population
    workers: Workers

    def each_part(self, blocks: Blocks, task: Callable[[Blocks, slice], Floats]) -> Floats:
        """The sum of the task's results. The parts follow from the sizes, never the threads."""
        starts, vectors = self.log.starts, blocks.vectors
        ends = np.cumsum(starts[blocks.owners + 1] - starts[blocks.owners])
        count = min(PARTS, 1 + int(ends[-1]) // SMALLEST_PART)
        cuts = ends.searchsorted(ends[-1] * np.arange(1, count) / count)
        tasks = []
        for first, end in pairwise(np.unique([0, *cuts, len(ends)]).tolist()):
            some = slice(first, end)
            own = SparseRows(vectors.values, vectors.columns, vectors.starts[first : end + 1])
            part = Blocks(blocks.owners[some], own, blocks.means[some], blocks.covariances[some])
            tasks.append(partial(task, part, some))
        return sum(self.workers.run(tasks))  # type: ignore[return-value]

    def expect(
        self, blocks: Blocks, coefficients: Floats, basis: Floats, doubts: Floats, noise: float
    ) -> tuple[Floats, Floats, float]:
        """Each owner's curvature and slope, and the squared errors in units of the noise."""
        grams, slopes = np.zeros_like(blocks.covariances), np.zeros_like(blocks.means)
        model, none = (*self._for_kernel(coefficients, basis, doubts), noise), np.zeros((0, 0))

        def task(part: Blocks, some: slice) -> Floats:
            sums = Sums(grams[some], slopes[some], none, none, none, none)
            return np.array(visit(self.log, part, *model, sums))

        return grams, slopes, float(self.each_part(blocks, task))

    def differentiate(
        self, blocks: Blocks, coefficients: Floats, basis: Floats, learned: int, noise: float
    ) -> tuple[Floats, Floats, Floats]:
        """For `W = [A, B]`: the slope, the curvature's diagonal, and its part from `S`."""
        width, fixed = coefficients.shape
        # The owners' means bring B into the scores, so its columns of W are left at 0.
        whole = np.column_stack([coefficients, np.zeros((width, learned))])
        model = *self._for_kernel(whole, basis, np.zeros((width, learned))), noise

        def task(part: Blocks, _: slice) -> Floats:
            own, doubts = np.zeros((2, *whole.shape)), np.zeros((2, width, learned))
            visit(self.log, part, *model, Sums(np.zeros((0, 0, 0)), whole[:0], *own, *doubts))
            return np.concatenate([own, doubts], axis=2)

        own, (pulls, doubts) = np.split(self.each_part(blocks, task), [fixed + learned], axis=2)
        doubts = np.column_stack([np.zeros((width, fixed)), doubts])
        own[0, :, fixed:] -= pulls
        return self.population.centred_slope(own[0]), own[1] + doubts, doubts

    def curve(self, blocks: Blocks, direction: Floats) -> Floats:
        direction = self.population.centred(direction)
        product = self.each_part(blocks, lambda part, _: curve(self.log, part, direction))
        return self.population.centred_slope(product)

    def _for_kernel(
        self, coefficients: Floats, basis: Floats, doubts: Floats
    ) -> tuple[Floats, Floats, Floats]:
        lanes = np.zeros((len(basis), padded(basis.shape[1] + 2)), np.float32)
        lanes[0, 0], lanes[:, 1 : 1 + basis.shape[1]] = 1, self.population.centred(basis)
        return self.population.centred(coefficients), lanes, np.ascontiguousarray(doubts)


def blocks_of(owners: Ints, vectors: sparse.csr_array, means: Floats, spreads: Floats) -> Blocks:
    rows = SparseRows(
        vectors.data.astype(np.float32),
        vectors.indices.astype(np.int32),
        vectors.indptr.astype(np.int64),
    )
    return Blocks(owners, rows, np.ascontiguousarray(means), np.ascontiguousarray(spreads))


def times(matrices: Floats, vectors: Floats) -> Floats:
    return np.einsum("nab,nb->na", matrices, vectors)


def limited(steps: Floats, grams: Floats, noise: float) -> Floats:
    """Each owner's step, shortened so that its events' scores move by at most `LONGEST_STEP`."""
    if noise > 0:
        return steps
    moves = (steps * times(grams, steps)).sum(axis=1) / np.maximum(grams[:, 0, 0], 1e-300)
    return steps * (LONGEST_STEP / np.maximum(np.sqrt(np.abs(moves)), LONGEST_STEP))[:, None]
