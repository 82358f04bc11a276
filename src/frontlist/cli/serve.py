"""`frontlist serve`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from frontlist.cli import options
from frontlist.cli.output import show
from frontlist.errors import InputError

if TYPE_CHECKING:
    import socket

    from frontlist.service.settings import Settings
    from frontlist.store.base import Store

Data = Annotated[Path | None, Option(metavar="DIR", help="Where everything is kept, in SQLite.")]
Address = Annotated[
    str | None,
    Option(
        "--store", metavar="URL", envvar="FRONTLIST_STORE", help="redis://…, in place of --data."
    ),
]


def store_of(data: Path | None, address: str | None, create: bool = True) -> "Store":
    from frontlist.store.base import open_store

    if address is not None and "://" not in address:
        raise InputError("--store takes an address, such as redis://localhost:6379")
    if address is not None and data is not None:
        raise InputError("give --data, or --store or FRONTLIST_STORE, but not both")
    if (location := address or data) is None:
        raise InputError("give --data DIR, or --store redis://HOST:PORT")
    return open_store(location, create=create)


def serve(
    model: Annotated[
        Path | None, Argument(metavar="[MODEL]", help="Without one, it starts from most popular.")
    ] = None,
    data: Data = None,
    address: Address = None,
    config: Annotated[
        Path | None, Option(metavar="FILE.toml", help="Default: the settings of the last start.")
    ] = None,
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any free port.")] = 8000,
    host: Annotated[str, Option(help="Any but loopback needs FRONTLIST_API_KEY.")] = "127.0.0.1",
    feed: Annotated[
        list[str] | None,
        Option(metavar="URL", help="An RSS, Atom or JSON feed to take items from."),
    ] = None,
    origin: Annotated[
        list[str] | None, Option(metavar="URL", help="A site whose pages may use frontlist.js.")
    ] = None,
    learn_after: Annotated[
        float | None, Option(min=0, help="Seconds to wait for a decision's clicks. Default: 60.")
    ] = None,
    seed: Annotated[int | None, Option(min=0, help="Makes the decisions repeatable.")] = None,
    as_json: options.Json = False,
) -> None:
    """Serve recommendations over HTTP, learn from feedback, and retrain."""
    from frontlist.service.guard import ADMIN_KEY, SERVING_KEY, Keys, is_loopback

    keys = Keys.of(os.environ)
    if not (keys.are_set or is_loopback(host)):
        raise InputError(f"{host or 'that'} is not a loopback address, so set {SERVING_KEY} first")

    import sys
    from urllib.parse import urlsplit

    from msgspec.structs import asdict

    from frontlist.service.core import Service
    from frontlist.service.logs import log_as_json
    from frontlist.service.model_registry import stored_settings
    from frontlist.service.server import run
    from frontlist.service.settings import read_settings, with_changes

    def chosen(settings: "Settings") -> "Settings":
        if feed:
            settings = with_changes(settings, feed=asdict(settings.feed) | {"urls": feed})
        if origin:
            settings = with_changes(
                settings, browser=asdict(settings.browser) | {"origins": origin}
            )
        for each in () if keys.are_set else settings.browser.origins:
            # Readers would come through a proxy, and be taken for callers on this machine.
            if not is_loopback(urlsplit(each).hostname or ""):
                raise InputError(f"the readers of {each} will reach this, so set {ADMIN_KEY} first")
        return settings if learn_after is None else with_changes(settings, learn_after=learn_after)

    reread = (lambda: chosen(read_settings(config))) if config else None
    settings = reread() if reread else None
    listener, store = _listen(host, port), store_of(data, address)
    if settings is None and (changed := chosen(stored := stored_settings(store))) != stored:
        settings = changed
    log_as_json()
    service = Service(store, settings, model, seed=seed, reread=reread)
    name, port, *_ = listener.getsockname()
    version = next(iter(service.state.models.values())).version.name
    url = f"http://[{name}]:{port}" if ":" in name else f"http://{name}:{port}"
    show({"url": url, "model": version}, as_json)
    sys.stdout.flush()
    run(service, keys, listener)


def _listen(host: str, port: int) -> "socket.socket":
    import socket

    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise InputError(f"cannot listen on {host}:{port}: {error.strerror}") from error
