"""The untimed positive-only tasks that frontlist and its peers share: splits and nDCG@10."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy import sparse

from benchmarks.common import data_folder

K = 10
LOGS = ("lastfm", "ml-100k", "shop", "citeulike")


@dataclass
class Task:
    """Rank `pool` for each user with a save in `test`. Users and items are row numbers."""

    train: sparse.csr_array
    test: sparse.csr_array
    pool: np.ndarray

    def log(self):
        users, items = self.train.nonzero()
        return pl.DataFrame({"user": users, "item": items})

    def users(self, every=1):
        return np.flatnonzero(np.diff(self.test.indptr))[::every]

    def ndcg(self, score, every=1):
        """`score(users)` gives a row over the pool for each user."""
        discounts, gains = 1 / np.log2(np.arange(K) + 2), []
        everyone = self.users(every)
        for users in np.array_split(everyone, len(everyone) // 500 + 1):
            scores = np.array(score(users), np.float32)
            scores[self.train[users][:, self.pool].nonzero()] = -np.inf
            best = np.argpartition(-scores, K, axis=1)[:, :K]
            order = np.argsort(-np.take_along_axis(scores, best, 1), axis=1)
            shown, held = self.pool[np.take_along_axis(best, order, 1)], self.test[users]
            hits = held[np.arange(len(users))[:, None], shown].toarray()
            ideal = discounts.cumsum()[np.minimum(np.diff(held.indptr), K) - 1]
            gains.append(hits @ discounts / ideal)
        return float(np.concatenate(gains).mean())


def articles():
    items = pl.read_parquet(data_folder("citeulike") / "items.parquet")
    return items.sort(pl.col("item").cast(int))


def shop(customers=4000, items=3600, ranges=900, tastes=20):
    """Simulated. Customers differ widely in size, and buy several items of one range together."""
    rng = np.random.default_rng(0)
    range_of, appeal = rng.integers(ranges, size=items), rng.beta(1.5, 2, items)
    liking = rng.normal(size=(customers, tastes)) @ rng.normal(0, 0.22, (tastes, ranges))
    liking = np.exp(liking + rng.normal(0, 1, ranges))
    wants = rng.lognormal(3, 1.1, (customers, 1)) * liking / liking.sum(axis=1, keepdims=True)
    chances = (rng.poisson(wants) > 0)[:, range_of] * appeal + 0.1 * wants[:, range_of] * appeal
    return pl.DataFrame(np.argwhere(rng.random(chances.shape) < chances), ["user", "item"])


def pairs(name):
    """Who chose what. Plays are not counted, and of ratings only 4 and 5 are choices."""
    if name == "shop":
        log = shop()
    elif name == "ml-100k":
        folder = data_folder(name)
        log = pl.read_parquet([folder / "train-1.parquet", folder / "test-1.parquet"])
        log = log.filter(pl.col("response") >= 4)
    else:
        file = "plays.parquet" if name == "lastfm" else "log.parquet"
        log = pl.read_parquet(data_folder(name) / file)
    log = log.select("user", "item").cast(pl.Int32).unique().sort("user", "item")
    return log if name == "citeulike" else log.select(pl.all().rank("dense").cast(pl.Int32) - 1)


def tasks(new_articles=False, name="citeulike"):
    """The tuning task, which lies wholly inside the training rows, and the test task."""
    users, items = pairs(name).to_numpy().T
    width = len(articles()) if name == "citeulike" else items.max() + 1
    shape, rng = (users.max() + 1, width), np.random.default_rng(0)

    def matrix(rows):
        return sparse.csr_array(
            (np.ones(rows.sum(), np.float32), (users[rows], items[rows])), shape
        )

    def split(rows, known):
        if new_articles:
            pool = np.sort(rng.choice(known, len(known) // 5, replace=False))
            held = rows & np.isin(items, pool)
        else:
            draws = pl.DataFrame({"user": np.where(rows, users, -1), "draw": rng.random(len(rows))})
            chosen = (pl.col("draw").rank() <= (pl.len() / 5).round()).over("user")
            pool, held = known, rows & draws.select(chosen).to_series().to_numpy()
        return Task(matrix(rows & ~held), matrix(held), pool), rows & ~held

    everything = np.arange(shape[1])
    test, kept = split(np.ones(len(users), bool), everything)
    tuning, _ = split(kept, np.setdiff1d(everything, test.pool) if new_articles else everything)
    return tuning, test
