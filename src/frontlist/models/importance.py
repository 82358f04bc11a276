"""How much each feature column moves a score."""

from collections.abc import Callable

import numpy as np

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
) -> dict[str, float]:
    """The sd over pairs of the change in score when each column is left out, largest first."""
    if not encoder.columns:
        return {}
    matrix = features.matrix[:: features.matrix.shape[0] // SAMPLE + 1]
    whole, groups, sizes = (
        predict(Features(matrix, features.groups)),
        features.groups[matrix.indices],
        {},
    )
    for group, column in enumerate(encoder.columns, 1):
        without = matrix.copy()
        without.data[groups == group] = 0
        change = whole - predict(Features(without, features.groups))
        change -= change.mean(axis=0)
        sizes[column.name] = float(
            np.sqrt(max(((change @ moments) * change).sum(axis=1).mean(), 0))
        )
    return dict(sorted(sizes.items(), key=lambda pair: -pair[1]))
