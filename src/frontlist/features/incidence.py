"""Who rated what, as features (Agarwal and Chen 2016, section 2.2.3)."""

import numpy as np
from scipy import sparse

from frontlist.numerics.arrays import Floats, Ints

DIRECTIONS = 32


def incidence_features(own: Ints, other: Ints, seed: int) -> Floats:
    """Each entity's centred log count, and the leading directions of whom it met.

    Choosing to rate something reveals taste, whatever the rating. In a click log the same
    features would leak the response, because the site shows more of what was clicked.
    """
    from sklearn.utils.extmath import randomized_svd

    counts = np.bincount(own).astype(np.float32)
    incidence = sparse.csr_array((counts[own] ** -0.5, (own, other)))
    directions = min(DIRECTIONS, *incidence.shape)
    left, strengths, _ = randomized_svd(incidence, directions, n_iter=4, random_state=seed)
    features = np.column_stack([left * strengths, np.log(counts)])
    features -= features.mean(axis=0)
    for columns in features[:, :-1], features[:, -1:]:
        columns /= max(float(columns.std()), 1e-3)
    return features
