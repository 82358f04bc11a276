"""Which row of a learner's arrays belongs to which user, item or context."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Protocol

import numpy as np

from frontlist.data.ids import NOBODY, IdColumn, Index
from frontlist.numerics.arrays import Bools, Ints, grown

NO_ROWS = np.zeros(0, np.int32)
Assignment = tuple[np.ndarray, Ints, Any]
"""An array, some of its rows, and the values to put in them."""


class RowOwner(Protocol):
    """Anything that keeps a row for each entity. `side` is `user`, `item` or a kind of context."""

    def start_rows(self, side: str, rows: Ints) -> None:
        """Make room for new entities, which have no features and no history."""

    def reset_rows(self, side: str, rows: Ints) -> None:
        """Drop these entities' features, their history, and every reference to them."""


class EntityState(Index):
    """The ids of one side. It tells its `owners` whenever a row is started or reset.

    An id without a row is a *guest*: it is scored from a scratch row past the end, and leaves no
    trace. The first features that come with an entity's events stick, until a table replaces them.
    """

    def __init__(
        self, side: str, fitted: Index, owners: list[RowOwner], after_call: list[Assignment]
    ):
        copied = fitted.copy()
        self.names, self._rows = copied.names, copied._rows
        self.side, self.owners, self.after_call = side, owners, after_call
        self.described = np.zeros(len(fitted), bool)
        """Whether each entity has features of its own."""
        self.reusable_from: float = len(fitted)
        """Earlier rows index the model's own arrays, so eviction gives them to nobody else."""
        self._free: list[int] = []

    @property
    def live(self) -> int:
        """How many rows are in use."""
        return len(self._rows)

    def add(self, names: Sequence[str]) -> Ints:
        rows = self.find(names)
        if not len(places := (rows == NOBODY).nonzero()[0]):
            return rows
        unknown = [names[place] for place in places.tolist()]
        new = list(dict.fromkeys(unknown))
        reused = [self._free.pop() for _ in range(min(len(new), len(self._free)))]
        if reused and self.side == "item":
            self.names = self.names.copy()  # Plans cache by this list, and expect it only to grow.
        for row, name in zip(reused, new, strict=False):
            self.names[row] = name
        started = [*reused, *range(len(self), len(self) + len(new) - len(reused))]
        self.names += new[len(reused) :]
        self._rows.update(zip(new, started, strict=True))
        self.described = grown(self.described, len(self))
        for owner in self.owners:
            owner.start_rows(self.side, np.array(started, np.int32))
        rows[places] = self.find(unknown)
        return rows

    def rows(self, ids: IdColumn, keep: bool, distinct_guests: bool) -> tuple[Ints, Ints]:
        """Each event's row, and which events are by guests. With `keep`, new ids get rows.

        Guests share one scratch row, unless they are `distinct` because each has its own features.
        """
        found = self.add(ids.names) if keep else self.find(ids.names)
        if len(ids.codes) == len(found) == 1 and found[0] >= 0 <= ids.codes[0]:
            return found, NO_ROWS  # One known visitor, as in most requests.
        rows = ids.spread(found)
        guests = (rows == NOBODY).nonzero()[0]
        rows[guests] = len(self) + (np.arange(len(guests)) if distinct_guests else 0)
        return rows, guests

    def first_features(self, rows: Ints, has_values: Bools, keep: bool) -> tuple[Ints, Ints]:
        """The entities that have no features yet, and the first event that gives each of them some.

        With `keep`, they count as described once the learner's call ends.
        """
        events = np.flatnonzero(has_values & (rows != NOBODY) & (rows < len(self)))
        events = events[~self.described[rows[events]]]
        if not len(events):
            return NO_ROWS, NO_ROWS
        undescribed, firsts = np.unique(rows[events], return_index=True)
        if keep:
            self.after_call.append((self.described, undescribed, True))
        return undescribed, events[firsts]

    def reset(self, names: Sequence[str]) -> Ints:
        """Make these entities as if new. Returns the rows of those that were known."""
        rows = np.unique(self.find(names))
        if len(rows := rows[rows != NOBODY]):
            self.described[rows] = False
            for owner in self.owners:
                owner.reset_rows(self.side, rows)
        return rows

    def evict(self, names: Sequence[str]) -> None:
        """Reset these entities, forget their ids, and leave their rows to later ones."""
        rows, self.names = self.reset(names).tolist(), self.names.copy()
        for row in rows:
            del self._rows[self.names[row]]
            self.names[row] = ""
        self._free += [row for row in reversed(rows) if row >= self.reusable_from]

    @contextmanager
    def borrowed(self, names: Sequence[str]) -> Iterator[Ints]:
        """Rows for these ids, of which the new ones are taken back afterwards."""
        count, free, self._free = len(self), self._free, []
        try:
            yield self.add(names)
        finally:
            self._free = free
            if len(self) > count:
                for name in self.names[count:]:
                    del self._rows[name]
                self.names = self.names[:count]
