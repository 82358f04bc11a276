"""Encoding the few rows of a request in plain Python, as a Polars query costs more than a row.

Only cells whose reading is beyond doubt are handled here. Any other cell, and any other kind of
column, goes to the column's own encoder, so that results and errors are the same on both paths.
"""

import math
import unicodedata
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any, NamedTuple, TypeVar

import numpy as np

from frontlist.data.cells import MISSING_WORDS, TRUTH_WORDS
from frontlist.data.table import Table, plain
from frontlist.features.columns import Encoder
from frontlist.features.labels import MISSING, Category, Tags
from frontlist.features.numbers import Number
from frontlist.numerics.arrays import Floats, Ints

FEW = 32
_SPECIAL_WORDS = {*MISSING_WORDS, *TRUTH_WORDS}

Cells = list[tuple[int, float]]
MOST_CELLS, MOST_TABLES, LONGEST_KEY = 100, 4096, 2000
Result = TypeVar("Result")


class CSRArrays(NamedTuple):
    """The arrays of a CSR matrix, without the cost of building one."""

    values: Floats
    columns: Ints
    starts: Ints


class FewRows:
    """Lookup tables for the columns of one `TableEncoder`."""

    def __init__(self, columns: Sequence[Encoder]) -> None:
        self._columns = columns
        self._firsts = list(accumulate((column.width for column in columns), initial=1))
        self._places = {column.name: place for place, column in enumerate(columns)}
        self._spellings = {plain(name): place for name, place in self._places.items()}
        self._levels = {
            place: {level: code for code, level in enumerate(column.levels)}
            for place, column in enumerate(columns)
            if type(column) is Category or type(column) is Tags
        }

    def encode(self, table: Table, rows: int) -> CSRArrays:
        """What `TableEncoder.encode` gives, at a cost that follows the columns that `table` has."""
        given = table.frame.to_dict(as_series=False)
        found: dict[int, str] = {}
        for name in given:
            if name in self._places:
                found[self._places[name]] = name
            elif (place := self._spellings.get(plain(name))) is not None:
                found.setdefault(place, name)

        entries: list[Cells] = [[(0, 1.0)] for _ in range(rows)]
        for place, name in sorted(found.items()):
            first, read = self._firsts[place], [self._read(place, cell) for cell in given[name]]
            if None in read:
                read = self._read_slowly(place, table, name)
            for row, cells in zip(entries, read, strict=False):
                row.extend([(first + column, value) for column, value in sorted(cells or ())])
        return CSRArrays(
            np.array([value for row in entries for _, value in row], np.float32),
            np.array([column for row in entries for column, _ in row], np.int32),
            np.array([0, *accumulate(map(len, entries))], np.int64),
        )

    def _read(self, place: int, cell: Any) -> Cells | None:
        """`None` if the cell needs the general path."""
        column = self._columns[place]
        if type(column) is Number:
            if cell is None:
                return [(1, 1.0)] if column.flags_missing else []
            if type(cell) in (int, float, bool):
                cell = math.asinh(cell / column.knee) if column.knee else cell
                value = (cell - column.mean) / column.scale
                return [(0, value)] if abs(value) < 1e4 else None
        elif type(column) is Category:
            if (label := _label(cell)) is not None:
                code = self._levels[place].get(label)
                return [] if code is None else [(code, 1.0)]
        elif type(column) is Tags and (members := _members(cell)) is not None:
            codes = {self._levels[place].get(member, -1) for member in members} - {-1}
            return [(code, len(codes) ** -0.5) for code in codes]
        return None

    def _read_slowly(self, place: int, table: Table, name: str) -> list[Cells | None]:
        rows: list[Cells] = [[] for _ in range(len(table))]
        entries = (each.tolist() for each in self._columns[place].encode(table, name))
        for row, column, value in zip(*entries, strict=True):
            rows[row].append((column, value))
        return [*rows]


def _is_clean(text: Any) -> bool:
    if type(text) is not str or text != text.strip():
        return False
    return text.isascii() or (unicodedata.is_normalized("NFC", text) and "\u00a0" not in text)


def _label(cell: Any) -> str | None:
    if cell is None:
        return MISSING
    if type(cell) in (int, bool):
        return str(cell).lower()
    return cell if _is_clean(cell) and cell.lower() not in _SPECIAL_WORDS else None


def _members(cell: Any) -> list[str] | None:
    if cell is None:
        return []
    if type(cell) is str and not cell.startswith("["):
        cell = cell.split("|")
    return cell if type(cell) is list and all(map(_is_clean, cell)) else None


class Memo:
    def __init__(self) -> None:
        self._results: dict[str, Any] = {}

    def __getstate__(self) -> dict[str, Any]:
        """Its keys are what visitors sent, which a snapshot must not keep."""
        return {"_results": {}}

    def get(self, table: Table, compute: Callable[[], Result]) -> Result:
        """`compute()`, or its result for an earlier table with the same cells."""
        height, width = table.frame.shape
        if height * width > MOST_CELLS or table.separator != ",":
            return compute()
        key = repr(table.frame.to_dict(as_series=False))
        if len(key) > LONGEST_KEY:
            return compute()
        if key not in self._results:
            if len(self._results) >= MOST_TABLES:
                self._results.clear()
            self._results[key] = compute()
        return self._results[key]
