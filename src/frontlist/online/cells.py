"""A hash table in plain arrays, for counts of which few of the possible keys ever occur."""

from typing import NamedTuple

import numpy as np

from frontlist.numerics.arrays import Bools, Floats, Ints
from frontlist.numerics.jit import inlined, kernel

EMPTY = 0


class Cells(NamedTuple):
    keys: Ints
    """A power of two of them, at most half in use. An empty place has values of 0."""
    values: Floats
    used: Ints


def start_cells(width: int, size: int = 2) -> Cells:
    return Cells(np.zeros(size, np.int64), np.zeros((size, width)), np.zeros(1, np.int64))


def with_room(cells: Cells, more: int) -> Cells:
    """Make sure that this many more keys can be claimed."""
    if 2 * (cells.used[0] + more) < len(cells.keys):
        return cells
    return only(cells, cells.keys != EMPTY, more)


def only(cells: Cells, kept: Bools, room: int = 0) -> Cells:
    """A new table of the places that are `kept`."""
    kept = kept & (cells.keys != EMPTY)
    return table_of(cells.keys[kept], cells.values[kept], room)


def table_of(keys: Ints, values: Floats, room: int = 0) -> Cells:
    fresh = start_cells(values.shape[1], 2 << (len(keys) + room).bit_length())
    fresh.values[_claim_all(fresh, keys)] = values
    return fresh


@kernel
def _claim_all(cells: Cells, keys: Ints) -> Ints:
    places = np.empty(len(keys), np.int64)
    for n, key in enumerate(keys):
        places[n] = claim(cells, key)
    return places


@inlined
def combine(first: int, second: int) -> int:
    """A key above 0 for a pair. Two pairs share one with a chance of about 10⁻¹⁹."""
    mixed = (np.uint64(first) * np.uint64(0x9E3779B97F4A7C15)) ^ np.uint64(second)
    mixed = (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
    return np.int64((mixed ^ (mixed >> np.uint64(32))) >> np.uint64(2)) + 1  # type: ignore[return-value]


@inlined
def locate(cells: Cells, key: int) -> int:
    """The key's place, or else the empty one that it would take."""
    last = len(cells.keys) - 1
    place = combine(key, 0) & last
    while cells.keys[place] != key and cells.keys[place] != EMPTY:
        place = (place + 1) & last
    return place


@inlined
def claim(cells: Cells, key: int) -> int:
    place = locate(cells, key)
    if cells.keys[place] == EMPTY:
        cells.keys[place] = key
        cells.used[0] += 1
    return place
