"""Latent Dirichlet allocation: the chain over words, its fitted priors, and unseen items."""

from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from frontlist.numerics.arrays import Floats, Ints
from frontlist.numerics.simd import padded
from frontlist.sampler.chain import Averages
from frontlist.sampler.words import NO_RESPONSES, WordTable, draw_words

MOST_WORDS = 5000  # of one item. They fix each share to about 0.005, and more would swamp the rest
FIRST_WORD_PRIOR, FIRST_ITEM_PRIOR = 0.1, 1.0
PRIOR_BOUNDS = 1e-3, 50.0
REFIT_EVERY = 10
NEW_ITEM_SWEEPS = 32
FOLDS, MOST_HELD_OUT, SMOOTHINGS = 5, 500, (1.0, 2.0, 4.0, 8.0)


class Corpus(NamedTuple):
    """Item `j` has the words `words[starts[j]:starts[j + 1]]`, numbered below `vocabulary`."""

    starts: Ints
    words: Ints
    vocabulary: int

    @classmethod
    def of(cls, items: Ints, words: Ints, counts: Floats, shape: tuple[int, int]) -> "Corpus":
        """From the cells of an items by words matrix. A very long text is thinned evenly."""
        order = np.lexsort((words, items))
        items, copies = items[order], counts[order].astype(np.int64)
        lengths = np.bincount(items, copies, shape[0]).astype(np.int64)
        kept = np.minimum(lengths, MOST_WORDS)
        if (kept < lengths).any():
            ends = copies.cumsum() - (lengths.cumsum() - lengths)[items]
            before, after = np.stack([ends - copies, ends]) * kept[items] // lengths[items]
            copies = after - before
        starts = np.append(0, kept.cumsum())
        return cls(starts, np.repeat(words[order], copies).astype(np.int32), shape[1])

    def take(self, chosen: Ints) -> tuple["Corpus", Ints]:
        """Some of the items, and where their words are in `words`."""
        lengths = np.diff(self.starts)[chosen]
        starts = np.append(0, np.cumsum(lengths))
        places = np.arange(starts[-1]) + np.repeat(self.starts[chosen] - starts[:-1], lengths)
        return Corpus(starts, self.words[places], self.vocabulary), places


class Allocation:
    """A topic for every word of a corpus, and the counts that follow from them."""

    changing = ("topics", "table", "shares", "averages", "_sweeps", "_rng")

    def __init__(self, corpus: Corpus, size: int, rng: np.random.Generator) -> None:
        self.corpus, self.size, self._rng = corpus, size, rng
        self.topics = np.full(len(corpus.words), size, np.uint8)
        counts = np.zeros((corpus.vocabulary, padded(size)), np.float32)
        self.table = WordTable.of(counts, size, FIRST_WORD_PRIOR, FIRST_ITEM_PRIOR)
        self.shares = np.zeros((len(corpus.starts) - 1, size), np.float32)
        self.averages = Averages()
        self._lengths = np.diff(corpus.starts)
        self._wordless, self._sweeps = np.flatnonzero(self._lengths == 0), 0
        self.sweep()

    def draw(self, items: slice, grams: Floats = NO_RESPONSES) -> None:
        starts, seed = self.corpus.starts[items.start :], int(self._rng.integers(2**63))
        words, shares = self.corpus.words, self.shares[items]
        draw_words(starts, words, self.topics, self.table, grams, True, 1, seed, shares)

    def sweep(self) -> None:
        """One sweep of plain LDA."""
        self.draw(slice(0, len(self.shares)))
        self.finish_sweep()

    def finish_sweep(self) -> None:
        """Now and then, this moves `η` and `λ` to their likeliest values."""
        table, self._sweeps = self.table, self._sweeps + 1
        self.shares[self._wordless] = average_shares(table)
        if self._sweeps % REFIT_EVERY == 0:
            of_items = np.rint(self.shares * self._lengths[:, None])
            self.table = table._replace(
                word_prior=fit_dirichlet(table.counts, table.totals, len(table.counts)),
                item_prior=fit_dirichlet(of_items, self._lengths, self.size),
            )

    def run(self, sweeps: int) -> None:
        """Plain LDA. The second half of the sweeps is recorded."""
        for sweep in range(sweeps):
            self.sweep()
            if sweep >= sweeps // 2:
                self.record()

    def record(self) -> None:
        self.averages.add(shares=self.shares, counts=self.table.counts)

    def mean_table(self) -> WordTable:
        return WordTable.of(self.averages["counts"], self.size, *self.table[2:])

    def calibrate(self) -> tuple[float, float]:
        """How to read a new item: a factor on both priors, and the variance of a share's error.

        Responses sharpen the topics beyond what words alone bear out. So the factor is the one
        with which held-out items' words come closest to those items' shares.
        """
        worded = self._rng.permutation(np.flatnonzero(self._lengths))[:MOST_HELD_OUT]
        errors, priors = np.zeros(len(SMOOTHINGS)), np.array(self.table[2:])
        for held in np.array_split(worded, FOLDS):
            (corpus, places), counts = self.corpus.take(held), self.table.counts.copy()
            np.subtract.at(counts, (corpus.words, self.topics[places]), 1)
            for trial, smoothing in enumerate(SMOOTHINGS):
                table = WordTable.of(counts, self.size, *(smoothing * priors).tolist())
                errors[trial] += np.square(infer_shares(corpus, table) - self.shares[held]).sum()
        return SMOOTHINGS[errors.argmin()], float(errors.min()) / max(len(worded) * self.size, 1)


def fit_dirichlet(counts: Floats, totals: Floats | Ints, outcomes: int) -> float:
    """The symmetric Dirichlet's likeliest parameter, given draws of `totals` among `outcomes`.

    `counts` holds how often each outcome came up in each draw, in any order. Zeros are ignored.
    """
    from scipy.optimize import minimize_scalar

    repeats = np.bincount(counts[counts > 0].astype(np.int64))
    values = np.flatnonzero(repeats)
    sizes, draws = np.unique(totals, return_counts=True)

    def loss(log_prior: float) -> float:
        prior = np.exp(log_prior)
        fit = repeats[values] @ (gammaln(values + prior) - gammaln(prior))
        return draws @ (gammaln(sizes + outcomes * prior) - gammaln(outcomes * prior)) - fit

    best = minimize_scalar(loss, bounds=np.log(PRIOR_BOUNDS), options={"xatol": 0.01})
    return float(np.exp(best.x))


def average_shares(table: WordTable) -> Floats:
    """The shares of an item without words."""
    weights = table.totals + table.item_prior
    return weights / weights.sum()


def infer_shares(corpus: Corpus, table: WordTable, sweeps: int = NEW_ITEM_SWEEPS) -> Floats:
    """The posterior mean of each item's `z̄` from its words alone, with the table held fixed."""
    size = len(table.totals)
    shares = np.empty((len(corpus.starts) - 1, size), np.float32)
    shares[:] = average_shares(table)
    topics = np.full(len(corpus.words), size, np.uint8)
    draw_words(corpus.starts, corpus.words, topics, table, NO_RESPONSES, False, sweeps, 0, shares)
    return shares
