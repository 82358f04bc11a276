"""The table of stories that editors search, with what was measured of each."""

import asyncio
from collections.abc import Iterator, Mapping
from typing import Literal, TypeVar
from weakref import WeakKeyDictionary

import msgspec
import numpy as np
import polars as pl
from scipy.special import betaincinv

from frontlist.data.ids import NOBODY
from frontlist.feedback.activity import CLICKED, READ, SHOWN, Recent
from frontlist.numerics.arrays import Bools, Floats, Ints
from frontlist.recommender.pipeline import Pipeline
from frontlist.service import catalogue
from frontlist.service.core import Service

Order = Literal["reads", "shown", "clicks", "trend", "newest"]
Trend = Literal["rising", "falling", "steady"]
Value = TypeVar("Value")
TREND_HOURS, MOST_WORDS, PIECE = 2, 10, 2000
_texts: WeakKeyDictionary[Pipeline, tuple[tuple[int, int], pl.Series]] = WeakKeyDictionary()
"""What is searched, and the state of the catalogue that it was made from."""


class StoryStatus(msgspec.Struct):
    """Counts are of the last 24 hours."""

    item: str
    fields: dict[str, str | None]
    published: float
    status: str
    """`live`, or the code of the reason why no list can show it."""
    detail: str | None
    reads: int
    shown: int
    clicks: float
    """Or the sum of its ratings."""
    rate: float | None
    low: float | None
    high: float | None
    trend: Trend
    hourly: list[int]
    """Its page views, or on a site that reports none, its clicks. The hour in progress is last."""


class Stories(msgspec.Struct):
    total: int
    stories: list[StoryStatus]


async def find(
    service: Service, words: str, order: Order, only_live: bool, offset: int, limit: int
) -> Stories:
    """The search and the sorting run in a thread, so that lists are served meanwhile."""
    state, overrides, now = service.state, service.scheduler.overrides, service.clock()
    pipeline, recent = catalogue.pipeline_of(state), state.stories.recent(now)
    names, titles = pipeline.learner.items.names, pipeline.filter.column("title")
    wanted = catalogue.live_mask(state, overrides, now) if only_live else np.ones(len(names), bool)
    edition = pipeline.filter.table.puts, len(wanted)
    births = pipeline.catalogue.births[: len(wanted)].copy()

    def search() -> tuple[int, list[tuple[str, float, Floats]]]:
        if (known := _texts.get(pipeline)) is None or known[0] != edition:
            known = _texts[pipeline] = edition, _searchable(names, titles, len(wanted))
        rows = _matching(wanted, words, known[1])
        own = np.concatenate(list(map(pipeline.learner.items.find, _in_pieces(recent.names))))
        places = np.full(len(wanted), NOBODY)
        held = np.flatnonzero((own != NOBODY) & (own < len(wanted)))
        places[own[held]] = held
        keys = np.append(_sort_keys(recent, order), 0)[places[rows]]
        page = rows[np.lexsort((-births[rows], -keys))[offset : offset + limit]]
        found = [(names[row], float(births[row]), recent.hourly(places[row])) for row in page]
        return len(rows), found

    (total, found), site = await asyncio.to_thread(search), recent.site
    measure = READ if site[:, READ].any() else CLICKED
    items, stories = [item for item, _, _ in found], []
    described = catalogue.fields_of(state, items, ["title", "url", "section"])
    for (item, birth, hourly), fields in zip(found, described, strict=True):
        shown, clicks, reads = hourly.sum(axis=0, dtype=float).tolist()
        status, detail = catalogue.obstacle(state, overrides, item, now) or ("live", None)
        stories.append(
            StoryStatus(
                item, fields, birth, status, detail, int(reads), int(shown), clicks,
                *_rate(clicks, shown, state.clicks), _trend(hourly[:, measure], site[:, measure]),
                hourly[:, measure].astype(int).tolist(),
            )
        )  # fmt: skip
    return Stories(total, stories)


def _matching(wanted: Bools, words: str, texts: pl.Series) -> Ints:
    found = texts.is_not_null()
    for word in words.lower().split()[:MOST_WORDS]:
        found &= texts.str.contains(word, literal=True)
    return np.flatnonzero(wanted & found.fill_null(False).to_numpy())


def _searchable(names: list[str], titles: Mapping[int, str | None], count: int) -> pl.Series:
    """Each row's headline and id, or null for a row that is free."""
    texts = [
        f"{titles.get(row) or ''} {names[row]}" if names[row] else None for row in range(count)
    ]
    pieces = (pl.Series(piece, dtype=pl.String) for piece in _in_pieces(texts))
    return pl.concat(pieces).str.to_lowercase()


def _in_pieces(values: list[Value]) -> Iterator[list[Value]]:
    """One long call would keep the interpreter from the requests. There is at least one piece."""
    return (values[first : first + PIECE] for first in range(0, len(values) + 1, PIECE))


def _sort_keys(recent: Recent, order: Order) -> Floats:
    if order == "newest":
        return np.zeros(len(recent.names))
    totals = recent.totals(TREND_HOURS) if order == "trend" else recent.totals()
    if order in ("reads", "trend"):
        return totals[:, READ] if totals[:, READ].any() else totals[:, CLICKED]
    return totals[:, SHOWN if order == "shown" else CLICKED]


def _rate(
    total: float, shown: float, are_clicks: bool
) -> tuple[float | None, float | None, float | None]:
    """The mean response, and for clicks its 95% Jeffreys interval."""
    if not (shown and are_clicks and 0 <= total <= shown):
        return total / shown if shown else None, None, None
    low, high = betaincinv(total + 0.5, shown - total + 0.5, [0.025, 0.975]).tolist()
    return total / shown, min(low, total / shown), max(high, total / shown)


def _trend(own: Floats, site: Floats) -> Trend:
    """Whether its share of the site's traffic differs between the latest hours and those before."""
    (before, lately), (all_before, all_lately) = (
        each[-2 * TREND_HOURS :].reshape(2, -1).sum(axis=1) for each in (own, site)
    )
    share, count = all_lately / max(all_before + all_lately, 1), before + lately
    excess = lately - count * share
    if abs(excess) <= max(2 * np.sqrt(max(count * share * (1 - share), 0)), 0.05 * count):
        return "steady"
    return "rising" if excess > 0 else "falling"
