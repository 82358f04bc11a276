"""Seeded property tests: no order of writes, retries, restarts and jobs loses or doubles one."""

import asyncio
import secrets
from collections import Counter
from contextlib import suppress
from unittest import mock

import polars as pl
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from frontlist.service import maintenance
from frontlist.service.core import Service
from frontlist.service.exporting import export
from frontlist.service.messages import Feedback, RecommendRequest
from frontlist.service.settings import Settings
from frontlist.store.base import Unavailable, open_store
from frontlist.store.records import Settled

WINDOW = 1000
SETTINGS = Settings(learn_after=60, attribution_window=WINDOW)
STEPS = ["visit", "click", "share", "event", "wait", "keep_up"] * 2 + ["retry", "restart"] * 2
STEPS += ["lose_answer", "lose_snapshot", "break_upkeep"]


class Run:
    """A service with no background work, beside a plain record of what it must hold."""

    def __init__(self, location):
        self.location, self.now, self.is_counting = location, 1.8e9, True
        self.decisions, self.sent, self.events = [], [], Counter()
        self.clicks, self.shares = set(), Counter()
        self._open()

    def _open(self):
        self.store = open_store(self.location)
        self.service = Service(self.store, SETTINGS, seed=0, clock=lambda: self.now)

    async def visit(self, n):
        request = RecommendRequest(user=f"user {n % 3}", candidates=["a", "b"])
        self.decisions.append(((await self.service.recommend(request)).decision, self.now))

    async def click(self, n):
        if decision := await self._outcome(n, "click"):
            self.clicks.add(decision)

    async def share(self, n):
        if decision := await self._outcome(n, "share"):
            self.shares[decision] += 1

    async def event(self, n):
        assert (await self.service.report([self._event(n)])).accepted == 1

    async def lose_answer(self, n):
        """The store takes the event, but the service hears that it failed."""
        event, append = self._event(n), self.store.append

        def unheard(entries):
            append(entries)
            raise Unavailable

        with mock.patch.object(self.store, "append", unheard), suppress(Unavailable):
            await self.service.report([event])
        assert (await self.service.report([event])).duplicate == 1

    async def retry(self, n):
        """All that is recent comes again, along with something new."""
        recent = [each for each, time in self.sent if self.now <= time + WINDOW]
        receipt = await self.service.report([*recent, self._event(n)])
        assert (receipt.accepted, receipt.duplicate) == (1, len(recent))

    async def wait(self, n):
        self.now += 15 * n
        if through := self.service.state.rewards.due(self.now - 60, 1000):
            await self.service.journal.commit(Settled(self.now, through))

    async def keep_up(self, _):
        await self.service.journal.follow()
        maintenance.run(maintenance.Job(self.store.location, 0, self.now))

    async def break_upkeep(self, n):
        step = ["_swap_manifest", "trim"][n % 2]
        with (
            mock.patch.object(type(self.store), step, side_effect=Unavailable),
            suppress(Unavailable),
        ):
            await self.keep_up(n)

    async def restart(self, _):
        self.store.close()
        self._open()

    async def lose_snapshot(self, n):
        manifest = self.store.update(lambda each: setattr(each, "snapshot", None), self.now)
        self.is_counting &= not manifest.archived  # The counters start again from the archive.
        await self.restart(n)

    def _event(self, n):
        self.events[item := f"item {len(self.sent)}"] += 1
        self.sent.append((Feedback(id=len(self.sent), item=item, response=n % 2), self.now))
        return self.sent[-1][0]

    async def _outcome(self, n, kind):
        if not self.decisions:
            return None
        decision, time = self.decisions[-1 - n % len(self.decisions)]
        outcome = Feedback(id=len(self.sent), decision=decision, item="a", type=kind)
        receipt = await self.service.report([outcome])
        if self.now > time + WINDOW:
            assert [each.reason for each in receipt.refused] == ["expired"]
            return None
        assert receipt.accepted == (kind != "click" or decision not in self.clicks)
        self.sent.append((outcome, time))
        return decision

    async def check(self, path):
        await self.wait(5)
        await self.restart(0)
        export(self.store, path, self.now)
        log = pl.read_parquet(path)
        shown, complete = (log.filter(pl.col("item").is_in(["a", "b"]) == x) for x in (True, False))
        assert Counter(complete["item"]) == self.events
        assert sorted(shown["decision"]) == sorted(2 * [each for each, _ in self.decisions])
        assert set(shown.filter(response=1)["decision"]) == self.clicks
        if self.shares:
            assert (
                dict(shown.filter(pl.col("share") > 0)["decision", "share"].rows()) == self.shares
            )
        if self.is_counting:
            tally = self.service.state.tally
            assert tally.learned + tally.capped + tally.silent == len(log)


def test_every_acknowledged_write_is_kept_and_learned_once(location, tmp_path):
    archived = []

    @settings(
        derandomize=True,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        max_examples=12,
        suppress_health_check=list(HealthCheck),
    )
    @given(st.lists(st.tuples(st.sampled_from(STEPS), st.integers(0, 99)), min_size=30))
    def check(steps):
        async def play():
            await run.visit(0)
            for name, n in steps:
                await getattr(run, name)(n)
            await run.check(tmp_path / "log.parquet")
            archived.append(run.store.manifest().archived)

        run = Run(f"{location}-{secrets.token_hex(4)}")
        try:
            asyncio.run(play())
        finally:
            run.store.close()

    check()
    assert any(archived)
