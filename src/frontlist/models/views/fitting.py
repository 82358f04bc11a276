"""Fitting on a log of page views with times: the views are learned in order, as when serving."""

import msgspec
import numpy as np
import polars as pl

from frontlist.data.dataset import Dataset
from frontlist.data.events import Events
from frontlist.models.entities import EntityState
from frontlist.models.views.learner import ViewLearner
from frontlist.models.vocabulary import ROW, Vocabulary
from frontlist.numerics.arrays import Floats
from frontlist.online.views.choice import Lifetimes


def rank_for(data: Dataset) -> int:
    """About as many factors as a reader has views."""
    team, users = data.team, len(data.events.users.names)
    per_user = team.sum(len(data)) / max(data.spread("user").rows.sum(users), 1)
    return int(np.clip(per_user // 8 * 8, 8, 64))


def with_views(vocabulary: Vocabulary, events: Events, users: Floats, items: Floats) -> Vocabulary:
    """`users` and `items` are factors. They have seen the whole log, so their weights are left to
    be learned online.
    """
    learner = ViewLearner(vocabulary, EntityState("item", vocabulary.item_index, [], []))
    learner.start(described := vocabulary.item_frame())
    is_listed = np.full(len(vocabulary.items), described.is_empty(), np.int8)
    is_listed[described[ROW].to_numpy()] = True
    births = np.where(np.isfinite(vocabulary.starts), vocabulary.starts, np.inf)
    lifetimes = Lifetimes(births, vocabulary.ends.copy(), is_listed, np.array([False, True]))
    # Ties go by the user's name, so that the order does not depend on how a cluster held the log.
    ranks = events.users.spread(
        pl.Series(events.users.names, dtype=pl.String).arg_sort().arg_sort().to_numpy()
    )
    learner.learn(events.take(np.lexsort([ranks, events.numbers["time"]])), 0.0, lifetimes)
    # An item with no start that nobody read is at least as old as the log.
    births[births == np.inf] = events.numbers["time"].min()
    return msgspec.structs.replace(vocabulary, views=learner.stored(births, items, users))
