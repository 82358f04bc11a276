"""The context models and the time model: `python -m benchmarks.context [PART ...]`."""

import subprocess
import sys
import time
import warnings
from dataclasses import replace

import numpy as np
import polars as pl
from scipy import sparse, stats

import frontlist as fl
from benchmarks.common import data_folder, header, movielens, race, row
from frontlist.models.context import BST, LAT, Tensor, TimeModel
from frontlist.models.context.terms import CONTEXT, bias
from frontlist.sampler.products import EARLY_SWEEPS, SELDOM

SITUATION = ["Time", "Location", "Companion"]


def errors(model, test, response="response"):
    return (model.predict(test)["mean"] - test[response]).to_numpy()


def rmse(errors):
    return float(np.sqrt(np.mean(np.square(errors))))


class WithoutContextBias(BST):
    """The sample was simulated without `γ_k`, and the book's software was told so."""

    def _terms(self, design):
        terms = super()._terms(design)
        return replace(terms, products=[p for p in terms.products if p != (bias(CONTEXT),)])


def sample():
    folder = data_folder("tensor-sample")
    tables = (folder / f"{name}.parquet" for name in ("train", "users", "items", "contexts"))
    data, test = fl.read(*tables, features="x1,x2"), pl.read_parquet(folder / "test.parquet")
    header("Model", "Mean RMSE", "Each seed")
    for kind in BST, WithoutContextBias:
        fits = (kind(rank=2, seed=seed, threads=1).fit(data) for seed in range(5))
        found = [rmse(errors(model, test)) for model in fits]
        row(kind.__name__, f"{np.mean(found):.4f}", ", ".join(f"{each:.4f}" for each in found))


def myfm_errors(train, test, rank):
    import myfm

    both = pl.concat([train, test]).cast(pl.String)
    blocks = [both[name].to_dummies().to_numpy() for name in ("userid", "itemid", *SITUATION)]
    matrix = sparse.csr_matrix(np.hstack(blocks), dtype=float)
    peer = myfm.MyFMRegressor(rank=rank).fit(
        matrix[: len(train)], train["rating"].to_numpy(), n_iter=200, n_kept_samples=150,
        group_shapes=[block.shape[1] for block in blocks], callback=lambda *_: (False, None),
    )  # fmt: skip
    return peer.predict(matrix[len(train) :]) - test["rating"].to_numpy()


def depaul():
    """myFM is shown at three ranks, so that it can be judged by its best."""
    log = pl.read_csv(data_folder("depaulmovie") / "ratings.txt")
    folds = np.random.default_rng(2027).permutation(len(log)) % 5

    def ours(model, **reading):
        return lambda train, test: errors(model.fit(fl.read(train, **reading)), test, "rating")

    context = {"context": ",".join(SITUATION)}
    runs = {
        "BST": ours(BST(threads=1), columns=context),
        "BST without repeats": ours(BST(threads=1, repeats=False), columns=context),
        "Tensor": ours(Tensor(threads=1), columns=context),
        "LAT": ours(LAT(threads=1), columns=context),
        "RLFM, no context": ours(fl.RLFM(threads=1), ignore=SITUATION),
        **{f"myFM, rank {r}": lambda a, b, r=r: myfm_errors(a, b, r) for r in (10, 32, 64)},
    }
    header("Model", "RMSE", "p against BST")
    first = None
    for name, run in runs.items():
        found = np.empty(len(log))
        for fold in range(5):
            found[folds == fold] = run(log.filter(folds != fold), log.filter(folds == fold))
        by_user = np.bincount(log["userid"].rank("dense").to_numpy() - 1, found**2)
        first = by_user if first is None else first
        p = "" if by_user is first else f"{stats.ttest_rel(by_user, first).pvalue:.2g}"
        row(name, f"{rmse(found):.4f}", p)


def dates():
    header("Task", "RLFM", "Time model", "With spell=0")
    models = fl.RLFM(threads=1), TimeModel(threads=1), TimeModel(threads=1, spell=0)
    for name, folds in ("ml-100k", [f"-{fold}" for fold in range(1, 6)]), ("ml-1m", [""]):
        found = [
            [rmse(errors(model.fit(data), test)) for model in models]
            for data, test in (movielens(name, fold) for fold in folds)
        ]
        row(name, *(f"{each:.4f}" for each in np.mean(found, axis=0)))


def many_contexts(events=1_000_000):
    rng = np.random.default_rng(0)
    sizes = {"user": 100_000, "item": 2000, "context": 10_000}
    ids = {name: rng.integers(size, size=events) for name, size in sizes.items()}
    score = sum(rng.normal(0, 0.5, size)[ids[name]] for name, size in sizes.items())
    return pl.DataFrame(ids | {"rating": score + rng.standard_normal(events)})


def sweep_seconds(kind, data):
    """The mean sweep of a default fit, from its first sweeps and two cycles of the later ones."""
    ticks = []
    kind(sweeps=EARLY_SWEEPS + 2 * SELDOM, threads=1).fit(
        data, lambda *_: ticks.append(time.process_time())
    )
    early, late = np.split(np.diff(ticks), [EARLY_SWEEPS - 1])
    return (EARLY_SWEEPS * np.median(early) + (200 - EARLY_SWEEPS) * late.mean()) / 200


def speed():
    """RLFM is given no context at all, so it has less to do than it would on the same log."""
    folder = data_folder("ml-1m")
    log, tables = pl.read_parquet(folder / "train.parquet"), ["users.parquet", "items.parquet"]
    log = log.with_columns(context=pl.col("time").dt.weekday()).drop("time")
    cases = {
        "ml-1m ratings, by weekday": (log, *(folder / name for name in tables)),
        "ml-1m clicks, by weekday": (
            log.with_columns((pl.col("response") == 1).cast(pl.Int8)),
            *(folder / name for name in tables),
        ),
        "100,000 users, 10,000 contexts": (many_contexts(),),
    }
    header("Log", "RLFM", "BST", "Ratio")
    for name, sources in cases.items():
        plain, data = fl.read(*sources, ignore="context"), fl.read(*sources)
        times = race(
            1,
            rlfm=lambda plain=plain: sweep_seconds(fl.RLFM, plain),
            bst=lambda data=data: sweep_seconds(BST, data),
        )
        cells = (f"{1000 * each:.0f} ms" for each in times.values())
        row(name, *cells, f"{times['bst'] / times['rlfm']:.2f}")


def memory():
    script = """if True:
        import resource
        from benchmarks.context import BST, many_contexts
        log = many_contexts()
        BST(sweeps=4, threads=1).fit(log).predict(log[:50_000])
        print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6)
    """
    peak = float(subprocess.check_output([sys.executable, "-W", "ignore", "-c", script]))
    header("Log", "Peak memory")
    row("100,000 users, 10,000 contexts, 1,000,000 events", f"{peak:.2f} GB")


if __name__ == "__main__":
    warnings.simplefilter("ignore", fl.ConvergenceWarning)
    parts = {each.__name__: each for each in (sample, depaul, dates, speed, memory)}
    for part in sys.argv[1:] or parts:
        parts[part]()
