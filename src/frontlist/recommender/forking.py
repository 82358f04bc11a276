"""A server that loads a recommender and then forks must not explore alike in every child."""

import os
import threading
from typing import Any
from weakref import WeakSet

import numpy as np

RECOMMENDERS: WeakSet[Any] = WeakSet()
_forks = [0]


def _count_fork() -> None:
    _forks[0] += 1


def _part_streams() -> None:
    """A child's seed follows from its parent's and from which child it is, so a run repeats."""
    for each in RECOMMENDERS:
        each.seed = int(np.random.default_rng([each.seed, _forks[0]]).integers(2**63))
        each.lock = threading.RLock()  # Another thread may have held it.


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_count_fork, after_in_child=_part_streams)
