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


ALS_STARTS = {
    "lastfm": {"factors": 128, "alpha": 20, "regularization": 80},
    "ml-100k": {"factors": 64, "alpha": 6, "regularization": 40},
    "shop": {"factors": 256, "alpha": 10, "regularization": 40},
}
EASE_PENALTIES = {"citeulike": (10, 30, 100)}


def main(names):
    """`saves_peers` tunes ALS on citeulike."""
    header("Peer", "Split", "Settings", "Epochs", "nDCG@10", "CPU seconds")
    for name in names:
        if start := ALS_STARTS.get(name):
            steps = [[{key: start[key] * 2 // 3}, {key: start[key] * 3 // 2}] for key in start]
            tune(f"ALS, {name}", als, tasks(name=name), [15], start, *steps)
        first, *rest = ({"penalty": n} for n in EASE_PENALTIES.get(name, (70, 150, 300, 600)))
        tune(f"EASE, {name}", ease, tasks(name=name), [1], first, rest)


if __name__ == "__main__":
    main(sys.argv[1:] or LOGS)
