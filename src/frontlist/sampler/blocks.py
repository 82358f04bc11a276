"""A block: one latent vector for each entity of a kind, such as each user."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from frontlist.numerics.arrays import Floats, Ints, group_by
from frontlist.numerics.team import ALONE, Partitioning, Team
from frontlist.sampler.draws import draw_blocks, invert_blocks
from frontlist.sampler.grams import gram_size, sum_grams
from frontlist.sampler.priors import RegressionPrior
from frontlist.sampler.state import Rota
from frontlist.sampler.terms import Working
from frontlist.sampler.workers import RowRange, Task, cuts, divide

ENTITY_COST = 20  # drawing an entity takes about as long as summing this many events
THIN = 10  # the information, in units of the response's variance, below which an entity is thin


class Block:
    """Given everything else, the score is linear in a block, so its draw is Gaussian.

    `entities[n]` is the entity of event `n`, and `partners[n]` is the row of the term's design
    table that multiplies it there. `information` is the family's. Each member of `team` has some of
    every entity's events, and they all make the same draw from the summed Grams.
    """

    changing: tuple[str, ...] = ("values", "means", "prior", "_parts", "_interweave")

    def __init__(
        self,
        entities: Ints,
        partners: Ints,
        prior: RegressionPrior,
        information: Floats | float,
        rng: np.random.Generator,
        team: Team = ALONE,
    ) -> None:
        self.spread, rng = Partitioning(prior.team, team), prior.team.own(rng)
        self.entities, self.prior, self.size = entities, prior, prior.size
        count = len(prior.means)
        order, self._starts = group_by(entities, count)
        is_sorted = bool((entities[:-1] <= entities[1:]).all())
        self._order = np.empty(0, np.int32) if is_sorted else order
        self._partners = partners if is_sorted else partners[order]

        cost = team.sum(self._starts) // team.size + ENTITY_COST * np.arange(count + 1)
        self._parts = divide(np.searchsorted(cost, cuts(int(cost[-1]))), rng)

        totals: np.ndarray
        if isinstance(information, np.ndarray):
            totals = team.sum(np.bincount(entities, information, count))
        else:
            totals = information * team.sum(np.diff(self._starts))
        typical = prior.team.max(float(np.median(totals)) if count else 0.0)
        self._grams = None
        if typical < THIN:
            self._grams = np.empty((count, gram_size(self.size)), np.float32)
        # The more an entity's events say, the less its prior needs the second draw.
        self._interweave = Rota([True] + [False] * int(2 * min(typical, THIN)))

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
        self._each_part(
            partial(self._draw_part, working.overrelaxation), design, working, meanwhile
        )
        if self._grams is not None and next(self._interweave):
            self.prior.draw_with_blocks(self._grams, self.values)

    def solve(self, design: Floats, working: Working, centres: Floats) -> None:
        """Set every entity to its conditional mean, under priors centred on `centres`."""

        def solve_part(part: RowRange, grams: Floats) -> None:
            rows = part.rows
            still, precision = np.zeros((len(grams), self.size), np.float32), self.prior.precision
            draw_blocks(
                grams, precision, centres[rows], still, 0.0, self.means[rows], self.values[rows]
            )

        self._each_part(solve_part, design, working)

    def start_at(self, rows: Ints, means: Floats, deviations: Floats | float) -> None:
        """Before the first draw, put some entities near where an earlier fit left them."""
        sds = np.sqrt(self.prior.covariance.diagonal())
        noise = (self.values[rows] - self.prior.means[rows])[:, : self.size] / sds
        self.values[rows, : self.size] = means + deviations * noise

    def draw_prior(self) -> None:
        self.prior.draw(self.values)

    def grams(self, rows: slice, design: Floats, working: Working) -> Floats:
        """This member's Grams of a range of entities; see `sum_grams` for `design`."""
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
        packed = np.empty((len(self.values), gram_size(self.size - 1)), np.float32)

        def invert(part: RowRange, grams: Floats) -> None:
            invert_blocks(grams, self.prior.precision, packed[part.rows])

        self._each_part(invert, design, working)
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

    def _each_part(
        self,
        use: Callable[[RowRange, Floats], None],
        design: Floats,
        working: Working,
        meanwhile: Sequence[Task] = (),
    ) -> None:
        """Call `use` with each part and its Grams over all events."""
        each, parts, team = working.workers.map, self._parts, self.spread.events

        def own(part: RowRange) -> Floats:
            return self.grams(part.rows, design, working)

        if team.size == 1:
            each(lambda part: use(part, own(part)), parts, meanwhile)
            return
        grams = team.sum(np.concatenate(each(own, parts, meanwhile)))
        if self._grams is not None:
            self._grams = grams
        each(lambda part: use(part, grams[part.rows]), parts)

    def _draw_part(self, overrelaxation: float, part: RowRange, grams: Floats) -> None:
        rows, prior = part.rows, self.prior
        noise = part.rng.standard_normal((len(grams), self.size), np.float32)
        if not self.noisy:
            noise[:] = 0
        drawn = self.means[rows], self.values[rows]
        draw_blocks(grams, prior.precision, prior.means[rows], noise, overrelaxation, *drawn)
