"""One scheme, run through one world."""

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from frontlist.evaluation.schemes.world import World
from frontlist.explore.interval import Interval, upcoming_items
from frontlist.explore.policies import Policy
from frontlist.numerics.arrays import Floats, Ints
from frontlist.online.gamma import negative_binomial

DISCOUNTS = (1.0, 0.99, 0.97, 0.95, 0.9, 0.85, 0.8, 0.7, 0.6, 0.5)


class RunClicks(NamedTuple):
    """Expected clicks at the true rates, which takes the luck of the draws out of a comparison.

    The favourite is the item that the scheme estimates to be best. The last three numbers are the
    scheme's traits (Agarwal and Chen 2016, 6.5.2).
    """

    click_rate: float
    regret: float
    """The share of the oracle's clicks that is lost."""
    lift: float
    """The gain over an oracle that must show all segments the same item."""
    favourite_share: float
    favourite_regret: float
    other_regret: float


class Stage:
    """A world laid out by interval, once for all the schemes that are run through it."""

    def __init__(self, world: World) -> None:
        self.world = world
        first, end = world.span or (0, len(world.traffic))
        lives = world.ends - world.starts + 1
        places = lives.cumsum() - lives - world.starts
        beyond = np.full(max(world.ends.max() + 1 - len(world.traffic), 0), world.traffic.mean())
        self.traffic = np.concatenate([world.traffic, beyond]) / len(world.rates)
        totals, self.steps = self.traffic.cumsum(), list[tuple[int, Ints, Floats, Floats]]()
        for time in range(first, end):
            live = np.flatnonzero((world.starts <= time) & (time <= world.ends))
            if len(live):
                later = totals[world.ends[live]] - totals[time]
                self.steps.append((time, live, later, world.rates[:, places[live] + time]))

    def play(self, scheme: Policy, rng: np.random.Generator) -> RunClicks:
        rows = [
            (state.views, shares @ rates, rates.max(), shares[top], shares[top] * rates[top])
            for segment in range(len(self.world.rates))
            for state, shares, rates, _ in self._serve(scheme, segment, rng)
            for top in [state.rates.argmax()]
        ]
        views, earned, best, on_top, earned_on_top = np.array(rows).T
        blind = sum(
            self.traffic[time] * rates.sum(axis=0).max() for time, _, _, rates in self.steps
        )

        def regret(got: Floats, possible: Floats) -> float:
            total = views @ possible
            return float(1 - views @ got / total) if total > 1e-9 * (views @ best) else 0.0

        return RunClicks(
            float(views @ earned / views.sum()),
            regret(earned, best),
            float(views @ earned / blind - 1),
            float(views @ on_top / views.sum()),
            regret(earned_on_top, on_top * best),
            regret(earned - earned_on_top, (1 - on_top) * best),
        )

    def likeliest_discount(self, scheme: Policy, rng: np.random.Generator) -> float:
        """The discount that best predicts each interval's clicks in one run of `scheme`."""
        world, discounts, scores = (
            self.world,
            np.array(DISCOUNTS)[:, None],
            np.zeros(len(DISCOUNTS)),
        )
        log = [(c, shares * state.views) for state, shares, _, c in self._serve(scheme, 0, rng)]
        counts, prior = np.zeros((2, len(DISCOUNTS), len(world.starts))), np.array(world.prior)
        for step, (_, live, _, _) in enumerate(self.steps):
            alpha, gamma = counts[:, :, live] + prior[:, None, None]
            scores += negative_binomial(*log[step], alpha, gamma).sum(axis=1)
            counts[:, :, live] *= discounts
            if (known := step - world.delay) >= 0:
                counts[:, :, self.steps[known][1]] += np.array(log[known])[:, None]
        return DISCOUNTS[scores.argmax()]

    def _serve(
        self, scheme: Policy, segment: int, rng: np.random.Generator
    ) -> Iterator[tuple[Interval, Floats, Floats, Floats]]:
        """Each interval's state, plan, true rates and clicks."""
        world, (prior_clicks, prior_views) = self.world, self.world.prior
        clicks, views, gains = np.zeros((3, len(world.starts)))
        waiting: deque[tuple[Ints, Floats, Floats]] = deque()
        for time, live, later, rates in self.steps:
            state = Interval(
                prior_clicks + clicks[live], prior_views + views[live], later,
                float(self.traffic[time]), world.discount, gains[live],
            )  # fmt: skip
            if scheme.uses_upcoming:
                horizon = world.ends[live].max()
                soon = np.flatnonzero((world.starts > time) & (world.starts <= horizon))
                upcoming = upcoming_items(
                    np.full(len(soon), prior_clicks), np.full(len(soon), prior_views),
                    world.starts[soon] - float(time), world.ends[soon] - float(time),
                    horizon - time, self.traffic[time : horizon + 1],
                )  # fmt: skip
                state = state._replace(upcoming=upcoming)
            shares = scheme.shares(state)
            shown = shares * state.views
            waiting.append((live, rng.poisson(shown * rates[segment]).astype(float), shown))
            yield state, shares, rates[segment], waiting[-1][1]
            if world.discount < 1:
                clicks[live] *= world.discount
                views[live] *= world.discount
            if len(waiting) > world.delay:
                items, clicked, shown = waiting.popleft()
                clicks[items] += clicked
                views[items] += shown
                if scheme.uses_gains:
                    gains[items] += clicked / np.maximum(shown, 1e-9)
