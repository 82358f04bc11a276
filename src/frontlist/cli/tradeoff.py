"""`frontlist tradeoff`."""

from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from frontlist.cli import options
from frontlist.cli.options import Listed
from frontlist.cli.output import (
    Missing,
    Report,
    check_output,
    check_report,
    check_table_output,
    progress_bar,
    show_findings,
)
from frontlist.errors import InputError

if TYPE_CHECKING:
    from frontlist.objectives.goal import Floor

METHODS = "dual, linear, random, stratified-kmeans, stratified-top-item, kmeans or top-item."


def tradeoff(
    scores: Annotated[
        Path,
        Argument(
            metavar="SCORES",
            help="user, item, and each objective's expected value per view. With --model, a log.",
        ),
    ],
    *,
    maximize: Annotated[
        list[str], Option(metavar="COLUMN[=WEIGHT]", help="The goal. Repeat it for a weighted sum.")
    ],
    keep: Annotated[
        Listed,
        Option(
            metavar="COLUMN[:GROUP]=SHARE",
            help="A floor, as a share of what the baseline plan gets. The group * is each group.",
        ),
    ] = None,
    at_least: Annotated[
        Listed,
        Option(metavar="COLUMN[:GROUP]=AMOUNT", help="A floor, as an amount for each visit."),
    ] = None,
    baseline: Annotated[
        str, Option(metavar="COLUMN", help="What the baseline plan maximises.")
    ] = "clicks",
    output: options.TableOutput = None,
    curve: Annotated[Path | None, Option(metavar="OUT", help="Write the curve as a table.")] = None,
    plot: Annotated[Path | None, Option(metavar="FILE.svg", help="Draw the curve.")] = None,
    report: Report = None,
    points: Annotated[int, Option(help="Of the curve. With 0 there is none.")] = 9,
    group: Annotated[str | None, Option(metavar="COLUMN", help="Each item's group.")] = None,
    segment: Annotated[str | None, Option(metavar="COLUMN", help="Each user's segment.")] = None,
    slots: Annotated[str, Option(metavar="1,0.6,...", help="Each slot's weight.")] = "1",
    smoothing: Annotated[float, Option(help="Items this close share the traffic.")] = 0.01,
    method: Annotated[str, Option(help=METHODS)] = "dual",
    sample: Annotated[float, Option(help="The share of users that sampling keeps.")] = 0.2,
    clusters: Annotated[int, Option(help="The number of k-means clusters.")] = 30,
    margin: Annotated[
        float | None,
        Option(min=0, help="Standard errors to raise floors by. Default: 3 for a sample, else 0."),
    ] = None,
    model: Annotated[
        str | None,
        Option(metavar="NAME|FILE", help="The click model, to fit on the log or fitted."),
    ] = None,
    after_click: Annotated[
        Listed, Option(metavar="COLUMN=MODEL", help="A model of the value that follows a click.")
    ] = None,
    per_view: Annotated[
        Listed, Option(metavar="COLUMN=MODEL", help="A model of the value of a view.")
    ] = None,
    candidates: Annotated[Path | None, Option(metavar="TABLE", help="Items to offer.")] = None,
    pool: Annotated[int, Option(help="Or else, how many of the log's most shown items.")] = 100,
    replay: Annotated[
        Path | None, Option(metavar="LOG", help="Check the curve on a log with probabilities.")
    ] = None,
    pools: options.Pools = None,
    uniform: options.Uniform = False,
    missing: Missing = None,
    reading: options.Reading,
    seed: options.Seed = 0,
    as_json: options.Json = False,
) -> None:
    """Plan for the most of one objective with a bounded loss of others."""
    from frontlist.data.writing import replacing, write_table
    from frontlist.evaluation.report.plots import as_svg
    from frontlist.evaluation.tradeoffs.tradeoff import tradeoff
    from frontlist.objectives.goal import Goal

    check_table_output(output)
    check_table_output(curve)
    check_report(report)
    check_output(plot, [".svg"])
    terms = _pairs([each if "=" in each else f"{each}=1" for each in maximize], "--maximize")
    goal = Goal(
        {name: _number(weight, "--maximize") for name, weight in terms.items()},
        _floors(keep, "keep") + _floors(at_least, "at_least"),
        baseline.strip(),
        [_number(weight, "--slots") for weight in slots.split(",")],
        smoothing,
    )
    with progress_bar("Tracing the curve") as progress:
        findings = tradeoff(
            scores, goal, model=model, after_click=_pairs(after_click, "--after-click"),
            per_view=_pairs(per_view, "--per-view"), candidates=candidates, pool=pool, group=group,
            segment=segment, missing=missing, method=method, sample=sample, clusters=clusters,
            points=points, replay=replay, pools=pools, uniform=uniform, seed=seed,
            margin=margin, progress=progress, **reading,
        )  # fmt: skip
    for table, path in (findings.plan, output), (findings.tables["curve"], curve):
        if path is not None:
            write_table(table, path)
    if plot is not None:
        with replacing(plot) as scratch:
            scratch.write_bytes(as_svg(findings.plot))
    show_findings(findings, report, as_json)


def _floors(given: Listed, kind: str) -> list["Floor"]:
    from frontlist.objectives.goal import Floor

    floors, option = [], "--" + kind.replace("_", "-")
    for name, level in _pairs(given, option).items():
        objective, _, group = (part.strip() for part in name.partition(":"))
        floors.append(Floor(objective, group=group or None, **{kind: _number(level, option)}))
    return floors


def _pairs(given: Listed, option: str) -> dict[str, str]:
    usage = f"{option} takes COLUMN=VALUE, such as clicks=0.95"
    return options.parse_pairs(given, usage, at_last=True)


def _number(text: str, option: str) -> float:
    """
    >>> _number("95%", "--keep"), _number("0.95", "--keep")
    (0.95, 0.95)
    """
    try:
        return float(Decimal(text.removesuffix("%")) / (100 if text.endswith("%") else 1))
    except ArithmeticError as error:
        raise InputError(f"{option} needs a number such as 0.95, not {text!r}") from error
