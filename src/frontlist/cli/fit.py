"""`frontlist fit`."""

import dataclasses
import time
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from frontlist.cli import options
from frontlist.cli.output import progress_bar, show
from frontlist.errors import InputError


def _names(description: str) -> Any:
    return Option(metavar="A,B", help=description)


def fit(
    log: Annotated[Path, Argument(metavar="LOG", help="CSV, TSV, Parquet or JSON Lines.")],
    output: Annotated[Path, Option("--output", "-o", metavar="MODEL", help="The file to write.")],
    users: options.Users = None,
    items: options.Items = None,
    contexts: Annotated[Path | None, Option(metavar="TABLE", help="Contexts' features.")] = None,
    model: Annotated[str, Option(help="rlfm or popular.")] = "rlfm",
    family: Annotated[str | None, Option(help="auto (the default), gaussian or logistic.")] = None,
    rank: Annotated[int | None, Option(help="The number of factors. Default: 10.")] = None,
    sweeps: Annotated[int | None, Option(help="The length of the chain. Default: 200.")] = None,
    threads: Annotated[int | None, Option(min=1, help="Default: every core.")] = None,
    column: options.Column = None,
    features: Annotated[list[str] | None, _names("Log columns that describe the event.")] = None,
    user_features: Annotated[list[str] | None, _names("Log columns about the user.")] = None,
    item_features: Annotated[list[str] | None, _names("Log columns about the item.")] = None,
    ignore: Annotated[list[str] | None, _names("Columns of any table to leave out.")] = None,
    categorical: Annotated[list[str] | None, _names("Numbers that are really labels.")] = None,
    names: options.Names = None,
    seed: options.Seed = 0,
    as_json: options.Json = False,
) -> None:
    """Fit a model on a log, and print how each column was read."""
    from frontlist.data.dataset import read
    from frontlist.data.files import check_writable
    from frontlist.models.registry import MODELS

    if model not in MODELS:
        raise InputError(f"--model must be one of {', '.join(MODELS)}, not {model!r}")
    known = {field.name for field in dataclasses.fields(MODELS[model])}
    given = {"family": family, "rank": rank, "sweeps": sweeps}
    settings: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    if foreign := settings.keys() - known:
        raise InputError(f"the {model} model has no --{min(foreign)}")
    settings |= {
        name: value for name, value in (("seed", seed), ("threads", threads)) if name in known
    }
    unfitted = MODELS[model](**settings)
    check_writable(output)
    if output.resolve() in (path.resolve() for path in (log, users, items, contexts) if path):
        raise InputError(f"{output} is one of the inputs. Write the model somewhere else")

    started = time.perf_counter()
    data = read(
        log,
        users,
        items,
        contexts,
        columns=options.parse_columns(column),
        features=",".join(features or []),
        user_features=",".join(user_features or []),
        item_features=",".join(item_features or []),
        ignore=",".join(ignore or []),
        categorical=",".join(categorical or []),
        names=names,
    )
    with progress_bar("Fitting") as progress:
        fitted = unfitted.fit(data, progress)
    fitted.save(output)
    tables = {"users": data.users, "items": data.items, "contexts": data.contexts}
    ignored = [
        f"{name}.{each}" for name, table in tables.items() if table for each in table.ignored
    ]
    run = {"ignored": [*data.ignored, *ignored], "seconds": time.perf_counter() - started}
    show(fitted.summary() | run | {"output": str(output)}, as_json)
