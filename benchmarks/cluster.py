"""The exact fit on Ray. Name any of the parts: accuracy, loss, speed, memory."""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import polars as pl
import psutil
from scipy.special import expit
from sklearn.metrics import roc_auc_score

import frontlist as fl
from benchmarks import nodes
from benchmarks.common import data_folder, header, row
from frontlist.cluster.connection import LOOPBACK

ITEMS, EVENTS_PER_USER, FILE_ROWS = 4300, 125, 5_000_000  # the shape of the book's largest case
SWEEPS = 20


def start(*arguments):
    command = [sys.executable, "-m", "frontlist", "fit", *map(str, arguments), "--json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    return subprocess.Popen(command, env=os.environ | LOOPBACK, **pipes)


def finish(child):
    """The fit's summary, with the peak gigabytes of all its processes and of the driver alone."""
    together = driver = 0
    while child.poll() is None:
        sizes = []
        for process in nodes.descendants(child.pid):
            with suppress(psutil.Error):  # A shared page is split between those who map it.
                sizes.append(process.memory_full_info().pss / 1e9)
        together, driver = max(together, sum(sizes)), max(driver, *sizes[:1], 0)
        time.sleep(0.5)
    return summary_of(child) | {"together": together, "driver": driver}


def summary_of(child):
    output = child.communicate()[0]
    if child.returncode:
        raise RuntimeError(f"{child.args} failed")
    return json.loads(output)


def movielens(folder):
    """The arguments for ml-1m with ratings of 1 as clicks, shuffled over eight files; the test."""
    source, log = data_folder("ml-1m"), folder / "log"
    train, test = (
        pl.read_parquet(source / f"{part}.parquet").with_columns(pl.col("response") == 1)
        for part in ("train", "test")
    )
    log.mkdir()
    for number, part in enumerate(
        train.sample(fraction=1, shuffle=True, seed=0).iter_slices(10**5)
    ):
        part.write_parquet(log / f"{number}.parquet")
    return [log, "--users", source / "users.parquet", "--items", source / "items.parquet"], test


def accuracy(folder):
    (arguments, test), model = movielens(folder), folder / "a.model"
    header("Fit", "AUC")
    fits = {f"One machine, seed {seed}": ["--seed", seed] for seed in range(2)}
    for name, options in (
        fits | {f"{n} partitions": ["--partitions", n] for n in (1, 2, 5, 15)}
    ).items():
        summary_of(start(*arguments, *options, "-o", model))
        row(name, f"{roc_auc_score(test['response'], fl.load(model).predict(test)['mean']):.4f}")


def loss(folder):
    (arguments, test), saved, predictions = movielens(folder), folder / "saved", {}
    header("Fit on two nodes", "Restarts", "AUC", "RMS change in predictions")
    with nodes.two_nodes() as (address, pids):
        arguments += ["--cluster", address, "--checkpoints", saved, "--checkpoint-seconds", 1]
        for name, seed in ("Undisturbed", 0), ("A worker killed", 0), ("Another seed", 1):
            child = start(*arguments, "--seed", seed, "-o", folder / "a.model")
            if name == "A worker killed":
                while not any(int(path.name.split("-")[1]) > 60 for path in saved.glob("sweep*")):
                    assert child.poll() is None, "the fit ended before a worker could be killed"
                    time.sleep(0.1)
                nodes.workers(pids[1])[0].kill()
            restarts = summary_of(child)["cluster"]["restarts"]
            found = predictions[name] = fl.load(folder / "a.model").predict(test)["mean"]
            change = ((found - predictions["Undisturbed"]) ** 2).mean() ** 0.5
            row(name, restarts, f"{roc_auc_score(test['response'], found):.4f}", f"{change:.2g}")


def simulate(folder, events):
    """Writes clicks from a model of rank 3, in random order. Returns test rows with their truth."""
    rng, users = np.random.default_rng(0), events // EVENTS_PER_USER
    u, v = (rng.normal(0, 0.6, (count, 4)).astype(np.float32) for count in (users, ITEMS))

    def rows(count):
        user, item = ((size * rng.random(count) ** 1.5).astype(int) for size in (users, ITEMS))
        truth = expit(-3.5 + u[user, 0] + v[item, 0] + (u[user, 1:] * v[item, 1:]).sum(axis=1))
        log = {"user": user, "item": item, "click": rng.random(count) < truth, "truth": truth}
        ids = pl.format("reader-{}", "user"), pl.format("story-{}", "item")
        return pl.DataFrame(log).with_columns(ids)

    folder.mkdir()
    for first in range(0, events, FILE_ROWS):
        part = rows(min(FILE_ROWS, events - first)).drop("truth")
        part.write_parquet(folder / f"{first}.parquet")
    return rows(500_000)


def speed(folder):
    simulate(log := folder / "log", 20_000_000)
    header("Workers of one thread", "Seconds a sweep", "Sent a sweep", "Round trips", "Whole fit")
    for workers in 1, 2:
        options = "--partitions", workers, "--threads", 1, "--sweeps", 2 * SWEEPS
        found = summary_of(start(log, *options, "-o", folder / "a.model"))
        costs = found["cluster"]
        sweep, sent = (
            f"{costs['seconds_per_sweep']:.2f}",
            f"{costs['bytes_per_sweep'] / 1e6:.2f} MB",
        )
        row(
            workers,
            sweep,
            sent,
            f"{costs['round_trips_per_sweep']:.1f}",
            f"{found['seconds']:.0f} s",
        )


def memory(folder):
    header("Events", "All processes", "Driver", "A sweep", "Whole fit", "AUC", "AUC of the truth")
    for events in 5_000_000, 20_000_000, 100_000_000:
        test, model = simulate(log := folder / str(events), events), folder / "a.model"
        found = finish(start(log, "--partitions", 2, "--sweeps", SWEEPS, "-o", model))
        predicted = fl.load(model).predict(test)
        areas = (
            f"{roc_auc_score(test['click'], predicted[name]):.3f}" for name in ("mean", "truth")
        )
        sizes = (f"{found[name]:.2f} GB" for name in ("together", "driver"))
        sweep = found["cluster"]["seconds_per_sweep"]
        row(f"{events:,}", *sizes, f"{sweep:.2f} s", f"{found['seconds']:.0f} s", *areas)


if __name__ == "__main__":
    for part in sys.argv[1:] or ["accuracy", "loss", "speed", "memory"]:
        with tempfile.TemporaryDirectory() as scratch:
            globals()[part](Path(scratch))
