"""MovieLens accuracy at the default settings, over five seeds."""

import numpy as np
import polars as pl

import frontlist as fl
from benchmarks.common import header, movielens, row
from frontlist.metrics import auc, rmse

SEEDS = range(5)


def measure(model, test, metric, **options):
    return metric(test["response"].to_numpy(), model.predict(test, **options)["mean"].to_numpy())


def report(name, values):
    row(name, f"{np.mean(values):.4f}", f"{min(values):.4f} to {max(values):.4f}")


def main():
    header("Task", "Mean", "Range of seeds")
    folds = [movielens("ml-100k", f"-{fold}") for fold in range(1, 6)]
    errors = [
        np.mean([measure(fl.RLFM(seed=seed).fit(data), test, rmse) for data, test in folds])
        for seed in SEEDS
    ]
    report("ml-100k, five folds, RMSE", errors)

    data, test = movielens("ml-1m")
    models = [fl.RLFM(seed=seed).fit(data) for seed in SEEDS]
    report("ml-1m, RMSE", [measure(model, test, rmse) for model in models])
    report("ml-1m, online, RMSE", [measure(model, test, rmse, online=True) for model in models])

    for name, response in ("== 1", pl.col("response") == 1), ("<= 3", pl.col("response") <= 3):
        data, test = movielens("ml-1m", response=response)
        areas = [measure(fl.RLFM(seed=seed).fit(data), test, auc) for seed in SEEDS]
        report(f"ml-1m, rating {name}, AUC", areas)


if __name__ == "__main__":
    main()
