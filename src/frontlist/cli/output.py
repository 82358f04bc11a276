"""Results on standard output, progress on standard error."""

import json
import re
import shlex
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from frontlist.cli.commands import TYPED

if TYPE_CHECKING:
    import polars as pl

_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f]")
if TYPE_CHECKING:
    from frontlist.evaluation.report import Findings

Report = Annotated[
    Path | None, Option(metavar="FILE.html", help="Also write a page of tables and plots.")
]
By = Annotated[list[str] | None, Option(metavar="A,B", help="Columns to break results down by.")]
Missing = Annotated[float | None, Option(metavar="N", help="What an empty outcome stands for.")]


def printable(text: str) -> str:
    r"""With control characters spelled out, so that an id cannot send commands to the terminal.

    >>> print(printable("a\x1b[2J"))
    a\x1b[2J
    """
    return _CONTROLS.sub(lambda found: repr(found[0])[1:-1], text)


def _printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def note(message: str) -> None:
    print(_printable_lines(message), file=sys.stderr, flush=True)


@contextmanager
def progress_bar(description: str) -> Iterator[Callable[[int, int], None]]:
    from rich.console import Console
    from rich.progress import Progress

    bar = Progress(console=Console(stderr=True), redirect_stdout=False)
    task = bar.add_task(description, total=None)

    def advance(done: int, total: int) -> None:
        bar.start()  # Not before the first step, so that refused input leaves only its message.
        bar.update(task, completed=done, total=total)

    try:
        yield advance
    finally:
        if bar.live.is_started:
            bar.stop()


def show(document: Mapping[str, Any], as_json: bool) -> None:
    print(json.dumps(document) if as_json else "\n".join(_lines(document, "")))


def _lines(document: Mapping[str, Any], indent: str) -> Iterator[str]:
    shown = {key: value for key, value in document.items() if value not in (None, {}, [])}
    width = max(map(len, shown), default=0)
    for key, value in shown.items():
        label = _text(key) if indent else key.replace("_", " ")
        if isinstance(value, Mapping):
            yield indent + label
            yield from _lines(value, indent + "  ")
        else:
            yield f"{indent}{label:{width}}  {_text(value)}"


def _text(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int | float):
        return f"{value:,}" if isinstance(value, int) else f"{value:.4g}"
    if isinstance(value, list):
        return ", ".join(map(_text, value))
    return printable(str(value))


def check_output(path: Path | None, endings: Sequence[str]) -> None:
    from frontlist.data.writing import check_writable

    if path is not None:
        check_writable(path, endings)


def check_table_output(path: Path | None) -> None:
    from frontlist.data.writing import TABLE_ENDINGS

    check_output(path, TABLE_ENDINGS)


def show_table(frame: "pl.DataFrame", output: Path | None, as_json: bool) -> None:
    """Write to `output`, or else print CSV or JSON."""
    from frontlist.data.writing import for_spreadsheets, write_table

    if output is not None:
        write_table(frame, output)
        show({"output": str(output), "rows": len(frame)}, as_json)
    elif as_json:
        print(f'{{"results": {frame.write_json()}}}')
    else:
        text = for_spreadsheets(frame).write_csv()
        sys.stdout.write(_printable_lines(text) if sys.stdout.isatty() else text)


def check_report(report: Path | None) -> None:
    check_output(report, (".html", ".htm"))


def show_findings(findings: "Findings", report: Path | None, as_json: bool) -> None:
    if report is not None:
        replace(findings, command=shlex.join(["frontlist", *TYPED.get()])).save_report(report)
    if as_json:
        print(json.dumps(findings.document(), allow_nan=False))
        return

    from rich import box
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    from frontlist.evaluation.report.tables import PAGE_WIDTH, cell_text

    def say(line: str, style: str = "") -> None:
        console.print(Text(printable(line)), style=style, soft_wrap=True)

    def cell(figure: str, interval: str) -> Text:
        return Text.assemble(printable(figure), (f"\n{interval}" * bool(interval), "dim"))

    console = Console(width=None if sys.stdout.isatty() else 1000)
    say(f"Verdict: {findings.verdict}", "bold")
    if findings.would_change:
        say(f"What would change it: {findings.would_change}")
    for each in findings.notes:
        say(f"Note: {each}")
    for section in findings.sections:
        if section.table is None or section.is_detail:
            continue
        console.print()
        say(section.title, "bold")
        if section.text:
            say(section.text, "dim")
        for block in section.blocks(min(console.width - 8, PAGE_WIDTH)):
            columns = (
                Column(cell(header, ""), justify="right" if is_number else "left", overflow="fold")
                for header, _, is_number in block
            )
            table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
            for row in zip(*(column.cells for column in block), strict=True):
                table.add_row(*(cell(*each) for each in row))
            console.print(table)
    console.print()
    facts = ((name.replace("_", " "), cell_text(value)) for name, value in findings.facts.items())
    say(", ".join(f"{name} {value}" for name, value in facts if value), "dim")
