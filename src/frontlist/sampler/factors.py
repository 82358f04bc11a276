"""The term `α_i + β_j + u_i'v_j`, over one block of `[α, u]` and one of `[β, v]`."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from frontlist.numerics.arrays import Floats
from frontlist.sampler.averages import Averages
from frontlist.sampler.blocks import Block
from frontlist.sampler.grams import score_pairs
from frontlist.sampler.priors import RegressionPrior
from frontlist.sampler.terms import Stretch
from frontlist.sampler.working import Working

BIAS, FACTORS = slice(0, 1), slice(1, None)


@dataclass
class Side:
    """A block, with the prior that entities without events will get.

    That is the block's own prior, unless it uses features which only events can supply. Then
    `newcomers` is a second regression, which follows the block without acting on it.
    """

    block: Block
    newcomers: RegressionPrior

    def __post_init__(self) -> None:
        self.averages = Averages()

    def draw_priors(self) -> None:
        self.block.draw_prior()
        if self.newcomers is not self.block.prior:
            self.newcomers.draw(self.block.values)

    def record(self, rotation: Floats) -> None:
        block, newcomers, size = self.block, self.newcomers, self.block.size
        self.averages.add(
            blocks=block.means @ rotation.astype(np.float32),
            covariance=rotation.T @ block.prior.covariance @ rotation,
            newcomer_coefficients=newcomers.coefficients[:, :size] @ rotation,
            newcomer_covariance=rotation.T @ newcomers.covariance @ rotation,
            group_variances=1 / newcomers.penalties,
        )

    def settle(self) -> None:
        self.block.values[:, : self.block.size] = self.averages["blocks"]
        self.block.prior.precision = np.linalg.inv(self.averages["covariance"])

    def design(self) -> Floats:
        """Rows `[1, v, −β]`: what multiplies the other block, and what to take off the target."""
        table = self.block.values.copy()
        table[:, self.block.size] = -table[:, 0]
        table[:, 0] = 1
        return table


class FactorTerm:
    """Both biases and the inner product of the factors."""

    def __init__(self, users: Side, items: Side) -> None:
        self.users, self.items = users, items
        self.values = np.zeros(len(users.block.entities), np.float32)

    def draw(self, working: Working) -> None:
        # A prior depends on its own block alone, so it is drawn while the other block is.
        for side, other in (self.items, self.users), (self.users, self.items):
            side.block.draw(other.design(), working, meanwhile=[other.draw_priors])

    def evaluate(self, rows: slice) -> None:
        users, items = self.users.block, self.items.block
        pairs = users.entities[rows], items.entities[rows]
        score_pairs(*pairs, users.values, items.values, self.values[rows])

    def stretches(self) -> list[Stretch]:
        users, items = self.users.block, self.items.block
        pieces = [(users, BIAS), (items, BIAS), (users, FACTORS)][: 2 + (users.size > 1)]
        return [
            Stretch(block.prior.stretch_cost(coordinates), partial(_stretch, block, coordinates))
            for block, coordinates in pieces
        ]

    def pieces(self, rows: slice) -> list[Floats]:
        blocks = self.users.block, self.items.block
        biases = [block.values[:, 0][block.entities[rows]] for block in blocks]
        return biases + [self.values[rows] - biases[0] - biases[1]] * (blocks[0].size > 1)

    def record(self) -> None:
        """Rotating both sides changes no score, so the chain wanders; turn each draw back."""
        anchor = min(self.users, self.items, key=lambda side: len(side.block.values))
        rotation = np.eye(anchor.block.size)
        if anchor.averages.count:
            overlap = anchor.block.means.T @ anchor.averages.sums["blocks"]
            left, _, right = np.linalg.svd(overlap[1:, 1:])
            rotation[1:, 1:] = left @ right
        self.users.record(rotation)
        self.items.record(rotation)

    def settle(self) -> None:
        self.users.settle()
        self.items.settle()

    def covariances(self, working: Working) -> tuple[Floats, Floats]:
        """The packed covariance of each user and of each item, given the other side."""
        return (
            self.users.block.covariances(self.items.design(), working),
            self.items.block.covariances(self.users.design(), working),
        )


def _stretch(block: Block, coordinates: slice, scale: float) -> None:
    scales = np.ones(block.size)
    scales[coordinates] = scale
    block.stretch(scales)
