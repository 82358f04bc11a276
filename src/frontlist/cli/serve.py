"""`frontlist serve`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from frontlist.cli import options
from frontlist.cli.output import note, show
from frontlist.errors import InputError


def serve(
    data: Annotated[Path, Option(metavar="DIR", help="Where the event log is kept.")],
    model: Annotated[
        Path | None, Argument(metavar="[MODEL]", help="Without one, it serves the most popular.")
    ] = None,
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any free port.")] = 8000,
    host: Annotated[str, Option(help="The IPv4 address to listen on.")] = "127.0.0.1",
    learn_after: Annotated[
        float, Option(min=0, help="Seconds to wait for a decision's clicks before learning it.")
    ] = 60,
    seed: Annotated[int | None, Option(min=0, help="Makes the decisions repeatable.")] = None,
    as_json: options.Json = False,
) -> None:
    """Serve recommendations over HTTP, and learn from feedback."""
    import hashlib
    import socket
    import sys

    import uvicorn

    from frontlist.models.registry import load
    from frontlist.service.app import create_app
    from frontlist.service.core import Service, warm_up
    from frontlist.store.sqlite import SqliteStore

    loaded, version = None, "popular"
    if model is not None:
        loaded = load(model)
        with model.open("rb") as file:
            version = f"{loaded.name}-{hashlib.file_digest(file, 'sha256').hexdigest()[:10]}"
    try:
        listener = socket.create_server((host, port))
    except OSError as error:
        raise InputError(f"cannot listen on {host}:{port}: {error.strerror}") from error
    address, port = listener.getsockname()
    if not address.startswith("127."):
        note(f"Warning: the service has no authentication, and {address} is not loopback.")
    service = Service(SqliteStore(data), loaded, version, learn_after=learn_after, seed=seed)
    warm_up(loaded)
    show({"url": f"http://{address}:{port}", "model": version}, as_json)
    sys.stdout.flush()
    config = uvicorn.Config(create_app(service), access_log=False, log_level="warning")
    uvicorn.Server(config).run([listener])
