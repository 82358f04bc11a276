import copy
import pickle

import numpy as np
import polars as pl
import pytest

import frontlist as fl
from frontlist.explore import EpsilonGreedy, Greedy
from frontlist.recommender.batch import top_lists


@pytest.fixture(params=["rlfm", "none"])
def model(request, clicks):
    return clicks.model if request.param == "rlfm" else None


def items_of(decision):
    return [shown.item for shown in decision.items]


def scores(recommender, items, user=None, **options):
    shown = recommender.recommend(user, len(items), candidates=items, **options).items
    return np.array([each.score for each in sorted(shown, key=lambda s: items.index(s.item))])


def test_greedy_lists_are_the_models_predictions_less_what_was_clicked(clicks):
    shown = fl.Recommender(clicks.model, Greedy()).recommend("u3", k=5).items
    clicked = clicks.log.filter(user="u3", response=1)["item"].to_list()
    pairs = clicks.items.select("item", user=pl.lit("u3")).filter(~pl.col("item").is_in(clicked))
    best = clicks.model.predict(pairs).sort("mean", descending=True)[:5]
    assert [each.item for each in shown] == best["item"].to_list()
    np.testing.assert_allclose([(each.score, each.sd) for each in shown], best["mean", "sd"])
    assert [each.position for each in shown] == [1, 2, 3, 4, 5]


def test_a_batch_and_single_calls_agree(model, clicks):
    events = clicks.pairs(200, new_items=True).drop("truth")
    events = events.with_columns(
        position=pl.int_range(200) % 3 + 1,
        time=1e9 + 600 * pl.int_range(200),
        weight=2,
    )
    batch, single = fl.Recommender(model, seed=3), fl.Recommender(model, seed=3)
    for recommender in batch, single:
        recommender.add_items(clicks.items)
    batch.learn(events)
    for row in events.iter_rows(named=True):
        single.learn(**row)
    users = [*events["user"][:40], None, "stranger"]
    expected = [
        (visit, user, each.item, each.position, each.score, each.sd, each.probability)
        for visit, user in enumerate(users)
        for each in single.recommend(user, 3).items
    ]
    assert batch.recommend_many(users, 3).rows() == expected


def test_a_copy_carries_on_like_the_original(model, clicks):
    first, second = clicks.pairs(100), clicks.pairs(100)
    original = fl.Recommender(model, seed=0, clock=float)
    original.learn(first)
    copies = copy.deepcopy(original), pickle.loads(pickle.dumps(original))
    decisions = []
    for recommender in original, *copies:
        recommender.learn(second)
        decisions.append(recommender.recommend("u1"))
    assert decisions[0] == decisions[1] == decisions[2]


def test_lists_have_min_k_eligible_distinct_items():
    recommender = fl.Recommender(seed=0)
    assert recommender.recommend("u").items == []
    recommender.learn([{"user": "all", "item": item, "click": 1} for item in "abc"])
    assert (
        recommender.recommend_many(["x", "all", "y"], 10**9)["visit"].to_list() == [0] * 3 + [2] * 3
    )
    assert len(recommender.recommend("all", include_seen=True).items) == 3
    assert sorted(items_of(recommender.recommend("all", candidates=["a", "a", 7]))) == ["7", "a"]
    assert items_of(recommender.recommend(exclude=["a", "c", "unknown"])) == ["b"]
    assert recommender.recommend(candidates=[]).items == []


def test_removed_ended_and_future_items_are_never_shown(model):
    now = [100.0]
    recommender = fl.Recommender(model, EpsilonGreedy(epsilon=0.5), clock=lambda: now[0])
    recommender.remove_items(recommender.learner.items.names)
    lives = {"item": ["gone", "ends", "starts", "always"], "starts": [0, 0, 200, None]}
    recommender.add_items(pl.DataFrame({**lives, "ends": [None, 200, None, None]}))
    recommender.remove_items(["gone"])
    recommender.learn(item="gone", response=1)
    for now[0], live in (199.0, "ends"), (200.0, "starts"):
        for candidates in None, lives["item"]:
            shown = recommender.recommend_many([None] * 200, 4, candidates=candidates)
            assert set(shown["item"]) == {live, "always"}


def test_new_items_and_users_are_scored_from_features_at_once(clicks):
    recommender = fl.Recommender(clicks.model, Greedy())
    recommender.add_items([{"item": f"new-{group}", "group": group, "x": 0} for group in "abc"])
    recommender.add_users([{"user": "stored", "group": "b", "x": 0}])
    names = ["new-a", "new-b", "new-c"]
    stored = scores(recommender, names, "stored")
    assert stored.argmax() == 1
    passing = scores(recommender, names, user_features={"group": "b", "x": 0})
    np.testing.assert_allclose(passing, stored, rtol=1e-6)
    inline = [{"item": "inline", "features": {"group": "b", "x": 0}}]
    assert recommender.recommend("stored", candidates=inline).items[0].score == stored[1]
    assert "inline" not in items_of(recommender.recommend(k=1000))


def test_new_features_keep_what_was_learned(clicks):
    """Evidence and then a prior give what the prior and then the evidence give."""
    early, late = fl.Recommender(clicks.model), fl.Recommender(clicks.model)
    early.add_items([{"item": "n", "group": "a", "x": 1}])
    late.add_items([{"item": "n", "group": "c", "x": 0}])
    for recommender in early, late:
        recommender.learn(clicks.pairs(1).select(item=pl.lit("n"), clicks=600, views=1000))
    late.add_items([{"item": "n", "group": "a", "x": 1}])
    assert scores(late, ["n"]) == pytest.approx(scores(early, ["n"]), abs=0.02)
    assert scores(late, ["n"]) > 1.3 * clicks.model.predict([{"item": "n"}])["mean"][0]


def test_a_user_learns_and_anonymous_visitors_share_nothing(ratings):
    recommender, items = fl.Recommender(ratings.model), [f"i{number}" for number in range(30)]
    before = scores(recommender, items).mean()
    for user in None, "keen":
        recommender.learn([{"user": user, "item": item, "rating": 5.5} for item in items])
    assert scores(recommender, items, "keen").mean() > before + 1.5
    assert scores(recommender, items).mean() < before + 0.3


def test_a_removed_user_is_a_stranger(clicks):
    recommender = fl.Recommender(clicks.model, Greedy())
    before = clicks.model.predict(clicks.log[:200])
    recommender.learn(user="u1", item="i50", response=1)
    recommender.remove_users(["u1"])
    removed, stranger = (recommender.recommend(user, 100).items for user in ("u1", "stranger"))
    np.testing.assert_allclose([s.score for s in removed], [s.score for s in stranger], rtol=1e-5)
    assert clicks.model.predict(clicks.log[:200]).equals(before)


def test_the_clearly_best_of_four_wins(model):
    recommender, rng = fl.Recommender(model, seed=0), np.random.default_rng(0)
    rates, served = {"a": 0.05, "b": 0.05, "c": 0.3, "d": 0.05}, []
    for _ in range(1500):
        [item] = items_of(recommender.recommend(k=1, candidates=list(rates)))
        recommender.learn(item=item, response=rng.random() < rates[item])
        served.append(item)
    assert served[-500:].count("c") > 450


def test_equal_items_started_in_different_slots_converge(model):
    """They never change places. The slots' effects come from other items, and only later."""
    recommender, rng = fl.Recommender(model, clock=float), np.random.default_rng(0)

    def show(items, positions):
        clicked = rng.random(len(items)) < 0.2 / positions
        recommender.learn({"item": items, "position": positions, "click": clicked})

    show(np.tile(["top", "low"], 10_000), np.tile([1, 3], 10_000))
    show(rng.choice(list("abcdefgh"), 40_000), rng.choice([1, 3], 40_000))
    top, low = scores(recommender, ["top", "low"])
    # The ratio rests on about 670 and 1,330 clicks in slot 3, so its error is about 6%.
    assert low / top == pytest.approx(1, abs=0.2)


def test_a_quiet_night_is_not_blamed_on_the_item_shown_then(model):
    recommender, rng = fl.Recommender(model), np.random.default_rng(0)
    others = [f"other-{number}" for number in range(20)]
    for hour in range(24):
        rate, new = (0.2, "day") if hour < 12 else (0.1, "night")
        items = rng.choice(others + [new] * 4 * (hour % 12 > 1), 6000)
        times = 3600 * (hour + np.arange(6000) / 6000)
        recommender.learn({"item": items, "click": rng.random(6000) < rate, "time": times})
    day, night = scores(recommender, ["day", "night"])
    assert night / day > 0.75  # 0.5 if the night were blamed on the item


def test_a_refused_batch_teaches_nothing(model):
    recommender = fl.Recommender(model)
    before = scores(recommender, ["i1"])
    with pytest.raises(fl.InputError, match="row 2, column 'click': 5 is not 0 or 1"):
        recommender.learn([{"item": "i1", "click": 1}, {"item": "i1", "click": 5}])
    assert scores(recommender, ["i1"]) == before


@pytest.mark.parametrize(
    ("event", "message"),
    [
        ({"response": 1}, "no item"),
        ({"item": "a", "response": "much"}, "not a response"),
        ({"item": "a", "response": 1, "probability": 0}, "not a probability"),
        ({"item": "a", "response": 1, "colour": "red"}, "not a role"),
        ({"item": 1.5, "response": 1}, "not an id"),
    ],
)
def test_a_bad_event_is_refused(event, message):
    with pytest.raises(fl.InputError, match=message):
        fl.Recommender().learn(**event)


def test_a_table_of_candidates_gives_the_lists_of_single_calls(clicks, monkeypatch):
    monkeypatch.setattr("frontlist.recommender.pipeline.PAIRS_AT_ONCE", 20)
    recommender, pairs = fl.Recommender(clicks.model, Greedy()), clicks.pairs(900)["user", "item"]
    recommender.remove_items(["i1"])
    for users, table in (None, pairs), (["u7", "stranger", "u3"], pairs), (None, pairs[["item"]]):
        lists = top_lists(recommender, users, 2, table)
        for user in users or ["u3", "u7"]:
            offered = (table.filter(user=user) if "user" in table else table)["item"]
            alone = recommender.recommend(user, 2, candidates=offered)
            assert lists.filter(user=user)["item"].to_list() == items_of(alone)
    with pytest.raises(fl.InputError, match=r"row 2.*is not an id"):
        top_lists(recommender, None, 2, {"user": ["u1", None], "item": ["i2", "i3"]})
