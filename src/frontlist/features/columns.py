"""Choosing a column's kind from its cells."""

from typing import Any

import polars as pl

from frontlist.data.cells import try_numbers
from frontlist.data.encodings import Encoding, Kind
from frontlist.data.table import Table
from frontlist.data.times import NAMED_MONTH
from frontlist.features.entries import Unused
from frontlist.features.labels import BRACKETED, Category, Hierarchy, Tags, labels_of
from frontlist.features.numbers import Bins, Date, Number, Vector, number_lists
from frontlist.features.reduced import Reduced, Topics
from frontlist.features.text import UNSPACED, Text

Encoder = Number | Bins | Date | Vector | Category | Tags | Hierarchy | Text | Reduced | Topics

SAMPLE = 5000
_DATE = r"^(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4})([ T]\d.*)?$"
_SHEET_ERROR = r"^#(DIV/0|VALUE|REF|NAME|NUM|NULL)[!?]$"
_ENCODERS: dict[Kind, Any] = {
    "number": Number,
    "log": Number,
    "bins": Bins,
    "date": Date,
    "vector": Vector,
    "category": Category,
    "list": Tags,
    "hierarchy": Hierarchy,
    "text": Text,
}


def fit_column(table: Table, name: str, categorical: bool, encoding: Encoding) -> Encoder | Unused:
    kind = table.frame[name].dtype
    if isinstance(kind, pl.List | pl.Array) and kind.inner.is_nested():
        return Unused(name, "lists within lists")
    fitted = _ENCODERS[encoding.kind or _kind_of(table, name, categorical)].fit(
        table, name, encoding
    )
    if encoding.topics and not isinstance(fitted, Unused):
        return Topics.fit(fitted, table, encoding.topics)
    if (encoding.svd or encoding.projection) and not isinstance(fitted, Unused):
        return Reduced.fit(fitted, table, encoding)
    return fitted


def _kind_of(table: Table, name: str, categorical: bool) -> Kind:
    cells = table.frame[name]
    if isinstance(cells.dtype, pl.List | pl.Array):
        return "vector" if not categorical and _holds_vectors(table, name) else "list"
    piped = cells.dtype == pl.String and cells.str.contains(rf"\||{BRACKETED}").any()
    if name.endswith((":token_seq", ":float_seq")):  # RecBole's lists, separated by spaces
        return "text" if name.endswith(":token_seq") else "vector"
    if categorical or name.endswith(":token"):
        return "list" if piped else "category"
    if cells.dtype in (pl.Date, pl.Datetime):
        return "date"
    if not cells.dtype.is_temporal() and _holds_numbers(table, name):
        return "number"
    if cells.dtype != pl.String:
        return "category"

    labels = labels_of(_sample(table, name), name)
    labels = labels.filter(labels != "")

    def share(pattern: str) -> float:
        return int(labels.str.contains(pattern).sum()) / max(len(labels), 1)

    if share(_DATE) + share(rf"{NAMED_MONTH}(,? \d.*)?$") > 0.9:
        return "date"
    if share(BRACKETED) > 0.9 or share(r"[^\s|]\|[^\s|]") > 0.2:
        return "vector" if _holds_vectors(table, name) else "list"
    if share(r"^[^<>]+>") > 0.3 or share(r"^/?[^/:.]*[^/:.\d][^/:.]*/[^/]") > 0.6:
        return "hierarchy"
    words = labels.str.count_matches(rf"[{UNSPACED}]{{1,2}}|[^\s{UNSPACED}]+").sum()
    length, distinct = words / max(len(labels), 1), labels.n_unique() / max(len(labels), 1)
    # Names of people and brands have about two words, and mean something only when whole.
    is_prose = length >= 6 or (length >= 2.3 and distinct > 0.5) or (length > 1 and distinct > 0.95)
    if is_prose and share(r"\|") < 0.5:
        return "text"
    return "list" if piped else "category"


def _holds_numbers(table: Table, name: str) -> bool:
    cells = table.frame[name]
    if cells.dtype in (pl.Categorical, pl.Enum):
        return False
    if cells.dtype == pl.String and cells.str.contains(r"^0\d").any():
        return False  # a code, such as a postcode
    numbers, unreadable = try_numbers(table, name)
    if not unreadable.any():
        return True
    is_rare = numbers.n_unique() > 20 and unreadable.sum() < 0.01 * len(cells)
    if is_rare or cells.filter(unreadable).cast(pl.String).str.contains(_SHEET_ERROR).all():
        problem = "is not a number, though nearly all the column is. Correct it, or give"
        table.refuse(unreadable, name, f"{problem} --categorical {name}")
    return False


def _holds_vectors(table: Table, name: str) -> bool:
    """Lists of whole numbers are taken for ids."""
    lists = number_lists(_sample(table, name), name)
    lengths = lists.list.len()
    if not lengths.sum():
        return False
    numbers = lists.filter(lengths > 0).explode()
    mostly_alike = (lengths == lengths.median()).sum() > 0.5 * len(lengths)
    readable = numbers.null_count() <= 0.01 * len(numbers)
    return bool(mostly_alike and readable and (numbers % 1 != 0).any())


def _sample(table: Table, name: str) -> Table:
    rows = table.frame[name].is_not_null().arg_true().to_numpy()
    return table.select([name]).take(rows[:: len(rows) // SAMPLE + 1])
