"""From the grid of cells in a text file or a sheet to a table with a header."""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from frontlist.data.spellings import SPELLINGS, role_of
from frontlist.data.table import Table, plain, tidy
from frontlist.errors import InputError

MOST_TITLE_ROWS = 100
_TOTAL = re.compile(r"\s*(Grand [Tt]otal|Total|TOTAL)s?(:.*)?\s*")


class Header(NamedTuple):
    """What is known about a file's columns beforehand."""

    names: Sequence[str] | None = None
    """Those of a file that has no header."""
    role: str | None = None
    """Whose table it is. If its first row starts with a number, that is an id and not a name."""
    numbers: Collection[str] = ()
    """The `plain` names of columns that are only ever read as numbers."""
    is_certain: bool = False
    """Whether there must be a header, whatever the first row looks like."""

    def find(self, grid: pl.DataFrame, source: str) -> tuple[int, Sequence[str | None]]:
        """The first row of data, and the names of the columns."""
        top = tidy(grid.head(MOST_TITLE_ROWS))
        filled = top.select(pl.all().is_not_null()).to_numpy()
        if not filled.any():
            raise InputError(f"{source} is empty")
        # A spreadsheet pads its title with separators, so a title is a row with only one cell.
        wide = filled.sum(axis=1) > 1
        has_index = filled[0].tolist() == [False, True]
        row = 0 if has_index else int((wide if wide.any() else filled.any(axis=1)).argmax())
        own = [cell for cell in top.row(row) if cell]
        ids = {"id", *SPELLINGS.get(self.role or "", ()), plain((self.names or ["id"])[0])}
        has_id = any(plain(cell) in ids for cell in own)
        if self.names is not None and not (self.role and has_id):
            if len(self.names) != grid.width:
                counts = f"{grid.width} columns, but {len(self.names)} names were given"
                raise InputError(f"{source} has {counts}")
            alike = sum(map(_mean_the_same, top.row(row), self.names))
            return (row + 1 if alike >= min(2, grid.width) else 0), self.names
        if self.role and not self.is_certain and (top[row, 0] or "").isdigit():
            return 0, [self.role, *(f"{self.role}_{n}" for n in range(2, grid.width + 1))]
        return row + 1, top.row(row)


def _mean_the_same(cell: str | None, name: str) -> bool:
    """If so, the names were given to replace a header, which must not become a row."""
    return cell is not None and (role_of(cell) or plain(cell)) == (role_of(name) or plain(name))


def named(rows: pl.DataFrame, names: Sequence[str | None], source: str) -> Table:
    """The rows that are not blank. Cells are left untidy, as most of a log's repeat."""
    # A column without a name is a data frame's index, or a separator at the end of each line.
    kept = {column: name for column, name in zip(rows.columns, names, strict=True) if name}
    if len(set(kept.values())) < len(kept):
        raise InputError(
            f"{source} repeats a name in its header {tuple(names)}. "
            "If it has no header, give --names"
        )
    table = Table(pl.DataFrame([rows[column].alias(name) for column, name in kept.items()]), source)
    blank = np.arange(0)
    last = rows[:, -1]
    doubtful = last.is_null() | (last < "!" if last.dtype == pl.String else False)
    if doubtful.any():
        blank = doubtful.arg_true().to_numpy()
        for columns in rows[:, :1], rows:  # The first column rules most out, at little cost.
            is_blank = tidy(columns[blank]).select(pl.all_horizontal(pl.all().is_null()))
            blank = blank[is_blank.to_series().to_numpy()]
    if len(blank):
        table = table.take(np.delete(np.arange(len(rows)), blank))
    if len(table) and kept and table.frame[-1, 0] == "```":  # It was pasted from a chat or a wiki.
        table = table.take(np.arange(len(table) - 1))
    if len(table) > 1 and kept and _TOTAL.fullmatch(str(table.frame[-1, 0])):
        table.fail(len(table) - 1, table.frame.columns[0], "starts a row of totals. Remove it")
    return table
