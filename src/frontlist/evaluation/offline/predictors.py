"""Fitted models and the two references, behind the questions that an evaluation asks."""

import copy
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Protocol

import msgspec
import numpy as np
import polars as pl

from frontlist.data.dataset import Dataset
from frontlist.data.entities import EntityTable
from frontlist.data.events import Events
from frontlist.data.ids import NOBODY, IdColumn, Index
from frontlist.evaluation.offline.task import CLICKS, Task, per_view
from frontlist.models.base import Model
from frontlist.numerics.arrays import Floats, Ints
from frontlist.recommender.age import without_age
from frontlist.recommender.query import Candidates
from frontlist.recommender.recommender import Recommender

Scorer = Callable[[Ints], Floats]
"""From rows of the test set to a row of scores for each, with a column for each item."""


class Predictor(Protocol):
    def predict(self, test: Events, online: bool = False) -> Floats:
        """Each row's mean response. With `online`, a row is learned once it has been predicted."""

    def scorer(self, test: Events, catalogue: list[str]) -> Scorer: ...


class Fitted:
    def __init__(self, model: Model[Any]) -> None:
        self.model = model

    def predict(self, test: Events, online: bool = False) -> Floats:
        if not online:
            # Withheld, so that no learner can read them.
            given = test.numbers.keys() & {"position", "time"}
            numbers = {role: test.numbers[role] for role in given}
            test = replace(test, numbers=numbers)
        return self.model.learner().predict(test, online)["mean"]

    def scorer(self, test: Events, catalogue: list[str]) -> Scorer:
        times = test.column("time", -np.inf)
        recommender = Recommender(
            _as_of_no_time(self.model), clock=lambda: float(times.min(initial=np.inf))
        )
        learner, visits = recommender.learner, test.features
        visits = without_age(visits) if "time" in test.numbers else visits
        learner.in_bulk = True
        if test.features.item.frame.width:
            new = np.flatnonzero(learner.items.find(test.items.names) == NOBODY)
            if len(rows := test.items.first_rows()[new]):
                ids, always = IdColumn.of(test.items.take(rows).texts()), np.full(len(rows), np.inf)
                features = test.features.item.take(rows)
                recommender.add_items(EntityTable(ids, features, -always, always, -always, []))
        items = recommender.register(catalogue)

        def score(rows: Ints) -> Floats:
            pairs = Candidates(np.arange(len(rows) + 1) * len(items), np.tile(items, len(rows)))
            who = test.users.take(rows), visits.take(rows)
            return recommender.pipeline.score(*who, pairs, times[rows]).utility.reshape(
                len(rows), -1
            )

        return score


def _as_of_no_time(model: Model[Any]) -> Model[Any]:
    """Trends are as of the end of the training rows, which a split that is not by time ignores."""
    if (vocabulary := model.fitted.vocabulary).views is None:
        return model
    timeless, vocabulary = copy.copy(model), msgspec.structs.replace(vocabulary, views=None)
    timeless.fitted = msgspec.structs.replace(model.fitted, vocabulary=vocabulary)
    return timeless


class MeanResponse:
    """The mean response, for everyone and everything."""

    def __init__(self, train: Dataset, task: Task) -> None:
        responses, weights = per_view(train.events)
        # Half a click keeps the log loss finite when training has none.
        extra = float(task.kind == CLICKS)
        self._total, self._views = responses @ weights + extra / 2, weights.sum() + extra

    def predict(self, test: Events, online: bool = False) -> Floats:
        if not online:
            return np.full(len(test), self._total / self._views)
        (responses, weights), together = per_view(test), np.zeros(len(test), np.int32)
        total = self._total + earlier_sums(together, responses * weights)
        return total / (self._views + earlier_sums(together, weights))

    def scorer(self, test: Events, catalogue: list[str]) -> Scorer:
        return lambda rows: np.zeros((len(rows), len(catalogue)))


class MostPopular:
    """Each item's mean response, shrunk toward the constant. It ranks a catalogue by positives."""

    def __init__(self, train: Dataset, task: Task) -> None:
        events, self._constant = train.events, MeanResponse(train, task)
        (responses, weights), items = per_view(events), events.items.codes
        self._index = Index(events.items.names)
        liked = weights * (responses if task.kind == CLICKS else task.positive(events))
        # The extra 0 at the end is what a new item finds.
        self._totals, self._views, self._positives = (
            np.bincount(items, each, len(self._index) + 1).astype(float)
            for each in (responses * weights, weights, liked)
        )
        mean = float(self._constant.predict(events)[0])
        squares = np.average((responses - mean) ** 2, weights=weights)
        variance = mean * (1 - mean) if task.kind == CLICKS else squares
        self._prior_views = _prior_views(self._totals, self._views, mean, float(variance))

    def predict(self, test: Events, online: bool = False) -> Floats:
        rows = test.items.spread(self._index.find(test.items.names))
        totals, views = self._totals[rows], self._views[rows]
        if online:
            responses, weights = per_view(test)
            totals += earlier_sums(test.items.codes, responses * weights)
            views += earlier_sums(test.items.codes, weights)
        prior = self._prior_views * self._constant.predict(test, online)
        return (totals + prior) / (views + self._prior_views)

    def scorer(self, test: Events, catalogue: list[str]) -> Scorer:
        positives = self._positives[self._index.find(catalogue)]
        return lambda rows: np.tile(positives, (len(rows), 1))


REFERENCES: dict[str, Callable[[Dataset, Task], Predictor]] = {
    "most-popular": MostPopular,
    "constant": MeanResponse,
}


def earlier_sums(groups: Ints, values: Floats) -> Floats:
    """For each row, the sum over the earlier rows of its group.

    >>> earlier_sums(np.array([0, 1, 0]), np.array([2.0, 3.0, 4.0])).tolist()
    [0.0, 0.0, 2.0]
    """
    sums = pl.col("value").cum_sum().shift(fill_value=0).over("group")
    return pl.DataFrame({"group": groups, "value": values}).select(sums).to_series().to_numpy()


def _prior_views(totals: Floats, views: Floats, mean: float, variance: float) -> float:
    """Noise variance over the variance among items, by the method of moments."""
    totals, views = totals[views > 0], views[views > 0]
    excess = ((totals - mean * views) ** 2 / views).sum() - (len(views) - 1) * variance
    if excess <= 0:
        return float(views.sum())
    among = excess / max(views.sum() - views @ views / views.sum(), 1e-12)
    return max(variance / among - 1, 1.0)
