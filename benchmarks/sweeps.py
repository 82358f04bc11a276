"""The time of one whole sweep on ml-1m, beside SMURFF's Macau and myFM."""

import time
import warnings

import myfm
import numpy as np
import polars as pl
import smurff
from scipy import sparse
from threadpoolctl import threadpool_limits

import frontlist as fl
from benchmarks.common import header, movielens, race, row, seconds
from frontlist.data.ids import Index
from frontlist.features.encoder import TableEncoder
from frontlist.metrics import auc

SWEEPS = 40


def our_sweep(data, rank, threads):
    """The mean over the kept sweeps, which include the priors and the running averages."""
    ticks = []
    model = fl.RLFM(rank=rank, sweeps=SWEEPS, threads=threads)
    model.fit(data, lambda done, total: ticks.append(time.perf_counter()))
    return np.diff(ticks)[SWEEPS // 4 :].mean()


def side_features(table):
    """The same columns that frontlist sees, less the intercept."""
    features = TableEncoder.fit(table.features).encode(table.features, len(table.ids.names))
    return sparse.csr_matrix(features.matrix[:, 1:], dtype=float), features.groups[1:] - 1


def table_rows(data):
    sides = (data.events.users, data.users), (data.events.items, data.items)
    return [ids.spread(Index(table.ids.names).find(ids.names)) for ids, table in sides]


def macau_sweep(data, rank):
    responses, tables = data.events.responses, (data.users, data.items)
    shape = [len(table.ids.names) for table in tables]
    ratings = sparse.coo_matrix((responses - responses.mean(), table_rows(data)), shape=shape)
    session = smurff.TrainSession(
        ["macau", "macau"], rank, num_threads=1, burnin=2, nsamples=12, seed=1, verbose=0
    )
    session.addTrainAndTest(ratings, None, smurff.AdaptiveNoise())
    for mode, table in enumerate(tables):
        session.addSideInfo(mode, side_features(table)[0].toarray(), direct=True)
    session.init()
    return np.mean([seconds(session.step) for _ in range(12)][2:])


def myfm_run(data, sweeps, test=None):
    """Returns the time of each sweep and, given test rows, the AUC after each."""
    relations, test_relations, groups = [], [], []
    sides = ("user", data.users), ("item", data.items)
    for (role, table), rows in zip(sides, table_rows(data), strict=True):
        features, feature_groups = side_features(table)
        block = sparse.hstack([sparse.eye(features.shape[0]), features], format="csr")
        relations.append(myfm.RelationBlock(rows, block))
        groups += [features.shape[0], *np.bincount(feature_groups)]
        if test is not None:
            names = test[role].to_list()
            test_relations.append(myfm.RelationBlock(Index(table.ids.names).find(names), block))
    times, chances, resumed = [], [], [time.perf_counter()]

    def after_sweep(sweep, sample, *_):
        times.append(time.perf_counter() - resumed[0])
        if test is not None:
            scores = sample.predict_score(sparse.csr_matrix((len(test), 0)), test_relations)
            chances.append(myfm.base.std_cdf(scores).astype(np.float32))
        resumed[0] = time.perf_counter()
        return False, None

    myfm.MyFMGibbsClassifier(rank=10).fit(
        None, data.events.responses, relations, n_iter=sweeps, n_kept_samples=1,
        group_shapes=groups, callback=after_sweep,
    )  # fmt: skip
    return np.array(times), chances


def time_to_equal_auc(data, test):
    """Both chains discard their first quarter."""
    clicks = test["response"].to_numpy()
    times, chances = myfm_run(data, 200, test)
    header("Sweeps", "myFM AUC", "myFM seconds", "frontlist AUC", "frontlist seconds, whole fit")
    for sweeps in 25, 50, 100, 200:
        theirs = auc(clicks, np.mean(chances[sweeps // 4 : sweeps], axis=0))
        model = fl.RLFM(rank=10, sweeps=sweeps, threads=1)
        took = seconds(lambda model=model: model.fit(data))
        ours = auc(clicks, model.predict(test)["mean"].to_numpy())
        row(sweeps, f"{theirs:.4f}", f"{times[:sweeps].sum():.1f}", f"{ours:.4f}", f"{took:.1f}")


def compare(name, rounds, ours, theirs):
    times = race(rounds, ours=ours, theirs=theirs)
    cells = (f"{1000 * each:.1f} ms" for each in times.values())
    row(name, *cells, f"{times['theirs'] / times['ours']:.2f}x")


def main():
    warnings.simplefilter("ignore", fl.ConvergenceWarning)
    ratings, _ = movielens("ml-1m")
    clicks, test = movielens("ml-1m", response=pl.col("response") == 1)
    header("Sweep", "frontlist", "Other", "Ratio")
    with threadpool_limits(1):
        for rank in 10, 32:
            compare(
                f"Gaussian, rank {rank}, against Macau", 5,
                lambda rank=rank: our_sweep(ratings, rank, 1),
                lambda rank=rank: macau_sweep(ratings, rank),
            )  # fmt: skip
        compare(
            "Logistic, rank 10, against myFM", 3,
            lambda: our_sweep(clicks, 10, 1),
            lambda: myfm_run(clicks, 12)[0][2:].mean(),
        )  # fmt: skip
        for name, data, rank in [
            ("Gaussian", ratings, 10),
            ("Gaussian", ratings, 32),
            ("Logistic", clicks, 10),
        ]:
            compare(
                f"{name}, rank {rank}, two threads against one", 5,
                lambda data=data, rank=rank: our_sweep(data, rank, 2),
                lambda data=data, rank=rank: our_sweep(data, rank, 1),
            )  # fmt: skip
        time_to_equal_auc(clicks, test)


if __name__ == "__main__":
    main()
