"""Turning the history's JSON documents and named outcomes into columns."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

import msgspec
import polars as pl

from frontlist.data.cells import try_numbers
from frontlist.data.events import FACET
from frontlist.data.files import load_table
from frontlist.data.table import plain
from frontlist.models.facets import Facet

MOST_COLUMNS = 500
STRAY_SHARE = 0.05


def expand(
    documents: pl.Series, without: Collection[str] = (), copies: Mapping[str, str] | None = None
) -> pl.DataFrame:
    """A column for each name in a column of JSON objects, under its most common spelling.

    `copies` gives, for a plain name, another column that its cells go into.

    Requests were accepted long before any model read them, so a stray word in a column of numbers
    counts as missing: it must not stop every later fit.
    """
    distinct = documents.drop_nulls().unique(maintain_order=True)
    rows = [msgspec.json.decode(each) for each in distinct]
    copies = copies or {}
    for row in rows if copies else ():
        row.update({copies[plain(k)]: v for k, v in row.items() if plain(k) in copies})
    left_out, counts = set(map(plain, without)), Counter(name for row in rows for name in row)
    spellings = {plain(name): name for name in copies.values()}
    names = {
        name: spellings.setdefault(plain(name), name)
        for name, _ in counts.most_common(MOST_COLUMNS)
        if plain(name) not in left_out
    }
    if not names:
        return pl.DataFrame()
    kept = [{names[k]: v for k, v in row.items() if k in names} for row in rows]
    table, columns = load_table(kept, "the log"), []
    for column in table.frame:
        if column.dtype == pl.String:
            numbers, unreadable = try_numbers(table, column.name)
            if numbers.n_unique() > 20 and 0 < unreadable.sum() < STRAY_SHARE * len(column):
                column = numbers.alias(column.name)
        columns.append(column)
    places = documents.cast(pl.Enum(distinct)).to_physical().cast(pl.UInt32)
    return pl.DataFrame([column.gather(places) for column in columns])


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
