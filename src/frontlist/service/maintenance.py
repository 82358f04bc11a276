"""The leader's slow work, which runs in a process of its own: erase, retrain, snapshot, archive.

It reads the store and publishes through the manifest, so it can be killed at any moment.
"""

import logging
import os
import sys
import threading
import time
from bisect import bisect_left
from collections.abc import Callable

import msgspec

from frontlist.errors import InputError
from frontlist.service.building import advance, conform, open_state, warm_up
from frontlist.service.erasing import Erasure
from frontlist.service.history import History
from frontlist.service.logs import log_as_json
from frontlist.service.retraining import NoBetterVersion, retrain
from frontlist.service.snapshots import save
from frontlist.service.state import State
from frontlist.store import records
from frontlist.store.archive import Archive
from frontlist.store.base import LeaseLost, Store, open_store
from frontlist.store.manifest import Attempt, Manifest, Version
from frontlist.store.tables import tabulate

log = logging.getLogger("frontlist")
RECORDS_IN_A_PART, RECORDS_IN_A_TRIM = 500_000, 250
ROLL_AFTER = 1.125  # attribution windows. Waiting past the first keeps the parts few.


class Job(msgspec.Struct):
    store: str
    fence: int
    now: float
    retrain: list[str] = []


def responses_held(manifest: Manifest, state: State) -> int:
    return state.tally.responses + sum(part.responses for part in manifest.parts if part.imported)


def run(job: Job) -> None:
    with open_store(job.store) as store:
        _Upkeep(store, job).run()


class _Upkeep:
    def __init__(self, store: Store, job: Job) -> None:
        self._store, self._job, self._manifest = store, job, store.manifest()
        self._state = open_state(store, self._manifest)
        self._archive = Archive(store, self._state.settings.archive)

    def run(self) -> None:
        store, state = self._store, self._state
        advance(store, state)
        clean, erased = state.number, max(state.last_forgotten, self._manifest.erased)
        is_erasing = erased > self._manifest.scrubbed
        tombstones = self._erase() if is_erasing else {}
        history = None
        if names := [name for name in self._job.retrain if name in state.models]:
            history = History(store, self._manifest, state.settings, state.number)
            for name in names:
                self._retrain(history, name)
        self._save(erased, history)
        if is_erasing:
            store.rewrite(tombstones)
            store.scrub()
            self._publish(lambda latest: setattr(latest, "scrubbed", erased))
            log.info("erased deleted users", extra={"through": erased})
        # No record may be archived that holds a deleted user, or that is still waiting.
        self._roll(min(clean, state.rewards.settled) if state.rewards.waiting else clean)
        self._trim()
        self._archive.sweep()

    def _publish(self, change: Callable[[Manifest], None]) -> None:
        self._manifest = self._archive.publish(change, self._job.now, self._job.fence)

    def _erase(self) -> dict[int, bytes]:
        """Returns what is to replace the records that deleted the users."""
        store, through, deleted, blanks = self._store, self._state.number, {}, {}
        for number, record in store.read(store.bounds()[0], through):
            if isinstance(record, records.Forgotten):
                deleted.update(dict.fromkeys(record.users, number))
                blanks[number] = records.encode(records.Blank(record.time))
        if deleted:
            erasure = Erasure(store, self._archive, deleted)
            self._publish(erasure.of_files(self._manifest))
            erasure.of_log(through)
        return blanks

    def _save(self, erased: int, history: History | None) -> None:
        """Publish a snapshot of what the manifest now asks for. Replicas switch by loading it."""
        store, state, manifest = self._store, self._state, self._store.manifest()
        manifest.erased, plan = erased, state.plan
        if history and (manifest.parts, manifest.settings) != (
            history.manifest.parts,
            history.manifest.settings,
        ):
            history = None
        conform(store, manifest, state, history)
        if state.plan != plan:
            warm_up(state)  # Compiling here spares the servers.
        advance(store, state)
        snapshot = save(store, state, self._job.now)

        def change(latest: Manifest) -> None:
            latest.snapshot, latest.erased = snapshot, erased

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

        def time_of(number: int) -> float:
            return next(store.read(number - 1, number))[1].time

        numbers = range(self._manifest.archived + 1, limit + 1)
        if numbers and time_of(numbers[0]) < now - ROLL_AFTER * window:
            closed = numbers[: bisect_left(numbers, now - window, key=time_of)]
            for start in range(0, len(closed), RECORDS_IN_A_PART):
                self._roll_part(closed[start : start + RECORDS_IN_A_PART])

    def _roll_part(self, numbers: range) -> None:
        part = self._archive.write(tabulate(self._store.read(numbers[0] - 1, numbers[-1])))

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
