"""The service's history as a log that `fit`, `replay` and `experiment` read."""

import math
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from frontlist.data.dataset import CONTEXT_ROLES, Layout
from frontlist.data.roles import SPELLINGS
from frontlist.data.table import plain
from frontlist.data.writing import TABLE_ENDINGS, check_writable, for_spreadsheets, replacing
from frontlist.feedback.events import RATING, SEEN
from frontlist.feedback.tables import takes_clicks
from frontlist.feedback.training import IS_BARE, IS_SHOWN
from frontlist.models.facets import Facet
from frontlist.recommender.age import AGE
from frontlist.service.columns import COMMON_SHARE, RARE_COLUMNS, expand, observed, reported
from frontlist.service.history import History
from frontlist.service.model_registry import load_version, settings_of
from frontlist.service.training import entity_frame, layout_for, sent_features
from frontlist.store.base import Store
from frontlist.store.manifest import Manifest
from frontlist.store.tables import Tables

_RESERVED = {"decision", "decisionid", "model", "module", SEEN, plain(AGE)}.union(
    *SPELLINGS.values()
)
_ALWAYS = ("time", "user", "item", "position", "response")
_FIXED = (
    "decision",
    *_ALWAYS,
    "session",
    "probability",
    "bucket",
    "model",
    "module",
    "views",
    "weight",
    AGE,
    SEEN,
)
_GROUPS = ("fixed", "facet", "outcome", "context", "feature", "user")
USERS_AT_ONCE, POOL_ROWS_AT_ONCE = 2_000_000, 1_000_000


def export(
    store: Store, output: Path, now: float, include_open: bool = False, pools: bool = True
) -> dict[str, Any]:
    """Write the log, and its tables beside it. It can run while the service does."""

    def write(manifest: Manifest) -> dict[str, Any]:
        history = History(store, manifest, settings_of(manifest), store.bounds()[1])
        check_writable(output, TABLE_ENDINGS)
        with tempfile.TemporaryDirectory(".part", ".", output.parent) as scratch:
            return _export(store, history, output, Path(scratch), now, include_open, pools)

    return store.consistently(write)


def _export(
    store: Store,
    history: History,
    output: Path,
    scratch: Path,
    now: float,
    include_open: bool,
    pools: bool,
) -> dict[str, Any]:
    settings = history.settings
    versions = (history.manifest.models[name].version for name in settings.served)
    models = [load_version(store, version) for version in versions]
    clicks = takes_clicks(models[0].learner())
    facets = history.facets(model.fitted.vocabulary for model in models)
    layout = layout_for(history, models[0].fitted.vocabulary)
    outcome = settings.outcome_of(clicks)
    log, offers = _Log(scratch, facets, layout), _Offers(scratch, history if pools else None)
    (scratch / "views").mkdir()
    views = _Log(scratch / "views", [], layout)
    counts, items = Counter(rows=0, decisions=0, still_waiting=0), set[str]()
    is_open = IS_SHOWN & (pl.col("time") > now - settings.learn_after)
    for events, outcomes, named in history.events(outcome, clicks, imports=False):
        counts["still_waiting"] += events.filter(is_open)["number"].n_unique()
        if not include_open:
            events = events.filter(~is_open, pl.col("response").is_not_null())
        events = events.with_columns(decision=pl.format("{}-{}", "number", "token"))
        items.update(events["item"].unique())
        if len(viewed := events.filter(IS_BARE)):  # In the log they would pass for clicks.
            views.add(viewed, outcomes.clear())
            counts.update(page_views=len(viewed))
            events = events.filter(~IS_BARE)
        counts.update(rows=len(events), decisions=events.filter(IS_SHOWN)["number"].n_unique())
        log.add(events, outcomes.filter(~pl.col("type").is_in([outcome, SEEN])))
        if pools:
            offers.add(events, named)

    def beside(name: str) -> Path:
        return output.with_name(f"{output.stem}.{name}{output.suffix}")

    tables: dict[str, Iterable[pl.DataFrame]] = {"users": _users(history, log)}
    tables["items"] = [_items(history, items)]
    if len(contexts := entity_frame(history, "context")):
        tables["contexts"] = [_dated(_filled(contexts, "context"))]
    if views.files:
        unshown = "position", "response", AGE
        tables["views"] = (each.drop(unshown, strict=False) for each in views.pieces())
    tables |= {"pools": offers.pieces()} if pools else {}
    for name, pieces in tables.items():
        _write(pieces, beside(name), scratch)
    _write(log.pieces(), output, scratch)
    return {"output": str(output)} | dict(counts) | {name: str(beside(name)) for name in tables}


class _Log:
    """Which columns it has, and their types, are known only at the end. So pieces wait on disk."""

    def __init__(self, scratch: Path, facets: list[Facet], layout: Layout) -> None:
        self._scratch, self._facets, self._layout = scratch, facets, layout
        self.files: list[Path] = []
        self.users = 0
        """No fewer than there are."""
        self._rows, self._is_weighted, self._has_unseen = 0, False, False
        self._names: dict[str, str] = {}
        self._types: dict[str, pl.DataType] = {}
        self._counts = Counter[str]()
        """All three go by a column's group and plain name."""

    def add(self, events: pl.DataFrame, outcomes: pl.DataFrame) -> None:
        # An item that was not seen has weight 0, so that it counts neither for nor against.
        weight = pl.coalesce("weight", pl.col(SEEN).cast(pl.Float64))
        fixed = _dated(events.with_columns(weight).select(_FIXED), ["time"])
        given, described = reported(events, outcomes), sent_features(events, self._layout)
        groups: list[Iterable[pl.Series]] = [
            fixed,
            [observed(facet, events, given) for facet in self._facets],
            [given[key] for key in given.keys() - {facet.key for facet in self._facets}],
            [each for each in described if each.name in CONTEXT_ROLES],
            [each for each in described if each.name not in CONTEXT_ROLES],
            expand(events["user_features"]),
        ]
        piece = []
        for group, columns in zip(_GROUPS, groups, strict=True):
            for column in columns:
                self._names.setdefault(key := f"{group} {plain(column.name)}", column.name)
                self._types[key] = _common_type(self._types.get(key, pl.Null()), column.dtype)
                self._counts[key] += column.count()
                piece.append(column.alias(key))
        self._rows, self.users = self._rows + len(events), self.users + events["user"].n_unique()
        self._is_weighted |= bool((fixed["weight"] != 1).any())
        self._has_unseen |= not fixed[SEEN].all()
        self.files.append(self._scratch / f"log-{len(self.files)}")
        pl.DataFrame(piece).write_parquet(self.files[-1], compression="lz4", statistics=False)

    def pieces(self) -> Iterator[pl.DataFrame]:
        names = self._final_names()
        for file in self.files:
            piece, columns = pl.read_parquet(file, glob=False), []
            is_complete = piece["fixed decision"].is_null()
            for key, name in names.items():
                column = piece.get_column(key, default=pl.Series([None] * len(piece)))
                column = _cast(column, self._types[key])
                if name in ("probability", "views"):
                    column = column.fill_null(1.0)  # No cell of these roles may be empty.
                elif key.startswith("outcome") and key != f"outcome {RATING}":
                    column = column.zip_with(is_complete, column.fill_null(0.0))
                columns.append(column.alias(name))
            file.unlink()
            yield pl.DataFrame(columns)

    def _final_names(self) -> dict[str, str]:
        """A name that would take a role, or is in use, gets a prefix."""
        wanted = dict.fromkeys((*_ALWAYS, AGE), True)
        wanted |= {"weight": self._is_weighted, SEEN: self._has_unseen}
        names, taken = {}, set(_RESERVED)
        for group in _GROUPS:
            keys = [key for key in self._names if key.startswith(group)]
            common = set(sorted(keys, key=self._counts.__getitem__, reverse=True)[:RARE_COLUMNS])
            for key in sorted(keys) if group == "outcome" else keys:
                name, count = self._names[key], self._counts[key]
                if group == "fixed" and not wanted.get(name, count):
                    continue
                if key in common or count >= COMMON_SHARE * self._rows:
                    while group not in ("fixed", "context") and plain(name) in taken:
                        name = f"{'outcome' if group == 'facet' else group}_{name}"
                    taken.add(plain(name))
                    names[key] = name
        return names


def _common_type(one: pl.DataType, other: pl.DataType) -> pl.DataType:
    if pl.Null in (one, other) or one == other:
        return other if one == pl.Null else one
    if one.is_nested() or other.is_nested():
        return pl.List(pl.String)
    return pl.String() if pl.String in (one, other) else pl.Float64()


def _cast(column: pl.Series, kind: pl.DataType) -> pl.Series:
    if kind.is_nested() and not column.dtype.is_nested():
        text = pl.lit(column.cast(pl.String))
        return pl.select(pl.when(text.is_not_null()).then(pl.concat_list(text))).to_series()
    return column.cast(kind)


class _Offers:
    """A row for each decision and each item that it could have shown."""

    def __init__(self, scratch: Path, history: History | None) -> None:
        self._scratch, self._decisions, self._pools = scratch, list[Path](), list[Path]()
        self._hold(self._pools, Tables.of().pools)
        for pools in history.archived_pools() if history else ():
            self._hold(self._pools, pools)

    def add(self, events: pl.DataFrame, pools: pl.DataFrame) -> None:
        decisions = events.filter(IS_SHOWN).unique("number", maintain_order=True)
        self._hold(self._decisions, decisions["decision", "pool", "left_out"])
        if len(pools):
            self._hold(self._pools, pools)

    def pieces(self) -> Iterator[pl.DataFrame]:
        yield pl.DataFrame(schema={"decision": pl.String, "item": pl.String})
        for file in self._decisions:
            decisions = pl.read_parquet(file, glob=False)
            is_used = pl.col("pool").is_in(decisions["pool"].unique().implode())
            used = pl.scan_parquet(self._pools, glob=False).filter(is_used)
            pools = used.unique(maintain_order=True).collect(engine="streaming")
            widest = pools["pool"].value_counts()["count"].to_numpy().max(initial=1)
            for some in decisions.iter_slices(POOL_ROWS_AT_ONCE // int(widest) + 1):
                items = pl.col("left_out").str.json_decode(pl.List(pl.String))
                left_out = some.drop_nulls().select("decision", item=items).explode("item")
                rows = some["decision", "pool"].join(pools, "pool", maintain_order="left_right")
                if len(left_out):
                    rows = rows.join(left_out, ["decision", "item"], "anti", maintain_order="left")
                yield rows["decision", "item"]

    def _hold(self, files: list[Path], table: pl.DataFrame) -> None:
        files.append(self._scratch / f"offers-{len(self._decisions) + len(self._pools)}")
        table.write_parquet(files[-1], compression="lz4")


def _filled(table: pl.DataFrame, side: str) -> pl.DataFrame:
    return pl.DataFrame([each for each in table if each.count() or each.name == side])


def _users(history: History, log: _Log) -> Iterator[pl.DataFrame]:
    """Every user of the log has a row, even if they were never described."""
    yield (users := _dated(_filled(entity_frame(history, "user"), "user")))
    shares = math.ceil(log.users / USERS_AT_ONCE)
    for share in range(shares):
        user = pl.col("fixed user").alias("user")
        logged = (pl.read_parquet(file, columns=["fixed user"], glob=False) for file in log.files)
        is_own = user.is_first_distinct() & (user.hash() % shares == share)
        own = [each.select(user.filter(is_own).drop_nulls()) for each in logged]
        bare = (
            pl.concat(own)
            .unique(maintain_order=True)
            .join(users, "user", "anti", maintain_order="left")
        )
        yield pl.concat([users.clear(), bare], how="diagonal")


def _items(history: History, logged: set[str]) -> pl.DataFrame:
    """Every item of the log has a row, even if it was never described."""
    items = entity_frame(history, "item")
    known = history.catalogue.filter(
        pl.col("item").is_in(pl.Series(list(logged), dtype=pl.String).implode())
    )
    bare = known.join(items, "item", "anti").select("item", "starts", "ends")
    items = pl.concat([items, bare], how="diagonal_relaxed")
    # Ages count from `starts`, so an item that was given none starts when it was first met.
    births = items["item"].replace_strict(
        history.catalogue["item"], history.catalogue["birth"], return_dtype=pl.Float64
    )
    return _dated(_filled(items.with_columns(starts=pl.coalesce("starts", births)), "item"))


def _dated(
    frame: pl.DataFrame, times: Sequence[str] = ("valid_from", "starts", "ends")
) -> pl.DataFrame:
    names = [name for name in times if name in frame and frame[name].dtype.is_numeric()]
    microseconds = (pl.col(names).cast(pl.Float64).clip(-6e10, 2.5e11) * 1e6).cast(pl.Int64)
    return frame.with_columns(microseconds.cast(pl.Datetime("us", "UTC")))


def _write(pieces: Iterable[pl.DataFrame], path: Path, scratch: Path) -> None:
    """One table from pieces that have the same columns."""
    with replacing(path) as whole:
        if path.suffix.lower() == ".parquet":
            files: list[Path] = []
            for piece in pieces:
                files.append(scratch / f"piece-{len(files)}")
                piece.write_parquet(files[-1], compression="lz4", statistics=False)
            pl.scan_parquet(files, glob=False, low_memory=True).sink_parquet(whole)
        else:
            separator = "\t" if path.suffix.lower() == ".tsv" else ","
            with whole.open("wb") as file:
                for place, piece in enumerate(pieces):
                    for_spreadsheets(piece).write_csv(
                        file, separator=separator, include_header=not place
                    )
