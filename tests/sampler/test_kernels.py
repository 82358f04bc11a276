"""Each kernel against plain NumPy."""

import numpy as np
import pytest

from frontlist.numerics.arrays import group_by, pack, unpack
from frontlist.numerics.simd import padded
from frontlist.sampler.draws import draw_blocks, invert_blocks
from frontlist.sampler.families import Logistic
from frontlist.sampler.grams import gram_size, score_pairs, sum_grams
from frontlist.sampler.workers import RowRange

SIZES = [1, 3, 4, 7, 8, 11, 12, 16, 33]


def table(rng, rows, columns, size):
    values = np.zeros((rows, padded(size + 1)), np.float32)
    values[:, :columns] = rng.standard_normal((rows, columns))
    return values


@pytest.mark.parametrize("size", SIZES)
def test_grams(size):
    rng = np.random.default_rng(size)
    entities = rng.choice(5, 900, p=[0.6, 0, 0.3, 0.09, 0.01]).astype(np.int32)
    partners, design = rng.integers(20, size=900, dtype=np.int32), table(rng, 20, size + 1, size)
    working = rng.random((900, 2), np.float32)
    order, starts = group_by(entities, 5)
    grams = np.empty((5, gram_size(size)), np.float32)
    sum_grams(starts, order, partners[order], design, working, 2.0, size, grams)

    rows = design[partners, : size + 1].astype(float)
    rows[:, size] += working[:, 0]
    rows *= working[:, 1:]
    expected = [2 * rows[entities == each].T @ rows[entities == each] for each in range(5)]
    np.testing.assert_allclose(unpack(grams), expected, atol=1e-3)


@pytest.mark.parametrize("size", SIZES)
def test_draws(size):
    rng = np.random.default_rng(size)
    rows, root = rng.standard_normal((13, 40, size + 1)), rng.standard_normal((size, size))
    grams, prior = rows.transpose(0, 2, 1) @ rows, root @ root.T + np.eye(size)
    prior_means, draws = table(rng, 13, size, size), table(rng, 13, size, size)
    noise, means = rng.standard_normal((13, size), np.float32), np.empty((13, size), np.float32)
    last = draws[:, :size].copy()
    draw_blocks(pack(grams).astype(np.float32), prior, prior_means, noise, 0.6, means, draws)

    precision = grams[:, :size, :size] + prior
    shift = grams[:, size, :size] + prior_means[:, :size] @ prior
    mean = np.linalg.solve(precision, shift[..., None])[..., 0]
    offset = np.linalg.solve(np.linalg.cholesky(precision, upper=True), noise[..., None])[..., 0]
    np.testing.assert_allclose(means, mean, atol=1e-4)
    np.testing.assert_allclose(draws[:, :size], 1.6 * mean - 0.6 * last + 0.8 * offset, atol=1e-4)


@pytest.mark.parametrize("size", SIZES)
def test_scores(size):
    rng = np.random.default_rng(size)
    users, items = table(rng, 9, size, size), table(rng, 9, size, size)
    (who, what), scores = rng.integers(9, size=(2, 50), dtype=np.int32), np.empty(50, np.float32)
    score_pairs(who, what, users, items, scores)
    expected = users[who, 0] + items[what, 0] + (users[who, 1:] * items[what, 1:]).sum(axis=1)
    np.testing.assert_allclose(scores, expected, atol=1e-4)


@pytest.mark.parametrize("views", [0.3, 1, 7.5, 5000])
@pytest.mark.parametrize("score", [0.0, 1.3, -5.3, 12.0])
def test_polya_gamma_draws_have_the_right_laplace_transform(views, score, assert_mean):
    count, part = 300_000, RowRange(slice(None), np.random.Generator(np.random.SFC64(0)))
    scores, pairs = np.full(count, score, np.float32), np.empty((count, 2), np.float32)
    family = Logistic(np.zeros(count, np.float32), np.full(count, views, np.float32))
    family.fill(part, scores, scores, pairs)
    rates = np.array([0.5, 4, 20]) / max(views, 1)
    expected = (np.cosh(score / 2) / np.cosh(np.sqrt(score**2 / 4 + rates / 2))) ** views
    assert_mean(np.exp(-np.outer(pairs[:, 1].astype(float) ** 2, rates)), expected)


@pytest.mark.parametrize("size", [1, 4, 11])
def test_covariances_are_the_inverses_of_the_precisions(size):
    events = np.random.default_rng(size).standard_normal((19, 6, size + 1))
    products, prior = events.transpose(0, 2, 1) @ events, np.eye(size) + 0.3
    found = np.empty((19, size * (size + 1) // 2), np.float32)
    invert_blocks(pack(products).astype(np.float32), prior, found)
    expected = np.linalg.inv(products[:, :size, :size] + prior)
    np.testing.assert_allclose(found, pack(expected), atol=1e-4)
