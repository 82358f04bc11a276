"""A store in one directory: the log and the manifest in SQLite, and files beside it."""

import fcntl
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import msgspec

from frontlist.errors import InputError
from frontlist.store.base import ANYONE, Entry, LeaseLost, Store, Unavailable, require_format
from frontlist.store.blobs import Folder, sync_folder
from frontlist.store.manifest import FORMAT_VERSION

_SCHEMA = f"""
    PRAGMA journal_mode = WAL;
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
_COUNTERS = "SELECT trimmed, coalesce((SELECT max(number) FROM log), trimmed), fence FROM counters"
_LISTED = "(SELECT value FROM json_each(?))"


class SqliteStore(Store):
    """One process serves from it. Others may read it, and change the manifest, meanwhile."""

    is_shared = False

    def __init__(self, directory: Path, create: bool = True) -> None:
        self.location, self.files = str(directory), Folder(directory / "files")
        self._lock: IO[str] | None = None
        self._fence = ANYONE
        path = directory / "events.sqlite"
        if not create and not path.exists():
            raise InputError(f"{directory} is not a data directory: it has no {path.name}")
        try:
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not path.exists():
                path.touch(mode=0o600)
            self._database = database = sqlite3.connect(
                path, timeout=10, isolation_level=None, check_same_thread=False
            )
            [(version,)] = database.execute("PRAGMA user_version")
            require_format(version, str(directory))
            # Without secure_delete, a deleted user's records would linger in free pages.
            database.executescript(
                "PRAGMA synchronous = FULL; PRAGMA secure_delete = ON; PRAGMA cache_size = -16000;"
            )
            if not version:
                database.executescript(_SCHEMA)
                sync_folder(directory.absolute().parent)
        except (OSError, sqlite3.Error) as error:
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
        [(busy, _, _)] = self._query("PRAGMA wal_checkpoint(TRUNCATE)")
        if busy:
            raise Unavailable("a reader is keeping the write-ahead log from being cleared")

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
            return database.execute(query, [new, old]).rowcount == 1

    def _claim(self, receipts: Sequence[int]) -> list[int]:
        """Store the receipts, unless some are known. Returns those."""
        listed = [_json(sorted(receipts))]
        try:
            self._database.execute("INSERT INTO receipts SELECT value FROM json_each(?)", listed)
        except sqlite3.IntegrityError:  # which undoes the statement, and not the transaction
            query = f"SELECT receipt FROM receipts WHERE receipt IN {_LISTED}"
            return [known for (known,) in self._database.execute(query, listed)]
        return []

    def _query(self, query: str, *values: Any) -> list[Any]:
        try:
            return self._database.execute(query, values).fetchall()
        except sqlite3.OperationalError as error:
            raise Unavailable(f"the database cannot be read: {error}") from error

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._database as database:
                database.execute("BEGIN IMMEDIATE")
                yield database
        except sqlite3.OperationalError as error:
            raise Unavailable(f"the database cannot be written: {error}") from error


def _json(numbers: Sequence[int]) -> str:
    return msgspec.json.encode(list(numbers)).decode()
