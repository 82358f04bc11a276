"""Excel's workbooks."""

import zipfile
from pathlib import Path

import fastexcel
import polars as pl

from frontlist.data.cleaning import MOST_TITLE_ROWS, Header, named
from frontlist.data.table import Table
from frontlist.errors import InputError

MOST_UNPACKED_BYTES = 1 << 30


def read_workbook(path: Path, header: Header) -> Table:
    """The first visible sheet that has cells."""
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MOST_UNPACKED_BYTES:
                raise InputError(f"{path} unpacks to over 1 GB. Save it as CSV")
        book = fastexcel.read_excel(path)
        sheets = (
            book.load_sheet(
                name, header_row=None, skip_rows=0, n_rows=MOST_TITLE_ROWS, dtypes="string"
            )
            for name in book.sheet_names
        )
        tops = {sheet.name: sheet.to_polars() for sheet in sheets if sheet.visible == "visible"}
        found = {name: header.find(top, str(path)) for name, top in tops.items() if top.height}
        if not found:
            raise InputError(f"{path} is empty, apart from any hidden sheets")
        (sheet, (start, names)), *others = found.items()
        for other, (other_start, other_names) in others:
            if start and other_start and other_names == names:
                raise InputError(f"{path} goes on from the sheet {sheet!r} in {other!r}. Join them")
        # Read again below the header, so that numbers and dates keep all their digits.
        rows: pl.DataFrame = book.load_sheet(
            sheet, header_row=None, skip_rows=start, schema_sample_rows=None
        ).to_polars()
        return named(rows, names, str(path))
    except (zipfile.BadZipFile, fastexcel.FastExcelError) as error:
        raise InputError(f"{path} is not an .xlsx workbook, or is damaged") from error
