"""From each policy's value to tables, a plot and a verdict."""

import itertools
from collections.abc import Collection, Mapping
from typing import Any

import polars as pl

from frontlist.display import numbers
from frontlist.evaluation.replaying.estimators import NORMALISED, Valuation
from frontlist.evaluation.report import (
    CANNOT_TELL,
    Contest,
    Findings,
    Intervals,
    Section,
    figures,
    frame_of,
)
from frontlist.evaluation.report.contest import BETTER, READING, contrasts_of
from frontlist.evaluation.report.tables import bounds, differences, side_by_side
from frontlist.metrics.estimate import Estimate

LOGGED = "(as logged)"
ABOUT_ESTIMATORS = (
    "The verdict goes by self-normalised: read that one. The others are a check, and should "
    "overlap it. Inverse-probability is unbiased but noisier, doubly-robust leans on a model of "
    "the reward, and matching uses only the rows where policy and log agree."
)


def summarise(
    valuations: dict[str, Valuation],
    logged: Estimate,
    facts: dict[str, Any],
    notes: list[str],
    is_rate: bool = False,
) -> Findings:
    blank = dict.fromkeys(("value", "low", "high"))
    slots = facts["rows"] / facts["decisions"]
    results = frame_of(
        [
            {
                "policy": name,
                "estimator": estimator,
                **(estimate.cells() if estimate else blank),
                "per_list": estimate.value * slots if estimate else None,
                "matched": each.matched,
                "effective_sample_size": each.effective_rows,
                "unsupported": each.unsupported,
                "supported": each.doubt is None,
            }
            for name, each in valuations.items()
            for estimator, estimate in each.estimates.items()
        ]
    )
    doubts = {name: each.doubt for name, each in valuations.items() if each.doubt}
    values = {name: each.estimates[NORMALISED] for name, each in valuations.items()}
    contest = Contest(values | {LOGGED: logged}, LOGGED, doubted=doubts)
    tables = {"results": results, "comparisons": _comparisons(contest)}
    tables |= {"logged": frame_of([logged.cells()]), "decision": frame_of(contest.rows("policy"))}
    notes = [f"Cannot tell for {name}: {doubt}." for name, doubt in doubts.items()] + notes
    verdict = contest.verdict(facts["reward"], "the logging policy")
    sections = _sections(contest, tables, facts["reward"], is_rate)
    would_change = _would_change(contest, doubts, "users" if facts["users"] else "decisions")
    return Findings("Replay", verdict, facts, tables, sections, notes, would_change)


def _comparisons(contest: Contest) -> pl.DataFrame:
    """Against the log, a policy reads as it does in the verdict."""
    estimates: Mapping[str, Estimate | None] = contest.estimates
    rows, of_log = [], {each.name: each for each in contest.contrasts}
    for first, second in itertools.combinations(estimates, 2):
        doubted = [first] * any(name in contest.doubted for name in (first, second))
        [found] = contrasts_of([(first, estimates[first], estimates[second])], doubted=doubted)
        found = of_log[first] if second == LOGGED else found
        cells = dict(zip(("difference", "low", "high"), found.difference, strict=True))
        tested = {"p_value": found.p_value, "verdict": found.reading}
        rows.append({"policy": first, "against": second, **cells, **tested})
    return frame_of(rows)


def _would_change(contest: Contest, doubted: Collection[str], units: str) -> str:
    unclear = [each for each in contest.read_as(CANNOT_TELL) if each.name not in doubted]
    steps = []
    if contest.read_as(BETTER):
        steps.append(
            "Replay assumes that readers would respond as they did in the log, and that slots do "
            "not affect each other. A bucket test would confirm it."
        )
    elif unclear:
        steps.append(unclear[0].what_would_settle(units))
    elif len(doubted) < len(contest.contrasts):
        steps.append("Keep what is running. More of the same log would not change this.")
    if doubted:
        steps.append(f"A log with more random lists could judge {numbers.listed(list(doubted))}.")
    return " ".join(steps)


def _sections(
    contest: Contest, tables: dict[str, pl.DataFrame], reward: str, is_rate: bool
) -> list[Section]:
    results, pairs = tables["results"], tables["comparisons"].filter(pl.col("against") != LOGGED)
    trusted = tables["decision"].filter(~pl.col("policy").is_in(list(contest.doubted)))
    lifts = trusted.select("policy", "lift", low="lift_low", high="lift_high").drop_nulls("lift")
    plot = Intervals(
        f"Lift in {reward} over the logging policy", lifts, "policy", "lift", 0.0, True
    )
    support = results.unique("policy", maintain_order=True)
    evidence = {
        "Policy": support["policy"],
        "Enough evidence": support["supported"],
        "Rows matched": support["matched"],
        "Worth, in rows": support["effective_sample_size"].round().cast(pl.Int64),
        "Choices never logged": figures(support["unsupported"], is_percent=True),
    }
    estimators = results.rename({"policy": "Policy"}).sort(
        pl.col("estimator") != NORMALISED, maintain_order=True
    )
    estimators = estimators.with_columns(pl.col("estimator").str.to_titlecase())
    gaps = differences(bounds(pairs, "difference"), is_rate)
    between = {
        "Policy": pairs["policy"],
        "Against": pairs["against"],
        "Reading": pairs["verdict"],
        gaps.name: gaps,
        "p": figures(map(numbers.p_value, pairs["p_value"])),
    }
    sections = [
        Section(
            "Against the logging policy",
            f"The mean {reward} of a shown item: higher is better. The baseline is what was "
            f"running when the log was made, and lift is the change as a share of it. {READING}",
            contest.table("Policy", "Mean", is_rate),
            [plot] * bool(len(lifts)),
        ),
        Section(
            "Evidence in the log",
            "A policy is judged by the rows where the log showed what it would have.",
            pl.DataFrame(evidence),
        ),
        Section(
            "By estimator",
            ABOUT_ESTIMATORS,
            side_by_side(estimators, ["Policy"], "estimator", is_rate),
        ),
    ]
    text = "Paired by user, and not adjusted for their number."
    return sections + [Section("Between policies", text, pl.DataFrame(between), keys=2)] * bool(
        len(pairs)
    )
