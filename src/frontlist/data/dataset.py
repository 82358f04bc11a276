"""A log together with the tables that describe its users, items and contexts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import msgspec
import numpy as np
import polars as pl

from frontlist.data.cells import as_text
from frontlist.data.encodings import Choice, Encoding, parse_encoding
from frontlist.data.entities import EntityTable
from frontlist.data.events import NUMERIC_ROLES, Descriptions, Events
from frontlist.data.files import Source, load_table
from frontlist.data.ids import NOBODY, IdColumn, Index
from frontlist.data.roles import SPELLINGS, Columns, assign_roles
from frontlist.data.table import Table, plain
from frontlist.errors import InputError
from frontlist.numerics.arrays import Ints

Names = str | Sequence[str]
"""Column names, as a list or separated by commas."""


class Layout(msgspec.Struct, frozen=True):
    """How a log's columns were read. A model keeps it, to read later tables the same way."""

    columns: dict[str, str | None] = {}
    features: list[str] = []
    user_features: list[str] = []
    item_features: list[str] = []
    categorical: list[str] = []
    encodings: dict[str, Encoding] = {}

    def descriptions(self, table: Table, context: str | None) -> Descriptions:
        """The table's feature columns, under the names that they had in the log."""

        def columns(names: list[str]) -> Table:
            found = {name: table.find(name) for name in names}
            if "context" in found and context:
                found["context"] = context
            kept = [table.frame[column].alias(name) for name, column in found.items() if column]
            return replace(table, frame=pl.DataFrame(kept))

        return Descriptions(*map(columns, (self.features, self.user_features, self.item_features)))

    def roles(
        self, table: Table, roles: Sequence[str], columns: Columns | None = None
    ) -> dict[str, str]:
        """Find `roles` in another table, under the log's names for them if it has those."""
        features = [*self.features, *self.user_features, *self.item_features]
        given = {
            role: name
            for role, name in self.columns.items()
            if role in roles and (not name or table.find(name))
        }
        taken = [table.find(name) or name for name in features if name != "context"]
        assigned = assign_roles(table, {**given, **(columns or {})}, taken, roles)
        return {role: name for role, name in assigned.items() if role in roles}

    def events(self, table: Table, roles: Sequence[str], columns: Columns | None = None) -> Events:
        assigned = self.roles(table, roles, columns)
        return Events.from_table(table, assigned, self.descriptions(table, assigned.get("context")))

    def entities(self, source: Source, role: str) -> EntityTable:
        table = load_table(source, f"the {role}s table")
        return EntityTable.from_table(table, role, self.columns.get(role)).latest()


PAIR_ROLES = ("user", "item", "context", "position")
EVENT_ROLES = ("user", "item", "context", *NUMERIC_ROLES)


@dataclass(frozen=True)
class Dataset:
    """What `read` returns and a model is fitted on."""

    events: Events
    layout: Layout
    users: EntityTable | None = None
    items: EntityTable | None = None
    contexts: EntityTable | None = None
    ignored: Sequence[str] = ()
    """The log's columns that have no role and were not named as features."""

    def __len__(self) -> int:
        return len(self.events)

    def __repr__(self) -> str:
        users, items = len(self.events.users.names), len(self.events.items.names)
        return f"<Dataset: {len(self):,} events, {users:,} users, {items:,} items>"

    def take(self, rows: Ints) -> "Dataset":
        """Some of the events, with the same tables."""
        return replace(self, events=self.events.take(np.asarray(rows)))


def read(
    log: Source,
    users: Source = None,
    items: Source = None,
    contexts: Source = None,
    *,
    columns: Columns | None = None,
    features: Names = (),
    user_features: Names = (),
    item_features: Names = (),
    ignore: Names = (),
    categorical: Names = (),
    names: Names | None = None,
    encode: Mapping[str, Choice] | None = None,
) -> Dataset:
    """Read a log, and any tables of features, from paths or data frames.

    Args:
        log: A row for each event. Columns get their roles by name.
        users, items, contexts: An id column, and any number of feature columns.
        columns: A column for each role that its name does not reveal. `None` unsets a role.
        features: Log columns that describe the event. Others are ignored, as they may be outcomes.
        user_features, item_features: Log columns that describe the user or the item.
        ignore: Columns of any table to leave out.
        categorical: Columns of numbers that are really labels.
        names: The columns of a log file that has no header.
        encode: How to encode feature columns, such as `{"plot": "text,ngrams=2"}`.

    >>> read([{"userId": 7, "movieId": "007", "rating": 4.5}])
    <Dataset: 1 events, 1 users, 1 items>
    """
    table = load_table(log, "the log", split_names(names) if names else None)
    if not len(table):
        raise InputError(f"{table.name} has no rows")
    columns, ignore, categorical = (
        dict(columns or {}),
        split_names(ignore),
        split_names(categorical),
    )
    of_event, of_user, of_item = (
        [table.require(name) for name in split_names(each)]
        for each in (features, user_features, item_features)
    )
    described = of_event + of_user + of_item
    roles = assign_roles(table, columns, described + [table.find(name) or "" for name in ignore])
    if roles.get("response") in described:
        raise InputError(f"{roles['response']!r} is the response, so it cannot be a feature too")
    if "context" in roles and "context" not in of_event:
        of_event.append("context")
    # A role whose usual column was ignored must stay unset in later tables too.
    unset = {role: None for role in SPELLINGS if SPELLINGS[role] & set(map(plain, ignore))}
    encodings = {name: parse_encoding(name, choice) for name, choice in (encode or {}).items()}
    named = {**unset, **columns, **roles}
    layout = Layout(named, of_event, of_user, of_item, categorical, encodings)
    events = Events.from_table(table, roles, layout.descriptions(table, roles.get("context")))

    known = set(map(plain, table.frame.columns))
    tables: dict[str, EntityTable] = {}
    for role, source in ("user", users), ("item", items), ("context", contexts):
        if source is not None:
            side = load_table(source, f"the {role}s table")
            known.update(map(plain, side.frame.columns))
            tables[role] = EntityTable.from_table(side, role, roles.get(role), ignore)
            _require_shared_ids(table, events, role, tables[role])
    for name in *ignore, *categorical, *encodings:
        if plain(name) not in known:
            raise InputError(f"no table has a column {name!r}")
    used = {*roles.values(), *described}
    ignored = [name for name in table.frame.columns if name not in used]
    return Dataset(
        events, layout, tables.get("user"), tables.get("item"), tables.get("context"), ignored
    )


def split_names(names: Names) -> list[str]:
    parts = names.split(",") if isinstance(names, str) else names
    return [name.strip() for name in parts if name.strip()]


def _require_shared_ids(log: Table, events: Events, role: str, table: EntityTable) -> None:
    if role == "context":
        has_role = role in events.columns
        ids = IdColumn.of(as_text(log, events.columns[role])).names if has_role else []
    else:
        ids = (events.users if role == "user" else events.items).names
    if (Index(table.ids.names).find(ids) == NOBODY).all():
        raise InputError(
            f"{table.features.name} and {log.name} share no {role} id: one has "
            f"{table.ids.names[:3]} and the other {ids[:3]}. Ids are compared as text"
        )
