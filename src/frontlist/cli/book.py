"""`frontlist book`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from frontlist.cli import options
from frontlist.cli.output import Report, check_report, progress_bar, show_findings


def book(
    folder: Annotated[
        Path | None,
        Argument(metavar="[FOLDER]", help="Holds the MovieLens files or zips. Default: download."),
    ] = None,
    data_set: Annotated[
        options.Listed, Option(metavar="NAME", help="ml-100k or ml-1m. Default: both.")
    ] = None,
    report: Report = None,
    threads: options.Threads = None,
    seed: options.Seed = 0,
    as_json: options.Json = False,
) -> None:
    """Print Agarwal and Chen's MovieLens tables beside frontlist's own figures."""
    from frontlist.evaluation.book import book_tables

    check_report(report)
    with progress_bar("Fitting") as progress:
        names = data_set or ("ml-100k", "ml-1m")
        findings = book_tables(folder, names, seed=seed, threads=threads, progress=progress)
    show_findings(findings, report, as_json)
