"""Taking deleted users out of everything that is stored."""

import logging
import re
import secrets
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import msgspec
import polars as pl
from msgspec.structs import replace

from frontlist.data.dataset import CONTEXT_ROLES, Layout
from frontlist.data.table import plain
from frontlist.features.entries import Bag, Column, Unused
from frontlist.recommender.age import AGE, AGE_LABELS
from frontlist.service.model_registry import DamagedModel, load_version, store_model
from frontlist.store import records
from frontlist.store.archive import Archive, Edit
from frontlist.store.base import BYTES_IN_A_READ, Store
from frontlist.store.manifest import Manifest, Part, Version
from frontlist.store.tables import in_stretches, tabulate

log = logging.getLogger("frontlist")
RECORDS_AT_ONCE = 500
_SENT = ["context", "module", "features", "user_features", "row"]
_OWN = {plain(name) for name in (AGE, "module", *CONTEXT_ROLES, *AGE_LABELS)}


class Erasure:
    """Every step can be repeated, since the records that name the users are the last to go."""

    def __init__(
        self, store: Store, archive: Archive, deleted: Mapping[str, int], through: int
    ) -> None:
        """`deleted` gives, for each user, the record before which their data must go."""
        self._store, self._archive, self._deleted = store, archive, deleted
        self._through, self._decisions = through, set[int]()
        self._sent: set[str] = set()
        """The features that these users came with, as JSON."""
        self._rewrites: list[int] = []

    def of_files(self, manifest: Manifest) -> Callable[[Manifest], None]:
        """Write archives and models anew. Returns the change that puts them in place."""
        parts = {repr(part): self._part(part) for part in manifest.parts}
        self._survey_log()
        versions = [(line, each) for line in manifest.models.values() for each in line.versions]
        terms: set[str] = set()
        damaged, is_imported = set(), any(each.imported and each.events for each in manifest.parts)
        for line, version in versions:
            try:
                terms.update(_terms(load_version(self._store, version).fitted))
            except DamagedModel as error:
                if version.name == line.active:
                    raise
                log.error("dropping a damaged version", extra={"cause": str(error)})
                damaged.add(version.file)
        private = self._only_theirs(terms, list(parts.values()))
        files = {
            # A model file's other sources are unknown, unless they were imported.
            each.file: self._model(each, private if each.retrained or is_imported else set())
            for _, each in versions
            if each.file and each.file not in damaged
        }

        def change(latest: Manifest) -> None:
            latest.parts = [parts.get(repr(part), part) for part in latest.parts]
            for line in latest.models.values():
                line.versions = [
                    v for v in line.versions if v.file not in damaged or v.name == line.active
                ]
                for version in line.versions:
                    if version.file and (file := files.get(version.file)):
                        version.file, version.rewritten = file, True

        return change

    def of_log(self) -> None:
        """All but the records that deleted the users."""
        for first in range(0, len(self._rewrites), RECORDS_AT_ONCE):
            changed = {}
            for number in self._rewrites[first : first + RECORDS_AT_ONCE]:
                [(_, record)] = self._store.read(number - 1, number)
                changed[number] = records.encode(self._kept(number, record))
                if sum(map(len, changed.values())) > BYTES_IN_A_READ:
                    self._store.rewrite(changed)
                    changed = {}
            self._store.rewrite(changed)

    def _model(self, version: Version, private: set[str]) -> str | None:
        model = load_version(self._store, version)
        private = private & set(_terms(model.fitted))
        if not private and self._deleted.keys().isdisjoint(model.fitted.vocabulary.users):
            return None
        model = model.without_users(self._deleted)
        names = {term: f"(erased {secrets.token_hex(4)})" for term in private}
        model.fitted = _renamed(model.fitted, lambda term: names.get(term, term), names)
        return store_model(self._store, model)[1]

    def _survey_log(self) -> None:
        for number, record in self._store.read(self._store.bounds()[0], self._through):
            if (kept := self._kept(number, record)) is not record and kept != record:
                self._rewrites.append(number)
        for first in range(0, len(self._rewrites), RECORDS_AT_ONCE):
            numbers = self._rewrites[first : first + RECORDS_AT_ONCE]
            tables = tabulate(each for n in numbers for each in self._store.texts(n - 1, n))
            self._note(tables.events)
            self._note(tables.changes)

    def _is_gone(self, rows: pl.DataFrame) -> pl.Expr:
        user = pl.col("user") if "user" in rows else pl.when(pl.col("side") == "user").then("id")
        until = user.replace_strict(self._deleted, default=-1, return_dtype=pl.Int64)
        return pl.col("number") < until.fill_null(-1)

    def _note(self, rows: pl.DataFrame) -> bool:
        """Whether any of these events or changes must go."""
        gone = rows.filter(self._is_gone(rows))
        self._sent.update(_sent_in(gone))
        if "token" in gone:
            self._decisions.update(gone.drop_nulls("token")["number"])
        return bool(len(gone))

    def _part(self, part: Part) -> Part:
        edits: dict[str, Edit] = {}
        for name in "events", "changes":
            if sum(map(self._note, self._archive.pieces(part, name))):
                edits[name] = lambda rows: rows.filter(~self._is_gone(rows))
        is_theirs = pl.col("decision").is_in(
            pl.Series(list(self._decisions), dtype=pl.Int64).implode()
        )
        outcomes = self._archive.pieces(part, "outcomes") if self._decisions else ()
        if any(len(rows.filter(is_theirs)) for rows in outcomes):
            edits["outcomes"] = lambda rows: rows.filter(~is_theirs)
        return self._archive.edited(part, edits) if edits else part

    def _only_theirs(self, terms: set[str], parts: list[Part]) -> set[str]:
        """The terms that these users sent, and that are in nothing else that is stored."""
        spellings = {term: _spelling(term) for term in terms}
        left = _found(set(spellings.values()) - {""}, pl.Series(list(self._sent), dtype=pl.String))

        def others() -> Iterator[pl.DataFrame]:
            for part in reversed(parts):
                for name in "changes", "events":
                    yield from self._archive.pieces(part, name)
            for texts in in_stretches(self._store.texts(self._store.bounds()[0], self._through)):
                tables = tabulate(texts)
                yield from (tables.changes, tables.events)

        for rows in others() if left else ():
            if not (left := left - _found(left, _sent_in(rows.filter(~self._is_gone(rows))))):
                break
        return {term for term, spelling in spellings.items() if spelling in left}

    def _kept(self, number: int, record: records.Record) -> records.Record:
        def stays(user: str | None) -> bool:
            return user is None or self._deleted.get(user, -1) < number

        if type(record) is records.Decided:
            if stays(record.shown.visit.user):
                return record
            self._decisions.add(number)
            return records.Blank(record.time)
        match record:
            case records.Reported():
                outcomes = [o for o in record.outcomes if o.decision not in self._decisions]
                responses = [each for each in record.responses if stays(each.visit.user)]
                return replace(record, outcomes=outcomes, responses=responses)
            case records.Put(side="user"):
                return replace(record, rows=[row for row in record.rows if stays(row["user"])])
            case records.Linked():
                return replace(record, logins={a: b for a, b in record.logins.items() if stays(a)})
        return record


def _sent_in(rows: pl.DataFrame) -> pl.Series:
    columns = (rows[name].drop_nulls().unique() for name in _SENT if name in rows)
    return pl.concat(columns).str.normalize("NFC").str.to_lowercase()


def _spelling(term: str) -> str:
    """As JSON would hold it; and of a hierarchy's node, the last step."""
    return msgspec.json.encode(re.split("[>/]", term)[-1].lower()).decode()[1:-1]


def _found(spellings: set[str], texts: pl.Series) -> set[str]:
    if not (spellings and len(texts)):
        return set()
    patterns = pl.lit(pl.Series(list(spellings))).implode()
    matches = pl.select(
        pl.lit(texts).str.extract_many(patterns, overlapping=True).explode().unique()
    )
    return set(matches.to_series().drop_nulls())


def _terms(fitted: Any) -> list[str]:
    """The words, levels and feature names that a model holds."""
    found: list[str] = []
    _renamed(fitted, lambda term: found.append(term) or term, {})  # type: ignore[func-returns-value]
    return [term for term in found if plain(term) not in _OWN]


def _renamed(value: Any, rename: Callable[[str], str], keys: Mapping[str, str]) -> Any:
    """`keys` renames those of mappings, in which a fit reports on its features."""
    if type(value) is dict:
        return {keys.get(key, key): _renamed(each, rename, keys) for key, each in value.items()}
    if isinstance(value, Layout):
        named = ("features", "user_features")
        return replace(value, **{key: list(map(rename, getattr(value, key))) for key in named})
    if isinstance(value, msgspec.Struct):
        fields = {
            key: _renamed(each, rename, keys) for key, each in msgspec.structs.asdict(value).items()
        }
        if isinstance(value, Column | Unused):
            fields["name"] = rename(value.name)
        if isinstance(value, Bag):
            fields["levels"] = list(map(rename, value.levels))
        return replace(value, **fields)
    if type(value) is list and value and isinstance(value[0], msgspec.Struct):
        return [_renamed(each, rename, keys) for each in value]
    return value
