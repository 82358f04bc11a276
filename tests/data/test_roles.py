"""Roles in the exports of analytics tools, event types, and lists in a cell."""

import numpy as np
import polars as pl
import pytest

import frontlist as fl
from frontlist.data.shards import read_shard
from frontlist.numerics.team import ALONE

NOON = 1_790_000_000


def triples(events, role="response"):
    return list(zip(events.users.texts(), events.items.texts(), events.numbers[role], strict=True))


@pytest.mark.parametrize(
    "names",
    [
        "user_pseudo_id item_id event_timestamp",
        "anonymousId properties.product_id originalTimestamp",
        "domain_userid page_urlpath derived_tstamp",
        "USER_ID ITEM_ID TIMESTAMP",
        "user_id:token item_id:token timestamp:float",
        "personId contentId click_timestamp",
    ],
)
def test_the_names_that_tools_use(names):
    events = fl.read([dict(zip(names.split(), ("u", "a", NOON), strict=True))]).events
    assert triples(events, "time") == [("u", "a", NOON)]


def test_a_ga4_export():
    def row(name, login, items):
        page = [{"key": "ga_session_id", "value": {"string_value": None, "int_value": 5}}]
        return {
            "event_date": "20260921", "event_timestamp": NOON * 10**6, "event_name": name,
            "event_params": page, "user_id": login, "user_pseudo_id": "1.2",
            "items": [{"item_id": item, "price": 3.0} for item in items],
        }  # fmt: skip

    rows = (
        row("my_popup", None, ""),
        row("view_item_list", None, "abc"),
        row("select_item", "x", "b"),
    )
    data = fl.read(pl.DataFrame(rows), columns={"session": "event_params.ga_session_id"})
    assert triples(data.events) == [("1.2", "a", 0), ("1.2", "b", 1), ("1.2", "c", 0)]
    assert (data.events.sessions.names, set(data.events.numbers["time"])) == (["5"], {NOON})


@pytest.mark.parametrize(
    ("role", "name", "cells"),
    [
        ("user", "shopper_key", ["u", "v"]),
        ("time", "viewed_at", ["2026-01-01", "2026-01-02"]),
        ("time", "logTimestamp", [NOON, NOON]),
        ("response", "was_clicked", [True, False]),
        ("response", "stars", [1, 5]),
    ],
)
def test_a_column_that_looks_like_a_missing_role_is_named(role, name, cells):
    log = {"item": ["a", "b"], name: cells}
    with pytest.raises(fl.InputError, match=f"no {role} column, but '{name}' looks like one"):
        fl.read(log)
    assert fl.read(log, columns={role: name}).ignored == []
    assert fl.read(log, columns={role: None}).ignored == fl.read(log, ignore=name).ignored == [name]


def test_other_columns_are_no_lookalikes():
    log = {"item": [1, 2], "watch_time": [3, 9], "user_age": [3, 4], "release_date": [NOON] * 2}
    assert len(fl.read(log).ignored) == 3


def test_names_replace_a_header_and_name_a_side_table(tmp_path):
    (log := tmp_path / "log.inter").write_text("user_id:token\titem_id:token\nu\tN1\nv\tN2\n")
    (items := tmp_path / "news.tsv").write_text("N1\tnews\nN3\tsport\n")
    with pytest.raises(fl.InputError, match="give item_names= if the file has no header"):
        fl.read(log, items=items)
    data = fl.read(log, items=items, names="user,item", item_names="item,section")
    assert data.items.features.frame.to_dict(as_series=False) == {"section": ["news", "sport"]}
    assert repr(data) == "<Dataset: 2 events, 2 users, 2 items, 1 items without features>"
    assert data.layout.entities(items, "item").ids.names == ["N1", "N3"]
    items.write_text("section\titem\nsport\tN4\n")
    assert data.layout.entities(items, "item").ids.names == ["N4"]


EVENTS = pl.DataFrame(
    [
        ("u", "a", "impression"), ("u", "b", "impression"), ("u", "a", "Click"),
        ("u", "a", "page_view"), ("u", "a", "purchase"), ("v", "a", "impression"),
        ("v", "c", "view"), ("v", None, "anything"), ("v", "a", "impression"), ("v", "a", "cart"),
        ("w", "b", "click"), ("w", "b", "remove_from_cart"),
    ],
    ["USER_ID", "ITEM_ID", "EVENT_TYPE"], orient="row",
).with_columns(TIMESTAMP=NOON + pl.int_range(pl.len()))  # fmt: skip


def test_what_follows_an_impression_makes_it_a_click(tmp_path):
    expected = [("u", "a", 1), ("u", "b", 0), ("v", "a", 0), ("v", "a", 1), ("w", "b", 1)]
    events = fl.read(EVENTS).events
    assert triples(events) == expected
    assert triples(events.page_views, "time") == [("v", "c", NOON + 6)]
    assert events.page_views.is_positive_only
    assert triples(fl.read(EVENTS.reverse()).events) == expected[::-1]
    EVENTS.write_parquet(tmp_path / "log", partition_by="EVENT_TYPE")
    assert sorted(triples(read_shard(tmp_path / "log", {}, {}, ALONE).events)) == expected
    predicted = fl.Popular().predict(EVENTS, online=True)
    assert predicted["TIMESTAMP"].to_list() == [NOON + row for row in (0, 1, 5, 8, 10)]


def test_without_impressions_a_purchase_counts_for_more_than_a_view():
    log = {"user": [1] * 4, "item": list("abcd"), "event": ["view", "addtocart", "buy", "hover"]}
    with pytest.raises(fl.InputError, match=r"\['hover'\] mean.*events=\{'hover': 'view'\}"):
        fl.read(log)
    events = fl.read(log, events={"*": "ignore"}).events
    assert events.is_positive_only
    assert np.log2(1 + events.numbers["weight"]).tolist() == [1, 2, 3]
    assert fl.read(log, events={"Hover": "impression"}).events.responses.tolist() == [1, 1, 1, 0]


@pytest.mark.parametrize(
    "log",
    [
        {"impressions": ["a-0 b-1", "c-1"]},
        {"item": ["a-0 b-1", "c-1"]},
        {"item": [["a", "b"], ["c"]], "click": pl.Series([[0, 1], [1]])},
        {"ITEM_ID": ["b", "c"], "IMPRESSION": ["a|b", "c"], "EVENT_TYPE": ["click"] * 2},
        {"article_ids_inview": [["a", "b"], ["c"]], "article_ids_clicked": [["b"], ["c"]]},
    ],
)
def test_a_list_of_impressions_in_a_cell(log):
    events = fl.read({"user": ["u", "v"], **log}).events
    assert sorted(triples(events)) == [("u", "a", 0), ("u", "b", 1), ("v", "c", 1)]


@pytest.mark.parametrize(
    ("name", "columns"),
    [
        ("plays", {}),
        ("plays", {"response": "plays"}),
        ("clicks", {}),
        ("views", {}),
        ("n", {"count": "n"}),
    ],
)
def test_counts_are_confidence_and_no_ratings(name, columns):
    events = fl.read({"user": [1, 2], "item": [1, 2], name: [1, 300]}, columns=columns).events
    assert events.is_positive_only
    assert events.numbers["weight"].tolist() == [1, 300]


def test_zeros_far_below_the_ratings_get_a_warning():
    with pytest.warns(fl.InputWarning, match="60% of 'rating' .* if 0 means unrated"):
        fl.read({"item": range(10), "rating": [0] * 6 + [7, 8, 8, 10]})


@pytest.mark.parametrize("start", [1.5e9, NOON])
@pytest.mark.parametrize("days", [30, 3650])
def test_a_stray_time_counts_as_the_latest_of_the_others(start, days):
    times = start + 60 * np.arange(1000)
    with pytest.warns(fl.InputWarning, match="1 of the times in the log are far ahead"):
        data = fl.read({"item": range(1001), "time": np.r_[start + days * 86400, times]})
    assert data.events.numbers["time"].tolist() == [times[-1], *times]


def test_the_range_of_times_is_shown():
    data = fl.read({"item": [1, 2], "time": [20260101, 20260315]})
    assert data.overview() == {"times": "2026-01-01 00:00:00 to 2026-03-15 00:00:00 UTC"}
