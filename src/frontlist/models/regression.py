"""A fitted regression on a table's feature columns."""

import msgspec
import numpy as np
from scipy import sparse

from frontlist.data.table import Table
from frontlist.features.encoder import TableEncoder
from frontlist.features.few_rows import FEW
from frontlist.models.roster import Array
from frontlist.numerics.arrays import Floats
from frontlist.numerics.team import ALONE, Team
from frontlist.sampler.priors import Features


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
