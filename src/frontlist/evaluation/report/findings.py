"""What every evaluation returns."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from frontlist.data.writing import replacing
from frontlist.evaluation.report.page import Section, render_page

CANNOT_TELL = "cannot tell"


def frame_of(rows: Sequence[Mapping[str, Any]]) -> pl.DataFrame:
    return pl.DataFrame(rows, infer_schema_length=None)


@dataclass(frozen=True, repr=False)
class Findings:
    title: str
    verdict: str
    facts: dict[str, Any]
    """What was measured, and on how much."""
    tables: dict[str, pl.DataFrame]
    """Every figure, in long form. One of them is `results`."""
    sections: list[Section]
    """The same figures, arranged for reading."""
    notes: Sequence[str] = ()

    @property
    def results(self) -> pl.DataFrame:
        return self.tables["results"]

    def __repr__(self) -> str:
        return f"{self.title}: {self.verdict}\n{self.results}"

    def document(self) -> dict[str, Any]:
        """Ready for JSON."""
        tables = {name: table.to_dicts() for name, table in self.tables.items()}
        return {"verdict": self.verdict, **self.facts, "notes": list(self.notes), **tables}

    def html(self) -> str:
        return render_page(self.title, self.verdict, self.facts, self.notes, self.sections)

    def save_report(self, path: str | os.PathLike[str]) -> None:
        with replacing(Path(path)) as scratch:
            scratch.write_text(self.html(), encoding="utf-8")
