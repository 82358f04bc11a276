"""What every fitted model knows about its log: the ids, the items' lifetimes, and who saw what."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import compress

import msgspec
import numpy as np
import polars as pl

from frontlist.data.dataset import Dataset, Layout
from frontlist.data.embeddings import embedded
from frontlist.data.entities import EntityTable
from frontlist.data.events import Events
from frontlist.data.files import Source
from frontlist.data.ids import NOBODY, IdColumn, Index
from frontlist.data.stories import Stories
from frontlist.data.table import Table
from frontlist.models.facets import Facet, facets_of
from frontlist.models.views.stored import FittedViews
from frontlist.numerics.arrays import Array as Array
from frontlist.numerics.arrays import Bools, Ints, group_by, kept_runs

ROW = "(item row)"


class Vocabulary(msgspec.Struct, frozen=True, dict=True):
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
    facets: list[Facet] = []
    views: FittedViews | None = None
    """If the log was of page views with times."""

    @classmethod
    def of(cls, data: Dataset, clicks: bool) -> "Vocabulary":
        events = data.events
        users, items = _all_ids(events.users, data.users), _all_ids(events.items, data.items)
        seen = counts_as_seen(events, clicks)
        pairs = events.users.codes[seen], events.items.codes[seen]
        vocabulary = cls.assemble(data.layout, len(events), users, items, data.items, *pairs)
        return msgspec.structs.replace(vocabulary, facets=facets_of(data))

    @classmethod
    def assemble(
        cls,
        layout: Layout,
        events: int,
        users: Index,
        items: Index,
        table: EntityTable | None,
        seen_users: Ints,
        seen_items: Ints,
    ) -> "Vocabulary":
        """`table` is that of the items."""
        starts, ends = np.full(len(items), -np.inf), np.full(len(items), np.inf)
        item_table = None
        if table is not None:
            table = table.latest()
            rows = items.find(table.ids.names)
            starts[rows], ends[rows] = table.starts, table.ends
            columns = [each for each in table.features.frame if each.dtype != pl.Object]
            frame = pl.DataFrame([*columns, pl.Series(ROW, rows)])
            item_table = np.frombuffer(frame.write_ipc(None, compression="zstd").getvalue(), "u1")
        order, seen_starts = group_by(seen_users, len(users))
        seen = seen_starts, seen_items[order]
        return cls(layout, events, users.names, items.names, starts, ends, *seen, item_table)

    @classmethod
    def empty(cls) -> "Vocabulary":
        times, seen = np.zeros(0), np.zeros(0, np.int32)
        return cls(Layout(), 0, [], [], times, times, np.zeros(1, np.int64), seen)

    def keeping_users(self, kept: Bools) -> "Vocabulary":
        starts, entries = kept_runs(self.seen_starts, kept)
        users, seen = list(compress(self.users, kept)), self.seen_items[entries]
        views = self.views and self.views.keeping_users(kept)
        return msgspec.structs.replace(
            self, users=users, seen_starts=starts, seen_items=seen, views=views
        )

    def item_frame(self) -> pl.DataFrame:
        if self.item_table is None:
            return pl.DataFrame(schema={ROW: pl.Int32})
        return pl.read_ipc(self.item_table.tobytes())

    @cached_property
    def story_labels(self) -> dict[int, str]:
        """By item row, for the items that are versions of a story."""
        stories, frame = Stories(self.item_index), self.item_frame()
        stories.put(frame[ROW].to_numpy(), Table(frame, "the items"))
        return stories.labels

    def entities(self, source: Source, role: str) -> EntityTable:
        """A table read as the fit's was. A text that the fit embedded needs no encoder."""
        return self.embedded(self.layout.entities(source, role))

    def embedded(self, table: EntityTable, since_fit: Sequence[pl.DataFrame] = ()) -> EntityTable:
        """`since_fit` are further tables whose vectors can be used again."""
        encodings = self.layout.encodings
        features = embedded(table.features, encodings, lambda: [self._known_texts, *since_fit])
        return table if features is table.features else replace(table, features=features)

    @cached_property
    def _known_texts(self) -> pl.DataFrame:
        return self.item_frame()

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
