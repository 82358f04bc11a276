"""The actor through which workers reach each other and the driver."""

import asyncio
import pickle
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Any

import ray

from frontlist.numerics.team import Team, Value

INLINE_BYTES = (
    50_000  # Larger parcels go from worker to worker, and the rendezvous passes on references.
)


@dataclass(frozen=True)
class Chunk:
    """Part of a file for the driver. An empty one ends the file."""

    rank: int
    sweep: int
    content: bytes


class Rendezvous:
    def __init__(self, size: int) -> None:
        self._size = size
        self._values: dict[int, Any] = {}
        self._round: asyncio.Future[Any] | None = None
        self._letters: asyncio.Queue[Any] = asyncio.Queue(maxsize=2)

    async def exchange(self, rank: int, parcels: list[Any]) -> list[Any]:
        return [each[rank] for each in await self._meet(rank, parcels, list)]

    async def sum(self, rank: int, value: bytes) -> bytes:
        def total(values: list[bytes]) -> bytes:
            return _dumps(reduce(add, map(pickle.loads, values)))

        return await self._meet(rank, value, total)

    async def post(self, message: Any) -> None:
        """Waits while the driver is behind, which bounds the memory of both."""
        await self._letters.put(message)

    async def take(self) -> Any:
        return await self._letters.get()

    async def _meet(self, rank: int, value: Any, combine: Any) -> Any:
        """Values are combined in the order of rank, so that a seed gives one result."""
        if self._round is None:
            self._round = asyncio.get_running_loop().create_future()
        current, self._values[rank] = self._round, value
        if len(self._values) == self._size:
            self._round = None
            current.set_result(combine([self._values.pop(each) for each in range(self._size)]))
        return await current


class RayTeam(Team):
    """Values travel pickled, as Ray's own arrays would be read-only."""

    def __init__(self, rendezvous: Any, rank: int, size: int) -> None:
        self._rendezvous, self.rank, self.size = rendezvous, rank, size
        self.bytes_sent = self.rounds = 0

    def exchange(self, parcels: Sequence[Value]) -> list[Value]:
        packed: dict[int, Any] = {}
        for member, parcel in enumerate(parcels):
            if member != self.rank and id(parcel) not in packed:
                content = self._counted(parcel)
                packed[id(parcel)] = ray.put(content) if len(content) > INLINE_BYTES else content
        sent = [packed.get(id(parcel)) for parcel in parcels]
        return [
            parcels[member]
            if member == self.rank
            else pickle.loads(each if isinstance(each, bytes) else ray.get(each))
            for member, each in enumerate(self._ask(self._rendezvous.exchange, sent))
        ]

    def sum(self, value: Value) -> Value:
        return pickle.loads(self._ask(self._rendezvous.sum, self._counted(value)))

    def _ask(self, method: Any, value: Any) -> Any:
        self.rounds += 1
        return ray.get(method.remote(self.rank, value))

    def _counted(self, value: Any) -> bytes:
        content = _dumps(value)
        self.bytes_sent += len(content)
        return content


def _dumps(value: Any) -> bytes:
    return pickle.dumps(value, protocol=5)
