"""Erasure, damaged files, a Redis that has lost records, backups, and changes of settings."""

import re
import shutil
import threading
import time
from contextlib import closing

import apsw
import pytest

from benchmarks.servers import Redis, wait_for
from frontlist.errors import InputError
from frontlist.service import maintenance
from frontlist.service.settings import read_settings
from frontlist.store import backup, sqlite
from frontlist.store.base import Entry, Unavailable, open_store
from frontlist.store.blobs import DamagedFile, new_name
from frontlist.store.records import Blank, encode
from tests.service.test_retraining import stored_bytes

OFF = "retraining.every = 0\nmodels.default.settings = {rank = 2, sweeps = 8}\n"


def events(count, item=None, **more):
    return [
        {"user": f"v{n % 50}", "item": item or f"i{n % 9}", "response": int(n % 4 == 0)} | more
        for n in range(count)
    ]


def run_job(site):
    """By hand, as the fixture fails a test whose own job fails."""
    site.client.blocking_portal.call(site.service.scheduler.stop)
    try:
        maintenance.run(maintenance.Job(site.service.store.location, 0, site.clock.now))
    finally:
        site.client.blocking_portal.call(site.service.scheduler.refresh)


@pytest.mark.parametrize("is_fitted", [False, True])
def test_a_deletion_keeps_what_was_learned_about_others(start, clicks, is_fitted):
    with start(
        model=clicks.model if is_fitted else None, config=OFF + "retraining.window_events = 100"
    ) as site:
        site.post("feedback", events(60, "early"))
        site.post("feedback", events(300))
        before = site.score("early", user="v4")
        site.send("DELETE", "users/u1")
        site.wait()
        assert site.service.state.models["default"].version.rewritten == is_fitted
        assert site.score("early", user="v4") == pytest.approx(before)
        assert before != pytest.approx(site.score("new", user="v4"))


def test_erasure_reaches_private_values_killed_jobs_and_the_files_of_redis(start, tmp_path):
    with (
        Redis(tmp_path / "redis", rdbcompression="no") as redis,
        start(redis.url, config=OFF) as site,
    ):
        own = {"user": "Secret-id", "features": {"device": "Secret-box", "Secret-name": "x"}}
        site.post("feedback", events(200, features={"device": "phone"}) + events(40, **own))
        site.clock.now += 1
        site.retrained(force=True)
        site.post("feedback", events(1, **own))
        store = site.service.store
        assert b"Secret-box" in stored_bytes(store)
        for kind in "snapshot", "model":
            store.files.put(new_name(kind, "left"), b"Secret-id")
        store._client.save()
        site.send("DELETE", "users/Secret-id")
        site.wait()
        assert "frontlist_erasure_pending 0" in site.client.get("/metrics").text
        assert re.findall(rb".{0,40}Secret.{0,40}", stored_bytes(store)) == []
        assert "2 levels" in str(site.service.state.recommenders()[0].model.summary())
        assert not any(b"Secret" in path.read_bytes() for path in redis.folder.rglob("*.*"))


def test_an_open_reader_delays_the_erasure_and_no_write(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite, "SCRUB_TRIES", 3)
    with (
        open_store(tmp_path) as store,
        closing(apsw.Connection(f"{tmp_path}/events.sqlite")) as reader,
    ):
        store.append([Entry(encode(Blank(1)))])
        reader.execute("BEGIN; SELECT * FROM log").fetchall()
        with open_store(tmp_path) as server:
            server._database.set_busy_timeout(0)
            monkeypatch.setattr(time, "sleep", lambda _: server.append([Entry(encode(Blank(1)))]))
            with pytest.raises(Unavailable, match="a reader"):
                store.scrub()
        assert store.bounds()[1] == 4
        reader.execute("COMMIT")
        store.scrub()


def test_a_damaged_archive_is_named_and_the_rest_of_upkeep_goes_on(start, tmp_path):
    with start(config=OFF + "attribution_window = 3600") as site:
        site.post("feedback", events(20))
        site.wait(10_000)
        [file] = (tmp_path / "data/files").glob("events-*")
        file.write_bytes(file.read_bytes()[:-20])
        site.client.blocking_portal.call(site.service.scheduler.stop)
        site.post("feedback", events(5, "later"))
        site.send("DELETE", "users/nobody")
        site.clock.now += 10_000
        for work in site.export, lambda: run_job(site):
            with pytest.raises(DamagedFile, match=file.name):
                work()
        manifest = site.service.store.manifest()
        assert (manifest.snapshot.number, manifest.archived, manifest.scrubbed) == (3, 2, 0)
        assert file.name in site.service.alarms()["upkeep_failed"]
        file.write_bytes(b"")
        run_job(site)
        assert (len(site.export()), site.service.alarms()) == (5, {})


def test_a_damaged_model_is_named_and_gives_way_to_a_good_one(start, clicks, tmp_path):
    def damage(version):
        (file := tmp_path / "data/files" / version["file"]).write_bytes(b"damage")
        return file.name

    with start(model=clicks.model, config=OFF) as site:
        site.post("feedback", events(300))
        site.clock.now += 1
        first, second = site.retrained(force=True)["versions"]
    damage(second)
    with start(config=None) as site:
        assert site.post("recommend", {})["model"] == first["name"]
    with pytest.raises(InputError, match=damage(first)), start(config=None):
        pass
    with start(model=clicks.model, config=None) as site:
        assert site.post("recommend", {})["model"] == first["name"]


@pytest.mark.parametrize("copy", ["empty", "older"])
def test_a_redis_that_has_lost_records_takes_no_writes(start, tmp_path, copy):
    with Redis(tmp_path / "redis") as redis, start(redis.url, config=OFF) as site:
        site.post("feedback", events(1))
        shutil.copytree(redis.folder, tmp_path / "older")
        site.post("feedback", events(1))
        redis.kill()
        redis.folder = tmp_path / copy
        redis.start()
        with open_store(redis.url) as newcomer:
            for _ in range(2):  # also once another replica has given the lost numbers out again
                answer = site.client.post("/v1/feedback", json=events(1))
                if "lost records" not in answer.text:  # The old connection fails first.
                    answer = site.client.post("/v1/feedback", json=events(1))
                assert (answer.status_code, "lost records" in answer.text) == (503, True)
                assert site.client.get("/health/ready").status_code == 503
                assert "store_unwritable" in site.service.alarms()
                newcomer.append([Entry(encode(Blank(5.0)))] * 3)
        redis.kill()
        redis.folder = tmp_path / "redis"
        redis.start()
        wait_for(lambda: site.client.get("/health/ready").status_code == 200, 60)


def test_a_backup_under_load_restores_all_that_came_before_it(
    start, location, redis, clicks, tmp_path
):
    config, acknowledged, stop = (
        OFF + "attribution_window = 3600\narchive = 'cold'",
        [],
        threading.Event(),
    )
    with start(location, clicks.model, config) as site:

        def write():
            while not stop.is_set():
                site.post(
                    "feedback",
                    [{"id": (n := len(acknowledged)), "user": n, "item": "i1", "response": 0}],
                )
                acknowledged.append(str(n))

        site.post("feedback", events(10))
        site.wait(10_000)
        (writer := threading.Thread(target=write)).start()
        wait_for(lambda: len(acknowledged) > 10)
        before = acknowledged.copy()
        with open_store(location) as store:
            backup.back_up(store, tmp_path / "backup")
            with pytest.raises(InputError, match="not empty"):
                backup.restore(tmp_path / "backup", store)
        stop.set()
        writer.join()
    shutil.rmtree(tmp_path / "cold")
    other = tmp_path / "restored" if "://" in str(location) else f"{redis.url}?prefix=restored"
    content = (tmp_path / "backup").read_bytes()
    (tmp_path / "damaged").write_bytes(content[:300] + b"damage" + content[306:])
    with open_store(other) as store, pytest.raises(InputError, match="damaged"):
        backup.restore(tmp_path / "damaged", store)
    with pytest.raises(InputError, match="did not finish"), open_store(other) as store:
        store.manifest()
    with open_store(other) as store:
        backup.restore(tmp_path / "backup", store)
    with start(other, config=None) as site:
        assert set(site.export()["user"]) >= {*before, "v9"}
        assert site.post("recommend", {})["model"].startswith("rlfm")
        assert site.post("feedback", [{"id": 0, "item": "i1", "response": 0}])["duplicate"] == 1


@pytest.mark.parametrize("location", ["redis"], indirect=True)
def test_a_reload_reaches_every_replica_and_an_old_file_does_not_undo_it(start, location, tmp_path):
    with start(location, config="learn_after = 1") as site:
        site.service._reread = lambda: read_settings(tmp_path / "new.toml")
        (tmp_path / "new.toml").write_text("learn_after = ")
        assert site.client.post("/v1/reload").status_code == 422
        (tmp_path / "new.toml").write_text("learn_after = 2")
        site.post("reload")
        with start(location, config="learn_after = 1") as late:
            assert late.service.state.settings.learn_after == 2
            (tmp_path / "new.toml").write_text("learn_after = 1")
            site.post("reload")
            wait_for(lambda: late.service.state.settings.learn_after == 1, 60)


@pytest.mark.parametrize("location", ["redis"], indirect=True)
def test_a_replica_follows_a_leader_of_another_release(start, location):
    with start(location, config=OFF) as leader, start(location, config=OFF) as follower:
        leader.post("feedback", events(300))
        leader.clock.now += 1
        follower.client.blocking_portal.call(follower.service.scheduler.stop)
        name = leader.retrained(force=True)["serving"]
        leader.client.blocking_portal.call(leader.service.scheduler.stop)

        def as_later_release(manifest):
            manifest.snapshot.code, manifest.snapshot.plan = (
                "later",
                {"default": "in its own words"},
            )
            manifest.settings[-1].settings |= {"novelty": 1, "memory": {"users": 99, "novelty": 2}}

        leader.service.store.update(as_later_release, 0)
        follower.client.blocking_portal.call(follower.service.scheduler._settle)
        follower.client.blocking_portal.call(follower.service.scheduler._switch)
        assert follower.post("recommend", {})["model"] == name
        assert follower.service.state.settings.memory.users == 99
        assert follower.score("i1", user="v1") == pytest.approx(leader.score("i1", user="v1"))
