"""FOBFM's accuracy on new items: `python -m benchmarks.fobfm [simulated] [movies] [kuairand]`."""

import copy
import sys
import time

import numpy as np
import polars as pl
from msgspec.structs import replace

import frontlist as fl
from benchmarks.common import data_folder, header, movielens, row
from benchmarks.sparse_world import SparseWorld
from frontlist.metrics.accuracy import click_losses, rmse
from frontlist.models.fobfm.model import VARIANTS
from frontlist.models.registry import create


def curve(model, test, edges, clicks):
    """The log loss of each event before it is learned, by how many its item has had."""
    seen = test.select(pl.int_range(pl.len()).over("item")).to_series().to_numpy()
    stages = np.digitize(seen, edges[1:])
    losses = click_losses(
        test[clicks].to_numpy(), model.predict(test, online=True)["mean"].to_numpy()
    )
    return np.bincount(stages, losses) / np.bincount(stages)


def curves(data, test, edges, clicks):
    """Prints each variant's curve, and compares selection with each rank held fixed."""
    models = {name: fl.FOBFM(variant=name).fit(data) for name in VARIANTS if name != "offline"}
    fitted, offline = models["fobfm"].fitted, copy.copy(models["fobfm"])
    # The same fit serves for these: Offline keeps it still, and a fixed rank keeps one rung.
    offline.fitted = replace(fitted, learns=False)
    models["offline"] = offline
    for rung in fitted.rungs:
        fixed = models[f"rank {rung.means.shape[1] - 1}"] = copy.copy(offline)
        fixed.fitted = replace(fitted, rungs=[rung])
    found = {name: curve(model, test, edges, clicks) for name, model in models.items()}
    header("Events seen, from", *edges)
    for name, losses in found.items():
        row(name, *(f"{loss:.4f}" for loss in losses))
    best = np.min([losses for name, losses in found.items() if name.startswith("rank")], axis=0)
    print(f"\nSelection is at most {(found['fobfm'] / best).max() - 1:.3%} above the best rank.")
    return models["fobfm"], found


def simulated():
    world, edges = SparseWorld(101), [0, 10, 25, 50, 100, 200, 400, 800, 1600]
    (log, items), (test, new_items) = world.draw(500, 500), world.draw(100, 2400)
    data = fl.read(log, items=pl.concat([items, new_items]), user_features="interests")
    # Scoring against the true rates takes the luck of the draws out of the curves.
    model, found = curves(data, test, edges, "truth")
    print("Cosines with the true subspace:", world.recovery(model).round(3))
    ends = [*edges[1:], 2400]
    for start, loss in zip(edges[1:], found["no-init"][1:], strict=True):
        reached = np.flatnonzero(found["fobfm"] <= loss)
        print(
            f"No-init's loss from {start} events: by", ends[reached[0]] if len(reached) else "never"
        )


def new_quarter(log):
    new = log["item"].unique().sort().sample(fraction=0.25, seed=0)
    is_new = log["item"].is_in(new.implode())
    return log.filter(~is_new), log.filter(is_new)


def movies():
    folder = data_folder("ml-1m")
    train, test = new_quarter(pl.read_parquet([folder / "train.parquet", folder / "test.parquet"]))
    splits = {
        "Movies": (fl.read(train, folder / "users.parquet", folder / "items.parquet"), test),
        "Time": movielens("ml-1m"),
    }
    header("Split", "Model", "RMSE", "Seconds to fit", "Events a second, online")
    for split, (data, test) in splits.items():
        rlfm = fl.RLFM(rank=16).fit(data)
        per = "item" if split == "Movies" else "user"  # The time split's newcomers are users.
        models = {
            f"fobfm, per={per}": fl.FOBFM(rank=16, per=per, iterations=30).with_factors(rlfm),
            "online-uu": create("online-uu", {}),
            "online-plsi": create("online-plsi", {}),
            "rlfm, users and items learning": rlfm,
        }
        for name, model in models.items():
            start = time.perf_counter()
            fitted = model if model is rlfm else model.fit(data)
            middle = time.perf_counter()
            predicted = fitted.predict(test, online=True)["mean"].to_numpy()
            taken = f"{middle - start:.1f}", f"{len(test) / (time.perf_counter() - middle):,.0f}"
            row(split, name, f"{rmse(test['response'].to_numpy(), predicted):.4f}", *taken)


def kuairand():
    folder = data_folder("kuairand")
    train, test = new_quarter(pl.read_parquet(folder / "log.parquet").sort("time"))
    data = fl.read(train, folder / "users.parquet", folder / "items.parquet")
    curves(data, test, [0, 10, 25, 50, 100, 200], "response")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (simulated, movies, kuairand)}
    for name in sys.argv[1:] or parts:
        parts[name]()
