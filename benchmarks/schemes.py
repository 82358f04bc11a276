"""Explore-exploit schemes in the simulator: `python -m benchmarks.schemes PART`.

The parts are `book`, `choose`, `score`, `visits` and `speed`.
The defaults were set from `choose` alone.
"""

import sys
import timeit
from functools import partial

import numpy as np

from benchmarks.common import header, row
from frontlist.evaluation.news_site import NewsSite
from frontlist.evaluation.news_site import Scenario as Site
from frontlist.evaluation.schemes import Scenario, compare
from frontlist.evaluation.simulation import RecommenderPlayer, click_rate
from frontlist.explore import POLICIES, Bayes2x2, HorizonIndex, Thompson, policy

_LONG = partial(Scenario, intervals=3000)
FOR_CHOOSING = {
    "15 items": _LONG(pool=15),
    "150 items": _LONG(pool=150),
    "Rare": _LONG(pool=50, rate=0.005, shape=2, views=2000),
    "Delay": _LONG(pool=30, delay=2, lifetime=40),
    "Busy": _LONG(pool=10, views=10_000),
    "Drift": _LONG(pool=30, drift=0.05, lifetime=40),
}
FOR_SCORING = {
    "40 items": Scenario(pool=40),
    "Rare, skewed": Scenario(pool=60, rate=0.002, shape=0.8, views=3000),
    "Fast drift": Scenario(pool=20, drift=0.12, lifetime=30),
    "Long delay": Scenario(pool=25, delay=5, lifetime=30),
    "Short lives": Scenario(pool=30, lifetime=6, views=400, rate=0.08),
    "Long lives": Scenario(pool=80, lifetime=100, views=300, shape=8),
    "Segments": Scenario(pool=20, segments=3, views=6000, intervals=400),
}
_SIZE = {"history_hours": 1, "live_hours": 48, "visits_per_hour": 600, "readers": 3000}
SITES = {"Usual": Site(**_SIZE)}


def cell(result):
    return f"{100 * result.regret:.1f} ± {100 * (result.high - result.regret):.1f}"


def table(schemes, scenarios, **options):
    """`schemes` has each label's policy, and the settings that tuning must leave alone."""
    policies, fixed = zip(*schemes.values(), strict=True)
    found = {
        name: compare(policies, scenario, tune=True, fixed=fixed, **options)
        for name, scenario in scenarios.items()
    }
    header("Scheme", *found, "Geometric mean")
    for label, results in zip(schemes, zip(*found.values(), strict=True), strict=True):
        mean = np.exp(np.mean([np.log(each.regret) for each in results]))
        row(label, *map(cell, results), f"{100 * mean:.1f}")
    return found


def as_it_is(scheme):
    return scheme, list(vars(scheme))


def book():
    """The two Bayesian schemes at their defaults, and the others tuned for each pool."""
    rivals = "thompson", "softmax", "b-ucb1", "epsilon-greedy"
    schemes = as_it_is(HorizonIndex()), as_it_is(Bayes2x2()), *((policy(n), []) for n in rivals)
    policies, fixed = zip(*schemes, strict=True)
    header("Live items", "horizon-index", "bayes2x2", *rivals)
    for pool in 20, 100, 10, 1000:
        runs = 10 if pool < 1000 else 4
        scenario = Scenario(pool=pool, intervals=1000 if pool < 1000 else 300)
        row(
            pool, *map(cell, compare(policies, scenario, runs=runs, tune=True, fixed=fixed, seed=1))
        )


def choose():
    schemes = [
        *(Bayes2x2(rho, exact) for exact in (False, True) for rho in (0.15, 0.25, 0.4)),
        Bayes2x2(0.5, lookahead=2),
        Bayes2x2(1, lookahead=4),
        *(HorizonIndex(width, pace) for width in (0.65, 0.8, 1, 1.2) for pace in (1, 3)),
    ]
    labels = (str(dict(list(vars(each).items())[5:])) for each in schemes)
    table(dict(zip(labels, map(as_it_is, schemes), strict=True)), FOR_CHOOSING, runs=2, seed=2)


def score():
    schemes = {
        "`horizon-index`": as_it_is(HorizonIndex()),
        "`bayes2x2`": as_it_is(Bayes2x2()),
        "`bayes2x2`, normal gain": as_it_is(Bayes2x2(exact=False)),
        "`softmax`, tuned": (policy("softmax"), []),
    }
    table(schemes, FOR_SCORING, runs=8, seed=3)


def visits():
    """Lists of three for single visits, through `Recommender` with no model."""
    schemes = HorizonIndex(), Thompson(), Bayes2x2()
    header("Site", *(type(each).__name__ for each in schemes), "First over second")
    for name, scenario in SITES.items():
        rates = np.array([
            [click_rate(site := NewsSite(scenario, seed), RecommenderPlayer(site, None, each, seed))
             for each in schemes]
            for seed in range(200, 206)
        ])  # fmt: skip
        gains = rates[:, 0] / rates[:, 1] - 1
        margin = 2.57 * gains.std(ddof=1) / np.sqrt(len(gains))
        row(
            name,
            *(f"{each:.2%}" for each in rates.mean(axis=0)),
            f"{gains.mean():+.1%} ± {margin:.1%}",
        )


def speed():
    """A pool of 1,000 in which a fifth is new, and the rest have up to 10,000 views."""
    rng = np.random.default_rng(0)
    views = 10 ** rng.uniform(0, 4, 1000) * (rng.random(1000) > 0.2)
    state = 4 + rng.poisson(views * rng.gamma(4, 0.01, 1000)), 100 + views, rng.poisson(20, 1000)
    traffics = 10, 1000, 1e6, 1e9
    header("Milliseconds a plan", *(f"{each:,.0f} views" for each in traffics))
    for name in POLICIES:
        plans = [partial(policy(name).plan, *state, each) for each in traffics]
        row(
            f"`{name}`",
            *(f"{1000 * np.median(timeit.repeat(p, number=1, repeat=21)):.2f}" for p in plans),
        )


if __name__ == "__main__":
    {part.__name__: part for part in (book, choose, score, visits, speed)}[sys.argv[1]]()
