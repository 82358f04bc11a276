"""EM's passes over the events, which are sorted by owner.

An owner `j` turns the coefficients `W` into one weight for each feature that its partners have,
`W ζ_j`. An event then costs its non-zero features, and `x_i ⊗ ζ_j` is never formed. The first row
of `W` and of the basis is the constant, which every event has.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import sparse

from frontlist.features.few_rows import CSRArrays
from frontlist.models.fobfm.population import PartnerMoments
from frontlist.numerics.arrays import Floats, Ints
from frontlist.numerics.jit import inlined, kernel
from frontlist.numerics.simd import LANES, load, padded, splat, store
from frontlist.online.link import click_moments
from frontlist.sampler.workers import Workers

BLOCK = 256  # events in one matrix product
PARTS, SMALLEST_PART = 4, 40_000
LONGEST_STEP = 1.0  # in log-odds; Newton's method overshoots where clicks are rare


class Log(NamedTuple):
    starts: Ints
    """The first event of each owner."""
    rows: Ints
    """For each event, the rows of `features` that add up to its own. -1 is none."""
    features: CSRArrays
    responses: Floats
    views: Floats
    curvatures: Floats
    """Of each event's log-likelihood, as of the last `visit`."""
    cell_starts: Ints
    cells: Ints
    """For each owner, the features that occur among its events."""


class OwnerBatch(NamedTuple):
    """Some owners, with each one's `ζ` and the belief about its `[bias, θ]`."""

    owners: Ints
    vectors: CSRArrays
    means: Floats
    covariances: Floats


class Sums(NamedTuple):
    """What `visit` adds to. The E-step's have a row for each owner, the M-step's each feature."""

    grams: Floats
    slopes: Floats
    """The curvature and slope of each owner's log-likelihood, at its mean."""
    gradient: Floats
    diagonal: Floats
    """The slope and the curvature's diagonal for `W`, with each `θ` at its mean."""
    pulls: Floats
    uncertainties: Floats
    """What the uncertainty of `θ` takes from the basis's slope and adds to its curvature."""


@kernel
def find_cells(starts: Ints, rows: Ints, features: CSRArrays, width: int) -> tuple[Ints, Ints]:
    cell_starts, cells = np.zeros(len(starts), np.int64), np.zeros(0, np.int32)
    for filling in range(2):
        seen, count = np.full(width, -1), 0
        for owner in range(len(starts) - 1):
            for event in range(starts[owner], starts[owner + 1]):
                for part in range(rows.shape[1]):
                    for entry in _entries(features, rows[event, part]):
                        feature = features.columns[entry]
                        if seen[feature] != owner:
                            seen[feature] = owner
                            if filling:
                                cells[count] = feature
                            count += 1
            cell_starts[owner + 1] = count
        if not filling:
            cells = np.empty(count, np.int32)
    return cell_starts, cells


@inlined
def _entries(features: CSRArrays, row: int) -> range:
    """Unsigned, which spares the callers a test for negative indices."""
    return range(np.uintp(features.starts[max(row, 0)]), np.uintp(features.starts[row + 1]))


@inlined
def _cell(log: Log, owner: int, place: int) -> int:
    """The owner's features by number, with the constant at -1."""
    return np.uintp(log.cells[log.cell_starts[owner] + place] if place >= 0 else 0)  # type: ignore[return-value]


@inlined
def _weigh(log: Log, blocks: OwnerBatch, block: int, coefficients: Floats, weights: Floats) -> int:
    """Write `W ζ` for the owner's features, and return how many it has."""
    owner, vectors = blocks.owners[block], blocks.vectors
    count = log.cell_starts[owner + 1] - log.cell_starts[owner]
    for place in range(-1, count):
        feature, total = _cell(log, owner, place), 0.0
        for entry in _entries(vectors, block):
            total += vectors.values[entry] * coefficients[feature, np.uintp(vectors.columns[entry])]
        weights[feature] = total
    return count


@inlined
def _add_row(target: Floats, row: int, source: Floats, other: int, scale: float) -> None:
    size, factor = target.shape[1], splat(np.float32(scale))
    for lane in range(0, size, LANES):
        place = np.intp(row) * size + lane
        step = factor * load(source, np.intp(other) * size + lane)
        store(target, place, load(target, place) + step)


@inlined
def _expand(log: Log, event: int, weights: Floats, basis: Floats, phi: Floats, n: int) -> float:
    """Add the event's `φ` to `phi[n]`, and return its offset."""
    features, offset = log.features, weights[0]
    _add_row(phi, n, basis, 0, 1.0)
    for part in range(log.rows.shape[1]):
        for entry in _entries(features, log.rows[event, part]):
            feature, value = np.uintp(features.columns[entry]), features.values[entry]
            offset += value * weights[feature]
            _add_row(phi, n, basis, feature, value)  # type: ignore[arg-type]
    return offset


@inlined
def _respond(
    log: Log, event: int, score: float, variance: float, noise: float
) -> tuple[float, float]:
    """The expected slope and curvature of the event's log-likelihood in its score."""
    response, views = log.responses[event], log.views[event]
    if noise > 0:
        return (response - views * score) / noise, views / noise
    first, second, _ = click_moments(score, max(variance, 0.0))
    return response - views * first, views * max(first - second, 1e-9)


@kernel
def visit(
    log: Log,
    blocks: OwnerBatch,
    coefficients: Floats,
    basis: Floats,
    basis_variances: Floats,
    noise: float,
    sums: Sums,
) -> float:
    """Add to the E-step's sums if there is room for them, or else to the M-step's.

    Returns the sum of squared errors of a Gaussian response, over the noise variance.
    """
    (width, size), used, errors = basis.shape, blocks.means.shape[1], 0.0
    features, vectors, is_e_step = log.features, blocks.vectors, len(sums.grams) > 0
    weights, cell_sums, scores = np.zeros(width), np.zeros((width, 2)), np.zeros(BLOCK)
    pulls, gains = np.zeros((width, size), np.float32), np.zeros((BLOCK, size), np.float32)
    covariance = np.zeros((size, size), np.float32)
    for block, owner in enumerate(blocks.owners):
        cells, mean = _weigh(log, blocks, block, coefficients, weights), blocks.means[block]
        for a in range(used):
            for b in range(used):
                covariance[a, b] = blocks.covariances[block, a, b]
        for first in range(log.starts[owner], log.starts[owner + 1], BLOCK):
            phi = np.zeros((min(BLOCK, log.starts[owner + 1] - first), size), np.float32)
            for n in range(len(phi)):
                scores[n] = _expand(log, first + n, weights, basis, phi, n)
            if noise == 0 or not is_e_step:
                gains = phi @ covariance
            weighted = np.zeros_like(phi)
            for n in range(len(phi)):
                event, score, variance = first + n, scores[n], 0.0
                for a in range(used):
                    score += phi[n, a] * mean[a]
                    variance += phi[n, a] * gains[n, a]
                slope, curvature = _respond(log, event, score, variance, noise)
                log.curvatures[event] = curvature
                if is_e_step:
                    errors += slope * slope / curvature if curvature > 0 else 0.0
                    _add_row(weighted, n, phi, n, curvature)
                    weighted[n, size - 1] = slope  # The spare lane brings the slope along.
                else:
                    _add_row(pulls, 0, gains, n, curvature)
                cell_sums[0, 0] += slope
                for part in range(log.rows.shape[1]):
                    for entry in _entries(features, log.rows[event, part]):
                        feature, value = np.uintp(features.columns[entry]), features.values[entry]
                        cell_sums[feature, 0] += value * slope
                        cell_sums[feature, 1] += value * value * curvature
                        if not is_e_step:
                            _add_row(pulls, feature, gains, n, value * curvature)  # type: ignore[arg-type]
            if is_e_step:
                gram = weighted.T @ phi
                for a in range(used):
                    sums.slopes[block, a] += gram[size - 1, a]
                    for b in range(used):
                        sums.grams[block, a, b] += gram[max(a, b), min(a, b)]

        for place in range(-1, cells):
            cell = _cell(log, owner, place)
            slope, curvature = cell_sums[cell, 0], cell_sums[cell, 1]
            cell_sums[cell, 0] = cell_sums[cell, 1] = 0
            for k in range(basis_variances.shape[1]):
                if is_e_step:  # An uncertain basis makes a large θ costly.
                    uncertainty = curvature * basis_variances[cell, k]
                    sums.grams[block, k + 1, k + 1] += uncertainty
                    sums.slopes[block, k + 1] -= uncertainty * mean[k + 1]
                else:
                    sums.pulls[cell, k] += pulls[cell, k + 1]
                    sums.uncertainties[cell, k] += curvature * covariance[k + 1, k + 1]
                    pulls[cell, k + 1] = 0
            if not is_e_step:
                for entry in _entries(vectors, block):
                    column, value = np.uintp(vectors.columns[entry]), vectors.values[entry]
                    sums.gradient[cell, column] += slope * value
                    sums.diagonal[cell, column] += curvature * value * value
    return errors


@kernel
def curve(log: Log, blocks: OwnerBatch, direction: Floats) -> Floats:
    """The product of the curvature for `W`, with each `θ` at its mean, and a direction."""
    features, vectors, product = log.features, blocks.vectors, np.zeros_like(direction)
    weights, totals = np.zeros(len(direction)), np.zeros(len(direction))
    for block, owner in enumerate(blocks.owners):
        cells = _weigh(log, blocks, block, direction, weights)
        for event in range(log.starts[owner], log.starts[owner + 1]):
            change = weights[0]
            for part in range(log.rows.shape[1]):
                for entry in _entries(features, log.rows[event, part]):
                    change += features.values[entry] * weights[np.uintp(features.columns[entry])]
            change *= log.curvatures[event]
            totals[0] += change
            for part in range(log.rows.shape[1]):
                for entry in _entries(features, log.rows[event, part]):
                    totals[np.uintp(features.columns[entry])] += features.values[entry] * change
        for place in range(-1, cells):
            cell = _cell(log, owner, place)
            for entry in _entries(vectors, block):
                column = np.uintp(vectors.columns[entry])
                product[cell, column] += totals[cell] * vectors.values[entry]
            totals[cell] = 0
    return product


@dataclass
class EventSums:
    """The events, and how they are shared among threads."""

    log: Log
    population: PartnerMoments
    workers: Workers

    def each_part(self, blocks: OwnerBatch, task: Callable[[OwnerBatch, slice], Floats]) -> Floats:
        """The sum of the task's results. The parts follow from the sizes, never the threads."""
        starts, vectors = self.log.starts, blocks.vectors
        ends = np.cumsum(starts[blocks.owners + 1] - starts[blocks.owners])
        count = min(PARTS, 1 + int(ends[-1]) // SMALLEST_PART)
        cuts = ends.searchsorted(ends[-1] * np.arange(1, count) / count)
        tasks = []
        for first, end in pairwise(np.unique([0, *cuts, len(ends)]).tolist()):
            some = slice(first, end)
            own = CSRArrays(vectors.values, vectors.columns, vectors.starts[first : end + 1])
            part = OwnerBatch(
                blocks.owners[some], own, blocks.means[some], blocks.covariances[some]
            )
            tasks.append(partial(task, part, some))
        return sum(self.workers.run(tasks))  # type: ignore[return-value]

    def expect(
        self,
        blocks: OwnerBatch,
        coefficients: Floats,
        basis: Floats,
        uncertainties: Floats,
        noise: float,
    ) -> tuple[Floats, Floats, float]:
        """Each owner's curvature and slope, and the squared errors in units of the noise."""
        grams, slopes = np.zeros_like(blocks.covariances), np.zeros_like(blocks.means)
        model, none = (
            (*self._for_kernel(coefficients, basis, uncertainties), noise),
            np.zeros((0, 0)),
        )

        def task(part: OwnerBatch, some: slice) -> Floats:
            sums = Sums(grams[some], slopes[some], none, none, none, none)
            return np.array(visit(self.log, part, *model, sums))

        return grams, slopes, float(self.each_part(blocks, task))

    def differentiate(
        self, blocks: OwnerBatch, coefficients: Floats, basis: Floats, learned: int, noise: float
    ) -> tuple[Floats, Floats, Floats]:
        """For `W = [A, B]`: the slope, the curvature's diagonal, and its part from `S`."""
        width, fixed = coefficients.shape
        # The owners' means bring B into the scores, so its columns of W are left at 0.
        whole = np.column_stack([coefficients, np.zeros((width, learned))])
        model = *self._for_kernel(whole, basis, np.zeros((width, learned))), noise

        def task(part: OwnerBatch, _: slice) -> Floats:
            own, uncertainties = np.zeros((2, *whole.shape)), np.zeros((2, width, learned))
            visit(
                self.log, part, *model, Sums(np.zeros((0, 0, 0)), whole[:0], *own, *uncertainties)
            )
            return np.concatenate([own, uncertainties], axis=2)

        own, (pulls, uncertainties) = np.split(
            self.each_part(blocks, task), [fixed + learned], axis=2
        )
        uncertainties = np.column_stack([np.zeros((width, fixed)), uncertainties])
        own[0, :, fixed:] -= pulls
        return self.population.centred_slope(own[0]), own[1] + uncertainties, uncertainties

    def curve(self, blocks: OwnerBatch, direction: Floats) -> Floats:
        direction = self.population.centred(direction)
        product = self.each_part(blocks, lambda part, _: curve(self.log, part, direction))
        return self.population.centred_slope(product)

    def _for_kernel(
        self, coefficients: Floats, basis: Floats, uncertainties: Floats
    ) -> tuple[Floats, Floats, Floats]:
        lanes = np.zeros((len(basis), padded(basis.shape[1] + 2)), np.float32)
        lanes[0, 0], lanes[:, 1 : 1 + basis.shape[1]] = 1, self.population.centred(basis)
        return self.population.centred(coefficients), lanes, np.ascontiguousarray(uncertainties)


def blocks_of(
    owners: Ints, vectors: sparse.csr_array, means: Floats, spreads: Floats
) -> OwnerBatch:
    rows = CSRArrays(
        vectors.data.astype(np.float32),
        vectors.indices.astype(np.int32),
        vectors.indptr.astype(np.int64),
    )
    return OwnerBatch(owners, rows, np.ascontiguousarray(means), np.ascontiguousarray(spreads))


def times(matrices: Floats, vectors: Floats) -> Floats:
    return np.einsum("nab,nb->na", matrices, vectors)


def limited(steps: Floats, grams: Floats, noise: float) -> Floats:
    """Each owner's step, shortened so that its events' scores move by at most `LONGEST_STEP`."""
    if noise > 0:
        return steps
    moves = (steps * times(grams, steps)).sum(axis=1) / np.maximum(grams[:, 0, 0], 1e-300)
    return steps * (LONGEST_STEP / np.maximum(np.sqrt(np.abs(moves)), LONGEST_STEP))[:, None]
