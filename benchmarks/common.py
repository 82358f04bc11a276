"""Where the data is, and how results are timed and shown."""

import os
import sys
import time
from pathlib import Path

import numpy as np
import polars as pl

import frontlist as fl


def data_folder(name):
    if "FRONTLIST_DATA" not in os.environ:
        sys.exit("Set FRONTLIST_DATA to the folder that holds the public data sets.")
    return Path(os.environ["FRONTLIST_DATA"], name)


def movielens(name, fold="", response=None):
    """The training set with its tables, and the test rows. `response` recodes the ratings."""
    folder = data_folder(name)
    train, test = (pl.read_parquet(folder / f"{part}{fold}.parquet") for part in ("train", "test"))
    if response is not None:
        train, test = (part.with_columns(response.cast(pl.Int8)) for part in (train, test))
    return fl.read(train, folder / "users.parquet", folder / "items.parquet"), test


def seconds(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def race(rounds, **runners):
    """Each runner's median result. They take turns, so a slow spell of the machine hits all."""
    results = [[run() for run in runners.values()] for _ in range(rounds)]
    return dict(zip(runners, np.median(results, axis=0), strict=True))


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(*cells):
    print()
    row(*cells)
    row(*["---"] * len(cells))
