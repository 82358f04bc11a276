"""From an experiment's figures to a verdict and a page."""

from typing import Any

import polars as pl

from frontlist.evaluation.experiments.checks import holm
from frontlist.evaluation.experiments.trial import Metric, Trial
from frontlist.evaluation.report import (
    CANNOT_TELL,
    Findings,
    Intervals,
    Lines,
    Plot,
    Section,
    frame_of,
)

Rows = list[dict[str, Any]]
SHOWN = ("metric", "bucket", "value", "difference", "low", "high", "p_value")


def summarise(trial: Trial, metrics: list[Metric], rows: dict[str, Rows]) -> Findings:
    tested = [row for row in rows["results"] if row["p_value"] is not None]
    for row in rows["results"]:
        row["p_adjusted"] = None
    for row, adjusted in zip(tested, holm([row["p_value"] for row in tested]), strict=True):
        row["p_adjusted"] = adjusted
    sample_ratio = rows["checks"][0]
    facts = {
        "control": trial.buckets.names[0],
        "rows": len(trial.table),
        "users": len(trial.users.names),
        "buckets_by": "request" if trial.is_by_request else "user",
        "sample_ratio_p": sample_ratio["p_value"],
    }
    changes = [
        f"{row['bucket']} {'raises' if row['difference'] > 0 else 'lowers'} {row['metric']}"
        for row in tested
        if row["p_adjusted"] < 0.05
    ]
    verdict = "; ".join(changes) or f"{CANNOT_TELL}: no bucket clearly differs from the control"
    if sample_ratio["status"] == "failed":
        verdict = f"{CANNOT_TELL}: the buckets are not of their intended sizes"
    tables = {name: frame_of(each) for name, each in rows.items()}
    notes = _notes(trial, metrics, rows["checks"])
    return Findings("Experiment", verdict, facts, tables, _sections(tables), notes)


def _notes(trial: Trial, metrics: list[Metric], checks: Rows) -> list[str]:
    notes = []
    for check in (each for each in checks if each["status"] != "ok"):
        subject, p = check["subject"], f"(p = {check['p_value'] or 0:.2g})"
        if check["check"] == "sample ratio":
            notes.append(
                f"The numbers of {subject} in the buckets are further from their shares than "
                f"chance explains {p}. Look for lost rows, or give the intended --shares."
            )
        elif check["check"] == "balance":
            notes.append(f"The buckets differ in {subject} {p}.")
        else:
            notes.append(
                f"A/A tests of {subject} misfire: it has too few users, or too wild values."
            )
    if trial.crossing_users and not trial.is_by_request:
        notes.append(f"{trial.crossing_users:,} users are in more than one bucket.")
    for metric in metrics:
        if metric.blanks:
            notes.append(
                f"{metric.blanks:,} rows have no {metric.name} and are left out of its mean. "
                "If they mean 0, give --missing 0."
            )
    return notes


def _sections(tables: dict[str, pl.DataFrame]) -> list[Section]:
    results, segments, days = tables["results"], tables["segments"], tables["days"]
    sections = [
        Section(
            "Results",
            "Low and high bound the difference from the control (95%). The verdict goes by the "
            "p-value adjusted for the number of tests.",
            results.select(*SHOWN, "p_adjusted"),
            _differences(results, pl.col("bucket")),
        ),
        Section("Checks", table=tables["checks"]),
        Section(
            "Sample size",
            "Users in each bucket, for 80% power at the 5% level.",
            tables["sample_size"],
        ),
    ]
    for part in segments.partition_by("by") if len(segments) else ():
        plots = _differences(part, pl.col("group") + ", " + pl.col("bucket"))
        table = part.select("group", *SHOWN).sort("metric", maintain_order=True)
        sections.append(Section(f"By {part['by'][0]}", "Not adjusted.", table, plots))
    if len(days):
        values = days.select("day", "metric", "bucket", "value", low="value_low", high="value_high")
        lines = [
            Lines(part["metric"][0], part, "day", "value", "bucket")
            for part in values.partition_by("metric")
        ]
        first = days.filter(metric=days["metric"][0]).select("day", "bucket", users="units")
        lines.append(Lines("Traffic", first, "day", "users", "bucket"))
        sections.append(Section("By day", plots=lines, is_detail=True))
        sections.append(Section("Each day", table=days.select("day", *SHOWN), is_detail=True))
    return sections


def _differences(table: pl.DataFrame, label: pl.Expr) -> list[Plot]:
    parts = table.drop_nulls("difference").with_columns(label=label).partition_by("metric")
    return [
        Intervals(f"Difference in {part['metric'][0]}", part, "label", "difference", 0.0)
        for part in parts
        if len(part)
    ]
