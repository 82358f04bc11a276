"""The next page view, at default settings, beside what a site could show with no model.

`python -m benchmarks.page_views [accuracy] [slow] [site] [cost] [http]`
"""

import asyncio
import resource
import sys
import tempfile
import time

import numpy as np
import polars as pl

import frontlist as fl
from benchmarks.common import data_folder, header, race, row, seconds
from frontlist.evaluation.offline import simple_lists
from frontlist.evaluation.offline.streaming import StreamTest
from frontlist.evaluation.page_view_site import PLACES, PageViewSite, Traffic, compare_lists
from frontlist.explore import Greedy
from frontlist.metrics.estimate import Units

DAY, K, LISTS = 86_400, 10, 20_000


def globo(one_reader_in=1):
    """Days count from 0. Repeats of a reader and an item are dropped."""
    views = pl.read_parquet(data_folder("globo") / "views.parquet")
    views = views.with_columns(pl.col("time").dt.epoch("ms") / 1000)
    views = views.with_columns(day=(pl.col("time") - pl.col("time").min() // 3600 * 3600) // DAY)
    views = views.filter(pl.col("user") % one_reader_in == 0)
    return views.unique(["user", "item"], keep="first", maintain_order=True)


def stream_of(train, test):
    data = fl.read(pl.concat([train, test]))
    past, later = (
        data.take(np.arange(len(train))),
        data.events.take(np.arange(len(train), len(data))),
    )
    stream = StreamTest(
        past, later, (np.ones(len(train), bool), np.ones(len(test), bool)), K, LISTS, 0
    )
    stream.simple.tuned_on = stream.asked + len(train)  # The references get their best on the test.
    return past, stream, Units.of(later.users.codes)


def compare(name, past, stream, units, **others):
    def ndcg(ranks):
        return stream.measure(ranks, units)[0][f"next_ndcg@{K}"]

    simple = {each: ndcg(stream.simple.ranks(each)) for each in simple_lists.NAMES[:2]}
    blank = fl.Recommender(None, Greedy(), clock=lambda: past.events.numbers["time"][0])
    blank.learn(past.events)
    found = {"`Recommender()`": stream.ranks_under(None, blank)}
    found |= {label: stream.ranks_under(make()) for label, make in others.items()}
    for label, ranks in found.items():
        own, cells = ndcg(ranks), []
        for each in simple.values():
            low, high = (own - each).interval()
            cells += [
                f"{each.value:.4f}",
                f"{own.value / each.value:.3f}x ±{(high - low) / 2 / each.value:.3f}",
            ]
        row(name, label, f"{own.value:.4f}", *cells)


def accuracy():
    header("Log", "frontlist", "nDCG@10", "Trending", "Ratio", "Co-visits", "Ratio")
    for share in 1, 20, 200:
        views = globo(share)
        past, *rest = stream_of(views.filter(pl.col("day") < 3), views.filter(pl.col("day") >= 3))
        compare(
            f"globo, 1 reader in {share}", past, *rest, fit=lambda past=past: fl.RLFM().fit(past)
        )


def slow():
    """Ratings in one second are shuffled, as the file's order within it is by movie."""
    folder = data_folder("ml-1m")
    train, test = (
        pl.read_parquet(folder / f"{part}.parquet").filter(pl.col("response") >= 4)
        .select("user", "item", "time").sample(fraction=1, shuffle=True, seed=0)
        .sort("time", maintain_order=True)
        for part in ("train", "test")
    )  # fmt: skip
    header("Log", "frontlist", "nDCG@10", "Trending", "Ratio", "Co-visits", "Ratio")
    past, *rest = stream_of(train, test)
    factors = {"fit without times": lambda: fl.RLFM().fit(train.drop("time"))}
    compare("ml-1m, 4 and 5", past, *rest, fit=lambda: fl.RLFM().fit(past), **factors)


def site(seeds=range(10, 15)):
    """From hour 6. Each figure is the worst of the seeds, against that seed's best half-life."""
    rivals = "newest-first", "newest in section", "trending"
    header("Views a day", "Place", *(f"Over {each}" for each in rivals), "Stale slots")
    for views in 10_000, 100_000, 1_000_000:
        runs = [compare_lists(PageViewSite(Traffic(views), seed), seed) for seed in seeds]
        for place in PLACES:
            ratios, stale = [], []
            for run in runs:
                means = (
                    run.filter(pl.col("hour") >= 6, place=place)
                    .drop("place")
                    .group_by("list")
                    .mean()
                )
                [(clicks, own_stale)] = means.filter(list="frontlist")["clicks", "stale"].rows()
                best = (
                    means.filter(pl.col("list").str.starts_with(each))["clicks"].max()
                    for each in rivals
                )
                ratios.append([clicks / each for each in best])
                stale.append(own_stale)
            row(
                f"{views:,}",
                place,
                *(f"{each:.2f}x" for each in np.min(ratios, 0)),
                f"{max(stale):.1%}",
            )


def cost():
    views = globo().drop("day")
    fl.Recommender().learn(views[:5000])
    recommender = fl.Recommender(clock=lambda: views["time"][-1])
    spent = seconds(lambda: recommender.learn(views))
    header("Work", "Figure")
    row("Views learned a second, in one batch", f"{len(views) / spent:,.0f}")
    row("Peak memory, MB", resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024)

    recommender.add_items(
        views.tail(400_000)
        .unique("item", keep="last", maintain_order=True)
        .tail(5000)
        .select("item")
    )
    rng = np.random.default_rng(0)
    log = {"user": rng.integers(2000, size=50_000), "item": rng.integers(100, size=50_000)}
    plain = fl.Recommender(fl.RLFM().fit(log | {"click": rng.random(50_000) < 0.1}))
    readers = views["user"].tail(2000).to_list()
    times = race(
        7,
        views=lambda: seconds(lambda: [recommender.recommend(each) for each in readers]),
        clicks=lambda: seconds(lambda: [plain.recommend(each) for each in range(2000)]),
    )
    row("A list from 5,000 items by page views, µs", f"{times['views'] * 500:.0f}")
    row("A list from 100 items by a click model, µs", f"{times['clicks'] * 500:.0f}")


def http():
    """Day 1 through a new service's routes, with no settings, and through the library."""
    from litestar.testing import AsyncTestClient

    from frontlist.service.app import create_app
    from frontlist.service.core import Service
    from frontlist.store.base import open_store

    views, now = globo().filter(day=1).drop("day"), 0.0
    segments = ["region", "device", "environment"]

    async def run(client):
        nonlocal now
        library, gains = fl.Recommender(seed=0, clock=lambda: now), []
        for part in views.iter_slices(len(views) // 6000):
            first, now = part.row(0, named=True), part["time"][0]
            visit = {"user": first["user"], "features": {name: first[name] for name in segments}}
            served = (await client.post("/v1/recommend", json=visit)).json()["items"]
            lists = (
                [each["item"] for each in served],
                [str(e.item) for e in library.recommend(**visit).items],
            )
            read = str(first["item"])
            gains.append(
                [1 / np.log2(each.index(read) + 2) if read in each else 0 for each in lists]
            )
            events = part.select("user", "item", "session", features=pl.struct(segments)).to_dicts()
            (await client.post("/v1/feedback", json=events)).raise_for_status()
            library.learn(part)
        return np.mean(gains, axis=0)

    async def main(folder):
        service = Service(open_store(folder), seed=0, clock=lambda: now)
        async with AsyncTestClient(create_app(service), "http://127.0.0.1:8000") as client:
            return await run(client)

    now, started = views["time"][0], time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        served, own = asyncio.run(main(folder))
    header("HTTP", "Library", "Ratio", "Seconds")
    row(
        f"{served:.4f}", f"{own:.4f}", f"{served / own:.3f}", f"{time.perf_counter() - started:.0f}"
    )


if __name__ == "__main__":
    for part in sys.argv[1:] or ["cost", "accuracy", "slow", "site", "http"]:
        globals()[part]()
