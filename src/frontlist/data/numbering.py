"""Numbering the distinct cells of a long column, several times faster than a cast to categories."""

import secrets
from typing import Any

import numpy as np
import polars as pl

from frontlist.numerics.arrays import Ints
from frontlist.numerics.jit import inlined, kernel
from frontlist.numerics.simd import prefetch

LOOK_AHEAD = 16
TRUSTED = 500_000  # Two of this many cells share a hash in fewer than one column in 10⁸.
HASH, CODE = range(2)


def number_cells(cells: pl.Series) -> tuple[Ints, Ints]:
    """Each cell's place among the distinct ones, in order of arrival; and their first rows."""
    while True:
        # A secret seed keeps anyone from choosing ids that collide.
        codes, firsts = _number_hashes(cells.hash(secrets.randbits(63)).to_numpy())
        if len(firsts) <= TRUSTED or cells.gather(firsts[codes]).eq_missing(cells).all():
            return codes, firsts


@kernel
def _number_hashes(hashes: Ints) -> tuple[Ints, Ints]:
    codes, firsts = np.empty(len(hashes), np.int32), np.empty(len(hashes), np.int32)
    slots = np.zeros((1024, 2), np.uint64)  # A slot's code counts from 1, and 0 marks it as free.
    done, count = _fill(hashes, 0, 0, slots, codes, firsts)
    while done < len(hashes):
        slots = np.zeros((2 * len(slots), 2), np.uint64)
        for code in range(count):
            place = _place(slots, hashes[firsts[code]])
            slots[place, HASH], slots[place, CODE] = hashes[firsts[code]], code + 1
        done, count = _fill(hashes, done, count, slots, codes, firsts)
    return codes, firsts[:count]


@inlined
def _fill(
    hashes: Ints, first: int, count: int, slots: Ints, codes: Ints, firsts: Ints
) -> tuple[int, int]:
    """Goes on until the slots are half full. Returns the rows done and the distinct ones found."""
    for row in range(first, len(hashes)):
        ahead = hashes[np.uintp(min(row + LOOK_AHEAD, len(hashes) - 1))]
        prefetch(slots, 2 * np.int64(ahead & np.uint64(len(slots) - 1)))
        place = _place(slots, hashes[np.uintp(row)])
        if not slots[place, CODE]:
            if 2 * count > len(slots):
                return row, count
            slots[place, HASH], slots[place, CODE], firsts[count] = hashes[row], count + 1, row
            count += 1
        codes[np.uintp(row)] = slots[place, CODE] - np.uint64(1)
    return len(hashes), count


@inlined
def _place(slots: Ints, value: Any) -> Any:
    mask = np.uint64(len(slots) - 1)
    place = value & mask
    while slots[place, CODE] and slots[place, HASH] != value:
        place = (place + np.uint64(1)) & mask
    return place
