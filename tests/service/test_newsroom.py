"""Pages, overrides, experiments and the console's routes, on the app with a stepped clock."""

import asyncio
from collections import Counter, defaultdict

import numpy as np
import pytest
from scipy import stats

from frontlist.service import messages
from frontlist.service.browser import client_of
from frontlist.service.guard import Keys
from frontlist.store.base import open_store

ORIGIN, TOKEN = "http://127.0.0.1:8080", "a" * 32
QUIET = "retraining.every = 0\n"
BROWSERS = f"browser.origins = ['{ORIGIN}/']\n"


def stock(site, count=6):
    rows = [{"item": f"s{n}", "title": f"Story {n}", "url": f"/s{n}"} for n in range(count)]
    site.put("items", [row | {"secret": 1, "starts": site.clock.now - 99} for row in rows])


def status_of(site, method, route, body=None, **headers):
    return site.client.request(method, f"/v1/{route}", json=body, headers=headers).status_code


def test_a_page_has_fields_one_bucket_a_decision_for_each_list_and_no_story_twice(start):
    with start(config="buckets = [{name = 'a'}, {name = 'b', policy = 'random'}]") as site:
        stock(site)
        site.post("overrides", {"item": "s0", "action": "pin", "module": "side"})
        lists = [{"k": 4, "exclude": ["s5"]}, {"module": "side", "k": 3, "fields": ["url", "x"]}]
        for _ in range(10):
            top, side = site.post("page", {"lists": lists, "fields": ["title"]})["lists"]
            assert {each["item"] for each in top["items"]} == {"s1", "s2", "s3", "s4"}
            assert [each["item"] for each in side["items"]] == ["s0", "s5"]
            assert top["bucket"] == side["bucket"]
        assert top["items"][0]["fields"] == {"title": "Story " + top["items"][0]["item"][1]}
        assert side["items"][0]["fields"] == {"url": "/s0", "x": None}
        clicks = [{"decision": each["decision"], "item": "s0"} for each in (top, side)]
        assert site.post("feedback", clicks)["refused"] == [{"index": 0, "reason": "not_shown"}]


def test_logged_probabilities_are_the_frequencies_under_pins_boosts_bans_and_pages(start):
    config = "buckets = [{name = 'a', policy = 'softmax', settings = {temperature=1, epsilon=0.3}}]"
    with start(config=QUIET + config) as site:
        stock(site, 7)
        site.post("feedback", [{"item": f"s{n}", "response": n, "views": 60} for n in range(7)])
        site.post("overrides", {"item": "s0", "action": "pin", "position": 2, "module": "top"})
        site.post("overrides", {"item": "s1", "action": "boost", "factor": 8})
        site.post("overrides", {"item": "s6", "action": "ban"})
        lists = [messages.ListRequest(module=name, k=2) for name in ("top", "side")]

        async def serve():
            page = messages.PageRequest(lists=lists)
            await asyncio.gather(*(site.service.page(page) for _ in range(2000)))

        site.client.blocking_portal.call(serve)
        log = site.export(include_open=True)
    # Given the lists before it, `1/probability` has mean 1 for every slot and eligible item.
    pages = log.drop_nulls("decision").select("item", "probability").rows()
    weights = defaultdict(lambda: np.zeros(2000))
    for place, (item, probability) in enumerate(pages):
        weights[place % 4, item][place // 4] = 1 / probability
    free = [f"s{n}" for n in range(1, 6)]
    assert set(weights) == {(1, "s0")} | {(slot, item) for slot in (0, 2, 3) for item in free}
    for (slot, item), own in weights.items():
        own = own[weights[0, item] == 0] if slot > 1 else own
        assert abs(own.mean() - 1) <= 4 * stats.sem(own) + 1e-9, (slot, item)
    assert Counter(item for item, _ in pages[::4]).most_common(1)[0][0] == "s1"


def test_overrides_outlast_a_restart_and_archiving_and_are_recorded(start, location, clock):
    began = clock.now
    with start(location, config=QUIET) as site:
        stock(site)
        ban = site.post("overrides", {"item": "s0", "action": "ban"})
        site.post("overrides", {"item": "s5", "action": "pin", "starts": began + 60})
        site.post("overrides", {"item": "s4", "action": "pin", "ends": "2027-01-15T08:00:30Z"})
        assert site.items()[0] == "s4"
        site.wait(200_000)
        assert site.service.scheduler.manifest.archived
    with open_store(location) as store:
        store.update(lambda manifest: setattr(manifest, "snapshot", None), clock.now)
    with start(location, config=QUIET) as site:
        assert (site.items()[0], len(site.items())) == ("s5", 5)
        site.send("DELETE", f"overrides/{ban['id']}")
        assert "s0" in site.items()
        assert len(site.send("GET", "overrides")) == 1
        past = site.send("GET", "overrides?past=true")
        assert [each["state"] for each in past] == ["ended", "active", "lifted"]
        assert (past[2]["created"], past[2]["lifted"]) == (began, clock.now)
        assert status_of(site, "DELETE", "overrides/none") == 404
        assert status_of(site, "POST", "overrides", {"item": "S0", "action": "ban"}) == 404
        for wrong in {"ends": began}, {"factor": 2}, {"starts": "soon"}:
            assert (
                status_of(site, "POST", "overrides", {"item": "s0", "action": "ban"} | wrong) == 422
            )


def test_an_editor_can_neither_erase_nor_retrain(start):
    with start(keys=Keys("s" * 16, "a" * 16, "e" * 16)) as site:
        editor = {"x-api-key": "e" * 16}
        for route in (
            "overrides",
            "status",
            "stories",
            "activity",
            "experiment",
            "preview",
            "models",
        ):
            assert status_of(site, "GET", route, **editor) == 200
            assert status_of(site, "GET", route, **{"x-api-key": "s" * 16}) == 403
            assert status_of(site, "GET", route) == 401
        for call in [
            "DELETE users/a", "GET users/a", "DELETE items/a", "PUT items", "POST retrain",
            "POST rollback", "POST feedback", "POST reload", "DELETE overrides/%2e%2e/users/a",
        ]:  # fmt: skip
            assert status_of(site, *call.split(), **editor) == 403, call
        assert "<table" in site.client.get("/docs").text


def test_a_put_brings_back_no_deleted_or_ended_story_and_a_mistyped_delete_is_refused(start, clock):
    with start() as site:
        times = [{}, {"ends": clock.now}, {"starts": clock.now + 9}, {"ends": clock.now}]
        site.put("items", [{"item": f"a{n}"} | own for n, own in enumerate(times)])
        assert status_of(site, "DELETE", "items/A0") == 404
        site.send("DELETE", "items/a0")
        again = [{"item": f"a{n}", "title": "Edited"} for n in range(3)]
        again.append({"item": "a3", "starts": clock.now})
        assert site.put("items", again) == {"accepted": 3, "deleted": ["a0"]}
        assert site.items() == []
        site.put("items", [{"item": "a1", "ends": clock.now + 9}])
        site.put("items?restore=true", [{"item": "a0"}])
        assert sorted(site.items()) == ["a0", "a1"]


def test_the_sites_own_list_is_a_control_whose_late_clicks_count_through_an_upgrade(start, clock):
    config = f"""{QUIET}
        [[buckets]]
        name = "own"
        policy = "as-given"
        [[buckets]]
        name = "new"
        policy = "latest"
        rules.never.title = "Story 0"
    """
    with start(config=config) as site:
        stock(site)
        assert status_of(site, "POST", "recommend", {}) == 422
        asked = {"k": 2, "given": ["s3", "s0"]}
        pages = [site.post("recommend", asked | {"session": n}) for n in range(300)]
        shown = {(page["bucket"], *(each["item"] for each in page["items"])) for page in pages}
        assert shown == {("own", "s3", "s0"), ("new", "s1", "s2")}
        assert site.post("recommend", asked | {"session": 0})["bucket"] == pages[0]["bucket"]
        site.wait(1000)
        clicked = [page for n, page in enumerate(pages) if page["bucket"] == "own" or n % 5 == 0]
        clicks = [{"decision": p["decision"], "item": p["items"][0]["item"]} for p in clicked]
        assert site.post("feedback", clicks * 2)["late"] == len(clicks)
        result = site.send("GET", "experiment")
        counts = Counter(page["bucket"] for page in clicked)
        assert {each["bucket"]: each["clicks"] for each in result["buckets"]} == counts
        assert result["winner"] == "own"
        site.wait(97_000)
    with open_store(site.service.store.location) as store:
        store.update(lambda manifest: setattr(manifest, "snapshot", None), clock.now)
    with start(config=config) as site:
        assert site.send("GET", "experiment") == result
    with start(config=config + "share = 2") as site:
        assert site.send("GET", "experiment")["winner"] is None


def test_the_console_counts_what_was_measured_lately_and_what_can_be_shown(start, clock):
    with start(config=QUIET + "rules = {max_age = 200000, never.title = 'Story 5'}") as site:
        stock(site, 60)
        site.put("items", [{"item": "old", "starts": clock.now - 10**6}])
        site.post("overrides", {"item": "s4", "action": "ban"})
        site.post("feedback", [{"item": "s7", "response": 90, "views": 1500}])
        site.post("feedback", [{"item": f"s{n % 2}", "session": n} for n in range(80)])
        site.wait(7200)
        site.post("feedback", [{"item": "s1", "session": n} for n in range(100, 140)])
        site.items()
        status = site.send("GET", "status")
        assert [status[name] for name in ("items", "live", "lists", "reads")] == [61, 58, 1, 120]
        first, second = site.send("GET", "stories?limit=2")["stories"]
        assert (first["item"], first["trend"], second["trend"]) == ("s1", "rising", "falling")
        assert first["hourly"][-3:] == [40, 0, 40]
        [story] = site.send("GET", "stories?q=STORY+s7")["stories"]
        assert [story["low"], story["high"]] == pytest.approx(
            stats.beta(90.5, 1410.5).interval(0.95)
        )
        rest = site.send("GET", "stories?order=newest&offset=3&limit=200")["stories"]
        assert Counter(e["status"] for e in rest) == {
            "live": 55,
            "banned": 1,
            "filtered": 1,
            "too_old": 1,
        }
        assert status_of(site, "GET", "preview?user=mistyped") == 404
        assert (
            site.send("GET", "preview?user=100&item=s1")["explanations"][0]["reason"]
            == "already_seen"
        )
        clock.now += 3 * 86_400
        status = site.send("GET", "status")
        assert [status[name] for name in ("live", "lists", "reads")] == [0, 0, 0]
        assert site.send("GET", "activity")["steps"] == []
        assert len(site.send("GET", "activity?span=fortnight")["steps"]) == 1


def test_a_rollback_never_goes_to_a_model_that_has_not_served(start, clicks):
    with start():
        pass
    with start(model=clicks.model) as site:
        assert status_of(site, "POST", "rollback", {}) == 422
        [done] = site.post("rollback", {"version": "popular"})["default"]["rollbacks"]
        assert (done["version"], done["time"]) == ("popular", site.clock.now)


def test_a_browser_gets_lists_and_listed_fields_and_nothing_more(start):
    with start(config=BROWSERS, keys=Keys("s" * 16, "a" * 16)) as site:
        site.client.headers["x-api-key"] = "a" * 16
        stock(site)
        del site.client.headers["x-api-key"]
        page = {"token": TOKEN, "page": "s0", "lists": [{"k": 50, "given": ["unknown"]}]}
        answer = site.client.post("/v1/browser/page", json=page, headers={"origin": ORIGIN})
        assert answer.headers["access-control-allow-origin"] == ORIGIN
        [shown] = answer.json()["lists"]
        assert len(shown["items"]) == 5
        assert set(shown["items"][0]["fields"]) == {"title", "url", "image", "section"}
        assert status_of(site, "POST", "browser/page", page | {"page": "/x"}, origin=ORIGIN) == 200
        assert site.service.state.recommenders()[0].learner.items.live == 6
        for extra in {"user": "ann"}, {"fields": ["secret"]}, {"token": "ann"}, {"features": {}}:
            assert status_of(site, "POST", "browser/page", page | extra, origin=ORIGIN) == 422
        click = {"decision": shown["decision"], "item": "s1", "type": "click"}
        for extra in {"weight": 9}, {"user": "ann"}, {"type": "sale"}, {"decision": None}:
            assert (
                status_of(site, "POST", "browser/feedback", [click | extra], origin=ORIGIN) == 422
            )
        for headers in {}, {"origin": "null"}, {"origin": "http://127.0.0.1:8081"}:
            assert status_of(site, "POST", "browser/page", page, **headers) == 403
        for route in "recommend", "feedback", "overrides":
            assert status_of(site, "POST", route, {}, origin=ORIGIN) == 403
        assert status_of(site, "POST", "browser/feedback", [click], origin=ORIGIN) == 200
        site.wait(61)
        # The view and the click are learned, and the nine items that never came into view are not.
        assert site.service.state.tally.learned == 2


def test_browsers_are_rate_limited(start, clock):
    with start(config=BROWSERS + "browser.requests_per_minute = 2") as site:
        statuses = [status_of(site, "POST", "browser/feedback", [], origin=ORIGIN) for _ in "abc"]
        assert statuses == [200, 200, 429]
        clock.now += 60
        assert status_of(site, "POST", "browser/feedback", [], origin=ORIGIN) == 200


def test_only_the_sites_own_proxies_can_name_a_client():
    def client(peer, *hops):
        return client_of(peer, {b"via": ", ".join(hops).encode()}, "Via")

    one, other = "2001:1234::1", "2001:4321::1"  # These are only text: nothing is sent to them.
    assert client("127.0.0.1", other, one, "10.0.0.1") == client(one, other) == client(one + "1")
    assert client("127.0.0.1", one) != client("127.0.0.1", other)
