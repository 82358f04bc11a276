"""Top 10 for every user against `implicit`, and fitting neighbours against Surprise."""

import sys
import tracemalloc

import numpy as np
import surprise
from implicit.cpu.als import AlternatingLeastSquares
from scipy import sparse
from threadpoolctl import threadpool_limits

import frontlist as fl
from benchmarks.common import header, movielens, race, row, seconds
from benchmarks.saves import articles, tasks
from frontlist.recommender.batch import top_lists


def compare(name, model):
    """The peer gets factors of the same size and the same histories. Their values do not matter."""
    vocabulary, rng = model.fitted.vocabulary, np.random.default_rng(0)
    shape, rank = (len(vocabulary.users), len(vocabulary.items)), model.summary()["rank"]
    seen = sparse.csr_matrix(
        (np.ones(len(vocabulary.seen_items)), vocabulary.seen_items, vocabulary.seen_starts), shape
    )
    with threadpool_limits(1):
        peer = AlternatingLeastSquares(rank)
    peer.user_factors, peer.item_factors = (
        rng.standard_normal((n, rank), np.float32) for n in shape
    )
    recommender = fl.Recommender(model, fl.explore.Greedy())
    tracemalloc.start()
    top_lists(recommender, None, 10)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    def theirs(blas_threads):
        with threadpool_limits(blas_threads, "blas"):
            return seconds(lambda: peer.recommend(np.arange(shape[0]), seen, N=10))

    times = race(
        3,
        ours=lambda: seconds(lambda: top_lists(recommender, None, 10)),
        one=lambda: theirs(1),
        all=lambda: theirs(None),
    )
    ours, best = times["ours"], min(times["one"], times["all"])
    row(name, rank, f"{ours:.3f}", f"{best:.3f}", f"{best / ours:.1f}", peak // 2**20)


def lists():
    header("Model", "Rank", "frontlist, s", "implicit, s", "Ratio", "Peak, MB")
    log = tasks(False)[1].log()
    compare("citeulike, with words", fl.RLFM(sweeps=4).fit(fl.read(log, items=articles())))
    compare("citeulike", fl.RLFM(sweeps=4).fit(log))
    compare("ml-1m, ratings", fl.RLFM(sweeps=20).fit(movielens("ml-1m")[0]))


def neighbours():
    header("Neighbours", "frontlist, s", "Surprise, s", "Ratio")
    data, _ = movielens("ml-1m")
    events, reader = data.events, surprise.Dataset(surprise.Reader(rating_scale=(1, 5)))
    columns = events.users.codes, events.items.codes, events.responses, events.responses
    train = reader.construct_trainset([*zip(*(each.tolist() for each in columns), strict=True)])
    for model in fl.baselines.ItemNeighbours(), fl.baselines.UserNeighbours():
        options = {"name": "pearson", "user_based": model.name == "user-knn"}
        peer = surprise.KNNWithMeans(sim_options=options, verbose=False)
        model.fit(data.take(np.arange(1000)))
        ours, theirs = seconds(lambda m=model: m.fit(data)), seconds(lambda p=peer: p.fit(train))
        row(model.name, f"{ours:.2f}", f"{theirs:.2f}", f"{theirs / ours:.1f}")


if __name__ == "__main__":
    for part in sys.argv[1:] or ["lists", "neighbours"]:
        globals()[part]()
