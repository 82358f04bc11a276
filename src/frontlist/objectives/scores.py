"""Each objective's expected value for each user and candidate."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from frontlist.data.ids import IdColumn
from frontlist.errors import InputError
from frontlist.numerics.arrays import Floats, Ints
from frontlist.objectives.goal import MOST_SLOTS

Groups = Mapping[str, Ints]
"""Each group's item numbers. Groups may overlap."""
Labels = Mapping[str, str | Sequence[str]]
"""Each item's group, or its groups as a list or as `a|b`."""


def groups_of(labels: Labels, items: Sequence[str]) -> Groups:
    """
    >>> groups_of({"a": "sport|local", "b": ["sport"]}, ["a", "b", "c"])
    {'local': array([0]), 'sport': array([0, 1])}
    """
    members: dict[str, list[int]] = {}
    for number, item in enumerate(items if labels else ()):
        given = labels.get(item, ())
        for label in (given if isinstance(given, str) else "|".join(given)).split("|"):
            members.setdefault(label.strip(), []).append(number)
    return {group: np.unique(members[group]) for group in sorted(members) if group}


@dataclass(frozen=True, repr=False)
class Scores:
    """User `u` is offered the pairs `starts[u]:starts[u + 1]`. A segment is just a busy user."""

    objectives: Sequence[str]
    values: Floats
    """A row for each objective and a column for each pair: the value of a view in the best slot."""
    items: Ints
    starts: Ints
    traffic: Floats
    """Each user's number or share of visits."""
    item_names: Sequence[str]
    user_names: Sequence[str | None] | None = None
    groups: Groups = field(default_factory=dict)
    lengths: Ints | None = None
    """How many items each user is shown, if fewer than the plan has slots."""

    @classmethod
    def of(
        cls,
        matrices: Mapping[str, ArrayLike],
        traffic: ArrayLike = 1.0,
        groups: Sequence[str] | None = None,
    ) -> "Scores":
        """From a users × items matrix for each objective, and each item's group.

        >>> Scores.of({"clicks": [[0.1, 0.2]], "seconds": [[9, 4]]})
        <Scores: 1 users, 2 items; clicks, seconds>
        """
        try:
            values = np.array(list(matrices.values()), float)
            _, users, items = values.shape
            visits = np.broadcast_to(np.asarray(traffic, float), users).copy()
        except ValueError as error:
            raise InputError(
                "give a users × items matrix of one shape for each objective, "
                "and any traffic as a number for each user"
            ) from error
        if not np.isfinite(values).all():
            objective, user, item = np.argwhere(~np.isfinite(values))[0]
            name = list(matrices)[objective]
            raise InputError(f"{name} is missing or not finite for user {user} and item {item}")
        if not (items and np.isfinite(visits).all() and (visits >= 0).all() and visits.any()):
            raise InputError("there must be items, and traffic that is 0 or more and not all 0")
        if groups is not None and len(groups) != items:
            raise InputError(f"there are {items} items, but {len(groups)} group names")
        names = [str(item) for item in range(items)]
        labels = {} if groups is None else dict(zip(names, map(str, groups), strict=True))
        return cls(
            list(matrices), values.reshape(len(values), -1),
            np.tile(np.arange(items, dtype=np.int32), users), np.arange(users + 1) * items, visits,
            names, groups=groups_of(labels, names),
        )  # fmt: skip

    def __repr__(self) -> str:
        sizes = f"{len(self.traffic):,} users, {len(self.item_names):,} items"
        return f"<Scores: {sizes}; {', '.join(self.objectives)}>"

    @cached_property
    def users(self) -> Ints:
        """Each pair's user."""
        return np.repeat(np.arange(len(self.traffic), dtype=np.int32), np.diff(self.starts))

    @cached_property
    def list_lengths(self) -> Ints:
        longest = MOST_SLOTS if self.lengths is None else self.lengths
        return np.minimum(np.diff(self.starts), longest)

    @cached_property
    def sizes(self) -> Floats:
        """Each objective's mean absolute value, over visits and then their candidates."""
        counts = np.diff(self.starts)
        served = np.flatnonzero(counts)
        shares = self.traffic[served] / counts[served] / self.traffic.sum()
        rows = (row if row.min() >= 0 else np.abs(row) for row in self.values)
        return np.array([np.add.reduceat(row, self.starts[served]) @ shares for row in rows])

    def row(self, objective: str) -> int:
        if objective not in self.objectives:
            known = ", ".join(map(repr, self.objectives))
            raise InputError(f"there is no objective {objective!r}. There are: {known}")
        return self.objectives.index(objective)

    def with_objective(self, name: str, values: Floats | float) -> "Scores":
        row = np.broadcast_to(values, len(self.items))
        added = np.vstack([self.values, row])
        return replace(self, objectives=[*self.objectives, name], values=added)

    def pooled(self, segments: Ints) -> "Scores":
        """One user for each segment, with its members' traffic and their mean values."""
        count, width = int(segments.max()) + 1, len(self.item_names)
        pairs = segments[self.users].astype(np.int64) * width + self.items
        keys, cells = np.unique(pairs, return_inverse=True)
        # The trace keeps the candidates of a segment that has no traffic.
        weights = self.traffic[self.users] + 1e-300
        sums = np.array([np.bincount(cells, row * weights) for row in self.values])
        return Scores(
            self.objectives, sums / np.bincount(cells, weights), (keys % width).astype(np.int32),
            np.searchsorted(keys, np.arange(count + 1) * width),
            np.bincount(segments, self.traffic, count).astype(float), self.item_names,
            groups=self.groups,
        )  # fmt: skip

    def table(self, chances: Floats) -> pl.DataFrame:
        """The pairs that may be shown, from their chances in each slot."""
        pairs, slots = np.nonzero(chances.T)
        names = self.user_names or np.arange(len(self.traffic))
        columns = {
            "user": pl.Series(names).cast(pl.String).gather(self.users[pairs]),
            "item": IdColumn(list(self.item_names), self.items[pairs]).texts(),
            "position": slots + 1,
            "probability": chances[slots, pairs],
        }
        return pl.DataFrame(columns).drop(["position"] * (len(chances) == 1))
