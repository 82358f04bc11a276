"""Running a recommender on the simulated site."""

from typing import Any, Protocol

import numpy as np
import polars as pl

from frontlist.evaluation.news_site import NewsSite
from frontlist.explore.policies import Policy
from frontlist.models.base import Model
from frontlist.numerics.arrays import Ints
from frontlist.online.gaussian import HOUR
from frontlist.recommender.recommender import Recommender

STEPS_PER_HOUR = 12  # so feedback is up to five minutes late


class Player(Protocol):
    def choose(self, readers: Ints, time: float) -> Ints:
        """A row of live stories for each reader, one for each slot."""

    def learn(self, log: pl.DataFrame) -> None: ...


class RandomPlayer:
    def __init__(self, site: NewsSite, seed: int = 0) -> None:
        self._site, self._rng = site, np.random.default_rng(seed)

    def choose(self, readers: Ints, time: float) -> Ints:
        return self._site.random_lists(len(readers), time, self._rng)

    def learn(self, log: pl.DataFrame) -> None:
        pass


class RecommenderPlayer:
    def __init__(
        self, site: NewsSite, model: Model[Any] | None, policy: Policy | None = None, seed: int = 0
    ) -> None:
        self._site, self._now = site, site.launch
        self.recommender = Recommender(model, policy, seed=seed, clock=lambda: self._now)
        self.recommender.add_items(site.items)
        self._stories = pl.Enum(site.items["item"])

    def choose(self, readers: Ints, time: float) -> Ints:
        self._now, slots = time, self._site.scenario.slots
        # Simulated readers do not tire of a story, so no player is made to avoid repeats.
        users = self._site.users["user"].gather(readers)
        shown = self.recommender.recommend_many(users, slots, include_seen=True)
        return shown["item"].cast(self._stories).to_physical().to_numpy().reshape(-1, slots)

    def learn(self, log: pl.DataFrame) -> None:
        self.recommender.learn(log)


def click_rate(site: NewsSite, player: Player) -> float:
    """Clicks per shown story over the live hours.

    The player learns from drawn clicks, but is scored by the true rates of what it showed, which
    takes the luck of the draws out of a comparison.
    """
    scenario, rates = site.scenario, []
    visits = max(1, scenario.visits_per_hour // STEPS_PER_HOUR)
    positions = np.tile(np.arange(1, scenario.slots + 1), visits)
    for step in range(scenario.live_hours * STEPS_PER_HOUR):
        time = site.launch + step * HOUR / STEPS_PER_HOUR
        readers = site.visitors(time, visits)
        shown = readers.repeat(scenario.slots), player.choose(readers, time).ravel(), positions
        rates.append(site.click_rates(*shown, time).mean())
        player.learn(site.log(*shown, time))
    return float(np.mean(rates))
