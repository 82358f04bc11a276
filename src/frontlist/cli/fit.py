"""`frontlist fit`."""

import time
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from frontlist.cli import options
from frontlist.cli.commands import OptionGroup
from frontlist.cli.output import progress_bar, show
from frontlist.cli.running import RunningOptions
from frontlist.errors import InputError


def _settings(
    family: Annotated[str | None, Option(help="The kind of response. Default: auto.")] = None,
    rank: Annotated[int | None, Option(help="The number of factors.")] = None,
    sweeps: Annotated[int | None, Option(help="The length of the chain.")] = None,
    method: Annotated[
        str | None, Option(help="gibbs, or the book's mcem, variational, ars or arsid.")
    ] = None,
    regressor: Annotated[
        str | None, Option(help="The priors' regression in EM: ridge, lasso, forest, boosting.")
    ] = None,
    runs: Annotated[
        int | None, Option(help="Ensemble runs of the book's methods in partitions. Default: 10.")
    ] = None,
    others: Annotated[
        options.Listed,
        Option("--set", metavar="NAME=VALUE", help="Any other setting of the model."),
    ] = None,
) -> dict[str, Any]:
    return options.parse_settings(
        others, family=family, rank=rank, sweeps=sweeps, method=method, regressor=regressor,
        runs=runs,
    )  # fmt: skip


def fit(
    log: options.Log,
    *,
    output: Annotated[Path, Option("--output", "-o", metavar="MODEL", help="The file to write.")],
    model: Annotated[str, Option(help="rlfm, popular, or another name in the manual.")] = "rlfm",
    settings: Annotated[dict[str, Any], OptionGroup(_settings)],
    reading: options.Reading,
    history: Annotated[
        Path | None, Option(metavar="LOG", help="An earlier log, to make profiles of users from.")
    ] = None,
    profiles: Annotated[
        str | None, Option(metavar="A,B", help="Of content, item and category. Default: all.")
    ] = None,
    running: RunningOptions,
    threads: options.Threads = None,
    seed: options.Seed = 0,
    as_json: options.Json = False,
) -> None:
    """Fit a model on a log, and print how each column was read."""
    from frontlist.data.dataset import read
    from frontlist.data.writing import check_writable
    from frontlist.features.profiles import KINDS, with_profiles
    from frontlist.models.registry import create

    if settings.get("method", "gibbs") != "gibbs":  # The book's methods divide the log themselves.
        division = {"partitions": running.partitions, "partition_by": running.partition_by}
        settings |= options.parse_settings(None, **division)
        running = replace(running, partitions=None, partition_by=None)
    chosen = create(model, settings, seed=seed, threads=threads)
    running.check(chosen)
    check_writable(output)
    if profiles and history is None:
        raise InputError("--profiles needs --history, a log that ends before this one starts")
    if running.is_on_cluster and history is not None:
        raise InputError("a cluster makes no profiles. Give them as columns of --users")

    started = time.perf_counter()
    with progress_bar("Fitting") as progress:
        if running.is_on_cluster:
            summary = running.fit_on_cluster(chosen, log, output, progress, **reading)
        else:
            data = read(log, **reading)
            facts = data.overview() | {"ignored": data.all_ignored}
            if history is not None:
                data = with_profiles(data, read(history, **reading), profiles or KINDS)
            running.fit_here(chosen, data, progress)
            chosen.save(output)
            summary = chosen.summary() | facts
    show(summary | {"seconds": time.perf_counter() - started, "output": str(output)}, as_json)
