import gzip

import numpy as np
import pandas as pd
import polars as pl
import pytest

import frontlist as fl
from frontlist.data.files import load_table
from frontlist.data.writing import write_table

CLEAN = "user,item,rating,time\n007,café,4.5,1700000000\n7,NA,3,1700000060\n"
FRAME = pl.DataFrame(
    {"user": ["007", "7"], "item": ["café", "NA"], "rating": [4.5, 3], "time": [17e8, 17e8 + 60]}
)


def read_text(tmp_path, text, name="log.csv", **options):
    (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
    return fl.read(tmp_path / name, **options)


def assert_clean(data):
    assert data.events.users.texts().to_list() == ["007", "7"]
    assert data.events.items.texts().to_list() == ["café", "NA"]
    assert data.events.responses.tolist() == [4.5, 3]
    assert data.events.numbers["time"].tolist() == [17e8, 17e8 + 60]


def with_times(first, second):
    return CLEAN.replace("1700000000", first).replace("1700000060", second)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";").replace("4.5", "4,5"),
        CLEAN.replace(",", ", "),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\n\n"),
        CLEAN.replace("\n", ",\n"),
        "Ratings of November\n\n" + CLEAN,
        "Ratings of November,,,\n,,,\n" + CLEAN,
        CLEAN.replace("\n7", "\n   \n7"),
        CLEAN.replace("user,item,rating,time", " User ID,movieId,RATING,Timestamp"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("latin-1"),
        with_times("1700000000000", "1700000060000"),
        with_times("2023-11-14T22:13:20Z", "2023-11-14 23:14:20+01:00"),
        with_times("14/11/2023 22:13:20", "14/11/2023 22:14:20"),
    ],
)
def test_a_file_as_people_save_it_reads_like_the_clean_one(tmp_path, text):
    assert_clean(read_text(tmp_path, text))


def test_every_format_reads_alike(tmp_path):
    FRAME.write_parquet(tmp_path / "log.parquet")
    FRAME.write_ndjson(tmp_path / "log.jsonl")
    (tmp_path / "log.csv.gz").write_bytes(gzip.compress(CLEAN.encode()))
    dated = FRAME.with_columns(pl.from_epoch(pl.col("time").cast(int)))
    frames = FRAME.lazy(), FRAME.to_pandas(), FRAME.to_arrow(), FRAME.to_dicts(), dated
    for source in *tmp_path.iterdir(), *frames:
        assert_clean(fl.read(source))
    assert_clean(read_text(tmp_path, CLEAN.partition("\n")[2], names="user,item,rating,time"))


@pytest.mark.parametrize("copies", [1, 2000], ids=["short", "long"])
def test_ids_are_opaque(tmp_path, copies):
    ids = ["0108775015", "108775015", "NA", str(2**53 + 1), "a/b:c", "新聞", "1e3", str(10**12)]
    data = read_text(tmp_path, "user,item,click\n" + "".join(f"{i},{i},1\n" for i in ids) * copies)
    assert data.events.users.names == ids
    assert data.events.items.texts().to_list() == ids * copies


def test_integers_in_one_table_match_text_in_another():
    log = pd.DataFrame({"user": [7, None], "item": [2**53 + 1, 3], "click": [True, False]})
    events = fl.read(log, users=[{"user": "7", "age": 30}]).events
    assert events.users.texts().to_list() == ["7", None]
    assert events.items.names == [str(2**53 + 1), "3"]
    with pytest.raises(fl.InputError, match="share no user id"):
        fl.read(log, users=[{"user": "007", "age": 30}])


@pytest.mark.parametrize(
    ("column", "cell", "message"),
    [
        ("probability", "0", "not a probability"),
        ("probability", "1.2", "not a probability"),
        ("probability", "", "an empty cell"),
        ("position", "0", "first slot is 1"),
        ("weight", "-1", "not a weight"),
        ("weight", "inf", "not finite"),
        ("weight", "heavy", "not a number"),
        ("time", "soon", "not a time"),
    ],
)
def test_a_bad_cell_is_named(tmp_path, column, cell, message):
    good = "2026-01-01" if column == "time" else "1"
    with pytest.raises(fl.InputError, match=rf"log.csv, row 3, column '{column}'.*{message}"):
        read_text(tmp_path, f"item,click,{column}\na,1,{good}\n\nb,0,{cell}\n")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("user,item,click\n", "no rows"),
        ("user,click\na,1\n", "no item column"),
        ("item,click\n,1\n", "not an item id"),
        ("item,item,click\na,b,1\n", "repeats a name"),
        ("item,click,rating\na,1,4\n", "columns={.response.: .click.}"),
        ("item,clicks,views\na,5,3\n", "row 1, column 'clicks': 5 is not between"),
        ("item,click,time\na,1,03/04/2026\n", "day or month"),
        ("item,click,time\na,1,46387.25\n", "count of days"),
    ],
)
def test_a_bad_file_is_refused(tmp_path, text, message):
    with pytest.raises(fl.InputError, match=message):
        read_text(tmp_path, text)


def test_other_columns_are_ignored_unless_named():
    log = [{"item": "a", "click": 1, "rating": 4, "device": "tv", "seconds": 3, "position": 0}]
    data = fl.read(log, columns={"response": "click", "position": None}, features="device")
    assert data.ignored == ["rating", "seconds", "position"]
    assert data.events.features.event.frame.columns == ["device"]
    with pytest.raises(fl.InputError, match="cannot be a feature"):
        fl.read(log, columns={"response": "click"}, features="click")


def test_totals_in_an_items_table_are_not_features():
    items = [{"item": "a", "clicks": 9, "views": 20, "ends": "2026-01-01", "section": "sport"}]
    table = fl.read([{"item": "a", "click": 1}], items=items).items
    assert table.features.frame.columns == ["section"]
    assert table.ends.tolist() == [np.datetime64("2026-01-01", "s").astype(float)]


def test_two_different_rows_for_one_item_are_refused():
    with pytest.raises(fl.InputError, match=r"row 2.*valid_from"):
        fl.read([{"item": "a"}], items=[{"item": "a", "x": 1}, {"item": "a", "x": 2}])


def test_written_text_cannot_run_as_a_formula_and_reads_back(tmp_path):
    ids = ["=1+1", "@cmd", "-5", "'=kept", "plain"]
    write_table(pl.DataFrame({"item": ids, "x": 1}), tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text().split()[1:4] == ["'=1+1,1", "'@cmd,1", "-5,1"]
    assert load_table(tmp_path / "out.csv", "").frame["item"].to_list() == ids
