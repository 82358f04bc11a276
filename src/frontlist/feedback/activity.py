"""What was measured lately, for each story and for each module and bucket."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from frontlist.data.ids import NOBODY
from frontlist.feedback.events import TrainingEvent
from frontlist.numerics.arrays import Floats, Ints, grown
from frontlist.online.gaussian import HOUR

HOURS, MOST_STORIES = 24, 100_000
SHOWN, CLICKED, READ = range(3)
STEPS = {60: 120, 900: 96, 14_400: 84}
"""For each length of step in seconds, how many are kept: 2 hours, a day and 14 days."""
MOST_SERIES = 100


class Recent(NamedTuple):
    """A view of `StoryCounts` that another thread can read."""

    names: list[str]
    counts: Floats
    site: Floats
    """The sums over all stories, in the order of `hourly`."""
    ages: Ints
    """For each column of hours, how long ago it was."""

    def totals(self, hours: int = HOURS) -> Floats:
        is_within = (self.ages >= 0) & (self.ages < hours)
        weights = np.kron(is_within[:, None], np.eye(3)).astype(np.float32)
        return self.counts[: len(self.names)].reshape(-1, 3 * HOURS) @ weights

    def hourly(self, row: int) -> Floats:
        return _in_order(self.counts[row] if row != NOBODY else np.zeros((HOURS, 3)), self.ages)


def _in_order(hours: Floats, ages: Ints) -> Floats:
    """Oldest first, and the hour in progress last."""
    return (np.arange(HOURS - 1, -1, -1)[:, None] == ages).astype(float) @ hours


class StoryCounts:
    """`SHOWN`, `CLICKED` and `READ` in each of the last 24 hours, for stories that have any."""

    def __init__(self) -> None:
        self._rows: dict[str, int] = {}
        self._counts = np.zeros((0, HOURS, 3), np.float32)
        self._hours, self._site = np.full(HOURS, -HOURS), np.zeros((HOURS, 3))

    def note(self, examples: Sequence[TrainingEvent], time: float) -> None:
        hour = int(time // HOUR)
        if self._hours[hour % HOURS] != hour:
            self._turn_to(hour)
        rows, places, added = self._rows, [], []
        for event in (each.event for each in examples):
            if event.item in rows or len(rows) < MOST_STORIES:
                places.append(rows.setdefault(event.item, len(rows)))
                views = 1 if event.views is None else event.views
                added.append((0, 0, 1) if event.is_bare else (views, event.response, 0))
        if places:
            self._counts = grown(self._counts, len(rows))
            np.add.at(self._counts[:, hour % HOURS], places, np.array(added, np.float32))
            self._site[hour % HOURS] += np.sum(added, axis=0)

    def recent(self, now: float) -> Recent:
        return Recent(list(self._rows), self._counts, self.site(now), self._ages(now))

    def site(self, now: float) -> Floats:
        return _in_order(self._site, self._ages(now))

    def _ages(self, now: float) -> Ints:
        return int(now // HOUR) - self._hours

    def _turn_to(self, hour: int) -> None:
        self._hours[hour % HOURS] = hour
        self._counts[:, hour % HOURS] = self._site[hour % HOURS] = 0
        self._counts[:, self._hours <= hour - HOURS] = 0
        kept, names = np.flatnonzero(self._counts.any(axis=(1, 2))), list(self._rows)
        if len(kept) < len(names):
            self._rows = {names[old]: new for new, old in enumerate(kept.tolist())}
            self._counts = self._counts[kept]


class ListCounts:
    """Lists and their clicks, in steps of time."""

    def __init__(self) -> None:
        self._steps: dict[int, dict[int, dict[str, list[int]]]] = {step: {} for step in STEPS}

    def note(self, column: int, module: str | None, bucket: str, time: float) -> None:
        key = f"{len(bucket)}:{bucket}{module or ''}"
        for step, slots in self._steps.items():
            if (series := slots.get(slot := int(time // step))) is None:
                for old in [each for each in slots if abs(each - slot) >= STEPS[step]]:
                    del slots[old]
                series = slots[slot] = {}
            if key in series or len(series) < MOST_SERIES:
                series.setdefault(key, [0, 0])[column] += 1

    def rows(self, step: int, now: float) -> Iterable[tuple[float, str | None, str, int, int]]:
        """`(time, module, bucket, lists, clicks)`, for the steps that lead up to `now`."""
        for slot, series in sorted(self._steps[step].items()):
            for key, (lists, clicks) in series.items() if slot > now // step - STEPS[step] else ():
                length, _, names = key.partition(":")
                yield slot * step, names[int(length) :] or None, names[: int(length)], lists, clicks
