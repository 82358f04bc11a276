"""The processes that share one fit.

Every member runs the same code on its own events, and calls these methods in the same order. On
one machine the team is `ALONE`, for which each method returns what it was given.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import add
from typing import Any, NamedTuple, TypeVar

import numpy as np

Value = TypeVar("Value")


class Team:
    """A transport overrides `exchange`, and whatever else it can do more cheaply."""

    rank = 0
    size = 1

    def exchange(self, parcels: Sequence[Value]) -> list[Value]:
        """Send `parcels[m]` to each member `m`, and return what each one sent here."""
        return list(parcels)

    def gather(self, value: Value) -> list[Value]:
        """Every member's value."""
        return self.exchange([value] * self.size)

    def collect(self, value: Value) -> list[Value]:
        """Every member's value for the leader, who has rank 0, and an empty list for the rest."""
        parcels = self.exchange([[value]] + [[]] * (self.size - 1))
        return [each for parcel in parcels for each in parcel]

    def decide(self, value: Any, judge: Callable[[list[Any]], Value]) -> Value:
        """What the leader makes of every member's value."""
        values = self.collect(value)
        return self.gather([judge(values)] if values else [])[0][0]

    def sum(self, value: Value) -> Value:
        return reduce(add, self.gather(value))

    def max(self, value: Any) -> Any:
        return reduce(np.maximum, self.gather(value))

    def min(self, value: Any) -> Any:
        return reduce(np.minimum, self.gather(value))

    def any(self, holds: object) -> bool:
        return any(self.gather(bool(holds)))

    def all(self, holds: object) -> bool:
        return not self.any(not holds)

    def union(self, distinct: np.ndarray) -> np.ndarray:
        """From each member's sorted distinct values, those of them all."""
        return reduce(np.union1d, self.gather(distinct))

    def own(self, rng: np.random.Generator) -> np.random.Generator:
        """A stream for this member alone, from one that is the same for all."""
        return rng if self.size == 1 else rng.spawn(self.size)[self.rank]


ALONE = Team()


class Partitioning(NamedTuple):
    """How the entities of one kind lie across a team. At most one of the two is not `ALONE`."""

    rows: Team = ALONE
    """Those who each have some of the entities, with all their events."""
    events: Team = ALONE
    """Those who each have all of the entities, with some of their events."""

    @property
    def everyone(self) -> Team:
        return self.rows if self.rows.size > 1 else self.events


UNDIVIDED = Partitioning()
