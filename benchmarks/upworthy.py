"""The Upworthy Research Archive (Matias and others 2021): feature priors, and headline tests.

The first 75% of the headlines by week fit the priors and tune the baseline. The rest are scored.
"""

import numpy as np
import polars as pl

import frontlist as fl
from benchmarks.common import data_folder, header, row
from frontlist.explore import HorizonIndex
from frontlist.online.gamma import negative_binomial

INTERVALS, DRAWS = 20, 100


def headlines():
    frame, text = pl.read_parquet(data_folder("upworthy") / "headlines.parquet"), pl.col("headline")
    frame = frame.sort("week", "test", "item").with_columns(
        words=text.str.to_lowercase().str.extract_all(r"[a-z']+|[?!]|\d+"),
        first_word=text.str.to_lowercase().str.extract(r"(\w+)"),
        time=(pl.col("week") // 100 - 1970) * 365.25 * 86_400 + pl.col("week") % 100 * 604_800,
        length=text.str.len_chars(),
        sentences=text.str.count_matches(r"[.?!] "),
    )
    return split(frame)


def split(frame):
    starts = pl.col("week").min().over("test")
    cut = frame["week"][len(frame) * 3 // 4]
    return frame.filter(starts < cut), frame.filter(starts >= cut)


def priors(train, test, columns):
    """`test`, with each headline's prior from a model that has seen none of its clicks."""
    model = fl.Popular().fit(fl.read(train, item_features=columns))
    predicted = model.predict(test.drop("clicks", "views"))
    gamma = predicted["mean"] / predicted["sd"] ** 2
    return test.with_columns(alpha=predicted["mean"] * gamma, gamma=gamma)


def planned(scheme):
    def player(test):
        def shares(clicks, views, interval):
            state = test["alpha"] + clicks, test["gamma"] + views
            return scheme.plan(*state, INTERVALS - 1 - interval, test["traffic"])

        return shares

    return player


def split_then_winner(testing):
    def player(test):
        def shares(clicks, views, interval):
            if interval == testing:
                test["winner"] = (clicks / np.maximum(views, 1)).argmax()
            arms = len(clicks)
            return np.full(arms, 1 / arms) if interval < testing else np.eye(arms)[test["winner"]]

        return shares

    return player


def mabwiser(test):
    """Its shares are those of `DRAWS` of its own decisions in each interval."""
    from mabwiser.mab import MAB, LearningPolicy

    arms = len(test["rates"])
    bandit, known = MAB(list(range(arms)), LearningPolicy.ThompsonSampling(), seed=test["seed"]), 0
    bandit.fit([], [])

    def shares(clicks, views, interval):
        nonlocal known
        counts = np.concatenate([clicks, views - clicks]).astype(int)
        fresh, known = np.arange(2 * arms).repeat(counts - known), counts
        if len(fresh):
            bandit.partial_fit(fresh % arms, (fresh < arms).astype(int))
        return np.bincount(bandit.predict(np.zeros((DRAWS, 1))), minlength=arms) / DRAWS

    return shares


def earned(frame, player, repeat=0):
    """Each test's expected clicks, when its own views are served again at its observed rates."""
    totals = []
    for number, rows in enumerate(frame.partition_by("test", maintain_order=True)):
        test = {name: rows[name].to_numpy() for name in ("alpha", "gamma") if name in rows.columns}
        test["rates"] = rates = (rows["clicks"] / rows["views"]).to_numpy()
        test["traffic"], test["seed"] = rows["views"].sum() // INTERVALS, number
        rng, shares = np.random.default_rng(number + 10**6 * repeat), player(test)
        clicks, views = np.zeros((2, len(rates)))
        for interval in range(INTERVALS):
            shown = rng.multinomial(test["traffic"], shares(clicks, views, interval))
            clicks, views = clicks + rng.binomial(shown, rates), views + shown
        totals.append(views @ rates)
    return np.array(totals)


def main():
    train, test = headlines()
    print(f"{len(train):,} to fit; {len(test):,} to score, in {test['test'].n_unique():,} tests")
    plain, described = (priors(train, test, c) for c in ("", "words,first_word,length,sentences"))
    first, second = (
        negative_binomial(*each["clicks", "views", "alpha", "gamma"].to_numpy().T)
        for each in (plain, described)
    )
    gains = (
        test.with_columns(gain=second - first).group_by("test").agg(pl.col("gain").sum())["gain"]
    )
    header("Prior", "Held-out log-likelihood per headline")
    row("Global", f"{first.mean():.4f}")
    row("From features", f"{second.mean():.4f}")
    row(
        "Gain",
        f"{gains.sum() / len(test):.4f} ± {1.96 * gains.std() * len(gains) ** 0.5 / len(test):.4f}",
    )

    recent = train[-3000:]
    testing = max((1, 2, 3, 4, 6, 8), key=lambda n: earned(recent, split_then_winner(n)).sum())
    results = {
        "`horizon-index`, feature prior": earned(described, planned(HorizonIndex())),
        "`horizon-index`, global prior": earned(plain, planned(HorizonIndex())),
        "mabwiser's Thompson sampling": earned(test, mabwiser),
        f"Even for {testing} of {INTERVALS} intervals, then the winner": earned(
            test, split_then_winner(testing)
        ),
        "Even throughout": earned(test, split_then_winner(INTERVALS)),
    }
    header("Scheme", "Clicks", "Behind the first by")
    ours = next(iter(results.values()))
    for name, clicks in results.items():
        margin = 1.96 * (ours - clicks).std() * len(ours) ** 0.5 / ours.sum()
        row(name, f"{clicks.sum():,.0f}", f"{1 - clicks.sum() / ours.sum():.2%} ± {margin:.2%}")


if __name__ == "__main__":
    main()
