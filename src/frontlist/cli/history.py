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
    *,
    data: Data = None,
    address: Address = None,
    reading: options.Reading,
    seed: options.Seed = 0,
    as_json: options.Json = False,
) -> None:
    """Add a log to the history that the service retrains on."""
    from frontlist.data.dataset import read
    from frontlist.service.importing import import_log

    history = read(log, **reading)
    with store_of(data, address) as store:
        imported = import_log(store, history, time.time())
        show(imported | history.overview() | {"ignored": list(history.ignored)}, as_json)


def export(
    output: Annotated[
        Path, Option("--output", "-o", metavar="LOG", help="A .csv, .tsv or .parquet file.")
    ],
    data: Data = None,
    address: Address = None,
    include_open: Annotated[
        bool, Option("--include-open", help="Also decisions that are waiting, or got no rating.")
    ] = False,
    pools: Annotated[
        bool, Option(help="Write each decision's eligible items, which can be many.")
    ] = True,
    seed: options.Seed = 0,
    as_json: options.Json = False,
) -> None:
    """Write the service's log, with its users, items and pools beside it."""
    from frontlist.service import exporting

    check_table_output(output)
    with store_of(data, address, create=False) as store:
        show(exporting.export(store, output, time.time(), include_open, pools), as_json)
