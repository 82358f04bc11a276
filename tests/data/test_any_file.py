"""Seeded property tests: any table, saved in any usual way, reads back whole."""

import csv
import gzip
import io
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone

import polars as pl
import pytest
import xlsxwriter
from hypothesis import given, note, settings
from hypothesis import strategies as st

import frontlist as fl
from frontlist.data import delimited as text_files
from frontlist.data.cells import as_numbers
from frontlist.data.files import load_table
from frontlist.data.ids import IdColumn
from frontlist.features.encoder import TableEncoder

ids = st.text('abZ019é ,;"|-/:.', min_size=1, max_size=8).filter(lambda id: id == id.strip())
event = st.tuples(ids, ids, st.booleans(), st.integers(1, 40), st.integers(10**9, 2 * 10**9))
TIMES = {
    "seconds": str,
    "milliseconds": lambda time: str(1000 * time),
    "iso": lambda time: datetime.fromtimestamp(time, UTC).strftime("%Y-%m-%dT%H:%M:%S"),
    "zoned": lambda time: datetime.fromtimestamp(time, timezone(timedelta(hours=-5))).isoformat(),
    "named": lambda time: datetime.fromtimestamp(time, UTC).strftime("%d-%b-%Y %H:%M:%S"),
    "spelled": lambda time: datetime.fromtimestamp(time, UTC).strftime("%B %d, %Y %H:%M:%S"),
}
way = st.fixed_dictionaries(
    {
        "separator": st.sampled_from(",;\t"),
        "encoding": st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "latin-1"]),
        "line_end": st.sampled_from(["\n", "\r\n"]),
        "above": st.sampled_from(
            [[], [["Clicks of May"]], [["Clicks of May", *[""] * 4], [""] * 5]]
        ),
        "blank": st.sampled_from([None, [], [""] * 5]),
        "header": st.sampled_from(
            ["user,item,click,weight,time", " User ID,itemId,CLICK ,Weight,ts"]
        ),
        "truths": st.sampled_from([("0", "1"), ("false", "true"), ("No", "Yes")]),
        "time": st.sampled_from(list(TIMES)),
        "packed": st.booleans(),
        "copies": st.sampled_from([1, 1, 1, 120, 5000]),
    }
)


def saved(events, way):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=way["separator"], lineterminator=way["line_end"])
    writer.writerows([*way["above"], way["header"].split(",")])
    for number, (user, item, click, quarters, time) in enumerate(events):
        weight = str(quarters / 4).replace(".", "," if way["separator"] == ";" else ".")
        writer.writerow([user, item, way["truths"][click], weight, TIMES[way["time"]](time)])
        if way["blank"] is not None and number == len(events) // 2:
            writer.writerow(way["blank"])
    return text.getvalue().encode(way["encoding"])


def assert_holds(data, events):
    found, (users, items, clicks, quarters, times) = (
        data.events,
        map(list, zip(*events, strict=True)),
    )
    assert (found.users.texts().to_list(), found.items.texts().to_list()) == (users, items)
    assert found.responses.tolist() == clicks
    assert (4 * found.numbers["weight"]).tolist() == quarters
    assert found.numbers["time"].tolist() == times


@settings(max_examples=100)
@given(st.lists(event, min_size=1, max_size=6), way)
def test_any_text_file(tmp_path, events, way):
    events, path = events * way["copies"], tmp_path / ("log.csv" + ".gz" * way["packed"])
    content = saved(events, way)
    path.write_bytes(gzip.compress(content) if way["packed"] else content)
    note(content[:400])
    assert_holds(fl.read(path), events)


@settings(max_examples=25)
@given(st.lists(event, min_size=1, max_size=6), way)
def test_any_workbook(tmp_path, events, way):
    with xlsxwriter.Workbook(tmp_path / "log.xlsx", {"default_date_format": "d/m/yy"}) as book:
        book.add_worksheet("empty")
        sheet = book.add_worksheet()
        rows = [
            [
                user,
                item,
                click,
                quarters / 4,
                datetime.fromtimestamp(time, UTC).replace(tzinfo=None),
            ]
            for user, item, click, quarters, time in events
        ]
        header = [[], *way["above"], way["header"].split(",")]
        for number, cells in enumerate([*header, rows[0], [], *rows[1:]]):
            sheet.write_row(number, 0, cells)
    assert_holds(fl.read(tmp_path / "log.xlsx"), events)


@settings(max_examples=100)
@given(st.lists(event, min_size=2, max_size=4), way, st.floats(0, 1), st.binary(max_size=3))
def test_damage_never_crashes_the_reader(tmp_path, events, way, place, junk):
    content = saved(events, way)
    cut = int(place * len(content))
    (tmp_path / "log.csv").write_bytes(content[:cut] + junk + content[cut + 2 :])
    with suppress(fl.InputError):
        assert len(fl.read(tmp_path / "log.csv")) >= len(events) - 1


@settings(max_examples=20)
@given(st.integers(1, 30_000), st.integers(0, 2**32))
def test_long_columns_are_numbered_as_short_ones(distinct, seed):
    cells = pl.int_range(distinct, eager=True).sample(12_000, with_replacement=True, seed=seed)
    text = cells.cast(pl.String).replace("0", None)
    found, expected = IdColumn.of(text), IdColumn.of_names(text.to_list())
    assert (found.names, found.codes.tolist()) == (expected.names, expected.codes.tolist())


def test_oddities_far_down_a_long_file(tmp_path):
    rows = "".join(f"u{n},i,1,{1_700_000_000 + n}\n" for n in range(30_000))
    (path := tmp_path / "log.csv").write_text(
        f"user,item,rating,time\n{rows} u7 ,café,2.5,1700000000\n", "latin-1"
    )
    events = fl.read(path).events
    assert (events.items.names, events.responses[-1]) == (["i", "café"], 2.5)
    assert events.users.codes[-1] == 7
    path.write_text(f"user,item,rating,time\n{rows}u,i,good,1700000000\n")
    with pytest.raises(fl.InputError, match="row 30001, column 'rating': 'good'"):
        fl.read(path)


@pytest.mark.parametrize(
    ("text", "names", "items"),
    [
        (
            '1::"Great" Cats, Dogs|Birds::5\n2::b::3\n',
            "user,item,rating",
            ['"Great" Cats, Dogs|Birds', "b"],
        ),
        ("Ratings, May\nuser::item::rating\n1::a::5\n", None, ["a"]),
        ("user,item,rating\n1,a::b,5\n", None, ["a::b"]),
        ("1,a::b,5\n", "user,item,rating", ["a::b"]),
    ],
)
def test_double_colons(tmp_path, text, names, items):
    (tmp_path / "log.dat").write_text(text)
    assert fl.read(tmp_path / "log.dat", names=names).events.items.names == items


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (
            'item,note\na,5" disk\nb,x\nc,7" tape\n',
            [("a", '5" disk'), ("b", "x"), ("c", '7" tape')],
        ),
        ('item\tnote\na\t"Great" cats\n', [("a", '"Great" cats')]),
        ('item, note\na, "b,c"\n', [("a", "b,c")]),
        ('item,note\na,"b\nc"\n', [("a", "b\nc")]),
        ("item,note\na,b,\nc,d,\n", [("a", "b"), ("c", "d")]),
        ("item\tnote\na\tx,y,z\nb\tx,y,q\n", [("a", "x,y,z"), ("b", "x,y,q")]),
        ("item,note\na\nb\nc,d\n", [("a", None), ("b", None), ("c", "d")]),
        ("item,note\na,1\nTotal,1\n", "row 2, column 'item': 'Total' starts a row of totals"),
        ("item,note\na,b\nc,d,e\nf,g\n", "line 3 has 3 cells, and the first row has 2"),
        ('item,note\na,b\nc,"d\ne,f\n', "line 3 has a quote that is not closed"),
    ],
)
def test_rows_typed_by_hand(tmp_path, rows, expected):
    (path := tmp_path / "items.csv").write_text(rows)
    if isinstance(expected, str):
        with pytest.raises(fl.InputError, match=expected):
            load_table(path, "")
    else:
        assert load_table(path, "").frame.rows() == expected


@pytest.mark.parametrize(
    ("separator", "cells", "expected"),
    [
        (",", '"1,234.5" −3 (2.50) 4- $7 12% １２', [1234.5, -3, -2.5, -4, 7, 0.12, 12]),
        (";", "1.234,5 1\u00a0234,5 4,125 2€", [1234.5, 1234.5, 4.125, 2]),
        ("\t", "1,234 1,234,567", [1234, 1234567]),
        ("\t", "1,234 1,5", [1.234, 1.5]),
        ("\t", "1,234 7", "decimal comma or a comma for thousands"),
        (",", "1 #DIV/0! 3", "row 2, column 'price': '#DIV/0!' is not a number"),
    ],
)
def test_numbers_as_people_write_them(tmp_path, separator, cells, expected):
    rows = [f"item{separator}price", *(f"a{separator}{cell}" for cell in cells.split(" "))]
    (path := tmp_path / "items.csv").write_text("\n".join(rows))
    table = load_table(path, "")
    if isinstance(expected, str):
        with pytest.raises(fl.InputError, match=expected):
            TableEncoder.fit(table)
    else:
        assert TableEncoder.fit(table).describe()["price"].startswith("number")
        assert as_numbers(table, "price").tolist() == expected


def test_a_workbook_keeps_every_digit_and_every_row(tmp_path):
    log = pl.DataFrame({"item": [7, 10**14 + 1], "click": [1, 0], "probability": [1e-12, 1 / 3]})
    log.write_excel(path := tmp_path / "log.xlsx")
    events = fl.read(path).events
    assert events.items.names == ["7", str(10**14 + 1)]
    assert events.numbers["probability"] == pytest.approx([1e-12, 1 / 3], rel=1e-14, abs=0)
    with xlsxwriter.Workbook(path) as book:
        for sheet in "May", "June":
            log.write_excel(book, sheet)
    with pytest.raises(fl.InputError, match="from the sheet 'May' in 'June'"):
        fl.read(path)
    path.write_text("item,click\na,1\n")
    with pytest.raises(fl.InputError, match=r"not an \.xlsx workbook"):
        fl.read(path)


def test_limits(tmp_path, monkeypatch):
    (tmp_path / "wide.csv").write_text(",".join(map(str, range(20_001))))
    with pytest.raises(fl.InputError, match="over 20,000 columns"):
        fl.read(tmp_path / "wide.csv")
    monkeypatch.setattr(text_files, "MOST_TEXT_BYTES", 10**6)
    (tmp_path / "log.csv.gz").write_bytes(gzip.compress(b"item\n" * 10**6))
    with pytest.raises(fl.InputError, match="GB of text"):
        fl.read(tmp_path / "log.csv.gz")


def test_movielens_as_published(public_data):
    folder, names = public_data / "ml-100k/original", "user,item,rating,time"
    data = fl.read(folder / "u.data", folder / "u.user", folder / "u.item", names=names)
    assert (len(data), len(data.users.ids.names), len(data.items.ids.names)) == (100_000, 943, 1682)
    assert data.items.features.frame["item_2"][542] == "Misérables, Les (1995)"
    kinds = fl.RLFM(rank=0, sweeps=40).fit(data).summary()["item_features"]
    assert kinds["item_3"].startswith("date")

    folder = public_data / "ml-1m"
    data = fl.read(
        folder / "test.parquet", *(folder / f"original/{n}.dat" for n in ("users", "movies"))
    )
    assert (len(data.users.ids.names), len(data.items.ids.names)) == (6040, 3883)
    assert data.items.features.frame.row(0) == ("Toy Story (1995)", "Animation|Children's|Comedy")
