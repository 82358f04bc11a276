"""Running a job to its end: the driver keeps the checkpoints, and replaces lost workers."""

import pickle
import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import IO, Any

import ray

from frontlist.cluster import workers
from frontlist.cluster.rendezvous import Chunk
from frontlist.cluster.worker import MODEL, FitJob, drained, work
from frontlist.data.writing import replacing
from frontlist.errors import InputError
from frontlist.models.base import Progress
from frontlist.models.checkpoints import CheckpointFolder

MOST_LOSSES = 3  # in a row, without a new checkpoint between them
_LOSSES = (
    ray.exceptions.RayActorError,
    ray.exceptions.ActorUnschedulableError,
    ray.exceptions.ObjectLostError,
    ray.exceptions.OutOfMemoryError,
)


def drive(
    job: FitJob, size: int, folder: CheckpointFolder, output: Path, progress: Progress
) -> dict[str, Any]:
    """Write the model file, and return its summary."""
    losses: list[int | None] = []
    while True:
        try:
            summary = _attempt(job, size, folder, output, progress)
        except ray.exceptions.RayError as error:
            cause = getattr(error, "cause", None) or error
            if isinstance(cause, InputError):
                raise cause from None
            if not isinstance(cause, _LOSSES):
                raise
            losses.append(folder.newest())
            if losses.count(losses[-1]) > MOST_LOSSES:
                raise InputError(
                    f"workers were lost {MOST_LOSSES + 1} times in a row. Every node needs "
                    f"frontlist, and memory for its partitions. Ray says: {cause}"
                ) from error
        else:
            folder.clear()
            summary["cluster"]["restarts"] = len(losses)
            return summary


def _attempt(
    job: FitJob, size: int, folder: CheckpointFolder, output: Path, progress: Progress
) -> dict[str, Any]:
    with (
        workers.rendezvous_for(size) as rendezvous,
        workers.actors(size) as actors,
        ExitStack() as stack,
    ):
        call, arriving = pickle.dumps(partial(work, job)), dict[int, IO[bytes]]()
        running = [
            hand.run.remote(call, rendezvous, rank, size, threads, _saved(folder, rank))
            for rank, (hand, threads) in enumerate(actors)
        ]
        messages = workers.messages(rendezvous, running)
        while not isinstance(message := next(messages), dict):
            if not isinstance(message, Chunk):
                progress(*message)
            elif message.content:
                if message.rank not in arriving:
                    spool = tempfile.TemporaryFile(dir=output.parent)  # noqa: SIM115
                    arriving[message.rank] = stack.enter_context(spool)
                arriving[message.rank].write(message.content)
            elif message.sweep != MODEL:
                folder.write(message.sweep, drained(arriving.pop(message.rank)), message.rank)
            else:
                with replacing(output) as scratch, scratch.open("wb") as file:
                    file.writelines(drained(arriving.pop(message.rank)))
        return message


def _saved(folder: CheckpointFolder, rank: int) -> tuple[int, list[Any]] | None:
    if (sweep := folder.newest()) is None:
        return None
    return sweep, [ray.put(chunk) for chunk in drained(folder.files(sweep)[rank].open("rb"))]
