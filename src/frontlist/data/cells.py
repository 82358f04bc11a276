"""Reading a column's cells as text, numbers or times."""

from collections.abc import Iterable
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

import numpy as np
import polars as pl

from frontlist.data.ids import SHORT, IdColumn
from frontlist.data.numbering import number_cells
from frontlist.data.table import Table
from frontlist.errors import InputError
from frontlist.numerics.arrays import Floats

MISSING_WORDS = ["", "na", "n/a", "#n/a", "nan", "null", "none"]
TRUTH_WORDS = {"true": "1", "yes": "1", "false": "0", "no": "0"}
# Spreadsheets count days from 1900, which puts the years 2000 to 2050 within this range.
SERIAL_DAYS = 36_500, 54_800
LAST_SECOND = 1e11  # the year 5138, so anything larger counts thousandths, or smaller parts still
MONTHS = "jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"
_MONTH = rf"({'|'.join(MONTHS)})[a-z]*\.?"
NAMED_MONTH = rf"(?i)^(\d\d?\.?[ -]{_MONTH}|{_MONTH} \d\d?),?[ -]\d{{4}}"

_ISO_FORMS = [f"%Y-%m-%d{gap}%H:%M:%S%.f{zone}" for gap in "T " for zone in ("", "Z", "%#z")]
_CLOCKS = [
    " %H:%M:%S%.f%#z",
    " %H:%M:%S%.f",
    " %H:%M%#z",
    " %H:%M",
    " %I:%M:%S %p",
    " %I:%M %p",
    "",
]


def id_text(value: Any) -> str:
    """One id as text, by the same rule as `as_text`.

    >>> id_text(7), id_text(7.0), id_text("007")
    ('7', '7', '007')
    """
    if isinstance(value, str) and value:
        return str(value)
    if isinstance(value, int | np.integer) or (isinstance(value, float) and value.is_integer()):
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
    return text.replace("", None) if (text == "").any() else text


def as_ids(table: Table, column: str) -> IdColumn:
    """`as_text`, numbered. Each distinct cell is turned into text only once."""
    cells, table = table.frame[column], table.select([column])
    if len(cells) < SHORT or cells.dtype.is_nested() or cells.dtype == pl.Object:
        return IdColumn.of(as_text(table.tidied(), column))
    codes, firsts = number_cells(cells)
    ids = IdColumn.of(as_text(table.take(firsts).tidied(), column))
    return IdColumn(ids.names, codes if len(ids.names) == len(firsts) else ids.codes[codes])


def try_numbers(table: Table, column: str) -> tuple[pl.Series, pl.Series]:
    """Cells as floats, with missing ones null; and which cells are not numbers at all."""
    cells = table.frame[column]
    if cells.dtype.is_numeric() or cells.dtype in (pl.Boolean, pl.Null):
        return cells.cast(pl.Float64).fill_nan(None), pl.repeat(False, len(cells), eager=True)
    text = cells if cells.dtype == pl.String else as_text(table, column)
    numbers = text.cast(pl.Float64, strict=False)
    if numbers.null_count() > text.null_count():
        text = text.str.strip_chars().str.to_lowercase().replace(TRUTH_WORDS)
        text = text.replace(MISSING_WORDS, [None] * len(MISSING_WORDS))
        if table.decimal_comma:
            text = text.str.replace(",", ".", literal=True)
        numbers = text.cast(pl.Float64, strict=False)
    return numbers.fill_nan(None), numbers.is_null() & text.is_not_null()


def as_numbers(table: Table, column: str) -> Floats:
    """Cells as finite floats, with missing ones NaN."""
    numbers = _plain_numbers(table.frame[column])
    if numbers is None:
        cells, unreadable = try_numbers(table, column)
        table.refuse(unreadable, column, "is not a number")
        numbers = cells.to_numpy()
    table.refuse(np.isinf(numbers), column, "is not finite. Correct it or leave it empty")
    return numbers


def _plain_numbers(cells: pl.Series) -> Floats | None:
    """The quick way, if it reads every cell."""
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
                    return numbers.cast(pl.Float64).to_numpy()
    return None


def as_seconds(table: Table, column: str) -> Floats:
    """Times as seconds since 1970, with missing ones NaN. A time without a zone is in UTC."""
    cells = table.frame[column]
    if cells.dtype not in (pl.Datetime, pl.Date):
        first = replace(table, frame=cells.drop_nulls().head(SHORT).to_frame())
        if try_numbers(first, column)[1].any():
            cells = _parse_times(table, column)
        else:
            numbers = as_numbers(table, column)
            low, high = (
                np.fmin.reduce(numbers, initial=np.inf),
                np.fmax.reduce(numbers, initial=-np.inf),
            )
            if (cells.dtype == pl.String or not table.is_tidy) and SERIAL_DAYS[
                0
            ] <= low <= high <= SERIAL_DAYS[1]:
                problem = "could be a spreadsheet's count of days. Save the column as YYYY-MM-DD"
                table.refuse(~np.isnan(numbers), column, problem)
            return numbers if max(-low, high) < LAST_SECOND else _epoch_seconds(numbers)
    return (cells.dt.epoch("us") / 1e6).to_numpy()


def seconds_of(value: Any) -> float:
    """One time, by the same rules as `as_seconds`."""
    if isinstance(value, datetime):
        return value.replace(tzinfo=value.tzinfo or UTC).timestamp()
    if isinstance(value, int | float):
        return float(_epoch_seconds(np.array([value], float))[0])
    return float(as_seconds(Table(pl.DataFrame({"time": [value]}), "the event"), "time")[0])


def _epoch_seconds(numbers: Floats) -> Floats:
    thousands = np.searchsorted(LAST_SECOND * 1000.0 ** np.arange(3), np.abs(numbers))
    return numbers / 1000.0**thousands


def _parse_times(table: Table, column: str) -> pl.Series:
    text = as_text(table.select([column]).tidied(), column).str.strip_chars()
    for form in _ISO_FORMS:  # One of these reads most files at once.
        if text.drop_nulls().head(1).str.to_datetime(form, strict=False).is_not_null().all():
            times = text.str.to_datetime(
                form, time_unit="us", time_zone="UTC", strict=False, cache=False
            )
            if times.null_count() == text.null_count() and text.str.slice(4, 1).eq("-").all():
                return times
    text = (
        _with_month_numbers(text).str.replace(r"(\d)T(\d)", "$1 $2").str.replace(r" ?(Z|UTC)$", "")
    )
    text = text.str.replace(r"^(\d{1,4})[/.](\d{1,2})[/.]", "$1-$2-")
    year_first = text.str.contains(r"^\d{4}-")

    def parse(cells: pl.Series, date: str) -> pl.Series:
        times = pl.Series([None], dtype=pl.Datetime("us", "UTC")).new_from_index(0, len(cells))
        for clock in _CLOCKS:
            if times.null_count() > cells.null_count():
                tried = cells.str.to_datetime(
                    date + clock, time_unit="us", time_zone="UTC", strict=False
                )
                times = times.zip_with(times.is_not_null(), tried)
        return times

    if year_first.any():
        times = parse(text.set(~year_first.fill_null(False), None), "%Y-%m-%d")
    else:
        dated = text.set(~text.str.contains(r"^\d\d?-\d\d?-\d{4}").fill_null(False), None)
        readings = parse(dated, "%d-%m-%Y"), parse(dated, "%m-%d-%Y")
        times, other = sorted(readings, key=pl.Series.null_count)
        if times.null_count() == other.null_count():
            table.refuse(times != other, column, "could be day or month first. Write YYYY-MM-DD")
    problem = "is not a time. Write it like 2027-01-31T09:30:00Z, or as seconds since 1970"
    table.refuse(times.is_null() & text.is_not_null(), column, problem)
    return times


def _with_month_numbers(text: pl.Series) -> pl.Series:
    """`5 Jan 2027`, `05-Jan-2027` and `January 5, 2027` as `2027-1-5`."""
    if not text.str.contains(NAMED_MONTH).any():
        return text
    for number, month in enumerate(MONTHS, 1):
        name, end = rf"{month}[a-z]*\.?", r",?[ -](\d{4}),?"
        text = text.str.replace(rf"(?i)^(\d\d?)\.?[ -]{name}{end}", f"${{2}}-{number}-${{1}}")
        text = text.str.replace(rf"(?i)^{name} (\d\d?){end}", f"${{2}}-{number}-${{1}}")
    return text
