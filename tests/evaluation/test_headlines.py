"""No headline contradicts its own tables, whatever the results."""

import re

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import frontlist as fl
from frontlist.evaluation.offline import summary as offline
from frontlist.evaluation.offline.fold import Marks
from frontlist.evaluation.offline.task import CLICKS, POSITIVE_ONLY, Task
from frontlist.evaluation.replaying import summary as replaying
from frontlist.evaluation.replaying.estimators import NORMALISED, Valuation
from frontlist.evaluation.report.contest import lift_of
from frontlist.evaluation.schemes import summary as schemes
from frontlist.evaluation.schemes.compare import SchemeResult
from frontlist.evaluation.tradeoffs import summary as tradeoffs
from frontlist.metrics.estimate import ratio
from frontlist.objectives import Floor, Goal, Scores, solve

UNITS = 40
effects = st.sampled_from([-0.3, -0.06, 0, 0.06, 0.3, 0.31])
several, seeds = st.lists(effects, min_size=1, max_size=4), st.integers(0, 10**6)
many = settings(max_examples=60)


def draws(rng, effect):
    return rng.normal(1 + effect, 0.1, UNITS)


def estimate(rng, effect):
    return ratio(draws(rng, effect), np.ones(UNITS))


def quoted(verdict):
    """The first change that it gives, and its interval."""
    found = re.search(r"([-+][\d.]+)% \(95% interval ([-+][\d.]+)% to ([-+][\d.]+)%\)", verdict)
    return pytest.approx([float(each) / 100 for each in found.groups()], abs=0.00051)


def lift(row):
    return [row["lift"], row["lift_low"], row["lift_high"]]


def assert_agrees(findings, key, sign, values, trusted):
    """`values` are from `results`, and the first section is the table under the headline."""
    verdict, rows = findings.verdict, findings.tables["decision"].to_dicts()
    shown = dict(findings.sections[0].table[:, :2].rows())
    for row in rows:
        assert shown[row[key]] == row["verdict"]
        low, high = sorted([sign * row["low"], sign * row["high"]])
        assert {"better": low > 0, "worse": high < 0}.get(row["verdict"], True)
        assert row[key] in trusted or row["verdict"] == "cannot tell"
    better = [row for row in rows if row["verdict"] == "better"]
    if better:
        best = max(better, key=lambda row: sign * values[row[key]])
        assert re.match(f"{best[key]} (is best|beats)", verdict)
        assert lift(best) == quoted(verdict)
        if " is best" in verdict:
            for pair in findings.tables["comparisons"].to_dicts():
                names = {pair[key], pair["against"]}
                if best[key] in names and names <= trusted:
                    assert pair["p_value"] < 0.05
                    assert (sign * pair["difference"] > 0) == (pair[key] == best[key])
    elif all(row["verdict"] == "worse" for row in rows):
        assert verdict.startswith("nothing beats")
    else:
        assert verdict.startswith("cannot tell")
    assert findings.would_change


@many
@given(several, effects, st.sampled_from([CLICKS, POSITIVE_ONLY]), seeds)
def test_of_evaluate(models, constant, kind, seed):
    rng, task = np.random.default_rng(seed), Task(kind, 10)
    named = {f"m{n}": each for n, each in enumerate(models)} | {
        "most-popular": 0,
        "constant": constant,
    }
    main = {name: estimate(rng, each) for name, each in named.items()}
    marks = {
        name: [Marks({task.main: each}, groups={("known", "all"): (each, np.arange(UNITS))})]
        for name, each in main.items()
    }
    facts = {"catalogue_users_left_out": 0, "split": "time:0.75"}
    findings = offline.summarise(task, marks, {("known", "all"): UNITS}, [], facts)
    values = dict(findings.results["model", "value"].rows())
    baseline = max(["most-popular", "constant"], key=lambda name: task.sign * values[name])
    assert baseline in findings.verdict
    assert_agrees(findings, "model", task.sign, values, {*named} - {"most-popular", "constant"})


@many
@given(several, st.sets(st.integers(0, 6), max_size=2), seeds)
def test_of_replay(policies, doubted, seed):
    rng = np.random.default_rng(seed)
    valuations = {
        f"p{n}": Valuation(
            {NORMALISED: estimate(rng, each)}, 9, 9.0, 0.0, "few" if n in doubted else None
        )
        for n, each in enumerate(policies)
    }
    facts = {"reward": "click", "rows": UNITS, "decisions": UNITS, "users": UNITS}
    findings = replaying.summarise(valuations, estimate(rng, 0), facts, [])
    trusted = set(findings.results.filter("supported")["policy"])
    assert_agrees(findings, "policy", 1, dict(findings.results["policy", "value"].rows()), trusted)


@many
@given(several, st.sampled_from([1, 1, 1, 4]), seeds)
def test_of_experiment(buckets, share, seed):
    rng = np.random.default_rng(seed)
    names = ["control", *(f"b{n}" for n in range(len(buckets)))]
    values = np.concatenate([draws(rng, each) for each in [0, *buckets]])
    shares = dict.fromkeys(names, 1) | {"control": share}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("frontlist.evaluation.experiments.checks.AA_SPLITS", 1)
        findings = fl.experiment(
            {"bucket": np.repeat(names, UNITS), "x": values}, "x", shares=shares
        )
    rows, verdict = findings.results[1:].to_dicts(), findings.verdict
    assert findings.sections[0].table["Reading"][1:].to_list() == [row["verdict"] for row in rows]
    is_sound = findings.tables["checks"]["status"][0] != "failed"
    clear = [row for row in rows if is_sound and row["p_adjusted"] < 0.05]
    for row in rows:
        assert (f"{row['bucket']} raises" in verdict) == (row in clear and row["low"] > 0)
        assert (f"{row['bucket']} lowers" in verdict) == (row in clear and row["high"] < 0)
    assert verdict.startswith("cannot tell") == (not clear)
    assert not clear or lift(clear[0]) == quoted(verdict)


@many
@given(st.lists(st.tuples(effects, effects, effects), min_size=1, max_size=3), seeds)
def test_of_simulate(places, seed):
    rng = np.random.default_rng(seed)

    def result(name, effect):
        regrets = draws(rng, effect) / 10
        mean = regrets.mean()
        return SchemeResult(
            name, {}, 1, mean, mean - 0.01, mean + 0.01, 0, 0, 0, 0, 0, list(regrets)
        )

    sweep = {(n + 2, 1000): list(map(result, "abc", each)) for n, each in enumerate(places)}
    findings = schemes.summarise(sweep, {"tuned": False, "segments": 1})
    parts = findings.results.partition_by("pool")
    for clause, part in zip(findings.verdict.split("; "), parts, strict=True):
        assert len(parts) == 1 or f" with {part['pool'][0]} live items" in clause
        best, *others = part.sort("regret").to_dicts()
        assert (f"{best['scheme']} is best" in clause) == all(
            o["verdict"] == "worse" for o in others
        )
        assert "is best" in clause or f"cannot tell {best['scheme']} from" in clause


@many
@given(effects, effects, effects, st.sampled_from([True, True, True, False]), seeds)
def test_of_tradeoff(clicks, seconds, logged, is_supported, seed):
    rng, goal = np.random.default_rng(seed), Goal("seconds", [Floor("clicks", keep=0.9)])
    promise = solve(Scores.of({"clicks": [[0.1, 0.05]], "seconds": [[1, 3]]}), goal).result

    def outcomes(*changes):
        return {
            name: estimate(rng, each) for name, each in zip(promise.totals, changes, strict=True)
        }

    plans = {
        "baseline": tradeoffs.ReplayedPlan(outcomes(0, 0), promise.baseline, True),
        "chosen": tradeoffs.ReplayedPlan(outcomes(clicks, seconds), promise.totals, is_supported),
    }
    replayed = tradeoffs.Replay(plans, outcomes(0, logged), [])
    findings = tradeoffs.report(goal, promise, [], replayed, pl.DataFrame(), {}, [])
    of_clicks, of_seconds = findings.tables["replay"].filter(plan="chosen").to_dicts()
    opening = findings.verdict.partition(":")[0]
    assert findings.sections[0].title.startswith("Replayed")
    if not is_supported:
        assert opening == "cannot tell"
        return
    is_broken = of_clicks["lift_high"] < 0.9 * 0.999 - 1
    is_behind = findings.sections[1].table["Reading"][1] == "lower"
    assert ("breaks its floor" in opening) == is_broken
    assert ("loses seconds" in opening) == (of_seconds["verdict"] == "worse")
    gains = of_seconds["verdict"] == "better" and not (is_broken or is_behind)
    assert (opening == "in replay the plan gains seconds") == gains
    assert "is behind" in opening or lift(of_seconds) == quoted(findings.verdict)


def test_the_interval_of_a_lift_covers_it_and_agrees_with_that_of_the_difference():
    rng, runs, covered, ones = np.random.default_rng(0), 1000, 0, np.ones(200)
    for _ in range(runs):
        one, other = (ratio(rng.normal(mean, 2, 200), ones) for mean in (1.5, 1))
        _, low, high = lift_of(one, other)
        covered += low < 0.5 < high
        assert (low > 0) == ((one - other).interval()[0] > 0)
    assert covered / runs == pytest.approx(0.95, abs=3.5 * np.sqrt(0.95 * 0.05 / runs))
