"""The most-popular model online: ids and features in, the Gamma kernels underneath."""

import copy
from collections.abc import Sequence

import msgspec
import numpy as np

from frontlist.data.entities import EntityTable
from frontlist.data.events import NO_COLUMNS, Events, FeatureTables
from frontlist.data.ids import NOBODY, IdColumn
from frontlist.data.stories import VARIANT_OF
from frontlist.data.table import Table
from frontlist.models.base import Learner, Times, weighted_counts
from frontlist.models.popular.prior import ItemPrior
from frontlist.models.popular.segments import Segments
from frontlist.models.popular.versions import VersionLifts
from frontlist.models.vocabulary import Array, Vocabulary
from frontlist.numerics.arrays import Bools, Floats, Ints, grown, kept_rows, renumbering
from frontlist.online import gamma
from frontlist.online.cells import Cells, only, start_cells, table_of, with_room
from frontlist.online.segments import NO_LABEL
from frontlist.online.slots import slots_of


class FittedPopular(msgspec.Struct, frozen=True):
    vocabulary: Vocabulary = msgspec.field(name="roster")
    prior: ItemPrior
    prior_clicks: float | None
    segments: Segments
    rates: list[Array]
    cells: list[Array]
    seen: list[Array]
    user_labels: Array
    described: Array
    """Whether each item's prior has come from its features."""
    stories: dict[int, str] | None = None
    """By item row. Without them, those of the vocabulary."""
    version_logs: Array | None = None
    """See `VersionLifts.logs`."""

    @classmethod
    def start(
        cls,
        vocabulary: Vocabulary,
        prior: ItemPrior,
        prior_clicks: float | None,
        segments: Segments,
        rates: gamma.Rates,
    ) -> "FittedPopular":
        """A state that has learned no events."""
        tables = list(rates), list(start_cells(3)), list(start_cells(1))
        labels = np.zeros((0, segments.depth), np.int64)
        return cls(vocabulary, prior, prior_clicks, segments, *tables, labels, np.zeros(0, bool))

    def keeping_users(self, kept: Bools) -> "FittedPopular":
        seen = Cells(*self.seen)
        seen_by, items = gamma.pairs_in(seen)
        places = np.flatnonzero(np.append(kept, False)[seen_by])
        keys = gamma.pair_keys(renumbering(kept)[seen_by[places]], items[places])
        return msgspec.structs.replace(
            self,
            vocabulary=self.vocabulary.keeping_users(kept),
            seen=list(table_of(keys, seen.values[places])),
            user_labels=kept_rows(self.user_labels, kept),
        )


class PopularLearner(Learner):
    def __init__(self, fitted: FittedPopular) -> None:
        super().__init__(fitted.vocabulary, clicks=True)
        self._prior, self._prior_clicks = fitted.prior, fitted.prior_clicks
        self._segments, self._blank = fitted.segments, self._priors(NO_COLUMNS, 1)
        self.rates = gamma.Rates(*copy.deepcopy(fitted.rates))
        self.half_life = float(self.rates.state[gamma.HALF_LIFE])
        labels = self.vocabulary.story_labels if fitted.stories is None else fitted.stories
        self.versions = VersionLifts(self.items, labels, fitted.version_logs, self.rates)
        self.rates = self.rates._replace(version_shape=np.array([self._prior.contrasts.shape]))
        self._cells, self._seen = (Cells(*copy.deepcopy(t)) for t in (fitted.cells, fitted.seen))
        self._user_labels = grown(fitted.user_labels.copy(), len(self.users))
        self.items.described[: len(fitted.described)] = fitted.described
        self._counts_repeats = len(self.rates.repeat_effects) > 1
        self.start_rows("item", np.arange(len(self.rates.items), len(self.items)))
        self.rates = self.rates._replace(to_next=self.versions.stories.to_next)
        if self._segments.depth:  # Segments' counts are hashed by item row, and cannot be found.
            self.items.reusable_from = np.inf

    def snapshot(self) -> FittedPopular:
        """The state as a model's, sharing its arrays."""
        items = len(self.vocabulary.items)
        rates = self.rates._replace(items=self.rates.items[:items])
        cells, seen = (
            list(only(t, t.keys != 0) if t.used[0] else t) for t in (self._cells, self._seen)
        )
        return FittedPopular(
            self.vocabulary, self._prior, self._prior_clicks, self._segments, list(rates),
            cells, seen, self._user_labels, self.items.described[:items],
            {row: label for row, label in self.versions.stories.labels.items() if row < items},
            self.versions.logs[:items],
        )  # fmt: skip

    def start_rows(self, side: str, rows: Ints) -> None:
        if side == "user":
            self._user_labels = grown(self._user_labels, len(self.users))
            self._user_labels[rows] = NO_LABEL
        else:
            self.rates = self.rates._replace(items=grown(self.rates.items, len(self.items)))
            self.rates.items[rows] = 0
            self._set_priors(rows, self._blank)

    def reset_rows(self, side: str, rows: Ints) -> None:
        self.start_rows(side, rows)
        if side == "item":
            self.rates = self.versions.drop(self.rates, rows)
        if self._counts_repeats:
            users, items = gamma.pairs_in(self._seen)
            self._seen = only(self._seen, ~np.isin(users if side == "user" else items, rows))

    def put_items(self, table: EntityTable) -> Ints:
        return self.put_features(table.ids.names, table.features)

    def put_features(self, names: Sequence[str], features: Table) -> Ints:
        priors = self._priors(features, len(names))
        rows = self.items.add(names)
        self._set_priors(rows, priors)
        self.rates = self.versions.put(self.rates, rows, features)
        return rows

    def put_users(self, table: EntityTable) -> None:
        labels = self._segments.labels(table.features, len(table.ids.names))
        rows = self.users.add(table.ids.names)
        self._user_labels[rows] = labels

    def check(self, events: Events) -> None:
        events.require_clicks()
        self._given_labels(events.features, len(events))
        self._priors(events.features.item, len(events))

    def _score(
        self, users: IdColumn, features: FeatureTables, starts: Ints, items: Ints, now: Times
    ) -> Floats:
        labels = self._given_labels(features, len(users.codes))
        visitors, paths = self._visitors(users, *labels, keep=False)
        return gamma.score_items(
            self.rates, self._cells, self._seen, visitors, paths, starts, items
        )

    def _process(self, events: Events, now: float, predict: bool, learn: bool) -> Floats:
        return self.process_with_shapes(events, now, learn)[:2]

    def process_with_shapes(self, events: Events, now: float, learn: bool) -> Floats:
        if learn:
            events.require_clicks()
        count, features = len(events), events.features
        labels = self._given_labels(features, count)
        priors = self._priors(features.item, count) if features.item.frame.width else None
        rows, named = np.empty((3, count), np.int32), self.items.add(events.items.names)
        rows[0], paths = self._visitors(events.users, *labels, keep=learn)
        rows[1], rows[2] = events.items.spread(named), slots_of(events.column("position", 1))
        if priors is not None:
            has_values = (priors != self._blank).any(axis=1)
            if column := features.item.find(VARIANT_OF):
                has_values |= features.item.frame[column].is_not_null().to_numpy()
            undescribed, firsts = self.items.first_features(rows[1], has_values, keep=False)
            self._set_priors(undescribed, priors[firsts])
            if column:
                self.rates = self.versions.put(self.rates, undescribed, features.item.take(firsts))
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

    def _priors(self, table: Table, rows: int) -> Floats:
        lifts, shapes = self._prior.predict(table, rows)
        if self._prior_clicks is not None:
            shapes[:] = self._prior_clicks
        return np.column_stack([lifts, shapes, self._prior.contrasts.predict(table, rows)])

    def _set_priors(self, rows: Ints, priors: Floats) -> None:
        lifts, shapes, contrasts = priors.T
        self.rates.items[rows, gamma.LIFT], self.rates.items[rows, gamma.PRIOR_SHAPE] = (
            lifts,
            shapes,
        )
        self.versions.note(rows, lifts, contrasts)
        self.items.described[rows] = (priors != self._blank).any(axis=1)

    def _given_labels(self, features: FeatureTables, rows: int) -> tuple[Ints, Ints]:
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
            stored = self._user_labels
            known = np.flatnonzero(rows != NOBODY)
            of_user[known] = np.where(
                of_user[known] == NO_LABEL, stored[rows[known]], of_user[known]
            )
            if keep and describes:
                stored[rows[known]] = of_user[known]
            of_visit = np.where(of_visit == NO_LABEL, of_user, of_visit)
        return rows if self._counts_repeats else nobody, of_visit
