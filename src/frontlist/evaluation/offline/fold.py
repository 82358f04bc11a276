"""One training set, one test set, and how each predictor does on them."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from frontlist.data.dataset import Dataset
from frontlist.data.events import Events
from frontlist.data.ids import NOBODY, IdColumn, Index
from frontlist.data.splits import Split, known_at, repeats
from frontlist.errors import InputError
from frontlist.evaluation.columns import groups_of_counts
from frontlist.evaluation.offline.catalogue import CatalogueTest
from frontlist.evaluation.offline.predictors import Fitted, Predictor, earlier_sums
from frontlist.evaluation.offline.simple_lists import POPULAR
from frontlist.evaluation.offline.streaming import StreamTest
from frontlist.evaluation.offline.task import POSITIVE_ONLY, Answers, Curves, Task
from frontlist.metrics.estimate import Estimate, Units
from frontlist.models.base import Model, Progress
from frontlist.numerics.arrays import Floats, Ints

ITEM_EVENTS = "item's events so far"
TUNING_SHARE = 0.8


class Group(NamedTuple):
    """Some test rows. They number their units afresh, as a small group has few of them."""

    rows: Ints
    units: Units
    members: Ints
    """Each of those units' number in the whole test."""


@dataclass
class Marks:
    metrics: dict[str, Estimate]
    curves: Curves = field(default_factory=dict)
    groups: dict[tuple[str, str], tuple[Estimate, Ints]] = field(default_factory=dict)
    """By breakdown and group, each with the group's `members`."""


class Fold:
    def __init__(
        self,
        train: Dataset,
        test: Events,
        rows: Ints,
        units: Units,
        task: Task,
        catalogue_users: int | None,
        seed: int,
    ) -> None:
        """The fold tests `rows` of `test`, which it takes in time order, and ties at random."""
        if (times := test.numbers.get("time")) is not None:
            rows = np.random.default_rng(seed).permutation(rows)
            rows = rows[np.argsort(times[rows], kind="stable")]
        if "time" in train.events.numbers:
            train = known_at(train, float(train.events.numbers["time"].max()))
        self.train, self.test, self.rows, self.task = train, test.take(rows), rows, task
        task.require_measurable(self.test)
        self._units = units = units.take(rows)
        self.answers = Answers(self.test, units, task)
        self.catalogue = CatalogueTest(train, self.test, units, task, catalogue_users, seed)
        if task.kind == POSITIVE_ONLY and not self.catalogue.ranked:
            raise InputError("the test rows have no positives that their users had not seen before")
        self.groups: dict[tuple[str, str], Group] = {}
        self._catalogue_users, self._seed = catalogue_users, seed

    @cached_property
    def stream(self) -> StreamTest:
        liked = self.task.positive(self.train.events), self.task.positive(self.test)
        return StreamTest(
            self.train, self.test, liked, self.task.k, self._catalogue_users, self._seed
        )

    def break_down(self, columns: dict[str, IdColumn], online: bool) -> None:
        """Besides `columns`, by whether training knew the user and the item, and how well."""
        past, test = self.train.events, self.test
        of_user, of_item = _counts(past.users, test.users), _counts(past.items, test.items)
        names = [
            f"{user} user, {item} item" for user in ("known", "new") for item in ("known", "new")
        ]
        groupings = {"known": IdColumn(names, 2 * (of_user == 0) + (of_item == 0))}
        if test.users.names:
            groupings["user's events"] = groups_of_counts(of_user)
        groupings["item's events"] = groups_of_counts(of_item)
        if online:
            so_far = of_item + earlier_sums(test.items.codes, np.ones(len(test)))
            groupings[ITEM_EVENTS] = groups_of_counts(so_far)
        groupings |= {
            name: IdColumn(ids.names, ids.codes[self.rows]) for name, ids in columns.items()
        }
        self.groups = {
            (name, label): Group(rows, *self._units.take(rows).compact())
            for name, ids in groupings.items()
            for code, label in enumerate(ids.names)
            for rows in [np.flatnonzero(ids.codes == code)]
        }

    def fit(self, model: Model[Any], progress: Progress | None) -> Fitted:
        return Fitted(replace(model).fit(self.train, progress))

    def for_tuning(self, split: Split) -> "Fold":
        """The training rows alone, divided as `split` divides the log."""
        events = self.train.events
        kind = Split.default(events).kind if split.kind == "time" else split.kind
        [(inner, held)] = Split(kind, TUNING_SHARE).folds(events, self._seed + 1)
        units, users = Units.of(events.users.codes), self._catalogue_users
        return Fold(self.train.take(inner), events, held, units, self.task, users, self._seed)

    def main_metric(self, predictor: Predictor) -> float:
        if self.task.streams:
            return self.mark(predictor).metrics[self.task.main].value
        if self.task.kind == POSITIVE_ONLY:
            return self.catalogue.measure(predictor)[0][self.task.main].value
        rows, predictions = np.arange(len(self.test)), predictor.predict(self.test)
        estimate = self.answers.within(rows, self._units, predictions)
        assert estimate is not None
        return estimate.value

    def mark(self, predictor: Predictor) -> Marks:
        if self.task.streams and isinstance(predictor, Fitted):
            return self.mark_lists(self.stream.ranks_under(predictor.model))
        of_catalogue, hits = self.catalogue.measure(predictor)
        if self.task.kind == POSITIVE_ONLY:
            return Marks(of_catalogue, groups=self._by_group(hits))
        scores = predictions = predictor.predict(self.test)
        if "position" in self.test.numbers:
            # A list is ranked before its items have positions.
            times = {role: each for role, each in self.test.numbers.items() if role == "time"}
            scores = predictor.predict(replace(self.test, numbers=times))
        metrics, curves = self.answers.accuracy(predictions)
        metrics |= self.answers.among_own_rows(scores) | of_catalogue
        return Marks(metrics, curves, self._by_group(predictions))

    def mark_online(self, predictor: Predictor) -> Marks:
        predictions = predictor.predict(self.test, online=True)[first_copies(self.test)]
        (metrics, curves), stream = self.answers.accuracy(predictions), self.stream
        ranks = (
            stream.ranks_under(predictor.model)
            if isinstance(predictor, Fitted)
            else stream.simple.ranks(POPULAR)
        )
        metrics |= stream.measure(ranks, self._units)[0]
        return Marks(metrics, curves, self._by_group(predictions))

    def mark_lists(self, ranks: Ints) -> Marks:
        metrics, hits = self.stream.measure(ranks, self._units)
        return Marks(metrics, groups=self._by_group(hits))

    def _by_group(self, values: Floats) -> dict[tuple[str, str], tuple[Estimate, Ints]]:
        return {
            key: (estimate, group.members)
            for key, group in self.groups.items()
            if (estimate := self.answers.within(group.rows, group.units, values)) is not None
        }


def first_copies(events: Events) -> Ints:
    """Each row's first with the same question. Its answer must not be learned before a copy's."""
    asked = {role: events.numbers[role] for role in events.numbers.keys() & {"time", "position"}}
    features = (column for table in events.features for column in table.frame)
    frame = pl.DataFrame({"repeat": repeats(events), **asked})
    frame = frame.with_columns(each.alias(str(n)) for n, each in enumerate(features))
    first = pl.col("row").first().over(frame.columns)
    return frame.with_row_index("row").select(first).to_series().to_numpy()


def _counts(past: IdColumn, ids: IdColumn) -> Ints:
    """How many past rows each row's id has."""
    counts = np.bincount(past.codes[past.codes != NOBODY], minlength=len(past.names) + 1)
    return counts[ids.spread(Index(past.names).find(ids.names))]
