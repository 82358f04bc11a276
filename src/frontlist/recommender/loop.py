"""`Recommender`: the same object in a notebook, the simulator and the service."""

import secrets
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import polars as pl

from frontlist.data.cells import as_text, id_text, id_texts
from frontlist.data.dataset import EVENT_ROLES
from frontlist.data.entities import EntityTable
from frontlist.data.events import Descriptions, Events, describe_rows
from frontlist.data.files import Source, load_table
from frontlist.data.ids import NOBODY, IdColumn
from frontlist.data.roles import SPELLINGS, Columns
from frontlist.errors import InputError
from frontlist.explore.lists import choose_lists
from frontlist.explore.policies import Policy
from frontlist.models.base import Model
from frontlist.models.popular import Popular
from frontlist.models.roster import counts_as_seen
from frontlist.numerics.arrays import Floats, Ints
from frontlist.recommender.catalogue import NO_ROWS, Catalogue
from frontlist.recommender.decision import Decision, Shown
from frontlist.recommender.planner import Planner, suited

Id = str | int
Features = Mapping[str, Any]
Candidate = Id | Mapping[str, Any]
"""An item's id, or `{"item": id, "features": {...}}`."""

PAIRS_AT_ONCE = 500_000


class Recommender:
    """Serves a model: ranks items for each visit, explores, and learns from responses.

    Args:
        model: A fitted model, which is never changed. Without one, an unfitted `Popular`.
        policy: From `frontlist.explore`. By default `HorizonIndex` for `Popular`, else `Thompson`.
        seed: With the same seed and the same calls, the decisions are the same.
        clock: Gives seconds since 1970.

    >>> recommender = Recommender(seed=0)
    >>> recommender.learn([{"item": "a", "clicks": 5, "views": 500},
    ...                    {"item": "b", "clicks": 50, "views": 500}])
    >>> [shown.item for shown in recommender.recommend(k=2).items]
    ['b', 'a']
    """

    def __init__(
        self,
        model: Model[Any] | None = None,
        policy: Policy | None = None,
        *,
        seed: int | None = None,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self.model = Popular() if model is None else model
        self.clock, self.learner = clock, self.model.learner()
        self.policy = suited(policy, self.learner)
        self._seed = secrets.randbits(63) if seed is None else int(seed) % 2**63
        self.visits = 0
        """How many have been served. With the seed, it fixes the next one's randomness."""
        self._layout = self.learner.roster.layout
        self._catalogue = Catalogue(self.learner.roster)
        self.planner = Planner(self.learner, self._catalogue)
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
        elif len(source := load_table(items, "the items table")):
            table = self._layout.entities(source, "item")
        else:
            return
        with self._lock:
            rows = self.learner.put_items(table)
            self._catalogue.reach(len(self.learner.items))
            self._catalogue.put(rows, table.starts, table.ends)
            for name in table.ids.names:
                self._inline_features.pop(name, None)

    def add_users(self, users: Source) -> None:
        """Add rows of a users table. A known user gets new features and keeps what was learned."""
        if len(source := load_table(users, "the users table")):
            with self._lock:
                self.learner.put_users(self._layout.entities(source, "user"))

    def remove_items(self, items: Iterable[Id]) -> None:
        """Never show these again, unless `add_items` brings them back."""
        with self._lock:
            self._catalogue.remove(self._item_rows(id_texts(items)))

    def remove_users(self, users: Iterable[Id]) -> None:
        """Drop these users' features, history and learned state."""
        names = id_texts(users)
        with self._lock:
            for name, row in zip(names, self.learner.users.find(names).tolist(), strict=True):
                if row != NOBODY:
                    self.learner.reset_user(name)
                    self._catalogue.forget_seen(row)

    def recommend(
        self,
        user: Id | None = None,
        k: int = 10,
        *,
        candidates: Iterable[Candidate] | None = None,
        exclude: Iterable[Id] = (),
        include_seen: bool = False,
        user_features: Features | None = None,
        features: Features | None = None,
        context: Id | None = None,
    ) -> Decision:
        """Choose `min(k, eligible)` distinct items for one visit.

        Without `candidates`, every live item is eligible that the user has not rated or clicked.
        `user_features` describe a visitor who has no stored features; `features` and `context`
        describe the visit.
        """
        described = describe_rows([features], [user_features], [context])
        with self._lock:
            offered = None if candidates is None else self.register(candidates)
            rows, values = self._decide(
                IdColumn.single(None if user in (None, "") else id_text(user)),
                described, k, offered, None, id_texts(exclude), include_seen,
            )  # fmt: skip
        names, chosen = (
            self.learner.items.names,
            zip(rows[0].tolist(), values[0].tolist(), strict=True),
        )
        return Decision(
            [
                Shown(names[row], slot + 1, *numbers)
                for slot, (row, numbers) in enumerate(chosen)
                if row != NOBODY
            ]
        )

    def recommend_many(
        self,
        visits: Sequence[Id | None] | Source,
        k: int = 10,
        *,
        candidates: Iterable[Candidate] | None = None,
        candidate_lists: Sequence[Iterable[Candidate]] | None = None,
        exclude: Iterable[Id] = (),
        include_seen: bool = False,
    ) -> pl.DataFrame:
        """What `recommend` would return for each visit in turn, with a row for each shown item.

        `visits` is a list of user ids, or a table with a `user` column and any of the log's
        feature columns. `candidates` are shared; `candidate_lists` has a list for each visit.
        """
        users, described = self._read_visits(visits)
        count, excluded = len(users.codes), id_texts(exclude)
        with self._lock:
            offered, bounds = None if candidates is None else self.register(candidates), None
            if candidate_lists is not None:
                if len(candidate_lists) != count or candidates is not None:
                    raise InputError("give either candidates, or one candidate list for each visit")
                lists = [self.register(each) for each in candidate_lists]
                offered, ends = np.concatenate([NO_ROWS, *lists]), np.cumsum([0, *map(len, lists)])
                bounds = np.column_stack([ends[:-1], ends[1:]])
            widest = len(self._catalogue.pool(self.clock()) if offered is None else offered)
            if bounds is not None:
                widest = int(np.diff(bounds).max(initial=0))
            step, frames = max(1, PAIRS_AT_ONCE // max(widest, 1)), []
            for first in range(0, max(count, 1), step):
                chunk = np.arange(first, min(first + step, count))
                rows, values = self._decide(
                    users.take(chunk), described.take(chunk), k, offered,
                    None if bounds is None else bounds[chunk], excluded, include_seen,
                )  # fmt: skip
                visit, slot = np.nonzero(rows != NOBODY)
                score, sd, probability = values[visit, slot].T
                columns = {"visit": first + visit, "item": rows[visit, slot], "position": slot + 1}
                numbers = {"score": score, "sd": sd, "probability": probability}
                frames.append(pl.DataFrame(columns | numbers))
        shown = pl.concat(frames)
        return shown.select(
            "visit",
            users.texts().gather(shown["visit"]).alias("user"),
            IdColumn(self.learner.items.names, shown["item"].to_numpy()).texts().alias("item"),
            pl.exclude("visit", "item"),
        )

    def slot_probabilities(
        self, users: IdColumn, described: Descriptions, starts: Ints, offered: Ints, k: int
    ) -> Floats:
        """For each of `k` slots, the chance of each of `offered[starts[v]:starts[v + 1]]`.

        Those are rows from `register`, and are taken to be just what was eligible for visit `v`.
        """
        shares = np.zeros((k, len(offered)))
        with self._lock:
            scores = self.learner.score(users, described, starts, offered)
            self.planner.rescore(self.policy, scores, starts, offered, k, float(self.clock()))
            choose_lists(self.policy, scores, starts, offered, k, self._seed, self.visits, shares)
            self.visits += len(users.codes)
        return shares

    def learn(
        self, events: Source = None, /, *, columns: Columns | None = None, **roles: Any
    ) -> None:
        """Learn a table of events in order, or one event given as `item=`, `response=` and so on.

        One event takes every role, and mappings `features`, `user_features` and `item_features`.
        Learn non-clicks as well as clicks. If any row is refused, none is learned.
        """
        if events is None:
            events = _single_event(roles)
        elif roles:
            raise InputError("give either a table of events or the roles of one event")
        elif not isinstance(events, Events):
            if not len(table := load_table(events, "the events")):
                return
            events = self._layout.events(table, EVENT_ROLES, columns)
        with self._lock:
            learner, known = self.learner, len(self.learner.items)
            learner.follow(events, now := self.clock(), predict=False, learn=True)
            self.planner.learn(self.policy, events, now)
            if len(learner.items) > known:
                self._catalogue.reach(len(learner.items))
                self._catalogue.put(np.arange(known, len(learner.items)), -np.inf, np.inf)
            if len(seen := np.flatnonzero(counts_as_seen(events, learner.clicks))):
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
                table = self._layout.entities(load_table(rows, "the candidates"), "item")
                self.learner.put_items(table)
                self._inline_features.update(changed)
            return self._item_rows(id_texts(names))

    def _item_rows(self, names: list[str]) -> Ints:
        rows = self.learner.add_items(names)
        self._catalogue.reach(len(self.learner.items))
        return rows

    def _read_visits(self, visits: Source) -> tuple[IdColumn, Descriptions]:
        if isinstance(visits, list | tuple) and visits and isinstance(visits[0], Mapping):
            visits = [{"user": None, **visit} for visit in visits]
        elif isinstance(visits, list | tuple | range | np.ndarray | pl.Series):
            visits = pl.Series("user", visits, strict=False).to_frame()
        table = load_table(visits, "the visits")
        roles = self._layout.roles(table, ["user", "context"])
        users = IdColumn.of(as_text(table, roles["user"])) if "user" in roles else None
        described = self._layout.descriptions(table, roles.get("context"))
        return users or IdColumn.anonymous(len(table)), described

    def _decide(
        self,
        users: IdColumn,
        described: Descriptions,
        k: int,
        offered: Ints | None,
        bounds: Ints | None,
        excluded: list[str],
        include_seen: bool,
    ) -> tuple[Ints, Floats]:
        """Each visit's item rows, padded with `NOBODY`, and their score, sd and probability."""
        if not isinstance(k, int | np.integer) or k < 0:
            raise InputError(f"k must be a whole number of 0 or more, not {k!r}")
        learner, now, visits = self.learner, float(self.clock()), len(users.codes)
        if offered is None and not include_seen:
            histories = users.spread(learner.users.find(users.names))
        else:
            histories = np.full(visits, NOBODY, np.int32)
        if offered is None:
            offered = self._catalogue.pool(now)
        if bounds is None:
            bounds = np.zeros((visits, 2), np.int64)
            bounds[:, 1] = len(offered)
        starts, eligible = self._catalogue.eligible(
            histories, bounds, offered, learner.items.find(excluded), now
        )
        scores = learner.score(users, described, starts, eligible)
        self.planner.rescore(self.policy, scores, starts, eligible, k, now)
        shown = choose_lists(self.policy, scores, starts, eligible, k, self._seed, self.visits)
        self.visits += visits
        return shown


def _single_event(values: dict[str, Any]) -> Events:
    names = "features", "user_features", "context", "item_features"
    described = describe_rows(*([values.pop(name, None)] for name in names))
    if unknown := values.keys() - SPELLINGS.keys():
        raise InputError(
            f"{min(unknown)!r} is not a role. Put feature values in features= or user_features="
        )
    return Events.single(values, described)
