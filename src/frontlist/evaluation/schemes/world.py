"""The ground truth that schemes are run against (Agarwal and Chen 2016, 4.3 and 6.5)."""

import math
from dataclasses import dataclass, fields, replace

import numpy as np

from frontlist.errors import InputError
from frontlist.numerics.arrays import Floats, Ints

MOST_RATES = 30_000_000


@dataclass(frozen=True)
class World:
    """Item `i` lives in the intervals from `starts[i]` to `ends[i]`, both included."""

    starts: Ints
    ends: Ints
    rates: Floats
    """For each segment, every item's true rate in each interval of its life, item after item."""
    traffic: Floats
    """Each interval's views, which the segments share equally."""
    prior: tuple[float, float]
    """The clicks and views that a new item starts with."""
    delay: int = 0
    """The intervals that pass before an interval's clicks are known."""
    discount: float = 1.0
    """The share of its counts that a scheme keeps from one interval to the next."""
    span: tuple[int, int] | None = None
    """The first interval that is run and the one after the last. By default, all of them."""

    def period(self, first: int, end: int) -> "World":
        return replace(self, span=(first, end))


def require_size(rates: float) -> None:
    if rates > MOST_RATES:
        raise InputError(
            f"the simulation needs {rates:,.0f} true rates, and the limit is {MOST_RATES:,}. "
            "Use fewer items, segments or intervals"
        )


def ages_of(lives: Ints) -> Ints:
    """
    >>> ages_of(np.array([2, 3]))
    array([0, 1, 0, 1, 2])
    """
    return np.arange(lives.sum()) - (lives.cumsum() - lives).repeat(lives)


@dataclass(frozen=True)
class Scenario:
    """A pool in which each item that ends is replaced. The defaults are those of the book.

    Args:
        pool: The live items.
        views: The views in an interval.
        lifetime: The mean of an item's Poisson lifetime, in intervals.
        rate, shape: The mean and the shape of the Gamma distribution of items' rates.
        drift: The sd of the step that an item's log rate takes in each interval.
        delay: The intervals that pass before an interval's clicks are known.
        segments: Equal groups of users, each with a plan of its own.
        taste: The sd of a segment's multiplier of an item's rate.
    """

    pool: int = 20
    views: float = 1000.0
    lifetime: float = 20.0
    intervals: int = 1000
    rate: float = 0.04
    shape: float = 4.0
    drift: float = 0.0
    delay: int = 0
    segments: int = 1
    taste: float = 0.3

    def __post_init__(self) -> None:
        highest = {"rate": 1, "drift": 1, "taste": 10, "views": 1e12}
        for setting in fields(self):
            name, value = setting.name, getattr(self, setting.name)
            may_be_zero, most = name in ("drift", "delay"), highest.get(name, 1e7)
            if not (0 < value <= most or (may_be_zero and value == 0)):
                least = "at least 0" if may_be_zero else "above 0"
                raise InputError(f"{name} must be {least} and at most {most:g}, not {value}")
        require_size(self.pool * self.segments * (self.intervals + self.lifetime))

    def world(self, rng: np.random.Generator) -> World:
        # Each place in the pool holds one item after another, and starts part of the way into one.
        mean_life = max(self.lifetime, 1)
        turns = self.intervals / mean_life
        lives = rng.poisson(self.lifetime, (self.pool, int(turns + 6 * math.sqrt(turns)) + 3))
        lives = np.maximum(lives, 1)
        lives[:, 0] = rng.integers(1, lives[:, 0] + 1)
        ends = lives.cumsum(axis=1) - 1
        starts = ends - lives + 1
        order = np.argsort(starts, axis=None, kind="stable")[: (starts < self.intervals).sum()]
        starts, ends = starts.ravel()[order], ends.ravel()[order]
        lives = ends - starts + 1

        means, shape = rng.gamma(self.shape, self.rate / self.shape, (1, len(lives))), self.shape
        if self.segments > 1:
            means = means * rng.gamma(self.taste**-2, self.taste**2, (self.segments, len(lives)))
            shape = 1 / ((1 + 1 / shape) * (1 + self.taste**2) - 1)
        rates = means.repeat(lives, axis=1)
        if self.drift:
            walk = rng.normal(-(self.drift**2) / 2, self.drift, lives.sum()).cumsum()
            rates *= np.exp(walk - walk[lives.cumsum() - lives].repeat(lives))
        traffic, prior = np.full(self.intervals, float(self.views)), (shape, shape / self.rate)
        return World(starts, ends, np.clip(rates, 1e-12, 1), traffic, prior, self.delay)
