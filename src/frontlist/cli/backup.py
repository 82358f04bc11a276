"""`frontlist backup` and `frontlist restore`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from frontlist.cli import options
from frontlist.cli.output import show
from frontlist.cli.serve import Address, Data, store_of


def backup(
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="The file to write.")],
    data: Data = None,
    address: Address = None,
    as_json: options.Json = False,
) -> None:
    """Copy all that a service has stored into one file, while it runs."""
    from frontlist.store.backup import back_up

    with store_of(data, address, create=False) as store:
        show({"output": str(output)} | back_up(store, output), as_json)


def restore(
    file: Annotated[Path, Argument(metavar="FILE", help="What backup wrote.")],
    data: Data = None,
    address: Address = None,
    as_json: options.Json = False,
) -> None:
    """Fill a new data directory, or an empty Redis store, from a backup."""
    from frontlist.store import backup

    with store_of(data, address) as store:
        show(backup.restore(file, store), as_json)
