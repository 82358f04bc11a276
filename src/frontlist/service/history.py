"""Everything that the store holds up to one record, as tables with outcomes joined.

Events are read a stretch at a time, so memory does not grow with the log.
"""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np
import polars as pl

from frontlist.feedback.training import (
    IS_BARE,
    IS_IMPORTED,
    IS_SHOWN,
    is_settled,
    join_rewards,
    login_of,
    within_cap,
)
from frontlist.models.facets import Facet, further_facets
from frontlist.models.vocabulary import Vocabulary
from frontlist.recommender.age import AGE, AGE_LABELS, age_classes
from frontlist.service.columns import facet_columns
from frontlist.service.settings import Settings
from frontlist.store import records
from frontlist.store.archive import ROWS_AT_ONCE, Archive
from frontlist.store.base import Store
from frontlist.store.blobs import DamagedFile
from frontlist.store.manifest import Manifest, Part
from frontlist.store.tables import (
    Tables,
    changes_in,
    compacted,
    in_stretches,
    outcomes_in,
    tabulate,
)

_CHANGE, _ID = pl.col("change"), pl.col("id")
log = logging.getLogger("frontlist")
CLOCK_SLACK = 3600.0
FURTHEST_BACK = 10  # windows, to find clicks among page views
Admit = Callable[[pl.DataFrame], pl.DataFrame]


class Stretch(NamedTuple):
    """The records after one number and up to another."""

    after: int
    through: int


class Joined(NamedTuple):
    events: pl.DataFrame
    """In time order, with `response`, `seen`, `is_bare` and the item's age."""
    outcomes: pl.DataFrame
    pools: pl.DataFrame
    """Those that this stretch of the log names."""


class Selection(NamedTuple):
    """Which events a model may learn, and how they are read."""

    outcome: str
    clicks: bool
    settled: int
    facets: Sequence[Facet] = ()
    wanted: pl.Expr = pl.lit(True)
    admit: Admit = lambda rows: rows
    """It gets the rows in time order, and has the last word."""


class History:
    """Deleted users are left out, and a cookie's events belong to the first login it had."""

    def __init__(self, store: Store, manifest: Manifest, settings: Settings, through: int) -> None:
        self.manifest, self.settings = manifest, settings
        self._store, self._archive = store, Archive(store, settings.archive)
        self._stretches: list[Stretch] = []
        self._late = Tables.of().outcomes.cast({pl.String: pl.Categorical})
        """The log's outcomes whose decisions are in an earlier stretch."""
        self._earliest: dict[int, float] = {}
        """For a part's place, the first decision that it has an outcome of."""
        self.damaged: list[DamagedFile] = []
        """Parts whose events a fit has gone without."""
        last = store.read(max(manifest.archived, (head := store.bounds()[1]) - 5), head)
        times = [record.time for _, record in last]
        self._horizon = max(times, default=np.inf) + CLOCK_SLACK
        self.now = float(
            np.median(times or [max((p.until or 0 for p in manifest.parts), default=0)])
        )
        """About the time of the last record."""
        archived = (
            rows for part in manifest.parts for rows in self._archive.pieces(part, "changes")
        )
        changes = compacted(chain(archived, self._survey(through)))
        is_user = pl.col("side") == "user"
        deleted = changes.filter(is_user, _CHANGE == "deleted").select("id", "number")
        self.deleted: dict[str, int] = dict(deleted.iter_rows())
        """Users who are not yet erased from the files, and the record that deleted each."""
        self._changes = changes.filter(~is_user | self._survives("id"))

    @cached_property
    def links(self) -> pl.DataFrame:
        """`id` is a cookie and `row` its login, in order."""
        return self._changes.filter(_CHANGE == "linked").select("id", "row")

    def archived_pools(self) -> Iterator[pl.DataFrame]:
        return (
            rows for part in self.manifest.parts for rows in self._archive.pieces(part, "pools")
        )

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
        """Every item: its `status`, `starts`, `ends`, time of `birth` and `last` mention."""
        changes = self._changes.filter(pl.col("side") == "item")
        row = pl.col("row").filter(_CHANGE.is_in(["put", "listed"])).last()
        items = changes.group_by("id", maintain_order=True).agg(
            row,
            set_by=_CHANGE.filter(_CHANGE.is_in(["put", "listed", "deleted"])).last(),
            met_by=_CHANGE.first(),
            was_viewed=(_CHANGE == "viewed").any(),
            met=pl.col("time").filter(pl.col("time").is_finite()).min(),
            last=pl.col("time").max().clip(self.manifest.created),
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
            .when("was_viewed")
            .then(pl.lit("viewed"))
            .otherwise(pl.lit("unlisted"))
        )
        birth = pl.coalesce(starts, "met", self.manifest.created).alias("birth")
        return items.select(_ID.alias("item"), status.alias("status"), starts, ends, birth, "last")

    def events(
        self, outcome: str, clicks: bool, imports: bool = True, latest: int | None = None
    ) -> Iterator[Joined]:
        """Oldest first: all of them, or at least the `latest` so many."""
        sources = self._sources(imports)
        sizes = [
            e.events if isinstance(e, Part) else e.through - e.after for e in reversed(sources)
        ]
        count = len(sizes) if latest is None else int(np.cumsum(sizes).searchsorted(latest)) + 1
        if not sources:
            yield self._join(Tables.of(), Selection(outcome, clicks, 0))
        for source in sources[-count:]:
            yield from self._joined(source, outcome, clicks)

    def examples(self, selection: Selection, most: int) -> pl.DataFrame:
        """The `most` latest events that a model may learn. Text comes as categories.

        Page views take no more than half of the window from events that have a response.
        """
        held, read, answered = list[pl.DataFrame](), 0, 0
        for rows in self._newest_first(selection):
            if rows is None:
                if read >= most and (2 * answered >= most or read >= FURTHEST_BACK * most):
                    break
                continue
            if read - answered >= most and rows["number"].min():
                held.insert(0, _narrow(rows.filter(~IS_BARE)))
            else:
                held.insert(0, _narrow(rows))
            read, answered = read + len(rows), answered + int((~rows["is_bare"]).sum())
            if sum(map(len, held)) > 1.5 * most + ROWS_AT_ONCE:
                held = _latest(held, most)
        held = _latest(
            held or [_narrow(self._usable(self._join(Tables.of(), selection), selection))], most
        )
        slices = (held.pop(0) for _ in range(len(held)))
        return pl.concat(self._admitted(slices, selection), rechunk=False)

    def examples_since(
        self, selection: Selection, time: float, number: int
    ) -> Iterator[pl.DataFrame]:
        """Oldest first, with every event from this time on or after this record, however many."""
        sources = self._sources(imports=True)

        def is_earlier(source: Part | Stretch) -> bool:
            if isinstance(source, Part):
                return (source.until or time) < time - self.settings.attribution_window
            last = next(self._store.read(source.through - 1, source.through))[1]
            return source.through <= number and last.time < time - CLOCK_SLACK

        wanted = (each for each in sources if not is_earlier(each))
        tables = (rows for each in wanted for rows in self._readable(each, selection))
        return self._admitted(tables, selection)

    def _survey(self, through: int) -> Iterator[pl.DataFrame]:
        """Divide the log into stretches, and give their changes."""
        late = [self._late]
        for texts in in_stretches(self._store.texts(self.manifest.archived, through)):
            self._stretches.append(stretch := Stretch(texts[0][0] - 1, texts[-1][0]))
            others = [
                (n, records.decode(text))
                for n, text in texts
                if not text.startswith(records.DECIDED)
            ]
            outcomes = outcomes_in(others).filter(pl.col("decision") <= stretch.after)
            late.append(outcomes.cast(self._late.schema))
            yield changes_in(others)
        self._late = pl.concat(late)

    def _sources(self, imports: bool) -> list[Part | Stretch]:
        """Oldest first. Imports may be of any time, but are taken as older than the log."""
        parts = [
            each for each in self.manifest.parts if each.events and (imports or not each.imported)
        ]
        return [*sorted(parts, key=lambda each: not each.imported), *self._stretches]

    def _newest_first(self, selection: Selection) -> Iterator[pl.DataFrame | None]:
        """`None` marks where all that follows is older. An import can be in any order."""
        for source in reversed(self._sources(imports=True)):
            for rows in self._readable(source, selection, backwards=True):
                yield next(within_cap([rows], self.settings.user_cap))
                if not (isinstance(source, Part) and source.imported):
                    yield None
            yield None

    def _readable(
        self, source: Part | Stretch, selection: Selection, backwards: bool = False
    ) -> Iterator[pl.DataFrame]:
        try:
            for joined in self._joined(source, selection.outcome, selection.clicks, backwards):
                yield self._usable(joined, selection)
        except DamagedFile as error:
            log.error("learning without an archive", extra={"cause": str(error)})
            self.damaged.append(error)

    def _usable(self, joined: Joined, selection: Selection) -> pl.DataFrame:
        events = joined.events.filter(is_settled(selection.settled), selection.wanted)
        return events.with_columns(facet_columns(events, joined.outcomes, selection.facets))

    def _admitted(
        self, tables: Iterable[pl.DataFrame], selection: Selection
    ) -> Iterator[pl.DataFrame]:
        return map(selection.admit, within_cap(tables, self.settings.user_cap))

    def _joined(
        self, source: Part | Stretch, outcome: str, clicks: bool, backwards: bool = False
    ) -> Iterator[Joined]:
        pieces: Iterable[Tables]
        if isinstance(source, Stretch):
            pieces = [tabulate(self._store.texts(*source))]
        else:
            outcomes = self._archived_outcomes(source)
            events = self._archive.pieces(source, "events", backwards)
            pieces = (Tables.of(events=each, outcomes=outcomes) for each in events)
        for tables in pieces:
            numbers = tables.events["number"]
            is_own = pl.col("decision").is_between(numbers.min() or 0, numbers.max() or 0)
            own = [
                tables.outcomes.filter(is_own),
                self._late.filter(is_own).cast(tables.outcomes.schema),
            ]
            yield self._join(
                tables._replace(outcomes=pl.concat(own)), Selection(outcome, clicks, 0)
            )

    def _archived_outcomes(self, part: Part) -> pl.DataFrame:
        """Those of this part's decisions, which may have come in later parts."""
        parts, found = self.manifest.parts, [Tables.of().outcomes]
        if part.imported:
            return found[0]
        last = next(self._archive.pieces(part, "events", backwards=True), None)
        through = 0 if last is None else last["number"][-1]
        for place in range(parts.index(part), len(parts)):
            if self._earliest.get(place, 0) <= through:
                earliest = np.inf
                for rows in self._archive.pieces(parts[place], "outcomes"):
                    earliest = min(earliest, rows["decision"].to_numpy().min())
                    found.append(rows.filter(pl.col("decision") <= through))
                self._earliest[place] = earliest
        return pl.concat(found)

    def _join(self, tables: Tables, selection: Selection) -> Joined:
        events, outcomes = join_rewards(
            tables.events.filter(self._survives("user")), tables.outcomes,
            selection.outcome, selection.clicks, self.settings.require_seen,
        )  # fmt: skip
        # A record from a clock that was ahead takes the time of its neighbours.
        time = pl.when(IS_IMPORTED | (pl.col("time") <= self._horizon)).then("time")
        events = events.with_columns(time.forward_fill().backward_fill().fill_null(self.now))
        births = self.catalogue.select("item", "birth")
        events = events.join(births, "item", "left", maintain_order="left")
        ages = age_classes((events["time"] - events["birth"]).to_numpy())
        events = events.with_columns(
            self._login_of("user"),
            pl.when(~IS_IMPORTED).then(AGE_LABELS.gather(ages)).alias(AGE),
        )
        return Joined(
            events.drop("birth").sort("time", maintain_order=True), outcomes, tables.pools
        )

    def _survives(self, column: str) -> pl.Expr:
        if not self.deleted:
            return pl.lit(True)
        deleted_at = pl.col(column).replace_strict(self.deleted, default=-1, return_dtype=pl.Int64)
        return pl.col("number") > deleted_at.fill_null(-1)

    @cached_property
    def _first_links(self) -> pl.DataFrame:
        return self.links.unique("id", keep="first")

    def _login_of(self, column: str) -> pl.Expr:
        return login_of(column, self._first_links["id"], self._first_links["row"])


def _narrow(rows: pl.DataFrame) -> pl.DataFrame:
    """Under a hundred bytes an event."""
    rows = rows.drop("model", "pool", "left_out", "probability", "facets", "seen")
    rows = rows.with_columns(pl.col("position").cast(pl.Int32), token=pl.when(IS_SHOWN).then(True))
    return rows.cast({pl.String: pl.Categorical})


def _latest(tables: list[pl.DataFrame], most: int) -> list[pl.DataFrame]:
    """The window's rows in time order, in slices. It empties `tables`, to hold them only once."""
    whole = pl.concat(tables, rechunk=False)
    tables.clear()
    order = np.argsort(whole["time"].to_numpy(), kind="stable").astype(np.uint32)
    is_bare = whole["is_bare"].to_numpy()[order]
    bare, answered = np.flatnonzero(is_bare), np.flatnonzero(~is_bare)
    count = min(len(answered), max(most // 2, most - len(bare)))
    kept = np.ones(len(order), bool)
    kept[answered[: len(answered) - count]] = kept[bare[: max(len(bare) - (most - count), 0)]] = (
        False
    )
    order = order[kept]
    parts = np.split(order, range(ROWS_AT_ONCE, len(order), ROWS_AT_ONCE))
    slices = [list[pl.Series]() for _ in parts]
    for name in whole.columns:
        column = whole.drop_in_place(name).rechunk()
        for own, rows in zip(slices, parts, strict=True):
            own.append(column.gather(rows))
    return list(map(pl.DataFrame, slices))
