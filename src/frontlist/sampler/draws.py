"""Gaussian draws from Grams and a prior, eight entities at a time, one in each vector lane."""

import numpy as np

from frontlist.numerics.arrays import Floats
from frontlist.numerics.jit import kernel
from frontlist.numerics.simd import LANES, load, splat, store

# Grams are single precision. This much extra diagonal outweighs their rounding, so the precision
# stays positive definite even when one row stands for a billion views.
JITTER = 1 + 4e-6


@kernel
def draw_blocks(
    grams: Floats,
    prior_precision: Floats,
    prior_means: Floats,
    noise: Floats,
    overrelaxation: float,
    means: Floats,
    draws: Floats,
) -> None:
    """Write each entity's conditional mean, and a draw around it.

    With `P = Σ⁻¹ + Σ w·f·f' = LL'` and `h = Σ⁻¹·prior mean + Σ w·e·f`, the mean is `L'⁻¹L⁻¹h`
    and the draw adds `L'⁻¹·noise`. Factoring the Gram with `h` as its last row yields `L⁻¹h`.

    With `overrelaxation` `r` (Adler 1981), the draw is centred on `mean + r·(mean − last draw)`,
    with its noise shrunk to match. The distribution is the same, and slow directions mix faster.
    """
    size = len(prior_precision)
    fresh = np.sqrt(1 - overrelaxation * overrelaxation)
    shift_row = size * (size + 1) // 2
    factor = np.empty((grams.shape[1], LANES))
    pivots = np.empty((size, LANES))  # the reciprocals of L's diagonal
    mean, offset = np.empty((size, LANES)), np.empty((size, LANES))
    for first in range(0, len(grams), LANES):
        for lane in range(LANES):
            entity = min(first + lane, len(grams) - 1)
            for entry in range(grams.shape[1]):
                factor[entry, lane] = grams[entity, entry]
            for a in range(size):
                mean[a, lane] = prior_means[entity, a]
                offset[a, lane] = noise[entity, a]
        for a in range(size):
            shift = load(factor, (shift_row + a) * LANES)
            for b in range(size):
                shift += splat(prior_precision[a, b]) * load(mean, b * LANES)
            store(factor, (shift_row + a) * LANES, shift)

        for b in range(size):
            row_b = b * (b + 1) // 2 * LANES
            for a in range(b, size + 1):
                row_a = a * (a + 1) // 2 * LANES
                rest = load(factor, row_a + b * LANES)
                if a == b:
                    rest *= splat(JITTER)
                if a < size:
                    rest += splat(prior_precision[a, b])
                for c in range(b):
                    rest -= load(factor, row_a + c * LANES) * load(factor, row_b + c * LANES)
                if a == b:
                    store(pivots, b * LANES, rest)
                    for lane in range(LANES):
                        pivots[b, lane] = 1 / np.sqrt(pivots[b, lane])
                else:
                    store(factor, row_a + b * LANES, rest * load(pivots, b * LANES))

        for b in range(size - 1, -1, -1):
            centre, spread = load(factor, (shift_row + b) * LANES), load(offset, b * LANES)
            for a in range(b + 1, size):
                below = load(factor, (a * (a + 1) // 2 + b) * LANES)
                centre -= below * load(mean, a * LANES)
                spread -= below * load(offset, a * LANES)
            store(mean, b * LANES, centre * load(pivots, b * LANES))
            store(offset, b * LANES, spread * load(pivots, b * LANES))
        for lane in range(min(LANES, len(grams) - first)):
            for a in range(size):
                means[first + lane, a] = mean[a, lane]
                opposite = mean[a, lane] + overrelaxation * (mean[a, lane] - draws[first + lane, a])
                draws[first + lane, a] = opposite + fresh * offset[a, lane]


@kernel
def invert_blocks(grams: Floats, prior_precision: Floats, packed: Floats) -> None:
    """Write each entity's `P⁻¹`, by sweeping one pivot after another (Goodnight 1979)."""
    size = len(prior_precision)
    matrix, pivot_row = np.empty((size, size, LANES)), np.empty((size, LANES))
    for first in range(0, len(grams), LANES):
        for lane in range(LANES):
            gram = grams[min(first + lane, len(grams) - 1)]
            for a in range(size):
                for b in range(a + 1):
                    likelihood = gram[a * (a + 1) // 2 + b] * (JITTER if a == b else 1.0)
                    matrix[a, b, lane] = likelihood + prior_precision[a, b]
        for k in range(size):
            for a in range(size):
                store(pivot_row, a * LANES, load(matrix, (max(a, k) * size + min(a, k)) * LANES))
            for lane in range(LANES):
                pivot_row[k, lane] = 1 / pivot_row[k, lane]
            reciprocal = load(pivot_row, k * LANES)
            for a in range(size):
                scaled = load(pivot_row, a * LANES) * reciprocal
                for b in range(a + 1):
                    place = (a * size + b) * LANES
                    store(matrix, place, load(matrix, place) - scaled * load(pivot_row, b * LANES))
            for a in range(size):
                own = splat(-1.0) if a == k else load(pivot_row, a * LANES)
                store(matrix, (max(a, k) * size + min(a, k)) * LANES, own * reciprocal)
        for lane in range(min(LANES, len(grams) - first)):
            for a in range(size):
                for b in range(a + 1):
                    packed[first + lane, a * (a + 1) // 2 + b] = -matrix[a, b, lane]
