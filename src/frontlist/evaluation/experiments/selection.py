"""Which rows of a table make an experiment."""

from collections.abc import Mapping

import numpy as np

from frontlist.data.cells import as_text, id_text
from frontlist.data.ids import NOBODY, IdColumn
from frontlist.data.roles import Columns, assign_roles
from frontlist.data.table import Table, plain
from frontlist.display.numbers import counted, listed
from frontlist.errors import InputError
from frontlist.numerics.arrays import Floats

MOST_EXPERIMENTS = 20
EXPERIMENT_COLUMNS = {
    noun + ending
    for noun in ("experiment", "exp", "test", "abtest", "trial", "flag", "featureflag")
    for ending in ("", "id", "name", "key")
}
# Beside the second largest bucket, a stray one has this share; or a handful, and ten times that.
STRAY_SHARE, HANDFUL = 0.01, 5


def rows_where(table: Table, where: Mapping[str, object]) -> Table:
    for name, value in where.items():
        cells = as_text(table, table.require(name))
        if not len(rows := (cells == id_text(value)).arg_true().to_numpy().astype(np.int64)):
            found = listed([repr(each) for each in cells.drop_nulls().unique().sort().head(1000)])
            raise InputError(f"no row of {table.name} has {value!r} as {name}. There are: {found}")
        table = table.take(rows)
    return table


def experiments_in(table: Table, columns: Columns) -> tuple[dict[str, Table], list[str]]:
    """Each experiment's rows, and notes. A table of one experiment gives it no name."""
    roles = assign_roles(table, columns, roles=["bucket"])
    names = (name for name in table.frame.columns if name not in roles.values())
    for column in (name for name in names if plain(name) in EXPERIMENT_COLUMNS):
        ids = IdColumn.of(as_text(table, column))
        if len(ids.names) < 2 or "bucket" not in roles:
            continue
        pairs = (
            ids.texts()
            .alias("name")
            .to_frame()
            .with_columns(bucket=as_text(table, roles["bucket"]))
        )
        sizes = pairs.drop_nulls().unique()["name"].value_counts(name="buckets")
        # If no value has two buckets, the column only names the buckets again.
        if not (tests := sorted(name for name, buckets in sizes.rows() if buckets > 1)):
            continue
        if len(tests) > MOST_EXPERIMENTS:
            raise InputError(
                f"{table.name} holds {len(tests):,} experiments, and the limit is "
                f"{MOST_EXPERIMENTS}. Choose one with --where {column}=NAME"
            )
        parts = {n: table.take(np.flatnonzero(ids.codes == ids.names.index(n))) for n in tests}
        notes = [
            f"By its column {column}, the table holds {counted(len(tests), 'experiment')}, so each "
            f"is analysed apart. For one alone, give --where {column}={tests[0]}."
        ]
        if rest := len(table) - sum(map(len, parts.values())):
            notes.append(f"Left out, as in no experiment of two buckets: {counted(rest, 'row')}.")
        return parts, notes
    return {"": table}, []


def controls_of(
    parts: Mapping[str, Table], columns: Columns, control: str | None
) -> dict[str, str | None]:
    """`control` for the experiments that have that bucket. If none has, each will refuse it."""
    if control is None or len(parts) == 1:
        return dict.fromkeys(parts, control)
    column = assign_roles(next(iter(parts.values())), columns, roles=["bucket"])["bucket"]
    having = [name for name, part in parts.items() if control in as_text(part, column)]
    return {name: control if name in having or not having else None for name in parts}


def buckets_left_out(
    buckets: IdColumn,
    users: IdColumn,
    views: Floats,
    shares: Mapping[str, float],
    control: str | None,
) -> dict[str, int]:
    """The rows of each bucket whose share is 0, or that has none and is too small to be meant."""
    width = len(buckets.names)
    is_named = users.codes != NOBODY
    pairs = np.unique(users.codes[is_named].astype(np.int64) * width + buckets.codes[is_named])
    sizes = np.bincount(pairs % width, minlength=width)
    sizes = sizes + np.bincount(buckets.codes, views * ~is_named, width)
    second = np.sort(sizes)[-2:][0]
    is_stray = sizes <= max(STRAY_SHARE * second, min(HANDFUL, 10 * STRAY_SHARE * second))
    rows = np.bincount(buckets.codes).tolist()
    return {
        name: count
        for name, count, stray in zip(buckets.names, rows, is_stray, strict=True)
        if (shares[name] == 0 if name in shares else stray and name != control)
    }
