"""What all column encoders share. Each is plain data, so that a model file can hold it."""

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
    def of_dense(cls, rows: Ints, values: Floats) -> "Entries":
        """`values` has a row for each of `rows`."""
        width = values.shape[1]
        return cls(np.repeat(rows, width), np.tile(np.arange(width), len(rows)), values.ravel())

    def matrix(self, rows: int, width: int) -> sparse.csr_array:
        places = self.rows.astype(np.int32), self.columns.astype(np.int32)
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


class Bag(Column, frozen=True):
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


class Unused(msgspec.Struct, frozen=True, tag="unused", tag_field="kind"):
    name: str
    reason: str

    def describe(self) -> str:
        return f"not used: {self.reason}"
