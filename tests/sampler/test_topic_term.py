"""What the topic term hands to the word kernel, against dense algebra and enumeration."""

import itertools

import numpy as np
from scipy import sparse
from scipy.special import gammaln, softmax
from scipy.stats import multivariate_normal

from frontlist.numerics.arrays import pack
from frontlist.sampler.blocks import Block
from frontlist.sampler.factors import Side
from frontlist.sampler.lda import Allocation, Corpus
from frontlist.sampler.priors import Features, RegressionPrior
from frontlist.sampler.terms import Working
from frontlist.sampler.topics import TopicTerm, condition
from frontlist.sampler.workers import divide_evenly, start_workers


def side_of(own, other, size, rng):
    intercept = Features(sparse.csr_array(np.ones((own.max() + 1, 1))), np.zeros(1, int))
    prior = RegressionPrior(intercept, size, rng)
    return Side(Block(own, other, prior, 1.0, rng), prior)


def test_words_drawn_from_events_match_the_posterior_with_bias_and_factor_integrated_out(
    assert_mean,
):
    rng, topics, words = np.random.default_rng(0), 3, np.array([0, 0, 1])
    who, what = np.arange(6, dtype=np.int32), np.zeros(6, np.int32)
    allocation = Allocation(Corpus(np.array([0, 3]), words.astype(np.int32), 2), topics, rng)
    allocation.finish_sweep = lambda: None  # which holds the priors still
    users, free = side_of(who, what, 2 + topics, rng), side_of(what, who, 2, rng)
    term = TopicTerm(users, side_of(what, who, 2 + topics, rng), free, allocation, 0.0, rng)
    blocks = users.block.values[:, :5] = rng.standard_normal((6, 5))
    free.block.prior.means[0, :2] = [0.3, -0.4]
    responses, weights = rng.standard_normal(6), rng.uniform(0.5, 2, 6)
    pairs = np.column_stack([responses, weights**0.5]).astype(np.float32)

    partners = np.column_stack([np.ones(6), blocks[:, 1]])
    noise = np.diag(1 / weights) + partners @ free.block.prior.covariance @ partners.T
    states = np.eye(topics)[list(itertools.product(range(topics), repeat=3))]
    own, (_, _, word_prior, item_prior) = states.sum(axis=1), allocation.table
    by_word = np.einsum("snk,nv->svk", states, np.eye(2)[words])
    means = blocks[:, 0] + partners @ [0.3, -0.4] + own @ blocks[:, 2:].T / 3
    logs = multivariate_normal(cov=noise).logpdf(responses - means)
    logs += gammaln(by_word + word_prior).sum(axis=(1, 2))
    logs += (gammaln(own + item_prior) - gammaln(own + 2 * word_prior)).sum(axis=1)

    draws = []
    with start_workers(1) as workers:
        working, design = Working(pairs, divide_evenly(6, rng), workers), users.design()
        for _ in range(9000):
            term._draw_words(design, working)
            draws.append(allocation.shares[0].copy())
    assert_mean(draws, softmax(logs) @ own / 3)


def test_conditioning_on_shares_is_subtracting_them_from_the_target():
    rng = np.random.default_rng(1)
    rows, shares = rng.standard_normal((9, 6)), rng.dirichlet(np.ones(3), 1).astype(np.float32)
    given = np.empty((1, 6), np.float32)
    condition(pack(rows.T @ rows)[None].astype(np.float32), shares, 2, given)
    reduced = np.column_stack([rows[:, :2], rows[:, 5] - rows[:, 2:5] @ shares[0]])
    np.testing.assert_allclose(given[0, :5], pack(reduced.T @ reduced)[:5], rtol=1e-4)
