import json
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from scipy import integrate, stats
from typer.testing import CliRunner

import frontlist as fl
from frontlist.cli import app
from frontlist.evaluation.schemes import Scenario, compare, world_from_log
from frontlist.explore import Bayes2x2, EpsilonGreedy, Greedy, HorizonIndex

SMALL = Scenario(intervals=300)


def assert_regret(result, expected):
    error = np.std(result.regrets, ddof=1) / np.sqrt(len(result.regrets))
    assert abs(result.regret - expected) < 4 * error


def test_serving_at_random_has_the_regret_of_the_closed_form():
    best, _ = integrate.quad(
        lambda x: 1 - stats.gamma.cdf(x, 4, scale=0.01) ** 20, 0, 1, points=[0.1]
    )
    [result] = compare([EpsilonGreedy(epsilon=1)], SMALL, runs=20)
    assert_regret(result, 1 - 0.04 / best)
    assert result.favourite_share == pytest.approx(1 / 20)


def test_the_pool_is_always_full_and_lives_are_poisson():
    world = Scenario(pool=200, intervals=400).world(np.random.default_rng(0))
    times = np.arange(400)[:, None]
    assert (((world.starts <= times) & (times <= world.ends)).sum(axis=1) == 200).all()
    lives = (world.ends - world.starts + 1)[world.starts > 0]
    assert lives.mean() == pytest.approx(20, abs=4 * np.sqrt(20 / len(lives)))


def test_feedback_that_never_comes_is_no_better_than_chance():
    blind, chance = compare(
        [Greedy(), EpsilonGreedy(epsilon=1)], replace(SMALL, delay=300), runs=20
    )
    assert_regret(blind, chance.regret)


def test_planning_beats_tuned_epsilon_greedy_in_every_run():
    *planned, tuned = compare(
        [Bayes2x2(), HorizonIndex(), EpsilonGreedy(epsilon=1)], SMALL,
        runs=4, tune=True, fixed=[["rho"], ["width", "pace"], []],
    )  # fmt: skip
    assert tuned.settings["epsilon"] < 0.5
    assert planned[0].settings["rho"] == Bayes2x2().rho
    assert all((np.array(each.regrets) < tuned.regrets).all() for each in planned)


def test_drift_calls_for_a_discount_and_segments_give_a_lift():
    [drifting] = compare([Bayes2x2()], replace(SMALL, drift=0.15), runs=1)
    assert drifting.discount < 0.9
    [segmented] = compare([Bayes2x2()], replace(SMALL, segments=3, taste=0.7, views=1e5), runs=1)
    assert segmented.lift > 0.1


@pytest.fixture(scope="module")
def bucket():
    rng, (time, item) = np.random.default_rng(0), np.divmod(np.arange(2000), 10)
    truth = 0.05 * np.exp(0.6 * np.sin(time / 15 + item))
    log = {"item": item, "time": 300 * time, "clicks": rng.poisson(200 * truth), "views": 200}
    return pl.DataFrame(log), truth.reshape(200, 10).T.ravel()


def test_the_smoothed_truth_is_far_closer_than_the_raw_rates(bucket):
    log, truth = bucket
    world = world_from_log(fl.read(log))
    assert np.mean((world.rates[0] - truth) ** 2) < np.mean(truth / 200) / 6
    assert (world.traffic == 2000).all()


def test_a_simulation_names_the_best_only_when_paired_runs_separate():
    found = fl.simulate(["epsilon-greedy:epsilon=1", Bayes2x2()], intervals=60, pool=[5, 20])
    for pool, clause in zip([5, 20], found.verdict.split("; "), strict=True):
        assert clause.startswith(f"bayes2x2 is best with {pool} live items and 1,000 views")
    assert found.results["pool"].to_list() == [5, 5, 20, 20]
    assert fl.simulate(["greedy", "greedy"], intervals=20).verdict.startswith("cannot tell")
    assert "5 live items" in found.html()


def simulate(*arguments):
    return (
        CliRunner().invoke(app, ["simulate", *map(str, arguments)], catch_exceptions=False).stdout
    )


def test_the_command_sweeps_writes_and_plots(bucket, tmp_path):
    bucket[0].write_csv(log := tmp_path / "log.csv")
    printed = simulate(
        "--log", log, "--scheme", "bayes2x2:rho=0.5", "--scheme", "greedy", "--views", 100,
        "--views", 10_000, "--runs", 2, "--plot", tmp_path / "a.svg",
        "-o", tmp_path / "a.csv", "--json",
    )  # fmt: skip
    results = json.loads(printed)["results"]
    regrets = {r["views"]: r["regret"] for r in results if "rho=0.5" in r["settings"]}
    assert regrets[10_000] < regrets[100]
    assert pl.read_csv(tmp_path / "a.csv")["regret"].to_list() == [r["regret"] for r in results]
    assert "<svg" in (tmp_path / "a.svg").read_text()
    arguments = "--scheme", "ucb", "--intervals", 20, "--seed"
    assert simulate(*arguments, 1) == simulate(*arguments, 1) != simulate(*arguments, 2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--scheme best", "must be one of"),
        ("--scheme ucb:2", "NAME:SETTING=VALUE"),
        ("--pool 0", "pool must be above 0"),
        ("--views nan", "views must be"),
        ("--pool 1000000", "the limit is"),
        ("--runs 1000000", "plans, and the limit is"),
        ("--log a.csv --pool 5", "pool= cannot go with log="),
        ("--plot a.txt", "must end in"),
    ],
)
def test_bad_options_are_refused(arguments, message):
    with pytest.raises(fl.InputError, match=message):
        simulate(*arguments.split())


def test_settings_of_one_scheme_are_named_by_what_differs():
    found = fl.simulate(["ucb:width=0.5", "ucb:width=2", "greedy"], intervals=10, runs=2)
    assert set(found.results["scheme"]) == {"ucb:width=0.5", "ucb:width=2", "greedy"}
