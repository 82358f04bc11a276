"""What the service knows of its items: their fields, and whether they can be shown."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from frontlist.data.ids import NOBODY
from frontlist.numerics.arrays import Bools
from frontlist.recommender.overrides import Overrides
from frontlist.recommender.pipeline import Pipeline
from frontlist.recommender.reasons import Reason, broken_rule
from frontlist.recommender.rules import Rules
from frontlist.service.messages import NotFound
from frontlist.service.state import State


def pipeline_of(state: State) -> Pipeline:
    """Every model has the same catalogue, so the first speaks for all."""
    return state.recommenders()[0].pipeline


def fields_of(
    state: State, items: Sequence[str], names: Sequence[str]
) -> list[dict[str, str | None]]:
    pipeline = pipeline_of(state)
    columns = {name: pipeline.filter.column(name) for name in names}
    rows = pipeline.learner.items.find(items).tolist()
    return [{name: cells.get(row) for name, cells in columns.items()} for row in rows]


def require_known(state: State, item: str) -> None:
    if pipeline_of(state).learner.items.row(item) == NOBODY and state.without_retired([item]):
        raise NotFound(f"no item has the id {item!r}. Letter case counts")


def is_listed(state: State, item: str, now: float) -> bool:
    """Whether the site itself has added it, and it has started."""
    pipeline = pipeline_of(state)
    if (row := pipeline.learner.items.row(item)) == NOBODY:
        return False
    return (absence := pipeline.catalogue.absence(row, now, False)) is None or absence[0] == "ended"


def deleted_among(state: State, items: Sequence[str]) -> set[str]:
    """Those that ended and were then freed from memory count too."""
    pipeline = pipeline_of(state)
    rows = pipeline.learner.items.find(items)
    removed = np.flatnonzero(np.isin(rows, pipeline.catalogue.removed())).tolist()
    return {items[place] for place in removed} | (set(items) - set(state.without_retired(items)))


def with_lifetimes(state: State, rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """A row that gives no `starts` or `ends` keeps those that its item has."""
    pipeline = pipeline_of(state)
    known = pipeline.learner.items.find([row["item"] for row in rows])
    places = np.flatnonzero(known != NOBODY)
    for name, times in zip(
        ("starts", "ends"), pipeline.catalogue.lifetimes(known[places]), strict=True
    ):
        for place, time in zip(places.tolist(), times.tolist(), strict=True):
            if math.isfinite(time):
                rows[place].setdefault(name, time)
    for row in rows:
        if row.get("starts", -math.inf) >= row.get("ends", math.inf):
            del row["starts"]  # An end is never undone by a start.
    return rows


def live_mask(state: State, overrides: Overrides, now: float, module: str | None = None) -> Bools:
    """By item row, whether this module, or else any, can show it."""
    pipeline = pipeline_of(state)
    pool, items = pipeline.catalogue.pool(now), pipeline.learner.items
    live = np.zeros(len(items) + 1, bool)
    for name, rules in _modules(state, module):
        own = np.zeros_like(live)
        own[pool[pipeline.passes(pool, rules, now)]] = True
        own[_banned(pipeline, overrides, now, name)] = False
        live |= own
    return live[:-1]


def obstacle(
    state: State, overrides: Overrides, item: str, now: float, module: str | None = None
) -> Reason | None:
    """Why `live_mask` leaves an item out, if it does."""
    pipeline = pipeline_of(state)
    if (row := pipeline.learner.items.row(item)) == NOBODY:
        return "ended", "It ended or was deleted some time ago."
    if absence := pipeline.catalogue.absence(row, now, False):
        return absence
    found = [
        ("banned", "An editor banned it.")
        if row in _banned(pipeline, overrides, now, name)
        else broken_rule(pipeline, rules, row, now)
        for name, rules in _modules(state, module)
    ]
    return found[0] if all(found) else None


def _banned(pipeline: Pipeline, overrides: Overrides, now: float, module: str | None) -> list[int]:
    rows = pipeline.learner.items.find(list(overrides.in_force(now, module).bans)).tolist()
    return [version for row in rows for version in pipeline.versions.stories.versions(row)]


def _modules(state: State, module: str | None) -> list[tuple[str | None, Rules]]:
    settings = state.settings
    if module is not None:
        return [(module, settings.modules.get(module, settings.rules))]
    return [(None, settings.rules), *settings.modules.items()]
