"""Upworthy's headline tests as versions of stories: the first pick, and the test that follows.

With `validate`, the last quarter of the earlier weeks is scored, which is where choices are made.
"""

import sys

import numpy as np
import polars as pl

import frontlist as fl
from benchmarks.common import header, row
from benchmarks.upworthy import INTERVALS, earned, headlines, planned, priors, split
from frontlist.data.events import Events, FeatureTables
from frontlist.data.ids import IdColumn
from frontlist.explore import HorizonIndex
from frontlist.explore.policies import gamma_state

EMBEDDING = "embedding,model=Xenova/all-MiniLM-L6-v2"
REPEATS = 5


def items_of(frame, as_versions):
    return frame.select("item", "headline", *[pl.col("test").alias("variant_of")] * as_versions)


def fitted(train, encoding, as_versions):
    log = train.select("item", "clicks", "views", "time")
    items = items_of(train, as_versions)
    return fl.Popular().fit(fl.read(log, items=items, encode={"headline": encoding}))


def first_picks(model, test, as_versions):
    """For each test of two or more headlines, the favourite's click rate and the test's mean."""
    test = test.filter(pl.col("headline").n_unique().over("test") > 1)
    means = model.predict(test.select("item"), items=items_of(test, as_versions))["mean"]
    rate = pl.col("clicks") / pl.col("views")
    # Versions with one headline differ in their picture, and tie.
    is_favourite = pl.col("mean") >= pl.col("mean").max() * (1 - 1e-6)
    picks = test.with_columns(means).group_by("test")
    return picks.agg(pick=rate.filter(is_favourite).mean(), mean=rate.mean())


def as_versions(model, frame, items):
    """A player that learns as the service does. Every test starts from the fit alone."""
    learner = model.learner()
    learner.put_items(items)
    tests, state = frame.partition_by("test", maintain_order=True), learner.rates.state.copy()
    nobody = IdColumn.anonymous(1)

    def player(test):
        items = IdColumn.of(tests[test["seed"]]["item"])
        rows, known = learner.items.find(items.names), np.zeros((2, len(items.names)))
        learner.rates.state[:] = state

        def shares(clicks, views, interval):
            fresh = {"response": clicks - known[0], "views": views - known[1]}
            known[:] = clicks, views
            if interval:
                learner.update(Events(IdColumn.anonymous(len(rows)), items, fresh, FeatureTables()))
            scores = learner.score(nobody, FeatureTables(), np.array([0, len(rows)]), rows)
            left = INTERVALS - 1 - interval
            return HorizonIndex().plan(*gamma_state(scores), left, test["traffic"])

        return shares

    return player


def main():
    train, test = headlines()
    if "validate" in sys.argv:
        train, test = split(train)
    header("Prior", "First pick's lift")
    models = {}
    for name, encoding, grouped in (
        ("Words, across stories", "text", False),
        ("Words, within stories", "text", True),
        ("With the embedding, within stories", EMBEDDING, True),
    ):
        models[name] = fitted(train, encoding, grouped)
        picks = first_picks(models[name], test, grouped)
        lifts = (picks["pick"] / picks["mean"] - 1).drop_nans()
        row(name, f"{lifts.mean():.1%} ± {1.96 * lifts.std() / len(lifts) ** 0.5:.1%}")
    print(f"{len(lifts):,} tests")

    described = priors(train, test, "words,first_word,length,sentences")
    before = np.mean([earned(described, planned(HorizonIndex()), n) for n in range(REPEATS)], 0)
    header("`horizon-index`", "Clicks", "Gain")
    row("As separate items, with a feature prior", f"{before.sum():,.0f}", "")
    best = (
        test.group_by("test")
        .agg(best=(pl.col("clicks") / pl.col("views")).max() * pl.col("views").sum())["best"]
        .sum()
    )
    row("The best headline throughout", f"{best:,.0f}", f"{best / before.sum() - 1:.2%}")
    for name, model in list(models.items())[1:]:
        items = model.fitted.vocabulary.entities(items_of(test, True), "item")
        clicks = np.mean(
            [earned(test, as_versions(model, test, items), n) for n in range(REPEATS)], 0
        )
        margin = 1.96 * (clicks - before).std() * len(before) ** 0.5 / before.sum()
        row(name, f"{clicks.sum():,.0f}", f"{clicks.sum() / before.sum() - 1:.2%} ± {margin:.2%}")


if __name__ == "__main__":
    main()
