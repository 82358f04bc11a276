import numpy as np
import pytest

from frontlist.numerics.arrays import pack
from frontlist.online.beliefs import GUEST, Forgetting, start_beliefs, with_room
from frontlist.online.gaussian import follow_events, start_site
from frontlist.online.slots import SLOTS

NOISE = 0.4


def beliefs(means, covariance, coupled_slots=0, half_life=1e12, drift=0.0):
    packed, forgetting = pack(covariance), Forgetting(half_life, drift)
    spreads, none_fitted = np.ones(len(means)), np.zeros((0, len(packed)))
    start = start_beliefs(means, spreads, none_fitted, packed, forgetting, coupled_slots)
    return with_room(start, len(means))


def follow(users, items, site, user_rows, item_rows, slots, responses=None, times=0.0):
    count = len(user_rows)
    columns = np.array([np.zeros(count), np.full(count, times), np.zeros(count), np.ones(count)])
    columns[2] = 0 if responses is None else responses
    rows = np.array(user_rows, np.int32), np.array(item_rows, np.int32), np.array(slots)
    return follow_events(users, items, site, *rows, columns, True, responses is not None)


def test_items_and_slots_together_equal_one_big_regression():
    rng, count = np.random.default_rng(0), 300
    tastes, starts = rng.standard_normal((20, 3)).astype(np.float32), np.zeros((4, 3))
    covariance = np.array([[0.5, 0.1, 0], [0.1, 0.3, 0.1], [0, 0.1, 0.4]])
    users, items = beliefs(tastes, np.zeros((3, 3))), beliefs(starts, covariance, SLOTS - 1)
    users.places[:] = GUEST
    site = start_site(np.full(SLOTS - 1, 0.5), 0.0, NOISE)
    who, what = rng.integers(20, size=count), rng.integers(4, size=count)
    slots = np.where(rng.random(count) < 0.9, what % 3, rng.integers(3, size=count))
    responses = rng.standard_normal(count) - slots
    follow(users, items, site, who, what, slots, responses)

    def design(who, what, slots):
        loadings = np.column_stack([np.ones(len(who)), tastes[who, 1:]])
        of_items = (np.eye(4)[what][:, :, None] * loadings[:, None]).reshape(len(who), -1)
        return np.column_stack([of_items, np.eye(3)[slots][:, 1:]])

    precision, rows = 2 * np.eye(14), design(who, what, slots)
    precision[:12, :12] = np.kron(np.eye(4), np.linalg.inv(covariance))
    posterior = np.linalg.inv(precision + rows.T @ rows / NOISE)
    mean = posterior @ rows.T @ (responses - tastes[who, 0]) / NOISE
    predicted, _ = follow(users, items, site, who, what, slots)
    np.testing.assert_allclose(predicted, tastes[who, 0] + rows @ mean, atol=1e-8)
    _, sds = follow(users, items, site, who, what, 0 * slots)
    rows = design(who, what, 0 * slots)
    np.testing.assert_allclose(sds**2, ((rows @ posterior) * rows).sum(axis=1), atol=1e-8)


def test_the_score_has_the_variance_of_a_product_of_gaussians(assert_mean):
    rng = np.random.default_rng(1)
    means, roots = rng.standard_normal((2, 1, 4)), rng.normal(0, 0.4, (2, 4, 4))
    users = beliefs(means[0], roots[0].T @ roots[0])
    items = beliefs(means[1], roots[1].T @ roots[1], SLOTS - 1)
    [mean], [sd] = follow(users, items, start_site(np.ones(SLOTS - 1), 0, NOISE), [0], [0], [0])
    u, v = means + rng.standard_normal((2, 400_000, 4)) @ roots
    scores = u[:, 0] + v[:, 0] + (u[:, 1:] * v[:, 1:]).sum(axis=1)
    assert_mean(np.column_stack([scores, (scores - mean) ** 2]), [mean, sd**2])


def test_one_half_life_takes_a_belief_halfway_back():
    users = beliefs(np.zeros((1, 1)), np.zeros((1, 1)))
    items = beliefs(np.zeros((2, 1)), np.eye(1), SLOTS - 1, half_life=100)
    site = start_site(np.ones(SLOTS - 1), 0, NOISE)
    follow(users, items, site, [0], [0], [0], [2.0], times=1000.0)
    [mean], [sd] = follow(users, items, site, [0], [0], [0])
    assert (mean, sd**2) == pytest.approx((2 / (1 + NOISE), NOISE / (1 + NOISE)))
    follow(users, items, site, [0], [1], [0], [0.0], times=1100.0)
    [later], [later_sd] = follow(users, items, site, [0], [0], [0])
    assert (later, later_sd**2) == pytest.approx((mean / 2, 1 + (sd**2 - 1) / 4))
