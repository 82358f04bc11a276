"""Scores with each item's age as a feature, and shortlists of large pools."""

from dataclasses import replace
from functools import lru_cache

import numpy as np

from frontlist.data.events import Descriptions, Events
from frontlist.data.ids import NOBODY, IdColumn
from frontlist.data.table import Table
from frontlist.models.base import Learner
from frontlist.numerics.arrays import Floats, Ints, group_by
from frontlist.recommender.catalogue import Catalogue
from frontlist.recommender.rules import AGE, AGE_LABELS, age_classes

CLASSES = len(AGE_LABELS)
OPTIMISM = 1.25  # in sds, as in the default policy
FIRST_PASS = 3  # times the shortlist, kept by rough mean and again by rough upper bound


def reads_age(learner: Learner) -> bool:
    return AGE in learner.roster.layout.features


def score(
    learner: Learner,
    catalogue: Catalogue,
    users: IdColumn,
    described: Descriptions,
    starts: Ints,
    items: Ints,
    now: float | Floats,
) -> Floats:
    """`Learner.score_at`. Features belong to visits, so each class of age is a visit of its own."""
    if not reads_age(learner) or not len(items) or AGE in described.event.frame.columns:
        return learner.score_at(now, users, described, starts, items)
    of_pairs = now.repeat(np.diff(starts)) if isinstance(now, np.ndarray) else now
    count, keys = len(users.codes), age_classes(of_pairs - catalogue.births[items])
    if count > 1:
        keys += CLASSES * np.arange(count).repeat(np.diff(starts))
    order, bounds = group_by(keys, CLASSES * count)
    [groups] = (bounds[1:] > bounds[:-1]).nonzero()
    visits, classes = np.divmod(groups, CLASSES)
    aged = _with_ages(described.take(visits), classes)
    bounds = np.append(bounds[groups], len(items))
    scores = np.empty((4, len(items)))
    scores[:, order] = learner.score_at(
        now[visits] if isinstance(now, np.ndarray) else now,
        IdColumn(users.names, users.codes[visits]), aged, bounds, items[order],
    )  # fmt: skip
    return scores


def with_ages(learner: Learner, catalogue: Catalogue, events: Events, now: float) -> Events:
    """The events, with the age that each item had, if the model reads it."""
    if not reads_age(learner) or AGE in events.features.event.frame.columns or not len(events):
        return events
    rows = events.items.spread(learner.items.find(events.items.names))
    ages, known = np.zeros(len(events)), rows != NOBODY
    ages[known] = np.maximum(events.column("time", now)[known] - catalogue.births[rows[known]], 0)
    return replace(events, features=_with_ages(events.features, age_classes(ages)))


def _with_ages(described: Descriptions, classes: Ints) -> Descriptions:
    table = described.event
    if not table.frame.width and len(classes) <= CLASSES:
        return described._replace(event=_age_table(tuple(classes.tolist())))
    labels = AGE_LABELS.gather(classes)
    frame = table.frame.hstack([labels]) if table.frame.width else labels.to_frame()
    return described._replace(event=replace(table, frame=frame))


@lru_cache(1024)
def _age_table(classes: tuple[int, ...]) -> Table:
    return Table(AGE_LABELS.gather(list(classes)).to_frame(), "the items' ages")


def first_pass(
    learner: Learner,
    catalogue: Catalogue,
    user: IdColumn,
    described: Descriptions,
    items: Ints,
    size: int,
    now: float,
) -> Ints:
    """Those of `items` that are worth an exact score, for a shortlist of `size`."""
    if len(items) <= 4 * FIRST_PASS * size:
        return items
    rough = learner.rough_scores(user, described, items)
    if reads_age(learner):
        # One item at every age shows what each age is worth.
        classes, same = np.arange(CLASSES), np.zeros(CLASSES, int)
        aged = _with_ages(described.take(same), classes)
        visits = IdColumn(user.names, user.codes[same])
        effects = learner.score(visits, aged, np.arange(CLASSES + 1), items[same])[2]
        rough[0] += (effects - effects.mean())[age_classes(now - catalogue.births[items])]
    return items[leaders(rough, FIRST_PASS * size, FIRST_PASS * size)]


def leaders(ranking: Floats, by_mean: int, by_bound: int) -> Ints:
    """The places of the highest centres and of the highest upper bounds, in their given order."""
    centres, sds = ranking
    pairs = (
        (centres, min(by_mean, len(centres))),
        (centres + OPTIMISM * sds, min(by_bound, len(sds))),
    )
    return np.union1d(*(values.argpartition(-most)[-most:] for values, most in pairs))
