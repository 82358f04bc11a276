"""RLFM's scores, and their variances, as products of a users matrix and an items matrix."""

import numpy as np

from frontlist.models.base import Separable
from frontlist.numerics.arrays import Floats, Ints
from frontlist.online.beliefs import Beliefs

LARGEST_CLICK_RANK = 32  # The variances take rank² columns.


def separable_starts(
    users: Beliefs, visitors: Ints, items: Beliefs, pool: Ints, offset: float, clicks: bool
) -> Separable | None:
    """For beliefs that have learned nothing online."""
    left, right = users.start_means[visitors], items.start_means[pool]
    left[:, 0] += offset
    scores, size = Separable.of_blocks(left, right), left.shape[1]
    if not clicks:
        return scores
    if size > LARGEST_CLICK_RANK + 1:
        return None
    # f'S_j f + tr(S_i[uu]·S_j[vv]) + g'S_i g, with each matrix as its packed triangle.
    rows, columns = np.tril_indices(size)
    left[:, 0] = right[:, 0] = 1
    of_users, twice = _covariances(users, visitors), np.tile(1 + (rows != columns), 2)
    squares = left[:, rows] * left[:, columns] + of_users * (columns > 0)
    of_items = np.hstack([_covariances(items, pool), right[:, rows] * right[:, columns]])
    return scores._replace(
        variances=(np.hstack([squares, of_users]) * twice.astype("f4"), of_items)
    )


def _covariances(beliefs: Beliefs, rows: Ints) -> Floats:
    packed = beliefs.spreads[rows, None] * beliefs.newcomer_covariance.astype(np.float32)
    fitted = rows < len(beliefs.fitted_covariances)
    packed[fitted] = beliefs.fitted_covariances[rows[fitted]]
    return packed
