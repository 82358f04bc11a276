"""The Parquet parts of a store, and the maintenance of all its files."""

import io
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import pairwise
from pathlib import Path

import polars as pl
from msgspec.structs import replace

from frontlist.data.writing import replacing
from frontlist.errors import InputError
from frontlist.store.base import ANYONE, Store
from frontlist.store.blobs import BlobStore, DamagedFile, Folder, MissingFile, age_of, new_name
from frontlist.store.manifest import Manifest, Part
from frontlist.store.tables import SCHEMAS, Tables

ROWS_AT_ONCE = 100_000
UNPUBLISHED_FOR = 6 * 3600.0  # A younger file may be waiting for its place in the manifest.
Edit = Callable[[pl.DataFrame], pl.DataFrame]


class Archive:
    """Parts go into `folder` if there is one, and otherwise among the store's own files."""

    def __init__(self, store: Store, folder: str | None) -> None:
        self._store, self._folder = store, folder
        self._owner = Path(folder, "site") if folder else None
        """It says which store the folder belongs to."""
        self._shelves: list[BlobStore] = [Folder(Path(folder))] if folder else []
        self._shelves.append(store.files)

    def write(self, tables: Tables) -> Part:
        return self.write_all([tables])

    def write_all(self, pieces: Iterable[Tables]) -> Part:
        """One part. Only one piece is ever held unpacked."""
        part, packed = Part({}, 0, 0), dict[str, list[bytes]]()
        for tables in pieces:
            for name, frame in tables._asdict().items():
                if len(frame):
                    packed.setdefault(name, []).append(_packed(frame.lazy()))
            complete = tables.events.filter(pl.col("token").is_null())["response"]
            part.responses += int((complete.fill_null(1) > 0).sum()) + len(tables.outcomes)
            part.events += len(tables.events)
            times = pl.concat([tables.events["time"], tables.changes["time"]]).to_numpy()
            part.until = float(times.max(initial=part.until or 0)) or None
        for name, contents in packed.items():
            whole = contents[0] if len(contents) == 1 else _packed(pl.scan_parquet(contents))
            part.files[name] = new_name(name, "parquet")
            self._shelves[0].put(part.files[name], whole)
        return part

    def read(self, part: Part, names: Collection[str] = Tables._fields) -> Tables:
        frames = {}
        for name in part.files.keys() & set(names):
            with self._naming(part.files[name]):
                frames[name] = self._scan(part, name).collect()
        return Tables.of(**frames)

    def pieces(self, part: Part, name: str, backwards: bool = False) -> Iterator[pl.DataFrame]:
        """One table, some rows at a time. A decision's rows stay together."""
        if name not in part.files:
            return
        with self._naming(part.files[name]):
            table = self._scan(part, name)
            count = table.select(pl.len()).collect().item()
            cuts = list(range(0, count, ROWS_AT_ONCE))
            if name == "events" and not part.imported and len(cuts) > 1:
                numbers = table.select("number").collect().to_series()
                cuts = sorted(set(numbers.search_sorted(numbers.gather(cuts), "left")))
            for first, end in list(pairwise([*cuts, count]))[:: -1 if backwards else 1]:
                yield getattr(Tables.of(**{name: table.slice(first, end - first).collect()}), name)

    def edited(self, part: Part, edits: Mapping[str, Edit]) -> Part:
        """A part with some tables written anew, a piece at a time."""
        written = self.write_all(
            Tables.of(**{name: edit(piece)})
            for name, edit in edits.items()
            for piece in self.pieces(part, name)
        )
        files = {name: file for name, file in part.files.items() if name not in edits}
        events = written.events if "events" in edits else part.events
        return replace(part, files=files | written.files, events=events)

    def publish(
        self, change: Callable[[Manifest], object], now: float, fence: int = ANYONE
    ) -> Manifest:
        """Change the manifest, and delete the files that it no longer names."""
        before: set[str] = set()

        def noting(manifest: Manifest) -> None:
            before.clear()
            before.update(manifest.files())
            change(manifest)
            if new := manifest.files() - before:
                held = {name for blobs in self._shelves for name in blobs.names()}
                if new - held.difference(manifest.swept):
                    raise InputError(
                        "an erasure cleared the files that were being added. Try again"
                    )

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

    def sweep(self, older_than: float = UNPUBLISHED_FOR, fence: int = ANYONE) -> None:
        """Delete the files of writers that were killed before they could publish.

        Only the leader calls this, and only it writes snapshots, so those need no waiting for.
        """
        names = {name for blobs in self._shelves for name in blobs.names()}
        old = {name for name in names if age_of(name) > older_than or name.startswith("snapshot")}

        def give_up(manifest: Manifest) -> None:
            manifest.swept = sorted(old - manifest.files())

        swept = (
            self._store.update(give_up, 0, fence).swept
            if old - self._store.manifest().files()
            else []
        )
        for blobs in self._shelves:
            for name in swept:
                blobs.delete(name)
            if isinstance(blobs, Folder):
                blobs.drop_unfinished(min(older_than, 600))

    def content_of(self, name: str) -> bytes:
        """Of any file that the manifest names."""
        for blobs in self._shelves[:0:-1]:
            with suppress(MissingFile):
                return blobs.get(name)
        return self._shelves[0].get(name)

    def _scan(self, part: Part, name: str) -> pl.LazyFrame:
        """Emptying a damaged file is how an operator gives it up."""
        content = self.content_of(part.files[name])
        return pl.scan_parquet(content) if content else pl.LazyFrame(schema=SCHEMAS[name])

    @contextmanager
    def _naming(self, file: str) -> Iterator[None]:
        try:
            yield
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
            blobs = next((each for each in self._shelves if file in each.names()), self._shelves[0])
            raise DamagedFile(
                f"{blobs.place_of(file)} is damaged. Copy it from a backup, or empty it to lose it"
            ) from error


def _packed(table: pl.LazyFrame) -> bytes:
    table.sink_parquet(buffer := io.BytesIO(), row_group_size=ROWS_AT_ONCE)
    return buffer.getvalue()
