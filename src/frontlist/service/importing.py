"""Adding a log from before the service to its history."""

import hashlib
import io
from itertools import chain
from typing import Any

import msgspec
import numpy as np
import polars as pl

from frontlist.data.cells import as_text
from frontlist.data.dataset import Dataset
from frontlist.data.events import FACET, Events
from frontlist.data.ids import Index
from frontlist.data.table import Table
from frontlist.errors import InputError
from frontlist.models.facets import Facet, facets_of
from frontlist.service.model_registry import install, stored_settings
from frontlist.service.rows import Members, documents, entity_members, members_of
from frontlist.store.archive import Archive
from frontlist.store.base import Store
from frontlist.store.manifest import Manifest
from frontlist.store.tables import Tables

_ROLES = ("response", "views", "weight", "position")


def import_log(store: Store, data: Dataset, now: float) -> dict[str, int]:
    """A running service takes it up by itself. Only an items table adds to the live pool."""
    events = data.events
    if not store.load_manifest():
        install(store, stored_settings(store), {}, now)
    manifest = store.manifest()
    facets = [] if events.is_positive_only else facets_of(data)
    frame = _event_rows(events, facets, manifest, now)
    changes = _changes(data, frame)
    if events.page_views is not None:
        views = _event_rows(events.page_views, [], manifest, now)
        frame = pl.concat([frame, views], how="diagonal_relaxed").sort("time", maintain_order=True)
        firsts = views.sort("time").unique("item", keep="first", maintain_order=True)
        changes = pl.concat([changes, _rows("item", "named", firsts["item"], firsts["time"], {})])
    digest = _digest(frame, changes)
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
    counts = {"events": len(frame), "users": len(events.users.names)}
    listed = len(data.items.ids.names) if data.items else 0
    return counts | {"items": len(events.items.names), "listed_items": listed}


def _event_rows(
    events: Events, facets: list[Facet], manifest: Manifest, now: float
) -> pl.DataFrame:
    described = events.features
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
    outcomes = pl.DataFrame({each.name: events.numbers[FACET + each.name] for each in facets[1:]})
    return pl.DataFrame(
        {"user": events.users.texts(), "item": events.items.texts(), "time": times}
        | {role: events.numbers[role] for role in roles if role in events.numbers}
    ).with_columns(
        number=0,
        session=pl.when(pl.col("user").is_null()).then(
            events.sessions.texts() if events.sessions else None
        ),
        context=as_text(described.event, context) if context else None,
        features=documents(members_of(of_event), len(events)),
        user_features=documents(members_of(described.user), len(events)),
        facets=documents(members_of(Table(outcomes, "the outcomes")), len(events)),
    )


def _digest(*frames: pl.DataFrame) -> str:
    digest = hashlib.sha256()
    for some in chain.from_iterable(frame.iter_slices(100_000) for frame in frames):
        some.write_csv(buffer := io.BytesIO())
        digest.update(buffer.getbuffer())
    return digest.hexdigest()


def _changes(data: Dataset, events: pl.DataFrame) -> pl.DataFrame:
    """An item keeps the features of its first event, where the items table gives none."""
    firsts = events.select("item", "time").with_row_index().sort("time", maintain_order=True)
    firsts = firsts.unique("item", keep="first", maintain_order=True)
    items, logged = firsts["item"], data.events.features.item.take(firsts["index"].to_numpy())
    found = [_rows("item", "named", items, firsts["time"], {})]
    if of_items := members_of(logged):
        named = members_of(Table(items.to_frame(), "the items"))
        described = _rows("item", "described", items, -np.inf, of_items | named)
        found.append(described.filter(~items.is_in(data.items.ids.names if data.items else [])))
    for side, table in ("user", data.users), ("item", data.items), ("context", data.contexts):
        if table is not None:
            ids, members = table.ids.texts(), entity_members(table, side)
            if side == "item":
                places = table.ids.spread(Index(items).find(table.ids.names))
                for name, cells in of_items.items():
                    cells = cells.extend_constant(None, 1).gather(places)
                    members[name] = members.get(name, cells).fill_null(cells)
            found.append(_rows(side, "put", ids, table.valid_from, members))
    return pl.concat(found)


def _rows(side: str, change: str, ids: pl.Series, times: Any, members: Members) -> pl.DataFrame:
    columns = {"id": ids, "time": times, "row": documents(members, len(ids))}
    return pl.DataFrame(columns | {"side": side, "change": change, "number": 0})
