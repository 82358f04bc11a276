"""An item's age as a feature. It comes in classes, so a model can learn any shape of ageing."""

from dataclasses import replace
from functools import lru_cache

import numpy as np
import polars as pl

from frontlist.data.events import Events, FeatureTables
from frontlist.data.ids import NOBODY, IdColumn
from frontlist.data.table import Table
from frontlist.models.base import Learner, Times
from frontlist.numerics.arrays import Floats, Ints, group_by
from frontlist.online.gaussian import DAY, HOUR
from frontlist.online.scores import PairScores
from frontlist.recommender.query import Candidates

AGE = "item_age"
_AGES = {"15m": HOUR / 4, "1h": HOUR, "3h": 3 * HOUR, "6h": 6 * HOUR, "12h": 12 * HOUR}
_AGES |= {"1d": DAY, "3d": 3 * DAY, "7d": 7 * DAY, "30d": 30 * DAY}
AGE_LABELS = pl.Series(AGE, [*(f"under {name}" for name in _AGES), "older"])
CLASSES = len(AGE_LABELS)
_AGE_LIMITS = np.array(list(_AGES.values()))


def age_classes(seconds: Floats) -> Ints:
    """Places in `AGE_LABELS`.

    >>> AGE_LABELS[age_classes(np.array([60, 7200, 1e9]))].to_list()
    ['under 15m', 'under 3h', 'older']
    """
    return _AGE_LIMITS.searchsorted(seconds, "right")


def reads_age(learner: Learner) -> bool:
    return AGE in learner.vocabulary.layout.features


def score(
    learner: Learner,
    births: Floats,
    users: IdColumn,
    features: FeatureTables,
    candidates: Candidates,
    now: Times,
) -> PairScores:
    """`Learner.score`. Features belong to visits, so each class of age is a visit of its own."""
    starts, items = candidates
    if not reads_age(learner) or not len(items) or AGE in features.event.frame.columns:
        return learner.score(users, features, starts, items, now)
    of_pairs = candidates.for_pairs(now) if isinstance(now, np.ndarray) else now
    count, keys = len(users.codes), age_classes(of_pairs - births[items])
    if count > 1:
        keys += CLASSES * candidates.for_pairs(np.arange(count))
    order, bounds = group_by(keys, CLASSES * count)
    [groups] = (bounds[1:] > bounds[:-1]).nonzero()
    visits, classes = np.divmod(groups, CLASSES)
    table = np.empty((4, len(items)))
    table[:, order] = learner.score(
        IdColumn(users.names, users.codes[visits]), _with_classes(features.take(visits), classes),
        np.append(bounds[groups], len(items)), items[order],
        now[visits] if isinstance(now, np.ndarray) else now,
    )  # fmt: skip
    return PairScores(*table)


def effects_of_age(learner: Learner, user: IdColumn, features: FeatureTables, item: int) -> Floats:
    """What each class adds to a utility, as one item at every age shows."""
    same = np.zeros(CLASSES, np.int32)
    aged = _with_classes(features.take(same), np.arange(CLASSES))
    visits = IdColumn(user.names, user.codes[same])
    utilities = learner.score(visits, aged, np.arange(CLASSES + 1), same + item).utility
    return utilities - utilities.mean()


def with_ages(learner: Learner, births: Floats, events: Events, now: float) -> Events:
    """The events, with the age that each item had, if the model reads it."""
    if not reads_age(learner) or AGE in events.features.event.frame.columns or not len(events):
        return events
    rows = events.items.spread(learner.items.find(events.items.names))
    ages, known = np.zeros(len(events)), rows != NOBODY
    ages[known] = np.maximum(events.column("time", now)[known] - births[rows[known]], 0)
    return replace(events, features=_with_classes(events.features, age_classes(ages)))


def without_age(features: FeatureTables) -> FeatureTables:
    """A log has the age of the item that was shown, and every other candidate has its own."""
    if AGE not in (columns := features.event.frame.columns):
        return features
    return features._replace(event=features.event.select(name for name in columns if name != AGE))


def _with_classes(features: FeatureTables, classes: Ints) -> FeatureTables:
    table = features.event
    if not table.frame.width and len(classes) <= CLASSES:
        return features._replace(event=_age_table(tuple(classes.tolist())))
    labels = AGE_LABELS.gather(classes)
    frame = table.frame.hstack([labels]) if table.frame.width else labels.to_frame()
    return features._replace(event=replace(table, frame=frame))


@lru_cache(1024)
def _age_table(classes: tuple[int, ...]) -> Table:
    return Table(AGE_LABELS.gather(list(classes)).to_frame(), "the items' ages")
