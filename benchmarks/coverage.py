"""Bias and coverage of replay, and the false alarms of A/A tests, where the truth is known.

python -m benchmarks.coverage [RUNS]
"""

import sys

import numpy as np
import polars as pl

import frontlist as fl
from benchmarks.common import header, row
from frontlist.explore import Thompson

ITEMS = [f"item-{number}" for number in range(8)]
RATES = np.linspace(0.24, 0.08, len(ITEMS))
SLOTS = np.array([1.0, 0.7, 0.5])
POLICIES = {
    "random": ("random", np.full(3, RATES.mean())),
    "best list": ("fixed:item-0,item-1,item-2", RATES[:3]),
    "poor list": ("fixed:item-7,item-5,item-3", RATES[[7, 5, 3]]),
}


def visitors(rng, visits):
    """Who makes each visit, and how eager each user is. A few users make many of the visits."""
    activity = rng.lognormal(0, 1.2, visits // 4)
    users = rng.choice(len(activity), visits, p=activity / activity.sum())
    return users, 3 * rng.beta(2, 4, len(activity))


def simulate_log(logger, seed, visits):
    """Lists of three: uniform, or from a Thompson `Recommender` that learns as it goes."""
    rng = np.random.default_rng(seed)
    users, eagerness = visitors(rng, visits)
    recommender, parts = fl.Recommender(None, Thompson(), seed=seed, clock=lambda: 0.0), []
    for batch in np.array_split(np.arange(visits), 1 if logger == "uniform" else 5):
        if logger == "uniform":
            items = rng.random((len(batch), len(ITEMS))).argsort(axis=1)[:, :3].ravel()
            probabilities = np.full(len(items), 1 / len(ITEMS))
        else:
            shown = recommender.recommend_many(users[batch], 3, candidates=ITEMS)
            items = shown["item"].cast(pl.Enum(ITEMS)).to_physical().to_numpy()
            probabilities = shown["probability"]
        who, slots = users[batch].repeat(3), np.tile(np.arange(3), len(batch))
        clicks = rng.random(len(who)) < RATES[items] * SLOTS[slots] * eagerness[who]
        columns = {"decision": batch.repeat(3), "user": who, "item": pl.Series(ITEMS).gather(items)}
        numbers = {"position": slots + 1, "probability": probabilities, "click": clicks}
        parts.append(pl.DataFrame(columns | numbers))
        if logger != "uniform":
            recommender.learn(parts[-1].drop("user"))
    return pl.concat(parts)


def replay_study(logger, runs, visits=4000):
    """For each policy and estimator: its bias, in standard errors too, and its coverage."""
    policies = {name: policy for name, (policy, _) in POLICIES.items()}
    truths = {name: (rates * SLOTS).mean() for name, (_, rates) in POLICIES.items()}
    logs = (simulate_log(logger, seed, visits) for seed in range(runs))
    results = pl.concat(fl.replay(log, policies, seed=n).results for n, log in enumerate(logs))
    truth = pl.col("policy").replace_strict(truths)
    error = pl.col("value") - truth
    return results.group_by("policy", "estimator", maintain_order=True).agg(
        bias=error.mean(),
        errors=error.mean() / error.std() * runs**0.5,
        sd=error.std(),
        coverage=truth.is_between("low", "high").mean(),
        supported=pl.col("supported").mean(),
    )


def a_a_study(runs, visits=8000):
    """How often each metric, and a test that takes rows as independent, is significant at 5%."""
    from scipy.stats import ttest_ind

    from frontlist.data.files import load_table
    from frontlist.evaluation.experiments.trial import Metric, Trial
    from frontlist.metrics.estimate import ratio

    names, p_values = ["click", "click:per_user", "click:any"], []
    for seed in range(runs):
        rng = np.random.default_rng(seed)
        users, eagerness = visitors(rng, visits)
        buckets, clicks = rng.integers(2, size=len(eagerness))[users], rng.random(visits)
        clicks = clicks < 0.3 * eagerness[users]
        table = load_table({"user": users, "bucket": buckets, "click": clicks}, "the test")
        trial, found = Trial.of(table, {}, None, 0), []
        # What `experiment` does, less its own 200 A/A splits of each metric.
        for metric in (Metric(trial, name, None) for name in names):
            first, second = (ratio(*metric.totals(buckets == code)) for code in (0, 1))
            found.append((second - first).p_value())
        naive = ttest_ind(1.0 * clicks[buckets == 0], 1.0 * clicks[buckets == 1]).pvalue
        p_values.append([*found, naive])
    return dict(zip([*names, "click, by rows"], (np.array(p_values) < 0.05).mean(0), strict=True))


def main(runs=2000):
    header("Log", "Policy", "Estimator", "Bias", "In errors", "SD", "Coverage", "Supported")
    for logger in "uniform", "recommender":
        for *names, bias, errors, sd, covered, supported in replay_study(logger, runs).rows():
            figures = f"{bias:+.5f}", f"{errors:+.1f}", f"{sd:.4f}"
            row(logger, *names, *figures, f"{covered:.1%}", f"{supported:.0%}")
    header("A/A metric", "Rejected at 5%")
    for name, rate in a_a_study(runs).items():
        row(name, f"{rate:.1%}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
