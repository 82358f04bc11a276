"""All the feature columns of one table, as one sparse matrix."""

from collections.abc import Collection
from functools import cached_property

import msgspec
import numpy as np
from scipy import sparse

from frontlist.data.table import Table, plain
from frontlist.features.columns import Encoder, Unused, fit_column
from frontlist.features.few_rows import FEW, FewRows
from frontlist.numerics.arrays import Ints
from frontlist.sampler.priors import Features


class TableEncoder(msgspec.Struct, frozen=True, dict=True):
    """An intercept, then a group of matrix columns for each table column."""

    columns: list[Encoder] = []
    unused: list[Unused] = []

    @classmethod
    def fit(
        cls, table: Table, categorical: Collection[str] = (), most_levels: int = 100_000
    ) -> "TableEncoder":
        labels = set(map(plain, categorical))
        fitted = [
            fit_column(table, name, plain(name) in labels, most_levels)
            for name in table.frame.columns
        ]
        return cls(
            [each for each in fitted if not isinstance(each, Unused)],
            [each for each in fitted if isinstance(each, Unused)],
        )

    @property
    def groups(self) -> Ints:
        widths = [1] + [column.width for column in self.columns]
        return np.repeat(np.arange(len(widths)), widths)

    @cached_property
    def few_rows(self) -> FewRows:
        return FewRows(self.columns)

    def encode(self, table: Table, rows: int) -> Features:
        """A column that `table` lacks, like a level never seen, adds nothing to its row."""
        if rows <= FEW:
            groups = self.groups
            few = self.few_rows.encode(table, rows)
            return Features(sparse.csr_array(tuple(few), shape=(rows, len(groups))), groups)
        ones = (
            np.ones(rows, np.float32),
            np.zeros(rows, np.int32),
            np.arange(rows + 1, dtype=np.int32),
        )
        blocks = [sparse.csr_array(ones, shape=(rows, 1))]
        for column in self.columns:
            shape = rows, column.width
            if (found := table.find(column.name)) is None:
                blocks.append(sparse.csr_array(shape, dtype=np.float32))
            else:
                at_rows, at_columns, values = column.encode(table, found)
                places = at_rows.astype(np.int32), at_columns
                blocks.append(sparse.csr_array((values.astype(np.float32), places), shape=shape))
        return Features(sparse.hstack(blocks, format="csr"), self.groups)

    def describe(self) -> dict[str, str]:
        columns: list[Encoder | Unused] = [*self.columns, *self.unused]
        return {column.name: column.describe() for column in columns}
