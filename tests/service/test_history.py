"""Imports, the tables that retraining reads, and the archive's folder."""

import json
import shutil

import numpy as np
import polars as pl
import pytest

import frontlist as fl
from frontlist.errors import InputError
from frontlist.service.columns import expand


def test_an_import_keeps_every_cell_as_it_was(start, tmp_path):
    text = 'a "b",\\ {c}\n新聞'
    log = pl.DataFrame(
        {"user": "u", "item": ["a", "b", "c"], "click": [1, 0, 0], "size": [1, 2, 3]}
    )
    items = pl.DataFrame(
        {
            "item": ["b", "a", "d"],
            text: [text, None, "007"],
            "x": [0.1, float("nan"), 1e-30],
            "tags": [["p", "q"], None, ["r"]],
            "ends": [2e9, None, None],
        }
    )
    with start(config="retraining.every = 0") as site:
        site.import_log(fl.read(log, items=items, item_features="size"))
        site.export()
        assert set(site.items()) == {"a", "b", "d"}
    found = pl.read_parquet(tmp_path / "log.items.parquet").sort("item")
    assert found["item", "size", text, "x", "tags"].rows() == [
        ("a", 1, None, None, None),
        ("b", 2, text, 0.1, ["p", "q"]),
        ("c", 3, None, None, None),
        ("d", None, "007", 1e-30, ["r"]),
    ]
    assert found["ends"].dt.epoch("s").to_list() == [None, 2e9, None, None]


def test_a_wide_table_keeps_its_columns_and_made_up_names_do_not():
    wide = {f"x{n}": n for n in range(768)}
    rows = [wide | {f"rare {row} {n}": 1 for n in range(10)} for row in range(100)]
    found = expand(pl.Series([*map(json.dumps, rows), None]))
    assert found.columns == list(wide)
    np.testing.assert_array_equal(found[:100], [range(768)] * 100)
    assert found.row(100) == (None,) * 768


def test_an_archive_is_neither_shared_nor_left_behind(start, clicks, clock, tmp_path):
    with start(model=clicks.model, config="archive = 'cold'") as site:
        items = set(site.items(k=1000))
    clock.now += 1
    with pytest.raises(InputError, match="another site's"):
        start(tmp_path / "other", config="archive = 'cold'").__enter__()
    for config in "", "archive = 'colder'":
        with pytest.raises(InputError, match="the history is in the archive"):
            start(config=config).__enter__()
    shutil.move(tmp_path / "cold", tmp_path / "colder")
    with start(config="archive = 'colder'") as site:
        assert set(site.items(k=1000)) == items
