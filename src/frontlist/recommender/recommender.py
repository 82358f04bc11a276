"""`Recommender`: the same object in a notebook, the commands, replay and the service."""

import os
import secrets
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import compress
from typing import Any, Self

import msgspec
import numpy as np
import polars as pl

from frontlist.data import id_types
from frontlist.data.cells import as_users, id_text, id_texts
from frontlist.data.dataset import EVENT_ROLES, Dataset, Layout
from frontlist.data.entities import EntityTable
from frontlist.data.events import Events, FeatureTables, describe_rows
from frontlist.data.files import Source, load_table
from frontlist.data.ids import NOBODY, IdColumn
from frontlist.data.roles import SPELLINGS, Columns
from frontlist.errors import InputError
from frontlist.explore.policies import Policy
from frontlist.feedback.events import Visit
from frontlist.feedback.tables import describe, takes_clicks, with_roles
from frontlist.models.base import Learner, Model
from frontlist.models.entities import NO_ROWS
from frontlist.models.popular import Popular
from frontlist.models.views.learner import Visitors
from frontlist.models.vocabulary import counts_as_seen
from frontlist.numerics.arrays import Floats, Ints
from frontlist.online.views.counts import HISTORY
from frontlist.recommender import similarity
from frontlist.recommender.age import with_ages
from frontlist.recommender.arrival import Arrivals
from frontlist.recommender.catalogue import Catalogue, ImpressionCounts
from frontlist.recommender.decision import Decision, Shown
from frontlist.recommender.empty_lists import why_empty
from frontlist.recommender.forking import RECOMMENDERS
from frontlist.recommender.overrides import Override, Overrides
from frontlist.recommender.pipeline import Pipeline
from frontlist.recommender.planner import suited
from frontlist.recommender.query import Candidates, Queries, Ranking, one_user
from frontlist.recommender.rules import NO_RULES, Rules

Id = str | int
Features = Mapping[str, Any]
Candidate = Id | Mapping[str, Any]
"""An item's id, or `{"item": id, "features": {...}}`."""


class Recommender:
    """Serves a model: ranks items for each visit, explores, and learns from responses.

    Args:
        model: A fitted model, which is never changed. Without one, an unfitted `Popular`.
        policy: From `frontlist.explore`. By default `HorizonIndex` for `Popular`, else `Thompson`.
        rules: Filters, caps and pins, which every list obeys.
        overrides: Editors' timed pins, boosts and bans, oldest first. They can be set later too.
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
        rules: Rules = NO_RULES,
        overrides: Iterable[Override] = (),
        seed: int | None = None,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self.model, self.rules = Popular() if model is None else model, rules
        self._overrides = Overrides(overrides)
        self.learner = serving_learner(self.model)
        self.catalogue, self.impressions = Catalogue(self.learner, clock), ImpressionCounts()
        self.pipeline = Pipeline(self.learner, self.catalogue)
        self.policy = suited(policy, self.learner)
        self.seed = secrets.randbits(63) if seed is None else int(seed) % 2**63
        self.visits = 0
        """How many have been served. With the seed, it fixes the next one's randomness."""
        self._layout = self.learner.vocabulary.layout
        self._inline_features: dict[str, Features] = {}
        self._id_types, self._arrivals = dict(self._layout.id_types), Arrivals()
        RECOMMENDERS.add(self)
        # Kernels release the GIL, so without this two threads could change the arrays at once.
        self.lock = threading.RLock()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "lock"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, lock=threading.RLock())
        RECOMMENDERS.add(self)

    def __repr__(self) -> str:
        users, items = (
            sum(map(bool, side.names)) for side in (self.learner.users, self.learner.items)
        )
        live = len(self.catalogue.pool(self.clock()))
        return (
            f"<Recommender of {self.model.name}, by {type(self.policy).__name__}: {items:,} items, "
            f"{live:,} live, {users:,} users, {self.visits:,} visits served>"
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model and all that was added and learned. `frontlist.load` reads the model."""
        from frontlist.store.recommenders import save_recommender

        save_recommender(self, path)

    @classmethod
    def load(cls, path: str | os.PathLike[str], clock: Callable[[], float] = time.time) -> Self:
        """Go on from where `save` left off. Given a model's file, this serves that model."""
        from frontlist.store.recommenders import load_recommender

        return load_recommender(path, clock)

    @property
    def clock(self) -> Callable[[], float]:
        return self.catalogue.clock

    @clock.setter
    def clock(self, clock: Callable[[], float]) -> None:
        self.catalogue.clock = clock

    @property
    def overrides(self) -> Sequence[Override]:
        return self._overrides.all

    @overrides.setter
    def overrides(self, overrides: Iterable[Override]) -> None:
        self._overrides = Overrides(overrides)

    @property
    def policy(self) -> Policy:
        return self._policy

    @policy.setter
    def policy(self, policy: Policy) -> None:
        self._policy = self.follow(policy)

    def follow(self, policy: Policy | None) -> Policy:
        """Get ready to serve this policy too. It can plan from the traffic learned after this."""
        self.pipeline.planner.follow(policy := suited(policy, self.learner))
        return policy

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
        related_to: Id | None = None,
        session: Id | None = None,
        recent: Sequence[Id] = (),
        module: str | None = None,
    ) -> Decision:
        """Choose `min(k, eligible)` distinct items for one visit.

        Without `candidates`, every live item is eligible that the user has not read, rated or
        clicked. `user_features` describe a visitor who has no stored features; `features` and
        `context` describe the visit. `related_to` is the item being viewed; see `Rules.related`. A
        reader with no id can have a `session`, or list what they read as `recent`, oldest first.
        `module` picks the overrides that name it.
        """
        users = one_user(None if user in (None, "") else id_text(user))
        described = self.visit_features(features, user_features, context)
        candidates, item_type = self._with_id_type(candidates)
        with self.lock:
            query = self.queries(users, described, k, candidates, exclude, include_seen, related_to)
            if session is not None or recent or module is not None:
                query = query._replace(visitors=visitors_of(session, recent), module=module)
            ranking = self._serve(query)
            if not (shown := ranking.shown()):
                return Decision([], why_empty(self.pipeline, query, ranking))
            return Decision(self.shown_as_given(shown, item_type))

    def recommend_many(
        self,
        visits: Sequence[Id | None] | Source,
        k: int = 10,
        *,
        candidates: Iterable[Candidate] | None = None,
        candidate_lists: Sequence[Iterable[Candidate]] | None = None,
        exclude: Iterable[Id] = (),
        include_seen: bool = False,
        related_to: Id | None = None,
    ) -> pl.DataFrame:
        """What `recommend` would return for each visit in turn, with a row for each shown item.

        `visits` is a list of user ids, or a table with a `user` or `session` column and any of the
        log's feature columns. `candidates` are shared; `candidate_lists` has a list for each visit.
        """
        users, described, sessions, user_type = self._read_visits(visits)
        candidates, item_type = self._with_id_type(candidates)
        queries = self.queries(users, described, k, candidates, exclude, include_seen, related_to)
        if candidate_lists is not None:
            if len(candidate_lists) != queries.visits or candidates is not None:
                raise InputError("give either candidates, or one candidate list for each visit")
            given, kinds = zip(*map(self._with_id_type, [*candidate_lists, None]), strict=True)
            lists, item_type = [self.register(each) for each in given[:-1]], kinds[0]
            offered, ends = np.concatenate([NO_ROWS, *lists]), np.cumsum([0, *map(len, lists)])
            queries = queries._replace(candidates=offered, bounds=np.c_[ends[:-1], ends[1:]])
        shown = self.lists_for(queries._replace(visitors=Visitors(sessions)))
        typed = {
            "user": id_types.as_given(shown["user"], user_type),
            "item": id_types.as_given(shown["item"], item_type),
        }
        return pl.DataFrame([typed.get(each.name, each) for each in shown])

    def similar_items(self, item: Id, k: int = 10, by: str = "auto") -> pl.DataFrame:
        """The `k` items most like this one, each with its `similarity`.

        `by` is `factors`, for the cosine of the items' vectors, or a measure of `Related`. `auto`
        is `factors` in a model that has them, and otherwise what `Rules.related` says.
        """
        with self.lock:
            found = similarity.similar_items(
                self.pipeline, self._factor_learner(), id_text(item), k, by, self.rules.related
            )
        return found.with_columns(self.as_given("item", found["item"]))

    def user_vectors(self) -> pl.DataFrame:
        """Each `user`, with its `bias` and its `vector` of factors, as learned so far."""
        return self._vectors("user")

    def item_vectors(self) -> pl.DataFrame:
        """The same for each `item`. A user's vector times an item's is their part of the score."""
        return self._vectors("item")

    def as_given(self, side: str, ids: Iterable[str | None]) -> pl.Series:
        """Users' or items' ids, in the type that they first came in."""
        return id_types.as_given(pl.Series(side, ids, pl.String), self._id_types.get(side))

    def shown_as_given(self, shown: list[Shown], kind: str | None = None) -> list[Shown]:
        if (kind := kind or self._id_types.get("item", id_types.TEXT)) == id_types.TEXT:
            return shown
        given, replaced = id_types.one_as_given, msgspec.structs.replace
        return [replaced(each, item=given(each.item, kind)) for each in shown]

    def queries(
        self,
        users: IdColumn,
        features: FeatureTables,
        k: int,
        candidates: Iterable[Candidate] | None = None,
        exclude: Iterable[Id] = (),
        include_seen: bool = False,
        related_to: Id | None = None,
    ) -> Queries:
        """Visits that come now, under this recommender's rules."""
        if not isinstance(k, int | np.integer) or k < 0:
            raise InputError(f"k must be a whole number of 0 or more, not {k!r}")
        return Queries(
            users, features, k, float(self.clock()), self.rules,
            None if candidates is None else self.register(candidates), None, id_texts(exclude),
            include_seen, None if related_to is None else id_text(related_to),
            overrides=self._overrides,
        )  # fmt: skip

    def visit_features(
        self, features: Features | None, user_features: Features | None, context: Id | None
    ) -> FeatureTables:
        if features or user_features:
            return describe_rows([with_roles(features, self._layout)], [user_features], [context])
        return describe(Visit(context=None if context is None else id_text(context)), self._layout)

    def lists_for(self, queries: Queries) -> pl.DataFrame:
        """Serve these visits. The table is that of `recommend_many`."""
        parts: list[tuple[Ints, Ints, Ints, Floats]] = [
            (np.zeros(0, np.int64), NO_ROWS, np.zeros(0, np.int64), np.zeros((0, 3)))
        ]
        with self.lock:
            for numbers, some in self.pipeline.batches(queries, self.policy):
                rows, values = self._serve(some).slates
                visit, slot = np.nonzero(rows != NOBODY)
                parts.append((numbers[visit], rows[visit, slot], slot + 1, values[visit, slot]))
            visits, rows, positions, values = map(np.concatenate, zip(*parts, strict=True))
            items = IdColumn(self.learner.items.names, rows).texts()
        columns = {"visit": visits, "user": queries.users.texts().gather(visits), "item": items}
        numbered = dict(zip(("score", "sd", "probability"), values.T, strict=True))
        return pl.DataFrame(columns | {"position": positions} | numbered)

    def slot_probabilities(
        self,
        users: IdColumn,
        described: FeatureTables,
        starts: Ints,
        offered: Ints,
        k: int,
        times: Floats | None = None,
    ) -> Floats:
        """For each of `k` slots, the chance of each of `offered[starts[v]:starts[v + 1]]`.

        Those are rows from `register`, and are taken to have been live at visit `v`. The rules
        apply. Items' ages count up to each visit's time, if `times` are given.
        """
        shares, queries = np.zeros((k, len(offered))), self.queries(users, described, k)
        queries = queries._replace(
            candidates=offered,
            bounds=np.c_[starts[:-1], starts[1:]],
            times=np.full(queries.visits, queries.now) if times is None else times,
        )
        with self.lock:
            for numbers, some in self.pipeline.batches(queries, self.policy):
                ranking = self.rank(some, with_shares=True)
                bounds = starts[numbers[0] : numbers[-1] + 2]
                given = Candidates(bounds - bounds[0], offered[bounds[0] : bounds[-1]])
                own = shares[:, bounds[0] : bounds[-1]]
                own[:, _places(ranking.scored.candidates, given)] = ranking.shares
        return shares

    def add_items(self, items: Source) -> None:
        """Add rows of an items table. A known item gets new features and keeps what it learned."""
        if (table := self._entities(items, "item")) is not None:
            with self.lock:
                self.catalogue.put(self._describe(table), table.starts, table.ends)
                self.catalogue.has_listings = True
                for name in table.ids.names:
                    self._inline_features.pop(name, None)

    def add_users(self, users: Source) -> None:
        """Add rows of a users table. A known user gets new features and keeps what was learned."""
        if (table := self._entities(users, "user")) is not None:
            with self.lock:
                self.learner.put_users(self._embedded(table))

    def add_contexts(self, contexts: Source) -> None:
        """Add rows of a contexts table, from which `bst`, `lat` and `tensor` start a context."""
        if (table := self._entities(contexts, "context")) is not None:
            with self.lock:
                self.learner.put_contexts(self._embedded(table))

    def add_tables(self, data: Dataset) -> None:
        """Add the users, items and contexts tables that were read with a log."""
        sides = self.add_users, self.add_items, self.add_contexts
        for add, table in zip(sides, (data.users, data.items, data.contexts), strict=True):
            if table is not None:
                add(table)

    def remove_items(self, items: Iterable[Id]) -> None:
        """Never show these again, unless `add_items` brings them back."""
        with self.lock:
            self.catalogue.remove(self.learner.items.add(id_texts(items)))

    def remove_users(self, users: Iterable[Id]) -> None:
        """Drop these users' ids, features, history and learned state, and free their memory."""
        names = id_texts(users)
        with self.lock:
            self.learner.users.evict(names)
            self.pipeline.view_ranking.views.remove_users(names)
            for name in names:
                self.impressions.move(name, None)

    def evict_items(self, items: Iterable[Id]) -> None:
        """Forget these items and free their memory. One that is named again starts as new."""
        names = id_texts(items)
        with self.lock:
            self.learner.items.evict(names)
            for name in names:
                self._inline_features.pop(name, None)

    def learn(
        self, events: Source = None, /, *, columns: Columns | None = None, **roles: Any
    ) -> None:
        """Learn a table of events, oldest first, or one event given as `item=`, `response=` and so
        on.

        One event takes every role, and mappings `features`, `user_features` and `item_features`,
        and `facets` for further outcomes.
        An event with no response is a page view, and so are clicks that come with no non-clicks.
        If any row is refused, none is learned.
        """
        if events is not None and roles:
            raise InputError("give either a table of events or the roles of one event")
        if isinstance(events, Events):
            return self._learn(events)
        if events is None:
            types = {
                side: id_types.type_of_value(roles[side])
                for side in ("user", "item")
                if roles.get(side) is not None
            }
            events = _single_event(roles, self._layout)
        elif len(table := load_table(events, "the events")):
            events = self._layout.events(table, EVENT_ROLES, columns)
            types = id_types.types_of(table, events.columns)
        else:
            return None
        with self.lock:
            for each in [events] if events.page_views is None else [events, events.page_views]:
                arrivals, each = self._arrivals.admit(each, self.clock())
                self._learn(each)
                self._arrivals = arrivals
            self._id_types = types | self._id_types
        return None

    def _learn(self, events: Events) -> None:
        with self.lock:
            learner, names, now = self.learner, events.items.names, self.clock()
            ranking, unknown = self.pipeline.view_ranking, learner.items.find(names) == NOBODY
            views, responses = ranking.divide(events)
            if responses is not None:
                responses = with_ages(learner, self.catalogue.births, responses, now)
                learner.update(responses, now)
                self.pipeline.planner.learn(responses, now)
            if views is not None:
                self.catalogue.note_viewed(learner.items.add(names))
                ranking.learn_views(views, now)
            if responses is not None and "response" in responses.numbers:
                if unknown.any():
                    rows = learner.items.find(list(compress(names, unknown)))
                    self.catalogue.note_shown(rows[rows != NOBODY])
                ranking.learn_responses(responses, now)
            if len(seen := np.flatnonzero(counts_as_seen(events, takes_clicks(learner)))):
                who, what = events.users.take(seen), events.items.take(seen)
                users = who.spread(learner.users.add(who.names))
                items = what.spread(learner.items.find(what.names))
                self.catalogue.note_seen(users, items, len(learner.users))

    def check(self, events: Events) -> None:
        """Raise now if learning these events would."""
        if (responses := self.pipeline.view_ranking.divide(events)[1]) is not None:
            self.learner.check(responses)

    def register(self, candidates: Iterable[Candidate]) -> Ints:
        """The candidates' rows. New ones can then be learned, but do not join the general pool."""
        if isinstance(candidates, str):
            raise InputError("candidates must be a list of ids")
        with self.lock:
            names = list(candidates)
            changed: dict[str, Features] = {}
            for place, candidate in enumerate(names):
                if type(candidate) is not str and isinstance(candidate, Mapping):
                    name = names[place] = id_text(candidate.get("item"))
                    given = candidate.get("features")
                    if given and self._inline_features.get(name) != given:
                        changed[name] = dict(given)
            if changed:
                self.describe_items([{**row, "item": name} for name, row in changed.items()])
                self._inline_features.update(changed)
            return self.learner.items.add(id_texts(names))

    def describe_items(self, rows: Sequence[Features]) -> None:
        """Set items' features, without adding them to the pool."""
        with self.lock:
            self._describe(self._layout.entities(load_table(rows, "the candidates"), "item"))

    def with_impressions(self, queries: Queries) -> Queries:
        if queries.rules.counts_impressions and queries.user is not None:
            queries = queries._replace(impressions=self.impressions.of(queries.user, queries.now))
        return self.pipeline.versions.recall(self.impressions, queries)

    def note_shown(self, query: Queries, items: Sequence[str]) -> None:
        """Remember what a cap, a discount or a story's versions need of one visit's list."""
        reader, versions = (query.user, query.session), self.pipeline.versions
        versions.remember(
            self.impressions, *reader, items, query.rules.counts_impressions, query.now
        )

    def versions(self, item: Id) -> pl.DataFrame:
        """The live versions of an item's story: `item`, `score`, `sd` and `chance_of_best`."""
        with self.lock:
            if (row := self.learner.items.row(id_text(item))) == NOBODY:
                raise InputError(f"there is no item {item!r}")
            return self.pipeline.versions.standings(row, float(self.clock()))

    def rank(self, queries: Queries, with_shares: bool = False) -> Ranking:
        """One run of the pipeline. Unlike `recommend`, it counts no impressions."""
        policy, visit = self.policy, self.visits
        ranking = self.pipeline.rank(
            self.with_impressions(queries), policy, self.seed, visit, with_shares
        )
        policy.record(ranking.choices)
        self.visits += queries.visits
        return ranking

    def _serve(self, queries: Queries) -> Ranking:
        ranking = self.rank(queries)
        if queries.rules.counts_impressions or self.pipeline.versions.stories.shared:
            self.note_shown(queries, [each.item for each in ranking.shown()])
        return ranking

    def _entities(self, source: Source, side: str) -> EntityTable | None:
        if isinstance(source, EntityTable):
            return source.latest()
        if not len(table := self._layout.side_table(source, side)):
            return None
        entities = self._layout.entities(table, side)
        self._id_types.setdefault(side, entities.id_type)
        return entities

    def _with_id_type(self, candidates: Any) -> tuple[Any, str | None]:
        """Items come back as this call names them, or else as they first came."""
        known = self._id_types.get("item")
        if candidates is None or isinstance(candidates, str) or not (listed := list(candidates)):
            return candidates, known
        first = listed[0].get("item") if isinstance(listed[0], Mapping) else listed[0]
        kind = id_types.type_of_value(first)
        is_alike = known and (kind == id_types.TEXT) == (known in (id_types.TEXT, "Categorical"))
        return listed, known if is_alike else kind

    def _factor_learner(self) -> Learner:
        """After a fit on page views, the factors stay as they were fitted."""
        is_of_views = self.model.fitted.vocabulary.views is not None
        return (
            self.model.learner()
            if is_of_views and not isinstance(self.model, Popular)
            else self.learner
        )

    def _vectors(self, side: str) -> pl.DataFrame:
        with self.lock:
            found = similarity.vectors(self._factor_learner(), side)
        return found.with_columns(self.as_given(side, found[side]))

    def _embedded(self, table: EntityTable) -> EntityTable:
        return self.learner.vocabulary.embedded(table, self.pipeline.filter.table.frames())

    def _describe(self, table: EntityTable) -> Ints:
        rows = self.learner.put_items(table := self._embedded(table))
        self.pipeline.put(rows, table.features)
        return rows

    def _read_visits(
        self, visits: Source
    ) -> tuple[IdColumn, FeatureTables, IdColumn | None, str | None]:
        if isinstance(visits, list | tuple) and visits and isinstance(visits[0], Mapping):
            visits = [{"user": None, **visit} for visit in visits]
        elif isinstance(visits, list | tuple | range | np.ndarray | pl.Series):
            visits = pl.Series("user", visits, strict=False).to_frame()
        elif getattr(visits, "ndim", None) == 1:  # a pandas column
            visits = {"user": visits}
        table = load_table(visits, "the visits")
        roles = self._layout.roles(table, ["user", "session", "context"])
        users, sessions = (
            as_users(table, roles[role]) if role in roles else None for role in ("user", "session")
        )
        described = self._layout.for_views(table).descriptions(table, roles.get("context"))
        user_type = id_types.types_of(table, roles).get("user")
        return users or IdColumn.anonymous(len(table)), described, sessions, user_type


def serving_learner(model: Model[Any]) -> Learner:
    """A fit on page views knows nothing of clicks on lists, so those start from a blank count."""
    if isinstance(model, Popular) or (vocabulary := model.fitted.vocabulary).views is None:
        return model.learner()
    return Popular().blank_learner(vocabulary)


def visitors_of(session: Id | None, recent: Sequence[Id]) -> Visitors:
    if isinstance(recent, str):
        raise InputError("recent must be a list of ids")
    sessions = None if session in (None, "") else IdColumn.single(id_text(session))
    return Visitors(sessions, list(dict.fromkeys(reversed(id_texts(recent))))[:HISTORY])


def _places(kept: Candidates, given: Candidates) -> Ints | slice:
    """Where each pair that the pipeline kept stands among those that it was given."""
    if np.array_equal(kept.items, given.items):
        return slice(None)
    width, visits = int(given.items.max()) + 1, np.arange(len(given.starts) - 1)
    wanted, keys = (width * each.for_pairs(visits) + each.items for each in (kept, given))
    order = np.argsort(keys, kind="stable")
    return order[keys.searchsorted(wanted, sorter=order)]


def _single_event(values: dict[str, Any], layout: Layout) -> Events:
    values["features"] = with_roles(values.get("features"), layout)
    names = "features", "user_features", "context", "item_features"
    described = describe_rows(*([values.pop(name, None)] for name in names))
    if values.keys() & {"event", "shown"}:
        raise InputError(
            "event types and lists of impressions come in a table. Give a list of rows"
        )
    if unknown := values.keys() - SPELLINGS.keys() - {"facets"}:
        raise InputError(
            f"{min(unknown)!r} is not a role. Put feature values in features= or user_features="
        )
    return Events.single(values, described)
