"""What both baselines share: running means of users and items, and the learner around them.

A prediction is the overall mean, plus the user's mean deviation, plus the item's, plus the
method's own estimate of what is left. Both sides' deviations are shrunk toward 0.
"""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import NamedTuple, Self

import msgspec
import numpy as np

from frontlist.data.dataset import Dataset
from frontlist.data.events import Descriptions, Events
from frontlist.data.ids import NOBODY, IdColumn
from frontlist.models.base import Learner, weighted_counts
from frontlist.models.roster import Array, Roster
from frontlist.models.settings import shown_family
from frontlist.numerics.arrays import Floats, Ints, grown
from frontlist.numerics.jit import inlined

PRIOR_RATINGS, PRIOR_CLICKS = 5.0, 3.0
"""How much evidence the overall mean counts for, in each user's and item's own."""


class Scale(NamedTuple):
    mean: float
    variance: float
    prior_views: float
    clicks: bool


class FittedTally(msgspec.Struct, frozen=True):
    roster: Roster
    scale: Scale
    users: dict[str, Array]
    items: dict[str, Array]
    """Arrays with a row for each id. `totals` holds the sum of deviations, and of views."""

    def __post_init__(self) -> None:
        for arrays, ids in (self.users, self.roster.users), (self.items, self.roster.items):
            if any(len(array) != len(ids) for array in arrays.values()):
                raise ValueError("the arrays do not match the roster")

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
        roster = Roster.of(data, clicks)
        users, items = ({"totals": np.zeros((len(ids), 2))} for ids in (roster.users, roster.items))
        return cls(roster, scale, users, items)


class TallyLearner(Learner):
    def __init__(self, fitted: FittedTally) -> None:
        super().__init__(fitted.roster, fitted.scale.clicks)
        self.scale = fitted.scale
        self.of_users = {name: array.copy() for name, array in fitted.users.items()}
        self.of_items = {name: array.copy() for name, array in fitted.items.items()}

    def add_items(self, names: Sequence[str]) -> Ints:
        rows = self.items.add(names)
        self.of_items = {name: grown(each, len(self.items)) for name, each in self.of_items.items()}
        return rows

    def reset_user(self, name: str) -> None:
        if (row := int(self.users.find([name])[0])) != NOBODY:
            for array in self.of_users.values():
                array[row : row + 1] = 0

    def check(self, events: Events) -> None:
        self._check_responses(events)

    def score(
        self, users: IdColumn, features: Descriptions, starts: Ints, candidates: Ints
    ) -> Floats:
        rows = self._user_rows(users, keep=False).repeat(np.diff(starts))
        means, sds = self._run(rows, candidates, np.zeros((2, len(rows))), predict=True)
        if self.clicks:
            return np.array([means, sds, np.log(means / (1 - means)), sds / (means * (1 - means))])
        unit = math.sqrt(self.scale.variance)
        return np.array([means, sds, means / unit, sds / unit])

    def follow(self, events: Events, now: float, *, predict: bool, learn: bool) -> Floats:
        if learn:
            self.check(events)
        users = self._user_rows(events.users, keep=learn)
        items = events.items.spread(self.add_items(events.items.names))
        counts = np.array(weighted_counts(events)) if learn else np.zeros((2, len(events)))
        return self._run(users, items, counts, predict)

    def after(self, events: Events) -> FittedTally:
        """Learn a log whose ids the roster has, and return the state as a fit."""
        self.follow(events.take(events.in_time_order()), -np.inf, predict=False, learn=True)
        return FittedTally(self.roster, self.scale, self.of_users, self.of_items)

    def _user_rows(self, ids: IdColumn, keep: bool) -> Ints:
        rows = self.users.add(ids.names) if keep else self.users.find(ids.names)
        self.of_users = {name: grown(each, len(self.users)) for name, each in self.of_users.items()}
        return ids.spread(rows)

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
