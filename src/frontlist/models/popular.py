"""The most-popular model: one click rate for each item, and no user data."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from frontlist.data.dataset import Dataset
from frontlist.data.events import Descriptions, Events
from frontlist.data.ids import IdColumn
from frontlist.errors import InputError
from frontlist.metrics.accuracy import click_losses
from frontlist.models.base import Learner, Model, Progress, require_responses, weighted_counts
from frontlist.models.roster import Array, Roster
from frontlist.models.search import climb, tail_of
from frontlist.numerics.arrays import Floats, Ints
from frontlist.online import gamma
from frontlist.online.gaussian import DAY, HOUR
from frontlist.online.slots import slots_of

HALF_LIVES = (365 * DAY, 30 * DAY, 7 * DAY, DAY, 6 * HOUR)


class FittedPopular(msgspec.Struct, frozen=True):
    roster: Roster
    half_life: float
    rates: dict[str, Array]


class PopularLearner(Learner):
    def __init__(self, roster: Roster, half_life: float, rates: gamma.Rates) -> None:
        super().__init__(roster, clicks=True)
        self._half_life = float(half_life)
        self.rates = gamma.with_items(rates, len(self.items))

    def add_items(self, names: Sequence[str]) -> Ints:
        rows = self.items.add(names)
        self.rates = gamma.with_items(self.rates, len(self.items))
        return rows

    def score(
        self, users: IdColumn, features: Descriptions, starts: Ints, candidates: Ints
    ) -> Floats:
        return gamma.score_items(self.rates, candidates)

    def follow(self, events: Events, now: float, *, predict: bool, learn: bool) -> Floats:
        if learn:
            events.require_clicks()
        rows = events.items.spread(self.add_items(events.items.names))
        columns = np.array([events.column("time", now), *weighted_counts(events)])
        slots = slots_of(events.column("position", 1))
        return gamma.follow_clicks(
            self.rates, len(self.items), self._half_life, rows, slots, columns, learn
        )


@dataclass
class Popular(Model[FittedPopular]):
    """Dynamic Gamma-Poisson click rates, with learned slot effects. It can serve unfitted.

    Args:
        half_life: Seconds in which a click loses half its weight. `fit` chooses it by
            predictive likelihood; without a fit it is a day.
    """

    name = "popular"
    fitted_type = FittedPopular

    half_life: float | None = None

    def __post_init__(self) -> None:
        if self.half_life is not None and not 0 < self.half_life < np.inf:
            raise InputError(f"half_life must be a positive number, not {self.half_life}")
        rates = gamma.start_rates()._asdict()
        self.fitted = FittedPopular(Roster.empty(), self.half_life or DAY, rates)

    def learner(self) -> Learner:
        fitted = self.fitted
        rates = gamma.Rates(**{name: array.copy() for name, array in fitted.rates.items()})
        return PopularLearner(fitted.roster, fitted.half_life, rates)

    def summary(self) -> dict[str, Any]:
        rates = gamma.Rates(**self.fitted.rates)
        slots = int(rates.state[gamma.SLOTS_IN_USE])
        return super().summary() | {
            "half_life_days": self.fitted.half_life / DAY,
            "new_item_rate": float(rates.state[gamma.PRIOR_MEAN]),
            "slot_multipliers": rates.slot_effects[:slots].tolist(),
        }

    def _fit(self, data: Dataset, progress: Progress) -> FittedPopular:
        require_responses(data.events)
        data.events.require_clicks()
        roster, tail = Roster.of(data, clicks=True), tail_of(data.events)

        def follow(events: Events, half_life: float) -> tuple[PopularLearner, Floats]:
            learner = PopularLearner(roster, half_life, gamma.start_rates())
            return learner, learner.follow(events, -np.inf, predict=True, learn=True)[0]

        def loss(half_life: float) -> float:
            clicks, views = weighted_counts(tail)
            return float(click_losses(clicks, follow(tail, half_life)[1], views).sum())

        half_life = self.half_life or (climb(HALF_LIVES, loss) if "time" in tail.numbers else DAY)
        learner, _ = follow(data.events.take(data.events.in_time_order()), half_life)
        # One EM step comes with every few events, which a short log of counts does not supply.
        for _ in range(50):
            gamma.refit(learner.rates, len(roster.items), half_life)
        progress(1, 1)
        return FittedPopular(roster, half_life, learner.rates._asdict())
