"""Turning the history's JSON documents and named outcomes into columns."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from itertools import chain, repeat
from typing import Any

import polars as pl

from frontlist.data.cells import try_numbers
from frontlist.data.events import FACET
from frontlist.data.files import load_table
from frontlist.data.ids import IdColumn
from frontlist.data.table import Table, plain
from frontlist.models.facets import Facet
from frontlist.service.rows import decoded

# A site that makes up new names all the time must not get a column for each.
RARE_COLUMNS, COMMON_SHARE = 500, 0.05
STRAY_SHARE = 0.05


def expand(
    documents: pl.Series, without: Collection[str] = (), copies: Mapping[str, str] | None = None
) -> pl.DataFrame:
    """A column for each name in a column of JSON objects, under its most common spelling.

    `copies` gives, for a plain name, another column that its cells go into.

    Requests were accepted long before any model read them, so a stray word in a column of numbers
    counts as missing: it must not stop every later fit.
    """
    distinct, copies = IdColumn.of(documents), copies or {}
    rows, left_out = decoded(distinct.names), set(map(plain, without))
    spellings, sources = {plain(name): name for name in copies.values()}, dict[str, list[str]]()
    for place, (name, count) in enumerate(Counter(chain.from_iterable(rows)).most_common()):
        if place < RARE_COLUMNS or count >= COMMON_SHARE * len(rows):
            for target in dict.fromkeys([name, copies.get(plain(name), name)]):
                if plain(target) not in left_out:
                    sources.setdefault(spellings.setdefault(plain(target), target), []).append(name)
    if not sources:
        return pl.DataFrame()
    table = Table(pl.DataFrame([_column(rows, *each) for each in sources.items()]), "the log")
    columns = []
    for column in table.frame:
        if column.dtype == pl.String:
            numbers, unreadable = try_numbers(table, column.name)
            if numbers.n_unique() > 20 and 0 < unreadable.sum() < STRAY_SHARE * len(column):
                column = numbers.alias(column.name)
        columns.append(column)
    return pl.DataFrame([each.extend_constant(None, 1).gather(distinct.codes) for each in columns])


def _column(rows: list[dict[str, Any]], name: str, spellings: list[str]) -> pl.Series:
    cells = list(map(dict.get, rows, repeat(spellings[0])))
    for other in spellings[1:]:
        cells = [row.get(other, cell) for row, cell in zip(rows, cells, strict=True)]
    if {list, dict}.isdisjoint(map(type, cells)):
        return pl.Series(name, cells, strict=False)
    return load_table([{name: cell} for cell in cells], "the log").frame[name]


def reported(events: pl.DataFrame, outcomes: pl.DataFrame) -> dict[str, pl.Series]:
    """Each named outcome of shown items and complete events, by its plain name. Null is silence."""
    found = {plain(each.name): each.cast(pl.Float64) for each in expand(events["facets"])}
    keys, kinds = events.select("number", "item"), dict[str, list[str]]()
    for kind in outcomes["type"].unique().sort():
        kinds.setdefault(plain(kind), []).append(kind)
    for key, spellings in kinds.items():
        own = outcomes.filter(pl.col("type").is_in(spellings))
        sums = own.group_by("number", "item").agg(pl.col("value").sum())
        values = keys.join(sums, ["number", "item"], "left", maintain_order="left")["value"]
        found[key] = values.fill_null(found[key]) if key in found else values
        found[key] = found[key].alias(spellings[0])
    return found


def observed(facet: Facet, events: pl.DataFrame, given: Mapping[str, pl.Series]) -> pl.Series:
    """One facet of some rows of `History.events`, from what `reported` gave."""
    values = given.get(facet.key, pl.repeat(None, len(events), dtype=pl.Float64, eager=True))
    columns = values, events["response"], events["token"].is_not_null()
    return pl.Series(facet.name, facet.observed(*(c.to_numpy() for c in columns)), nan_to_null=True)


def facet_columns(
    events: pl.DataFrame, outcomes: pl.DataFrame, facets: Sequence[Facet]
) -> list[pl.Series]:
    """Each is named by `FACET` and its key."""
    if not facets:
        return []
    keys = {facet.key for facet in facets}
    kinds = [kind for kind in outcomes["type"].unique() if plain(kind) in keys]
    given = reported(events, outcomes.filter(pl.col("type").is_in(kinds)))
    return [observed(facet, events, given).alias(FACET + facet.key) for facet in facets]
