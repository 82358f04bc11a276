"""What every fitted model knows about its log: the ids, the items' lifetimes, and who saw what."""

from functools import cached_property

import msgspec
import numpy as np
import polars as pl

from frontlist.data.dataset import Dataset, Layout
from frontlist.data.entities import EntityTable
from frontlist.data.events import Events
from frontlist.data.ids import NOBODY, IdColumn, Index
from frontlist.numerics.arrays import Bools, group_by
from frontlist.numerics.stored import Array as Array

ROW = "(item row)"


class Roster(msgspec.Struct, frozen=True, dict=True):
    """Ids with events come first, in the log's order; then those that only a table names."""

    layout: Layout
    events: int
    users: list[str]
    items: list[str]
    starts: Array
    ends: Array
    seen_starts: Array
    seen_items: Array
    """`seen_items[seen_starts[u]:seen_starts[u + 1]]` is what user `u` rated or clicked."""
    item_table: Array | None = None
    """The items' features and `ROW`, as the bytes of an Arrow file, to find related items by."""

    @classmethod
    def of(cls, data: Dataset, clicks: bool) -> "Roster":
        events = data.events
        users, items = _all_ids(events.users, data.users), _all_ids(events.items, data.items)
        starts, ends = np.full(len(items), -np.inf), np.full(len(items), np.inf)
        item_table = None
        if data.items is not None:
            table = data.items.latest()
            rows = items.find(table.ids.names)
            starts[rows], ends[rows] = table.starts, table.ends
            columns = [each for each in table.features.frame if each.dtype != pl.Object]
            frame = pl.DataFrame([*columns, pl.Series(ROW, rows)])
            item_table = np.frombuffer(frame.write_ipc(None, compression="zstd").getvalue(), "u1")
        seen = counts_as_seen(events, clicks)
        order, seen_starts = group_by(events.users.codes[seen], len(users))
        seen_items = events.items.codes[seen][order]
        return cls(
            data.layout,
            len(events),
            users.names,
            items.names,
            starts,
            ends,
            seen_starts,
            seen_items,
            item_table,
        )

    @classmethod
    def empty(cls) -> "Roster":
        times, seen = np.zeros(0), np.zeros(0, np.int32)
        return cls(Layout(), 0, [], [], times, times, np.zeros(1, np.int64), seen)

    def item_frame(self) -> pl.DataFrame:
        if self.item_table is None:
            return pl.DataFrame(schema={ROW: pl.Int32})
        return pl.read_ipc(self.item_table.tobytes())

    @cached_property
    def user_index(self) -> Index:
        return Index(self.users)

    @cached_property
    def item_index(self) -> Index:
        return Index(self.items)


def counts_as_seen(events: Events, clicks: bool) -> Bools:
    """Which events keep their item out of their user's later lists."""
    named = events.users.codes != NOBODY
    return named & (events.column("response", 1) > 0) if clicks else named


def _all_ids(logged: IdColumn, table: EntityTable | None) -> Index:
    index = Index(logged.names)
    if table is not None:
        index.add(table.ids.names)
    return index
