"""The term `α_i + β_j + u_i'v_j + s_i'z̄_j`, where `z̄_j` is the topic shares of item `j`'s words.

To the users an item is a row `[β, v, z̄]` like any other, so `[α, u, s]` is one ordinary block. An
item's words are drawn from its Gram with `[β, v]` integrated out, and then `[β, v]` given them.
"""

from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np
from scipy.linalg import block_diag

from frontlist.numerics.arrays import Floats, pack
from frontlist.numerics.jit import kernel
from frontlist.sampler.blocks import Block
from frontlist.sampler.draws import JITTER
from frontlist.sampler.factors import FactorTerm, Side, record_aligned, split_scores
from frontlist.sampler.grams import gram_size
from frontlist.sampler.implicit import ImplicitBlock
from frontlist.sampler.lda import Allocation
from frontlist.sampler.priors import RegressionPrior
from frontlist.sampler.state import Rota
from frontlist.sampler.terms import Stretch, Working

GRAM_ENTRIES = 2**18  # held at once by each task
FIRST_STRETCH = 3.0  # Shares vary less than factors do, so affinities start this much wider.


class GivenGrams(Block):
    """A block without events of its own, whose Grams are written into `given` before each draw."""

    def __init__(self, prior: RegressionPrior, rng: np.random.Generator) -> None:
        no_events = np.zeros(0, np.int32)
        super().__init__(no_events, no_events, prior, 1.0, rng)
        assert self._grams is not None
        self.given = self._grams

    def grams(self, rows: slice, design: Floats, working: Working) -> Floats:
        return self.given[rows]


class TopicTerm(FactorTerm):
    """`items` holds the rows `[β, v, z̄]`, and its prior is idle. `free` has the prior of `[β, v]`.

    `slack` bounds how tightly responses can pin an item's shares; see `_loosen`. With 0 the words
    are drawn from their exact conditional. With `None` the shares stay at their recorded mean.
    """

    changing = (*FactorTerm.changing, "free", "allocation", "_whole")

    def __init__(
        self,
        users: Side,
        items: Side,
        free: Side,
        allocation: Allocation,
        slack: float | None,
        rng: np.random.Generator,
    ) -> None:
        super().__init__(users, items)
        self._free_block = GivenGrams(free.block.prior, rng)
        self.free, self.allocation = Side(self._free_block, free.newcomers), allocation
        self._slack, self._whole = slack, Rota([False, True])
        self._shares = allocation.averages["shares"] if slack is None else allocation.shares
        self._topics = slice(free.block.size, items.block.size)
        count, step = len(self._shares), GRAM_ENTRIES // gram_size(items.block.size) + 1
        self._spans = [slice(*ends) for ends in pairwise([*range(0, count, step), count])]
        users.block.values[:, self._topics] = 0
        scales = np.where(np.arange(users.block.size) < free.block.size, 1, FIRST_STRETCH)
        users.block.prior.stretch(scales, whole=False)
        self._join()

    def draw(self, working: Working) -> None:
        self._centre_affinities()
        design = self.users.design()
        self._draw_words(design, working)
        # Over-relaxing needs the last draw to have come from this conditional, and it has not.
        self.free.block.draw(design, replace(working, overrelaxation=0.0), [self.users.draw_priors])
        self._join()
        self.users.block.draw(self.items.design(), working, [self.free.draw_priors])

    def stretch(self) -> Stretch:
        """The users' biases, their factors and affinities, and the items' biases."""
        users, items, free = self.users.block, self.items.block, self.free.block
        whole, bias = next(self._whole), np.eye(1, free.size)
        coordinates = np.array([np.arange(users.size) == 0, np.arange(users.size) > 0], float)
        tables = users.stretchable(whole), free.stretchable(whole), items.values

        def pieces(rows: slice) -> list[Floats]:
            return list(split_scores(users.entities[rows], items.entities[rows], *tables))

        def apply(scales: Floats) -> None:
            users.stretch(scales[:2] @ coordinates, whole)
            free.stretch(np.where(bias[0], scales[2], 1), whole)
            self._join()

        costs = users.prior.stretch_cost(coordinates, whole), free.prior.stretch_cost(bias, whole)
        counts, squares = zip(*costs, strict=True)
        return Stretch(np.concatenate(counts), block_diag(*squares), pieces, apply)

    def record(self) -> None:
        self._first_spread = record_aligned(self.users, self.free, self._first_spread)
        if self._slack is not None:
            self.allocation.record()

    def settle(self) -> None:
        self.users.settle()
        self.free.settle()
        self._shares = self.allocation.averages["shares"]
        self._join()

    def _centre_affinities(self) -> None:
        """Leave what everyone likes to `β`, whose draw comes next and takes it up.

        Otherwise words would change topic to say how good their item is, which fits the known
        items and tells nothing of a new one.
        """
        users = self.users.block
        centre = users.values[:, self._topics].mean(axis=0)
        for table in users.values, users.prior.means, users.prior.coefficients[:1]:
            table[:, self._topics] -= centre

    def _draw_words(self, design: Floats, working: Working) -> None:
        """Also leaves the Grams of `[β, v]`, given the new shares."""
        items, free, slack = self.items.block, self._free_block, self._slack
        zeros = pack(items.zeros(design)) if isinstance(items, ImplicitBlock) else None

        def summarise(rows: slice) -> tuple[Floats, Floats | None]:
            grams = items.grams(rows, design, working)
            if zeros is not None:
                grams += zeros.astype(np.float32)
            if slack is None:
                return grams, None
            prior = free.prior
            of_shares = integrate_out(grams, prior.precision, prior.means[rows], items.size)
            return grams, _loosen(of_shares, self.allocation.size, slack)

        def draw(rows: slice, grams: Floats, of_shares: Floats | None) -> None:
            if of_shares is not None:
                self.allocation.draw(rows, of_shares)
            condition(grams, self._shares[rows], free.size, free.given[rows])

        # Words share one table and are drawn in turn, while the next items' events are summed.
        ready = summarise(self._spans[0])
        for rows, following in pairwise(self._spans):
            tasks = partial(draw, rows, *ready), partial(summarise, following)
            ready = working.workers.run(tasks)[1]
        draw(self._spans[-1], *ready)
        if slack is not None:
            self.allocation.finish_sweep()

    def _join(self) -> None:
        values, first = self.items.block.values, self._topics.start
        values[:, :first], values[:, self._topics] = self.free.block.values[:, :first], self._shares


def _loosen(grams: Floats, size: int, slack: float) -> Floats:
    """Weigh each item's responses by `1/(1 + slack²·c)`, where `c` is their precision for a share.

    No text says all that sets an item apart. If what responses see is `z̄` plus an error of sd
    `slack`, then even endless responses pin `z̄` no more tightly than that. Without this, a
    thousand ratings outvote fifty words, and the topics no longer say what words mean.
    """
    rows, columns = np.tril_indices(size)
    # The mean eigenvalue of C, leaving out the direction in which shares cannot move.
    weights = np.where(rows == columns, size - 1, -2).astype(np.float32) / (size * (size - 1))
    precisions = np.maximum(grams[:, : len(weights)] @ weights, 0)
    grams /= (1 + slack**2 * precisions)[:, None]
    return grams


@kernel
def integrate_out(grams: Floats, prior_precision: Floats, prior_means: Floats, size: int) -> Floats:
    """The Grams of the trailing coordinates, once the leading ones are summed over their prior."""
    free = len(prior_precision)
    kept = size - free
    reduced = np.empty((len(grams), (kept + 1) * (kept + 2) // 2), np.float32)
    gram, column = np.empty(grams.shape[1]), np.empty(size + 1)
    for item in range(len(grams)):
        for entry in range(len(gram)):
            gram[entry] = grams[item, entry]
        for a in range(free):
            gram[a * (a + 3) // 2] *= JITTER
            for b in range(free):
                gram[size * (size + 1) // 2 + a] += prior_precision[a, b] * prior_means[item, b]
                if b <= a:
                    gram[a * (a + 1) // 2 + b] += prior_precision[a, b]
        for pivot in range(free):
            scale = 1 / np.sqrt(gram[pivot * (pivot + 3) // 2])
            for a in range(pivot + 1, size + 1):
                row = a * (a + 1) // 2
                along = column[a] = gram[row + pivot] * scale
                for b in range(pivot + 1, a + 1):
                    gram[np.uintp(row + b)] -= along * column[np.uintp(b)]
        for a in range(kept + 1):
            source, target = (a + free) * (a + free + 1) // 2 + free, a * (a + 1) // 2
            for b in range(a + 1):
                reduced[item, np.uintp(target + b)] = gram[np.uintp(source + b)]
    return reduced


@kernel
def condition(grams: Floats, shares: Floats, free: int, given: Floats) -> None:
    """The Grams of the `free` leading coordinates, with the trailing ones fixed at `shares`."""
    size, shift_row = free + shares.shape[1], free * (free + 1) // 2
    for item in range(len(grams)):
        for entry in range(shift_row):
            given[item, entry] = grams[item, entry]
        for a in range(free):
            shift = np.float64(grams[item, size * (size + 1) // 2 + a])
            for k in range(free, size):
                shift -= grams[item, k * (k + 1) // 2 + a] * shares[item, k - free]
            given[item, shift_row + a] = shift
        given[item, shift_row + free] = 0
