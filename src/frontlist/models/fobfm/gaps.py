"""What a missing feature means: the average effect of its column, and more doubt."""

import numpy as np
from scipy import sparse

from frontlist.models.fobfm.design import SideFeatures
from frontlist.models.fobfm.parameters import Side
from frontlist.numerics.arrays import Floats


class Gaps:
    """`sample` holds some of the rows that the side was fitted on."""

    def __init__(self, design: SideFeatures, sample: sparse.csr_array) -> None:
        self._design, self._sample, groups = design, sample.astype(np.float64), design.groups
        width, count = len(groups), groups[-1] + 1
        self.mean = self._sample.sum(axis=0) / sample.shape[0]
        self._can_be_missed = ~design.is_sparse[:count]

        # Where the fit met gaps they had no effect, and it allowed for that.
        cells = sample.tocoo()
        present = np.unique(cells.row.astype(np.int64) * count + groups[cells.col]) % count
        is_whole = (np.bincount(present, minlength=count) == sample.shape[0]) & self._can_be_missed
        filled = np.flatnonzero(is_whole[groups])
        rows = np.concatenate([np.arange(width), np.zeros_like(filled), width + groups[filled]])
        columns = np.concatenate([np.arange(width), filled, filled])
        values = np.concatenate([np.ones(width), self.mean[filled], -self.mean[filled]])
        self.filling = sparse.csr_array((values, (rows, columns)), (width + count, width))
        """Turns coefficients of the features into those of the features and the groups' marks."""

    def variances(self, coefficients: Floats) -> tuple[Floats, Floats]:
        """The variance of each column's scores, and each group's share in their sum."""
        variances, groups = (self._sample @ coefficients).var(axis=0), self._design.groups
        spread = self._sample.power(2).sum(axis=0) / self._sample.shape[0] - self.mean**2
        parts = np.bincount(groups, np.maximum(spread, 0) * (coefficients**2).sum(axis=1))
        return variances, self._can_be_missed * parts / (parts.sum() or 1)

    def side(self, effects: Floats, spread: float, shares: Floats, basis: Floats) -> Side:
        """A row's spread is `spread`, plus the shares of the groups that it lacks."""
        design = self._design
        spreads = np.concatenate([np.zeros(len(design.groups)), -shares])
        spreads[0] = spread + shares.sum()
        loadings = np.column_stack([self.filling @ effects, spreads, self.filling @ basis])
        latest = design.latest()
        return Side(
            design.encoder,
            design.groups,
            latest.indptr.astype(np.int64),
            latest.indices.astype(np.int32),
            latest.data,
            np.ascontiguousarray(loadings),
        )
