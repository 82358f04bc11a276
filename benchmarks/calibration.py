"""Rare clicks and sparse users: are the means right, and do 90% intervals cover 90%?"""

import numpy as np
import polars as pl
from scipy.special import expit

import frontlist as fl
from benchmarks.common import header, row

RATE, RANK = 0.005, 3
USERS, ITEMS, EVENTS, PAIRS = 50_000, 400, 600_000, 20_000


def population(rng, name, count, bias_sd):
    """Twice `count` entities drawn from an RLFM prior. The second half will have no events."""
    group, number = rng.integers(8, size=2 * count), rng.standard_normal(2 * count)
    explained = rng.standard_normal((8, RANK + 1))[group] + np.outer(
        number, rng.normal(0, 0.5, RANK + 1)
    )
    blocks = 0.3 * explained + rng.standard_normal((2 * count, RANK + 1)) * [
        bias_sd,
        *[0.35] * RANK,
    ]
    table = {name: np.arange(2 * count), "group": [f"g{each}" for each in group], "number": number}
    return blocks, pl.DataFrame(table)


def trial(seed, **settings):
    rng = np.random.default_rng(seed)
    (users, user_table), (items, item_table) = (
        population(rng, "user", USERS, 0.7),
        population(rng, "item", ITEMS, 0.5),
    )

    def scores(user, item):
        return users[user, 0] + items[item, 0] + (users[user, 1:] * items[item, 1:]).sum(axis=1)

    activity = rng.lognormal(0, 1, USERS)
    user = rng.choice(USERS, EVENTS, p=activity / activity.sum())
    item = rng.integers(ITEMS, size=EVENTS)
    level = np.log(RATE / np.exp(scores(user, item)).mean())
    clicks = rng.random(EVENTS) < expit(level + scores(user, item))
    log = pl.DataFrame({"user": user, "item": item, "click": clicks})
    model = fl.RLFM(seed=seed, **settings).fit(fl.read(log, user_table, item_table))

    results = {"fit": (model.summary()["user_prior"]["bias_sd"], model.summary()["r_hat"], 0)}
    for new_user in False, True:
        for new_item in False, True:
            who = rng.integers(USERS, 2 * USERS, PAIRS) if new_user else rng.choice(user, PAIRS)
            what = rng.integers(ITEMS, size=PAIRS) + ITEMS * new_item
            truth = expit(level + scores(who, what))
            predicted = model.predict(pl.DataFrame({"user": who, "item": what}))
            mean, sd = predicted["mean"].to_numpy(), predicted["sd"].to_numpy()
            # A rare rate is close to log-normal, which its mean and sd determine.
            variance = np.log1p((sd / mean) ** 2)
            errors = (np.log(truth / mean) + variance / 2) / np.sqrt(variance)
            name = f"{('known', 'new')[new_user]} user, {('known', 'new')[new_item]} item"
            correlation = np.corrcoef(np.log(mean), np.log(truth))[0, 1]
            results[name] = mean.mean() / truth.mean(), np.mean(abs(errors) < 1.645), correlation
    return results


def main():
    trials = [trial(seed) for seed in range(5)]
    header("Pairs", "Mean prediction / truth", "Range", "90% intervals cover", "Range")
    for name in list(trials[0])[1:]:
        ratios, covered, _ = np.array([each[name] for each in trials]).T
        row(
            name,
            f"{ratios.mean():.3f}", f"{ratios.min():.2f} to {ratios.max():.2f}",
            f"{covered.mean():.1%}", f"{covered.min():.0%} to {covered.max():.0%}",
        )  # fmt: skip
    print(f"\nUser bias sd (truth 0.7): {np.mean([each['fit'][0] for each in trials]):.2f}")


if __name__ == "__main__":
    main()
