"""`frontlist experiment`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from frontlist.cli import options
from frontlist.cli.options import joined
from frontlist.cli.output import By, Missing, Report, check_report, show_findings
from frontlist.errors import InputError


def experiment(
    table: Annotated[
        Path, Argument(metavar="TABLE", help="Users, events or totals, with their bucket.")
    ],
    metric: Annotated[
        options.Listed,
        Option(metavar="COLUMN[:per_user|:any]", help="What to compare. Default: the response."),
    ] = None,
    control: Annotated[str | None, Option(metavar="NAME", help="The bucket to beat.")] = None,
    by: By = None,
    balance: Annotated[
        options.Listed, Option(metavar="A,B", help="Columns that no bucket should affect.")
    ] = None,
    shares: Annotated[
        options.Listed, Option(metavar="A=9,B=1", help="Intended sizes. 0 leaves a bucket out.")
    ] = None,
    where: Annotated[
        options.Listed, Option(metavar="COLUMN=VALUE", help="Keep only these rows.")
    ] = None,
    skip_days: Annotated[float, Option(min=0, help="Days to leave out at the start.")] = 0,
    lift: Annotated[float, Option(help="The relative change to size the test for.")] = 0.05,
    missing: Missing = None,
    report: Report = None,
    users: options.Users = None,
    column: options.Column = None,
    names: options.Names = None,
    seed: options.Seed = 0,
    as_json: options.Json = False,
) -> None:
    """Compare the buckets of an A/B test, and check how it was set up."""
    from frontlist.evaluation.experiments.experiment import experiment

    check_report(report)
    findings = experiment(
        table, joined(metric), control=control, users=users, by=joined(by),
        balance=joined(balance), shares=_shares(joined(shares)), skip_days=skip_days, lift=lift,
        missing=missing, columns=options.parse_columns(column), names=names, seed=seed,
        where=options.parse_pairs(where, "--where takes COLUMN=VALUE, such as country=NL"),
    )  # fmt: skip
    show_findings(findings, report, as_json)


def _shares(text: str) -> dict[str, float]:
    usage = "--shares takes NAME=SHARE, such as old=9,new=1"
    pairs = options.parse_pairs(list(filter(None, text.split(","))), usage, at_last=True)
    try:
        return {name: float(share) for name, share in pairs.items()}
    except ValueError as error:
        raise InputError(f"{usage}, not {text!r}") from error
