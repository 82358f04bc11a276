"""The most-popular model online: ids and features in, the Gamma kernels underneath."""

import copy
from collections.abc import Sequence

import msgspec
import numpy as np

from frontlist.data.entities import EntityTable
from frontlist.data.events import NO_COLUMNS, Descriptions, Events
from frontlist.data.ids import NOBODY, IdColumn
from frontlist.data.table import Table
from frontlist.models.base import Learner, weighted_counts
from frontlist.models.popular.prior import ItemPrior
from frontlist.models.popular.segments import Segments
from frontlist.models.roster import Array, Roster
from frontlist.numerics.arrays import Floats, Ints, grown
from frontlist.online import gamma
from frontlist.online.cells import Cells, only, start_cells, with_room
from frontlist.online.segments import NO_LABEL
from frontlist.online.slots import slots_of


class FittedPopular(msgspec.Struct, frozen=True):
    roster: Roster
    prior: ItemPrior
    prior_clicks: float | None
    segments: Segments
    rates: list[Array]
    cells: list[Array]
    seen: list[Array]
    user_labels: Array
    described: Array
    """Whether each item's prior has come from its features."""

    @classmethod
    def start(
        cls,
        roster: Roster,
        prior: ItemPrior,
        prior_clicks: float | None,
        segments: Segments,
        rates: gamma.Rates,
    ) -> "FittedPopular":
        """A state that has learned no events."""
        tables = list(rates), list(start_cells(3)), list(start_cells(1))
        labels = np.zeros((0, segments.depth), np.int64)
        return cls(roster, prior, prior_clicks, segments, *tables, labels, np.zeros(0, bool))


class PopularLearner(Learner):
    def __init__(self, fitted: FittedPopular) -> None:
        super().__init__(fitted.roster, clicks=True)
        self._prior, self._prior_clicks = fitted.prior, fitted.prior_clicks
        self._segments, self._blank = fitted.segments, self._priors(NO_COLUMNS, 1)
        self.rates = gamma.Rates(*copy.deepcopy(fitted.rates))
        self._cells, self._seen = (Cells(*copy.deepcopy(t)) for t in (fitted.cells, fitted.seen))
        self._user_labels, self._described = fitted.user_labels.copy(), fitted.described.copy()
        self._counts_repeats = len(self.rates.repeat_effects) > 1
        self._reach_items()

    def snapshot(self) -> FittedPopular:
        """The state as a model's, sharing its arrays."""
        items = len(self.roster.items)
        rates = self.rates._replace(items=self.rates.items[:items])
        cells, seen = (
            list(only(t, t.keys != 0) if t.used[0] else t) for t in (self._cells, self._seen)
        )
        return FittedPopular(
            self.roster, self._prior, self._prior_clicks, self._segments, list(rates),
            cells, seen, self._user_labels, self._described[:items],
        )  # fmt: skip

    def add_items(self, names: Sequence[str]) -> Ints:
        rows = self.items.add(names)
        self._reach_items()
        return rows

    def put_items(self, table: EntityTable) -> Ints:
        return self.put_features(table.ids.names, table.features)

    def put_features(self, names: Sequence[str], features: Table) -> Ints:
        priors = self._priors(features, len(names))
        rows = self.add_items(names)
        self._set_priors(rows, priors)
        return rows

    def put_users(self, table: EntityTable) -> None:
        labels = self._segments.labels(table.features, len(table.ids.names))
        rows = self.users.add(table.ids.names)
        self._user_labels = grown(self._user_labels, len(self.users))
        self._user_labels[rows] = labels

    def reset_user(self, name: str) -> None:
        if (row := int(self.users.find([name])[0])) != NOBODY:
            self._user_labels[row : row + 1] = NO_LABEL
            if self._counts_repeats:
                self._seen = only(self._seen, self._seen.keys >> gamma.USER_SHIFT != row + 1)

    def check(self, events: Events) -> None:
        events.require_clicks()
        self._given_labels(events.features, len(events))
        self._priors(events.features.item, len(events))

    def score(
        self, users: IdColumn, features: Descriptions, starts: Ints, candidates: Ints
    ) -> Floats:
        labels = self._given_labels(features, len(users.codes))
        visitors, paths = self._visitors(users, *labels, keep=False)
        return gamma.score_items(
            self.rates, self._cells, self._seen, visitors, paths, starts, candidates
        )

    def follow(self, events: Events, now: float, *, predict: bool, learn: bool) -> Floats:
        return self.follow_with_shapes(events, now, learn)[:2]

    def follow_with_shapes(self, events: Events, now: float, learn: bool) -> Floats:
        if learn:
            events.require_clicks()
        count, features = len(events), events.features
        labels = self._given_labels(features, count)
        priors = self._priors(features.item, count) if features.item.frame.width else None
        rows, named = np.empty((3, count), np.int32), self.add_items(events.items.names)
        if priors is not None:
            self._describe(events.items, named, priors)
        rows[0], paths = self._visitors(events.users, *labels, keep=learn)
        rows[1], rows[2] = events.items.spread(named), slots_of(events.column("position", 1))
        if learn and (depth := paths.shape[1]):
            kinds = int(np.prod([len(np.unique(level)) for level in paths.T], dtype=float))
            most = min(2 * count, kinds * (len(named) + 1))
            self._cells = with_room(self._cells, depth * most + 1)
        if learn and self._counts_repeats:
            self._seen = with_room(self._seen, min(count, len(events.users.names) * len(named)))
        columns = np.array([events.column("time", now), *weighted_counts(events)])
        return gamma.follow_clicks(
            self.rates, self._cells, self._seen, len(self.items), rows, paths, columns, learn
        )

    def _reach_items(self) -> None:
        if (known := len(self.rates.items)) < len(self.items):
            self.rates = self.rates._replace(items=grown(self.rates.items, len(self.items)))
            self.rates.items[known:, [gamma.LIFT, gamma.PRIOR_SHAPE]] = self._blank
            self._described = grown(self._described, len(self.rates.items))

    def _priors(self, table: Table, rows: int) -> Floats:
        lifts, shapes = self._prior.predict(table, rows)
        if self._prior_clicks is not None:
            shapes[:] = self._prior_clicks
        return np.column_stack([lifts, shapes])

    def _set_priors(self, rows: Ints, priors: Floats) -> None:
        self.rates.items[rows, gamma.LIFT], self.rates.items[rows, gamma.PRIOR_SHAPE] = priors.T
        self._described[rows] = (priors != self._blank).any(axis=1)

    def _describe(self, items: IdColumn, rows: Ints, priors: Floats) -> None:
        """An item with no features yet takes the first that come with its events."""
        given = np.flatnonzero((priors != self._blank).any(axis=1))
        firsts = IdColumn(items.names, items.codes[given]).first_rows()
        bare = (firsts < len(given)) & ~self._described[rows]
        self._set_priors(rows[bare], priors[given[firsts[bare]]])

    def _given_labels(self, features: Descriptions, rows: int) -> tuple[Ints, Ints]:
        """The segment labels that come with the visits: the visit's own, and its user's."""
        if not self._segments.depth:
            return (none := np.empty((rows, 0), np.int64)), none
        labels = self._segments.labels
        return labels(features.event, rows, of_users=False), labels(features.user, rows)

    def _visitors(
        self, users: IdColumn, of_visit: Ints, of_user: Ints, keep: bool
    ) -> tuple[Ints, Ints]:
        """Each visit's user, if repeats are counted, and its segment path."""
        nobody = np.full(len(users.codes), NOBODY, np.int32)
        if not (self._counts_repeats or of_visit.size):
            return nobody, of_visit
        describes = of_user.any()
        adds = keep and (self._counts_repeats or describes)
        rows = users.spread((self.users.add if adds else self.users.find)(users.names))
        if of_visit.size:
            stored = self._user_labels = grown(self._user_labels, len(self.users))
            known = np.flatnonzero(rows != NOBODY)
            of_user[known] = np.where(
                of_user[known] == NO_LABEL, stored[rows[known]], of_user[known]
            )
            if keep and describes:
                stored[rows[known]] = of_user[known]
            of_visit = np.where(of_visit == NO_LABEL, of_user, of_visit)
        return rows if self._counts_repeats else nobody, of_visit
