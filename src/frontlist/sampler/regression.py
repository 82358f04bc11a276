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
    scratch, gram = np.empty(grams.shape[1]), np.zeros((1, grams.shape[1]), np.float32)
    for feature in range(len(coefficients)):
        own = slice(starts[feature], starts[feature + 1])
        members, sizes = entities[own], values[own]
        measure_deviations(members, sizes, grams, blocks, len(precision), scratch, gram[0])
        move_deviations(
            members, sizes, penalties[feature], precision, gram, noise[feature : feature + 1],
            coefficients[feature], prior_means, blocks,
        )  # fmt: skip


@inlined
def measure_deviations(
    entities: Ints,
    values: Floats,
    grams: Floats,
    blocks: Floats,
    size: int,
    scratch: Floats,
    gram: Floats,
) -> None:
    """Write the Gram of one feature's step."""
    shift_row = size * (size + 1) // 2
    scratch[:] = 0
    slope = scratch[shift_row:]
    for n in range(len(entities)):
        own, block, x = grams[entities[n]], blocks[entities[n]], values[n]
        for entry in range(shift_row):
            scratch[entry] += x * x * own[entry]
        for a in range(size):
            row = a * (a + 1) // 2
            rest, scaled = own[shift_row + a] - own[row + a] * block[a], x * block[a]
            for b in range(a):
                rest -= own[np.uintp(row + b)] * block[b]
                slope[b] -= own[np.uintp(row + b)] * scaled
            slope[a] += x * rest
    for entry in range(len(gram)):
        gram[entry] = scratch[entry]


@kernel
def move_deviations(
    entities: Ints,
    values: Floats,
    penalty: float,
    precision: Floats,
    gram: Floats,
    noise: Floats,
    coefficients: Floats,
    prior_means: Floats,
    blocks: Floats,
) -> None:
    """Draw one feature's step from its Gram, and take it."""
    size, rows = len(precision), np.zeros((3, blocks.shape[1]), np.float32)
    origin, mean, step, prior = rows[:1], rows[1:2], rows[2:], np.empty_like(precision)
    for a in range(size):
        origin[0, a] = -coefficients[a]
        for b in range(size):
            prior[a, b] = penalty * precision[a, b]
    draw_blocks(gram, prior, origin, noise, 0.0, mean, step)
    for a in range(size):
        coefficients[a] += step[0, a]
    _shift(entities, values, step[0], blocks)
    _shift(entities, values, step[0], prior_means)


@inlined
def _shift(entities: Ints, values: Floats, step: Floats, rows: Floats) -> None:
    for n in range(len(entities)):
        for lane in range(0, len(step), LANES):
            place = entities[n] * len(step) + lane
            store(rows, place, load(rows, place) + load_one(values, n) * load(step, lane))
