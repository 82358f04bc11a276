import numpy as np
import pytest

from frontlist.online.beliefs import Forgetting
from frontlist.online.gaussian import start_site
from frontlist.online.rank_selection import Partners, RankSelector
from frontlist.online.saturated import Saturated
from frontlist.online.slots import SLOTS

NOISE = 0.5


def selector_of(ranks, entities, covariance):
    rungs = [(np.zeros((0, r + 1)), np.zeros((0, (r + 1) * (r + 2) // 2))) for r in ranks]
    sites = [start_site(np.ones(SLOTS - 1), 0, NOISE) for _ in ranks]
    selector = RankSelector(
        rungs, [], covariance, np.zeros(len(covariance)), Forgetting(np.inf), sites
    )
    selector.start(np.arange(entities), np.ones(entities), learns=True)
    return selector


def follow(state, factors, rows, responses, learn=True, offset=0.0):
    count = len(rows)
    dense = np.column_stack([np.ones(count), factors]).astype(np.float32)
    size = dense.shape[1]
    layout = dense.ravel().copy(), np.tile(np.arange(size, dtype=np.int32), count)
    dense[:, 0] = 0
    partners = Partners(*layout, size * np.arange(count + 1), dense, np.zeros(count, np.float32))
    columns = np.array([np.full(count, offset), np.zeros(count), responses, np.ones(count)])
    return state.process(partners, rows.astype(np.int32), np.zeros(count, int), columns, learn)


def test_every_rank_holds_its_exact_posterior():
    rng, covariance = np.random.default_rng(0), np.eye(4) + 0.3
    selector = selector_of([0, 1, 3], 1, covariance)
    factors, responses = rng.normal(size=(50, 3)), rng.normal(size=50)
    follow(selector, factors, np.zeros(50), responses)
    for size, beliefs in zip([1, 2, 4], selector.beliefs, strict=True):
        phi = np.column_stack([np.ones(50), factors])[:, :size]
        precision = np.linalg.inv(covariance[:size, :size]) + phi.T @ phi / NOISE
        expected = np.linalg.solve(precision, phi.T @ responses / NOISE)
        np.testing.assert_allclose(beliefs.means[0], expected, atol=1e-5)


def test_a_late_description_gives_what_an_early_one_would():
    rng, covariance = np.random.default_rng(1), np.eye(3) + 0.3
    events = rng.normal(size=(8, 2)), np.zeros(8), rng.normal(size=8)
    early, late = (selector_of([2], 1, covariance) for _ in range(2))
    follow(early, *events, offset=0.7)
    follow(late, *events)
    late.redescribe(np.array([0]), np.array([0.7]), np.ones(1))
    np.testing.assert_allclose(late.beliefs[0].means[0], early.beliefs[0].means[0], atol=1e-6)


def test_a_low_rank_serves_young_entities_and_a_high_one_old():
    # The prior is far too wide for the last seven factors, so they overfit until data pile up.
    rng, entities, each = np.random.default_rng(2), 150, 600
    truth = rng.normal(size=(entities, 8)) * np.array([1] + [0.08] * 7)
    rows = np.arange(entities).repeat(each)
    factors = rng.normal(size=(len(rows), 8))
    responses = (truth[rows] * factors).sum(axis=1) + rng.normal(0, NOISE**0.5, len(rows))

    def errors(ranks):
        selector = selector_of(ranks, entities, np.diag([0.01] + [1.0] * 8))
        return selector, np.mean((follow(selector, factors, rows, responses)[0] - responses) ** 2)

    selector, selected = errors([0, 1, 8])
    assert selector.ranks(np.array([10, 500])).tolist() == [1, 8]
    assert selected < min(errors([rank])[1] for rank in (0, 1, 8))


def test_without_a_projection_one_event_is_learned_exactly():
    state = Saturated(np.zeros((0, 3)), np.zeros((0, 3)), np.array([1.0, 0.2, 0.2]), NOISE)
    state.start(np.arange(1), np.ones(1), learns=True)
    event = np.array([[2.0, -1.0]]), np.zeros(1), np.array([3.0])
    follow(state, *event)
    variance = 1 + 0.2 * 5
    expected = 3 * variance / (variance + NOISE)
    assert follow(state, *event, learn=False)[0, 0] == pytest.approx(expected)
