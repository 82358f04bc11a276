"""A log as checked arrays."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from frontlist.data.cells import as_ids, as_numbers, as_users, id_text
from frontlist.data.files import load_table
from frontlist.data.ids import NOBODY, IdColumn, Index
from frontlist.data.roles import missing_role
from frontlist.data.table import Table
from frontlist.data.times import as_seconds, seconds_of
from frontlist.errors import InputError
from frontlist.numerics.arrays import Bools, Floats, Ints

LARGEST = 1e15
THREADED_ROWS = 200_000


def _is_modest(x: Any) -> Any:
    return (x > -LARGEST) & (x < LARGEST)


# Each test is written so that NaN, an empty cell, fails it.
_RULES: dict[str, tuple[Callable[[Any], Any], str]] = {
    "response": (_is_modest, "is not a response. Fill it in or remove the row"),
    "views": (lambda x: (x >= 0) & (x < LARGEST), "is not a count of views"),
    "weight": (lambda x: (x >= 0) & (x < LARGEST), "is not a weight of 0 or more"),
    "count": (lambda x: (x >= 0) & (x < LARGEST), "is not a count of 0 or more"),
    "position": (lambda x: (x >= 1) & (x % 1 == 0), "is not a position. The first slot is 1"),
    "probability": (lambda x: (x > 0) & (x <= 1), "is not a probability above 0 and at most 1"),
    "time": (_is_modest, "is not a time. Fill it in or remove the row"),
}
NUMERIC_ROLES = tuple(_RULES)
FACET = "facet:"
NO_COLUMNS = Table(pl.DataFrame(), "the event")


def _counted(numbers: dict[str, Floats]) -> dict[str, Floats]:
    """Models read a count as the `weight` of a positive-only row."""
    if "count" in numbers:
        if "response" in numbers:
            raise InputError("a count is for events with no response. Or give --column count=")
        numbers["weight"] = numbers.pop("count") * numbers.get("weight", 1)
    return numbers


class FeatureTables(NamedTuple):
    """Feature columns that come with events or visits, by what they describe."""

    event: Table = NO_COLUMNS
    user: Table = NO_COLUMNS
    item: Table = NO_COLUMNS

    def take(self, rows: Ints) -> "FeatureTables":
        return FeatureTables(*(each.take(rows) if each.frame.width else each for each in self))


Rows = Sequence[Mapping[str, Any] | None]


def describe_rows(
    of_event: Rows, of_user: Rows, contexts: Sequence[Any], of_item: Rows = ()
) -> FeatureTables:
    """FeatureTables from a mapping of features, or `None`, for each row."""

    def table(rows: Rows, what: str) -> Table:
        return load_table([row or {} for row in rows], what) if any(rows) else NO_COLUMNS

    of_event = [
        row if context is None else {**(row or {}), "context": id_text(context)}
        for row, context in zip(of_event, contexts, strict=True)
    ]
    return FeatureTables(
        table(of_event, "features"),
        table(of_user, "user_features"),
        table(of_item, "item_features"),
    )


@dataclass(frozen=True)
class Events:
    users: IdColumn
    items: IdColumn
    numbers: dict[str, Floats]
    """A column for each numeric role that the log has. Times are seconds since 1970.

    A further outcome is under `FACET` and its name, with NaN where it was not observed."""
    features: FeatureTables
    source: Table = NO_COLUMNS
    """No cells, only the name and the row numbers, for messages."""
    columns: Mapping[str, str] = field(default_factory=dict)
    """The source's name for each role."""
    sessions: IdColumn | None = None
    page_views: "Events | None" = None
    """In a log of impressions, the views that no impression led to. `take` leaves them behind."""

    def __len__(self) -> int:
        return len(self.items.codes)

    @classmethod
    def from_table(
        cls,
        table: Table,
        roles: Mapping[str, str],
        features: FeatureTables,
        facets: Sequence[str] = (),
    ) -> "Events":
        if "item" not in roles:
            raise missing_role(table, "item")
        readers: dict[str, Any] = {"user": as_users, "item": as_ids, "session": as_users}
        readers |= dict.fromkeys(_RULES, as_numbers) | {"time": as_seconds}
        present = [role for role in readers if role in roles]

        def read(role: str) -> Any:
            column = readers[role](table, roles[role])
            if role in _RULES:
                table.refuse(~_RULES[role][0](column), roles[role], _RULES[role][1])
            return column

        with ThreadPoolExecutor() if len(table) > THREADED_ROWS else nullcontext() as pool:
            numbers = dict(zip(present, (pool.map if pool else map)(read, present), strict=True))
        items, users = (
            numbers.pop("item"),
            numbers.pop("user", None) or IdColumn.anonymous(len(table)),
        )
        sessions = numbers.pop("session", None)
        table.refuse(items.codes == NOBODY, roles["item"], "is not an item id")
        for name in facets:
            if column := table.find(name):
                values = numbers[FACET + name] = as_numbers(table, column)
                table.refuse(abs(values) >= LARGEST, column, "is too large for an outcome")
        events = cls(users, items, _counted(numbers), features, table.select([]), roles, sessions)
        if "views" in numbers and "response" in numbers:
            events.require_clicks()
        return events

    @classmethod
    def single(cls, values: Mapping[str, Any], features: FeatureTables) -> "Events":
        """One event from its roles, without the cost of building a table."""
        if values.get("item") is None:
            raise InputError("the event has no item")
        user = values.get("user")
        users = IdColumn.single(None if user in (None, "") else id_text(user))
        numbers = {}
        for role, (holds, problem) in _RULES.items():
            if (value := values.get(role)) is not None:
                try:
                    number = seconds_of(value) if role == "time" else float(value)
                except (TypeError, ValueError):
                    number = float("nan")
                if not holds(number):
                    raise InputError(f"the event's {role}: {value!r} {problem}")
                numbers[role] = np.array([number])
        for name, value in (values.get("facets") or {}).items():
            if not (isinstance(value, int | float | np.number) and abs(float(value)) < LARGEST):
                raise InputError(f"the event's outcome {name!r}: {value!r} is not a number")
            numbers[FACET + name] = np.array([float(value)])
        items, session = IdColumn.single(id_text(values["item"])), values.get("session")
        sessions = None if session in (None, "") else IdColumn.single(id_text(session))
        return cls(users, items, _counted(numbers), features, sessions=sessions)

    @classmethod
    def joined(cls, logs: Iterable["Events"]) -> "Events":
        """Logs with the same columns, one after another. Only one log's names are held at once."""
        users, items, kept = Index(), Index(), []
        for log in logs:
            ids = (
                IdColumn(index.names, own.spread(index.add(own.names)))
                for index, own in ((users, log.users), (items, log.items))
            )
            kept.append(replace(log, users=next(ids), items=next(ids)))
        first, sessions = kept[0], [log.sessions.texts() for log in kept if log.sessions]
        return cls(
            IdColumn(users.names, np.concatenate([log.users.codes for log in kept])),
            IdColumn(items.names, np.concatenate([log.items.codes for log in kept])),
            {role: np.concatenate([log.numbers[role] for log in kept]) for role in first.numbers},
            FeatureTables(*map(Table.stacked, zip(*(log.features for log in kept), strict=True))),
            Table.stacked([log.source for log in kept]),
            first.columns,
            IdColumn.of(pl.concat(sessions)) if sessions else None,
        )

    def take(self, rows: Ints) -> "Events":
        numbers = {role: column[rows] for role, column in self.numbers.items()}
        users, items = self.users.take(rows), self.items.take(rows)
        features, source = self.features.take(rows), self.source.take(rows)
        return Events(
            users,
            items,
            numbers,
            features,
            source,
            self.columns,
            self.sessions and self.sessions.take(rows),
        )

    def rows_in(self, table: Table) -> Table:
        """Each event's row of the table that it was read from, where a row can make several."""
        own, theirs = self.source.row_numbers, table.row_numbers
        if own is None or own is theirs:
            return table
        return table.take(own - 1 if theirs is None else theirs.searchsorted(own))

    def column(self, role: str, default: float) -> Floats:
        """A role's numbers, or `default` for every row, as a fresh array fit for a kernel."""
        given = self.numbers.get(role)
        return np.full(len(self), float(default)) if given is None else given.copy()

    def in_time_order(self) -> Ints:
        times = self.numbers.get("time")
        return np.arange(len(self)) if times is None else np.argsort(times, kind="stable")

    @property
    def responses(self) -> Floats:
        if "response" not in self.numbers:
            raise InputError(
                f"{self.source.name} has no response column, such as a click or a rating. "
                "Name it with --column response=NAME"
            )
        return self.numbers["response"]

    @property
    def is_positive_only(self) -> bool:
        """Whether the log records only what was chosen: it has no response, or always 1."""
        responses = self.numbers.get("response")
        return "views" not in self.numbers and (responses is None or bool((responses == 1).all()))

    def not_clicks(self) -> Bools:
        responses, views = self.responses, self.numbers.get("views")
        if views is None:
            return (responses != 0) & (responses != 1)
        return (responses < 0) | (responses > views)

    def require_clicks(self) -> None:
        bad = self.not_clicks()
        if bad.any():
            counted = "views" in self.numbers
            allowed = "between 0 and the row's views" if counted else "0 or 1, as a click must be"
            row, column = int(bad.argmax()), self.columns.get("response", "response")
            place = self.source.place(row, column)
            raise InputError(f"{place}: {self.responses[row]:g} is not {allowed}")
