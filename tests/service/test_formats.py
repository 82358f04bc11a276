"""What an earlier release stored must open whole. See `tests/fixtures/make_data_directory.py`."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import polars as pl
import pytest

from frontlist.errors import InputError
from frontlist.store.base import open_store
from frontlist.store.manifest import FORMAT_VERSION

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def stored(request, tmp_path, clock):
    clock.now = 1.8e9 + 7261
    return shutil.copytree(FIXTURES / f"data-directory-{request.param}", tmp_path / "data")


def test_it_holds_all_that_was_stored(stored, start, tmp_path):
    with open_store(stored) as store:
        manifest = store.manifest()
        assert manifest.files() == set(store.files.names())
        assert 0 < manifest.archived == store.bounds()[0] < store.bounds()[1]
    assert [each.settings["learn_after"] for each in manifest.settings] == [60, 30]
    assert [(part.imported, part.events) for part in manifest.parts] == [
        (True, 0), (True, 1500), (False, 2),
    ]  # fmt: skip
    versions = manifest.models["default"].versions
    assert [(each.retrained, each.events) for each in versions] == [(False, 1500), (True, 1502)]

    with start(stored, config=None) as site:
        log = site.export(include_open=True)
    assert sorted(log["user", "item", "response", "seconds"].rows(), key=str) == [
        *[("ann", "0", 0, 0)] * 2, *[("ann", "新聞", 1, 30)] * 2,
        ("bob", "0", 1, 30), ("bob", "1", 0, None), ("bob", "新聞", 0, 0),
    ]  # fmt: skip
    users, contexts = (
        pl.read_parquet(tmp_path / f"log.{n}.parquet") for n in ("users", "contexts")
    )
    assert set(users["user"]) == {*map(str, range(10)), "ann", "bob"}
    assert contexts["context", "width"].rows() == [("front", 3)]


def test_it_serves_learns_and_goes_back_to_its_first_model(stored, start):
    with start(stored, config=None) as site:
        [waiting] = site.service.state.rewards.waiting.items()
        click = {"decision": f"{waiting[0]}-{waiting[1].shown.token}", "item": "新聞"}
        again = {"id": "once", "user": "bob", "item": "1", "response": 0}
        receipt = site.post("feedback", [click, again, click | {"item": "0"}])
        assert (receipt["duplicate"], receipt["accepted"], receipt["late"]) == (2, 1, 0)

        for version in -1, 0:
            site.wait(60)
            models = site.send("GET", "models")["default"]
            assert models["serving"] == models["versions"][version]["name"]
            assert set(site.items()) == {"0", "1", "3", "a/b:c", "新聞"}
            assert site.score("0", user="0") > 2 * site.score("0", user="1")
            assert site.score("3", user="cookie") == site.score("3", user="ann")
            site.post("rollback", {"version": models["versions"][0]["name"]})
    assert not any(b"leaving" in path.read_bytes() for path in stored.rglob("*.*"))


@pytest.mark.parametrize("part", ["database", "manifest"])
def test_a_newer_format_is_refused_by_name_and_left_as_it_is(stored, start, part):
    newer = FORMAT_VERSION + 1
    with closing(sqlite3.connect(stored / "events.sqlite")) as database, database:
        if part == "database":
            database.execute(f"PRAGMA user_version = {newer}")
        else:
            document = b'{"format_version": %d, "parts": "of a new kind"}' % newer
            database.execute("UPDATE manifest SET document = ?", [document])
    files = sorted((stored / "files").iterdir())
    with pytest.raises(InputError, match=f"format version {newer}.*Upgrade"), start(stored):
        pass
    assert sorted((stored / "files").iterdir()) == files
