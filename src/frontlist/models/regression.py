"""A fitted regression on a table's feature columns."""

from collections.abc import Callable
from itertools import pairwise

import msgspec
import numpy as np
from scipy import sparse

from frontlist.data.table import Table
from frontlist.features.encoder import TableEncoder
from frontlist.features.few_rows import FEW
from frontlist.models.vocabulary import Array
from frontlist.numerics.arrays import Floats
from frontlist.numerics.team import ALONE, Team
from frontlist.sampler.priors import Features

SAMPLE = 2000


class Regression(msgspec.Struct, frozen=True):
    encoder: TableEncoder
    coefficients: Array
    fallbacks: Array
    """For each table column, the effect of a missing value or of a level never seen."""

    @classmethod
    def of(
        cls, encoder: TableEncoder, training: Features, coefficients: Floats, team: Team = ALONE
    ) -> "Regression":
        """Where the fit met gaps they had no effect. Elsewhere a gap gets the average effect."""
        rows = team.sum(training.matrix.shape[0])
        totals = team.sum(training.matrix.sum(axis=0, dtype=np.float64))
        fallbacks = _membership(training).T @ (totals[:, None] * coefficients / rows)
        fallbacks[team.sum(_present(training).count_nonzero(axis=0)) < rows] = 0
        return cls(encoder, coefficients.astype(np.float32), fallbacks.astype(np.float32))

    def predict(self, table: Table, rows: int) -> Floats:
        return self.apply(self.encoder.encode(table, rows))

    def apply(self, features: Features) -> Floats:
        return features.matrix @ self.coefficients + sum_over_gaps(features, self.fallbacks)


def sum_over_gaps(features: Features, per_group: Floats) -> Floats:
    """For each row, the sum of `per_group` over the groups in which it has no entry."""
    matrix = features.matrix
    if (rows := matrix.shape[0]) <= FEW:
        gaps = np.ones((rows, len(per_group)), per_group.dtype)
        gaps[np.arange(rows).repeat(np.diff(matrix.indptr)), features.groups[matrix.indices]] = 0
        return gaps @ per_group
    return per_group.sum(axis=0) - _present(features) @ per_group


def _membership(features: Features) -> sparse.csr_array:
    columns = np.arange(len(features.groups))
    return sparse.csr_array((np.ones(len(columns)), (columns, features.groups)))


def _present(features: Features) -> sparse.csr_array:
    """1 where a row has any entry in a group."""
    matrix, groups = features.matrix, features.groups.astype(np.int32)
    layout = np.ones(matrix.nnz, np.float32), groups[matrix.indices], matrix.indptr.copy()
    present = sparse.csr_array(layout, shape=(matrix.shape[0], groups[-1] + 1))
    present.sum_duplicates()
    present.data[:] = 1
    return present


def partner_moments(blocks: Floats) -> Floats:
    """`E[ff']` over the other side's blocks, with `f = [1, factors]`."""
    design = blocks[:: len(blocks) // (10 * SAMPLE) + 1].astype(np.float64)
    design[:, 0] = 1
    return design.T @ design / len(design)


def importance(
    encoder: TableEncoder,
    features: Features,
    predict: Callable[[Features], Floats],
    moments: Floats,
    is_additive: bool = True,
) -> dict[str, float]:
    """The sd over pairs of the change in score when each column is left out, largest first."""
    if not encoder.columns:
        return {}
    sample, groups = features.matrix[:: features.matrix.shape[0] // SAMPLE + 1], features.groups
    cells, whole, sizes = sample.tocsc().tocoo(), predict(Features(sample, groups)), {}
    bounds = groups[cells.col].searchsorted(np.arange(1, len(encoder.columns) + 2))
    for column, (first, end) in zip(encoder.columns, pairwise(bounds), strict=True):
        # Where effects add up, a column alone varies as its absence does, and costs far less.
        kept = slice(first, end) if is_additive else np.r_[:first, end : cells.nnz]
        part = sparse.csr_array((cells.data[kept], (cells.row[kept], cells.col[kept])), cells.shape)
        change = predict(Features(part, groups)) - (0 if is_additive else whole)
        change -= change.mean(axis=0)
        sizes[column.name] = float(
            np.sqrt(max(((change @ moments) * change).sum() / len(change), 0))
        )
    return dict(sorted(sizes.items(), key=lambda pair: -pair[1]))
