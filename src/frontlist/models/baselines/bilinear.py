"""Bilinear regression on user and item features (Agarwal and Chen 2016, section 2.3.2)."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from frontlist.data.ids import NOBODY
from frontlist.errors import InputError
from frontlist.models.baselines.base import Baseline, Training, standardised_loss
from frontlist.models.baselines.losses import Binomial, CumulativeLogit, Loss, minimise
from frontlist.models.regression import Regression
from frontlist.models.scored.fitted import Sum
from frontlist.models.scored.scorer import Factors, Vectors
from frontlist.models.settings import require_choice, require_numbers
from frontlist.numerics.arrays import Floats, Ints

MOST_USER_COLUMNS, MOST_COEFFICIENTS = 2000, 2_000_000


@dataclass
class Bilinear(Baseline):
    """`s = x_i'A x_j`. The family `ordinal` is a cumulative logit.

    Args:
        penalty: `l2` or `l1`.
        strength: The penalty's weight, for standardised responses.
        pairwise: Fit the chance that a user prefers one item to another. A positive-only log
            always is, with a random item as the other.
    """

    name = "bilinear"

    penalty: str = "l2"
    strength: float = 10.0
    pairwise: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice(self, penalty=("l2", "l1"))
        require_numbers(self, strength=(0, 1e9))
        if self.pairwise and self.family == "ordinal":
            raise InputError("choose either pairwise or the ordinal family")

    def is_on_scale(self, family: str) -> bool:
        return family == "implicit" or not self.pairwise

    def build(self, training: Training) -> Sum:
        return self.regress(training)[0]

    def regress(self, training: Training, extra: Floats | None = None) -> tuple[Sum, float]:
        """`extra` is one more feature of each event. Also returns its coefficient."""
        users, items = training.sides()
        left, right = users.features.matrix, items.features.matrix.astype(np.float64)
        shape = right.shape[1], left.shape[1]
        if shape[1] > MOST_USER_COLUMNS or (size := shape[0] * shape[1]) > MOST_COEFFICIENTS:
            raise InputError(
                f"{shape[1]:,} user features by {shape[0]:,} item features are too many for "
                f"{self.name}. Narrow a column, as in --encode COLUMN=text,svd=100"
            )

        def design(rows: Ints, chosen: Ints) -> sparse.csr_array:
            """Picks `x_i'(A x_j)` out of the flattened matrix of every item's `A x_j`."""
            own = left[users.entities[rows]]
            columns = own.indices + np.repeat(
                chosen.astype(np.int64) * shape[1], np.diff(own.indptr)
            )
            layout = own.data.astype(np.float64), columns, own.indptr
            return sparse.csr_array(layout, (len(rows), right.shape[0] * shape[1]))

        loss: Loss
        levels, centre, scale = np.zeros(0), 0.0, 1.0
        if self.pairwise or training.family == "implicit":
            better, worse = _preferences(training)
            events = design(better.rows, better.items) - design(better.rows, worse)
            loss = Binomial(np.ones(len(better)), better.weights)
        else:
            events = design(training.rows, training.items)
            loss, centre, scale = standardised_loss(training)
            if self.family == "ordinal":
                levels, codes = np.unique(training.responses, return_inverse=True)
                loss = CumulativeLogit(codes, training.weights)
        more = np.zeros(events.shape[0]) if extra is None else extra

        def objective(x: Floats) -> tuple[float, Floats]:
            scores = events @ (right @ x[:size].reshape(shape)).ravel() + x[size] * more
            value, slopes, own = loss(scores, x[size + 1 :])
            pulls = right.T @ (events.T @ slopes).reshape(-1, shape[1])
            return value, np.concatenate([pulls.ravel(), [slopes @ more], own])

        squares = right.power(2).T @ (events.power(2).T @ loss.curvatures).reshape(-1, shape[1])
        of_own = np.full(len(loss.start), loss.curvatures.sum())
        curvatures = np.concatenate([squares.ravel(), [loss.curvatures @ more**2], of_own])
        start = np.append(np.zeros(size + 1), loss.start)
        strengths = np.zeros((2, len(start)))
        strengths[int(self.penalty == "l2"), 1:size] = self.strength
        strengths[1, [0, size]] = 0.01
        found = minimise(objective, start, curvatures, strengths[0], strengths[1])

        # As blocks, a user is `[0, x_i]` and an item is `[0, A x_j]`.
        blocks = np.eye(shape[1]), found[:size].reshape(shape)
        vectors = [
            Vectors.of(
                Regression.of(side.encoder, side.features, np.insert(block, 0, 0, axis=1)),
                side.known,
                len(side.described),
            )
            for side, block in zip((users, items), blocks, strict=True)
        ]
        cuts = CumulativeLogit.cuts(found[size + 1 :]).tolist() if len(levels) else []
        scorer = Factors(vectors[0], vectors[1], 0, tuple(cuts), tuple(levels.tolist()))
        if cuts:
            return Sum.of(scorer), 0.0
        return Sum([(scale, scorer)], centre), scale * float(found[size])

    def _families(self) -> tuple[str, ...]:
        return *super()._families(), "ordinal"


def _preferences(training: Training) -> tuple[Training, Ints]:
    """Events, and for each an item that its user liked less."""
    if training.family == "implicit":
        zeros = training.with_zeros().take(np.arange(len(training), 3 * len(training)))
        return training.take(np.tile(np.arange(len(training)), 2)), zeros.items
    users = training.users
    order = np.lexsort((training.rng.random(len(users)), users))
    first, second = order[:-1], order[1:]
    gaps = training.responses[first] - training.responses[second]
    usable = (users[first] == users[second]) & (gaps != 0) & (users[first] != NOBODY)
    if not usable.any():
        raise InputError("pairwise needs users who gave different responses to different items")
    better, worse = np.where(gaps > 0, [first, second], [second, first])[:, usable]
    return training.take(better), training.items[worse]
