"""The sufficient statistics of each entity's events: the sampler's innermost loop.

An entity's *Gram* is the packed lower triangle of `Σ w·[f, e][f, e]'` over its events, where `f`
multiplies its block and `e` is what the rest of the score leaves unexplained. The triangle holds
the likelihood's precision `Σ w·f·f'`, and its last row starts with the shift `Σ w·e·f`. Grams of
disjoint events add up.
"""

import numpy as np

from frontlist.numerics.arrays import Floats, Ints
from frontlist.numerics.jit import inlined, kernel
from frontlist.numerics.simd import LANES, load, load_one, prefetch, splat, store, total

BATCH = 128  # rows gathered at once: they stay in the first-level cache
LOOK_AHEAD = 16


def gram_size(size: int) -> int:
    return (size + 1) * (size + 2) // 2


@kernel
def sum_grams(
    starts: Ints,
    order: Ints,
    partners: Ints,
    design: Floats,
    working: Floats,
    precision: float,
    size: int,
    grams: Floats,
) -> None:
    """Fill `grams[i]` from the positions `n` in `starts[i]:starts[i + 1]`.

    The event at `n` is `order[n]`, or `n` itself if `order` is empty. `design[partners[n]]` holds
    `f`, then what to add to the event's target to get `e`, then zeros. `working` has each event's
    target and root weight; all weights are multiplied by `precision`.
    """
    width = design.shape[1]
    rows = np.empty((BATCH, width), np.float32)
    products = np.empty((width, width), np.float32)
    sums = np.empty(grams.shape[1])
    target_lane = np.zeros(width, np.float32)
    target_lane[size] = 1
    permuted, last = len(order) > 0, len(partners) - 1
    for entity in range(len(grams)):
        sums[:] = 0
        for first in range(starts[entity], starts[entity + 1], BATCH):
            count = min(BATCH, starts[entity + 1] - first)
            for row in range(count):
                n = np.uintp(first + row)
                ahead = np.uintp(min(first + row + LOOK_AHEAD, last))
                prefetch(design, partners[ahead] * width)
                event = first + row
                if permuted:
                    prefetch(working, 2 * order[ahead])
                    event = order[n]
                target, root = load_one(working, 2 * event), load_one(working, 2 * event + 1)
                source = partners[n] * width
                for lane in range(0, width, LANES):
                    values = load(design, source + lane) + target * load(target_lane, lane)
                    store(rows, row * width + lane, root * values)
            for left in range(0, size + 1, LANES):
                top = left
                while top + 4 <= size:
                    _multiply_eight(rows, count, top, left, products)
                    top += 8
                if top <= size:
                    _multiply_four(rows, count, top, left, products)
            # Summing batches in double precision keeps an entity with millions of events exact.
            entry = np.uintp(0)
            for a in range(size + 1):
                for b in range(a + 1):
                    sums[entry] += products[np.uintp(a), np.uintp(b)]
                    entry += np.uintp(1)
        for entry_ in range(len(sums)):
            grams[entity, entry_] = precision * sums[entry_]


@inlined
def _multiply_eight(rows: Floats, count: int, top: int, left: int, products: Floats) -> None:
    """One tile of `rows' · rows`, held in registers."""
    width = rows.shape[1]
    s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = splat(np.float32(0))
    for row in range(count):
        across, down = load(rows, row * width + left), row * width + top
        s0 += across * load_one(rows, down)
        s1 += across * load_one(rows, down + 1)
        s2 += across * load_one(rows, down + 2)
        s3 += across * load_one(rows, down + 3)
        s4 += across * load_one(rows, down + 4)
        s5 += across * load_one(rows, down + 5)
        s6 += across * load_one(rows, down + 6)
        s7 += across * load_one(rows, down + 7)
    for step, line in enumerate((s0, s1, s2, s3, s4, s5, s6, s7)):
        store(products, (top + step) * width + left, line)


@inlined
def _multiply_four(rows: Floats, count: int, top: int, left: int, products: Floats) -> None:
    """Half a tile, for the ragged edge."""
    width = rows.shape[1]
    s0 = s1 = s2 = s3 = splat(np.float32(0))
    for row in range(count):
        across, down = load(rows, row * width + left), row * width + top
        s0 += across * load_one(rows, down)
        s1 += across * load_one(rows, down + 1)
        s2 += across * load_one(rows, down + 2)
        s3 += across * load_one(rows, down + 3)
    for step, line in enumerate((s0, s1, s2, s3)):
        store(products, (top + step) * width + left, line)


@kernel
def score_pairs(own: Ints, other: Ints, left: Floats, right: Floats, scores: Floats) -> None:
    """`scores[n] = α + β + u'v` from `left[own[n]] = [α, u]` and `right[other[n]] = [β, v]`."""
    width = left.shape[1]
    # The biases share the first lane with the factors; this swaps their product for their sum.
    bias_lane = np.zeros(LANES, np.float32)
    bias_lane[0] = 1
    is_bias = load(bias_lane, 0)
    is_factor = splat(np.float32(1)) - is_bias
    for n in range(len(scores)):
        a, b = own[n] * width, other[n] * width
        head, other_head = load(left, a), load(right, b)
        sums = is_bias * (head + other_head) + is_factor * head * other_head
        for lane in range(LANES, width, LANES):
            sums += load(left, a + lane) * load(right, b + lane)
        scores[n] = total(sums)
