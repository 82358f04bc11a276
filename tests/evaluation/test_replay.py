import numpy as np
import polars as pl
import pytest

import frontlist as fl
from benchmarks.coverage import replay_study, simulate_log


def result(findings, estimator="self-normalised", policy=None):
    rows = findings.results.filter(estimator=estimator)
    return (rows if policy is None else rows.filter(policy=policy)).row(0, named=True)


def uniform_log(rates, rows, seed=0):
    rng = np.random.default_rng(seed)
    items = rng.integers(len(rates), size=rows)
    clicks = rng.random(rows) < np.array(rates)[items]
    return pl.DataFrame({"item": items, "click": clicks, "probability": 1 / len(rates)})


@pytest.mark.parametrize("logger", ["uniform", "recommender"])
def test_estimates_are_unbiased_and_intervals_cover(logger):
    runs = 100
    study = replay_study(logger, runs)
    assert ("matching" in study["estimator"]) == (logger == "uniform")
    unbiased = study.filter(pl.col("estimator").is_in(["inverse-probability", "doubly-robust"]))
    assert unbiased["errors"].abs().max() < 4
    assert study["coverage"].min() > 0.95 - 4 * (0.95 * 0.05 / runs) ** 0.5
    assert study["coverage"].mean() < 0.99


def test_estimates_by_hand():
    log = {"item": list("abab"), "click": [1, 0, 0, 1], "probability": [0.8, 0.2, 0.4, 0.6]}
    findings = fl.replay(log, "fixed:a")
    assert result(findings, "inverse-probability")["value"] == pytest.approx(1.25 / 4)
    row = result(findings)
    assert (row["value"], row["matched"]) == (pytest.approx(1.25 / 3.75), 2)
    assert row["effective_sample_size"] == pytest.approx(3.75**2 / (1.25**2 + 2.5**2))
    assert findings.verdict.startswith("cannot tell")


def test_rewards_of_both_signs_average_to_nothing_under_random():
    log = uniform_log([0] * 10, 5000).with_columns(gain=pl.col("item") % 2 * 2 - 1)
    for row in fl.replay(log, "random", reward="gain").results.rows(named=True):
        assert row["low"] < 0 < row["high"] < 0.15


def test_a_learner_finds_the_third_of_four_items_unless_feedback_is_too_late():
    log = uniform_log([0.1, 0.1, 0.5, 0.1], 8000).with_columns(time=1e9 + pl.int_range(8000))
    assert result(fl.replay(log, "popular", learn=True, explore=True))["value"] > 0.4
    assert result(fl.replay(log, "popular", learn=True, delay=8000))["value"] < 0.15
    assert result(fl.replay(log, "popular"))["value"] < 0.15


@pytest.mark.parametrize("bad", [0, 1.2, None])
def test_a_bad_probability_is_refused_by_row(bad):
    log = {"item": ["a", "b"], "click": [0, 1], "probability": [0.5, bad]}
    with pytest.raises(fl.InputError, match="row 2, column 'probability'"):
        fl.replay(log, "random")


def test_a_log_without_probabilities_must_be_called_uniform():
    log = uniform_log([0.1, 0.3], 500)
    with pytest.raises(fl.InputError, match="uniform=True"):
        fl.replay(log.drop("probability"), "fixed:1")
    told = fl.replay(log.drop("probability"), "fixed:1", uniform=True)
    assert told.results.equals(fl.replay(log, "fixed:1").results)


def test_it_cannot_tell_without_support():
    log = uniform_log([0.1, 0.3], 3000)
    assert result(fl.replay(log, "fixed:absent"))["value"] is None
    wider = fl.replay(log, ["random", "fixed:1"], items={"item": range(4)})
    assert result(wider)["unsupported"] == pytest.approx(0.5)
    assert wider.verdict.startswith("fixed:1 is best of those with evidence")
    alone = fl.replay(log, "random", items={"item": range(4)})
    assert alone.verdict == "cannot tell: the log does not support random"


def test_a_model_is_matched_just_where_it_would_have_served_the_logged_item(clicks):
    rng, names = np.random.default_rng(0), [f"i{number}" for number in range(12)]
    users = [f"u{number}" for number in rng.integers(20, size=600)]
    offers = [rng.permutation(names)[: rng.integers(2, 5)].tolist() for _ in users]
    pools = pl.DataFrame({"decision": range(600), "item": offers}).explode("item")
    log = (
        pools.with_columns(probability=1 / pl.len().over("decision"))
        .group_by("decision", maintain_order=True)
        .head(2)
        .with_columns(user=pl.Series(users).gather(np.arange(1200) // 2))
        .with_columns(position=pl.int_range(1200) % 2 + 1, gain=rng.random(1200))
    )
    recommender = fl.Recommender(clicks.model, fl.explore.Greedy())
    served = recommender.recommend_many(users, 2, candidate_lists=offers)
    matches = log.filter(log["item"] == served["item"])
    shuffled = log.sample(fraction=1, shuffle=True, seed=0)
    row = result(
        fl.replay(shuffled, clicks.model, pools=pools, reward="gain"), "inverse-probability"
    )
    assert row["matched"] == len(matches)
    assert row["per_list"] == pytest.approx((matches["gain"] / matches["probability"]).sum() / 600)

    with pytest.raises(fl.InputError, match=r"row 1, column 'item'.*not in its decision's pool"):
        fl.replay(
            log,
            "random",
            pools=pl.concat([pools[1:], pools[:1].with_columns(item=pl.lit("x"))]),
            reward="gain",
        )
    with pytest.raises(fl.InputError, match="no pool for the decision '0'"):
        fl.replay(log, "random", pools=pools.filter(pl.col("decision") > 0), reward="gain")


def test_a_recommender_replays_its_own_log_with_weights_of_one_and_is_unchanged(clicks):
    def recommender():
        return fl.Recommender(clicks.model, seed=3)

    names, users = sorted(clicks.items["item"]), clicks.log["user"][:500]
    shown = recommender().recommend_many(users, 3, candidates=names)
    log, same = shown.rename({"visit": "decision"}), recommender()
    findings = fl.replay(log, same, items=clicks.items, reward="score")
    assert result(findings)["effective_sample_size"] == pytest.approx(1500)
    assert same.visits == 0


def test_pools_follow_the_items_lifetimes():
    items = {"item": list("abc"), "starts": [None, None, 1e9 + 2], "ends": [1e9 + 4, None, None]}
    log = pl.DataFrame(
        {"item": list("abcbc"), "click": [0, 1, 0, 1, 0], "time": 1e9 + np.arange(5)}
    )
    findings = fl.replay(log, "fixed:b", items=items, uniform=True)
    assert result(findings, "inverse-probability")["value"] == pytest.approx((2 + 3) / 5)


def test_pools_hold_just_the_items_that_were_live(monkeypatch):
    rng = np.random.default_rng(0)
    starts, times = 1e9 + rng.integers(100, size=40), 1e9 + np.arange(5, 100)
    ends = starts + rng.integers(1, 30, size=40)
    starts[0], ends[0] = 1e9, 2e9
    log = {"item": [0] * len(times), "click": times % 2, "time": times}
    items = {"item": range(40), "starts": starts, "ends": ends}
    sizes = ((starts <= times[:, None]) & (times[:, None] < ends)).sum(axis=1)
    row = result(fl.replay(log, "fixed:0", items=items, uniform=True), "inverse-probability")
    assert row["value"] == pytest.approx(np.mean(sizes * log["click"]))
    monkeypatch.setattr("frontlist.evaluation.replaying.log.MOST_POOLED", 100)
    with pytest.raises(fl.InputError, match="the limit is 100"):
        fl.replay(log, "random", items=items, uniform=True)


def test_with_a_large_pool_the_guesses_lag_but_still_remove_the_items_variance():
    gains = np.random.default_rng(0).normal(5, 1, 320)
    log = uniform_log([0] * 320, 100_000)
    log = log.with_columns(gain=gains[log["item"]])
    findings = fl.replay(log, "random", reward="gain")
    plain, robust = (result(findings, name) for name in ("inverse-probability", "doubly-robust"))
    width = robust["high"] - robust["low"]
    assert abs(robust["value"] - gains.mean()) < width < 0.6 * (plain["high"] - plain["low"])


def test_replaying_a_model_on_its_own_training_rows_is_pointed_out():
    log = uniform_log([0.1, 0.3], 200)
    model = fl.Popular().fit(log)
    assert "these very rows" in fl.replay(log, model).notes[-1]
    assert not fl.replay(log[:150], model).notes


def test_a_reward_model_narrows_the_doubly_robust_interval(clicks):
    log = clicks.pairs(20_000).with_columns(probability=1 / 48)
    plain, guided = (
        result(fl.replay(log, clicks.model, reward="truth", reward_model=guide), "doubly-robust")
        for guide in (None, clicks.model)
    )
    assert guided["high"] - guided["low"] < 0.7 * (plain["high"] - plain["low"])
    assert plain["low"] - 0.02 < guided["value"] < plain["high"] + 0.02


def test_a_repeated_slot_is_refused():
    with pytest.raises(fl.InputError, match=r"row 2.*shares its decision and position"):
        fl.replay(simulate_log("uniform", 0, 20).drop("position"), "random")


def test_hillstrom(public_data):
    findings = fl.replay(public_data / "hillstrom/log.parquet", ["fixed:Mens E-Mail", "random"])
    assert round(result(findings)["value"], 5) == 0.18276
    assert findings.verdict.startswith("fixed:Mens E-Mail is best")


@pytest.mark.parametrize("name", ["random", "bts"])
def test_open_bandit_is_too_small_to_tell(public_data, name):
    log = public_data / f"open-bandit/{name}.parquet"
    findings = fl.replay(log, ["random", "fixed:49", "popular"], learn=True)
    assert (findings.facts["slots"], findings.facts["users"]) == (3, 0)
    assert findings.verdict.startswith("cannot tell")


def test_a_planned_scheme_is_replayed_by_its_plan():
    log = uniform_log([0.1, 0.3, 0.2], 300)
    model = fl.Popular().fit({"item": [0, 1, 2], "clicks": [10, 3, 2], "views": [100, 10, 10]})
    recommender = fl.Recommender(model, fl.explore.Bayes2x2(traffic=1000), seed=0, clock=lambda: 0)
    row = result(fl.replay(log, recommender, reward="item"), "doubly-robust")
    served = recommender.recommend_many([None] * 2000, 1)["item"].cast(int).mean()
    assert row["low"] - 0.05 < served < row["high"] + 0.05
    assert row["high"] - row["low"] < 0.3
