"""What goes into the pipeline, what passes between its stages, and what comes out."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from frontlist.data.events import FeatureTables
from frontlist.data.ids import NOBODY, IdColumn
from frontlist.explore.policies import Policy
from frontlist.explore.slates import ChoiceSets, Slates
from frontlist.models.views.learner import Visitors
from frontlist.numerics.arrays import Bools, Floats, Ints
from frontlist.online.scores import PairScores
from frontlist.recommender.decision import Shown
from frontlist.recommender.overrides import NO_OVERRIDES, InForce, Overrides
from frontlist.recommender.rules import NO_RULES, Rules

_ANONYMOUS, _FIRST = IdColumn.anonymous(1), np.zeros(1, np.int32)


class Queries(NamedTuple):
    """Visits that each want a list. One visit is a batch of one."""

    users: IdColumn
    features: FeatureTables
    k: int
    now: float
    rules: Rules = NO_RULES
    candidates: Ints | None = None
    """Item rows. Without them, every live item that the user has not seen."""
    bounds: Ints | None = None
    """If visits have lists of their own, `v` is offered `candidates[bounds[v, 0]:bounds[v, 1]]`."""
    exclude: Sequence[str] = ()
    include_seen: bool = False
    related_to: str | None = None
    impressions: Mapping[str, int] = {}
    """For a single visit, how often its user was shown each item."""
    segment: str | None = None
    times: Floats | None = None
    """Each visit's own time, for visits from a log. Their candidates were live at that time."""
    threads: int | None = None
    visitors: Visitors = Visitors()
    overrides: Overrides = NO_OVERRIDES
    module: str | None = None
    versions_shown: Mapping[str, int] = {}
    """For a single visit, how often its reader was shown each version of a story."""

    @property
    def in_force(self) -> InForce:
        return self.overrides.in_force(self.now, self.module)

    @property
    def visits(self) -> int:
        return len(self.users.codes)

    @property
    def user(self) -> str | None:
        """Of a single visit."""
        return None if (code := self.users.codes[0]) == NOBODY else self.users.names[code]

    @property
    def session(self) -> str | None:
        """Of a single visit."""
        sessions = self.visitors.sessions
        return (
            None
            if sessions is None or sessions.codes[0] == NOBODY
            else sessions.names[sessions.codes[0]]
        )

    @property
    def ranks_by_response(self) -> bool:
        return self.related_to is None or self.rules.related.rank_by == "response"

    @property
    def hides_seen(self) -> bool:
        return self.candidates is None and not (self.include_seen or self.rules.include_seen)

    def take(self, visits: Ints) -> "Queries":
        taken = self._replace(users=self.users.take(visits), features=self.features.take(visits))
        if (sessions := self.visitors.sessions) is not None:
            taken = taken._replace(visitors=self.visitors._replace(sessions=sessions.take(visits)))
        if self.times is not None:
            taken = taken._replace(times=self.times[visits], now=float(self.times[visits[0]]))
        if self.bounds is None or self.candidates is None:
            return taken
        if len(visits) == 1:
            return taken._replace(
                candidates=self.candidates[slice(*self.bounds[visits[0]])], bounds=None
            )
        return taken._replace(bounds=self.bounds[visits])


def one_user(name: str | None) -> IdColumn:
    return _ANONYMOUS if name is None else IdColumn([name], _FIRST)


class Candidates(NamedTuple):
    """Visit `v` is left with the item rows `items[starts[v]:starts[v + 1]]`."""

    starts: Ints
    items: Ints

    @classmethod
    def of_one(cls, items: Ints) -> "Candidates":
        return cls(_span(len(items)), items)

    def keeping(self, kept: Bools) -> "Candidates":
        return Candidates(np.append(0, kept.cumsum())[self.starts], self.items[kept])

    def for_pairs(self, values: np.ndarray) -> np.ndarray:
        """From a value for each visit to one for each pair."""
        return values.repeat(np.diff(self.starts))


class Scored(NamedTuple):
    """What the policy is about to choose from."""

    pool: Ints
    """Item rows that many visits may share, and that include every candidate."""
    candidates: Candidates
    scores: PairScores
    eligible: Ints
    """For a single visit: the part of the pool that it could have been shown."""
    pins: dict[int, int]
    """For a single visit, the item row that is pinned to each position."""


class Ranking(NamedTuple):
    scored: Scored
    choices: ChoiceSets
    """What the policy was given: the candidates less those that are pinned."""
    slates: Slates
    shares: Floats
    """If they were asked for: for each slot, the probability of every candidate."""
    policy: Policy

    def shown(self) -> list[Shown]:
        """The list of a single visit."""
        names, (items, values) = self.choices.names, self.slates
        slots = enumerate(zip(items[0].tolist(), values[0].tolist()), 1)  # noqa: B905
        return [Shown(names[row], slot, mean, sd, p) for slot, (row, (mean, sd, p)) in slots]


@lru_cache(4096)
def _span(count: int) -> Ints:
    return np.array([0, count])
