"""The small files that the manual's examples name, and an in-process shell for them."""

import argparse
import os
import shlex
import shutil
import sys
import threading
import time
import urllib.request

import numpy as np
import polars as pl
import pytest
import uvicorn

import frontlist as fl
from benchmarks.servers import wait_for
from frontlist.cli import main
from frontlist.client import Client
from frontlist.service.app import create_app

DAY = 86_400


def write_tables(folder, users=60, items=20, events=2400):
    rng = np.random.default_rng(0)

    def pick(values, count):
        return rng.choice(values.split(), count)

    def write(name, table):
        table = pl.DataFrame(table)
        (table.write_parquet if name.endswith("parquet") else table.write_csv)(folder / name)
        return table

    people = {"user": [f"u{n}" for n in range(users - 2)] + ["ann", "42"]}
    people |= {"age": pick("20s 30s 40s", users), "country": pick("fr de", users)}
    people = write("users.csv", people | {"city": pick("lyon bonn", users)})
    words = "workers ship storm king castle sword robot planet dance music love letter"
    things = {
        "item": [f"a{n}" for n in range(items - 1)] + ["1"],
        "section": np.resize(["sport", "news", "local"], items),
        "language": pick("en en en fr", items),
        "price": rng.uniform(1, 50, items).round(2),
        "plot": [" ".join(pick(words, 8)) for _ in range(items)],
    }
    things = write("items.csv", things)
    write("films.csv", things)
    write("pages.csv", {"context": ["sport", "home", "search"], "depth": [2, 0, 1]})
    write("synonyms.csv", {"word": ["ship"], "synonym": ["boat"]})

    who, what = rng.integers(users, size=events), rng.integers(items, size=events)
    liking = rng.normal(size=users)[who] * rng.normal(size=items)[what]
    clicks = (liking + rng.normal(size=events) > 0.5).astype(int)
    log = pl.DataFrame(
        {
            "user": people["user"].gather(who),
            "item": things["item"].gather(what),
            "time": np.linspace(-DAY, 0, events).round() + int(time.time()),
            "click": clicks,
            "like": clicks * rng.integers(2, size=events),
            "share": clicks * rng.integers(2, size=events),
            "seconds": clicks * rng.integers(5, 90, items)[what],
            "probability": np.full(events, 1 / items),
            "page": pick("sport home search", events),
            "device": pick("phone desktop", events),
            "region": pick("north south", events),
            "interests": pick("chess|sailing chess|golf golf|sailing", events),
        }
    )
    earlier, later = log[: events // 2], log[events // 2 :]
    for name in "log.csv", "may.csv":
        write(name, earlier)
    for name in "later.csv", "june.csv", "bucket.csv":
        write(name, later)
    write("views.csv", log.select("user", "item", "time", "region", "device"))
    write("stories.csv", things.select("item", "section", published=pl.lit(int(time.time()) - DAY)))
    write("pairs.csv", log.select("user", "item").head(20))
    decisions = write("log.parquet", later.with_row_index("decision")).select("decision")
    write("pools.parquet", decisions.join(things.select("item"), how="cross"))
    write("events.csv", log.with_columns(bucket=np.array(["control", "new"])[who % 2]))

    stars = np.clip(3 + liking + rng.normal(0, 0.5, events), 1, 5).round()
    situations = {"day": "weekday weekend", "place": "home cinema", "companion": "alone family"}
    situations = {name: pick(values, events) for name, values in situations.items()}
    write("ratings.csv", log.select("user", "item").with_columns(rating=stars, **situations))
    pairs = people.select("user").join(things.select("item", "section"), how="cross")
    for name in "scores.csv", "tomorrow.csv":
        values = {"clicks": rng.uniform(0, 0.2, len(pairs)), "revenue": rng.random(len(pairs))}
        write(name, pairs.with_columns(**values))


@pytest.fixture(scope="session")
def files(tmp_path_factory, pytestconfig):
    folder = tmp_path_factory.mktemp("manual")
    write_tables(folder)
    data = fl.read(*(folder / f"{name}.csv" for name in ("log", "users", "items")))
    fl.RLFM().fit(data).save(folder / "news.model")
    shutil.copy(folder / "news.model", folder / "deep.model")
    shutil.copy(pytestconfig.rootpath / "examples/service.toml", folder)
    return folder


class Shell:
    """Runs `cd`, `curl` and `frontlist`. A server runs in a thread, on a free port."""

    def __init__(self, monkeypatch):
        self._patch, self._servers, self._address = monkeypatch, [], None
        monkeypatch.setattr("frontlist.service.server.run", self._serve)
        monkeypatch.setattr("frontlist.service.logs.log_as_json", lambda: None)

    def aimed(self, text):
        """With the manual's address changed to that of this page's own server."""
        for address in "127.0.0.1:8000", "localhost:8000":
            if address in text:
                assert self._address, "the page calls a service that it has not started"
                text = text.replace(address, self._address)
        return text

    def run(self, script):
        for line in script.replace("\\\n", " ").splitlines():
            if words := shlex.split(line, comments=True):
                programs = {"cd": os.chdir, "curl": self._curl, "frontlist": self._frontlist}
                programs[words[0]](*map(self.aimed, words[1:]))

    def play_visits(self):
        """Give `news-data` a log of its own, in several buckets."""
        self.run(
            "frontlist serve news.model --data news-data --config service.toml --learn-after 0"
        )
        with Client(f"http://{self._address}", timeout=30) as client:
            for number in range(100):
                page = client.recommend(user=f"u{number}", k=2)
                client.outcome(page.decision, page.items[number % 2].item)

    def close(self):
        for server, thread in self._servers:
            server.should_exit = True
            thread.join()

    def _frontlist(self, *words):
        port = ["--port", "0"] if words[0] == "serve" else []
        self._patch.setattr(sys, "argv", ["frontlist", *words, *port])
        with pytest.raises(SystemExit) as stop:
            main()
        assert stop.value.code == 0, shlex.join(words)

    def _serve(self, service, keys, listener):
        self._address = "{}:{}".format(*listener.getsockname())
        config = uvicorn.Config(create_app(service, keys), log_config=None, ws="none")
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        self._servers.append((server, thread))
        thread.start()
        wait_for(lambda: server.started, 60)

    def _curl(self, *words):
        parser = argparse.ArgumentParser()
        parser.add_argument("url")
        parser.add_argument("-X", dest="method")
        parser.add_argument("-d", dest="body", type=str.encode)
        given = parser.parse_args(words)
        url = f"http://{given.url.removeprefix('http://')}"
        assert url.startswith(f"http://{self._address}/")
        request = urllib.request.Request(url, given.body, method=given.method)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as answer:
            print(answer.read().decode())


@pytest.fixture
def shell(files, tmp_path, monkeypatch):
    shutil.copytree(files, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")  # Partitions then need no other processes.
    shell = Shell(monkeypatch)
    yield shell
    shell.close()
