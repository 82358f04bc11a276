"""Showing what an evaluation found."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from frontlist.cli.output import check_output, printable

if TYPE_CHECKING:
    from frontlist.evaluation.report import Findings

Report = Annotated[
    Path | None, Option(metavar="FILE.html", help="Also write a page of tables and plots.")
]
By = Annotated[list[str] | None, Option(metavar="A,B", help="Columns to break results down by.")]
Missing = Annotated[float | None, Option(metavar="N", help="What an empty outcome stands for.")]


def check_report(report: Path | None) -> None:
    check_output(report, (".html", ".htm"))


def show_findings(findings: "Findings", report: Path | None, as_json: bool) -> None:
    if report is not None:
        findings.save_report(report)
    if as_json:
        print(json.dumps(findings.document(), allow_nan=False))
        return

    from rich import box
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    from frontlist.evaluation.report import cell_text

    def text(value: Any) -> Text:
        return Text(printable(cell_text(value)))

    console = Console(width=None if sys.stdout.isatty() else 1000)
    facts = {name: value for name, value in findings.facts.items() if value is not None}
    console.print(
        text(", ".join(f"{k.replace('_', ' ')} {cell_text(v)}" for k, v in facts.items()))
    )
    for section in findings.sections:
        if section.table is not None and not section.is_detail:
            columns = (
                Column(
                    text(name), justify="right" if kind.is_numeric() else "left", overflow="fold"
                )
                for name, kind in section.table.schema.items()
            )
            table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
            for row in section.table.rows():
                table.add_row(*map(text, row))
            console.print()
            console.print(text(section.title), style="bold")
            if section.text:
                console.print(text(section.text), style="dim")
            console.print(table)
    console.print()
    for note in findings.notes:
        console.print(text(note))
    console.print(text(f"Verdict: {findings.verdict}"), style="bold")
