"""A whole store as one zip file, which either kind of store can be made from."""

import io
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from frontlist.data.writing import replacing
from frontlist.errors import InputError
from frontlist.store.archive import Archive
from frontlist.store.base import BYTES_IN_A_READ, Entry, Store, Trimmed, parse_manifest
from frontlist.store.blobs import MissingFile, sync_folder
from frontlist.store.manifest import Manifest
from frontlist.store.records import decode

CONTENTS, ATTEMPTS = "frontlist-backup.json", 50


class _Contents(msgspec.Struct):
    manifest: msgspec.Raw
    log: str
    """The member that holds the records after the archived ones, one to a line."""


def back_up(store: Store, output: Path) -> dict[str, int]:
    """It holds everything that was acknowledged before it began. The service can go on."""
    if not store.is_shared and output.resolve().is_relative_to(Path(store.location).resolve()):
        raise InputError(f"{output} is inside the data directory. Write somewhere else")
    with replacing(output) as scratch:
        scratch.touch(mode=0o600)
        with zipfile.ZipFile(scratch, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as backup:
            copies = (_copy(store, backup, f"log-{attempt}.jsonl") for attempt in range(ATTEMPTS))
            if (counts := next(filter(None, copies), None)) is None:
                raise InputError("the store kept changing faster than it could be copied")
    sync_folder(output.absolute().parent)
    return counts | {"bytes": output.stat().st_size}


def _copy(store: Store, backup: zipfile.ZipFile, log: str) -> dict[str, int] | None:
    """`None` if the leader replaced what was being read. Files never change, so copies stay."""
    manifest = store.manifest()
    folder = manifest.settings[-1].settings.get("archive") if manifest.settings else None
    archive, head = Archive(store, folder), store.bounds()[1]
    try:
        # The snapshot is the soonest to be replaced, so it goes first.
        for name in sorted(manifest.files().difference(backup.namelist()), reverse=True):
            backup.writestr(name, archive.content_of(name), zipfile.ZIP_STORED)
        with backup.open(log, "w", force_zip64=True) as member:
            for some in _batches(text for _, text in store.texts(manifest.archived, head)):
                member.write(b"\n".join(some) + b"\n")
    except (Trimmed, MissingFile):
        if store.manifest() == manifest:
            raise
        return None
    if store.manifest().erased != manifest.erased:
        return None  # The log may no longer say whom these files must lose.
    document = msgspec.Raw(msgspec.json.encode(manifest))
    backup.writestr(CONTENTS, msgspec.json.encode(_Contents(document, log)))
    return {"records": head - manifest.archived, "files": len(manifest.files())}


def restore(path: Path, store: Store) -> dict[str, int]:
    """Into an empty store, which cannot be served until all of it is there."""
    held = store.load_manifest()
    if not parse_manifest(held).is_restoring if held else store.bounds()[1]:
        raise InputError("the store is not empty. Restore into a new directory, server or prefix")
    if store.lead(1) is None:
        raise InputError("a service is using the store. Stop it first")
    try:
        with zipfile.ZipFile(path) as backup:
            return _fill(store, backup)
    except OSError as error:
        raise InputError(f"{path} cannot be restored: {error.strerror or error}") from error
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, msgspec.DecodeError) as error:
        raise InputError(f"{path} is not a frontlist backup, or is damaged") from error


def _fill(store: Store, backup: zipfile.ZipFile) -> dict[str, int]:
    contents = msgspec.json.decode(backup.read(CONTENTS), type=_Contents)
    manifest = parse_manifest(bytes(contents.manifest))
    store.update(lambda empty: setattr(empty, "is_restoring", True), 0)
    store.reset(manifest.archived)
    for name in store.files.names():
        store.files.delete(name)
    for name in manifest.files():
        store.files.put(name, backup.read(name))
    with backup.open(contents.log) as member:
        for some in _batches(line.rstrip(b"\n") for line in io.BufferedReader(member)):  # type: ignore[type-var]
            store.append([Entry(text, getattr(decode(text), "receipts", ())) for text in some])
    if manifest.settings:
        # The archives are now among the store's files. The folder may still be the original's.
        manifest.settings[-1].settings.pop("archive", None)

    def finish(empty: Manifest) -> None:
        for field, value in msgspec.structs.asdict(manifest).items():
            setattr(empty, field, value)

    store.update(finish, 0)
    return {"records": store.bounds()[1] - manifest.archived, "files": len(manifest.files())}


def _batches(texts: Iterable[bytes]) -> Iterator[list[bytes]]:
    batch, size = [], 0
    for text in texts:
        batch.append(text)
        if (size := size + len(text)) > BYTES_IN_A_READ:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
