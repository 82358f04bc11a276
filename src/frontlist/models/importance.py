"""How much each feature column moves a score."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np
from scipy import sparse

from frontlist.features.encoder import TableEncoder
from frontlist.numerics.arrays import Floats
from frontlist.sampler.priors import Features

SAMPLE = 2000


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
