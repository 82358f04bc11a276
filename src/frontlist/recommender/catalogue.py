"""Which items may be shown, and what each user has already seen or been shown."""

import copy
from collections.abc import Callable, Iterable, Mapping

import numpy as np
import polars as pl
from scipy import sparse

from frontlist.data.ids import NOBODY
from frontlist.display.numbers import duration
from frontlist.models.base import Learner
from frontlist.models.entities import NO_ROWS
from frontlist.models.vocabulary import ROW
from frontlist.numerics.arrays import Bools, Floats, Ints, grown
from frontlist.numerics.jit import inlined, kernel
from frontlist.online.gaussian import DAY
from frontlist.online.views.choice import Lifetimes

# An unlisted item has only been named as a candidate: it is shown to callers who name it.
# A viewed one has only had page views: it is shown until the site lists items of its own.
UNLISTED, LISTED, REMOVED, VIEWED = range(4)
STATUSES = pl.Enum(["unlisted", "listed", "removed", "viewed"])


class Catalogue:
    """Items' lifetimes and users' histories, by the learner's row numbers."""

    def __init__(self, learner: Learner, clock: Callable[[], float]) -> None:
        vocabulary, now, self.clock = learner.vocabulary, clock(), clock
        learner.items.owners.append(self)
        learner.users.owners.append(self)
        self._status = np.full(len(vocabulary.items), LISTED, np.int8)
        self.starts, self._ends = vocabulary.starts.copy(), vocabulary.ends.copy()
        self.births = np.where(np.isfinite(vocabulary.starts), vocabulary.starts, now)
        """When each item started, or else when it was first met."""
        self.has_starts = bool(np.isfinite(self.starts).any())
        self.has_listings = vocabulary.item_table is not None
        if vocabulary.views is not None:
            self.births, self._status[:] = vocabulary.views.births.copy(), VIEWED
            self._status[vocabulary.item_frame()[ROW].to_numpy()] = LISTED
        self._items = learner.items
        self._pool, self._pool_span = NO_ROWS, (np.inf, -np.inf)
        self._marks, self._stamp = np.zeros(len(vocabulary.items), np.int64), 0

        self._fitted_seen = vocabulary.seen_starts, vocabulary.seen_items
        # Online history is a linked list for each user. Link 0 ends a list.
        self._heads, self._links, self._used = np.zeros(0, np.int64), np.zeros((1, 2), np.int64), 1
        self.noted = 0
        """How much the histories have grown since the fit."""

    def start_rows(self, side: str, rows: Ints) -> None:
        if side == "item":
            count = int(rows.max()) + 1
            self._status, self._marks = grown(self._status, count), grown(self._marks, count)
            self.starts, self._ends = grown(self.starts, count), grown(self._ends, count)
            self.births = grown(self.births, count)
            self.starts[rows], self._ends[rows], self.births[rows] = -np.inf, np.inf, self.clock()

    def reset_rows(self, side: str, rows: Ints) -> None:
        dropped = np.zeros(len(self._status), bool)
        if side == "item":
            self.start_rows(side, rows)
            self._set_status(rows, UNLISTED)
            dropped[rows] = True
        else:
            self._forget_seen(rows)
        # New arrays, since a frozen copy may be reading the old ones.
        self._heads, links = self._heads.copy(), np.zeros((self._used, 2), np.int64)
        self._used = _compact(self._heads, self._links, dropped, links)
        self._links = links

    def put(self, rows: Ints, starts: Floats | float, ends: Floats | float) -> None:
        self.starts[rows], self._ends[rows] = starts, ends
        self.births[rows] = np.where(np.isfinite(starts), starts, self.births[rows])
        self._set_status(rows, LISTED)
        self.has_starts |= bool(np.isfinite(starts).any())

    def note_viewed(self, rows: Ints) -> None:
        if len(rows := rows[self._status[rows] == UNLISTED]):
            self._set_status(rows, VIEWED)

    def note_shown(self, rows: Ints) -> None:
        """Items that a site reports responses to were in its lists."""
        self._set_status(rows, LISTED)

    def lifetimes_now(self) -> Lifetimes:
        return Lifetimes(
            self.births[: len(self._items)], self._ends, self._status, self._is_offered
        )

    @property
    def _is_offered(self) -> Bools:
        return np.array([False, True, False, not self.has_listings])

    def replace(self, rows: Ints, table: pl.DataFrame) -> None:
        """Set these rows' `status`, `starts`, `ends` and `birth`. Other items become unlisted.

        An item that the fit knew only from its page views stays so, and keeps its age.
        """
        viewed = np.flatnonzero(self._status == VIEWED)
        births, self._status[:] = self.births[viewed], UNLISTED
        starts, ends = table["starts"].fill_null(-np.inf), table["ends"].fill_null(np.inf)
        self.put(rows, starts.to_numpy(), ends.to_numpy())
        self.births[rows] = table["birth"].to_numpy()
        self._status[rows] = table["status"].cast(STATUSES).to_physical().to_numpy()
        self.births[viewed] = births
        self._status[viewed[self._status[viewed] != REMOVED]] = VIEWED

    def absence(self, row: int, now: float, is_named: bool) -> tuple[str, str] | None:
        """Why an item is not on offer, if it is not."""
        if self._status[row] == REMOVED:
            return "deleted", "It was deleted."
        if self._status[row] == UNLISTED and not is_named:
            return "unlisted", "It has only been a candidate, and was never added as an item."
        if self._status[row] == VIEWED and self.has_listings and not is_named:
            return "unlisted", "It has only had page views, and was never added as an item."
        if now < self.starts[row]:
            return "not_started", f"It starts in {duration(self.starts[row] - now)}."
        if now >= self._ends[row]:
            return "ended", f"It ended {duration(now - self._ends[row])} ago."
        return None

    def remove(self, rows: Ints) -> None:
        self._set_status(rows, REMOVED)

    def removed(self) -> list[int]:
        return np.flatnonzero(self._status == REMOVED).tolist()

    def pool(self, now: float) -> Ints:
        """The listed items that are live. It is kept until the next one starts or ends."""
        if not self._pool_span[0] <= now < self._pool_span[1]:
            listed = np.flatnonzero(self._is_offered[self._status]).astype(np.int32)
            starts, ends = self.starts[listed], self._ends[listed]
            self._pool = listed[(starts <= now) & (now < ends)]
            changes = np.concatenate([starts, ends, [-np.inf, np.inf]])
            self._pool_span = changes[changes <= now].max(), changes[changes > now].min()
        return self._pool

    def lifetimes(self, rows: Ints) -> tuple[Floats, Floats]:
        return self.starts[rows], self._ends[rows]

    def starting(self, after: float, before: float) -> Ints:
        soon = (after < self.starts) & (self.starts < before)
        return np.flatnonzero(soon & (self._status == LISTED)).astype(np.int32)

    def note_seen(self, users: Ints, items: Ints, user_count: int) -> None:
        self._heads = grown(self._heads, user_count)
        self._links = grown(self._links, self._used + len(items))
        self._used = _link(users, items, self._heads, self._links, self._used)
        self.noted += len(items)

    def has_seen_any(self, user: int) -> bool:
        starts, heads = self._fitted_seen[0], self._heads
        in_fit = 0 <= user < len(starts) - 1 and starts[user] < starts[user + 1]
        return bool(in_fit or (0 <= user < len(heads) and heads[user]))

    def _forget_seen(self, users: Ints) -> None:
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
        self,
        users: Ints,
        bounds: Ints,
        offered: Ints,
        excluded: Ints,
        now: float | None,
        to_first: Ints = NO_ROWS,
    ) -> tuple[Ints, Ints]:
        """Visit `v` is offered `offered[bounds[v, 0]:bounds[v, 1]]`. Returns what remains of it.

        That is each live item once, less `excluded` and the history of `users[v]`, as the start
        of each visit's run and the runs themselves. Without `now`, lifetimes are not checked.
        With `Stories.to_first`, what rules out one version rules out its story.
        """
        stamp, self._stamp = self._stamp, self._stamp + len(users)
        return _eligible(
            users, bounds, offered, excluded, np.nan if now is None else now,
            self._status, self.starts, self._ends,
            *self._fitted_seen, self._heads, self._links, self._marks, stamp, to_first,
        )  # fmt: skip

    def _set_status(self, rows: Ints, status: int) -> None:
        self._status[rows] = status
        self._pool_span = np.inf, -np.inf


class ImpressionCounts:
    """How often each user was shown each item, in this period of the clock and the one before."""

    def __init__(self) -> None:
        self._periods: dict[int, dict[str, dict[str, int]]] = {}

    def note(self, user: str, items: Iterable[str], now: float) -> None:
        if (users := self._periods.get(period := int(now // DAY))) is None:
            self._periods = {at: each for at, each in self._periods.items() if at >= period - 1}
            users = self._periods[period] = {}
        counts = users.setdefault(user, {})
        for item in items:
            counts[item] = counts.get(item, 0) + 1

    def of(self, user: str | None, now: float) -> Mapping[str, int]:
        total: dict[str, int] = {}
        for period, users in self._periods.items():
            if period >= now // DAY - 1 and user in users:
                for item, count in users[user].items():
                    total[item] = total.get(item, 0) + count
        return total

    def move(self, old: str, new: str | None) -> None:
        """Give one user's counts to another, or to nobody."""
        for users in self._periods.values():
            for item, count in users.pop(old, {}).items():
                if new is not None:
                    counts = users.setdefault(new, {})
                    counts[item] = counts.get(item, 0) + count


@kernel
def _link(users: Ints, items: Ints, heads: Ints, links: Ints, used: int) -> int:
    for n, user in enumerate(users):
        links[used, 0], links[used, 1] = items[n], heads[user]
        heads[user] = used
        used += 1
    return used


@kernel
def _compact(heads: Ints, links: Ints, dropped: Ints, kept: Ints) -> int:
    """Copy to `kept` the links that some user still reaches, less those to `dropped` items."""
    used = 1
    for user in range(len(heads)):
        link, last, heads[user] = heads[user], 0, 0
        while link:
            if not dropped[links[link, 0]]:
                kept[used, 0] = links[link, 0]
                if last:
                    kept[last, 1] = used
                else:
                    heads[user] = used
                last, used = used, used + 1
            link = links[link, 1]
    return used


@inlined
def _story(to_first: Ints, item: int) -> int:
    return item + to_first[item] if item < len(to_first) else item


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
    to_first: Ints,
) -> tuple[Ints, Ints]:
    """A mark of `stamp` rules a story out, and one of `-stamp` says that an item is already kept.

    A new stamp for each visit saves clearing them.
    """
    most = 0
    for visit in range(len(users)):
        most += bounds[visit, 1] - bounds[visit, 0]
    starts, kept, count = np.zeros(len(users) + 1, np.int64), np.empty(most, np.int32), 0
    for visit, user in enumerate(users):
        stamp += 1
        for item in excluded:
            if item != NOBODY:
                marks[_story(to_first, item)] = stamp
        if 0 <= user < len(seen_starts) - 1:
            for n in range(seen_starts[user], seen_starts[user + 1]):
                marks[_story(to_first, seen_items[n])] = stamp
        link = heads[user] if 0 <= user < len(heads) else 0
        while link:
            marks[_story(to_first, links[link, 0])] = stamp
            link = links[link, 1]
        for n in range(bounds[visit, 0], bounds[visit, 1]):
            item = offered[n]
            is_live = not (
                status[item] == REMOVED or now < item_starts[item] or now >= item_ends[item]
            )
            if is_live and marks[_story(to_first, item)] != stamp and marks[item] != -stamp:
                marks[item] = -stamp
                kept[count] = item
                count += 1
        starts[visit + 1] = count
    return starts, kept[:count]
