import pickle
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import frontlist as fl
from frontlist.explore import POLICIES, Bayes2x2, BayesGeneral, Exp3, HorizonIndex, Thompson, policy

ITEMS = list("abcde")
COUNTS = pl.DataFrame(
    {"item": ITEMS, "clicks": [60, 0, 5, 0, 30], "views": [1000, 0, 100, 80, 800]}
)


def served(chosen, ends=None):
    recommender = fl.Recommender(None, chosen, seed=0, clock=float)
    recommender.add_items([{"item": item, "ends": ends} for item in ITEMS])
    recommender.learn(COUNTS)
    return recommender


def frequencies(shown, position=1):
    items = shown.filter(position=position)["item"].to_numpy()
    return items[:, None] == np.array(ITEMS)


@pytest.mark.parametrize("name", POLICIES)
def test_probabilities_are_exact_in_every_slot(name, assert_mean):
    shown = served(policy(name, {"epsilon": 0.1})).recommend_many([None] * 9000, 3)
    assert shown.n_unique(["visit", "item"]) == 27_000
    for position in 1, 2, 3:
        chances = shown.filter(position=position)["probability"].to_numpy()
        assert_mean(frequencies(shown, position) / chances[:, None], 1)


@pytest.mark.parametrize(
    "scheme", [Bayes2x2(), BayesGeneral(), policy("b-ucb1"), Thompson(cap=0.3)]
)
def test_one_slot_is_served_in_the_planned_shares(scheme, assert_mean):
    recommender = served(replace(scheme, epsilon=0, traffic=500), ends=11 * 300)
    known = recommender.recommend_many([None], 5).sort("item")
    alpha = (known["score"] / known["sd"]).to_numpy() ** 2
    plan = scheme.plan(alpha, alpha / known["score"].to_numpy(), remaining=10, traffic=500)
    assert 0.1 < plan.max() < 0.99
    assert_mean(frequencies(recommender.recommend_many([None] * 30_000, 1)), plan)


def test_a_cap_counts_the_random_lists(assert_mean):
    shown = served(policy("b-ucb1", {"cap": 0.15, "epsilon": 0.1})).recommend_many(
        [None] * 30_000, 1
    )
    assert_mean(frequencies(shown)[:, 0], 0.85 + 0.1 / 5)


@pytest.mark.parametrize("scheme", [HorizonIndex(), Bayes2x2(), Exp3()])
def test_batches_single_calls_and_copies_agree(scheme):
    events = pl.concat([COUNTS] * 6).with_columns(time=1000 * pl.int_range(30))
    batch, single = served(scheme), served(scheme)
    batch.learn(events)
    for row in events.iter_rows(named=True):
        single.learn(item=row["item"], response=row["clicks"], views=row["views"], time=row["time"])
    single = pickle.loads(pickle.dumps(single))
    expected = [(s.item, s.probability) for _ in range(40) for s in single.recommend(k=2).items]
    assert batch.recommend_many([None] * 40, 2)["item", "probability"].rows() == expected


def test_exp3_gains_each_intervals_clicks_per_view(assert_mean):
    recommender = served(Exp3(eta=20, share=0, epsilon=0))
    recommender.learn(item="a", response=0, time=300)
    weights = np.exp(20 * np.array([0.06, 0, 0.05, 0, 30 / 800]))
    assert_mean(frequencies(recommender.recommend_many([None] * 9000, 1)), weights / weights.sum())


@pytest.mark.parametrize("scheme", [HorizonIndex(epsilon=0), Bayes2x2(epsilon=0)])
def test_a_new_item_is_tried_only_if_life_and_traffic_can_repay_it(scheme):
    def share_of_new(ends, hourly_views):
        recommender = fl.Recommender(None, scheme, seed=0, clock=lambda: 36_000.0)
        recommender.add_items([{"item": "b", "ends": ends}])
        recommender.learn(
            {"item": ["a", "c"], "clicks": [600, 200], "views": [1e4, 1e4], "time": [0, 0]}
        )
        hours = pl.DataFrame({"time": 3600 * np.arange(1, 10)})
        recommender.learn(
            hours.with_columns(item=pl.lit("c"), clicks=hourly_views / 50, views=hourly_views)
        )
        return frequencies(recommender.recommend_many([None] * 1000, 1))[:, 1].mean()

    assert share_of_new(1e5, 5000) > 0.05
    assert share_of_new(36_010, 5000) < 0.01
    assert share_of_new(1e5, 1) < 0.01


def test_items_that_start_later_reach_bayes_general():
    def share_of_the_best(star_starts):
        recommender = served(BayesGeneral(epsilon=0), ends=9000)
        recommender.add_items([{"item": "star", "starts": star_starts}])
        recommender.learn(item="star", response=9000, views=30_000)
        shown = recommender.recommend_many([None] * 2000, 1)
        return (shown["score"] == shown["score"].max()).mean()

    assert share_of_the_best(300) > 0.99 > 0.9 > share_of_the_best(20_000)


def test_any_click_model_can_be_planned_for_but_no_rating_model(clicks, ratings):
    assert len(fl.Recommender(clicks.model, Bayes2x2()).recommend("u1", 3).items) == 3
    with pytest.raises(fl.InputError, match="of ratings"):
        fl.Recommender(ratings.model, Bayes2x2())
