"""fLDA against unsup-LDA and RLFM. Name the parts to run: `time`, `movies`, `articles`."""

import sys
import time

import numpy as np
import polars as pl
from scipy import sparse

import frontlist as fl
from benchmarks.common import data_folder, header, row
from frontlist.data.ids import IdColumn
from frontlist.metrics import rmse
from frontlist.models.flda import UnsupervisedLDA

MODELS = {
    "unsup-LDA": UnsupervisedLDA,
    "fLDA": fl.FLDA,
    "RLFM": fl.RLFM,
    "fLDA without factors": lambda **settings: fl.FLDA(rank=0, **settings),
    "unsup-LDA with factors": lambda **settings: UnsupervisedLDA(rank=None, **settings),
}
DISCOUNTS = 1 / np.log2(np.arange(2, 12))


def films():
    folder = data_folder("ml-1m")
    return pl.read_parquet(folder / "train.parquet"), {
        "users": folder / "users.parquet",
        "items": folder / "items-text.parquet",
    }


def a_quarter_of(log):
    """Slack, centring and smoothing were chosen on the other three quarters of these items."""
    ids = np.random.default_rng(0).permutation(log["item"].unique().sort().to_numpy())
    return ids[: len(ids) // 4].tolist()


def paired(differences, units):
    """The mean of the rows' differences, and its 95% interval with rows clustered in units."""
    mean = differences.mean()
    sums = np.bincount(IdColumn.of(units).codes, differences - mean)
    half = 1.96 * np.linalg.norm(sums) / len(differences)
    return f"{mean:+.4f} ({mean - half:+.4f} to {mean + half:+.4f})"


def split_by_time():
    train, tables = films()
    data, test = fl.read(train, **tables), pl.read_parquet(data_folder("ml-1m") / "test.parquet")
    header("ml-1m by time", "RMSE", "Seconds to fit")
    for name in "fLDA", "unsup-LDA":
        start = time.perf_counter()
        model = MODELS[name]().fit(data)
        spent, means = time.perf_counter() - start, model.predict(test)["mean"].to_numpy()
        row(name, f"{rmse(test['response'].to_numpy(), means):.4f}", f"{spent:.0f}")


def new_movies():
    log, tables = films()
    is_new = pl.col("item").is_in(a_quarter_of(log.filter(pl.col("user").cast(int) % 2 == 0)))
    data, test, squares = fl.read(log.filter(~is_new), **tables), log.filter(is_new), {}
    header("ml-1m, new films", "RMSE", "Less unsup-LDA, by user", "by film")
    for name, kind in MODELS.items():
        predicted = kind(threads=1).fit(data).predict(test)
        squares[name] = ((predicted["mean"] - predicted["response"]) ** 2).to_numpy()
        own, base = (squares[each].mean() ** 0.5 for each in (name, "unsup-LDA"))
        differences = (squares[name] - squares["unsup-LDA"]) / (own + base)
        row(name, f"{own:.4f}", *(paired(differences, test[unit]) for unit in ("user", "item")))


def ndcg(scores, saved):
    best = np.argpartition(-scores, 10, axis=1)[:, :10]
    best = np.take_along_axis(best, np.argsort(-np.take_along_axis(scores, best, 1)), 1)
    ideal = DISCOUNTS.cumsum()[np.minimum(saved.sum(axis=1), 10) - 1]
    return np.take_along_axis(saved, best, 1) @ DISCOUNTS / ideal


def new_articles():
    """Each user ranks every new article, with and without the match between words."""
    folder = data_folder("citeulike")
    log = pl.read_parquet(folder / "log.parquet")
    is_new = pl.col("item").is_in(a_quarter_of(log))
    train = log.filter(~is_new)
    test = log.filter(is_new, pl.col("user").is_in(train["user"].implode()))
    data, gains = fl.read(train, items=folder / "items.parquet"), {}
    users, items = IdColumn.of(test["user"]), IdColumn.of(test["item"])
    saved = sparse.coo_array((np.ones(len(test), bool), (users.codes, items.codes))).toarray()
    header("citeulike, new articles", *["nDCG@10", "Less unsup-LDA"], "Without the match", "Less")
    for name, kind in MODELS.items():
        learner = kind(threads=1).fit(data).learner()
        parts = learner.separable(IdColumn.of_names(users.names), learner.items.find(items.names))
        scores, cells = parts.users @ parts.items.T, []
        matches = parts.words[0] @ parts.words[1].T
        gains[name] = ndcg(scores + matches.toarray(), saved), ndcg(scores, saved)
        for own, base in zip(gains[name], gains["unsup-LDA"], strict=True):
            cells += [f"{own.mean():.4f}", paired(own - base, pl.Series(users.names))]
        row(name, *cells)


if __name__ == "__main__":
    parts = {"time": split_by_time, "movies": new_movies, "articles": new_articles}
    for part in sys.argv[1:] or parts:
        parts[part]()
