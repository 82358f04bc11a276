"""A log together with the tables that describe its users, items and contexts."""

import time
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec
import numpy as np
import polars as pl

from frontlist.data.cells import as_text
from frontlist.data.cleaning import Header
from frontlist.data.embeddings import embedded_entities, embedded_log
from frontlist.data.encodings import Choice, Encoding, parse_encoding
from frontlist.data.entities import EntityTable
from frontlist.data.event_types import RESPONSE, checked_meanings, one_row_each
from frontlist.data.events import NUMERIC_ROLES, Events, FeatureTables
from frontlist.data.files import Source, load_cells, load_table
from frontlist.data.id_types import types_of
from frontlist.data.ids import NOBODY, IdColumn, Index
from frontlist.data.roles import SPELLINGS, Columns, assign_roles, refuse_lookalikes
from frontlist.data.spellings import FURTHER_SPELLINGS
from frontlist.data.table import Table, plain
from frontlist.data.times import date_text, without_strays
from frontlist.errors import InputError, InputWarning
from frontlist.numerics.arrays import Ints
from frontlist.numerics.team import ALONE, Partitioning, Team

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
    contexts: list[str] = []
    """The event features that together make the context, if it takes more than one."""
    facets: list[str] = []
    """Outcome columns besides the response."""
    meanings: dict[str, str] = {}
    """What was said of event types, by their `plain` names."""
    table_names: dict[str, list[str]] = {}
    """By role, the columns of a table of users, items or contexts that has no header."""
    id_types: dict[str, str] = {}
    """By role, the name of the Polars type that its ids came in."""
    keeps_decimal_ids: bool = False
    """A model of format 1 may know the id `7.0`, which must not then be read as 7."""

    def descriptions(self, table: Table, context: str | None) -> FeatureTables:
        """The table's feature columns, under the names that they had in the log."""

        def columns(names: list[str]) -> Table:
            found = {name: table.find(name) for name in names}
            for role in found.keys() & {"user_context", "item_context"}:
                found[role] = table.find(self.columns.get(role) or role) or found[role]
            if "context" in found and context:
                found["context"] = context
            kept = [table.frame[column].alias(name) for name, column in found.items() if column]
            return embedded_log(replace(table, frame=pl.DataFrame(kept)).tidied(), self.encodings)

        # A visit asks for a facet by giving it as its context.
        of_event = [*self.features, "context"] if self.facets else self.features
        return FeatureTables(*map(columns, (of_event, self.user_features, self.item_features)))

    def for_views(self, table: Table) -> "Layout":
        """With no log to go by, a table's usual segments are its features."""
        return self if self.columns else Layout(features=usual_segments(table))

    def roles(
        self, table: Table, roles: Sequence[str], columns: Columns | None = None
    ) -> dict[str, str]:
        """Find `roles` in another table, under the log's names for them if it has those."""
        features = [*self.features, *self.user_features, *self.item_features, *self.facets]
        given = {
            role: name
            for role, name in self.columns.items()
            if role in roles and (not name or table.find(name))
        }
        taken = [table.find(name) or name for name in features if name != "context"]
        assigned = assign_roles(table, {**given, **(columns or {})}, taken, roles)
        if self.columns.get("user") and "user" not in assigned:
            unused = set(table.frame.columns) - {*assigned.values(), *taken}
            refuse_lookalikes(
                table, {*assigned, *(columns or ())}, sorted(unused), {"user"} & {*roles}
            )
        return {role: name for role, name in assigned.items() if role in roles}

    def events(self, table: Table, roles: Sequence[str], columns: Columns | None = None) -> Events:
        assigned = self.roles(table, roles, columns)
        layout = (
            self.for_views(table) if "session" in roles and "response" not in assigned else self
        )
        return layout.read_events(table, assigned, self.facets if "response" in roles else [])

    def read_events(self, table: Table, roles: Mapping[str, str], facets: Sequence[str]) -> Events:
        table, roles = one_row_each(self._as_fitted(table), roles, self.meanings)

        def events(table: Table, roles: Mapping[str, str], facets: Sequence[str]) -> Events:
            described = self.descriptions(table, roles.get("context"))
            return Events.from_table(table, roles, described, facets)

        if roles.get("response") != RESPONSE or not table.frame[RESPONSE].has_nulls():
            return events(table, roles, facets)
        is_view = table.frame[RESPONSE].is_null().to_numpy()
        of_views = {role: name for role, name in roles.items() if role in VIEW_ROLES}
        views = events(table.take(np.flatnonzero(is_view)), of_views, [])
        if is_view.all():
            return views
        shown = events(table.take(np.flatnonzero(~is_view)), roles, facets)
        return replace(shown, page_views=views)

    def entities(self, source: Source, role: str) -> EntityTable:
        table = self._as_fitted(self.side_table(source, role))
        return EntityTable.from_table(table, role, self.columns.get(role)).latest()

    def side_table(self, source: Source, role: str) -> Table:
        return load_table(source, f"the {role}s table", self.table_names.get(role), role)

    def _as_fitted(self, table: Table) -> Table:
        return replace(table, is_text=False) if self.keeps_decimal_ids else table


CONTEXT_ROLES = ("context", "user_context", "item_context")
USUAL_SEGMENTS = {"country", "region", "city", "language", "device", "devicetype", "devicecategory"}
USUAL_SEGMENTS |= {"platform", "os", "browser", "environment"}
PAIR_ROLES = ("user", "item", "context", "position")
VIEW_ROLES = ("user", "session", "item", "context", "time")
EVENT_ROLES = ("user", "session", "item", "context", "event", "shown", *NUMERIC_ROLES)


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
    team: Team = ALONE
    """On a cluster each member has a part of the log: all the events of some users or items."""
    divided_by: str = "user"
    whole_tables: Mapping[str, EntityTable] = field(default_factory=dict)
    """The table that was divided too, by role, where this member may need it whole."""

    def __len__(self) -> int:
        return len(self.events)

    def __repr__(self) -> str:
        counts = {"events": len(self), "users": len(self.events.users.names)}
        counts |= {"items": len(self.events.items.names)} | self.overview()
        parts = (
            f"{value:,} {name.replace('_', ' ')}" if isinstance(value, int) else value
            for name, value in counts.items()
        )
        return f"<Dataset: {', '.join(parts)}>"

    def overview(self) -> dict[str, Any]:
        """What shows a misreading at a glance: the range of times, and ids that no table has."""
        events = self.events
        facts: dict[str, Any] = {}
        if len(times := events.numbers.get("time", ())):
            facts["times"] = (
                f"{date_text(float(np.min(times)))} to {date_text(float(np.max(times)))} UTC"
            )
        if events.page_views is not None:
            facts["page_views"] = len(events.page_views)
        for side, ids, table in (
            ("users", events.users, self.users),
            ("items", events.items, self.items),
        ):
            if table is not None:
                lacking = Index(table.ids.names).find(ids.names) == NOBODY
                facts[f"{side}_without_features"] = int(lacking.sum())
        return facts

    @property
    def all_ignored(self) -> list[str]:
        """The ignored columns of the log and of the tables."""
        tables = {"users": self.users, "items": self.items, "contexts": self.contexts}
        more = (
            f"{name}.{each}" for name, table in tables.items() if table for each in table.ignored
        )
        return [*self.ignored, *more]

    def take(self, rows: Ints) -> "Dataset":
        """Some of the events, with the same tables."""
        return self.with_events(self.events.take(np.asarray(rows)))

    def with_events(self, events: Events) -> "Dataset":
        """Ids that the team shares get the same numbers in every member."""
        users = events.users.united(self.spread("user").events)
        items = events.items.united(self.spread("item").events)
        return replace(self, events=replace(events, users=users, items=items))

    def spread(self, *columns: str) -> Partitioning:
        """How the team holds the entities that these columns name, such as users in contexts."""
        return (
            Partitioning(rows=self.team)
            if self.divided_by in columns
            else Partitioning(events=self.team)
        )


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
    events: Mapping[str, str] | None = None,
    user_names: Names | None = None,
    item_names: Names | None = None,
    context_names: Names | None = None,
) -> Dataset:
    """Read a log, and any tables of features, from paths or data frames.

    Args:
        log: A row for each event. Columns get their roles by name.
        users, items, contexts: An id column, and any number of feature columns.
        columns: A column for each role that its name does not reveal. `None` unsets a role.
            The context can be several columns, as in `"day,place"`, and so can the response.
        features: Log columns that describe the event. Others are ignored, as they may be outcomes.
        user_features, item_features: Log columns that describe the user or the item.
        ignore: Columns of any table to leave out.
        categorical: Columns of numbers that are really labels.
        names: The columns of a log file that has no header.
        encode: How to encode feature columns, such as `{"plot": "text,ngrams=2"}`.
        events: What the types in an `event` column mean, such as `{"teaser": "impression"}`.
        user_names, item_names, context_names: The columns of those tables, if they have no header.

    >>> read([{"userId": 7, "movieId": "007", "rating": 4.5}])
    <Dataset: 1 events, 1 users, 1 items>
    """
    numbers = _numeric_columns(columns or {}, [features, user_features, item_features])
    table = load_cells(log, "the log", Header(split_names(names) if names else None, None, numbers))
    data = read_log(
        table, columns, features, user_features, item_features, ignore, categorical, encode,
        events, user_names, item_names, context_names,
    )  # fmt: skip
    data = with_credible_times(data)
    _warn_of_unrated(data.events)
    return with_tables(data, {"user": users, "item": items, "context": contexts}, ignore)


def read_log(
    table: Table,
    columns: Columns | None = None,
    features: Names = (),
    user_features: Names = (),
    item_features: Names = (),
    ignore: Names = (),
    categorical: Names = (),
    encode: Mapping[str, Choice] | None = None,
    events: Mapping[str, str] | None = None,
    user_names: Names | None = None,
    item_names: Names | None = None,
    context_names: Names | None = None,
) -> Dataset:
    if not len(table):
        raise InputError(f"{table.name} has no rows")
    columns, ignore = dict(columns or {}), split_names(ignore)
    of_event, of_user, of_item = (
        [
            found
            for name in split_names(each)
            for found in table.below(name) or [table.require(name)]
        ]
        for each in (features, user_features, item_features)
    )
    combined, outcomes = (_several(table, columns, role) for role in ("context", "response"))
    if combined:
        columns["context"] = None
        of_event += [name for name in combined if name not in of_event]
    if outcomes:
        columns["response"] = outcomes[0]
    described, facets = of_event + of_user + of_item, outcomes[1:]
    taken = described + facets + [found for name in ignore for found in table.below(name)]
    roles = assign_roles(table, columns, taken)
    for name in roles.get("response"), *facets:
        if name in described:
            raise InputError(f"{name!r} is the response, so it cannot be a feature too")
    if not described and "time" in roles and "response" not in roles:
        described = [name for name in usual_segments(table) if name not in taken]
        of_event = described.copy()
    of_event += [role for role in CONTEXT_ROLES if role in roles and role not in of_event]
    labels = split_names(categorical) + combined
    labels += [role for role in CONTEXT_ROLES[1:] if role in roles]
    # A role whose usual column was ignored must stay unset in later tables too.
    unset = {role: None for role in SPELLINGS if _names_of(role) & set(map(plain, ignore))}
    encodings = {name: parse_encoding(name, choice) for name, choice in (encode or {}).items()}
    named = {**unset, **{role: None for role, name in columns.items() if not name}, **roles}
    used = {*roles.values(), *described, *facets}
    ignored = [name for name in table.frame.columns if name not in used]
    if "item" in roles:
        refuse_lookalikes(table, named, [name for name in ignored if name not in taken], SPELLINGS)
    if events and "event" not in roles:
        raise InputError(f"{table.name} has no column of event types. Give --column event=NAME")
    headers = {"user": user_names, "item": item_names, "context": context_names}
    layout = Layout(
        named, of_event, of_user, of_item, labels, encodings, combined, facets,
        checked_meanings(events or {}),
        {role: split_names(names) for role, names in headers.items() if names},
        types_of(table, roles),
    )  # fmt: skip
    if not len(logged := layout.read_events(table, roles, facets)):
        raise InputError(f"{table.name} has no event that names an item and is not ignored")
    return Dataset(logged, layout, ignored=ignored)


def with_credible_times(data: Dataset) -> Dataset:
    events = data.events
    if (times := events.numbers.get("time")) is None:
        return data
    numbers = events.numbers | {"time": without_strays(times, time.time(), events.source.name)}
    return replace(data, events=replace(events, numbers=numbers))


def _warn_of_unrated(events: Events) -> None:
    """Some exports write 0 for an item that was owned or seen, but not rated."""
    if "response" not in events.numbers or "views" in events.numbers:
        return
    sample = events.responses[:: len(events) // 5000 + 1]
    rated, share = sample[sample != 0], np.mean(sample == 0)
    is_scale = 2 <= len(levels := np.unique(rated)) <= 20 and levels[0] > 0 and levels[-1] >= 4
    if (
        is_scale
        and share > 0.2
        and rated.mean() > 0.6 * levels[-1]
        and np.mean(sample == 1) < share / 4
    ):
        message = (
            f"{share:.0%} of {events.columns['response']!r} in {events.source.name} is 0, far "
            "below the rest. They count as the lowest rating: if 0 means unrated, remove those rows"
        )
        warnings.warn(message, InputWarning, stacklevel=3)


def _names_of(role: str) -> set[str]:
    return SPELLINGS[role] or set(FURTHER_SPELLINGS[role])


def with_tables(data: Dataset, sources: Mapping[str, Source], ignore: Names = ()) -> Dataset:
    """`sources` has a table, or `None`, for the roles `user`, `item` and `context`."""
    layout, roles, ignore = data.layout, data.events.columns, split_names(ignore)
    if layout.contexts and sources.get("context") is not None:
        raise InputError("a contexts table needs one context column, to match its ids with")
    known = {*data.ignored, *roles.values(), *layout.facets}
    known.update(layout.features, layout.user_features, layout.item_features)
    tables: dict[str, Any] = {}
    for role, source in sources.items():
        if source is not None:
            side = layout.side_table(source, role)
            known.update(side.frame.columns)
            tables[f"{role}s"] = table = EntityTable.from_table(side, role, roles.get(role), ignore)
            _require_shared_ids(data, role, table)
    for name in *ignore, *layout.categorical, *layout.encodings:
        if not any(plain(name) == plain(each) or each.startswith(f"{name}.") for each in known):
            raise InputError(f"no table has a column {name!r}")
    tables = {name: embedded_entities(each, layout.encodings) for name, each in tables.items()}
    return replace(data, **tables)


def usual_segments(table: Table) -> list[str]:
    """Columns that are known before a page is viewed, and so are safe to read unasked."""
    return [name for name in table.frame.columns if plain(name) in USUAL_SEGMENTS]


def split_names(names: Names) -> list[str]:
    parts = names.split(",") if isinstance(names, str) else names
    return [name.strip() for name in parts if name.strip()]


def _numeric_columns(columns: Columns, features: list[Names]) -> set[str]:
    """The plain names of the log columns that can be nothing but numbers."""
    numbers = {name for role in NUMERIC_ROLES for name in SPELLINGS[role]}
    numbers.update(FURTHER_SPELLINGS["time"], FURTHER_SPELLINGS["count"])
    numbers.update(plain(columns.get(role) or role) for role in NUMERIC_ROLES)
    others = [name or "" for role, name in columns.items() if role not in NUMERIC_ROLES]
    return numbers - {plain(name) for each in (*others, *features) for name in split_names(each)}


def _several(table: Table, columns: Columns, role: str) -> list[str]:
    """The columns given for a role, if there is more than one."""
    given = columns.get(role)
    if not given or table.find(given) or len(names := split_names(given)) < 2:
        return []
    found = [table.require(name) for name in names]
    if len(set(found)) < len(found):
        raise InputError(f"the {role} names a column twice: {given}")
    return found


def _require_shared_ids(data: Dataset, role: str, table: EntityTable) -> None:
    events = data.events
    if role == "context":
        has_role = role in events.columns
        ids = IdColumn.of(as_text(events.features.event, role)).names if has_role else []
    else:
        ids = (events.users if role == "user" else events.items).names
    if data.team.all(set(table.ids.names).isdisjoint(ids)):
        raise InputError(
            f"{table.features.name} and {events.source.name} share no {role} id: one has "
            f"{table.ids.names[:3]} and the other {ids[:3]}. Ids are compared as text"
        )
