"""From the schemes' regrets to tables, plots and a verdict for each setting of a sweep."""

from typing import Any

import msgspec
import numpy as np
import polars as pl

from frontlist.display import numbers
from frontlist.display.numbers import Format
from frontlist.evaluation.report import (
    CANNOT_TELL,
    Contest,
    Contrast,
    Findings,
    Intervals,
    Section,
    figures,
    frame_of,
)
from frontlist.evaluation.report.contest import READING
from frontlist.evaluation.report.tables import bounds, differences
from frontlist.evaluation.schemes.compare import SchemeResult
from frontlist.metrics.estimate import ratio

Place = tuple[int, float]
"""The live items, and the views in an interval."""
ABOUT_REGRET = (
    "Regret is the share of clicks lost against an oracle that knows every item's click rate: "
    f"lower is better. Each scheme is read against the one with the least. {READING}"
)
ABOUT_TRAITS = (
    "The favourite is the item that a scheme estimates to be best. Little regret on it means that "
    "the scheme finds the best item, and little on the others that it explores cheaply."
)


def summarise(sweep: dict[Place, list[SchemeResult]], facts: dict[str, Any]) -> Findings:
    rows: list[dict[str, Any]] = []
    unclear: list[Contrast] = []
    sections, clauses = [], []
    for (pool, views), found in sweep.items():
        ranked = sorted(found, key=lambda each: each.regret)
        # Runs are paired, as every scheme met the same worlds.
        regrets = {e.scheme: ratio(np.array(e.regrets), np.ones(len(e.regrets))) for e in ranked}
        contest = Contest(regrets, ranked[0].scheme, sign=-1)
        readings = {each.name: each.reading for each in contest.contrasts}
        own = [
            {"pool": pool, "views": views}
            | msgspec.structs.asdict(each)
            | {"settings": _settings(each), "verdict": readings.get(each.scheme, "least regret")}
            for each in ranked
        ]
        place = f"{pool:,} live items and {numbers.number(views)} views in an interval"
        sections += _sections(place, contest, frame_of(own), facts["segments"] > 1, not rows)
        clauses.append(_verdict(contest, ranked[0], f" with {place}" * (len(sweep) > 1)))
        rows, unclear = rows + own, unclear + contest.read_as(CANNOT_TELL)
    would_change = (
        "The order depends on traffic, the number of live items and their lifetimes. Set those to "
        "your site's, or give --log."
    )
    if not facts["tuned"]:
        would_change += " No scheme was tuned: --tune gives each its best settings."
    if unclear:
        would_change += " " + unclear[0].what_would_settle("runs")
    tables = {"results": frame_of(rows)}
    return Findings("Simulation", "; ".join(clauses), facts, tables, sections, (), would_change)


def _settings(result: SchemeResult) -> str:
    return ",".join(f"{name}={value:.3g}" for name, value in result.settings.items())


def _verdict(contest: Contest, best: SchemeResult, where: str) -> str:
    shown = Format.fitting([best.regret], is_percent=True)
    loss = f"loses {shown.interval(best.regret, best.low, best.high)} of an oracle's clicks"
    if not contest.contrasts:
        return f"{best.scheme} {loss}{where}"
    if close := [each.name for each in contest.read_as(CANNOT_TELL)]:
        rivals = numbers.listed(close, "or")
        return f"{CANNOT_TELL} {best.scheme} from {rivals}{where}: the first {loss}"
    second = contest.contrasts[0]
    points = [100 * (each or 0) for each in second.difference]
    gap = Format.fitting(points).interval(*points)
    return (
        f"{best.scheme} is best{where}: it {loss}, and the next, {second.name}, {gap} points more"
    )


def _sections(
    place: str, contest: Contest, results: pl.DataFrame, has_segments: bool, is_first: bool
) -> list[Section]:
    gaps = {each.name: each.difference for each in contest.contrasts}
    ranking = {
        "Scheme": results["scheme"],
        "Reading": results["verdict"],
        "Regret": figures(bounds(results, "regret"), is_percent=True),
        "Extra regret, in points": differences(map(gaps.get, results["scheme"]), True),
        "Click rate": figures(results["click_rate"], is_percent=True),
    }
    if has_segments:
        lifts = figures(results["lift"], is_percent=True, is_signed=True)
        ranking["Lift over an oracle without segments"] = lifts
    traits = {
        "Scheme": results["scheme"],
        "Views on the favourite": figures(results["favourite_share"], is_percent=True),
        "Regret on it": figures(results["favourite_regret"], is_percent=True),
        "Regret on the others": figures(results["other_regret"], is_percent=True),
        "Settings": results["settings"].str.replace_all(",", ", "),
    }
    plot = Intervals("Regret (lower is better)", results, "scheme", "regret", is_percent=True)
    return [
        Section(place, ABOUT_REGRET * is_first, pl.DataFrame(ranking), [plot]),
        Section("Their traits and settings", ABOUT_TRAITS * is_first, pl.DataFrame(traits)),
    ]
