"""All the feature columns of one table, as one sparse matrix."""

from collections.abc import Collection, Mapping
from functools import cached_property

import msgspec
import numpy as np
from scipy import sparse

from frontlist.data.encodings import Encoding
from frontlist.data.stories import VARIANT_OF
from frontlist.data.table import Table, plain
from frontlist.features.columns import Encoder, fit_column
from frontlist.features.entries import Bag, Entries, Unused
from frontlist.features.few_rows import FEW, FewRows
from frontlist.features.reduced import Topics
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
        fitted: list[Encoder | Unused] = []
        for name in table.frame.columns:
            if plain(name) == plain(VARIANT_OF):
                fitted.append(Unused(name, "it groups the versions of a story"))
                continue
            encoding = chosen.get(plain(name), Encoding())
            if most_levels and not (encoding.svd or encoding.projection or encoding.topics):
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
        groups = self.groups
        # `FewRows` goes by the table's columns, and topics may draw on several.
        if rows <= FEW and not any(isinstance(each, Topics) for each in self.columns):
            few = self.few_rows.encode(table, rows)
            return Features(sparse.csr_array(tuple(few), shape=(rows, len(groups))), groups)
        each_row = np.arange(rows, dtype=np.int32)
        ones = Entries(each_row, np.zeros_like(each_row), np.ones(rows, np.float32))
        parts = [(ones, 1), *((each.read(table, rows), each.width) for each in self.columns)]
        return Features(Entries.side_by_side(parts).matrix(rows, len(groups)), groups)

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
