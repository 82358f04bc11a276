"""The citeulike tasks that frontlist and its peers share: the splits, the words and nDCG@10."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy import sparse

from benchmarks.common import data_folder

K = 10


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


def tasks(new_articles):
    """The tuning task, which lies wholly inside the training rows, and the test task."""
    log = pl.read_parquet(data_folder("citeulike") / "log.parquet").cast(pl.Int32).unique()
    users, items = log.sort("user", "item").to_numpy().T
    shape, rng = (users.max() + 1, len(articles())), np.random.default_rng(0)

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
