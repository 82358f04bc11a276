"""What each worker does: read its part of the log, and run the same fit as one machine would."""

import copy
import tempfile
import time
import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
import ray

from frontlist.cluster.rendezvous import Chunk, RayTeam
from frontlist.data.dataset import Dataset
from frontlist.data.shards import read_shard
from frontlist.errors import ConvergenceWarning
from frontlist.models.checkpoints import Checkpoints
from frontlist.models.registry import load
from frontlist.models.sampled import Run, SampledModel
from frontlist.numerics.team import ALONE

CHUNK = 8 << 20
MODEL = -1
"""Stands for the sweep in the chunks of the model file."""


@dataclass(frozen=True)
class FitJob:
    model: SampledModel[Any]
    log: Path
    tables: Mapping[str, Any]
    options: Mapping[str, Any]
    divided_by: str | None
    start_from: Path | None
    checkpoint_seconds: float


def drained(file: IO[bytes]) -> Iterator[bytes]:
    """The whole file in chunks, after which it is closed."""
    with file:
        file.seek(0)
        yield from iter(partial(file.read, CHUNK), b"")


@dataclass
class _Post:
    """A `Store` of checkpoints on the driver's disk."""

    rendezvous: Any
    rank: int
    saved: tuple[int, list[Any]] | None

    def send(self, message: Any) -> None:
        ray.get(self.rendezvous.post.remote(message))

    def write(self, sweep: int, content: Iterable[bytes]) -> None:
        for piece in content:
            for first in range(0, len(piece), CHUNK):
                self.send(Chunk(self.rank, sweep, piece[first : first + CHUNK]))
        self.send(Chunk(self.rank, sweep, b""))

    def read(self) -> tuple[int, bytes] | None:
        return self.saved and (self.saved[0], b"".join(ray.get(self.saved[1])))


def work(
    job: FitJob,
    rendezvous: Any,
    rank: int,
    size: int,
    threads: int,
    saved: tuple[int, list[Any]] | None,
) -> None:
    """The leader posts progress, the model file, and last of all a summary."""
    team, post = RayTeam(rendezvous, rank, size), _Post(rendezvous, rank, saved)
    data = read_shard(job.log, job.tables, job.options, team if size > 1 else ALONE, job.divided_by)
    marks: list[tuple[float, int, int]] = []

    def progress(done: int, total: int) -> None:
        marks.append((time.perf_counter(), team.bytes_sent, team.rounds))
        if not rank:
            rendezvous.post.remote((done, total))

    model: Any = copy.copy(job.model)
    model.threads = job.model.settings()["threads"] or threads
    settings, checkpointer = model.settings(), None
    if not settings.get("partitions"):  # The book's algorithm has no one chain to save.
        checkpointer = Checkpoints(post, data, settings, job.checkpoint_seconds)
    earlier = model.earlier(job.start_from and load(job.start_from))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ConvergenceWarning)
        model.carry_out(data, Run(progress, checkpointer, earlier))
    if rank:
        return
    job.model.fitted = model.fitted
    with tempfile.TemporaryDirectory() as folder:
        job.model.save(path := Path(folder, "model"))
        post.write(MODEL, drained(path.open("rb")))
    unsettled = [str(each.message) for each in caught if each.category is ConvergenceWarning]
    found = {
        "ignored": data.all_ignored,
        "cluster": _costs(data, marks if checkpointer else []),
        "warnings": unsettled,
    }
    post.send(job.model.summary() | found)


def _costs(data: Dataset, marks: list[tuple[float, int, int]]) -> dict[str, Any]:
    """Of the leader's sweeps. The first half is left out, as it compiles and takes other steps."""
    costs: dict[str, Any] = {"partitions": data.team.size, "partition_by": data.divided_by}
    if len(later := marks[len(marks) // 2 :]) > 1:
        names = "seconds_per_sweep", "bytes_per_sweep", "round_trips_per_sweep"
        costs |= zip(names, np.diff(later, axis=0).mean(axis=0).tolist(), strict=True)
    return costs
