"""The implicit, ordinal and EM steps against closed forms and brute force."""

import numpy as np
import pytest
from scipy import sparse, stats
from scipy.special import ndtr

from frontlist.sampler.chain import Chain
from frontlist.sampler.em import E_STEP_SWEEPS, EstimatedPrior
from frontlist.sampler.implicit import ImplicitBlock
from frontlist.sampler.linear import LinearTerm
from frontlist.sampler.ordinal import Ordinal, draw_truncated, stand_ins, truncated_moments
from frontlist.sampler.priors import WISHART_SCALE, Features, RegressionPrior
from frontlist.sampler.terms import Working
from frontlist.sampler.workers import start_workers


def intercept(rows):
    return Features(sparse.csr_array(np.ones((rows, 1), np.float32)), np.zeros(1, int))


def test_an_implicit_draw_is_that_of_the_whole_matrix_of_zeros_and_ones():
    rng, copies, seen = np.random.default_rng(0), 20_000, np.array([0, 3, 4, 7], np.int32)
    design = np.zeros((9, 8), np.float32)
    design[:, :4] = rng.standard_normal((9, 4))
    prior = RegressionPrior(intercept(copies), 3, rng)
    prior.means[:, :3] = [0.5, -1, 0]
    block = ImplicitBlock(
        np.arange(copies, dtype="i4").repeat(4), np.tile(seen, copies), prior, 2, rng
    )
    with start_workers(1) as workers:
        block.draw(design, Working(np.ones((4 * copies, 2), np.float32), [], workers, 30.0))

    f, weights = design[[*range(9), *seen], :3], np.repeat([2, 30], [9, 4])
    targets = design[[*range(9), *seen], 3] + np.repeat([0, 1], [9, 4])
    precision = prior.precision + (f.T * weights) @ f
    mean = np.linalg.solve(
        precision, prior.precision @ prior.means[0, :3] + (f.T * weights) @ targets
    )
    white = (block.values[:, :3] - mean) @ np.linalg.cholesky(precision)
    error = 5 * np.sqrt(2 / copies)
    assert np.abs(white.mean(axis=0)).max() < error
    np.testing.assert_allclose(np.cov(white.T), np.eye(3), atol=error)


@pytest.mark.parametrize(("low", "high"), [(-1, 0.5), (9, 1e3), (-1e3, -6), (2, 2.1)])
def test_truncated_normals_far_into_the_tails(low, high, assert_mean):
    bounds, truth = [np.full(6000, float(each)) for each in (low, high)], stats.truncnorm(low, high)
    assert_mean(draw_truncated(*bounds, np.random.default_rng(0)), truth.mean())
    np.testing.assert_allclose(np.array(truncated_moments(*bounds))[:, 0], truth.stats(), rtol=1e-5)


def test_the_ordinal_chain_matches_a_grid(assert_mean):
    rng, levels = np.random.Generator(np.random.SFC64(0)), np.repeat([0, 1, 2], [9, 14, 7])
    term, family, draws = LinearTerm(intercept(30), 1, rng), Ordinal(levels), []
    with start_workers(1) as workers:
        chain = Chain(family, [term], workers, rng)
        for _ in range(4000):
            chain.sweep()
            draws.append(family.cuts - term.coefficients[0])
    low, high = np.meshgrid(*[np.linspace(-3, 3, 400)] * 2)
    prior = stats.multivariate_normal([0, 0], 25 * np.eye(2) + 1).pdf(np.dstack([low, high]))
    mass = prior * ndtr(low) ** 9 * (ndtr(high) - ndtr(low)).clip(0) ** 14 * ndtr(-high) ** 7
    assert_mean(draws[100:], [np.average(each, weights=mass) for each in (low, high)])


def test_a_stand_in_gives_its_levels_posterior_moments():
    scores, (responses, weights) = (
        np.linspace(-8, 8, 4001),
        stand_ins(np.array([-1, 0.5]), 0.2, 0.7),
    )
    mass = stats.norm(0.2, 0.7**0.5).pdf(scores) * ndtr(scores - 0.5)
    mean, precision = np.average(scores, weights=mass), 1 / 0.7 + weights[2]
    assert (0.2 / 0.7 + weights[2] * responses[2]) / precision == pytest.approx(mean)
    assert 1 / precision == pytest.approx(np.average((scores - mean) ** 2, weights=mass))


def test_the_m_step_adds_posterior_variance_to_the_residuals():
    rng = np.random.default_rng(0)
    prior = EstimatedPrior(intercept(50), 1, rng, lambda centred: centred / 2)
    draws = rng.standard_normal((50, 1)) + rng.standard_normal((E_STEP_SWEEPS, 50, 1))
    for draw in draws:
        assert not prior.means.any()
        prior.draw(draw)
    scatter = 50 * draws.mean(axis=0).var() / 4 + draws.var(axis=0).sum()
    assert prior.covariance[0, 0] == pytest.approx((scatter + WISHART_SCALE) / 51)
