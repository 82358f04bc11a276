import resource
import signal

import polars as pl
import pytest

from benchmarks.durability import trial
from benchmarks.servers import wait_for
from frontlist.service import building
from frontlist.store.base import open_store

OFF = "retraining.every = 0\nsnapshot_every = 10\n"


def before(site):
    site.put("items", [{"item": "new", "group": "a", "x": 1}])
    site.put("users", [{"user": "fresh", "group": "b"}])
    site.send("DELETE", "items/i1")
    site.post("feedback", [{"user": "fresh", "item": "new", "response": 1}])
    site.items(user="u3")
    site.wait(70)
    inline = {"item": "inline", "features": {"group": "c"}}
    visit = {"user_features": {"group": "a"}, "candidates": ["new", inline]}
    decision = site.post("recommend", visit)["decision"]
    site.post("feedback", [{"decision": decision, "item": "new"}])
    site.wait(20)
    site.items(user="u4")
    return decision


def after(site, decision):
    site.post("feedback", [{"decision": decision, "item": "inline"}])
    site.wait(100)
    shown = site.post("recommend", {"user": "fresh", "k": 100})["items"]
    return shown, site.score("inline"), site.score("new"), site.service.state.tally


@pytest.mark.parametrize("snapshot", ["whole", "damaged", "of other code"])
def test_a_restart_reaches_the_same_state(
    start, clicks, clock, location, tmp_path, monkeypatch, snapshot
):
    began = clock.now
    with start(tmp_path / "unbroken", clicks.model, OFF) as site:
        expected = after(site, before(site))
    clock.now = began
    with start(location, clicks.model, OFF) as site:
        decision = before(site)
    with open_store(location) as store:
        file = store.manifest().snapshot.file
        if snapshot == "damaged":
            content = store.files.get(file)
            store.files.delete(file)
            store.files.put(file, content[:500] + b"damage" + content[506:])
        elif snapshot == "of other code":
            store.update(lambda manifest: setattr(manifest.snapshot, "code", "older"), 0)
        else:
            monkeypatch.setattr(building, "History", None)  # so the snapshot must be enough
    with start(location, clicks.model, OFF) as site:
        assert after(site, decision) == expected


def test_old_events_roll_into_parquet_and_are_still_there(start, location, tmp_path):
    config = OFF + "attribution_window = 3600\narchive = 'cold'"
    with start(location, config=config) as site:
        site.put("items", [{"item": item} for item in "abc"])
        site.post("links", [{"cookie": "cookie", "user": "ann"}])
        for hour in range(4):
            page = site.post("recommend", {"user": "cookie", "k": 3, "exclude": ["c"]})
            site.wait(3000)
            site.post(
                "feedback",
                [{"id": hour, "decision": page["decision"], "item": "a", "type": "share"}],
            )
            site.post("feedback", [{"user": hour, "item": "b", "response": 1}])
            site.wait(600)
        log, eligible = site.export(), pl.read_parquet(tmp_path / "log.pools.parquet")
        assert (len(log), log["share"].sum(), set(eligible["item"])) == (12, 4, {"a", "b"})
        site.wait(10_000)
        trimmed, head = site.service.store.bounds()
        assert trimmed == head
        assert list((tmp_path / "cold").glob("events-*.parquet"))
        assert site.export().equals(log)
        assert pl.read_parquet(tmp_path / "log.pools.parquet").equals(eligible)
        stray = site.post("feedback", [{"decision": page["decision"], "item": "a"}])
        assert stray["refused"][0]["reason"] == "expired"
        scores = [site.score(item) for item in "abc"]
    with open_store(location) as store:
        store.files.delete(store.manifest().snapshot.file)
    with start(location, config=config) as site:
        assert [site.score(item) for item in "abc"] == pytest.approx(scores)
        assert (sorted(site.items()), site.service.state.logins) == (list("abc"), {"cookie": "ann"})


def test_a_full_disk_gives_503_and_loses_nothing(start):
    def report(site, number):
        batch = [{"id": f"{number} {n}", "item": "a", "response": 0} for n in range(200)]
        return site.client.post("/v1/feedback", json=batch).status_code

    with start() as site:
        site.items(candidates=["a"])
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        assert signal.getsignal(signal.SIGXFSZ) == signal.SIG_IGN
        resource.setrlimit(resource.RLIMIT_FSIZE, (400_000, limits[1]))
        try:
            statuses = [report(site, number) for number in range(30)]
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert set(statuses) == {200, 503}
        assert site.service.state.tally.complete == 200 * statuses.count(200)
        assert site.client.get("/health/ready").status_code == 200
        assert {report(site, number) for number in range(30)} == {200}
        assert site.service.store._query("PRAGMA integrity_check") == [("ok",)]
    with start() as site:
        assert site.service.state.tally.complete == 6000


@pytest.mark.parametrize("location", ["redis"], indirect=True)
def test_replicas_agree_and_one_takes_over_from_the_other(start, location):
    config = OFF + "lease = 0.5\nlimit_influence = false"  # Every list is clicked.
    with start(location, config=config) as first, start(location, config=config) as second:
        first.put("items", [{"item": "a"}, {"item": "b"}])
        second.wait()
        pages = [site.post("recommend", {"k": 2}) for site in (first, second) * 5]
        assert len({page["decision"] for page in pages}) == 10
        clicks = [{"decision": page["decision"], "item": "a"} for page in pages]
        assert [site.post("feedback", clicks)["accepted"] for site in (second, first)] == [10, 0]
        first.wait(60)
        second.wait()
        assert first.score("a") == second.score("a") > second.score("b")

        sites = first, second
        learner = wait_for(lambda: next((s for s in sites if s.service.scheduler.fence), None))
        other = second if learner is first else first
        learner.client.blocking_portal.call(learner.service.scheduler.stop)
        other.items(k=2)
        other.wait(60)
        assert other.service.scheduler.fence > learner.service.scheduler.fence
        assert other.service.state.tally.learned == 22

        # The stopped replica now needs records that have left the log.
        other.wait(200_000)
        assert learner.client.get("/health/ready").status_code == 503
        learner.client.blocking_portal.call(learner.service.scheduler.start)
        wait_for(lambda: learner.client.get("/health/ready").status_code == 200)
        assert learner.score("a") == other.score("a")


@pytest.mark.parametrize("scenario", ["sqlite", "redis"])
def test_kills_under_load_lose_nothing_and_double_nothing(scenario, tmp_path):
    acknowledged, lost, doubled, _ = trial(scenario, 2, tmp_path, window=3600, snapshots=600)
    assert acknowledged > 200
    assert (lost, doubled) == (0, 0)
