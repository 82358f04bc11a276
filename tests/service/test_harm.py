"""Nothing that the service accepts can harm it."""

import asyncio
import itertools
import math
import os
from contextlib import suppress

import msgspec
import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from frontlist.errors import InputError
from frontlist.explore import Thompson
from frontlist.explore.slates import ChoiceSets, Quotas
from frontlist.feedback.events import Response, TrainingEvent, Visit
from frontlist.feedback.influence import InfluenceLimit, Responses
from frontlist.online.scores import PairScores
from frontlist.service import maintenance, messages
from frontlist.service.clock import SteadyClock
from frontlist.service.core import Service
from frontlist.service.exporting import export
from frontlist.service.settings import Settings
from frontlist.store import records
from frontlist.store.base import Entry, open_store

CLICKS = Responses(True, 0, math.inf)
OFF = "retraining.every = 0\nmodels.default.settings = {rank = 2, sweeps = 8}\n"
NAMES = st.sampled_from(
    ["scroll", "Scroll", "vector", "day", "^a.*$", "*", "context", "module", "item_age", "user",
     "time", "weight", "starts", "valid_from", "(item row)", "_", "a b", "x", "group"]
)  # fmt: skip
SCALARS = st.sampled_from(
    [None, True, 0, 7, -1e308, 1e308, 5e-324, 2**63 - 1, "", " ", "inf", "1e999", "nan", "1,000",
     "2024-13-45", "#DIV/0!", "[1, 2", "[]", "a|b", "a > b", "=1", "\x00", "新聞 " * 9]
)  # fmt: skip
FEATURES = st.dictionaries(NAMES, SCALARS | st.lists(SCALARS, max_size=3), max_size=3)
IDS, SIZES = (
    st.sampled_from(["i1", "i2", "u1", " ", "^a.*$"]),
    st.sampled_from([0, 1e-300, 1, 1e9, 9e14]),
)
VISIT = {
    "user": IDS,
    "features": FEATURES,
    "user_features": FEATURES,
    "context": IDS,
    "module": IDS,
}
EVENT = {"views": SIZES, "weight": SIZES, "position": st.sampled_from([2, 10**6])}
REQUESTS = st.one_of(
    st.tuples(st.just("visit"), st.fixed_dictionaries({}, optional=VISIT)),
    st.tuples(
        st.just("event"),
        st.fixed_dictionaries({"item": IDS, "response": SIZES}, optional=VISIT | EVENT),
    ),
    st.tuples(st.just("outcome"), st.fixed_dictionaries({"type": NAMES, "value": SIZES})),
    st.tuples(st.sampled_from(["item", "user", "context"]), st.tuples(IDS, FEATURES)),
)
folders = itertools.count()


def ordinary(count=240, seed=0):
    rng = np.random.default_rng(seed)
    return [
        {"user": f"u{n % 20}", "item": f"i{n % 7}", "response": int(rng.random() < 0.3)}
        | {
            "features": {
                "scroll": rng.random(),
                "vector": rng.random(3).tolist(),
                "day": f"2024-01-{1 + n % 28:02}",
            }
        }
        for n in range(count)
    ]


async def send(service, kind, body):
    if kind == "visit":
        await service.recommend(msgspec.convert(body, messages.RecommendRequest))
    elif kind == "event":
        await service.report([msgspec.convert(body, messages.Feedback)])
    elif kind == "outcome":
        page = await service.recommend(messages.RecommendRequest(candidates=["i1", "i2"]))
        await service.report(
            [messages.Feedback(decision=page.decision, item="i1", **each) for each in ({}, body)]
        )
    else:
        await service.put(kind, [body[1] | {kind: body[0]}])


def test_after_any_accepted_requests_it_scores_restarts_retrains_and_exports(
    tmp_path, clock, caplog
):
    chosen = msgspec.convert(
        {"models": {"default": {"settings": {"rank": 2, "sweeps": 4}}}}, Settings
    )

    async def play(store, requests):
        service = Service(store, chosen, seed=0, clock=lambda: clock.now)
        await service.report(msgspec.convert(ordinary(), list[messages.Feedback]))
        for some in requests[::2], requests[1::2]:  # before any model reads features, and after
            await send(service, "outcome", {})
            for request in some:
                with suppress(InputError):
                    await send(service, *request)
            await service.journal.commit(records.Settled(clock.now, service.state.number))
            clock.now += 100
            assert await are_finite(service)
            await service.retrain(messages.RetrainRequest(force=True))
            maintenance.run(maintenance.Job(store.location, 0, clock.now, ["default"]))
            assert (attempt := store.manifest().models["default"].attempt).result == "switched", (
                attempt
            )
            service = Service(store, chosen, seed=0, clock=lambda: clock.now)
            assert await are_finite(service)

    async def are_finite(service):
        asked = messages.RecommendRequest(
            user="u1", candidates=["i1", "i2", "i3", "new"], dry_run=True
        )
        return np.isfinite([(e.score, e.sd) for e in (await service.recommend(asked)).items]).all()

    @settings(max_examples=int(os.environ.get("FRONTLIST_FUZZ_EXAMPLES", 8)))
    @given(st.lists(REQUESTS, min_size=30, max_size=40))
    def check(requests):
        with open_store(tmp_path / str(number := next(folders))) as store:
            asyncio.run(play(store, requests))
            ending = ["parquet", "csv"][number % 2]
            assert export(store, tmp_path / f"log.{ending}", clock.now)["rows"] >= 240
        assert "could not be applied" not in caplog.text

    check()


@pytest.mark.parametrize(
    "stray", [{"scroll": [1, 2]}, {"vector": [0.5]}, {"^a.*$": 1, "day": "soon"}]
)
def test_a_stray_cell_costs_only_itself(start, stray):
    with start(config=OFF) as site:
        site.post("feedback", [*ordinary(), {"item": "i1", "response": 0, "features": stray}])
        site.clock.now += 1
        assert site.retrained(force=True)["last_attempt"]["result"] == "switched"
        read = site.service.state.recommenders()[0].model.summary()["event_features"]
        assert [read[name][:4] for name in ("scroll", "vector", "day")] == ["numb", "vect", "date"]
        assert len(site.export()) == 241


def test_a_store_that_holds_a_poisoned_record_starts(start, clicks, ratings, clock, tmp_path):
    for name, world, huge in ("clicks", clicks, (1e9, 1, 1e9, 1e9)), ("ratings", ratings, (1e14,)):
        (tmp_path / "given.model").unlink(missing_ok=True)
        with start(tmp_path / name, world.model, OFF) as site:
            before = site.score("i2"), site.items(k=1, dry_run=True)
        with open_store(tmp_path / name) as store:
            poison = records.Reported(clock.now, responses=[Response(Visit(), "i1", *huge)] * 3)
            store.append([Entry(records.encode(poison))])
        with start(tmp_path / name, world.model, OFF) as site:
            assert site.score("i2") == pytest.approx(before[0], rel=0.2)
            assert site.score("i1") < 0.8 if name == "clicks" else site.score("i1") < 8


@pytest.mark.parametrize("quotas", [None, Quotas(np.zeros(6, np.int64), np.array([6]))])
def test_scores_that_are_not_finite_still_give_a_list_of_distinct_items(quotas):
    odd = np.array([np.nan, np.inf, -np.inf, np.nan, 1e300, 0.0])
    for utility, sd in (odd, np.ones(6)), (np.full(6, np.nan), odd), (np.zeros(6), odd):
        scores = PairScores(utility, sd, utility, sd)
        choices = ChoiceSets(
            np.array([0, 6]), np.arange(6, dtype=np.int32), scores, 6, None, quotas
        )
        with np.errstate(invalid="ignore"):
            assert sorted(Thompson().choose(choices, 0, 0).items[0]) == list(range(6))


def honest(count, rate=0.05, first=0):
    """Ten items, of which the best has four times the click rate of the worst."""
    rng = np.random.default_rng(first)
    return [
        TrainingEvent(
            Response(Visit(), f"i{n % 10}", float(rng.random() < rate * (0.4 + n % 10 * 0.13))),
            n,
            "b",
        )
        for n in range(first, first + count)
    ]


@pytest.mark.parametrize("rate", [0.003, 0.05, 0.5])
def test_honest_traffic_is_learned_whole(rate):
    limit = InfluenceLimit()
    limit.allowed(honest(5000, rate), CLICKS)
    assert len(limit.allowed(honest(20_000, rate, 5000), CLICKS)[0]) == 20_000


@pytest.mark.parametrize(
    ("count", "event", "bucket", "most"),
    [
        (500, {}, None, 4),
        (500, {}, "b", 10),
        (1, {"weight": 1000.0}, None, 4),
        (30, {"user": "one"}, "b", 3),
    ],
)
def test_one_source_teaches_only_a_few_clicks(count, event, bucket, most):
    limit, visit = InfluenceLimit(), Visit(event.get("user"))
    limit.allowed(honest(3000), CLICKS)
    clicks = [Response(visit, "i0", 1.0, weight=event.get("weight", 1.0)) for _ in range(count)]
    kept, _ = limit.allowed([TrainingEvent(each, 3000, bucket) for each in clicks], CLICKS)
    assert 1 <= sum(each.event.weight for each in kept) <= most


def test_a_table_is_limited_as_its_events_are():
    events = honest(3000) + honest(2000, 0, 3000) + honest(1000, 0.05, 5000)
    events += [TrainingEvent(Response(Visit(), "i0", 1.0, weight=3.0), 6000 + n) for n in range(9)]
    rows = pl.DataFrame(
        [(e.time, e.event.item, e.event.response, e.event.weight, e.bucket) for e in events],
        ["time", "item", "response", "weight", "token"],
        orient="row",
    ).with_columns(
        number=1, is_bare=False, user=pl.lit(None, pl.String), views=pl.lit(None, pl.Float64)
    )
    limit = InfluenceLimit()
    kept = [
        e for n in range(0, len(events), 70) for e in limit.allowed(events[n : n + 70], CLICKS)[0]
    ]
    assert InfluenceLimit().allowed_rows(rows, CLICKS)["time", "weight"].rows() == [
        (e.time, e.event.weight) for e in kept
    ]
    assert sum(3000 <= each.time < 5000 for each in kept) <= 301
    assert sum(5100 <= each.time < 6000 for each in kept) == 900


def test_lists_teach_nothing_until_a_click_is_reported(start):
    with start(config=OFF) as site:
        for _ in range(4):
            page = site.post("recommend", {"candidates": list(range(100)), "k": 100})
        site.wait(60)
        assert site.score("1") == site.score("new")
        assert site.service.alarms().keys() == {"no_clicks"}
        page = site.post("recommend", {"candidates": ["1", "2"]})
        site.post("feedback", [{"decision": page["decision"], "item": "2"}])
        site.wait(60)
        assert site.score("1") < site.score("new") < site.score("2")
        assert site.service.alarms() == {}


def test_a_request_under_a_clock_that_is_ahead_stops_nothing(start, clock):
    with start(config=OFF + "attribution_window = 3600") as site:
        site.put("items", [{"item": "a", "ends": clock.now + 1e6}, {"item": "b"}])
        site.client.blocking_portal.call(site.service.scheduler.stop)
        clock.now += 3e7
        site.items()
        clock.now -= 3e7
        assert "learning_stalled" in site.service.alarms()
        site.client.blocking_portal.call(site.service.scheduler.start)
        site.post("feedback", [{"decision": site.post("recommend", {})["decision"], "item": "a"}])
        site.wait(60)
        assert not site.service.state.rewards.waiting
        assert site.score("a") > site.score("b")
        assert site.export()["time"].dt.epoch("s").max() < clock.now
        site.wait(10_000)
        assert site.service.store.bounds()[0] > 3


def test_the_clock_follows_a_jump_only_once_it_has_lasted():
    times = {"wall": 1000.0, "elapsed": 0.0}
    clock, readings = SteadyClock(lambda: times["wall"], lambda: times["elapsed"]), []
    for times["elapsed"], times["wall"] in (
        (1, 9e9),
        (2, 1002.5),
        (3, 5003),
        (302, 5302),
        (304, 5304),
    ):
        readings.append(clock())
    assert readings == [1001, 1002.5, 1003.5, 1302.5, 5304]


def test_sparse_tables_and_endless_feature_names_are_refused(start):
    with start() as site:
        wide = [{"item": n, "features": {f"x{n % 990}": 1}} for n in range(10_000)]
        assert "cells empty" in site.client.post("/v1/recommend", json={"candidates": wide}).text
        site.service.state.item_features = dict.fromkeys(["item", *map(str, range(1999))])
        site.put("items", [{"item": "a", "7": 1}])
        assert "one more" in site.client.put("/v1/items", json=[{"item": "a", "y": 1}]).text
