"""Page views online: ids and features in, the kernels of `online.views` underneath."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from frontlist.data.events import Events, FeatureTables
from frontlist.data.ids import NOBODY, IdColumn, Index
from frontlist.models.entities import NO_ROWS, EntityState
from frontlist.models.views.stored import FittedViews
from frontlist.models.views.traits import TEXT_WIDTH, describe_items, segments_of, unit_length
from frontlist.models.vocabulary import ROW, Vocabulary
from frontlist.numerics.arrays import Floats, Ints, grown
from frontlist.online.views import choice
from frontlist.online.views.choice import Lifetimes, Visits
from frontlist.online.views.counts import (
    CLICK_EVIDENCE,
    CLOCK,
    SEGMENT_ROWS,
    VIEW_EVIDENCE,
    source_rows,
    start_counts,
)
from frontlist.online.views.signals import LABELS, SIGNALS, Traits, Workspace

MOST_READERS = 500_000
SESSION = "\0"  # Before a session's id, it keeps that apart from every user's.
_NO_VECTORS = np.zeros((0, 0), np.float32)
_SMALL = "site", "clocks", "items", "owners", "sources"


class Visitors(NamedTuple):
    """What is known of visits besides their users and features."""

    sessions: IdColumn | None = None
    recent: Sequence[str] = ()
    """For a single visit, what it has just read, newest first."""


class ViewLearner:
    """A reader is a user, or else a session. Until the first view it holds almost nothing."""

    def __init__(self, vocabulary: Vocabulary, items: EntityState) -> None:
        self._vocabulary, self._items = vocabulary, items
        self.counts, self.weights = start_counts(), choice.start_weights()
        self._traits = Traits(
            np.zeros((0, LABELS), np.int32),
            _NO_VECTORS,
            _NO_VECTORS,
            np.zeros(0, np.float32),
            _NO_VECTORS,
        )
        self._work = Workspace(np.zeros(0, np.int32), np.zeros(0, np.float32))
        self._users = Index()
        """Those who have factors."""
        fitted = vocabulary.views
        self.readers = EntityState(
            "reader", vocabulary.user_index if fitted else Index(), [self], []
        )
        self.readers.reusable_from, self.is_started = 0, False
        items.owners.append(self)
        if fitted is not None:
            self._restore(fitted)

    @property
    def views(self) -> int:
        return int(self.counts.site[CLOCK])

    def share_of_evidence(self, other_evidence: float) -> float:
        """Recent views, as a share of those, recent clicks on lists, and `other_evidence`."""
        site = self.counts.site
        views = site[VIEW_EVIDENCE]
        return float(views / (views + site[CLICK_EVIDENCE] + other_evidence)) if views else 0.0

    def start(self, described: pl.DataFrame) -> None:
        """`described` has `ROW` and the features of the items so far."""
        self.is_started = True
        self.start_rows("item", NO_ROWS)
        self.put(described[ROW].to_numpy(), described.drop(ROW))

    def start_rows(self, side: str, rows: Ints) -> None:
        counts = self.counts
        if side == "reader":
            size = len(self.readers)
            self.counts = counts._replace(
                reads=grown(counts.reads, size), read_times=grown(counts.read_times, size)
            )
            self.counts.reads[rows], self.counts.read_times[rows] = NOBODY, 0
        elif self.is_started and (len(self._items) > len(counts.items) or not len(counts.owners)):
            items = grown(counts.items, max(len(self._items), 1))
            size, tables = source_rows(len(items)), ("owners", "sources", "partners", "pairs")
            larger = {name: _resized(getattr(counts, name), size) for name in tables}
            self.counts = counts._replace(items=items, **larger)
            self._work = Workspace(*(_resized(each, len(items)) for each in self._work))

    def reset_rows(self, side: str, rows: Ints) -> None:
        if side == "reader":
            self.start_rows(side, rows)
        elif self.is_started:
            counts, is_gone = self.counts, np.zeros(len(self.counts.items) + 1, bool)
            counts.items[rows], is_gone[rows + 1] = 0, True
            held = np.flatnonzero(counts.owners)
            counts.pairs[held] *= ~is_gone[counts.partners[held]]
            owned = SEGMENT_ROWS + np.flatnonzero(is_gone[counts.owners[SEGMENT_ROWS:]])
            counts.owners[owned], counts.sources[owned], counts.pairs[owned] = 0, 0, 0
            gaps = is_gone[counts.reads[: len(self.readers)] + 1]
            readers = np.flatnonzero(gaps.any(axis=1))
            order = np.argsort(gaps[readers], axis=1, kind="stable")
            reads = np.where(gaps[readers], NOBODY, counts.reads[readers])
            counts.reads[readers] = np.take_along_axis(reads, order, 1)
            counts.read_times[readers] = np.take_along_axis(counts.read_times[readers], order, 1)

    def put(self, rows: Ints, features: pl.DataFrame) -> None:
        traits = self._traits
        if not (self.is_started and len(rows) and (features.width or len(traits.labels))):
            return
        (labels, text), size = describe_items(features, len(rows)), len(self._items)
        self._traits = traits = traits._replace(labels=grown(traits.labels, size))
        traits.labels[rows] = labels
        if text.size or traits.text.size:
            known = traits.text if traits.text.size else np.zeros((0, TEXT_WIDTH), np.float32)
            self._traits = traits._replace(text=grown(known, size))
            self._traits.text[rows] = text if text.size else 0

    def remove_users(self, names: Sequence[str]) -> None:
        self.readers.evict(names)
        if len(rows := self._users.find(names)) and (rows != NOBODY).any():
            factors = self._traits.user_factors
            if factors is getattr(self._vocabulary.views, "user_factors", None):
                self._traits = self._traits._replace(user_factors=(factors := factors.copy()))
            factors[rows[rows != NOBODY]] = 0

    def visits(
        self,
        users: IdColumn,
        features: FeatureTables,
        visitors: Visitors,
        times: Floats,
        keep: bool = False,
    ) -> Visits:
        """With `keep`, new readers get rows."""
        find = self.readers.add if keep else self.readers.find
        readers = users.spread(find(users.names))
        if visitors.sessions is not None and len(nameless := (readers == NOBODY).nonzero()[0]):
            sessions = visitors.sessions.take(nameless)
            readers[nameless] = sessions.spread(find([SESSION + each for each in sessions.names]))
        known = users.spread(self._users.find(users.names)) if len(self._users) else readers
        recent = self._items.find(visitors.recent) if visitors.recent else NO_ROWS
        segments = segments_of(features, len(readers))
        return Visits(readers, known, segments, times, recent[recent != NOBODY])

    def learn(
        self, events: Events, now: float, lifetimes: Lifetimes, are_clicks: bool = False
    ) -> None:
        """Learn page views, or clicks on lists, of items that have rows."""
        times, visitors = events.column("time", now), Visitors(events.sessions)
        visits = self.visits(events.users, events.features, visitors, times, keep=True)
        items = events.items.spread(self._items.find(events.items.names))
        state = self.counts, self.weights, self._traits, lifetimes, self._work
        choice.learn_reads(*state, visits, items, are_clicks)
        if self.readers.live > MOST_READERS:
            self._evict_idle_readers()

    def remember(self, events: Events, now: float) -> None:
        """Add to readers' histories, and count nothing."""
        times, visitors = events.column("time", now), Visitors(events.sessions)
        readers = self.visits(events.users, FeatureTables(), visitors, times, keep=True).readers
        choice.remember_reads(
            self.counts, readers, events.items.spread(self._items.find(events.items.names)), times
        )

    def score(self, visits: Visits, births: Floats, starts: Ints, items: Ints) -> Floats:
        """The log of how much likelier each item is to be read next than a typical read."""
        state = self.counts, self.weights.means, self._traits, births, self._work
        return choice.score_visits(*state, visits, starts, items)

    def shortlist(self, visits: Visits, births: Floats, items: Ints, size: int) -> Ints:
        return choice.shortlist_for(self.counts, births, self._work, visits, items, size)

    def history(self, visits: Visits) -> Ints:
        """What the first visit's reader has read lately. It may hold `NOBODY`."""
        reader = visits.readers[0]
        return visits.recent if reader < 0 else np.append(self.counts.reads[reader], visits.recent)

    def stored(self, births: Floats, item_factors: Floats, user_factors: Floats) -> FittedViews:
        counts, rows = self.counts, self.readers.find(self._vocabulary.users)
        places = np.flatnonzero(counts.pairs).astype(np.int32)
        reads, times = (
            np.where(rows[:, None] == NOBODY, blank, each[rows]) if len(rows) else each[:0]
            for each, blank in ((counts.reads, np.int32(NOBODY)), (counts.read_times, 0.0))
        )
        return FittedViews(
            {name: getattr(counts, name) for name in _SMALL}, places, counts.partners.flat[places],
            counts.pairs.flat[places], reads, times,
            dict(zip(SIGNALS, self.weights.means.tolist(), strict=True)), self.weights.precision,
            births, item_factors.astype(np.float32), user_factors.astype(np.float32),
        )  # fmt: skip

    def _restore(self, fitted: FittedViews) -> None:
        counts = self.counts._replace(**{name: fitted.counts[name].copy() for name in _SMALL})
        partners, pairs = (
            _resized(each, len(counts.owners)) for each in (counts.partners, counts.pairs)
        )
        partners.flat[fitted.pair_places], pairs.flat[fitted.pair_places] = (
            fitted.partners,
            fitted.pairs,
        )
        self.counts = counts._replace(
            partners=partners,
            pairs=pairs,
            reads=fitted.reads.copy(),
            read_times=fitted.read_times.copy(),
        )
        self.weights = choice.Weights(
            np.array([fitted.weights[name] for name in SIGNALS]), fitted.precision.copy()
        )
        self._work = Workspace(*(_resized(each, len(counts.items)) for each in self._work))
        self._users = self._vocabulary.user_index
        self._traits = self._traits._replace(
            factors=unit_length(fitted.item_factors),
            lengths=np.linalg.norm(fitted.item_factors, axis=1),
            user_factors=fitted.user_factors,
        )
        self.start(self._vocabulary.item_frame())

    def _evict_idle_readers(self) -> None:
        names = self.readers.names
        latest = self.counts.read_times[: len(names), 0]
        idle = np.argsort(-latest, kind="stable")[MOST_READERS * 3 // 4 :]
        self.readers.evict([names[row] for row in idle.tolist() if names[row]])


def _resized(array: np.ndarray, rows: int) -> np.ndarray:
    """Unlike `grown`, with no room to spare."""
    if len(array) == rows:
        return array
    larger = np.zeros((rows, *array.shape[1:]), array.dtype)
    larger[: len(array)] = array
    return larger
