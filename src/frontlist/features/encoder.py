"""All the feature columns of one table, as one sparse matrix."""

from collections.abc import Collection, Mapping
from functools import cached_property

import msgspec
import numpy as np
from scipy import sparse

from frontlist.data.encodings import Encoding
from frontlist.data.table import Table, plain
from frontlist.features.columns import Encoder, fit_column
from frontlist.features.entries import Bag, Unused
from frontlist.features.few_rows import FEW, FewRows
from frontlist.numerics.arrays import Bools, Ints
from frontlist.sampler.priors import Features


class TableEncoder(msgspec.Struct, frozen=True, dict=True):
    """An intercept, then a group of matrix columns for each table column."""

    columns: list[Encoder] = []
    unused: list[Unused] = []

    @classmethod
    def fit(
        cls,
        table: Table,
        categorical: Collection[str] = (),
        most_levels: int | None = None,
        encodings: Mapping[str, Encoding] | None = None,
    ) -> "TableEncoder":
        labels = set(map(plain, categorical))
        chosen = {plain(name): each for name, each in (encodings or {}).items()}
        fitted = []
        for name in table.frame.columns:
            encoding = chosen.get(plain(name), Encoding())
            if most_levels and not (encoding.svd or encoding.projection):
                encoding = msgspec.structs.replace(encoding, most=min(encoding.most, most_levels))
            fitted.append(fit_column(table, name, plain(name) in labels, encoding))
        return cls(
            [each for each in fitted if not isinstance(each, Unused)],
            [each for each in fitted if isinstance(each, Unused)],
        )

    @property
    def groups(self) -> Ints:
        widths = [1] + [column.width for column in self.columns]
        return np.repeat(np.arange(len(widths)), widths)

    @property
    def bags(self) -> Bools:
        """Which matrix columns stand for words, members and levels."""
        return np.array([False, *(isinstance(each, Bag) for each in self.columns)])[self.groups]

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
                blocks.append(column.encode(table, found).matrix(*shape))
        return Features(sparse.hstack(blocks, format="csr"), self.groups)

    def count(self, table: Table, rows: int) -> sparse.csr_array:
        """How often each word, member and level occurs in each row. Numbers are left out."""
        blocks = [sparse.csr_array((rows, 0), dtype=np.float32)]
        for column in self.columns:
            if isinstance(column, Bag):
                shape = rows, column.width
                if found := table.find(column.name):
                    blocks.append(column.count(table, found).matrix(*shape))
                else:
                    blocks.append(sparse.csr_array(shape, dtype=np.float32))
        return sparse.hstack(blocks, format="csr")

    def describe(self) -> dict[str, str]:
        columns: list[Encoder | Unused] = [*self.columns, *self.unused]
        return {column.name: column.describe() for column in columns}
