"""Reading a column's cells as times."""

import warnings
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

import numpy as np
import polars as pl

from frontlist.data.cells import as_numbers, as_text, try_numbers
from frontlist.data.ids import SHORT
from frontlist.data.table import Table
from frontlist.errors import InputError, InputWarning
from frontlist.numerics.arrays import Floats

# Spreadsheets count days from 1900, which puts the years 2000 to 2050 within this range.
SERIAL_DAYS = 36_500, 54_800
LAST_SECOND = 1e11  # the year 5138, so anything larger counts thousandths, or smaller parts still
YEAR_1990 = 631_152_000
HOUR, DAY = 3600.0, 86_400.0
FEWEST_FOR_STRAYS, STRAY_SHARE, FUTURE_SHARE = 10, 0.02, 0.1
# Dates written as one number, to the day, hour, minute or second. As times since 1970, all are far
# off.
COMPACT_DIGITS = 8, 10, 12, 14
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
            if (table.is_text or cells.dtype == pl.String) and (
                SERIAL_DAYS[0] <= low <= high <= SERIAL_DAYS[1]
            ):
                problem = "could be a spreadsheet's count of days. Save the column as YYYY-MM-DD"
                table.refuse(~np.isnan(numbers), column, problem)
            seconds = numbers if max(-low, high) < LAST_SECOND else _epoch_seconds(numbers)
            return _with_compact_dates(table, column, numbers, seconds, low, high)
    return _in_seconds(cells)


def _in_seconds(times: pl.Series) -> Floats:
    return (times.dt.epoch("us") / 1e6).to_numpy()


def _with_compact_dates(
    table: Table, column: str, numbers: Floats, seconds: Floats, low: float, high: float
) -> Floats:
    """Where nearly all the numbers of a length are dates like 20301231, all of them are."""
    for digits in COMPACT_DIGITS:
        unit = 10.0 ** (digits - 4)
        first = 1900 if digits == 8 else 2000
        if high < first * unit or low >= 10_000 * unit or (digits == 10 and low < first * unit):
            continue
        sample = numbers[:: len(numbers) // SHORT + 1]
        if len(sample) < len(numbers) and not _are_compact(sample, digits, first):
            continue
        if _are_compact(numbers, digits, first):
            rows = (numbers >= 1000 * unit) & (numbers < 10_000 * unit)
            seconds = np.where(rows, _compact(np.where(rows, numbers, np.nan)), seconds)
            table.refuse(rows & np.isnan(seconds), column, "is not a date, as the others are")
    return seconds


def _are_compact(numbers: Floats, digits: int, first_year: int) -> bool:
    years = numbers / 10.0 ** (digits - 4)
    alike = (years >= 1000) & (years < 10_000)
    likely = ((years >= first_year) & (years < 2101)) | (years >= 9999)
    if not likely.any() or likely.sum() < 0.8 * alike.sum():
        return False
    return bool(np.isfinite(_compact(numbers[likely])).sum() >= 0.6 * alike.sum())


def _compact(numbers: Floats) -> Floats:
    whole = pl.Series(np.where(numbers % 1 == 0, numbers, np.nan), nan_to_null=True)
    text = whole.cast(pl.Int64).cast(pl.String).str.pad_end(14, "0")
    return _in_seconds(text.str.to_datetime("%Y%m%d%H%M%S", time_unit="us", strict=False))


def holds_dates(table: Table, column: str) -> bool:
    """Whether a column's first cells are times of the calendar, and not years, flags or lengths."""
    cells = table.frame[column].drop_nulls().head(SHORT)
    try:
        seconds = as_seconds(replace(table, frame=cells.to_frame()).tidied(), column)
    except InputError:  # A fault in a column of dates is for its reader to name.
        dated = rf"^\d{{1,4}}[-/.]\d\d?[-/.]\d|^[345]\d{{4}}(\.|$)|{NAMED_MONTH}"
        return cells.dtype == pl.String and cells.str.contains(dated).sum() > len(cells) / 2
    return bool((seconds > YEAR_1990).any())


def date_text(seconds: float) -> str:
    """
    >>> date_text(1.7e9)
    '2023-11-14 22:13:20'
    """
    return str(np.datetime64(int(seconds), "s")).replace("T", " ")


def without_strays(times: Floats, now: float, source: str) -> Floats:
    """A few times far ahead of all the others become the latest of the others.

    Models forget up to the latest time that they have seen, so one such row would erase the rest.
    """
    if len(times) < FEWEST_FOR_STRAYS:
        return times
    sample = np.sort(times[:: len(times) // 2000 + 1])
    usual = sample[int((len(sample) - 1) * (1 - STRAY_SHARE))]
    is_current = sample[int((len(sample) - 1) * (1 - FUTURE_SHARE))] <= now
    usual = min(usual, sample[sample.searchsorted(now, "right") - 1]) if is_current else usual
    if times.max() - usual <= DAY:
        return times
    tail = np.append(usual, np.sort(times[times > usual]))
    gaps, span = np.diff(tail), tail[:-1] - sample[len(sample) // 100]
    is_stray = (gaps > np.maximum(2 * DAY, span / 2)) & (len(times) >= 1 / STRAY_SHARE)
    is_stray &= np.arange(len(gaps), 0, -1) <= STRAY_SHARE * len(times)
    is_stray |= is_current & (gaps > np.maximum(DAY, span / 50)) & (tail[1:] > now + DAY)
    return capped(times, tail[is_stray.argmax()], source) if is_stray.any() else times


def capped(times: Floats, latest: float, source: str) -> Floats:
    message = (
        f"{(times > latest).sum():,} of the times in {source} are far ahead, up to "
        f"{date_text(times.max())}. They count as {date_text(latest)}"
    )
    warnings.warn(message, InputWarning, stacklevel=4)
    return np.minimum(times, latest)


def seconds_of(value: Any) -> float:
    """One time, by the same rules as `as_seconds`."""
    if isinstance(value, datetime):
        return value.replace(tzinfo=value.tzinfo or UTC).timestamp()
    if isinstance(value, float) or (isinstance(value, int) and not _may_be_date(value)):
        return float(_epoch_seconds(np.array([value], float))[0])
    return float(as_seconds(Table(pl.DataFrame({"time": [value]}), "the event"), "time")[0])


def _may_be_date(number: int) -> bool:
    return len(digits := str(number)) in (8, 12, 14) and digits[:2] in ("19", "20", "21", "99")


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
    text = text.str.replace(r"^(\d{4})(\d\d)(\d\d)($|[T ])", "${1}-${2}-${3}${4}")
    text = text.str.replace(r"([T ]\d\d)(\d\d)(\d\d)", "${1}:${2}:${3}")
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
