"""What multiplies one block of a formula, given the others.

Events that agree on every other block form a *cell*, and share a row of the design table.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from frontlist.numerics.arrays import Floats, Ints, group_by
from frontlist.numerics.jit import inlined, kernel
from frontlist.numerics.simd import LANES, load, load_one, prefetch, splat, store, total
from frontlist.sampler.formula import ABSENT, BLOCK, LANE, STEP, Plan

BATCH = 128  # cells at once: their rows stay in the first-level cache


def distinct(codes: Ints) -> tuple[Ints, Ints]:
    """The distinct codes in order, and each one's place among them."""
    if len(codes) and codes.min() >= 0 and codes.max() < 4 * len(codes):
        present = np.bincount(codes) > 0
        return np.flatnonzero(present), (np.cumsum(present, dtype=np.int32) - 1)[codes]
    values, places = np.unique(codes, return_inverse=True)
    return values, places.astype(np.int32)


def in_order_met(values: Ints, places: Ints) -> tuple[Ints, Ints]:
    """Renumber what `distinct` gave by first appearance, so that events read it in sequence."""
    events, firsts = np.arange(len(places)), np.full(len(values), len(places))
    np.minimum.at(firsts, places, events)
    order, ranks = places[firsts[places] == events], np.empty(len(values), np.int32)
    ranks[order] = np.arange(len(values))
    return values[order], ranks[places]


def find_cells(rows: Sequence[Ints], own: int) -> tuple[Ints, Ints]:
    """Each event's cell, and each block's row in each cell. `rows` has each block's by event."""
    events = len(rows[own])
    cells: Ints = np.zeros(events, np.int32)
    for block, column in enumerate(rows):
        if block != own and 3 * int(cells.max()) < events:
            cells = distinct(cells.astype(np.int64) * (int(column.max()) + 1) + column)[1]
    if 3 * int(cells.max()) >= events:
        # With so little to share, a cell for each event lets the table be read straight through.
        cells[group_by(rows[own], int(rows[own].max()) + 1)[0]] = np.arange(events)
    examples = np.empty(int(cells.max()) + 1, np.int64)
    examples[cells] = np.arange(events)
    return cells, np.stack([column[examples] for column in rows])


@kernel
def fill_design(
    plan: Plan,
    own: int,
    size: int,
    numbers: Floats,
    tables: Ints,
    rows: Ints,
    start: int,
    design: Floats,
) -> None:
    """Write `[f, −rest]` for the cells from `start` on, where the score is `f·block + rest`.

    Row `r` of block `b` begins at `numbers[tables[b, 0] + r·tables[b, 1]]`. Loads run up to a
    vector past either end of a row, and a mask drops what they find there.
    """
    width = design.shape[1]
    sources, mask = np.empty((len(rows), BATCH), np.int64), np.empty(LANES, np.float32)
    sums, others = np.zeros((BATCH, LANES), np.float32), np.zeros_like(plan.factors[0])
    for first in range(0, len(design), BATCH):
        count, origin = min(BATCH, len(design) - first), first * width
        for block in range(len(rows)):
            if block != own:
                base, stride, picked = (
                    tables[block, 0],
                    tables[block, 1],
                    rows[block, start + first :],
                )
                for cell in range(count):
                    sources[block, cell] = base + picked[cell] * stride
                for row in picked[BATCH : 2 * BATCH]:
                    prefetch(numbers, base + row * stride)
                    prefetch(numbers, base + (row + 1) * stride - 1)
        for place in range(origin, origin + count * width, LANES):
            store(design, place, splat(np.float32(0)))
        for product in range(len(plan.widths)):
            length, factors = plan.widths[product], plan.factors[product]
            target, sign, is_summed, found = size, -1, length > 1, 0
            for f in range(len(factors)):
                if factors[f, BLOCK] == own:
                    target, sign = factors[f, LANE], 1
                    is_summed = length > 1 and factors[f, STEP] == 0
                elif factors[f, BLOCK] != ABSENT:
                    for a in range(others.shape[1]):
                        others[found, a] = factors[f, a]
                    found += 1
            # Vectors are cut where the design's are, so that no store straddles two.
            for lane in range(0 if is_summed else -(target % LANES), length, LANES):
                for a in range(LANES):
                    mask[a] = sign * (0 <= lane + a < length)
                if is_summed:
                    _add_products(
                        numbers, sources, others, found, lane, mask, count, sums, 0, LANES
                    )
                else:
                    place = origin + target + lane
                    _add_products(
                        numbers, sources, others, found, lane, mask, count, design, place, width
                    )
            if is_summed:
                for cell in range(count):
                    design[np.uintp(first + cell), np.uintp(target)] += total(
                        load(sums, cell * LANES)
                    )
                    store(sums, cell * LANES, splat(np.float32(0)))


@inlined
def _add_products(
    numbers: Floats,
    sources: Ints,
    factors: Ints,
    found: int,
    lane: int,
    mask: Floats,
    count: int,
    sums: Floats,
    place: int,
    stride: int,
) -> None:
    """For each cell, add one vector of the product of the first `found` factors to `sums`."""
    a, a_lane, a_step = np.uintp(factors[0, BLOCK]), factors[0, LANE], factors[0, STEP]
    b, b_lane, b_step = np.uintp(factors[1, BLOCK]), factors[1, LANE], factors[1, STEP]
    signs = load(mask, 0)
    for cell in range(count):
        running = signs
        # The first two are spelled out so that their places stay in registers.
        if found > 0:
            running *= _fetch(numbers, sources[a, cell] + a_lane, lane, a_step)
        if found > 1:
            running *= _fetch(numbers, sources[b, cell] + b_lane, lane, b_step)
        for f in range(2, found):
            source = sources[factors[f, BLOCK], cell] + factors[f, LANE]
            running *= _fetch(numbers, source, lane, factors[f, STEP])
        store(sums, place + cell * stride, load(sums, place + cell * stride) + running)


@inlined
def _fetch(numbers: Floats, source: int, lane: int, step: int) -> Any:
    return load(numbers, source + lane) if step else load_one(numbers, source)


@kernel
def score_cells(own: Ints, cells: Ints, table: Floats, design: Floats, scores: Floats) -> None:
    """`scores[n] = table[own[n]]·design[cells[n]]`."""
    width = table.shape[1]
    for n in range(len(scores)):
        sums = splat(np.float32(0))
        for lane in range(0, width, LANES):
            sums += load(table, own[n] * width + lane) * load(design, cells[n] * width + lane)
        scores[n] = total(sums)
