"""Items' features as vectors whose products are cosines."""

import copy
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
from frontlist.models.vocabulary import ROW, Vocabulary
from frontlist.numerics.arrays import Floats, Ints
from frontlist.numerics.jit import kernel
from frontlist.recommender.filters import ItemTable

LABEL_WEIGHT = 0.5  # beside text: a shared label says less than shared words do
REFIT_SHARE = 0.2
WIDE_SHARE = 0.05  # of the items; to compare fewer, it is quicker to read their rows


class Content:
    """Keeps items' rows as they come, and does no work on them until it is refreshed.

    The vocabulary is found again once a fifth of the items have changed, so new words count.
    """

    def __init__(self, vocabulary: Vocabulary, topics: int = 0) -> None:
        self._vocabulary, self._topics = vocabulary, topics
        self._table = ItemTable(vocabulary)
        self._changed = self._unencoded = self._fitted_on = 0
        self.vocabulary = 0
        """How many times it has been found."""
        self._columns: list[Column] = []
        self._matrices: list[sparse.csr_array] = []
        self._postings: dict[int, sparse.csc_array] = {}
        """The matrices of words and labels by column, to find the few items that share one."""
        self.identifying = np.zeros(0, bool)
        """Which columns tell items apart. To share a section and tags is not to be a duplicate."""

    def put(self, rows: Ints, features: Table) -> None:
        self._table.put(rows, features.frame)
        self._changed += len(rows)
        self._unencoded += len(rows)

    def in_topics(self, count: int) -> "Content":
        """The same items, by their topics."""
        twin = Content(self._vocabulary, count)
        twin._table = self._table.copy()
        return twin

    def twin(self) -> "Content":
        """A copy that can be brought up to date while this one is in use."""
        twin = copy.copy(self)
        twin._table, twin._matrices = self._table.copy(), self._matrices.copy()
        twin._postings = self._postings.copy()
        return twin

    def is_stale(self, patience: float) -> bool:
        return not self.vocabulary or self._changed > patience * REFIT_SHARE * self._fitted_on

    @property
    def is_behind(self) -> bool:
        return self._unencoded > 0

    def refresh(self, patience: float) -> None:
        if self.is_stale(patience):
            self._fit()
        elif self._unencoded:
            self._encode(self._table.since_fit().tail(self._unencoded))

    def matrices(self) -> list[sparse.csr_array]:
        """One for each column that is compared, with an item's row of length 1, or empty."""
        return self._matrices

    def cosines(self, item: int, others: Ints) -> Floats:
        """A row for each column that is compared."""
        found, others = np.zeros((len(self._matrices), len(others))), others.astype(np.int32)
        for place, matrix in enumerate(self._matrices):
            if not _has_row(matrix, item):
                continue
            postings, own = self._postings.get(place), slice(*matrix.indptr[item : item + 2])
            if postings is not None and WIDE_SHARE * matrix.shape[0] < len(others):
                layout = postings.indptr, postings.indices, postings.data, matrix.shape[0]
                _by_columns(*layout, matrix.indices[own], matrix.data[own], others, found[place])
            else:
                layout = matrix.indptr, matrix.indices, matrix.data, matrix.shape[1]
                _by_rows(*layout, matrix.indices[own], matrix.data[own], others, found[place])
        return found

    def weights(self, item: int) -> Floats:
        """Each column's share of the overall cosine, among those that the item has a value in."""
        has = [_has_row(matrix, item) for matrix in self._matrices]
        weights = np.where(self.identifying, 1, LABEL_WEIGHT**2) * has
        return weights / (weights.sum() or 1)

    def _fit(self) -> None:
        frame, layout = self._table.whole(), self._vocabulary.layout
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
        labels = [isinstance(each, Category | Tags | Hierarchy) for each in self._columns]
        self.identifying = ~np.array(labels, bool)
        self.vocabulary += 1
        self._changed, self._fitted_on, self._postings = 0, len(frame), {}
        self._encode(frame)

    def _as_topics(self, table: Table) -> list[Column]:
        from frontlist.features.reduced import Topics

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
            matrix = sparse.vstack([old, new, blank], format="csr", dtype="f4")[picks]
            matrix.eliminate_zeros()
            # One type of index, so that one kernel serves.
            matrix.indices, matrix.indptr = sparse.safely_cast_index_arrays(matrix, np.int32)
            self._matrices[place] = matrix
            if isinstance(column, Bag):
                self._postings[place] = matrix.tocsc()
        self._unencoded = 0


def load_kernels() -> None:
    """Which of the two a question needs depends on the question."""
    none, values = np.zeros(0, np.int32), np.zeros(0, np.float32)
    for multiply in _by_rows, _by_columns:
        multiply(none, none, values, 0, none, values, none, np.zeros(0))


def _has_row(matrix: sparse.csr_array, row: int) -> bool:
    starts = matrix.indptr
    return row < len(starts) - 1 and bool(starts[row] < starts[row + 1])


@kernel
def _by_rows(
    starts: Ints,
    columns: Ints,
    values: Floats,
    width: int,
    own_columns: Ints,
    own_values: Floats,
    others: Ints,
    out: Floats,
) -> None:
    """The product of one sparse row with each of some rows. Rows past the end are empty."""
    own = np.zeros(width, np.float32)
    for entry, column in enumerate(own_columns):
        own[column] = own_values[entry]
    for n, other in enumerate(others):
        if other < len(starts) - 1:
            total = 0.0
            for entry in range(starts[other], starts[other + 1]):
                total += own[np.uintp(columns[np.uintp(entry)])] * values[np.uintp(entry)]
            out[n] = total


@kernel
def _by_columns(
    starts: Ints,
    rows: Ints,
    values: Floats,
    height: int,
    own_columns: Ints,
    own_values: Floats,
    others: Ints,
    out: Floats,
) -> None:
    """The same, from the matrix by columns."""
    totals = np.zeros(height)
    for place, column in enumerate(own_columns):
        for entry in range(starts[column], starts[column + 1]):
            totals[np.uintp(rows[np.uintp(entry)])] += own_values[place] * values[np.uintp(entry)]
    for n, other in enumerate(others):
        if other < height:
            out[n] = totals[np.uintp(other)]
