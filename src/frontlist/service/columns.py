"""Turning the history's JSON documents and named outcomes into columns."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from itertools import repeat
from typing import Any

import numpy as np
import polars as pl

from frontlist.data.cells import try_numbers
from frontlist.data.dataset import Layout
from frontlist.data.encodings import Encoding
from frontlist.data.events import FACET
from frontlist.data.files import load_table
from frontlist.data.ids import IdColumn
from frontlist.data.table import Table, plain
from frontlist.errors import InputError
from frontlist.features.columns import fit_column
from frontlist.features.entries import Unused
from frontlist.models.facets import Facet
from frontlist.numerics.arrays import Bools
from frontlist.service.rows import decoded, literal

# A site that makes up new names all the time must not get a column for each.
RARE_COLUMNS, COMMON_SHARE = 500, 0.05
RARE_CELLS = 20_000_000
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
    uses, counts = np.bincount(distinct.codes[distinct.codes >= 0]).tolist(), Counter[str]()
    for row, count in zip(rows, uses, strict=True):
        for name in row:
            counts[name] += count
    most, given = min(RARE_COLUMNS, RARE_CELLS // max(len(documents), 1)), sum(uses)
    for place, (name, count) in enumerate(counts.most_common()):
        if place < most or count >= COMMON_SHARE * (
            given if most == RARE_COLUMNS else len(documents)
        ):
            for target in dict.fromkeys([name, copies.get(plain(name), name)]):
                if plain(target) not in left_out:
                    sources.setdefault(
                        spellings.setdefault(plain(target), literal(target)), []
                    ).append(name)
    if not sources:
        return pl.DataFrame()
    table = Table(pl.DataFrame([_column(rows, uses, *each) for each in sources.items()]), "the log")
    columns = []
    for column in table.frame:
        if column.dtype == pl.String:
            numbers, unreadable = try_numbers(table, column.name)
            if numbers.n_unique() > 20 and 0 < unreadable.sum() < STRAY_SHARE * len(column):
                column = numbers.alias(column.name)
        columns.append(column)
    return pl.DataFrame([each.extend_constant(None, 1).gather(distinct.codes) for each in columns])


def _column(
    rows: list[dict[str, Any]], uses: list[int], name: str, spellings: list[str]
) -> pl.Series:
    cells = list(map(dict.get, rows, repeat(spellings[0])))
    for other in spellings[1:]:
        cells = [row.get(other, cell) for row, cell in zip(rows, cells, strict=True)]
    if list in set(map(type, cells)):
        kinds = Counter[type]()
        for cell, count in zip(cells, uses, strict=True):
            kinds[type(cell)] += count
        if kinds[list] < kinds[int] + kinds[float] + kinds[bool]:
            cells = [None if type(cell) is list else cell for cell in cells]
    if {list, dict}.isdisjoint(map(type, cells)):
        return pl.Series(name, cells, strict=False)
    return load_table([{name: cell} for cell in cells], "the log").frame[name]


class _Refused(Exception):
    """Its argument marks the cells that were refused."""


class _Marking(Table):
    def refuse(self, bad: Bools | pl.Series, column: str, problem: str) -> None:
        if bad.any():
            rows = np.flatnonzero(np.asarray(pl.Series(bad).fill_null(False)))
            raise _Refused(rows if self.row_numbers is None else self.row_numbers[rows] - 1)


def without_strays(cells: pl.Series, layout: Layout) -> pl.Series:
    """A column with the cells emptied that a fit would refuse, such as one short vector."""
    name = plain(cells.name)
    encoding = {plain(key): each for key, each in layout.encodings.items()}.get(name, Encoding())
    for _ in range(5):
        table = _Marking(cells.to_frame(), "the log")
        try:
            encoder = fit_column(
                table, cells.name, name in map(plain, layout.categorical), encoding
            )
            if not isinstance(encoder, Unused):
                encoder.check(table, len(table))
        except _Refused as refused:
            places = np.arange(len(cells))
            places[refused.args[0]] = len(cells)
            cells = cells.extend_constant(None, 1).gather(places)
        except InputError:
            break
        else:
            return cells
    return cells.clear(len(cells))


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
        found[key] = found[key].alias(literal(spellings[0]))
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
