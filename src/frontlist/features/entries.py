"""What all column encoders share. Each is plain data, so that a model file can hold it."""

from collections.abc import Iterable
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import msgspec
import numpy as np
from scipy import sparse

from frontlist.data.table import Table
from frontlist.numerics.arrays import Floats, Ints


class Entries(NamedTuple):
    """The non-zero cells of a sparse matrix."""

    rows: Ints
    columns: Ints
    values: Floats

    @classmethod
    def none(cls) -> "Entries":
        return cls(np.zeros(0, np.int32), np.zeros(0, np.int32), np.zeros(0, np.float32))

    @classmethod
    def side_by_side(cls, parts: Iterable[tuple["Entries", int]]) -> "Entries":
        """From each part's entries and width."""
        shifted, first = [cls.none()], 0
        for entries, width in parts:
            shifted.append(cls(entries.rows, entries.columns + first, entries.values))
            first += width
        return cls(*map(np.concatenate, zip(*shifted, strict=True)))

    @classmethod
    def of_dense(cls, rows: Ints, values: Floats) -> "Entries":
        """`values` has a row for each of `rows`."""
        width = values.shape[1]
        return cls(np.repeat(rows, width), np.tile(np.arange(width), len(rows)), values.ravel())

    def matrix(self, rows: int, width: int) -> sparse.csr_array:
        places = self.rows.astype(np.int32), self.columns.astype(np.int32)
        if rows == 1:  # as in a request, where converting would cost more than all the rest
            order, ends = places[1].argsort(), np.array([0, len(self.rows)], np.int32)
            layout = self.values[order].astype(np.float32), places[1][order], ends
            return sparse.csr_array(layout, shape=(1, width))
        return sparse.csr_array((self.values.astype(np.float32), places), shape=(rows, width))

    def unit_rows(self) -> "Entries":
        lengths = np.sqrt(np.bincount(self.rows, self.values**2))
        return self._replace(values=self.values / lengths[self.rows])


class Column(msgspec.Struct, frozen=True, tag_field="kind"):
    name: str

    @property
    def width(self) -> int:
        raise NotImplementedError

    def describe(self) -> str:
        raise NotImplementedError

    def encode(self, table: Table, column: str) -> Entries:
        raise NotImplementedError

    def read(self, table: Table, rows: int) -> Entries:
        """From whichever column of `table` has this name, if one does."""
        found = table.find(self.name)
        return Entries.none() if found is None else self.encode(table, found)

    def check(self, table: Table, rows: int) -> None:
        """Raise if `read` would."""
        self.read(table, rows)


class Bag(Column, frozen=True, dict=True):
    """A column whose cells are collections of `levels`, weighted to length 1."""

    levels: list[str]

    @property
    def width(self) -> int:
        return len(self.levels)

    def count(self, table: Table, column: str) -> Entries:
        """How often each level occurs in each cell."""
        raise NotImplementedError

    def encode(self, table: Table, column: str) -> Entries:
        return self.count(table, column).unit_rows()

    def tally(self, cells: Iterable[Iterable[str]]) -> Entries:
        """How often each level is among each cell's terms."""
        place_of = self._places.get
        found = [[place for place in map(place_of, terms) if place is not None] for terms in cells]
        firsts = np.repeat(np.arange(len(found)) * self.width, list(map(len, found)) or 0)
        keys = firsts + np.fromiter(chain.from_iterable(found), np.int64, len(firsts))
        keys, counts = np.unique(keys, return_counts=True)
        return Entries(keys // self.width, keys % self.width, counts.astype(np.float64))

    @cached_property
    def _places(self) -> dict[str, int]:
        return {level: place for place, level in enumerate(self.levels)}


class Unused(msgspec.Struct, frozen=True, tag="unused", tag_field="kind"):
    name: str
    reason: str

    def describe(self) -> str:
        return f"not used: {self.reason}"
