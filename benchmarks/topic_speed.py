"""Words drawn in a second against tomotopy (`words`), and the time to add an item (`items`)."""

import sys
import warnings

import numpy as np
import polars as pl
import tomotopy
from sklearn.feature_extraction.text import CountVectorizer

import frontlist as fl
from benchmarks.common import data_folder, header, race, row, seconds
from frontlist.numerics.arrays import pack
from frontlist.sampler.lda import Allocation, Corpus

BURN_IN, SWEEPS, ROUNDS = 40, 10, 3


def corpus_of(texts):
    counts = CountVectorizer(min_df=2, stop_words="english").fit_transform(texts.fill_null(""))
    cells = counts[counts.getnnz(axis=1) > 0].tocoo()
    return Corpus.of(cells.row, cells.col, cells.data, cells.shape)


def grams_of(items, topics, events, rng):
    """Every item has the same `events` responses: the kernel's work does not depend on values."""
    affinities = rng.standard_normal((events, topics))
    gram = np.append(pack(affinities.T @ affinities), rng.standard_normal(events) @ affinities)
    return np.tile(gram.astype(np.float32), (items, 1))


def compare(name, corpus, topics):
    rng, items = np.random.default_rng(0), len(corpus.starts) - 1
    ours, peer = Allocation(corpus, topics, rng), tomotopy.LDAModel(k=topics, seed=0)
    for text in np.split(corpus.words.astype(str), corpus.starts[1:-1]):
        peer.add_doc(text.tolist())
    peer.train(BURN_IN, workers=1)
    for _ in range(BURN_IN):
        ours.sweep()

    def sweeps(sweep):
        return lambda: seconds(lambda: [sweep() for _ in range(SWEEPS)])

    def supervised(events):
        allocation, grams = Allocation(corpus, topics, rng), grams_of(items, topics, events, rng)
        return sweeps(lambda: allocation.draw(slice(0, items), grams))

    # Both sides refit their priors every tenth sweep.
    times = race(
        ROUNDS,
        peer=lambda: seconds(lambda: peer.train(SWEEPS, workers=1)),
        plain=sweeps(ours.sweep),
        few=supervised(10),
        many=supervised(100_000),
    )
    rates = (f"{SWEEPS * len(corpus.words) / each / 1e6:.1f}" for each in times.values())
    row(name, f"{len(corpus.words):,}", topics, *rates)


def words():
    articles = corpus_of(pl.read_parquet(data_folder("citeulike") / "items.parquet")["text"])
    plots = corpus_of(pl.read_parquet(data_folder("ml-1m") / "items-text.parquet")["plot"])
    print(f"Millions of words a second. tomotopy uses {tomotopy.isa}.")
    header("Corpus", "Words", "Topics", "tomotopy", "LDA", "fLDA, 10 events", "100,000 events")
    compare("citeulike", articles, 25)
    for topics in 10, 25, 100:
        compare("ml-1m plots", plots, topics)


def items():
    """A model's size does not change the time, so these are brief fits on some of the log."""
    warnings.simplefilter("ignore", fl.ConvergenceWarning)
    films = pl.read_parquet(data_folder("ml-1m") / "items-text.parquet")
    log = pl.read_parquet(data_folder("ml-1m") / "train.parquet").gather_every(20).drop("time")
    rng, known = np.random.default_rng(0), " ".join(films["plot"].drop_nulls()).split()
    header("Model", "Median ms to add an item of 200 words", "99th percentile")
    for name, events, table in (
        ("Ratings, the plot", log, films["item", "plot"]),
        ("Ratings, all six columns", log, films),
        ("Positive-only, the plot", log["user", "item"], films["item", "plot"]),
    ):
        model = fl.FLDA(sweeps=4, who_rated_what=False).fit(fl.read(events, items=table))
        recommender, times = fl.Recommender(model), []
        for number, film in enumerate(table[:500].to_dicts()):
            text = " ".join(known[place] for place in rng.integers(len(known), size=200))
            rows = [film | {"item": f"new {number}", "plot": text}]
            times.append(1000 * seconds(lambda: recommender.add_items(rows)))  # noqa: B023
        row(name, *(f"{each:.2f}" for each in np.quantile(times, [0.5, 0.99])))


if __name__ == "__main__":
    parts = {"words": words, "items": items}
    for part in sys.argv[1:] or parts:
        parts[part]()
