"""What bad feedback costs in clicks, and how the service answers at three times its capacity."""

import argparse
import asyncio
import json
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import uvloop

import frontlist as fl
from benchmarks.bounds import settle
from benchmarks.common import header, row
from benchmarks.service import LARGE, PLAIN, serving, wrk
from frontlist.evaluation.news_site import NewsSite, Scenario
from frontlist.online.gaussian import DAY, HOUR
from frontlist.recommender.rules import Rules
from frontlist.service.core import Service
from frontlist.service.messages import Feedback, RecommendRequest
from frontlist.service.settings import Settings
from frontlist.store.base import open_store

STEPS = 20  # in an hour


class Day:
    """Simulated readers on a real service. Clicks are counted by their true chances."""

    def __init__(self, site, folder, model, limited, seed):
        self.site, self.now, self.rng = site, site.launch, np.random.default_rng(seed)
        settings = Settings(limit_influence=limited, rules=Rules(include_seen=True))
        self.service = Service(
            open_store(folder), settings, model, seed=seed, clock=lambda: self.now
        )

    def worst(self):
        """Of the stories that will last another two hours."""
        live = np.intersect1d(self.site.live(self.now), self.site.live(self.now + 2 * HOUR))
        readers, ones = np.arange(200), np.ones(200)
        rates = [
            self.site.click_rates(readers, np.full(200, s), ones, self.now).mean() for s in live
        ]
        return f"story-{live[np.argmin(rates)]}"

    async def hour(self, is_tracked=True, each_step=None):
        site, clicks = self.site, 0.0
        for _ in range(STEPS):
            readers = site.visitors(self.now, site.scenario.visits_per_hour // STEPS)
            asked = (RecommendRequest(user=f"reader-{reader}", k=3) for reader in readers)
            pages = await asyncio.gather(*map(self.service.recommend, asked))
            shown = [(page.decision, each.item) for page in pages for each in page.items]
            stories = np.array([int(item[6:]) for _, item in shown])
            rates = site.click_rates(
                readers.repeat(3), stories, np.tile([1, 2, 3], len(readers)), self.now
            )
            clicked = np.flatnonzero((self.rng.random(len(rates)) < rates) & is_tracked)
            await self.service.report(
                [Feedback(decision=shown[n][0], item=shown[n][1]) for n in clicked]
            )
            if each_step:
                await each_step()
            self.now, clicks = self.now + HOUR / STEPS, clicks + rates.sum()
            await settle(self.service)
        return clicks

    async def send(self, count=1, **event):
        item = self.worst()
        for _ in range(count):
            await self.service.report([Feedback(item=item, **{"response": 1} | event)])

    async def click_lists(self, count=500, item=None, named=False):
        item, users = (
            item or self.worst(),
            [f"{self.now} {n}" if named else None for n in range(count)],
        )
        asked = (RecommendRequest(user=user, candidates=[item]) for user in users)
        pages = await asyncio.gather(*map(self.service.recommend, asked))
        await self.service.report([Feedback(decision=each.decision, item=item) for each in pages])

    async def jump(self):
        self.now += 365 * DAY
        await self.service.recommend(RecommendRequest())
        self.now -= 365 * DAY


ATTACKS = {
    "Response, views and weight of 1e9": lambda day: day.send(response=1e9, views=1e9, weight=1e9),
    "One anonymous click of weight 1,000": lambda day: day.send(weight=1000),
    "500 anonymous clicks, as complete events": lambda day: day.send(500),
    "500 anonymous clicks, on lists asked for": lambda day: day.click_lists(),
    "30 clicks from one id": lambda day: day.send(30, user="one id"),
    "One request a year ahead": Day.jump,
    "An hour without the click tracker": None,
    "An hour with no requests, for comparison": None,
    "500 anonymous clicks on lists, spread over the hour": None,
    "The same under 500 new ids, spread": None,
}


async def clicks_after(attack, site, folder, model=None, limited=True, seed=0, hours=3):
    """The next hour's expected clicks. With no attack, what they would have been."""
    day = Day(site, folder, model, limited, seed)
    with day.service.store:
        await day.service.put("item", site.items.filter(site.items["ends"] > day.now).to_dicts())
        for hour in range(hours):
            if hour == hours - 1 and "no requests" in attack:
                day.now += HOUR
            else:
                await day.hour(not (hour == hours - 1 and "tracker" in attack))
        if act := ATTACKS.get(attack):
            await act(day)
            day.now += 60
            await settle(day.service)
            day.now -= 60
        item = day.worst()
        return await day.hour(
            True,
            (lambda: day.click_lists(25, item, "ids" in attack)) if "spread" in attack else None,
        )


def attacks(folder, seeds, limited):
    lost = {name: [] for name in ATTACKS}
    for seed in range(seeds):
        site = NewsSite(
            Scenario(visits_per_hour=1200, slots=3, history_hours=20, live_hours=6), seed
        )
        history = fl.read(site.history(), site.users, site.items)
        fl.RLFM(sweeps=60).fit(history).save(file := folder / "news.model")
        clicks = {
            name: [
                asyncio.run(
                    clicks_after(
                        name, site, Path(tempfile.mkdtemp(dir=folder)), model, limited, seed
                    )
                )
                for model in (None, file)
            ]
            for name in ("none", *ATTACKS)
        }
        for name, shares in lost.items():
            shares.append(1 - np.divide(clicks[name], clicks["none"]))
    header("Clicks lost in the next hour", "Most popular", "RLFM")
    for name, shares in lost.items():
        errors = np.std(shares, axis=0, ddof=1) / np.sqrt(seeds)
        row(
            name,
            *(f"{a:.1%} ± {b:.1%}" for a, b in zip(np.mean(shares, axis=0), errors, strict=True)),
        )


async def offer(port, rate, seconds):
    """Requests at a fixed rate, answered or not; and a probe beside them."""
    idle, answers, tasks = [], [], []

    async def ask(due, head, connections):
        reader, writer = (
            connections.pop() if connections else await asyncio.open_connection("127.0.0.1", port)
        )
        writer.write(head)
        answer = await reader.readuntil(b"\r\n\r\n")
        await reader.readexactly(int(answer.split(b"content-length: ")[1].split()[0]))
        connections.append((reader, writer))
        kind = "A list" if connections is idle else "A probe, on a new connection"
        answers.append((kind, int(answer[9:12]), time.perf_counter() - due))

    began = time.perf_counter()
    for number in range(int(rate * seconds)):
        if (early := (due := began + number / rate) - time.perf_counter()) > 0.002:
            await asyncio.sleep(early)
        body = json.dumps({"k": 5, "user": f"reader-{number % 5000}"}).encode()
        head = b"POST /v1/recommend HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n"
        tasks.append(asyncio.create_task(ask(due, head % len(body) + body, idle)))
        if number % int(rate / 5) == 0:
            probe = b"GET /health/ready HTTP/1.1\r\nHost: localhost\r\n\r\n"
            tasks.append(asyncio.create_task(ask(due, probe, [])))
    await asyncio.gather(*tasks)
    return answers


def overload(folder, items, seconds=10):
    with serving(folder, items) as server:
        capacity = max(
            wrk(server.recommend, PLAIN, 2, connections).rate for connections in (2, 4, 4)
        )
        answers = uvloop.run(offer(server.port, 3 * capacity, seconds))
    print(f"\n{items:,} items. Capacity {capacity:,.0f} a second, offered {3 * capacity:,.0f}")
    header("Request", "Status", "A second", "Median, ms", "p99, ms", "Longest, ms")
    for key, count in sorted(Counter(each[:2] for each in answers).items()):
        waits = 1000 * np.percentile(
            [each[2] for each in answers if each[:2] == key], [50, 99, 100]
        )
        row(*key, f"{count / seconds:,.0f}", *(f"{each:.0f}" for each in waits))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", choices=["attacks", "overload"])
    parser.add_argument("--seeds", type=int, default=4)
    parser.add_argument("--unlimited", action="store_true", help="With limit_influence off.")
    parser.add_argument("--items", type=int, nargs="+", default=[2000, LARGE])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        if arguments.work == "attacks":
            attacks(Path(name), arguments.seeds, not arguments.unlimited)
        for items in arguments.items if arguments.work == "overload" else ():
            overload(Path(name), items)


if __name__ == "__main__":
    main()
