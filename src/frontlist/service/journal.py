"""Committing records in groups, and applying the log to the state in order."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from frontlist.service.state import State
from frontlist.store.base import ANYONE, Entry, Store, Trimmed, Unavailable
from frontlist.store.records import Record, decode, encode

STEP = 25  # records that a new state catches up on between turns of the event loop
RECORDS_IN_A_READ = 1000
Result = TypeVar("Result")


class Journal:
    """Requests that arrive during one commit share the next, and so share its sync to disk."""

    def __init__(self, store: Store, state: State) -> None:
        self.store, self.state = store, state
        self.fault: str | None = None
        """Why the last commit failed, if it did."""
        self.is_behind = False
        """Whether records that the state still needs have left the log."""
        self._pending: list[tuple[Entry, Record, asyncio.Future[Any]]] = []
        self._writer: asyncio.Task[None] | None = None
        self._applying = asyncio.Lock()

    def commit(
        self, record: Record, receipts: Sequence[int] = (), fence: int = ANYONE
    ) -> "asyncio.Future[Any]":
        """Gives what `Store.append` gives, once the record is on disk and has been applied."""
        if self._writer is None:
            self._writer = asyncio.create_task(self._write())
        committed = self._writer.get_loop().create_future()
        self._pending.append((Entry(encode(record), receipts, fence), record, committed))
        return committed

    async def call(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """A call to the store. SQLite answers sooner than a thread can be woken."""
        if self.store.is_shared:
            return await asyncio.to_thread(function, *arguments)
        return function(*arguments)

    async def follow(self) -> None:
        """Apply what other replicas have written."""
        _, head = await self.call(self.store.bounds)
        async with self._applying:
            await self._advance(self.state, head, {})

    async def adopt(self, state: State) -> None:
        """Bring another state up to date while this one serves, and then change over."""
        while self.state.number - state.number > STEP:
            await self._advance(state, state.number + STEP, {})
            await asyncio.sleep(0.002)
        async with self._applying:
            await self._advance(state, self.state.number, {})
            self.state, self.is_behind = state, False

    async def finish(self) -> None:
        if self._writer is not None:
            await self._writer

    async def _write(self) -> None:
        while self._pending:
            group, self._pending = self._pending, []
            try:
                results = await self.call(self.store.append, [entry for entry, _, _ in group])
                pairs = zip(results, group, strict=True)
                own = {n: record for n, (_, record, _) in pairs if isinstance(n, int) and n}
                async with self._applying:
                    await self._advance(self.state, max(own, default=0), own)
            except Exception as error:
                self.fault = str(error)
                for _, _, future in group:
                    if not future.done():
                        future.set_exception(error)
            else:
                self.fault = None
                for result, (_, _, future) in zip(results, group, strict=True):
                    if not future.done():
                        future.set_result(result)
        self._writer = None

    async def _advance(self, state: State, through: int, own: Mapping[int, Record]) -> None:
        while state.number < through:
            numbers = range(state.number + 1, min(state.number + RECORDS_IN_A_READ, through) + 1)
            texts = {}
            if others := [number for number in numbers if number not in own]:
                texts = dict(zip(others, await self.call(self.store.get, others), strict=True))
                if None in texts.values():
                    self.is_behind = True
                    raise Unavailable("this replica fell behind, and is reloading") from Trimmed()
            for number in numbers:
                state.apply(number, own.get(number) or decode(texts[number] or b""))
