"""A table that can say where a bad cell came from."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NoReturn

import numpy as np
import polars as pl

from frontlist.errors import InputError
from frontlist.numerics.arrays import Bools, Ints

MOST_ROWS, MOST_COLUMNS = 2**31 - 1, 20_000
# A spreadsheet would run text that starts like this. A leading apostrophe keeps it text.
FORMULA = r"'*[=+\-@\t\r]"


@lru_cache(maxsize=4096)
def plain(name: str) -> str:
    """A column's name without letter case, spaces or separators, or RecBole's type.

    >>> plain(" Movie_Id") == plain("movieId") == plain("movie_id:token")
    True
    """
    return re.sub(r"[\s_\-.]+|:(token|float)(_seq)?$", "", name).casefold() or name


def tidy(frame: pl.DataFrame) -> pl.DataFrame:
    """Text without spaces around it or an apostrophe before a formula; null if missing."""
    if pl.String not in frame.dtypes:
        return frame
    text = pl.col(pl.String)
    frame = frame.with_columns(text.str.strip_chars())
    if frame.select(text.str.starts_with("'").any()).to_numpy().any():
        frame = frame.with_columns(text.str.replace(f"^'({FORMULA})", "$1"))
    return frame.with_columns(pl.when((text != "") & (text != "NULL") & (text != r"\N")).then(text))


@dataclass(frozen=True)
class Table:
    frame: pl.DataFrame
    name: str
    row_numbers: Ints | None = None
    """Each row's number in the source, if that is not simply 1, 2, 3..."""
    separator: str = ","
    """In a file that is not separated by commas, `3,5` can be a number."""
    is_tidy: bool = True
    """Whether the cells have been through `tidy`, or never needed it."""
    is_text: bool = False
    """Whether a writer has turned numbers into text, so that the id `7.0` is 7."""

    def __len__(self) -> int:
        return self.frame.height

    @classmethod
    def stacked(cls, tables: Sequence["Table"]) -> "Table":
        """Tables with the same columns, one below another, under the first one's name."""
        if len(tables) == 1:
            return tables[0]
        frame = pl.concat([each.frame for each in tables], how="vertical_relaxed")
        numbers = [each.row_numbers for each in tables if each.row_numbers is not None]
        row_numbers = np.concatenate(numbers) if len(numbers) == len(tables) else None
        return replace(tables[0], frame=frame, row_numbers=row_numbers)

    def tidied(self) -> "Table":
        if self.is_tidy:
            return self
        return replace(self, frame=tidy(self.frame), is_tidy=True)

    def find(self, name: str) -> str | None:
        """The column that `name` means, however it is spelled."""
        if name in self.frame.columns:
            return name
        return next((each for each in self.frame.columns if plain(each) == plain(name)), None)

    def below(self, name: str) -> list[str]:
        """The column that `name` means, or else those of its nested fields."""
        if found := self.find(name):
            return [found]
        return [each for each in self.frame.columns if each.startswith(f"{name}.")]

    def require(self, name: str) -> str:
        found = self.find(name)
        if found is None:
            raise InputError(f"{self.name} has no column {name!r}. It has: {self.listing()}")
        return found

    def listing(self) -> str:
        return ", ".join(repr(name) for name in self.frame.columns[:30])

    def select(self, columns: Iterable[str]) -> "Table":
        return replace(self, frame=pl.DataFrame([self.frame[name] for name in columns]))

    def take(self, rows: Ints) -> "Table":
        numbers = rows + 1 if self.row_numbers is None else self.row_numbers[rows]
        frame = self.frame[rows] if self.frame.width else self.frame
        return replace(self, frame=frame, row_numbers=numbers)

    def place(self, row: int, column: str) -> str:
        number = row + 1 if self.row_numbers is None else self.row_numbers[row]
        return f"{self.name}, row {number}, column {column!r}"

    def refuse(self, bad: Bools | pl.Series, column: str, problem: str) -> None:
        """Raise an error for the first bad row, if there is one."""
        if bad.any():
            rows = bad.arg_true().to_numpy() if isinstance(bad, pl.Series) else bad.nonzero()[0]
            self.fail(int(rows[0]), column, problem, others=len(rows) - 1)

    def fail(self, row: int, column: str, problem: str, others: int = 0) -> NoReturn:
        value = self.frame[column].slice(row, 1).to_list()[0]
        shown = "an empty cell" if value is None else repr(value)[:80]
        more = f" ({others + 1:,} rows have this fault)" if others else ""
        raise InputError(f"{self.place(row, column)}: {shown} {problem}{more}")
