"""From each fold's marks to tables, plots and a verdict."""

import itertools
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import polars as pl

from frontlist.evaluation.columns import side_by_side
from frontlist.evaluation.offline.fold import ITEM_EVENTS, Marks
from frontlist.evaluation.offline.task import POSITIVE_ONLY, Task
from frontlist.evaluation.report import (
    CANNOT_TELL,
    Findings,
    Intervals,
    Lines,
    Plot,
    Section,
    frame_of,
)
from frontlist.metrics.estimate import Estimate, average
from frontlist.numerics.arrays import Ints

ONLINE = " (online)"
CURVES = {
    "roc": ("ROC", "false positive rate", "true positive rate"),
    "precision_recall": ("Precision and recall", "recall", "precision"),
    "calibration": ("Calibration", "predicted", "observed"),
}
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
    main = {name: found[task.main] for name, found in metrics.items()}
    notes = []
    if facts["catalogue_users_left_out"]:
        notes.append(
            f"The catalogue was ranked for a random {facts['catalogue_users']:,} users. "
            "Raise --catalogue-users to narrow those intervals."
        )
    sections = _sections(task, tables, by_row)
    return Findings("Evaluation", _verdict(task, main), facts, tables, sections, notes)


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


def _verdict(task: Task, main: dict[str, Estimate]) -> str:
    best, *others = sorted(main, key=lambda name: -task.sign * main[name].value)
    p_values = {name: (main[best] - main[name]).p_value() for name in others}
    if close := [name for name, p in p_values.items() if p is None or p >= 0.05]:
        return f"{CANNOT_TELL} {best} from {' or '.join(close)} by {task.main}"
    return f"{best} is best by {task.main}"


def _sections(task: Task, tables: dict[str, pl.DataFrame], by_row: str) -> list[Section]:
    results, comparisons, curves = tables["results"], tables["comparisons"], tables["curves"]
    is_main = pl.col("metric") == task.main
    plotted = dict.fromkeys([task.main, f"catalogue_ndcg@{task.k}"])
    parts = {metric: results.filter(metric=metric) for metric in plotted}
    sections = [
        Section(
            "Metrics",
            "With 95% intervals by user. Catalogue metrics rank every item; the other list "
            "metrics rank a user's own test rows.",
            side_by_side(results, ["metric"], "model"),
            [Intervals(metric, part, "model") for metric, part in parts.items() if len(part)],
        ),
        Section(
            f"Differences in {task.main}",
            "Paired by user, so they can be clear where the intervals above overlap.",
            comparisons.filter(is_main).drop("metric"),
        ),
    ]
    if len(tables["tuning"]):
        text = f"The {task.main} of each setting, on a fifth of the training rows."
        sections.append(Section("Tuning", text, tables["tuning"]))
    if len(curves):
        plots: list[Plot] = [
            Lines(title, part.rename({"x": x, "y": y}), x, y, "model", diagonal=x != "recall")
            for curve, (title, x, y) in CURVES.items()
            for part in [curves.filter(curve=curve)]
        ]
        sections.append(Section("Curves", plots=plots, is_detail=True))
    for part in tables["breakdown"].partition_by("by"):
        by = part["by"][0]
        title = f"{by_row} by " + ("known and new" if by == "known" else by)
        plot = Lines(title, part.rename({"value": by_row}), "group", by_row, "model")
        table = side_by_side(part, ["group", "rows"], "model")
        is_detail = by in ("user's events", "item's events")
        is_curve = is_detail or by == ITEM_EVENTS
        sections.append(
            Section(title, "", table, [plot] * (is_curve and len(table) > 1), is_detail)
        )
    sections.append(
        Section("Other differences", table=comparisons.filter(~is_main), is_detail=True)
    )
    return sections
