"""`frontlist fit`."""

import time
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from frontlist.cli import options
from frontlist.cli.output import progress_bar, show
from frontlist.errors import InputError


def fit(
    log: options.Log,
    output: Annotated[Path, Option("--output", "-o", metavar="MODEL", help="The file to write.")],
    users: options.Users = None,
    items: options.Items = None,
    contexts: options.Contexts = None,
    model: Annotated[str, Option(help="rlfm, popular, or another name in the manual.")] = "rlfm",
    family: options.Family = None,
    rank: options.Rank = None,
    sweeps: options.Sweeps = None,
    method: Annotated[
        str | None, Option(help="gibbs, or the book's mcem, variational, ars or arsid.")
    ] = None,
    regressor: Annotated[
        str | None, Option(help="The priors' regression in EM: ridge, lasso, forest, boosting.")
    ] = None,
    settings: options.Settings = None,
    threads: options.Threads = None,
    column: options.Column = None,
    features: options.Features = None,
    user_features: options.UserFeatures = None,
    item_features: options.ItemFeatures = None,
    ignore: options.Ignore = None,
    categorical: options.Categorical = None,
    encode: options.Encode = None,
    names: options.Names = None,
    history: Annotated[
        Path | None, Option(metavar="LOG", help="An earlier log, to make profiles of users from.")
    ] = None,
    profiles: Annotated[
        str | None, Option(metavar="A,B", help="Of content, item and category. Default: all.")
    ] = None,
    cluster: Annotated[
        str | None, Option(metavar="local|HOST:PORT", help="Fit on Ray, from Parquet files.")
    ] = None,
    partitions: Annotated[
        int | None, Option(min=1, help="How many parts to fit the log in.")
    ] = None,
    partition_by: Annotated[
        str | None, Option(help="user or item; with the book's methods also event.")
    ] = None,
    runs: Annotated[
        int | None, Option(help="Ensemble runs of the book's methods in partitions. Default: 10.")
    ] = None,
    checkpoints: Annotated[
        Path | None, Option(metavar="DIR", help="Save the chain here, and resume it from here.")
    ] = None,
    checkpoint_seconds: Annotated[float, Option(min=0, help="The time between them.")] = 30,
    start_from: Annotated[
        Path | None, Option(metavar="MODEL", help="An earlier model to start the chain at.")
    ] = None,
    seed: options.Seed = 0,
    as_json: options.Json = False,
) -> None:
    """Fit a model on a log, and print how each column was read."""
    from frontlist.data.dataset import read
    from frontlist.data.writing import check_writable
    from frontlist.features.profiles import KINDS, with_profiles
    from frontlist.models.registry import create, load
    from frontlist.models.sampled import SampledModel

    chosen = options.parse_settings(
        settings, family=family, rank=rank, sweeps=sweeps, method=method, regressor=regressor
    )
    chosen |= options.parse_settings(None, runs=runs)
    if chosen.get("method", "gibbs") != "gibbs":  # The book's methods divide the log themselves.
        chosen |= options.parse_settings(None, partitions=partitions, partition_by=partition_by)
        partitions = partition_by = None
    unfitted = create(model, chosen, seed=seed, threads=threads)
    check_writable(output)
    if output.resolve() in (
        path.resolve() for path in (log, users, items, contexts, history) if path
    ):
        raise InputError(f"{output} is one of the inputs. Write the model somewhere else")

    if profiles and history is None:
        raise InputError("--profiles needs --history, a log that ends before this one starts")

    started = time.perf_counter()
    reading = options.reading(
        column, features, user_features, item_features, ignore, categorical, names, encode
    )
    tables = users, items, contexts
    saving: dict[str, Any] = {"checkpoints": checkpoints, "checkpoint_seconds": checkpoint_seconds}
    if cluster or partitions:
        from frontlist.cluster.connection import LOCAL
        from frontlist.cluster.fitting import fit_on_cluster

        if history is not None:
            raise InputError("a cluster makes no profiles. Give them as columns of --users")
        with progress_bar("Fitting") as progress:
            summary = fit_on_cluster(
                unfitted, log, output, users, items, contexts,
                cluster=cluster or LOCAL, partitions=partitions, partition_by=partition_by,
                start_from=start_from, progress=progress, **saving, **reading,
            )  # fmt: skip
    else:
        resuming: dict[str, Any] = {}
        if checkpoints or start_from:
            if not isinstance(unfitted, SampledModel):
                raise InputError(f"the {model} model takes no --checkpoints and no --start-from")
            resuming = saving | {"start_from": start_from and load(start_from)}
        data = read(log, *tables, **reading)
        ignored = data.all_ignored
        if history is not None:
            data = with_profiles(data, read(history, *tables, **reading), profiles or KINDS)
        with progress_bar("Fitting") as progress:
            fitted = unfitted.fit(data, progress, **resuming)
        fitted.save(output)
        summary = fitted.summary() | {"ignored": ignored}
    show(summary | {"seconds": time.perf_counter() - started, "output": str(output)}, as_json)
