"""Table 8.2 of Agarwal and Chen (2016): ways to fit clicks, alone and in partitions.

The arguments are methods, each with its numbers of partitions if not all: `sgd ars:1,5`.
`pilot` compares lengths of chain, within the training rows.
"""

import itertools
import sys
import time
import warnings

import polars as pl

import frontlist as fl
from benchmarks.common import data_folder, header, movielens, row
from frontlist.metrics import auc
from frontlist.models.registry import create

RESPONSES = {"Rating = 1": pl.col("response") == 1, "Rating ≤ 3": pl.col("response") <= 3}
SWEEPS = {"variational": 200, "ars": 100, "arsid": 100}
PARTITIONS, RUNS = (1, 2, 5, 15), 4
BOOK = {
    ("sgd", 1): (0.8090, 0.7413),
    ("variational", 1): (0.8138, 0.7576),
    ("variational", 2): (0.7614, 0.7599),
    ("variational", 5): (0.7191, 0.7538),
    ("variational", 15): (0.6584, 0.7421),
    ("ars", 1): (0.8195, 0.7563),
    ("ars", 2): (0.8194, 0.7622),
    ("ars", 5): (0.7971, 0.7597),
    ("ars", 15): (0.7775, 0.7493),
}


def validation(response):
    """The training rows, split by time at 75% as the whole log is."""
    folder = data_folder("ml-1m")
    log = pl.read_parquet(folder / "train.parquet").sort("time", maintain_order=True)
    log, cut = log.with_columns(response.cast(pl.Int8)).drop("time"), len(log) * 3 // 4
    return fl.read(log[:cut], folder / "users.parquet", folder / "items.parquet"), log[cut:]


def measure(model, data, test):
    """The AUC, the mean prediction over the observed rate, and the fit's CPU seconds."""
    start = time.process_time()
    model.fit(data)
    seconds = time.process_time() - start
    responses, means = model.predict(test)["response", "mean"].to_numpy().T
    return auc(responses, means), means.mean() / responses.mean(), seconds


def tuned_sgd(response):
    split = validation(response)
    grid = itertools.product((1.5, 5, 15, 45), (0.0003, 0.001, 0.003, 0.01))
    models = [create("sgd", {"strength": strength, "step": step}) for strength, step in grid]
    best = max(models, key=lambda model: measure(model, *split)[0])
    print(f"sgd: strength {best.strength:g}, step {best.step:g}", file=sys.stderr)
    return best


def pilot():
    header("Method", "Sweeps", *RESPONSES)
    splits = [validation(response) for response in RESPONSES.values()]
    for method, lengths in {"variational": (100, 400), "ars": (40, 100)}.items():
        for sweeps in lengths:
            model = fl.RLFM(method=method, sweeps=sweeps, threads=1)
            row(method, sweeps, *(f"{measure(model, *split)[0]:.4f}" for split in splits))


def table(choices):
    columns = [each for name in RESPONSES for each in (name, "Book", "Mean / observed", "CPU s")]
    header("Method", "Partitions", *columns)
    splits = [movielens("ml-1m", response=response) for response in RESPONSES.values()]
    for method, _, listed in (choice.partition(":") for choice in choices):
        counts = PARTITIONS if method in SWEEPS else [1]
        for count in map(int, listed.split(",")) if listed else counts:
            cells, printed = [], BOOK.get((method, count))
            for place, response in enumerate(RESPONSES.values()):
                if method == "sgd":
                    model = tuned_sgd(response)
                else:
                    division = {"partitions": count, "runs": RUNS} if count > 1 else {}
                    model = fl.RLFM(method=method, sweeps=SWEEPS.get(method), threads=1, **division)
                ours, ratio, seconds = measure(model, *splits[place])
                book = f"{printed[place]:.4f}" if printed else ""
                cells += f"{ours:.4f}", book, f"{ratio:.2f}", f"{seconds:.0f}"
            row(method, count, *cells)


if __name__ == "__main__":
    warnings.simplefilter("ignore", fl.ConvergenceWarning)
    if sys.argv[1:] == ["pilot"]:
        pilot()
    else:
        table(sys.argv[1:] or ["sgd", "variational", "ars", "arsid:1,5"])
