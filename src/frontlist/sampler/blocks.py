"""A block: one latent vector for each entity of a kind, such as each user."""

from collections.abc import Sequence
from functools import partial
from itertools import cycle

import numpy as np

from frontlist.numerics.arrays import Floats, Ints, group_by, pack, unpack
from frontlist.sampler.draws import JITTER, draw_blocks
from frontlist.sampler.grams import gram_size, sum_grams
from frontlist.sampler.priors import RegressionPrior
from frontlist.sampler.workers import Part, Task, cuts, divide
from frontlist.sampler.working import Working

ENTITY_COST = 20  # drawing an entity takes about as long as summing this many events
THIN = 10  # the information, in units of the response's variance, below which an entity is thin


class Block:
    """Given everything else, the score is linear in a block, so its draw is Gaussian.

    `entities[n]` is the entity of event `n`, and `partners[n]` is the row of the term's design
    table that multiplies it there. `information` is the family's.
    """

    def __init__(
        self,
        entities: Ints,
        partners: Ints,
        prior: RegressionPrior,
        information: Floats | float,
        rng: np.random.Generator,
    ) -> None:
        self.entities, self.prior, self.size = entities, prior, prior.size
        count = len(prior.means)
        order, self._starts = group_by(entities, count)
        is_sorted = bool((entities[:-1] <= entities[1:]).all())
        self._order = np.empty(0, np.int32) if is_sorted else order
        self._partners = partners if is_sorted else partners[order]

        cost = self._starts + ENTITY_COST * np.arange(count + 1)
        self._parts = divide(np.searchsorted(cost, cuts(int(cost[-1]))), rng)

        if isinstance(information, np.ndarray):
            typical = float(np.median(np.bincount(entities, information, count)))
        else:
            typical = information * float(np.median(np.diff(self._starts)))
        self._grams = None
        if typical < THIN:
            self._grams = np.empty((count, gram_size(self.size)), np.float32)
        # The more an entity's events say, the less its prior needs the second draw.
        self._interweave = cycle([True] + [False] * int(2 * min(typical, THIN)))

        self.noisy = True
        """Without noise a draw is the conditional mean: a step of alternating least squares."""
        self.values = prior.means.copy()
        first = rng.standard_normal((count, self.size), np.float32)
        self.values[:, : self.size] += first * np.sqrt(
            prior.covariance.diagonal(), dtype=np.float32
        )
        self.means = np.zeros((count, self.size), np.float32)
        """The means of the latest draw. Averaging them is less noisy than averaging the draws."""

    def draw(self, design: Floats, working: Working, meanwhile: Sequence[Task] = ()) -> None:
        """Draw every entity. `meanwhile` is independent serial work to overlap with it."""
        working.workers.map(partial(self._draw_part, design, working), self._parts, meanwhile)
        if self._grams is not None and next(self._interweave):
            self.prior.draw_with_blocks(self._grams, self.values)

    def solve(self, design: Floats, working: Working, centres: Floats) -> None:
        """Set every entity to its conditional mean, under priors centred on `centres`."""

        def solve_part(part: Part) -> None:
            rows, grams = part.rows, self.grams(part.rows, design, working)
            still, precision = np.zeros((len(grams), self.size), np.float32), self.prior.precision
            draw_blocks(
                grams, precision, centres[rows], still, 0.0, self.means[rows], self.values[rows]
            )

        working.workers.map(solve_part, self._parts)

    def draw_prior(self) -> None:
        self.prior.draw(self.values)

    def grams(self, rows: slice, design: Floats, working: Working) -> Floats:
        """The Grams of a range of entities; see `sum_grams` for `design`."""
        if self._grams is None:
            grams = np.empty((rows.stop - rows.start, gram_size(self.size)), np.float32)
        else:
            grams = self._grams[rows]
        starts, precision = self._starts[rows.start :], working.precision
        sum_grams(
            starts, self._order, self._partners, design, working.pairs, precision, self.size, grams
        )
        return grams

    def covariances(self, design: Floats, working: Working) -> Floats:
        """Each entity's packed `(Σ⁻¹ + Σ w·f·f')⁻¹`. The block cannot be drawn afterwards."""
        self._grams = None
        entries = gram_size(self.size - 1)
        packed = np.empty((len(self.values), entries), np.float32)
        jitter = np.where(np.eye(self.size), JITTER, 1)

        def invert(part: Part) -> None:
            likelihood = unpack(self.grams(part.rows, design, working)[:, :entries])
            packed[part.rows] = pack(np.linalg.inv(likelihood * jitter + self.prior.precision))

        working.workers.map(invert, self._parts)
        return packed

    def stretchable(self, whole: bool) -> Floats:
        """The values, or only their deviations from the prior's means."""
        return self.values if whole else self.values - self.prior.means

    def stretch(self, scales: Floats, whole: bool) -> None:
        growth = (scales - 1).astype(np.float32)
        fixed = 0 if whole else self.prior.means[:, : self.size]
        for values in self.values[:, : self.size], self.means:
            values += growth * (values - fixed)
        self.prior.stretch(scales, whole)

    def _draw_part(self, design: Floats, working: Working, part: Part) -> None:
        rows, prior = part.rows, self.prior
        grams = self.grams(rows, design, working)
        noise = part.rng.standard_normal((len(grams), self.size), np.float32)
        if not self.noisy:
            noise[:] = 0
        draw_blocks(
            grams,
            prior.precision,
            prior.means[rows],
            noise,
            working.rebound,
            self.means[rows],
            self.values[rows],
        )
