"""A plan and its curve as tables, plots and sentences."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import polars as pl

from frontlist.evaluation.report import Findings, Lines, Plot, Section, frame_of
from frontlist.evaluation.tradeoffs.curve import swept_objective
from frontlist.objectives.goal import Goal
from frontlist.objectives.plan import Result

if TYPE_CHECKING:
    from matplotlib.axes import Axes

BASELINE, CHOSEN = "baseline", "chosen"
MISSED = 0.001


@dataclass(frozen=True, repr=False, kw_only=True)
class Tradeoff(Findings):
    """`tables` has `results`, `floors`, `curve`, and `replay` if there was a log to replay."""

    plan: pl.DataFrame
    """`user`, `item`, `probability` and, with several slots, `position`."""
    plot: Plot


@dataclass(frozen=True)
class Frontier:
    """Points with an interval in both directions."""

    title: str
    across: pl.DataFrame
    up: pl.DataFrame

    def draw(self, axes: "Axes") -> None:
        x, y = (
            each.cast({"value": float, "low": float, "high": float})
            for each in (self.across, self.up)
        )
        axes.hlines(
            y["value"].to_numpy(), x["low"].to_numpy(), x["high"].to_numpy(), color="#c5ccd6"
        )
        axes.vlines(
            x["value"].to_numpy(), y["low"].to_numpy(), y["high"].to_numpy(), color="#c5ccd6"
        )
        series = x["plan"].replace_strict([BASELINE, CHOSEN], [BASELINE, CHOSEN], default="curve")
        _lines(
            self.title, series, x["value"], y["value"], x["objective"][0], y["objective"][0]
        ).draw(axes)


def report(
    goal: Goal,
    chosen: Result,
    curve: Sequence[Result],
    replayed: list[dict[str, Any]],
    plan: pl.DataFrame,
    facts: dict[str, Any],
    notes: list[str],
) -> Tradeoff:
    swept, before = swept_objective(goal), goal.total(chosen.baseline)
    totals = {name: (chosen.baseline[name], chosen.totals[name]) for name in goal.objectives}
    results = frame_of(
        [
            {"objective": name, "baseline": base, "value": value, "share": _share(value, base)}
            for name, (base, value) in (totals | {goal.name: (before, chosen.value)}).items()
        ]
    )
    floors = frame_of(
        [
            {"floor": held.floor.name, "keep": held.floor.keep, "level": held.level}
            | {"reached": held.reached, "baseline": held.baseline, "shadow_price": held.price}
            for held in chosen.floors
        ]
    )
    points = frame_of(
        [
            {"point": number + 1, "kept": _share(each.totals[swept], each.baseline[swept])}
            | {f"{name} per visit": each.totals[name] for name in (swept, *goal.weights)}
            | {"value": each.value, "share": _share(each.value, before)}
            | {"shadow_price": each.floors[0].price if number else 0.0}
            for number, each in enumerate(curve)
        ]
    )
    plot = _lines(
        f"Predicted {goal.name} against {swept}",
        ["curve"] * len(curve) + [BASELINE, CHOSEN],
        [*(each.totals[swept] for each in curve), chosen.baseline[swept], chosen.totals[swept]],
        [*(each.value for each in curve), before, chosen.value],
        swept, goal.name,
    )  # fmt: skip
    tables = {"results": results, "floors": floors, "curve": points}
    shown = points.drop("value", strict=False) if goal.name in goal.weights else points
    explanation = f"A shadow price is the {goal.name} gained for each unit that a floor gives up."
    sections = [
        Section("Predicted for each visit", f"The baseline maximises {goal.baseline}.", results),
        *([Section("Floors", explanation, floors)] if chosen.floors else []),
        Section(
            "Predicted trade-off", f"The floor on {swept} moves.", shown if curve else None, [plot]
        ),
    ]
    if replayed:
        tables["replay"] = table = frame_of(replayed)
        sides = (table.filter(pl.col("objective") == name) for name in (swept, goal.name))
        frontier = Frontier(f"Replayed {goal.name} against {swept}", *sides)
        text = "For each visit, with 95% intervals. Differences are from the baseline, paired."
        sections.append(Section("Replayed", text, table, [frontier]))
    notes = [*_cautions(chosen, len(curve), swept), *notes]
    verdict = _verdict(goal, results)
    return Tradeoff("Trade-off", verdict, facts, tables, sections, notes, plan=plan, plot=plot)


def _lines(title: str, series: Any, x: Any, y: Any, across: str, up: str) -> Lines:
    across, up = f"{across} per visit", f"{up} per visit "
    table = pl.DataFrame({"plan": series, across: x, up: y})
    return Lines(
        title, table.sort(pl.col("plan") != "curve", maintain_order=True), across, up, "plan"
    )


def _share(value: float, baseline: float) -> float | None:
    return value / baseline if baseline > 0 else None


def _verdict(goal: Goal, results: pl.DataFrame) -> str:
    changes = [
        f"{name} {value:.4g} a visit" if share is None else f"{name} {share - 1:+.1%}"
        for name, _, value, share in results.iter_rows()
    ]
    return f"predicted {', '.join(changes)}, against the plan that maximises {goal.baseline}"


def _cautions(result: Result, points: int, swept: str) -> list[str]:
    notes = [f"There is no trade-off: the goal costs no {swept}."] * (points == 1)
    for held in result.floors:
        if held.floor.keep and not held.baseline:
            notes.append(
                f"The baseline plan gets no {held.floor.name}, so a share of that asks for nothing."
            )
        elif held.level and (gap := (held.level - held.reached) / abs(held.level)) > MISSED:
            notes.append(f"This approximation misses the floor on {held.floor.name} by {gap:.1%}.")
    return notes
