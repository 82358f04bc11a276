"""The term `α_i + β_j + u_i'v_j`, over one block of `[α, u]` and one of `[β, v]`."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.linalg import block_diag

from frontlist.numerics.arrays import Floats, Ints
from frontlist.numerics.jit import kernel
from frontlist.sampler.blocks import Block
from frontlist.sampler.chain import Averages
from frontlist.sampler.grams import score_pairs
from frontlist.sampler.priors import RegressionPrior
from frontlist.sampler.state import Rota
from frontlist.sampler.terms import Stretch, Working


@dataclass
class Side:
    """A block, with the prior that entities without events will get.

    That is the block's own prior, unless it uses features which only events can supply. Then
    `newcomers` is a second regression, which follows the block without acting on it.
    """

    changing = ("block", "newcomers", "averages", "_follow")

    block: Block
    newcomers: RegressionPrior

    def __post_init__(self) -> None:
        self.averages = Averages()
        self.choice_effect: Floats = np.zeros(self.block.size)
        self._follow = Rota([True, False, False])  # nothing waits on it, so now and then will do

    def draw_priors(self) -> None:
        self.block.draw_prior()
        if self.newcomers is not self.block.prior and next(self._follow):
            self.newcomers.draw(self.block.values)

    def record(self, turn: Floats, shift: Floats) -> None:
        """Add the draw to the averages, with every block `A` taken as `A·turn + shift`."""
        block, newcomers = self.block, self.newcomers
        coefficients = newcomers.coefficients[:, : block.size] @ turn
        coefficients[0] += shift + newcomers.centre @ turn
        self.averages.add(
            blocks=block.means @ turn.astype(np.float32) + shift.astype(np.float32),
            covariance=turn.T @ block.prior.covariance @ turn,
            newcomer_coefficients=coefficients,
            newcomer_covariance=turn.T @ newcomers.covariance @ turn,
            group_variances=1 / newcomers.penalties,
            explained=newcomers.explained_covariance(coefficients),
        )

    def centre(self) -> Floats:
        """The mean of the factors."""
        values, prior = self.block.values, self.block.prior
        sums = prior.team.sum(np.ones(len(values), np.float32) @ values)
        return sums[1 : self.block.size] / prior.count

    def uncertainty(self) -> Floats:
        """The posterior covariance of `G'x`, averaged over entities.

        Predictions use the mean of `G`, so this is added to `Σ` to keep their intervals honest.
        """
        certain = self.newcomers.explained_covariance(self.averages["newcomer_coefficients"])
        sizes, directions = np.linalg.eigh(self.averages["explained"] - certain)
        return (directions * np.maximum(sizes, 0)) @ directions.T

    def settle(self) -> None:
        self.block.values[:, : self.block.size] = self.averages["blocks"]
        self.block.prior.precision = np.linalg.inv(self.averages["covariance"] + self.uncertainty())

    def allow_for_choice(self, other: "Side") -> None:
        """Find the shift of the newcomers' mean that best stands in for the blocks, event by event.

        People rate what suits them, so given that a pair has a rating at all, its score is higher
        than the prior's mean says. A fitted block holds that effect, and a newcomer's needs it too.
        """
        own, size = self.block, self.block.size
        expected = self.newcomers.predict(self.averages["newcomer_coefficients"])
        pairs = np.ones(len(own.entities), np.float32), (other.block.entities, own.entities)
        design, team = other.design()[:, :size].astype(np.float64), own.spread.everyone
        met = sparse.csr_array(pairs, (len(design), len(expected)))
        missed = ((met @ (own.values[:, :size] - expected)) * design).sum(axis=1)
        precision = team.sum((design.T * met.sum(axis=1)) @ design) + own.prior.precision
        self.choice_effect = np.linalg.solve(precision, team.sum(design.T @ missed))

    def design(self) -> Floats:
        """Rows `[1, v, −β]`: what multiplies the other block, and what to take off the target."""
        table = self.block.values.copy()
        table[:, self.block.size] = -table[:, 0]
        table[:, 0] = 1
        return table


class FactorTerm:
    """Both biases and the inner product of the factors."""

    changing: tuple[str, ...] = ("users", "items", "_first_spread", "_stretches")

    def __init__(self, users: Side, items: Side) -> None:
        self.users, self.items = users, items
        self.values = np.zeros(len(users.block.entities), np.float32)
        self._first_spread = 1.0
        blocks = users.block, items.block
        self._stretches = Rota([(*blocks, False), (*blocks, True), (*blocks[::-1], False)])

    def draw(self, working: Working) -> None:
        # A prior depends on its own block alone, so it is drawn while the other block is.
        for side, other in (self.items, self.users), (self.users, self.items):
            side.block.draw(other.design(), working, meanwhile=[other.draw_priors])

    def evaluate(self, rows: slice) -> None:
        users, items = self.users.block, self.items.block
        pairs = users.entities[rows], items.entities[rows]
        score_pairs(*pairs, users.values, items.values, self.values[rows])

    def stretch(self) -> Stretch:
        """One side's bias, its factors if there are any, and the other side's bias."""
        own, other, whole = next(self._stretches)
        size, tables = own.size, (own.stretchable(whole), other.stretchable(whole))
        coordinates = np.array([np.arange(size) == 0, np.arange(size) > 0][:size], float)
        costs = (
            own.prior.stretch_cost(coordinates, whole),
            other.prior.stretch_cost(coordinates[:1], whole),
        )

        def pieces(rows: slice) -> list[Floats]:
            split = split_scores(own.entities[rows], other.entities[rows], *tables, other.values)
            return [*split[: len(coordinates)], split[2]]

        def apply(scales: Floats) -> None:
            own.stretch(scales[:-1] @ coordinates, whole)
            other.stretch(np.where(coordinates[0], scales[-1], 1), whole)

        counts, squares = zip(*costs, strict=True)
        return Stretch(np.concatenate(counts), block_diag(*squares), pieces, apply)

    def record(self) -> None:
        self._first_spread = record_aligned(self.users, self.items, self._first_spread)

    def settle(self) -> None:
        self.users.settle()
        self.items.settle()

    def covariances(self, working: Working) -> tuple[Floats, Floats]:
        """The packed covariance of each user and of each item, given the other side."""
        return (
            self.users.block.covariances(self.items.design(), working),
            self.items.block.covariances(self.users.design(), working),
        )


def record_aligned(users: Side, items: Side, first_spread: float) -> float:
    """Factors can shift, turn and trade scale without changing a score, and the chain wanders
    along all three. A product of means is only right if each draw is first brought back.

    Coordinates that only one side has are left alone. Returns the next call's `first_spread`.
    """
    anchor, other = sorted((users, items), key=lambda side: side.block.prior.count)
    size, team = min(anchor.block.size, other.block.size), anchor.block.prior.team
    centre, other_centre = anchor.centre()[: size - 1], other.centre()[: size - 1]
    spread = math.hypot(*team.gather(np.linalg.norm(anchor.block.values[:, 1:size] - centre)))
    spread = spread or 1.0
    rotation = np.eye(size - 1)
    if anchor.averages.count:
        sums = anchor.averages.sums["blocks"]
        overlap = (anchor.block.means[:, 1:size] - centre).T @ sums[:, 1:size]
        left, _, right = np.linalg.svd(team.sum(overlap))
        rotation = left @ right
    else:
        first_spread = spread
    scale = first_spread / spread
    for side, own, partner, factor in (
        (anchor, centre, other_centre, scale),
        (other, other_centre, centre, 1 / scale),
    ):
        turn, shift = np.eye(side.block.size), np.zeros(side.block.size)
        turn[1:size, 0], turn[1:size, 1:size] = partner, factor * rotation
        shift[0], shift[1:size] = -(own @ partner) / 2, -own @ turn[1:size, 1:size]
        side.record(turn, shift)
    return first_spread


@kernel
def split_scores(own: Ints, other: Ints, left: Floats, right: Floats, partners: Floats) -> Floats:
    """Rows of `left`'s biases, its factors' products with `partners`', and `right`'s biases."""
    pieces = np.empty((3, len(own)), np.float32)
    score_pairs(own, other, left, partners, pieces[1])
    for n in range(len(own)):
        pieces[0, n], pieces[2, n] = left[own[n], 0], right[other[n], 0]
        pieces[1, n] -= pieces[0, n] + partners[other[n], 0]
    return pieces
