"""Kernels that draw a prior's coefficients one feature at a time, for any number of features.

Features come as compressed columns: feature `f` has the values `values[starts[f]:starts[f + 1]]`
at the entities `entities[starts[f]:starts[f + 1]]`. Rows of latent numbers are padded.
"""

import numpy as np

from frontlist.numerics.arrays import Floats, Ints
from frontlist.numerics.jit import inlined, kernel
from frontlist.numerics.simd import LANES, load, load_one, splat, store
from frontlist.sampler.draws import draw_blocks


@kernel
def draw_given_blocks(
    starts: Ints,
    entities: Ints,
    values: Floats,
    penalties: Floats,
    noise: Floats,
    coefficients: Floats,
    residuals: Floats,
) -> None:
    """Draw `G_f ~ N(x'R/(x'x + λ), Σ/(x'x + λ))`, where `R` is `A − XG` with `f` added back.

    Rows of `noise` are `N(0, Σ)`. `residuals` holds `A − XG` and is kept current.
    """
    width = coefficients.shape[1]
    step = np.empty(width, np.float32)
    for feature in range(len(coefficients)):
        first, last = starts[feature], starts[feature + 1]
        precision = penalties[feature]
        for n in range(first, last):
            precision += values[n] ** 2
        for lane in range(0, width, LANES):
            pull = splat(np.float32(0))
            for n in range(first, last):
                pull += load_one(values, n) * load(residuals, entities[n] * width + lane)
            store(step, lane, pull)
        for a in range(width):
            centre = (step[a] - penalties[feature] * coefficients[feature, a]) / precision
            step[a] = centre + noise[feature, a] / np.sqrt(precision)
            coefficients[feature, a] += step[a]
            step[a] = -step[a]
        _shift(entities[first:last], values[first:last], step, residuals)


@kernel
def draw_given_deviations(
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
    """Draw `G_f` with `A − XG` held fixed, so that the blocks move along with it.

    The likelihood then speaks to `G` directly: the step has precision `Σ x²·C_i + λΣ⁻¹` and shift
    `Σ x·(h_i − C_i·A_i) − λΣ⁻¹G_f`, with `C_i` and `h_i` from the entity's Gram.
    """
    size, width = len(precision), blocks.shape[1]
    shift_row = size * (size + 1) // 2
    curvature, slope = np.empty(shift_row), np.empty(size)
    gram = np.zeros((1, grams.shape[1]), np.float32)
    origin = np.zeros((1, width), np.float32)
    mean, step = np.zeros_like(origin), np.zeros_like(origin)
    penalty = np.empty_like(precision)
    for feature in range(len(coefficients)):
        first, last = starts[feature], starts[feature + 1]
        curvature[:] = 0
        slope[:] = 0
        for n in range(first, last):
            own, block, x = grams[entities[n]], blocks[entities[n]], values[n]
            for entry in range(shift_row):
                curvature[entry] += x * x * own[entry]
            for a in range(size):
                row = a * (a + 1) // 2
                rest, scaled = own[shift_row + a] - own[row + a] * block[a], x * block[a]
                for b in range(a):
                    rest -= own[np.uintp(row + b)] * block[b]
                    slope[b] -= own[np.uintp(row + b)] * scaled
                slope[a] += x * rest
        for entry in range(shift_row):
            gram[0, entry] = curvature[entry]
        for a in range(size):
            gram[0, shift_row + a] = slope[a]
            origin[0, a] = -coefficients[feature, a]
            for b in range(size):
                penalty[a, b] = penalties[feature] * precision[a, b]
        draw_blocks(gram, penalty, origin, noise[feature : feature + 1], 0.0, mean, step)
        for a in range(size):
            coefficients[feature, a] += step[0, a]
        _shift(entities[first:last], values[first:last], step[0], blocks)
        _shift(entities[first:last], values[first:last], step[0], prior_means)


@inlined
def _shift(entities: Ints, values: Floats, step: Floats, rows: Floats) -> None:
    for n in range(len(entities)):
        for lane in range(0, len(step), LANES):
            place = entities[n] * len(step) + lane
            store(rows, place, load(rows, place) + load_one(values, n) * load(step, lane))
