"""Context models and related items over HTTP."""

import itertools
import threading
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

import frontlist as fl
from frontlist.data.files import load_table
from frontlist.evaluation.replaying.log import ReplayLog
from frontlist.evaluation.replaying.targets import Replayed
from frontlist.recommender.related.content import Content
from frontlist.recommender.rules import Rules
from frontlist.store.snapshot import dump, restore

pytestmark = pytest.mark.filterwarnings("ignore::frontlist.ConvergenceWarning")
MANUAL, NOISE, DAY = "retraining.every = 0\n", 0.3, 86_400
QUICK = {"rank": 2, "sweeps": 30, "threads": 1}


@pytest.fixture(scope="module")
def model():
    rng = np.random.default_rng(0)
    i, j, k = rng.integers(8, size=(3, 2000))
    log = pl.DataFrame({"user": i, "item": j, "context": k, "click": rng.random(2000) < 0.3})
    items = pl.DataFrame({"item": range(8), "section": [*"abababab"]})
    return fl.BST(rank=2, sweeps=20, context_is_item=True).fit(fl.read(log, items=items))


def test_related_lists_are_served_and_learned_in_their_context(start, model):
    with start(model=model, config='[rules.related]\nrank_by = "blend"') as site:
        site.put("items", [{"item": "new", "section": "a"}])
        assert set(site.items(related_to="new")) == {"0", "2", "4", "6"}

        def lead():
            return site.score("0", context="new") - site.score("0", context="2")

        before = lead()
        for _ in range(10):
            answer = site.post("recommend", {"related_to": "new", "candidates": ["0"]})
            site.post("feedback", [{"decision": answer["decision"], "item": "0"}])
        site.wait(100)
        learned = lead()
        assert learned > before + 0.02
    with start(model=model, config=None) as site:
        assert lead() == pytest.approx(learned)


def test_a_snapshot_holds_the_learner_and_the_measures(model):
    recommender = fl.Recommender(model, fl.explore.Greedy())
    recommender.add_items([{"item": "new", "section": "a"}])
    recommender.learn(user="u", item="new", context="0", response=1)
    expected = recommender.recommend("1", related_to="0")
    twin = fl.Recommender(model)
    twin.__setstate__(
        restore(dump(recommender.__getstate__(), outside := [model, twin.clock]), outside)
    )
    assert twin.recommend("1", related_to="0") == expected


def test_no_request_builds_the_related_index(start, model, monkeypatch):
    threads, fit = [], Content._fit
    monkeypatch.setattr(
        Content, "_fit", lambda it: (threads.append(threading.get_ident()), fit(it))
    )
    with start(model=model) as site:
        assert len(threads) == 1
        assert set(site.items(related_to=1)) == {"3", "5", "7"}
        site.put("items", [{"item": f"n{n}", "section": "cd"[n % 2]} for n in range(20)])
        assert set(site.items(related_to="n0")) == {f"n{n}" for n in range(2, 20, 2)}
        assert len(threads) == 2
        assert site.client.blocking_portal.call(threading.get_ident) not in threads


def test_items_put_during_a_build_are_kept(model):
    recommender = fl.Recommender(model)
    twin = recommender.pipeline.relatedness.twin()
    recommender.add_items([{"item": "new", "section": "a"}])
    twin.prepare([fl.Related()])
    recommender.pipeline.relatedness.adopt(twin)
    assert "new" in {each.item for each in recommender.recommend(related_to=0).items}


def test_a_login_takes_over_its_cookies_contexts(start, model):
    with start(model=model) as site:
        site.post("feedback", [{"user": "cookie", "item": 1, "context": 2, "response": 1}] * 5)
        learned = site.score(3, user="cookie", context=2)
        site.post("links", [{"cookie": "cookie", "user": "ann"}])
        assert site.score(3, user="ann", context=2) == learned != site.score(3, context=2)


def test_the_viewed_item_is_logged_for_a_model_yet_to_be_fitted(start):
    with start(config="models.default = {kind = 'bst', settings.context_is_item = true}") as site:
        site.put("items", [{"item": n, "section": "ab"[n % 2]} for n in range(4)])
        assert site.items(related_to=0) == ["2"]
        assert site.export(include_open=True)["context"].to_list() == ["0"]


@pytest.fixture(params=["combined", "sides", "table", "item", "time"])
def case(request):
    """Ratings that the situation moves by about 1. Requests spell columns as the log does."""
    kind, rng, count = request.param, np.random.default_rng(0), 3300
    levels = 24 if kind == "table" else 6
    i, j, a, b = (rng.integers(size, size=count) for size in (20, 6, levels, 2))
    of_users, of_items = rng.normal(size=(20, 6)), rng.normal(size=(6, levels))
    model, reading, tables, truth = fl.BST(**QUICK), {}, {}, of_items[j, a]
    columns = {"context": a}
    if kind == "combined":
        columns, reading = {"Time": a, "place": b}, {"columns": {"context": "Time,place"}}
        truth = truth + of_users[i, b]
    elif kind == "sides":
        columns, reading = {"device": b, "item_context": a}, {"columns": {"user_context": "device"}}
        truth = truth + of_users[i, b]
    elif kind == "table":
        columns, reading = {"page": a}, {"columns": {"context": "page"}}
        tables = {"contexts": pl.DataFrame({"page": range(24), "x": np.arange(24) / 4 - 3})}
        truth = truth / 2 + a / 4 - 3
    elif kind == "item":
        model = fl.BST(**QUICK, context_is_item=True)
        tables = {"items": pl.DataFrame({"item": range(6), "section": [*"aaabbb"]})}
    else:
        model, columns = fl.TimeModel(**QUICK, spell=0), {"time": 1.8e9 - DAY * a - 1}
        truth = of_users[i, a] + of_items[j, 0]
    log = pl.DataFrame({"user": i, "item": j, **columns, "truth": 3 + truth})
    log = log.with_columns(rating=rng.normal(3 + truth, NOISE))
    visits = log[3000:].filter(pl.col("time") == 1.8e9 - 1) if kind == "time" else log[3000:]
    data = fl.read(log[:3000], **reading, **tables)

    def visit(row):
        sent = {name: row[name] for name in columns if name != "time"}
        if kind == "item":
            return {"user": row["user"], "context": sent["context"]}
        return {"user": row["user"], "features": sent}

    return SimpleNamespace(
        kind=kind, data=data, model=model.fit(data), visits=visits[:40], visit=visit
    )


def test_a_situation_is_served_learned_retrained_exported_and_replayed(start, case, tmp_path):
    visits, rows = case.visits, case.visits.to_dicts()

    def scores():
        return np.array([site.score(row["item"], **case.visit(row)) for row in rows])

    def error(predicted):
        return np.sqrt(np.mean((np.asarray(predicted) - visits["truth"].to_numpy()) ** 2))

    config = MANUAL + "[[buckets]]\nname = 'all'\npolicy = 'random'"
    with start(model=case.model, config=config) as site:
        np.testing.assert_allclose(scores(), case.model.predict(visits)["mean"], rtol=1e-6)
        for row in rows:
            asked = case.visit(row) | {"candidates": [row["item"]]}
            if case.kind == "item":
                asked["related_to"] = asked.pop("context")
            page = site.post("recommend", asked)
            rating = {"item": row["item"], "type": "rating", "value": row["rating"]}
            site.post("feedback", [{"decision": page["decision"], **rating}])
        site.wait(60)
        log = site.export()
        by_hand = fl.Recommender(case.model, clock=lambda: 1.8e9)
        if case.kind == "item":  # Only related items were shown.
            section = pl.col("item") // 3 == pl.col("context") // 3
            taught = visits.filter(section, pl.col("item") != pl.col("context"))
        else:
            taught = visits.drop("time") if case.kind == "time" else visits
        by_hand.learn(taught)
        assert len(log) == len(taught) > 5
        lists = (by_hand.recommend(candidates=[r["item"]], **case.visit(r)) for r in rows)
        np.testing.assert_allclose(scores(), [each.items[0].score for each in lists], rtol=1e-5)

        site.import_log(case.data)
        assert site.retrained(force=True)["last_attempt"]["result"] == "switched"
        assert error(scores()) < 0.75 * NOISE
        if case.kind == "item":
            assert set(site.items(related_to=0)) == {"1", "2"}
        if case.kind == "table":
            site.put("contexts", [{"page": "high", "x": 2}, {"page": "low", "x": -2}])
            assert site.score(0, context="high") > site.score(0, context="low") + 1
            assert site.client.put("/v1/contexts", json=[{"page": 1, "x": "?"}]).status_code == 422
            site.export()
            assert len(pl.read_parquet(tmp_path / "log.contexts.parquet")) == 26

    # With a pool of one, the reward model's guess is the model's own prediction.
    table = load_table(log, "the log")
    replayed = ReplayLog.of(
        table, fl.read(table), tmp_path / "log.pools.parquet", None, None, False
    )
    served, decisions = Replayed(replayed, fl.Recommender(case.model)), np.arange(len(log))
    means = served.means(decisions, *replayed.pools.offered(decisions))
    expected = case.model.predict(visits if case.kind == "time" else taught)["mean"]
    np.testing.assert_allclose(means, expected, rtol=1e-6)
    pools = tmp_path / "log.pools.parquet"
    findings = fl.replay(log, case.model, pools=pools, learn=True, reward_model=case.model)
    assert findings.results["matched"][0] == len(log)


def test_evaluate_sees_every_kind_of_situation(case):
    models = {"own": case.model, "blind": fl.CMF(**QUICK)}
    results = fl.evaluate(case.data, models, split="random", online=True).results
    found = dict(results.filter(metric="rmse")["model", "value"].rows())
    own = [value for name, value in found.items() if name.startswith("own")]
    assert len(own) == 2
    assert max(own) < 1.25 * NOISE < 0.8 * found["blind"]


def test_a_visit_tomorrow_is_not_moved_by_todays_mood(start):
    rng = np.random.default_rng(0)
    i, j, day = rng.integers(10, size=(3, 3000))
    ratings = rng.normal(rng.normal(3, 1, (10, 10))[i, day], NOISE)
    log = pl.DataFrame({"user": i, "item": j, "time": 1.7e9 + DAY * day, "rating": ratings})
    with start(model=fl.TimeModel(**QUICK).fit(log)) as site:
        before = site.score(1, user=1)
        site.post("feedback", [{"user": 1, "item": n, "response": before + 2} for n in range(10)])
        assert site.score(1, user=1) == pytest.approx(before + 2, abs=0.2)
        site.clock.now += DAY
        assert site.score(1, user=1) == pytest.approx(before, abs=0.7)


@pytest.mark.parametrize("clicks", [False, True])
def test_the_first_pass_keeps_the_best_items(clicks):
    rng, count = np.random.default_rng(0), 6000
    i, j, k = (rng.integers(size, size=count) for size in (30, 60, 3))
    x, taste = rng.normal(size=3000), rng.normal(size=30)
    score = x[j] * taste[i] + rng.normal(size=(60, 3))[j, k] + rng.logistic(size=count)
    log = pl.DataFrame(
        {"user": i, "item": j, "context": k, "response": score > 1 if clicks else score}
    )
    items = pl.DataFrame({"item": range(3000), "x": x})
    model = fl.LAT(**QUICK, local_rank=1).fit(fl.read(log, items=items))
    exact, quick = (
        fl.Recommender(model, fl.explore.Greedy(), rules=Rules(shortlist=size, include_seen=True))
        for size in (None, 30)
    )
    for each in exact, quick:
        each.learn(
            [
                {"user": n, "item": 2999, "context": 1, "response": 1 if clicks else 9}
                for n in range(30)
            ]
        )
    kept = []
    for user, context in itertools.product([None, *range(10)], [0, 1, "new"]):
        best, found = (each.recommend(user, 5, context=context).items for each in (exact, quick))
        kept += [each.score >= best[-1].score for each in found]
    assert np.mean(kept) > 0.97
