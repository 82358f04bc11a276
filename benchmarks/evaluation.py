"""The speed of replay and of the ranking metrics.

python -m benchmarks.evaluation [replay | metrics]
"""

import sys

import numpy as np
import polars as pl
from scipy import stats
from scipy.special import expit
from sklearn import metrics

import frontlist as fl
from benchmarks.common import header, row, seconds
from frontlist.metrics import ordering
from frontlist.metrics.estimate import Units
from frontlist.metrics.ranking import rank_lists
from frontlist.numerics.arrays import group_by

ITEMS, USERS = 100, 20_000


def uniform_log(rows, users, slots=1, seed=0):
    """With `users=None`, nobody comes twice."""
    rng, visits = np.random.default_rng(seed), rows // slots
    who = (rng.integers(users, size=visits) if users else np.arange(visits)).repeat(slots)
    decisions, slot = np.arange(visits).repeat(slots), np.tile(np.arange(slots), visits)
    items = (rng.integers(ITEMS, size=visits).repeat(slots) + slot) % ITEMS
    clicks = rng.random(len(who)) < expit(np.sin(who) * np.cos(items) + items / ITEMS - 3)
    columns = {"decision": decisions, "user": who, "item": items, "position": slot + 1}
    numbers = {"time": 1.8e9 + decisions / 10, "click": clicks, "probability": 1 / ITEMS}
    return pl.DataFrame(columns | numbers)


def replay_speed(rows=300_000):
    history = uniform_log(200_000, USERS, seed=1)
    models = {"popular": fl.Popular().fit(history), "rlfm": fl.RLFM(sweeps=40).fit(history)}
    logs = {
        "1 slot, 20,000 users": uniform_log(rows, USERS),
        "1 slot, no user twice": uniform_log(rows, None),
        "3 slots, no user twice": uniform_log(rows, None, slots=3),
    }
    ways = {
        "Frozen, greedy": {},
        "Learning, greedy": {"learn": True},
        "Learning, Thompson": {"learn": True, "explore": True},
    }
    header("Rows a second", "Log", *ways)
    for name, model in models.items():
        fl.replay(history[:20_000], model, learn=True, explore=True)  # compiles
        for label, log in logs.items():
            times = [
                seconds(lambda log=log, model=model, way=way: fl.replay(log, model, **way))
                for way in ways.values()
            ]
            row(name, label, *(f"{rows / each:,.0f}" for each in times))


def metric_speed(rows=10_000_000):
    rng = np.random.default_rng(0)
    users, scores = rng.integers(rows // 50, size=rows).astype(np.int32), rng.normal(size=rows)
    ratings = np.clip(np.round(2.5 + scores / 2 + rng.normal(size=rows)), 1, 5)
    liked, units = ratings >= 4, Units.of(users)

    def lists():
        order, starts = group_by(users, units.count)
        ranked = rank_lists(scores[order], liked[order], starts, 10)
        for values in ranked.measures.values():
            Units(ranked.lists, units.count).mean(values).interval()

    def ours():
        levels = ordering.Ordering(ratings)
        found, _ = ordering.measure_order(scores, 1.0 * liked, 1.0 - liked, levels, units)
        return [each.interval() for each in found.values()]

    def theirs():
        metrics.roc_auc_score(liked, scores), metrics.average_precision_score(liked, scores)
        stats.spearmanr(scores, ratings), stats.kendalltau(scores, ratings)

    return seconds(lists), seconds(ours), seconds(theirs)


if __name__ == "__main__":
    if "metrics" not in sys.argv:
        replay_speed()
    if "replay" not in sys.argv:
        metric_speed(1000)  # compiles
        lists, ours, theirs = (f"{each:.1f}" for each in metric_speed())
        header("Seconds for 10 million rows", "frontlist, with intervals", "scikit-learn and SciPy")
        row("P@k, recall@k, MAP and nDCG", lists, "")
        row("AUC, precision-recall area, Spearman and Kendall", ours, theirs)
