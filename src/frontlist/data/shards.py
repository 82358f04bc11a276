"""A team reads a log from Parquet files, and each member keeps the events of its own ids."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from frontlist.data.cells import as_id_text
from frontlist.data.dataset import Dataset, read_log, with_credible_times, with_tables
from frontlist.data.entities import EntityTable
from frontlist.data.events import Events, FeatureTables
from frontlist.data.files import Source, reading
from frontlist.data.folders import parquet_files, partition_of, require_same_columns, with_partition
from frontlist.data.ids import SHORT
from frontlist.data.table import MOST_ROWS, Table
from frontlist.data.types import with_plain_types
from frontlist.errors import InputError
from frontlist.numerics.arrays import Ints
from frontlist.numerics.team import Team

PIECE_ROWS = 2_000_000
SKETCH = 4096  # hashes kept to count ids, which gives an error of 2%


class Piece(NamedTuple):
    path: Path
    first: int
    rows: int
    before: int
    """The rows in earlier files."""
    partition: Mapping[str, str | None]

    def read(self, columns: Sequence[str] | None = None) -> Table:
        with reading(self.path):
            scan = pl.scan_parquet(self.path, glob=False, hive_partitioning=False)
            stored = list(scan.collect_schema())
            wanted = [
                name
                for name in stored
                if not columns
                or any(each == name or each.startswith(f"{name}.") for each in columns)
            ]
            scan = scan.slice(self.first, self.rows).select(
                map(pl.selectors.by_name, wanted or stored[:1])
            )
            frame = with_partition(with_plain_types(scan.collect()), self.partition)
            frame = frame.select(map(pl.selectors.by_name, columns)) if columns else frame
        numbers = np.arange(self.first + 1, self.first + len(frame) + 1, dtype=np.uint32)
        return Table(frame, str(self.path), numbers)


def read_shard(
    log: Path,
    sources: Mapping[str, Source],
    options: Mapping[str, Any],
    team: Team,
    divided_by: str | None = None,
) -> Dataset:
    """`sources` and `options` are as for `with_tables` and `read_log`."""
    pieces = _pieces(log, team)
    top = pieces[0]._replace(rows=SHORT).read()
    sample = read_log(top, **options)
    used = [name for name in top.frame.columns if name not in sample.ignored]
    own = pieces[team.rank :: team.size]
    role = _choose_role(sample, own, team, divided_by)
    rounds = -(-len(pieces) // team.size)
    events = Events.joined(_shuffled(log, sample, used, role, own, rounds, team))
    events = replace(events, source=replace(events.source, name=str(log)))
    data = replace(sample, team=team, divided_by=role).with_events(events)
    data = with_tables(with_credible_times(data), sources, options.get("ignore", ()))
    table: EntityTable | None = getattr(data, f"{role}s")
    if table is None:
        return data
    kept = table.take(np.flatnonzero(_owners(table.ids.texts(), team) == team.rank))
    whole = {role: table} if role == "item" or not team.rank else {}
    return replace(data, **{f"{role}s": kept}, whole_tables=whole)  # type: ignore[arg-type]


def _pieces(log: Path, team: Team) -> list[Piece]:
    paths = team.decide(None, lambda _: parquet_files(log))
    own = {}
    for path in paths[team.rank :: team.size]:
        with reading(path):
            scan = pl.scan_parquet(path, glob=False, hive_partitioning=False)
            columns = {*scan.collect_schema(), *partition_of(path, log)}
            own[path] = scan.select(pl.len()).collect().item(), columns
    shapes = {path: shape for each in team.gather(own) for path, shape in each.items()}
    require_same_columns({path: columns for path, (_, columns) in shapes.items()})
    total = sum(rows for rows, _ in shapes.values())
    if not total:
        raise InputError(f"{log} has no rows")
    if total > 0.9 * MOST_ROWS * team.size:
        raise InputError(f"{log} has {total:,} rows, and a partition holds {MOST_ROWS:,} at most")
    step, pieces, before = min(PIECE_ROWS, -(-total // team.size)), [], 0
    for path in paths:
        rows = shapes[path][0]
        pieces += [
            Piece(path, first, step, before, partition_of(path, log))
            for first in range(0, rows, step)
        ]
        before += rows
    return pieces


def _choose_role(sample: Dataset, pieces: list[Piece], team: Team, wanted: str | None) -> str:
    """The side with more ids. A visitor without an id is drawn where the visit is."""
    columns = {role: sample.layout.columns.get(role) for role in ("user", "item")}
    sketches = dict.fromkeys(columns, np.zeros(0, np.uint64))
    has_visitors = columns["user"] is None
    for piece in pieces:
        table = piece.read([name for name in columns.values() if name])
        for role, name in columns.items():
            if name:
                ids = as_id_text(table, name)
                has_visitors |= role == "user" and ids.has_nulls()
                hashes = ids.drop_nulls().hash().to_numpy()
                if len(sketches[role]) == SKETCH:
                    hashes = hashes[hashes < sketches[role][-1]]
                sketches[role] = np.union1d(sketches[role], hashes)[:SKETCH]
    users, items = (
        _count(reduce(np.union1d, team.gather(sketch))[:SKETCH]) for sketch in sketches.values()
    )
    if team.any(has_visitors) and (users or sample.layout.user_features):
        if wanted == "item":
            raise InputError("a log with anonymous visits cannot be partitioned by item")
        return "user"
    if not users:
        return "item"
    return wanted or ("user" if users >= items else "item")


def _count(smallest: np.ndarray) -> float:
    """The number of distinct ids, from the smallest of their hashes."""
    return len(smallest) if len(smallest) < SKETCH else SKETCH * 2.0**64 / float(smallest[-1])


def _owners(ids: pl.Series, team: Team) -> Ints:
    """Rows without an id are dealt out evenly."""
    owners = (ids.hash(seed=1) % team.size).to_numpy()
    return np.where(ids.is_null().to_numpy(), np.arange(len(ids)) % team.size, owners)


def _shuffled(
    log: Path,
    sample: Dataset,
    used: list[str],
    role: str,
    pieces: list[Piece],
    rounds: int,
    team: Team,
) -> Iterator[Events]:
    """This member's events. In each round every member reads one piece and deals it out."""
    layout, received = sample.layout, 0
    roles = {role: name for role, name in layout.columns.items() if name}
    held: list[Table] = []
    for turn in range(rounds):
        parcels: list[tuple[Table, int] | None] = [None] * team.size
        for piece in pieces[turn : turn + 1]:
            table = piece.read(used)
            owners = _owners(as_id_text(table, roles[role]), team)
            for member in range(team.size):
                if len(rows := np.flatnonzero(owners == member)):
                    parcels[member] = table.take(rows), piece.before
        for table, before in filter(None, team.exchange(parcels)):
            received += len(table)
            if "event" in roles:  # A click may come in a later round than its impression.
                held.append(_in_whole_log(table, log, before))
            else:
                events = layout.read_events(table, roles, layout.facets)
                source = _in_whole_log(events.source, log, before)
                described = (
                    replace(
                        each,
                        name=source.name,
                        row_numbers=source.row_numbers if each.frame.width else None,
                    )
                    for each in events.features
                )
                yield replace(events, source=source, features=FeatureTables(*described))
    if "event" in roles and team.all(bool(held)):
        order = np.argsort((table := Table.stacked(held)).row_numbers, kind="stable")  # type: ignore[arg-type]
        events = layout.read_events(table.take(order), roles, layout.facets)
        if len(set(team.gather("response" in events.numbers))) > 1:
            raise InputError(f"some partitions of {log} have no impressions. Use fewer partitions")
        yield events
    if not 0 < received <= MOST_ROWS:
        raise InputError(
            f"divided by {role}, {log} gives one of {team.size} partitions {received:,} events. "
            f"Use {'more' if received else 'fewer'} partitions"
        )


def _in_whole_log(table: Table, log: Path, before: int) -> Table:
    """Faults that are found later give a row's number through all the files, in order of name."""
    assert table.row_numbers is not None
    kind = np.min_scalar_type(before + 2**31)
    numbers = table.row_numbers.astype(kind) + kind.type(before)
    return replace(table, name=str(log), row_numbers=numbers)


def whole_log(data: Dataset) -> Dataset | None:
    """For the leader, everyone's events and the whole tables. The rest get `None`."""
    if data.team.size == 1:
        return data
    if not (parts := data.team.collect(data.events)):
        return None
    tables = {"users": data.users, "items": data.items, "contexts": data.contexts}
    tables |= {f"{role}s": table for role, table in data.whole_tables.items()}
    return Dataset(Events.joined(parts), data.layout, **tables)  # type: ignore[arg-type]
