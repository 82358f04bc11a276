"""Reading a column's cells as text, ids or numbers."""

from collections.abc import Iterable
from typing import Any
from uuid import UUID

import numpy as np
import polars as pl

from frontlist.data.ids import SHORT, IdColumn, number_cells
from frontlist.data.table import Table
from frontlist.errors import InputError
from frontlist.numerics.arrays import Floats

MISSING_WORDS = ["", "na", "n/a", "#n/a", "nan", "null", "none", "\\n", "<na>"]
NO_USER = {"null", "NULL", "\\N", "None", "nan", "NaN", "<NA>", "undefined", "(not set)"}
EXACT_IDS = {pl.Float32: 2**24, pl.Float64: 2**53}
TRUTH_WORDS = {"true": "1", "yes": "1", "false": "0", "no": "0"}


def id_text(value: Any) -> str:
    """One id as text, by the same rule as `as_text`.

    >>> id_text(7), id_text(7.0), id_text("007")
    ('7', '7', '007')
    """
    if isinstance(value, str | UUID) and value:
        return str(value)
    is_whole = isinstance(value, float) and value.is_integer() and abs(value) < 2**53
    if is_whole or isinstance(value, int | np.integer):
        return str(int(value))
    raise InputError(f"{value!r} is not an id. Give text or a whole number")


def id_texts(values: Iterable[Any]) -> list[str]:
    if isinstance(values, str):
        raise InputError(f"expected a list of ids, not the text {values!r}")
    return [value if type(value) is str and value else id_text(value) for value in values]


def as_text(table: Table, column: str) -> pl.Series:
    """Cells as opaque text, with empty ones null. `7.0`, pandas's 7 beside a gap, is `"7"`."""
    cells = table.frame[column]
    if cells.dtype.is_nested() or cells.dtype == pl.Object:
        table.refuse(cells.is_not_null(), column, "is not a single value")
        return pl.Series(column, [None] * len(cells), pl.String)
    if cells.dtype.is_float():
        return cells.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    text = cells.cast(pl.String)
    if cells.dtype.is_decimal():
        return text.str.replace(r"\.0+$", "")
    return text.replace("", None) if (text == "").any() else text


def as_id_text(table: Table, column: str) -> pl.Series:
    """`as_text` for ids, which must have one spelling each, and all their digits."""
    cells, text = table.frame[column], as_text(table, column)
    rounded = "is an id whose last digits were rounded away. Export it as text or a whole number"
    if most := EXACT_IDS.get(cells.dtype.base_type()):  # type: ignore[arg-type]
        table.refuse(cells.fill_nan(None).abs() >= most, column, rounded)
    elif table.is_text and text.str.contains(".", literal=True).any():
        table.refuse(text.str.contains(r"^\d\.\d+[eE]\+[1-3]\d$"), column, rounded)
        return text.str.replace(r"^(-?(0|[1-9]\d*))\.0$", "$1")
    return text


def as_ids(table: Table, column: str) -> IdColumn:
    """`as_id_text`, numbered. Each distinct cell is turned into text only once."""
    cells, table = table.frame[column], table.select([column])
    if len(cells) < SHORT or cells.dtype.is_nested() or cells.dtype == pl.Object:
        return IdColumn.of(as_id_text(table.tidied(), column))
    codes, firsts = number_cells(cells)
    ids = IdColumn.of(as_id_text(table.take(firsts).tidied(), column))
    return IdColumn(ids.names, codes if len(ids.names) == len(firsts) else ids.codes[codes])


def as_users(table: Table, column: str) -> IdColumn:
    """`as_ids`, where a program's word for nothing is an anonymous visitor and not a heavy user."""
    ids = as_ids(table, column)
    if not table.frame[column].dtype.is_numeric() and not NO_USER.isdisjoint(ids.names):
        named = IdColumn.of_names([None if name in NO_USER else name for name in ids.names])
        return IdColumn(named.names, ids.spread(named.codes))
    return ids


def try_numbers(table: Table, column: str) -> tuple[pl.Series, pl.Series]:
    """Cells as floats, with missing ones null; and which cells are not numbers at all."""
    cells = table.frame[column]
    if cells.dtype.is_numeric() or cells.dtype in (pl.Boolean, pl.Null):
        return cells.cast(pl.Float64).fill_nan(None), pl.repeat(False, len(cells), eager=True)
    text = cells if cells.dtype == pl.String else as_text(table, column)
    numbers = text.cast(pl.Float64, strict=False)
    if numbers.null_count() == text.null_count():
        return numbers.fill_nan(None), pl.repeat(False, len(cells), eager=True)
    codes, firsts = number_cells(text) if len(text) >= SHORT else (np.arange(len(text)),) * 2
    readings = _read_spellings(text.gather(firsts), table.separator)[codes]
    numbers, other = sorted(readings["comma", "point"], key=pl.Series.null_count)
    if table.separator != ";" and numbers.null_count() == other.null_count():
        problem = "could have a decimal comma or a comma for thousands. Write it with neither"
        table.refuse(numbers != other, column, problem)
    return numbers.fill_nan(None), numbers.is_null() & readings["given"]


def _read_spellings(cells: pl.Series, separator: str) -> pl.DataFrame:
    """Numbers as people write them, read with a decimal `point` and with a decimal `comma`."""
    text = pl.col("text")
    plain = (
        text.str.normalize("NFKC")
        .str.strip_chars()
        .str.to_lowercase()
        .replace(TRUTH_WORDS | dict.fromkeys(MISSING_WORDS))
        .str.replace("−", "-", literal=True)
        .str.replace(r"^(-?)\p{Sc} ?(.*\d)$|^(.*\d) ?\p{Sc}$", "${1}${2}${3}")
        .str.replace(r"^\((\d[\d.]*|\d[\d.,]*[.,]\d\d)\)$|^(\d[\d.,]*)-$", "-${1}${2}")
    )

    def read(marks: str, decimal: str) -> pl.Expr:
        bare = text.str.replace(" ?%$", "e-2")
        is_grouped = bare.str.contains(
            rf"^-?[1-9]\d?\d?([{marks}]\d{{3}})+([{decimal}]\d+)?(e-2)?$"
        )
        bare = pl.when(is_grouped).then(bare.str.replace_all(f"[{marks}]", "")).otherwise(bare)
        return bare.str.replace(decimal, ".", literal=True).cast(pl.Float64, strict=False)

    point = read(", '", ".")
    comma = point if separator == "," else read(". '", ",")
    return (
        cells.to_frame("text")
        .select(plain)
        .select(point=point, comma=comma, given=text.is_not_null())
    )


def as_numbers(table: Table, column: str) -> Floats:
    """Cells as finite floats, with missing ones NaN."""
    numbers = _plain_numbers(table.frame[column])
    if numbers is None:
        cells, unreadable = try_numbers(table, column)
        table.refuse(unreadable, column, "is not a number")
        numbers = cells.to_numpy()
    if not table.frame[column].dtype.is_integer():
        table.refuse(np.isinf(numbers), column, "is not finite. Correct it or leave it empty")
    return numbers


def _plain_numbers(cells: pl.Series) -> Floats | None:
    """The quick way, if it reads every cell."""
    if cells.dtype in (pl.Int64, pl.Float64) and cells.n_chunks() > 1:  # one copy, and not two
        return np.concatenate([each.to_numpy() for each in cells.get_chunks()], dtype=np.float64)
    if cells.dtype.is_numeric():
        return cells.cast(pl.Float64).to_numpy()
    if cells.dtype == pl.String:
        for kind in pl.Int64, pl.Float64:
            if (
                cells.head(100).cast(kind, strict=False).null_count()
                == cells.head(100).null_count()
            ):
                numbers = cells.cast(kind, strict=False)
                if numbers.null_count() == cells.null_count():
                    return _plain_numbers(numbers)
    return None
