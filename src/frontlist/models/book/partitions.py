"""A log divided into parts that can each be fitted without the others."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice, pairwise
from typing import TypeVar

import numpy as np
from scipy import sparse

from frontlist.models.book.methods import Links
from frontlist.numerics.arrays import Floats, Ints, group_by
from frontlist.numerics.team import ALONE, Team
from frontlist.sampler.designs import distinct
from frontlist.sampler.families import Family, Gaussian, Logistic
from frontlist.sampler.priors import Features

Result = TypeVar("Result")


@dataclass(frozen=True)
class Members:
    """A partition's users, or its items."""

    rows: Ints
    """Each one's row in the whole log, in rising order."""
    features: Features
    entities: Ints
    """For each event, a place in `rows`."""

    def take(self, events: Ints) -> "Members":
        present, entities = distinct(self.entities[events])
        return Members(self.rows[present], _take(self.features, present), entities)

    @classmethod
    def joined(cls, parts: Sequence["Members"]) -> "Members":
        rows, firsts = np.unique(np.concatenate([part.rows for part in parts]), return_index=True)
        entities = [rows.searchsorted(part.rows).astype(np.int32)[part.entities] for part in parts]
        features = _take(_stack([part.features for part in parts]), firsts)
        return cls(rows, features, np.concatenate(entities))


@dataclass(frozen=True)
class Partition:
    """Some events as plain arrays, encoded and standardised as in the whole log."""

    number: int
    users: Members
    items: Members
    are_clicks: bool
    responses: Floats
    weights: Floats
    """The views, if the responses are clicks. Empty if all are 1."""
    features: Features | None
    """The columns of the event's own regression, unless it has only an intercept."""

    @classmethod
    def joined(cls, parts: Sequence["Partition"]) -> "Partition":
        described = [part.features for part in parts if part.features is not None]
        return replace(
            parts[0],
            users=Members.joined([part.users for part in parts]),
            items=Members.joined([part.items for part in parts]),
            responses=np.concatenate([part.responses for part in parts]),
            weights=np.concatenate([part.weights for part in parts]),
            features=_stack(described) if described else None,
        )

    def family(self) -> Family:
        return (Logistic if self.are_clicks else Gaussian)(self.responses, self.weights)

    def links(self) -> tuple[Links, Links]:
        users, items = self.users, self.items
        return (
            Links(users.features, users.entities, items.entities, are_items=False),
            Links(items.features, items.entities, users.entities, are_items=True),
        )

    def take(self, events: Ints, number: int) -> "Partition":
        return replace(
            self,
            number=number,
            users=self.users.take(events),
            items=self.items.take(events),
            responses=self.responses[events],
            weights=self.weights[events] if len(self.weights) else self.weights,
            features=self.features and _take(self.features, events),
        )


@dataclass(frozen=True)
class Partitions:
    """A log in `count` parts. On one machine `processes` run at a time, or one for each core.

    In a team, `log` is this member's share, and the members take the parts in rotation.
    """

    log: Partition
    count: int
    entities: tuple[int, int]
    """How many users and items the whole log has."""
    processes: int | None = None
    team: Team = ALONE

    def map(self, task: Callable[[Partition], Result], by: str, salt: int) -> list[Result]:
        """Divide the events at random, and give each partition that has any to `task`.

        `by` is `user`, `item` or `event`: the unit that is never split. The same `salt` gives the
        same division. Results are in the order of the partitions' numbers. `task` can be pickled.
        """
        from joblib import Parallel, cpu_count, delayed

        parts = self._divide(by, salt)
        if self.team.size > 1:
            results = []
            while batch := list(islice(parts, self.team.size)):
                parcels = [*batch, *[None] * (self.team.size - len(batch))]
                pieces = [each for each in self.team.exchange(parcels) if each is not None]
                own = [task(Partition.joined(pieces))] if pieces else []
                results += [result for each in self.team.gather(own) for result in each]
            return results
        # loky spawns fresh interpreters, and unlike multiprocessing's they do not run the caller's
        # script again. A single process is this one.
        processes = min(self.processes or cpu_count(), self.count)
        run = Parallel(processes, backend="loky", batch_size=1, max_nbytes=None)
        return run(delayed(task)(part) for part in parts if part is not None)

    def _divide(self, by: str, salt: int) -> Iterator[Partition | None]:
        log, rng = self.log, np.random.default_rng(salt)
        if by == "event":
            homes = self.team.own(rng).permutation(len(log.responses))
        else:
            members = log.users if by == "user" else log.items
            homes = rng.permutation(self.entities[by == "item"])[members.rows][members.entities]
        order, starts = group_by((homes % self.count).astype(np.int32), self.count)
        for number, (first, end) in enumerate(pairwise(starts)):
            yield log.take(order[first:end], number) if first < end else None


def _stack(parts: Sequence[Features]) -> Features:
    return Features(sparse.vstack([part.matrix for part in parts], format="csr"), parts[0].groups)


def _take(features: Features, rows: Ints) -> Features:
    return Features(features.matrix[rows], features.groups)
