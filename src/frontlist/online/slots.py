"""Positions on the page, grouped into the slots whose effects are learned."""

import numpy as np

from frontlist.numerics.arrays import Floats, Ints

# The first ten positions stand alone. Later ones differ little and are seen less.
FIRST_POSITIONS = np.array([*range(1, 12), 15, 21, 31, 51])
SLOTS = len(FIRST_POSITIONS)


def slots_of(positions: Floats) -> Ints:
    """
    >>> slots_of(np.array([1, 2, 10, 11, 14, 500])).tolist()
    [0, 1, 9, 10, 10, 14]
    """
    return FIRST_POSITIONS.searchsorted(positions, "right") - 1
