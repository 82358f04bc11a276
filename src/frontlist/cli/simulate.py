"""`frontlist simulate`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from frontlist.cli import options
from frontlist.cli.commands import OptionGroup
from frontlist.cli.output import (
    Report,
    check_output,
    check_report,
    check_table_output,
    progress_bar,
    show_findings,
)

PLOT_ENDINGS = ".png", ".svg", ".pdf"


def _scenario(
    lifetime: Annotated[float | None, Option(help="The mean, in intervals. Default: 20.")] = None,
    intervals: Annotated[int | None, Option(help="The length of a run. Default: 1000.")] = None,
    rate: Annotated[float | None, Option(help="Items' mean click rate. Default: 0.04.")] = None,
    shape: Annotated[float | None, Option(help="The rates' Gamma shape. Default: 4.")] = None,
    drift: Annotated[
        float | None, Option(help="The sd of a log rate's step each interval.")
    ] = None,
    segments: Annotated[int | None, Option(help="Groups of users, each with its plan.")] = None,
    taste: Annotated[float | None, Option(help="How far segments differ. Default: 0.3.")] = None,
) -> dict[str, Any]:
    return options.parse_settings(
        None, lifetime=lifetime, intervals=intervals, rate=rate, shape=shape, drift=drift,
        segments=segments, taste=taste,
    )  # fmt: skip


def simulate(
    *,
    scheme: Annotated[
        options.Listed,
        Option(metavar="NAME[:SETTING=VALUE,...]", help="Repeat it to compare, or give `all`."),
    ] = None,
    pool: Annotated[
        list[int] | None, Option(help="Live items. Repeat it for a sweep. Default: 20.")
    ] = None,
    views: Annotated[
        list[float] | None,
        Option(help="Views in an interval. Repeat it for a sweep. Default: 1000."),
    ] = None,
    scenario: Annotated[dict[str, Any], OptionGroup(_scenario)],
    delay: Annotated[int, Option(help="Intervals before clicks are known.")] = 0,
    discount: Annotated[
        float | None, Option(help="Counts kept each interval. Default: the likeliest.")
    ] = None,
    log: Annotated[
        Path | None, Option("--log", metavar="LOG", help="A random bucket's log, as the truth.")
    ] = None,
    interval: Annotated[float, Option(help="With --log, the seconds in an interval.")] = 300,
    column: options.Column = None,
    names: options.Names = None,
    runs: Annotated[int, Option(help="How many times each scheme is run.")] = 10,
    tune: Annotated[bool, Option("--tune", help="Choose settings on an earlier period.")] = False,
    plot: Annotated[Path | None, Option(metavar="FILE", help="A .png, .svg or .pdf file.")] = None,
    report: Report = None,
    output: options.TableOutput = None,
    seed: options.Seed = 0,
    as_json: options.Json = False,
) -> None:
    """Rank explore-exploit schemes by their regret against an oracle."""
    from frontlist.data.writing import write_table
    from frontlist.evaluation.schemes.simulate import USUAL, simulate

    check_table_output(output)
    check_output(plot, PLOT_ENDINGS)
    check_report(report)
    with progress_bar("Simulating") as progress:
        findings = simulate(
            scheme or USUAL, pool=pool or (), views=views or (), delay=delay, discount=discount,
            log=log, interval=interval, columns=options.parse_columns(column), names=names,
            runs=runs, tune=tune, seed=seed, progress=progress, **scenario,
        )  # fmt: skip
    if plot is not None:
        findings.save_plot(plot)
    if output is not None:
        write_table(findings.results.drop("regrets"), output)
    show_findings(findings, report, as_json)
