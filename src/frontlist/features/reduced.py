"""A wide column in fewer dimensions (Agarwal and Chen 2016, section 2.1.2)."""

import numpy as np
from scipy import sparse

from frontlist.data.encodings import Encoding
from frontlist.data.table import Table
from frontlist.features.entries import Column, Entries
from frontlist.features.labels import Category, Hierarchy, Tags
from frontlist.features.numbers import Vector
from frontlist.features.text import Text
from frontlist.numerics.arrays import Floats
from frontlist.numerics.stored import Array

Wide = Category | Tags | Hierarchy | Text | Vector


class Reduced(Column, frozen=True, tag="reduced"):
    wide: Wide
    method: str
    directions: Array

    @classmethod
    def fit(cls, wide: Wide, table: Table, encoding: Encoding) -> "Reduced":
        matrix = wide.encode(table, wide.name).matrix(len(table), wide.width)
        if encoding.svd:
            method, directions = "SVD", leading_directions(matrix, encoding.svd)
        else:
            method, shape = "random projection", (wide.width, encoding.projection)
            directions = np.random.default_rng(0).standard_normal(shape, np.float32)
        length = float(np.linalg.norm(matrix @ directions)) / len(table) ** 0.5
        return cls(wide.name, wide, method, directions / (length or 1))

    @property
    def width(self) -> int:
        return self.directions.shape[1]

    def describe(self) -> str:
        return f"{self.wide.describe()}, reduced to {self.width:,} by {self.method}"

    def encode(self, table: Table, column: str) -> Entries:
        matrix = self.wide.encode(table, column).matrix(len(table), self.wide.width)
        rows = np.flatnonzero(np.diff(matrix.indptr))
        return Entries.of_dense(rows, matrix[rows] @ self.directions)


def leading_directions(matrix: sparse.csr_array, most: int) -> Floats:
    """Right singular vectors, as columns."""
    from sklearn.utils.extmath import randomized_svd

    _, _, right = randomized_svd(matrix, min(most, *matrix.shape), random_state=0)
    return np.ascontiguousarray(right.T, np.float32)
