"""Response families. Each reaches the terms as a working response and a weight."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from frontlist.numerics.arrays import Floats
from frontlist.sampler.polya_gamma import draw_polya_gamma
from frontlist.sampler.workers import Part
from frontlist.sampler.working import Working

Scores = Callable[[slice], Floats]
"""The current score of a range of events."""


class Family(Protocol):
    responses: Floats
    level: float
    """The score that suits the average event."""
    noise_variance: float

    def information(self) -> Floats | float:
        """Roughly how much each event says about its score, to tell which entities are thin."""

    def draw(self, scores: Scores, working: Working, rng: np.random.Generator) -> None:
        """Draw the family's own unknowns and fill `working`."""

    def linearise(self, scores: Scores, working: Working) -> None:
        """Fill `working` from the likelihood's own slope and curvature."""


class Gaussian:
    """`y ~ N(s, σ²)`, with `1/σ² ~ Gamma(1, 1)`. Responses should be standardised."""

    def __init__(self, responses: Floats, weights: Floats | None = None) -> None:
        self.responses = responses
        self.level = 0.0
        self.noise_variance = 1.0
        self._root_weights = None if weights is None else np.sqrt(weights)
        self._count = len(responses) if weights is None else float(weights.sum(dtype=np.float64))

    def information(self) -> Floats | float:
        return 1.0 if self._root_weights is None else self._root_weights**2

    def draw(self, scores: Scores, working: Working, rng: np.random.Generator) -> None:
        squared_error = self._fill(scores, working)
        working.precision = rng.gamma(1 + self._count / 2) / (1 + squared_error / 2)
        self.noise_variance = 1 / working.precision

    def linearise(self, scores: Scores, working: Working) -> None:
        self._fill(scores, working)
        working.precision = 1 / self.noise_variance

    def _fill(self, scores: Scores, working: Working) -> float:
        def fill(part: Part) -> float:
            errors = self.responses[part.rows] - scores(part.rows)
            working.residuals[part.rows] = errors
            if self._root_weights is not None:
                working.root_weights[part.rows] = self._root_weights[part.rows]
                errors *= self._root_weights[part.rows]
            return float(np.dot(errors, errors))

        return sum(working.workers.map(fill, working.parts))


class Logistic:
    """`clicks ~ Binomial(views, σ(s))`. A row's weight multiplies both counts."""

    noise_variance = 0.0

    def __init__(self, clicks: Floats, views: Floats | None = None) -> None:
        self.responses = clicks
        self._views = views
        seen = len(clicks) if views is None else views.sum(dtype=np.float64)
        self._rate = float((clicks.sum(dtype=np.float64) + 0.5) / (seen + 1))
        self.level = float(np.log(self._rate / (1 - self._rate)))

    def information(self) -> Floats | float:
        return self._rate * (1 - self._rate) * self._views_of(slice(None))

    def draw(self, scores: Scores, working: Working, rng: np.random.Generator) -> None:
        def fill(part: Part) -> None:
            rows, score = part.rows, scores(part.rows)
            views = None if self._views is None else self._views[rows]
            weights = draw_polya_gamma(views, score, part.rng)
            excess = self.responses[rows] - self._views_of(rows) / 2
            working.residuals[rows] = excess / weights - score
            working.root_weights[rows] = np.sqrt(weights)

        working.workers.map(fill, working.parts)

    def linearise(self, scores: Scores, working: Working) -> None:
        def fill(part: Part) -> None:
            _, slopes, curvatures = self.expand(part.rows, scores(part.rows))
            curvatures += 1e-12
            working.residuals[part.rows] = slopes / curvatures
            working.root_weights[part.rows] = np.sqrt(curvatures)

        working.workers.map(fill, working.parts)

    def expand(self, rows: slice, scores: Floats) -> tuple[float, Floats, Floats]:
        """The log-likelihood of some events, and each one's slope and curvature in its score."""
        clicks, views = self.responses[rows], self._views_of(rows)
        # Single precision rounds 1 + odds too coarsely for a row of many views.
        scores = np.clip(scores, -60, 60, dtype=np.float32 if self._views is None else np.float64)
        odds = np.exp(scores)
        miss = 1 / (1 + odds)
        expected = views * odds * miss
        log_likelihood = (clicks * scores + views * np.log(miss)).sum(dtype=np.float64)
        return float(log_likelihood), clicks - expected, expected * miss

    def _views_of(self, rows: slice) -> Floats | float:
        return 1.0 if self._views is None else self._views[rows]
