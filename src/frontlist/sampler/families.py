"""Response families. Each reaches the terms as a working response and a weight."""

import math
from typing import Protocol

import numpy as np

from frontlist.numerics.arrays import Floats, Ints
from frontlist.numerics.jit import inlined, kernel
from frontlist.numerics.team import ALONE, UNDIVIDED, Partitioning, Team
from frontlist.sampler.workers import RowRange

# PG(b, s) = Σ_k Gamma(b)/(rate_k + s²/2), with rate_k = 2π²(k − ½)².
FIRST_RATE, SECOND_RATE = np.pi**2 / 2, 9 * np.pi**2 / 2

_STEP, _LIMIT = 1 / 16, 64
NOISE_RATE = 0.1  # A rate of 1 would overstate a small noise, and so every interval.
ALL_ONES = np.empty(0, np.float32)
"""Stands for a column of weights or views that the log does not have."""


def _tabulate_tail() -> Floats:
    """The shape and scale of the Gamma with the mean and variance of the terms after the second."""
    tilt = np.maximum(np.arange(0, _LIMIT + 2 * _STEP, _STEP), 1e-2)
    tanh = np.tanh(tilt / 2)
    head = 1 / (np.array([[FIRST_RATE], [SECOND_RATE]]) + tilt**2 / 2)
    mean = tanh / (2 * tilt) - head.sum(axis=0)
    variance = (2 * tanh - tilt * (1 - tanh**2)) / (4 * tilt**3) - (head**2).sum(axis=0)
    return np.column_stack([mean**2 / variance, variance / mean])


_TAIL = _tabulate_tail()


@inlined
def draw_polya_gamma(trials: float, score: float, rng: np.random.Generator) -> float:
    """`PG(trials, score)` for any real `trials ≥ 0`.

    The first two terms of the series are drawn, and one Gamma stands in for the rest. The mean
    and variance are exact, the skewness is within 1% for `|s| ≤ 8`, and a row of a million views
    costs the same as a row of one.
    """
    place = abs(score) / _STEP if abs(score) < _LIMIT else _LIMIT / _STEP
    row = int(place)
    shape = _TAIL[row, 0] + (place - row) * (_TAIL[row + 1, 0] - _TAIL[row, 0])
    scale = _TAIL[row, 1] + (place - row) * (_TAIL[row + 1, 1] - _TAIL[row, 1])
    if trials == 1:
        first, second = rng.standard_exponential(), rng.standard_exponential()
    else:
        first, second = rng.standard_gamma(trials), rng.standard_gamma(trials)
    tilt = score * score / 2
    head = first / (FIRST_RATE + tilt) + second / (SECOND_RATE + tilt)
    # Few trials make a tiny shape, whose draws underflow.
    return max(head + scale * rng.standard_gamma(shape * trials), 1e-12)


class Family(Protocol):
    responses: Floats
    level: float
    """The score that suits the average event."""
    noise_variance: float

    def information(self) -> Floats | float:
        """Roughly how much each event says about its score, to tell which entities are thin."""

    def fill(self, part: RowRange, scores: Floats, own: Floats, pairs: Floats) -> float:
        """Write a part's targets `z − scores + own` and root weights; return `draw`'s statistic."""

    def draw(self, statistic: float, rng: np.random.Generator) -> float:
        """Draw the family's own parameters, and return the factor on every weight."""

    def linearise(self, part: RowRange, scores: Floats, pairs: Floats) -> float:
        """Write root weights from the likelihood's own curvature; return the factor on them."""


class Gaussian:
    """`y ~ N(s, σ²)`, with `1/σ² ~ Gamma(1, rate 0.1)`. Responses should be standardised."""

    changing = ("noise_variance",)

    def __init__(self, responses: Floats, weights: Floats = ALL_ONES, team: Team = ALONE) -> None:
        self.responses, self._weights = responses, weights
        self.level, self.noise_variance = 0.0, 1.0
        self._count = _total(weights, len(responses), team)

    @property
    def weights(self) -> Floats:
        return self._weights

    def information(self) -> Floats | float:
        return self._weights if len(self._weights) else 1.0

    def fill(self, part: RowRange, scores: Floats, own: Floats, pairs: Floats) -> float:
        return _fill_errors(self.responses[part.rows], self._weights[part.rows], scores, own, pairs)

    def draw(self, statistic: float, rng: np.random.Generator) -> float:
        self.noise_variance = (NOISE_RATE + statistic / 2) / rng.gamma(1 + self._count / 2)
        return 1 / self.noise_variance

    def linearise(self, part: RowRange, scores: Floats, pairs: Floats) -> float:
        self.fill(part, scores, scores, pairs)
        return 1 / self.noise_variance


class Logistic:
    """`clicks ~ Binomial(views, σ(s))`. A row's weight multiplies both counts."""

    changing = ("level",)
    noise_variance = 0.0

    def __init__(self, clicks: Floats, views: Floats = ALL_ONES, team: Team = ALONE) -> None:
        self.responses, self._views = clicks, views
        self.rate = (_total(clicks, 0, team) + 0.5) / (_total(views, len(clicks), team) + 1)
        self.level = math.log(self.rate / (1 - self.rate))

    @property
    def weights(self) -> Floats:
        """The views."""
        return self._views

    def information(self) -> Floats | float:
        return self.rate * (1 - self.rate) * (self._views if len(self._views) else 1.0)

    def bias_variance(self, entities: Ints, spread: Partitioning = UNDIVIDED) -> float:
        """A moment estimate from how entities' clicks cluster, which the chain is slow to find."""
        count = spread.events.max(entities.max()) + 1
        hits, views = (
            spread.events.sum(np.bincount(entities, each if len(each) else None, count))
            for each in (self.responses, self._views)
        )
        rate, expected = self.rate, self.rate * views
        excess = ((hits - expected) ** 2 - expected * (1 - rate)).sum()
        pairs = (views * np.maximum(views - 1, 0)).sum() * (rate * (1 - rate)) ** 2
        excess, pairs = spread.rows.sum(np.array([excess, pairs]))
        return math.log1p(max(excess, 0) / (pairs + 1))

    def fill(self, part: RowRange, scores: Floats, own: Floats, pairs: Floats) -> float:
        _fill_augmented(
            self.responses[part.rows], self._views[part.rows], scores, own, pairs, part.rng
        )
        return 0.0

    def draw(self, statistic: float, rng: np.random.Generator) -> float:
        return 1.0

    def linearise(self, part: RowRange, scores: Floats, pairs: Floats) -> float:
        _fill_curvature(self._views[part.rows], scores, pairs)
        return 1.0

    def hurry(self, part: RowRange, scores: Floats, own: Floats, pairs: Floats) -> float:
        """A stand-in for `fill` that is not exact, but takes steps of the likelihood's own size.

        The weight `|y − p|/2` has the curvature as its mean, and unlike it cannot overshoot.
        """
        _fill_damped(self.responses[part.rows], self._views[part.rows], scores, own, pairs)
        return 0.0

    def expand(self, rows: slice, scores: Floats, columns: Floats, steps: Floats) -> Floats:
        """The log-likelihood at `scores + steps'·columns`, to second order in `steps`.

        Returns the curvature matrix with one more row: the slopes, and then the value.
        """
        return _expand(self.responses[rows], self._views[rows], scores, columns, steps)


def _total(column: Floats, rows: int, team: Team) -> float:
    return team.sum(float(column.sum(dtype=np.float64)) if len(column) else rows)


@inlined
def _or_one(column: Floats, n: int) -> float:
    return column[n] if len(column) else 1.0


@inlined
def _chance(score: float) -> tuple[float, float]:
    """`σ(s)` and `1 − σ(s)`, each without cancellation."""
    odds = math.exp(min(max(score, -60.0), 60.0))
    miss = 1 / (1 + odds)
    return odds * miss, miss


@kernel
def _fill_errors(
    responses: Floats, weights: Floats, scores: Floats, own: Floats, pairs: Floats
) -> float:
    squared_error = 0.0
    for n in range(len(responses)):
        error = responses[n] - scores[n]
        pairs[n, 0] = error + own[n]
        if len(weights):
            pairs[n, 1] = math.sqrt(weights[n])
        squared_error += _or_one(weights, n) * error * error
    return squared_error


@kernel
def _fill_augmented(
    clicks: Floats,
    views: Floats,
    scores: Floats,
    own: Floats,
    pairs: Floats,
    rng: np.random.Generator,
) -> None:
    for n in range(len(clicks)):
        trials = _or_one(views, n)
        weight = draw_polya_gamma(trials, scores[n], rng)
        pairs[n, 0] = (clicks[n] - trials / 2) / weight - scores[n] + own[n]
        pairs[n, 1] = math.sqrt(weight)


@kernel
def _fill_damped(clicks: Floats, views: Floats, scores: Floats, own: Floats, pairs: Floats) -> None:
    for n in range(len(clicks)):
        hit, miss = _chance(scores[n])
        up, down = clicks[n] * miss, (_or_one(views, n) - clicks[n]) * hit
        weight = (up + down) / 2 + 1e-12
        pairs[n, 0], pairs[n, 1] = (up - down) / weight + own[n], math.sqrt(weight)


@kernel
def _fill_curvature(views: Floats, scores: Floats, pairs: Floats) -> None:
    for n in range(len(scores)):
        hit, miss = _chance(scores[n])
        pairs[n, 1] = math.sqrt(_or_one(views, n) * hit * miss)


@kernel
def _expand(
    clicks: Floats, views: Floats, scores: Floats, columns: Floats, steps: Floats
) -> Floats:
    size, count = columns.shape
    sums = np.zeros((size + 1, size + 1))
    slopes, curvatures = np.empty(count), np.empty(count)
    for n in range(count):
        score = np.float64(scores[n])
        for a in range(size):
            score += steps[a] * columns[a, n]
        hit, miss = _chance(score)
        trials = _or_one(views, n)
        sums[size, size] += clicks[n] * min(score, 60.0) + trials * math.log(miss)
        slopes[n], curvatures[n] = clicks[n] - trials * hit, trials * hit * miss
    for a in range(size):
        total = 0.0
        for n in range(count):
            total += columns[a, n] * slopes[n]
        sums[size, a] = total
        for b in range(a + 1):
            total = 0.0
            for n in range(count):
                total += columns[a, n] * columns[b, n] * curvatures[n]
            sums[a, b] = sums[b, a] = total
    return sums
