"""What every evaluation returns."""

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import polars as pl

from frontlist.data.writing import replacing
from frontlist.display import numbers
from frontlist.evaluation.report.page import render_page
from frontlist.evaluation.report.tables import Section
from frontlist.numerics.arrays import Floats

MOST_LISTED = 20


def frame_of(rows: Sequence[Mapping[str, Any]]) -> pl.DataFrame:
    return pl.DataFrame(rows, infer_schema_length=None)


@dataclass(frozen=True, repr=False)
class Findings:
    title: str
    verdict: str
    """What won against what is running, and by how much."""
    facts: dict[str, Any]
    """What was measured, and on how much."""
    tables: dict[str, pl.DataFrame]
    """Every figure, in long form. One of them is `results`."""
    sections: list[Section]
    """The same figures, arranged for reading."""
    notes: Sequence[str] = ()
    would_change: str = ""
    """What would change the verdict."""
    data: str = ""
    command: str = ""
    made: float = field(default_factory=lambda: datetime.now(UTC).timestamp())

    @property
    def results(self) -> pl.DataFrame:
        return self.tables["results"]

    def __repr__(self) -> str:
        return f"{self.title}: {self.verdict}\n{self.results}"

    def document(self) -> dict[str, Any]:
        """Ready for JSON. It has no date or path, so the same input gives the same document."""
        tables = {name: table.to_dicts() for name, table in self.tables.items()}
        decision = {"verdict": self.verdict, "would_change": self.would_change}
        return {**decision, **self.facts, "notes": list(self.notes), **tables}

    def html(self) -> str:
        return render_page(self)

    def save_report(self, path: str | os.PathLike[str]) -> None:
        with replacing(Path(path)) as scratch:
            scratch.write_text(self.html(), encoding="utf-8")


def describe_data(name: str, rows: int, times: Floats | None = None) -> str:
    text = f"{name}: {numbers.counted(rows, 'row')}"
    if times is None or not len(times):
        return text
    return f"{text}, from {numbers.moment(times.min())} to {numbers.moment(times.max())}"


Given = ParamSpec("Given")
Found = TypeVar("Found", bound=Findings)


def recorded(function: Callable[Given, Found]) -> Callable[Given, Found]:
    """Keeps the call in its findings, for a reader who did not make it."""

    @functools.wraps(function)
    def call(*given: Given.args, **named: Given.kwargs) -> Found:
        words = [*map(_written, given), *(f"{k}={_written(v)}" for k, v in named.items())]
        command = f"frontlist.{function.__name__}({', '.join(words)})"
        return replace(function(*given, **named), command=command)

    return call


def _written(value: Any) -> str:
    """Tables and models go by their type, so that a report never holds a log's rows."""
    if isinstance(value, str | os.PathLike):
        return repr(os.fspath(value))
    if isinstance(value, int | float | None):
        return str(value)
    if isinstance(value, list | tuple | dict) and len(value) <= MOST_LISTED:
        members = value.values() if isinstance(value, dict) else value
        if all(isinstance(each, str | int | float | os.PathLike | None) for each in members):
            return repr(value)
    return f"<{type(value).__name__}>"
