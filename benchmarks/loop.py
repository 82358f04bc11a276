"""The click rate of the whole loop on the simulated news site, beside Vowpal Wabbit.

None of these scenarios had a part in choosing frontlist's defaults. Vowpal Wabbit gets the best
of ten settings on each, picked on the very run that is reported.
"""

from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import polars as pl

import frontlist as fl
from benchmarks.common import header, row
from benchmarks.peers import VowpalWabbit
from frontlist.evaluation.news_site import NewsSite, Scenario
from frontlist.evaluation.simulation import RandomPlayer, RecommenderPlayer, click_rate

_SIZE = {"history_hours": 50, "live_hours": 24, "visits_per_hour": 600, "readers": 3000}
SCENARIOS = {
    "Short lives": Scenario(**_SIZE, live_stories=25, lifetime_hours=5, base_rate=0.05),
    "Rare clicks": Scenario(**_SIZE, live_stories=20, base_rate=0.015, quality_sd=0.7),
    "Strong tastes": Scenario(**_SIZE, live_stories=30, lifetime_hours=16, taste_sd=1.1),
}
SETTINGS = [
    "--epsilon 0.05",
    "--epsilon 0.05 -l 0.01",
    "--squarecb --gamma_scale 1000 -l 0.02",
    "--softmax --lambda 100",
    "--softmax --lambda 100 -l 0.1",
    "--softmax --lambda 100 -l 0.02",
    "--softmax --lambda 30 -l 0.02",
    "--softmax --lambda 300 -l 0.005",
    "--softmax --lambda 100 -l 0.005",
    "--softmax --lambda 300 -l 0.001 --power_t 0",
]
SEED = 101


def peer_rate(name, options):
    site = NewsSite(SCENARIOS[name], SEED)
    return click_rate(site, VowpalWabbit(site, options).pretrain(site.history()))


class Ceiling(RandomPlayer):
    """Knows every story's true rate for each age and region, without having to learn it."""

    def __init__(self, site):
        super().__init__(site)
        self._groups = site.users.select(pl.struct("age", "region").rank("dense") - 1)["age"]

    def choose(self, readers, time):
        site, groups, live = self._site, self._groups.to_numpy(), self._site.live(time)
        rates = site.click_rates(np.arange(len(groups))[:, None], live, np.ones(1), time)
        totals = np.eye(groups.max() + 1)[groups].T @ rates
        return live[totals.argmax(axis=1)][groups[readers], None]


def main():
    header(
        "Scenario", "Random", "Most popular", "frontlist", "Vowpal Wabbit", "Its best setting",
        "Ratio of lifts", "Ratio with perfect knowledge of stories",
    )  # fmt: skip
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        for name, scenario in SCENARIOS.items():
            site = NewsSite(scenario, SEED)
            data = fl.read(site.history(), site.users, site.items)
            random = click_rate(site, RandomPlayer(site))
            popular = click_rate(site, RecommenderPlayer(site, None))
            ours = np.mean(
                [
                    click_rate(
                        site, RecommenderPlayer(site, fl.RLFM(seed=seed).fit(data), seed=seed)
                    )
                    for seed in range(5)
                ]
            )
            rates = list(pool.map(peer_rate, [name] * len(SETTINGS), SETTINGS))
            theirs, best = max(zip(rates, SETTINGS, strict=True))
            shown = (f"{rate:.2%}" for rate in (random, popular, ours, theirs))
            lifts = np.array([ours, click_rate(site, Ceiling(site))]) - random
            row(name, *shown, f"`{best}`", *(f"{each:.2f}x" for each in lifts / (theirs - random)))


if __name__ == "__main__":
    main()
