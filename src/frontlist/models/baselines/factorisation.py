"""Matrix factorisation with fixed penalties (Agarwal and Chen 2016, section 2.4.3)."""

from dataclasses import dataclass

import numpy as np

from frontlist.data.events import NO_COLUMNS
from frontlist.errors import InputError
from frontlist.features.encoder import TableEncoder
from frontlist.models.baselines.base import Baseline, Training
from frontlist.models.scored.fitted import Sum
from frontlist.models.scored.rows import DenseRows
from frontlist.models.scored.scorer import Factors, Vectors
from frontlist.models.settings import require_numbers, require_whole
from frontlist.numerics.arrays import Floats, Ints
from frontlist.numerics.jit import kernel
from frontlist.sampler.blocks import Block
from frontlist.sampler.factors import Side
from frontlist.sampler.implicit import ImplicitBlock, confidence_for, strengths_of
from frontlist.sampler.priors import RegressionPrior
from frontlist.sampler.terms import Working
from frontlist.sampler.workers import start_workers

FIRST_SD = 0.1


@dataclass
class _Factorisation(Baseline):
    rank: int = 10
    sweeps: int = 20
    strength: float = 12.0

    def __post_init__(self) -> None:
        super().__post_init__()
        require_whole(self, rank=(0, 256), sweeps=(1, 10**6))
        require_numbers(self, strength=(1e-6, 1e9))

    def _named(self, training: Training) -> Training:
        if not len(named := training.named()):
            raise InputError(f"{self.name} needs a user column. Try the model item-mean")
        return named


@dataclass
class ALS(_Factorisation):
    """`α_i + β_j + u_i'v_j` by alternating least squares, which is the sampler without its noise.

    In a positive-only log every unseen pair is a faint 0 (Hu, Koren and Volinsky 2008).

    Args:
        strength: The L2 penalty on each block, for standardised responses.
    """

    name = "als"

    threads: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require_whole(self, threads=(1, 1024))

    def build(self, training: Training) -> Sum:
        named, centre, scale = self._named(training), training.mean, training.variance**0.5
        pairs, targets, weights = (
            (named.users, named.items),
            (named.responses - centre) / scale,
            named.weights,
        )
        if is_implicit := training.family == "implicit":
            counts, centre = named.totals(weights), 0.0
            pairs, weights = (
                counts.nonzero(),
                confidence_for(np.prod(counts.shape) / counts.nnz) * strengths_of(counts.data),
            )
            targets = np.ones(len(weights))

        # Those without events stay at 0, and `Block` is told that all the others are well known.
        has_events = [
            (np.bincount(own, minlength=count) > 0) | is_implicit
            for own, count in zip(pairs, training.shape, strict=True)
        ]
        rows = [(has.cumsum() - 1)[own] for has, own in zip(has_events, pairs, strict=True)]

        def side(own: Ints, other: Ints, count: int) -> Side:
            prior = RegressionPrior(
                TableEncoder().encode(NO_COLUMNS, count), self.rank + 1, training.rng
            )
            prior.precision = self.strength * np.eye(prior.size)
            links = own.astype(np.int32), other.astype(np.int32)
            block = (ImplicitBlock if is_implicit else Block)(
                *links, prior, 1.0 if is_implicit else np.inf, training.rng
            )
            block.noisy = False
            return Side(block, prior)

        users = side(rows[0], rows[1], int(has_events[0].sum()))
        items = side(rows[1], rows[0], int(has_events[1].sum()))
        with start_workers(self.threads) as workers:
            working = Working(
                np.column_stack([targets, np.sqrt(weights)]).astype("f4"), [], workers
            )
            for _ in range(self.sweeps):
                items.block.draw(users.design(), working)
                users.block.draw(items.design(), working)
        blocks = [np.zeros((count, self.rank + 1), np.float32) for count in training.shape]
        for block, has, fitted in zip(blocks, has_events, (users, items), strict=True):
            block[has] = fitted.block.values[:, : self.rank + 1]
        return _scores(*blocks, centre=centre, scale=scale)


@dataclass
class SGD(_Factorisation):
    """The same objective by stochastic gradient descent. A positive-only log gets sampled zeros.

    Args:
        step: The first step size. It falls linearly to 0.
    """

    name = "sgd"

    sweeps: int = 40
    step: float = 0.03

    def __post_init__(self) -> None:
        super().__post_init__()
        require_numbers(self, step=(1e-9, 10))

    def build(self, training: Training) -> Sum:
        named, rng = self._named(training).with_zeros(), training.rng
        named = named.take(rng.permutation(len(named)))
        centre, scale, typical = named.mean, named.variance**0.5, named.weights.mean()
        targets, links = (named.responses - centre) / scale, (named.users, named.items)
        blocks, decays = [], []
        for own, count in zip(links, training.shape, strict=True):
            events = np.bincount(own, minlength=count)
            blocks.append(rng.normal(0, FIRST_SD, (count, self.rank + 1)) * (events[:, None] > 0))
            decays.append(self.strength / typical / np.maximum(events, 1))
        for sweep in range(self.sweeps):
            step = self.step * (1 - sweep / self.sweeps)
            _descend(*links, targets, named.weights / typical, step, *blocks, *decays)
        if not all(np.abs(each).max() < 1e6 for each in blocks):
            raise InputError(f"the descent diverged. Use a step below {self.step:g}")
        return _scores(*blocks, centre=centre, scale=scale)


def _scores(*blocks: Floats, centre: float, scale: float) -> Sum:
    """A newcomer is taken for the average user, or the average item."""
    users, items = (Vectors(DenseRows.of(each, each.mean(axis=0))) for each in blocks)
    return Sum([(scale, Factors(users, items))], centre)


@kernel
def _descend(
    users: Ints,
    items: Ints,
    targets: Floats,
    weights: Floats,
    step: float,
    user_blocks: Floats,
    item_blocks: Floats,
    user_decays: Floats,
    item_decays: Floats,
) -> None:
    """One pass. Each event carries an equal share of its user's penalty and of its item's."""
    for n in range(len(targets)):
        u, v = user_blocks[users[n]], item_blocks[items[n]]
        error = targets[n] - u[0] - v[0]
        for a in range(1, len(u)):
            error -= u[a] * v[a]
        error *= min(step * weights[n], max(step, 0.1))  # so that a heavy row cannot overshoot
        of_u, of_v = 1 / (1 + step * user_decays[users[n]]), 1 / (1 + step * item_decays[items[n]])
        u[0], v[0] = of_u * (u[0] + error), of_v * (v[0] + error)
        for a in range(1, len(u)):
            u[a], v[a] = of_u * (u[a] + error * v[a]), of_v * (v[a] + error * u[a])
