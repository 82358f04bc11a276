"""The console's routes on 100,000 items, and the time of a list while an editor searches."""

import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

import httpx
import numpy as np
import psutil

from benchmarks.servers import Server

ITEMS, BATCH, REPEATS = 100_000, 10_000, 7
SETTINGS = """
retraining.every = 0
snapshot_every = 1e6
limit_influence = false
modules = {top = {}, sport = {only.section = "section 1"}}
buckets = [{name = "a"}, {name = "b"}]
"""
ROUTES = [
    "status", "stories", "stories?q=word17+word3", "stories?order=newest&offset=50000",
    "stories?order=trend&live=true", "overrides?past=true", "activity", "experiment", "preview",
    "models",
]  # fmt: skip


def stock(client):
    rng = np.random.default_rng(0)
    for first in range(0, ITEMS, BATCH):
        ids = [f"/story-{n}" for n in range(first, first + BATCH)]
        titles = (" ".join(f"word{n}" for n in row) for row in rng.integers(5000, size=(BATCH, 8)))
        rows = [
            {"item": item, "title": title, "url": item, "section": f"section {n % 20}"}
            for n, (item, title) in enumerate(zip(ids, titles, strict=True))
        ]
        client.put("items", json=rows).raise_for_status()
        clicks = rng.poisson(2, BATCH).tolist()
        events = [{"item": i, "response": n, "views": 50} for i, n in zip(ids, clicks, strict=True)]
        client.post("feedback", json=events).raise_for_status()
    for n in range(30):
        override = {"item": f"/story-{n}", "action": ("pin", "boost", "ban")[min(n, 1 + n % 2)]}
        client.post("overrides", json=override).raise_for_status()


def milliseconds(call, repeats):
    def once():
        started = time.perf_counter()
        call().raise_for_status()
        return 1000 * (time.perf_counter() - started)

    return np.array([once() for _ in range(repeats)])


def main(folder):
    (folder / "service.toml").write_text(SETTINGS)
    options = "--data", folder / "data", "--config", folder / "service.toml"
    with (folder / "log").open("w") as log, Server(*options, log=log) as server:
        editor, site = (
            httpx.Client(base_url=f"{server.url}/v1", trust_env=False, timeout=600) for _ in "ab"
        )
        stock(editor)
        print(f"{'GET /v1/':42} first  median  CPU  (ms)")
        process = psutil.Process(server.process.pid)
        for route in ROUTES:
            before = sum(process.cpu_times()[:2])
            times = milliseconds(lambda route=route: editor.get(route), REPEATS)
            work = 1000 * (sum(process.cpu_times()[:2]) - before) / REPEATS
            print(f"{route:42} {times[0]:5.0f}  {np.median(times):6.0f}  {work:3.0f}")

        def lists(label):
            times = milliseconds(lambda: site.post("recommend", json={}), 400)
            print(label, "median, 99% and most:", np.percentile(times, [50, 99, 100]).round(1))

        def search():
            with suppress(httpx.TransportError):
                while True:
                    editor.get("stories?q=word17")

        lists("a list, alone;")
        threading.Thread(target=search, daemon=True).start()
        lists("a list, while an editor searches without a pause;")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
