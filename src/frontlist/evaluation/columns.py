"""Reading the columns that an evaluation is asked about: outcomes, and groups of rows."""

import itertools
from collections.abc import Sequence

import numpy as np
import polars as pl

from frontlist.data.cells import as_numbers, as_text, try_numbers
from frontlist.data.dataset import Names, split_names
from frontlist.data.entities import EntityTable
from frontlist.data.files import Source, load_table
from frontlist.data.ids import NOBODY, IdColumn, Index
from frontlist.data.table import Table
from frontlist.errors import InputError
from frontlist.numerics.arrays import Bools, Floats, Ints

MOST_GROUPS = 20
COUNT_EDGES = (0, 1, 3, 10, 30, 100, 300, 1000)

Side = tuple[IdColumn, EntityTable | None]
"""Each row's id, and the table that describes those ids."""


def load_rows(source: Source, what: str, names: Names | None) -> Table:
    """A log with all its columns, as an evaluation needs some that `read` drops."""
    return load_table(source, what, split_names(names) if names else None)


def load_users(source: Source, id_column: str | None) -> EntityTable:
    table = load_table(source, "the users table", role="user")
    return EntityTable.from_table(table, "user", id_column)


def outcome(table: Table, name: str, missing: float | None) -> Floats:
    """A column's numbers, with `missing`, or else NaN, in its empty cells."""
    if missing is not None and not np.isfinite(missing):
        raise InputError(f"missing must be a finite number, not {missing}")
    values = as_numbers(table, table.require(name))
    return values if missing is None else np.where(np.isnan(values), missing, values)


def outcomes(
    table: Table, name: str, missing: float | None, optional: Bools | bool = False
) -> Floats:
    """The same, but an empty cell is refused, except that it is 0 where it is `optional`."""
    values = outcome(table, name, missing)
    problem = "is not an outcome. If an empty cell means 0, give --missing 0"
    table.refuse(np.isnan(values) & ~np.asarray(optional), table.require(name), problem)
    return np.nan_to_num(values)


def decisions_of(table: Table) -> IdColumn:
    """The list that each row belongs to. Without a `decision` column, every row is its own."""
    if (column := table.find("decision") or table.find("decision_id")) is None:
        return IdColumn([], np.arange(len(table), dtype=np.int32))
    decisions = IdColumn.of(as_text(table, column))
    table.refuse(decisions.codes == NOBODY, column, "is not the id of a decision")
    return decisions


def shown_rows(table: Table) -> Table:
    """Without an export's complete events, which have neither a decision nor a bucket."""
    if (decision := table.find("decision")) and (bucket := table.find("bucket")):
        shown = as_text(table, decision).is_not_null() | as_text(table, bucket).is_not_null()
        if shown.any() and not shown.all():
            return table.take(shown.arg_true().to_numpy().astype(np.int64))
    return table


def groups_by(name: str, tables: Sequence[Table], sides: Sequence[Side]) -> IdColumn:
    """Each row's group, by a column of the rows' own tables or of one that describes them."""
    for table in tables:
        if column := table.find(name):
            return groups_of(table, column)
    for ids, side in sides:
        if side is not None and (column := side.features.find(name)):
            side = side.latest()
            rows = ids.spread(Index(side.ids.names).find(ids.names))
            return groups_of(side.features, column, rows)
    raise InputError(f"no table has a column {name!r} to break the results down by")


def groups_of(table: Table, column: str, rows: Ints | None = None) -> IdColumn:
    """Many numbers become quartiles, rare labels become one group, and a list goes by its first."""
    cells = table.frame[column]
    if isinstance(cells.dtype, pl.List):
        table = Table(cells.list.first().to_frame(), table.name)
    labels = as_text(table, column)
    numbers, unreadable = try_numbers(table, column)
    if rows is not None:
        chosen = pl.Series(rows).replace(NOBODY, None)
        labels, numbers = labels.gather(chosen), numbers.gather(chosen)
    is_numeric = not unreadable.any()
    if is_numeric and numbers.drop_nulls().n_unique() > MOST_GROUPS:
        values = numbers.to_numpy()
        cuts = np.unique(np.nanquantile(values, [0.25, 0.5, 0.75], method="lower"))
        between = (f"over {low:g} to {high:g}" for low, high in itertools.pairwise(cuts))
        names = [f"up to {cuts[0]:g}", *between, f"over {cuts[-1]:g}", "(missing)"]
        return _used(names, np.where(np.isnan(values), len(names) - 1, cuts.searchsorted(values)))
    keys = numbers if is_numeric else labels
    frame = pl.DataFrame({"label": labels, "key": keys}).drop_nulls("label")
    counts = frame.group_by("label", "key").len().sort("len", "label", descending=[True, False])
    kept = counts.head(MOST_GROUPS).sort("key", "label")["label"].to_list()
    ids = IdColumn.of(labels)
    places = Index(kept).find(ids.names)
    codes = ids.spread(np.where(places == NOBODY, len(kept), places))
    return _used([*kept, "(other)", "(missing)"], np.where(codes == NOBODY, len(kept) + 1, codes))


def groups_of_counts(counts: Floats | Ints) -> IdColumn:
    """
    >>> groups_of_counts(np.array([0, 2, 5000])).names
    ['0', '1-2', '1000+']
    """
    spans = itertools.pairwise(COUNT_EDGES[1:])
    names = ["0", *(f"{low}-{end - 1}" for low, end in spans), f"{COUNT_EDGES[-1]}+"]
    return _used(names, np.searchsorted(COUNT_EDGES, counts, "right") - 1)


def _used(names: list[str], codes: Ints) -> IdColumn:
    return IdColumn(names, codes).take(np.arange(len(codes)))
