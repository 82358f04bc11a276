"""Matching a user's content profile against an item's words (Agarwal and Chen 2016, 2.3.1)."""

from typing import Self

import numpy as np
from msgspec.structs import replace
from scipy import sparse

from frontlist.data.table import Table
from frontlist.features.encoder import TableEncoder
from frontlist.features.profiles import unit_rows
from frontlist.models.base import Separable
from frontlist.models.scored.rows import DenseRows, SparseRows
from frontlist.models.scored.scorer import Scorer
from frontlist.numerics.arrays import Array, Bools, Floats, Ints

SATURATION, LENGTH_SHARE = 1.2, 0.75  # BM25's usual k₁ and b


class Matching(Scorer, tag="matching"):
    measure: str
    encoder: TableEncoder
    word_weights: Array
    """For BM25 each word's IDF, and for the language model its pseudo-count."""
    mean_length: float
    profiles: SparseRows
    words: SparseRows
    offsets: DenseRows

    def score(self, users: Ints, items: Ints) -> Floats:
        shared, _ = self.profiles.meet(self.words, users, items)
        sizes = self.profiles.sizes(users)
        if self.measure == "jaccard":
            return shared / np.maximum(sizes + self.words.sizes(items) - shared, 1)
        return shared + self.offsets.get(items)[:, 0] * (sizes > 0)

    def put_items(self, rows: Ints, features: Table) -> None:
        self.put_documents(rows, documents(self.measure, self.encoder, features, len(rows)))

    def put_documents(self, rows: Ints, matrix: sparse.csr_array) -> None:
        matrix, lengths = matrix.copy(), matrix.sum(axis=1)
        if self.measure == "jaccard":
            matrix.data[:] = 1
        elif self.measure == "bm25":
            relative = np.repeat(lengths / self.mean_length, np.diff(matrix.indptr))
            halfway = SATURATION * (1 - LENGTH_SHARE + LENGTH_SHARE * relative)
            saturated = matrix.data * (SATURATION + 1) / (matrix.data + halfway)
            matrix.data = self.word_weights[matrix.indices] * saturated
        elif self.measure == "language-model":
            matrix.data = np.log1p(matrix.data / self.word_weights[matrix.indices])
            self.offsets.put(rows, -np.log1p(lengths / self.word_weights.sum())[:, None])
        self.words.put(rows, matrix)

    def keeping_users(self, kept: Bools) -> Self:
        return replace(self, profiles=self.profiles.keeping(kept))

    def reset_users(self, rows: Ints) -> None:
        self.profiles.clear(rows)

    def separable(self, users: Ints, items: Ints) -> Separable | None:
        if self.measure == "jaccard":
            return None
        words = self.profiles.get(users), self.words.get(items)
        return Separable(self.profiles.sizes(users)[:, None] > 0, self.offsets.get(items), words)


def documents(measure: str, encoder: TableEncoder, features: Table, rows: int) -> sparse.csr_array:
    """The cosine uses every feature as it is encoded. The other measures count words."""
    if measure == "cosine":
        return unit_rows(encoder.encode(features, rows).matrix[:, 1:])
    return encoder.count(features, rows)
