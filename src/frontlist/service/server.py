"""Running the app on uvicorn."""

import asyncio
import gc
import logging
import signal
import socket
import sys

import uvicorn

from frontlist.errors import InputError
from frontlist.service.app import create_app
from frontlist.service.core import Service
from frontlist.service.guard import Keys
from frontlist.service.overload import Connection
from frontlist.store.base import Unavailable

log = logging.getLogger("frontlist")


def run(service: Service, keys: Keys, listener: socket.socket) -> None:
    """On SIGTERM or SIGINT it stops listening, ends what it has begun, and gives up its lease.

    On SIGHUP it reloads its settings.
    """
    config = uvicorn.Config(
        create_app(service, keys),
        http=Connection,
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
    log.info("serving", extra={"position": service.state.number})
    _Server(config, service).run([listener])


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, service: Service) -> None:
        super().__init__(config)
        self._service, self._reloads = service, list[asyncio.Task[None]]()

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        def reload() -> None:
            self._reloads = [*self._reloads[-9:], asyncio.create_task(self._reload())]

        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, reload)
        await super().startup(sockets)

    async def _reload(self) -> None:
        try:
            await self._service.reload()
        except (InputError, Unavailable) as error:
            log.error("the settings stay as they were", extra={"cause": str(error)})
