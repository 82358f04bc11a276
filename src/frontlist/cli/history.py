"""`frontlist import` and `frontlist export`."""

import time
from pathlib import Path
from typing import Annotated

from typer import Option

from frontlist.cli import options
from frontlist.cli.output import check_table_output, show
from frontlist.cli.serve import Address, Data, store_of


def import_(
    log: options.Log,
    data: Data = None,
    address: Address = None,
    users: options.Users = None,
    items: options.Items = None,
    contexts: options.Contexts = None,
    column: options.Column = None,
    features: options.Features = None,
    user_features: options.UserFeatures = None,
    item_features: options.ItemFeatures = None,
    ignore: options.Ignore = None,
    categorical: options.Categorical = None,
    names: options.Names = None,
    seed: options.Seed = 0,
    as_json: options.Json = False,
) -> None:
    """Add a log to the history that the service retrains on."""
    from frontlist.data.dataset import read
    from frontlist.service.importing import import_log

    reading = options.reading(
        column, features, user_features, item_features, ignore, categorical, names
    )
    history = read(log, users, items, contexts, **reading)
    with store_of(data, address) as store:
        show(import_log(store, history, time.time()) | {"ignored": list(history.ignored)}, as_json)


def export(
    output: Annotated[
        Path, Option("--output", "-o", metavar="LOG", help="A .csv, .tsv or .parquet file.")
    ],
    data: Data = None,
    address: Address = None,
    include_open: Annotated[
        bool, Option("--include-open", help="Also decisions that are waiting, or got no rating.")
    ] = False,
    eligible: Annotated[
        bool, Option(help="Write each decision's eligible items, which can be many.")
    ] = True,
    seed: options.Seed = 0,
    as_json: options.Json = False,
) -> None:
    """Write the service's log, with its users, items and eligible items beside it."""
    from frontlist.service import exporting

    check_table_output(output)
    with store_of(data, address, create=False) as store:
        show(exporting.export(store, output, time.time(), include_open, eligible), as_json)
