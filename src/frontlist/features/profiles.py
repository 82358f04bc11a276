"""Describing users by what they chose (Agarwal and Chen 2016, sections 2.2.2 and 8.5.3)."""

from dataclasses import replace

import numpy as np
import polars as pl
from scipy import sparse

from frontlist.data.dataset import Dataset, Names, split_names
from frontlist.data.entities import EntityTable
from frontlist.data.events import Events
from frontlist.data.ids import NOBODY, Index
from frontlist.data.table import Table
from frontlist.errors import InputError
from frontlist.features.encoder import TableEncoder
from frontlist.features.reduced import leading_directions
from frontlist.numerics.arrays import Bools, Floats, Ints

KINDS = ("content", "item", "category")
CONTENT_DIMENSIONS, TOP_ITEMS, TOP_CATEGORIES = 32, 1000, 100
CATEGORY_PRIOR_CLICKS = 10
HALF_LIFE = 90 * 86_400.0


def with_profiles(
    data: Dataset, history: Dataset, kinds: Names = KINDS, half_life: float = HALF_LIFE
) -> Dataset:
    """`data`, with a user feature for each kind of profile.

    `history` must be earlier than the log, or a profile would give the log's responses away.
    """
    times = [each.events.numbers.get("time") for each in (history, data)]
    if times[0] is not None and times[1] is not None and times[0].max() > times[1].min():
        raise InputError("the history must end before the log starts, or responses would leak")
    if times[0] is None or times[1] is None:
        pairs = [
            pl.DataFrame({"user": each.events.users.texts(), "item": each.events.items.texts()})
            for each in (data, history)
        ]
        if len(pairs[0].join(pairs[1], ["user", "item"], "semi")) > 0.9 * len(data):
            raise InputError("the history holds the log's own events, so responses would leak")
    frame, users = profiles(history, kinds, half_life), data.users
    if users is not None:
        own = users.features.frame.with_columns(user=users.ids.texts())
        if np.isfinite(users.valid_from).any():
            own = own.with_columns(valid_from=pl.Series(users.valid_from).replace(-np.inf, None))
        frame = own.join(frame, "user", "full", coalesce=True, maintain_order="left_right")
    table = Table(frame, "the profiles") if users is None else replace(users.features, frame=frame)
    return replace(data, users=EntityTable.from_table(replace(table, row_numbers=None), "user"))


def profiles(history: Dataset, kinds: Names = KINDS, half_life: float = HALF_LIFE) -> pl.DataFrame:
    """A users table with a column for each kind of profile."""
    events, kinds = history.events, split_names(kinds)
    if not kinds or not set(kinds) <= set(KINDS):
        raise InputError(f"a profile must be one of {', '.join(KINDS)}")
    if not half_life > 0:
        raise InputError(f"half_life must be a positive number, not {half_life}")
    if not events.users.names:
        raise InputError(f"{events.source.name} names no users, so it gives no profiles")
    shape = len(events.users.names), len(events.items.names)

    def totals(values: Floats) -> sparse.csr_array:
        return pair_totals(events.users.codes, events.items.codes, values, shape)

    weights, likes = events.column("weight", 1), liked(events)
    views = totals(weights * events.column("views", 1))
    clicks = totals(weights * (events.responses if "views" in events.numbers else likes))
    columns: dict[str, object] = {"user": events.users.names}
    if "item" in kinds:
        top = np.argsort(-views.sum(axis=0), kind="stable")[:TOP_ITEMS]
        clicked, names = clicks[:, top], np.array(events.items.names, object)[top]
        lists = [each.tolist() for each in np.split(names[clicked.indices], clicked.indptr[1:-1])]
        columns["item_profile"] = pl.Series(lists, dtype=pl.List(pl.String))
    if "content" in kinds or "category" in kinds:
        encoder, matrix = _item_features(history)
    if "content" in kinds:
        vectors = unit_rows(matrix[:, 1:])
        recent = totals(weights * likes * recency(events, half_life))
        means = unit_rows(recent) @ (vectors @ leading_directions(vectors, CONTENT_DIMENSIONS))
        columns["content_profile"] = means / (np.linalg.norm(means, axis=1, keepdims=True) + 1e-12)
    if "category" in kinds:
        members = (matrix[:, encoder.bags] > 0).astype(np.float64)
        members = members[
            :, np.sort(np.argsort(-members.sum(axis=0), kind="stable")[:TOP_CATEGORIES])
        ]
        hits, shown = (clicks @ members).toarray(), (views @ members).toarray()
        if events.is_positive_only:  # Each choice was a chance to choose any category.
            shown = np.broadcast_to(views.sum(axis=1)[:, None], hits.shape)
        expected = shown * hits.sum(axis=0) / np.maximum(shown.sum(axis=0), 1e-12)
        lifts = (hits + CATEGORY_PRIOR_CLICKS) / (expected + CATEGORY_PRIOR_CLICKS)
        if lifts.size:
            columns["category_profile"] = np.log(lifts)
    return pl.DataFrame(columns)


def liked(events: Events) -> Bools:
    """A click, or a rating no lower than its user's mean."""
    if events.is_positive_only:
        return np.ones(len(events), bool)
    if not events.not_clicks().any():
        return events.responses > 0
    users = events.users.codes + 1
    means = np.bincount(users, events.responses)[users] / np.bincount(users)[users]
    return events.responses >= means - 1e-9


def recency(events: Events, half_life: float) -> Floats:
    """Each event's weight beside its user's latest."""
    times, users = events.column("time", 0), events.users.codes
    latest = np.full(len(events.users.names) + 1, -np.inf)
    np.maximum.at(latest, users, times)
    return np.exp2(np.maximum((times - latest[users]) / half_life, -40))


def pair_totals(
    users: Ints, items: Ints, values: Floats, shape: tuple[int, int]
) -> sparse.csr_array:
    """The sum of `values` for each named user and item."""
    kept = (users != NOBODY) & (values != 0)
    return sparse.csr_array((values[kept].astype(np.float32), (users[kept], items[kept])), shape)


def unit_rows(matrix: sparse.csr_array, power: int = 2) -> sparse.csr_array:
    layout, lengths = (matrix.indices, matrix.indptr), np.diff(matrix.indptr)
    rows = np.repeat(np.arange(len(lengths)), lengths)
    norms = np.bincount(rows, np.abs(matrix.data, dtype=np.float64) ** power) ** (1 / power)
    values = matrix.data / np.maximum(norms, 1e-300)[rows]
    return sparse.csr_array((values.astype(np.float32), *layout), matrix.shape)


def strongest(matrix: sparse.csr_array, most: int) -> sparse.csr_array:
    """The entries of each row that are largest in size, in falling order."""
    # The bits of a positive float sort as it does, and sorting keys is quicker than `argsort`.
    keys = np.abs(matrix.data).astype(np.float32).view(np.int32).astype(np.int64) << 32
    keys = np.arange(matrix.nnz) - keys
    firsts, sizes = matrix.indptr[:-1], np.diff(matrix.indptr)
    for first, size in zip(firsts[sizes > 1].tolist(), sizes[sizes > 1].tolist(), strict=True):
        keys[first : first + size].sort()
    starts = np.append(0, (sizes := np.minimum(sizes, most)).cumsum())
    at = keys[np.repeat(firsts - starts[:-1], sizes) + np.arange(starts[-1])] & 0xFFFFFFFF
    return sparse.csr_array((matrix.data[at], matrix.indices[at], starts), matrix.shape)


def _item_features(history: Dataset) -> tuple[TableEncoder, sparse.csr_array]:
    """A row for each item in the history."""
    encoder, layout = TableEncoder(), history.layout
    if history.items is not None:
        items = history.items.latest()
        encoder = TableEncoder.fit(items.features, layout.categorical, encodings=layout.encodings)
    if not encoder.columns:
        raise InputError("content and category profiles need an items table with features")
    matrix = encoder.encode(items.features, len(items.ids.names)).matrix
    matrix.resize(matrix.shape[0] + 1, matrix.shape[1])  # where `NOBODY` lands
    return encoder, matrix[Index(items.ids.names).find(history.events.items.names)]
