"""Given the same noise, a team's draws are those of one machine."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from frontlist.features.incidence import incidence_features
from frontlist.numerics.arrays import pack
from frontlist.numerics.team import ALONE, Partitioning
from frontlist.sampler.blocks import Block
from frontlist.sampler.priors import HELD_DRAWS, Features, RegressionPrior
from frontlist.sampler.terms import Working
from frontlist.sampler.workers import start_workers

ENTITIES, SIZE, MEMBERS = 300, 3, 3


def features(rng):
    """An intercept, a wide category, a number, and tags that overlap."""
    levels, tags = np.eye(60)[rng.integers(60, size=ENTITIES)], rng.random((ENTITIES, 4)) < 0.4
    matrix = np.column_stack([np.ones(ENTITIES), levels, rng.standard_normal(ENTITIES), tags])
    return Features(sparse.csr_array(matrix), np.repeat(np.arange(4), [1, 60, 1, 4]))


def test_a_prior_over_divided_entities(together):
    rng = np.random.default_rng(0)
    table, derived = features(rng), rng.standard_normal((ENTITIES, 2), np.float32)
    blocks = np.zeros((ENTITIES, 8), np.float32)
    blocks[:, :SIZE] = table.matrix @ rng.normal(0, 0.5, (66, SIZE)) + rng.normal(0, 0.3, (300, 3))
    events = rng.standard_normal((ENTITIES, 5, SIZE + 1))
    grams = pack(events.transpose(0, 2, 1) @ events).astype(np.float32)

    def draws(team):
        own = slice(team.rank, None, team.size)
        part, values = Features(table.matrix[own], table.groups), blocks[own].copy()
        prior = RegressionPrior(part, SIZE, np.random.default_rng(1), derived[own].copy(), team)
        for _ in range(HELD_DRAWS + 3):
            prior.draw(values)
        prior.draw_with_blocks(grams[own].copy(), values)
        return prior.coefficients, prior.covariance, prior.penalties, values

    *expected, moved = draws(ALONE)
    for rank, (*found, values) in enumerate(together(MEMBERS, draws)):
        for each, alone in zip(found, expected, strict=True):
            assert_allclose(each, alone, rtol=2e-3, atol=2e-4)
        assert_allclose(values, moved[rank::MEMBERS], atol=1e-3)


def test_a_block_over_divided_events(together):
    rng = np.random.default_rng(0)
    table, design = features(rng), np.zeros((50, 8), np.float32)
    design[:, : SIZE + 1] = rng.standard_normal((50, SIZE + 1))
    entities, partners = (rng.integers(n, size=2000, dtype=np.int32) for n in (ENTITIES, 50))
    pairs = rng.random((2000, 2), np.float32)

    def draws(team):
        own, rng = slice(team.rank, None, team.size), np.random.default_rng(1)
        prior = RegressionPrior(table, SIZE, rng)
        block = Block(entities[own].copy(), partners[own].copy(), prior, 1.0, rng, team)
        with start_workers(1, team) as workers:
            block.draw(design, working := Working(pairs[own].copy(), [], workers))
            return block.values, block.covariances(design, working)

    expected = draws(ALONE)
    for found in together(MEMBERS, draws):
        for each, alone in zip(found, expected, strict=True):
            assert_allclose(each, alone, atol=1e-4)


@pytest.mark.parametrize("has_own_rows", [True, False])
def test_who_rated_what(together, has_own_rows):
    rng = np.random.default_rng(0)
    users = np.tile(np.arange(ENTITIES), 12)
    items = rng.integers(10, size=len(users)) + 10 * (users % 4)

    def found(team):
        own = users % team.size == team.rank
        who, what = users[own] // team.size, items[own]
        if has_own_rows:
            return incidence_features(who, what, 0, Partitioning(rows=team))
        return incidence_features(what, who, 0, Partitioning(events=team))

    expected, part = found(ALONE), together(MEMBERS, found)[0]
    expected = expected[::MEMBERS] if has_own_rows else expected
    # Directions are found up to their signs, which inner products do not see.
    assert_allclose(part @ part.T, expected @ expected.T, atol=0.02)
