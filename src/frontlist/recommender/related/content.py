"""Items' features as vectors whose products are cosines."""

from contextlib import suppress

import numpy as np
import polars as pl
from scipy import sparse

from frontlist.data.table import Table
from frontlist.errors import InputError
from frontlist.features.encoder import TableEncoder
from frontlist.features.entries import Bag, Column
from frontlist.features.labels import Category, Hierarchy, Tags
from frontlist.features.numbers import Vector
from frontlist.features.reduced import Reduced
from frontlist.features.text import Text
from frontlist.models.roster import ROW, Roster
from frontlist.numerics.arrays import Floats, Ints

LABEL_WEIGHT = 0.5  # beside text: a shared label says less than shared words do
MOST_WAITING = 256
REFIT_SHARE = 0.2


class Content:
    """Keeps items' rows as they come, and does no work on them until it is asked a question.

    The vocabulary is found again once a fifth of the items have changed, so new words count.
    """

    def __init__(self, roster: Roster, topics: int = 0) -> None:
        self._roster, self._topics = roster, topics
        self._frames: list[pl.DataFrame] = []
        self._changed = self._unencoded = self._fitted_on = 0
        self.vocabulary = 0
        """How many times it has been found."""
        self._columns: list[Column] = []
        self._matrices: list[sparse.csr_array] = []

    def put(self, rows: Ints, features: Table) -> None:
        self._frames.append(pl.DataFrame([*features.frame, pl.Series(ROW, rows, pl.Int32)]))
        self._changed += len(rows)
        self._unencoded += len(rows)
        if len(self._frames) > MOST_WAITING:
            self._frames = [_latest(self._frames)]

    def in_topics(self, count: int) -> "Content":
        """The same items, by their topics."""
        twin = Content(self._roster, count)
        twin._frames = self._frames.copy()
        return twin

    def matrices(self) -> list[sparse.csr_array]:
        """One for each column that is compared, with an item's row of length 1, or empty."""
        if not self.vocabulary or self._changed > REFIT_SHARE * self._fitted_on:
            self._fit()
        elif self._unencoded:
            self._frames = [frame := _latest(self._frames)]
            self._encode(frame.tail(self._unencoded))
        return self._matrices

    def cosines(self, item: int, others: Ints) -> Floats:
        """A row for each column that is compared."""
        found = np.zeros((len(self.matrices()), len(others)))
        for cosines, matrix in zip(found, self._matrices, strict=True):
            if item < matrix.shape[0]:
                own, span = np.zeros(matrix.shape[1], "f4"), slice(*matrix.indptr[item : item + 2])
                own[matrix.indices[span]] = matrix.data[span]
                cosines[:] = np.append(matrix @ own, 0).take(others, mode="clip")
        return found

    def weights(self, item: int) -> Floats:
        """Each column's share of the overall cosine, among those that the item has a value in."""
        has = self.cosines(item, np.array([item]))[:, 0] > 0
        weights = has * np.where(self.identifying, 1, LABEL_WEIGHT**2)
        return weights / (weights.sum() or 1)

    @property
    def identifying(self) -> np.ndarray:
        """Which columns tell items apart. To share a section and tags is not to be a duplicate."""
        return np.array(
            [not isinstance(each, Category | Tags | Hierarchy) for each in self._columns], bool
        )

    def _fit(self) -> None:
        self._frames = [_latest(self._frames)] if self._frames else []
        frame, layout = _latest([self._roster.item_frame(), *self._frames]), self._roster.layout
        table = Table(frame.drop(ROW), "the items")
        fitted: list[Column] = []
        for name in table.frame.columns:
            # The model checks the columns that it reads. Any other must not stop related lists.
            with suppress(InputError):
                one = table.select([name])
                fitted += TableEncoder.fit(one, layout.categorical, None, layout.encodings).columns
        self._columns = [each for each in fitted if isinstance(each, Bag | Vector | Reduced)]
        if self._topics:
            self._columns = self._as_topics(table)
        self._matrices = [sparse.csr_array((0, each.width), dtype="f4") for each in self._columns]
        self.vocabulary += 1
        self._changed, self._fitted_on = 0, len(frame)
        self._encode(frame)

    def _as_topics(self, table: Table) -> list[Column]:
        from frontlist.features.topics import Topics

        sources = [each for each in self._columns if isinstance(each, Text | Tags)]
        sources = [each for each in sources if isinstance(each, Text)] or sources
        return [Topics.fit(each, table, self._topics) for each in sources]

    def _encode(self, frame: pl.DataFrame) -> None:
        table, rows = Table(frame.drop(ROW), "the items"), frame[ROW].to_numpy()
        for place, (column, old) in enumerate(zip(self._columns, self._matrices, strict=True)):
            new = TableEncoder([column]).encode(table, len(rows)).matrix[:, 1:]  # type: ignore[list-item]
            lengths = np.sqrt(new.multiply(new).sum(axis=1))
            new = sparse.diags_array(1 / np.where(lengths > 0, lengths, 1)) @ new
            # The last of the stacked rows is empty, and stands for items without features.
            picks = np.full(max(old.shape[0], rows.max(initial=-1) + 1), -1)
            picks[: old.shape[0]] = np.arange(old.shape[0])
            picks[rows] = old.shape[0] + np.arange(len(rows))
            blank = sparse.csr_array((1, column.width))
            self._matrices[place] = sparse.vstack([old, new, blank], format="csr", dtype="f4")[
                picks
            ]
        self._unencoded = 0


def _latest(frames: list[pl.DataFrame]) -> pl.DataFrame:
    """Each item's last row. All is text, since two tables can give one column different types."""

    def as_text(cells: pl.Series) -> pl.Series:
        if cells.name == ROW:
            return cells
        if isinstance(cells.dtype, pl.List | pl.Array):
            return cells.cast(pl.List(pl.String)).list.join("|")
        return cells.cast(pl.String)

    def is_flat(cells: pl.Series) -> bool:
        kind = cells.dtype.inner if isinstance(cells.dtype, pl.List | pl.Array) else cells.dtype
        return not kind.is_nested() and kind not in (pl.Object, pl.Binary, pl.Duration)

    texts = [pl.DataFrame(list(map(as_text, filter(is_flat, frame)))) for frame in frames]
    return pl.concat(texts, how="diagonal").unique(ROW, keep="last", maintain_order=True)
