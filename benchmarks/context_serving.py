"""Context models and related lists as they are served: in Python, by command and over HTTP."""

import argparse
import subprocess
import sys
import tempfile
import time
import warnings
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import polars as pl

import frontlist as fl
from benchmarks.common import header, row
from benchmarks.servers import Server
from frontlist.client import Client
from frontlist.recommender.rules import Rules

USERS, CONTEXTS, EVENTS, WORDS = 2000, 8, 40_000, 20_000
SMALL, LARGE = 100, 100_000
MODELS = {"rlfm": fl.RLFM, "bst": fl.BST, "lat": fl.LAT, "time": fl.TimeModel}
CASES = {**{name: (name, False) for name in MODELS}, "rlfm, related": ("rlfm", True)}


def catalogue(count):
    """Titles of twelve words, which follow Zipf's law."""
    rng, shares = np.random.default_rng(count), 1 / np.arange(20, WORDS + 20)
    words = rng.choice(WORDS, (count, 12), p=shares / shares.sum())
    titles = [" ".join(f"w{word}x" for word in title) for title in words.tolist()]
    sections = [f"s{n}" for n in rng.integers(20, size=count)]
    return pl.DataFrame({"item": range(count), "section": sections, "title": titles})


def fitted(folder, name, count):
    if not (path := folder / f"{name}-{count}.model").exists():
        rng, events = np.random.default_rng(0), EVENTS
        i, j, k = (rng.integers(n, size=events) for n in (USERS, min(count, 2000), CONTEXTS))
        u, v = rng.normal(size=(USERS, 2)), rng.normal(size=(2000, 2))
        clicks = rng.logistic(size=events) < (u[i] * v[j]).sum(1) + k / 8 - 3
        times = 1.7e9 + 60 * np.arange(events)
        log = pl.DataFrame({"user": i, "item": j, "context": k, "time": times, "click": clicks})
        with warnings.catch_warnings(action="ignore"):
            MODELS[name](sweeps=8).fit(fl.read(log, items=catalogue(count))).save(path)
    return path


def milliseconds(recommend, related, count):
    """The first call, then the median of later ones, each for another visitor."""
    rng, times = np.random.default_rng(1), []
    while len(times) < 8 or (sum(times[1:]) < 0.5 and len(times) < 1000):
        user, context, item = (int(rng.integers(n)) for n in (USERS, CONTEXTS, count))
        viewed = {"related_to": item} if related else {}
        began = time.perf_counter()
        recommend(user, 5, context=context, **viewed)
        times.append(time.perf_counter() - began)
    return 1000 * times[0], 1000 * np.median(times[1:])


def python(path, related, count):
    recommender = fl.Recommender(fl.load(path), rules=Rules(shortlist=300))
    return [f"{milliseconds(recommender.recommend, related, count)[1]:.2f}"]


def command(path, related, count):
    words = ["recommend", path, "--user=7", "--context=3", *["--related-to=5"] * related]
    began = time.perf_counter()
    subprocess.run([sys.executable, "-m", "frontlist", *words], check=True, capture_output=True)
    return [f"{time.perf_counter() - began:.1f}"]


@contextmanager
def serving(path, related):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "toml").write_text('rules.related.by = "cosine"' * related)
        with (
            Server(path, f"--data={folder}", f"--config={folder}/toml") as server,
            Client(server.url, timeout=600) as client,
        ):
            yield client


def http(path, related, count):
    with serving(path, related) as client:
        return [f"{each:.2f}" for each in milliseconds(client.recommend, related, count)]


def main():
    parts = {python: ["Median, ms"], command: ["Seconds"], http: ["First, ms", "Median, ms"]}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=[part.__name__ for part in parts])
    parser.add_argument("--folder", type=Path, help="Keeps the fitted models between runs.")
    parser.add_argument("--items", type=int, nargs="+", default=[SMALL, LARGE])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for part in (each for each in parts if each.__name__ in arguments.parts):
            header(part.__name__, "Items", *parts[part])
            for count in arguments.items:
                for label, (name, related) in CASES.items():
                    path = fitted(arguments.folder or Path(folder), name, count)
                    row(label, f"{count:,}", *part(path, related, count))


if __name__ == "__main__":
    main()
