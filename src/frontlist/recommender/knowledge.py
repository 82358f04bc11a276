"""The half of `Recommender` that takes things in: items, users and events."""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from frontlist.data.cells import id_text, id_texts
from frontlist.data.dataset import EVENT_ROLES, Layout
from frontlist.data.entities import EntityTable
from frontlist.data.events import Events, describe_rows
from frontlist.data.files import Source, load_table
from frontlist.data.ids import NOBODY
from frontlist.data.roles import SPELLINGS, Columns
from frontlist.errors import InputError
from frontlist.explore.policies import Policy
from frontlist.models.base import Model
from frontlist.models.popular import Popular
from frontlist.models.roster import counts_as_seen
from frontlist.numerics.arrays import Ints
from frontlist.recommender import scoring
from frontlist.recommender.catalogue import Catalogue
from frontlist.recommender.lessons import takes_clicks, with_roles
from frontlist.recommender.planner import Planner, suited
from frontlist.recommender.ranking import Ranker
from frontlist.recommender.showings import Showings

Id = str | int
Features = Mapping[str, Any]
Candidate = Id | Mapping[str, Any]
"""An item's id, or `{"item": id, "features": {...}}`."""


class Knowledge:
    def __init__(
        self, model: Model[Any] | None, policy: Policy | None, clock: Callable[[], float]
    ) -> None:
        self.model = Popular() if model is None else model
        self.clock, self.learner = clock, self.model.learner()
        self.policy = suited(policy, self.learner)
        self._layout = self.learner.roster.layout
        self._catalogue = Catalogue(self.learner.roster, clock())
        self.planner = Planner(self.learner, self._catalogue)
        self._showings = Showings()
        self._ranker = Ranker(self.learner, self._catalogue)
        self._inline_features: dict[str, Features] = {}
        # Kernels release the GIL, so without this two threads could change the arrays at once.
        self._lock = threading.RLock()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_lock"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.RLock())

    @contextmanager
    def held(self) -> Iterator[Catalogue]:
        """The catalogue. Other threads wait, so that it and the learner stay as they are."""
        with self._lock:
            yield self._catalogue

    def add_items(self, items: Source) -> None:
        """Add rows of an items table. A known item gets new features and keeps what it learned."""
        if isinstance(items, EntityTable):
            table = items.latest()
        elif len(source := load_table(items, "the items table", role="item")):
            table = self._layout.entities(source, "item")
        else:
            return
        with self._lock:
            self._catalogue.put(self._describe(table), table.starts, table.ends)
            for name in table.ids.names:
                self._inline_features.pop(name, None)

    def add_users(self, users: Source) -> None:
        """Add rows of a users table. A known user gets new features and keeps what was learned."""
        if len(source := load_table(users, "the users table", role="user")):
            with self._lock:
                self.learner.put_users(self._layout.entities(source, "user"))

    def add_contexts(self, contexts: Source) -> None:
        """Add rows of a contexts table, from which `bst`, `lat` and `tensor` start a context."""
        if len(source := load_table(contexts, "the contexts table", role="context")):
            with self._lock:
                self.learner.put_contexts(self._layout.entities(source, "context"))

    def remove_items(self, items: Iterable[Id]) -> None:
        """Never show these again, unless `add_items` brings them back."""
        with self._lock:
            self._catalogue.remove(self._item_rows(id_texts(items)))

    def remove_users(self, users: Iterable[Id]) -> None:
        """Drop these users' features, history and learned state."""
        names = id_texts(users)
        with self._lock:
            rows = self.learner.users.find(names)
            self._catalogue.forget_seen(rows[rows != NOBODY])
            for name in names:
                self._showings.move(name, None)
                self.learner.reset_user(name)

    def learn(
        self, events: Source = None, /, *, columns: Columns | None = None, **roles: Any
    ) -> None:
        """Learn a table of events in order, or one event given as `item=`, `response=` and so on.

        One event takes every role, and mappings `features`, `user_features` and `item_features`,
        and `facets` for further outcomes.
        Learn non-clicks as well as clicks. If any row is refused, none is learned.
        """
        if events is None:
            events = _single_event(roles, self._layout)
        elif roles:
            raise InputError("give either a table of events or the roles of one event")
        elif not isinstance(events, Events):
            if not len(table := load_table(events, "the events")):
                return
            events = self._layout.events(table, EVENT_ROLES, columns)
        with self._lock:
            learner, known, now = self.learner, len(self.learner.items), self.clock()
            events = scoring.with_ages(learner, self._catalogue, events, now)
            learner.follow(events, now, predict=False, learn=True)
            self._plan(events, now)
            if len(learner.items) > known:
                self._catalogue.reach(len(learner.items), now)
                self._catalogue.put(np.arange(known, len(learner.items)), -np.inf, np.inf)
            if len(seen := np.flatnonzero(counts_as_seen(events, takes_clicks(learner)))):
                who, what = events.users.take(seen), events.items.take(seen)
                users = who.spread(learner.users.add(who.names))
                items = what.spread(learner.items.find(what.names))
                self._catalogue.note_seen(users, items, len(learner.users))

    def register(self, candidates: Iterable[Candidate]) -> Ints:
        """The candidates' rows. New ones can then be learned, but do not join the general pool."""
        if isinstance(candidates, str):
            raise InputError("candidates must be a list of ids")
        with self._lock:
            names = list(candidates)
            changed: dict[str, Features] = {}
            for place, candidate in enumerate(names):
                if type(candidate) is not str and isinstance(candidate, Mapping):
                    name = names[place] = id_text(candidate.get("item"))
                    given = candidate.get("features")
                    if given and self._inline_features.get(name) != given:
                        changed[name] = dict(given)
            if changed:
                rows = [{**features, "item": name} for name, features in changed.items()]
                self._describe(self._layout.entities(load_table(rows, "the candidates"), "item"))
                self._inline_features.update(changed)
            return self._item_rows(id_texts(names))

    def _item_rows(self, names: list[str]) -> Ints:
        rows = self.learner.add_items(names)
        self._catalogue.reach(len(self.learner.items), self.clock())
        return rows

    def _plan(self, events: Events, now: float) -> None:
        self.planner.learn(self.policy, events, now)

    def _describe(self, table: EntityTable) -> Ints:
        rows = self.learner.put_items(table)
        self._catalogue.reach(len(self.learner.items), self.clock())
        self._ranker.put(rows, table.features)
        return rows


def _single_event(values: dict[str, Any], layout: Layout) -> Events:
    values["features"] = with_roles(values.get("features"), layout)
    names = "features", "user_features", "context", "item_features"
    described = describe_rows(*([values.pop(name, None)] for name in names))
    if unknown := values.keys() - SPELLINGS.keys() - {"facets"}:
        raise InputError(
            f"{min(unknown)!r} is not a role. Put feature values in features= or user_features="
        )
    return Events.single(values, described)
