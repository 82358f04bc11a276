"""How often a verdict names a winner, with and without a real difference, by shape of table."""

import sys
import warnings

import numpy as np
import polars as pl
from scipy import stats

import frontlist as fl
from benchmarks.common import header, row

BUCKETS = np.array(["a", "b"])


def two_proportions(table):
    """The pooled z-test."""
    (x, n), (y, m) = (
        table.group_by("bucket").agg(pl.sum("clicks", "views"))["clicks", "views"].rows()
    )
    rate = (x + y) / (n + m)
    return 2 * stats.norm.sf(abs(x / n - y / m) / np.sqrt(rate * (1 - rate) * (1 / n + 1 / m)))


def by_user(table, user="user"):
    """The delta method for a ratio of totals by user."""
    means, variances = [], []
    for part in table.partition_by("bucket"):
        x, n = part.group_by(user).agg(pl.sum("clicks"), pl.len())["clicks", "len"].to_numpy().T
        means.append(x.sum() / n.sum())
        variances.append(np.var(x - means[-1] * n, ddof=1) * len(n) / n.sum() ** 2)
    return 2 * stats.norm.sf(abs(means[0] - means[1]) / np.sqrt(sum(variances)))


def visits(rng, lift, users=400):
    """Users differ in how often they come and click."""
    who = np.arange(users).repeat(rng.geometric(0.1, users))
    buckets = rng.permutation(users)[who] % 2
    rates = rng.beta(1, 4, users)[who] * (1 + lift * buckets)
    columns = {"user": who, "bucket": BUCKETS[buckets], "clicks": rng.random(len(who)) < rates}
    return pl.DataFrame(columns).cast({"clicks": int})


def pseudo_ids(rng, effect):
    table = visits(rng, 0.35 * effect)
    return table.rename({"user": "user_pseudo_id"}), {}, by_user(table)


def totals(rng, effect):
    clicks = rng.binomial(100_000, [0.02, 0.02 * (1 + 0.09 * effect)])
    table = pl.DataFrame({"bucket": BUCKETS, "views": 100_000, "clicks": clicks})
    return table, {}, two_proportions(table)


def _days(rng, lift, spread, days=14):
    """Views are split 2 to 1, and days differ in both traffic and click rate."""
    traffic = rng.poisson(15_000 * rng.lognormal(0, 0.3, days))
    views = np.column_stack([first := rng.binomial(traffic, 2 / 3), traffic - first])
    rates = 0.02 * rng.lognormal(0, 0.2, (days, 1)) * rng.lognormal(0, spread, (days, 2))
    columns = {"date": np.datetime64("2026-10-01") + np.arange(days).repeat(2)}
    columns |= {"bucket": np.tile(BUCKETS, days), "views": views.ravel()}
    return pl.DataFrame(columns | {"clicks": rng.binomial(views, rates * [1, 1 + lift]).ravel()})


def daily_totals(rng, effect):
    table = _days(rng, 0.09 * effect, 0)
    return table, {"shares": {"a": 2, "b": 1}}, two_proportions(table)


def noisy_daily_totals(rng, effect, spread=0.12):
    """A day's views are not independent, so the textbook test is the paired t-test by day."""
    table = _days(rng, 0.17 * effect, spread)
    rates = (table["clicks"] / table["views"]).to_numpy().reshape(-1, 2)
    return table, {"shares": {"a": 2, "b": 1}}, stats.ttest_rel(*rates.T).pvalue


def slightly_noisy_daily_totals(rng, effect):
    """The hardest case: the extra variation matters, but is often too little to notice."""
    return noisy_daily_totals(rng, effect, 0.08)


def two_experiments(rng, effect):
    """The same users are in both, and only the first has an effect. The test is Bonferroni's."""
    parts = [visits(rng, 0.4 * effect), visits(rng, 0)]
    table = pl.concat(part.with_columns(experiment_id=n) for n, part in enumerate(parts))
    return table, {}, 2 * min(map(by_user, parts))


def stray_bucket(rng, effect):
    table = visits(rng, 0.35 * effect)
    strays = pl.DataFrame({"user": [-1, -2], "bucket": "(not set)", "clicks": [0, 0]})
    return pl.concat([table, strays], how="vertical_relaxed"), {}, by_user(table)


SHAPES = (
    pseudo_ids,
    totals,
    daily_totals,
    noisy_daily_totals,
    slightly_noisy_daily_totals,
    two_experiments,
    stray_bucket,
)


def winners(shape, effect, runs):
    """For each run, whether frontlist names a winner, and whether the textbook test does."""
    found = []
    for seed in range(runs):
        table, options, p = shape(np.random.default_rng([seed, effect]), effect)
        verdict = fl.experiment(table, "clicks", **options).verdict
        found.append([not verdict.startswith("cannot tell"), p < 0.05])
    return np.array(found).T


def doubled_noise(rng, effect):
    """The reference is the same log without its copies."""
    users, items = rng.integers(100, size=1500), rng.integers(60, size=1500)
    ratings = rng.normal(3, 1, 1500) + effect * rng.normal(0, 0.6, 100)[users]
    log = pl.DataFrame({"user": users, "item": items, "rating": ratings})
    return pl.concat([log, log]), log


def half_doubled_noise(rng, effect):
    log = doubled_noise(rng, effect)[1]
    return pl.concat([log, log[:750]]), log


def tied_times(rng, effect):
    """Each day lists its non-clicks first. The reference is the same log, shuffled."""
    users, items = rng.integers(100, size=3000), rng.integers(60, size=3000)
    rates = 0.2 + effect * 0.08 * rng.choice([-1, 1], 100)[users]
    columns = {"user": users, "item": items, "click": 1 * (rng.random(3000) < rates)}
    log = pl.DataFrame(columns | {"date": np.datetime64("2026-10-01") + rng.integers(3, size=3000)})
    return log.sort("date", "click"), log


def model_wins(log):
    """Whether RLFM is said to beat the better reference."""
    return "better" in fl.evaluate(log, "rlfm:rank=2,sweeps=30").tables["decision"]["verdict"]


def main(runs=500):
    warnings.simplefilter("ignore", fl.ConvergenceWarning)
    header("Table", "False winners", "Textbook", "Differences found", "Textbook")
    for shape in SHAPES:
        rates = [rate for effect in (0, 1) for rate in winners(shape, effect, runs).mean(axis=1)]
        row(shape.__name__, *(f"{rate:.1%}" for rate in rates))
    header("Log", "False winners", "On the clean log", "Signal found", "On the clean log")
    for shape in doubled_noise, half_doubled_noise, tied_times:
        rates = []
        for effect in 0, 1:
            logs = (
                shape(np.random.default_rng([seed, effect]), effect) for seed in range(runs // 5)
            )
            rates += list(np.mean([list(map(model_wins, each)) for each in logs], axis=0))
        row(shape.__name__, *(f"{rate:.1%}" for rate in rates))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
