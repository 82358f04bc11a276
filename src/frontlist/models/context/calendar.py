"""Times as the periods and distances that the time model is keyed by."""

import msgspec
import numpy as np

from frontlist.numerics.arrays import Floats, Ints
from frontlist.numerics.stored import Array
from frontlist.numerics.team import UNDIVIDED, Spread
from frontlist.online.gaussian import DAY

BINS = 30
POWER = 0.4
UNDATED = -(2**31)


class Calendar(msgspec.Struct, frozen=True):
    first_day: int
    bin_days: int
    habits: Array
    """Each user's first, mean and last day in the training log."""
    unit: float
    spell: float
    """In seconds."""

    @classmethod
    def of(
        cls, times: Floats, users: Ints, named: int, spell: float, spread: Spread = UNDIVIDED
    ) -> "Calendar":
        """`users` is negative for an anonymous visit."""
        days, team, sharing = days_of(times), spread.everyone, spread.events
        first = int(team.min(days.min()))
        span = int(team.max(days.max())) - first + 1
        who, when = users[users >= 0], days[users >= 0].astype(float)
        earliest, latest = np.full(named, np.inf), np.full(named, -np.inf)
        np.minimum.at(earliest, who, when)
        np.maximum.at(latest, who, when)
        sums, counts = (sharing.sum(np.bincount(who, each, named)) for each in (when, None))
        habits = np.column_stack([sharing.min(earliest), sums / counts, sharing.max(latest)])
        raw = cls(first, -(-span // BINS), habits, 1.0, spell)
        unit = float(
            np.sqrt(team.sum(np.sum(raw.distances(users, days) ** 2)) / team.sum(len(days)))
        )
        return msgspec.structs.replace(raw, unit=max(unit, 1.0))

    def periods(self, times: Floats) -> dict[str, Ints]:
        """They go on past the training log, where each starts empty."""
        days = days_of(times)
        bins = np.where(days == UNDATED, UNDATED, (days - self.first_day) // self.bin_days)
        return {"day": days, "bin": bins, "spell": _count(times, self.spell or DAY)}

    def distances(self, users: Ints, days: Ints) -> Floats:
        """`sign(t − t̄)·|t − t̄|^0.4`. A trend is never extended past its user's last day."""
        distances = np.zeros(len(users))
        known = np.flatnonzero((users >= 0) & (users < len(self.habits)))
        first, middle, last = self.habits[users[known]].T
        gaps = np.where(days[known] == UNDATED, last, np.clip(days[known], first, last)) - middle
        distances[known] = np.sign(gaps) * np.abs(gaps) ** POWER / self.unit
        return distances


def days_of(times: Floats) -> Ints:
    """Days since 1970 in UTC. A time of −∞ is `UNDATED`, which counts as after the log."""
    return _count(times, DAY)


def _count(times: Floats, length: float) -> Ints:
    return np.clip(np.floor(times / length), UNDATED, 2**31 - 1).astype(np.int64)
