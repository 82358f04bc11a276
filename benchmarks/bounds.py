"""Does the service stay bounded: over a month, with a long log, and under a crowd of cookies?"""

import argparse
import asyncio
import itertools
import multiprocessing
import re
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import msgspec
import numpy as np

import frontlist as fl
from benchmarks.common import header, row
from frontlist.evaluation.news_site import NewsSite, Scenario
from frontlist.feedback.events import Impression, Outcome, Response, Visit
from frontlist.online.gaussian import DAY, HOUR
from frontlist.service import maintenance, snapshots
from frontlist.service.core import Service
from frontlist.service.exporting import export
from frontlist.service.messages import Feedback, RecommendRequest, RetrainRequest
from frontlist.service.settings import Settings
from frontlist.store import records
from frontlist.store.base import Entry, open_store

LISTS_A_DAY, COOKIES_A_DAY, ITEMS_A_DAY, START = 8_640_000, 500_000, 500, 1.8e9
QUICK = {"default": {"settings": {"sweeps": 8}}}  # A fit's memory does not depend on its sweeps.


def megabytes(field="VmHWM"):
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1000


def apart(function, *arguments):
    """The CPU seconds and the peak memory of a call in a process of its own."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["benchmarks.preloaded"])
    with ProcessPoolExecutor(1, context) as pool:
        return pool.submit(_measured, function, *arguments).result()


def _measured(function, *arguments):
    function(*arguments)
    return time.process_time(), megabytes()


def first_model(folder):
    site = NewsSite(Scenario(readers=500, history_hours=10), seed=0, start=1e9)
    fl.RLFM(sweeps=20).fit(fl.read(site.history(), items=site.items)).save(folder / "first.model")
    return folder / "first.model"


def service_on(folder, clock, **settings):
    chosen = msgspec.convert({"models": QUICK} | settings, Settings)
    return Service(open_store(folder / "data"), chosen, first_model(folder), seed=0, clock=clock)


def cookie(number):
    return f"{number * 0x9E3779B97F4A7C15 % 2**64:016x}-cookie"


async def settle(service):
    while through := service.state.rewards.due(service.clock() - 60, 5000):
        await service.journal.commit(records.Settled(service.clock(), through))


def _restart(folder, now):
    Service(open_store(folder), clock=lambda: now)


async def month(folder, share, days=30):
    """Half of the visits are by regulars. Stories come at the full rate, and live for six hours."""
    now, rng, cookies = START, np.random.default_rng(0), itertools.count()
    lists, window = int(share * LISTS_A_DAY / 24), max(int(share * 5e6), 50_000)
    service = service_on(folder, lambda: now, retraining={"window_events": window})
    header("Day", "Server, MB", "Snapshot, MB", "Restart, CPU s", "Users", "Items", "Job, MB")
    for day in range(1, days + 1):
        for hour in range(24):
            names = [f"story-{day}-{hour}-{n}" for n in range(ITEMS_A_DAY // 24 + 1)]
            stories = [{"item": n, "section": n[-1], "ends": now + 6 * HOUR} for n in names]
            await service.put("item", stories)
            new = [cookie(next(cookies)) for _ in range(int(share * COOKIES_A_DAY / 24))]
            users = [
                *np.resize(new, lists // 2).tolist(),
                *rng.integers(2000, size=lists // 2).tolist(),
            ]
            pages = await asyncio.gather(
                *(service.recommend(RecommendRequest(user=u, k=5)) for u in users)
            )
            shown = [(page.decision, each.item) for page in pages for each in page.items]
            await service.report(
                [Feedback(decision=d, item=i) for d, i in shown if rng.random() < 0.04]
            )
            now += HOUR
            await settle(service)
        await service.retrain(RetrainRequest(force=True))
        job = maintenance.Job(service.store.location, 0, now, ["default"])
        _, job_memory = apart(maintenance.run, job)
        await service.scheduler._switch()
        if day <= 5 or day % 5 == 0:
            manifest, learner = service.store.manifest(), service.state.recommenders()[0].learner
            assert service.state.models["default"].version.created == now, manifest.models[
                "default"
            ].attempt
            size = len(service.store.files.get(manifest.snapshot.file)) / 1e6
            service.store._lock.close()  # so that a second process may start from the store
            seconds, _ = apart(_restart, folder / "data", now)
            held = (sum(map(bool, each.names)) for each in (learner.users, learner.items))
            row(
                day,
                f"{megabytes('VmRSS'):.0f}",
                f"{size:.1f}",
                f"{seconds:.2f}",
                *held,
                f"{job_memory:.0f}",
            )


async def visitors(folder, count=2_000_000):
    """All in six hours, so that none is idle for long. Each is shown one story."""
    now = START
    service = service_on(folder, lambda: now)
    await service.put("item", [{"item": f"story-{n}"} for n in range(100)])
    header("One-time visitors", "Server, MB", "Its peak, MB")
    for first in range(0, count, 1000):
        events = [
            Response(Visit(cookie(n)), f"story-{n % 100}", float(n % 23 == 0))
            for n in range(first, first + 1000)
        ]
        await service.journal.commit(records.Reported(now, responses=events))
        now += 10
        if (first + 1000) % 500_000 == 0:
            row(f"{first + 1000:,}", f"{megabytes('VmRSS'):.0f}", f"{megabytes():.0f}")
    file = snapshots.save(service.store, service.state, now)
    service.store.update(lambda manifest: setattr(manifest, "snapshot", file), now)
    Path("/proc/self/clear_refs").write_text("5")  # The saving is another process's work.
    await service.journal.adopt(service.scheduler._load(service.store.manifest()))
    row("Through a switch of versions", f"{megabytes('VmRSS'):.0f}", f"{megabytes():.0f}")


def _append_lists(store, first, count):
    """Lists of three at 100 a second, with a new cookie for every 17, and a click on one in ten."""
    items, rng = [f"story-{n}" for n in range(100)], np.random.default_rng(first)
    pages = [tuple(rng.choice(items, 3, replace=False).tolist()) for _ in range(997)]
    for start in range(first, first + count, 10_000):
        head, batch, clicks = store.bounds()[1], [], []
        for n in range(start, start + 10_000):
            shown = Impression(f"{n:016x}", "default", Visit(cookie(n // 17)), pages[n % 997])
            batch.append(records.Decided(START + n / 100, shown, [0.9, 0.8, 0.7], "rlfm", "pool"))
            if n % 10 == 0:
                clicks.append(Outcome(head + len(batch), shown.items[n % 3], "click", 1.0))
        batch.append(records.Reported(batch[-1].time, clicks))
        store.append([Entry(records.encode(each)) for each in batch])


def _fill(folder, first, count):
    """The log, and a snapshot at its end that holds as many users as are ever kept."""
    now = START + (first + count) / 100
    if not first:
        service = service_on(folder, lambda: START, attribution_window=2 * DAY)
        items = [f"story-{n}" for n in range(100)]
        listed = records.Put(START, "item", [{"item": each} for each in items])
        store, state = service.store, service.state
        for record in listed, records.Pool(START, "pool", items):
            state.apply(*store.append([Entry(records.encode(record))]), record)
    else:
        store = open_store(folder / "data")
        state = maintenance.open_state(store, store.manifest())
    _append_lists(store, first, count)
    last = (first + count) // 17
    for start in range(last - 200_000, last, 10_000):
        events = [Response(Visit(cookie(n)), "story-1", 0.0) for n in range(start, start + 10_000)]
        state.apply(store.bounds()[1], records.Reported(now, responses=events))
    state.rewards.settled = state.number
    file = snapshots.save(store, state, now)
    store.update(lambda manifest: setattr(manifest, "snapshot", file), now)


def _export(folder, now, pools):
    with open_store(folder / "data") as store:
        export(store, folder / "log.parquet", now, pools=pools)


def long_log(folder, pools, millions=(5, 10)):
    header("Decisions in the log", "Work", "CPU seconds", "Peak, MB")
    for before, count in itertools.pairwise([0, *(int(1e6 * each) for each in millions)]):
        apart(_fill, folder, before, count - before)
        now, location = START + count / 100, str(folder / "data")

        def measure(name, *call, count=count):
            row(f"{count:,}", name, *(f"{each:.0f}" for each in apart(*call)))

        with open_store(location) as store:
            store.update(
                lambda manifest: setattr(manifest.models["default"], "asked", "force"), now
            )
            measure("Retraining", maintenance.run, maintenance.Job(location, 0, now, ["default"]))
            assert store.manifest().models["default"].version.created == now
            fitted_on = cookie(count // 17 - 50_000)
            store.append([Entry(records.encode(records.Forgotten(now, [fitted_on])))])
            measure("Erasure", maintenance.run, maintenance.Job(location, 0, now))
            assert store.manifest().models["default"].version.rewritten
        measure("Export", _export, folder, now + HOUR, pools)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", choices=["month", "visitors", "log"])
    parser.add_argument("--share", type=float, default=0.0005, help="Of the month's traffic.")
    parser.add_argument("--pools", action="store_true", help="Export 100 rows a decision more.")
    parser.add_argument("--millions", type=float, nargs="+", default=[5, 10])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        if arguments.work == "log":
            long_log(Path(name), arguments.pools, arguments.millions)
        elif arguments.work == "month":
            asyncio.run(month(Path(name), arguments.share))
        else:
            asyncio.run(visitors(Path(name)))


if __name__ == "__main__":
    main()
