"""From each fold's marks to tables, plots and a verdict."""

import itertools
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import polars as pl

from frontlist.display import numbers
from frontlist.evaluation.offline.fold import ITEM_EVENTS, Marks
from frontlist.evaluation.offline.predictors import REFERENCES
from frontlist.evaluation.offline.simple_lists import NAMES as SIMPLE_LISTS
from frontlist.evaluation.offline.task import POSITIVE_ONLY, RATINGS, Task
from frontlist.evaluation.offline.wording import GROUPS, wording_of
from frontlist.evaluation.report import (
    CANNOT_TELL,
    Contest,
    Findings,
    Intervals,
    Lines,
    Plot,
    Section,
    figures,
    frame_of,
)
from frontlist.evaluation.report.contest import BETTER, READING
from frontlist.evaluation.report.tables import bounds, side_by_side
from frontlist.metrics.estimate import Estimate, average
from frontlist.numerics.arrays import Ints

ONLINE = " (online)"
CURVES = {
    "roc": ("ROC", "false positive rate", "true positive rate"),
    "precision_recall": ("Precision and recall", "recall", "precision"),
    "calibration": ("Calibration", "predicted", "observed"),
}
ABOUT_REFERENCES = (
    "Two references need no model: most-popular predicts each item's mean and ranks by its count "
    "of positives, and constant predicts one mean for everything. The better is the baseline."
)
ABOUT_SIMPLE_LISTS = (
    "Four lists need no model: trending counts recent views, co-visits adds what followed the "
    "reader's last reads, newest-first goes by age, and most-popular counts all views. Each is "
    "tuned on the training rows and learns every view. The best is the baseline."
)
Key = TypeVar("Key")
Value = TypeVar("Value")


def summarise(
    task: Task,
    marks: dict[str, list[Marks]],
    sizes: dict[tuple[str, str], int],
    tuning: list[dict[str, Any]],
    facts: dict[str, Any],
) -> Findings:
    metrics = {
        name: {key: average(found) for key, found in _by_key(f.metrics for f in folds).items()}
        for name, folds in marks.items()
    }
    results = frame_of(
        [
            {"model": name, "metric": metric, **estimate.cells()}
            for name, found in metrics.items()
            for metric, estimate in found.items()
        ]
    )
    comparisons = frame_of(
        [
            {"model": first, "against": second, "metric": metric}
            | (estimate - metrics[second][metric]).cells("difference")
            for first, second in itertools.combinations(metrics, 2)
            for metric, estimate in metrics[first].items()
            if metric in metrics[second]
        ]
    )
    by_row = f"hit_rate@{task.k}" if task.kind == POSITIVE_ONLY else task.main
    groups = {name: _by_key(each.groups for each in folds) for name, folds in marks.items()}
    breakdown = frame_of(
        [
            {"by": key[0], "group": key[1], "rows": size, "model": name, "metric": by_row}
            | _average_group(found[key]).cells()
            for key, size in sizes.items()
            for name, found in groups.items()
            if key in found
        ]
    )
    curves = frame_of(
        [
            {"curve": curve, "model": name, "x": x, "y": y}
            for name, folds in marks.items()
            for curve, (xs, ys) in folds[0].curves.items()
            for x, y in zip(xs.tolist(), ys.tolist(), strict=True)
        ]
    )
    tables = {"results": results, "comparisons": comparisons, "breakdown": breakdown}
    tables |= {"tuning": frame_of(tuning), "curves": curves}
    contest = contest_of({name: found[task.main] for name, found in metrics.items()}, task.sign)
    tables["decision"] = frame_of(contest.rows("model"))
    notes = []
    if facts["catalogue_users_left_out"]:
        notes.append(
            f"The catalogue was ranked for a random {facts['catalogue_users']:,} "
            f"{'views' if task.streams else 'users'}. "
            "Raise --catalogue-users to narrow those intervals."
        )
    main = wording_of(task.main)
    verdict = contest.verdict(f"{main.name} ({main.direction})", contest.baseline)
    sections = _sections(task, contest, tables, by_row)
    would_change = _would_change(contest, facts["split"])
    return Findings("Evaluation", verdict, facts, tables, sections, notes, would_change)


def contest_of(main: Mapping[str, Estimate], sign: int) -> Contest:
    """The models against the best reference, which is what a site could run without one."""
    references = [
        name for name in main if name.removesuffix(ONLINE) in (*REFERENCES, *SIMPLE_LISTS)
    ]
    baseline = max(references, key=lambda name: sign * main[name].value)
    kept = {name: each for name, each in main.items() if name not in references or name == baseline}
    return Contest(kept if len(kept) > 1 else main, baseline, sign)


def _by_key(folds: Iterable[Mapping[Key, Value]]) -> dict[Key, list[Value]]:
    gathered: dict[Key, list[Value]] = {}
    for fold in folds:
        for key, value in fold.items():
            gathered.setdefault(key, []).append(value)
    return gathered


def _average_group(folds: list[tuple[Estimate, Ints]]) -> Estimate:
    count = 1 + max(members[-1] for _, members in folds)
    return average(
        [
            replace(each, influence=1.0 * np.bincount(members, each.influence, count))
            for each, members in folds
        ]
    )


def _would_change(contest: Contest, split: str) -> str:
    if contest.read_as(BETTER):
        text = "This measures predictions of past responses. What a model earns when it chooses "
        text += "the lists can differ, and a replay or a bucket test would show it."
    elif unclear := contest.read_as(CANNOT_TELL):
        text = unclear[0].what_would_settle("test users")
    else:
        text = "More training rows, features or other settings could. More test rows would not."
    if split.startswith(("random", "users", "items")):
        text += " This split is not by time, so later traffic may rank the models otherwise."
    return text


def _sections(
    task: Task, contest: Contest, tables: dict[str, pl.DataFrame], by_row: str
) -> list[Section]:
    results, main = tables["results"], wording_of(task.main)
    lifts = tables["decision"].select("model", "lift", low="lift_low", high="lift_high")
    title = f"Change in {main.name} against {contest.baseline} ({main.direction})"
    online = " A model marked (online) learns each test row after predicting it."
    references = ABOUT_SIMPLE_LISTS if task.streams else ABOUT_REFERENCES
    sections = [
        Section(
            f"{main.title} against {contest.baseline}",
            f"{main.title} is {main.meaning}: {main.direction}. {references} {READING}"
            + online * any(name.endswith(ONLINE) for name in contest.estimates),
            contest.table("Model", main.title),
            [Intervals(title, lifts, "model", "lift", 0.0, is_percent=True)],
        )
    ]
    sections += [each for group in GROUPS if (each := _metrics(group, results))]
    if len(tuning := tables["tuning"]):
        text = f"The {main.name} of each setting on a fifth of the training rows: {main.direction}."
        names = {"model": "Model", "settings": "Settings", "fold": "Fold", "value": main.title}
        shown = tuning.select(*names, "chosen").rename(names | {"chosen": "Chosen"})
        sections.append(Section("Tuning", text, shown, keys=3))
    if len(curves := tables["curves"]):
        plots: list[Plot] = [
            Lines(title, part.rename({"x": x, "y": y}), x, y, "model", x != "recall", percents)
            for curve, (title, x, y) in CURVES.items()
            for part in [curves.filter(curve=curve)]
            for percents in ["" if (curve, task.kind) == ("calibration", RATINGS) else "xy"]
        ]
        text = "In the first two, higher is better. A calibrated model follows the dotted line."
        sections.append(Section("Curves", text, plots=plots, is_detail=True))
    sections += [_breakdown(part, by_row) for part in tables["breakdown"].partition_by("by")]
    pairs = tables["comparisons"].filter(metric=task.main)
    differences = {
        "Model": pairs["model"],
        "Against": pairs["against"],
        "Difference": figures(bounds(pairs, "difference"), is_signed=True),
        "p": figures(map(numbers.p_value, pairs["p_value"])),
    }
    text = f"Paired by user, and not adjusted for their number: {main.direction}."
    title = f"Every difference in {main.name}"
    return [*sections, Section(title, text, pl.DataFrame(differences), is_detail=True, keys=2)]


def _metrics(group: str, results: pl.DataFrame) -> Section | None:
    metrics = [name for name in dict.fromkeys(results["metric"]) if wording_of(name).group == group]
    if not metrics:
        return None
    models = results.filter(pl.col("metric").is_in(metrics))["model"].unique(maintain_order=True)
    columns, meanings = {"Model": models}, []
    for metric in metrics:
        wording, part = wording_of(metric), results.filter(metric=metric)
        found = dict(zip(part["model"], bounds(part), strict=True))
        columns[wording.title] = figures(map(found.get, models), is_percent=wording.is_percent)
        meanings.append(f"{wording.title} is {wording.meaning} ({wording.direction}).")
    return Section(group, " ".join(meanings), pl.DataFrame(columns))


def _breakdown(part: pl.DataFrame, metric: str) -> Section:
    by, wording = part["by"][0], wording_of(metric)
    title = f"{wording.title} by " + ("known and new" if by == "known" else by)
    part = part.rename({"group": "Group", "rows": "Rows"})
    table = side_by_side(part, ["Group", "Rows"], "model", wording.is_percent)
    is_detail = by in ("user's events", "item's events")
    plots = []
    if (is_detail or by == ITEM_EVENTS) and len(table) > 1:
        lines = part.rename({"value": wording.name, "Group": by})
        plots.append(
            Lines(title, lines, by, wording.name, "model", percents="y" * wording.is_percent)
        )
    return Section(title, f"{wording.direction.capitalize()}.", table, plots, is_detail)
