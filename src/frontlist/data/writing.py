"""Writing files whole or not at all."""

import os
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from frontlist.data.table import FORMULA
from frontlist.errors import InputError

TABLE_ENDINGS = (".csv", ".tsv", ".parquet")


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
