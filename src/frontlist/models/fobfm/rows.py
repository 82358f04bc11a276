"""The sparse features of users and items while serving, and the products taken of them."""

import numpy as np

from frontlist.data.table import Table
from frontlist.features.few_rows import FEW, CSRArrays
from frontlist.models.fobfm.parameters import FittedSide
from frontlist.numerics.arrays import Bools, Floats, Ints, grown
from frontlist.numerics.jit import kernel

NOT_GIVEN = CSRArrays(np.zeros(0, np.float32), np.zeros(0, np.int32), np.zeros(0, np.int64))
EFFECT, SPREAD = 0, 1
"""Columns of a side's loadings."""


class LiveFeatures:
    """A row of features for each id. The model's arrays are shared until a row is written."""

    def __init__(self, side: FittedSide) -> None:
        self._side, self._declared = side, len(side.encoder.groups)
        self._spans = np.column_stack([side.starts[:-1], side.starts[1:]])
        self._values, self._columns, self._used = side.values, side.columns, len(side.values)

    def encode(self, table: Table) -> CSRArrays:
        if not table.frame.width:
            return NOT_GIVEN
        if len(table) <= FEW:
            return self._side.encoder.few_rows.encode(table, len(table))
        matrix = self._side.encoder.encode(table, len(table)).matrix
        return CSRArrays(
            matrix.data.astype(np.float32, copy=False),
            matrix.indices.astype(np.int32, copy=False),
            matrix.indptr.astype(np.int64),
        )

    def read(self, rows: Ints, given: CSRArrays = NOT_GIVEN, first_kept: int = 1) -> CSRArrays:
        """Each row's stored features, with those in `given` taking their place column by column."""
        stored = self._spans, self._values, self._columns
        return CSRArrays(*_combine(*stored, rows, first_kept, *given, self._side.groups))

    def project(self, features: CSRArrays) -> Floats:
        """The product with the side's loadings."""
        return _project(*features, self._side.loadings)

    def write(self, rows: Ints, given: CSRArrays) -> None:
        """Replace the rows' features. Factors from RLFM stay, as no table can give them."""
        new = self.read(rows, given, self._declared)
        if self._used + len(new.values) > len(self._values):
            self._compact(len(new.values))
        self._spans = grown(self._spans, int(rows.max(initial=-1)) + 1)
        # A span leaves out the intercept, so that a row without features is empty.
        self._spans[rows] = self._used + np.column_stack([new.starts[:-1] + 1, new.starts[1:]])
        first, self._used = self._used, self._used + len(new.values)
        self._values[first : self._used], self._columns[first : self._used] = new[:2]

    def clear(self, rows: Ints) -> None:
        self._spans[rows[rows < len(self._spans)]] = 0

    def has_any(self, rows: Ints) -> Bools:
        return self._spans[rows, 1] > self._spans[rows, 0]

    def _compact(self, room: int) -> None:
        """Drop the rows that were replaced, so that memory follows the ids and not the writes."""
        entries, starts = _entries(*self._spans.T)
        self._used = len(entries)
        size = (self._used + room) * 3 // 2 + len(self._spans)
        self._values = grown(self._values[entries], size)
        self._columns = grown(self._columns[entries], size)
        self._spans = np.column_stack([starts[:-1], starts[1:]])


def rows_of(features: CSRArrays, rows: Ints) -> CSRArrays:
    entries, starts = _entries(features.starts[rows], features.starts[rows + 1])
    return CSRArrays(features.values[entries], features.columns[entries], starts)


def _entries(firsts: Ints, ends: Ints) -> tuple[Ints, Ints]:
    """Every index in the spans, and where each span starts among them."""
    starts = np.append(0, np.cumsum(ends - firsts))
    return np.arange(starts[-1]) + np.repeat(firsts - starts[:-1], ends - firsts), starts


@kernel
def _combine(
    spans: Ints,
    stored_values: Floats,
    stored_columns: Ints,
    rows: Ints,
    first_kept: int,
    given_values: Floats,
    given_columns: Ints,
    given_starts: Ints,
    groups: Ints,
) -> tuple[Floats, Ints, Ints]:
    """Rows of the intercept, the features, and a mark for each group that has a value."""
    width, most = len(groups), given_starts[-1] - given_starts[0] if len(given_starts) else 0
    for row in rows:
        if 0 <= row < len(spans):
            most += spans[row, 1] - spans[row, 0]
    values = np.empty(2 * most + len(rows), np.float32)
    columns, starts = np.empty(len(values), np.int32), np.zeros(len(rows) + 1, np.int64)
    # Which source has supplied each group: 2n + 1 for row n's given, and 2n + 2 for its stored.
    sources, count = np.zeros(groups[-1] + 1, np.int64), 0
    for n, row in enumerate(rows):
        values[count], columns[count] = 1, 0
        count += 1
        for source in range(2 * n + 1, 2 * n + 3):
            first, end, lowest = 0, 0, 1
            if source % 2 and len(given_starts):
                first, end = given_starts[n], given_starts[n + 1]
            elif not source % 2 and 0 <= row < len(spans):
                first, end, lowest = spans[row, 0], spans[row, 1], first_kept
            for entry in range(first, end):
                column = given_columns[entry] if source % 2 else stored_columns[entry]
                value = given_values[entry] if source % 2 else stored_values[entry]
                if not lowest <= column < width:
                    continue
                group = groups[column]
                if sources[group] <= 2 * n:
                    sources[group], values[count], columns[count] = source, 1, width + group
                    count += 1
                if sources[group] == source:
                    values[count], columns[count] = value, column
                    count += 1
        starts[n + 1] = count
    return values[:count], columns[:count], starts


@kernel
def _project(values: Floats, columns: Ints, starts: Ints, loadings: Floats) -> Floats:
    products = np.zeros((len(starts) - 1, loadings.shape[1]))
    for row in range(len(products)):
        for entry in range(starts[row], starts[row + 1]):
            value, column = np.float64(values[entry]), np.uintp(columns[entry])
            for a in range(loadings.shape[1]):
                products[row, a] += value * loadings[column, a]
    return products


@kernel
def interact(
    partners: CSRArrays,
    met: Ints,
    owners: CSRArrays,
    shown: Ints,
    interactions: Floats,
    places: Ints,
) -> Floats:
    """`x_i'A x_j` for each pair of the rows `met[n]` and `shown[n]`."""
    totals = np.zeros(len(met))
    # Pairs come in runs with one partner, whose `x_i'A` is filled in as its parts are needed.
    products, filled_for = np.empty(interactions.shape[1]), np.full(interactions.shape[1], -1)
    longest = np.diff(owners.starts).max() if len(met) else 0
    used, values = np.empty(longest, np.uintp), np.empty(longest)
    for n, partner in enumerate(met):
        if (n == 0 or met[n - 1] != partner) and (n + 1 == len(met) or met[n + 1] != partner):
            # A pair that is alone reads `A` by rows, which is several times quicker.
            count = 0
            for theirs in range(owners.starts[shown[n]], owners.starts[shown[n] + 1]):
                place = places[np.uintp(owners.columns[theirs])]
                if place >= 0:
                    used[count], values[count] = place, owners.values[theirs]
                    count += 1
            for entry in range(partners.starts[partner], partners.starts[partner + 1]):
                row, product = interactions[np.uintp(partners.columns[entry])], 0.0
                for m in range(count):
                    product += values[m] * row[used[m]]
                totals[n] += partners.values[entry] * product
            continue
        for theirs in range(owners.starts[shown[n]], owners.starts[shown[n] + 1]):
            place = places[owners.columns[theirs]]
            if place < 0:
                continue
            if filled_for[place] != partner:
                product = 0.0
                for entry in range(partners.starts[partner], partners.starts[partner + 1]):
                    weight = interactions[np.uintp(partners.columns[entry]), np.uintp(place)]
                    product += np.float64(partners.values[entry]) * weight
                products[place], filled_for[place] = product, partner
            totals[n] += owners.values[theirs] * products[place]
    return totals
