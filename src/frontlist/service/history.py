"""Everything that the store holds up to one record, as tables with outcomes joined."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

import numpy as np
import polars as pl

from frontlist.feedback.training import (
    IS_IMPORTED,
    is_settled,
    is_within_cap,
    join_rewards,
    login_of,
)
from frontlist.models.facets import Facet, further_facets
from frontlist.models.vocabulary import Vocabulary
from frontlist.recommender.age import AGE, AGE_LABELS, age_classes
from frontlist.service.columns import facet_columns
from frontlist.service.settings import Settings
from frontlist.store.archive import Archive
from frontlist.store.base import Store
from frontlist.store.manifest import Manifest
from frontlist.store.tables import Tables, tabulate

_CHANGE, _ID = pl.col("change"), pl.col("id")


class History:
    """Deleted users are left out, and a cookie's events belong to the first login it had."""

    def __init__(self, store: Store, manifest: Manifest, settings: Settings, through: int) -> None:
        self.manifest, self.settings = manifest, settings
        self._archive = Archive(store, settings.archive)
        self._recent = tabulate(store.read(manifest.archived, through))
        changes = self._whole("changes").sort("number", "time", maintain_order=True)
        is_user = pl.col("side") == "user"
        deleted = changes.filter(is_user, _CHANGE == "deleted").select("id", "number")
        self.deleted: dict[str, int] = dict(deleted.iter_rows())
        """Users who are not yet erased from the files, and the record that deleted each."""
        self._changes = changes.filter(~is_user | self._survives("id"))

    @cached_property
    def links(self) -> pl.DataFrame:
        """`id` is a cookie and `row` its login, in order."""
        return self._changes.filter(_CHANGE == "linked").select("id", "row")

    def pools(self) -> pl.DataFrame:
        return self._whole("pools").unique(maintain_order=True)

    def versions(self, side: str) -> pl.DataFrame:
        """`id`, `time`, `change` and `row`, each time that an id's features were set."""
        rows = self._changes.filter(pl.col("side") == side, _CHANGE.is_in(["put", "described"]))
        if side == "user":
            # A login without features of its own takes its cookie's.
            login = self._login_of("id")
            rows = rows.filter((login == _ID) | ~login.is_in(_ID.implode()))
            rows = rows.with_columns(login.alias("id"))
        return rows.select("id", "time", "change", "row")

    def listed_items(self) -> pl.DataFrame:
        """As `versions`: items as a model file describes them, unless an import does too."""
        items = self._changes.filter(IS_IMPORTED, pl.col("side") == "item")
        imported = items.filter(_CHANGE.is_in(["put", "described"]))
        listed = items.filter(_CHANGE == "listed").join(
            imported, "id", "anti", maintain_order="left"
        )
        return listed.select("id", pl.lit(-np.inf).alias("time"), "change", "row")

    def facets(self, vocabularies: Iterable[Vocabulary]) -> list[Facet]:
        """The outcomes besides the response that these models, or any import, have."""
        imports = (part.facets for part in self.manifest.parts)
        return further_facets([*(vocabulary.facets for vocabulary in vocabularies), *imports])

    @cached_property
    def catalogue(self) -> pl.DataFrame:
        """Every item: its `status`, `starts`, `ends` and time of `birth`."""
        changes = self._changes.filter(pl.col("side") == "item")
        row = pl.col("row").filter(_CHANGE.is_in(["put", "listed"])).last()
        items = changes.group_by("id", maintain_order=True).agg(
            row,
            set_by=_CHANGE.filter(_CHANGE.is_in(["put", "listed", "deleted"])).last(),
            met_by=_CHANGE.first(),
            met=pl.col("time").filter(pl.col("time").is_finite()).min(),
        )
        starts, ends = (
            pl.col("row").str.json_path_match(f"$.{name}").cast(pl.Float64).alias(name)
            for name in ("starts", "ends")
        )
        status = (
            pl.when(pl.col("set_by") == "deleted")
            .then(pl.lit("removed"))
            .when(pl.col("set_by").is_not_null() | (pl.col("met_by") == "learned"))
            .then(pl.lit("listed"))
            .otherwise(pl.lit("unlisted"))
        )
        birth = pl.coalesce(starts, "met", self.manifest.created).alias("birth")
        return items.select(_ID.alias("item"), status.alias("status"), starts, ends, birth)

    def events(
        self, outcome: str, clicks: bool, most: int | None = None
    ) -> tuple[pl.DataFrame, pl.DataFrame]:
        """At least the `most` latest events, in time order; and their outcomes."""
        tables = Tables.joined([*reversed(list(self._latest_parts(most))), self._recent])
        events = tables.events.filter(self._survives("user"))
        events, outcomes = join_rewards(
            events, tables.outcomes, outcome, clicks, self.settings.require_seen
        )
        births = self.catalogue.select("item", "birth")
        events = events.join(births, "item", "left", maintain_order="left")
        ages = age_classes((events["time"] - events["birth"]).to_numpy())
        events = events.with_columns(
            self._login_of("user"),
            pl.when(~IS_IMPORTED).then(AGE_LABELS.gather(ages)).alias(AGE),
        )
        return events.drop("birth").sort("time", maintain_order=True), outcomes

    def examples(
        self, outcome: str, clicks: bool, settled: int, most: int, facets: Sequence[Facet] = ()
    ) -> pl.DataFrame:
        """The events that a model may learn: settled, seen, answered, and within users' caps."""
        events, outcomes = self.events(outcome, clicks, most)
        events = events.filter(is_settled(settled)).filter(is_within_cap(self.settings.user_cap))
        return events.with_columns(facet_columns(events, outcomes, facets))

    def _latest_parts(self, most: int | None) -> Iterator[Tables]:
        """Newest first. Imports may be of any time, but are taken as older than the log."""
        count = len(self._recent.events)
        newest_first = self.manifest.parts[::-1]
        for part in sorted(newest_first, key=lambda each: each.imported):
            if most is not None and count >= most:
                return
            yield self._archive.read(part, ["events", "outcomes"])
            count += part.events

    def _whole(self, name: str) -> pl.DataFrame:
        parts: Iterable[Tables] = (self._archive.read(part, [name]) for part in self.manifest.parts)
        return getattr(Tables.joined([*parts, self._recent]), name)

    def _survives(self, column: str) -> pl.Expr:
        if not self.deleted:
            return pl.lit(True)
        deleted_at = pl.col(column).replace_strict(self.deleted, default=-1, return_dtype=pl.Int64)
        return pl.col("number") > deleted_at.fill_null(-1)

    def _login_of(self, column: str) -> pl.Expr:
        first = self.links.unique("id", keep="first")
        return login_of(column, first["id"], first["row"])
