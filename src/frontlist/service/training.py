"""From the history's rows to the events and the data set that models take."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import msgspec
import numpy as np
import polars as pl

from frontlist.data.cells import as_text
from frontlist.data.dataset import CONTEXT_ROLES, Dataset, Layout
from frontlist.data.entities import EntityTable
from frontlist.data.events import FACET, Events, FeatureTables
from frontlist.data.table import Table, plain
from frontlist.errors import InputError
from frontlist.feedback.tables import context_roles
from frontlist.models.base import Model
from frontlist.models.vocabulary import Vocabulary
from frontlist.recommender.age import AGE
from frontlist.service.columns import expand, without_strays
from frontlist.service.history import History


def events_from(rows: pl.DataFrame, layout: Layout) -> Events:
    """`rows` are some of `History.examples`, with a column for each of the layout's facets."""
    roles = ["user", "item", "time", "response", "position"]
    roles += [role for role in ("views", "weight") if rows[role].null_count() < len(rows)]
    log = rows.select(*roles, "session").with_columns(pl.col(roles[4:]).fill_null(1))
    roles += ["session"] * bool(log["session"].count())
    if "weight" in roles and (log["weight"] == 1).all():
        roles.remove("weight")
    if rows["is_bare"].all():
        roles.remove("response")
    of_user = expand(rows["user_features"], ["user", "starts", "ends"])
    described = FeatureTables(_of_event(rows, layout), Table(of_user, "the log"))
    events = Events.from_table(Table(log, "the log"), {role: role for role in roles}, described)
    facets = {FACET + name: rows[FACET + plain(name)] for name in layout.facets}
    numbers = {name: cells.to_numpy(writable=True) for name, cells in facets.items()}
    return replace(events, numbers=events.numbers | numbers)


def sent_features(rows: pl.DataFrame, layout: Layout) -> pl.DataFrame:
    """With each kind of context under its role, whether it came by that name or by its column's."""
    roles = {plain(role): role for role in CONTEXT_ROLES} | context_roles(layout)
    only_roles = roles.keys() - set(map(plain, [*layout.features, *CONTEXT_ROLES]))
    given, context = expand(rows["features"], only_roles, roles), rows["context"]
    context = context.cast(pl.String) if context.count() or "context" in given else context
    if "context" in given and not given["context"].dtype.is_nested():
        context = context.fill_null(as_text(Table(given, "the log"), "context"))
    others = [column for column in given if column.name != "context"]
    return pl.DataFrame([*others, context] if context.count() else others)


def _of_event(rows: pl.DataFrame, layout: Layout) -> Table:
    own = {
        plain(name): rows[name].cast(pl.String) for name in ("module", AGE) if rows[name].count()
    }
    sent = (column for column in sent_features(rows, layout) if plain(column.name) not in own)
    return Table(pl.DataFrame([*sent, *own.values()]), "the log")


def layout_for(history: History, vocabulary: Vocabulary) -> Layout:
    """All that the model in use and the imports say about how to read columns."""
    layouts = [*(part.layout for part in history.manifest.parts), vocabulary.layout]
    named = (pair for each in layouts for pair in each.columns.items() if pair[0] != pair[1])
    return Layout(
        {role: name for role, name in named if name and role in ("user", "item", *CONTEXT_ROLES)},
        [name for each in layouts for name in each.features],
        categorical=sorted({"module", *(name for each in layouts for name in each.categorical)}),
        encodings={name: how for each in layouts for name, how in each.encodings.items()},
        contexts=next((each.contexts for each in reversed(layouts) if each.contexts), []),
        facets=[facet.name for facet in history.facets([vocabulary])],
    )


def dataset_of(
    history: History, rows: pl.DataFrame, reading: Layout, idle: pl.Expr | None = None
) -> Dataset:
    """Users and items have the features that they had at each event.

    Items of the catalogue that are `idle`, and have no events here, are left out.
    """
    users = history.versions("user").select(pl.col("id").alias("user"), "time", "row")
    if len(users):
        kinds: Any = {"user": rows["user"].dtype, "row": rows["user_features"].dtype}
        users = users.sort("time", maintain_order=True).cast(kinds)
        known = rows["user", "time"].join_asof(users, on="time", by="user", check_sortedness=False)
        rows = rows.with_columns(user_features=known["row"].fill_null(rows["user_features"]))
    if rows[AGE].n_unique() == 1:
        rows = rows.with_columns(pl.lit(None, rows[AGE].dtype).alias(AGE))
    events = events_from(rows, reading)
    of_event, of_user, _ = (each.frame.columns for each in events.features)
    contexts = [role for role in CONTEXT_ROLES if role in of_event]
    layout = msgspec.structs.replace(
        reading,
        columns={role: role for role in (*events.columns, *contexts)} | reading.columns,
        features=of_event,
        user_features=of_user,
        categorical=list(dict.fromkeys([*reading.categorical, *contexts])),
    )
    table = _entities(history, "context") if "context" in contexts and not layout.contexts else None
    is_unused = ~pl.col("item").is_in(pl.Series(events.items.names, dtype=pl.String).implode())
    left_out = None if idle is None else history.catalogue.filter(idle, is_unused)["item"]
    return Dataset(events, layout, None, _entities(history, "item", left_out), table)


def fit_despite_strays(fit: Callable[[Dataset], Model[Any]], data: Dataset) -> Model[Any]:
    """Requests were accepted long before a fit read them, and one must not stop every later fit.

    A column that is refused loses its stray cells; then it is read as labels; then it is emptied.
    """
    tries = Counter[str]()
    while True:
        try:
            return fit(data)
        except InputError as error:
            entities = (each.features for each in (data.items, data.contexts) if each)
            names = (
                name for each in (*data.events.features, *entities) for name in each.frame.columns
            )
            name = next((each for each in names if f"column {each!r}" in str(error)), None)
            if name is None or tries[name] == 3:
                raise
        tries[name] += 1
        if tries[name] == 1:
            data = _with_column(data, name, partial(without_strays, layout=data.layout))
        elif tries[name] == 2:
            labels = [*data.layout.categorical, name]
            data = replace(data, layout=msgspec.structs.replace(data.layout, categorical=labels))
        else:
            data = _with_column(
                data, name, lambda cells: pl.Series(cells.name, [None] * len(cells))
            )


def _with_column(data: Dataset, name: str, change: Callable[[pl.Series], pl.Series]) -> Dataset:
    def changed(table: Table) -> Table:
        columns = [change(each) if each.name == name else each for each in table.frame]
        return replace(table, frame=pl.DataFrame(columns))

    events = replace(data.events, features=FeatureTables(*map(changed, data.events.features)))
    items, contexts = (
        each and replace(each, features=changed(each.features))
        for each in (data.items, data.contexts)
    )
    return replace(data, events=events, items=items, contexts=contexts)


def entity_frame(history: History, side: str, left_out: pl.Series | None = None) -> pl.DataFrame:
    """A users, items or contexts table, with a row for each version."""
    versions = history.versions(side)
    if side == "item":
        versions = pl.concat([history.listed_items(), versions])
    if left_out is not None:
        versions = versions.filter(~pl.col("id").is_in(left_out.implode()))
    versions = versions.unique(["id", "time"], keep="last", maintain_order=True)
    since = versions["time"].replace(-np.inf, None).alias("valid_from")
    features = expand(versions["row"], [side, "valid_from"])
    return pl.DataFrame([versions["id"].alias(side), since, *features])


def _entities(history: History, side: str, left_out: pl.Series | None = None) -> EntityTable | None:
    frame = entity_frame(history, side, left_out)
    return EntityTable.from_table(Table(frame, f"the {side}s"), side) if len(frame) else None
