"""Keeping a chain's state now and then, so that an interrupted fit goes on from there."""

import hashlib
import re
import time
from collections.abc import Iterable, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import polars as pl

from frontlist.data.dataset import Dataset
from frontlist.data.writing import replacing
from frontlist.errors import InputError

SECONDS_BETWEEN = 30.0
MOST_OVERHEAD = 0.03  # of the time, spent on saving
_NAME = re.compile(r"sweep-(\d+)-part-\d+-of-\d+\.checkpoint")


class CheckpointStore(Protocol):
    """One member's checkpoints."""

    def write(self, sweep: int, content: Iterable[bytes]) -> None: ...

    def read(self) -> tuple[int, bytes] | None: ...


class CheckpointFolder:
    """Has a file for each member of a team. A sweep counts once all its files are there."""

    def __init__(self, path: Path, members: int = 1) -> None:
        self._path, self._members = path, members
        try:
            path.mkdir(exist_ok=True)
        except OSError as error:
            raise InputError(f"{path} cannot hold checkpoints: {error.strerror}") from error

    def files(self, sweep: int) -> list[Path]:
        count = self._members
        return [self._path / f"sweep-{sweep}-part-{n}-of-{count}.checkpoint" for n in range(count)]

    def newest(self) -> int | None:
        return max(filter(self._is_whole, self._sweeps().values()), default=None)

    def write(self, sweep: int, content: Iterable[bytes], rank: int = 0) -> None:
        with replacing(self.files(sweep)[rank]) as scratch, scratch.open("wb") as file:
            file.writelines(content)
        if self._is_whole(sweep):
            self.clear(keep=self.files(sweep))

    def read(self) -> tuple[int, bytes] | None:
        sweep = self.newest()
        return None if sweep is None else (sweep, self.files(sweep)[0].read_bytes())

    def clear(self, keep: Iterable[Path] = ()) -> None:
        for path in self._sweeps().keys() - keep:
            path.unlink()

    def _sweeps(self) -> dict[Path, int]:
        matches = {path: _NAME.fullmatch(path.name) for path in self._path.iterdir()}
        return {path: int(match[1]) for path, match in matches.items() if match}

    def _is_whole(self, sweep: int) -> bool:
        return all(path.exists() for path in self.files(sweep))


class Checkpoints:
    """A chain's `Checkpointer`. It passes over a state that is damaged, or is of another fit."""

    def __init__(
        self, store: CheckpointStore, data: Dataset, settings: Mapping[str, Any], seconds: float
    ) -> None:
        self._store, self._team, self._fit = store, data.team, _fingerprint(data, settings)
        self._seconds, self._next = seconds, time.monotonic() + seconds

    def is_due(self) -> bool:
        return self._team.all(time.monotonic() >= self._next)

    def save(self, sweep: int, state: bytes) -> None:
        started = time.monotonic()
        self._store.write(sweep, [self._seal(sweep, state), state])
        self._next = started + max(self._seconds, (time.monotonic() - started) / MOST_OVERHEAD)

    def load(self) -> tuple[int, bytes] | None:
        sweep, content = self._store.read() or (0, b"")
        seal, state = content[: len(self._fit)], content[len(self._fit) :]
        return (sweep, state) if self._team.all(seal == self._seal(sweep, state)) else None

    def _seal(self, sweep: int, state: bytes) -> bytes:
        digest = hashlib.sha256(self._fit + str(sweep).encode())
        digest.update(state)
        return digest.digest()


def _fingerprint(data: Dataset, settings: Mapping[str, Any]) -> bytes:
    events, chosen = data.events, {**settings, "threads": None}
    digest = hashlib.sha256(repr((version("frontlist"), chosen, data.layout)).encode())
    tables = [each for each in (data.users, data.items, data.contexts) if each is not None]
    arrays: list[Any] = [*events.numbers.values(), *(each.valid_from for each in tables)]
    for ids in events.users, events.items, *(each.ids for each in tables):
        arrays += [ids.codes, pl.Series(ids.names, dtype=pl.String).hash()]
    for table in *events.features, *(each.features for each in tables):
        arrays += [column.hash() for column in table.frame if column.dtype != pl.Object]
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    return digest.digest()
