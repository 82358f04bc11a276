"""The extra move that rare clicks need.

Pólya-Gamma weights overstate what a non-click says, some twentyfold at a 0.5% rate, so the plain
chain barely moves the overall level or the prior variances. This Metropolis step uses the exact
likelihood instead. It shifts the level by `δ` and multiplies each piece of the score, with its
prior, by `e^t`, proposing `(δ, t)` by one Newton step. The scalings form a group, so with the
Jacobian in the target the move keeps the posterior (Liu and Sabatti 2000).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import block_diag

from frontlist.numerics.arrays import Floats
from frontlist.sampler.families import Logistic
from frontlist.sampler.terms import Term, Working
from frontlist.sampler.workers import RowRange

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


def stretch_every(family: Logistic) -> int:
    """The move costs most of a sweep, so it comes each sweep only if clicks are under 1.5%."""
    return min(max(round(100 * min(family.rate, 1 - family.rate)), 1), 6)


def stretch_move(
    family: Logistic,
    terms: Sequence[Term],
    scores: Callable[[slice], Floats],
    working: Working,
    rng: np.random.Generator,
    forced: bool,
) -> list[Term]:
    """Returns the terms whose values are now stale.

    `forced` skips the acceptance test, for early sweeps that are far from the posterior.
    """
    stretches = {term: each for term in terms if (each := term.stretch()) is not None}
    counts = np.concatenate([[0], *(each.counts for each in stretches.values())])
    squares = block_diag(0, *(each.squares for each in stretches.values()))

    def expand(point: Floats) -> _Newton:
        scales = np.exp(np.append(0, point[1:]))
        steps = np.append(point[0], scales[1:] - 1)

        def sum_part(part: RowRange) -> Floats:
            score = scores(part.rows)
            pieces = [piece for each in stretches.values() for piece in each.pieces(part.rows)]
            return family.expand(part.rows, score, np.stack([np.ones_like(score), *pieces]), steps)

        sums = working.total(sum_part)
        value, slope, curvature = sums[-1, -1], sums[-1, :-1], sums[:-1, :-1]
        barrier = squares / np.outer(scales, scales)
        slope = scales * slope - counts + barrier.sum(axis=1)
        curvature = np.outer(scales, scales) * curvature + np.diag(2 * barrier.diagonal())
        curvature += np.diag(1e-5 * curvature.diagonal() + 1e-3)
        log_prior = -counts @ point - barrier.sum() / 2 - _level_cost(family.level + point[0])
        mean = point + np.linalg.solve(curvature, slope)
        return _Newton(value + log_prior, mean, np.linalg.cholesky(curvature))

    origin = np.zeros(len(counts))
    here = expand(origin)
    point = here.mean + np.linalg.solve(here.root.T, rng.standard_normal(len(origin)))
    if forced:
        point = np.clip(point, -LARGEST_FORCED_STEP, LARGEST_FORCED_STEP)
    else:
        if np.abs(point).max() > 5:  # A symmetric bound, which keeps the scales finite.
            return []
        there = expand(point)
        log_ratio = there.log_target - here.log_target
        log_ratio += there.log_proposal(origin) - here.log_proposal(point)
        if not -rng.standard_exponential() < log_ratio:
            return []
    family.level += float(point[0])
    scales = np.exp(point[1:])
    for stretch in stretches.values():
        stretch.apply(scales[: len(stretch.counts)])
        scales = scales[len(stretch.counts) :]
    return list(stretches)


def _level_cost(level: float) -> float:
    """The level's prior is N(0, 5²), which only matters to a log without a single click."""
    return level**2 / 50
