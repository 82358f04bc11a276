"""`tradeoff`: the most of one objective for a bounded loss of others, and what that costs."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from frontlist.data.cells import as_text
from frontlist.data.dataset import read
from frontlist.data.files import Source
from frontlist.data.ids import IdColumn
from frontlist.data.roles import assign_roles
from frontlist.data.table import Table
from frontlist.errors import InputError
from frontlist.evaluation.columns import load_rows, load_users, shown_rows
from frontlist.evaluation.replaying.log import ReplayLog, with_exported
from frontlist.evaluation.report import recorded
from frontlist.evaluation.report.findings import describe_data
from frontlist.evaluation.tradeoffs.checking import (
    predicted_visits,
    replay_plans,
    rewards_of,
    scored_visits,
)
from frontlist.evaluation.tradeoffs.curve import DUAL, LINEAR, Audience, Solved, Solver, trace
from frontlist.evaluation.tradeoffs.predictions import ModelSource, Predictions, offer_of
from frontlist.evaluation.tradeoffs.summary import Tradeoff, report
from frontlist.models.base import Progress, no_progress
from frontlist.objectives.goal import CLICKS, Goal
from frontlist.objectives.reading import labels_for, read_groups, read_scores

MOST_POINTS = 200


@recorded
def tradeoff(
    source: Source,
    goal: Goal,
    *,
    model: ModelSource | None = None,
    after_click: Mapping[str, ModelSource] | None = None,
    per_view: Mapping[str, ModelSource] | None = None,
    candidates: Source = None,
    pool: int = 100,
    users: Source = None,
    items: Source = None,
    group: str | None = None,
    segment: str | None = None,
    missing: float | None = None,
    method: str = DUAL,
    sample: float = 0.2,
    clusters: int = 30,
    margin: float | None = None,
    points: int = 9,
    replay: Source = None,
    pools: Source = None,
    uniform: bool = False,
    seed: int = 0,
    progress: Progress | None = None,
    **reading: Any,
) -> Tradeoff:
    """Solve a plan, price its floors, and trace the curve that it lies on.

    Args:
        source: A row for each user and item, with each objective's expected value per view.
            With `model`, a log instead, whose users are planned for.
        model: Predicts the baseline. A fitted model, its file, or the name of one to fit.
        after_click, per_view: The same for other objectives. Any that has no model is a column of
            the log, whose value after a click is learned for each `segment`.
        candidates, pool: With `model`, a table of the items to offer, or else how many of the
            log's most shown.
        group, segment: The columns of items' groups and of users' segments.
        missing: What an empty value stands for.
        method: `dual`, `linear`, or an approximation, which takes `sample` or `clusters`.
        margin: Standard errors to raise each floor by. The default is 3 for a sampling method,
            whose plan serves users that it was not solved for, and otherwise 0.
        points: Of the curve. With 0 there is none.
        replay: A log with probabilities and outcomes, whose visits are each offered what was
            eligible for them. `pools` and `uniform` are as for `replay`.
        reading: As for `frontlist.read`.

    >>> from frontlist.objectives import Floor
    >>> scores = {"item": ["a", "b"], "clicks": [0.10, 0.05], "revenue": [1.0, 3.0]}
    >>> tradeoff(scores, Goal("revenue", [Floor("clicks", keep=0.9)])).verdict
    'predicted clicks -10.0%, revenue +40.0%, against the plan that maximises clicks'
    """
    if not (points == 0 or 2 <= points <= MOST_POINTS) or pool < 1:
        raise InputError(f"points must be 0 or from 2 to {MOST_POINTS}, and pool 1 or more")
    names = reading.pop("names", None)
    what = "the scores" if model is None else "the log"
    table = load_rows(source, what, names)
    predictions = None
    if model is None:
        if after_click or per_view or candidates is not None:
            raise InputError("candidates and models of other objectives need --model, and a log")
        goal = _with_usable_baseline(goal, table)
        audience = _read_audience(table, goal, users, items, group, segment, missing, reading)
    else:
        if replay is not None and _is_same(source, replay):
            raise InputError("a plan flatters the log that it was fitted on. Replay other rows")
        data = read(table, users, items, **reading)
        table = data.events.rows_in(table)
        offer = offer_of(data, candidates, pool)
        labels = read_groups(group, table, data.events.items, items, data.events.columns["item"])
        predictors = model, after_click or {}, per_view or {}
        predictions = Predictions(table, data, goal, *predictors, segment, missing, seed)
        audience, _ = predictions.audience(table, data, offer.items, labels, by_user=True)
    log = None
    notes: list[str] = []
    if replay is not None:
        # `names` are a log's only if `source` is one.
        later = shown_rows(load_rows(replay, "the log to replay", None if model is None else names))
        given = {"users": users, "items": items, "contexts": reading.pop("contexts", None)}
        tables, notes = with_exported(replay, later, pools=pools, **given)
        log = _read_log(later, tables, uniform, reading)
    rewards = {} if log is None else rewards_of(log, goal, missing)

    def plans_for(solver: Solver) -> list[Solved]:
        return [solver.solve(goal), *trace(solver, goal, points, progress or no_progress)]

    scores = audience.scores
    solver = Solver(audience, goal.baseline, method, sample, clusters, seed, margin)
    chosen, *curve = plans = plans_for(solver)
    replayed, origin = None, describe_data(table.name, len(table))
    if log is not None:
        if predictions is None:
            met, visitors = scored_visits(log, audience)
        else:
            ids, column = log.data.events.items, log.data.events.columns["item"]
            labels = {**labels, **read_groups(group, log.table, ids, tables["items"], column)}
            met, visitors = predicted_visits(log, predictions, offer, labels)
        if met is not audience:
            # Prices do not carry over to other pools, nor from users that a model was fitted on.
            plans = plans_for(solver := replace(solver, audience=met))
            notes.append("Replay solved the plans again, for its visits and their eligible items.")
        replayed = replay_plans(log, rewards, solver, visitors, goal, plans)
        notes += replayed.notes
        times = log.data.events.numbers.get("time")
        origin += "; replayed on " + describe_data(log.table.name, len(log), times)
    facts = {
        "maximize": goal.name,
        "users": len(scores.traffic),
        "items": len(scores.item_names),
        "slots": len(goal.slots),
        "method": method,
        "smoothing": None if method == LINEAR else goal.smoothing,
    }
    plan = scores.table(chosen.chances(audience))
    results = [each.result for each in curve]
    return replace(report(goal, chosen.result, results, replayed, plan, facts, notes), data=origin)


def _with_usable_baseline(goal: Goal, table: Table) -> Goal:
    """A goal that keeps no share of anything does not need a column of clicks."""
    if goal.baseline != CLICKS or any(floor.keep is not None for floor in goal.floors):
        return goal
    if table.find(CLICKS) or assign_roles(table, {}, roles=["response"]):
        return goal
    return msgspec.structs.replace(goal, baseline=next(iter(goal.weights)))


def _read_audience(
    table: Table,
    goal: Goal,
    users: Source,
    items: Source,
    group: str | None,
    segment: str | None,
    missing: float | None,
    reading: dict[str, Any],
) -> Audience:
    columns = reading.get("columns") or {}
    scores = read_scores(
        table, goal.objectives, items=items, group=group, missing=missing, columns=columns
    )
    if segment is None:
        return Audience(scores)
    user, segments = assign_roles(table, columns, roles=["user"]).get("user"), None
    if user and (column := table.find(segment)):
        first_rows = IdColumn.of(as_text(table, user)).first_rows()
        segments = IdColumn.of(as_text(table, column).gather(first_rows))
    elif user and users is not None:
        side = load_users(users, user)
        segments = labels_for(IdColumn.of_names(scores.user_names or ()), side, segment)
    if segments is None:
        raise InputError(f"neither {table.name} nor a users table gives each user's {segment!r}")
    return Audience(scores, segments)


def _read_log(
    table: Table, tables: Mapping[str, Source], uniform: bool, reading: dict[str, Any]
) -> ReplayLog:
    given = reading.get("columns") or {}
    columns = {role: name for role, name in given.items() if not name or table.find(name)}
    reading = reading | {"columns": columns}
    data = read(table, tables["users"], tables["items"], tables["contexts"], **reading)
    log = ReplayLog.of(data.events.rows_in(table), data, tables["pools"], None, None, uniform)
    _ = log.places  # Refuses a shown item that was not eligible, before any plan is solved.
    return log


def _is_same(one: Source, other: Source) -> bool:
    if isinstance(one, str | os.PathLike) and isinstance(other, str | os.PathLike):
        return Path(one).resolve() == Path(other).resolve()
    return one is other
