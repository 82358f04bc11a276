"""The default fit on positive-only logs without times, beside `implicit`'s tuned ALS.

python -m benchmarks.untimed [LOG ...]
"""

import sys
import time

from implicit.als import AlternatingLeastSquares
from scipy import sparse

import frontlist as fl
from benchmarks.common import header, row
from benchmarks.saves import LOGS, tasks
from benchmarks.saves_frontlist import ndcg

# Factors, penalty, alpha and iterations, as `untimed_peers` and `saves_peers` chose them.
TUNED = {
    "lastfm": (192, 80, 20, 15),
    "ml-100k": (64, 40, 6, 15),
    "shop": (384, 40, 10, 15),
    "citeulike": (512, 200, 200, 12),
}


def main(names):
    fl.RLFM().fit(tasks(name="ml-100k")[0].log())  # compiles the kernels
    header("Log", "nDCG@10", "ALS's", "Ratio", "CPU seconds", "ALS's", "Ratio")
    for name in names:
        _, task = tasks(name=name)
        factors, penalty, alpha, iterations = TUNED[name]
        peer = AlternatingLeastSquares(
            factors, penalty, alpha, iterations=iterations, random_state=0, num_threads=1
        )
        log, matrix, started = task.log(), sparse.csr_matrix(task.train), time.process_time()
        model = fl.RLFM(threads=1).fit(log)
        between = time.process_time()
        peer.fit(matrix, show_progress=False)
        times = between - started, time.process_time() - between
        ours = ndcg(model, task)
        theirs = task.ndcg(lambda users, peer=peer: peer.user_factors[users] @ peer.item_factors.T)
        row(
            name, f"{ours:.4f}", f"{theirs:.4f}", f"{ours / theirs:.3f}",
            *(f"{each:.2f}" for each in (*times, times[0] / times[1])),
        )  # fmt: skip


if __name__ == "__main__":
    main(sys.argv[1:] or LOGS)
