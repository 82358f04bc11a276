"""Sampling weights say which population a log stands for. Their size is no information.

A row of weight 10 is one observation that stands for ten, so models see weights in a unit that
leaves the log with the information that it really has.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from frontlist.data.dataset import Dataset
from frontlist.data.events import Events
from frontlist.numerics.arrays import Floats
from frontlist.numerics.team import ALONE, Team


class WeightSums(NamedTuple):
    """`Σw` and `Σw²`, over clicks and over non-clicks. Ratings all count as clicks."""

    clicks: float = 0.0
    click_squares: float = 0.0
    misses: float = 0.0
    miss_squares: float = 0.0

    @classmethod
    def of(cls, events: Events, are_clicks: bool, team: Team = ALONE) -> "WeightSums":
        weights, views = events.column("weight", 1), events.column("views", 1)
        clicks = events.responses if are_clicks else views
        sums = np.array([clicks, views - clicks]) @ np.array([weights, weights * weights]).T
        return cls(*team.sum(sums.ravel()).tolist())

    def units(self) -> tuple[float, float]:
        """For clicks and for non-clicks, the unit in which `Σw` is Kish's effective sample size."""
        of_clicks = self.clicks and self.click_squares / self.clicks
        of_misses = self.misses and self.miss_squares / self.misses
        return of_clicks or of_misses or 1.0, of_misses or of_clicks or 1.0

    def unit(self) -> float:
        """One unit for both, in which the likelihood's curvature is the variance of its slope."""
        of_clicks, of_misses = self.units()
        rate = self.clicks / (self.clicks + self.misses or 1)
        return of_clicks + max(of_misses - of_clicks, 0) * rate


def in_unit(events: Events, unit: float | Floats) -> Events:
    # Rounding removes the last digits' dependence on the scale that the weights came in.
    weights = (events.column("weight", 1) / unit).astype(np.float32).astype(np.float64)
    return replace(events, numbers=events.numbers | {"weight": weights})


def weighed(data: Dataset) -> Dataset:
    """For a fit. In a positive-only log a weight is a count, and stays as it is."""
    events, team = data.events, data.team
    if "weight" not in events.numbers or "response" not in events.numbers:
        return data
    if team.all(events.is_positive_only):
        return data
    sums = WeightSums.of(events, not team.any(events.not_clicks().any()), team)
    return replace(data, events=in_unit(events, sums.unit()))
