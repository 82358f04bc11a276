"""FOBFM's click rate on the simulated news site when no visitor has an id, beside its peers.

None of these scenarios had a part in choosing FOBFM's defaults. Each peer gets its best setting on
each, picked on the very run that is reported. Name scenarios as arguments to run only those.
"""

import sys
from dataclasses import replace

import numpy as np
import polars as pl
from mabwiser.mab import LearningPolicy

import frontlist as fl
from benchmarks import loop
from benchmarks.common import header, row
from benchmarks.peers import Mabwiser, VowpalWabbit
from frontlist.evaluation.news_site import TOPICS, NewsSite
from frontlist.evaluation.simulation import RandomPlayer, RecommenderPlayer, click_rate

SEED = 101
VOWPAL_WABBIT = [
    "--epsilon 0.05 -l 0.01",
    "--squarecb --gamma_scale 1000 -l 0.02",
    "--softmax --lambda 100",
    "--softmax --lambda 100 -l 0.02",
    "--softmax --lambda 100 -l 0.005",
    "--softmax --lambda 300 -l 0.001 --power_t 0",
]
MABWISER = [
    *(
        (LearningPolicy.LinUCB(alpha, ridge), False)
        for alpha in (0.05, 0.15, 0.4)
        for ridge in (20, 150)
    ),
    *((LearningPolicy.LinTS(alpha, 50), False) for alpha in (0.03, 0.1)),
    (LearningPolicy.LinUCB(0.15, 50), True),
]


class InterestsSite(NewsSite):
    """Readers also list four of a hundred interests, and it is those that reveal their tastes."""

    def __init__(self, scenario, seed, interests=100, held=4):
        super().__init__(scenario, seed)
        rng, share = np.random.default_rng([seed, 4]), scenario.explained
        listed = rng.random((scenario.readers, interests)).argsort(axis=1)[:, :held]
        known = rng.standard_normal((interests, TOPICS))[listed].sum(axis=1) / np.sqrt(held)
        own = rng.gamma(4, 0.5, known.shape) - 2
        self._tastes = known * np.sqrt(share) + own * np.sqrt(1 - share)
        names = [[f"interest-{number}" for number in each] for each in listed]
        self.users = self.users.with_columns(interests=pl.Series(names))


SCENARIOS = {name: (NewsSite, scenario) for name, scenario in loop.SCENARIOS.items()} | {
    "Many features": (InterestsSite, replace(loop.SCENARIOS["Strong tastes"], history_hours=150))
}


def without_ids(site, log):
    return log.join(site.users, on="user", maintain_order="left").drop("user")


def fit(site, **settings):
    features = site.users.drop("user").columns
    data = fl.read(without_ids(site, site.history()), items=site.items, user_features=features)
    return fl.FOBFM(**settings).fit(data)


class AnonymousPlayer(RecommenderPlayer):
    def choose(self, readers, time):
        self._now = time
        shown = self.recommender.recommend_many(self._site.users.drop("user")[readers], 1)
        return shown["item"].cast(self._stories).to_physical().to_numpy().reshape(-1, 1)

    def learn(self, log):
        self.recommender.learn(without_ids(self._site, log))


def main(names):
    header(
        "Scenario", "Random", "FOBFM", "Vowpal Wabbit", "Its best setting", "mabwiser",
        "Its best setting", "Ratio of lifts",
    )  # fmt: skip
    for name in names:
        kind, scenario = SCENARIOS[name]
        site = kind(scenario, SEED)
        history, random, model = site.history(), click_rate(site, RandomPlayer(site)), fit(site)
        ours = np.mean([click_rate(site, AnonymousPlayer(site, model, seed=n)) for n in range(3)])
        peers = [
            {each: VowpalWabbit(site, each, anonymous=True) for each in VOWPAL_WABBIT},
            {f"{each}{', warm' * warm}": Mabwiser(site, each, warm) for each, warm in MABWISER},
        ]
        best = []
        for players in peers:
            rates = {key: click_rate(site, each.pretrain(history)) for key, each in players.items()}
            print(*(f"{rate:.2%} {key}" for key, rate in rates.items()), sep="\n", file=sys.stderr)
            best.append(max(zip(rates.values(), rates, strict=True)))
        cells = [cell for rate, key in best for cell in (f"{rate:.2%}", f"`{key}`")]
        ratio = (ours - random) / (max(best)[0] - random)
        row(name, f"{random:.2%}", f"{ours:.2%}", *cells, f"{ratio:.2f}x")


if __name__ == "__main__":
    main(sys.argv[1:] or SCENARIOS)
