"""Variational EM for clicks (Jaakkola and Jordan 2000; Agarwal and Chen 2016, section 8.2.3)."""

import numpy as np

from frontlist.numerics.arrays import Floats
from frontlist.sampler.em import E_STEP_SWEEPS
from frontlist.sampler.families import Logistic
from frontlist.sampler.workers import Part


class Variational:
    """A Gaussian lower bound on the logistic likelihood, which touches it at `s = ±ξ`.

    A view has the weight `w = tanh(ξ/2)/(2ξ)` and the response `(click − ½)/w`. Each event's `ξ`
    is held for an E-step, and then set to the root of the mean of `s²` over it.

    It is no `Logistic`, as the chain's moves on the exact likelihood are not part of this method.
    """

    changing = ("_squares", "_targets", "_roots", "_sweeps")
    noise_variance = 0.0

    def __init__(self, exact: Logistic) -> None:
        self.responses, self.level = exact.responses, exact.level
        self.information, self.linearise = exact.information, exact.linearise
        self.bias_variance = exact.bias_variance
        self._views = exact.weights if len(exact.weights) else np.ones_like(exact.responses)
        self._excess = (self.responses - self._views / 2) / np.maximum(self._views, 1e-30)
        self._squares, self._targets, self._roots = np.zeros((3, len(self._views)), np.float32)
        self._sweeps = 0

    def fill(self, part: Part, scores: Floats, own: Floats, pairs: Floats) -> float:
        rows = part.rows
        self._squares[rows] += scores**2
        if self._sweeps % E_STEP_SWEEPS == 0:
            touch = np.sqrt(self._squares[rows] / (E_STEP_SWEEPS if self._sweeps else 1) + 1e-12)
            weights = np.tanh(touch / 2) / (2 * touch)
            self._targets[rows] = self._excess[rows] / weights
            self._roots[rows], self._squares[rows] = np.sqrt(self._views[rows] * weights), 0
        pairs[:, 0], pairs[:, 1] = self._targets[rows] - scores + own, self._roots[rows]
        return 0.0

    def draw(self, statistic: float, rng: np.random.Generator) -> float:
        self._sweeps += 1
        return 1.0
