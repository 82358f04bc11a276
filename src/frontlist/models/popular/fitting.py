"""What a most-popular model learns from a whole log before it follows the events."""

from dataclasses import replace

import numpy as np
import polars as pl

from frontlist.data.cells import as_text
from frontlist.data.dataset import Dataset
from frontlist.data.entities import EntityTable
from frontlist.data.events import Events
from frontlist.data.ids import NOBODY, IdColumn, Index
from frontlist.data.stories import Stories
from frontlist.data.table import Table
from frontlist.errors import InputError
from frontlist.models.popular.segments import Tree, learn_tree
from frontlist.numerics.arrays import Floats, Ints, group_by
from frontlist.online.gamma import SHAPE

COUNTED, PRIOR_CLICKS = 8, 10.0
CLEAR_GAIN = 15.0  # in log-likelihood; chance gives this much about once in 10,000 logs
NO_EFFECT = np.ones(1)


def _rows_of(table: EntityTable, ids: IdColumn) -> tuple[Table, Ints]:
    """The table's features and a last, empty row; and the row for each of `ids.names`."""
    table = table.latest()
    frame = table.features.frame
    rows = Index(table.ids.names).find(ids.names)
    padded = pl.concat([frame, frame.clear(1)]) if frame.width else frame
    numbers = table.features.row_numbers
    numbers = None if numbers is None else np.append(numbers, 0)
    features = replace(table.features, frame=padded, row_numbers=numbers)
    return features, np.where(rows == NOBODY, len(table.ids.names), rows)


def item_features(data: Dataset) -> Table:
    """A row for each item of the log, from the items table and the log's item columns."""
    items = data.events.items
    logged = data.events.features.item
    logged = logged.take(items.first_rows()) if logged.frame.width else logged
    if data.items is None or not data.items.features.frame.width:
        return logged
    table, rows = _rows_of(data.items, items)
    table = table.take(rows)
    others = [cells for cells in logged.frame if not table.find(cells.name)]
    return replace(table, frame=table.frame.hstack(others))


def story_numbers(data: Dataset, features: Table) -> Ints:
    """For each item of the log, the first item of its story. `features` is `item_features`."""
    names = data.events.items.names
    stories, rows = Stories(Index(names)), np.arange(len(names))
    stories.put(rows, features)
    return stories.firsts(rows)


def require_columns(data: Dataset, segments: list[str], category: str | None) -> None:
    features = data.events.features
    for name in segments:
        tables = features.event, features.user, *([data.users.features] if data.users else [])
        if not any(table.find(name) for table in tables):
            raise InputError(
                f"there is no feature {name!r} to take segments from. Put it in the users table, "
                f"or if it is in the log give --user-features {name}"
            )
    if category and not item_features(data).find(category):
        raise InputError(
            f"the items have no feature {category!r} to take categories from. Put it in the items "
            f"table, or if it is in the log give --item-features {category}"
        )


def fit_tree(
    data: Dataset,
    clicks: Floats,
    views: Floats,
    category: str | None,
    branches: int,
    depth: int,
    seed: int,
) -> Tree:
    """Without a `category` column, each item is a category of its own."""
    events, items = data.events, data.events.items.codes
    if data.users is None:
        table, rows = events.features.user, np.arange(len(events))
    else:
        table, named = _rows_of(data.users, events.users)
        rows = np.append(named, len(table) - 1)[events.users.codes]
    categories = items
    if category:
        described = item_features(data)
        categories = IdColumn.of(as_text(described, described.require(category))).codes[items] + 1
    prior_views = SHAPE * (views.sum() + 1) / (clicks.sum() + 1)
    rates = (np.bincount(items, clicks) + SHAPE) / (np.bincount(items, views) + prior_views)
    return learn_tree(
        table, data.layout.categorical, rows, categories,
        clicks, views * rates[items], branches, depth, seed,
    )  # fmt: skip


def times_seen(events: Events) -> Ints:
    """For events in time order, how often each one's user had seen its item, up to a limit."""
    users, items = events.users.codes + 1, events.items.codes
    order = group_by(items, len(events.items.names))[0]
    order = order[group_by(users[order], len(events.users.names) + 1)[0]]
    is_first = np.r_[True, (np.diff(users[order]) != 0) | (np.diff(items[order]) != 0)]
    places, before = np.arange(len(order)), np.empty(len(order), np.int64)
    before[order] = places - np.maximum.accumulate(places * is_first)
    return np.where(events.users.codes == NOBODY, 0, np.minimum(before, COUNTED - 1))


def fit_repeats(items: Ints, seen: Ints, clicks: Floats, views: Floats) -> Floats:
    """A multiplier for each count of times seen, or `NO_EFFECT` if the log shows none clearly."""
    cells, size = items.astype(np.int64) * COUNTED + seen, (items.max() + 1) * COUNTED
    clicked, shown = (
        np.bincount(cells, each, size).reshape(-1, COUNTED) for each in (clicks, views)
    )
    by_item, by_count, effects, fits = (
        clicked.sum(axis=1),
        clicked.sum(axis=0),
        np.ones(COUNTED),
        [],
    )
    if not by_count[0]:
        return NO_EFFECT
    for _ in range(50):
        exposure = shown @ effects
        prior_views = SHAPE * exposure.sum() / by_item.sum()
        rates = (by_item + SHAPE) / (exposure + prior_views)
        expected = rates @ shown
        fits.append(by_item @ np.log(rates) + by_count @ np.log(effects) - expected @ effects)
        # Each count's effect is shrunk toward the one before it.
        effect = by_count[0] / expected[0]
        for count in range(COUNTED):
            effect = (by_count[count] + PRIOR_CLICKS) / (expected[count] + PRIOR_CLICKS / effect)
            effects[count] = effect
        effects /= effects[0]
    return effects if fits[-1] > fits[0] + CLEAR_GAIN else NO_EFFECT
