"""Checking plans against what happened in a log with probabilities."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from frontlist.data.ids import NOBODY, IdColumn, Index
from frontlist.errors import InputError
from frontlist.evaluation.columns import outcomes
from frontlist.evaluation.lists import find_in_lists
from frontlist.evaluation.replaying.estimators import NORMALISED, Weighed, value_log, value_policy
from frontlist.evaluation.replaying.log import Pools, ReplayLog
from frontlist.evaluation.tradeoffs.curve import Audience, Solved, Solver
from frontlist.evaluation.tradeoffs.predictions import Offer, Predictions, check_pairs
from frontlist.evaluation.tradeoffs.summary import BASELINE, CHOSEN, Replay, ReplayedPlan
from frontlist.numerics.arrays import Bools, Floats, Ints
from frontlist.objectives.goal import SMOOTHING_RANGE, VIEWS, Goal
from frontlist.objectives.scores import Labels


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
) -> Replay:
    """Each plan's outcomes for one visit, and those of the logging policy.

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
    logs = {name: replace(log, rewards=slots * reward) for name, reward in rewards.items()}
    found = {}
    for label, solved in labelled.items():
        chances, totals = solved.chances(audience), solved.result.totals
        reachable = np.add.reduceat(chances, scores.starts[:-1], axis=1)
        logged = np.where(pairs == NOBODY, 0, chances[places, pairs])
        weighed = Weighed(logged, nothing, nothing, reachable[places, visitors], nothing > 0)
        valuations = {name: value_policy(each, weighed) for name, each in logs.items()}
        doubt = valuations[goal.name].doubt
        found[label] = ReplayedPlan(
            {name: each.estimates[NORMALISED] for name, each in valuations.items()},
            {name: totals[name] if name in totals else goal.total(totals) for name in logs},
            doubt is None,
        )
        if doubt:
            notes.append(f"Replay cannot tell for the plan {label!r}: {doubt}.")
    return Replay(found, {name: value_log(each) for name, each in logs.items()}, notes)


class Met(NamedTuple):
    audience: Audience
    visitors: Ints
    """Each row's user in the audience, or `NOBODY` if there is nothing to offer."""


def predicted_visits(log: ReplayLog, predictions: Predictions, offer: Offer, groups: Labels) -> Met:
    # The plan's own items keep every group that a floor names in being.
    index = Index(log.names)
    index.add(offer.items)
    pools = Pools(log.pools.chosen[log.decisions], log.pools.starts, log.pools.items)
    pools = _narrowed(pools, offer.admits(log.names)[pools.items])
    rows = _served_rows(log, pools.sizes > 0)
    pools = replace(pools, chosen=pools.chosen[rows])
    predictions.describe(log.data)
    audience, found = predictions.audience(
        log.table.take(rows), log.data.take(rows), index.names, groups, False, pools
    )
    visitors, chosen = np.full(len(log), NOBODY), np.empty(found.max() + 1, np.int64)
    visitors[rows], chosen[found] = found, pools.chosen
    return Met(_split_by_pool(audience, chosen), visitors)


def scored_visits(log: ReplayLog, audience: Audience) -> Met:
    """The audience itself, if all that it has scores for was always eligible."""
    scores, users, pools = audience.scores, _rows_users(log, audience), log.pools
    rows, width = _served_rows(log, users != NOBODY), len(pools.starts)
    keys = users[rows].astype(np.int64) * width + pools.chosen[log.decisions[rows]]
    keys, found = np.unique(keys, return_inverse=True)
    who, chosen = np.divmod(keys, width)
    scored = Pools(who, scores.starts, np.arange(len(scores.items)))
    check_pairs(scored.sizes, log.table)
    starts, pairs = scored.offered(np.arange(len(who)))
    items = Index(log.names).find(scores.item_names)[scores.items[pairs]]
    places = find_in_lists(pools.starts, pools.items, chosen.repeat(scored.sizes), items)
    if (places != NOBODY).all():
        return Met(audience, users)

    eligible = _narrowed(Pools(np.arange(len(who)), starts, pairs), places != NOBODY)
    visitors, is_served = np.full(len(log), NOBODY), eligible.sizes > 0
    visitors[rows] = np.where(is_served, is_served.cumsum() - 1, NOBODY)[found]
    rows, who = _served_rows(log, visitors != NOBODY), who[is_served]
    names = scores.user_names or ()
    scores = replace(
        scores,
        values=scores.values.take(eligible.items, axis=1),
        items=scores.items[eligible.items],
        starts=np.unique(eligible.starts),
        traffic=np.bincount(visitors[rows], log.views[rows]).astype(float),
        user_names=[names[user] for user in who.tolist()],
    )
    segments = audience.segments and audience.segments.take(who)
    return Met(_split_by_pool(Audience(scores, segments), chosen[is_served]), visitors)


def _rows_users(log: ReplayLog, audience: Audience) -> Ints:
    """Scores without users are for everyone."""
    if (names := audience.scores.user_names) == [None]:
        return np.zeros(len(log), np.int32)
    users = log.data.events.users
    return users.spread(Index(name or "" for name in names or ()).find(users.names))


def _served_rows(log: ReplayLog, is_served: Bools) -> Ints:
    if not log.views[is_served].any():
        raise InputError(
            f"{log.table.name} cannot be replayed: the plan has none of its users, or none of "
            "the items that were eligible for them"
        )
    return np.flatnonzero(is_served)


def _narrowed(pools: Pools, is_kept: Bools) -> Pools:
    return Pools(pools.chosen, np.append(0, is_kept.cumsum())[pools.starts], pools.items[is_kept])


def _split_by_pool(audience: Audience, pools: Ints) -> Audience:
    """A segmented plan gives all of a segment the same chances, which takes the same pool."""
    if audience.segments is None:
        return audience
    index = Index()
    codes = index.add([f"{n} {label}" for n, label in zip(pools, audience.labels, strict=True)])
    return Audience(audience.scores, IdColumn(index.names, codes))
