"""What multiplies one block of a formula, given the others.

Events that agree on every other block form a *cell*, and share a row of the design table.
"""

from collections.abc import Sequence

import numpy as np

from frontlist.numerics.arrays import Floats, Ints, group_by
from frontlist.numerics.jit import kernel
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
    running, mask = np.empty((BATCH, LANES), np.float32), np.empty(LANES, np.float32)
    for first in range(0, len(design), BATCH):
        count = min(BATCH, len(design) - first)
        for block in range(len(rows)):
            for row in rows[block, start + first + BATCH :][: BATCH * (block != own)]:
                prefetch(numbers, tables[block, 0] + row * tables[block, 1])
                prefetch(numbers, tables[block, 0] + (row + 1) * tables[block, 1] - 1)
        for place in range(first * width, (first + count) * width, LANES):
            store(design, place, splat(np.float32(0)))
        for product in range(len(plan.widths)):
            length, factors = plan.widths[product], plan.factors[product]
            target, sign, is_summed = size, -1, True
            for f in range(len(factors)):
                if factors[f, BLOCK] == own:
                    target, sign = factors[f, LANE], 1
                    is_summed = length > 1 and factors[f, STEP] == 0
            # Vectors are cut where the design's are, so that no store straddles two.
            for lane in range(0 if is_summed else -(target % LANES), length, LANES):
                for a in range(LANES):
                    mask[a] = sign * (0 <= lane + a < length)
                for cell in range(count):
                    store(running, cell * LANES, load(mask, 0))
                for f in range(len(factors)):
                    block, step = factors[f, BLOCK], factors[f, STEP]
                    if block in (own, ABSENT):
                        continue
                    base, stride = tables[block, 0] + factors[f, LANE], tables[block, 1]
                    picked = rows[block, start + first :]
                    for cell in range(count):
                        source = base + picked[np.uintp(cell)] * stride
                        found = load(numbers, source + lane) if step else load_one(numbers, source)
                        store(running, cell * LANES, load(running, cell * LANES) * found)
                if is_summed:
                    for cell in range(count):
                        sums = total(load(running, cell * LANES))
                        design[np.uintp(first + cell), np.uintp(target)] += sums
                else:
                    for cell in range(count):
                        place = (first + cell) * width + target + lane
                        store(design, place, load(design, place) + load(running, cell * LANES))


@kernel
def score_cells(own: Ints, cells: Ints, table: Floats, design: Floats, scores: Floats) -> None:
    """`scores[n] = table[own[n]]·design[cells[n]]`."""
    width = table.shape[1]
    for n in range(len(scores)):
        sums = splat(np.float32(0))
        for lane in range(0, width, LANES):
            sums += load(table, own[n] * width + lane) * load(design, cells[n] * width + lane)
        scores[n] = total(sums)
