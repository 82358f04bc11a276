"""Named files that never change: models, archives and snapshots."""

import fcntl
import os
import re
import secrets
import time
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from frontlist.data.writing import replacing
from frontlist.errors import InputError

_NAME = re.compile(r"[a-z]+-(\d+)-[0-9a-f]{12}\.[a-z]+")


class MissingFile(InputError):
    """It may have been replaced since the manifest was read."""


class DamagedFile(InputError):
    """Its message names the file."""


def new_name(kind: str, ending: str) -> str:
    return f"{kind}-{int(time.time())}-{secrets.token_hex(6)}.{ending}"


def age_of(name: str) -> float:
    """Seconds since `new_name` made this name."""
    match = _NAME.fullmatch(name)
    return time.time() - int(match[1]) if match else 0.0


class BlobStore(Protocol):
    def put(self, name: str, content: bytes) -> None:
        """If it fails, it leaves nothing."""

    def place_of(self, name: str) -> str:
        """For a message."""

    def get(self, name: str) -> bytes:
        """Raises `MissingFile`."""

    def delete(self, name: str) -> None: ...

    def names(self) -> list[str]: ...


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def put(self, name: str, content: bytes) -> None:
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        with replacing(self._path_of(name)) as scratch:
            scratch.write_bytes(content)
        sync_folder(self.path)

    def place_of(self, name: str) -> str:
        return str(self.path / name)

    def get(self, name: str) -> bytes:
        try:
            return self._path_of(name).read_bytes()
        except FileNotFoundError as error:
            raise MissingFile(f"{error.filename} is missing") from error

    def delete(self, name: str) -> None:
        self._path_of(name).unlink(missing_ok=True)

    def names(self) -> list[str]:
        return [path.name for path in self.path.glob("*") if _NAME.fullmatch(path.name)]

    def drop_unfinished(self, older_than: float) -> None:
        """Delete what a killed writer left behind."""
        for path in self.path.glob(".*.part"):
            with suppress(FileNotFoundError):
                if time.time() - path.stat().st_mtime > older_than:
                    path.unlink()

    def _path_of(self, name: str) -> Path:
        # Names are read from the store, and must not lead anywhere else.
        if not _NAME.fullmatch(name):
            raise InputError(f"the manifest names {name!r}, which is no file of frontlist's")
        return self.path / name


def sync_folder(path: Path) -> None:
    """A new file survives a power cut only once its folder has been synced too."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
        if hasattr(fcntl, "F_FULLFSYNC"):  # On macOS, fsync stops at the drive's cache.
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
    finally:
        os.close(descriptor)
