"""The extra move that rare clicks need.

Pólya-Gamma weights overstate what a non-click says, some twentyfold at a 0.5% rate, so the plain
chain barely moves the overall level or the prior variances. This Metropolis step uses the exact
likelihood instead. It shifts the level by `δ` and multiplies each piece of the score, with its
prior, by `e^t`, proposing `(δ, t)` by one Newton step. The pieces form a group, so with the
Jacobian in the target the move keeps the posterior (Liu and Sabatti 2000).
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from frontlist.numerics.arrays import Floats
from frontlist.sampler.families import Logistic, Scores
from frontlist.sampler.terms import Term
from frontlist.sampler.workers import Part
from frontlist.sampler.working import Working

LARGEST_FORCED_STEP = 0.3


@dataclass(frozen=True)
class _Newton:
    """The log target at a point, and the Gaussian proposal from there."""

    log_target: float
    mean: Floats
    root: Floats

    def log_proposal(self, point: Floats) -> float:
        whitened = self.root.T @ (point - self.mean)
        return float(np.log(self.root.diagonal()).sum() - whitened @ whitened / 2)


def stretch_move(
    family: Logistic,
    terms: Sequence[Term],
    scores: Scores,
    working: Working,
    rng: np.random.Generator,
    forced: bool,
) -> None:
    """`forced` skips the acceptance test, for early sweeps that are far from the posterior."""
    stretches = [stretch for term in terms for stretch in term.stretches()]
    slopes, curves = np.array([(0.0, 0.0)] + [stretch.cost for stretch in stretches]).T

    def expand(point: Floats) -> _Newton:
        scales = np.exp(np.append(0, point[1:]))
        change = np.append(point[0], scales[1:] - 1).astype(np.float32)

        def sum_part(part: Part) -> tuple[float, Floats, Floats]:
            score = scores(part.rows)
            pieces = [piece for term in terms for piece in term.pieces(part.rows)]
            columns = np.stack([np.ones_like(score), *pieces])
            value, slope, curvature = family.expand(part.rows, score + change @ columns)
            return value, columns @ slope, (columns * curvature) @ columns.T

        sums = zip(*working.workers.map(sum_part, working.parts), strict=True)
        value, slope, curvature = (np.sum(each, axis=0, dtype=np.float64) for each in sums)
        barrier = curves / scales**2
        slope = scales * slope - slopes + 2 * barrier
        curvature = np.outer(scales, scales) * curvature + np.diag(4 * barrier)
        curvature += np.diag(1e-5 * curvature.diagonal() + 1e-3)
        log_target = value - slopes @ point - barrier.sum() - _level_cost(family.level + point[0])
        mean = point + np.linalg.solve(curvature, slope)
        return _Newton(log_target, mean, np.linalg.cholesky(curvature))

    origin = np.zeros(len(slopes))
    here = expand(origin)
    point = here.mean + np.linalg.solve(here.root.T, rng.standard_normal(len(origin)))
    if forced:
        point = np.clip(point, -LARGEST_FORCED_STEP, LARGEST_FORCED_STEP)
    else:
        if np.abs(point).max() > 5:  # A symmetric bound, which keeps the scales finite.
            return
        there = expand(point)
        log_ratio = there.log_target - here.log_target
        log_ratio += there.log_proposal(origin) - here.log_proposal(point)
        if not -rng.standard_exponential() < log_ratio:
            return
    family.level += float(point[0])
    for stretch, step in zip(stretches, point[1:], strict=True):
        stretch.apply(float(np.exp(step)))
    working.workers.map(lambda part: [term.evaluate(part.rows) for term in terms], working.parts)


def _level_cost(level: float) -> float:
    """The level's prior is N(0, 5²), which only matters to a log without a single click."""
    return level**2 / 50
