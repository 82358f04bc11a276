"""Adding a log from before the service to its history."""

import hashlib

import msgspec
import numpy as np
import polars as pl

from frontlist.data.cells import as_text
from frontlist.data.dataset import Dataset
from frontlist.data.events import FACET
from frontlist.data.table import Table
from frontlist.errors import InputError
from frontlist.models.facets import facets_of
from frontlist.recommender.lessons import is_positive_only
from frontlist.service.lineup import install, load_version, settings_of, stored_settings
from frontlist.service.rows import entity_rows, feature_rows
from frontlist.store.archive import Archive
from frontlist.store.base import Store
from frontlist.store.manifest import Manifest
from frontlist.store.tables import Tables, as_json

_ROLES = ("response", "views", "weight", "position")


def import_log(store: Store, data: Dataset, now: float) -> dict[str, int]:
    """A running service takes it up by itself. Only an items table adds to the live pool."""
    events = data.events
    if events.is_positive_only and store.load_manifest():
        _require_taker(store, events.source.name)
    if not store.load_manifest():
        install(store, stored_settings(store), {}, now)
    manifest, described = store.manifest(), events.features
    times = events.numbers.get("time")
    if times is None:
        times = manifest.created - np.arange(len(events), 0, -1) / 1000
    elif times.max() > now + 86_400:
        raise InputError(f"{events.source.name} has times in the future. Check its time column")
    context = described.event.find("context")
    of_event = described.event.select(
        name for name in described.event.frame.columns if name != context
    )
    roles = _ROLES[1:] if events.is_positive_only else _ROLES
    facets = [] if events.is_positive_only else facets_of(data)
    outcomes = pl.DataFrame({each.name: events.numbers[FACET + each.name] for each in facets[1:]})
    frame = pl.DataFrame(
        {"user": events.users.texts(), "item": events.items.texts(), "time": times}
        | {role: events.numbers[role] for role in roles if role in events.numbers}
    ).with_columns(
        number=0,
        context=as_text(described.event, context) if context else None,
        features=_documents(of_event),
        user_features=_documents(described.user),
        facets=_documents(Table(outcomes, "the outcomes")),
    )
    changes = _changes(data, frame)
    digest = hashlib.sha256((frame.write_csv() + changes.write_csv()).encode()).hexdigest()
    archive = Archive(store, stored_settings(store).archive)

    def refuse_repeats(latest: Manifest) -> None:
        if any(each.digest == digest for each in latest.parts):
            raise InputError(f"{events.source.name} has been imported already")

    refuse_repeats(manifest)
    part = archive.write(Tables.of(events=frame, changes=changes))
    part = msgspec.structs.replace(
        part, imported=True, layout=data.layout, facets=facets, digest=digest
    )

    def publish(latest: Manifest) -> None:
        refuse_repeats(latest)
        latest.parts.append(part)

    archive.publish(publish, now)
    counts = {"events": len(events), "users": len(events.users.names)}
    listed = len(data.items.ids.names) if data.items else 0
    return counts | {"items": len(events.items.names), "listed_items": listed}


def _require_taker(store: Store, log: str) -> None:
    """Some model must be positive-only, or be set to become so, or have yet to be fitted."""
    manifest = store.manifest()
    for name, chosen in settings_of(manifest).served.items():
        version, family = manifest.models[name].version, chosen.settings.get("family")
        if family == "implicit" or (family is None and version.file is None and chosen.retrain):
            return
        if version.file and is_positive_only(load_version(store, version)):
            return
    raise InputError(
        f"{log} has only positives, and the service's models need non-clicks as well. "
        'Log what was shown, or set family = "implicit" in the settings of a model'
    )


def _documents(table: Table) -> pl.Series | None:
    return (
        pl.Series(map(as_json, feature_rows(table)), dtype=pl.String) if table.frame.width else None
    )


def _changes(data: Dataset, events: pl.DataFrame) -> pl.DataFrame:
    firsts = events.with_row_index().sort("time", maintain_order=True)
    firsts = firsts.unique("item", keep="first", maintain_order=True)
    rows: list[tuple[object, ...]] = [
        ("item", item, time, "named", None) for item, time in firsts["item", "time"].rows()
    ]
    logged: dict[str, dict[str, object]] = {}
    if (table := data.events.features.item).frame.width:
        logged = dict(
            zip(firsts["item"], feature_rows(table.take(firsts["index"].to_numpy())), strict=True)
        )
    in_table = set(data.items.ids.names if data.items else ())
    rows += [
        ("item", item, -np.inf, "described", as_json(row | {"item": item}))
        for item, row in logged.items()
        if item not in in_table
    ]
    for side, entities in ("user", data.users), ("item", data.items), ("context", data.contexts):
        if entities is not None:
            for row, since in zip(entity_rows(entities, side), entities.valid_from, strict=True):
                own = logged.get(row[side], {}) if side == "item" else {}
                rows.append((side, row[side], float(since), "put", as_json(own | row)))
    schema = {"side": pl.String, "id": pl.String, "time": pl.Float64}
    schema |= {"change": pl.String, "row": pl.String}
    return pl.DataFrame(rows, schema, orient="row").with_columns(number=0)
