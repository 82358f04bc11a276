"""A row of numbers for each user or item. An entity that was never put reads as blank."""

import msgspec
import numpy as np
from scipy import sparse

from frontlist.numerics.arrays import Array, Bools, Floats, Ints, grown, kept_rows
from frontlist.numerics.jit import kernel
from frontlist.numerics.simd import padded
from frontlist.sampler.grams import score_pairs


def _places(rows: Ints, count: int) -> Ints:
    """The blank is stored first, which is also where `NOBODY` lands."""
    return np.where(rows < count, rows + 1, 0).astype(np.int32)


class DenseRows(msgspec.Struct):
    values: Array
    size: int
    count: int

    def __post_init__(self) -> None:
        if self.values.shape[1:] != (padded(self.size),) or self.count >= len(self.values):
            raise ValueError("the rows do not match their size")

    @classmethod
    def of(cls, rows: Floats, blank: Floats | float = 0.0) -> "DenseRows":
        count, size = rows.shape
        values = np.zeros((count + 1, padded(size)), np.float32)
        values[0, :size], values[1:, :size] = blank, rows
        return cls(values, size, count)

    def get(self, rows: Ints) -> Floats:
        return self.values[_places(rows, self.count), : self.size]

    def put(self, rows: Ints, values: Floats) -> None:
        if (count := int(rows.max(initial=-1)) + 1) > self.count:
            self.values = grown(self.values, count + 1)
            self.values[self.count + 1 : count + 1], self.count = self.values[0], count
        self.values[rows + 1, : self.size] = values

    def keeping(self, kept: Bools) -> "DenseRows":
        rows = kept_rows(self.values[1 : self.count + 1], kept)
        return DenseRows(np.vstack([self.values[:1], rows]), self.size, len(rows))

    def meet(self, other: "DenseRows", rows: Ints, other_rows: Ints) -> Floats:
        """`α + β + u'v` for each pair, from rows `[α, u]` and `[β, v]`."""
        scores = np.empty(len(rows), np.float32)
        places = _places(rows, self.count), _places(other_rows, other.count)
        score_pairs(*places, self.values, other.values, scores)
        return scores.astype(np.float64)


class SparseRows(msgspec.Struct):
    """Compressed rows, any of which can be replaced. Entries keep their order."""

    spans: Array
    columns: Array
    values: Array
    width: int
    used: int

    def __post_init__(self) -> None:
        # Kernels do not check bounds, so a file must not get to disagree with itself.
        inside = 0 <= self.spans.min() <= self.spans.max() <= len(self.columns) == len(self.values)
        if not inside or ((self.columns < 0) | (self.columns >= max(self.width, 1))).any():
            raise ValueError("the rows point outside their arrays")

    @classmethod
    def of(cls, matrix: sparse.csr_array) -> "SparseRows":
        spans = np.zeros((matrix.shape[0] + 1, 2), np.int64)
        spans[1:, 0], spans[1:, 1] = matrix.indptr[:-1], matrix.indptr[1:]
        columns, values = matrix.indices.astype(np.int32), matrix.data.astype(np.float32)
        return cls(spans, columns, values, int(matrix.shape[1]), int(matrix.nnz))

    def spans_of(self, rows: Ints) -> Ints:
        return self.spans[_places(rows, len(self.spans) - 1)]

    def get(self, rows: Ints) -> sparse.csr_array:
        first, last = self.spans_of(rows).T
        starts = np.append(0, np.cumsum(last - first))
        at = np.repeat(first - starts[:-1], last - first) + np.arange(starts[-1])
        return sparse.csr_array(
            (self.values[at], self.columns[at], starts), (len(rows), self.width)
        )

    def put(self, rows: Ints, matrix: sparse.csr_array) -> None:
        self.spans = grown(self.spans, int(rows.max(initial=-1)) + 2)
        self.width = max(self.width, int(matrix.shape[1]))
        lengths, (first, last) = np.diff(matrix.indptr), self.spans[rows + 1].T
        moved = lengths > last - first
        first[moved] = self.used + np.cumsum(lengths[moved]) - lengths[moved]
        self.used += int(lengths[moved].sum())
        self.columns, self.values = grown(self.columns, self.used), grown(self.values, self.used)
        at = np.repeat(first - matrix.indptr[:-1], lengths) + np.arange(matrix.nnz)
        self.columns[at], self.values[at] = matrix.indices, matrix.data
        self.spans[rows + 1] = np.column_stack([first, first + lengths])

    def keeping(self, kept: Bools) -> "SparseRows":
        return SparseRows.of(self.get(np.flatnonzero(kept[: len(self.spans) - 1])))

    def renumbered(self, numbers: Ints) -> "SparseRows":
        """With a new number for each column. Those of -1 are gone."""
        matrix = self.get(np.arange(len(self.spans) - 1))
        columns = numbers[matrix.indices]
        stays = columns >= 0
        layout = matrix.data[stays], columns[stays], np.append(0, stays.cumsum())[matrix.indptr]
        return SparseRows.of(sparse.csr_array(layout, matrix.shape))

    def without_columns(self, columns: Ints) -> "SparseRows":
        numbers = np.arange(self.width)
        return self.renumbered(np.where(np.isin(numbers, columns), -1, numbers))

    def clear(self, rows: Ints) -> None:
        self.spans[_places(rows, len(self.spans) - 1)] = 0

    def sizes(self, rows: Ints) -> Ints:
        return np.diff(self.spans_of(rows))[:, 0]

    def meet(
        self, other: "SparseRows", rows: Ints, other_rows: Ints, most: int = 2**31
    ) -> tuple[Floats, Floats]:
        """Each pair's inner product, and the sum of `other`'s entries that took part in it.

        Only the first `most` entries of `other`'s row that meet one in this row are used. Pairs
        are quickest when equal `rows` are adjacent.
        """
        sums, dense = np.zeros((2, len(rows))), np.full(max(self.width, other.width), np.nan, "f4")
        _meet(
            self.spans_of(rows), self.columns, self.values,
            other.spans_of(other_rows), other.columns, other.values, most, dense, sums,
        )  # fmt: skip
        return sums[0], sums[1]


@kernel
def _meet(
    spans: Ints,
    columns: Ints,
    values: Floats,
    other_spans: Ints,
    other_columns: Ints,
    other_values: Floats,
    most: int,
    dense: Floats,
    sums: Floats,
) -> None:
    first = last = 0
    for pair in range(len(spans)):
        if spans[pair, 0] != first or spans[pair, 1] != last:
            for n in range(first, last):
                dense[columns[n]] = np.nan
            first, last = spans[pair, 0], spans[pair, 1]
            for n in range(first, last):
                dense[columns[n]] = values[n]
        met = 0
        for n in range(other_spans[pair, 0], other_spans[pair, 1] if last > first else 0):
            value = dense[np.uintp(other_columns[n])]
            if value == value:
                sums[0, pair] += value * other_values[n]
                sums[1, pair] += other_values[n]
                met += 1
                if met == most:
                    break
