"""Ranking rules, and what they need to know about items and about past showings."""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Annotated, Any

import msgspec
import numpy as np
import polars as pl
from msgspec import Meta

from frontlist.data.table import plain
from frontlist.errors import InputError
from frontlist.numerics.arrays import Bools, Floats, Ints, grown
from frontlist.online.gaussian import DAY, HOUR
from frontlist.recommender.related.settings import Related

Value = str | int | float | bool
Positive = Annotated[int, Meta(ge=1)]

AGE = "item_age"
_AGES = {"15m": HOUR / 4, "1h": HOUR, "3h": 3 * HOUR, "6h": 6 * HOUR, "12h": 12 * HOUR}
_AGES |= {"1d": DAY, "3d": 3 * DAY, "7d": 7 * DAY, "30d": 30 * DAY}
AGE_LABELS = pl.Series(AGE, [*(f"under {name}" for name in _AGES), "older"])
_AGE_LIMITS = np.array(list(_AGES.values()))


def age_classes(seconds: Floats) -> Ints:
    """Places in `AGE_LABELS`. Classes let a model learn any shape of ageing.

    >>> AGE_LABELS[age_classes(np.array([60, 7200, 1e9]))].to_list()
    ['under 15m', 'under 3h', 'older']
    """
    return _AGE_LIMITS.searchsorted(seconds, "right")


class Rules(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, dict=True):
    """What may be shown, and where. Logged probabilities are exact under every rule.

    Args:
        max_age: Seconds since the item's `starts`, or else since it was first added.
        only, never: For a feature, the values of which an item must have one, or must have none.
        at_least, at_most: Bounds on numeric features. An item without the feature fails them.
        include_seen: Whether to show what the user has already clicked or rated.
        frequency_cap: How often one user may be shown one item.
        repeat_discount: Multiplies an item's odds for each time that the user was shown it.
        pins: For an item, the position that it takes whenever it is eligible.
        category, per_category: A feature, and how many items of one list may share its value.
        shortlist: How many items to rank, once more than three times as many are eligible.
        related: How to choose among items related to the one being viewed.
    """

    max_age: Annotated[float, Meta(gt=0, lt=1e15)] | None = None
    only: dict[str, Value | list[Value]] = {}
    never: dict[str, Value | list[Value]] = {}
    at_least: dict[str, float] = {}
    at_most: dict[str, float] = {}
    include_seen: bool = False
    frequency_cap: Positive | None = None
    repeat_discount: Annotated[float, Meta(gt=0, le=1)] = 1.0
    pins: dict[str, Positive] = {}
    category: str | None = None
    per_category: Positive | None = None
    shortlist: Annotated[int, Meta(ge=10)] | None = None
    related: Related = Related()

    def __post_init__(self) -> None:
        for field in msgspec.structs.fields(self):
            try:
                msgspec.convert(getattr(self, field.name), field.type)
            except msgspec.ValidationError as error:
                raise InputError(f"the rule {field.name} is not valid: {error}") from error
        if (self.category is None) != (self.per_category is None):
            raise InputError("give both category and per_category, or neither")
        if len(set(self.pins.values())) < len(self.pins):
            raise InputError("two items are pinned to one position")

    @cached_property
    def key(self) -> str:
        """Rules with the same key sort items in the same way."""
        return repr((self.only, self.never, self.at_least, self.at_most, self.category))

    @cached_property
    def has_filters(self) -> bool:
        return bool(self.only or self.never or self.at_least or self.at_most)

    @cached_property
    def counts_showings(self) -> bool:
        return self.frequency_cap is not None or self.repeat_discount < 1


NO_RULES = Rules()


def require_no_quota(rules: Rules) -> None:
    if rules.per_category is not None:
        raise InputError(
            "per_category would change the lists that a goal plans, and break its floors. "
            "Give groups floors on their views instead"
        )


class _Sorting(msgspec.Struct):
    """Every item under one set of rules."""

    rules: Rules
    allowed: Bools
    categories: Ints
    """0 for an item without one."""
    levels: dict[str, int]


class ItemFacts:
    """Items' features as they were given, by the learner's row numbers."""

    def __init__(self) -> None:
        self._columns: dict[str, dict[int, Any]] = {}
        self._sortings: dict[str, _Sorting] = {}

    def put(self, rows: Ints, features: pl.DataFrame) -> None:
        numbers = rows.tolist()
        for values in self._columns.values():
            for row in numbers:
                values.pop(row, None)
        for column in features:
            kind = column.dtype
            if kind.is_nested() and kind not in (pl.List(pl.String), pl.List(pl.Int64)):
                continue  # No rule reads a vector.
            is_plain = kind.is_nested() or kind.is_integer() or kind.is_float()
            cells = (column if is_plain else column.cast(pl.String)).to_list()
            given = (pair for pair in zip(numbers, cells, strict=True) if pair[1] is not None)
            self._columns.setdefault(plain(column.name), {}).update(given)
        for sorting in self._sortings.values():
            self._sort(sorting, [row for row in numbers if row < len(sorting.allowed)])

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
        return map(self._columns.get(plain(name), {}).get, rows)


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


class Showings:
    """How often each user was shown each item, in this period of the clock and the one before."""

    def __init__(self) -> None:
        self._periods: dict[int, dict[str, dict[str, int]]] = {}

    def note(self, user: str, items: Iterable[str], now: float) -> None:
        if (users := self._periods.get(period := int(now // DAY))) is None:
            self._periods = {at: each for at, each in self._periods.items() if at >= period - 1}
            users = self._periods[period] = {}
        counts = users.setdefault(user, {})
        for item in items:
            counts[item] = counts.get(item, 0) + 1

    def of(self, user: str | None, now: float) -> Mapping[str, int]:
        total: dict[str, int] = {}
        for period, users in self._periods.items():
            if period >= now // DAY - 1 and user in users:
                for item, count in users[user].items():
                    total[item] = total.get(item, 0) + count
        return total

    def move(self, old: str, new: str | None) -> None:
        """Give one user's counts to another, or to nobody."""
        for users in self._periods.values():
            for item, count in users.pop(old, {}).items():
                if new is not None:
                    counts = users.setdefault(new, {})
                    counts[item] = counts.get(item, 0) + count
