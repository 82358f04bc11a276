"""Categories, lists and hierarchies."""

import numpy as np
import polars as pl

from frontlist.data.cells import MISSING_WORDS, TRUTH_WORDS, as_text
from frontlist.data.encodings import Encoding
from frontlist.data.ids import SHORT
from frontlist.data.table import Table
from frontlist.features.entries import Bag, Entries, Unused
from frontlist.numerics.arrays import Ints

MISSING = ""  # never a real level, because empty text is read as null
BRACKETED = r"^\[[\s\S]*\]$"
_LISTS = pl.List(pl.String)


class Category(Bag, frozen=True, tag="category"):
    """One indicator for each level."""

    @classmethod
    def fit(cls, table: Table, name: str, encoding: Encoding) -> "Category | Unused":
        labels = labels_of(table, name)
        if labels.n_unique() == 1:
            return Unused(name, "constant")
        levels = _frequent(labels, encoding)
        return cls(name, levels) if levels else Unused(name, "no value repeats")

    def describe(self) -> str:
        return f"category, {self.width:,} levels"

    def count(self, table: Table, column: str) -> Entries:
        rows, columns = _find_levels(labels_of(table, column), self.levels)
        return Entries(rows, columns, np.ones(len(rows)))

    def encode(self, table: Table, column: str) -> Entries:
        return self.count(table, column)


class Tags(Bag, frozen=True, tag="list"):
    """An indicator for each member of a list."""

    @classmethod
    def fit(cls, table: Table, name: str, encoding: Encoding) -> "Tags | Unused":
        levels = _frequent(_members(lists_of(table, name))["member"], encoding)
        return cls(name, levels) if levels else Unused(name, "no value repeats")

    def describe(self) -> str:
        return f"list, {self.width:,} values"

    def count(self, table: Table, column: str) -> Entries:
        lists = lists_of(table, column)
        if len(lists) < SHORT:
            cells = (filter(None, cell or ()) for cell in lists.to_list())
            return self.tally(set(map(str.strip, members)) for members in cells)
        return _indicators(_members(lists), self.levels)


class Hierarchy(Bag, frozen=True, tag="hierarchy"):
    """An indicator for each node on a path, so that a new leaf still has its ancestors."""

    separator: str

    @classmethod
    def fit(cls, table: Table, name: str, encoding: Encoding) -> "Hierarchy | Unused":
        has_arrows = as_text(table, name).str.contains(">", literal=True).any()
        separator = encoding.separator or (">" if has_arrows else "/")
        levels = _frequent(_ancestors(table, name, separator)["member"], encoding)
        return cls(name, levels, separator) if levels else Unused(name, "no value repeats")

    def describe(self) -> str:
        return f"hierarchy split at {self.separator!r}, {self.width:,} nodes"

    def count(self, table: Table, column: str) -> Entries:
        return _indicators(_ancestors(table, column, self.separator), self.levels)


def labels_of(table: Table, column: str) -> pl.Series:
    """Labels as text, with one spelling for true, false and missing in every file format."""
    text = _composed(as_text(table, column)).str.strip_chars().fill_null(MISSING)
    lower = text.str.to_lowercase()
    # "NA" and "None" are left alone: they are as often a region or an answer as a gap.
    gaps = dict.fromkeys(set(MISSING_WORDS) - {"na", "none"}, MISSING)
    truths = {word: word for word in TRUTH_WORDS}
    return lower.replace_strict(gaps | truths, default=text)


def lists_of(table: Table, column: str) -> pl.Series:
    """Cells as lists of text. Written out, a list is `a|b` or `["a", "b"]`."""
    cells = table.frame[column]
    if isinstance(cells.dtype, pl.List | pl.Array):
        if cells.dtype.inner.is_nested():
            table.refuse(cells.is_not_null(), column, "is a list within a list")
            return pl.Series(column, [None] * len(cells), _LISTS)
        return cells if cells.dtype == _LISTS else cells.cast(_LISTS)
    text = _composed(as_text(table, column))
    bare = text.str.replace_all(r"""^\[\s*["']?|["']?\s*\]$""", "")
    bare = bare.str.replace_all(r"""["']?\s*,\s*["']?|["']\s+["']""", "|")
    return bare.zip_with(text.str.contains(BRACKETED).fill_null(False), text).str.split("|")


def _composed(text: pl.Series) -> pl.Series:
    """macOS writes `é` as two characters, and spreadsheets write spaces that do not break."""
    return text.str.normalize("NFC").str.replace_all("\u00a0", " ", literal=True)


def _members(lists: pl.Series, distinct: bool = True) -> pl.DataFrame:
    members = lists.to_frame("member").with_row_index("row").explode("member")
    members = members.with_columns(pl.col("member").str.strip_chars())
    members = members.filter(pl.col("member") != "")
    return members.unique(maintain_order=True) if distinct else members


def _ancestors(table: Table, column: str, separator: str) -> pl.DataFrame:
    steps = _members(labels_of(table, column).str.split(separator), distinct=False)
    paths = steps.with_columns(
        depth=pl.int_range(1, pl.len() + 1).over("row"), path=pl.col("member").implode().over("row")
    )
    return paths.select("row", member=pl.col("path").list.head("depth").list.join(separator))


def _indicators(members: pl.DataFrame, levels: list[str]) -> Entries:
    found, columns = _find_levels(members["member"], levels)
    return Entries(members["row"].to_numpy()[found].astype(np.int64), columns, np.ones(len(found)))


def _frequent(labels: pl.Series, encoding: Encoding) -> list[str]:
    counts = labels.alias("level").value_counts(name="rows")
    counts = counts.filter(pl.col("rows") >= encoding.min_rows)
    ranked = counts.sort(["rows", "level"], descending=[True, False])
    return ranked["level"].head(encoding.most).to_list()


def _find_levels(labels: pl.Series, levels: list[str]) -> tuple[Ints, Ints]:
    """Which labels are levels, and which level each of those is."""
    codes = labels.cast(pl.Enum(levels), strict=False).to_physical().cast(pl.Int32)
    return codes.is_not_null().arg_true().to_numpy(), codes.drop_nulls().to_numpy()
