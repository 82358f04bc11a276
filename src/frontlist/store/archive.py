"""The Parquet parts of a store, and the maintenance of all its files."""

import io
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path

import polars as pl

from frontlist.data.writing import replacing
from frontlist.errors import InputError
from frontlist.store.base import ANYONE, Store
from frontlist.store.blobs import BlobStore, Folder, MissingFile, age_of, new_name
from frontlist.store.manifest import Manifest, Part
from frontlist.store.tables import Tables

UNPUBLISHED_FOR = 6 * 3600.0  # A younger file may be waiting for its place in the manifest.


class Archive:
    """Parts go into `folder` if there is one, and otherwise among the store's own files."""

    def __init__(self, store: Store, folder: str | None) -> None:
        self._store, self._folder = store, folder
        self._owner = Path(folder, "site") if folder else None
        """It says which store the folder belongs to."""
        self._shelves: list[BlobStore] = [Folder(Path(folder))] if folder else []
        self._shelves.append(store.files)

    def write(self, tables: Tables) -> Part:
        files = {}
        for name, frame in tables._asdict().items():
            if len(frame):
                frame.write_parquet(buffer := io.BytesIO())
                files[name] = new_name(name, "parquet")
                self._shelves[0].put(files[name], buffer.getvalue())
        complete = tables.events.filter(pl.col("token").is_null())["response"]
        responses = (complete.fill_null(1) > 0).sum() + len(tables.outcomes)
        return Part(files, len(tables.events), int(responses))

    def read(self, part: Part, names: Collection[str] = Tables._fields) -> Tables:
        wanted = {name: file for name, file in part.files.items() if name in names}
        return Tables.of(**{name: pl.read_parquet(self._get(wanted[name])) for name in wanted})

    def publish(
        self, change: Callable[[Manifest], object], now: float, fence: int = ANYONE
    ) -> Manifest:
        """Change the manifest, and delete the files that it no longer names."""
        before: set[str] = set()

        def noting(manifest: Manifest) -> None:
            before.clear()
            before.update(manifest.files())
            change(manifest)

        manifest = self._store.update(noting, now, fence)
        for name in before - manifest.files():
            for blobs in self._shelves:
                blobs.delete(name)
        return manifest

    def require_own(self) -> None:
        """A sweep would delete another site's parts, and parts left behind would be lost."""
        owner = self._owner.read_text() if self._owner and self._owner.exists() else None
        manifest = self._store.manifest() if self._store.load_manifest() else None
        if owner is not None and (manifest is None or owner != repr(manifest.created)):
            raise InputError(f"{self._folder} is another site's archive. Give each its own folder")
        if manifest is not None and manifest.settings:
            before = manifest.settings[-1].settings.get("archive")
            held = {name for blobs in self._shelves for name in blobs.names()}
            named = {name for part in manifest.parts for name in part.files.values()}
            if before != self._folder and not named <= held:
                raise InputError(
                    f"the history is in the archive {before}. Keep that setting, "
                    "or move the files to the new archive first"
                )

    def claim(self, manifest: Manifest) -> None:
        if self._owner and not self._owner.exists():
            self._owner.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with replacing(self._owner) as scratch:
                scratch.write_text(repr(manifest.created))

    def sweep(self, older_than: float = UNPUBLISHED_FOR) -> None:
        """Delete the files of jobs that were killed before they could publish."""
        for blobs in self._shelves:
            old = {name for name in blobs.names() if age_of(name) > older_than}
            for name in old - self._store.manifest().files():
                blobs.delete(name)
            if isinstance(blobs, Folder):
                blobs.drop_unfinished()

    def _get(self, name: str) -> bytes:
        for blobs in self._shelves[:0:-1]:
            with suppress(MissingFile):
                return blobs.get(name)
        return self._shelves[0].get(name)
