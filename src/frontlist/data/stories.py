"""Which items are versions of one story."""

from collections.abc import Iterable, Mapping

import numpy as np

from frontlist.data.cells import as_text
from frontlist.data.ids import NOBODY, Index
from frontlist.data.table import Table
from frontlist.numerics.arrays import Bools, Ints, grown

VARIANT_OF = "variant_of"


class Stories:
    """Items with one `variant_of` are a story, with the item of that id if it has no such value.

    >>> stories = Stories(Index(["a", "b", "c", "d"]), {2: "a", 3: "x"})
    >>> stories.versions(0), stories.versions(3)
    ([0, 2], [3])
    """

    def __init__(self, items: Index, labels: Mapping[int, str] = {}) -> None:
        self._items = items
        self.labels: dict[int, str] = {}
        """The story of each item row that has one."""
        self._rows: dict[str, list[int]] = {}
        self.to_first, self.to_next = np.zeros(0, np.int32), np.zeros(0, np.int32)
        """What to add to a row for its story's first version, and for the next one in a ring.
        Rows past the end are alone."""
        self.shared = 0
        """How many stories have several versions."""
        self._assign(labels.items())

    def put(self, rows: Ints, features: Table) -> list[list[int]]:
        """Read these items' `variant_of`. Returns the rows of each story that this touched."""
        if (column := features.find(VARIANT_OF)) is None and not self.labels:
            return []
        given = as_text(features, column).to_list() if column else [None] * len(rows)
        return self._assign(zip(rows.tolist(), given, strict=True))

    def drop(self, rows: Ints) -> list[list[int]]:
        """Take these items out of their stories. Returns the rows that remain of each."""
        left = [self._leave(row) for row in rows.tolist()] if self.labels else []
        return self._link(left)

    def versions(self, row: int) -> list[int]:
        return self._rows[self.labels[row]] if row in self.labels else [row]

    def firsts(self, rows: Ints) -> Ints:
        """The first version of each row's story, which stands for the story."""
        return rows + self._padded(self.to_first, rows)

    def are_versions(self, rows: Ints) -> Bools:
        """Which rows share a story with some other."""
        return self._padded(self.to_next, rows) != 0

    def _padded(self, steps: Ints, rows: Ints) -> Ints:
        # The last entry is always spare, and so is 0.
        return steps.take(rows, mode="clip") if len(steps) else np.zeros_like(rows)

    def _assign(self, pairs: Iterable[tuple[int, str | None]]) -> list[list[int]]:
        touched: list[str | None] = []
        for row, label in pairs:
            touched.append(self._leave(row))
            if label is None and self._items.names[row] in self._rows:
                label = self._items.names[row]
            if label is not None:
                self._join(row, label)
                touched.append(label)
        for label in dict.fromkeys(filter(None, touched)):
            namesake = self._items.row(label)
            if label in self._rows and namesake != NOBODY and namesake not in self.labels:
                self._join(namesake, label)
        return self._link(touched)

    def _join(self, row: int, label: str) -> None:
        self.labels[row] = label
        self._rows.setdefault(label, []).append(row)
        self.shared += len(self._rows[label]) == 2

    def _leave(self, row: int) -> str | None:
        if (label := self.labels.pop(row, None)) is not None:
            (rows := self._rows[label]).remove(row)
            self.shared -= len(rows) == 1
            if row < len(self.to_next):
                self.to_first[row] = self.to_next[row] = 0
            if not rows:
                del self._rows[label]
        return label

    def _link(self, labels: Iterable[str | None]) -> list[list[int]]:
        stories = [self._rows[each] for each in dict.fromkeys(labels) if each in self._rows]
        if stories:
            size = len(self._items) + 1
            self.to_first, self.to_next = grown(self.to_first, size), grown(self.to_next, size)
        for rows in stories:
            rows.sort()
            for row, following in zip(rows, [*rows[1:], rows[0]], strict=True):
                self.to_first[row], self.to_next[row] = rows[0] - row, following - row
        return stories
