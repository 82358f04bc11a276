"""`frontlist fit`."""

import time
from pathlib import Path
from typing import Annotated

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
    method: Annotated[str | None, Option(help="gibbs, or the book's mcem.")] = None,
    regressor: Annotated[
        str | None, Option(help="The priors' regression in mcem: ridge, lasso, forest, boosting.")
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
    seed: options.Seed = 0,
    as_json: options.Json = False,
) -> None:
    """Fit a model on a log, and print how each column was read."""
    from frontlist.data.dataset import read
    from frontlist.data.files import check_writable
    from frontlist.features.profiles import KINDS, with_profiles
    from frontlist.models.registry import create

    chosen = options.parse_settings(
        settings, family=family, rank=rank, sweeps=sweeps, method=method, regressor=regressor
    )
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
    data = read(log, users, items, contexts, **reading)
    tables = {"users": data.users, "items": data.items, "contexts": data.contexts}
    if history is not None:
        data = with_profiles(
            data, read(history, users, items, contexts, **reading), profiles or KINDS
        )
    with progress_bar("Fitting") as progress:
        fitted = unfitted.fit(data, progress)
    fitted.save(output)
    ignored = [
        f"{name}.{each}" for name, table in tables.items() if table for each in table.ignored
    ]
    run = {"ignored": [*data.ignored, *ignored], "seconds": time.perf_counter() - started}
    show(fitted.summary() | run | {"output": str(output)}, as_json)
