"""The Gittins index of a Beta-binomial arm (Gittins 1979; Agarwal and Chen 2016, 3.2.1)."""

import math

import numpy as np
from numpy.typing import ArrayLike

from frontlist.errors import InputError
from frontlist.explore.interval import checked_state
from frontlist.numerics.arrays import Floats
from frontlist.numerics.jit import kernel

DEEPEST = 10_000


def gittins_index(
    alpha: ArrayLike,
    gamma: ArrayLike,
    discount: float = 0.99,
    *,
    pulls: float = math.inf,
    depth: int = 200,
) -> Floats:
    """The charge per pull at which stopping and going on are worth the same.

    Args:
        alpha, gamma: Each arm's successes and pulls, with its prior's.
        discount: What a reward is worth if it comes one pull later.
        pulls: The most pulls that are left. If finite, it gives the finite-horizon index.
        depth: The pulls that are looked ahead. The arm is taken to learn nothing after them.

    >>> gittins_index([1], [2], 0.9).round(4)
    array([0.7029])
    """
    if not (0 <= discount <= 1 and pulls >= 1) or (discount == 1 and pulls == math.inf):
        raise InputError("pulls must be at least 1, and discount from 0 to 1 (below 1 if endless)")
    if not 1 <= depth <= DEEPEST:
        raise InputError(f"depth must be from 1 to {DEEPEST:,}, not {depth}")
    depth = int(min(depth, pulls))
    beyond = pulls - depth if discount == 1 else (1 - discount ** (pulls - depth)) / (1 - discount)
    return _indexes(*checked_state(alpha, gamma), float(discount), depth, float(beyond))


@kernel
def _indexes(alpha: Floats, gamma: Floats, discount: float, depth: int, beyond: float) -> Floats:
    """Backward induction gives the value at a charge and its slope, for Newton's method."""
    indexes = np.empty(len(alpha))
    values, pulls = np.empty(depth + 1), np.empty(depth + 1)
    for arm in range(len(alpha)):
        charge = alpha[arm] / gamma[arm]
        for _ in range(30):
            for wins in range(depth + 1):
                margin = (alpha[arm] + wins) / (gamma[arm] + depth) - charge
                values[wins], pulls[wins] = max(margin, 0) * beyond, (margin > 0) * beyond
            for done in range(depth - 1, -1, -1):
                unit = 1 / (gamma[arm] + done)
                for wins in range(done + 1):
                    p = (alpha[arm] + wins) * unit
                    value = p - charge + discount * (p * values[wins + 1] + (1 - p) * values[wins])
                    count = 1 + discount * (p * pulls[wins + 1] + (1 - p) * pulls[wins])
                    goes_on = value > 0 or done == 0
                    values[wins], pulls[wins] = value * goes_on, count * goes_on
            charge += values[0] / pulls[0]
            if values[0] / pulls[0] < 1e-7 * charge:
                break
        indexes[arm] = charge
    return indexes
