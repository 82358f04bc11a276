import hashlib
import zipfile

import polars as pl
import pytest

import frontlist as fl
from frontlist.data import movielens as module

FILES = {
    "ratings.dat": "1::7::5::978300000\n2::7::3::978300001\n",
    "users.dat": "1::F::1::10::01234\n2::M::56::16::98765-1234\n",
    "movies.dat": '7::"Été": A Sequel (1999)::Comedy|Drama\n',
}


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """A folder with an invented ml-1m.zip, and an empty cache."""
    with zipfile.ZipFile(tmp_path / "ml-1m.zip", "w") as archive:
        for name, text in FILES.items():
            archive.writestr(f"ml-1m/{name}", text.encode("latin-1"))
    monkeypatch.setattr(module, "user_cache_path", lambda _: tmp_path / "cache")
    return tmp_path


def test_a_download_is_checked_and_kept(mirror, monkeypatch):
    with pytest.raises(fl.InputError, match="checksum differs"):
        fl.movielens("ml-1m", mirror=mirror.as_uri())
    assert not list((mirror / "cache").iterdir())

    digest = hashlib.md5((mirror / "ml-1m.zip").read_bytes()).hexdigest()
    monkeypatch.setitem(module.CHECKSUMS, "ml-1m", digest)
    log, users, items = fl.movielens("ml-1m", mirror=mirror.as_uri())
    assert log["response"].to_list() == [5, 3]
    assert users.row(0) == ("1", "under 18", "F", "job 10", "zip 0")
    assert items.rows() == [("7", ["Comedy", "Drama"])]
    (mirror / "ml-1m.zip").unlink()
    assert fl.movielens("ml-1m", mirror=mirror.as_uri()).log.equals(log)


def test_missing_files_are_named(mirror):
    with pytest.raises(fl.InputError, match="cannot be fetched"):
        fl.movielens("ml-100k", mirror=mirror.as_uri())
    with pytest.raises(fl.InputError, match=r"neither u\.data nor ml-100k\.zip"):
        fl.movielens("ml-100k", mirror)


def test_the_published_100k_and_its_first_fold(public_data):
    log, users, items = fl.movielens("ml-100k", public_data)
    assert users.equals(pl.read_parquet(public_data / "ml-100k/users.parquet"))
    assert items.row(0) == ("1", ["Animation", "Children's", "Comedy"])
    fold = pl.read_parquet(public_data / "ml-100k/test-1.parquet", columns=["user", "item"])
    assert set(log[:20_000].select("user", "item").rows()) == set(fold.rows())
