"""Which items may be shown, and to whom."""

import copy

import numpy as np
import polars as pl
from scipy import sparse

from frontlist.data.ids import NOBODY
from frontlist.models.roster import Roster
from frontlist.numerics.arrays import Floats, Ints, grown
from frontlist.numerics.jit import kernel

# An unlisted item has only been named as a candidate: it is shown to callers who name it.
UNLISTED, LISTED, REMOVED = range(3)
STATUSES = pl.Enum(["unlisted", "listed", "removed"])
NO_ROWS = np.zeros(0, np.int32)


class Catalogue:
    """Items' lifetimes and users' histories, by the learner's row numbers."""

    def __init__(self, roster: Roster, now: float) -> None:
        self._status = np.full(len(roster.items), LISTED, np.int8)
        self._starts, self._ends = roster.starts.copy(), roster.ends.copy()
        self.births = np.where(np.isfinite(roster.starts), roster.starts, now)
        """When each item started, or else when it was first met."""
        self._covered = len(roster.items)
        self._pool, self._pool_span = NO_ROWS, (np.inf, -np.inf)
        self._marks, self._stamp = np.zeros(len(roster.items), np.int64), 0

        self._fitted_seen = roster.seen_starts, roster.seen_items
        # Online history is a linked list for each user. Link 0 ends a list.
        self._heads, self._links, self._used = np.zeros(0, np.int64), np.zeros((1, 2), np.int64), 1

    def reach(self, items: int, now: float) -> None:
        """Cover this many item rows."""
        if items > (known := len(self._status)):
            self._status, self._marks = grown(self._status, items), grown(self._marks, items)
            self._starts, self._ends = grown(self._starts, items), grown(self._ends, items)
            self._starts[known:], self._ends[known:] = -np.inf, np.inf
        if items > self._covered:
            self.births = grown(self.births, items)
            self.births[self._covered : items], self._covered = now, items

    def put(self, rows: Ints, starts: Floats | float, ends: Floats | float) -> None:
        self._starts[rows], self._ends[rows] = starts, ends
        self.births[rows] = np.where(np.isfinite(starts), starts, self.births[rows])
        self._set_status(rows, LISTED)

    def replace(self, rows: Ints, table: pl.DataFrame) -> None:
        """Set these rows' `status`, `starts`, `ends` and `birth`. Other items become unlisted."""
        self._status[:] = UNLISTED
        starts, ends = table["starts"].fill_null(-np.inf), table["ends"].fill_null(np.inf)
        self.put(rows, starts.to_numpy(), ends.to_numpy())
        self.births[rows] = table["birth"].to_numpy()
        self._status[rows] = table["status"].cast(STATUSES).to_physical().to_numpy()

    def absence(self, row: int, now: float, is_named: bool) -> tuple[str, str] | None:
        """Why an item is not on offer, if it is not."""
        if self._status[row] == REMOVED:
            return "deleted", "It was deleted."
        if self._status[row] == UNLISTED and not is_named:
            return "unlisted", "It has only been a candidate, and was never added as an item."
        if now < self._starts[row]:
            return "not_started", f"It starts in {self._starts[row] - now:,.0f} seconds."
        if now >= self._ends[row]:
            return "ended", f"It ended {now - self._ends[row]:,.0f} seconds ago."
        return None

    def remove(self, rows: Ints) -> None:
        self._set_status(rows, REMOVED)

    def pool(self, now: float) -> Ints:
        """The listed items that are live. It is kept until the next one starts or ends."""
        if not self._pool_span[0] <= now < self._pool_span[1]:
            listed = np.flatnonzero(self._status == LISTED).astype(np.int32)
            starts, ends = self._starts[listed], self._ends[listed]
            self._pool = listed[(starts <= now) & (now < ends)]
            changes = np.concatenate([starts, ends, [-np.inf, np.inf]])
            self._pool_span = changes[changes <= now].max(), changes[changes > now].min()
        return self._pool

    def live(self, rows: Ints, now: float) -> Ints:
        """Those of these candidates that may be shown."""
        is_current = (self._starts[rows] <= now) & (now < self._ends[rows])
        return rows[is_current & (self._status[rows] != REMOVED)]

    def lifetimes(self, rows: Ints) -> tuple[Floats, Floats]:
        return self._starts[rows], self._ends[rows]

    def starting(self, after: float, before: float) -> Ints:
        soon = (after < self._starts) & (self._starts < before)
        return np.flatnonzero(soon & (self._status == LISTED)).astype(np.int32)

    def note_seen(self, users: Ints, items: Ints, user_count: int) -> None:
        self._heads = grown(self._heads, user_count)
        self._links = grown(self._links, self._used + len(items))
        self._used = _link(users, items, self._heads, self._links, self._used)

    def has_seen_any(self, user: int) -> bool:
        starts, heads = self._fitted_seen[0], self._heads
        in_fit = 0 <= user < len(starts) - 1 and starts[user] < starts[user + 1]
        return bool(in_fit or (0 <= user < len(heads) and heads[user]))

    @property
    def noted(self) -> int:
        """How much the histories have grown since the fit."""
        return self._used - 1

    def forget_seen(self, users: Ints) -> None:
        self._heads[users[users < len(self._heads)]] = 0
        starts, items = self._fitted_seen
        users = users[users < len(starts) - 1]
        if (starts[users] < starts[users + 1]).any():
            counts, kept = np.diff(starts), np.ones(len(starts) - 1, bool)
            kept[users] = False
            starts = np.append(0, np.cumsum(counts * kept)).astype(starts.dtype)
            self._fitted_seen = starts, items[kept.repeat(counts)]

    def seen(self, users: Ints) -> sparse.csr_array:
        """The users' histories, with a column for each item row."""
        (starts, items), width = self._fitted_seen, len(self._status)
        # The extra row is empty, and stands for every user that the fit did not know.
        layout = np.ones(len(items), bool), items, np.append(starts, starts[-1])
        fitted = sparse.csr_array(layout, (len(starts), width))[np.minimum(users, len(starts) - 1)]
        places = np.flatnonzero((users >= 0) & (users < len(self._heads)))
        links, pairs = self._heads[users[places]], []
        while (going := links != 0).any():  # One step down every list at once.
            places, (noted, links) = places[going], self._links[links[going]].T
            pairs.append(np.array([places, noted]))
        if not pairs:
            return fitted
        cells = np.hstack(pairs)
        return fitted + sparse.csr_array((np.ones(cells.shape[1], bool), cells), fitted.shape)

    def frozen(self) -> "Catalogue":
        """Its histories as they are now, for another thread to read. Links are only ever added."""
        twin = copy.copy(self)
        twin._heads = self._heads.copy()
        return twin

    def eligible(
        self, users: Ints, bounds: Ints, offered: Ints, excluded: Ints, now: float
    ) -> tuple[Ints, Ints]:
        """Visit `v` is offered `offered[bounds[v, 0]:bounds[v, 1]]`. Returns what remains of it.

        That is each live item once, less `excluded` and the history of `users[v]`, as the start
        of each visit's run and the runs themselves.
        """
        stamp, self._stamp = self._stamp, self._stamp + len(users)
        return _eligible(
            users, bounds, offered, excluded, now, self._status, self._starts, self._ends,
            *self._fitted_seen, self._heads, self._links, self._marks, stamp,
        )  # fmt: skip

    def _set_status(self, rows: Ints, status: int) -> None:
        self._status[rows] = status
        self._pool_span = np.inf, -np.inf


@kernel
def _link(users: Ints, items: Ints, heads: Ints, links: Ints, used: int) -> int:
    for n, user in enumerate(users):
        links[used, 0], links[used, 1] = items[n], heads[user]
        heads[user] = used
        used += 1
    return used


@kernel
def _eligible(
    users: Ints,
    bounds: Ints,
    offered: Ints,
    excluded: Ints,
    now: float,
    status: Ints,
    item_starts: Floats,
    item_ends: Floats,
    seen_starts: Ints,
    seen_items: Ints,
    heads: Ints,
    links: Ints,
    marks: Ints,
    stamp: int,
) -> tuple[Ints, Ints]:
    """`marks[item] == stamp` rules an item out. A new stamp for each visit saves clearing them."""
    most = 0
    for visit in range(len(users)):
        most += bounds[visit, 1] - bounds[visit, 0]
    starts, kept, count = np.zeros(len(users) + 1, np.int64), np.empty(most, np.int32), 0
    for visit, user in enumerate(users):
        stamp += 1
        for item in excluded:
            if item != NOBODY:
                marks[item] = stamp
        if 0 <= user < len(seen_starts) - 1:
            for n in range(seen_starts[user], seen_starts[user + 1]):
                marks[seen_items[n]] = stamp
        link = heads[user] if 0 <= user < len(heads) else 0
        while link:
            marks[links[link, 0]] = stamp
            link = links[link, 1]
        for n in range(bounds[visit, 0], bounds[visit, 1]):
            item = offered[n]
            is_live = status[item] != REMOVED and item_starts[item] <= now < item_ends[item]
            if is_live and marks[item] != stamp:
                marks[item] = stamp
                kept[count] = item
                count += 1
        starts[visit + 1] = count
    return starts, kept[:count]
