"""The part of a chain that changes, as bytes, so that a fit can go on where it stopped.

A class lists its changing attributes in `changing`. It may also have a method `restored`, which
rebuilds what follows from them. All else is made again from the data.
"""

import io
from collections.abc import Sequence
from typing import Any, Generic, Protocol, Self, TypeVar

import msgspec
import numpy as np

Turn = TypeVar("Turn")
ARRAY, SCALAR = range(2)


class Checkpointer(Protocol):
    """Where a chain's states go."""

    def is_due(self) -> bool: ...

    def save(self, sweep: int, state: bytes) -> None: ...

    def load(self) -> tuple[int, bytes] | None: ...


class Rota(Generic[Turn]):
    """Like `itertools.cycle`, with a place that can be saved."""

    changing = ("_taken",)

    def __init__(self, turns: Sequence[Turn]) -> None:
        self.turns, self._taken = turns, 0

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Turn:
        if not self.turns:
            raise StopIteration
        self._taken += 1
        return self.turns[(self._taken - 1) % len(self.turns)]


def dump(owner: Any) -> bytes:
    return msgspec.msgpack.encode(_capture(owner), enc_hook=_encode)


def restore(owner: Any, state: bytes) -> None:
    _restore(owner, msgspec.msgpack.decode(state, ext_hook=_decode))


def _members(value: Any) -> list[Any]:
    """The objects in a container, unless it holds plain data."""
    members = list(value.values()) if isinstance(value, dict) else value
    is_container = isinstance(members, list | tuple) and members
    return members if is_container and hasattr(members[0], "changing") else []


def _capture(value: Any) -> Any:
    if isinstance(value, np.random.Generator):
        return value.bit_generator.state
    if hasattr(value, "changing"):
        return [_capture(getattr(value, name)) for name in value.changing]
    return list(map(_capture, _members(value))) or value


def _restore(value: Any, saved: Any) -> Any:
    if isinstance(value, np.random.Generator):
        value.bit_generator.state = saved
    elif hasattr(value, "changing"):
        for name, each in zip(value.changing, saved, strict=True):
            vars(value)[name] = _restore(getattr(value, name), each)
        getattr(value, "restored", lambda: None)()
    elif members := _members(value):
        for member, each in zip(members, saved, strict=True):
            _restore(member, each)
    elif hasattr(value, "_make"):
        return value._make(saved)
    elif isinstance(value, np.ndarray) and (value.shape, value.dtype) == (saved.shape, saved.dtype):
        value[...] = saved  # in place, as other arrays may be views of it
    else:
        return saved
    return value


def _encode(value: Any) -> msgspec.msgpack.Ext:
    np.save(buffer := io.BytesIO(), value, allow_pickle=False)
    return msgspec.msgpack.Ext(SCALAR if np.isscalar(value) else ARRAY, buffer.getbuffer())


def _decode(kind: int, content: memoryview) -> Any:
    array = np.load(io.BytesIO(content), allow_pickle=False)
    return array[()] if kind == SCALAR else array
