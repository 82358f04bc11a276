"""Putting the events that a caller hands over in the order of their times."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from frontlist.data.events import Events
from frontlist.data.times import (
    FEWEST_FOR_STRAYS,
    FUTURE_SHARE,
    HOUR,
    YEAR_1990,
    capped,
    without_strays,
)


class Arrivals(NamedTuple):
    latest: float = -np.inf
    """The last time that was learned."""
    claimed: float = -np.inf
    """The last that the previous call gave."""
    ahead: int = 0
    """How many events in a row were ahead of the clock."""

    def admit(self, events: Events, now: float) -> tuple["Arrivals", Events]:
        """Oldest first, and with no stray time from the future.

        Events that keep coming from ahead of the clock are taken at their word, as a simulation.
        """
        if (given := events.numbers.get("time")) is None or not len(given):
            return self, events
        times = without_strays(given, now, events.source.name)
        # A clock that counts from 0 says nothing of the calendar.
        is_ahead, ahead = times > (now + HOUR if now > YEAR_1990 else np.inf), 0
        claimed = float(times.max())
        if count := int(is_ahead.sum()):
            if count >= FUTURE_SHARE * len(times):
                ahead = count + self.ahead * (self.claimed > now + HOUR)
            if ahead < FEWEST_FOR_STRAYS:
                credible = max(self.latest, times[~is_ahead].max(initial=-np.inf))
                times = capped(times, credible if credible > -np.inf else now, events.source.name)
        if times is not given:
            events = replace(events, numbers=events.numbers | {"time": times})
        if len(times) > 1 and (times[:-1] > times[1:]).any():
            events = events.take(events.in_time_order())
        return Arrivals(max(self.latest, float(times.max())), claimed, ahead), events
