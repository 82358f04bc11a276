"""What grows has a bound, and reading a stretch at a time changes no result."""

import polars as pl
import pytest

from frontlist.recommender.eviction import MemoryLimits, UserActivity
from frontlist.service import exporting, history, maintenance
from frontlist.service.building import training_rows
from frontlist.service.history import History
from frontlist.store import archive, tables

DAY = 86_400
OFF = "retraining.every = 0\nmodels.default.settings = {rank = 2, sweeps = 8}\n"


def events(count, first=0):
    return [
        {"user": f"v{n}", "item": f"i{n % 9}", "response": int(n % 4 == 0)}
        for n in range(first, first + count)
    ]


def held(site, side):
    entities = getattr(site.service.state.recommenders()[0].learner, side)
    return set(entities.names) - {""}


def window(site):
    store, state = site.service.store, site.service.state
    rows = training_rows(
        History(store, store.manifest(), state.settings, state.number), state, "default"
    )
    return rows.cast({pl.Categorical: pl.String})


def test_small_stretches_give_the_same_export_and_the_same_window(start, tmp_path, monkeypatch):
    with start(
        config=OFF + "attribution_window = 3600\nuser_cap = 7\nrules.include_seen = true"
    ) as site:
        site.put("items", [{"item": each} for each in "abc"])
        pages = []
        monkeypatch.setattr(tables, "BYTES_AT_ONCE", 900)
        monkeypatch.setattr(maintenance, "STRETCHES_IN_A_PART", 2)
        for n in range(24):
            features = {"size": [n, n + 0.5, "big"][n // 8]} | (
                {"tags": ["x", "y"]} if n > 20 else {}
            )
            pages.append(
                site.post(
                    "recommend", {"user": n % 2, "features": features, "exclude": ["c"] * (n % 2)}
                )
            )
            late = {"decision": pages[max(n - 5, 0)]["decision"], "item": "a"}
            site.post("feedback", [late, late | {"id": n, "type": "seconds", "value": 3}])
            site.wait(300) if n % 8 == 7 else setattr(site.clock, "now", site.clock.now + 300)
        assert 0 < site.service.store.bounds()[0] < site.service.store.bounds()[1] - 10
        results = []
        for size, rows in (900, 4), (10**7, 10**5):
            monkeypatch.setattr(tables, "BYTES_AT_ONCE", size)
            for module, name in (
                (archive, "ROWS_AT_ONCE"),
                (history, "ROWS_AT_ONCE"),
                (exporting, "USERS_AT_ONCE"),
            ):
                monkeypatch.setattr(module, name, rows)
            log, learned = site.export(), window(site)
            beside = [
                pl.read_parquet(tmp_path / f"log.{name}.parquet") for name in ("pools", "users")
            ]
            results.append([log.drop("size"), learned, beside[0], beside[1].sort("user")])
            assert (log["response"].sum(), log["seconds"].sum(), log["size"][-1]) == (19, 72, "big")
    assert all(one.equals(other) for one, other in zip(*results, strict=True))
    assert [len(each) for each in results[0][2:]] == [60, 2]


def test_the_window_is_a_bound(start):
    with start(config=OFF + "retraining.window_events = 400") as site:
        for turn in range(3):
            site.post("feedback", events(500, 500 * turn))
            site.clock.now += 1
            assert site.retrained(force=True)["versions"][-1]["events"] <= 400
        assert window(site)["user"].to_list() == [f"v{n}" for n in range(1100, 1500)]


def test_page_views_take_only_half_of_the_window():
    rows = pl.DataFrame({"time": range(1000), "is_bare": [n >= 100 for n in range(1000)]})
    assert pl.concat(history._latest([rows], 60))["time"].to_list() == [
        *range(70, 100),
        *range(970, 1000),
    ]


def test_a_crowd_of_new_cookies_pushes_out_only_half_of_the_regulars():
    users, limits = UserActivity(), MemoryLimits(users=10)
    for time in 0, 4000:
        for n in range(8):
            users.note(f"regular {n}", time)
    for n in range(100):
        users.note(f"cookie {n}", 5000)
    assert len(users.expire(5000, limits)) == 98
    assert [users.holds(f"regular {n}") for n in (2, 3)] == [False, True]
    assert [users.holds(f"cookie {n}") for n in (94, 95)] == [False, True]


def test_idle_users_and_ended_items_leave_memory_and_stay_stored(start, clicks, clock):
    def days_pass(site, days):
        for _ in range(days):
            clock.now += DAY
            site.post("feedback", [{"user": "regular", "item": "i1", "response": 0}])
            site.post("feedback", [{"item": "i1", "response": 0}])

    with start(model=clicks.model, config=OFF + "snapshot_every = 1e9") as site:
        site.put(
            "items",
            [{"item": "story", "ends": clock.now + 60}, {"item": "deleted"}, {"item": "live"}],
        )
        site.put("users", [{"user": "member", "group": "b"}])
        site.send("DELETE", "items/deleted")
        site.post(
            "feedback",
            [{"user": u, "item": "story", "response": 1} for u in ("once", "member", "u1")],
        )
        days_pass(site, 5)
        for is_rebuilt in False, True:
            assert held(site, "users") - set(clicks.users["user"]) == {"regular", "member"}
            assert held(site, "items") - set(clicks.items["item"]) == {"live"}
            site.post("feedback", [{"item": "story", "response": 0}] * is_rebuilt)
            assert site.items(candidates=["story", "deleted", "live"]) == ["live"]
            assert "story" not in site.items(k=100)
            assert "once" in site.export()["user"]
            site.retrained(force=True)
            site.post("rollback")
            site.wait()
        site.put("items?restore=true", [{"item": "story"}])
        assert site.items(candidates=["story"]) == ["story"]


def test_an_item_that_was_only_viewed_leaves_once_nobody_views_it(start, clock):
    with start(config=OFF + "snapshot_every = 1e9\nmemory.idle = 86400") as site:
        site.post("feedback", [{"user": "ann", "item": "old"}])
        for n in range(6):
            clock.now += DAY * (n % 2)
            site.post("feedback", [{"user": n, "item": "read"}])
        assert (held(site, "items"), site.items()) == ({"read"}, ["read"])


def test_archives_lose_their_user_ids_and_then_go(start):
    config = (
        OFF + f"attribution_window = 3600\nretention = {{user_ids = {DAY}, events = {3 * DAY}}}"
    )
    with start(config=config) as site:
        site.put("items", [{"item": "kept"}])
        site.put("users", [{"user": "v1", "town": "Ayr"}])
        site.post("links", [{"cookie": "crumb", "user": "v1"}])
        for first in 0, 10:
            site.post("feedback", events(10, first))
            site.wait(DAY / 4)
        assert site.export()["user"].count() == 20
        site.wait(DAY)
        assert site.export()["user"].to_list() == [None] * 20
        assert site.send("GET", "users/v1")["features"] == []
        site.wait(3 * DAY)
        assert site.export().is_empty()
        store = site.service.store
        assert [list(part.files) for part in store.manifest().parts] == [["changes"]]
        assert set(store.files.names()) == store.manifest().files()
        store.files.delete(store.manifest().snapshot.file)
    with start(config=config) as site:
        assert "kept" in site.items(k=100)


def test_a_route_gives_what_is_held_on_one_user(start, clock):
    with start(config=OFF + "attribution_window = 3600") as site:
        site.put("users", [{"user": "a/nn", "town": "Ayr"}, {"user": "bo", "town": "Rye"}])
        page = site.post(
            "recommend", {"user": "crumb", "candidates": ["a"], "features": {"device": "tv"}}
        )
        site.post(
            "feedback", [{"decision": page["decision"], "item": "a", "type": "seconds", "value": 9}]
        )
        site.wait(DAY)
        site.post("links", [{"cookie": "crumb", "user": "a/nn"}])
        site.post(
            "feedback", [{"user": user, "item": "b", "response": 1} for user in ("a/nn", "bo")]
        )
        found = site.send("GET", "users/crumb")
        assert (found["user"], found["cookies"], found["event_count"]) == ("a/nn", ["crumb"], 2)
        assert [each["row"]["town"] for each in found["features"]] == ["Ayr"]
        shown, complete = found["events"]
        assert (shown["decision"], shown["features"]) == (page["decision"], {"device": "tv"})
        assert (shown["outcomes"], complete["time"]) == ({"seconds": 9}, pytest.approx(clock.now))
        site.send("DELETE", "users/a%2Fnn")
        assert site.send("GET", "users/a%2Fnn")["events"] == []
