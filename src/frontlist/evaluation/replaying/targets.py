"""The policies that can be replayed, behind one question: how likely is each item in each slot?"""

import copy
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from frontlist.data.cells import as_numbers
from frontlist.data.dataset import Layout
from frontlist.data.events import FACET
from frontlist.data.ids import NOBODY, Index
from frontlist.data.table import Table
from frontlist.errors import InputError
from frontlist.evaluation.replaying.log import ReplayLog
from frontlist.explore.policies import Greedy
from frontlist.models.base import Model
from frontlist.models.popular import Popular
from frontlist.models.registry import load
from frontlist.numerics.arrays import Floats, Ints
from frontlist.recommender.age import reads_age, without_age
from frontlist.recommender.query import Candidates
from frontlist.recommender.recommender import Recommender

PAIRS_AT_ONCE = 100_000

PolicySource = str | os.PathLike[str] | Model[Any] | Recommender
"""`random`, `fixed:ITEM`, `popular`, a model or its file, or a recommender with its own policy."""


class Pinned:
    """Puts some items in the first slots, and fills the rest at random."""

    def __init__(self, log: ReplayLog, names: Sequence[str] = ()) -> None:
        self._length, self._items = log.length, Index(log.names).find(names)[: log.length]

    def shares(self, rows: Ints, starts: Ints, offered: Ints) -> Floats:
        """A row for each slot. `rows` has a row of the log for each visit."""
        shares, pinned, sizes = (
            np.zeros((self._length, len(offered))),
            len(self._items),
            np.diff(starts),
        )
        shares[:pinned] = offered == self._items[:, None]
        if pinned < self._length:
            free = 1 - shares[:pinned].sum(axis=0)
            shares[pinned:] = free / np.maximum(np.add.reduceat(free, starts[:-1]), 1).repeat(sizes)
        return shares


class Replayed:
    """Takes over a recommender, and reads the log's features as its model read them in training."""

    def __init__(self, log: ReplayLog, recommender: Recommender) -> None:
        self.recommender, self._times = recommender, log.data.events.column("time", 0)
        self._now = float(self._times[0])
        recommender.clock = lambda: self._now
        learner, data = self.recommender.learner, log.data
        learner.in_bulk = True
        removed = [learner.items.names[row] for row in recommender.catalogue.removed()]
        recommender.add_tables(data)
        recommender.remove_items(removed)
        layout = learner.vocabulary.layout
        context = data.events.columns.get("context") or log.table.find(
            layout.columns.get("context") or "context"
        )
        described = without_age(layout.descriptions(_as_sent(log.table, layout), context))
        outcomes = {
            FACET + name: as_numbers(log.table, column)
            for name in layout.facets
            if (column := log.table.find(f"outcome_{name}") or log.table.find(name))
        }
        # The model's facets, and not those that the log was read with.
        numbers = {k: v for k, v in data.events.numbers.items() if not k.startswith(FACET)}
        self.events = replace(data.events, features=described, numbers=numbers | outcomes)
        if "response" not in data.events.numbers:
            numbers = self.events.numbers | {
                "response": log.rewards * data.events.column("views", 1)
            }
            self.events = replace(self.events, numbers=numbers)
        self._log = log
        self._length, self._rows = log.length, self.recommender.register(log.names)

    @property
    def draws(self) -> bool:
        """Whether two equal visits can get different probabilities."""
        policy, rules = self.recommender.policy, self.recommender.rules
        varies = rules.shortlist is not None or rules.counts_impressions
        return varies or policy.rescores or any(policy.perturbation()[1:])

    def traits(self, rows: Ints) -> list[pl.Series]:
        """All that the recommender can know about these visits, besides their pools."""
        features = self.events.features
        frames = (each.frame[rows] for each in (features.event, features.user) if each.frame.width)
        learner, users = self.recommender.learner, self.events.users.take(rows)
        # A learner cannot tell apart the users whom it has never met, but a plan may.
        is_planned = self.recommender.policy.reads_users
        own: list[Any] = [
            users.codes if is_planned else users.spread(learner.users.find(users.names))
        ]
        ages = reads_age(learner) or self.recommender.rules.max_age is not None
        is_timed = ages or learner.reads_time or bool(self.recommender.overrides)
        own += [self._times[rows]] * is_timed
        return [*map(pl.Series, own), *(column for each in frames for column in each)]

    def shares(self, rows: Ints, starts: Ints, offered: Ints) -> Floats:
        """A frequency cap counts what the log showed, since that is what each user had seen."""
        recommender, shares = self.recommender, np.empty((self._length, len(offered)))
        log, counts = self._log, recommender.rules.counts_impressions
        for some, pairs, candidates in self._batches(rows, starts, offered, singly=counts):
            users, features = self.events.users.take(some), self.events.features.take(some)
            shares[:, pairs] = recommender.slot_probabilities(
                users, features, *candidates, self._length, self._times[some]
            )
            if counts and users.codes[0] != NOBODY:
                shown = log.items[some[0] : log.starts[log.starts.searchsorted(some[0], "right")]]
                user = users.names[users.codes[0]]
                recommender.impressions.note(user, (log.names[n] for n in shown), self._now)
        return shares

    def means(self, rows: Ints, starts: Ints, offered: Ints) -> Floats:
        score, events = self.recommender.pipeline.score, self.events
        return np.concatenate(
            [
                score(
                    events.users.take(some), events.features.take(some), pairs, self._times[some]
                ).mean
                for some, _, pairs in self._batches(rows, starts, offered)
            ]
        )

    def _batches(
        self, rows: Ints, starts: Ints, offered: Ints, singly: bool = False
    ) -> Iterator[tuple[Ints, slice, Candidates]]:
        """Few enough visits that their scores stay in the processor's cache."""
        step = 1 if singly else max(PAIRS_AT_ONCE * len(rows) // len(offered), 64)
        for first in range(0, len(rows), step):
            some, bounds = rows[first : first + step], starts[first : first + step + 1]
            self._now, pairs = float(self._times[some[0]]), slice(bounds[0], bounds[-1])
            yield some, pairs, Candidates(bounds - bounds[0], self._rows.take(offered[pairs]))


Target = Pinned | Replayed


def _as_sent(log: Table, layout: Layout) -> Table:
    """An export prefixes a feature whose name is taken, as `time` is by the event's own."""
    frame = log.frame
    for prefix, names in ("feature", layout.features), ("user", layout.user_features):
        for name in names:
            taken, sent = log.find(name), log.find(f"{prefix}_{name}")
            if taken and sent and sent not in names:
                frame = frame.with_columns(log.frame[sent].alias(taken))
    return replace(log, frame=frame)


def label_of(policy: PolicySource) -> str:
    if isinstance(policy, Recommender):
        return f"{policy.model.name} with {type(policy.policy).__name__}"
    return policy.name if isinstance(policy, Model) else os.fspath(policy)


def target_of(policy: PolicySource, log: ReplayLog, explore: bool, seed: int) -> Target:
    if policy == "random":
        return Pinned(log)
    if isinstance(policy, str) and policy.startswith("fixed:"):
        name = policy.removeprefix("fixed:")
        names = [name] if name in log.names else [each.strip() for each in name.split(",")]
        if "" in names or len(set(names)) < len(names):
            raise InputError(
                f"{policy!r} must name distinct items, as in fixed:a17 or fixed:a17,a9"
            )
        return Pinned(log, names)
    if isinstance(policy, Recommender):
        shared = {
            id(each): each for each in (policy.model, policy.clock, policy.learner.vocabulary)
        }
        return Replayed(log, copy.deepcopy(policy, shared))
    model = policy if isinstance(policy, Model) else _model_named(policy)
    return Replayed(log, Recommender(model, None if explore else Greedy(), seed=seed))


def _model_named(name: str | os.PathLike[str]) -> Model[Any]:
    if name == "popular":
        return Popular()
    if not Path(name).exists():
        raise InputError(
            f"{os.fspath(name)!r} is not a policy. Give random, fixed:ITEM, popular, "
            "or a file written by `frontlist fit`"
        )
    return load(name)
