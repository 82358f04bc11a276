"""A sampling weight says what a row stands for, and adds no information."""

import numpy as np
import polars as pl
import pytest
from scipy.special import expit

import frontlist as fl
from frontlist.models.registry import create

pytestmark = pytest.mark.filterwarnings("ignore::frontlist.ConvergenceWarning")
USERS, ITEMS, VIEWS = 1000, 30, 300_000


def thinned(keep):
    """A log with one non-click in `keep`, every pair, and their true rates."""
    rng = np.random.default_rng(keep)
    truth = expit(rng.normal(-3.5, 0.4, (USERS, 1)) + rng.normal(0, 0.6, ITEMS))
    users, items = rng.integers(USERS, size=VIEWS), rng.integers(ITEMS, size=VIEWS)
    clicks = rng.random(VIEWS) < truth[users, items]
    log = pl.DataFrame({"user": users, "item": items, "click": clicks})
    log = log.with_columns(weight=np.where(clicks, 1.0, keep))
    pairs = dict(zip(("user", "item"), np.indices(truth.shape).reshape(2, -1), strict=True))
    return log.filter(clicks | (rng.random(VIEWS) < 1 / keep)), pl.DataFrame(pairs), truth.ravel()


def assert_right(predicted, truth):
    def loss(chances):
        return -np.mean(truth * np.log(chances) + (1 - truth) * np.log1p(-chances))

    # The kept non-clicks, 2,900 at the fewest, fix the rate to 2%.
    assert predicted.mean() == pytest.approx(truth.mean(), rel=0.1)
    assert loss(predicted) < loss(truth.mean())


@pytest.mark.parametrize("keep", [10, 100])
@pytest.mark.parametrize("name", ["rlfm", "popular"])
def test_dropped_non_clicks_in_a_fit_and_online(name, keep):
    log, pairs, truth = thinned(keep)

    def fitted_and_learned(log):
        model = create(name, {}, sweeps=40, rank=3).fit(log)
        learner = create(name, {}, sweeps=40, rank=3).fit(log[:3000]).learner()
        for rows in log[3000:].iter_slices(500):
            learner.update(fl.read(rows).events)
        return model.predict(pairs)["mean"].to_numpy(), learner.predict(fl.read(pairs).events)[
            "mean"
        ]

    found = fitted_and_learned(log)
    for predicted in found:
        assert_right(predicted, truth)
    if keep == 100:
        scaled = fitted_and_learned(log.with_columns(pl.col("weight") * 100))
        assert np.array_equal(found, scaled)


def test_single_events_whose_clicks_have_no_weight():
    recommender = fl.Recommender()
    for _ in range(100):
        recommender.learn(item="a", response=0, weight=100)
        for _ in range(4):
            recommender.learn(item="a", response=1)
    assert recommender.recommend().items[0].score == pytest.approx(4 / 104, rel=0.1)


def test_inverse_probabilities_on_ratings():
    rng = np.random.default_rng(0)
    truth = 3 + rng.normal(0, 0.5, (300, 1)) + rng.normal(0, 0.5, 100)
    chances = np.broadcast_to(np.geomspace(0.005, 0.6, 100), truth.shape)
    users, items = np.nonzero(rng.random(truth.shape) < chances)
    log = pl.DataFrame({"user": users, "item": items, "weight": 1 / chances[users, items]})
    log = log.with_columns(rating=rng.normal(truth[users, items]))
    pairs = dict(zip(("user", "item"), np.indices(truth.shape).reshape(2, -1), strict=True))
    found, scaled = (
        fl.RLFM(sweeps=60).fit(each).predict(pairs)["mean"].to_numpy()
        for each in (log, log.with_columns(pl.col("weight") * 100))
    )
    assert np.mean((found - truth.ravel()) ** 2) < truth.var()
    assert np.array_equal(found, scaled)
