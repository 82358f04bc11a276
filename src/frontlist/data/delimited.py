"""CSV and its kin: the separator, the title lines and the cells."""

import bz2
import csv
import gzip
import io
import lzma
import mmap
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import multimode
from typing import Any

import numpy as np
import polars as pl

from frontlist.data.cleaning import MOST_TITLE_ROWS, Header, named
from frontlist.data.folders import first_bytes
from frontlist.data.spellings import role_of
from frontlist.data.table import MOST_COLUMNS, Table, plain
from frontlist.errors import InputError

SAMPLE_BYTES = 256_000
MOST_TEXT_BYTES = 8 << 30
ENCODINGS = ["utf_16", "utf_8", "cp1252"]  # Each fits more files by chance than the one before.

Text = bytes | mmap.mmap
"""A plain file that needs no change stays on disk, where Polars reads it fastest."""
SNIFFED_LINES = 200
SEPARATORS = b"\t", b"::", b";", b",", b"|"  # In a tie, the one least likely in a cell comes first.
STAND_IN = "\x1f"
PACKED_ENDINGS = re.compile(r"\.(gz|gzip|bz2|xz|zstd?)$")


def _open_zstd(path: Path, mode: str) -> Any:
    import pyarrow as pa

    return pa.input_stream(str(path), "zstd")


_OPENERS: dict[bytes, Any] = {
    b"\x1f\x8b": gzip.open,
    b"BZh9": bz2.open,
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": _open_zstd,
}


def read_text(path: Path) -> Text:
    import charset_normalizer

    content = _content(path)
    if not content[:SAMPLE_BYTES].strip():
        raise InputError(f"{path} is empty")
    # Tables look like noise to a detector made for prose, so no text is too messy to accept.
    matches = charset_normalizer.from_bytes(
        _telling_lines(content), cp_isolation=ENCODINGS, threshold=100, language_threshold=1
    )
    match = min(matches, key=lambda each: ENCODINGS.index(each.encoding), default=None)
    if match is None:
        raise InputError(f"{path} is not text in a known encoding. Save it as UTF-8")
    if match.encoding == "utf_8" and not match.bom:
        return content
    return str(content, match.encoding).removeprefix("\ufeff").encode()


def _content(path: Path) -> Text:
    content: Text
    start = first_bytes(path)
    opener = next((each for mark, each in _OPENERS.items() if start.startswith(mark)), open)
    with opener(path, "rb") as file:
        if opener is not open or not path.stat().st_size:
            pieces = iter(partial(file.read, SAMPLE_BYTES), b"")
            content = b"".join(islice(pieces, MOST_TEXT_BYTES // SAMPLE_BYTES + 1))
        else:
            content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    if len(content) > MOST_TEXT_BYTES:
        raise InputError(f"{path} holds over {MOST_TEXT_BYTES >> 30} GB of text. Use Parquet")
    return content


def _telling_lines(content: Text) -> bytes:
    """The first stretch that is not plain ASCII, ending where no character is cut in two."""
    starts, values = range(0, len(content), SAMPLE_BYTES), np.frombuffer(content, np.uint8)
    start = next((at for at in starts if values[at : at + SAMPLE_BYTES].max() > 127), 0)
    return content[start : (content.find(b"\n", start + SAMPLE_BYTES) + 1) // 2 * 2 or None]


def read_delimited(path: Path, text: Text, header: Header) -> Table:
    """Every cell stays text until its role or feature kind is known, so `007` is never 7."""
    has_quotes = text.find(b'"') >= 0
    if has_quotes and text.find(b"\\") >= 0:
        text = _with_doubled_quotes(text)
    lines = [line.strip(b" ") for line in text[:SAMPLE_BYTES].splitlines()]
    if max(map(lines[0].count, SEPARATORS)) >= MOST_COLUMNS:
        raise InputError(f"{path} has over {MOST_COLUMNS:,} columns. Give a vector as one column")
    lines = (lines[:-1] if len(text) > SAMPLE_BYTES and len(lines) > 1 else lines)[:SNIFFED_LINES]
    separator, is_quoted = _separator(lines, header), True
    if separator == "::":  # Polars takes one byte. MovieLens leaves the quotes in titles bare.
        text, separator = text[:].replace(b"::", STAND_IN.encode()), STAND_IN
        lines = [line.replace(b"::", STAND_IN.encode()) for line in lines]
        is_quoted = lines[-1].startswith(b'"')
    if separator == " ":
        text = re.sub(rb" +", b"\t", re.sub(rb"(?m)^ +| +(?=\r?$)", b"", text))
        separator, lines = "\t", [b"\t".join(line.split()) for line in lines]
    titles = 0 if header.names else _title_lines(lines, separator)
    if titles:  # What was passed over might be rows, so a header has to be there.
        header = header._replace(is_certain=True)
    dialect = {
        "separator": separator,
        "skip_lines": titles,
        "quote_char": '"' if is_quoted else None,
    }
    dialect["eol_char"] = "\n" if b"\n" in text[:SAMPLE_BYTES] else "\r"
    try:
        table = _parse(text if isinstance(text, bytes) else path.absolute(), header, path, dialect)
    except pl.exceptions.ComputeError:
        table = _parse(_regular(str(text, "utf-8"), separator, titles, path), header, path, {})
    has_long_cells = has_quotes and _line_count(text) > titles + len(table) + (
        not (header.names or header.role)
    )
    if has_long_cells and (row := _swallowing_row(table.frame, separator)) is not None:
        if separator == ",":
            problem = 'has a stray quote, which joins the next rows to it. In a cell, write ""'
            table.fail(*row, problem)
        bare = _regular(str(text, "utf-8"), separator, titles, path, [csv.QUOTE_NONE])
        table = _parse(bare, header, path, {})
    return replace(table, separator=separator)


def _line_count(text: Text) -> int:
    values = np.frombuffer(text, np.uint8)
    pieces = (values[at : at + SAMPLE_BYTES] for at in range(0, len(values), SAMPLE_BYTES))
    return sum(int(np.count_nonzero(piece == 10)) for piece in pieces) + (text[-1:] != b"\n")


def _with_doubled_quotes(text: Text) -> Text:
    r"""Spark and MySQL write a quote inside quotes as `\"`."""
    if text.find(b'\\"') < 0 or not re.search(
        rb'(?m)(?:^|[,;|\t])"[^"\n]*\\"(?![,;|\t]\S|\r?$)', text
    ):
        return text
    return re.sub(rb'\\(["\\])', lambda found: b'""' if found[1] == b'"' else b"\\", text)


def _swallowing_row(frame: pl.DataFrame, separator: str) -> tuple[int, str] | None:
    """Where a cell of several lines is really several rows, between two quotes meant as text."""
    marks, suspects, is_all = frame.width - 1, [], True
    for place, column in enumerate(frame):
        if column.dtype != pl.String or not marks:
            continue
        rows = column.str.contains("\n", literal=True).arg_true().head(SNIFFED_LINES)
        for row, cell in zip(rows, column.gather(rows), strict=True):
            first, *middle, last = (line.count(separator) for line in cell.split("\n"))
            fits = place + first == marks >= last and set(middle) <= {marks} and (middle or last)
            if fits and (len(middle) > 2 or separator == "\t"):
                return row, column.name
            suspects.append((row, column.name))
            is_all &= bool(fits and (middle or marks > 1))
    return suspects[0] if suspects and is_all else None


def _parse(source: bytes | Path, header: Header, path: Path, dialect: dict[str, Any]) -> Table:
    read = partial(pl.read_csv, source, has_header=False, infer_schema=False, glob=False, **dialect)
    top = read(n_rows=MOST_TITLE_ROWS)
    start, names = header.find(top, str(path))
    if len(top) == MOST_TITLE_ROWS and (schema := _with_numbers(top[start:], names, header)):
        with suppress(pl.exceptions.PolarsError):  # Text is read next, and says which cell is odd.
            return named(read(schema=schema, skip_rows_after_header=start), names, str(path))
    return named(read()[start:], names, str(path))


def _regular(text: str, separator: str, titles: int, path: Path, ways: Sequence[Any] = ()) -> bytes:
    """Standard CSV from a file with stray quotes or separators. This names a row that is broken."""
    lines = io.StringIO(text, newline="").readlines()[titles:]
    # Where commas do not separate, writers often put no quotes around cells, so a quote is text.
    ways = ways or (
        [csv.QUOTE_MINIMAL] if separator == "," else [csv.QUOTE_MINIMAL, csv.QUOTE_NONE]
    )
    for quoting in ways:
        reader = csv.reader(
            lines, delimiter=separator, quoting=quoting, skipinitialspace=True, strict=True
        )
        writer, width, line = csv.writer(regular := io.StringIO()), 0, titles + 1
        with suppress(csv.Error):
            for row in reader:
                width = width or len(row)
                if any(row[width:]):
                    counts = f"{len(row)} cells, and the first row has {width}"
                    raise InputError(f"{path}, line {line} has {counts}. Put quotes around text")
                writer.writerow(row[:width])
                line = titles + reader.line_num + 1
            return regular.getvalue().encode()
    raise InputError(f'{path}, line {line} has a quote that is not closed. In a cell, write ""')


def _separator(lines: list[bytes], header: Header) -> str:
    """The one that gives the most lines the same number of cells.

    Sniffers favour the most cells, and so split a table of tabs at the commas of its lists.
    """
    unquoted = [b"".join(line.split(b'"')[::2]) for line in lines]

    def agreement(mark: bytes) -> tuple[int, bool]:
        widths = Counter(line.count(mark) + 1 for line in unquoted if mark in line)
        return max(widths.values(), default=0), len(header.names or ()) in widths

    best = max(SEPARATORS, key=agreement)
    if agreement(best)[0]:
        return best.decode()
    # Spaces separate only where the names say so: a single column may have them in its cells.
    first = lines[0].decode(errors="replace")
    names = header.names or ([] if role_of(first) else first.split())
    widths = {len(line.split()) for line in lines if line}
    return " " if len(names) > 1 and widths == {len(names)} and any(map(role_of, names)) else ","


def _title_lines(lines: list[bytes], separator: str) -> int:
    """Those above the first that has room for a usual row."""
    split = partial(csv.reader, delimiter=separator, skipinitialspace=True)
    rows = [next(split([line.decode()]), []) for line in lines]
    lengths = [len("".join("x" if cell else " " for cell in row).rstrip()) for row in rows]
    usual = max(multimode(filter(None, lengths)), default=0)
    return next(number for number, row in enumerate(rows) if len(row) >= usual)


def _with_numbers(
    top: pl.DataFrame, names: Sequence[str | None], header: Header
) -> dict[str, Any] | None:
    """The types in which to read a long file, if some columns can go straight to numbers."""
    schema: dict[str, Any] = dict(top.schema)
    for column, name in zip(top, names, strict=True):
        if name and plain(name) in header.numbers:
            fits = [
                kind
                for kind in (pl.Int64, pl.Float64)
                if not column.cast(kind, strict=False).has_nulls()
            ]
            schema[column.name] = fits[0] if fits else pl.String
    return None if schema == top.schema else schema
