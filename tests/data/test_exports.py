"""Files as warehouses and analytics tools write them."""

import bz2
import gzip
import lzma
import uuid
import zipfile
from datetime import UTC, datetime, timedelta

import deltalake
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter

import frontlist as fl
from frontlist.data.files import load_table
from frontlist.data.shards import read_shard
from frontlist.features.encoder import TableEncoder
from frontlist.numerics.team import ALONE

LOG = pl.DataFrame({"user": ["007", "a b", "c"], "item": ["x", "y", "x"], "click": [1, 0, 0]})


def rows(data):
    events = data.events
    return sorted(zip(events.users.texts(), events.items.texts(), events.responses, strict=True))


def read_text(tmp_path, text, name="log.csv", **options):
    (tmp_path / name).write_text(text)
    return fl.read(tmp_path / name, **options)


def seconds(*parts):
    return datetime(*parts, tzinfo=UTC).timestamp()


def test_hive_partitions_are_columns(tmp_path):
    LOG.write_parquet(tmp_path / "log", partition_by=["click", "user"])
    (tmp_path / "log/_SUCCESS").touch()
    assert rows(fl.read(tmp_path / "log")) == LOG.rows()
    assert rows(read_shard(tmp_path / "log", {}, {}, ALONE)) == LOG.rows()


def test_folders_and_archives_of_csv_parts(tmp_path):
    for (click,), part in LOG.group_by("click"):
        (folder := tmp_path / f"log/click={click}").mkdir(parents=True)
        (folder / "part-0.csv.gz").write_bytes(gzip.compress(part[:, :2].write_csv().encode()))
        (folder / "part-1.csv").touch()
    (tmp_path / "log/README.md").write_text("Clicks of May")
    with zipfile.ZipFile(tmp_path / "log.zip", "w") as archive:
        for path in (tmp_path / "log").rglob("*"):
            archive.write(path, path.relative_to(tmp_path))
    assert rows(fl.read(tmp_path / "log")) == rows(fl.read(tmp_path / "log.zip")) == LOG.rows()
    with zipfile.ZipFile(tmp_path / "two.zip", "w") as archive:
        archive.writestr("items.csv", "item,title\nx,X\n")
        archive.writestr("log.csv", LOG.write_csv())
    with pytest.raises(fl.InputError, match=r"two.zip/log.csv and .*two.zip/items.csv differ"):
        fl.read(tmp_path / "two.zip")


@pytest.mark.parametrize(
    "write",
    [
        LOG.write_parquet,
        LOG.write_ipc,
        LOG.write_ndjson,
        *(
            lambda path, pack=pack: path.write_bytes(pack(LOG.write_csv().encode()))
            for pack in (gzip.compress, bz2.compress, lzma.compress, pa.Codec("zstd").compress)
        ),
    ],
)
def test_a_format_is_known_by_its_content(tmp_path, write):
    write(tmp_path / "20270104_00001")
    assert rows(fl.read(tmp_path / "20270104_00001")) == rows(fl.read(tmp_path)) == LOG.rows()


def test_deleted_rows_of_a_versioned_table_stay_deleted(tmp_path):
    LOG.write_delta(tmp_path / "log", delta_write_options={"partition_by": ["item"]})
    deltalake.DeltaTable(tmp_path / "log").delete("\"user\" = 'c'")
    assert rows(fl.read(tmp_path / "log")) == LOG.rows()[:2]
    with pytest.raises(fl.InputError, match="_delta_log"):
        fl.read(tmp_path / "log/item=x")
    with pytest.raises(fl.InputError, match="_delta_log"):
        read_shard(tmp_path / "log", {}, {}, ALONE)
    LOG.write_parquet(tmp_path / "ice/data/0.parquet", mkdir=True)
    LOG.write_parquet(tmp_path / "ice/metadata/v1.metadata.json", mkdir=True)
    with pytest.raises(fl.InputError, match="Iceberg"):
        fl.read(tmp_path / "ice/data")


@pytest.mark.parametrize("copies", [1, 150])
@pytest.mark.parametrize("separator", "\t;|,")
def test_two_stray_quotes_lose_no_rows(tmp_path, separator, copies):
    lines = ["item,title,click", 'a,"Heroes,1', *["b,Low,0"] * copies, 'c,Mix 12",1', "d,x,0"]
    text = "\n".join(lines).replace(",", separator)
    if separator == ",":
        with pytest.raises(fl.InputError, match=r"row 1, column 'title'.*stray quote"):
            read_text(tmp_path, text)
    else:
        assert read_text(tmp_path, text).events.responses.tolist() == [1, *[0] * copies, 1, 0]


def test_cells_of_several_lines_and_escaped_quotes(tmp_path):
    cells = ["One, two\nthree, four", 'The "Big" one, part 2', 'TV 32"', "a\n\nb", "C:\\"]
    frame = pl.DataFrame({"item": list("abcde"), "title": cells})
    frame.write_csv(path := tmp_path / "items.csv")
    assert load_table(path, "").frame.equals(frame)
    frame.to_pandas().to_csv(path, index=False, doublequote=False, escapechar="\\", quoting=1)
    assert load_table(path, "").frame.equals(frame)


def test_spaces_separate_only_where_the_names_say_so(tmp_path):
    assert rows(read_text(tmp_path, " user  item click\n1 2 1\n")) == [("1", "2", 1)]
    assert rows(read_text(tmp_path, "1 2 1\n", names="user,item,click")) == [("1", "2", 1)]
    assert read_text(tmp_path, "Item ID\nred hat\n").events.items.names == ["red hat"]


@pytest.mark.parametrize("copies", [1, 2000])
def test_words_for_nothing_are_anonymous_and_one_id_has_one_spelling(tmp_path, copies):
    users = ["\\N", "NULL", "null", "(not set)", "7.0", "7", "7.5", "07.0"]
    data = read_text(tmp_path, "user,item\n" + "".join(f"{u},3.0\n" for u in users) * copies)
    assert data.events.users.texts().to_list() == [*[None] * 4, "7", "7", "7.5", "07.0"] * copies
    assert data.events.items.names == ["3"]
    (tmp_path / "users.tsv").write_text("user\tage\n7.0\t\\N\n8\t20\n9\t30\n")
    table = fl.read(tmp_path / "log.csv", tmp_path / "users.tsv").users
    assert table.ids.names == ["7", "8", "9"]
    assert TableEncoder.fit(table.features).describe()["age"] == "number, mean 25, sd 5"


def test_rounded_ids_are_refused(tmp_path):
    for cells in pl.Series([2.0**53, None]), pl.Series([2.0**24, 1], dtype=pl.Float32):
        with pytest.raises(fl.InputError, match=r"row 1, column 'user'.*rounded"):
            fl.read({"user": cells, "item": [1, 2]})
    with pytest.raises(fl.InputError, match="rounded"):
        read_text(tmp_path, "user,item\n1.23457E+18,a\n")
    events = fl.read({"user": [2**53 + 1, float("nan")], "item": [2**70, 2]}).events
    assert (events.users.names, events.items.names) == ([str(2**53 + 1)], [str(2**70), "2"])


def test_a_hidden_sheet_is_passed_over(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "log.xlsx") as book:
        LOG[:1].write_excel(book, "old")
        LOG.write_excel(book, "new")
        book.get_worksheet_by_name("new").activate()
        book.get_worksheet_by_name("old").hide()
    assert rows(fl.read(tmp_path / "log.xlsx")) == LOG.rows()


@pytest.mark.parametrize("copies", [1, 6000])
@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        (20301231, seconds(2030, 12, 31)),
        ("20301231", seconds(2030, 12, 31)),
        (99991231, seconds(9999, 12, 31)),
        (2026091109, seconds(2026, 9, 11, 9)),
        (202609110918, seconds(2026, 9, 11, 9, 18)),
        (20260911091826, seconds(2026, 9, 11, 9, 18, 26)),
        ("20260911T091826Z", seconds(2026, 9, 11, 9, 18, 26)),
        (1_790_000_000_000_000, 1.79e9),
        (20_309_999, 20_309_999),
    ],
)
def test_dates_written_as_numbers(cell, expected, copies):
    data = fl.read(
        {"item": ["a"] * copies, "time": [cell] * copies}, items=[{"item": "a", "ends": cell}]
    )
    assert data.events.numbers["time"][0] == data.items.ends[0] == expected


def test_a_bad_date_among_dates_is_named():
    with pytest.raises(fl.InputError, match=r"row 3.*20301331 is not a date"):
        fl.read({"item": list("abc"), "time": [20301230, 20301231, 20301331]})


@pytest.mark.parametrize("name", ["published", "Published At", "pubDate", "date_published"])
def test_published_means_starts(name):
    def starts(**columns):
        return fl.read([{"item": "a"}], items=[{"item": "a", **columns}]).items.starts[0]

    assert starts(**{name: "2026-05-01"}) == seconds(2026, 5, 1)
    assert starts(**{name: "2026-05-01"}, starts="2026-06-01") == seconds(2026, 6, 1)
    assert starts(**{name: 1995}) == starts(**{name: "yes"}) == -np.inf


def test_uuids_durations_and_nested_fields(tmp_path):
    ids = [uuid.UUID(int=1), uuid.UUID(int=2**127 + 5)]
    table = pa.table(
        {
            "user": pa.array([each.bytes for each in ids], pa.uuid()),
            "properties": [{"product": {"code": b"a"}}, {"product": {"code": b"b"}}],
            "response": [timedelta(seconds=1.5), timedelta(minutes=1)],
        }
    )
    pq.write_table(table, tmp_path / "log.parquet")
    listed = [row | {"user": id} for row, id in zip(table.to_pylist(), ids, strict=True)]
    for source in table, tmp_path / "log.parquet", listed, pd.DataFrame(listed):
        data = fl.read(source, columns={"item": "properties.product.code"})
        assert rows(data) == [(str(ids[0]), "a", 1.5), (str(ids[1]), "b", 60)]
    items = [{"item": "a", "details": {"brand": "x", "size": 3}, "price": 2}]
    assert fl.read([{"item": "a"}], items=items).items.features.frame.width == 3
    kept = fl.read([{"item": "a"}], items=items, ignore="details").items.features
    assert kept.frame.columns == ["price"]


def test_pandas_columns_of_mixed_types_and_ids_in_the_index():
    log = pd.DataFrame({"user": [9, "x", 7.0], "item": [1, 2, 2], "click": 1, 5: ["a", 3, None]})
    data = fl.read(log, items=pd.DataFrame({"item": [1, 2], "size": [3, 4]}).set_index("item"))
    assert rows(data) == [("7", "2", 1), ("9", "1", 1), ("x", "2", 1)]
    assert data.items.ids.names == ["1", "2"]


@pytest.mark.parametrize("cells", [[1e-30, 0, 0, 0], [0.1 + 0.2, 0.3, 0.3], [-1e-17, 0, 2e-16]])
def test_rounding_noise_is_no_feature(cells):
    assert TableEncoder.fit(load_table({"x": cells}, "")).describe() == {"x": "not used: constant"}


def test_a_model_of_format_1_keeps_its_ids_with_a_decimal_point(tmp_path, monkeypatch):
    log = pl.DataFrame({"item": ["7.0", "8.0"], "clicks": [5, 50], "views": 100})
    log.write_csv(tmp_path / "pairs.csv")
    model = fl.Popular().fit(log)
    monkeypatch.setattr("frontlist.models.file.FORMAT_VERSION", 1)
    model.save(tmp_path / "old.model")
    found = fl.load(tmp_path / "old.model").predict(tmp_path / "pairs.csv")
    assert found["mean"].equals(model.predict(log)["mean"])
