"""A forecast of visits by hour of the week (Agarwal and Chen 2016, 6.2)."""

import numpy as np
from numpy.typing import ArrayLike

from frontlist.errors import InputError
from frontlist.explore.interval import checked
from frontlist.numerics.arrays import Floats
from frontlist.numerics.jit import inlined, kernel

HOUR, DAY_HOURS, WEEK_HOURS = 3600.0, 24, 168
KEPT_HOURS = 8 * WEEK_HOURS
HALF_LIFE_HOURS, LEVEL_HALF_LIFE_HOURS = 2 * WEEK_HOURS, 24
PRIOR_WEIGHT = 0.25


class TrafficForecast:
    """Each hour of the week's mean, shrunk to its hour of the day, and scaled to recent days.

    It uses only whole hours: not the first one seen, nor the latest.

    >>> forecast = TrafficForecast()
    >>> forecast.learn(times=3600 * np.arange(48), visits=1200)
    >>> forecast.predict(start=3600 * 48, interval=300, intervals=2).round()
    array([100., 100.])
    """

    def __init__(self, default: float = 12_000.0) -> None:
        """`default` is the visits in an hour, until a whole one has been seen."""
        self._default, self._counts = default, dict[int, float]()
        self._latest, self._totals = -np.inf, float(default) * np.arange(WEEK_HOURS + 1)
        self._is_stale = False

    def learn(self, times: ArrayLike, visits: ArrayLike = 1) -> None:
        """Count visits at these times, in seconds since 1970 and in any order."""
        seconds = np.array(times, float, ndmin=1)
        if not (finite := np.isfinite(seconds)).all():
            raise InputError(f"times, row {finite.argmin() + 1}: it is not a time")
        if len(seconds):
            self.count(seconds, checked("visits", visits, len(seconds)))

    def count(self, times: Floats, visits: Floats) -> None:
        """`learn`, for arrays that need no checking."""
        hours = times // HOUR
        if len(hours) > 1:
            recent = hours >= hours.max() - KEPT_HOURS
            hours, places = np.unique(hours[recent], return_inverse=True)
            visits = np.bincount(places, visits[recent]).astype(float)
        for hour, count in zip(map(int, hours.tolist()), visits.tolist(), strict=True):
            self._counts[hour] = self._counts.get(hour, 0.0) + count
            self._is_stale |= hour != self._latest
            self._latest = max(self._latest, hour)
        if len(self._counts) > 2 * KEPT_HOURS:
            oldest = self._latest - KEPT_HOURS
            self._counts = {hour: n for hour, n in self._counts.items() if hour >= oldest}

    def predict(self, start: float, interval: float, intervals: int) -> Floats:
        """The visits in each of so many intervals of `interval` seconds."""
        return np.diff(self.visits_between(start, start + interval * np.arange(intervals + 1)))

    def visits_between(self, start: float, ends: Floats) -> Floats:
        """The visits from `start` to each of `ends`."""
        if self._is_stale:
            self._totals, self._is_stale = np.r_[0, self._estimate().cumsum()], False
        return _visits_between(self._totals, float(start), np.asarray(ends, float))

    def _estimate(self) -> Floats:
        seen = np.array(sorted(h for h in self._counts if h >= self._latest - KEPT_HOURS))
        # A silent hour counts as 0, but a silent day is a gap in the log.
        hours = np.arange(seen[0] + 1, seen[-1])
        after = seen.searchsorted(hours)
        hours = hours[(seen[after] == hours) | (seen[after] - seen[after - 1] < DAY_HOURS)]
        counts = np.array([self._counts.get(hour, 0.0) for hour in hours.tolist()])
        if not counts.any():
            return np.full(WEEK_HOURS, self._default)
        ages = hours[-1] - hours
        weights = np.exp2(-ages / HALF_LIFE_HOURS)
        profile = np.array([np.average(counts, weights=weights)])
        for period in DAY_HOURS, WEEK_HOURS:
            totals = np.bincount(hours % period, weights * counts, period)
            seen_weight = np.bincount(hours % period, weights, period)
            prior = PRIOR_WEIGHT * np.resize(profile, period)
            profile = (totals + prior) / (seen_weight + PRIOR_WEIGHT)
        recent = np.exp2(-ages / LEVEL_HALF_LIFE_HOURS)
        return profile * (recent @ counts) / (recent @ profile[hours % WEEK_HOURS])


@kernel
def _visits_between(totals: Floats, start: float, ends: Floats) -> Floats:
    """`totals` is the visits so far at each hour of a week that starts on Thursday, 00:00 UTC."""
    visits, origin = np.empty(len(ends)), start // (WEEK_HOURS * HOUR) * WEEK_HOURS
    before = _running_total(totals, start / HOUR - origin)
    for n, end in enumerate(ends):
        visits[n] = _running_total(totals, end / HOUR - origin) - before
    return visits


@inlined
def _running_total(totals: Floats, hours: float) -> float:
    weeks = np.floor(hours / WEEK_HOURS)
    hours -= weeks * WEEK_HOURS
    hour = max(min(int(hours), WEEK_HOURS - 1), 0)
    return weeks * totals[-1] + totals[hour] + (hours - hour) * (totals[hour + 1] - totals[hour])
