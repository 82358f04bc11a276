"""Which segment a user is in: read from columns, or learned (Agarwal and Chen 2016, 6.5.3)."""

import hashlib
from collections.abc import Collection

import msgspec
import numpy as np

from frontlist.data.cells import as_text
from frontlist.data.ids import IdColumn
from frontlist.data.table import Table
from frontlist.errors import InputError
from frontlist.features.encoder import TableEncoder
from frontlist.models.regression import Regression
from frontlist.models.vocabulary import Array
from frontlist.numerics.arrays import Floats, Ints
from frontlist.online.segments import NO_LABEL

MOST_CATEGORIES, RIDGE = 50, 10.0


class Tree(msgspec.Struct, frozen=True):
    """Users' features give their tastes for the categories, and nested k-means groups those."""

    tastes: Regression
    centres: list[Array]
    """For each level, the centres of the children of each segment of the level above."""

    def segments(self, table: Table, rows: int) -> Ints:
        """Each row's segment at each level, numbered from 0."""
        tastes, nodes = (
            self.tastes.predict(table, rows),
            np.zeros((len(self.centres) + 1, rows), int),
        )
        for depth, centres in enumerate(self.centres):
            for parent in np.unique(nodes[depth]):
                inside, children = nodes[depth] == parent, centres[parent]
                closeness = tastes[inside] @ children.T - (children**2).sum(axis=1) / 2
                nodes[depth + 1, inside] = parent * len(children) + closeness.argmax(axis=1)
        return nodes[1:].T


class Segments(msgspec.Struct, frozen=True):
    """A hierarchy: first the columns, coarse to fine, and then the levels of the tree."""

    columns: list[str] = []
    tree: Tree | None = None

    @property
    def depth(self) -> int:
        return len(self.columns) + (len(self.tree.centres) if self.tree else 0)

    def labels(self, table: Table, rows: int, of_users: bool = True) -> Ints:
        """A label for each row and level, or `NO_LABEL` where the table does not say."""
        labels = np.full((rows, self.depth), NO_LABEL, np.int64)
        for depth, name in enumerate(self.columns):
            if column := table.find(name):
                texts = IdColumn.of(as_text(table, column).str.strip_chars().replace("", None))
                labels[:, depth] = np.array([*map(_label, texts.names), NO_LABEL])[texts.codes]
        if self.tree and of_users and table.frame.width:
            described = np.any([cells.is_not_null().to_numpy() for cells in table.frame], axis=0)
            labels[described, len(self.columns) :] = self.tree.segments(table, rows)[described] + 1
        return labels


def _label(text: str) -> int:
    """A hash, so that a segment that is first met while serving needs no table of names."""
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=7).digest()) + 1


def learn_tree(
    table: Table,
    categorical: Collection[str],
    rows: Ints,
    categories: Ints,
    clicks: Floats,
    expected: Floats,
    branches: int,
    depth: int,
    seed: int,
) -> Tree:
    """Each event has a row in `table`, an item category, and the clicks that its item explains."""
    from sklearn.linear_model import PoissonRegressor

    encoder = TableEncoder.fit(table, categorical)
    if not encoder.columns:
        raise InputError("learned_segments needs user features. Give --users or --user-features")
    features, sizes = encoder.encode(table, len(table)), np.bincount(categories, expected)
    largest = np.argsort(-sizes, kind="stable")[: min(MOST_CATEGORIES, np.count_nonzero(sizes))]
    coefficients = np.zeros((len(features.groups), len(largest)))
    for place, category in enumerate(largest):
        inside = categories == category
        got, due = (
            np.bincount(rows[inside], each[inside], len(table)) for each in (clicks, expected)
        )
        if got.any():
            met = due > 0
            regression = PoissonRegressor(alpha=RIDGE / due.sum(), max_iter=300)
            regression.fit(features.matrix[met].astype(float), got[met] / due[met], due[met])
            coefficients[:, place] = regression.coef_
    # Clicking more on everything changes no ranking, and a small category matters little.
    shares = sizes[largest] / sizes[largest].sum()
    coefficients = (coefficients - (coefficients @ shares)[:, None]) * np.sqrt(shares)
    tree = Tree(Regression.of(encoder, features, coefficients), [])

    tastes, weights = tree.tastes.apply(features), np.bincount(rows, expected, len(table))
    parents = np.zeros(len(table), int)
    for level in range(depth):
        groups = ((parents == parent) & (weights > 0) for parent in range(branches**level))
        tree.centres.append(
            np.array([_centres(tastes[g], weights[g], branches, seed) for g in groups])
        )
        parents = tree.segments(table, len(table))[:, -1]
    return tree


def _centres(tastes: Floats, weights: Floats, count: int, seed: int) -> Floats:
    from sklearn.cluster import KMeans
    from threadpoolctl import threadpool_limits

    distinct, places = np.unique(tastes, axis=0, return_inverse=True)
    if len(distinct) <= count:
        return np.resize(distinct, (count, tastes.shape[1]))
    with threadpool_limits(1):  # The order of its sums would otherwise depend on the threads.
        means = KMeans(count, n_init=4, random_state=seed % 2**32)
        return means.fit(distinct, sample_weight=np.bincount(places, weights)).cluster_centers_
