"""`Recommender`: the same object in a notebook, the simulator and the service."""

import secrets
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from frontlist.data.cells import as_text, id_text, id_texts
from frontlist.data.events import Descriptions, describe_rows
from frontlist.data.files import Source, load_table
from frontlist.data.ids import NOBODY, IdColumn
from frontlist.errors import InputError
from frontlist.explore.lists import NO_SHARES, choose_lists
from frontlist.explore.policies import Policy
from frontlist.models.base import Model
from frontlist.numerics.arrays import Floats, Ints
from frontlist.objectives.policy import Planned
from frontlist.recommender import scoring
from frontlist.recommender.catalogue import NO_ROWS
from frontlist.recommender.decision import Decision
from frontlist.recommender.knowledge import Candidate, Features, Id, Knowledge
from frontlist.recommender.lessons import describe, with_roles
from frontlist.recommender.ranking import Choice, Question
from frontlist.recommender.rewards import Visit
from frontlist.recommender.rules import NO_RULES, Rules

PAIRS_AT_ONCE = 500_000


class Recommender(Knowledge):
    """Serves a model: ranks items for each visit, explores, and learns from responses.

    Args:
        model: A fitted model, which is never changed. Without one, an unfitted `Popular`.
        policy: From `frontlist.explore`. By default `HorizonIndex` for `Popular`, else `Thompson`.
        rules: Filters, caps and pins, which every list obeys.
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
        seed: int | None = None,
        clock: Callable[[], float] = time.time,
    ) -> None:
        super().__init__(model, policy, clock)
        self.rules = rules
        self._seed = secrets.randbits(63) if seed is None else int(seed) % 2**63
        self.visits = 0
        """How many have been served. With the seed, it fixes the next one's randomness."""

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
    ) -> Decision:
        """Choose `min(k, eligible)` distinct items for one visit.

        Without `candidates`, every live item is eligible that the user has not rated or clicked.
        `user_features` describe a visitor who has no stored features; `features` and `context`
        describe the visit. `related_to` is the item being viewed; see `Rules.related`.
        """
        if features or user_features:
            described = describe_rows(
                [with_roles(features, self._layout)], [user_features], [context]
            )
        else:
            visit = Visit(context=None if context is None else id_text(context))
            described = describe(visit, self._layout)
        name = None if user in (None, "") else id_text(user)
        with self._lock:
            offered = None if candidates is None else self.register(candidates)
            choice = self._visit(
                name, described, k, offered, id_texts(exclude), include_seen, related_to
            )
        return Decision(choice.shown)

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

        `visits` is a list of user ids, or a table with a `user` column and any of the log's
        feature columns. `candidates` are shared; `candidate_lists` has a list for each visit.
        """
        users, described = self._read_visits(visits)
        offered, bounds = None if candidates is None else self.register(candidates), None
        if candidate_lists is not None:
            if len(candidate_lists) != len(users.codes) or candidates is not None:
                raise InputError("give either candidates, or one candidate list for each visit")
            lists = [self.register(each) for each in candidate_lists]
            offered, ends = np.concatenate([NO_ROWS, *lists]), np.cumsum([0, *map(len, lists)])
            bounds = np.column_stack([ends[:-1], ends[1:]])
        return self.lists_for(
            users, described, k, offered, bounds, id_texts(exclude), include_seen, related_to
        )

    def lists_for(
        self,
        users: IdColumn,
        described: Descriptions,
        k: int,
        offered: Ints | None,
        bounds: Ints | None,
        excluded: list[str],
        include_seen: bool,
        related_to: Id | None,
    ) -> pl.DataFrame:
        """`recommend_many`, where visit `v` is offered `offered[bounds[v, 0]:bounds[v, 1]]`."""
        _require_length(k)
        with self._lock:
            shared = len(self._catalogue.pool(self.clock()) if offered is None else offered)
            sizes = np.full(len(users.codes), shared) if bounds is None else np.diff(bounds)[:, 0]
            batches, frames = np.cumsum(sizes + min(k, shared)) // PAIRS_AT_ONCE, []
            for chunk in np.split(np.arange(len(sizes)), np.flatnonzero(np.diff(batches)) + 1):
                rows, values = self._decide(
                    users.take(chunk), described.take(chunk), k, offered,
                    None if bounds is None else bounds[chunk], excluded, include_seen, related_to,
                )  # fmt: skip
                visit, slot = np.nonzero(rows != NOBODY)
                score, sd, probability = values[visit, slot].T
                columns = {"visit": chunk[visit], "item": rows[visit, slot], "position": slot + 1}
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
        self,
        users: IdColumn,
        described: Descriptions,
        starts: Ints,
        offered: Ints,
        k: int,
        times: Floats | None = None,
    ) -> Floats:
        """For each of `k` slots, the chance of each of `offered[starts[v]:starts[v + 1]]`.

        Those are rows from `register`, and are taken to be just what was eligible for visit `v`.
        Items' ages count up to each visit's time, if `times` are given.
        """
        shares = np.zeros((k, len(offered)))
        with self._lock:
            now = float(self.clock())
            self._choose(
                users, described, starts, offered, k, now if times is None else times, shares
            )
        return shares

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

    def _visit(
        self,
        user: str | None,
        described: Descriptions,
        k: int,
        offered: Ints | None,
        excluded: list[str],
        include_seen: bool,
        related_to: Id | None,
    ) -> Choice:
        now, rules = float(self.clock()), self.rules
        counts = user is not None and rules.counts_showings
        showings = self._showings.of(user, now) if counts else {}
        viewed = None if related_to is None else id_text(related_to)
        question = Question(
            user, described, k, offered, excluded, include_seen, rules, showings, related_to=viewed
        )
        _require_length(k)
        choice = self._ranker.choose(
            question, self.policy, self.planner, now, self._seed, self.visits
        )
        self.visits += 1
        if user and counts:
            self._showings.note(user, (each.item for each in choice.shown), now)
        return choice

    def _decide(
        self,
        users: IdColumn,
        described: Descriptions,
        k: int,
        offered: Ints | None,
        bounds: Ints | None,
        excluded: list[str],
        include_seen: bool,
        related_to: Id | None,
    ) -> tuple[Ints, Floats]:
        """Each visit's item rows, padded with `NOBODY`, and their score, sd and probability."""
        learner, now, visits = self.learner, float(self.clock()), len(users.codes)
        if self.rules != NO_RULES or related_to is not None:
            lists = (
                [offered] * visits
                if bounds is None or offered is None
                else [offered[a:b] for a, b in bounds]
            )
            return self._one_by_one(users, described, k, lists, excluded, include_seen, related_to)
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
        return self._choose(users, described, starts, eligible, k, now)

    def _choose(
        self,
        users: IdColumn,
        described: Descriptions,
        starts: Ints,
        items: Ints,
        k: int,
        times: float | Floats,
        shares: Floats = NO_SHARES,
    ) -> tuple[Ints, Floats]:
        policy, learner = self.policy, self.learner
        scores = scoring.score(learner, self._catalogue, users, described, starts, items, times)
        if isinstance(policy, Planned):
            visits = policy.visits(users, described, starts, items, learner.items.names)
            shown = policy.choose(visits, scores, k, self._seed, self.visits, shares)
        else:
            self.planner.rescore(policy, scores, starts, items, k, float(self.clock()))
            shown = choose_lists(policy, scores, starts, items, k, self._seed, self.visits, shares)
        self.visits += len(users.codes)
        return shown

    def _one_by_one(
        self,
        users: IdColumn,
        described: Descriptions,
        k: int,
        lists: Sequence[Ints | None],
        excluded: list[str],
        include_seen: bool,
        related_to: Id | None,
    ) -> tuple[Ints, Floats]:
        """Under rules, one visit's list can change what the next may be shown."""
        shape = len(lists), min(k, len(self.learner.items))
        rows, values = np.full(shape, NOBODY), np.zeros((*shape, 3))
        for visit, (user, offered) in enumerate(zip(users.texts(), lists, strict=True)):
            own = described.take(np.array([visit]))
            choice = self._visit(user, own, k, offered, excluded, include_seen, related_to)
            for slot, each in enumerate(choice.shown):
                rows[visit, slot] = self.learner.items.row(each.item)
                values[visit, slot] = each.score, each.sd, each.probability
        return rows, values


def _require_length(k: int) -> None:
    if not isinstance(k, int | np.integer) or k < 0:
        raise InputError(f"k must be a whole number of 0 or more, not {k!r}")
