"""Taking deleted users out of everything that is stored."""

from collections.abc import Callable, Mapping
from itertools import islice

import polars as pl
from msgspec.structs import replace

from frontlist.service.model_registry import load_version, store_model
from frontlist.store import records
from frontlist.store.archive import Archive
from frontlist.store.base import Store
from frontlist.store.manifest import Manifest, Part
from frontlist.store.tables import Tables

RECORDS_AT_ONCE = 500


class Erasure:
    """Every step can be repeated, since the records that name the users are the last to go."""

    def __init__(self, store: Store, archive: Archive, deleted: Mapping[str, int]) -> None:
        """`deleted` gives, for each user, the record before which their data must go."""
        self._store, self._archive, self._deleted = store, archive, deleted
        self._decisions: set[int] = set()

    def of_files(self, manifest: Manifest) -> Callable[[Manifest], None]:
        """Write archives and models anew. Returns the change that puts them in place."""
        parts = {repr(part): self._part(part) for part in manifest.parts}
        files = {}
        for version in (each for line in manifest.models.values() for each in line.versions):
            model = load_version(self._store, version)
            if version.file and not self._deleted.keys().isdisjoint(model.fitted.vocabulary.users):
                files[version.file] = store_model(self._store, model.without_users(self._deleted))[
                    1
                ]

        def change(latest: Manifest) -> None:
            latest.parts = [parts.get(repr(part), part) for part in latest.parts]
            for version in (each for line in latest.models.values() for each in line.versions):
                version.file = version.file and files.get(version.file, version.file)

        return change

    def of_log(self, through: int) -> None:
        """All but the records that deleted the users."""
        read = self._store.read(self._store.bounds()[0], through)
        changed = ((n, kept) for n, record in read if (kept := self._kept(n, record)) != record)
        while some := list(islice(changed, RECORDS_AT_ONCE)):
            self._store.rewrite({number: records.encode(record) for number, record in some})

    def _part(self, part: Part) -> Part:
        tables = self._archive.read(part)

        def is_gone(column: str) -> pl.Expr:
            until = pl.col(column).replace_strict(self._deleted, default=-1, return_dtype=pl.Int64)
            return pl.col("number") < until.fill_null(-1)

        self._decisions.update(tables.events.filter(is_gone("user"))["number"])
        kept = Tables(
            tables.events.filter(~is_gone("user")),
            tables.outcomes.filter(~pl.col("decision").is_in(list(self._decisions))),
            tables.changes.filter(~((pl.col("side") == "user") & is_gone("id"))),
            tables.pools,
        )
        if list(map(len, kept)) == list(map(len, tables)):
            return part
        written = self._archive.write(kept)
        return replace(part, files=written.files, events=written.events)

    def _kept(self, number: int, record: records.Record) -> records.Record:
        def stays(user: str | None) -> bool:
            return user is None or self._deleted.get(user, -1) < number

        match record:
            case records.Decided() if not stays(record.shown.visit.user):
                self._decisions.add(number)
                return records.Blank(record.time)
            case records.Reported():
                outcomes = [o for o in record.outcomes if o.decision not in self._decisions]
                responses = [each for each in record.responses if stays(each.visit.user)]
                return replace(record, outcomes=outcomes, responses=responses)
            case records.Put(side="user"):
                return replace(record, rows=[row for row in record.rows if stays(row["user"])])
            case records.Linked():
                return replace(record, logins={a: b for a, b in record.logins.items() if stays(a)})
        return record
