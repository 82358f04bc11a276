"""Ordered levels: a probit with learned cut points."""

import math

import numpy as np
from scipy.special import ndtr, ndtri

from frontlist.numerics.arrays import Floats, Ints
from frontlist.numerics.jit import inlined, kernel
from frontlist.numerics.team import ALONE, Team
from frontlist.sampler.families import ALL_ONES
from frontlist.sampler.terms import Working
from frontlist.sampler.workers import RowRange

CUT_VARIANCE = 25.0
FAR = 1e3  # stands for the infinite outer cuts


class Ordinal:
    """`y = q` if `θ[q] < s + ε ≤ θ[q + 1]`, with `ε ~ N(0, 1)` and `θ ~ N(0, 5²)` in order.

    A weight `w` stands for `w` independent copies of the event. Their mean latent value is drawn as
    one of them, shrunk toward its expectation to the right variance.
    """

    changing = ("cuts",)
    noise_variance = 1.0

    def __init__(self, levels: Ints, weights: Floats = ALL_ONES, team: Team = ALONE) -> None:
        self.responses, self._weights, self.level = levels.astype(np.float32), weights, 0.0
        count = team.max(levels.max()) + 1
        counts = team.sum(np.bincount(levels, weights if len(weights) else None, count)) + 0.5
        self.cuts = 1.2 * ndtri(counts.cumsum()[:-1] / counts.sum())

    def information(self) -> Floats | float:
        return self._weights if len(self._weights) else 1.0

    def fill(self, part: RowRange, scores: Floats, own: Floats, pairs: Floats) -> float:
        levels, weights = self.responses[part.rows].astype(np.intp), self._weights[part.rows]
        edges = _edges(self.cuts)
        low, high = edges[levels] - scores, edges[levels + 1] - scores
        errors = draw_truncated(low, high, part.rng)
        if len(weights):
            means, _ = truncated_moments(low, high)
            pairs[:, 1] = np.sqrt(weights)
            errors = means + (errors - means) / np.maximum(pairs[:, 1], 1e-6)
        pairs[:, 0] = errors + own
        return 0.0

    def draw(self, statistic: float, rng: np.random.Generator) -> float:
        return 1.0

    def linearise(self, part: RowRange, scores: Floats, pairs: Floats) -> float:
        levels, weights = self.responses[part.rows].astype(np.intp), self._weights[part.rows]
        edges = _edges(self.cuts)
        _, variances = truncated_moments(edges[levels] - scores, edges[levels + 1] - scores)
        pairs[:, 1] = np.sqrt((1 - variances) * (weights if len(weights) else 1))
        return 1.0

    def draw_cuts(
        self, scores: Floats, working: Working, rng: np.random.Generator, forced: bool
    ) -> None:
        """A Metropolis step with the latent values integrated out, as they would pin the cuts.

        It proposes by one Newton step. `forced` takes the step whenever it keeps the order.
        """

        def expand(cuts: Floats) -> tuple[float, Floats, Floats]:
            def sum_part(part: RowRange) -> Floats:
                rows = part.rows
                return _expand(
                    self.responses[rows], self._weights[rows], scores[rows], _edges(cuts)
                )

            sums = working.total(sum_part)
            slope, diagonal, beside = sums[1:, 1:-1]
            curvature = np.diag(diagonal + 1 / CUT_VARIANCE) + np.diag(beside[:-1], -1)
            root = np.linalg.cholesky(curvature)  # which reads the lower triangle only
            step = np.linalg.solve(root @ root.T, slope - cuts / CUT_VARIANCE)
            return sums[0, 0] - cuts @ cuts / (2 * CUT_VARIANCE), cuts + step, root

        def log_proposal(point: Floats, mean: Floats, root: Floats) -> float:
            return float(np.log(root.diagonal()).sum() - ((root.T @ (point - mean)) ** 2).sum() / 2)

        value, mean, root = expand(self.cuts)
        proposal = mean + np.linalg.solve(root.T, rng.standard_normal(len(mean)))
        if (np.diff(proposal) < 1e-6).any() or np.abs(proposal).max() > 30:
            return
        if not forced:
            new_value, *back = expand(proposal)
            ratio = new_value - value + log_proposal(self.cuts, *back)
            if not -rng.standard_exponential() < ratio - log_proposal(proposal, mean, root):
                return
        self.cuts = proposal


def _edges(cuts: Floats) -> Floats:
    return np.concatenate([[-FAR], cuts, [FAR]])


def _in_lower_tail(low: Floats, high: Floats) -> tuple[Floats, Floats, Floats]:
    """A sign, and the interval mirrored by it to where `ndtr` is precise."""
    sign = np.where(low + high > 0, -1.0, 1.0)
    low, high = np.minimum(sign * low, sign * high), np.maximum(sign * low, sign * high)
    nearer = np.maximum(-30 - high, 0)
    return sign, low + nearer, high + nearer


def draw_truncated(low: Floats, high: Floats, rng: np.random.Generator) -> Floats:
    sign, low, high = _in_lower_tail(low, high)
    below, above = ndtr(low), ndtr(high)
    return sign * ndtri(above - (above - below) * rng.uniform(1e-15, 1, len(low)))


def truncated_moments(low: Floats, high: Floats) -> tuple[Floats, Floats]:
    """The mean and variance of a standard normal between two bounds."""
    sign, low, high = _in_lower_tail(low, high)
    mass = (ndtr(high) - ndtr(low)) * math.sqrt(2 * math.pi)
    at_low, at_high = np.exp(-(low**2) / 2) / mass, np.exp(-(high**2) / 2) / mass
    mean = at_low - at_high
    return sign * mean, np.clip(1 + low * at_low - high * at_high - mean**2, 0, 1)


def level_chances(cuts: Floats, means: Floats, variances: Floats) -> Floats:
    """A row of each level's probability for each uncertain score."""
    below = ndtr((cuts - means[:, None]) / np.sqrt(1 + variances)[:, None])
    return np.diff(below, prepend=0, append=1)


def stand_ins(cuts: Floats, mean: float, variance: float) -> tuple[Floats, Floats]:
    """For each level, the Gaussian response and weight that move `N(mean, variance)` as it does."""
    total = 1 + variance
    edges = (_edges(cuts) - mean) / math.sqrt(total)
    shift, left = truncated_moments(edges[:-1], edges[1:])
    curvature = np.maximum(1 - left, 1e-6) / total
    return mean + shift / math.sqrt(total) / curvature, curvature / (1 - variance * curvature)


@inlined
def _density(x: float) -> float:
    return math.exp(-x * x / 2) / math.sqrt(2 * math.pi) if abs(x) < 40 else 0.0


@kernel
def _expand(levels: Floats, weights: Floats, scores: Floats, edges: Floats) -> Floats:
    """Rows: the log-likelihood; then by edge its slope, its curvature, and that with the next."""
    sums = np.zeros((4, len(edges)))
    for n in range(len(levels)):
        level, weight = int(levels[n]), weights[n] if len(weights) else 1.0
        low, high = edges[level] - scores[n], edges[level + 1] - scores[n]
        side = math.sqrt(0.5) if low + high > 0 else -math.sqrt(0.5)
        mass = max(abs(math.erfc(side * low) - math.erfc(side * high)) / 2, 1e-300)
        at_low, at_high = _density(low) / mass, _density(high) / mass
        sums[0, 0] += weight * math.log(mass)
        sums[1, level] -= weight * at_low
        sums[1, level + 1] += weight * at_high
        sums[2, level] += weight * at_low * (at_low - low)
        sums[2, level + 1] += weight * at_high * (at_high + high)
        sums[3, level] -= weight * at_low * at_high
    return sums
