"""Checking plans against what happened in a log with probabilities."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from frontlist.data.ids import NOBODY, Index
from frontlist.errors import InputError
from frontlist.evaluation.columns import outcomes
from frontlist.evaluation.lists import find_in_lists
from frontlist.evaluation.replaying.estimators import NORMALISED, value_policy
from frontlist.evaluation.replaying.log import ReplayLog
from frontlist.evaluation.replaying.weighing import Weighed
from frontlist.evaluation.tradeoffs.curve import Solved, Solver
from frontlist.evaluation.tradeoffs.summary import BASELINE, CHOSEN
from frontlist.metrics.estimate import Estimate
from frontlist.numerics.arrays import Floats, Ints
from frontlist.objectives.goal import SMOOTHING_RANGE, VIEWS, Goal


def rewards_of(log: ReplayLog, goal: Goal, missing: float | None) -> dict[str, Floats]:
    """Each objective's outcome for one view, and the goal's."""
    events, rewards = log.data.events, {}
    views, items = events.column("views", 1), log.data.items
    for name in goal.objectives:
        if name == goal.baseline and not log.table.find(name):
            totals = events.responses
        elif name == VIEWS and not log.table.find(name):
            totals = views / len(goal.slots)
        elif not log.table.find(name) and items is not None and items.features.find(name):
            amounts = np.append(outcomes(items.latest().features, name, missing), 0)
            rows = events.items.spread(Index(items.ids.names).find(events.items.names))
            totals = events.responses * amounts[rows]
        else:
            totals = outcomes(log.table, name, missing, events.column("response", 1) == 0)
        rewards[name] = totals / np.where(views, views, 1)
    total = np.sum([weight * rewards[name] for name, weight in goal.weights.items()], axis=0)
    return rewards | {goal.name: total}


def replay_plans(
    log: ReplayLog,
    rewards: Mapping[str, Floats],
    solver: Solver,
    visitors: Ints,
    goal: Goal,
    plans: Sequence[Solved],
) -> tuple[list[dict[str, Any]], list[str]]:
    """Each plan's outcomes for one visit, their differences from the baseline's, and any doubts.

    `plans` are the chosen one and then the curve's. `visitors` has each row's user in the audience.
    """
    audience, slots = solver.audience, len(goal.slots)
    weights = dict.fromkeys(goal.objectives, 0.0) | {goal.baseline: 1.0}
    plain = Goal(weights, (), goal.baseline, goal.slots, SMOOTHING_RANGE[0])
    labelled = {BASELINE: solver.solve(plain), CHOSEN: plans[0]}
    labelled |= {f"point {number}": each for number, each in enumerate(plans[1:], 1)}
    if log.length < slots:
        raise InputError(f"the plan has {slots} slots, but {log.table.name} has {log.length}")
    scores, is_planned = audience.scores, (visitors != NOBODY) & (log.slots < slots)
    if not is_planned.any():
        raise InputError(f"no user of {log.table.name} has scores, so it cannot be replayed")
    notes = []
    if not is_planned.all():
        notes.append(
            f"Replay left out {(~is_planned).sum():,} rows of other users, later slots, or pools "
            "without any of the plan's items."
        )
    log = replace(log, views=log.views * is_planned)
    shown = Index(scores.item_names).find(log.names)[log.items]
    pairs = find_in_lists(scores.starts, scores.items, visitors, shown)
    places, nothing = np.minimum(log.slots, slots - 1), np.zeros(len(log))
    rows: list[dict[str, Any]] = []
    firsts: dict[str, Estimate | None] = {}
    for label, solved in labelled.items():
        chances, totals = solved.chances(audience), solved.result.totals
        reachable = np.add.reduceat(chances, scores.starts[:-1], axis=1)
        logged = np.where(pairs == NOBODY, 0, chances[places, pairs])
        weighed = Weighed(logged, nothing, nothing, reachable[places, visitors], nothing > 0)
        for name, reward in rewards.items():
            valuation = value_policy(replace(log, rewards=slots * reward), weighed)
            estimate = valuation.estimates[NORMALISED]
            first = firsts.setdefault(name, estimate)
            predicted = totals[name] if name in totals else goal.total(totals)
            row = {"plan": label, "objective": name, "predicted": predicted}
            cells = estimate.cells() if estimate else dict.fromkeys(("value", "low", "high"))
            change = dict.fromkeys(("difference", "difference_low", "difference_high"))
            if estimate and first and estimate is not first:
                gap = estimate - first
                change = dict(zip(change, (gap.value, *gap.interval()), strict=True))
            rows.append({**row, **cells, **change, "supported": valuation.doubt is None})
        if valuation.doubt:
            notes.append(f"Replay cannot tell for the plan {label!r}: {valuation.doubt}.")
    return rows, notes
