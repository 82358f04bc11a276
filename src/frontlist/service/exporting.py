"""The service's history as a log that `fit`, `replay` and `experiment` read."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import polars as pl

from frontlist.data.dataset import CONTEXT_ROLES, Layout
from frontlist.data.roles import SPELLINGS
from frontlist.data.table import plain
from frontlist.data.writing import for_spreadsheets, replacing, write_table
from frontlist.feedback.events import RATING, SEEN
from frontlist.feedback.tables import takes_clicks
from frontlist.feedback.training import IS_IMPORTED, IS_SHOWN
from frontlist.models.facets import Facet
from frontlist.recommender.age import AGE
from frontlist.service.columns import expand, observed, reported
from frontlist.service.history import History
from frontlist.service.model_registry import load_version, settings_of
from frontlist.service.training import entity_frame, layout_for, sent_features
from frontlist.store.base import Store
from frontlist.store.manifest import Manifest

_RESERVED = {"decision", "decisionid", "model", "module", SEEN, plain(AGE)}.union(
    *SPELLINGS.values()
)
_ALWAYS = ("time", "user", "item", "position", "response")


def export(
    store: Store, output: Path, now: float, include_open: bool = False, pools: bool = True
) -> dict[str, Any]:
    """Write the log, and its tables beside it. It can run while the service does."""

    def write(manifest: Manifest) -> dict[str, Any]:
        history = History(store, manifest, settings_of(manifest), store.bounds()[1])
        return _export(store, history, output, now, include_open, pools)

    return store.consistently(write)


def _export(
    store: Store, history: History, output: Path, now: float, include_open: bool, pools: bool
) -> dict[str, Any]:
    settings = history.settings
    versions = (history.manifest.models[name].version for name in settings.served)
    models = [load_version(store, version) for version in versions]
    clicks = takes_clicks(models[0].learner())
    facets = history.facets(model.fitted.vocabulary for model in models)
    layout = layout_for(history, models[0].fitted.vocabulary)
    outcome = settings.outcome_of(clicks)
    events, outcomes = history.events(outcome, clicks)
    events = events.filter(~IS_IMPORTED)
    is_open = IS_SHOWN & (pl.col("time") > now - settings.learn_after)
    waiting = events.filter(is_open)["number"].n_unique()
    if not include_open:
        events = events.filter(~is_open, pl.col("response").is_not_null())
    events = events.with_columns(decision=pl.format("{}-{}", "number", "token"))
    log = _log(events, outcomes.filter(~pl.col("type").is_in([outcome, SEEN])), facets, layout)

    def beside(name: str) -> Path:
        return output.with_name(f"{output.stem}.{name}{output.suffix}")

    tables = {"users": _users(history, events), "items": _items(history, events)}
    if len(contexts := entity_frame(history, "context")):
        tables["contexts"] = _dated(contexts.select(each.name for each in contexts if each.count()))
    for name, table in tables.items():
        write_table(table, beside(name))
    if pools:
        _write_pools(events, history.pools(), beside("pools"))
    write_table(log, output)
    files = {name: str(beside(name)) for name in [*tables, *["pools"] * pools]}
    counts = {"rows": len(log), "decisions": events["decision"].drop_nulls().n_unique()}
    return {"output": str(output)} | counts | {"still_waiting": waiting} | files


def _log(
    events: pl.DataFrame, outcomes: pl.DataFrame, facets: list[Facet], layout: Layout
) -> pl.DataFrame:
    """An item that was not seen has weight 0, so that it counts neither for nor against."""
    log = events.select(
        "decision", *_ALWAYS, "probability", "bucket", "model", "module", "views",
        weight=pl.coalesce("weight", pl.col("seen").cast(pl.Float64)),
    )  # fmt: skip
    log = log.select(each.name for each in log if each.name in _ALWAYS or each.count())
    # A complete event has no probability, but no cell of these roles may be empty.
    log = log.with_columns(pl.col("^(probability|views)$").fill_null(1.0))
    if "weight" in log and (log["weight"] == 1).all():
        log = log.drop("weight")
    columns = [*_dated(log), events[AGE], *([] if events["seen"].all() else [events["seen"]])]
    taken = set(_RESERVED)

    def add(found: Iterable[pl.Series], prefix: str) -> None:
        """A name that would take a role, or is in use, gets a prefix."""
        for column in found:
            name = column.name
            while plain(name) in taken:
                name = f"{prefix}_{name}"
            taken.add(plain(name))
            columns.append(column.alias(name))

    given = reported(events, outcomes)
    add([observed(facet, events, given) for facet in facets], "outcome")
    is_complete = events["token"].is_null()
    for key in sorted(given.keys() - {facet.key for facet in facets}):
        values = given[key]
        add([values.zip_with(is_complete | (key == RATING), values.fill_null(0.0))], "outcome")
    described = sent_features(events, layout)
    columns += [each for each in described if each.name in CONTEXT_ROLES]
    add((each for each in described if each.name not in CONTEXT_ROLES), "feature")
    add(expand(events["user_features"]), "user")
    return pl.DataFrame(columns)


def _users(history: History, events: pl.DataFrame) -> pl.DataFrame:
    """Every user of the log has a row, even if they were never described."""
    users = entity_frame(history, "user")
    bare = events.select(pl.col("user").drop_nulls().unique(maintain_order=True))
    users = pl.concat([users, bare.join(users, "user", "anti")], how="diagonal")
    return _dated(users.select(each.name for each in users if each.count() or each.name == "user"))


def _items(history: History, events: pl.DataFrame) -> pl.DataFrame:
    """Every item of the log has a row, even if it was never described."""
    items = entity_frame(history, "item")
    known = history.catalogue.filter(pl.col("item").is_in(events["item"].implode()))
    bare = known.join(items, "item", "anti").select("item", "starts", "ends")
    items = pl.concat([items, bare], how="diagonal_relaxed")
    # Ages count from `starts`, so an item that was given none starts when it was first met.
    items = items.join(history.catalogue.select("item", "birth"), "item", maintain_order="left")
    items = items.with_columns(starts=pl.coalesce("starts", "birth")).drop("birth")
    return _dated(items.select(each.name for each in items if each.count() or each.name == "item"))


def _dated(frame: pl.DataFrame) -> pl.DataFrame:
    names = [name for name in ("time", "valid_from", "starts", "ends") if name in frame]
    microseconds = (pl.col(names).cast(pl.Float64).clip(-6e10, 2.5e11) * 1e6).cast(pl.Int64)
    return frame.with_columns(microseconds.cast(pl.Datetime("us", "UTC")))


def _write_pools(events: pl.DataFrame, pools: pl.DataFrame, path: Path) -> None:
    """A row for each decision and each item that it could have shown. It is streamed."""
    decisions = events.filter(IS_SHOWN).unique("number", maintain_order=True)
    left_out = decisions.select(
        "decision", item=pl.col("left_out").str.json_decode(pl.List(pl.String))
    ).explode("item")
    is_text = path.suffix.lower() != ".parquet"
    if is_text:
        pools, left_out = for_spreadsheets(pools), for_spreadsheets(left_out)
    rows = (
        decisions.lazy()
        .select("decision", "pool")
        .join(pools.lazy(), "pool", maintain_order="left_right")
        .join(left_out.lazy(), ["decision", "item"], "anti", maintain_order="left")
        .select("decision", "item")
    )
    with replacing(path) as scratch:
        if is_text:
            rows.sink_csv(scratch, separator="\t" if path.suffix.lower() == ".tsv" else ",")
        else:
            rows.sink_parquet(scratch)
