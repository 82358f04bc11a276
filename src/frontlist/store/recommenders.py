"""A saved `Recommender`: a model file with the learned state as one more member.

The state mirrors attributes, as a snapshot does. Unlike a snapshot it cannot be made again, so a
release that changes them raises `STATE_VERSION` and converts the older state here.
"""

import os
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec

from frontlist.data.writing import replacing
from frontlist.errors import InputError
from frontlist.models.registry import load
from frontlist.recommender.recommender import Recommender
from frontlist.store.snapshot import SnapshotError, dump, restore

STATE_VERSION = 1
HEADER, STATE = "frontlist-recommender.json", "recommender.state"


class _Header(msgspec.Struct):
    state_version: int


def save_recommender(recommender: Recommender, path: str | os.PathLike[str]) -> None:
    with recommender.lock, replacing(Path(path)) as scratch:
        try:
            state = dump(recommender, [recommender.model, recommender.clock])
        except SnapshotError as error:
            raise InputError(
                f"only frontlist's own models and policies are saved: {error}"
            ) from error
        recommender.model.save(scratch)
        with zipfile.ZipFile(scratch, "a") as archive:
            archive.writestr(HEADER, msgspec.json.encode(_Header(STATE_VERSION)))
            archive.writestr(STATE, state)


def load_recommender(path: str | os.PathLike[str], clock: Callable[[], float]) -> Any:
    model = load(path)
    try:
        with zipfile.ZipFile(path) as archive:
            if HEADER not in archive.namelist():
                return Recommender(model, clock=clock)
            if (
                msgspec.json.decode(archive.read(HEADER), type=_Header).state_version
                > STATE_VERSION
            ):
                raise InputError(f"{path} was saved by a later frontlist. Upgrade frontlist")
            return restore(archive.read(STATE), [model, clock])
    except (SnapshotError, zipfile.BadZipFile, msgspec.DecodeError) as error:
        raise InputError(f"{path} is damaged, though frontlist.load can read its model") from error
