"""The book's methods, alone and in partitions, on logs whose truth is known."""

import pickle

import numpy as np
import polars as pl
import pytest
from scipy import sparse, stats
from scipy.special import expit

import frontlist as fl
from frontlist.metrics import rmse
from frontlist.models import checkpoints
from frontlist.models.book.ensemble import Ensemble, PartitionEstimate, SideEstimate
from frontlist.models.book.methods import MonteCarloEM
from frontlist.models.book.partitions import Members, Partition, Partitions
from frontlist.models.registry import create
from frontlist.sampler.priors import Features

pytestmark = pytest.mark.filterwarnings("ignore::frontlist.errors.ConvergenceWarning")


def fit(world, **settings):
    model = fl.RLFM(**{"rank": 2, "sweeps": 60, "threads": 1} | settings)
    return model.fit(fl.read(world.log, world.users, world.items))


def error(model, pairs):
    return rmse(pairs["truth"].to_numpy(), model.predict(pairs)["mean"].to_numpy())


def assert_near_the_default(model, world, slack):
    for pairs in world.pairs(3000), world.pairs(3000, new_users=True):
        pairs = pairs.drop("response")
        assert error(model, pairs) < slack * error(world.model, pairs) < pairs["truth"].std()


@pytest.mark.parametrize("method", ["variational", "ars", "arsid"])
def test_each_method_finds_the_truth_and_writes_the_same_file(method, clicks, tmp_path):
    fit(clicks, method=method, sweeps=200).save(tmp_path / "a.model")
    model = fl.load(tmp_path / "a.model")
    assert model.summary()["method"] == method
    assert_near_the_default(model, clicks, 1.3)


def test_arsid_keeps_its_constraints(clicks):
    fitted = fit(clicks, method="arsid", rank=4, sweeps=30).fitted
    users, items = fitted.users, fitted.items
    assert items.means[: len(items.covariances), 1:].min() > 0
    assert users.means[: len(users.covariances), 1:].mean(axis=0) == pytest.approx(0, abs=1e-4)
    assert items.prior.covariance[1:, 1:] == pytest.approx(np.eye(4), abs=0.05)
    assert (np.diff(users.prior.covariance.diagonal()[1:]) < 0).all()


def test_ars_is_the_same_on_any_number_of_threads(clicks):
    one, two = (fit(clicks, method="ars", sweeps=4, threads=n).fitted for n in (1, 2))
    assert np.array_equal(one.users.means, two.users.means)


@pytest.mark.parametrize(
    ("method", "by"), [("mcem", "item"), ("mcem", "event"), ("variational", None), ("ars", None)]
)
def test_partitions_lose_little(method, by, clicks):
    model = fit(clicks, method=method, partitions=2, partition_by=by, runs=3)
    assert_near_the_default(model, clicks, 1.5)


def test_partitions_of_ratings_recover_the_noise(ratings):
    model = fit(ratings, method="mcem", partitions=3, runs=2)
    assert model.summary()["noise_sd"] == pytest.approx(0.5, abs=0.02)
    assert_near_the_default(model, ratings, 1.3)


@pytest.mark.parametrize("method", ["variational", "ars", "arsid"])
@pytest.mark.parametrize("partitions", [None, 2])
def test_an_anonymous_log_of_counts_with_positions(method, partitions):
    rng = np.random.default_rng(0)
    item, position = rng.integers(40, size=800), rng.integers(1, 3, size=800)
    rates, views = expit(rng.normal(-1, 0.5, 40)[item] - position), rng.integers(500, size=800)
    log = {"item": item, "position": position, "views": views, "clicks": rng.binomial(views, rates)}
    model = fl.RLFM(method=method, sweeps=400, partitions=partitions, threads=1).fit(log)
    # 100,000 views a position give the effect an sd of 0.016, and 5,000 an item its rate 0.004.
    assert model.summary()["position_effects"]["2"] == pytest.approx(-1, abs=0.08)
    assert rmse(rates, model.predict(pl.DataFrame(log))["mean"].to_numpy()) < 0.007


def test_more_partitions_than_users():
    log = {"user": [1, 1, 2, 2], "item": [1, 2, 1, 2], "click": [1, 0, 1, 0]}
    model = fl.RLFM(method="ars", sweeps=40, partitions=50, threads=1).fit(log)
    liked, passed = model.predict({"user": [1, 1], "item": [1, 2]})["mean"]
    assert liked > passed


def test_processes_change_nothing(clicks):
    one, two = (
        fit(clicks, method="mcem", sweeps=10, partitions=3, runs=1, threads=n).fitted
        for n in (1, 2)
    )
    assert np.array_equal(one.items.means, two.items.means)


def members(entities):
    count = entities.max() + 1
    intercept = Features(sparse.csr_array(np.ones((count, 1), np.float32)), np.zeros(1, int))
    return Members(np.arange(count), intercept, entities.astype(np.int32))


@pytest.mark.parametrize("by", ["user", "item", "event"])
def test_a_division_has_each_event_once_and_splits_no_unit(by):
    users, items = np.indices((30, 20)).reshape(2, -1)
    numbers = np.arange(600, dtype=np.float32)
    log = Partition(0, members(users), members(items), False, numbers, numbers + 1, None)
    first, again, other = (
        Partitions(log, 4, (30, 20), 1).map(lambda part: pickle.loads(pickle.dumps(part)), by, salt)
        for salt in (1, 1, 2)
    )
    assert np.array_equal(first[0].responses, again[0].responses)
    assert not np.array_equal(first[0].responses, other[0].responses)
    assert np.array_equal(np.sort(np.concatenate([part.responses for part in first])), numbers)
    for part in first:
        pairs = 20 * part.users.rows[part.users.entities] + part.items.rows[part.items.entities]
        assert np.array_equal(pairs, part.responses)
        assert np.array_equal(pairs + 1, part.weights)
    assert (sum(len(part.users.rows) for part in first) == 30) == (by == "user")
    assert (sum(len(part.items.rows) for part in first) == 20) == (by == "item")


def test_averaging_undoes_each_partitions_own_rotation_scale_and_level():
    rng = np.random.default_rng(0)
    users, items = (
        SideEstimate(rng.normal(size=(2, 4)), np.eye(4), np.arange(9), rng.normal(size=(9, 4)))
        for _ in range(2)
    )

    def disguised():
        turn, scale, shift = stats.ortho_group.rvs(3, random_state=rng), *rng.uniform(0.5, 2, 2)
        sides = tuple(
            side.moved(sparse.block_diag([[[1]], factor * turn]).toarray(), shift * np.eye(4)[0])
            for side, factor in ((users, scale), (items, 1 / scale))
        )
        return PartitionEstimate(sides, -2 * shift, np.zeros(1), 0, 1, 10)

    def scores(u, v, level):
        return level + u[:, :1] + v[:, 0] + u[:, 1:] @ v[:, 1:].T

    ensemble = Ensemble(MonteCarloEM(), 3, 1, "user", 1, (9, 9))
    mean = ensemble.average([disguised() for _ in range(5)])
    x = np.column_stack([np.ones(9), rng.normal(size=9)])
    for of in (lambda side: side.blocks), (lambda side: x @ side.coefficients):
        found = scores(*map(of, mean.sides), mean.level)
        assert found == pytest.approx(scores(of(users), of(items), 0), abs=1e-4)


def test_an_e_step_has_the_closed_form_of_its_given_priors():
    """The one item is pinned, so each user's bias is a shrunken mean."""
    rng, users = np.random.default_rng(0), np.arange(50).repeat(4)
    responses = rng.normal(size=200).astype(np.float32)
    log = Partition(0, members(users), members(0 * users), False, responses, responses[:0], None)
    sides = tuple(
        SideEstimate(np.array([[mean]]), np.array([[variance]]), rows, np.zeros((len(rows), 1)))
        for mean, variance, rows in ((0.3, 0.5, log.users.rows), (-0.2, 1e-12, log.items.rows))
    )
    given = PartitionEstimate(sides, 1.0, np.zeros(1), 2.0, 1, 200)
    (_, found), _ = Ensemble(MonteCarloEM(), 0, 10, "user", 1, (50, 1)).e_step(given, 0, log)
    precision = 1 / 0.5 + 4 / 2.0
    means = (0.3 / 0.5 + np.bincount(users, responses - 0.8) / 2.0) / precision
    assert found[:, 0] == pytest.approx(means, abs=1e-4)
    assert found[:, 1] == pytest.approx(1 / precision, abs=1e-4)


@pytest.mark.parametrize("method", ["variational", "ars", "arsid"])
def test_an_interrupted_fit_ends_as_it_would_have(method, clicks, tmp_path, monkeypatch):
    def interrupt(done, total):
        if done == 17:
            raise KeyboardInterrupt

    monkeypatch.setattr(checkpoints, "MOST_OVERHEAD", np.inf)
    model, log, steps = fl.RLFM(rank=2, sweeps=24, method=method), clicks.log[:2000], []
    expected = model.fit(log).fitted
    with pytest.raises(KeyboardInterrupt):
        model.fit(log, interrupt, checkpoints=tmp_path, checkpoint_seconds=0)
    model.fit(log, lambda done, total: steps.append(done), checkpoints=tmp_path)
    assert steps[0] == 17
    assert np.array_equal(model.fitted.items.means, expected.items.means)


def test_a_warm_start_keeps_arsid_positive_and_is_refused_in_partitions(clicks):
    model = fl.RLFM(rank=4, sweeps=1, method="arsid").fit(clicks.log, start_from=clicks.model)
    assert model.fitted.items.means[:, 1:].min() > 0
    with pytest.raises(fl.InputError, match="no checkpoints and no earlier model"):
        fl.RLFM(rank=4, method="ars", partitions=2).fit(clicks.log, start_from=clicks.model)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"method": "ars"}, "method ars cannot fit the gaussian family"),
        ({"method": "variational", "family": "ordinal"}, "variational cannot fit the ordinal"),
        ({"method": "arsid", "family": "implicit"}, "arsid cannot fit the implicit"),
        ({"method": "mcem", "family": "ordinal", "partitions": 2}, "ordinal family in partitions"),
        ({"method": "mcem", "partitions": 2, "regressor": "forest"}, "ridge or lasso"),
        ({"method": "mcem", "partitions": 0}, "partitions must be a whole number"),
        ({"method": "mcem", "partitions": 2, "partition_by": "day"}, "one of user, item, event"),
        ({"method": "mcem", "runs": 3}, "runs needs partitions"),
        ({"partitions": 2}, "partitions need one of the methods"),
    ],
)
def test_what_a_method_cannot_do_is_refused_by_name(settings, message):
    with pytest.raises(fl.InputError, match=message):
        fl.RLFM(**settings).fit({"user": [1, 2, 3], "item": [1, 2, 2], "rating": [1, 3, 5]})


def test_a_custom_regressor_keeps_its_parameters_for_the_next_fit(ratings, tmp_path):
    from sklearn.linear_model import Ridge

    data = fl.read(ratings.log[:3000], ratings.users, ratings.items)
    first = fl.RLFM(rank=2, sweeps=20, method="mcem", regressor=Ridge(alpha=1e4)).fit(data)
    first.save(tmp_path / "model")
    again = create("rlfm", fl.load(tmp_path / "model").settings()).fit(data)
    pairs = ratings.pairs(50, new_items=True)
    assert again.predict(pairs).equals(first.predict(pairs))
