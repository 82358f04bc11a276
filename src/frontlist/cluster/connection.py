"""Starting Ray on this machine, or reaching a cluster."""

import logging
import os
import socket
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, redirect_stdout
from importlib.util import find_spec
from unittest.mock import patch
from urllib.parse import urlsplit

from frontlist.errors import InputError

LOCAL = "local"
SECONDS_TO_ANSWER = 5
QUIET = {"RAY_USAGE_STATS_ENABLED": "0"}
# Despite its name, this is Ray's switch on every system between loopback and the network.
LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}


@contextmanager
def connected(address: str) -> Iterator[None]:
    """`address` is `local`, or the head node's `HOST:PORT`."""
    if find_spec("ray") is None:
        raise InputError(
            "a fit on a cluster needs Ray. Run: pip install '.[cluster]' in frontlist's clone"
        )
    is_local = address == LOCAL
    if not is_local:
        _require_answer(address)
    # Ray prints its news, such as a worker's death, where results belong.
    with (
        patch.dict(os.environ, QUIET | (LOOPBACK if is_local else {})),
        redirect_stdout(sys.stderr),
    ):
        import ray

        if ray.is_initialized():
            raise InputError("this process is already connected to Ray. Call ray.shutdown() first")
        if is_local and ray._private.ray_constants.ENABLE_RAY_CLUSTER:
            raise InputError(
                "Ray was imported before this fit, and so would listen on the network. Set "
                "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0 before the import, or give an address"
            )
        own = {"include_dashboard": False, "num_gpus": 0} if is_local else {}
        try:
            with without_api_server():
                ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **own)
        except (ConnectionError, RuntimeError) as error:
            cause = str(error).strip().partition("\n")[0]
            raise InputError(f"the cluster {address} cannot be used: {cause}") from error
        try:
            yield
        finally:
            ray.shutdown()


def without_api_server() -> AbstractContextManager[object]:
    """Keep a head node from starting Ray's API server, which a fit never uses.

    That process asks the cloud metadata addresses where it is, even with the dashboard and usage
    reports off, and no setting stops it.
    """
    return patch("ray._private.node.Node.start_api_server")


def _require_answer(address: str) -> None:
    """Ray itself would keep trying for many minutes."""
    try:
        parts = urlsplit(f"//{address}")
        if not (parts.hostname and parts.port):
            raise ValueError(address)
        socket.create_connection((parts.hostname, parts.port), SECONDS_TO_ANSWER).close()
    except ValueError as error:
        raise InputError(f"the cluster must be local or HOST:PORT, not {address!r}") from error
    except OSError as error:
        cause = error.strerror or error
        raise InputError(f"the cluster {address} cannot be reached: {cause}") from error
