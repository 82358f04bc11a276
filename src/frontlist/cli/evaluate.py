"""`frontlist evaluate`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from frontlist.cli import options
from frontlist.cli.output import By, Report, check_report, progress_bar, show_findings


def evaluate(
    log: options.Log,
    *,
    model: Annotated[
        list[str] | None,
        Option(
            metavar="NAME[:A=1,B=2/3]", help="A model and its settings. 2/3 tunes. Default: rlfm."
        ),
    ] = None,
    split: Annotated[
        str | None,
        Option(metavar="KIND[:N]", help="time, random, users or items, with a share; or kfold:5."),
    ] = None,
    test: Annotated[Path | None, Option(metavar="TABLE", help="Rows to test on instead.")] = None,
    k: Annotated[int, Option("-k", min=1, help="The length of a list.")] = 10,
    threshold: Annotated[float | None, Option(help="The lowest rating that is positive.")] = None,
    lp: Annotated[float | None, Option(metavar="P", help="Add the Lp error.")] = None,
    by: By = None,
    online: Annotated[bool, Option("--online", help="Also predict, then learn, each row.")] = False,
    catalogue_users: Annotated[
        int | None, Option(min=1, help="How many users to rank every item for.")
    ] = None,
    report: Report = None,
    reading: options.Reading,
    threads: options.Threads = None,
    seed: options.Seed = 0,
    as_json: options.Json = False,
) -> None:
    """Compare models on rows that they were not fitted on."""
    from frontlist.evaluation.offline.evaluate import evaluate

    check_report(report)
    with progress_bar("Fitting") as progress:
        findings = evaluate(
            log, model or "rlfm", split=split, test=test, k=k, threshold=threshold, lp=lp,
            by=options.joined(by), online=online, catalogue_users=catalogue_users, seed=seed,
            threads=threads, progress=progress, **reading,
        )  # fmt: skip
    show_findings(findings, report, as_json)
