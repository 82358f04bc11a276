"""Sampling weights say which population a log stands for. Their size is no information.

A row of weight 10 is one observation that stands for ten, so models see weights in a unit that
leaves the log with the information that it really has.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from frontlist.data.dataset import Dataset
from frontlist.data.events import Events
from frontlist.numerics.team import ALONE, Team

# In units. A factor model bends to fit a heavier row, which weights of 1/p always have.
HEAVIEST = 2.0
HALF_LIFE_ROWS = 10_000
KEPT_SHARE, LEAST_THINNING = "share of non-clicks kept", 1.5
LATE = 1 / 8  # of a half-life


class WeightSums(NamedTuple):
    """`Σw` and `Σw²`, over clicks and over non-clicks. Ratings all count as clicks."""

    clicks: float = 0.0
    click_squares: float = 0.0
    misses: float = 0.0
    miss_squares: float = 0.0

    @classmethod
    def of(cls, events: Events, are_clicks: bool, team: Team = ALONE) -> "WeightSums":
        weights, views = events.numbers.get("weight"), events.numbers.get("views")
        if weights is None and len(events) == 1 and views is None:  # as most calls online are
            click = float(events.responses[0]) if are_clicks else 1.0
            return cls(click, click, 1 - click, 1 - click)
        weights, views = events.column("weight", 1), events.column("views", 1)
        clicks = events.responses if are_clicks else views
        hits, misses = weights * clicks, weights * (views - clicks)
        sums = [hits.sum(), (weights * hits).sum(), misses.sum(), (weights * misses).sum()]
        return cls(*team.sum(np.array(sums)).tolist())

    def followed_by(self, later: "WeightSums", rows: int) -> "WeightSums":
        """For a stream, whose way of sampling may change."""
        kept = 0.5 ** (rows / HALF_LIFE_ROWS)
        return WeightSums(*[kept * old + new for old, new in zip(self, later, strict=True)])

    def units(self) -> tuple[float, float]:
        """For clicks and for non-clicks, the unit in which `Σw` is Kish's effective sample size."""
        of_clicks = self.clicks and self.click_squares / self.clicks
        of_misses = self.misses and self.miss_squares / self.misses
        return of_clicks or of_misses or 1.0, of_misses or of_clicks or 1.0

    def applied(self, events: Events, corrects_odds: bool = False) -> Events:
        """With one unit for all rows, in which the log-likelihood's curvature is the variance of
        its slope: `u₁(1 − p) + u₀p`, for the click rate `p`. For a model that `corrects_odds`,
        clicks and non-clicks each have their own."""
        of_clicks, of_misses = self.units()
        if of_clicks == of_misses == 1 and "weight" not in events.numbers:
            return events
        rate = self.clicks / (self.clicks + self.misses or 1)
        unit: Any = of_clicks + max(of_misses - of_clicks, 0) * rate
        weights, numbers = events.column("weight", 1), dict(events.numbers)
        if "views" not in events.numbers:  # A row of counts is no single observation.
            units = np.where(events.responses == 0, of_misses, of_clicks)
            weights = np.minimum(weights, HEAVIEST * np.maximum(units, unit))
            if corrects_odds and of_misses > LEAST_THINNING * of_clicks:
                share = float(np.float32(of_clicks / of_misses))
                unit, numbers[KEPT_SHARE] = units, np.full(len(events), share)
        # Rounding removes the last digits' dependence on the scale that the weights came in.
        weights = (weights / unit).astype(np.float32).astype(np.float64)
        return replace(events, numbers=numbers | {"weight": weights})


def weighed(data: Dataset) -> Dataset:
    """For a fit. In a positive-only log a weight is a count, and stays as it is."""
    events, team = data.events, data.team
    if "weight" not in events.numbers or "response" not in events.numbers:
        return data
    if team.all(events.is_positive_only):
        return data
    are_clicks = not team.any(events.not_clicks().any())
    for _ in range(2):  # Trimming the heaviest rows leaves a larger effective sample.
        events = WeightSums.of(events, are_clicks, team).applied(events)
    return replace(data, events=events)


class Stream(NamedTuple):
    """What a learner keeps of the events so far, to weigh the next ones."""

    sums: WeightSums = WeightSums()
    latest: float = -np.inf

    def weigh(
        self, events: Events, are_clicks: bool, corrects_odds: bool, half_life: float
    ) -> tuple["Stream", Events]:
        """An event that comes late has also faded, as it would have had it come in time."""
        sums = self.sums.followed_by(WeightSums.of(events, are_clicks), len(events))
        events, latest = sums.applied(events, corrects_odds), self.latest
        if (times := events.numbers.get("time")) is not None and len(times):
            clock = np.maximum(np.maximum.accumulate(times), latest)
            if (is_late := clock - times > LATE * half_life).any():
                kept = np.where(is_late, np.exp2((times - clock) / half_life), 1)
                weights = events.column("weight", 1) * np.where(kept < 1e-9, 0, kept)
                events = replace(events, numbers=events.numbers | {"weight": weights})
            latest = float(clock[-1])
        return Stream(sums, latest), events
