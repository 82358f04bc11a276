import asyncio
import itertools
from contextlib import contextmanager
from types import SimpleNamespace

import polars as pl
import pytest
from litestar.testing import TestClient

from benchmarks.servers import Redis, wait_for
from frontlist.service import maintenance, scheduler
from frontlist.service.app import create_app
from frontlist.service.core import Service
from frontlist.service.exporting import export
from frontlist.service.importing import import_log
from frontlist.service.settings import read_settings
from frontlist.store.base import open_store

_prefixes = itertools.count()


@pytest.fixture(scope="session")
def redis(tmp_path_factory):
    with Redis(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture(params=["sqlite", "redis"])
def location(request, tmp_path):
    if request.param == "sqlite":
        return tmp_path / "data"
    return f"{request.getfixturevalue('redis').url}?prefix=site{next(_prefixes)}"


@pytest.fixture
def clock():
    return SimpleNamespace(now=1.8e9)


class Site:
    def __init__(self, service, client, clock, folder):
        self.service, self.client, self.clock, self.folder = service, client, clock, folder

    def send(self, method, route, body=None):
        answer = self.client.request(method, f"/v1/{route}", json=body)
        assert answer.is_success, answer.text
        return answer.json() if answer.content else None

    def post(self, route, body=None):
        return self.send("POST", route, body)

    def put(self, route, rows):
        return self.send("PUT", route, rows)

    def items(self, **request):
        return [each["item"] for each in self.post("recommend", request)["items"]]

    def score(self, item, **visit):
        answer = self.post("recommend", {"candidates": [item], "dry_run": True, **visit})
        return answer["items"][0]["score"]

    def wait(self, seconds=0):
        """Move the clock, and let all the work that then falls due be done."""
        self.clock.now += seconds
        self.client.get("/health/ready")
        wait_for(lambda: self.client.blocking_portal.call(self._is_idle), 60)
        assert not self.service.scheduler.has_failed

    async def _is_idle(self):
        helper, now = self.service.scheduler, self.clock.now
        await helper.refresh()
        state = self.service.state
        return helper.has_failed or not (
            state.rewards.due(now - state.settings.learn_after, 1)
            or helper.is_working
            or helper.job_due(now)
            or state.plan != helper.plan
        )

    def retrained(self, **request):
        self.post("retrain", request)
        self.wait()
        return self.send("GET", "models")["default"]

    def import_log(self, data):
        with open_store(self.service.store.location) as store:
            import_log(store, data, self.clock.now)
        self.wait()

    def export(self, name="log.parquet", **options):
        with open_store(self.service.store.location) as store:
            files = export(store, self.folder / name, self.clock.now, **options)
        return pl.read_parquet(files["output"]) if name.endswith("parquet") else files


@pytest.fixture
def start(tmp_path, clock, monkeypatch):
    """Starts the real app, with a clock that tests move, and with maintenance in a thread."""
    monkeypatch.setattr(scheduler, "WATCH_EVERY", 0.02)
    monkeypatch.setattr(scheduler, "SETTLE_EVERY", 0.01)
    failures = []

    async def in_thread(job, threads):
        try:
            await asyncio.to_thread(maintenance.run, job)
        except Exception as error:
            failures.append(error)
        return not failures

    @contextmanager
    def running(where=tmp_path / "data", model=None, config="", keys=None):
        if model is not None and not (tmp_path / "given.model").exists():
            model.save(tmp_path / "given.model")
        settings = None
        if config is not None:
            (tmp_path / "service.toml").write_text(config)
            settings = read_settings(tmp_path / "service.toml")
        file = None if model is None else tmp_path / "given.model"
        options = {"seed": 0, "clock": lambda: clock.now, "run_job": in_thread}
        service = Service(open_store(where), settings, file, **options)
        try:
            with TestClient(create_app(service, keys), "http://127.0.0.1:8000") as client:
                yield Site(service, client, clock, tmp_path)
        finally:
            if failures:
                raise failures[0]

    return running
