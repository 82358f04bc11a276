"""A table of users, items or contexts."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from frontlist.data.cells import as_ids
from frontlist.data.id_types import TEXT, type_of_column
from frontlist.data.ids import NOBODY, IdColumn
from frontlist.data.roles import SPELLINGS, assign_roles, missing_role
from frontlist.data.table import Table, plain
from frontlist.data.times import as_seconds, holds_dates
from frontlist.numerics.arrays import Floats, Ints

_TIMES = ("starts", "ends", "valid_from")
# An item's date of publication is its start, unless it has one. It stays a feature as well.
_PUBLISHED = [
    *(
        stem + ending
        for stem in ("published", "publish", "pub", "publication", "firstpublished")
        for ending in ("", "at", "on", "date", "time", "datetime", "timestamp", "ts")
    ),
    *("datepublished", "webpublicationdate", "postdate", "postedat", "creationtimestamp"),
    *("createdat", "createdatts"),
]
# Totals of clicks or views would leak the response into the features.
_NOT_FEATURES = {*map(plain, _TIMES), *SPELLINGS["response"], *SPELLINGS["views"]}


@dataclass(frozen=True)
class EntityTable:
    """One row for each entity, or for each of its versions if there is a `valid_from` column."""

    ids: IdColumn
    features: Table
    starts: Floats
    ends: Floats
    valid_from: Floats
    ignored: list[str]
    id_type: str = TEXT

    @classmethod
    def from_table(
        cls, table: Table, role: str, id_column: str | None = None, ignore: Collection[str] = ()
    ) -> "EntityTable":
        """`id_column` is what the log calls the role, which is the first guess here too."""
        column = table.find(id_column or role) or table.find(role)
        if column is None:
            column = assign_roles(table, {}, roles=[role]).get(role)
            if column is None or plain(column) not in SPELLINGS[role]:
                column = table.find("id") or column
        if column is None:
            raise missing_role(table, role, f"--{role}-names")
        ids = as_ids(table, column)
        table.refuse(ids.codes == NOBODY, column, "is not an id")

        columns = {name: table.find(name) for name in _TIMES}
        if role == "item" and not columns["starts"]:
            columns["starts"] = _published(table, ignore)

        def times(name: str, default: float) -> Floats:
            found = columns[name]
            seconds = as_seconds(table, found) if found else np.full(len(table), np.nan)
            return np.where(np.isnan(seconds), default, seconds)

        valid_from = times("valid_from", -np.inf)
        if len(ids.names) < len(table):
            versions = pl.DataFrame({"id": ids.codes, "from": valid_from}).to_struct()
            # A row that is simply there twice says nothing new.
            conflicts = ~versions.is_first_distinct() & table.frame.to_struct().is_first_distinct()
            table.refuse(conflicts, column, "has an earlier row. Remove one, or add valid_from")
        skipped = _NOT_FEATURES | {plain(each) for name in ignore for each in table.below(name)}
        others = [name for name in table.frame.columns if name != column]
        features = table.select(name for name in others if plain(name) not in skipped)
        used = {*features.frame.columns, *columns.values()}
        ignored = [name for name in others if name not in used]
        return cls(
            ids,
            features,
            times("starts", -np.inf),
            times("ends", np.inf),
            valid_from,
            ignored,
            type_of_column(table, column),
        )

    def rows_as_of(self, codes: Ints, times: Floats) -> Ints:
        """The row in force for each entity at a time, or `NOBODY` if there was none yet."""
        versions = pl.DataFrame({"id": self.ids.codes, "at": self.valid_from}).with_row_index("row")
        wanted = pl.DataFrame({"id": codes, "at": times}).with_row_index("place")
        found = wanted.sort("at").join_asof(
            versions.sort("at"), on="at", by="id", check_sortedness=False
        )
        return found.sort("place")["row"].cast(pl.Int32).fill_null(NOBODY).to_numpy()

    def latest(self) -> "EntityTable":
        """The newest row of each entity, in the order of `ids.names`."""
        count = len(self.ids.names)
        if count == len(self.ids.codes):
            return self
        return self.take(self.rows_as_of(np.arange(count, dtype=np.int32), np.full(count, np.inf)))

    def take(self, rows: Ints) -> "EntityTable":
        return replace(
            self,
            ids=self.ids.take(rows),
            features=self.features.take(rows),
            starts=self.starts[rows],
            ends=self.ends[rows],
            valid_from=self.valid_from[rows],
        )


def _published(table: Table, ignore: Collection[str]) -> str | None:
    """A `published` that holds a year, or yes and no, is only a feature."""
    names = {plain(name): name for name in table.frame.columns}
    found = (names[each] for each in _PUBLISHED if each in names.keys() - set(map(plain, ignore)))
    return next((name for name in found if holds_dates(table, name)), None)
