"""`frontlist simulate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from frontlist.cli import options
from frontlist.cli.output import check_table_output, progress_bar, show
from frontlist.errors import InputError

if TYPE_CHECKING:
    from frontlist.explore import Policy

USUAL = "horizon-index", "bayes2x2", "thompson", "b-ucb1", "softmax", "epsilon-greedy"
PLOT_ENDINGS = ".png", ".svg", ".pdf"
SHOWN = "regret", "click_rate", "favourite_share", "favourite_regret", "other_regret"


def simulate(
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
    lifetime: Annotated[float | None, Option(help="The mean, in intervals. Default: 20.")] = None,
    intervals: Annotated[int | None, Option(help="The length of a run. Default: 1000.")] = None,
    rate: Annotated[float | None, Option(help="Items' mean click rate. Default: 0.04.")] = None,
    shape: Annotated[float | None, Option(help="The rates' Gamma shape. Default: 4.")] = None,
    drift: Annotated[
        float | None, Option(help="The sd of a log rate's step each interval.")
    ] = None,
    segments: Annotated[int | None, Option(help="Groups of users, each with its plan.")] = None,
    taste: Annotated[float | None, Option(help="How far segments differ. Default: 0.3.")] = None,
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
    runs: Annotated[int, Option(min=1, max=10_000)] = 10,
    tune: Annotated[bool, Option("--tune", help="Choose settings on an earlier period.")] = False,
    plot: Annotated[Path | None, Option(metavar="FILE", help="A .png, .svg or .pdf file.")] = None,
    output: options.TableOutput = None,
    seed: options.Seed = 0,
    as_json: options.Json = False,
) -> None:
    """Rank explore-exploit schemes by their regret against an oracle."""
    from dataclasses import replace

    import msgspec

    from frontlist.data.dataset import read
    from frontlist.data.writing import check_writable
    from frontlist.evaluation.schemes import Result, Scenario, World, compare, world_from_log

    chosen = _schemes(scheme or list(USUAL))
    check_table_output(output)
    if plot:
        check_writable(plot, PLOT_ENDINGS)
    if log and output and log.resolve() == output.resolve():
        raise InputError(f"{output} is the log. Write the results somewhere else")
    if len(pool or []) > 1 and len(views or []) > 1:
        raise InputError("repeat either --pool or --views, not both")
    numbers = {"lifetime": lifetime, "intervals": intervals, "rate": rate, "shape": shape}
    numbers |= {"drift": drift, "segments": segments, "taste": taste}
    given: dict[str, Any] = {name: value for name, value in numbers.items() if value is not None}

    sources: dict[tuple[float, float], Scenario | World] = {}
    if log is None:
        for size in pool or [Scenario.pool]:
            for traffic in views or [Scenario.views]:
                sources[size, traffic] = Scenario(size, traffic, delay=delay, **given)
    elif given or pool:
        raise InputError(f"--{next(iter(given), 'pool')} cannot go with --log, which sets it")
    else:
        data = read(log, columns=options.parse_columns(column), names=names)
        world = world_from_log(data, interval, delay)
        live = round(world.rates.shape[1] / len(world.traffic))
        for traffic in views or [float(world.traffic.mean())]:
            Scenario(views=traffic)  # It has the same limits.
            scaled = world.traffic * (traffic / world.traffic.mean())
            sources[live, traffic] = replace(world, traffic=scaled)

    results: dict[tuple[float, float], list[Result]] = {}
    with progress_bar("Simulating") as progress:
        for place, source in sources.items():
            results[place] = compare(
                [each for each, _ in chosen], source, runs=runs, tune=tune,
                fixed=[fixed for _, fixed in chosen], discount=discount, seed=seed,
                progress=lambda done, of: progress(len(results) * of + done, len(sources) * of),
            )  # fmt: skip
    rows = [
        {"pool": size, "views": traffic} | msgspec.structs.asdict(each)
        for (size, traffic), found in results.items()
        for each in sorted(found, key=lambda each: each.regret)
    ]
    if plot:
        from frontlist.evaluation.schemes import plots

        by_views = len(views or []) > 1
        sweep = {place[by_views]: found for place, found in results.items()}
        plots.plot(
            sweep, "Views in an interval" if by_views else "Live items", plot, (segments or 1) > 1
        )
    if output:
        _write(rows, output)
    if as_json:
        show({"results": rows}, True)
    else:
        _print(rows, (*SHOWN, "lift") if (segments or 1) > 1 else SHOWN)


def _schemes(choices: list[str]) -> list[tuple["Policy", list[str]]]:
    """Each policy, and the settings that were given for it."""
    from frontlist.explore import POLICIES, policy

    schemes = []
    for choice in choices:
        name, _, text = choice.partition(":")
        pairs = [part.partition("=") for part in text.split(",") if part.strip()]
        if not all(equals for _, equals, _ in pairs):
            raise InputError(
                f"--scheme takes NAME:SETTING=VALUE, such as ucb:width=2, not {choice!r}"
            )
        settings = {setting.strip(): value.strip() for setting, _, value in pairs}
        for each in POLICIES if name == "all" else [name]:
            schemes.append((policy(each, settings), list(settings)))
    return schemes


def _settings(row: dict[str, Any]) -> str:
    return ",".join(f"{name}={value:.3g}" for name, value in row["settings"].items())


def _write(rows: list[dict[str, Any]], output: Path) -> None:
    import polars as pl

    from frontlist.data.writing import write_table

    frame = pl.DataFrame([row | {"settings": _settings(row)} for row in rows])
    write_table(frame.drop("regrets"), output)


def _print(rows: list[dict[str, Any]], shown: tuple[str, ...]) -> None:
    lines = [["scheme", "pool", "views", *(name.replace("_", " ") for name in shown), "settings"]]
    for row in rows:
        cells = [f"{row[name]:.{2 if name == 'click_rate' else 1}%}" for name in shown]
        cells[0] += "" if row["high"] is None else f" ± {row['high'] - row['regret']:.1%}"
        lines.append(
            [row["scheme"], f"{row['pool']:,}", f"{row['views']:,.6g}", *cells, _settings(row)]
        )
    widths = [max(map(len, cells)) for cells in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(str.ljust, line, widths)).rstrip())
