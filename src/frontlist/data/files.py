"""Loading a table from a file or from Python."""

import os
import zipfile
import zlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import fastexcel
import polars as pl

from frontlist.data.cleaning import MOST_TITLE_ROWS, Header, named
from frontlist.data.delimited import read_delimited, read_text
from frontlist.data.table import MOST_COLUMNS, MOST_ROWS, Table
from frontlist.errors import InputError

Source = Any
"""A path, a Polars, pandas or Arrow table, a list of rows, or a mapping of columns."""

PARQUET_ENDINGS = (".parquet", ".pq")
MOST_UNPACKED_BYTES = 1 << 30


def load_table(
    source: Source, what: str, names: Sequence[str] | None = None, role: str | None = None
) -> Table:
    """`what` names a table that is not a file. For `names` and `role`, see `Header`."""
    return load_cells(source, what, Header(names, role)).tidied()


def load_cells(source: Source, what: str, header: Header) -> Table:
    """The same, for a caller that tidies only the cells it needs."""
    if isinstance(source, Table):
        return source
    if isinstance(source, str | os.PathLike):
        return _read_file(Path(source), header)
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
    kinds = set(map(type, values))
    # Left alone, Polars would turn the single values of a column of lists into nulls.
    if any(issubclass(kind, list | tuple) for kind in kinds):
        values = [v if v is None or isinstance(v, list | tuple) else [v] for v in values]
        lists = [None if value is None else [str(each) for each in value] for value in values]
        return pl.Series(name, lists, pl.List(pl.String))
    if any(issubclass(kind, Mapping) for kind in kinds):
        raise TypeError(f"{name!r} holds an object; give a number, text or a list")
    return pl.Series(name, values, strict=False)


def _read_file(path: Path, header: Header) -> Table:
    ending = Path(path.name.lower().removesuffix(".gz")).suffix
    with reading(path):
        if path.is_dir():
            frames = {each: _read_file(each, header).frame for each in parquet_files(path)}
            require_same_columns({each: frame.columns for each, frame in frames.items()})
            return Table(pl.concat(frames.values(), how="diagonal_relaxed"), str(path))
        if ending in PARQUET_ENDINGS:
            scan = pl.scan_parquet(path.absolute(), glob=False, hive_partitioning=False)
            _require_size(path, scan.select(pl.len()).collect().item(), len(scan.collect_schema()))
            return Table(scan.collect(), str(path))
        if ending in (".jsonl", ".ndjson", ".json"):
            text = read_text(path)[:]
            reader: Any = pl.read_json if text.lstrip().startswith(b"[") else pl.read_ndjson
            return Table(reader(text, infer_schema_length=None), str(path))
        if ending in (".xls", ".ods"):
            raise InputError(f"{path} is a kind of workbook that is not read. Save it as .xlsx")
        if ending in (".xlsx", ".xlsm"):
            from frontlist.data.files import read_workbook

            return replace(read_workbook(path, header), is_tidy=False)
        return replace(read_delimited(path, header), is_tidy=False)


def _require_size(name: object, rows: int, columns: int) -> None:
    if rows > MOST_ROWS:
        raise InputError(
            f"{name} has {rows:,} rows, and one machine takes {MOST_ROWS:,}. Use --cluster"
        )
    if columns > MOST_COLUMNS:
        raise InputError(f"{name} has over {MOST_COLUMNS:,} columns. Give a vector as one column")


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


def require_same_columns(columns: Mapping[Path, Collection[str]]) -> None:
    first = min(columns)
    for path, names in columns.items():
        if differing := set(names) ^ set(columns[first]):
            raise InputError(f"{path} and {first} differ in the columns {sorted(differing)}")


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Gives any failure a message that names the file."""
    try:
        yield
    except (OSError, EOFError, UnicodeError, zlib.error, pl.exceptions.PolarsError) as error:
        cause = getattr(error, "strerror", None) or _first_line(error)
        raise InputError(f"{path} cannot be read: {cause}") from error


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]


def read_workbook(path: Path, header: Header) -> Table:
    """The first sheet that has cells."""
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MOST_UNPACKED_BYTES:
                raise InputError(f"{path} unpacks to over 1 GB. Save it as CSV")
        book = fastexcel.read_excel(path)

        def cells(sheet: str, **options: object) -> pl.DataFrame:
            return book.load_sheet(sheet, header_row=None, **options).to_polars()  # type: ignore[call-overload]

        tops = {
            name: cells(name, skip_rows=0, n_rows=MOST_TITLE_ROWS, dtypes="string")
            for name in book.sheet_names
        }
        found = {name: header.find(top, str(path)) for name, top in tops.items() if top.height}
        if not found:
            raise InputError(f"{path} is empty")
        (sheet, (start, names)), *others = found.items()
        for other, (other_start, other_names) in others:
            if start and other_start and other_names == names:
                raise InputError(f"{path} goes on from the sheet {sheet!r} in {other!r}. Join them")
        # Read again below the header, so that numbers and dates keep all their digits.
        return named(cells(sheet, skip_rows=start, schema_sample_rows=None), names, str(path))
    except (zipfile.BadZipFile, fastexcel.FastExcelError) as error:
        raise InputError(f"{path} is not an .xlsx workbook, or is damaged") from error
