"""A seeded property test: a column of any Arrow type, in any role, is read rightly or refused."""

import uuid
import warnings
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import frontlist as fl
from frontlist.data.roles import SPELLINGS
from frontlist.features.encoder import TableEncoder

ROWS = 6
START = datetime(2026, 5, 1, tzinfo=UTC)
WHOLE = [getattr(pa, f"{sign}int{bits}")() for sign in ("", "u") for bits in (8, 16, 32, 64)]
WHOLE += [pa.float16(), pa.float32(), pa.float64()]
DECIMALS = [pa.decimal32(5, 0), pa.decimal64(9, 1), pa.decimal128(20, 2), pa.decimal256(50, 3)]
TEXTS = [pa.string(), pa.large_string(), pa.string_view()]
BYTES = [pa.binary(), pa.large_binary(), pa.binary_view(), pa.binary(1)]
ZONES = [("s", None), ("ms", "UTC"), ("us", "+05:30"), ("ns", "Asia/Tokyo")]


def leaves():
    """For the numbers 1 to 9: a type, its cell, the id that it means, and the number."""
    for kind in WHOLE:
        yield kind, (int if pa.types.is_integer(kind) else kind.to_pandas_dtype()), str, float
    yield from ((kind, Decimal, str, float) for kind in DECIMALS)
    yield from ((kind, str, str, float) for kind in TEXTS)
    yield from ((kind, lambda n: b"%d" % n, str, float) for kind in BYTES)
    yield pa.binary(), lambda n: bytes([255, n]), lambda n: f"ff0{n}", None
    yield pa.uuid(), lambda n: uuid.UUID(int=n).bytes, lambda n: str(uuid.UUID(int=n)), None
    yield pa.json_(), str, str, float
    for unit in "s", "ms", "us", "ns":
        yield pa.duration(unit), lambda n: timedelta(seconds=n), str, float
    for unit, zone in ZONES:
        yield pa.timestamp(unit, zone), lambda n: START + timedelta(days=n), None, None
    for kind in pa.date32(), pa.date64():
        yield kind, lambda n: date(2026, 5, 1 + n), None, None
    yield from ((kind, time, None, None) for kind in (pa.time32("s"), pa.time64("ns")))
    yield pa.bool_(), bool, None, lambda n: 1.0
    yield pa.month_day_nano_interval(), lambda n: (n, 0, 0), None, None
    yield pa.null(), lambda n: None, None, None


def _offsets(cells):
    return pa.array(range(len(cells) + 1), pa.int32())


def _list_view(cells):
    return pa.ListViewArray.from_arrays(_offsets(cells)[:-1], [1] * len(cells), cells)


ENCODINGS = [
    lambda cells: cells,
    lambda cells: pa.chunked_array([cells[:2], cells[2:]]),
    lambda cells: pa.DictionaryArray.from_arrays(_offsets(cells)[:-1], cells),
    lambda cells: pa.RunEndEncodedArray.from_arrays(_offsets(cells)[1:], cells),
    lambda cells: pa.UnionArray.from_sparse(pa.array([0] * len(cells), pa.int8()), [cells]),
]
NESTINGS = [
    lambda cells: pa.ListArray.from_arrays(_offsets(cells), cells),
    lambda cells: pa.FixedSizeListArray.from_arrays(cells, 1),
    lambda cells: pa.StructArray.from_arrays([cells], ["field"]),
    lambda cells: pa.MapArray.from_arrays(_offsets(cells), ["key"] * len(cells), cells),
    _list_view,
]
PLACES = [
    *SPELLINGS,
    "features",
    "unused",
    "items.item",
    "items.x",
    "items.ends",
    "items.published",
]


def as_source(table, form, folder):
    try:
        if form == "parquet":
            pq.write_table(table, folder / "table.parquet")
            return folder / "table.parquet"
        return table.to_pandas(types_mapper=pd.ArrowDtype) if form == "pandas" else table
    except pa.ArrowException:
        return table


def read_in(place, cells, form, folder):
    log = {"item": ["a"] * ROWS}
    if place.startswith("items."):
        ids = list(map(str, range(1, ROWS + 1)))
        items = as_source(pa.table({"item": ids, place[6:]: cells}), form, folder)
        data = fl.read({"item": ids}, items=items)
        TableEncoder.fit(data.items.features).encode(data.items.features, ROWS)
        return data
    source = as_source(pa.table(log | {place: cells}), form, folder)
    if place in ("features", "unused"):
        data = fl.read(source, features=[place] * (place == "features"))
    else:
        data = fl.read(source, columns={place: place})
    TableEncoder.fit(data.events.features.event).encode(data.events.features.event, len(data))
    return data


@pytest.mark.parametrize("place", PLACES)
def test_any_type_in_any_role(place, tmp_path):
    rng = np.random.default_rng(PLACES.index(place))
    warnings.simplefilter("ignore", fl.InputWarning)
    for kind, cell, id_of, number_of in leaves():
        numbers = (rng.permutation(ROWS) + 1).tolist()
        form = rng.choice(["arrow", "parquet", "pandas"])
        plain = pa.array(map(cell, numbers), kind)
        cells = ENCODINGS[rng.integers(len(ENCODINGS)) * rng.integers(2)](plain)
        is_dated = pa.types.is_timestamp(kind) or pa.types.is_date(kind)
        if place in ("user", "item") and id_of:
            ids = getattr(read_in(place, cells, form, tmp_path).events, f"{place}s")
            assert ids.texts().to_list() == list(map(id_of, numbers)), (cells.type, form)
        elif place in ("response", "weight", "position", "time") and number_of:
            found = read_in(place, cells, form, tmp_path).events.numbers[place]
            assert found.tolist() == list(map(number_of, numbers)), (cells.type, form)
        elif place == "time" and is_dated:
            found = read_in(place, cells, form, tmp_path).events.numbers[place]
            assert found.tolist() == [START.timestamp() + 86400 * n for n in numbers], cells.type
        elif place == "unused":
            assert len(read_in(place, cells, form, tmp_path)) == ROWS

        nested = pa.array([*map(cell, numbers[1:]), None], kind)
        for choice in rng.integers(len(NESTINGS), size=rng.integers(3)):
            nested = NESTINGS[choice](nested)
        for each in cells, nested:
            try:
                read_in(place, each, form, tmp_path)
            except fl.InputError as error:
                message = str(error)
                assert any(name in message for name in ("table", "the log")), message
