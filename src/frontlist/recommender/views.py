"""How page views and age join a model's scores, and which events are page views."""

import numpy as np

from frontlist.data.events import Events, FeatureTables
from frontlist.data.ids import IdColumn
from frontlist.models.base import Learner, Times, weighted_counts
from frontlist.models.views.learner import ViewLearner, Visitors
from frontlist.numerics.arrays import Floats, Ints, grown
from frontlist.online.gamma import FIRST_RATE, SHAPE
from frontlist.online.scores import PairScores
from frontlist.online.views import list_clicks
from frontlist.online.views.choice import Visits
from frontlist.recommender.catalogue import Catalogue
from frontlist.recommender.filters import ItemTable
from frontlist.recommender.query import Candidates

EARLY_CLICKS = 20
"""A list's first responses may all be clicks by luck, so the model learns this many as clicks too.
"""
FITTED_EVIDENCE = 200.0
"""The most views that a fit on clicks or ratings is worth."""
LEADING_SHARE = 0.2
_UNKNOWN = (FIRST_RATE, FIRST_RATE * SHAPE**-0.5, np.log(FIRST_RATE), SHAPE**-0.5)


class ViewRanking:
    def __init__(self, learner: Learner, catalogue: Catalogue, table: ItemTable) -> None:
        self._learner, self._catalogue, self._table = learner, catalogue, table
        vocabulary = learner.vocabulary
        self.views = ViewLearner(vocabulary, learner.items)
        self._calibration = list_clicks.start_calibration()
        self._is_blank = not vocabulary.events or vocabulary.views is not None
        """Whether the learner started with no responses."""
        self._has_non_clicks, self._lone_clicks = not self._is_blank, 0
        self._has_true_views = vocabulary.views is not None
        self.favours_fresh = self._is_blank
        """Whether old items start behind. Clicks then teach by how much."""

    @property
    def is_active(self) -> bool:
        return self._has_true_views or (self._lone_clicks > 0 and not self._has_non_clicks)

    @property
    def share(self) -> float:
        """How much of the ranking is left to page views."""
        if not self.is_active:
            return 0.0
        events = 0 if self._is_blank else self._learner.vocabulary.events
        is_alike = self._learner.learns_views  # Then the fit was on events of the same kind.
        return self.views.share_of_evidence(events if is_alike else min(events, FITTED_EVIDENCE))

    @property
    def leads(self) -> bool:
        """Whether items that page views rank low can be passed over."""
        return self._is_blank and self.share > LEADING_SHARE

    def divide(self, events: Events) -> tuple[Events | None, Events | None]:
        """The page views among these events, and what the model is to learn. It changes nothing."""
        if "response" not in events.numbers:
            return events, events if self._learner.learns_views else None
        if self._has_non_clicks or not events.is_positive_only:
            return None, events
        room = EARLY_CLICKS - self._lone_clicks
        return events, events if len(events) <= room else None

    def learn_views(self, events: Events, now: float) -> None:
        if not self.views.is_started:
            self.views.start(self._table.whole())
        if "response" in events.numbers:
            self._lone_clicks += len(events)
        self._has_true_views |= "response" not in events.numbers or self._lone_clicks > EARLY_CLICKS
        self.views.learn(events, now, self._catalogue.lifetimes_now())

    def learn_responses(self, events: Events, now: float) -> None:
        """Note responses that the model has learned."""
        if not (self._learner.clicks and "response" in events.numbers and len(events)):
            return
        self._has_non_clicks = self._has_non_clicks or not events.is_positive_only
        if not (self._has_non_clicks and self.applies):
            return
        items = events.items.spread(self._learner.items.find(events.items.names))
        times, (clicks, views) = events.column("time", now), weighted_counts(events)
        visits = self.visits(events.users, events.features, Visitors(events.sessions), times)
        from_views = self._from_views(visits, Candidates(np.arange(len(items) + 1), items))
        columns = np.array([times, clicks, views, events.column("position", 1)])
        list_clicks.learn_impressions(*self._predictors(from_views), items, columns)
        if self.is_active and len(clicked := np.flatnonzero(clicks)):
            lifetimes = self._catalogue.lifetimes_now()
            self.views.learn(events.take(clicked), now, lifetimes, are_clicks=True)

    def reset_items(self, rows: Ints) -> None:
        known = self._calibration.items
        known[rows[rows < len(known)]] = 0

    def visits(
        self, users: IdColumn, features: FeatureTables, visitors: Visitors, now: Times
    ) -> Visits | None:
        if not self.is_active:
            return None
        times = now if isinstance(now, np.ndarray) else np.full(len(users.codes), now)
        return self.views.visits(users, features, visitors, times)

    def adjust(
        self, scores: PairScores, visits: Visits | None, candidates: Candidates, now: Times
    ) -> PairScores:
        if not (self.applies and len(candidates.items)):
            return scores
        if self._lone_clicks and not self._has_non_clicks:
            # Clicks alone would teach the model that an item is better the less it is known.
            scores = PairScores(*(np.full(len(candidates.items), each) for each in _UNKNOWN))
        return scores.shifted(self.shifts(visits, candidates, now), self._learner.gives_chances)

    def shifts(self, visits: Visits | None, candidates: Candidates, now: Times) -> Floats:
        """What page views and age add to each pair's utility."""
        if not self.applies:
            return np.zeros(len(candidates.items))
        times = candidates.for_pairs(now) if isinstance(now, np.ndarray) else np.array([now], float)
        predictors = self._predictors(self._from_views(visits, candidates))
        return list_clicks.shifts_for(*predictors, candidates.items, times)

    @property
    def applies(self) -> bool:
        return self.is_active or (self.favours_fresh and self._catalogue.has_starts)

    def _from_views(self, visits: Visits | None, candidates: Candidates) -> Floats:
        if visits is None:
            return np.zeros(len(candidates.items))
        return self.share * self.views.score(visits, self._catalogue.births, *candidates)

    def _predictors(
        self, from_views: Floats
    ) -> tuple[list_clicks.Calibration, Floats, float, Floats]:
        state = self._calibration
        if len(state.items) < len(self._learner.items):
            state = self._calibration = state._replace(
                items=grown(state.items, len(self._learner.items))
            )
        ageing = 1 - self.share if self.favours_fresh else 0.0
        return state, from_views, ageing, self._catalogue.starts
