"""From a data set to the sampler's feature matrices."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl
from scipy import sparse

from frontlist.data.cells import as_text
from frontlist.data.dataset import Dataset
from frontlist.data.entities import EntityTable
from frontlist.data.events import NO_COLUMNS, Events
from frontlist.data.ids import NOBODY, IdColumn, Index
from frontlist.data.table import Table
from frontlist.errors import InputError
from frontlist.features.encoder import TableEncoder
from frontlist.models.vocabulary import Vocabulary
from frontlist.numerics.arrays import Bools, Floats, Ints, group_by
from frontlist.numerics.team import Partitioning, Team
from frontlist.online.slots import SLOTS, slots_of
from frontlist.sampler.priors import Features

# The event regression is drawn jointly, at a cost that grows with the cube of its width.
MOST_EVENT_LEVELS = 500
MOST_POOLED_EVENTS = 2_000_000  # A team fits its encoders of events on a sample this large.


@dataclass(frozen=True)
class SideDesign:
    """The users or the items of a log. Named ones come first, then each anonymous visit."""

    entities: Ints
    """For each event."""
    named: int
    encoder: TableEncoder
    features: Features
    """For each entity, as of its first event, so that no later change leaks into the fit."""
    known: Table
    """Those same values for every id in the vocabulary."""
    described: Bools
    is_absent: bool
    """Whether the log tells its visitors apart in no way at all."""
    spread: Partitioning

    @property
    def count(self) -> int:
        return self.features.matrix.shape[0]


def design_sides(data: Dataset, vocabulary: Vocabulary) -> tuple[SideDesign, SideDesign]:
    """The users, then the items."""
    events = data.events
    return (
        design_side(data, "user", events.users, events.features.user, data.users, vocabulary.users),
        design_side(data, "item", events.items, events.features.item, data.items, vocabulary.items),
    )


def sweep_order(users: SideDesign, items: SideDesign) -> Ints:
    """Events sit in the order of the larger side, whose rows are then read in sequence."""
    larger = max(users, items, key=lambda side: side.spread.rows.sum(side.count))
    return group_by(larger.entities, larger.count)[0]


def design_side(
    data: Dataset,
    role: str,
    ids: IdColumn,
    logged: Table,
    table: EntityTable | None,
    vocabulary: list[str],
) -> SideDesign:
    """`logged` holds the log's columns for this side, and `table` the side's own table."""
    named, anonymous = len(ids.names), np.flatnonzero(ids.codes == NOBODY)
    spread = data.spread(role)
    is_nameless = spread.rows.all(not named)
    if is_nameless and not logged.frame.width:
        anonymous = anonymous[:1]  # One block stands for them all, and acts as an intercept.
    first_events = np.full(len(vocabulary), NOBODY)
    table_rows = np.full(len(vocabulary), NOBODY)
    has_versions = table is not None and bool(np.isfinite(table.valid_from).any())
    first_times = np.full(len(vocabulary), np.inf)
    if has_versions and "time" not in data.events.numbers:
        raise InputError(f"valid_from needs a time column in {data.events.source.name}")
    if logged.frame.width or has_versions:
        firsts = _first_events(data.events, ids, logged, spread.events)
        first_events[:named], first_times[:named], logged = firsts
    if table is not None:
        table_rows = table.rows_as_of(Index(table.ids.names).find(vocabulary), first_times)

    def describe(rows: Ints, events: Ints) -> Table:
        parts = [(logged, events)] + ([(table.features, rows)] if table is not None else [])
        return _side_by_side([part for part in parts if part[0].frame.width])

    training = describe(
        np.append(table_rows[:named], np.full(len(anonymous), NOBODY)),
        np.append(first_events[:named], anonymous),
    )
    options = data.layout.categorical, None, data.layout.encodings
    encoder = _fit_encoder(training, spread.rows, *options)
    is_absent = is_nameless and not encoder.columns
    if is_absent and spread.rows.size > 1:
        raise InputError(
            "the log has no user ids, and its user features never vary. Leave them out"
        )
    if is_absent:
        entities, count, training = np.zeros_like(ids.codes), 1, NO_COLUMNS
    else:
        entities, count = ids.codes, named + len(anonymous)
        if len(anonymous):
            entities = entities.copy()
            entities[anonymous] = np.arange(named, count)
    described = (table_rows != NOBODY) | ((first_events != NOBODY) & (logged.frame.width > 0))
    features, known = encoder.encode(training, count), describe(table_rows, first_events)
    return SideDesign(entities, named, encoder, features, known, described, is_absent, spread)


def _first_events(
    events: Events, ids: IdColumn, logged: Table, team: Team
) -> tuple[Ints, Floats, Table]:
    """Each name's first event: its row in the table that is returned, and its time."""

    def earliest(codes: Ints, times: Floats) -> Ints:
        order = np.argsort(times, kind="stable")
        places = IdColumn(ids.names, codes[order]).first_rows()
        return order[places[places < len(order)]]

    times = events.column("time", np.inf)
    rows = earliest(ids.codes, times)
    if team.size > 1:
        own = ids.codes[rows], times[rows], logged.take(rows)
        codes, each_times, tables = zip(*team.gather(own), strict=True)
        times, logged = np.concatenate(each_times), Table.stacked(tables)
        rows = earliest(np.concatenate(codes), times)
    return rows, times[rows], logged


def _fit_encoder(table: Table, team: Team, *options: Any) -> TableEncoder:
    """One encoder for the rows of all the members."""
    return team.decide(table, lambda tables: TableEncoder.fit(Table.stacked(tables), *options))


def _side_by_side(parts: list[tuple[Table, Ints]]) -> Table:
    """The chosen rows of some tables as one. `NOBODY` chooses a row of missing values."""
    if not parts:
        return NO_COLUMNS
    columns: dict[str, pl.Series] = {}
    for table, rows in parts:
        chosen = pl.Series(rows).replace(NOBODY, None)
        for column in table.frame:
            if column.name in columns:
                raise InputError(f"{column.name!r} is a feature in both the log and {table.name}")
            columns[column.name] = column.gather(chosen)
    # Messages give the rows of the last table, which is the side's own if it has one.
    numbers = rows + 1 if table.row_numbers is None else table.row_numbers[rows]
    return replace(table, frame=pl.DataFrame(columns), row_numbers=numbers)


@dataclass(frozen=True)
class EventDesign:
    """The event regression's columns: intercept, slots, the event's features, its context's."""

    encoder: TableEncoder
    own: Features
    slots: Ints
    """The slots that have a column: all that occur, except the highest on the page."""
    baseline_slot: int
    context_ids: list[str]
    context_matrix: sparse.csr_array
    joined: Features | None
    """`None` if there is nothing but the intercept."""
    team: Team

    def split(self, coefficients: Floats) -> tuple[Floats, Floats, Floats]:
        """The coefficients of `own`, of the slots, and of the contexts table."""
        bounds = np.cumsum([1, len(self.slots), self.own.matrix.shape[1] - 1])
        intercept, slots, own, contexts = np.split(coefficients, bounds)
        return np.concatenate([intercept, own]), slots, contexts


def design_events(data: Dataset, order: Ints) -> EventDesign:
    """The rows of `joined` are the events in `order`."""
    events, table = data.events, data.events.features.event
    options = [*data.layout.categorical, "context"], MOST_EVENT_LEVELS, data.layout.encodings
    team, pooled = data.team, table
    if team.size > 1 and table.frame.width:
        kept = np.random.default_rng(0).permutation(len(table))[: MOST_POOLED_EVENTS // team.size]
        pooled = table.take(np.sort(kept))
    encoder = _fit_encoder(pooled, team, *options)
    own = encoder.encode(table, len(events) if encoder.columns else 1)
    blocks, groups = [], [np.zeros(1, int)]

    def append(matrix: sparse.csr_array, matrix_groups: Ints) -> None:
        if matrix.shape[1]:
            blocks.append(matrix)
            groups.append(matrix_groups + groups[-1][-1])

    present = np.zeros(1, int)
    if "position" in events.numbers:
        slots = slots_of(events.numbers["position"])
        present = team.union(np.flatnonzero(np.bincount(slots)))
        indicators = sparse.eye_array(SLOTS, dtype=np.float32, format="csr")[:, present[1:]]
        append(indicators[slots], np.ones(len(present) - 1, int))
    append(own.matrix[:, 1:], own.groups[1:])

    context_ids, context_matrix = [], sparse.csr_array((0, 0))
    if data.contexts is not None:
        contexts = data.contexts.latest()
        context_ids = contexts.ids.names
        context_encoder = TableEncoder.fit(contexts.features, *options)
        encoded = context_encoder.encode(contexts.features, len(context_ids))
        context_matrix = encoded.matrix[:, 1:]
        logged = IdColumn.of(as_text(table, "context"))
        rows = logged.spread(Index(context_ids).find(logged.names))
        nothing = sparse.csr_array((1, context_matrix.shape[1]), dtype=np.float32)
        append(sparse.vstack([context_matrix, nothing], format="csr")[rows], encoded.groups[1:])

    joined = None
    if blocks:
        intercept = TableEncoder().encode(NO_COLUMNS, len(events)).matrix
        matrix = sparse.hstack([intercept, *blocks], format="csr")
        joined = Features(matrix[order], np.concatenate(groups))
    return EventDesign(
        encoder, own, present[1:], int(present[0]), context_ids, context_matrix, joined, team
    )
