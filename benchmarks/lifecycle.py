"""Simulated readers over HTTP, on a service that starts with no model and retrains on its own log.

The server is the real one, on loopback. Only its clock is simulated. Visits come one at a time,
so that a run can be repeated exactly.
"""

import asyncio
import json
import socket
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
import uvicorn
from scipy.optimize import least_squares
from scipy.special import logit

import frontlist as fl
from benchmarks.common import header, row
from frontlist.evaluation.news_site import NewsSite, Scenario
from frontlist.online.gaussian import HOUR
from frontlist.online.link import click_moments
from frontlist.service.app import create_app
from frontlist.service.core import Service
from frontlist.service.exporting import export
from frontlist.service.model_registry import load_version
from frontlist.service.scheduler import run_in_process
from frontlist.service.settings import read_settings
from frontlist.store.base import open_store

SETTINGS = """
bucket_by = "request"
snapshot_every = 1e9
attribution_window = 1e9
retraining.every = 0
rules.include_seen = true  # Simulated readers do not tire of a story.
buckets = [
    {name = "main", share = 5},
    {name = "popular", share = 3, model = "popular"},
    {name = "random", share = 2, policy = "random"},
]
"""
STEPS_PER_HOUR = 4


@dataclass
class Results:
    attempts: list
    rates: dict
    """Each bucket's click rate and interval, after the last retraining."""
    replayed: dict
    coverage: float
    """Of 95% intervals, for a reader and a story that nobody has been shown yet."""
    coverage_error: float


def log_odds_of(mean, sd):
    """The model's belief, which is normal in the log-odds, from the click rate's mean and sd."""

    def misses(guess):
        first, second, _ = click_moments(guess[0], np.exp(2 * guess[1]))
        return first / mean - 1, (second - first**2) / sd**2 - 1

    centre, log_spread = least_squares(misses, [logit(mean), np.log(sd / mean)], method="lm").x
    return centre, np.exp(log_spread)


class Browser:
    """One keep-alive connection. httpx would cost more than the service does."""

    async def open(self, address):
        self._reader, self._writer = await asyncio.open_connection(*address)
        return self

    async def send(self, method, route, body=None):
        content = b"" if body is None else json.dumps(body).encode()
        head = f"{method} /v1/{route} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(content)}"
        self._writer.write(head.encode() + b"\r\n\r\n" + content)
        head = await self._reader.readuntil(b"\r\n\r\n")
        answer = await self._reader.readexactly(int(head.split(b"content-length: ")[1].split()[0]))
        assert head.startswith(b"HTTP/1.1 20"), answer
        return json.loads(answer)

    def close(self):
        self._writer.close()


class Run:
    def __init__(self, site, folder, settings, run_job):
        self.site, self.now, self.covered, self._added = site, site.start, [], set()
        self.rng = np.random.default_rng(0)
        (folder / "service.toml").write_text(SETTINGS + settings)
        self.service = Service(
            open_store(folder / "data"), read_settings(folder / "service.toml"),
            seed=0, clock=lambda: self.now, run_job=run_job,
        )  # fmt: skip

    async def play(self, hours, retrains):
        listener = socket.create_server(("127.0.0.1", 0))
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # as uvloop would
        config = uvicorn.Config(create_app(self.service), log_config=None, timeout_keep_alive=3600)
        serving = asyncio.create_task((server := uvicorn.Server(config)).serve([listener]))
        self.browser = await Browser().open(listener.getsockname())
        send, attempts = self.browser.send, []
        await send("PUT", "users", self.site.users.to_dicts())
        for period in range(retrains + 1):
            if period:
                await send("POST", "retrain", {})
                while (model := (await send("GET", "models"))["default"])["pending"]:
                    await asyncio.sleep(0.1)
                attempts.append(model["last_attempt"])
            self.last_retrained = self.now
            for _ in range(hours * STEPS_PER_HOUR):
                await self._publish(checks=period == retrains)
                await self._visit()
        self.browser.close()
        server.should_exit = True
        await serving
        return attempts

    async def _publish(self, checks):
        site, send = self.site, self.browser.send
        fresh = sorted(set(site.live(self.now).tolist()) - self._added)
        self._added.update(fresh)
        await send("PUT", "items", site.items[fresh].to_dicts())
        for story in fresh if checks else ():
            hits = []
            for reader in self.rng.choice(site.visitors(self.now, 200), 40):
                visit = {"user": f"reader-{reader}", "candidates": [f"story-{story}"]}
                page = await send("POST", "recommend", visit | {"dry_run": True})
                if page["bucket"] != "popular":
                    mean, sd = (page["items"][0][name] for name in ("score", "sd"))
                    [truth] = site.click_rates(
                        np.array([reader]), np.array([story]), np.ones(1), self.now
                    )
                    centre, spread = log_odds_of(mean, sd)
                    hits.append(abs(logit(truth) - centre) < 1.96 * spread)
            self.covered += [np.mean(hits)] if hits else []

    async def _visit(self):
        site, clicks = self.site, []
        readers = site.visitors(self.now, site.scenario.visits_per_hour // STEPS_PER_HOUR)
        await self._read(readers, clicks)
        await self.browser.send("POST", "feedback", clicks)
        self.now += HOUR / STEPS_PER_HOUR
        while self.service.state.rewards.waiting:
            await asyncio.sleep(0.01)

    async def _read(self, readers, clicks):
        for reader in readers:
            visit = {"user": f"reader-{reader}", "k": self.site.scenario.slots}
            page = await self.browser.send("POST", "recommend", visit)
            stories = np.array([int(each["item"][6:]) for each in page["items"]])
            positions = np.arange(1, len(stories) + 1)
            rates = self.site.click_rates(
                np.full(len(stories), reader), stories, positions, self.now
            )
            for story in stories[self.rng.random(len(stories)) < rates]:
                clicks.append({"decision": page["decision"], "item": f"story-{story}"})


def lifecycle(scenario, hours, folder, seed=0, retrains=3, settings="", run_job=run_in_process):
    run = Run(NewsSite(scenario, seed), folder, settings, run_job)
    attempts = asyncio.run(run.play(hours, retrains))
    with open_store(folder / "data") as store:
        files = export(store, folder / "log.parquet", run.now)
        model = load_version(store, store.manifest().models["default"].version)
    log = pl.read_parquet(files["output"])
    log = log.filter(pl.col("time").dt.epoch("s") >= run.last_retrained)
    live = fl.experiment(log, "response").results
    tables = {"users": files["users"], "items": files["items"], "pools": files["pools"]}
    policies = {"random": "random", "main": model}
    found = fl.replay(log, policies, explore=True, learn=True, **tables).results
    found = found.filter(estimator="self-normalised")
    return Results(
        attempts,
        {name: rest for name, *rest in live["bucket", "value", "value_low", "value_high"].rows()},
        {name: rest for name, *rest in found["policy", "value", "low", "high"].rows()},
        float(np.mean(run.covered)),
        float(np.std(run.covered, ddof=1) / np.sqrt(len(run.covered))),
    )


def main():
    scenario = Scenario(visits_per_hour=1200, slots=3, history_hours=0, live_hours=100)
    with tempfile.TemporaryDirectory() as folder:
        results = lifecycle(scenario, 12, Path(folder))
    for attempt in results.attempts:
        print(attempt)
    header("Bucket", "Live click rate", "Replayed from the export")
    for name, live in results.rates.items():
        cells = (
            each and "{:.4f} ({:.4f} to {:.4f})".format(*each)
            for each in (live, results.replayed.get(name))
        )
        row(name, *(cell or "" for cell in cells))
    print(f"\nNew stories' intervals cover {results.coverage:.1%} ± {results.coverage_error:.1%}")


if __name__ == "__main__":
    main()
