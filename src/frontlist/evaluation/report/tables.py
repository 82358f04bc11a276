"""Tables for reading: every cell as text, and in blocks that fit a printed page."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import polars as pl

from frontlist.display import numbers
from frontlist.display.numbers import Format
from frontlist.evaluation.report.plots import Plot

FIGURE = pl.Struct({"figure": pl.String, "interval": pl.String})
# In characters. An A4 page holds this many, and longer text than WRAPPED breaks into lines.
PAGE_WIDTH, WRAPPED, PADDING = 104, 18, 2


class Column(NamedTuple):
    header: str
    cells: list[tuple[str, str]]
    """Each cell's text, and the interval that goes under it."""
    is_number: bool

    @property
    def width(self) -> int:
        longest = max((len(text) for cell in self.cells for text in cell), default=0)
        word = max(map(len, self.header.split()), default=0)
        return PADDING + max(
            min(word, WRAPPED), longest if self.is_number else min(longest, WRAPPED)
        )


@dataclass(frozen=True)
class Section:
    title: str
    text: str = ""
    table: pl.DataFrame | None = None
    """Its first column names the rows. Others hold text, numbers or `figures`."""
    plots: Sequence[Plot] = ()
    is_detail: bool = False
    """A detail is on the page, but not in the terminal."""
    keys: int = 1
    """How many columns it takes to tell the rows apart."""

    def blocks(self, width: int = PAGE_WIDTH) -> list[list[Column]]:
        """The table, cut between columns if it is too wide. Each block has the row names."""
        if self.table is None or self.table.is_empty():
            return []
        columns = list(map(_column, self.table))
        keys, rest = columns[: self.keys], columns[self.keys :]
        room = width - sum(each.width for each in keys)
        for count in range(1, len(rest) + 1):
            size = -(-len(rest) // count)
            blocks = [rest[first : first + size] for first in range(0, len(rest), size)]
            if size == 1 or all(sum(each.width for each in block) <= room for block in blocks):
                return [keys + block for block in blocks]
        return [keys]


def figures(
    values: Iterable[Any], *, is_percent: bool = False, is_signed: bool = False
) -> pl.Series:
    """A column with one number of decimals, from numbers or `(value, low, high)`. Text is kept.

    >>> figures([(0.02, 0.0191, 0.0209), 0.1], is_percent=True).to_list()[0]
    {'figure': '2.00%', 'interval': '1.91% to 2.09%'}
    """
    rows = [each if isinstance(each, tuple) else (each, None, None) for each in values]
    widths = [high - low for _, low, high in rows if low is not None and high is not None]
    if not (widths or is_percent):  # So that a small number beside large ones does not read as 0.
        widths = [row[0] for row in rows if not isinstance(row[0], str)]
    shown = Format.fitting(
        (each for row in rows for each in row if not isinstance(each, str)),
        widths,
        is_percent=is_percent,
        is_signed=is_signed,
    )
    cells = [
        {"figure": value if isinstance(value, str) else shown(value), "interval": shown.span(*ends)}
        for value, *ends in rows
    ]
    return pl.Series(cells, dtype=FIGURE)


def differences(values: Iterable[Any], of_percents: bool) -> pl.Series:
    """From each `(value, low, high)`. Percentages are in points, lest they read as lifts."""
    scale = 100 if of_percents else 1
    scaled = (row and tuple(each and scale * each for each in row) for row in values)
    return figures(scaled, is_signed=True).alias("Difference" + ", in points" * of_percents)


def bounds(table: pl.DataFrame, value: str = "value", ends: str = "") -> list[tuple[Any, ...]]:
    """Each row's value, with the columns `low` and `high` whose names start with `ends`."""
    return table.select(value, f"{ends}low", f"{ends}high").rows()


def side_by_side(
    table: pl.DataFrame,
    keys: Sequence[str],
    across: str,
    is_percent: bool = False,
    is_signed: bool = False,
) -> pl.DataFrame:
    """A long table of `value`, `low` and `high`, with a column of figures for each of `across`."""
    places = {key: n for n, key in enumerate(dict.fromkeys(table.select(keys).rows()))}
    columns: dict[str, list[Any]] = {}
    cells = figures(bounds(table), is_percent=is_percent, is_signed=is_signed)
    for key, name, cell in zip(table.select(keys).rows(), table[across], cells, strict=True):
        columns.setdefault(name, [None] * len(places))[places[key]] = cell
    # The space keeps a model or bucket from taking the place of a key with the same name.
    found = (pl.Series(name + " " * (name in keys), c, FIGURE) for name, c in columns.items())
    return table.select(keys).unique(maintain_order=True).with_columns(found)


def heading(name: str) -> str:
    """
    >>> heading("train_rows")
    'Train rows'
    """
    return name[:1].upper() + name[1:].replace("_", " ")


def cell_text(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return numbers.number(value) if isinstance(value, int | float | None) else str(value)


def _column(cells: pl.Series) -> Column:
    header = cells.name.strip()
    if cells.dtype.is_float():
        cells = figures(cells)
    if cells.dtype == FIGURE:
        pairs = [(each["figure"], each["interval"]) if each else ("", "") for each in cells]
        return Column(header, pairs, True)
    return Column(header, [(cell_text(each), "") for each in cells], cells.dtype.is_numeric())
