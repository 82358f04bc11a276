"""Refusing what cannot be answered in time, and closing connections that have stalled."""

import asyncio
import math
import socket
import time
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

TARGET_WAIT, LONGEST_WAIT, BURST = 0.05, 1.0, 0.25
MOST_IN_FLIGHT, MOST_CONNECTIONS = 2000, 10_000
SECONDS_TO_SEND = 30.0
_PEEK = int(socket.MSG_PEEK | socket.MSG_DONTWAIT)


class Shedder:
    """A burst may queue. A queue that does not drain is cut short, as in CoDel."""

    def __init__(self) -> None:
        self.in_flight = 0
        self._first_late = self._last_late = -math.inf

    def admits(self, arrived: float, now: float, is_list: bool) -> bool:
        """Lists go first: a client has a fallback for those, and lost clicks would bias a model."""
        if self.in_flight >= MOST_IN_FLIGHT:
            return False
        if now - arrived <= TARGET_WAIT:
            return True
        if arrived - self._last_late > BURST:
            self._first_late = arrived
        self._last_late = now
        return now - arrived <= LONGEST_WAIT and not (is_list and now - self._first_late > BURST)


class Connection(HttpToolsProtocol):
    """uvicorn times only the pause after an answer. This times sending, and reading the answer."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._awaited_since: float | None = time.perf_counter()
        self._unread = 0
        self._peeking: socket.socket | None = None
        """It borrows the transport's descriptor, and so is detached and never closed."""
        self._timer = self.loop.call_later(SECONDS_TO_SEND / 3, self._check)
        if len(self.connections) > MOST_CONNECTIONS:
            transport.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        if self._peeking is not None:
            self._peeking.detach()
        super().connection_lost(exc)

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._awaited_since = time.perf_counter()

    def on_headers_complete(self) -> None:
        self.scope["state"].update(arrived=time.perf_counter(), connection=self)
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._awaited_since = None
        super().on_message_complete()

    def is_abandoned(self) -> bool:
        """The loop reads a client's goodbye only after it has handled the request."""
        if self.transport.is_closing():
            return True
        if self._peeking is None:
            if (own := self.transport.get_extra_info("socket")) is None:
                return False
            self._peeking = socket.socket(own.family, socket.SOCK_STREAM, 0, own.fileno())
        try:
            return not self._peeking.recv(1, _PEEK)
        except OSError as error:
            return not isinstance(error, BlockingIOError)

    def _check(self) -> None:
        since, now = self._awaited_since, time.perf_counter()
        self._unread = self._unread + 1 if self.transport.get_write_buffer_size() else 0
        is_idle = (
            self.cycle is not None
            and self.cycle.response_complete
            and not self.timeout_keep_alive_task
        )
        if is_idle and since is None:  # Stray bytes have stopped uvicorn's own timer.
            self._awaited_since = now
        if self._unread > 3 or (since is not None and now - since > SECONDS_TO_SEND):
            self.transport.abort()
        else:
            self._timer = self.loop.call_later(SECONDS_TO_SEND / 3, self._check)


def is_abandoned(scope: Any) -> bool:
    connection = scope.get("state", {}).get("connection")
    return connection is not None and connection.is_abandoned()
