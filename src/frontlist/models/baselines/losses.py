"""Regularised maximum likelihood for any score that is linear in its coefficients (book, 2.3.2)."""

from collections.abc import Callable
from typing import Protocol

import numpy as np
from scipy import optimize
from scipy.special import expit, logit

from frontlist.numerics.arrays import Floats, Ints

Objective = Callable[[Floats], tuple[float, Floats]]


class Loss(Protocol):
    start: Floats
    """The loss's own parameters."""
    curvatures: Floats
    """Roughly, in each score. They only scale the search."""

    def __call__(self, scores: Floats, own: Floats) -> tuple[float, Floats, Floats]:
        """The negative log-likelihood, and its slopes in the scores and in the own parameters."""


class Squared(Loss):
    def __init__(self, responses: Floats, weights: Floats) -> None:
        self._responses, self.curvatures, self.start = responses, weights, np.zeros(0)

    def __call__(self, scores: Floats, own: Floats) -> tuple[float, Floats, Floats]:
        slopes = self.curvatures * (scores - self._responses)
        return float(slopes @ (scores - self._responses)) / 2, slopes, own


class Binomial(Loss):
    def __init__(self, rates: Floats, weights: Floats) -> None:
        self._rates, self._weights, self.start = rates, weights, np.zeros(0)
        rate = (rates @ weights + 0.5) / (weights.sum() + 1)
        self.curvatures = weights * max(rate * (1 - rate), 0.01)

    def __call__(self, scores: Floats, own: Floats) -> tuple[float, Floats, Floats]:
        # As `logaddexp`, but NumPy vectorises these.
        softplus = np.maximum(scores, 0) + np.log1p(np.exp(-np.abs(scores)))
        value = self._weights @ (softplus - self._rates * scores)
        return float(value), self._weights * (np.exp(scores - softplus) - self._rates), own


class CumulativeLogit(Loss):
    """`P(level > q) = σ(s − θ[q])`. Its parameters are the first cut, then the logs of the gaps."""

    def __init__(self, levels: Ints, weights: Floats) -> None:
        self._levels, self._weights, self.curvatures = levels, weights, weights / 3
        counts = np.bincount(levels, weights) + 0.5
        cuts = logit(counts.cumsum()[:-1] / counts.sum())
        self.start = np.append(cuts[0], np.log(np.diff(cuts)))

    @staticmethod
    def cuts(own: Floats) -> Floats:
        return np.append(own[0], np.exp(own[1:].clip(max=20))).cumsum()

    def __call__(self, scores: Floats, own: Floats) -> tuple[float, Floats, Floats]:
        levels, edges = self._levels, np.concatenate([[-np.inf], self.cuts(own), [np.inf]])
        reach, exceed = expit(scores - edges[levels]), expit(scores - edges[levels + 1])
        mass = np.maximum(reach - exceed, 1e-12)
        lower, upper = (self._weights * each * (1 - each) / mass for each in (reach, exceed))
        by_cut = np.bincount(levels, lower)[1:] - np.bincount(levels, upper)[:-1]
        by_own = by_cut[::-1].cumsum()[::-1] * np.append(1, np.diff(edges[1:-1]))
        return -float(self._weights @ np.log(mass)), upper - lower, by_own


def minimise(
    objective: Objective, start: Floats, curvatures: Floats, l1: Floats, l2: Floats
) -> Floats:
    """The minimum of `objective + Σ l1·|x| + Σ l2·x²/2`, by L-BFGS-B.

    With an L1 penalty, `x` is the difference of two non-negative parts, which makes it smooth.
    """
    steps, size = 1 / np.sqrt(curvatures + l2 + 1e-6), len(start)
    signs = np.array([[1.0], [-1.0]] if l1.any() else [[1.0]])

    def penalised(point: Floats) -> tuple[float, Floats]:
        parts = point.reshape(-1, size) * steps
        x = (signs * parts).sum(axis=0)
        value, slopes = objective(x)
        value += float(l2 @ x**2 / 2 + (parts @ l1).sum())
        return value, ((signs * (slopes + l2 * x) + l1) * steps).ravel()

    first = np.maximum(signs * start, 0) if l1.any() else start
    found = optimize.minimize(
        penalised, (first / steps).ravel(), jac=True, method="L-BFGS-B",
        bounds=optimize.Bounds(0) if l1.any() else None, options={"maxiter": 300, "ftol": 1e-8},
    )  # fmt: skip
    return (signs * found.x.reshape(-1, size) * steps).sum(axis=0)
