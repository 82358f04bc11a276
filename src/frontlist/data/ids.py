"""Opaque ids, and the row numbers that stand for them in arrays."""

import secrets
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, repeat
from typing import Any

import numpy as np
import polars as pl

from frontlist.numerics.arrays import Ints
from frontlist.numerics.jit import inlined, kernel
from frontlist.numerics.simd import prefetch
from frontlist.numerics.team import Team

LOOK_AHEAD = 16
TRUSTED = 500_000  # Two of this many cells share a hash in fewer than one column in 10⁸.
HASH, CODE = range(2)
NOBODY = -1
SHORT = 5000  # rows below which a dict is quicker than a Polars query
_ONLY_NOBODY = np.array([NOBODY], np.int32)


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


@dataclass(frozen=True)
class IdColumn:
    """A column of ids as its distinct `names` and each row's place among them, or `NOBODY`."""

    names: list[str]
    codes: Ints

    @classmethod
    def of(cls, text: pl.Series) -> "IdColumn":
        if len(text) < SHORT:
            return cls.of_names(text.to_list())
        codes, firsts = number_cells(text)
        names = text.gather(firsts)
        if names.has_nulls():
            given = names.is_not_null().to_numpy()
            codes = np.where(given, given.cumsum(dtype=np.int32) - 1, np.int32(NOBODY))[codes]
        return cls(names.drop_nulls().to_list(), codes)

    @classmethod
    def of_names(cls, names: Sequence[str | None]) -> "IdColumn":
        index = Index(dict.fromkeys(name for name in names if name))
        return cls(index.names, index.find([name or "" for name in names]))

    @classmethod
    def anonymous(cls, rows: int) -> "IdColumn":
        return cls([], np.full(rows, NOBODY, np.int32))

    @classmethod
    def single(cls, name: str | None) -> "IdColumn":
        return cls.anonymous(1) if name is None else cls([name], np.zeros(1, np.int32))

    def texts(self) -> pl.Series:
        """The inverse of `of`."""
        if len(self.codes) <= len(self.names):
            names = [None if code == NOBODY else self.names[code] for code in self.codes.tolist()]
            return pl.Series(names, dtype=pl.String)
        return pl.Series([*self.names, None], dtype=pl.String).gather(self.codes)

    def take(self, rows: Ints) -> "IdColumn":
        """Some rows, with only the names that they use."""
        codes = self.codes[rows]
        if 16 * len(codes) < len(self.names):  # Then sorting them beats a pass over the names.
            kept, codes = np.unique(np.append(codes, NOBODY), return_inverse=True)
            names = [self.names[code] for code in kept[1:].tolist()]
            return IdColumn(names, codes[:-1].astype(np.int32) - 1)
        used = np.zeros(len(self.names) + 1, bool)
        used[codes] = True
        renumbered = np.cumsum(used, dtype=np.int32) - 1
        renumbered[NOBODY] = NOBODY
        names = [self.names[code] for code in np.flatnonzero(used[:-1]).tolist()]
        return IdColumn(names, renumbered[codes])

    def united(self, team: Team) -> "IdColumn":
        """The same rows, numbered by the names of the whole team."""
        if team.size == 1:
            return self
        index = Index(dict.fromkeys(chain.from_iterable(team.gather(self.names))))
        return IdColumn(index.names, self.spread(index.find(self.names)))

    def first_rows(self) -> Ints:
        """The first row of each name, or the number of rows if it has none."""
        firsts = np.zeros(len(self.names) + 1, np.int64)
        np.maximum.at(firsts, self.codes, np.arange(len(self.codes), 0, -1))
        return len(self.codes) - firsts[:-1]

    def spread(self, per_name: Ints) -> Ints:
        """A value for each row from a value for each name. Rows without an id get `NOBODY`."""
        return np.concatenate([per_name, _ONLY_NOBODY])[self.codes]


class Index:
    """Numbers ids in order of arrival."""

    def __init__(self, names: Iterable[str] = ()) -> None:
        self.names = list(names)
        self._rows = dict(zip(self.names, range(len(self.names)), strict=True))

    def __len__(self) -> int:
        return len(self.names)

    def copy(self) -> "Index":
        twin = Index()
        twin.names, twin._rows = self.names.copy(), self._rows.copy()
        return twin

    def find(self, names: Sequence[str]) -> Ints:
        """Each name's row, or `NOBODY`."""
        return np.fromiter(map(self._rows.get, names, repeat(NOBODY)), np.int32, len(names))

    def row(self, name: str) -> int:
        return self._rows.get(name, NOBODY)

    def rename(self, old: str, new: str) -> None:
        """Hand a row over to a name that has none."""
        if old in self._rows and new not in self._rows:
            row = self._rows[new] = self._rows.pop(old)
            self.names[row] = new

    def add(self, names: Sequence[str]) -> Ints:
        """Each name's row, with new rows for new names."""
        rows = self.find(names)
        for place in (rows == NOBODY).nonzero()[0].tolist():
            rows[place] = self._rows.setdefault(names[place], len(self.names))
            if len(self._rows) > len(self.names):
                self.names.append(names[place])
        return rows
