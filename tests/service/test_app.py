import sqlite3
from contextlib import closing, contextmanager
from types import SimpleNamespace
from urllib.parse import quote

import pytest
from litestar.testing import TestClient

import frontlist as fl
from frontlist.service.app import create_app
from frontlist.service.core import Service
from frontlist.store.sqlite import SqliteStore


@pytest.fixture
def start(tmp_path):
    clock = SimpleNamespace(now=1000.0)

    @contextmanager
    def running(model=None, folder="data"):
        service = Service(SqliteStore(tmp_path / folder), model, seed=0, clock=lambda: clock.now)
        with TestClient(create_app(service)) as client:

            def post(route, body):
                answer = client.post(f"/v1/{route}", json=body)
                assert answer.status_code == 200, answer.text
                return answer.json()

            def wait(seconds):
                clock.now += seconds
                post("feedback", [])

            def score(item, **visit):
                return post("recommend", {"candidates": [item], **visit})["items"][0]["score"]

            yield SimpleNamespace(client=client, post=post, wait=wait, score=score)

    return running


def test_health_and_schema(start):
    with start() as site:
        assert site.client.get("/health/live").status_code == 200
        assert site.client.get("/health/ready").json()["model"] == "popular"
        assert "/v1/recommend" in site.client.get("/docs/openapi.json").json()["paths"]


def test_clicks_and_non_clicks_are_learned_together_after_the_wait(start):
    with start() as site:
        answer = site.post("recommend", {"user": 7, "k": 2, "candidates": ["a", "b"]})
        assert set(answer["items"][0]) == {"item", "position", "score", "sd", "probability"}
        prior = answer["items"][0]["score"]
        assert (
            site.post("feedback", [{"decision": answer["decision"], "item": "a"}])["accepted"] == 1
        )
        site.wait(59)
        assert site.score("a") == prior
        site.wait(1)
        assert site.score("a") > site.score("unseen") > site.score("b")


def test_a_missing_rating_is_not_a_zero(start, ratings):
    with start(ratings.model) as site:
        before = site.score("i1", user="u1")
        site.wait(100)
        answer = site.post("recommend", {"user": "u1", "candidates": ["i1"]})
        assert answer["items"][0]["score"] == before
        rating = {"decision": answer["decision"], "item": "i1", "type": "rating", "value": 9}
        site.post("feedback", [rating])
        site.wait(100)
        assert site.score("i1", user="u1") > before


def test_each_kind_of_stray_feedback_is_named(start):
    with start() as site:
        decision = site.post("recommend", {"candidates": ["a", "b", "c"]})["decision"]
        click, event = {"decision": decision, "item": "a"}, {"id": 1, "item": "z", "response": 1}
        strays = [
            {**click, "decision": each} for each in ("1-forged", "0" + decision, "x", "9" * 40)
        ]
        receipt = site.post(
            "feedback", [click, click, event, event, {**click, "item": "z"}, *strays]
        )
        assert (receipt["accepted"], receipt["duplicate"]) == (2, 2)
        assert [r["reason"] for r in receipt["refused"]] == ["not_shown"] + ["unknown_decision"] * 4
    with start() as site:
        site.wait(100)
        receipt = site.post("feedback", [click, event, {**click, "item": "b"}])
        assert (receipt["duplicate"], receipt["accepted"], receipt["late"]) == (2, 1, 1)
        site.wait(24 * 3600)
        assert site.post("feedback", [{**click, "item": "c"}])["refused"][0]["reason"] == "expired"


def test_a_restart_reaches_the_same_state(start, clicks):
    def before(site):
        site.client.put("/v1/items", json=[{"item": "new", "group": "a", "x": 1}])
        site.client.put("/v1/users", json=[{"user": "fresh", "group": "b"}])
        site.client.delete("/v1/items/i1")
        site.post("feedback", [{"user": "fresh", "item": "new", "response": 1}])
        inline = {"item": "inline", "features": {"group": "c"}}
        visit = {"user_features": {"group": "a"}, "candidates": ["new", inline]}
        return site.post("recommend", visit)["decision"]

    def after(site, decision):
        site.post("feedback", [{"decision": decision, "item": "inline"}])
        site.wait(100)
        shown = site.post("recommend", {"user": "fresh", "k": 100})["items"]
        return shown, site.score("inline"), site.score("new")

    with start(clicks.model, "unbroken") as site:
        expected = after(site, before(site))
    with start(clicks.model) as site:
        decision = before(site)
    with start(clicks.model) as site:
        assert after(site, decision) == expected


@pytest.mark.parametrize("name", ["a/b:c", "a//b/", "新聞", "100%25", "007", "a b?c#d"])
def test_ids_survive_urls(start, name):
    with start() as site:
        site.client.put("/v1/items", json=[{"item": name}, {"item": "7"}])
        assert {each["item"] for each in site.post("recommend", {})["items"]} == {name, "7"}
        assert site.client.delete(f"/v1/items/{quote(name, safe='')}").status_code == 204
        assert [each["item"] for each in site.post("recommend", {})["items"]] == ["7"]


@pytest.mark.parametrize(
    ("route", "body", "message"),
    [
        ("recommend", {"k": 0}, "k"),
        ("recommend", {"candidate": []}, "candidate"),
        ("recommend", {"user_features": {"x": "tall"}}, "'tall' is not a number"),
        ("recommend", {"user_features": {"x": {"a": 1}}}, "holds an object"),
        ("feedback", [{"item": "a"}], "decision"),
        ("feedback", [{"item": "a", "response": 1}, {"item": "a", "response": 4}], "row 2"),
        ("feedback", [{"item": "a", "response": 1, "user_features": {"x": "?"}}], "not a number"),
        ("items", [{"section": "sport"}], "no item column"),
        ("items", [{"item": "a", "ends": "soon"}], "not a time"),
        ("users", [{"user": "u"}] * 10_001, "10,000 rows"),
    ],
)
def test_a_bad_request_is_explained_and_leaves_no_trace(
    start, clicks, tmp_path, route, body, message
):
    with start(clicks.model) as site:
        method = "PUT" if route in ("items", "users") else "POST"
        answer = site.client.request(method, f"/v1/{route}", json=body)
    assert answer.status_code == 422
    assert message in answer.json()["detail"]
    with closing(SqliteStore(tmp_path / "data")) as store:
        assert list(store.records()) == []


def test_pages_on_other_sites_are_refused(start):
    with start() as site:
        headers = {"origin": "https://elsewhere.example"}
        assert site.client.post("/v1/recommend", json={}, headers=headers).status_code == 403


def test_a_directory_in_use_or_from_a_newer_version_is_refused(tmp_path):
    SqliteStore(tmp_path).close()
    with closing(SqliteStore(tmp_path)), pytest.raises(fl.InputError, match="another frontlist"):
        SqliteStore(tmp_path)
    with closing(sqlite3.connect(tmp_path / "events.sqlite")) as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(fl.InputError, match="format version 99"):
        SqliteStore(tmp_path)
