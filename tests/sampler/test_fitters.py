"""Adaptive rejection sampling and the variational bound, against quadrature and the default."""

import numpy as np
import pytest
from scipy import sparse, stats
from scipy.special import expit, log_expit

from frontlist.sampler.ars import RejectionBlock, RejectionLogistic
from frontlist.sampler.blocks import Block
from frontlist.sampler.chain import Chain
from frontlist.sampler.em import E_STEP_SWEEPS, HeldFamily, HeldPrior, Variational
from frontlist.sampler.factors import FactorTerm, Side
from frontlist.sampler.families import Logistic
from frontlist.sampler.linear import LinearTerm
from frontlist.sampler.priors import Features, RegressionPrior
from frontlist.sampler.terms import Working
from frontlist.sampler.workers import RowRange, start_workers


def stream(seed):
    return np.random.Generator(np.random.SFC64(seed))


def features(*columns):
    matrix = np.column_stack(columns).astype(np.float32)
    return Features(sparse.csr_array(matrix), np.arange(len(columns)))


def draw_copies(clicks, views, column, offsets, mean, variance, start, positive, copies=20_000):
    """One draw of the factor of many like entities, whose bias is pinned at 0."""
    rng, count = stream(0), len(clicks)
    family = RejectionLogistic(*(np.tile(np.float32(each), copies) for each in (clicks, views)))
    intercept = features(np.ones(copies))
    prior = HeldPrior(intercept, np.array([[0, mean]]), np.diag([1e-14, variance]), rng)
    entities, partners = np.indices((copies, count), np.int32).reshape(2, -1)
    block = RejectionBlock(entities, partners, prior, family, rng, positive)
    block.values[:, 1] = start
    design = np.zeros((count, 8), np.float32)
    design[:, 0], design[:, 1], design[:, 2] = 1, column, np.negative(offsets)
    with start_workers(1) as workers:
        block.draw(design, Working(np.zeros((len(entities), 2), np.float32), [], workers))
    return block.values[:, 1].astype(float)


@pytest.mark.parametrize(
    ("clicks", "views", "column", "offsets", "mean", "variance", "start", "positive"),
    [
        pytest.param([1, 0, 0], [1, 1, 1], [1, -0.5, 2], [0, 1, -2], 0.3, 1, 0, False, id="plain"),
        pytest.param([0], [500], [1], [-3], 0, 25, 2, False, id="skewed"),
        pytest.param([3e3], [1e6], [1], [0], 0, 4, 30, False, id="narrow and far"),
        pytest.param([0, 0], [0, 2.5], [1, 0], [0, 0], -1, 2, 9, False, id="only the prior"),
        pytest.param([2, 1], [3, 4], [1, -1], [0, 0], 0.5, 1, 1, True, id="bounded"),
        pytest.param([0], [30], [1], [0], -1, 1, 0, True, id="mode at the bound"),
    ],
)
def test_one_draw_has_the_exact_conditional(
    clicks, views, column, offsets, mean, variance, start, positive
):
    draws = draw_copies(clicks, views, column, offsets, mean, variance, start, positive)
    grid = np.linspace(0 if positive else -30, 12, 400_001)
    scores = np.outer(grid, column) + offsets
    logs = log_expit(scores) @ clicks + log_expit(-scores) @ np.subtract(views, clicks)
    logs -= (grid - mean) ** 2 / (2 * variance)
    masses = np.exp(logs - logs.max())
    below = (masses.cumsum() - masses / 2) / masses.sum()
    assert draws.min() >= grid[0]
    assert stats.kstest(draws, lambda x: np.interp(x, grid, below)).pvalue > 1e-4


def test_a_billion_views_pin_the_draw():
    draws = draw_copies([2e7], [1e9], [1], [0], 0, 1, 5, False, copies=2000)
    sd = (1e9 * 0.02 * 0.98) ** -0.5
    assert draws.mean() == pytest.approx(np.log(0.02 / 0.98), abs=5 * sd / 2000**0.5)
    assert draws.std() == pytest.approx(sd, rel=5 / 4000**0.5)


def test_ars_and_the_default_sampler_agree_on_a_small_posterior(assert_mean):
    """With an event feature, and with the priors drawn too, so that their covariances are full."""
    users, items = np.int32([0, 0, 1, 1, 2, 2, 2]), np.int32([0, 1, 0, 2, 0, 1, 2])
    clicks, views = np.float32([[1, 0, 2, 3, 0, 4, 1], [6, 3, 4, 5, 2.5, 5, 1]])

    def trace(by_ars):
        rng = stream(int(by_ars))
        family = (RejectionLogistic if by_ars else Logistic)(clicks, views)

        def side(own, other):
            prior = RegressionPrior(features(np.ones(3)), 3, rng)
            if by_ars:
                return Side(RejectionBlock(own, other, prior, family, rng), prior)
            return Side(Block(own, other, prior, family.information(), rng), prior)

        linear = LinearTerm(features(np.ones(7), np.linspace(-1, 1, 7)), 2, rng)
        term, draws = FactorTerm(side(users, items), side(items, users)), []
        with start_workers(1) as workers:
            chain = Chain(family, [linear, term], workers, rng)
            for _ in range(4000):
                chain.sweep()
                chances = expit(chain.scores(slice(None)))
                variances = np.log(term.users.block.prior.covariance.diagonal())
                draws.append([*chances, *chances**2, *variances, linear.coefficients[1]])
        return np.array(draws[300:])

    assert_mean(trace(by_ars=True) - trace(by_ars=False), 0)


def test_the_variational_bound_touches_the_likelihood_at_the_root_mean_square_score():
    rng, (clicks, views) = stream(0), np.float32([[1, 0, 3, 0], [1, 1, 10, 0]])
    family, pairs = Variational(Logistic(clicks, views)), np.ones((4, 2), np.float32)
    scores = rng.normal(-1, 1, (1 + E_STEP_SWEEPS, 4)).astype(np.float32)
    held = []
    for each in scores:
        family.fill(RowRange(slice(0, 4), rng), each, each, pairs)
        family.draw(0, rng)
        held.append(pairs.copy())
    assert np.allclose(held[0], held[:-1], atol=1e-5)

    touch, (targets, roots) = np.sqrt((scores[1:] ** 2).mean(axis=0)), pairs.T

    def gap(s):
        exact = clicks * log_expit(s) + (views - clicks) * log_expit(-s)
        return exact + (roots * (targets - s)) ** 2 / 2

    assert gap(-touch) == pytest.approx(gap(touch), abs=1e-4)
    assert (gap(np.linspace(-6, 6, 200)[:, None]) >= gap(touch) - 1e-4).all()


def test_a_held_family_adds_its_offsets():
    clicks, rng = np.float32([1, 0]), stream(0)
    part, scores, pairs = RowRange(slice(0, 2), rng), np.float32([0.5, -1]), np.ones((2, 2), "f4")
    HeldFamily(Logistic(clicks), np.array([-2, 3]), 0).linearise(part, scores, pairs)
    assert pairs[:, 1] ** 2 == pytest.approx(expit([-1.5, 2]) * expit([1.5, -2]))
