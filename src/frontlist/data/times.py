"""Reading a column's cells as times."""

from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

import numpy as np
import polars as pl

from frontlist.data.cells import as_numbers, as_text, try_numbers
from frontlist.data.ids import SHORT
from frontlist.data.table import Table
from frontlist.numerics.arrays import Floats

# Spreadsheets count days from 1900, which puts the years 2000 to 2050 within this range.
SERIAL_DAYS = 36_500, 54_800
LAST_SECOND = 1e11  # the year 5138, so anything larger counts thousandths, or smaller parts still
MONTHS = "jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"
_MONTH = rf"({'|'.join(MONTHS)})[a-z]*\.?"
NAMED_MONTH = rf"(?i)^(\d\d?\.?[ -]{_MONTH}|{_MONTH} \d\d?),?[ -]\d{{4}}"

_ISO_FORMS = [
    f"%Y-%m-%d{gap}%H:%M:%S{fraction}{zone}"
    for fraction in ("", "%.3f", "%.6f", "%.f")  # Polars is six times quicker at a fixed length.
    for gap in "T "
    for zone in ("", "Z", "%#z")
]
_CLOCKS = [
    " %H:%M:%S%.f%#z",
    " %H:%M:%S%.f",
    " %H:%M%#z",
    " %H:%M",
    " %I:%M:%S %p",
    " %I:%M %p",
    "",
]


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
    text = as_text(table, column)
    for form in _ISO_FORMS if len(text) >= SHORT else ():  # One reads most long files at once.
        if text.drop_nulls().head(SHORT).str.to_datetime(form, strict=False).is_not_null().all():
            times = text.str.to_datetime(
                form, time_unit="us", time_zone="UTC", strict=False, cache=False
            )
            if times.null_count() == text.null_count() and (times.dt.epoch("us") > 0).all():
                return times
    text = as_text(table.select([column]).tidied(), column).str.strip_chars()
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
