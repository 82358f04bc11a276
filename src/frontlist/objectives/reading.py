"""Scores from a table with a row for each user and candidate."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from frontlist.data.cells import as_numbers, as_text
from frontlist.data.entities import EntityTable
from frontlist.data.events import LARGEST
from frontlist.data.files import Source, load_table
from frontlist.data.ids import NOBODY, IdColumn, Index
from frontlist.data.roles import Columns, assign_roles, missing_role
from frontlist.data.table import Table
from frontlist.errors import InputError
from frontlist.numerics.arrays import Floats, Ints, group_by
from frontlist.objectives.goal import CLICKS, VIEWS
from frontlist.objectives.scores import Scores, groups_of

GROUP = "group"


def read_scores(
    source: Source,
    objectives: Sequence[str],
    *,
    items: Source = None,
    group: str | None = None,
    missing: float | None = None,
    columns: Columns | None = None,
) -> Scores:
    """Read `user`, `item`, and a column of expected values per view for each objective.

    Args:
        items: A table that has the `group` column, if the scores do not.
        group: The column of each item's group, or groups as `a|b`. By default it is `group`.
        missing: What an empty value stands for. Without it, one is refused.
        columns: As for `frontlist.read`. The `weight` role is a user's traffic.
    """
    table = load_table(source, "the scores")
    if not len(table):
        raise InputError(f"{table.name} has no rows")
    found = {name: column for name in objectives if (column := objective_column(table, name))}
    roles = assign_roles(table, columns or {}, found.values(), ["user", "item", "weight"])
    if "item" not in roles:
        raise missing_role(table, "item")
    offered = _ids(table, roles["item"])
    everyone = IdColumn([], np.zeros(len(table), np.int32))
    users = _ids(table, roles["user"]) if "user" in roles else everyone
    values = np.array([_values(table, column, missing) for column in found.values()])

    rows = _distinct_rows(table, roles["item"], users, offered, values)
    order, starts = group_by(users.codes[rows], max(len(users.names), 1))
    rows = rows[order]
    traffic: Floats = np.ones(len(starts) - 1)
    if weight := roles.get("weight") or table.find("traffic"):
        traffic = _traffic(table, weight, users.codes, rows[starts[:-1]])
    labels = read_groups(group, table, offered, items, roles["item"])
    return Scores(
        list(found), values.take(rows, axis=1), offered.codes[rows], starts, traffic,
        offered.names, users.names or [None], groups_of(labels, offered.names),
    )  # fmt: skip


def objective_column(table: Table, name: str) -> str | None:
    """`clicks` may go by any name of a response, and `views` needs no column."""
    if (column := table.find(name)) or name == VIEWS:
        return column
    if name == CLICKS and (column := assign_roles(table, {}, roles=["response"]).get("response")):
        return column
    if name == CLICKS:
        raise InputError(
            f"{table.name} has no column 'clicks' among {table.listing()}. Floors are shares of "
            "what the plan that maximises clicks gets: name another column with --baseline"
        )
    return table.require(name)


def read_groups(
    name: str | None, table: Table, ids: IdColumn, items: Source, id_column: str
) -> Mapping[str, Sequence[str]]:
    """Each item's groups, from rows of `table` whose items are `ids`, or else from `items`."""
    if items is not None and not table.find(name or GROUP):
        listed = load_table(items, "the items table", role="item")
        side = EntityTable.from_table(listed, "item", id_column)
        table, ids = side.latest().features, side.latest().ids
    if not (column := table.require(name) if name else table.find(GROUP)):
        return {}
    if isinstance((cells := table.frame[column]).dtype, pl.List):
        text = cells.cast(pl.List(pl.String)).list.join("|")
    else:
        text = as_text(table, column)
    labels = IdColumn.of(text)
    given = np.flatnonzero(labels.codes != NOBODY)
    of_item = np.full(len(ids.names), NOBODY)
    of_item[ids.codes[given[::-1]]] = labels.codes[given[::-1]]
    differs = (labels.codes != NOBODY) & (labels.codes != of_item[ids.codes])
    table.refuse(differs, column, "is not the group that this item has in an earlier row")
    pairs = zip(ids.names, of_item.tolist(), strict=True)
    return {item: [labels.names[code]] for item, code in pairs if code != NOBODY}


def labels_for(ids: IdColumn, table: EntityTable | None, column: str) -> IdColumn | None:
    """Each row's cell of the table that describes its id, if that has such a column."""
    if table is None or not (found := table.features.find(column)):
        return None
    table = table.latest()
    labels = IdColumn.of(as_text(table.features, found))
    rows = ids.spread(Index(table.ids.names).find(ids.names))
    return IdColumn(labels.names, np.append(labels.codes, np.int32(NOBODY))[rows])


def _ids(table: Table, column: str) -> IdColumn:
    ids = IdColumn.of(as_text(table, column))
    table.refuse(ids.codes == NOBODY, column, "is not an id")
    return ids


def _values(table: Table, column: str, missing: float | None) -> Floats:
    values = as_numbers(table, column)
    if missing is not None:
        values = np.where(np.isnan(values), missing, values)
    mend = "Fill it in, remove the row, or give --missing 0"
    table.refuse(~(np.abs(values) < LARGEST), column, f"is not an expected value. {mend}")
    return values


def _distinct_rows(
    table: Table, column: str, users: IdColumn, items: IdColumn, values: Floats
) -> Ints:
    """A row that is simply there twice says nothing new."""
    pairs = pl.Series("pair", users.codes.astype(np.int64) * len(items.names) + items.codes)
    if pairs.n_unique() == len(pairs):
        return np.arange(len(pairs))
    is_first, whole = pairs.is_first_distinct(), pl.DataFrame(values.T).with_columns(pairs)
    problem = "has other values for the same user in an earlier row"
    if not users.names:
        problem = "is there twice. Name the users' column with --column user=NAME"
    table.refuse(~is_first & whole.to_struct().is_first_distinct(), column, problem)
    return is_first.arg_true().to_numpy()


def _traffic(table: Table, column: str, users: Ints, first_rows: Ints) -> Floats:
    weights = as_numbers(table, column)
    table.refuse(~((weights >= 0) & (weights < LARGEST)), column, "is not traffic of 0 or more")
    traffic = weights[first_rows]
    table.refuse(weights != traffic[users], column, "is not this user's traffic in an earlier row")
    if not traffic.any():
        raise InputError(f"the {column!r} column of {table.name} is 0 in every row")
    return traffic
