"""What multiplies one block of a formula, given the others.

Events that agree on every other block form a *cell*, and share a row of the design table.
"""

from collections.abc import Sequence

import numpy as np

from frontlist.numerics.arrays import Floats, Ints, group_by
from frontlist.numerics.jit import kernel
from frontlist.numerics.simd import LANES, load, load_one, prefetch, splat, store, total
from frontlist.numerics.team import ALONE, Team
from frontlist.sampler.formula import ABSENT, BLOCK, LANE, STEP, CompiledFormula

BATCH = 64  # cells at once: their rows stay in the first-level cache
LOOK_AHEAD = 64
LINE = 16  # numbers in a cache line


def aligned_zeros(count: int) -> Floats:
    """Starts at a cache line, so that a row of 16 numbers lies in one line and not in two."""
    spare = np.zeros(count + LINE, np.float32)
    return spare[-spare.ctypes.data // spare.itemsize % LINE :][:count]


def distinct(codes: Ints, team: Team = ALONE) -> tuple[Ints, Ints]:
    """The distinct codes of the whole team in order, and each one's place among them."""
    if team.size > 1:
        own, places = distinct(codes)
        values = team.union(own)
        return values, values.searchsorted(own).astype(np.int32)[places]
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
    if not events:
        return cells, np.zeros((len(rows), 0), np.int32)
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
    plan: CompiledFormula,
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
    vector past either end of a row, and a mask drops what they find there. The first vector of
    `numbers` is all ones.
    """
    width = design.shape[1]
    sources, sums = np.zeros((len(rows), BATCH), np.int64), np.zeros((BATCH, LANES), np.float32)
    mask, others = np.empty(LANES, np.float32), np.empty_like(plan.factors[0])
    for first in range(0, len(design), BATCH):
        count, origin = min(BATCH, len(design) - first), first * width
        for block in range(len(rows)):
            base, stride, picked = tables[block, 0], tables[block, 1], rows[block, start + first :]
            for cell in range(count * (block != own)):
                sources[block, cell] = base + picked[np.uintp(cell)] * stride
            for cell in range(BATCH, min(2 * BATCH * (block != own), len(picked))):
                row = picked[np.uintp(cell)]
                prefetch(numbers, base + row * stride)
                if stride > LINE:
                    prefetch(numbers, base + (row + 1) * stride - 1)
        for place in range(origin, origin + count * width, LANES):
            store(design, place, splat(np.float32(0)))
        for product in range(len(plan.widths)):
            length, factors = plan.widths[product], plan.factors[product]
            target, sign, is_summed, found, is_plain = size, -1, length > 1, 0, True
            for f in range(2):  # A factor that is lacking reads the leading ones.
                others[f, BLOCK], others[f, LANE] = own, 0
            for f in range(len(factors)):
                is_repeated = length > 1 and factors[f, STEP] == 0
                if factors[f, BLOCK] == own:
                    target, sign, is_summed = factors[f, LANE], 1, is_repeated
                elif factors[f, BLOCK] != ABSENT:
                    for a in range(others.shape[1]):
                        others[found, a] = factors[f, a]
                    found, is_plain = found + 1, is_plain and found < 2 and not is_repeated
            # Vectors are cut where the design's are, so that no store straddles two.
            for lane in range(0 if is_summed else -(target % LANES), length, LANES):
                for a in range(LANES):
                    mask[a] = sign * (0 <= lane + a < length)
                into, place, stride = (
                    (sums, 0, LANES) if is_summed else (design, origin + target + lane, width)
                )
                signs = load(mask, 0)
                if is_plain:  # At most two whole vectors: the usual case, kept free of branches.
                    left, right = np.uintp(others[0, BLOCK]), np.uintp(others[1, BLOCK])
                    left_lane = others[0, LANE] + lane * (found > 0)
                    right_lane = others[1, LANE] + lane * (found > 1)
                    for cell in range(count):
                        running = signs * load(numbers, sources[left, cell] + left_lane)
                        running *= load(numbers, sources[right, cell] + right_lane)
                        store(into, place, load(into, place) + running)
                        prefetch(into, place + BATCH * stride)
                        place += stride
                    continue
                for cell in range(count):
                    running = signs
                    for f in range(found):
                        source = sources[np.uintp(others[f, BLOCK]), cell] + others[f, LANE]
                        if others[f, STEP]:
                            running *= load(numbers, source + lane)
                        else:
                            running *= load_one(numbers, source)
                    store(into, place, load(into, place) + running)
                    place += stride
            for cell in range(count * is_summed):
                design[np.uintp(first + cell), np.uintp(target)] += total(load(sums, cell * LANES))
                store(sums, cell * LANES, splat(np.float32(0)))


@kernel
def score_cells(own: Ints, cells: Ints, table: Floats, design: Floats, scores: Floats) -> None:
    """`scores[n] = table[own[n]]·design[cells[n]]`."""
    width = table.shape[1]
    for n in range(len(scores)):
        sums = splat(np.float32(0))
        prefetch(design, cells[np.uintp(min(n + LOOK_AHEAD, len(scores) - 1))] * width)
        for lane in range(0, width, LANES):
            sums += load(table, own[n] * width + lane) * load(design, cells[n] * width + lane)
        scores[n] = total(sums)
