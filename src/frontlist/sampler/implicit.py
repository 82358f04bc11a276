"""Positive-only logs: every pair is a faint 0, and a seen pair is also a strong 1.

The zeros are the same for every entity, so they join the prior in one matrix `P₀`. In coordinates
where `P₀ = I`, an entity's precision is the identity plus one rank for each of its events, which
conjugate gradients solve in a few steps. A draw costs `O(d²)` where a Cholesky would cost `O(d³)`.
"""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import solve_triangular

from frontlist.numerics.arrays import Floats, Ints, pack
from frontlist.numerics.jit import kernel
from frontlist.numerics.team import ALONE, Team
from frontlist.sampler.blocks import THIN, Block
from frontlist.sampler.draws import JITTER
from frontlist.sampler.families import Gaussian
from frontlist.sampler.priors import RegressionPrior
from frontlist.sampler.terms import Working
from frontlist.sampler.workers import RowRange, Task

UNSEEN_WEIGHT = 3.0
TOLERANCE = 0.05  # of a solve, in posterior sds
MOST_STEPS = 60
LEAST_CONFIDENCE = 3.0


def strengths_of(counts: Floats) -> Floats:
    """A pair's weight, from how often it was seen. The hundredth play says less than the first."""
    return np.log2(1 + counts)


def confidence_for(pairs_per_one: float) -> float:
    """How many zeros a one outweighs. The sparser the log, the more."""
    return max(0.3 * pairs_per_one**0.75, LEAST_CONFIDENCE)


class Implicit(Gaussian):
    """The ones, each with the weight `seen_weight·strength`. The blocks supply the zeros."""

    def __init__(self, strengths: Floats, seen_weight: float) -> None:
        super().__init__(np.ones(len(strengths), np.float32), strengths.astype(np.float32))
        self.noise_variance = 1 / seen_weight

    def draw(self, statistic: float, rng: np.random.Generator) -> float:
        return 1 / self.noise_variance


class ImplicitBlock(Block):
    """Draws by perturbing the prior and the targets, then solving (Papandreou and Yuille 2010).

    Conjugate gradients need all of an entity's events, so those that a team shares use Grams.
    """

    def __init__(
        self,
        entities: Ints,
        partners: Ints,
        prior: RegressionPrior,
        unseen_weight: float,
        rng: np.random.Generator,
        team: Team = ALONE,
    ) -> None:
        super().__init__(entities, partners, prior, THIN, rng, team)
        self._unseen_weight = unseen_weight
        if team.size == 1:
            self.means = self.values[:, : self.size]

    def zeros(self, design: Floats) -> Floats:
        """`Σ w₀·[f, e][f, e]'` over every partner that this member has."""
        used = design[:, : self.size + 1]
        return self._unseen_weight * (used.T @ used).astype(np.float64)

    def grams(self, rows: slice, design: Floats, working: Working) -> Floats:
        grams = super().grams(rows, design, working)
        return grams + self._zeros if self.spread.events.size > 1 else grams

    def draw(self, design: Floats, working: Working, meanwhile: Sequence[Task] = ()) -> None:
        size, prior, zeros = self.size, self.prior, self.zeros(design)
        if self.spread.events.size > 1:
            self._zeros = pack(zeros).astype(np.float32)
            super().draw(design, working, meanwhile)
            return
        jitter = np.where(np.eye(size), JITTER, 1)
        root = np.linalg.cholesky(prior.precision + zeros[:size, :size] * jitter)
        inverse = solve_triangular(root, np.eye(size), lower=True)
        whiten, pull = inverse.astype(np.float32), (prior.precision @ inverse.T).astype(np.float32)
        shift = (inverse @ zeros[size, :size]).astype(np.float32)
        partners = design[:, :size] @ whiten.T

        def draw_part(part: RowRange) -> None:
            rows = part.rows
            starts = self._starts[rows.start : rows.stop + 1]
            span = slice(starts[0], starts[-1])
            pairs = working.pairs[self._order[span] if len(self._order) else span]
            met, roots = self._partners[span], pairs[:, 1] * np.float32(working.precision**0.5)
            targets = roots * (pairs[:, 0] + design[met, size])
            blocks = prior.means[rows, :size] @ pull + shift
            if self.noisy:
                blocks += part.rng.standard_normal(blocks.shape, np.float32)
                targets += part.rng.standard_normal(len(targets), np.float32)
            _solve(starts - starts[0], met, partners, roots, targets, blocks)
            self.values[rows, :size] = blocks @ whiten

        working.workers.map(draw_part, self._parts, meanwhile)


@kernel
def _solve(
    starts: Ints, met: Ints, partners: Floats, roots: Floats, targets: Floats, blocks: Floats
) -> None:
    """Move each block `b` to the `x` that minimises `‖x − b‖² + Σ (target − root·f'x)²`."""
    size = blocks.shape[1]
    residual = np.empty(size, np.float32)
    direction, image = np.empty_like(residual), np.empty_like(residual)
    for entity in range(len(blocks)):
        block, length = blocks[entity], np.float32(0)
        for a in range(size):
            direction[a], image[a] = block[a], 0
        # The first pass finds the residual, and each later one takes a step.
        for step in range(MOST_STEPS):
            for n in range(starts[entity], starts[entity + 1]):
                partner, along = partners[met[n]], np.float32(0)
                for a in range(size):
                    along += partner[a] * direction[a]
                along = roots[n] * (roots[n] * along - (np.float32(0) if step else targets[n]))
                for a in range(size):
                    image[a] += along * partner[a]
            curvature, shorter = np.float32(0), np.float32(0)
            for a in range(size):
                curvature += direction[a] * image[a]
            stride = length / curvature if step else np.float32(0)
            for a in range(size):
                block[a] += stride * direction[a]
                residual[a] = residual[a] - stride * image[a] if step else -image[a]
                shorter += residual[a] * residual[a]
            if shorter < TOLERANCE**2:
                break
            kept, length = shorter / length if step else np.float32(0), shorter
            for a in range(size):
                direction[a] = image[a] = residual[a] + kept * direction[a]
