"""From the history's rows to the events and the data set that models take."""

from collections import Counter
from collections.abc import Collection, Sequence

import msgspec
import numpy as np
import polars as pl

from frontlist.data.cells import try_numbers
from frontlist.data.dataset import Dataset, Layout
from frontlist.data.entities import EntityTable
from frontlist.data.events import Descriptions, Events
from frontlist.data.files import load_table
from frontlist.data.table import Table, plain
from frontlist.recommender.rules import AGE
from frontlist.service.history import History

MOST_COLUMNS = 500
STRAY_SHARE = 0.05


def expand(documents: pl.Series, without: Collection[str] = ()) -> pl.DataFrame:
    """A column for each name in a column of JSON objects.

    Requests were accepted long before any model read them, so a stray word in a column of numbers
    counts as missing: it must not stop every later fit.
    """
    distinct = documents.drop_nulls().unique(maintain_order=True)
    rows = [msgspec.json.decode(each) for each in distinct]
    left_out, counts = set(map(plain, without)), Counter(name for row in rows for name in row)
    names = {name for name, _ in counts.most_common(MOST_COLUMNS) if plain(name) not in left_out}
    if not names:
        return pl.DataFrame()
    table = load_table([{k: v for k, v in row.items() if k in names} for row in rows], "the log")
    columns = []
    for column in table.frame:
        if column.dtype == pl.String:
            numbers, unreadable = try_numbers(table, column.name)
            if numbers.n_unique() > 20 and 0 < unreadable.sum() < STRAY_SHARE * len(column):
                column = numbers.alias(column.name)
        columns.append(column)
    places = documents.cast(pl.Enum(distinct)).to_physical().cast(pl.UInt32)
    return pl.DataFrame([column.gather(places) for column in columns])


def events_from(rows: pl.DataFrame) -> Events:
    """`rows` are some of `History.lessons`."""
    roles = ["user", "item", "time", "response", "position"]
    roles += [role for role in ("views", "weight") if rows[role].null_count() < len(rows)]
    log = rows.select(roles).with_columns(pl.col(roles[4:]).fill_null(1))
    if "weight" in roles and (log["weight"] == 1).all():
        roles.remove("weight")
    own = [rows[name] for name in ("context", "module", AGE) if rows[name].null_count() < len(rows)]
    of_event = pl.DataFrame([*expand(rows["features"], [each.name for each in own]), *own])
    of_user = expand(rows["user_features"], ["user", "starts", "ends"])
    described = Descriptions(Table(of_event, "the log"), Table(of_user, "the log"))
    return Events.from_table(Table(log, "the log"), {role: role for role in roles}, described)


def dataset_of(
    history: History, rows: pl.DataFrame, categorical: Sequence[str], combined: Sequence[str] = ()
) -> Dataset:
    """Users and items have the features that they had at each event."""
    users = history.versions("user").select(pl.col("id").alias("user"), "time", "row")
    users = users.sort("time", maintain_order=True)
    rows = rows.join_asof(users, on="time", by="user", check_sortedness=False)
    if rows[AGE].n_unique() == 1:
        rows = rows.with_columns(pl.lit(None, pl.String).alias(AGE))
    events = events_from(rows.with_columns(user_features=pl.coalesce("row", "user_features")))
    of_event, of_user, _ = (each.frame.columns for each in events.features)
    roles = {role: role for role in (*events.columns, *{"context"}.intersection(of_event))}
    layout = Layout(
        dict(roles), of_event, of_user, [], [*categorical, "module"], contexts=[*combined]
    )
    contexts = _entities(history, "context") if "context" in of_event else None
    return Dataset(events, layout, None, _entities(history, "item"), contexts)


def entity_frame(history: History, side: str) -> pl.DataFrame:
    """A users, items or contexts table, with a row for each version."""
    versions = history.versions(side).unique(["id", "time"], keep="last", maintain_order=True)
    since = versions["time"].replace(-np.inf, None).alias("valid_from")
    features = expand(versions["row"], [side, "valid_from"])
    return pl.DataFrame([versions["id"].alias(side), since, *features])


def _entities(history: History, side: str) -> EntityTable | None:
    frame = entity_frame(history, side)
    return EntityTable.from_table(Table(frame, f"the {side}s"), side) if len(frame) else None
