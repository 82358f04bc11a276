"""Algorithm 8.1 of Agarwal and Chen (2016): EM in each partition, then an ensemble of E-steps.

It meets events only through `Partitions.map`, so it runs wherever the partitions do.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.linalg import block_diag

from frontlist.models.base import Progress, no_progress
from frontlist.models.book.methods import Method
from frontlist.models.book.partitions import Partition, Partitions
from frontlist.models.regressors import fit_for_keeps
from frontlist.numerics.arrays import Floats, Ints
from frontlist.sampler.chain import Chain
from frontlist.sampler.em import E_STEP_SWEEPS, HeldFamily, HeldPrior, UnturnedTerm
from frontlist.sampler.factors import FactorTerm, Side
from frontlist.sampler.linear import LinearTerm
from frontlist.sampler.terms import Term
from frontlist.sampler.workers import start_workers

SWEEPS_PER_RUN_SWEEP = 10  # so that the book's ten runs cost as much as the EM before them


@dataclass(frozen=True)
class SideEstimate:
    """The prior `N(G'x, Σ)` of the users or of the items, and the blocks of some of them."""

    coefficients: Floats
    covariance: Floats
    rows: Ints
    blocks: Floats

    def moved(self, turn: Floats, shift: Floats) -> "SideEstimate":
        """With every block `A` taken as `A·turn + shift`."""
        coefficients = self.coefficients @ turn
        coefficients[0] += shift
        blocks = (self.blocks @ turn + shift).astype(np.float32)
        return SideEstimate(coefficients, turn.T @ self.covariance @ turn, self.rows, blocks)


@dataclass(frozen=True)
class PartitionEstimate:
    sides: tuple[SideEstimate, ...]
    """The users, then the items."""
    level: float
    event_coefficients: Floats
    noise_variance: float
    r_hat: float
    events: int


@dataclass(frozen=True)
class Ensemble:
    """`counts` is the number of users and of items, and `fixed_groups` is `LinearTerm`'s."""

    method: Method
    rank: int
    sweeps: int
    by: str
    runs: int
    counts: tuple[int, int]
    fixed_groups: int = 1

    def fit(
        self, partitions: Partitions, progress: Progress = no_progress
    ) -> tuple[PartitionEstimate, list[Floats]]:
        """The priors with every entity's block, and each side's packed covariances."""
        salts = np.random.default_rng(self.method.seed).integers(2**31, size=1 + self.runs).tolist()
        estimate = self.average(partitions.map(partial(self.em, salts[0]), self.by, salts[0]))
        progress(self.runs, 2 * self.runs)
        size = self.rank + 1
        means = [RowMeans(count, size + size * (size + 1) // 2) for count in self.counts]
        for run, salt in enumerate(salts[1:], 1):
            for found in partitions.map(partial(self.e_step, estimate, salt), self.by, salt):
                for mean, (rows, values) in zip(means, found, strict=True):
                    mean.add(rows, values)
            progress(self.runs + run, 2 * self.runs)
        moments = [mean.values() for mean in means]
        sides = tuple(
            replace(side, blocks=each[:, :size].copy())
            for side, each in zip(estimate.sides, moments, strict=True)
        )
        return replace(estimate, sides=sides), [each[:, size:].copy() for each in moments]

    def em(self, salt: int, partition: Partition) -> PartitionEstimate:
        """Fit one partition as if it were the whole log."""
        method, rng = self.method, _stream(salt, partition)
        family, links = method.family(partition.family()), partition.links()
        sides = [method.side(each, self.rank + 1, family, False, rng) for each in links]
        terms: list[Term] = [method.term(FactorTerm(*sides))]
        if linear := partition.features and LinearTerm(partition.features, self.fixed_groups, rng):
            terms.insert(0, linear)
        found = []
        with start_workers(1) as workers:
            r_hat = Chain(family, terms, workers, rng).run(self.sweeps)
            for side, members in zip(sides, (partition.users, partition.items), strict=True):
                blocks, covariance = side.averages["blocks"], side.averages["covariance"]
                estimator = method.estimator(members.features)
                coefficients, _ = fit_for_keeps(estimator, members.features, blocks)
                found.append(SideEstimate(coefficients, covariance, members.rows, blocks))
        of_events = linear.coefficients if linear else np.zeros(1)
        events = len(partition.responses)
        return PartitionEstimate(
            tuple(found), family.level, of_events, family.noise_variance, r_hat, events
        )

    def average(self, estimates: Sequence[PartitionEstimate]) -> PartitionEstimate:
        """Priors are weighted by their partitions' events. The blocks are where E-steps start."""
        shared = {"user": 1, "item": 0}.get(self.by, int(np.argmin(self.counts)))
        means, aligned = [RowMeans(count, self.rank + 1) for count in self.counts], []
        for estimate in map(_without_mean_biases, estimates):
            if self.rank and not self.method.is_identified:
                estimate = _turned(estimate, shared, means[shared].sums)
            for mean, side in zip(means, estimate.sides, strict=True):
                mean.add(side.rows, side.blocks)
            aligned.append(estimate)

        events = [each.events for each in aligned]
        mean_of = partial(np.average, axis=0, weights=events)
        sides = tuple(
            SideEstimate(
                mean_of([each.sides[side].coefficients for each in aligned]),
                mean_of([each.sides[side].covariance for each in aligned]),
                np.arange(count),
                means[side].values(),
            )
            for side, count in enumerate(self.counts)
        )
        return PartitionEstimate(
            sides,
            float(mean_of([each.level for each in aligned])),
            mean_of([each.event_coefficients for each in aligned]),
            float(mean_of([each.noise_variance for each in aligned])),
            float(mean_of([each.r_hat for each in aligned])),
            sum(events),
        )

    def e_step(
        self, given: PartitionEstimate, salt: int, partition: Partition
    ) -> list[tuple[Ints, Floats]]:
        """For each side, its rows and their posterior means beside their packed covariances."""
        rng, family = _stream(salt, partition), self.method.family(partition.family())
        offsets = np.full(len(partition.responses), given.level)
        if partition.features is not None:
            offsets += partition.features.matrix @ given.event_coefficients
        sides, rows = [], (partition.users.rows, partition.items.rows)
        for links, known, own in zip(partition.links(), given.sides, rows, strict=True):
            prior = HeldPrior(links.features, known.coefficients, known.covariance, rng)
            block = self.method.block(links, prior, family, rng)
            # From a random start, each partition would turn the factors its own way again.
            block.values[:, : block.size] = known.blocks[own]
            sides.append(Side(block, prior))
        term = UnturnedTerm(*sides)
        with start_workers(1) as workers:
            chain = Chain(HeldFamily(family, offsets, given.noise_variance), [term], workers, rng)
            chain.run(max(self.sweeps // SWEEPS_PER_RUN_SWEEP, E_STEP_SWEEPS))
            covariances = term.covariances(chain.working)
        return [
            (own, np.hstack([side.averages["blocks"], packed]))
            for own, side, packed in zip(rows, sides, covariances, strict=True)
        ]


class RowMeans:
    """Each row's mean over the tables that have it."""

    def __init__(self, rows: int, width: int) -> None:
        self.sums, self._counts = np.zeros((rows, width), np.float32), np.zeros(rows, np.float32)

    def add(self, rows: Ints, values: Floats) -> None:
        self.sums[rows] += values
        self._counts[rows] += 1

    def values(self) -> Floats:
        return self.sums / self._counts[:, None]


def _stream(salt: int, partition: Partition) -> np.random.Generator:
    return np.random.Generator(np.random.SFC64([salt, partition.number]))


def _without_mean_biases(estimate: PartitionEstimate) -> PartitionEstimate:
    """The same scores, with the mean user's bias and the mean item's moved into the level."""
    same = np.eye(len(estimate.sides[0].covariance))
    biases = [float(side.blocks[:, 0].mean()) for side in estimate.sides]
    sides = tuple(
        side.moved(same, -bias * same[0]) for side, bias in zip(estimate.sides, biases, strict=True)
    )
    return replace(estimate, sides=sides, level=estimate.level + sum(biases))


def _turned(estimate: PartitionEstimate, shared: int, earlier: Floats) -> PartitionEstimate:
    """The same scores, with one side's factors rotated onto `earlier` and both of one spread.

    Unturned, the partitions' regressions point in unrelated directions and average to nothing.
    """
    anchor = estimate.sides[shared]
    left, _, right = np.linalg.svd(anchor.blocks[:, 1:].T.astype(float) @ earlier[anchor.rows, 1:])
    users, items = (float(side.covariance[1:, 1:].trace()) for side in estimate.sides)
    scale, still = (items / users) ** 0.25, np.zeros(len(anchor.covariance))
    sides = tuple(
        side.moved(block_diag(1, factor * left @ right), still)
        for side, factor in zip(estimate.sides, (scale, 1 / scale), strict=True)
    )
    return replace(estimate, sides=sides)
