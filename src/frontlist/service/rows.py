"""Rows of users, items and contexts, checked and in the one form that the store keeps."""

import math
from collections.abc import Iterable
from typing import Any

import polars as pl

from frontlist.data.cells import try_numbers
from frontlist.data.entities import EntityTable
from frontlist.data.events import Descriptions, Events
from frontlist.data.ids import IdColumn
from frontlist.data.table import Table
from frontlist.errors import InputError
from frontlist.models.context.learner import ContextLearner
from frontlist.recommender.loop import Recommender

LONGEST_ID = 1000


def feature_rows(table: Table) -> list[dict[str, Any]]:
    """Each row as JSON can hold it, without its empty cells."""
    columns = []
    for column in table.frame:
        if table.separator != "," and column.dtype == pl.String and column.str.contains(",").any():
            numbers, unreadable = try_numbers(table, column.name)
            column = column if unreadable.any() else numbers.alias(column.name)
        if column.dtype.is_float():
            column = column.fill_nan(None)
        elif column.dtype.is_temporal() or column.dtype.is_decimal():
            column = column.cast(pl.String)
        columns.append(column)
    rows = pl.DataFrame(columns).iter_rows(named=True)
    return [{name: cell for name, cell in row.items() if cell is not None} for row in rows]


def entity_rows(table: EntityTable, side: str) -> list[dict[str, Any]]:
    """With the id as text under the side's name, and `starts` and `ends` in seconds."""
    names = table.ids.texts().to_list()
    if max(map(len, names), default=0) > LONGEST_ID:
        raise InputError(f"an id can have {LONGEST_ID:,} characters at most")
    rows = feature_rows(table.features) or [{} for _ in names]
    for row, name, starts, ends in zip(rows, names, table.starts, table.ends, strict=True):
        row[side] = name
        times = {"starts": float(starts), "ends": float(ends)}
        row.update((key, time) for key, time in times.items() if math.isfinite(time))
    return rows


def require_readable(table: EntityTable, side: str, recommenders: Iterable[Recommender]) -> None:
    """Raise if a model cannot read these features, without changing any model."""
    if side == "context":
        for recommender in recommenders:
            if isinstance(recommender.learner, ContextLearner):
                recommender.learner.check_contexts(table)
        return
    count = len(table.ids.codes)
    zeros = {"response": table.ids.codes * 0.0}
    described = Descriptions(**{side: table.features})
    events = Events(IdColumn.anonymous(count), table.ids, zeros, described)
    for recommender in recommenders:
        recommender.learner.check(events)
