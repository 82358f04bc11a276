"""What a store must do, and what all stores do alike."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Self, TypeVar

import msgspec

from frontlist.errors import InputError
from frontlist.store.blobs import BlobStore, MissingFile
from frontlist.store.manifest import FORMAT_VERSION, Manifest
from frontlist.store.records import Record, decode

Result = TypeVar("Result")
BYTES_IN_A_READ, RECORDS_IN_A_READ = 2**21, 2000
ANYONE = 0
"""The fence of a write that needs no lease."""


class Unavailable(Exception):
    """The store cannot be reached or written. The request may be tried again."""


class LeaseLost(Exception):
    """Another process has taken the leader's lease."""


class Trimmed(Exception):
    """The records asked for have been rolled into the archive."""


class Entry(NamedTuple):
    record: bytes
    receipts: Sequence[int] = ()
    fence: int = ANYONE


class _Version(msgspec.Struct):
    format_version: int


class Store(ABC):
    """Records numbered from 1 without gaps. Every write is on disk before its call returns."""

    location: str
    files: BlobStore
    is_shared: bool
    """Whether other processes may append, and calls cross a network."""

    @abstractmethod
    def append(self, entries: Sequence[Entry]) -> list[int | list[int]]:
        """Commit entries together, and give each one's number.

        An entry with a stale fence is left out and gets 0. One with receipts that are already
        known is left out and gets those.
        """

    @abstractmethod
    def get(self, numbers: Sequence[int]) -> list[bytes | None]: ...

    @abstractmethod
    def _following(self, after: int, through: int) -> list[bytes]:
        """The next records, until they pass `BYTES_IN_A_READ`. Empty if the first is trimmed."""

    @abstractmethod
    def reset(self, after: int) -> None:
        """Empty the log, and number its next record `after + 1`."""

    @abstractmethod
    def bounds(self) -> tuple[int, int]:
        """The last record that was trimmed, and the last that was written."""

    @abstractmethod
    def rewrite(self, records: Mapping[int, bytes]) -> None:
        """Replace those of these records that are still held."""

    @abstractmethod
    def trim(self, through: int, receipts: Sequence[int]) -> None:
        """Drop the records up to a number, and these receipts."""

    @abstractmethod
    def scrub(self) -> None:
        """Clear what was rewritten or dropped out of the store's own journal."""

    @abstractmethod
    def lead(self, seconds: float) -> int | None:
        """Take or renew the leader's lease. Gives its fence, which grows with each holder."""

    @abstractmethod
    def close(self) -> None:
        """Give up the lease too."""

    @abstractmethod
    def load_manifest(self) -> bytes:
        """Empty in a new store."""

    @abstractmethod
    def _swap_manifest(self, old: bytes, new: bytes, fence: int) -> bool:
        """False if it is no longer `old`. Raises `LeaseLost`."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def texts(self, after: int, through: int) -> Iterator[tuple[int, bytes]]:
        while after < through:
            if not (some := self._following(after, min(through, after + RECORDS_IN_A_READ))):
                raise Trimmed
            yield from enumerate(some, after + 1)
            after += len(some)

    def read(self, after: int, through: int) -> Iterator[tuple[int, Record]]:
        return ((number, decode(text)) for number, text in self.texts(after, through))

    def manifest(self) -> Manifest:
        if not (text := self.load_manifest()):
            raise InputError("the store is empty. Serve from it, or import into it, first")
        if (manifest := parse_manifest(text)).is_restoring:
            raise InputError("a restore into this store did not finish. Run it again")
        return manifest

    def consistently(self, read: Callable[[Manifest], Result]) -> Result:
        """Call `read` again if the leader archived or erased what it was reading."""
        while True:
            manifest = self.manifest()
            try:
                return read(manifest)
            except (Trimmed, MissingFile):
                if self.manifest() == manifest:
                    raise

    def update(
        self, change: Callable[[Manifest], object], now: float, fence: int = ANYONE
    ) -> Manifest:
        """Apply `change` to the newest manifest, again if another process got there first."""
        while True:
            old = self.load_manifest()
            manifest = parse_manifest(old) if old else Manifest(FORMAT_VERSION, now)
            change(manifest)
            if self._swap_manifest(old, msgspec.json.encode(manifest), fence):
                return manifest


def parse_manifest(text: bytes) -> Manifest:
    require_format(msgspec.json.decode(text, type=_Version).format_version, "the store")
    return msgspec.json.decode(text, type=Manifest)


def require_format(version: int, what: str) -> None:
    if version > FORMAT_VERSION:
        raise InputError(
            f"{what} has format version {version}, and this frontlist reads up to "
            f"{FORMAT_VERSION}. Upgrade frontlist"
        )


def open_store(location: str | os.PathLike[str], *, create: bool = True) -> Store:
    """`location` is a directory, or a `redis://`, `rediss://` or `unix://` address."""
    if isinstance(location, str) and "://" in location:
        try:
            from frontlist.store.redis import RedisStore
        except ModuleNotFoundError as error:
            raise InputError(
                "a Redis store needs: pip install '.[redis]' in frontlist's clone"
            ) from error
        return RedisStore(location)
    from frontlist.store.sqlite import SqliteStore

    return SqliteStore(Path(location), create)
