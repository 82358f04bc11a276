"""From a data set to sparse feature matrices, without ever joining a table to the log."""

import numpy as np
from msgspec.structs import replace
from scipy import sparse

from frontlist.data.cells import as_numbers
from frontlist.data.dataset import Dataset, Layout
from frontlist.data.events import NO_COLUMNS
from frontlist.data.ids import NOBODY, IdColumn, Index
from frontlist.data.table import Table
from frontlist.errors import InputError
from frontlist.features.encoder import TableEncoder
from frontlist.features.numbers import Number
from frontlist.models.fobfm.parameters import FittedSide, PartnerFactors
from frontlist.numerics.arrays import Floats, Ints

ROWS_TO_CHOOSE_LEVELS, ROWS_AT_ONCE, CELLS_AT_ONCE = 300_000, 200_000, 10_000_000
SPARSE_SHARE = 0.1
"""A number that is 0 in all but this share of its rows stays sparse, and is 0 when missing."""

Part = tuple[sparse.csr_array, Ints]
"""A matrix, and each event's row in it. An event's features are the sum of its parts."""


class SideFeatures:
    """The features of the users or the items. The intercept's column, the first, is left empty.

    `factors` add one more group of columns.
    """

    def __init__(
        self,
        data: Dataset,
        role: str,
        vocabulary: list[str],
        rng: np.random.Generator,
        factors: PartnerFactors | None = None,
        described: bool = True,
    ) -> None:
        events, self._vocabulary = data.events, vocabulary
        self.ids: IdColumn = events.users if role == "user" else events.items
        self._events, self._table = events, data.users if role == "user" else data.items
        self._logged: Table = getattr(events.features, role)
        if not described:
            self._table, self._logged = None, NO_COLUMNS
        table = NO_COLUMNS if self._table is None else self._table.features
        for name in table.frame.columns:
            if self._logged.find(name):
                raise InputError(f"{name!r} is a feature in both the log and {table.name}")
        (logged, first_sparse), (listed, last_sparse) = (
            _fit_encoder(each, data.layout, rng) for each in (self._logged, table)
        )
        self._has_logged = bool(logged.columns)
        self.encoder = TableEncoder(logged.columns + listed.columns, logged.unused + listed.unused)
        self.groups = groups = self.encoder.groups.astype(np.int32)
        self.is_sparse = np.array([True, *first_sparse, *last_sparse, False])
        """For each group, whether an entry of 0 says nothing."""

        self._factors = factors
        if factors is not None:
            self.groups = np.append(
                groups, np.full(factors.latest.shape[1], groups[-1] + 1, np.int32)
            )
        self._listed = self._encode(table, np.arange(len(table))) if listed.columns else None

    def parts(self, events: Ints) -> list[Part]:
        """The features of these events, each as of its own time."""
        codes, times = self.ids.codes[events], None
        if self._table is not None and np.isfinite(self._table.valid_from).any():
            if "time" not in self._events.numbers:
                raise InputError(f"valid_from needs a time column in {self._events.source.name}")
            times = self._events.numbers["time"][events]
        parts, factors = self._parts(codes, events, times), self._factors
        if factors is not None and factors.saw_the_log:
            own = self._last_columns(factors.without_own_event(events))
            parts.append((own, np.arange(len(events))))
        elif factors is not None:
            parts.append((self._last_columns(factors.latest), codes))
        return parts

    def latest(self) -> sparse.csr_array:
        """The newest features of each id in the vocabulary."""
        count = len(self._vocabulary)
        lasts: Ints = np.zeros(0, np.int64)
        if self._has_logged and self.ids.names:
            order = self._events.in_time_order()[::-1]
            lasts = order[IdColumn(self.ids.names, self.ids.codes[order]).first_rows()]
        parts = self._parts(np.arange(count), lasts, np.full(count, np.inf))
        if self._factors is not None:
            parts.append((self._last_columns(self._factors.latest), np.arange(count)))
        return self.total(parts, count)

    def total(self, parts: list[Part], count: int) -> sparse.csr_array:
        """The sum of the parts. Unlike SciPy's sum it keeps zeros, which are values too."""
        empty = sparse.csr_array((count, len(self.groups)), dtype=np.float32)
        pieces = [empty.tocoo()]
        for matrix, rows in parts:
            found = np.flatnonzero(rows != NOBODY)
            piece = matrix[rows[found]].tocoo()
            pieces.append(
                sparse.coo_array((piece.data, (found[piece.row], piece.col)), empty.shape)
            )
        values, rows, columns = (
            np.concatenate([getattr(piece, name) for piece in pieces])
            for name in ("data", "row", "col")
        )
        return sparse.csr_array((values, (rows, columns)), empty.shape, np.float32)

    def _parts(self, codes: Ints, events: Ints, times: Floats | None) -> list[Part]:
        parts: list[Part] = []
        if self._has_logged and len(events):
            parts.append((self._encode(self._logged, events), np.arange(len(events))))
        if self._table is not None and self._listed is not None:
            table = self._table
            listed = IdColumn(self._vocabulary, codes).spread(
                Index(table.ids.names).find(self._vocabulary)
            )
            if times is None:
                rows = IdColumn(table.ids.names, listed).spread(table.ids.first_rows())
            else:
                rows = table.rows_as_of(listed, times)
            parts.append((self._listed, rows))
        return parts

    def _last_columns(self, rows: Floats) -> sparse.csr_array:
        (count, size), width = rows.shape, len(self.groups)
        columns = np.tile(np.arange(width - size, width, dtype=np.int32), count)
        return sparse.csr_array(
            (rows.ravel(), columns, size * np.arange(count + 1)), (count, width)
        )

    def _encode(self, table: Table, rows: Ints) -> sparse.csr_array:
        """In pieces, as a wide or a long table takes far more room on the way than at the end."""
        step, pieces = min(ROWS_AT_ONCE, max(CELLS_AT_ONCE // table.frame.width, 1)), []
        is_sparse = self.is_sparse[self.groups]
        for first in range(0, len(rows), step):
            some = table.take(rows[first : first + step])
            matrix = self.encoder.encode(some, len(some)).matrix
            kept = (matrix.indices > 0) & ((matrix.data != 0) | ~is_sparse[matrix.indices])
            starts = np.append(0, np.cumsum(kept))[matrix.indptr].astype(np.int32)
            layout = matrix.data[kept], matrix.indices[kept], starts
            pieces.append(sparse.csr_array(layout, shape=(len(some), len(self.groups))))
        return sparse.vstack(pieces, format="csr")


def _fit_encoder(
    table: Table, layout: Layout, rng: np.random.Generator
) -> tuple[TableEncoder, list[bool]]:
    """The encoder, and which of its columns are sparse numbers."""
    if len(table) > ROWS_TO_CHOOSE_LEVELS:
        table = table.take(np.sort(rng.choice(len(table), ROWS_TO_CHOOSE_LEVELS, replace=False)))
    encoder = TableEncoder.fit(table, layout.categorical, encodings=layout.encodings)
    columns, is_sparse = list(encoder.columns), [False] * len(encoder.columns)
    for place, column in enumerate(columns):
        if isinstance(column, Number):
            sizes = np.abs(np.nan_to_num(as_numbers(table, column.name)))
            if 0 < np.count_nonzero(sizes) <= SPARSE_SHARE * len(sizes):
                unit = float(sizes.max())
                typical = unit * float(np.sqrt(np.mean((sizes[sizes > 0] / unit) ** 2)))
                columns[place] = replace(
                    column, mean=0.0, scale=typical, flags_missing=False, knee=0.0
                )
                is_sparse[place] = True
    return replace(encoder, columns=columns), is_sparse


class Gaps:
    """`sample` holds some of the rows that the side was fitted on."""

    def __init__(self, design: SideFeatures, sample: sparse.csr_array) -> None:
        self._design, self._sample, groups = design, sample.astype(np.float64), design.groups
        width, count = len(groups), groups[-1] + 1
        self.mean = self._sample.sum(axis=0) / sample.shape[0]
        self._can_be_missed = ~design.is_sparse[:count]

        # Where the fit met gaps they had no effect, and it allowed for that.
        cells = sample.tocoo()
        present = np.unique(cells.row.astype(np.int64) * count + groups[cells.col]) % count
        is_whole = (np.bincount(present, minlength=count) == sample.shape[0]) & self._can_be_missed
        filled = np.flatnonzero(is_whole[groups])
        rows = np.concatenate([np.arange(width), np.zeros_like(filled), width + groups[filled]])
        columns = np.concatenate([np.arange(width), filled, filled])
        values = np.concatenate([np.ones(width), self.mean[filled], -self.mean[filled]])
        self.filling = sparse.csr_array((values, (rows, columns)), (width + count, width))
        """Turns coefficients of the features into those of the features and the groups' marks."""

    def variances(self, coefficients: Floats) -> tuple[Floats, Floats]:
        """The variance of each column's scores, and each group's share in their sum."""
        variances, groups = (self._sample @ coefficients).var(axis=0), self._design.groups
        spread = self._sample.power(2).sum(axis=0) / self._sample.shape[0] - self.mean**2
        parts = np.bincount(groups, np.maximum(spread, 0) * (coefficients**2).sum(axis=1))
        return variances, self._can_be_missed * parts / (parts.sum() or 1)

    def side(self, effects: Floats, spread: float, shares: Floats, basis: Floats) -> FittedSide:
        """A row's spread is `spread`, plus the shares of the groups that it lacks."""
        design = self._design
        spreads = np.concatenate([np.zeros(len(design.groups)), -shares])
        spreads[0] = spread + shares.sum()
        loadings = np.column_stack([self.filling @ effects, spreads, self.filling @ basis])
        latest = design.latest()
        return FittedSide(
            design.encoder,
            design.groups,
            latest.indptr.astype(np.int64),
            latest.indices.astype(np.int32),
            latest.data,
            np.ascontiguousarray(loadings),
        )
