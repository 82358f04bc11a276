"""What a replica does between requests: follow the store, and, under the lease, be the leader."""

import asyncio
import logging
import os
import sys
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

import msgspec

from frontlist.recommender.overrides import Overrides
from frontlist.service.building import open_state, warm_up
from frontlist.service.history import CLOCK_SLACK
from frontlist.service.journal import Journal
from frontlist.service.maintenance import ROLL_AFTER, Job, responses_held
from frontlist.service.model_registry import plan_of, settings_of
from frontlist.service.pacing import Pacing
from frontlist.service.relating import Relating
from frontlist.service.retention import stage_due
from frontlist.service.state import State
from frontlist.store.base import Unavailable, parse_manifest
from frontlist.store.manifest import Attempt, Manifest, Snapshot
from frontlist.store.records import Settled
from frontlist.store.snapshot import code_version

log = logging.getLogger("frontlist")
SETTLE_EVERY, WATCH_EVERY = 0.04, 0.2
ITEMS_AT_ONCE = 400  # Learning these holds up requests for about 2 ms.
RECORDS_IN_A_REPLAY = 1_000_000
REST_AFTER_FAILURE = 30.0
JobRunner = Callable[[Job, int], Awaitable[bool]]


async def run_in_process(job: Job, threads: int) -> bool:
    """Whether the job succeeded. The process ends by itself if this one dies."""
    limits = dict.fromkeys(["POLARS_MAX_THREADS", "OMP_NUM_THREADS"], str(threads))
    kept = {name: value for name, value in os.environ.items() if not name.endswith("_KEY")}
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-P", "-m", "frontlist.service.maintenance",
        stdin=asyncio.subprocess.PIPE, env=kept | limits,
    )  # fmt: skip
    try:
        with suppress(ProcessLookupError):
            os.setpriority(os.PRIO_PROCESS, process.pid, os.nice(0) + 10)
        assert process.stdin is not None
        process.stdin.write(msgspec.json.encode(job) + b"\n")
        return await process.wait() == 0
    finally:
        with suppress(ProcessLookupError):
            process.kill()


class Scheduler:
    def __init__(self, journal: Journal, clock: Callable[[], float], run_job: JobRunner) -> None:
        self._journal, self._clock, self._run_job = journal, clock, run_job
        self._store, self._document = journal.store, b""
        self.fence: int | None = None
        """The leader's lease, while this replica holds it."""
        self.is_working = self.has_failed = False
        self.unreachable: str | None = None
        """Why the store cannot be read, while it cannot."""
        self._started, self._rest_until = clock(), 0.0
        self.pacing = Pacing(lambda: journal.state, clock)
        self.relating = Relating(lambda: journal.state)
        self._reading = asyncio.Lock()
        self._tasks: list[asyncio.Task[None]] = []
        self._note(self._store.load_manifest())

    async def start(self) -> None:
        await self.relating.renew()
        await self._lead()
        duties = [
            (self._lead, self._journal.state.settings.lease / 4),
            (self._settle, SETTLE_EVERY),
            (self._switch, WATCH_EVERY),
            (self._keep_up, WATCH_EVERY),
            (self.pacing.solve_due, WATCH_EVERY),
            (self.relating.renew, WATCH_EVERY),
        ]
        self._tasks = [asyncio.create_task(self._repeat(*duty)) for duty in duties]

    async def stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self._journal.finish()

    async def refresh(self) -> Manifest:
        async with self._reading:  # or an earlier answer could overwrite a later one
            self._note(await self._journal.call(self._store.load_manifest))
        return self.manifest

    def job_due(self, now: float) -> Job | None:
        if self.fence is None:
            return None
        names = [name for name in self.settings.served if self._wants_retraining(name, now)]
        is_due = names or self._wants_upkeep(now)
        return Job(self._store.location, self.fence, now, names) if is_due else None

    def _note(self, document: bytes) -> None:
        if document != self._document:
            if not document:
                raise Unavailable("the store has lost its contents")
            self._document, self.manifest = document, parse_manifest(document)
            self.settings = settings_of(self.manifest)
            self.plan = plan_of(self.manifest, self.settings)
            recorded = self.manifest.overrides
            self.overrides = Overrides(each.override for each in recorded if each.lifted is None)

    async def _repeat(self, duty: Callable[[], Awaitable[None]], every: float) -> None:
        while True:
            await asyncio.sleep(every)
            try:
                await duty()
            except Unavailable as error:
                if not self.unreachable:
                    log.error("the store is unavailable", extra={"cause": str(error)})
                self.unreachable = str(error)
            except Exception:
                log.exception("background work failed")
                await asyncio.sleep(5)

    async def _lead(self) -> None:
        fence = await self._journal.call(self._store.lead, self._journal.state.settings.lease)
        if fence != self.fence:
            log.info("took the leader's lease" if fence else "lost the leader's lease")
        self.fence = fence

    async def _settle(self) -> None:
        journal = self._journal
        if self._store.is_shared:
            await journal.follow()
        while self.fence is not None:
            now, state = self._clock(), journal.state
            if not (through := state.rewards.due(now - state.settings.learn_after, ITEMS_AT_ONCE)):
                return
            if not await journal.commit(Settled(now, through), fence=self.fence):
                self.fence = None

    async def _switch(self) -> None:
        """Take up new settings, and new models once the leader has prepared them."""
        journal, manifest = self._journal, await self.refresh()
        self.unreachable, snapshot = None, manifest.snapshot
        if journal.state.plan == self.plan and not journal.is_behind:
            journal.state.settings = self.settings
        elif journal.is_behind or (snapshot and self._is_prepared(snapshot)):
            state = await asyncio.to_thread(self._load, manifest)
            await self.relating.renew(state)
            await journal.adopt(state)
            versions = {name: each.version.name for name, each in journal.state.models.items()}
            log.info("switched", extra={"models": versions})

    def _is_prepared(self, snapshot: Snapshot) -> bool:
        """A leader of another release prepares nothing that this one can load, so it builds its
        own.
        """
        return snapshot.plan == self.plan or (
            snapshot.code != code_version() and self.fence is None
        )

    def _load(self, manifest: Manifest) -> State:
        # Sleeping hands the interpreter back to the requests.
        state = open_state(self._store, manifest, pause=lambda: time.sleep(0.002))
        warm_up(state)
        return state

    async def _keep_up(self) -> None:
        if self.fence is None or time.monotonic() < self._rest_until:
            return
        manifest, started = await self.refresh(), time.monotonic()
        if (job := self.job_due(self._clock())) is None:
            return
        self.is_working = True
        try:
            self.has_failed = not await self._run_job(job, self.settings.retraining.threads)
            if self.has_failed:
                self._rest_until = time.monotonic() + REST_AFTER_FAILURE
                held = responses_held(manifest, self._journal.state)
                await self._journal.call(self._note_failure, job, held)
            elif not job.retrain:
                # A stream of deletions must not keep a core busy for good.
                self._rest_until = time.monotonic() + min(time.monotonic() - started, 60)
            await self.refresh()
        finally:
            self.is_working = False

    def _note_failure(self, job: Job, held: int) -> None:
        def change(manifest: Manifest) -> None:
            for line in (manifest.models[name] for name in job.retrain):
                if line.attempt is None or line.attempt.time < job.now:
                    reason = manifest.fault or "the fitting process ended early; see the log"
                    line.asked, line.attempt = None, Attempt(job.now, "failed", reason, held)

        self._store.update(change, job.now, job.fence)

    def _wants_retraining(self, name: str, now: float) -> bool:
        line, schedule = self.manifest.models[name], self.settings.retraining
        if line.asked or not (schedule.every and self.settings.served[name].retrain):
            return bool(line.asked)
        held = responses_held(self.manifest, self._journal.state)
        since, before = line.version.created, 0
        if line.attempt is not None:
            since, before = line.attempt.time, line.attempt.responses
        is_young = line.version.file is None or line.version.retrained
        since = since if since < now + schedule.every else 0  # The clock was ahead.
        has_doubled = is_young and held >= max(schedule.first_after, 2 * before)
        return has_doubled or (now >= since + schedule.every and held != before)

    def _wants_upkeep(self, now: float) -> bool:
        manifest, state, settings = self.manifest, self._journal.state, self.settings
        snapshot = manifest.snapshot
        if state.last_forgotten > manifest.scrubbed:
            return True
        if snapshot is None:
            is_stale, since, number = state.plan != self.plan, self._started, manifest.archived
        else:
            is_stale = snapshot.plan != self.plan or snapshot.code != code_version()
            since, number = snapshot.time, snapshot.number
        unsaved = state.number - number
        if is_stale or unsaved > RECORDS_IN_A_REPLAY or since > now + CLOCK_SLACK:
            return True
        if any(stage_due(part, settings.retention, now) for part in manifest.parts):
            return True
        # A quiet site's last records must reach the archive too.
        wait = settings.snapshot_every + (
            0 if unsaved else ROLL_AFTER * settings.attribution_window
        )
        return state.number > manifest.archived and now >= since + wait
