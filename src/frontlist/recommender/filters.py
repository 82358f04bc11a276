"""Which items pass a set of rules' filters, and their categories."""

import copy
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec
import numpy as np
import polars as pl

from frontlist.data.embeddings import as_vectors, is_embedding
from frontlist.data.table import plain
from frontlist.models.vocabulary import ROW, Vocabulary
from frontlist.numerics.arrays import Bools, Ints, grown
from frontlist.recommender.rules import Rules

MOST_WAITING = 256


class ItemTable:
    """It keeps tables as they come, and gives all but embeddings as text, as types may differ."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._frames: list[pl.DataFrame] = []
        self.names = set(map(plain, vocabulary.item_frame().columns)) - {plain(ROW)}
        """Of every feature that some item has had."""
        self.puts = 0

    def put(self, rows: Ints, features: pl.DataFrame) -> None:
        if len(self._frames) > MOST_WAITING:
            self.since_fit()
        self.puts += 1
        self.names.update(map(plain, features.columns))
        self._frames.append(pl.DataFrame([*features, pl.Series(ROW, rows, pl.Int32)]))

    def copy(self) -> "ItemTable":
        twin = copy.copy(self)
        twin._frames = self._frames.copy()
        return twin

    def since_fit(self) -> pl.DataFrame:
        """`ROW` and the features of the items that were put, with the latest last."""
        self._frames = [_latest(self._frames or [Vocabulary.empty().item_frame()])]
        return self._frames[0]

    def whole(self) -> pl.DataFrame:
        return _latest([self._vocabulary.item_frame(), self.since_fit()])

    def frames(self) -> list[pl.DataFrame]:
        """What was put since the fit, oldest first. Another thread may read them."""
        return self._frames.copy()

    def features_of(self, row: int) -> dict[str, Any]:
        """One item's cells that are not empty."""
        for frame in (*self._frames[::-1], None):
            frame = self._vocabulary.item_frame() if frame is None else frame
            if len(places := (frame[ROW] == row).arg_true()):
                cells = frame.drop(ROW).row(places[-1], named=True) if frame.width > 1 else {}
                return {name: cell for name, cell in cells.items() if cell is not None}
        return {}

    def cells(self, name: str) -> dict[int, str | None]:
        """By item row, the feature with this plain name."""
        return _cells([self._vocabulary.item_frame(), *self._frames], name)

    def last_put(self, name: str) -> dict[int, str | None]:
        return _cells(self._frames[-1:], name)


def _cells(frames: list[pl.DataFrame], name: str) -> dict[int, str | None]:
    frame = _latest(
        [each[[ROW, *(c for c in each.columns if plain(c) == name)]] for each in frames]
    )
    cells = frame.with_columns(pl.coalesce(*frame.columns[1:], None).alias(name))[name]
    return dict(zip(frame[ROW].to_list(), cells.to_list(), strict=True))


def _latest(frames: list[pl.DataFrame]) -> pl.DataFrame:
    def as_text(cells: pl.Series) -> pl.Series:
        if cells.name == ROW:
            return cells
        if is_embedding(cells.name):
            return as_vectors(cells)
        if isinstance(cells.dtype, pl.List | pl.Array):
            return cells.cast(pl.List(pl.String)).list.join("|")
        if cells.dtype.is_float():
            return cells.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
        return cells.cast(pl.String)

    def is_flat(cells: pl.Series) -> bool:
        kind = cells.dtype.inner if isinstance(cells.dtype, pl.List | pl.Array) else cells.dtype
        return not kind.is_nested() and kind not in (pl.Object, pl.Binary, pl.Duration)

    texts = [pl.DataFrame(list(map(as_text, filter(is_flat, frame)))) for frame in frames]
    return pl.concat(texts, how="diagonal").unique(ROW, keep="last", maintain_order=True)


class ItemMask(msgspec.Struct):
    """Every item under one set of rules."""

    rules: Rules
    allowed: Bools
    categories: Ints
    """0 for an item without one."""
    levels: dict[str, int]


class ItemFilter:
    """Items go by the learner's row numbers."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.table = ItemTable(vocabulary)
        self._columns: dict[str, dict[int, str | None]] = {}
        """The features that some rule has read, by their plain names."""
        self._masks: dict[str, ItemMask] = {}

    def put(self, rows: Ints, features: pl.DataFrame) -> None:
        self.table.put(rows, features)
        for name, cells in self._columns.items():
            cells.update(self.table.last_put(name))
        for mask in self._masks.values():
            self._fill(mask, rows[rows < len(mask.allowed)].tolist())

    def mask_for(self, rules: Rules, items: int) -> ItemMask:
        if (mask := self._masks.get(rules.key)) is None:
            if len(self._masks) >= 100:
                self._masks.clear()
            mask = ItemMask(rules, np.zeros(0, bool), np.zeros(0, np.int32), {})
            self._masks[rules.key] = mask
        if (known := len(mask.allowed)) < items:
            mask.allowed = grown(mask.allowed, items)
            mask.categories = grown(mask.categories, items)
            self._fill(mask, range(known, len(mask.allowed)))
        return mask

    def column(self, name: str) -> Mapping[int, str | None]:
        """By item row, this feature as text."""
        if (key := plain(name)) not in self.table.names:
            return {}
        if key not in self._columns:
            self._columns[key] = self.table.cells(key)
        return self._columns[key]

    def failed_filter(self, rules: Rules, row: int) -> str | None:
        return next((name for name, passed in self._tests(rules, [row]) if not passed[0]), None)

    def _fill(self, mask: ItemMask, rows: Sequence[int]) -> None:
        rules, levels, places = mask.rules, mask.levels, np.array(rows, np.int64)
        mask.allowed[places] = True
        for _, passed in self._tests(rules, rows):
            mask.allowed[places] &= np.array(passed, bool)
        if rules.category is not None:
            labels = map(as_labels, self._cells(rules.category, rows))
            mask.categories[places] = [
                levels.setdefault(each[0], len(levels) + 1) if each else 0 for each in labels
            ]

    def _tests(self, rules: Rules, rows: Sequence[int]) -> Iterable[tuple[str, list[bool]]]:
        for rule, wants in (rules.only, True), (rules.never, False):
            for name, given in rule.items():
                values, labels = set(as_labels(given)), map(as_labels, self._cells(name, rows))
                yield name, [values.isdisjoint(each) != wants for each in labels]
        for bounds, sign in (rules.at_least, 1), (rules.at_most, -1):
            for name, bound in bounds.items():
                numbers = map(as_number, self._cells(name, rows))
                yield name, [sign * number >= sign * bound for number in numbers]

    def _cells(self, name: str, rows: Sequence[int]) -> Iterable[Any]:
        return map(self.column(name).get, rows)


def as_labels(cell: Any) -> list[str]:
    """A cell's values as text, in one spelling whatever the file or request."""
    if isinstance(cell, list):
        return [label for member in cell for label in as_labels(member)]
    if isinstance(cell, float) and cell.is_integer():
        cell = int(cell)
    parts = [] if cell is None else str(cell).casefold().split("|")
    return list(filter(None, map(str.strip, parts)))


def as_number(cell: Any) -> float:
    try:
        return float(cell)
    except (TypeError, ValueError):
        return math.nan
