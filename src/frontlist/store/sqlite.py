"""A store in one directory: the log and the manifest in SQLite, and files beside it.

APSW brings its own SQLite. Python's is often older than 3.51.3, and can then lose a commit that
resets the write-ahead log while another process checkpoints it.
"""

import fcntl
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import apsw
import msgspec

from frontlist.errors import InputError
from frontlist.store.base import (
    ANYONE,
    BYTES_IN_A_READ,
    Entry,
    LeaseLost,
    Store,
    Unavailable,
    require_format,
)
from frontlist.store.blobs import Folder, sync_folder
from frontlist.store.manifest import FORMAT_VERSION

_SCHEMA = f"""
    BEGIN IMMEDIATE;
    CREATE TABLE IF NOT EXISTS log (number INTEGER PRIMARY KEY, record BLOB NOT NULL);
    CREATE TABLE IF NOT EXISTS receipts (receipt INTEGER PRIMARY KEY);
    CREATE TABLE IF NOT EXISTS counters (id INTEGER PRIMARY KEY, trimmed INTEGER, fence INTEGER);
    CREATE TABLE IF NOT EXISTS manifest (id INTEGER PRIMARY KEY, document BLOB NOT NULL);
    INSERT OR IGNORE INTO counters VALUES (1, 0, 0);
    INSERT OR IGNORE INTO manifest VALUES (1, x'');
    PRAGMA user_version = {FORMAT_VERSION};
    COMMIT;
"""
# Without secure_delete, a deleted user's records would linger in free pages.
_PRAGMAS = """
    PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;
    PRAGMA secure_delete = ON; PRAGMA cache_size = -16000; PRAGMA journal_size_limit = 67108864;
"""
BUSY_MILLISECONDS, SCRUB_TRIES = 10_000, 40
_COUNTERS = "SELECT trimmed, coalesce((SELECT max(number) FROM log), trimmed), fence FROM counters"
_LISTED = "(SELECT value FROM json_each(?))"


class SqliteStore(Store):
    """One process serves from it. Others may read it, and change the manifest, meanwhile."""

    is_shared = False

    def __init__(self, directory: Path, create: bool = True) -> None:
        self.location, self.files = str(directory), Folder(directory / "files")
        self._lock: IO[str] | None = None
        self._fence, self._using = ANYONE, threading.RLock()
        path = directory / "events.sqlite"
        if not create and not path.exists():
            raise InputError(f"{directory} is not a data directory: it has no {path.name}")
        try:
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not path.exists():
                path.touch(mode=0o600)
            self._database = database = apsw.Connection(str(path.absolute()))
            database.set_busy_timeout(BUSY_MILLISECONDS)
            [(version,)] = database.execute("PRAGMA user_version")
            require_format(version, str(directory))
            database.execute(_PRAGMAS).fetchall()
            if not version:
                database.execute(_SCHEMA).fetchall()
                sync_folder(directory.absolute().parent)
        except (OSError, apsw.Error) as error:
            raise InputError(f"{directory} cannot be the data directory: {error}") from error

    def append(self, entries: Sequence[Entry]) -> list[int | list[int]]:
        results: list[int | list[int]] = []
        with self._transaction() as database:
            [(_, number, holder)] = database.execute(_COUNTERS)
            rows = []
            for record, receipts, fence in entries:
                if fence not in (ANYONE, holder):
                    results.append(0)
                elif receipts and (known := self._claim(receipts)):
                    results.append(known)
                else:
                    number += 1
                    results.append(number)
                    rows.append((number, record))
            database.executemany("INSERT INTO log VALUES (?, ?)", rows)
        return results

    def get(self, numbers: Sequence[int]) -> list[bytes | None]:
        query = f"SELECT number, record FROM log WHERE number IN {_LISTED}"
        return list(map(dict(self._query(query, _json(numbers))).get, numbers))

    def _following(self, after: int, through: int) -> list[bytes]:
        texts, size = list[bytes](), 0
        query = "SELECT number, record FROM log WHERE number > ? AND number <= ? ORDER BY number"
        with self._reading(), closing(self._database.execute(query, (after, through))) as rows:
            for number, text in rows:
                if size > BYTES_IN_A_READ or number != after + len(texts) + 1:
                    break
                texts.append(text)
                size += len(text)
        return texts

    def reset(self, after: int) -> None:
        with self._transaction() as database:
            database.execute("DELETE FROM log; DELETE FROM receipts")
            database.execute("UPDATE counters SET trimmed = ?", [after])

    def bounds(self) -> tuple[int, int]:
        return self._query(_COUNTERS)[0][:2]

    def rewrite(self, records: Mapping[int, bytes]) -> None:
        with self._transaction() as database:
            database.executemany("UPDATE log SET record = ?2 WHERE number = ?1", records.items())

    def trim(self, through: int, receipts: Sequence[int]) -> None:
        with self._transaction() as database:
            database.execute("DELETE FROM log WHERE number <= ?", [through])
            database.execute(f"DELETE FROM receipts WHERE receipt IN {_LISTED}", [_json(receipts)])
            database.execute("UPDATE counters SET trimmed = max(trimmed, ?)", [through])

    def scrub(self) -> None:
        """It never waits for a reader inside SQLite, which would keep every writer out."""
        self._database.set_busy_timeout(0)
        try:
            for _ in range(SCRUB_TRIES):
                with suppress(Unavailable):
                    if not self._query("PRAGMA wal_checkpoint(TRUNCATE)")[0][0]:
                        return
                time.sleep(0.05)
        finally:
            self._database.set_busy_timeout(BUSY_MILLISECONDS)
        raise Unavailable(
            f"a reader of {self.location} keeps its write-ahead log from being cleared"
        )

    def lead(self, seconds: float) -> int:
        """The lease is a lock on a file, which lasts exactly as long as its holder."""
        if self._lock is None:
            lock = Path(self.location, "serving.lock").open("w")  # noqa: SIM115
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError as error:
                lock.close()
                raise InputError(f"another frontlist is serving from {self.location}") from error
            self._lock = lock
            with self._transaction() as database:
                database.execute("UPDATE counters SET fence = fence + 1")
                [(_, _, self._fence)] = database.execute(_COUNTERS)
        return self._fence

    def close(self) -> None:
        self._database.close()
        if self._lock is not None:
            self._lock.close()

    def load_manifest(self) -> bytes:
        return self._query("SELECT document FROM manifest")[0][0]

    def _swap_manifest(self, old: bytes, new: bytes, fence: int) -> bool:
        with self._transaction() as database:
            [(_, _, holder)] = database.execute(_COUNTERS)
            if fence not in (ANYONE, holder):
                raise LeaseLost
            query = "UPDATE manifest SET document = ? WHERE document = ?"
            database.execute(query, [new, old])
            return database.changes() == 1

    def _claim(self, receipts: Sequence[int]) -> list[int]:
        """Store the receipts, unless some are known. Returns those."""
        listed = [_json(sorted(receipts))]
        try:
            self._database.execute("INSERT INTO receipts SELECT value FROM json_each(?)", listed)
        except apsw.ConstraintError:  # which undoes the statement, and not the transaction
            query = f"SELECT receipt FROM receipts WHERE receipt IN {_LISTED}"
            return [known for (known,) in self._database.execute(query, listed)]
        return []

    def _query(self, query: str, *values: Any) -> list[Any]:
        with self._reading():
            return self._database.execute(query, values).fetchall()

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            with self._using:
                yield
        except apsw.Error as error:
            raise Unavailable(f"the database cannot be read: {error}") from error

    @contextmanager
    def _transaction(self) -> Iterator[apsw.Connection]:
        database = self._database
        try:
            with self._using:
                try:
                    database.execute("BEGIN IMMEDIATE")
                    yield database
                    database.execute("COMMIT")
                finally:
                    if database.in_transaction:
                        database.execute("ROLLBACK")
        except apsw.Error as error:
            raise Unavailable(f"the database cannot be written: {error}") from error


def _json(numbers: Sequence[int]) -> str:
    return msgspec.json.encode(list(numbers)).decode()
