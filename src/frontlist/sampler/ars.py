"""The E-step by adaptive rejection sampling (Agarwal and Chen 2016, sections 8.2.2 and 8.4.2)."""

from collections.abc import Sequence

import numpy as np

from frontlist.numerics.arrays import Floats, Ints
from frontlist.numerics.jit import kernel
from frontlist.sampler.blocks import Block
from frontlist.sampler.em import EstimatedPrior, UnturnedTerm
from frontlist.sampler.families import ALL_ONES, Logistic
from frontlist.sampler.priors import RegressionPrior
from frontlist.sampler.rejection import MASS, MOST_TANGENTS, draw_step
from frontlist.sampler.terms import Working
from frontlist.sampler.workers import RowRange, Task


class RejectionLogistic(Logistic):
    """Remembers its working response, so that a block can recover the rest of each score.

    Only the event's regression is drawn from that response.
    """

    def __init__(self, clicks: Floats, views: Floats = ALL_ONES) -> None:
        super().__init__(clicks, views)
        self.targets = np.zeros(len(clicks), np.float32)

    def fill(self, part: RowRange, scores: Floats, own: Floats, pairs: Floats) -> float:
        super().fill(part, scores, own, pairs)
        self.targets[part.rows] = pairs[:, 0] + scores - own
        return 0.0

    hurry = fill


class RejectionBlock(Block):
    """Draws one coordinate at a time from the exact likelihood. Factors may be kept `positive`."""

    def __init__(
        self,
        entities: Ints,
        partners: Ints,
        prior: RegressionPrior,
        family: RejectionLogistic,
        rng: np.random.Generator,
        positive: bool = False,
    ) -> None:
        super().__init__(entities, partners, prior, family.information(), rng)
        self._family, self._floors = family, np.full(self.size, -np.inf)
        if positive:
            self._floors[1:], self.values[:, 1:] = 0, abs(self.values[:, 1:])

    def start_at(self, rows: Ints, means: Floats, deviations: Floats | float) -> None:
        super().start_at(rows, means, deviations)
        self.values[:, : self.size] = np.maximum(self.values[:, : self.size], self._floors)

    def draw(self, design: Floats, working: Working, meanwhile: Sequence[Task] = ()) -> None:
        family, prior = self._family, self.prior

        def draw_part(part: RowRange) -> None:
            rows = part.rows
            _draw_coordinates(
                self._starts[rows.start : rows.stop + 1],
                self._order,
                self._partners,
                design,
                (family.responses, family.weights, family.targets, working.pairs),
                prior.precision,
                prior.means[rows],
                self._floors,
                self.values[rows],
                part.rng,
            )
            self.means[rows] = self.values[rows, : self.size]  # There is no closed form.

        working.workers.map(draw_part, self._parts, meanwhile)


class DiagonalPrior(EstimatedPrior):
    """ARSID's prior for users, whose coordinates are independent."""

    def constrain(self, covariance: Floats) -> Floats:
        return np.diag(covariance.diagonal())


class UnitPrior(EstimatedPrior):
    """ARSID's prior for items, whose factors are independent and of variance 1."""

    def constrain(self, covariance: Floats) -> Floats:
        return np.diag(np.append(covariance[0, 0], np.ones(self.size - 1)))


class IdentifiedTerm(UnturnedTerm):
    """ARSID's term: the users' factors are centred, and ordered by falling variance."""

    def draw(self, working: Working) -> None:
        super().draw(working)
        users, items = self.users.block, self.items.block
        centre = self.users.centre()
        # The items' biases take up the difference, so no score changes.
        for of_users, of_items in (users.values, items.values), (users.means, items.means):
            of_users[:, 1 : users.size] -= centre
            of_items[:, 0] += of_items[:, 1 : users.size] @ centre

    def settle(self) -> None:
        """No draw depends on what the factors are called, so one sort at the end is enough."""
        variances = self.users.averages["covariance"].diagonal()
        order = np.append(0, 1 + np.argsort(-variances[1:]))
        for sums in self.users.averages.sums, self.items.averages.sums:
            for name in "blocks", "newcomer_coefficients":
                sums[name] = sums[name][:, order]
            for name in "covariance", "newcomer_covariance", "explained":
                sums[name] = sums[name][np.ix_(order, order)]
        super().settle()


@kernel
def _draw_coordinates(
    starts: Ints,
    order: Ints,
    partners: Ints,
    design: Floats,
    events: tuple[Floats, Floats, Floats, Floats],
    precision: Floats,
    prior_means: Floats,
    floors: Floats,
    values: Floats,
    rng: np.random.Generator,
) -> None:
    """One scan of each entity's coordinates. The first four arguments are as for `sum_grams`."""
    all_clicks, all_views, targets, pairs = events
    size, most = len(precision), 0
    for entity in range(len(values)):
        most = max(most, starts[entity + 1] - starts[entity])
    columns, hull = np.empty((size, most), np.float32), np.empty((MASS + 1, MOST_TANGENTS))
    scores, clicks, views = np.empty(most), np.empty(most), np.empty(most)
    for entity in range(len(values)):
        first, count = starts[entity], starts[entity + 1] - starts[entity]
        for n in range(count):
            event, partner = order[first + n] if len(order) else first + n, partners[first + n]
            score = np.float64(targets[event]) - pairs[event, 0] - design[partner, size]
            for a in range(size):
                columns[a, n] = design[partner, a]
                score += columns[a, n] * values[entity, a]
            scores[n], clicks[n] = score, all_clicks[event]
            views[n] = all_views[event] if len(all_views) else 1.0
        own = scores[:count]
        for a in range(size):
            pull, column = 0.0, columns[a]
            for b in range(size):
                pull += precision[a, b] * (prior_means[entity, b] - values[entity, b])
            centre, floor = pull / precision[a, a], floors[a] - values[entity, a]
            step = draw_step(
                (own, column, clicks, views), centre, precision[a, a], floor, hull, rng
            )
            values[entity, a] += step
            for n in range(count):
                own[n] += step * column[n]
