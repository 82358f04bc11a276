"""Each held-out event's loss as it would be served: predicted, and then learned. NaN is none."""

from typing import Any

import numpy as np
import polars as pl

from frontlist.metrics.accuracy import click_losses
from frontlist.models.base import weighted_counts
from frontlist.numerics.arrays import Floats
from frontlist.recommender.rewards import refused_by
from frontlist.recommender.shared import SharedRecommender
from frontlist.service.building import catch_up
from frontlist.service.training import events_from

STEPS, RIVALS = 20, 30


def response_losses(recommender: SharedRecommender, tested: pl.DataFrame) -> Floats:
    learner, losses = recommender.learner, np.full(len(tested), np.nan)

    def follow(rows: Any) -> None:
        events = events_from(tested[rows], learner.roster.layout)
        means, _ = learner.follow(events, -np.inf, predict=True, learn=True)
        responses, views = weighted_counts(events)
        if learner.clicks:
            losses[rows] = click_losses(responses, means, views)
        else:
            losses[rows] = views * (events.responses - means) ** 2

    refused_by(follow, range(len(tested)))
    return losses


def rank_losses(recommender: SharedRecommender, tested: pl.DataFrame) -> Floats:
    """The share of random held-out items that outscore a chosen one. Every model gets the same.

    A positive-only model's scores are not chances, so only their order can be judged.
    """
    learner, losses = recommender.learner, np.full(len(tested), np.nan)
    names, rng = tested["item"].unique().sort(), np.random.default_rng(0)
    pool, places = recommender.register(names), names.search_sorted(tested["item"]).to_numpy()
    rivals = rng.integers(len(pool), size=(len(tested), RIVALS))
    lists = pool[np.column_stack([places, rivals])]

    def rank(rows: Any) -> None:
        events = events_from(tested[rows], learner.roster.layout)
        starts = np.arange(len(rows) + 1) * (RIVALS + 1)
        means = learner.score(events.users, events.features, starts, lists[rows].ravel())[0]
        table = means.reshape(len(rows), -1)
        losses[rows] = (1 + np.sign(table[:, 1:] - table[:, :1]).mean(axis=1)) / 2

    is_chosen = (tested["response"] > 0).to_numpy()
    for step in np.array_split(np.arange(len(tested)), STEPS):
        refused_by(rank, step[is_chosen[step]].tolist())
        catch_up(recommender, tested[step])
    return losses
