"""Running the app on uvicorn."""

import gc
import logging
import socket
import sys

import uvicorn

from frontlist.service.app import create_app
from frontlist.service.core import Service
from frontlist.service.guard import Keys


def run(service: Service, keys: Keys, listener: socket.socket) -> None:
    """On SIGTERM or SIGINT it stops listening, ends what it has begun, and gives up its lease."""
    config = uvicorn.Config(
        create_app(service, keys),
        access_log=False,
        log_config=None,
        proxy_headers=False,
        server_header=False,
        ws="none",
        timeout_keep_alive=75,
        timeout_graceful_shutdown=10,
    )
    # A full collection would walk every imported module, while requests wait.
    gc.freeze()
    # Each kernel call lets go of the interpreter, and must get it back soon from a loading thread.
    sys.setswitchinterval(0.0002)
    logging.getLogger("frontlist").info("serving", extra={"position": service.state.number})
    uvicorn.Server(config).run([listener])
