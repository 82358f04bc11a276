"""The online kernel for sums of products, against closed forms."""

import numpy as np
import pytest

from frontlist.numerics.arrays import pack
from frontlist.online.products import OF_ITEM, OF_VISIT, OnlineBlocks, follow_products
from frontlist.sampler.formula import Factor, Formula


def test_moments_and_update_of_a_weighted_inner_product():
    """With `w` certain the variance is exact, and the update is Kalman's on the slopes."""
    rng, size, noise, response = np.random.default_rng(0), 3, 0.5, 2.0
    formula = Formula([tuple(Factor((name,), "f", size) for name in "uvw")])
    u, v, w = means = rng.standard_normal((3, size))
    roots = rng.standard_normal((3, size, size)) * np.array([0.5, 0.5, 0])[:, None, None]
    covariances = roots @ roots.transpose(0, 2, 1)
    halves = np.hstack([means, pack(covariances)])
    records = np.hstack([halves, np.full((3, 1), -np.inf), halves])
    blocks = OnlineBlocks(np.arange(4) * size, np.array([OF_VISIT, OF_ITEM, OF_VISIT]), np.ones(3))
    places, columns = np.arange(3)[None] * records.shape[1], np.array([[0.25, 0, response, 1]]).T
    scores = follow_products(formula.plan(), blocks, records.ravel(), places, columns, noise, True)

    of_u, of_v = covariances[:2]
    mean, of_item = 0.25 + (u * v * w).sum(), (u * w) @ of_v @ (u * w)
    variance = of_item + (v * w) @ of_u @ (v * w) + np.trace(of_u * w @ (of_v * w))
    expected = [mean, variance**0.5, mean / noise**0.5, (of_item / noise) ** 0.5]
    assert scores[:, 0] == pytest.approx(expected)
    gain = of_v @ (u * w)
    assert records[1, :size] == pytest.approx(v + gain * (response - mean) / (variance + noise))
    narrowed = of_v - np.outer(gain, gain) / (variance + noise)
    assert records[1, size : halves.shape[1]] == pytest.approx(pack(narrowed))
