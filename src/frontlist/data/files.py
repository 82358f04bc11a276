"""Loading a table from a file or from Python."""

import lzma
import os
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from frontlist.data import folders
from frontlist.data.cleaning import Header
from frontlist.data.delimited import PACKED_ENDINGS, read_delimited, read_text
from frontlist.data.frames import to_frame
from frontlist.data.table import MOST_COLUMNS, MOST_ROWS, Table
from frontlist.data.types import with_plain_types
from frontlist.data.workbooks import read_workbook
from frontlist.errors import InputError

Source = Any
"""A path, a Polars, pandas or Arrow table, a SciPy sparse matrix, a list of rows, or a mapping of
columns."""

_POLARS_ERRORS = pl.exceptions.PolarsError, pl.exceptions.PanicException
_DAMAGE = OSError, EOFError, UnicodeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile
_NOT_READ = {b"Obj\x01": "an Avro file", b"ORC\n": "an ORC file", b"SQLite f": "a database"}


def load_table(
    source: Source, what: str, names: Sequence[str] | None = None, role: str | None = None
) -> Table:
    """`what` names a table that is not a file. For `names` and `role`, see `Header`."""
    return load_cells(source, what, Header(names, role), flattens=bool(role)).tidied()


def load_cells(source: Source, what: str, header: Header, flattens: bool = True) -> Table:
    """The same, for a caller that tidies only the cells it needs."""
    if isinstance(source, Table):
        return source
    if isinstance(source, str | os.PathLike):
        path = Path(source)
        with reading(source):
            if (address := folders.ADDRESS.fullmatch(str(source))) and not path.exists():
                with folders.downloaded(*address.groups()) as copy:
                    table = replace(_read(copy, header), name=str(source))
            else:
                table = _read(path, header)
            return replace(table, frame=with_plain_types(table.frame))
    try:
        return Table(with_plain_types(to_frame(source, flattens)), what)
    except (TypeError, ValueError, OverflowError, NotImplementedError, *_POLARS_ERRORS) as error:
        raise InputError(f"{what} cannot be read as a table: {_first_line(error)}") from error


def _read(path: Path, header: Header) -> Table:
    if path.is_dir():
        return _read_folder(path, header)
    ending = Path(PACKED_ENDINGS.sub("", path.name.lower())).suffix
    with reading(path):
        start = folders.first_bytes(path)
        if folders.is_parquet(path):
            return Table(_read_parquet(path), str(path))
        if start.startswith(b"ARROW1"):
            return Table(pl.read_ipc(path.read_bytes()), str(path))
        if ending in (".xls", ".ods"):
            raise InputError(f"{path} is a kind of workbook that is not read. Save it as .xlsx")
        if ending in (".xlsx", ".xlsm"):
            return replace(read_workbook(path, header), is_tidy=False, is_text=True)
        if start.startswith(b"PK\x03\x04"):
            with folders.unpacked(path) as folder:
                return replace(_read_folder(folder, header), name=str(path))
        for mark, kind in _NOT_READ.items():
            if start.startswith(mark):
                raise InputError(f"{path} is {kind}, which is not read. Export Parquet or CSV")
        text = read_text(path)
        if ending in (".jsonl", ".ndjson", ".json") or text[:2] == b'{"':
            reader: Any = pl.read_json if text[:].lstrip().startswith(b"[") else pl.read_ndjson
            return Table(reader(text[:], infer_schema_length=None), str(path))
        return replace(read_delimited(path, text, header), is_tidy=False, is_text=True)


def _read_parquet(path: Path) -> pl.DataFrame:
    scan = pl.scan_parquet(path.absolute(), glob=False, hive_partitioning=False)
    try:
        _require_size(path, scan.select(pl.len()).collect().item(), len(scan.collect_schema()))
        return scan.collect()
    except (pl.exceptions.InvalidOperationError, pl.exceptions.PanicException):
        from pyarrow.parquet import ParquetFile  # It has more types, such as BigQuery's BIGNUMERIC.

        return to_frame(ParquetFile(path).read(), flattens=True)


def _read_folder(folder: Path, header: Header) -> Table:
    if (folder / folders.DELTA_LOG).is_dir():
        return Table(folders.read_delta(folder), str(folder))
    parts = {path: _read(path, header) for path in folders.parts_of(folder)}
    frames = {
        path: folders.with_partition(part.frame, folders.partition_of(path, folder))
        for path, part in parts.items()
    }
    # JSON leaves out the fields that none of a part's rows has.
    if any(part.is_text or folders.is_parquet(path) for path, part in parts.items()):
        folders.require_same_columns({path: frame.columns for path, frame in frames.items()})
    whole = pl.concat(map(with_plain_types, frames.values()), how="diagonal_relaxed")
    first = next(iter(parts.values()))
    numbers = first.row_numbers if len(parts) == 1 else None
    return replace(first, frame=whole, name=str(folder), row_numbers=numbers)


def _require_size(name: object, rows: int, columns: int) -> None:
    if rows > MOST_ROWS:
        raise InputError(
            f"{name} has {rows:,} rows, and one machine takes {MOST_ROWS:,}. Use --cluster"
        )
    if columns > MOST_COLUMNS:
        raise InputError(f"{name} has over {MOST_COLUMNS:,} columns. Give a vector as one column")


@contextmanager
def reading(path: object) -> Iterator[None]:
    """Gives any failure a message that names the file."""
    try:
        yield
    except InputError:
        raise
    except (*_DAMAGE, ValueError, NotImplementedError, *_POLARS_ERRORS) as error:
        cause = getattr(error, "strerror", None) or _first_line(error)
        raise InputError(f"{path} cannot be read: {cause}") from error


def _first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0]
