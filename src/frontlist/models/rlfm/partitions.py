"""A log divided into parts that can each be fitted without the others."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Protocol, TypeVar

import numpy as np

from frontlist.models.rlfm.methods import Links
from frontlist.numerics.arrays import Floats, Ints, group_by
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


class Partitions(Protocol):
    def map(self, task: Callable[[Partition], Result], by: str, salt: int) -> list[Result]:
        """Divide the events at random, and give each partition that has any to `task`.

        `by` is `user`, `item` or `event`: the unit that is never split. The same `salt` gives the
        same division. Results are in the order of the partitions' numbers. `task` can be pickled.
        """


@dataclass(frozen=True)
class LocalPartitions:
    """Runs `processes` partitions at a time, or one for each core."""

    log: Partition
    count: int
    processes: int | None = None

    def map(self, task: Callable[[Partition], Result], by: str, salt: int) -> list[Result]:
        from joblib import Parallel, cpu_count, delayed

        # loky spawns fresh interpreters, and unlike multiprocessing's they do not run the caller's
        # script again. A single process is this one.
        processes = min(self.processes or cpu_count(), self.count)
        run = Parallel(processes, backend="loky", batch_size=1, max_nbytes=None)
        return run(delayed(task)(partition) for partition in self._divide(by, salt))

    def _divide(self, by: str, salt: int) -> Iterator[Partition]:
        log = self.log
        members = {"user": log.users, "item": log.items}.get(by)
        units = len(log.responses if members is None else members.rows)
        homes = (np.random.default_rng(salt).permutation(units) % self.count).astype(np.int32)
        order, starts = group_by(homes if members is None else homes[members.entities], self.count)
        for number in np.flatnonzero(np.diff(starts)).tolist():
            yield log.take(order[starts[number] : starts[number + 1]], number)


def _take(features: Features, rows: Ints) -> Features:
    return Features(features.matrix[rows], features.groups)
