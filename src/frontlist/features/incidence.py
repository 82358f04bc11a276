"""Who rated what, as features (Agarwal and Chen 2016, section 2.2.3)."""

import numpy as np
from scipy import sparse

from frontlist.numerics.arrays import Floats, Ints
from frontlist.numerics.team import UNDIVIDED, Partitioning, Team

DIRECTIONS, SPARE_DIRECTIONS, ROUNDS = 32, 10, 4


def incidence_features(
    own: Ints, other: Ints, seed: int, spread: Partitioning = UNDIVIDED
) -> Floats:
    """Each entity's centred log count, and the leading directions of whom it met.

    Choosing to rate something reveals taste, whatever the rating. In a click log the same
    features would leak the response, because the site shows more of what was clicked.
    """
    from sklearn.utils.extmath import randomized_svd

    rows, events = spread
    shape = int(events.max(own.max(initial=-1))) + 1, int(rows.max(other.max(initial=-1))) + 1
    counts = events.sum(np.bincount(own, minlength=shape[0])).astype(np.float32)
    incidence = sparse.csr_array((counts[own] ** -0.5, (own, other)), shape)
    count = rows.sum(shape[0])
    directions = min(DIRECTIONS, count, events.sum(shape[1]))
    if spread.everyone.size == 1:
        left, strengths, _ = randomized_svd(incidence, directions, n_iter=ROUNDS, random_state=seed)
        leading = left * strengths
    elif rows.size > 1:
        leading = incidence @ _shared_directions(incidence, directions, seed, rows)[0]
    else:
        leading = np.multiply(*_shared_directions(incidence.T, directions, seed, events))
    features = np.column_stack([leading, np.log(counts)])
    features -= rows.sum(features.sum(axis=0)) / count
    for columns in features[:, :-1], features[:, -1:]:
        variance = rows.sum((columns**2).sum()) / (count * columns.shape[1])
        columns /= max(float(np.sqrt(variance)), 1e-3)
    return features


def _shared_directions(
    part: sparse.sparray, count: int, seed: int, team: Team
) -> tuple[Floats, Floats]:
    """The leading right singular vectors and values of the members' parts, one below another."""
    shape = part.shape[1], count + SPARE_DIRECTIONS
    image = np.random.default_rng(seed).standard_normal(shape, np.float32)
    for _ in range(ROUNDS + 1):
        basis = np.linalg.qr(image)[0]
        image = team.sum(part.T @ (part @ basis))

    def leading(_: object) -> tuple[Floats, Floats]:
        squares, turn = np.linalg.eigh(basis.T @ image)
        return basis @ turn[:, ::-1][:, :count], np.sqrt(abs(squares[::-1][:count]))

    # Unlike processors could give a direction opposite signs, so one member chooses.
    return team.decide(None, leading)
