from urllib.parse import quote

import polars as pl
import pytest

import frontlist as fl
from frontlist.errors import InputError
from frontlist.service.guard import Keys

SERVING, ADMIN = "a-serving-key-0123", "an-admin-key-01234"


def test_health_metrics_and_schema(start):
    with start() as site:
        assert site.client.get("/health/live").status_code == 200
        assert site.client.get("/health/ready").json()["model"] == "popular"
        assert "/v1/recommend" in site.client.get("/docs/openapi.json").json()["paths"]
        site.client.post("/v1/recommend", json={"k": 0})
        site.client.delete("/v1/users/someone")
        site.client.get("/nowhere")
        text = site.client.get("/metrics").text
    for route, status in ("/v1/recommend", 422), ("/v1/users", 204), ("other", 404):
        assert f'frontlist_request_seconds_count{{route="{route}",status="{status}"}} 1' in text


@pytest.mark.parametrize(
    "name", ["a/b:c", "a//b/", "新聞", "100%25", "007", "a b?c#d", "NA", str(2**53 + 1)]
)
def test_ids_survive_urls(start, name):
    with start() as site:
        site.put("items", [{"item": name}, {"item": 7}])
        assert set(site.items()) == {name, "7"}
        site.send("DELETE", f"items/{quote(name, safe='')}")
        assert site.items() == site.items(candidates=[name, "7"]) == ["7"]


def test_ids_that_look_alike_stay_distinct_through_a_restart_and_an_export(start):
    ids = ["0108775015", 108775015, "NA", 2**53, 2**53 + 1, 10**12, "1e3", "=1+1"]
    with start() as site:
        site.put("items", [{"item": each} for each in ids[3:6]])
        site.put("items", [{"item": each} for each in ids])
        site.post("feedback", [{"user": each, "item": each, "response": 0} for each in ids] * 2)
    with start() as site:
        events = fl.read(site.export("log.csv")["output"]).events
        assert sorted(site.items()) == sorted(map(str, ids))
    assert events.users.texts().to_list() == events.items.texts().to_list() == [*map(str, ids)] * 2


def test_a_deleted_or_ended_item_is_in_no_bucket(start, clock):
    config = "bucket_by = 'request'\nbuckets = [{name = 'a'}, {name = 'b', policy = 'random'}]"
    with start(config=config) as site:
        site.put("items", [{"item": "gone"}, {"item": "over", "ends": clock.now}, {"item": "poor"}])
        site.post("feedback", [{"item": i, "response": 90, "views": 99} for i in ("gone", "over")])
        site.send("DELETE", "items/gone")
        requests = [{}, {"candidates": ["gone", "over", "poor"]}] * 10
        pages = [site.post("recommend", each) for each in requests]
    shown = {(page["bucket"], each["item"]) for page in pages for each in page["items"]}
    assert shown == {("a", "poor"), ("b", "poor")}


def test_rules_read_a_model_files_items_in_every_bucket(start, clicks):
    config = "bucket_by = 'request'\nbuckets = [{name = 'a'}, {name = 'b', model = 'popular'}]"
    allowed = set(clicks.items.filter(pl.col("group") != "a")["item"])
    with start(model=clicks.model, config=f"{config}\nrules.never.group = 'a'") as site:
        pages = [site.post("recommend", {"k": 100, "dry_run": True}) for _ in range(12)]
    assert {page["bucket"] for page in pages} == {"a", "b"}
    assert all({each["item"] for each in page["items"]} == allowed for page in pages)


def test_features_put_for_a_cookie_are_its_logins_and_seen_items_can_be_included(start, clicks):
    with start(model=clicks.model) as site:
        site.post("links", [{"cookie": "cookie", "user": "ann"}])
        site.put("users", [{"user": name, "group": "b", "x": 2} for name in ("cookie", "twin")])
        assert site.score("i1", user="ann") == site.score("i1", user="twin") != site.score("i1")
        assert len(site.items(user="u3", k=99)) < len(
            site.items(user="u3", k=99, include_seen=True)
        )


BAD = [
    ("recommend", {"k": 0}, "k"),
    ("recommend", {"k": 1001}, "k"),
    ("recommend", {"candidate": []}, "candidate"),
    ("recommend", {"candidates": ["a"] * 10_001}, "10000"),
    ("recommend", {"user_features": {"x": "tall"}}, "'tall' is not a number"),
    ("recommend", {"user_features": {"x": {"a": 1}}}, "user_features"),
    ("recommend", {"candidates": [{"item": "a", "features": {"x": "?"}}]}, "not a number"),
    ("feedback", [{"item": "a", "type": "seen"}], "decision"),
    ("feedback", [{"item": "a", "response": 1}, {"item": "a", "response": 4}], "row 2"),
    ("feedback", [{"item": "a", "response": 1, "user_features": {"x": "?"}}], "not a number"),
    ("feedback", [{"item": "a", "decision": "1-a", "value": 2}], "0 or 1"),
    ("links", [{"cookie": "a", "user": "b"}, {"cookie": "b", "user": "c"}], "is a login"),
    ("items", [{"section": "sport"}], "no item column"),
    ("items", [{"item": "a", "ends": "soon"}], "not a time"),
    ("items", [{"item": "a", "x": "tall"}], "not a number"),
    ("items", [{"item": "a" * 1001}], "1,000 characters"),
    ("users", [{"user": "u"}] * 10_001, "10,000 rows"),
    ("items", [{"item": n, f"x{n}": 1} for n in range(10_000)], "1,000 features"),
    ("feedback", [{"item": 1, "response": 0, "features": {n: 1}} for n in range(1001)], "1,000 f"),
    ("feedback", [{"item": 1, "response": 0}] * 10_001, "10,000 rows"),
    (
        "recommend",
        {"candidates": [{"item": n, "features": {n: 1}} for n in range(1001)]},
        "1,000 f",
    ),
    ("recommend", {"features": dict.fromkeys(range(501), 1)}, "500"),
    ("recommend", {"user": "u" * 1001}, "1000"),
    ("retrain", {"model": "other"}, "one of default"),
    ("rollback", {}, "oldest version"),
]


def test_a_bad_request_is_explained_and_leaves_no_trace(start, clicks):
    with start(model=clicks.model) as site:
        for route, body, message in BAD:
            method = "PUT" if route in ("items", "users") else "POST"
            answer = site.client.request(method, f"/v1/{route}", json=body)
            assert (answer.status_code, message in answer.text) == (422, True), answer.text
        for content in b"", b"{", b'{"user": "\xff"}', b"[" * 100_000:
            for route in "recommend", "feedback":
                assert site.client.post(f"/v1/{route}", content=content).status_code in (400, 422)
        assert site.client.post("/v1/feedback", content=b" " * 10_000_001).status_code == 413
        for route in "items", "users":
            assert site.client.delete(f"/v1/{route}/{'a' * 1001}").status_code == 422
        assert site.service.store.bounds() == (0, 0)


def test_browsers_on_other_sites_are_refused(start):
    with start() as site:
        for headers, status in [
            ({"origin": "https://elsewhere.example"}, 403),
            ({"origin": "null"}, 403),
            ({"sec-fetch-site": "cross-site"}, 403),
            ({"host": "overrelaxation.example", "origin": "http://overrelaxation.example"}, 403),
            ({"origin": "http://127.0.0.1:8000"}, 200),
            ({"host": "[::1]:8000"}, 200),
        ]:
            assert site.client.post("/v1/recommend", json={}, headers=headers).status_code == status


def test_each_key_opens_only_its_own_routes(start, caplog):
    def statuses(site, **options):
        calls = [("GET", "/health/ready", None), ("POST", "/v1/recommend", {})]
        calls += [("PUT", "/v1/items", []), ("GET", "/metrics", None), ("GET", "/v1/status", None)]
        return [
            site.client.request(*call, json=body, **options).status_code for *call, body in calls
        ]

    with caplog.at_level("DEBUG", "frontlist"), start(keys=Keys(SERVING, ADMIN)) as site:
        for wrong in {}, {"x-api-key": SERVING[:-1]}, {"authorization": "Basic !"}:
            assert statuses(site, headers=wrong) == [200, 401, 401, 401, 401]
        serving = {"authorization": f"Bearer {SERVING}"}
        assert statuses(site, headers=serving) == [200, 200, 403, 403, 403]
        assert statuses(site, auth=("anyone", ADMIN)) == [200] * 5
    assert SERVING[:-1] not in caplog.text
    with start(keys=Keys(SERVING)) as site:
        assert statuses(site, headers={"x-api-key": ""}) == [200, 401, 401, 401, 401]
    for keys in (SERVING, SERVING), ("short", None):
        with pytest.raises(InputError):
            Keys(*keys)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("learn_afterr = 1", "learn_afterr"),
        ("learn_after = 1e6", "longer than"),
        ("learn_after = ", "not TOML"),
        ("rules = 3", "must be a table"),
        ("rules.category = 'a'", "per_category"),
        ("rules.pins = {a = 1, b = 1}", "one position"),
        ("modules.top.max_age = -1", "max_age"),
        ("buckets = []", "not all 0"),
        ("buckets = [{name = 'a'}, {name = 'a'}]", "same name"),
        ("buckets = [{name = 'a', policy = 'psychic'}]", "psychic"),
        ("buckets = [{name = 'a', policy = 'ucb', settings.wdth = 1}]", "wdth"),
        ("buckets = [{name = 'a', model = 'b'}]", "under \\[models\\]"),
        ("models.default.kind = 'oracle'", "oracle"),
        ("models.default.learns_from = ['b']", "not a bucket"),
        ("models.default.file = 'missing.model'", "cannot be read"),
    ],
)
def test_a_bad_setting_is_named(start, config, message):
    with pytest.raises(InputError, match=message), start(config=config):
        pass


def test_buckets_have_their_own_models_policies_and_rules(start, clicks, location):
    config = """
        modules.front = {}
        modules.sport = {only.section = "sport", pins.s2 = 1, frequency_cap = 2}
        models.alone = {learns_from = ["lab"], retrain = false}
        buckets = [
            {name = "main", share = 6},
            {name = "lab", share = 3, model = "alone", policy = "bayes2x2"},
            {name = "random", share = 1, policy = "random"},
        ]"""
    with start(location, clicks.model, config) as site:
        site.put("items", [{"item": f"s{n}", "section": "sport"} for n in range(3)])
        answers = [site.post("recommend", {"user": n % 100, "k": 1}) for n in range(200)]
        buckets = [each["bucket"] for each in answers]
        assert buckets[:100] == buckets[100:]
        assert abs(buckets[:100].count("main") - 60) < 4 * 24**0.5
        for answer in answers:
            assert (answer["model"] == "popular") == (answer["bucket"] == "lab")
            if answer["bucket"] == "random":
                assert answer["items"][0]["probability"] == pytest.approx(1 / 63)

        sport = {"user": "fan", "module": "sport"}
        assert [site.items(**sport)[:1] for _ in range(3)] == [["s2"], ["s2"], []]
        [why] = site.post("recommend", {**sport, "explain": ["s1"]})["explanations"]
        assert why["reason"] == "frequency_cap"
        assert site.client.post("/v1/recommend", json={"module": "typo"}).status_code == 422

        lab, main = (buckets.index(name) for name in ("lab", "main"))
        before = site.score("fresh", user=lab)
        for user in [main] * 20:
            page = site.post("recommend", {"user": user, "candidates": ["fresh"]})
            site.post("feedback", [{"decision": page["decision"], "item": "fresh"}])
        site.wait(60)
        assert site.score("fresh", user=lab) == site.score("other", user=lab) <= before
        assert site.score("fresh", user=main) > site.score("other", user=main)
    with start(location, config=None) as site:
        assert site.post("recommend", {"user": lab})["bucket"] == "lab"
