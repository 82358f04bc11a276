"""Which settings and model versions a store serves, and how a start changes them."""

import copy
import hashlib
import io
import logging
import re
import tempfile
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import polars as pl

from frontlist.data.files import reading
from frontlist.data.table import Table
from frontlist.errors import InputError
from frontlist.feedback.tables import takes_clicks
from frontlist.models.base import Model
from frontlist.models.popular import Popular
from frontlist.models.registry import load
from frontlist.models.vocabulary import ROW
from frontlist.recommender.shared import SharedRecommender
from frontlist.service.rows import documents, lifetime_members, members_of
from frontlist.service.settings import DEFAULT, POPULAR, Settings
from frontlist.store.archive import Archive
from frontlist.store.base import Store
from frontlist.store.blobs import DamagedFile, new_name
from frontlist.store.manifest import Lineage, Manifest, Part, SettingsChange, Version
from frontlist.store.tables import Tables

log = logging.getLogger("frontlist")
CHANGES_KEPT = 100


class DamagedModel(DamagedFile):
    def __init__(self, message: str, file: str) -> None:
        super().__init__(message)
        self.file = file


def settings_of(manifest: Manifest) -> Settings:
    return _parsed(manifest.settings[-1].settings if manifest.settings else {})


def _parsed(document: dict[str, Any]) -> Settings:
    """A replica passes over settings that only a later release knows, until it is upgraded."""
    document = copy.deepcopy(document)
    while True:
        try:
            return msgspec.convert(document, Settings)
        except msgspec.ValidationError as error:
            unknown = re.match(r".* unknown field `(.*?)`(?: - at `\$\.(\w+))?", str(error))
            if not (unknown and _drop(document.get(unknown[2], document), unknown[1])):
                raise


def _drop(value: Any, name: str) -> bool:
    if isinstance(value, dict) and name in value:
        del value[name]
        return True
    members = value.values() if isinstance(value, dict) else value
    return isinstance(value, dict | list) and any(_drop(each, name) for each in members)


def _document(settings: Settings) -> dict[str, Any]:
    """Without what is at its default, which an earlier release might not know."""
    own, usual = (msgspec.json.decode(msgspec.json.encode(each)) for each in (settings, Settings()))
    return {name: value for name, value in own.items() if value != usual[name]}


def stored_settings(store: Store) -> Settings:
    return settings_of(store.manifest()) if store.load_manifest() else Settings()


def plan_of(manifest: Manifest, settings: Settings) -> dict[str, str]:
    """For each model, all that its online state depends on besides the log."""
    imports = sum(part.imported for part in manifest.parts)
    shared = imports, settings.outcome
    plan = {}
    for name, model in settings.served.items():
        policies = (each.chosen_policy for each in settings.buckets if each.model == name)
        planned = [each for each in policies if each and each.rescores]
        version = manifest.models[name].version
        own = version.name, version.file, model.learns_from, planned, settings.tracked_by(name)
        plan[name] = repr((*own, *shared))
    return plan


def load_version(store: Store, version: Version) -> Model[Any]:
    if version.file is None:
        return Popular()
    content = store.files.get(version.file)
    try:
        return load(io.BytesIO(content))  # type: ignore[arg-type]
    except InputError as error:
        place = store.files.place_of(version.file)
        if "Upgrade frontlist" in str(error):
            raise InputError(f"{place} is from a later release. Upgrade frontlist") from error
        raise DamagedModel(
            f"{place}, the model {version.name}, is damaged", version.file
        ) from error


def mend(store: Store, error: DamagedModel, files: dict[str, Path], now: float) -> None:
    """Give up a damaged version for the one before it, or for the file that it came from."""

    def change(manifest: Manifest) -> None:
        for name, line in list(manifest.models.items()):
            if len(kept := [v for v in line.versions if v.file != error.file]) == len(
                line.versions
            ):
                continue
            if not kept and name not in files:
                raise InputError(f"{error}. Start with a good copy of the model's file") from error
            if not kept:
                del manifest.models[name]  # Its file is then taken as new.
                continue
            line.versions = kept
            if line.active not in [each.name for each in line.versions]:
                line.active = line.versions[-1].name

    log.error("giving up a damaged version", extra={"cause": str(error)})
    store.update(change, now)


def store_model(store: Store, model: Model[Any]) -> tuple[str, str]:
    """Store a model. Returns the name of its version, and of its file."""
    with tempfile.TemporaryDirectory() as folder:
        model.save(path := Path(folder, "model"))
        content = path.read_bytes()
    store.files.put(file := new_name("model", "model"), content)
    return _version_name(model, content), file


def install(
    store: Store, settings: Settings, files: dict[str, Path], now: float, defers: bool = False
) -> None:
    """Make these the settings of every replica, and start each model from its file, if it is new.

    The same file as last time changes nothing, so a restart keeps what was retrained since. One
    that `defers` does not bring back settings or files that were replaced: it may have an old copy.
    """
    if DEFAULT in files and DEFAULT not in settings.served:
        raise InputError(
            f"no bucket uses the model {DEFAULT!r}, so {files[DEFAULT]} would not serve"
        )
    if defers and store.load_manifest():
        settings, files = _without_replaced(store.manifest(), settings, files)
    known = store.manifest().models if store.load_manifest() else {}
    new = (
        name for name in settings.served if name in files and _is_new(files[name], known.get(name))
    )
    loaded = {name: load(files[name]) for name in new}
    if loaded or not known or settings != stored_settings(store):
        _require_fitting(store, settings, known, loaded)
    archive, head = Archive(store, settings.archive), store.bounds()[1]
    archive.require_own()
    versions: dict[str, Version] = {}
    parts = []
    for name, model in loaded.items():
        content = files[name].read_bytes()
        store.files.put(file := new_name("model", "model"), content)
        # It may have been fitted on an export of this log, but on nothing after it was saved.
        cutoff = min(files[name].stat().st_mtime, now) if head else None
        label, events = _version_name(model, content), model.fitted.vocabulary.events
        versions[name] = Version(label, now, file, events, cutoff, head, head)
        parts.append(_listing(archive, model, now))

    def change(manifest: Manifest) -> None:
        if not manifest.settings or _document(settings_of(manifest)) != _document(settings):
            manifest.settings.append(SettingsChange(now, _document(settings)))
            del manifest.settings[:-CHANGES_KEPT]
        for name in settings.served:
            version = versions.get(name) or Version(POPULAR, now)
            if (line := manifest.models.get(name)) is None:
                manifest.models[name] = Lineage(version.name, [version], version.name)
            elif name in versions:
                line.versions = [*(v for v in line.versions if v.name != version.name), version]
                line.earlier_sources = [*line.earlier_sources, line.source][-CHANGES_KEPT:]
                line.source = line.active = version.name
        manifest.parts += parts

    archive.claim(archive.publish(change, now))


def _without_replaced(
    manifest: Manifest, settings: Settings, files: dict[str, Path]
) -> tuple[Settings, dict[str, Path]]:
    *earlier, latest = [_document(_parsed(each.settings)) for each in manifest.settings] or [{}]
    if (document := _document(settings)) != latest and document in earlier:
        log.warning(
            "these settings were replaced, so the newer ones stay. A reload brings them back"
        )
        settings = settings_of(manifest)
    kept = {}
    for name, file in files.items():
        if (line := manifest.models.get(name)) and _is_new(file, line):
            digest = _digest(file.read_bytes())
            if any(source.endswith(digest) for source in line.earlier_sources):
                log.warning(
                    "this model was replaced, so the newer one stays", extra={"file": str(file)}
                )
                continue
        if name in settings.served:
            kept[name] = file
    return settings, kept


def _version_name(model: Model[Any], content: bytes) -> str:
    return f"{model.name}-{_digest(content)}"


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:10]


def _is_new(file: Path, line: Lineage | None) -> bool:
    with reading(file):
        return line is None or not line.source.endswith(_digest(file.read_bytes()))


def _require_fitting(
    store: Store, settings: Settings, known: dict[str, Lineage], loaded: dict[str, Model[Any]]
) -> None:
    """Settings that no replica could serve must not reach the store."""
    families = {}
    for name in settings.served:
        version = known[name].version if name in known else Version(POPULAR, 0)
        model = loaded.get(name) or load_version(store, version)
        recommender = SharedRecommender(model)
        families[takes_clicks(recommender.learner)] = name
        for bucket in settings.buckets:
            if bucket.model == name:
                recommender.follow(bucket.chosen_policy)
    if len(families) > 1:
        raise InputError(
            f"the model {families[True]!r} predicts clicks and {families[False]!r} ratings. "
            "All buckets must learn from the same responses"
        )


def _listing(archive: Archive, model: Model[Any], now: float) -> Part:
    """A model file's items join the catalogue, and keep their features when it is retrained."""
    vocabulary = model.fitted.vocabulary
    frame = pl.DataFrame({ROW: np.arange(len(vocabulary.items), dtype=np.int32)})
    frame = frame.join(vocabulary.item_frame(), ROW, "left", maintain_order="left").drop(ROW)
    members = members_of(Table(frame, "the items")) | lifetime_members(
        vocabulary.starts, vocabulary.ends
    )
    rows = documents(members, len(vocabulary.items)).fill_null("{}")
    changes = rows.to_frame("row").with_columns(
        id=pl.Series(vocabulary.items, dtype=pl.String),
        number=0,
        time=now,
        side=pl.lit("item"),
        change=pl.lit("listed"),
    )
    return msgspec.structs.replace(archive.write(Tables.of(changes=changes)), imported=True)
