"""A plan and its curve as tables, plots and sentences."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import polars as pl

from frontlist.display import numbers
from frontlist.evaluation.report import (
    CANNOT_TELL,
    Contrast,
    Findings,
    Lines,
    Plot,
    Section,
    figures,
    frame_of,
)
from frontlist.evaluation.report.contest import (
    BETTER,
    DIRECTIONS,
    READING,
    WORSE,
    bounded,
    contrast_table,
    contrasts_of,
)
from frontlist.evaluation.report.tables import side_by_side
from frontlist.evaluation.tradeoffs.curve import swept_objective
from frontlist.metrics.estimate import Estimate
from frontlist.objectives.goal import Floor, Goal
from frontlist.objectives.plan import Result

if TYPE_CHECKING:
    from matplotlib.axes import Axes

BASELINE, CHOSEN = "baseline", "chosen"
MISSED = 0.001
CHANGE = (
    "difference",
    "difference_low",
    "difference_high",
    "lift",
    "lift_low",
    "lift_high",
    "verdict",
)


@dataclass(frozen=True, repr=False, kw_only=True)
class Tradeoff(Findings):
    """`tables` has `results`, `floors`, `curve`, and `replay` if there was a log to replay."""

    plan: pl.DataFrame
    """`user`, `item`, `probability` and, with several slots, `position`."""
    plot: Plot


class ReplayedPlan(NamedTuple):
    """By objective, for one visit."""

    estimates: dict[str, Estimate | None]
    predicted: dict[str, float]
    is_supported: bool


class Replay(NamedTuple):
    plans: dict[str, ReplayedPlan]
    logged: dict[str, Estimate]
    notes: list[str]

    def contrasts(self, plan: str, with_log: bool = False) -> dict[str, Contrast]:
        """Each objective against the baseline plan's, or against the logging policy's."""
        own, base = self.plans[plan], self.plans[BASELINE]
        others = self.logged if with_log else base.estimates
        pairs = [(name, each, others[name]) for name, each in own.estimates.items()]
        is_trusted = own.is_supported and (with_log or base.is_supported)
        found = contrasts_of(pairs, doubted=() if is_trusted else own.estimates)
        return {each.name: each for each in found}

    def rows(self) -> list[dict[str, Any]]:
        rows = []
        for label, plan in self.plans.items():
            for name, contrast in self.contrasts(label).items():
                change = (*contrast.difference, *contrast.lift, contrast.reading)
                rows.append(
                    {"plan": label, "objective": name, "predicted": plan.predicted[name]}
                    | dict(
                        zip(("value", "low", "high"), bounded(plan.estimates[name]), strict=True)
                    )
                    | (
                        dict.fromkeys(CHANGE)
                        if label == BASELINE
                        else dict(zip(CHANGE, change, strict=True))
                    )
                    | {"supported": plan.is_supported}
                )
        return rows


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
    replayed: Replay | None,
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
    sections = _predicted_sections(goal, swept, tables, plot)
    verdict = _prediction(goal, results, chosen)
    would_change = (
        "These are predictions, with no interval, and an optimiser favours what its models "
        "overrate. --replay measures the plan on a log with probabilities."
    )
    if replayed:
        tables["replay"] = frame_of(replayed.rows())
        sections = _replayed_sections(goal, swept, replayed, tables["replay"], sections)
        measured, would_change = _measurement(goal, replayed)
        verdict = f"{measured}. The scores had {verdict}"
    notes = [*_cautions(chosen, len(curve), swept), *notes]
    return Tradeoff(
        "Trade-off", verdict, facts, tables, sections, notes, would_change, plan=plan, plot=plot
    )


def _predicted_sections(
    goal: Goal, swept: str, tables: dict[str, pl.DataFrame], plot: Plot
) -> list[Section]:
    results, floors, curve = tables["results"], tables["floors"], tables["curve"]

    def changes(shares: pl.Series) -> pl.Series:
        return figures([numbers.change(None if each is None else each - 1) for each in shares])

    predicted = {
        "Objective": results["objective"],
        "Change": changes(results["share"]),
        "This plan": results["value"],
        "Baseline": results["baseline"],
    }
    text = f"The goal is more {goal.name}. The baseline is the plan that maximises {goal.baseline}."
    sections = [Section("Predicted for each visit", text, pl.DataFrame(predicted))]
    if len(floors):
        columns = {
            "Floor": floors["floor"],
            "Predicted to hold": floors["reached"]
            >= floors["level"] - MISSED * floors["level"].abs(),
            "Share to keep": figures(floors["keep"], is_percent=True),
            "Asked": floors["level"],
            "Reached": floors["reached"],
            "Baseline": floors["baseline"],
            "Shadow price": floors["shadow_price"],
        }
        text = f"A shadow price is the {goal.name} gained for each unit that a floor gives up."
        sections.append(Section("Floors", text, pl.DataFrame(columns)))
    shown = None
    if len(curve):
        columns = {
            "Plan": "point " + curve["point"].cast(pl.String),
            f"Share of {swept} kept": figures(curve["kept"], is_percent=True),
            f"Change in {goal.name}": changes(curve["share"]),
            **{name: curve[name] for name in curve.columns if name.endswith(" per visit")},
            "Shadow price": curve["shadow_price"],
        }
        shown = pl.DataFrame(columns)
    text = f"What other floors on {swept} would give. Up and to the right is better."
    return [*sections, Section("Predicted trade-off", text, shown, [plot])]


def _replayed_sections(
    goal: Goal, swept: str, replayed: Replay, table: pl.DataFrame, predicted: list[Section]
) -> list[Section]:
    """What was measured comes before what was predicted."""
    chosen, sections = replayed.plans[CHOSEN].estimates, []
    values = [bounded(each) for each in chosen.values()]
    for with_log, against in enumerate(
        [f"the plan that maximises {goal.baseline}", "the logging policy"]
    ):
        found = replayed.contrasts(CHOSEN, bool(with_log)).values()
        shown = contrast_table("Objective", list(chosen), "Per visit", values, list(found), False)
        shown = shown.with_columns(pl.col("Reading").replace(DIRECTIONS))
        text = (
            "What was running when the log was made."
            if with_log
            else f"Measured on the log. {READING}"
        )
        sections.append(Section(f"Replayed against {against}", text, shown))
    sides = (table.filter(pl.col("objective") == name) for name in (swept, goal.name))
    frontier = Frontier(f"Replayed {goal.name} against {swept}", *sides)
    lifts = (
        table.filter(pl.col("plan") != BASELINE)
        .select(
            "objective", "supported", Plan="plan", value="lift", low="lift_low", high="lift_high"
        )
        .rename({"supported": "Enough evidence"})
    )
    shown = side_by_side(
        lifts, ["Plan", "Enough evidence"], "objective", is_percent=True, is_signed=True
    )
    text = "Each plan's measured change from the baseline plan. The points are those of the curve."
    return [*sections, *predicted, Section("Replayed trade-off", text, shown, [frontier])]


def _lines(title: str, series: Any, x: Any, y: Any, across: str, up: str) -> Lines:
    across, up = f"{across} per visit", f"{up} per visit "
    table = pl.DataFrame({"plan": series, across: x, up: y})
    return Lines(
        title, table.sort(pl.col("plan") != "curve", maintain_order=True), across, up, "plan"
    )


def _share(value: float, baseline: float) -> float | None:
    return value / baseline if baseline > 0 else None


def _prediction(goal: Goal, results: pl.DataFrame, chosen: Result) -> str:
    changes = [
        f"{name} {numbers.number(value)} a visit"
        if share is None
        else f"{name} {numbers.change(share - 1)}"
        for name, _, value, share in results.iter_rows()
    ]
    text = f"predicted {', '.join(changes)}, against the plan that maximises {goal.baseline}"
    missed = list(_misses(chosen))
    return f"{text}, but it misses the floor on {numbers.listed(missed)}" if missed else text


def _measurement(goal: Goal, replayed: Replay) -> tuple[str, str]:
    """The verdict's opening, and what would change it."""
    if not (replayed.plans[CHOSEN].is_supported and replayed.plans[BASELINE].is_supported):
        verdict = f"{CANNOT_TELL}: the log has too little evidence for this plan or its baseline"
        return verdict, "A log with more random lists could judge it."
    found = replayed.contrasts(CHOSEN)
    own, of_log = found[goal.name], replayed.contrasts(CHOSEN, with_log=True)[goal.name]
    broken = [floor.name for floor in goal.floors if _is_broken(floor, replayed)]
    faults = [f"loses {goal.name}"] * (own.reading == WORSE)
    faults += [f"breaks its floor on {numbers.listed(broken)}"] * bool(broken)
    would_change = (
        "The log does not bear the predictions out. Fit them on more or later rows, or raise the "
        "floors, and replay again."
    )
    order = dict.fromkeys([goal.name, *found])
    sizes = [
        f"{name} {found[name].size}" for name in order if found[name].difference[0] is not None
    ]
    of_baseline = f"{', '.join(sizes)} against the plan that maximises {goal.baseline}"
    running = f"{goal.name} {of_log.size} against the logging policy"
    if faults:
        opening = f"in replay the plan {' and '.join(faults)}"
    elif of_log.reading == WORSE:
        verdict = f"in replay the plan is behind what is running: {running}. It has {of_baseline}"
        return (
            verdict,
            "Lower floors or better predictions could. Compare the other objectives too.",
        )
    elif own.reading == BETTER:
        opening = f"in replay the plan gains {goal.name}"
        would_change = (
            "Replay assumes that readers respond as they did. A bucket test would confirm it."
        )
    else:
        opening = f"{CANNOT_TELL} from replay whether the plan gains {goal.name}"
        would_change = own.what_would_settle("visits")
    return f"{opening}: {of_baseline}. It has {running}", would_change


def _is_broken(floor: Floor, replayed: Replay) -> bool:
    """Whether all of the measured interval is below it. Replay has no totals by group."""
    if floor.group is not None:
        return False
    if floor.keep is not None:
        high = replayed.contrasts(CHOSEN)[floor.objective].lift[2]
        return high is not None and 1 + high < floor.keep * (1 - MISSED)
    high, level = bounded(replayed.plans[CHOSEN].estimates[floor.objective])[2], floor.at_least or 0
    return high is not None and high < level - MISSED * abs(level)


def _misses(result: Result) -> dict[str, float]:
    gaps = {h.floor.name: (h.level - h.reached) / abs(h.level) for h in result.floors if h.level}
    return {name: gap for name, gap in gaps.items() if gap > MISSED}


def _cautions(result: Result, points: int, swept: str) -> list[str]:
    notes = [f"There is no trade-off: the goal costs no {swept}."] * (points == 1)
    for held in result.floors:
        if held.floor.keep and not held.baseline:
            notes.append(
                f"The baseline plan gets no {held.floor.name}, so a share of that asks for nothing."
            )
    for name, gap in _misses(result).items():
        notes.append(f"This approximation misses the floor on {name} by {gap:.1%}.")
    return notes
