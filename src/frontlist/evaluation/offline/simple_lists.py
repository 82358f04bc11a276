"""What a site could show with no model: trending, co-visits, newest first and most popular.

Each is tuned on the end of the training rows, and then learns every view as it comes.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from frontlist.numerics.arrays import Floats, Ints
from frontlist.numerics.jit import kernel
from frontlist.online.gaussian import DAY, HOUR

TRENDING, CO_VISITS, NEWEST, POPULAR = NAMES = (
    "trending",
    "co-visits",
    "newest-first",
    "most-popular",
)
HALF_LIVES = 120, 300, 900, HOUR, 3 * HOUR, 12 * HOUR, 2 * DAY, 8 * DAY, 32 * DAY, 128 * DAY
MEMORIES = 3, 30, 1000  # of co-visits, as multiples of trending's half-life
MIXES = np.array([0.03, 0.1, 0.3, 1, 3, 10])  # of trending, beside co-visits
TUNING_LISTS, LAST_READS, MOST_FOLLOWERS = 3000, 3, 4000
_TREND_ONLY = np.ones(1)


class Reads(NamedTuple):
    """Views in time order, and then an entry for each item."""

    readers: Ints
    items: Ints
    times: Floats
    starts: Floats
    ends: Floats
    tie_breaks: Floats


class SimpleLists:
    def __init__(
        self, reads: Reads, trained: Ints, asked: Ints, k: int, rng: np.random.Generator
    ) -> None:
        """`trained` and `asked` are the places in `reads` to tune on and to test on."""
        self._reads, self._asked, self._k = reads, asked, k
        self.tuned_on = np.sort(rng.permutation(trained[len(trained) // 2 :])[:TUNING_LISTS])

    def ranks(self, name: str) -> Ints:
        """Where each asked view's item stood on the list, from 0, or `k` if not on it."""
        if name == CO_VISITS:
            memory, mix = self._co_visits
            return self._run(self._asked, self.half_life, memory, np.array([mix]))[0]
        half_life = self.half_life if name == TRENDING else np.inf if name == POPULAR else 0.0
        return self._run(self._asked, half_life)[0]

    @cached_property
    def half_life(self) -> float:
        return max(HALF_LIVES, key=lambda each: self._gains(self._run(self.tuned_on, each))[0])

    @cached_property
    def _co_visits(self) -> tuple[float, float]:
        memories = self.half_life * np.array(MEMORIES, float)
        gains = np.array(
            [self._gains(self._run(self.tuned_on, self.half_life, m, MIXES)) for m in memories]
        )
        memory, mix = np.unravel_index(gains.argmax(), gains.shape)
        return memories[memory], MIXES[mix]

    def _gains(self, ranks: Ints) -> Floats:
        return ((ranks < self._k) / np.log2(ranks + 2)).sum(axis=1)

    def _run(
        self, asked: Ints, half_life: float, memory: float = 0.0, mixes: Floats = _TREND_ONLY
    ) -> Ints:
        return _stream(self._reads, asked, float(half_life), float(memory), mixes, self._k)


@kernel
def _stream(
    reads: Reads, asked: Ints, half_life: float, memory: float, mixes: Floats, k: int
) -> Ints:
    """A row of ranks for each mix. A `half_life` of 0 is newest first, and a `memory` of 0 has no
    co-visits: the share of those who read each of the reader's last items and then this one.
    """
    readers, items, times, starts, ends, tie_breaks = reads
    ranks, count = np.full((len(mixes), len(asked)), k), len(starts)
    births = np.where(np.isfinite(starts), starts, np.inf)
    log_counts, log_total = np.full(count, -np.inf), -np.inf
    # Each view links to its reader's one before, and to the views that followed the same items.
    last_of_reader, before = np.full(readers.max() + 2, -1), np.full(len(items), -1)
    last_follower, followers = (
        np.full(count, -1),
        np.full(len(items) * LAST_READS * (memory > 0), -1),
    )
    trend, together, is_barred = np.empty(count), np.zeros(count), np.empty(count, np.bool_)
    number = 0
    for view, item in enumerate(items):
        if number == len(asked):
            break
        reader, time = readers[view], times[view]
        before[view] = last_of_reader[reader] if reader >= 0 else -1
        if view == asked[number]:
            for other in range(count):
                is_barred[other], together[other] = not births[other] <= time < ends[other], 0
                trend[other] = log_counts[other] - log_total if half_life else births[other]
            earlier, back = before[view], 0
            while earlier >= 0:
                is_barred[items[earlier]] = True
                if memory and back < LAST_READS:
                    _add_followers(
                        last_follower[items[earlier]],
                        followers,
                        reads,
                        time,
                        memory,
                        0.5**back,
                        together,
                    )
                earlier, back = before[earlier], back + 1
            for other in range(count * (memory > 0)):
                trend[other] = np.exp(trend[other]) if trend[other] > -30 else 0.0
            for which in range(len(mixes) * (not is_barred[item])):
                own, ahead = together[item] + mixes[which] * trend[item], 0
                for other in range(count):
                    score = together[other] + mixes[which] * trend[other]
                    wins_tie = (score == own) & (tie_breaks[other] > tie_breaks[item])
                    ahead += ((score > own) | wins_tie) & (not is_barred[other])
                ranks[which, number] = min(ahead, k)
            number += 1
        if half_life:
            weight = np.log(2) * (time - times[0]) / half_life
            log_counts[item], log_total = (
                np.logaddexp(log_counts[item], weight),
                np.logaddexp(log_total, weight),
            )
        births[item], earlier = min(births[item], time), before[view]
        for back in range(LAST_READS * (memory > 0)):
            if earlier >= 0:
                link = view * LAST_READS + back
                followers[link], last_follower[items[earlier]] = last_follower[items[earlier]], link
                earlier = before[earlier]
        last_of_reader[reader] = view
    return ranks


@kernel
def _add_followers(
    first: int,
    followers: Ints,
    reads: Reads,
    now: float,
    memory: float,
    share: float,
    together: Floats,
) -> None:
    weights, items, count, link = (
        np.empty(MOST_FOLLOWERS),
        np.empty(MOST_FOLLOWERS, np.int64),
        0,
        first,
    )
    while link >= 0 and count < MOST_FOLLOWERS:
        view = link // LAST_READS
        weights[count] = np.exp2((reads.times[view] - now) / memory - link % LAST_READS)
        items[count], count, link = reads.items[view], count + 1, followers[link]
    total = weights[:count].sum() + 3
    for n in range(count):
        together[items[n]] += share * weights[n] / total
