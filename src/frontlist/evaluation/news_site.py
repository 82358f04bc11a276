"""A simulated news site, whose stories live for hours and whose true click rates are known.

The truth is not an RLFM: tastes are skewed, stories age, and appeal saturates. A story's section
and format, and a reader's age and region, reveal only part of it.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.special import expit, logit

from frontlist.numerics.arrays import Floats, Ints
from frontlist.online.gaussian import DAY, HOUR

SECTIONS = np.array(
    ["politics", "sport", "business", "science", "culture", "travel", "health", "technology"]
)
FORMATS = np.array(["report", "opinion", "video", "live"])
AGES = np.array(["18-24", "25-34", "35-49", "50-64", "65+"])
REGIONS = np.array(["north", "south", "east", "west", "capital", "abroad"])
TOPICS = 6


@dataclass(frozen=True)
class Scenario:
    readers: int = 5000
    live_stories: int = 40
    lifetime_hours: float = 10
    visits_per_hour: int = 1000
    slots: int = 1
    history_hours: int = 150
    live_hours: int = 60
    base_rate: float = 0.035
    quality_sd: float = 0.5
    """How much stories differ for everyone, in log-odds."""
    taste_sd: float = 0.8
    """How much a story's appeal differs among readers."""
    explained: float = 0.6
    """The share of the variance in tastes and topics that features explain."""
    ageing: float = 0.4
    """The log-odds that a story loses over its life."""


class NewsSite:
    """Hour 0 is `start`, in seconds since 1970. The history comes first, then the live hours."""

    def __init__(self, scenario: Scenario, seed: int, start: float = 1.8e9) -> None:
        self.scenario, self.start, self._seed = scenario, start, seed
        rng = np.random.default_rng([seed, 0])

        def traits(*columns: tuple[Ints, int], width: int) -> Floats:
            known = sum(rng.standard_normal((levels, width))[codes] for codes, levels in columns)
            own = rng.gamma(4, 0.5, (len(columns[0][0]), width)) - 2
            share = scenario.explained
            return known * np.sqrt(share / len(columns)) + own * np.sqrt(1 - share)

        count = scenario.readers
        ages, regions = rng.integers(len(AGES), size=count), rng.integers(len(REGIONS), size=count)
        reader_traits = traits((ages, len(AGES)), (regions, len(REGIONS)), width=TOPICS + 1)
        self._eagerness, self._tastes = 0.4 * reader_traits[:, 0], reader_traits[:, 1:]
        activity = rng.lognormal(0, 1.2, count)
        self._activity = np.cumsum(activity / activity.sum())
        names = [f"reader-{number}" for number in range(count)]
        self.users = pl.DataFrame({"user": names, "age": AGES[ages], "region": REGIONS[regions]})

        life, hours = scenario.lifetime_hours, scenario.history_hours + scenario.live_hours
        count = int(scenario.live_stories * (hours + 2 * life) / life)
        starts = start + HOUR * np.linspace(-2 * life, hours, count)
        self._starts, self._ends = starts, starts + HOUR * life * rng.uniform(0.5, 1.5, count)
        sections = rng.integers(len(SECTIONS), size=count)
        formats = rng.integers(len(FORMATS), size=count)
        self._topics = traits((sections, len(SECTIONS)), width=TOPICS) / np.sqrt(TOPICS)
        usual = 0.5 * traits((sections, len(SECTIONS)), (formats, len(FORMATS)), width=1)[:, 0]
        self._quality = scenario.quality_sd * (usual + np.sqrt(0.75) * rng.standard_normal(count))
        self.items = pl.DataFrame(
            {
                "item": [f"story-{number}" for number in range(count)],
                "section": SECTIONS[sections],
                "format": FORMATS[formats],
                "starts": self._starts,
                "ends": self._ends,
            }
        )

    @property
    def launch(self) -> float:
        """When the history ends and the live hours begin."""
        return self.start + HOUR * self.scenario.history_hours

    def live(self, time: float) -> Ints:
        return np.flatnonzero((self._starts <= time) & (time < self._ends))

    def visitors(self, time: float, count: int) -> Ints:
        """Who comes at `time`. They are the same whatever is being tested."""
        draws = np.random.default_rng([self._seed, 1, int(time - self.start)]).random(count)
        return np.minimum(self._activity.searchsorted(draws), len(self._activity) - 1)

    def click_rates(self, readers: Ints, stories: Ints, positions: Ints, time: float) -> Floats:
        scenario = self.scenario
        match = scenario.taste_sd * (self._tastes[readers] * self._topics[stories]).sum(axis=-1)
        age = (time - self._starts[stories]) / (self._ends - self._starts)[stories]
        appeal = self._quality[stories] + 3 * np.tanh(match / 3) - scenario.ageing * (age - 0.5)
        daily = 0.2 * np.sin(2 * np.pi * (time - self.start) / DAY)
        odds = logit(scenario.base_rate) + self._eagerness[readers] + appeal + daily
        return expit(odds) * positions**-0.6

    def log(self, readers: Ints, stories: Ints, positions: Ints, time: float) -> pl.DataFrame:
        """The events of showing these stories, with clicks drawn from the truth."""
        draws = np.random.default_rng([self._seed, 2, int(time - self.start)]).random(len(readers))
        return pl.DataFrame(
            {
                "user": self.users["user"].gather(readers),
                "item": self.items["item"].gather(stories),
                "position": positions,
                "time": np.full(len(readers), time),
                "click": (draws < self.click_rates(readers, stories, positions, time)).astype(int),
            }
        )

    def random_lists(self, visits: int, time: float, rng: np.random.Generator) -> Ints:
        live = self.live(time)
        return live[rng.random((visits, len(live))).argsort(axis=1)[:, : self.scenario.slots]]

    def history(self) -> pl.DataFrame:
        """The log of a site that showed live stories at random."""
        scenario, rng, hours = self.scenario, np.random.default_rng([self._seed, 3]), []
        visits, slots = scenario.visits_per_hour, scenario.slots
        for time in self.start + HOUR * np.arange(scenario.history_hours):
            stories = self.random_lists(visits, time, rng).ravel()
            readers = self.visitors(time, visits).repeat(slots)
            log = self.log(readers, stories, np.tile(np.arange(1, slots + 1), visits), time)
            hours.append(log.with_columns(probability=1 / len(self.live(time))))
        return pl.concat(hours)
