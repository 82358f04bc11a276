"""The event log in one SQLite file."""

import sqlite3
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from frontlist.errors import InputError
from frontlist.store.records import Record

FORMAT_VERSION = 1
_SCHEMA = f"""
    CREATE TABLE IF NOT EXISTS log (number INTEGER PRIMARY KEY, record TEXT NOT NULL);
    CREATE TABLE IF NOT EXISTS receipts (receipt TEXT PRIMARY KEY) WITHOUT ROWID;
    PRAGMA user_version = {FORMAT_VERSION};
"""


class SqliteStore:
    """Numbered records, and the receipts that let a retried report count once.

    A commit survives the process being killed. A power cut can lose the last few.
    """

    def __init__(self, directory: Path) -> None:
        self._encoder, self._decoder = msgspec.json.Encoder(), msgspec.json.Decoder(Record)
        try:
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            path = directory / "events.sqlite"
            self._database = database = sqlite3.connect(path, timeout=1, check_same_thread=False)
            # Two processes would each learn half of the events, so the first keeps the lock.
            database.execute("PRAGMA locking_mode = EXCLUSIVE")
            [(version,)] = database.execute("PRAGMA user_version")
            if version > FORMAT_VERSION:
                raise InputError(
                    f"{directory} has format version {version}, and this frontlist reads up to "
                    f"{FORMAT_VERSION}. Upgrade frontlist"
                )
            database.executescript(
                f"PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; {_SCHEMA}"
            )
        except (OSError, sqlite3.Error) as error:
            in_use = "locked" in str(error)
            cause = "another frontlist is serving from it" if in_use else error
            raise InputError(f"{directory} cannot be the data directory: {cause}") from error

    def append(self, record: Record, receipts: Iterable[str] = ()) -> int:
        """Commit a record and its receipts together, and return the record's number."""
        text = self._encoder.encode(record).decode()
        with self._database as database:
            database.executemany("INSERT INTO receipts VALUES (?)", zip(receipts, strict=True))
            return database.execute("INSERT INTO log (record) VALUES (?)", [text]).lastrowid or 0

    def has_receipt(self, receipt: str) -> bool:
        query = "SELECT 1 FROM receipts WHERE receipt = ?"
        return self._database.execute(query, [receipt]).fetchone() is not None

    def get(self, number: int) -> Record | None:
        row = self._database.execute("SELECT record FROM log WHERE number = ?", [number]).fetchone()
        return None if row is None else self._decoder.decode(row[0])

    def records(self) -> Iterator[tuple[int, Record]]:
        for number, text in self._database.execute("SELECT number, record FROM log ORDER BY 1"):
            yield number, self._decoder.decode(text)

    def close(self) -> None:
        self._database.close()
