"""What a policy chooses from, and what it chooses. A slate is one visit's ordered list."""

from typing import NamedTuple

import numpy as np

from frontlist.data.events import FeatureTables
from frontlist.data.ids import IdColumn
from frontlist.explore.interval import Upcoming
from frontlist.numerics.arrays import Floats, Ints
from frontlist.online.scores import PairScores

NO_SHARES = np.zeros((0, 0))


class Outlook(NamedTuple):
    """The traffic to come, for policies that plan. Its arrays have an entry for each pair."""

    views: float
    """In this interval."""
    later: Floats
    """From then until the item ends."""
    gains: Floats
    upcoming: Upcoming


class Quotas(NamedTuple):
    """For one visit: each item's category, and how many of each category the list can take."""

    categories: Ints
    room: Ints


class ChoiceSets(NamedTuple):
    """Visit `v` may be shown `k` of the item rows `items[starts[v]:starts[v + 1]]`."""

    starts: Ints
    items: Ints
    scores: PairScores
    k: int
    outlook: Outlook | None = None
    quotas: Quotas | None = None
    users: IdColumn = IdColumn.anonymous(1)
    features: FeatureTables = FeatureTables()
    names: list[str] = []  # noqa: RUF012
    """The id of each item row."""
    segment: str | None = None
    """That of a single visit, if the caller knows it."""


class Slates(NamedTuple):
    """A row for each visit and a column for each slot."""

    items: Ints
    """Item rows, padded with -1."""
    values: Floats
    """Along the last axis: the mean, its sd, and the chance of this item in this slot."""
