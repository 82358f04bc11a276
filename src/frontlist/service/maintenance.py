"""The leader's slow work, which runs in a process of its own: erase, retrain, snapshot, archive.

It reads the store and publishes through the manifest, so it can be killed at any moment.
"""

import gc
import logging
import os
import sys
import threading
import time
from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from statistics import median_high

import msgspec

from frontlist.errors import InputError
from frontlist.recommender.shared import SharedRecommender
from frontlist.service.building import advance, conform, open_state, warm_up
from frontlist.service.erasing import Erasure
from frontlist.service.history import History
from frontlist.service.logs import log_as_json
from frontlist.service.model_registry import settings_of
from frontlist.service.retention import expire, stage_due
from frontlist.service.retraining import NoBetterVersion, retrain
from frontlist.service.snapshots import load, save
from frontlist.service.state import State
from frontlist.store import records
from frontlist.store.archive import Archive
from frontlist.store.base import LeaseLost, Store, open_store
from frontlist.store.manifest import Attempt, Manifest, Version
from frontlist.store.tables import Tables, in_stretches, tabulate

log = logging.getLogger("frontlist")
STRETCHES_IN_A_PART, RECORDS_IN_A_TRIM = 64, 250
ROLL_AFTER = 1.125  # attribution windows. Waiting past the first keeps the parts few.


class Job(msgspec.Struct):
    store: str
    fence: int
    now: float
    retrain: list[str] = []


def responses_held(manifest: Manifest, state: State) -> int:
    return state.tally.responses + sum(part.responses for part in manifest.parts if part.imported)


def run(job: Job) -> None:
    """A step that fails does not stop the others. The manifest then says what went wrong."""
    with open_store(job.store) as store:
        failures: list[Exception] = []
        with _step(failures):
            _Upkeep(store, job, failures).run()
        causes = (str(each) or repr(each) for each in failures)
        fault = ". ".join(dict.fromkeys(causes))[:2000] or None
        if fault != store.manifest().fault:
            with _step(failures):
                store.update(lambda latest: setattr(latest, "fault", fault), job.now, job.fence)
        if failures:
            raise failures[0]


@contextmanager
def _step(failures: list[Exception]) -> Iterator[None]:
    try:
        yield
    except LeaseLost:
        raise
    except Exception as error:
        failures.append(error)


class _Upkeep:
    def __init__(self, store: Store, job: Job, failures: list[Exception]) -> None:
        self._store, self._job, self._manifest = store, job, store.manifest()
        self._archive, self._failures = (
            Archive(store, settings_of(self._manifest).archive),
            failures,
        )
        self._archive.sweep(fence=job.fence)  # first, as what was left may have filled the store
        self._state = open_state(store, self._manifest)

    def run(self) -> None:
        advance(self._store, state := self._state)
        failures, retention, now = self._failures, state.settings.retention, self._job.now
        # No record may be archived that holds a deleted user, or that is still waiting.
        limit = min(state.number, state.rewards.settled) if state.rewards.waiting else state.number
        erased, tombstones = self._manifest.erased, None
        if (forgotten := max(state.last_forgotten, erased)) > self._manifest.scrubbed:
            with _step(failures):
                tombstones, erased = self._erase(), forgotten
        names = [name for name in self._job.retrain if name in state.models]
        del state
        with _step(failures):
            self._save(erased)
            with _step(failures):
                if tombstones is not None:
                    self._scrub(tombstones, erased)
            if names:
                self._retrain_all(names)
                self._save(erased)
        if forgotten > self._manifest.scrubbed:
            limit = min([limit, *(number - 1 for number, _ in self._deletions())])
        with _step(failures):
            self._roll(min(limit, self._manifest.snapshot.number if self._manifest.snapshot else 0))
            self._trim()
        if any(stage_due(part, retention, now) for part in self._manifest.parts):
            self._publish(expire(self._archive, self._manifest, retention, now))
            self._archive.sweep(older_than=-1, fence=self._job.fence)

    def _publish(self, change: Callable[[Manifest], None]) -> None:
        self._manifest = self._archive.publish(change, self._job.now, self._job.fence)

    def _deletions(self) -> Iterator[tuple[int, records.Forgotten]]:
        after = max(self._store.bounds()[0], self._manifest.scrubbed)
        for number, text in self._store.texts(after, self._state.number):
            if text.startswith(records.FORGOTTEN):
                yield number, msgspec.json.decode(text, type=records.Forgotten)

    def _erase(self) -> dict[int, bytes]:
        """Returns what is to replace the records that deleted the users."""
        deleted, blanks = {}, {}
        for number, record in self._deletions():
            deleted.update(dict.fromkeys(record.users, number))
            blanks[number] = records.encode(records.Blank(record.time))
        if deleted:
            erasure = Erasure(self._store, self._archive, deleted, self._state.number)
            self._publish(erasure.of_files(self._manifest))
            erasure.of_log()
        return blanks

    def _scrub(self, tombstones: dict[int, bytes], erased: int) -> None:
        self._store.rewrite(tombstones)
        self._archive.sweep(older_than=-1, fence=self._job.fence)
        self._store.scrub()
        self._publish(lambda latest: setattr(latest, "scrubbed", erased))
        log.info("erased deleted users", extra={"through": erased})

    def _retrain_all(self, names: list[str]) -> None:
        """The fits get the memory of the online state, which the snapshot then gives back."""
        store, state, manifest = self._store, self._state, self._manifest
        history = History(store, manifest, state.settings, state.number)
        for served in state.models.values():
            served.recommender = SharedRecommender(served.recommender.model)
        gc.collect()
        for name in names:
            with _step(self._failures):
                self._retrain(history, name)
        gc.collect()
        latest = store.manifest()
        is_same = (latest.parts, latest.settings) == (manifest.parts, manifest.settings)
        assert manifest.snapshot is not None
        self._state = load(store, latest, manifest.snapshot, lambda: None)
        conform(store, latest, self._state, history if is_same else None)
        self._failures += history.damaged
        warm_up(self._state)  # Compiling here spares the servers.

    def _save(self, erased: int) -> None:
        """Publish a snapshot of what the manifest now asks for. Replicas switch by loading it."""
        store, state, plan = self._store, self._state, self._state.plan
        conform(store, store.manifest(), state)
        if state.plan != plan:
            warm_up(state)  # Compiling here spares the servers.
        advance(store, state)
        snapshot = save(store, state, self._job.now)

        def change(latest: Manifest) -> None:
            latest.snapshot, latest.erased, latest.experiment = snapshot, erased, state.experiment

        self._publish(change)

    def _retrain(self, history: History, name: str) -> None:
        state, now, line = self._state, self._job.now, self._manifest.models[name]
        held, version = responses_held(self._manifest, state), None
        try:
            version = retrain(self._store, history, state, name, now, line.asked == "force")
            reason = f"{version.name} was fitted on {version.events:,} events"
            attempt = Attempt(now, "switched", reason, held, version.comparison)
        except NoBetterVersion as kept:
            attempt = Attempt(now, "kept", str(kept), held, kept.comparison)
        except InputError as error:
            attempt = Attempt(now, "failed", str(error), held)

        def change(latest: Manifest) -> None:
            current = latest.models[name]
            current.asked, current.attempt = None, attempt
            if current.active != line.active:
                current.attempt = Attempt(now, "kept", "the version changed during the fit", held)
            elif version is not None:
                current.active, most = version.name, state.settings.retraining.versions
                current.versions = _with_version(current.versions, version, current.source, most)

        self._publish(change)
        log.info("retrained", extra={"model": name} | msgspec.to_builtins(attempt))

    def _roll(self, limit: int) -> None:
        """Move the records that can get no more outcomes into Parquet."""
        store, now, window = self._store, self._job.now, self._state.settings.attribution_window

        archived = self._manifest.archived

        def time_of(number: int) -> float:
            """Among its neighbours, as one record may come from a clock that was wrong."""
            near = store.read(max(number - 3, archived), min(max(number, archived + 3) + 2, limit))
            return median_high(record.time for _, record in near)

        numbers = range(archived + 1, limit + 1)
        if numbers and time_of(numbers[0]) < now - ROLL_AFTER * window:
            closed = bisect_left(numbers, now - window, key=time_of)
            while (
                closed
                and next(store.read(archived + closed - 1, archived + closed))[1].time
                >= now - window
            ):
                closed -= 1
            stretches = in_stretches(store.texts(archived, archived + closed))
            for first in stretches:
                self._roll_part(chain([first], islice(stretches, STRETCHES_IN_A_PART - 1)))

    def _roll_part(self, stretches: Iterator[list[tuple[int, bytes]]]) -> None:
        numbers: list[int] = []

        def tabulated(texts: list[tuple[int, bytes]]) -> Tables:
            numbers.append(texts[-1][0])
            return tabulate(texts)

        part = self._archive.write_all(map(tabulated, stretches))
        part.until = part.until and min(part.until, self._job.now)

        def change(latest: Manifest) -> None:
            latest.parts += [part] if part.files else []
            latest.archived = numbers[-1]

        self._publish(change)
        log.info("archived", extra={"through": numbers[-1], "events": part.events})

    def _trim(self) -> None:
        """In small steps, each of which keeps the servers from writing."""
        read = self._store.read(self._store.bounds()[0], self._manifest.archived)
        receipts: list[int] = []
        for number, record in read:
            receipts += getattr(record, "receipts", ())
            is_last = number == self._manifest.archived
            if is_last or number % RECORDS_IN_A_TRIM == 0 or len(receipts) > RECORDS_IN_A_TRIM:
                self._store.trim(number, receipts)
                receipts = []
                time.sleep(0.005)


def _with_version(versions: list[Version], new: Version, source: str, most: int) -> list[Version]:
    """The latest versions, and the one that they started from."""
    versions = [*(each for each in versions if each.name != new.name), new]
    return [each for each in versions[:-most] if each.name == source] + versions[-most:]


def main() -> None:
    """The job comes on standard input, as a store's address may hold a password."""
    job = msgspec.json.decode(sys.stdin.buffer.readline(), type=Job)

    def end_with_parent() -> None:
        os.read(0, 1)
        os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()
    log_as_json()
    try:
        run(job)
    except LeaseLost:
        log.warning("the lease was lost, so the work was dropped")
    except Exception:
        log.exception("maintenance failed")
        sys.exit(1)


if __name__ == "__main__":
    main()
