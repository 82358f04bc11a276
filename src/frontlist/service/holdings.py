"""All that the store holds on one user."""

from typing import Any

import msgspec
import polars as pl

from frontlist.service.history import History
from frontlist.service.model_registry import load_version, settings_of
from frontlist.store.base import open_store
from frontlist.store.manifest import Manifest

MOST_EVENTS = 100_000
_DOCUMENTS = "features", "user_features", "facets"
_LEFT_OUT = "token", "pool", "left_out", "is_bare"


def held_on(location: str, names: list[str], outcome: str, clicks: bool) -> dict[str, Any]:
    """`names` are a login and its cookies. It reads the whole history, so call it in a thread."""

    def read(manifest: Manifest) -> dict[str, Any]:
        history = History(store, manifest, settings_of(manifest), store.bounds()[1])
        events, count = list[dict[str, Any]](), 0
        for rows, outcomes, _ in history.events(outcome, clicks):
            own = rows.filter(pl.col("user").is_in(names))
            events += _described(own.tail(MOST_EVENTS), outcomes)
            count += len(own)
            del events[:-MOST_EVENTS]
        versions = history.versions("user").filter(pl.col("id").is_in(names))
        features = [
            {"time": time if time > 0 else None, "row": msgspec.json.decode(row)}
            for time, row in versions["time", "row"].iter_rows()
        ]
        models = [
            version.name
            for line in manifest.models.values()
            for version in line.versions
            if not set(names).isdisjoint(load_version(store, version).fitted.vocabulary.users)
        ]
        described = {"user": names[0], "cookies": names[1:], "features": features}
        return described | {"event_count": count, "events": events, "models": models}

    with open_store(location) as store:
        return store.consistently(read)


def _described(rows: pl.DataFrame, outcomes: pl.DataFrame) -> list[dict[str, Any]]:
    given: dict[tuple[int, str], dict[str, float]] = {}
    own = outcomes.join(rows, ["number", "item"], "semi")
    for number, item, kind, value in own["number", "item", "type", "value"].iter_rows():
        given.setdefault((number, item), {})[kind] = value
    events = []
    for row in (
        rows.with_columns(decision=pl.format("{}-{}", "number", "token")).drop(_LEFT_OUT).to_dicts()
    ):
        row["outcomes"] = given.get((row.pop("number"), row["item"]))
        row |= {name: msgspec.json.decode(row[name]) for name in _DOCUMENTS if row[name]}
        events.append({name: value for name, value in row.items() if value is not None})
    return events
