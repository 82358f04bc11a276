"""`implicit`'s ALS and EASE on the untimed logs: tuned on the tuning split, then tested once.

python -m benchmarks.untimed_peers [LOG ...]
"""

import sys

import numpy as np
from scipy import linalg

from benchmarks.common import header
from benchmarks.saves import LOGS, tasks
from benchmarks.saves_peers import als, tune


def ease(task, every, epochs, penalty):
    """Steck's (2019) model, exactly, through the users' Gram matrix, which is the smaller one."""
    chosen = task.train
    gram = (chosen @ chosen.T).toarray()
    gram[np.diag_indices_from(gram)] += penalty
    solved = chosen.T @ linalg.inv(gram, overwrite_a=True)
    leverages = np.asarray(chosen.T.multiply(solved).sum(axis=1))
    yield 1, task.ndcg(lambda users: -solved[:, users].T / (1 - leverages), every)
