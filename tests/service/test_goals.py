import threading

import polars as pl
import pytest

from benchmarks.servers import wait_for
from frontlist import InputError
from frontlist.objectives import Planned

CONFIG = """
learn_after = 3600
retraining.every = 0
objectives = { group = "section", segment = "age", from_features = { profit = "margin" } }

[[buckets]]
name = "main"

[buckets.goal]
fewest_visits = 20
window = 1
epsilon = 0.3
"""
SECONDS = CONFIG + 'maximize = "seconds"\nfloors = [{ objective = "clicks", keep = 0.9 }]'
RATES = {"a": 0.1, "b": 0.05, "c": 0.02}


def stock(site):
    rows = [("a", "news", 1), ("b", "sport", "9"), ("c", "<b>Local</b>", None)]
    site.put("items", [{"item": i, "Section": s, "margin": m} for i, s, m in rows])
    site.post(
        "feedback", [{"item": i, "response": r * 1e6, "views": 1e6} for i, r in RATES.items()]
    )


def read(site, item, seconds, **visit):
    decision = site.post("recommend", {"candidates": [item], **visit})["decision"]
    outcome = {"decision": decision, "item": item}
    site.post("feedback", [outcome, outcome | {"type": "seconds", "value": seconds}])


def serve(site, visits=40, **request):
    answers = [site.post("recommend", {"k": 1, **request})["items"][0] for _ in range(visits)]
    return {each["item"]: each["probability"] for each in answers}


def next_plan(site):
    site.clock.now += 60
    wait_for(lambda: site.service.scheduler.pacing.pacers()["main"].tried == site.clock.now, 60)
    return site.send("GET", "plans")["main"]


def first_plan(site):
    serve(site, 20)
    wait_for(lambda: site.service.scheduler.pacing.pacers()["main"].tried, 60)
    return site.send("GET", "plans")["main"]


def test_values_are_learned_planned_for_logged_and_kept_across_restarts(start, location):
    with start(location, config=SECONDS) as site:
        stock(site)
        assert "No outcome of type seconds" in first_plan(site)["notes"][0]
        for item, seconds in [("a", 10), ("b", 60), ("c", 5)] * 10:
            read(site, item, seconds)
        next_plan(site)
        serve(site)
        plan = next_plan(site)
        clicks, seconds = plan["objectives"]
        assert clicks["value"] == pytest.approx(0.9 * clicks["baseline"])
        assert seconds["value"] > 1.1 * seconds["baseline"]
        # b takes a fifth of the planned visits, and three tenths of all visits are random.
        chances = serve(site, 60, user="ann")
        assert [chances["a"], chances["b"]] == pytest.approx([0.66, 0.24], abs=1e-3)
        logged = site.export(include_open=True).filter(pl.col("user") == "ann")
        assert dict(logged["item", "probability"].iter_rows()) == chances
        assert site.send("GET", "plans")["main"]["maximize"] == "seconds"
        site.wait(700)
        assert site.service.scheduler.manifest.snapshot
    # From the snapshot; and then from the history, as the settings have changed.
    for config in SECONDS, SECONDS.replace("group =", "half_life = 1e6, group ="):
        with start(location, config=config) as site:
            again = first_plan(site)["objectives"][1]
            assert again["value"] == pytest.approx(seconds["value"], rel=1e-3)


def test_each_segment_has_its_own_values(start):
    with start(config=CONFIG.replace("0.3", "0") + 'maximize = "seconds"') as site:
        stock(site)
        site.put("users", [{"user": "ann", "age": "old"}])
        first_plan(site)
        young = {"user_features": {"age": "young"}}
        for _ in range(10):
            read(site, "a", 5, user="ann"), read(site, "b", 90, user="ann")
            read(site, "a", 90, **young), read(site, "b", 5, **young)
        next_plan(site)
        pair = {"candidates": ["a", "b"]}
        assert serve(site, 2, user="ann", **pair) == {"b": 1}
        assert serve(site, 2, **young, **pair) == {"a": 1}


def test_a_failed_solve_keeps_the_plan_and_shows_until_one_succeeds(start):
    floors = """[
        { objective = "views", group = "<b>Local</b>", at_least = 0.5 },
        { objective = "clicks", at_least = 0.05 },
    ]"""
    with start(config=f'{CONFIG}maximize = "profit"\nfloors = {floors}') as site:
        stock(site)
        solved, chances = first_plan(site)["solved"], serve(site)
        assert chances == pytest.approx({"a": 0.31, "b": 0.24, "c": 0.45}, abs=1e-3)
        next_plan(site)
        serve(site, candidates=["b", "c"])
        plan = next_plan(site)
        assert plan["solved"] == solved + 60
        assert "views:<b>local</b> asks for 0.5" in plan["failure"]
        alarm = site.send("GET", "status")["alarms"]["plan_failed"]
        assert "keeps its last plan, as these floors cannot all hold" in alarm
        assert site.client.get("/health/ready").json()["alarms"] == ["plan_failed"]
        assert serve(site) == pytest.approx(chances)
        assert next_plan(site)["failure"] is None


def test_requests_are_answered_during_a_solve_and_dry_runs_are_not_planned_for(start, monkeypatch):
    begun, release = threading.Event(), threading.Event()
    with start(config=SECONDS) as site:
        stock(site)
        serve(site, 5, dry_run=True)
        assert site.service.scheduler.pacing.pacers()["main"].policy.epoch.visits == 0
        monkeypatch.setattr(Planned, "replan", lambda *_: (begun.set(), release.wait(60), 1 / 0))
        serve(site, 20)
        assert begun.wait(60)
        assert serve(site)["a"] == pytest.approx(0.8)
        release.set()
        assert wait_for(lambda: site.send("GET", "plans")["main"]["failure"], 60)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (SECONDS.replace("keep", "kept"), "unknown field `kept`"),
        (SECONDS.replace("0.9", "-1"), "keep must be a share"),
        (SECONDS.replace('"main"', '"main"\npolicy = "ucb"'), "takes a policy's place"),
        (SECONDS + '\n[rules]\ncategory = "section"\nper_category = 1', "break its floors"),
    ],
)
def test_a_goal_that_cannot_work_stops_the_start(start, config, message):
    with pytest.raises(InputError, match=message), start(config=config):
        pass
