"""From an experiment's figures to a verdict and a page."""

from dataclasses import replace
from typing import Any, NamedTuple

import polars as pl

from frontlist.data.cells import as_text
from frontlist.display import numbers
from frontlist.evaluation.experiments.trial import Metric, Trial
from frontlist.evaluation.report import (
    CANNOT_TELL,
    Contrast,
    Findings,
    Intervals,
    Lines,
    Plot,
    Section,
    figures,
    frame_of,
)
from frontlist.evaluation.report.contest import (
    DIRECTIONS,
    LEVEL,
    READING,
    contrast_table,
    contrasts_of,
)
from frontlist.evaluation.report.tables import bounds
from frontlist.metrics.estimate import Estimate

Rows = list[dict[str, Any]]
WITHHELD = "withheld"
MOST_CHANGES, MOST_LABELS = 3, 20


class Analysis(NamedTuple):
    """Of one experiment."""

    name: str
    trial: Trial
    metrics: list[Metric]
    estimates: dict[str, dict[str, Estimate]]
    """By metric and bucket."""
    rows: dict[str, Rows]

    @property
    def control(self) -> str:
        return self.trial.buckets.names[0]

    @property
    def is_withheld(self) -> bool:
        return bool(self.rows["checks"][0]["status"] == "failed")

    def said(self, text: str) -> str:
        return f"in {self.name}, {text}" if self.name else text


class Finding(NamedTuple):
    analysis: Analysis
    metric: Metric
    bucket: str
    contrast: Contrast


def summarise(analyses: list[Analysis], notes: list[str]) -> Findings:
    found = _findings(analyses)
    by_key = {(each.analysis.name, each.metric.name, each.bucket): each.contrast for each in found}
    rows: dict[str, Rows] = {}
    sections: list[Section] = []
    for each in analyses:
        for row in each.rows["results"]:
            contrast = by_key.get((each.name, row["metric"], row["bucket"]))
            row["p_adjusted"] = contrast and contrast.p_adjusted
            row["verdict"] = contrast and contrast.reading
        named = {"experiment": each.name} if each.name else {}
        for table, own in each.rows.items():
            rows.setdefault(table, []).extend(named | row for row in own)
        prefix = f"{each.name}: " * bool(each.name)
        notes = notes + [prefix + note for note in _notes(each)]
        sections += [replace(s, title=prefix + s.title) for s in _sections(each, by_key)]
    trials = [each.trial for each in analyses]
    facts = {
        "control": ", ".join(dict.fromkeys(each.control for each in analyses)),
        "rows": sum(len(each.table) for each in trials),
        "users": len({name for each in trials for name in each.users.names}),
        "buckets_by": "request" if any(each.is_by_request for each in trials) else "user",
        "sample_ratio_p": min(each.rows["checks"][0]["p_value"] for each in analyses),
    }
    tables = {name: frame_of(each) for name, each in rows.items()}
    verdict, would_change = _decision(analyses, found)
    sections.sort(key=lambda each: each.is_detail)
    return Findings("Experiment", verdict, facts, tables, sections, notes, would_change)


def _findings(analyses: list[Analysis]) -> list[Finding]:
    """One adjustment covers every experiment, metric and bucket."""
    keys = [
        (each, metric, bucket)
        for each in analyses
        for metric in each.metrics
        for bucket in each.trial.buckets.names[1:]
    ]
    pairs = [
        (each.name, each.estimates[metric.name][bucket], each.estimates[metric.name][each.control])
        for each, metric, bucket in keys
    ]
    contrasts = contrasts_of(pairs, doubted={each.name for each in analyses if each.is_withheld})
    return [
        Finding(each, metric, bucket, replace(contrast, name=bucket, reading=reading))
        for (each, metric, bucket), contrast in zip(keys, contrasts, strict=True)
        for reading in [
            WITHHELD if each.is_withheld else DIRECTIONS.get(contrast.reading, CANNOT_TELL)
        ]
    ]


def _decision(analyses: list[Analysis], found: list[Finding]) -> tuple[str, str]:
    withheld = [
        each.said("the buckets are not of their intended sizes")
        for each in analyses
        if each.is_withheld
    ]
    mend = "Find the lost rows, or give the intended --shares. A share of 0 leaves a bucket out."
    if len(withheld) == len(analyses):
        return f"{CANNOT_TELL}: {'; '.join(withheld)}", mend
    changes = [each for each in found if each.contrast.reading in DIRECTIONS.values()]
    if changes:
        clauses = [
            each.analysis.said(
                f"{each.bucket} {'raises' if each.contrast.reading == 'higher' else 'lowers'} "
                f"{each.metric.label}"
                + f" against {each.analysis.control}: {each.contrast.size}"
                * (n < MOST_CHANGES)
            )
            for n, each in enumerate(changes)
        ]
        changed = {each.analysis.name for each in changes}
        clauses += [
            each.said("no bucket clearly differs")
            for each in analyses
            if each.name not in changed and not each.is_withheld
        ]
        subject = changes[0]
        would_change = (
            "It holds if the test's length was fixed beforehand: to stop at the first clear result "
            "gives false winners. If the effect fades, --skip-days shows what lasts."
        )
    else:
        tested = (each for each in found if not each.analysis.is_withheld)
        subject = min(
            tested, key=lambda each: (each.contrast.p_value is None, each.contrast.p_value)
        )
        nearest = f"{subject.bucket} changes {subject.metric.label} by {subject.contrast.size}"
        if subject.contrast.p_value is not None and subject.contrast.p_value < LEVEL:
            nearest += f", which chance can give among {len(found)} comparisons"
        clauses = [
            f"{CANNOT_TELL}: no bucket clearly differs from the control. "
            f"The strongest sign is that {subject.analysis.said(nearest)}"
        ]
        would_change = subject.contrast.what_would_settle(subject.metric.unit + "s")
    if any(
        c["check"] == "balance" and c["status"] == "failed" for c in subject.analysis.rows["checks"]
    ):
        would_change += (
            " The buckets are unbalanced, as a note says, and that alone can move a metric."
        )
    return "; ".join(clauses + withheld), would_change


def _notes(analysis: Analysis) -> list[str]:
    trial, notes = analysis.trial, []
    for name, rows in trial.left_out.items():
        notes.append(
            f"The bucket {name!r} is left out, with its {numbers.counted(rows, 'row')}. To keep "
            "it, give it a share in --shares."
        )
    for check in (each for each in analysis.rows["checks"] if each["status"] != "ok"):
        subject, p = check["subject"], f"(p-value {numbers.p_value(check['p_value'])})"
        if check["check"] == "sample ratio":
            sizes = zip(trial.buckets.names, map(numbers.count, trial.sizes), strict=True)
            notes.append(
                f"The numbers of {subject} in the buckets are further from their shares than "
                f"chance explains {p}: {numbers.listed([f'{n} in {name}' for name, n in sizes])}."
            )
        elif check["check"] == "balance":
            notes.append(f"The buckets differ in {subject} {p}.")
        else:
            notes.append(
                f"A/A tests of {subject} misfire: it has too few users, or too wild values."
            )
    if trial.crossing_users:
        notes.append(_crossing(trial))
    if not trial.users.names and not trial.totals:
        notes.append(
            f"There is no user column, so each {trial.unit} counts as a different person. If "
            "people return, chance differences will look clear: give --column user=NAME."
        )
    for metric in analysis.metrics:
        if metric.is_binomial:
            notes.append(
                f"The rows are totals, so the test of {metric.name} takes views as independent. "
                "If a few people make many of them, the true interval is wider. A row for each "
                "user would settle it."
            )
        elif trial.totals:
            notes.append(
                f"The rows are totals, and the interval of {metric.name} comes from how they vary."
                + " If it counts views on which something happened, give --column "
                f"response={metric.name}." * (not metric.counts_views)
            )
        if metric.blanks:
            notes.append(
                f"{metric.blanks:,} rows have no {metric.name} and are left out of its mean. "
                "If they mean 0, give --missing 0."
            )
    return notes


def _crossing(trial: Trial) -> str:
    share = numbers.percent(trial.crossing_users / len(trial.users.names))
    note = f"{trial.crossing_users:,} users ({share}) are in more than one bucket."
    if not trial.is_by_request:
        return note
    note += (
        " So buckets are taken to go by request. If they go by user, the table mixes experiments "
        "or has lost assignments, and any effect is diluted."
    )
    for name in trial.table.frame.columns:
        if name in trial.roles.values() or trial.table.frame[name].dtype.is_nested():
            continue
        if 1 < trial.table.frame[name].n_unique() <= MOST_LABELS:
            labels = {"label": as_text(trial.table, name), "user": trial.units.codes}
            frame = pl.DataFrame(labels | {"bucket": trial.buckets.codes}).unique()
            is_pure = len(frame) == frame.n_unique(["label", "user"])
            if is_pure and frame.n_unique(["label", "bucket"]) > frame["label"].n_unique():
                return f"{note} Within each {name} nobody is in two: try --where {name}=VALUE."
    return note


def _sections(analysis: Analysis, contrasts: dict[tuple[str, str, str], Contrast]) -> list[Section]:
    tables = {name: frame_of(rows) for name, rows in analysis.rows.items()}
    sections = []
    for place, metric in enumerate(analysis.metrics):
        part = tables["results"].filter(metric=metric.name)
        found = [contrasts.get((analysis.name, metric.name, name)) for name in part["bucket"]]
        values: Any = bounds(part, "value", "value_")
        names = part["bucket"].to_list()
        table = contrast_table("Bucket", names, "Mean", values, found, metric.is_share)
        table = table.with_columns(part["units"].alias(f"{metric.unit.capitalize()}s"))
        text = (
            f"Lift is the measured change, as a share of the mean of {analysis.control}. {READING}"
        )
        plots = _lifts(metric, part, pl.col("bucket"))
        sections.append(Section(metric.title, text * (place == 0), table, plots))
    sections += [_checks(tables["checks"]), _sample_size(analysis, tables["sample_size"])]
    segments, days = tables["segments"], tables["days"]
    for metric in analysis.metrics:
        for part in segments.filter(metric=metric.name).partition_by("by") if len(segments) else ():
            text = "Not adjusted: among many groups, some will differ by chance."
            plots = _lifts(metric, part, pl.col("group") + ", " + pl.col("bucket"))
            table = _within(metric, part, "group")
            sections.append(
                Section(f"{metric.title} by {part['by'][0]}", text, table, plots, keys=2)
            )
    if len(days) and days["day"].n_unique() > 1:
        lines = []
        for metric in analysis.metrics:
            part = days.filter(metric=metric.name)
            shown = part.select("day", "bucket", mean="value", low="value_low", high="value_high")
            lines.append(
                Lines(metric.title, shown, "day", "mean", "bucket", percents="y" * metric.is_share)
            )
        first = analysis.metrics[0]
        part = days.filter(metric=first.name)
        if first.is_binomial or not analysis.trial.totals:
            traffic = part.select("day", "bucket", pl.col("units").alias(f"{first.unit}s"))
            lines.append(Lines("Traffic", traffic, "day", f"{first.unit}s", "bucket"))
        text = "Days are in UTC. A gap that closes over the days is novelty, and will not last."
        sections.append(Section("By day", text, plots=lines, is_detail=True))
        table = _within(first, part.filter(pl.col("bucket") != analysis.control), "day")
        sections.append(Section(f"{first.title} on each day", table=table, is_detail=True, keys=2))
    return sections


def _checks(checks: pl.DataFrame) -> Section:
    text = (
        "Sample ratio asks whether the buckets have their intended sizes, and balance whether they "
        "are alike in what no bucket should affect: a small p is a fault. A/A compares random "
        "halves of the control, of which about 5% should differ."
    )
    columns = {
        "Check": checks["check"] + ": " + checks["subject"],
        "Result": checks["status"],
        "p": figures(map(numbers.p_value, checks["p_value"])),
        "Halves that differ": figures(checks["false_alarms"], is_percent=True),
    }
    return Section("Checks", text, pl.DataFrame(columns))


def _sample_size(analysis: Analysis, sizes: pl.DataFrame) -> Section:
    columns = {
        "Metric": [f"{each.title}, in {each.unit}s" for each in analysis.metrics],
        "Target lift": figures(sizes["lift"], is_percent=True),
        "Needed in a bucket": sizes["needed"],
        "In the smallest bucket": sizes["have"],
        "Smallest lift it can find": figures(sizes["detectable_lift"], is_percent=True),
    }
    text = "For planning: what it takes to find a lift four times in five. These are not results."
    return Section("Sample size", text, pl.DataFrame(columns))


def _within(metric: Metric, part: pl.DataFrame, key: str) -> pl.DataFrame:
    columns = {
        key.capitalize(): part[key],
        "Bucket": part["bucket"],
        "Lift": figures(bounds(part, "lift", "lift_"), is_percent=True, is_signed=True),
        "Mean": figures(bounds(part, "value", "value_"), is_percent=metric.is_share),
        "p": figures(map(numbers.p_value, part["p_value"])),
    }
    return pl.DataFrame(columns)


def _lifts(metric: Metric, table: pl.DataFrame, label: pl.Expr) -> list[Plot]:
    part = table.drop_nulls("lift").select("lift", label=label, low="lift_low", high="lift_high")
    return [Intervals(f"Lift in {metric.label}", part, "label", "lift", 0.0, True)] * bool(
        len(part)
    )
