"""Single recommendations beside Vowpal Wabbit, and batch learning beside mabwiser."""

import numpy as np
import polars as pl
from mabwiser.mab import MAB, LearningPolicy

import frontlist as fl
from benchmarks.common import header, race, row, seconds
from benchmarks.peers import VowpalWabbit
from frontlist.evaluation.news_site import NewsSite, Scenario

ITEMS, CALLS, EVENTS = 100, 3000, 200_000


def main():
    site = NewsSite(Scenario(live_stories=110, history_hours=30), seed=0)
    history, rng = site.history(), np.random.default_rng(0)
    model = fl.RLFM().fit(fl.read(history, site.users, site.items))
    live = site.live(site.launch)[:ITEMS]
    assert len(live) == ITEMS
    readers = site.visitors(site.launch, EVENTS)
    events = site.log(readers, rng.choice(live, EVENTS), np.ones(EVENTS, int), site.launch)
    events = events.with_columns(pl.col("time") + pl.int_range(EVENTS) / 100)

    recommender = fl.Recommender(model, seed=0, clock=lambda: site.launch)
    recommender.remove_items(site.items["item"])
    recommender.add_items(site.items[live])
    recommender.learn(events[:20_000])
    users = events["user"][:CALLS].to_list()
    wabbit = VowpalWabbit(site, "--softmax --lambda 100").pretrain(history[-3000:])
    actions = [wabbit.stories[story] for story in live]
    examples = [[wabbit.readers[reader], *actions] for reader in readers[:CALLS]]

    header("Work", "frontlist, a second", "Peer, a second", "Ratio")

    def compare(name, count, ours, theirs):
        times = race(7, ours=lambda: seconds(ours), theirs=lambda: seconds(theirs))
        rates = (f"{count / each:,.0f}" for each in times.values())
        row(name, *rates, f"{times['theirs'] / times['ours']:.2f}x")

    for k in 1, 5:
        compare(
            f"`recommend`, {ITEMS} live items, k = {k}, against Vowpal Wabbit", CALLS,
            lambda k=k: [recommender.recommend(user, k) for user in users],
            lambda: [wabbit.workspace.predict(example) for example in examples],
        )  # fmt: skip

    profiles = site.users.drop("user").to_dummies().to_numpy().astype(float)
    user_ids, item_ids = pl.Enum(site.users["user"]), pl.Enum(site.items["item"])

    def as_arrays(table):
        user, item = table["user"].cast(user_ids), table["item"].cast(item_ids)
        arms = item.to_physical().to_numpy().astype(int)
        return arms, table["click"].to_numpy(), profiles[user.to_physical().to_numpy()]

    arms, clicks, contexts = as_arrays(events)
    bandit = MAB(live.tolist(), LearningPolicy.LinUCB())
    bandit.fit(arms[:1000], clicks[:1000], contexts[:1000])
    for size in 1000, 10_000, EVENTS:
        compare(
            f"`learn`, {size:,} events at once, against mabwiser's LinUCB", size,
            lambda size=size: recommender.learn(events[:size]),
            lambda size=size: bandit.partial_fit(*as_arrays(events[:size])),
        )  # fmt: skip
        compare(
            "The same, with mabwiser's ids already turned into arrays", size,
            lambda size=size: recommender.learn(events[:size]),
            lambda size=size: bandit.partial_fit(arms[:size], clicks[:size], contexts[:size]),
        )  # fmt: skip


if __name__ == "__main__":
    main()
