"""The word kernel, against enumeration."""

import itertools

import numpy as np
import pytest
from scipy import sparse
from scipy.special import gammaln, softmax

from frontlist.numerics.arrays import pack
from frontlist.sampler.lda import MOST_WORDS, Allocation, Corpus, fit_dirichlet, infer_shares
from frontlist.sampler.words import NO_RESPONSES, WordTable

WORD_PRIOR, ITEM_PRIOR = 0.3, 0.6


def corpus_of(items, vocabulary):
    return corpus_from([np.bincount(np.array(each, int), minlength=vocabulary) for each in items])


def corpus_from(counts):
    cells = sparse.coo_array(np.array(counts))
    return Corpus.of(cells.row, cells.col, cells.data, cells.shape)


def exact_posterior(corpus, size, curvatures, slopes):
    """The chance of every assignment, from the joint density and not from the conditionals."""
    states = np.eye(size)[list(itertools.product(range(size), repeat=len(corpus.words)))]
    by_word = np.einsum("snk,nv->svk", states, np.eye(corpus.vocabulary)[corpus.words])
    logs = gammaln(by_word + WORD_PRIOR).sum(axis=(1, 2))
    logs -= gammaln(by_word.sum(axis=1) + corpus.vocabulary * WORD_PRIOR).sum(axis=1)
    for item, (first, end) in enumerate(itertools.pairwise(corpus.starts)):
        own = states[:, first:end].sum(axis=1)
        shares = own / max(end - first, 1)
        logs += gammaln(own + ITEM_PRIOR).sum(axis=1) + shares @ slopes[item]
        logs -= ((shares @ curvatures[item]) * shares).sum(axis=1) / 2
    return softmax(logs)


@pytest.mark.parametrize("supervised", [False, True])
@pytest.mark.parametrize(
    ("size", "items"), [(3, [[0, 0, 1], [], [1, 2]]), (11, [[0, 1], [1]])], ids=["3", "11"]
)
def test_word_draws_match_the_enumerated_posterior(size, items, supervised):
    rng, corpus, draws = np.random.default_rng(0), corpus_of(items, 3), 60_000
    affinities = supervised * rng.standard_normal((len(items), 3, size))
    curvatures = affinities.transpose(0, 2, 1) @ affinities
    slopes = affinities.transpose(0, 2, 1) @ rng.standard_normal(3)
    grams = np.hstack([pack(curvatures), slopes]).astype(np.float32)

    allocation = Allocation(corpus, size, rng)
    allocation.table = allocation.table._replace(word_prior=WORD_PRIOR, item_prior=ITEM_PRIOR)
    seen = np.empty((draws, len(corpus.words)), int)
    for draw in range(draws):
        allocation.draw(slice(0, len(items)), grams if supervised else NO_RESPONSES)
        seen[draw] = allocation.topics
    expected = exact_posterior(corpus, size, curvatures, slopes)
    # Draws five sweeps apart are as good as independent, so Pearson's statistic applies.
    states = np.ravel_multi_index(seen[::5].T, (size,) * seen.shape[1])
    observed, expected = np.bincount(states, minlength=len(expected)), expected * len(states)
    cells = np.where(expected < 5, 0, np.arange(len(expected)) + 1)
    observed, expected = np.bincount(cells, observed), np.bincount(cells, expected)
    used = expected > 0
    statistic = ((observed - expected)[used] ** 2 / expected[used]).sum()
    assert statistic < used.sum() + 5 * np.sqrt(2 * used.sum())

    counted = np.zeros_like(allocation.table.counts)
    np.add.at(counted, (corpus.words, allocation.topics), 1)
    np.testing.assert_array_equal(allocation.table.counts, counted)
    np.testing.assert_array_equal(allocation.table.totals, counted.sum(axis=0)[:size])


def test_overwhelming_responses_decide_the_topic_without_overflow():
    allocation = Allocation(corpus_of([[0, 1, 2]], 3), 10, np.random.default_rng(0))
    grams = np.append(pack(1e9 * np.eye(10)), 1e9 * np.eye(10)[9]).astype(np.float32)
    allocation.draw(slice(0, 1), grams[None])
    assert allocation.topics.tolist() == [9, 9, 9]


def test_a_new_items_shares_are_the_exact_posterior_mean_and_depend_on_its_words_alone():
    counts = np.zeros((4, 8), np.float32)
    counts[:, :3] = [[9, 1, 0], [2, 6, 1], [0, 3, 12], [1, 1, 1]]
    table, words = WordTable(counts, counts.sum(axis=0, dtype=float)[:3], 0.3, 0.6), [0, 0, 1, 2, 3]
    chances = (counts[:, :3] + 0.3) / (table.totals + 4 * 0.3)
    states = np.array(list(itertools.product(range(3), repeat=5)))
    own = np.eye(3)[states].sum(axis=1)
    posterior = softmax(np.log(chances[words, states]).sum(1) + gammaln(own + 0.6).sum(1))
    before = counts.copy()
    shares = infer_shares(corpus_of([words, [], [3], words], 4), table, sweeps=200_000)
    # A share's sd is under 0.3, and 150,000 sweeps are worth over 50,000 independent draws.
    np.testing.assert_allclose(shares[0], posterior @ own / 5, atol=5 * 0.3 / 50_000**0.5)
    np.testing.assert_allclose(shares[1], table.totals / table.totals.sum(), atol=0.01)
    np.testing.assert_array_equal(shares[0], shares[3])
    np.testing.assert_array_equal(counts, before)


@pytest.mark.parametrize("prior", [0.05, 2.0])
def test_a_dirichlet_prior_is_recovered(prior):
    rng = np.random.default_rng(1)
    totals = rng.integers(20, 80, 4000)
    counts = rng.multinomial(totals, rng.dirichlet(np.full(12, prior), len(totals)))
    assert fit_dirichlet(counts, totals, 12) == pytest.approx(prior, rel=0.06)


def test_a_long_text_is_thinned_in_proportion():
    corpus = corpus_from([[2, 0, 1], [600_000, 300_000, 100_000], [0, 0, 0]])
    assert corpus.starts.tolist() == [0, 3, 3 + MOST_WORDS, 3 + MOST_WORDS]
    assert corpus.words[:3].tolist() == [0, 0, 2]
    assert (np.bincount(corpus.words[3:]) / MOST_WORDS).tolist() == [0.6, 0.3, 0.1]
