"""Putting the events that a caller hands over in the order of their times."""

from dataclasses import replace

import numpy as np

from frontlist.data.events import Events
from frontlist.data.times import FEWEST_FOR_STRAYS, HOUR, capped, without_strays


def in_credible_order(events: Events, now: float, latest: float) -> Events:
    """Oldest first, and with no stray time from the future. `latest` is the last time learned.

    A whole table that is ahead of the clock is taken at its word, as a simulation.
    """
    if (times := events.numbers.get("time")) is None or not len(times):
        return events
    name, limit = events.source.name, max(now, latest) + HOUR
    times = without_strays(times, now, name)
    if (is_ahead := times > limit).any() and (
        len(times) < FEWEST_FOR_STRAYS or is_ahead.mean() < 0.1
    ):
        credible = max(latest, times[~is_ahead].max(initial=-np.inf))
        times = capped(times, credible if credible > -np.inf else now, name)
    if times is not events.numbers["time"]:
        events = replace(events, numbers=events.numbers | {"time": times})
    is_sorted = len(times) == 1 or (times[:-1] <= times[1:]).all()
    return events if is_sorted else events.take(events.in_time_order())
