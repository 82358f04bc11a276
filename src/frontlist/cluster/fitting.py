"""The public face of a fit on a cluster."""

import os
import tempfile
import warnings
from pathlib import Path
from typing import Any

from frontlist.cluster.connection import LOCAL, connected
from frontlist.data.files import Source
from frontlist.data.folders import parquet_files
from frontlist.data.writing import check_writable
from frontlist.errors import ConvergenceWarning, InputError
from frontlist.models.base import Model, Progress, no_progress
from frontlist.models.checkpoints import SECONDS_BETWEEN, CheckpointFolder
from frontlist.models.sampled import SampledModel

CLUSTER_MODELS = ("rlfm", "tensor", "bst", "lat", "smf", "cmf", "time")
MOST_PARTITIONS = 1024
Location = str | os.PathLike[str]


def fit_on_cluster(
    model: Model[Any],
    log: Location,
    output: Location,
    users: Source = None,
    items: Source = None,
    contexts: Source = None,
    *,
    cluster: str = LOCAL,
    partitions: int | None = None,
    partition_by: str | None = None,
    checkpoints: Location | None = None,
    checkpoint_seconds: float = SECONDS_BETWEEN,
    start_from: Location | None = None,
    progress: Progress = no_progress,
    **options: Any,
) -> dict[str, Any]:
    """Fit `model` on Ray, write its file to `output`, and return its summary.

    This process never holds the log or the model. The workers must see `log`, the tables and
    `start_from` at the same paths.

    Args:
        log: A Parquet file, or a folder of them, with rows in any order.
        cluster: `local`, or the `HOST:PORT` of a Ray cluster's head.
        partitions: The number of workers: by default one a node, or for `local` one a core. A
            model with one of the book's methods has its own `partitions`, which the workers share.
        partition_by: `user` or `item`. The default is whichever there are more of.
        checkpoints: A folder, so that the fit can go on even if this process is interrupted.
        checkpoint_seconds: The least time between two checkpoints.
        start_from: The file of an earlier model, whose factors the chain starts at.
        options: How to read the log, as for `frontlist.read`.
    """
    if model.name not in CLUSTER_MODELS or not isinstance(model, SampledModel):
        raise InputError(f"a cluster fits {', '.join(CLUSTER_MODELS)}, and not {model.name}")
    settings = model.settings()
    if settings.get("method", "gibbs") != "gibbs" and not settings["partitions"]:
        raise InputError(f"the method {settings['method']} needs partitions to run on a cluster")
    if partitions is not None and not 1 <= partitions <= MOST_PARTITIONS:
        raise InputError(f"partitions must be a whole number from 1 to {MOST_PARTITIONS}")
    if partition_by not in (None, "user", "item"):
        raise InputError(f"the exact fit is partitioned by user or item, not {partition_by!r}")
    if options.pop("names", None):
        raise InputError("a cluster reads Parquet files, whose columns have names already")
    if Path(log).exists():  # Otherwise the workers may still see it.
        parquet_files(Path(log))
    check_writable(output := Path(output))
    with connected(cluster), tempfile.TemporaryDirectory(dir=output.parent, prefix=".") as scratch:
        from frontlist.cluster.driver import drive
        from frontlist.cluster.worker import FitJob
        from frontlist.cluster.workers import node_cores

        cores = node_cores()
        size = partitions or (int(sum(cores.values())) if cluster == LOCAL else len(cores))
        tables = {
            "user": _absolute(users),
            "item": _absolute(items),
            "context": _absolute(contexts),
        }
        job = FitJob(
            model,
            _absolute(log),
            tables,
            options,
            partition_by,
            _absolute(start_from),
            checkpoint_seconds,
        )
        summary = drive(
            job, size, CheckpointFolder(Path(checkpoints or scratch), size), output, progress
        )
    for message in summary.pop("warnings"):
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return summary


def _absolute(source: Source) -> Any:
    return Path(source).absolute() if isinstance(source, str | os.PathLike) else source
