"""Regression trees as plain arrays, so that a model file outlives scikit-learn's own format."""

from typing import Any

import msgspec
import numpy as np
from scipy import sparse

from frontlist.numerics.arrays import Floats, Ints
from frontlist.numerics.jit import kernel
from frontlist.numerics.stored import Array


class Trees(msgspec.Struct, frozen=True, tag="trees"):
    """The prediction is `start` plus the values of the leaf that a row reaches in each tree."""

    start: Array
    roots: Array
    columns: Array
    """For each node, the column that it tests, or a negative number for a leaf."""
    thresholds: Array
    children: Array
    values: Array

    def __post_init__(self) -> None:
        # Kernels do not check bounds, so a file must not get to disagree with itself.
        count, inner = len(self.columns), np.flatnonzero(self.columns >= 0)
        shapes = self.thresholds.shape, self.children.shape, self.values.shape
        if (
            shapes != ((count,), (count, 2), (count, len(self.start)))
            or not ((inner[:, None] < self.children[inner]) & (self.children[inner] < count)).all()
            or not ((self.roots >= 0) & (self.roots < count)).all()
        ):
            raise ValueError("the nodes do not form trees")

    @classmethod
    def of(cls, fitted: Any, targets: int) -> "Trees | None":
        """From a forest, or boosted trees for each target. Any other regressor gives `None`."""
        from sklearn import ensemble

        parts, unit = getattr(fitted, "estimators_", [None]), np.eye(targets)
        if type(fitted) in (ensemble.RandomForestRegressor, ensemble.ExtraTreesRegressor):
            start, weighted = np.zeros(targets), [(each.tree_, unit / len(parts)) for each in parts]
        elif type(parts[0]) is ensemble.GradientBoostingRegressor and parts[0].init is None:
            start = np.array([part.init_.constant_.item() for part in parts])
            weighted = [
                (each.tree_, part.learning_rate * unit[[target]])
                for target, part in enumerate(parts)
                for each in part.estimators_[:, 0]
            ]
        else:
            return None
        trees = [tree for tree, _ in weighted]
        roots = np.cumsum([0, *(tree.node_count for tree in trees[:-1])])
        children = (np.column_stack([tree.children_left, tree.children_right]) for tree in trees)
        return cls(
            start,
            roots,
            np.concatenate([tree.feature for tree in trees]).astype(np.int32),
            np.concatenate([tree.threshold for tree in trees]),
            np.concatenate(list(map(np.add, children, roots))).astype(np.int32),
            np.concatenate([tree.value[..., 0] @ mix for tree, mix in weighted], dtype=np.float32),
        )

    def predict(self, matrix: sparse.csr_array) -> Floats:
        sums = np.tile(self.start, (matrix.shape[0], 1))
        row = np.zeros(max(matrix.shape[1], self.columns.max() + 1), np.float32)
        rows = matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32), matrix.data
        nodes = self.roots, self.columns, self.thresholds, self.children, self.values
        _add_leaves(*rows, *nodes, row, sums)
        return sums


@kernel
def _add_leaves(
    starts: Ints,
    filled: Ints,
    entries: Floats,
    roots: Ints,
    columns: Ints,
    thresholds: Floats,
    children: Ints,
    values: Floats,
    row: Floats,
    sums: Floats,
) -> None:
    for number in range(len(sums)):
        for n in range(starts[number], starts[number + 1]):
            row[filled[n]] = entries[n]
        for node in roots:
            while columns[node] >= 0:
                node = children[node, int(row[columns[node]] > thresholds[node])]
            for target in range(sums.shape[1]):
                sums[number, target] += values[node, target]
        for n in range(starts[number], starts[number + 1]):
            row[filled[n]] = 0
