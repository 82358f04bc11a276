"""The chain against closed forms, and against brute force on posteriors small enough for it."""

import numpy as np
import pytest
from scipy import sparse, stats
from scipy.special import log_expit

from frontlist.sampler import priors
from frontlist.sampler.blocks import Block
from frontlist.sampler.chain import LIMIT, Chain, split_r_hat
from frontlist.sampler.factors import FactorTerm, Side
from frontlist.sampler.families import NOISE_RATE, Gaussian, Logistic
from frontlist.sampler.linear import LinearTerm
from frontlist.sampler.priors import Features, RegressionPrior
from frontlist.sampler.workers import start_workers


def stream(seed):
    return np.random.Generator(np.random.SFC64(seed))


def features(*columns):
    matrix = np.column_stack([np.ones(len(columns[0])), *columns]).astype(np.float32)
    groups = np.repeat(
        range(1 + len(columns)), [1, *(np.atleast_2d(c.T).shape[0] for c in columns)]
    )
    return Features(sparse.csr_array(matrix), groups)


def trace(family, terms, watch, sweeps, seed=0):
    with start_workers(1) as workers:
        chain, draws = Chain(family, terms, workers, stream(seed)), []
        for _ in range(sweeps):
            chain.sweep()
            draws.append(watch(chain))
    return np.array(draws[sweeps // 20 :])


def test_weighted_gaussian_regression(assert_mean):
    rng = stream(0)
    x, weights = rng.standard_normal(12), rng.uniform(0.5, 3, 12).astype(np.float32)
    y = (0.5 - x + rng.standard_normal(12)).astype(np.float32)
    term, family = LinearTerm(features(x), 2, rng), Gaussian(y, weights)
    draws = trace(family, [term], lambda _: [*term.coefficients, 1 / family.noise_variance], 6000)

    design, precisions = np.column_stack([np.ones(12), x]), np.linspace(0.01, 6, 600)
    masses, means = [], []
    for noise in precisions:
        precision = np.eye(2) + noise * design.T @ (weights[:, None] * design)
        mean = np.linalg.solve(precision, noise * design.T @ (weights * y))
        misfit = noise * weights @ y**2 - mean @ precision @ mean + np.linalg.slogdet(precision)[1]
        masses.append(weights.sum() / 2 * np.log(noise) - NOISE_RATE * noise - misfit / 2)
        means.append([*mean, noise])
    assert_mean(draws, np.average(means, axis=0, weights=np.exp(masses - np.max(masses))))


@pytest.mark.parametrize("columns", ["narrow", "wide", "derived"])
def test_prior_given_blocks(columns, assert_mean):
    """Given λ the posterior is normal-inverse-Wishart, and λ has one dimension to integrate."""
    rng, count, size = stream(1), 120, 2
    x = np.eye(60)[np.arange(count) % 60] if columns == "wide" else rng.standard_normal((count, 3))
    design = np.column_stack([np.ones(count), x])
    blocks = np.zeros((count, 8), np.float32)
    blocks[:, :size] = design @ rng.normal(0, 0.4, (design.shape[1], size))
    blocks[:, :size] += rng.normal(0, 0.4, (count, size))
    if columns == "derived":
        prior = RegressionPrior(features(np.zeros((count, 0))), size, rng, x.astype(np.float32))
        prior.groups = np.minimum(prior.groups, 1)
    else:
        prior = RegressionPrior(features(x), size, rng)
    draws = []
    for _ in range(6000):
        prior.draw(blocks)
        watched = prior.means[0, :size], prior.covariance.ravel(), [np.log(prior.penalties[1])]
        draws.append(np.concatenate(watched))

    values, masses, means = blocks[:, :size].astype(float), [], []
    for penalty in np.geomspace(1e-3, 1e6, 500):
        precision = design.T @ design + np.diag([1] + [penalty] * x.shape[1])
        mean = np.linalg.solve(precision, design.T @ values)
        scatter = (
            priors.WISHART_SCALE * np.eye(size) + values.T @ values - mean.T @ precision @ mean
        )
        masses.append(
            (priors.PENALTY_SHAPE + size * x.shape[1] / 2) * np.log(penalty)
            - priors.PENALTY_RATE * penalty
            - size / 2 * np.linalg.slogdet(precision)[1]
            - (count + size + 1) / 2 * np.linalg.slogdet(scatter)[1]
        )
        means.append([*design[0] @ mean, *(scatter / count).ravel(), np.log(penalty)])
    assert_mean(draws[300:], np.average(means, axis=0, weights=np.exp(masses - np.max(masses))))


@pytest.mark.parametrize("clicks", [True, False], ids=["logistic", "gaussian"])
def test_whole_chain_matches_importance_sampling_from_the_prior(clicks, assert_mean):
    """Covers every move at once: blocks, priors, interweaving, over-relaxation and stretches."""
    rng = stream(2)
    users, items = np.array([0, 0, 1, 2], np.int32), np.array([0, 1, 0, 1], np.int32)
    views = np.array([6, 3, 4, 2.5], np.float32)
    responses = np.array([1, 0, 2, 0] if clicks else [1.2, -0.4, 0.9, 0.1], np.float32)
    user_x, item_x = np.array([1.0, -1, 0.5]), np.array([1.0, -1])
    family = Logistic(responses, views) if clicks else Gaussian(responses)

    def side(x, own, other):
        prior = RegressionPrior(features(x), 2, rng)
        return Side(Block(own, other, prior, family.information(), rng), prior)

    term = FactorTerm(side(user_x, users, items), side(item_x, items, users))

    def summarise(scores, user_covariance, item_covariance):
        variances = [each[..., a, a] for each in (user_covariance, item_covariance) for a in (0, 1)]
        return np.concatenate([np.tanh(scores), np.log(np.stack(variances, -1))], axis=-1)

    def watch(chain):
        covariances = term.users.block.prior.covariance, term.items.block.prior.covariance
        return summarise(chain.scores(slice(None)), *covariances)

    draws = trace(family, [term], watch, 15_000)

    count = 1_500_000

    def from_prior(x):
        precision = stats.wishart(3, np.eye(2) / priors.WISHART_SCALE).rvs(count, rng)
        penalty = rng.gamma(priors.PENALTY_SHAPE, 1 / priors.PENALTY_RATE, (count, 1, 1))
        intercept, slope = rng.standard_normal((2, count, 1, 2))
        white = intercept + x[:, None] * slope / np.sqrt(penalty)
        white = white + rng.standard_normal((count, len(x), 2))
        covariance = np.linalg.inv(precision)
        return white @ np.linalg.cholesky(covariance, upper=True), covariance

    (u, user_covariance), (v, item_covariance) = from_prior(user_x), from_prior(item_x)
    scores = u[:, users, 0] + v[:, items, 0] + u[:, users, 1] * v[:, items, 1]
    if clicks:
        scores += rng.normal(0, 5, (count, 1))
        logs = (responses * log_expit(scores) + (views - responses) * log_expit(-scores)).sum(1)
    else:  # The noise precision integrates out.
        logs = -(1 + len(responses) / 2) * np.log(
            NOISE_RATE + ((responses - scores) ** 2).sum(1) / 2
        )
    summary = summarise(scores, user_covariance, item_covariance)
    assert_mean(draws, np.average(summary, axis=0, weights=np.exp(logs - logs.max())))


def test_r_hat_tells_a_drifting_chain_from_a_settled_one():
    noise = stream(0).standard_normal((150, 200))
    assert split_r_hat(noise) < 1.02
    assert split_r_hat(noise + np.linspace(0, 3, 150)[:, None]) > LIMIT
