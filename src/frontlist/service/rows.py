"""Rows of users, items and contexts, checked and in the one form that the store keeps."""

from collections.abc import Iterable, Mapping
from typing import Any

import msgspec
import polars as pl

from frontlist.data.cells import try_numbers
from frontlist.data.entities import EntityTable
from frontlist.data.events import Events, FeatureTables
from frontlist.data.ids import IdColumn
from frontlist.data.table import Table
from frontlist.errors import InputError
from frontlist.models.context.learner import ContextLearner
from frontlist.models.vocabulary import ROW
from frontlist.numerics.arrays import Floats
from frontlist.recommender.recommender import Recommender
from frontlist.service.messages import LONGEST_ID, width_fault

Members = dict[str, pl.Series]
"""For each name, its `"name":value` in each row's JSON object, or null for an empty cell."""


def literal(name: str) -> str:
    """Polars takes `*` and `^…$` for patterns. With `_` before it, the plain name is the same."""
    return f"_{name}" if name in ("*", ROW) or (name[:1], name[-1:]) == ("^", "$") else name


def members_of(table: Table) -> Members:
    members = {}
    for column in table.frame:
        kind = column.dtype
        if table.separator != "," and kind == pl.String and column.str.contains(",").any():
            numbers, unreadable = try_numbers(table, column.name)
            column = column if unreadable.any() else numbers.alias(column.name)
        column = column.alias(literal(column.name))
        if column.dtype.is_float():
            column = column.cast(pl.Float64).fill_nan(None)
        elif not (kind.is_nested() or kind.is_integer() or kind in (pl.Boolean, pl.Object)):
            column = column.cast(pl.String)
        if kind != pl.Object and column.count():
            text = column.to_frame().to_struct().struct.json_encode().str.slice(1).str.head(-1)
            members[column.name] = text.set(column.is_null(), None)
    return members


def entity_members(table: EntityTable, side: str) -> Members:
    """With the id as text under the side's name, and `starts` and `ends` in seconds."""
    require_short(table.ids.names)
    ids = members_of(Table(table.ids.texts().to_frame(side), f"the {side}s"))
    return members_of(table.features) | ids | lifetime_members(table.starts, table.ends)


def lifetime_members(starts: Floats, ends: Floats) -> Members:
    frame = pl.DataFrame({"starts": starts, "ends": ends})
    return members_of(Table(frame.select(pl.when(pl.all().is_finite()).then(pl.all())), "times"))


def documents(members: Members, count: int) -> pl.Series:
    """Each row as a JSON object, or null if it is empty."""
    if not members:
        return pl.repeat(None, count, dtype=pl.String, eager=True)
    frame = pl.DataFrame({str(place): each for place, each in enumerate(members.values())})
    joined = pl.concat_str(pl.all(), separator=",", ignore_nulls=True)
    return frame.select(pl.when(joined != "").then("{" + joined + "}")).to_series()


def decoded(texts: Iterable[str]) -> list[dict[str, Any]]:
    return msgspec.json.decode(f"[{','.join(texts)}]")


def require_short(ids: Iterable[str]) -> None:
    if max(map(len, ids), default=0) > LONGEST_ID:
        raise InputError(f"an id can have {LONGEST_ID:,} characters at most")


def require_narrow(rows: Iterable[Mapping[str, Any] | None]) -> None:
    if fault := width_fault(list(rows)):
        raise InputError(f"{fault}. Give tags or a vector as one list")


def require_readable(table: EntityTable, side: str, recommenders: Iterable[Recommender]) -> None:
    """Raise if a model cannot read these features, without changing any model."""
    if side == "context":
        for recommender in recommenders:
            if isinstance(recommender.learner, ContextLearner):
                recommender.learner.check_contexts(table)
        return
    count = len(table.ids.codes)
    zeros = {"response": table.ids.codes * 0.0}
    described = FeatureTables(**{side: table.features})
    events = Events(IdColumn.anonymous(count), table.ids, zeros, described)
    for recommender in recommenders:
        recommender.learner.check(events)
