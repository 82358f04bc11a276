"""Reading and writing table files."""

import gzip
import os
import tempfile
import uuid
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from frontlist.data.table import Table
from frontlist.errors import InputError

Source = Any
"""A path, a Polars, pandas or Arrow table, a list of rows, or a mapping of columns."""

PARQUET_ENDINGS = (".parquet", ".pq")
SNIFFED_BYTES = 64_000
MOST_TITLE_ROWS = 100
# A spreadsheet would run text that starts like this. A leading apostrophe keeps it text.
FORMULA = r"'*[=+\-@\t\r]"


def load_table(source: Source, what: str, names: Sequence[str] | None = None) -> Table:
    """`what` names a table that is not a file. `names` are the columns of a file with no header."""
    if isinstance(source, Table):
        return source
    if isinstance(source, str | os.PathLike):
        return _read_file(Path(source), names)
    try:
        return Table(_to_frame(source), what)
    except (TypeError, ValueError, OverflowError, pl.exceptions.PolarsError) as error:
        raise InputError(f"{what} cannot be read as a table: {_first_line(error)}") from error


def _to_frame(source: Source) -> pl.DataFrame:
    if isinstance(source, pl.LazyFrame):
        return source.collect()
    if isinstance(source, pl.DataFrame):
        return source
    if isinstance(source, list | tuple):
        if not all(isinstance(row, Mapping) for row in source):
            raise TypeError("each row must map column names to values")
        names = dict.fromkeys(name for row in source for name in row)
        return pl.DataFrame([_to_column(name, [row.get(name) for row in source]) for name in names])
    return pl.DataFrame(source, strict=False)


def _to_column(name: str, values: list[Any]) -> pl.Series:
    # Left alone, Polars would turn the single values of a column of lists into nulls.
    if any(isinstance(value, list | tuple) for value in values):
        values = [v if v is None or isinstance(v, list | tuple) else [v] for v in values]
        lists = [None if value is None else [str(each) for each in value] for value in values]
        return pl.Series(name, lists, pl.List(pl.String))
    if any(isinstance(value, Mapping) for value in values):
        raise TypeError(f"{name!r} holds an object; give a number, text or a list")
    return pl.Series(name, values, strict=False)


def _read_file(path: Path, names: Sequence[str] | None) -> Table:
    ending = Path(path.name.lower().removesuffix(".gz")).suffix
    with reading(path):
        if path.is_dir():
            frames = [_read_file(each, None).frame for each in parquet_files(path)]
            return Table(pl.concat(frames, how="diagonal_relaxed"), str(path))
        if ending in PARQUET_ENDINGS:
            with path.open("rb") as parquet:
                return Table(pl.read_parquet(parquet), str(path))
        if ending in (".xlsx", ".xls"):
            raise InputError(f"{path} is a workbook. Save the sheet as CSV")
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
            text = _to_utf8(file.read(), path)
        if ending in (".jsonl", ".ndjson", ".json"):
            reader: Any = pl.read_json if text.lstrip().startswith(b"[") else pl.read_ndjson
            return Table(reader(text, infer_schema_length=None), str(path))
        return _read_delimited(text, path, names)


def parquet_files(path: Path) -> list[Path]:
    """A Parquet file, or those in a folder and below it. Spark's and other hidden ones are not."""
    if not path.exists():
        raise InputError(f"{path} cannot be read: No such file or directory")
    found = [
        each
        for each in (sorted(path.rglob("*")) if path.is_dir() else [path])
        if each.suffix.lower() in PARQUET_ENDINGS
        and each.is_file()
        and not any(part[0] in "._" for part in each.relative_to(path).parts)
    ]
    if not found:
        raise InputError(f"{path} is not a Parquet file, or a folder of them")
    return found


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Gives any failure a message that names the file."""
    try:
        yield
    except (OSError, EOFError, zlib.error, pl.exceptions.PolarsError) as error:
        cause = getattr(error, "strerror", None) or _first_line(error)
        raise InputError(f"{path} cannot be read: {cause}") from error


def _to_utf8(content: bytes, path: Path) -> bytes:
    import charset_normalizer

    if not content.strip():
        raise InputError(f"{path} is empty")
    # Tables look like noise to a detector made for prose, so no text is too messy to accept.
    match = charset_normalizer.from_bytes(
        content, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=100, language_threshold=1
    ).best()
    if match is None:
        raise InputError(f"{path} is not text in a known encoding. Save it as UTF-8")
    return content if match.encoding == "utf_8" and not match.bom else str(match).encode()


def _read_delimited(text: bytes, path: Path, names: Sequence[str] | None) -> Table:
    """Every cell stays text until its role or feature kind is known, so `007` is never 7."""
    separator, title_lines = _sniff(text, path)
    frame = pl.read_csv(
        text,
        separator=separator,
        skip_lines=0 if names else title_lines,
        eol_char="\n" if b"\n" in text[:SNIFFED_BYTES] else "\r",
        has_header=False,
        infer_schema=False,
    ).select(pl.all().str.strip_chars().str.replace(f"^'({FORMULA})", "$1").replace("", None))
    blank = frame.select(pl.all_horizontal(pl.all().is_null())).to_series().to_numpy()
    if blank.all():
        raise InputError(f"{path} is empty")
    if names is None:
        start = _header_row(frame) + 1
        header, frame, blank = frame.row(start - 1), frame[start:], blank[start:]
    elif len(names) == frame.width:
        header = tuple(names)
    else:
        raise InputError(f"{path} has {frame.width} columns, but {len(names)} names were given")
    # A column without a name is a data frame's index, or a separator at the end of each line.
    named = {column: name for column, name in zip(frame.columns, header, strict=True) if name}
    if len(set(named.values())) < len(named):
        raise InputError(
            f"{path} repeats a name in its header {header}. If it has no header, give --names"
        )
    table = Table(frame.select(list(named)).rename(named), str(path), None, separator != ",")
    return table.take(np.flatnonzero(~blank)) if blank.any() else table


def _header_row(frame: pl.DataFrame) -> int:
    """A spreadsheet pads its title with separators, so a title is a row with only a first cell."""
    filled = frame.head(MOST_TITLE_ROWS).select(pl.all().is_not_null()).to_numpy()
    wide = filled[:, 1:].any(axis=1)
    return int((wide if wide.any() else filled[:, 0]).argmax())


def _sniff(text: bytes, path: Path) -> tuple[str, int]:
    """The separator, and the number of lines above the header."""
    import duckdb

    lines = [line.strip(b" ") for line in text[:SNIFFED_BYTES].splitlines()]
    with tempfile.TemporaryDirectory() as folder, duckdb.connect() as database:
        sample = Path(folder, "sample.csv")
        sample.write_bytes(b"\n".join(lines[:-1] if len(text) > SNIFFED_BYTES else lines))
        query = """SELECT Delimiter, SkipRows
            FROM sniff_csv(?, all_varchar = true, comment = '', strict_mode = false)"""
        try:
            [(separator, title_lines)] = database.execute(query, [str(sample)]).fetchall()
        except duckdb.Error as error:
            raise InputError(f"{path} does not look like a CSV or TSV table") from error
    return separator, title_lines


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]


def check_writable(path: Path, endings: Sequence[str] = ()) -> None:
    """Fail now, not after the work, if `path` cannot take the result."""
    if endings and path.suffix.lower() not in endings:
        raise InputError(f"{path} must end in one of {', '.join(endings)}")
    if path.is_dir() or not os.access(path.parent, os.W_OK):
        raise InputError(f"{path} cannot be written: name a file in a folder that exists")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A scratch path that takes the place of `path` once it is whole."""
    check_writable(path)
    scratch = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


TABLE_ENDINGS = (".csv", ".tsv", ".parquet")


def write_table(frame: pl.DataFrame, path: Path) -> None:
    check_writable(path, TABLE_ENDINGS)
    with replacing(path) as scratch:
        if path.suffix.lower() == ".parquet":
            frame.write_parquet(scratch)
        else:
            separator = "\t" if path.suffix.lower() == ".tsv" else ","
            for_spreadsheets(frame).write_csv(scratch, separator=separator)


def for_spreadsheets(frame: pl.DataFrame) -> pl.DataFrame:
    """`frame` with lists joined by `|`, and with no text that a spreadsheet would run."""

    def flatten(column: pl.Series) -> pl.Series:
        if isinstance(column.dtype, pl.List | pl.Array):
            return column.cast(pl.List(pl.String)).list.join("|")
        if isinstance(column.dtype, pl.Struct):
            return column.struct.json_encode()
        return column.cast(pl.String) if column.dtype in (pl.Categorical, pl.Enum) else column

    def defuse(text: pl.Series) -> pl.Series:
        is_number = text.cast(pl.Float64, strict=False).is_not_null()
        return text.zip_with(is_number, text.str.replace(f"^({FORMULA})", "'$1"))

    names = defuse(pl.Series(frame.columns, dtype=pl.String))
    columns = (flatten(column).alias(name) for column, name in zip(frame, names, strict=True))
    return pl.DataFrame([defuse(each) if each.dtype == pl.String else each for each in columns])
