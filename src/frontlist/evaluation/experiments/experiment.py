"""`experiment`: how each bucket differs from the control, and whether to believe it."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from frontlist.data.dataset import Names, split_names
from frontlist.data.files import Source
from frontlist.data.ids import IdColumn
from frontlist.data.roles import Columns, assign_roles
from frontlist.errors import InputError
from frontlist.evaluation.columns import (
    groups_by,
    groups_of_counts,
    load_rows,
    load_users,
    shown_rows,
)
from frontlist.evaluation.experiments import checks
from frontlist.evaluation.experiments.selection import controls_of, experiments_in, rows_where
from frontlist.evaluation.experiments.summary import Analysis, summarise
from frontlist.evaluation.experiments.totals import proportion
from frontlist.evaluation.experiments.trial import ANY, PER_USER, Metric, Trial
from frontlist.evaluation.report import Findings, recorded
from frontlist.evaluation.report.contest import lift_of
from frontlist.evaluation.report.findings import describe_data
from frontlist.metrics.estimate import Estimate, Units, ratio
from frontlist.numerics.arrays import Ints, group_by
from frontlist.online.gaussian import DAY

MOST_DAYS = 120
LIFT = "lift", "lift_low", "lift_high"


@recorded
def experiment(
    table: Source,
    metrics: Names = (),
    *,
    control: str | None = None,
    users: Source = None,
    by: Names = (),
    balance: Names = (),
    shares: Mapping[str, float] | None = None,
    where: Mapping[str, object] | None = None,
    skip_days: float = 0,
    lift: float = 0.05,
    missing: float | None = None,
    columns: Columns | None = None,
    names: Names | None = None,
    seed: int = 0,
) -> Findings:
    """Compare buckets, with intervals that allow for repeat visits.

    Args:
        table: A row for each user or event, or totals with `views`, each with its `bucket`.
        metrics: `COLUMN`, `COLUMN:per_user` or `COLUMN:any`. The default is those of the response.
        control: The default is the bucket named `control`, or else the first by name.
        users: A table of attributes. Each is checked for balance.
        by: Columns of either table to show results by.
        balance: Columns of `table` that no bucket should affect.
        shares: The intended size of each bucket. The default is equal. 0 leaves one out.
        where: Keeps the rows that have these values in these columns.
        skip_days: Leaves out the start, when anything new draws clicks.
        lift: The relative change that the sample size is worked out for.
        missing: What an empty cell stands for. By default its row is left out of that mean.

    >>> clicks = [1] * 10 + [0] * 160 + [1] * 30
    >>> experiment({"bucket": ["a"] * 100 + ["b"] * 100, "click": clicks}).verdict
    'b raises click against a: +200.0% (95% interval +65.3% to +669.1%)'
    """
    source = rows_where(load_rows(table, "the table", names), where or {})
    parts, notes = experiments_in(shown_rows(source), columns or {})
    analyses = []
    controls = controls_of(parts, columns or {}, control)
    for name, part in parts.items():
        trial = Trial.of(part, columns or {}, controls[name], skip_days, shares)
        own = shares
        if shares and name:  # The other experiments may have other buckets.
            own = {key: shares[key] for key in trial.buckets.names if key in shares}
        settings = users, by, balance, own, lift, missing, columns, seed
        analyses.append(_analyse(name, trial, metrics, *settings))
    times = [each.trial.times for each in analyses if each.trial.times is not None]
    data = describe_data(source.name, len(source), np.concatenate(times) if times else None)
    return replace(summarise(analyses, notes), data=data)


def _analyse(
    title: str,
    trial: Trial,
    metrics: Names,
    users: Source,
    by: Names,
    balance: Names,
    shares: Mapping[str, float] | None,
    lift: float,
    missing: float | None,
    columns: Columns | None,
    seed: int,
) -> Analysis:
    wanted = dict.fromkeys(split_names(metrics) or _usual_metrics(trial, columns or {}))
    measured = [Metric(trial, name, missing) for name in wanted]
    attributes = None
    if users is not None:
        attributes = load_users(users, trial.roles.get("user"))
        if set(attributes.ids.names).isdisjoint(trial.users.names):
            raise InputError(f"{attributes.features.name} and {trial.table.name} share no user id")

    def groups(name: str) -> IdColumn:
        return groups_by(name, [trial.table], [(trial.users, attributes)])

    balanced = split_names(balance) + (attributes.features.frame.columns if attributes else [])
    tests = [checks.sample_ratio(trial, shares)]
    tests += [checks.balance(trial, name, groups(name)) for name in dict.fromkeys(balanced)]
    if not trial.is_by_request and len(requests := _requests_of_users(trial)):
        tests.append(checks.balance(trial, "visits for each user", groups_of_counts(requests)))

    everything, results, sizes = np.arange(len(trial.table)), [], []
    overall = {each.name: _estimates(trial, each, everything, trial.units) for each in measured}
    for metric in measured:
        estimates = overall[metric.name]
        if empty := [name for name in trial.buckets.names if name not in estimates]:
            raise InputError(f"the bucket {empty[0]!r} has no value of {metric.name}")
        results += _contrasts(trial, metric, estimates)
        if not trial.totals:
            tests.append(checks.a_a(metric.name, *metric.totals(trial.buckets.codes == 0), seed))
        smallest = min(each.units for each in estimates.values())
        sizing = checks.sizing(estimates[trial.buckets.names[0]], smallest, lift)
        sizes.append({"metric": metric.name, **sizing})

    def within(grouping: IdColumn, key: str) -> Iterator[dict[str, Any]]:
        order, starts = group_by(grouping.codes.astype(np.int32), len(grouping.names))
        for label, rows in zip(grouping.names, np.split(order, starts[1:-1]), strict=True):
            units, _ = trial.units.take(rows).compact()
            for metric in measured:
                for row in _contrasts(trial, metric, _estimates(trial, metric, rows, units)):
                    yield {key: label, **row}

    segments = [
        {"by": name, **row} for name in split_names(by) for row in within(groups(name), "group")
    ]
    days = [] if trial.times is None else list(within(_days(trial), "day"))
    tables = {"results": results, "checks": tests, "sample_size": sizes}
    return Analysis(title, trial, measured, overall, tables | {"segments": segments, "days": days})


def _usual_metrics(trial: Trial, columns: Columns) -> list[str]:
    response = assign_roles(trial.table, columns, roles=["response"]).get("response")
    if response is None:
        raise InputError(f"name a column with --metric. There are: {trial.table.listing()}")
    if trial.is_by_request or trial.units.count == len(trial.table):
        return [response]
    return [response, f"{response}:{PER_USER}", f"{response}:{ANY}"]


def _requests_of_users(trial: Trial) -> Ints:
    """For each row, how many requests its user made. It is empty if nobody returned."""
    firsts = np.unique(trial.requests, return_index=True)[1]
    counts = trial.units.take(firsts).sum().astype(np.int64)
    return counts[trial.units.codes] if counts.max() > 1 else counts[:0]


def _days(trial: Trial) -> IdColumn:
    """Dates in UTC. A long test goes by runs of several days, each named by its first."""
    assert trial.times is not None
    days = (trial.times // DAY).astype(np.int64)
    days -= (days - days.min()) % (int(np.ptp(days)) // MOST_DAYS + 1)
    firsts, codes = np.unique(days, return_inverse=True)
    return IdColumn(pl.Series(firsts).cast(pl.Date).cast(pl.String).to_list(), codes)


def _estimates(trial: Trial, metric: Metric, rows: Ints, units: Units) -> dict[str, Estimate]:
    buckets = trial.buckets.codes[rows]
    members = (np.flatnonzero(buckets == code) for code in range(len(trial.buckets.names)))
    totals = (metric.totals(rows[each], units.take(each)) for each in members)
    named = zip(trial.buckets.names, totals, strict=True)
    found = {name: each for name, each in named if each[1].any()}
    if metric.is_binomial:
        return {
            name: proportion(float(tops.sum()), float(bottoms.sum()), place, len(found))
            for place, (name, (tops, bottoms)) in enumerate(found.items())
        }
    return {name: _with_rare_values(ratio(*each), metric) for name, each in found.items()}


def _with_rare_values(estimate: Estimate, metric: Metric) -> Estimate:
    """A few users of whom none clicked do not vary, but that does not make their rate sure."""
    if not (metric.is_share and estimate.value in (0, 1)):
        return estimate
    step = 1 / estimate.units
    return replace(estimate, rise=step * (1 - estimate.value), fall=step * estimate.value)


def _contrasts(
    trial: Trial, metric: Metric, estimates: dict[str, Estimate]
) -> list[dict[str, Any]]:
    """`low` and `high` bound the difference from the control."""
    control, rows = estimates.get(trial.buckets.names[0]), []
    for name, estimate in estimates.items():
        row: dict[str, Any] = {"metric": metric.name, "bucket": name, "value": estimate.value}
        row |= dict.fromkeys(("difference", "low", "high", "p_value", *LIFT))
        if control is not None and estimate is not control:
            row |= (estimate - control).cells("difference")
            row |= zip(LIFT, lift_of(estimate, control), strict=True)
        low, high = estimate.interval()
        rows.append(row | {"value_low": low, "value_high": high, "units": estimate.units})
    return rows
