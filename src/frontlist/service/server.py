"""Running the app on uvicorn."""

import asyncio
import gc
import logging
import signal
import socket
import sys
from collections.abc import Coroutine
from functools import partial
from typing import Any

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
        self._service, self._tasks = service, set[asyncio.Task[Any]]()

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGHUP, lambda: self._start(self._reload()))
        await super().startup([])
        for listener in sockets or ():
            listener.setblocking(False)
            self._listen(listener)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        for listener in sockets or ():
            asyncio.get_running_loop().remove_reader(listener)
        await super().shutdown(sockets)

    def _listen(self, listener: socket.socket) -> None:
        if not self.should_exit:
            asyncio.get_running_loop().add_reader(listener, self._accept, listener)

    def _accept(self, listener: socket.socket) -> None:
        """libuv accepts one a turn, so under load a probe would wait unseen behind the others."""
        loop = asyncio.get_running_loop()
        connection = partial(Connection, self.config, self.server_state, self.lifespan.state)
        try:
            for _ in range(self.config.backlog):
                self._start(loop.connect_accepted_socket(connection, listener.accept()[0]))
        except (BlockingIOError, ConnectionAbortedError):
            pass
        except OSError as error:
            log.error("a connection cannot be accepted", extra={"cause": error.strerror})
            loop.remove_reader(listener)
            loop.call_later(1, self._listen, listener)

    def _start(self, work: Coroutine[Any, Any, Any]) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)

    async def _reload(self) -> None:
        try:
            await self._service.reload()
        except (InputError, Unavailable) as error:
            log.error("the settings stay as they were", extra={"cause": str(error)})
