import sqlite3
import time
import traceback
from contextlib import closing

import pytest

from benchmarks.servers import Redis, free_port
from frontlist.errors import InputError
from frontlist.store.archive import Archive
from frontlist.store.base import Entry, LeaseLost, Trimmed, Unavailable, open_store
from frontlist.store.blobs import MissingFile, new_name
from frontlist.store.manifest import Snapshot
from frontlist.store.records import Blank, Removed, encode

RECORD = encode(Blank(1.0))


@pytest.fixture(params=["sqlite", "redis"])
def where(request, tmp_path):
    if request.param == "sqlite":
        yield tmp_path
    else:
        with Redis(tmp_path) as server:
            yield server.url


def test_numbers_go_on_after_a_trim_and_a_restart(where):
    with open_store(where) as store:
        assert store.append([Entry(RECORD)] * 3) == [1, 2, 3]
        store.rewrite({2: encode(Removed(2.0, "a"))})
        assert list(store.read(1, 3)) == [(2, Removed(2.0, "a")), (3, Blank(1.0))]
        store.trim(3, [])
        store.rewrite({2: RECORD})
        assert store.get([2, 9]) == [None, None]
        with pytest.raises(Trimmed):
            list(store.read(0, 3))
    with open_store(where) as store:
        assert store.append([Entry(RECORD)]) == [4]
        assert store.bounds() == (3, 4)


def test_an_entry_with_a_known_receipt_leaves_no_trace(where):
    big, many = 2**63 - 1, range(100, 20_100)
    with open_store(where) as store:
        entries = [Entry(RECORD, receipts) for receipts in ([big], [7, big], [7, big - 1], many)]
        assert store.append(entries) == [1, [big], 2, 3]
        assert store.append([Entry(RECORD, [20_099])]) == [[20_099]]
        store.trim(1, [big])
        assert store.append([Entry(RECORD, [big])]) == [4]


def test_a_former_learner_can_write_nothing(where):
    old = open_store(where)
    stale = old.lead(0.5)
    with open_store(where) as new:
        if new.is_shared:
            old.lead(600)
            assert new.lead(600) is None
            old.lead(0.001)
            time.sleep(0.01)
        else:
            with pytest.raises(InputError, match="another frontlist"):
                new.lead(600)
            old.close()
            old = open_store(where)
        fence = new.lead(600)
        assert fence > stale
        assert old.append([Entry(RECORD, fence=stale), Entry(RECORD, fence=fence)]) == [0, 1]
        with pytest.raises(LeaseLost):
            old.update(lambda manifest: None, 0, stale)
    old.close()


def test_two_changes_to_the_manifest_both_last(where):
    with open_store(where) as store, open_store(where) as other:

        def change(manifest):
            if not manifest.erased:
                other.update(lambda meanwhile: setattr(meanwhile, "erased", 5), 0)
            manifest.archived += 1

        store.update(change, 0)
        assert (other.manifest().erased, other.manifest().archived) == (5, 1)
        store.update(lambda manifest: setattr(manifest, "format_version", 99), 0)
        with pytest.raises(InputError, match="format version 99"):
            store.manifest()


def test_files_last_as_long_as_the_manifest_names_them(where):
    content, names = bytes(range(256)) * 10_000, [new_name("model", "model") for _ in "abc"]
    with open_store(where) as store:
        archive = Archive(store, None)
        for name in names:
            store.files.put(name, content)
        for name in names[:2]:
            snapshot = Snapshot(name, 0, 0, "", {})
            archive.publish(lambda manifest, s=snapshot: setattr(manifest, "snapshot", s), 0)
        archive.sweep()
        assert set(store.files.names()) == set(names[1:])
        archive.sweep(older_than=-1)
        assert store.files.get(names[1]) == content
        with pytest.raises(MissingFile):
            store.files.get(names[2])


def test_a_file_name_cannot_lead_out_of_the_folder(tmp_path):
    with open_store(tmp_path) as store, pytest.raises(InputError, match="no file of"):
        store.files.delete("../events.sqlite")


def test_sqlite_syncs_each_commit_and_refuses_a_newer_format(tmp_path):
    with open_store(tmp_path) as store:
        assert store._query("PRAGMA synchronous") == [(2,)]
    with closing(sqlite3.connect(tmp_path / "events.sqlite")) as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(InputError, match="format version 99"):
        open_store(tmp_path)


def test_a_redis_that_could_lose_events_is_refused(tmp_path):
    with Redis(tmp_path, appendfsync="everysec") as server:
        with pytest.raises(InputError, match="appendfsync always"):
            open_store(server.url)
        store = open_store(f"{server.url}?durability=unchecked")
        server.kill()
        with pytest.raises(Unavailable):
            store.append([Entry(RECORD)])
        server.start()
        assert store.append([Entry(RECORD)]) == [1]
        store.close()


def test_sqlite_is_recent_and_flushes_the_drives_cache(tmp_path):
    with open_store(tmp_path) as store:
        [(version,)] = store._query("SELECT sqlite_version()")
        assert tuple(map(int, version.split("."))) >= (3, 51, 3)
        assert store._query("PRAGMA fullfsync") == [(1,)]


def test_a_redis_that_stops_syncing_while_it_rewrites_is_refused(tmp_path):
    with (
        Redis(tmp_path, no_appendfsync_on_rewrite="yes") as server,
        pytest.raises(InputError, match="on-rewrite"),
    ):
        open_store(server.url)


def test_a_file_that_does_not_fit_in_redis_leaves_no_pieces(tmp_path):
    with Redis(tmp_path, maxmemory="8mb") as server, open_store(server.url) as store:
        with pytest.raises(Unavailable, match="maxmemory"):
            store.files.put(new_name("snapshot", "state"), bytes(20_000_000))
        assert (store.files.names(), store.append([Entry(RECORD)])) == ([], [1])


@pytest.mark.parametrize("password", ["Secret/x", "Secret#x", "Secret?x", "[Secret]", "x/Secret@y"])
def test_no_part_of_a_password_is_printed(password):
    with pytest.raises(InputError, match="%2F") as refusal:
        open_store(f"redis://me:{password}@127.0.0.1:{free_port()}")
    assert "secret" not in "".join(traceback.format_exception(refusal.value, limit=0)).lower()


def test_a_file_that_an_erasure_swept_away_cannot_be_published(tmp_path):
    with open_store(tmp_path) as store:
        store.update(lambda manifest: None, 0)
        archive, snapshot = Archive(store, None), Snapshot(new_name("model", "model"), 0, 0, "", {})
        store.files.put(snapshot.file, b"x")
        archive.sweep(older_than=-1)
        with pytest.raises(InputError, match="Try again"):
            archive.publish(lambda manifest: setattr(manifest, "snapshot", snapshot), 0)
