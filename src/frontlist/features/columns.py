"""An encoder for each kind of column. Each is plain data, so a model file can hold it as JSON."""

from typing import NamedTuple

import msgspec
import numpy as np
import polars as pl

from frontlist.data.cells import MISSING_WORDS, TRUTH_WORDS, as_numbers, as_text, try_numbers
from frontlist.data.table import Table
from frontlist.numerics.arrays import Floats, Ints

# A level seen once says nothing that the entity's own block does not.
FEWEST_ROWS = 2
MISSING = ""  # never a real level, because empty text is read as null


class Entries(NamedTuple):
    """The non-zero cells of a sparse matrix."""

    rows: Ints
    columns: Ints
    values: Floats


class Number(msgspec.Struct, frozen=True, tag="number", tag_field="kind"):
    """A standardised number, and a flag for missing values if the fit saw some."""

    name: str
    mean: float
    scale: float
    flags_missing: bool

    @property
    def width(self) -> int:
        return 1 + self.flags_missing

    def describe(self) -> str:
        return f"number, mean {self.mean:.4g}, sd {self.scale:.4g}"

    def encode(self, table: Table, column: str) -> Entries:
        # The bound keeps scores finite. No training value lies this far out.
        with np.errstate(over="ignore"):
            values = np.clip((as_numbers(table, column) - self.mean) / self.scale, -1e4, 1e4)
        missing = np.isnan(values)
        rows = np.flatnonzero(~missing | self.flags_missing)
        return Entries(rows, missing[rows].astype(np.int32), np.where(missing, 1, values)[rows])


class Category(msgspec.Struct, frozen=True, tag="category", tag_field="kind"):
    """One indicator for each level."""

    name: str
    levels: list[str]

    @property
    def width(self) -> int:
        return len(self.levels)

    def describe(self) -> str:
        return f"category, {self.width:,} levels"

    def encode(self, table: Table, column: str) -> Entries:
        rows, columns = _find_levels(_labels(table, column), self.levels)
        return Entries(rows, columns, np.ones(len(rows)))


class Tags(msgspec.Struct, frozen=True, tag="list", tag_field="kind"):
    """An indicator for each member of a list, scaled so that every list has length 1."""

    name: str
    levels: list[str]

    @property
    def width(self) -> int:
        return len(self.levels)

    def describe(self) -> str:
        return f"list, {self.width:,} values"

    def encode(self, table: Table, column: str) -> Entries:
        members = _members(table, column)
        found, columns = _find_levels(members["member"], self.levels)
        rows = members["row"].to_numpy()[found].astype(np.int64)
        return Entries(rows, columns, np.bincount(rows)[rows] ** -0.5)


class Unused(msgspec.Struct, frozen=True, tag="unused", tag_field="kind"):
    name: str
    reason: str

    def describe(self) -> str:
        return f"not used: {self.reason}"


Encoder = Number | Category | Tags


def fit_column(table: Table, name: str, categorical: bool, most_levels: int) -> Encoder | Unused:
    """Choose a column's kind from its cells, and fit that kind's encoder."""
    cells = table.frame[name]
    if isinstance(cells.dtype, pl.List | pl.Array) and cells.dtype.inner.is_float():
        return Unused(name, "vectors are not read; give each number a column")
    if not categorical and cells.dtype.is_temporal():
        return Unused(name, "dates are not read; give a number or a category")
    if _holds_lists(cells):
        levels = _frequent(_members(table, name)["member"], most_levels)
        return Tags(name, levels) if levels else Unused(name, "no value repeats")
    if not categorical and _holds_numbers(table, name):
        return _fit_number(table, name)
    labels = _labels(table, name)
    if labels.n_unique() == 1:
        return Unused(name, "constant")
    levels = _frequent(labels, most_levels)
    return Category(name, levels) if levels else Unused(name, "no value repeats")


def _fit_number(table: Table, name: str) -> Number | Unused:
    values = as_numbers(table, name)
    present = values[~np.isnan(values)]
    flags_missing = len(values) - len(present) >= FEWEST_ROWS
    if not len(present) or (present.min() == present.max() and not flags_missing):
        return Unused(name, "constant")
    unit = float(np.abs(present).max()) or 1.0  # so that squares neither overflow nor vanish
    spread = float((present / unit).std()) if present.min() < present.max() else 1.0
    return Number(name, float((present / unit).mean()) * unit, spread * unit, flags_missing)


def _holds_numbers(table: Table, name: str) -> bool:
    cells = table.frame[name]
    if cells.dtype in (pl.Categorical, pl.Enum):
        return False
    if cells.dtype == pl.String and cells.str.contains(r"^0\d").any():
        return False  # a code, such as a postcode
    numbers, unreadable = try_numbers(table, name)
    if unreadable.any() and numbers.n_unique() > 20 and unreadable.sum() < 0.01 * len(cells):
        problem = "is not a number, though nearly all the column is. Correct it, or give"
        table.refuse(unreadable, name, f"{problem} --categorical {name}")
    return not unreadable.any()


def _holds_lists(cells: pl.Series) -> bool:
    if cells.dtype == pl.String:
        return bool(cells.str.contains(r"\||^\[.*\]$").any())
    return isinstance(cells.dtype, pl.List | pl.Array)


def _labels(table: Table, column: str) -> pl.Series:
    """Labels as text, with one spelling for true, false and missing in every file format."""
    text = as_text(table, column).str.strip_chars().fill_null(MISSING)
    lower = text.str.to_lowercase()
    # "NA" and "None" are left alone: they are as often a region or an answer as a gap.
    gaps = dict.fromkeys(set(MISSING_WORDS) - {"na", "none"}, MISSING)
    truths = {word: word for word in TRUTH_WORDS}
    return lower.replace_strict(gaps | truths, default=text)


def _members(table: Table, column: str) -> pl.DataFrame:
    """A row for each distinct member of each list. As text, a list is `a|b` or `["a", "b"]`."""
    cells = table.frame[column]
    if isinstance(cells.dtype, pl.List | pl.Array):
        lists = cells.cast(pl.List(pl.String))
    else:
        text = as_text(table, column)
        bare = text.str.replace_all(r"""^\[\s*["']?|["']?\s*\]$""", "")
        bare = bare.str.replace_all(r"""["']?\s*,\s*["']?|["']\s+["']""", "|")
        lists = bare.zip_with(text.str.contains(r"^\[.*\]$").fill_null(False), text).str.split("|")
    members = lists.to_frame("member").with_row_index("row").explode("member")
    members = members.with_columns(pl.col("member").str.strip_chars())
    return members.filter(pl.col("member") != "").unique(maintain_order=True)


def _frequent(labels: pl.Series, most: int) -> list[str]:
    counts = labels.alias("level").value_counts(name="rows").filter(pl.col("rows") >= FEWEST_ROWS)
    return counts.sort(["rows", "level"], descending=[True, False])["level"].head(most).to_list()


def _find_levels(labels: pl.Series, levels: list[str]) -> tuple[Ints, Ints]:
    """Which labels are levels, and which level each of those is."""
    codes = labels.cast(pl.Enum(levels), strict=False).to_physical().cast(pl.Int32)
    return codes.is_not_null().arg_true().to_numpy(), codes.drop_nulls().to_numpy()
