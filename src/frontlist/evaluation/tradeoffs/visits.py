"""The visits of a replayed log as an audience, each offered only what was eligible for it."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from frontlist.data.ids import NOBODY, IdColumn, Index
from frontlist.errors import InputError
from frontlist.evaluation.lists import find_in_lists
from frontlist.evaluation.replaying.log import Pools, ReplayLog
from frontlist.evaluation.tradeoffs.curve import Audience
from frontlist.evaluation.tradeoffs.predictions import Offer, Predictions, check_pairs
from frontlist.numerics.arrays import Bools, Ints
from frontlist.objectives.scores import Labels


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
