"""RLFM on positive-only logs, on ordered levels, and by EM."""

import pickle

import numpy as np
import polars as pl
import pytest
from scipy.special import ndtr
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsRegressor

import frontlist as fl
from frontlist.feedback.events import Impression, Outcome, Visit
from frontlist.feedback.tables import events_of
from frontlist.feedback.training import RewardJoiner
from frontlist.metrics import rmse

pytestmark = pytest.mark.filterwarnings("ignore::frontlist.ConvergenceWarning")
TOPICS = ["golf putt green", "stock bond yield", "opera aria tenor", "pasta sauce basil"]


@pytest.fixture(scope="module")
def saves():
    """User `u` and item `i` have the topics `u % 4` and `i % 4`. Items from 100 on are new."""
    rng, users = np.random.default_rng(0), np.arange(200).repeat(8)
    log = pl.DataFrame({"user": users, "item": 4 * rng.integers(25, size=1600) + users % 4})
    items = {"item": range(120), "title": [f"{TOPICS[i % 4]} no{i}" for i in range(120)]}
    people = {"user": range(204), "club": [f"club {u % 4}" for u in range(204)]}
    return fl.RLFM().fit(fl.read(log, people, items))


def topics(recommender, user, **options):
    return {int(shown.item) % 4 for shown in recommender.recommend(user, 5, **options).items}


def test_a_positive_only_log_ranks_old_and_new_items_for_old_and_new_users(saves):
    assert saves.summary()["family"] == "implicit"
    recommender = fl.Recommender(saves, fl.explore.Greedy())
    for user in 0, 1, 202, 203:
        assert topics(recommender, user) == {user % 4}
        assert topics(recommender, user, candidates=range(100, 120)) == {user % 4}
    assert topics(recommender, None, user_features={"club": "club 2"}) == {2}
    recommender.add_items([{"item": 1001, "title": "Bond yield"}, {"item": 1002, "title": "Aria"}])
    assert recommender.recommend(1, 1, candidates=[1002, 1001]).items[0].item == 1001


def test_a_save_moves_its_user_and_a_new_item_and_can_be_forgotten(saves):
    recommender = fl.Recommender(saves, fl.explore.Greedy())
    stranger = recommender.recommend("new", 5)
    for item in 3, 7, 11:
        recommender.learn(user="new", item=item)
    assert topics(recommender, "new") == {3}
    assert "7" not in {shown.item for shown in recommender.recommend("new", 200).items}
    recommender.remove_users(["new"])
    assert recommender.recommend("new", 5) == stranger

    recommender.learn({"user": [2, 6, 10, 14], "item": ["bare"] * 4})
    near, far = (recommender.recommend(u, candidates=["bare"]).items[0].score for u in (18, 19))
    assert near > far + 0.1


def test_a_batch_of_events_equals_single_ones_across_a_snapshot(saves):
    rng = np.random.default_rng(0)
    events = pl.DataFrame(
        {"user": rng.integers(195, 210, size=40), "item": rng.integers(95, 125, size=40)}
    )
    for log in events, events.with_columns(response=pl.int_range(40) % 3 < 2):
        batch, single = (fl.Recommender(saves, seed=0, clock=float) for _ in range(2))
        batch.learn(log)
        for number, event in enumerate(log.to_dicts()):
            single = pickle.loads(pickle.dumps(single)) if number == 20 else single
            single.learn(**event)
        one, other = (each.recommend_many(range(195, 210)) for each in (batch, single))
        np.testing.assert_allclose(one["score"], other["score"], atol=1e-5)


def test_non_clicks_lower_an_item_and_ones_alone_leave_its_bias(saves):
    recommender = fl.Recommender(saves, fl.explore.Greedy())

    def lead():
        scores = {s.item: s.score for s in recommender.recommend(0, candidates=[0, 4]).items}
        return scores[0] - scores[4]

    before, joiner = lead(), RewardJoiner()
    recommender.learn({"item": [0] * 50, "response": [1] * 50})
    assert lead() == pytest.approx(before)
    for number in range(1, 101):
        joiner.open(number, 0, Impression("", "", Visit(), ("0", "4")[:: 1 - 2 * (number % 2)]))
        if number % 3 == 0:
            joiner.note(Outcome(number, "4", "click", 1), "click")
    examples = joiner.settle(100, recommender.learner.clicks, False)
    recommender.learn(events_of(examples, recommender.learner.vocabulary))
    assert lead() < before - 0.1


@pytest.mark.parametrize(
    "log",
    [
        {"item": list("abbbcc")},
        {"user": range(6), "item": list("abbbcc"), "click": [1] * 6},
        {"item": list("abcd"), "weight": [1, 30, 5, 0]},
    ],
)
def test_without_histories_the_most_chosen_item_leads(log):
    assert (
        fl.Recommender(fl.RLFM(sweeps=200).fit(log), fl.explore.Greedy())
        .recommend(k=1)
        .items[0]
        .item
        == "b"
    )


def test_ordinal_levels_get_their_true_probabilities(simulator):
    world, cuts, levels = simulator(clicks=False), np.array([2.0, 2.3, 3.6]), np.array([1, 2, 4, 8])
    log = world.log.with_columns(response=levels[cuts.searchsorted(world.log["response"])])
    model, pairs = (
        fl.RLFM(4, "ordinal").fit(fl.read(log, world.users, world.items)),
        world.pairs(3000),
    )
    # The noise has an sd of 0.5, and each gap is pinned by thousands of events.
    np.testing.assert_allclose(
        np.diff(model.summary()["cut_points"]), np.diff(cuts) / 0.5, rtol=0.06
    )
    predicted = model.predict(pairs)
    chances = predicted["p_1", "p_2", "p_4", "p_8"].to_numpy()
    truth = np.diff(ndtr((cuts - pairs["truth"].to_numpy()[:, None]) / 0.5), prepend=0, append=1)
    assert np.abs(chances - truth).mean() < 0.05
    np.testing.assert_allclose(chances @ levels, predicted["mean"])
    low, near, high = (
        model.predict([{"user": "new", "item": "i0", "response": y}] * 2, online=True)["mean"][1]
        for y in (1, 7, 8)
    )
    assert low < near == high
    with pytest.raises(fl.InputError, match="2 to 21 levels"):
        fl.RLFM(family="ordinal").fit(world.log)


@pytest.mark.parametrize(
    "regressor", [None, "lasso", "forest", "boosting", KNeighborsRegressor(20)]
)
def test_em_scores_new_items_with_any_regressor_and_saves_it(regressor, tmp_path):
    rng, bent = np.random.default_rng(0), regressor not in (None, "lasso")
    x, item = rng.uniform(-1, 1, 400), rng.integers(300, size=6000)
    effects = np.cos(np.pi * x) if bent else x
    biases = effects + rng.normal(0, 0.3, 400)
    log = {"item": item, "rating": biases[item] + rng.normal(0, 0.5, 6000)}
    model = fl.RLFM(sweeps=40, method="mcem", regressor=regressor)
    model.fit(fl.read(log, items={"item": range(400), "x": x})).save(tmp_path / "a.model")
    loaded = fl.load(tmp_path / "a.model")
    predicted = loaded.predict({"item": ["new"] * 100 + [*map(str, range(300, 400))]})[100:]
    assert rmse(effects[300:], predicted["mean"].to_numpy()) < 0.15
    assert loaded.summary()["item_prior"]["bias_sd"] == pytest.approx(0.3, abs=0.06)
    later = loaded.predict({"item": ["z"]}, items={"item": ["z"], "x": x[-1:]})
    assert later["mean"][0] == pytest.approx(predicted["mean"][-1], abs=1e-5)


class Homemade(Ridge):
    pass


def test_a_regressor_that_cannot_be_stored_safely_is_refused(ratings):
    data = fl.read(ratings.log, ratings.users)
    for regressor, message in (Homemade(), "read back safely"), ("oak", "regressor must be"):
        with pytest.raises(fl.InputError, match=message):
            fl.RLFM(sweeps=2, method="mcem", regressor=regressor).fit(data)


def test_importance_recovers_a_columns_effect(ratings):
    sizes = ratings.model.summary()["importance"]["user"]
    assert list(sizes) == ["group", "x"]
    # The slope is 0.3, from 320 users whose own biases have an sd of 0.3.
    assert sizes["x"] == pytest.approx(0.3, abs=0.07)
