"""Which items pass a set of rules' filters, and their categories."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
import numpy as np
import polars as pl

from frontlist.data.table import plain
from frontlist.models.roster import Roster
from frontlist.numerics.arrays import Bools, Ints, grown
from frontlist.recommender.item_table import ItemTable
from frontlist.recommender.rules import Rules


class _Sorting(msgspec.Struct):
    """Every item under one set of rules."""

    rules: Rules
    allowed: Bools
    categories: Ints
    """0 for an item without one."""
    levels: dict[str, int]


class ItemFacts:
    """Items go by the learner's row numbers."""

    def __init__(self, roster: Roster) -> None:
        self._table = ItemTable(roster)
        self._columns: dict[str, dict[int, str | None]] = {}
        """The features that some rule has read, by their plain names."""
        self._sortings: dict[str, _Sorting] = {}

    def put(self, rows: Ints, features: pl.DataFrame) -> None:
        self._table.put(rows, features)
        for name, cells in self._columns.items():
            cells.update(self._table.last_put(name))
        for sorting in self._sortings.values():
            self._sort(sorting, rows[rows < len(sorting.allowed)].tolist())

    def sorted_by(self, rules: Rules, items: int) -> _Sorting:
        if (sorting := self._sortings.get(rules.key)) is None:
            if len(self._sortings) >= 100:
                self._sortings.clear()
            sorting = _Sorting(rules, np.zeros(0, bool), np.zeros(0, np.int32), {})
            self._sortings[rules.key] = sorting
        if (known := len(sorting.allowed)) < items:
            sorting.allowed = grown(sorting.allowed, items)
            sorting.categories = grown(sorting.categories, items)
            self._sort(sorting, range(known, len(sorting.allowed)))
        return sorting

    def failed_filter(self, rules: Rules, row: int) -> str | None:
        return next((name for name, passed in self._tests(rules, [row]) if not passed[0]), None)

    def _sort(self, sorting: _Sorting, rows: Sequence[int]) -> None:
        rules, levels, places = sorting.rules, sorting.levels, np.array(rows, np.int64)
        sorting.allowed[places] = True
        for _, passed in self._tests(rules, rows):
            sorting.allowed[places] &= np.array(passed, bool)
        if rules.category is not None:
            labels = map(as_labels, self._cells(rules.category, rows))
            sorting.categories[places] = [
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
        if (key := plain(name)) not in self._columns:
            self._columns[key] = self._table.cells(key)
        return map(self._columns[key].get, rows)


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
