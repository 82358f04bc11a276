"""Saving the live state of any learner as arrays and plain data, and loading it again.

A snapshot can name no function to call: loading makes empty instances of frontlist's own state
classes, and fills their attributes. What belongs to a model is saved as a reference to it.
"""

import hashlib
import io
import sys
import threading
import zipfile
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from importlib import import_module
from importlib.metadata import version
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import polars as pl

PACKAGES = (
    "data",
    "explore",
    "features",
    "feedback",
    "models",
    "objectives",
    "online",
    "recommender",
    "sampler",
)
_HOMES = (*(f"frontlist.{name}." for name in PACKAGES), "scipy.sparse.")
_SEQUENCES = {kind.__name__: kind for kind in (list, tuple, set, frozenset, deque)}
_SCALARS = {type(None), bool, int, float, str, bytes}
_LOCK = type(threading.RLock())
PIECE = 1000  # entries decoded at once, between which a loader lets the server run


class SnapshotError(Exception):
    """The state cannot be saved, or the snapshot cannot be used."""


@cache
def code_version() -> str:
    """A snapshot mirrors private attributes, so only the code that wrote it may read it."""
    digest = hashlib.sha256(version("numpy").encode() + version("scipy").encode())
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


def dump(state: Any, models: Sequence[Any]) -> bytes:
    """`models` are left out, and must be given again to `restore`."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        tree = _Writer(archive, models).write(state)
        archive.writestr("tree", msgspec.msgpack.encode(tree))
    return buffer.getvalue()


def restore(content: bytes, models: Sequence[Any], pause: Callable[[], None] = lambda: None) -> Any:
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            tree = msgspec.msgpack.decode(archive.read("tree"))
            return _Reader(archive, models, pause).read(tree)
    except Exception as error:  # Damage shows in many ways, and all mean: rebuild it.
        raise SnapshotError(f"the snapshot is damaged: {error!r}") from error


def _parts(value: Any) -> Iterator[Any]:
    """A model, and everything in it that a learner might hold on to, in a fixed order."""
    if type(value) in _SCALARS:
        return
    yield value
    if isinstance(value, msgspec.Struct):
        children: Any = msgspec.structs.astuple(value)
    elif isinstance(value, list | tuple):
        children = () if type(value) is list and value and type(value[0]) is str else value
    elif isinstance(value, dict):
        children = value.values()
    else:
        children = [value.fitted] if hasattr(value, "fitted_type") else ()
    for child in children:
        yield from _parts(child)


def _is_plain(value: Any) -> bool:
    if type(value) is dict:
        return all(type(key) in (str, int) for key in value) and all(map(_is_plain, value.values()))
    if type(value) is int:
        return -(2**63) <= value < 2**64
    return all(map(_is_plain, value)) if type(value) is list else type(value) in _SCALARS


def _pieces(value: Any) -> Iterator[Any]:
    entries = iter(value.items() if type(value) is dict else value)
    while piece := type(value)(islice(entries, PIECE)):
        yield piece


def _class_name(kind: type) -> str:
    if not kind.__module__.startswith(_HOMES):
        raise SnapshotError(f"a snapshot cannot hold a {kind.__module__}.{kind.__qualname__}")
    return f"{kind.__module__}:{kind.__qualname__}"


def _class_named(name: str) -> Any:
    module, _, attribute = name.partition(":")
    home = import_module(module) if module.startswith(_HOMES[:-1]) else sys.modules[module]
    kind = vars(home)[attribute]
    if not isinstance(kind, type) or _class_name(kind) != name:
        raise SnapshotError(f"{name} is not a class of state")
    return kind


class _Writer:
    """Each value becomes itself, if it is a scalar, or else `[tag, number, ...]`."""

    def __init__(self, archive: zipfile.ZipFile, models: Sequence[Any]) -> None:
        self._archive = archive
        # Holding each value keeps its id from being given to another.
        self._held = list(_parts(list(models)))
        self._numbers = {id(value): number for number, value in enumerate(self._held)}

    def write(self, value: Any) -> Any:
        if type(value) in _SCALARS and _is_plain(value):
            return value
        if id(value) in self._numbers:
            return ["known", self._numbers[id(value)]]
        number = self._numbers[id(value)] = len(self._held)
        self._held.append(value)
        tag, *rest = self._describe(value)
        return [tag, number, *rest]

    def _describe(self, value: Any) -> list[Any]:
        kind = type(value)
        if isinstance(value, np.ndarray | np.generic):
            np.save(buffer := io.BytesIO(), value, allow_pickle=False)
            return ["array" if kind is np.ndarray else "scalar", self._member(buffer.getvalue())]
        if kind in (list, dict) and _is_plain(value):
            pieces = map(msgspec.msgpack.encode, _pieces(value))
            return ["plain", kind is dict, list(map(self._member, pieces))]
        if kind is dict and getattr(first := next(iter(value.values())), "is_plain", False):
            pieces = map(msgspec.json.encode, _pieces(value))
            return ["structs", _class_name(type(first)), list(map(self._member, pieces))]
        if kind is dict:
            return ["dict", [[self.write(key), self.write(each)] for key, each in value.items()]]
        if kind in _SEQUENCES.values():
            limit = value.maxlen if kind is deque else None
            return ["sequence", kind.__name__, list(map(self.write, value)), limit]
        if kind is int:
            return ["integer", str(value)]
        if kind is _LOCK:
            return ["lock"]
        if kind is np.random.Generator:
            return ["generator", self.write(value.bit_generator.state)]
        if kind is pl.DataFrame:
            return ["frame", self._member(value.write_ipc(None).getvalue())]
        name = _class_name(kind)
        if isinstance(value, tuple):
            return ["tuple", name, list(map(self.write, value))]
        if isinstance(value, msgspec.Struct):
            fields = msgspec.structs.asdict(value)
            return ["struct", name, {field: self.write(each) for field, each in fields.items()}]
        if not hasattr(value, "__dict__"):
            raise SnapshotError(f"a snapshot cannot hold a {name}, which has no attributes")
        attributes = value.__getstate__() or {}
        return ["object", name, {field: self.write(each) for field, each in attributes.items()}]

    def _member(self, content: bytes) -> str:
        name = str(len(self._archive.filelist))
        self._archive.writestr(name, content)
        return name


class _Reader:
    def __init__(
        self, archive: zipfile.ZipFile, models: Sequence[Any], pause: Callable[[], None]
    ) -> None:
        self._archive, self._pause = archive, pause
        self._known = dict(enumerate(_parts(list(models))))

    def read(self, node: Any) -> Any:
        if type(node) is not list:
            return node
        tag, number, *rest = node
        if tag == "object":
            # It is known before it is filled, since its parts may refer back to it.
            value = self._known[number] = object.__new__(_class_named(rest[0]))
            fill = getattr(value, "__setstate__", vars(value).update)
            fill({field: self.read(each) for field, each in rest[1].items()})
        elif tag != "known":
            self._known[number] = self._build(tag, rest)
        return self._known[number]

    def _build(self, tag: str, rest: list[Any]) -> Any:
        match tag, rest:
            case (("array" | "scalar"), [name]):
                self._pause()
                with self._archive.open(name) as member:  # Reading to its end checks its checksum.
                    array = np.lib.format.read_array(member, allow_pickle=False)
                    member.read()
                return array if tag == "array" else array[()]
            case "plain", [is_dict, names]:
                return self._joined({} if is_dict else [], names, msgspec.msgpack.decode)
            case "structs", [kind, names]:
                decoder = msgspec.json.Decoder(dict[int, _class_named(kind)])  # type: ignore[misc]
                return self._joined({}, names, decoder.decode)
            case "dict", [pairs]:
                return {self.read(key): self.read(each) for key, each in pairs}
            case "sequence", [kind, members, limit]:
                values = map(self.read, members)
                return deque(values, limit) if kind == "deque" else _SEQUENCES[kind](values)
            case "integer", [digits]:
                return int(digits)
            case "lock", []:
                return threading.RLock()
            case "generator", [state]:
                generator = np.random.default_rng()
                generator.bit_generator.state = self.read(state)
                return generator
            case "frame", [name]:
                return pl.read_ipc(self._member(name))
            case "tuple", [kind, members]:
                return tuple.__new__(_class_named(kind), map(self.read, members))
            case "struct", [kind, fields] if issubclass(_class_named(kind), msgspec.Struct):
                return _class_named(kind)(**{key: self.read(each) for key, each in fields.items()})
        raise SnapshotError(f"{tag!r} is no kind of value")

    def _joined(self, whole: Any, names: list[str], decode: Callable[[bytes], Any]) -> Any:
        add = whole.update if type(whole) is dict else whole.extend
        for name in names:
            add(decode(self._member(name)))
        return whole

    def _member(self, name: str) -> bytes:
        self._pause()
        return self._archive.read(name)
