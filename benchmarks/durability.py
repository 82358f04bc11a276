"""Kills under load: is every acknowledged event there afterwards, exactly once?"""

import argparse
import itertools
import random
import tempfile
import threading
import time
from contextlib import ExitStack
from pathlib import Path

import polars as pl

from benchmarks.common import header, row
from benchmarks.servers import ForkedServer, Redis, wait_for
from frontlist.client import Client, Feedback, ServiceError
from frontlist.service.exporting import export
from frontlist.store.base import open_store

SCENARIOS = {
    "sqlite": "The server, on SQLite",
    "replica": "The only replica, on Redis",
    "learner": "The learner, of two replicas",
    "redis": "Redis, under two replicas",
}
SETTINGS = """
learn_after = 1
attribution_window = {window}
snapshot_every = {snapshots}
lease = 1
user_cap = 0
limit_influence = false
retraining.every = 0
"""
K, WRITERS, BATCH = 3, 6, 5


class Load:
    """Each writer asks for a list and reports on it, trying again until it is acknowledged."""

    def __init__(self, servers):
        self.decisions, self.reported, self.events, self.repeats = [], [], [], 0
        self._clients = [Client(server.url, timeout=600) for server in servers]
        self._stop, self._numbers = threading.Event(), itertools.count()
        self._threads = [threading.Thread(target=self._write) for _ in range(WRITERS)]

    def __enter__(self):
        for client in self._clients:  # Each, or a replica could answer before it has the items.
            client.put_items([{"item": f"item {n}"} for n in range(20)])
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        for thread in self._threads:
            thread.join()

    def _write(self):
        while not self._stop.is_set():
            number = next(self._numbers)
            page = random.choice(self._clients).recommend(f"reader {number}", K)
            if page.decision is None:
                time.sleep(0.1)
                continue
            time.sleep(0.02 * random.random())
            self.decisions.append(page.decision)
            shown = {"decision": page.decision, "item": page.items[0].item}
            users = [f"sender {number} {n}" for n in range(BATCH)]
            batch = [Feedback(**shown), Feedback(**shown, id=number, type="seconds", value=1)]
            batch += [Feedback(id=u, user=u, item="item 0", response=u[-1] == "0") for u in users]
            for _ in range(300):
                try:
                    receipt = random.choice(self._clients).feedback(batch)
                except ServiceError:
                    continue
                self.repeats += receipt.duplicate
                self.events += users
                self.reported += [] if receipt.refused else [page.decision]
                break


def trial(scenario, kills, folder, window=60, snapshots=8):
    """Returns the counts of acknowledged events, lost ones, doubled ones and safe repeats."""
    (config := folder / "service.toml").write_text(
        SETTINGS.format(window=window, snapshots=snapshots)
    )
    with ExitStack() as stack, (folder / "log").open("a") as log:
        location, where = folder / "data", "--data"
        if scenario != "sqlite":
            redis = stack.enter_context(Redis(folder / "redis"))
            location, where = redis.url, "--store"
        servers = [
            stack.enter_context(ForkedServer(where, location, "--config", config, log=log))
            for _ in range(2 if scenario in ("learner", "redis") else 1)
        ]

        def learner():
            return next((each for each in servers if each.metric("frontlist_is_learner")), None)

        with Load(servers) as load:
            for _ in range(kills):
                enough = len(load.events) + random.randint(50, 500)
                wait_for(lambda enough=enough: len(load.events) > enough)
                victim = servers[0]
                if scenario in ("redis", "learner"):
                    victim = redis if scenario == "redis" else wait_for(learner)
                victim.kill()
                if scenario == "learner":
                    [other] = (each for each in servers if each is not victim)
                    wait_for(lambda other=other: other.metric("frontlist_is_learner"))
                victim.start()
        learned = []
        for server in servers:
            wait_for(lambda server=server: server.get("/health/ready").status_code == 200)
            wait_for(lambda server=server: not server.metric("frontlist_waiting_decisions"))
            learned.append(server.metric('frontlist_events_total{kind="learned"}'))
        with open_store(location) as store:
            export(store, folder / "log.parquet", time.time(), include_open=True, pools=False)

    table = pl.read_parquet(folder / "log.parquet")
    shown, events = table.drop_nulls("decision"), table.filter(pl.col("decision").is_null())
    totals = shown.group_by("decision").agg(pl.len(), pl.col("response", "seconds").sum())
    whole = totals.filter(len=K, response=1, seconds=1)
    lost = len(set(load.decisions) - set(totals["decision"]))
    lost += len(set(load.reported) - set(whole["decision"])) + len(
        set(load.events) - set(events["user"])
    )
    doubled = len(events) - events["user"].n_unique() + (totals["seconds"] > 1).sum()
    doubled += len(load.decisions) - len(set(load.decisions))
    # The models must have learned each stored row once, on every replica.
    lost += int(max(len(table) - min(learned), 0))
    doubled += int(max(max(learned) - len(table), 0))
    acknowledged = len(load.decisions) + 2 * len(load.reported) + len(load.events)
    return acknowledged, lost, doubled, load.repeats


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenarios", nargs="*", default=list(SCENARIOS))
    parser.add_argument("--kills", type=int, default=20)
    arguments = parser.parse_args()
    header("Killed", "Kills", "Acknowledged", "Lost", "Counted twice", "Retries seen as repeats")
    for scenario in arguments.scenarios:
        with tempfile.TemporaryDirectory() as folder:
            counts = trial(scenario, arguments.kills, Path(folder))
        row(SCENARIOS[scenario], arguments.kills, *(f"{count:,}" for count in counts))


if __name__ == "__main__":
    main()
