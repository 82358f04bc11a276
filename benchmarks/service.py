"""The service under wrk on loopback: rate, latency, a large catalogue, feedback and memory."""

import argparse
import json
import secrets
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import polars as pl
import uvicorn
from litestar import Litestar, post

import frontlist as fl
from benchmarks.common import header, row
from benchmarks.servers import Redis, Server, wait_for
from frontlist.client import Client, Feedback
from frontlist.evaluation.news_site import NewsSite, Scenario
from frontlist.recommender.rules import Rules

LIVE, LARGE, READERS = 100, 100_000, 5000
SCRIPT = """
wrk.method, wrk.headers["Content-Type"] = "POST", "application/json"
local R = math.random
math.randomseed(%d)
function request() return wrk.format(nil, nil, nil, %s) end
%s
function done(run, latency)
  local e = run.errors
  io.stderr:write(string.format('{"rate": %%f, "p50": %%f, "p99": %%f, "most": %%f, "errors": %%d}',
    run.requests / run.duration * 1e6, latency:percentile(50) / 1000,
    latency:percentile(99) / 1000, latency.max / 1000, e.status + e.timeout + e.read + e.write))
end
"""
PLAIN = f"""'{{"k": 5, "user": "reader-' .. R(0, {READERS - 1}) .. '"}}'"""
DESCRIBED = """'{"k": 5, "user_features": {"age": "25-34", "region": "' ..
    ({"north", "south", "east", "west"})[R(4)] .. '"}, "features": {"hour": ' .. %s .. '}}'"""
EVENTS = f"""(function()
  local rows = {{}}
  for n = 1, 1000 do
    rows[n] = string.format('{{"id":"%x%x","user":"reader-%d","item":"live-%d","response":%d}}',
      R(2^30), R(2^30), R(0, {READERS - 1}), R(0, {LIVE - 1}), R(20) == 1 and 1 or 0)
  end
  return "[" .. table.concat(rows, ",") .. "]"
end)()"""


def wrk(url, body, seconds, connections=64, rate=None):
    """With a rate, many connections each pause at random, which comes close to Poisson arrivals."""
    pause = f"function delay() return R(0, {int(2000 * connections / rate)}) end" if rate else ""
    with tempfile.NamedTemporaryFile("w", suffix=".lua") as script:
        script.write(SCRIPT % (secrets.randbits(30), body, pause))
        script.flush()
        options = ["-t1", f"-c{connections}", f"-d{seconds}s", "--timeout=600s", "-s", script.name]
        done = subprocess.run(["wrk", *options, url], capture_output=True, check=True)
    return SimpleNamespace(**json.loads(done.stderr))


def show(name, run):
    row(name, f"{run.rate:,.0f}", f"{run.p50:.1f}", f"{run.p99:.1f}", f"{run.most:.0f}", run.errors)


def catalogue(site, count):
    items = site.items.sample(count, with_replacement=True, seed=0).drop("starts", "ends")
    return items.with_columns(item=pl.format("live-{}", pl.int_range(count)))


def fitted(folder):
    """The site, and the file of a model whose own stories have all ended."""
    site = NewsSite(Scenario(readers=READERS, history_hours=40), seed=0, start=1e9)
    if not (path := folder / "news.model").exists():
        log = site.history().with_columns(hour=pl.col("time") % 86_400 / 3600)
        fl.RLFM().fit(fl.read(log, site.users, site.items, features="hour")).save(path)
    return site, path


@contextmanager
def serving(folder, items=LIVE, redis=False, settings=""):
    site, model = fitted(folder)
    with ExitStack() as stack:
        own = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=folder)))
        (own / "toml").write_text(
            f"learn_after = 2\nuser_cap = 1000000\nretraining.every = 0\n{settings}"
        )
        where = f"--store={stack.enter_context(Redis(own / 'r')).url}" if redis else f"--data={own}"
        server = stack.enter_context(Server(model, where, "--config", own / "toml"))
        server.client = stack.enter_context(Client(server.url, timeout=600))
        server.client.put_items(catalogue(site, items).to_dicts())
        server.recommend = f"{server.url}/v1/recommend"
        yield server


@contextmanager
def empty_endpoint():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [sys.executable, "-m", "benchmarks.service", "empty", str(listener.fileno())]
        with subprocess.Popen(command, pass_fds=[listener.fileno()]) as process:
            try:
                url = f"http://127.0.0.1:{listener.getsockname()[1]}"
                with Client(url, timeout=600) as client:
                    client._send("POST", "/", {}, 600)
                yield url
            finally:
                process.kill()


def serve_nothing(descriptor):
    @post("/", status_code=200)
    async def nothing() -> dict[str, int]:
        return {}

    options = {"access_log": False, "log_config": None, "proxy_headers": False}
    config = uvicorn.Config(
        Litestar([nothing], logging_config=None), server_header=False, **options
    )
    uvicorn.Server(config).run([socket.socket(fileno=descriptor)])


def rate(folder):
    with empty_endpoint() as url, serving(folder) as server:
        wrk(server.recommend, PLAIN, 2)
        pairs = [(wrk(url, PLAIN, 2), wrk(server.recommend, PLAIN, 3)) for _ in range(3)]
        empty, full = sorted(pairs, key=lambda pair: pair[1].rate / pair[0].rate)[1]
        show("An empty endpoint", empty)
        show(f"Recommend, {full.rate / empty.rate:.0%} of that", full)
        show("At half that load", wrk(server.recommend, PLAIN, 8, 200, full.rate / 2))
        show("With `user_features` and `features`", wrk(server.recommend, DESCRIBED % "R(24)", 2))
        show("With a number that never repeats", wrk(server.recommend, DESCRIBED % "24 * R()", 2))


def switch(folder, load=2400):
    with serving(folder, settings="models.default.settings.sweeps = 40") as server:
        wrk(f"{server.url}/v1/feedback", EVENTS, 1, 1)
        started, took = server.get("/health/ready").json()["model"], []

        def retrain():
            time.sleep(1)
            server.client._send("POST", "/v1/retrain", {"force": True}, 60)
            began = time.monotonic()
            while server.client.recommend(k=1).model == started:
                time.sleep(0.1)
            took.append(time.monotonic() - began)

        threading.Thread(target=retrain, daemon=True).start()
        run = wrk(server.recommend, PLAIN, 20, 200, load)
        show(f"Through a retraining and switch of {took[0]:.0f} s", run)


def redis(folder):
    with serving(folder, redis=True) as server:
        show("Recommend, on Redis", wrk(server.recommend, PLAIN, 4))
        show(
            "Feedback, 1,000 events a request, on Redis",
            wrk(f"{server.url}/v1/feedback", EVENTS, 4, 4),
        )


def feedback(folder):
    with serving(folder) as server:
        show("Feedback, 1,000 events a request", wrk(f"{server.url}/v1/feedback", EVENTS, 8, 4))


def large(folder):
    with serving(folder, LARGE) as server:
        wrk(f"{server.url}/v1/feedback", EVENTS.replace(str(LIVE - 1) + ")", "99999)"), 2, 1)
        show(f"{LARGE:,} items, one connection", wrk(server.recommend, PLAIN, 5, 1))
        show(f"{LARGE:,} items, 50 requests a second", wrk(server.recommend, PLAIN, 8, 20, 50))


def recall(folder):
    """Of the exact top 10, after 300,000 events have moved users and items from their priors."""
    site, path = fitted(folder)
    rng, model, count = np.random.default_rng(0), fl.load(path), 300_000
    items = catalogue(site, LARGE)
    stories = rng.integers(len(site.items), size=LARGE)
    items = items.with_columns(site.items[stories]["section", "format"])
    readers, shown = site.visitors(site.start, count), (LARGE * rng.random(count) ** 4).astype(int)
    positions = rng.integers(1, 6, count)
    times = site.items["starts"].to_numpy()[stories[shown]]
    clicks = rng.random(count) < site.click_rates(readers, stories[shown], positions, times)
    recommender = fl.Recommender(model, fl.explore.Greedy())
    recommender.add_items(items)
    who = {"user": site.users["user"][readers], "item": items["item"][shown]}
    recommender.learn(who | {"click": clicks, "position": positions})
    kept = []
    for user in [None, *site.users["user"][rng.integers(READERS, size=199)]]:
        tops = []
        for shortlist in None, 300:
            recommender.rules = Rules(shortlist=shortlist)
            tops.append([each.score for each in recommender.recommend(user).items])
        kept.append(np.mean(np.array(tops[1]) >= tops[0][-1]))  # Items can tie.
    print(f"\nRetrieval keeps {np.mean(kept):.2%} of the exact top 10; {kept[0]:.0%} anonymous")


def soak(folder, minutes=10):
    with serving(folder, settings="attribution_window = 60\nsnapshot_every = 60") as server:
        header("Minute", "Requests a second", "Errors", "Memory, MB", "Records in the store")
        wait_for(lambda: server.client.recommend(k=1).decision)
        for minute in range(1, minutes + 1):
            run = wrk(server.recommend, PLAIN, 60, 50, 300)
            pages = [server.client.recommend(f"reader-{n}", 5) for n in range(200)]
            server.client.feedback(
                Feedback(decision=p.decision, item=p.items[0].item) for p in pages
            )
            memory = server.metric("process_resident_memory_bytes") / 1e6
            held = server.metric("frontlist_log_records")
            row(minute, f"{run.rate:.0f}", run.errors, f"{memory:.1f}", f"{held:,.0f}")


def main():
    if sys.argv[1:2] == ["empty"]:
        return serve_nothing(int(sys.argv[2]))
    parts = {part.__name__: part for part in (rate, switch, feedback, large, redis, recall, soak)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--folder", type=Path, help="Keeps the fitted model between runs.")
    arguments = parser.parse_args()
    header("Work", "Requests a second", "Median, ms", "p99, ms", "Longest, ms", "Errors")
    with tempfile.TemporaryDirectory() as folder:
        for name in arguments.parts:
            parts[name](arguments.folder or Path(folder))
    return None


if __name__ == "__main__":
    main()
