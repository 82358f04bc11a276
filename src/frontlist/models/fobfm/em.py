"""Variational EM for `s = x'A z_j + β_j + x'Bθ_j + x'Pε_j`. See docs/methods/fobfm.md.

`x` is centred and holds the event's features too, `z` is the owner's, and `P` is the leading
principal components of `x`. An owner's block `[β, θ, ε]` has the prior mean `D'z`.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse

from frontlist.models.fobfm.passes import LONGEST_STEP, EventSums, blocks_of, limited, times
from frontlist.numerics.arrays import Bools, Floats, Ints

SMALLEST_VARIANCE, POOLING, MOST_HASTE = 1e-8, 1.0, 5.0
# Early iterations show little trace of a real direction, which would be switched off with the rest.
HELD_ITERATIONS = 8
FIRST_VARIANCE, FIRST_BIAS_VARIANCE, PRIOR_OWNERS = 0.05, 0.2, 1.0
"""Variances of scores to start from, and how many owners' worth of weight they keep."""
DEAD = 2e-4
"""A direction whose scores have less variance than this share of the response's is dropped."""
SETTLED = 2e-6
"""The gain in log-likelihood for each event below which an iteration is the last."""


class Ridge:
    """`W_fk ~ N(0, v)`, with one `v` for each group of rows and group of columns.

    Entries that are not `free` stay at 0.
    """

    def __init__(self, rows: Ints, columns: Ints, variance: Floats | float, free: Floats) -> None:
        self.rows, self.columns, self.free = rows, columns, free
        self.variances = np.full((rows.max() + 1, columns.max() + 1), variance)

    @property
    def precisions(self) -> Floats:
        return 1 / self.variances[self.rows][:, self.columns]

    def newton_step(
        self,
        coefficients: Floats,
        slope: Floats,
        curve: Callable[[Floats], Floats],
        diagonal: Floats,
        steps: int,
    ) -> tuple[Floats, float]:
        """A step toward the posterior's mode by conjugate gradients, and the gain that it promises.

        `slope`, `curve` and `diagonal` are the likelihood's: its gradient, the product with its
        negated Hessian, and that matrix's diagonal.
        """
        precisions = self.precisions
        inverse = self.free / (diagonal + precisions)
        residual = slope - precisions * coefficients
        step, direction, gain = np.zeros_like(slope), inverse * residual, 0.0
        size = float(np.vdot(residual, direction))
        for _ in range(steps):
            if size < 1e-3 + 0.01 * gain:
                break
            product = curve(direction) + precisions * direction
            length = size / float(np.vdot(direction, product))
            step += length * direction
            residual -= length * product
            gain += length * size / 2
            size, before = float(np.vdot(residual, inverse * residual)), size
            direction = inverse * residual + size / before * direction
        return step, gain

    def determined(self, diagonal: Floats) -> Floats:
        """For each entry, the share of its value that the data decide."""
        return self.free * diagonal / (diagonal + self.precisions)

    def estimate(self, coefficients: Floats, diagonal: Floats) -> Floats:
        """New variances by MacKay's update, each drawn toward that of its whole column group."""
        rows, columns = map(_indicators, (self.rows, self.columns), self.variances.shape)
        determined = self.determined(diagonal)
        squares, counts, firm = (
            (columns @ (rows @ each).T).T for each in (coefficients**2, determined, determined**2)
        )
        pooled = squares.sum(axis=0) / np.maximum(counts.sum(axis=0), 1e-12)
        # Where the data decide little, so does the pool: a useless group can still switch off.
        weight = POOLING * np.minimum(np.sqrt(counts), 1) + 1e-12
        ratios = np.maximum((squares + weight * pooled) / (counts + weight) / self.variances, 0.1)
        # The update creeps where each entry is barely determined. Fisher scoring goes further.
        further = np.clip((counts + weight) / (firm + weight), 1, MOST_HASTE) - 1
        hastened = self.variances * ratios * np.clip(ratios**further, 2 / 3, 3 / 2)
        return np.maximum(hastened, SMALLEST_VARIANCE)


def _indicators(groups: Ints, count: int) -> sparse.csc_array:
    layout = np.ones(len(groups)), groups, np.arange(len(groups) + 1)
    return sparse.csc_array(layout, shape=(count, len(groups)))


@dataclass(frozen=True)
class Columns:
    """The layout of `x` and of `z`."""

    partner_groups: Ints
    event_groups: Ints
    owner_groups: Ints
    interacting: Bools
    """Which columns of `z` have a column in `A`. The first, the constant, always does."""


class EM:
    """`features` has a row `z` for each of `owners`. `noise` is 0 for clicks."""

    def __init__(
        self,
        problem: EventSums,
        owners: Ints,
        features: sparse.csr_array,
        columns: Columns,
        learned: int,
        principal: int,
        level: float,
        noise: float,
        rng: np.random.Generator,
    ) -> None:
        self._problem, self._owners, self._columns, self.noise = problem, owners, columns, noise
        self._features, self._vectors = features, features[:, columns.interacting]
        self._squares, self.level = features.power(2).T.tocsr(), level
        self._events = int((problem.log.starts[owners + 1] - problem.log.starts[owners]).sum())
        self._counted = float(np.count_nonzero(problem.log.views)) / len(problem.log.views)

        own, population = len(columns.partner_groups), problem.population
        width = own + len(columns.event_groups)
        self.components, variances = population.components(principal, own, rng)
        self.components /= np.sqrt(variances.sum() or 1)
        learned = min(learned, len(variances))
        self.projection = np.zeros((width, learned))
        self.projection[1:own] = rng.standard_normal((own - 1, learned))
        variance = population.principal(self.projection)[1].sum() or 1
        self.projection *= np.sqrt(FIRST_VARIANCE * learned / 2 / variance)
        self._doubts = np.zeros_like(self.projection)
        self.interactions = np.zeros((width, self._vectors.shape[1]))

        size = 1 + learned + len(variances)
        self.covariance = np.diag(
            [FIRST_BIAS_VARIANCE] + [1.0] * learned + [FIRST_VARIANCE] * len(variances)
        )
        self.regression = np.zeros((features.shape[1], size))
        """`D`, with the level left out of the constant's bias."""
        self._means = self._prior_means()
        self._spreads = np.tile(self.covariance, (len(owners), 1, 1))
        self._start_priors()

    @property
    def learned(self) -> int:
        return self.projection.shape[1]

    @property
    def basis(self) -> Floats:
        return np.column_stack([self.projection, self.components])

    def run(self, most: int, progress: Callable[[int, int], None]) -> int:
        """Returns how many iterations it took."""
        for done in range(1, most + 1):
            is_held = done <= HELD_ITERATIONS
            gain = self._expect(is_held)
            self._normalise(is_held)
            gain += self._maximise(is_held)
            progress(done, most)
            if done >= 2 * HELD_ITERATIONS and gain < 0.05 + SETTLED * self._events:
                break
        progress(most, most)
        return done

    def _start_priors(self) -> None:
        columns, learned = self._columns, self.learned
        own, groups = len(columns.partner_groups), columns.partner_groups[-1]
        rows = np.append(columns.partner_groups, groups + columns.event_groups)
        fixed = np.unique(columns.owner_groups[columns.interacting], return_inverse=True)[1]
        free = np.ones((len(rows), len(fixed) + learned))
        free[0], free[own:, 1:] = 0, 0
        share = FIRST_VARIANCE / max(groups, 1)
        starts = [5 * share] + [share / max(fixed[-1], 1)] * fixed[-1] + [share] * learned
        kinds = np.append(fixed, fixed[-1] + 1 + np.arange(learned))
        self._ridge = Ridge(rows, kinds, np.array(starts), free)
        self._ridge.variances[groups + 1 :] = 1
        self._first_variances = np.array(starts)

        kinds = np.array([0] + [1] * learned + [2] * self.components.shape[1])
        free = np.where(columns.interacting[:, None] | (kinds == 0), 1.0, 0.0)
        firsts = np.array([FIRST_BIAS_VARIANCE, 1, FIRST_VARIANCE])[: kinds[-1] + 1]
        groups = columns.owner_groups
        self._mean_ridge = Ridge(groups, kinds, 0.5 * firsts / max(groups[-1], 1), free)
        self._mean_ridge.variances[0, 0] = 25

    def _prior_means(self) -> Floats:
        means = self._features @ self.regression
        means[:, 0] += self.level
        return means

    def _expect(self, is_held: bool) -> float:
        """Update `D` with the blocks integrated out, then the blocks, then their variances."""
        blocks = blocks_of(self._owners, self._vectors, self._means, self._spreads)
        grams, slopes, errors = self._problem.expect(
            blocks, self.interactions, self.basis, self._doubts, self.noise
        )
        if self.noise > 0:
            errors += float(np.vdot(grams, self._spreads))
            noise = max((self.noise * errors + 1) / (self._counted * self._events + 1), 1e-6)
            grams, slopes = grams * (self.noise / noise), slopes * (self.noise / noise)
            self.noise = noise

        precision = np.linalg.inv(self.covariance)
        self._spreads = spreads = np.linalg.inv(grams + precision)
        # The slope and curvature of each owner's evidence, in its prior mean.
        marginal = precision @ spreads @ grams
        surprises = times(spreads, slopes + times(grams, self._means - self._prior_means()))
        diagonal = self._squares @ np.maximum(np.einsum("naa->na", marginal), 0)
        features, ridge = self._features, self._mean_ridge
        step, gain = ridge.newton_step(
            self.regression,
            features.T @ (surprises @ precision),
            lambda direction: features.T @ times(marginal, features @ direction),
            diagonal,
            steps=12,
        )
        if self.noise == 0:
            step[:, 0] = np.clip(step[:, 0], -LONGEST_STEP, LONGEST_STEP)
        self.regression += step
        priors = self._prior_means()
        steps = times(spreads, slopes + (priors - self._means) @ precision)
        self._means += limited(steps, grams, self.noise)

        determined = ridge.determined(diagonal).sum(axis=0) / len(priors)
        self._estimate_variances(self._means - priors, marginal, np.maximum(1 - determined, 0.1))
        if not is_held:
            # Left free, a mean could grow without end while its direction shrank.
            most = np.array([np.inf, 1, self.covariance[-1, -1]])[: ridge.variances.shape[1]]
            ridge.variances = np.minimum(ridge.estimate(self.regression, diagonal), most)
            ridge.variances[0, 0] = 25
        return gain

    def _estimate_variances(self, deviations: Floats, marginal: Floats, spare: Floats) -> None:
        """MacKay's update for `β` and `ε`, which is far quicker than EM's where data are thin."""
        squares, rest = (deviations**2).sum(axis=0), slice(1 + self.learned, None)
        counts = spare * np.einsum("naa->a", marginal @ self.covariance)

        def estimate(part: slice, first: float) -> float:
            total = squares[part].sum() + PRIOR_OWNERS * first
            return float(total / (counts[part].sum() + PRIOR_OWNERS))

        count = len(deviations) + 10 * PRIOR_OWNERS  # The added owners are as the prior has them.
        scatter = deviations.T @ deviations + self._spreads.sum(axis=0)
        scatter = (scatter + 10 * PRIOR_OWNERS * np.diag(np.diag(self.covariance))) / count
        bias, own = estimate(slice(1), FIRST_BIAS_VARIANCE), slice(1 + self.learned)
        scales = np.append(np.sqrt(bias / scatter[0, 0]), np.ones(self.learned))
        leftover = estimate(rest, FIRST_VARIANCE) * np.eye(self.components.shape[1])
        self.covariance = linalg.block_diag(scatter[own, own] * np.outer(scales, scales), leftover)

    def _normalise(self, is_held: bool) -> None:
        """Move the covariance of `θ` into `B`, order its directions, and drop the dead ones.

        This is parameter expansion. Plain EM hardly moves the scale of `B`.
        """
        if not (learned := self.learned):
            return
        root = np.linalg.cholesky(self.covariance[1 : 1 + learned, 1 : 1 + learned])
        rotation, variances = self._problem.population.principal(self.projection @ root)
        kept = learned if is_held else np.count_nonzero(variances > DEAD)
        forward = (root @ rotation)[:, :kept]
        others = np.eye(self.components.shape[1])
        back = linalg.block_diag(1, np.linalg.inv(root @ rotation)[:kept], others)
        dead = (root @ rotation)[:, kept:]
        means = self.regression[self._columns.interacting, 1 : 1 + learned]
        lost = np.linalg.inv(root @ rotation)[kept:] @ means.T
        self.interactions = self.interactions + self.projection @ dead @ lost
        self.projection = self.projection @ forward
        self._means, self.regression = self._means @ back.T, self.regression @ back.T
        self._spreads, self.covariance = (
            back @ each @ back.T for each in (self._spreads, self.covariance)
        )

        ridge, fixed = self._ridge, self.interactions.shape[1]
        of_fixed, of_learned = np.split(ridge.variances, [-learned], axis=1)
        ridge.variances = np.column_stack([of_fixed, of_learned @ forward**2])
        ridge.columns, ridge.free = ridge.columns[: fixed + kept], ridge.free[:, : fixed + kept]
        ridge, dropped = self._mean_ridge, np.arange(1 + kept, 1 + learned)
        ridge.columns, ridge.free = (
            np.delete(ridge.columns, dropped),
            np.delete(ridge.free, dropped, 1),
        )

    def _maximise(self, is_held: bool) -> float:
        """One Newton step of the regression for `b`, `A` and `B` together."""
        problem, ridge, learned = self._problem, self._ridge, self.learned
        factors = sparse.csr_array(self._means[:, 1 : 1 + learned])
        vectors = sparse.hstack([self._vectors, factors], format="csr")
        blocks = blocks_of(self._owners, vectors, self._means, self._spreads)
        slope, diagonal, uncertainties = problem.differentiate(
            blocks, self.interactions, self.basis, learned, self.noise
        )
        whole = np.column_stack([self.interactions, self.projection])
        step, gain = ridge.newton_step(
            whole,
            slope,
            lambda direction: problem.curve(blocks, direction) + uncertainties * direction,
            diagonal,
            steps=6,
        )
        whole += step if self.noise else np.clip(step, -LONGEST_STEP, LONGEST_STEP)
        fixed = self.interactions.shape[1]
        self.interactions, self.projection = np.split(whole, [fixed], axis=1)
        estimated = ridge.estimate(whole, diagonal)
        ridge.variances = np.maximum(estimated, self._first_variances) if is_held else estimated
        self._doubts = (ridge.free / (diagonal + ridge.precisions))[:, fixed:]
        return gain
