"""What a scheme knows when it plans one interval."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from frontlist.errors import InputError
from frontlist.numerics.arrays import Floats

LONGEST = 1e6  # intervals; an endless life counts as this
SMALLEST, LARGEST = 1e-9, 1e18


class Upcoming(NamedTuple):
    """Items that start before the last live one ends."""

    alpha: Floats
    gamma: Floats
    first: Floats
    """The views of each one's first interval."""
    later: Floats


NOTHING_UPCOMING = Upcoming(*np.zeros((4, 0)))


class Interval(NamedTuple):
    """Each live item's rate is `Gamma(alpha, gamma)`: as if `alpha` clicks in `gamma` views."""

    alpha: Floats
    gamma: Floats
    later: Floats
    """The site's views from the end of this interval to the end of each item's life."""
    views: float
    discount: float
    gains: Floats
    """Exp3's sum, over past intervals, of each item's clicks per view."""
    upcoming: Upcoming = NOTHING_UPCOMING

    @property
    def rates(self) -> Floats:
        return self.alpha / self.gamma

    def take(self, items: np.ndarray) -> "Interval":
        alpha, gamma, later, views, discount, gains, upcoming = self
        return Interval(
            alpha[items], gamma[items], later[items], views, discount, gains[items], upcoming
        )


def views_until(traffic: Floats, intervals: Floats) -> Floats:
    """The views in so many intervals after the first. Past its end, `traffic` keeps its mean.

    >>> views_until(np.array([10.0, 20, 30]), np.array([0, 1, 2, 4]))
    array([ 0., 20., 50., 90.])
    """
    known = len(traffic) - 1
    inside = np.interp(intervals, np.arange(known + 1), traffic.cumsum() - traffic[0])
    return inside + np.clip(intervals - known, 0, LONGEST) * traffic.mean()


def upcoming_items(
    alpha: Floats, gamma: Floats, starts: Floats, ends: Floats, horizon: float, traffic: Floats
) -> Upcoming:
    """The items that live from interval `starts` to `ends`, cut off at interval `horizon`."""
    ends = np.minimum(ends, horizon)
    kept = starts <= ends
    before, first, last = (views_until(traffic, t[kept]) for t in (starts - 1, starts, ends))
    return Upcoming(alpha[kept], gamma[kept], first - before, last - first)


def checked(
    name: str, values: ArrayLike, count: int | None = None, most: float = LARGEST
) -> Floats:
    """A fresh vector of numbers from 0 to `most`. One number stands for `count` of them."""
    try:
        vector = np.array(values, float, ndmin=1)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be numbers: {error}") from error
    if vector.ndim > 1 or not len(vector) or (count and len(vector) not in (1, count)):
        wanted = f"one number, or one for each of {count} items" if count else "a list of numbers"
        raise InputError(f"{name} must be {wanted}, not of shape {vector.shape}")
    if not (good := (vector >= 0) & (vector <= most)).all():
        row = int(good.argmin())
        raise InputError(f"{name}, row {row + 1}: {vector[row]:g} is not from 0 to {most:g}")
    return vector.repeat(count) if count and len(vector) == 1 else vector


def checked_state(alpha: ArrayLike, gamma: ArrayLike) -> tuple[Floats, Floats]:
    """Clicks and views, both above 0. An item with neither counts as a certain click."""
    clicks = checked("alpha", alpha)
    views = checked("gamma", gamma, len(clicks))
    if (bad := clicks > views).any():
        row = int(bad.argmax())
        raise InputError(
            f"alpha, row {row + 1}: {clicks[row]:g} clicks is more than its {views[row]:g} views"
        )
    return np.maximum(clicks, SMALLEST), np.maximum(views, SMALLEST)


def winner(values: Floats) -> Floats:
    """All to the highest value, or to the first of several."""
    shares = np.zeros(len(values))
    shares[values.argmax()] = 1
    return shares


def softmax(values: Floats, temperature: float) -> Floats:
    if temperature == 0:
        return winner(values)
    weights = np.exp((values - values.max()) / temperature)
    return weights / weights.sum()
