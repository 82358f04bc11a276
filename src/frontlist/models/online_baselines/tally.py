"""What both baselines share: running means of users and items, and the learner around them.

A prediction is the overall mean, plus the user's mean deviation, plus the item's, plus the
method's own estimate of what is left. Both sides' deviations are shrunk toward 0.
"""

import math
from abc import abstractmethod
from typing import NamedTuple, Self

import msgspec
import numpy as np

from frontlist.data.dataset import Dataset
from frontlist.data.events import Events, FeatureTables
from frontlist.data.ids import NOBODY, IdColumn
from frontlist.models.base import Learner, Times, weighted_counts
from frontlist.models.settings import shown_family
from frontlist.models.vocabulary import Array, Vocabulary
from frontlist.numerics.arrays import Bools, Floats, Ints, grown, renumbering
from frontlist.numerics.jit import inlined

PRIOR_RATINGS, PRIOR_CLICKS = 5.0, 3.0
"""How much evidence the overall mean counts for, in each user's and item's own."""


class Scale(NamedTuple):
    mean: float
    variance: float
    prior_views: float
    clicks: bool


class FittedTally(msgspec.Struct, frozen=True):
    vocabulary: Vocabulary = msgspec.field(name="roster")
    scale: Scale
    users: dict[str, Array]
    items: dict[str, Array]
    """Arrays with a row for each id. `totals` holds the sum of deviations, and of views."""

    def __post_init__(self) -> None:
        for arrays, ids in (self.users, self.vocabulary.users), (self.items, self.vocabulary.items):
            if any(len(array) != len(ids) for array in arrays.values()):
                raise ValueError("the arrays do not match the vocabulary")

    def keeping_users(self, kept: Bools) -> "FittedTally":
        users, items = {name: each[kept] for name, each in self.users.items()}, self.items
        if "others" in items:
            items = with_renumbered(items, renumbering(kept))
        return FittedTally(self.vocabulary.keeping_users(kept), self.scale, users, items)

    @classmethod
    def empty(cls, data: Dataset) -> Self:
        events = data.events
        clicks = shown_family("auto", events) == "logistic"
        responses, views = weighted_counts(events)
        if clicks:
            mean = float((responses.sum() + 0.5) / (views.sum() + 1))
            scale = Scale(mean, mean * (1 - mean), PRIOR_CLICKS / min(mean, 1 - mean), True)
        else:
            mean = float(responses.sum() / views.sum())
            variance = float(np.average((events.responses - mean) ** 2, weights=views))
            scale = Scale(mean, variance or 1.0, PRIOR_RATINGS, False)
        vocabulary = Vocabulary.of(data, clicks)
        users, items = (
            {"totals": np.zeros((len(ids), 2))} for ids in (vocabulary.users, vocabulary.items)
        )
        return cls(vocabulary, scale, users, items)


def with_renumbered(side: dict[str, Array], numbers: Ints) -> dict[str, Array]:
    """A side's windows of latest events, with the other side renumbered. Those of -1 are gone."""
    written, window = side["written"][:, None], side["others"].shape[1]
    oldest_first = (np.arange(window) + np.where(written > window, written, 0)) % window
    others = np.append(numbers, NOBODY)[np.take_along_axis(side["others"], oldest_first, 1)]
    stays = (np.arange(window) < written) & (others != NOBODY)
    residuals = np.take_along_axis(side["residuals"], oldest_first, 1)
    order = np.argsort(~stays, axis=1, kind="stable")
    others, residuals = (np.take_along_axis(each * stays, order, 1) for each in (others, residuals))
    kept = {"written": stays.sum(axis=1), "others": others.astype(np.int32), "residuals": residuals}
    return side | kept


class TallyLearner(Learner):
    def __init__(self, fitted: FittedTally) -> None:
        super().__init__(fitted.vocabulary, fitted.scale.clicks)
        self.scale = fitted.scale
        self.of_users = {name: array.copy() for name, array in fitted.users.items()}
        self.of_items = {name: array.copy() for name, array in fitted.items.items()}

    def start_rows(self, side: str, rows: Ints) -> None:
        arrays = self.of_users if side == "user" else self.of_items
        for name, array in arrays.items():
            arrays[name] = grown(array, int(rows.max()) + 1)
            arrays[name][rows] = 0

    def reset_rows(self, side: str, rows: Ints) -> None:
        self.start_rows(side, rows)
        if "others" in (partners := self.of_items if side == "user" else self.of_users):
            numbers = np.arange(len(self.users if side == "user" else self.items))
            numbers[rows] = NOBODY
            partners |= with_renumbered(partners, numbers)

    def _score(
        self, users: IdColumn, features: FeatureTables, starts: Ints, items: Ints, now: Times
    ) -> Floats:
        rows = self._user_rows(users, keep=False).repeat(np.diff(starts))
        means, sds = self._run(rows, items, np.zeros((2, len(rows))), predict=True)
        if self.clicks:
            return np.array([means, sds, np.log(means / (1 - means)), sds / (means * (1 - means))])
        unit = math.sqrt(self.scale.variance)
        return np.array([means, sds, means / unit, sds / unit])

    def _process(self, events: Events, now: float, predict: bool, learn: bool) -> Floats:
        if learn:
            self.check(events)
        users = self._user_rows(events.users, keep=learn)
        items = events.items.spread(self.items.add(events.items.names))
        counts = np.array(weighted_counts(events)) if learn else np.zeros((2, len(events)))
        return self._run(users, items, counts, predict)

    def after(self, events: Events) -> FittedTally:
        """Learn a log whose ids the vocabulary has, and return the state as a fit."""
        self.update(events.take(events.in_time_order()))
        return FittedTally(self.vocabulary, self.scale, self.of_users, self.of_items)

    def _user_rows(self, ids: IdColumn, keep: bool) -> Ints:
        return ids.spread(self.users.add(ids.names) if keep else self.users.find(ids.names))

    @abstractmethod
    def _run(self, users: Ints, items: Ints, counts: Floats, predict: bool) -> Floats:
        """Rows of means and sds. `counts` has responses and views; no views means no learning."""


@inlined
def deviation(totals: Floats, row: int, scale: Scale) -> float:
    return totals[row, 0] / (totals[row, 1] + scale.prior_views) if row != NOBODY else 0.0


@inlined
def report(mean: float, item_views: float, scale: Scale, predictions: Floats, n: int) -> None:
    """The sd is that of the item's mean, which is all that these methods know of their error."""
    if scale.clicks:
        mean = min(max(mean, scale.mean / 20), 1 - (1 - scale.mean) / 20)
    predictions[0, n] = mean
    predictions[1, n] = math.sqrt(scale.variance / (item_views + scale.prior_views))


@inlined
def tally(
    users: Floats, user: int, items: Floats, item: int, response: float, views: float, scale: Scale
) -> float:
    """Count one event, and return what the means left unexplained in it, for each view."""
    of_user, of_item = deviation(users, user, scale), deviation(items, item, scale)
    if user != NOBODY:
        users[user, 0] += response - views * (scale.mean + of_item)
        users[user, 1] += views
    items[item, 0] += response - views * (scale.mean + of_user)
    items[item, 1] += views
    return response / views - scale.mean - of_user - of_item
