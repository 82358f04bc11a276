"""Inputs that have broken other recommenders, on the models that do not run RLFM's sampler."""

import copy

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import frontlist as fl
from frontlist import baselines
from frontlist.metrics import log_loss
from frontlist.models.registry import create

pytestmark = pytest.mark.filterwarnings("ignore::frontlist.ConvergenceWarning")
BASELINES = [getattr(baselines, kind).name for kind in baselines.__all__]
NAMES = [*BASELINES, "popular", "fobfm", "flda", "online-uu", "online-plsi"]
BY_ITEM = ["popular", "fobfm", "item-mean", "item-knn", "online-uu", "online-plsi"]
BY_FEATURES = ["popular", "fobfm", "bilinear"]
IDS = ["0108775015", "108775015", "NA", str(2**53 + 1), "a/b:c", "新闻", str(10**12)]


def fit(name, log, users=None, items=None, **settings):
    settings = {"sweeps": 6, "topics": 2, "threads": 1} | settings
    return create(name, {}, **settings).fit(fl.read(log, users, items))


def tagged(ids):
    return {"item": ids, "tags": [["all", "odd" if n % 2 else "even"] for n in range(len(ids))]}


@pytest.mark.parametrize("name", NAMES)
def test_ten_users_with_one_item_each_and_odd_ids(name):
    ids = [*IDS, "x", "y", "z"]
    log = pl.DataFrame({"user": ids, "item": ids[::-1], "click": [0, 1] * 5})
    model = fit(name, log, items=tagged(ids), rank=15)
    assert (
        sorted(model.fitted.vocabulary.users)
        == sorted(model.fitted.vocabulary.items)
        == sorted(ids)
    )
    pairs = pl.DataFrame({"user": [*ids, "new", None], "item": [*ids, "new", "x"]})
    predicted = model.predict(pairs)
    assert_frame_equal(predicted.drop("mean", "sd"), pairs)
    assert np.isfinite(predicted["mean", "sd"].to_numpy()).all()
    shown = fl.Recommender(model).recommend("new", k=99).items
    assert sorted(each.item for each in shown) == sorted(ids)


@pytest.mark.parametrize("name", NAMES)
def test_users_who_come_once(name, clicks):
    log = clicks.log[:300].with_columns(user=pl.int_range(300))
    model = fit(name, log, items=tagged(clicks.items["item"].to_list()))
    assert model.predict(log)["mean"].is_between(0, 1, closed="none").all()


@pytest.mark.parametrize("name", BY_ITEM)
def test_the_third_of_four_items_wins_with_no_user_and_no_features(name):
    items = np.arange(2000) % 4
    clicked = np.random.default_rng(0).random(2000) < np.where(items == 2, 0.5, 0.1)
    model = fit(name, {"item": items, "click": clicked})
    assert model.predict({"item": range(4)})["mean"].arg_max() == 2


@pytest.mark.parametrize("name", BY_ITEM)
def test_the_same_pair_twice_is_two_trials(name):
    def mean(copies):
        rows = [("u", "b", 0)] * 30 + [("v", "c", 1)] * 3 + [("w", "a", 1)] * copies
        log = pl.DataFrame(rows, ["user", "item", "click"], orient="row")
        return fit(name, log).predict({"item": ["a"]})["mean"][0]

    assert mean(2) > mean(1)


@pytest.mark.parametrize(
    "name", ["popular", "constant", "item-mean", "bilinear", "item-knn", "als"]
)
def test_weights_undo_the_sampling_of_non_clicks(name, clicks):
    log = clicks.log.with_columns(weight=10 - 9 * pl.col("response"))
    kept = log.filter((pl.col("response") == 1) | (np.arange(len(log)) % 10 == 0))
    predicted = fit(name, kept, clicks.users, clicks.items).predict(clicks.pairs(5000))
    # Without its weights the sample's rate is three times the truth.
    assert predicted["mean"].mean() == pytest.approx(predicted["truth"].mean(), rel=0.2)


@pytest.fixture(scope="module")
def loss(clicks):
    test = clicks.pairs(5000)

    def loss(name, users=None, items=None):
        predicted = fit(name, clicks.log[:8000], users, items).predict(test)
        return log_loss(test["truth"].to_numpy(), predicted["mean"].to_numpy())

    return loss


@pytest.mark.parametrize("name", BY_FEATURES)
def test_awkward_features_do_no_harm_and_infinite_ones_are_refused(name, clicks, loss):
    x = pl.col("x")
    odd = clicks.items.with_columns(same=1, copy=x, tiny=x * 1e-30, huge=x * 1e12, own="item")
    assert loss(name, items=odd) < 1.01 * loss(name, items=clicks.items)
    endless = clicks.items.with_columns(clicks.items["x"].clone().scatter(2, np.inf))
    with pytest.raises(fl.InputError, match="row 3, column 'x'"):
        loss(name, items=endless)


@pytest.mark.parametrize("name", BY_FEATURES)
def test_shuffled_features_are_no_worse_than_none(name, clicks, loss):
    shuffled = clicks.users.with_columns(pl.col("user").shuffle(0))
    assert loss(name, shuffled) < 1.01 * loss(name)


@pytest.mark.parametrize("name", ["popular", "als", "online-uu"])
def test_a_copied_state_goes_on_as_the_first_does(name, clicks):
    first, second, pairs = (fl.read(clicks.pairs(200)).events for _ in range(3))
    learner = fit(name, clicks.log[:2000]).learner()
    learner.update(first, 0)
    found = []
    for each in copy.deepcopy(learner), learner:
        each.update(second, 0)
        found.append(list(each.predict(pairs).values()))
    np.testing.assert_array_equal(*found)


def test_als_is_the_same_on_any_number_of_threads(simulator):
    log = simulator(clicks=False, events=120_000).log
    one, four = (fit("als", log, threads=count).predict(log[:200]) for count in (1, 4))
    assert_frame_equal(one, four, check_exact=True)
