"""Every way of asking for a list gives the same list, with the same probabilities."""

import asyncio
import json
import time

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

import frontlist as fl
from frontlist.cli import app
from frontlist.data.events import FeatureTables
from frontlist.data.ids import IdColumn
from frontlist.explore import Greedy, Thompson
from frontlist.recommender.age import AGE, AGE_LABELS, age_classes
from frontlist.recommender.batch import top_lists
from frontlist.recommender.page import Module, Page
from frontlist.recommender.rules import Rules
from frontlist.service.core import Service
from frontlist.service.messages import RecommendRequest
from frontlist.service.settings import Bucket, Settings
from frontlist.store.base import open_store

NOW, K = 1.8e9, 4
USERS = ["u1", None, "u2", "stranger", "u1", "u3", "u1"]
RULES = {
    "none": Rules(),
    "filters": Rules(never={"group": "a"}, max_age=20 * 86_400),
    "pins": Rules(pins={"i50": 2}),
    "quotas": Rules(category="group", per_category=2, pins={"i50": 1}),
    "repeats": Rules(frequency_cap=2, repeat_discount=0.5),
    "shortlist": Rules(shortlist=10),
}


@pytest.fixture(scope="module", params=["rlfm", "popular", "item age"])
def model(request, clicks):
    starts = NOW - np.geomspace(60, 50 * 86_400, len(clicks.items))
    items, log = clicks.items.with_columns(starts=starts), clicks.log[:6000]
    if request.param == "popular":
        return fl.Popular().fit(fl.read(log, items=items))
    if request.param == "rlfm":
        return fl.RLFM(rank=2).fit(fl.read(log, clicks.users, items))
    rng = np.random.default_rng(0)
    ages = age_classes(np.exp(rng.uniform(4, 16, len(log))))
    fading = log["response"] * (rng.random(len(log)) < 0.8**ages)
    log = log.with_columns(fading, AGE_LABELS.gather(ages))
    return fl.RLFM(rank=2).fit(fl.read(log, clicks.users, items, features=[AGE]))


def recommender_of(model, policy, rules=RULES["none"], now=NOW):
    return fl.Recommender(model, policy, rules=rules, seed=3, clock=lambda: now)


def table_of(decisions):
    rows = [(each.item, each.score, each.probability) for d in decisions for each in d.items]
    return pl.DataFrame(rows, ["item", "score", "probability"], orient="row")


def assert_same(found, expected):
    assert found["item"].to_list() == expected["item"].to_list()
    for name in {"score", "probability"} & set(found.columns):
        np.testing.assert_allclose(found[name], expected[name], rtol=1e-6)


@pytest.mark.parametrize("rules", RULES.values(), ids=RULES)
def test_calls_batches_the_service_and_replay_agree(model, rules, tmp_path):
    single = recommender_of(model, Thompson(), rules)
    decisions = [single.recommend(user, K) for user in USERS]
    expected = table_of(decisions)
    assert_same(recommender_of(model, Thompson(), rules).recommend_many(USERS, K), expected)

    async def serve():
        model.save(tmp_path / "model")
        settings = Settings(rules=rules, buckets=[Bucket(name="all", policy="thompson")])
        store = open_store(tmp_path / "data")
        service = Service(store, settings, tmp_path / "model", seed=3, clock=lambda: NOW)
        return [await service.recommend(RecommendRequest(user=user, k=K)) for user in USERS]

    assert_same(table_of(asyncio.run(serve())), expected)

    replayed = recommender_of(model, Thompson(), rules)
    for user, decision in zip(USERS, decisions, strict=True):
        query = replayed.queries(IdColumn.of_names([user]), FeatureTables(), K)
        starts, pool = replayed.pipeline.eligible(query, replayed.catalogue.pool(NOW))
        shares = replayed.slot_probabilities(query.users, query.features, starts, pool, K)
        np.testing.assert_allclose(shares.sum(axis=1), 1)
        for each in decision.items:
            place = pool.tolist().index(replayed.learner.items.row(each.item))
            assert shares[each.position - 1, place] == pytest.approx(each.probability)
        if user:
            replayed.impressions.note(user, [each.item for each in decision.items], NOW)


@pytest.mark.parametrize("rules", ["none", "filters"])
def test_greedy_lists_agree_with_matrix_products_and_pages(model, rules):
    users, recommender = (
        ["u1", "u2", "u3", "u4", "u5"],
        recommender_of(model, Greedy(), RULES[rules]),
    )
    expected = table_of(recommender.recommend(user, K) for user in users)
    assert_same(top_lists(recommender, users, K), expected)
    module = {"top": Module([1, 0.8, 0.6, 0.4])}
    assert_same(table_of(Page(recommender).recommend(module, u)["top"] for u in users), expected)


def test_the_command_gives_what_python_gives(model, tmp_path):
    model.save(tmp_path / "model")
    now = time.time()
    items = pl.DataFrame({"item": ["new", "old"], "starts": [now - 10, now - 1e8]})
    items.write_csv(tmp_path / "items.csv")
    recommender = recommender_of(model, Greedy(), now=now)
    recommender.add_items(items)
    expected = table_of(recommender.recommend(user, 100) for user in ["u1", "u2", "u3", "u4"])
    arguments = [tmp_path / "model", "--items", tmp_path / "items.csv", "-k", 100, "--json"]
    arguments += [part for n in range(1, 5) for part in ("--user", f"u{n}")]
    answer = CliRunner().invoke(app, ["recommend", *map(str, arguments)])
    assert_same(pl.DataFrame(json.loads(answer.stdout)["results"]), expected)


def test_replay_obeys_a_pin():
    rng = np.random.default_rng(0)
    is_good = rng.random(20_000) < 0.5
    clicked = rng.random(len(is_good)) < np.where(is_good, 0.5, 0.05)
    log = pl.DataFrame({"item": np.where(is_good, "good", "bad"), "click": clicked})
    model = fl.Popular().fit(log)
    pinned = fl.Recommender(model, Greedy(), rules=Rules(pins={"bad": 1}))
    found = fl.replay(log.with_columns(probability=0.5), {"pinned": pinned})
    value = found.results.filter(policy="pinned", estimator="self-normalised")["value"].item()
    assert value == pytest.approx(clicked[~is_good].mean())


def test_evicted_rows_are_reused_and_keep_nothing(model):
    used, fresh = (recommender_of(model, Greedy(), Rules(never={"group": "a"})) for _ in range(2))
    used.add_items([{"item": "gone", "group": "a"}])
    used.learn([{"user": user, "item": "gone", "response": 1} for user in ("left", "u1")])
    size = len(used.learner.items), len(used.learner.users)
    used.evict_items(["gone"])
    used.remove_users(["left"])
    for each in used, fresh:
        each.add_items([{"item": "next"}])
        each.add_users([{"user": "newcomer"}])
    assert (len(used.learner.items), len(used.learner.users)) == size
    for user in "newcomer", "u1":
        assert "next" in [each.item for each in used.recommend(user, 100).items]
    ours, theirs = (
        each.recommend("newcomer", candidates=["next"]).items[0] for each in (used, fresh)
    )
    # Two clicks move the site's level a little. An item that kept them would double its rate.
    assert ours.score == pytest.approx(theirs.score, rel=0.05)
