"""What a scheme needs beside the scores: the traffic to come, and the life that items have left."""

import numpy as np

from frontlist.data.events import Events, FeatureTables
from frontlist.data.ids import IdColumn
from frontlist.errors import InputError
from frontlist.explore.indexes import HorizonIndex
from frontlist.explore.interval import NOTHING_UPCOMING, Upcoming
from frontlist.explore.policies import Policy, Thompson, gamma_state
from frontlist.explore.slates import Outlook
from frontlist.explore.traffic import TrafficForecast
from frontlist.models.base import Learner, weighted_counts
from frontlist.models.popular.learner import PopularLearner
from frontlist.numerics.arrays import Floats, Ints, grown
from frontlist.recommender.catalogue import Catalogue

GAINS, CLICKS, VIEWS = range(3)


def suited(policy: Policy | None, learner: Learner) -> Policy:
    """The policy if the learner can serve it, or the learner's default for `None`."""
    if policy is None:
        return HorizonIndex() if isinstance(learner, PopularLearner) else Thompson()
    if not isinstance(policy, Policy):
        raise InputError(f"{policy!r} is not a policy, such as frontlist.explore.Thompson()")
    if policy.rescores and not learner.clicks:
        raise InputError(
            f"{type(policy).__name__} plans with click rates here, and this model is of "
            "ratings. Use Thompson, UCB, SoftMax or EpsilonGreedy, with no cap"
        )
    return policy


class Planner:
    """It follows learned events and not served visits, so replaying a log restores it."""

    def __init__(self, learner: Learner, catalogue: Catalogue) -> None:
        self._learner, self._catalogue, self.traffic = learner, catalogue, TrafficForecast()
        self._counts_traffic = False
        self._gains: dict[float, Gains] = {}
        """For each length of interval."""

    def follow(self, policy: Policy) -> None:
        """From now on, keep what this policy needs."""
        self._counts_traffic |= policy.rescores
        if policy.uses_gains:
            self._gains.setdefault(policy.interval, Gains())

    def learn(self, events: Events, now: float) -> None:
        """Note events that the learner has taken. A view of the first slot is a visit."""
        if not (self._counts_traffic and len(events)):
            return
        times, (clicks, views) = events.column("time", now), weighted_counts(events)
        positions = events.numbers.get("position")
        self.traffic.count(times, views if positions is None else views * (positions == 1))
        for interval, gains in self._gains.items():
            rows = events.items.spread(self._learner.items.find(events.items.names))
            gains.note(rows, times // interval, clicks, views)

    def reset_items(self, rows: Ints) -> None:
        for gains in self._gains.values():
            gains.table[rows[rows < len(gains.table)]] = 0

    def outlook(self, policy: Policy, items: Ints, now: float) -> Outlook:
        # Plans date from the start of the interval, so they hold still until something is learned.
        begin, ends = now // policy.interval * policy.interval, np.empty(len(items) + 1)
        ends[0], ends[1:] = begin + policy.interval, self._catalogue.lifetimes(items)[1]
        ends[ends == np.inf] = begin + policy.lifetime
        views = self._visits(policy, begin, ends)
        gains, upcoming = np.zeros(len(items)), NOTHING_UPCOMING
        if policy.uses_gains and (kept := self._gains.get(policy.interval)):
            gains = grown(kept.table, len(self._learner.items))[items, GAINS]
        if policy.uses_upcoming:
            upcoming = self._upcoming(policy, now, begin)
        later = np.maximum(views[1:] - views[0], 0)
        return Outlook(float(views[0]), later, gains, upcoming)

    def _visits(self, policy: Policy, begin: float, ends: Floats) -> Floats:
        if policy.traffic is None:
            return self.traffic.visits_between(begin, ends)
        return (ends - begin) * (policy.traffic / policy.interval)

    def _upcoming(self, policy: Policy, now: float, begin: float) -> Upcoming:
        """The horizon is the whole pool's, so it does not depend on the other visits of a batch."""
        ends = self._catalogue.lifetimes(self._catalogue.pool(now))[1]
        horizon = float(np.where(ends < np.inf, ends, begin + policy.lifetime).max(initial=now))
        if not len(items := self._catalogue.starting(now, horizon)):
            return NOTHING_UPCOMING
        bounds, (starts, ends) = np.array([0, len(items)]), self._catalogue.lifetimes(items)
        scores = self._learner.score(IdColumn.anonymous(1), FeatureTables(), bounds, items)
        ends = np.clip(ends, starts, horizon)
        times = starts, np.minimum(starts + policy.interval, ends), ends
        before, first, last = (self._visits(policy, begin, each) for each in times)
        return Upcoming(*gamma_state(scores), first - before, last - first)


class Gains:
    """For Exp3: each item's clicks per view, summed over past intervals."""

    def __init__(self) -> None:
        self.table, self._open_interval = np.zeros((0, 3)), -np.inf

    def note(self, rows: Ints, intervals: Floats, clicks: Floats, views: Floats) -> None:
        """An interval's clicks per view join the gains when a later interval's event comes."""
        exp3 = self.table = grown(self.table, int(rows.max()) + 1)
        intervals = np.maximum.accumulate(intervals)
        for run in np.split(np.arange(len(rows)), np.flatnonzero(np.diff(intervals)) + 1):
            if intervals[run[0]] > self._open_interval:
                self._open_interval = intervals[run[0]]
                exp3[:, GAINS] += exp3[:, CLICKS] / np.maximum(exp3[:, VIEWS], 1e-9)
                exp3[:, CLICKS:] = 0
            np.add.at(exp3[:, CLICKS], rows[run], clicks[run])
            np.add.at(exp3[:, VIEWS], rows[run], views[run])
