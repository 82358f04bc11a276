import copy

import numpy as np
import polars as pl
import pytest
from scipy.stats import binom

import frontlist as fl
from frontlist.objectives import (
    AfterClick,
    Floor,
    GammaValues,
    Goal,
    InfeasibleFloors,
    PerView,
    Planned,
)
from frontlist.objectives.epochs import Account, Window

GOAL = Goal("revenue", [Floor("clicks", keep=0.9)])
PRICES = {"revenue": AfterClick({"a": 10, "b": 60, "c": 1})}


def serving(policy, **rates):
    recommender = fl.Recommender(policy=policy, seed=0, clock=lambda: 0.0)
    rates = rates or {"a": 0.1, "b": 0.05, "c": 0.02}
    recommender.learn([{"item": k, "clicks": r * 1e8, "views": 1e8} for k, r in rates.items()])
    return recommender


def logged(recommender, visits=300, **options):
    visits = [None] * visits if isinstance(visits, int) else visits
    shown = recommender.recommend_many(visits, k=1, **options)
    return dict(shown.select("item", pl.col("probability").round(3)).unique().iter_rows())


def test_it_serves_the_baseline_and_then_the_plan_with_exact_probabilities():
    recommender = serving(policy := Planned(GOAL, PRICES, epsilon=0.3))
    assert logged(recommender) == {"a": 0.8, "b": 0.1, "c": 0.1}
    plan = policy.replan()
    assert plan.result.totals["revenue"] == pytest.approx(0.8 * 1 + 0.2 * 3, rel=1e-3)
    assert logged(recommender) == {"a": 0.66, "b": 0.24, "c": 0.1}
    share = (recommender.recommend_many([None] * 20_000, k=1)["item"] == "b").mean()
    assert share == pytest.approx(0.24, abs=5 * (0.24 * 0.76 / 20_000) ** 0.5)
    assert len(policy.epoch.kept) == 5000


def test_plain_weights_need_no_solve():
    goal = Goal({"clicks": 100, "revenue": 1})
    shown = serving(Planned(goal, PRICES, epsilon=0)).recommend(k=3).items
    assert [(each.item, each.probability) for each in shown] == [("a", 1), ("b", 1), ("c", 1)]
    goal = Goal({"clicks": 10, "revenue": 1})
    assert logged(serving(Planned(goal, PRICES, epsilon=0))) == {"b": 1}


def test_a_batch_is_the_same_as_single_visits(clicks):
    prices = {item: n % 7 for n, item in enumerate(clicks.items["item"])}
    goal = Goal("revenue", GOAL.floors, slots=[1, 0.5], smoothing=1)
    policy, users = Planned(goal, {"revenue": AfterClick(prices)}), clicks.users["user"].to_list()
    first = fl.Recommender(clicks.model, policy, seed=1)
    first.recommend_many(users, k=2)
    policy.replan()
    second = copy.deepcopy(first)
    singles = [
        (s.item, s.probability) for user in users[:40] for s in first.recommend(user, 2).items
    ]
    items, probabilities = second.recommend_many(users[:40], k=2)["item", "probability"]
    assert items.to_list() == [item for item, _ in singles]
    assert probabilities.to_list() == pytest.approx([chance for _, chance in singles])


def test_a_regression_model_predicts_an_objective(clicks, ratings):
    policy = Planned(Goal("stars"), {"stars": PerView(ratings.model)}, optimism=0, epsilon=0)
    items = clicks.items["item"].to_list()
    best = ratings.model.predict({"user": ["u3"] * 60, "item": items}).sort("mean")["item"][-1]
    [shown] = fl.Recommender(clicks.model, policy).recommend("u3", 1, candidates=items).items
    assert shown.item == best


def test_values_are_by_segment_and_change_only_with_the_plan():
    values = GammaValues()
    policy = Planned(
        Goal("seconds"), {"seconds": AfterClick(values)},
        segment="age", segments={"ann": "old"}, epsilon=0,
    )  # fmt: skip
    recommender = serving(policy)
    for segment, item, value in [("old", "b", 90), ("old", "a", 9), ("young", "a", 90)] * 50:
        values.learn(item, 1, value, segment)
    assert logged(recommender, ["ann"]) == {"a": 1}
    policy.replan()
    assert logged(recommender, ["ann"]) == {"b": 1}
    assert recommender.recommend("ann", 1, user_features={"age": "young"}).items[0].item == "a"


def test_exploration_is_paid_for_within_the_floor():
    policy = Planned(Goal("clicks", [Floor("clicks", keep=0.99)]), optimism=3, epsilon=0)
    recommender = serving(policy, a=0.1)
    recommender.learn(item="new", response=1, views=20)
    logged(recommender)
    [held] = policy.replan().result.floors
    assert held.reached == pytest.approx(0.99 * held.baseline)
    assert logged(recommender).keys() == {"a", "new"}


def test_a_failed_solve_keeps_the_last_plan_and_an_empty_group_is_left_out():
    floors = [Floor("clicks", at_least=0.09), Floor("views", at_least=0.1, group="local")]
    recommender = serving(policy := Planned(Goal("revenue", floors), PRICES, epsilon=0))
    with pytest.raises(fl.InputError, match="no visits"):
        policy.replan()
    logged(recommender)
    plan = policy.replan()
    assert policy.left_out == floors[1:]
    logged(recommender, candidates=["b", "c"])
    with pytest.raises(InfeasibleFloors, match=r"clicks asks for 0\.09 and alone can reach 0\.05"):
        policy.replan()
    assert policy.current is plan
    assert logged(recommender) == {"a": 0.8, "b": 0.2}


def test_a_group_floor_covers_items_that_arrive_after_the_solve():
    floor = Floor("views", at_least=0.25, group="local")
    groups = {"c": "local", "d": "local|sport"}
    policy = Planned(Goal("clicks", [floor]), groups=groups, epsilon=0, optimism=0)
    logged(recommender := serving(policy))
    policy.replan()
    assert logged(recommender) == {"a": 0.75, "c": 0.25}
    recommender.learn(item="d", response=3e6, views=1e8)
    assert logged(recommender) == {"d": 1}


@pytest.mark.parametrize(("window", "holds"), [(1, False), (6, True)])
def test_a_window_makes_up_for_a_change_that_the_plan_did_not_foresee(window, holds):
    policy = Planned(GOAL, {"revenue": AfterClick({"a": 10, "b": 60, "d": 90})}, window=window)
    recommender, got = serving(policy, a=0.1, b=0.05, d=0.07), 0.0
    for epoch in range(6):
        # The third epoch is the first to offer d, which then takes all the traffic.
        logged(recommender, 100, candidates=["a", "b", "d"][: 2 + (epoch >= 2)])
        got += policy.current.judge(policy.epoch.scores(policy.rows, {})).totals["clicks"] / 6
        policy.replan()
    assert (got == pytest.approx(0.09, rel=1e-3)) == holds
    assert got < 0.0901


def test_a_surplus_lapses_with_its_window_and_a_debt_is_carried_once():
    window, floors = Window(2), [Floor("a", keep=1), Floor("b", keep=1)]
    window.record(floors, [10, 10], [14, 4])
    assert window.extra(floors).tolist() == [-4, 6]
    window.record(floors, [10, 10], [10, 10])
    assert window.extra(floors).tolist() == [0, 3]
    window.record(floors, [10, 10], [10, 10])
    assert window.accounts[floors[1]] == Account(10, 10, 6)
    window.record(floors, [10, 10], [10, 9])
    assert np.array_equal(window.extra(floors), [0, 0.5])


@pytest.mark.parametrize(
    ("objectives", "message"),
    [
        ({}, "nothing predicts 'revenue'"),
        ({"revenue": AfterClick({"a": np.nan})}, "item 'a' is nan"),
        ({"revenue": AfterClick("a.model")}, "is not a model"),
        (PRICES | {"clicks": PerView({})}, "the serving model predicts"),
    ],
)
def test_an_objective_without_a_predictor_is_refused(objectives, message):
    with pytest.raises(fl.InputError, match=message):
        Planned(GOAL, objectives)


def test_a_served_plan_keeps_its_floor_on_the_next_visits(clicks):
    prices = {"revenue": AfterClick({item: n % 7 for n, item in enumerate(clicks.items["item"])})}
    rng, epochs = np.random.default_rng(0), 30

    def misses(**margin):
        policy = Planned(GOAL, prices, epsilon=0, optimism=0, **margin)
        recommender, count = fl.Recommender(clicks.model, policy), 0
        for _ in range(epochs):
            recommender.recommend_many(rng.choice(clicks.users["user"], 200).tolist(), k=1)
            policy.replan()
            count += any(each.got < each.asked for each in policy.window.accounts.values())
        return count

    # Both epochs are samples, so three errors of one are 2.1 of the gap: a miss has chance 1.7%.
    assert misses() <= binom.ppf(0.999, epochs, 0.017) < misses(margin=0)
