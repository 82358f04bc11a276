"""The items that could be shown, and lists of them that are stored end to end."""

from collections.abc import Iterable

import numpy as np

from frontlist.data.dataset import Dataset
from frontlist.data.entities import EntityTable
from frontlist.data.ids import NOBODY, Index
from frontlist.numerics.arrays import Floats, Ints


def all_items(data: Dataset, others: Iterable[str] = ()) -> list[str]:
    """Those of the log and of the items table, sorted."""
    listed = data.items.ids.names if data.items else ()
    return sorted({*data.events.items.names, *listed, *others})


def lifetimes(index: Index, table: EntityTable | None) -> tuple[Floats, Floats]:
    """When each item starts and ends. One that the table lacks is always live."""
    starts, ends = np.full(len(index), -np.inf), np.full(len(index), np.inf)
    if table is not None:
        rows = index.find((table := table.latest()).ids.names)
        starts[rows], ends[rows] = table.starts, table.ends
    return starts, ends


def find_in_lists(starts: Ints, members: Ints, lists: Ints, items: Ints) -> Ints:
    """For each of `lists` and `items`, the item's place in `members`, or `NOBODY`.

    >>> find_in_lists(np.array([0, 2, 3]), np.array([5, 4, 5]), np.array([1, 1]), np.array([5, 4]))
    array([ 2, -1])
    """
    width = np.int64(max(members.max(), items.max()) + 1)
    keys = np.repeat(np.arange(len(starts) - 1) * width, np.diff(starts)) + members
    order, wanted = np.argsort(keys, kind="stable"), lists * width + items
    found = order.take(keys[order].searchsorted(wanted), mode="clip")
    return np.where((keys[found] == wanted) & (lists != NOBODY) & (items != NOBODY), found, NOBODY)
