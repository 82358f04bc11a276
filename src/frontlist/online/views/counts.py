"""Decayed counts of what was read, and of what was read with what.

Counts fade by a clock that ticks once for each view of the site. So one bank of half-lives suits a
busy site and a quiet one, and an outage or a wrong timestamp erases nothing.
"""

from typing import NamedTuple

import numpy as np

from frontlist.numerics.arrays import Floats, Ints
from frontlist.numerics.jit import inlined

HALF_LIVES = np.array([10.0, 100.0, 1e3, 1e4, 1e5])
GROWTH, BANK = 2 ** (1 / HALF_LIVES), len(HALF_LIVES)
SHORT, MEDIUM, LONG = 2, 3, 4
"""Places in `HALF_LIVES`."""
HISTORY, PAIRED, LATEST = 20, 10, 5
"""How many of a reader's reads are kept, are paired with a new one, and count as the latest."""
FADE = 0.9  # for each step back
SESSION_GAP = 1800.0

CLOCK, NOW, SECONDS, NEWCOMERS, REGULARS, SAMPLES, NEXT_SAMPLE, TYPICAL = range(8)
VIEW_EVIDENCE, CLICK_EVIDENCE, SITE_WIDTH = range(8, 11)
CLICKS, BY_NEWCOMERS, BY_REGULARS, UNMATCHED_CLICKS, ITEM_WIDTH = range(BANK, BANK + 5)
SCALE, TOTAL = range(2)
MASS, STAMP = range(2)

NEXT_LATELY, NEXT, TOGETHER_LATELY, TOGETHER, KINDS = range(5)
SEGMENT_ROWS, MOST_SOURCES = 256, 4096
PARTNERS, WAYS = 512, 8
FIRST_VISIT, IN_SESSION, RETURNING = 1, 2, 3
"""The keys of the segments that a reader's own history puts them in."""

# Readers without a history can lift an item only so far past what regular readers do.
NEWCOMER_EXCESS, NEWCOMER_ALLOWANCE = 4.0, 2.0
FIRST_TYPICAL = -5.0  # about the score of an item with one view, until a sample says better
EVIDENCE_DECAY = 0.5 ** (1 / 10_000)


class Counts(NamedTuple):
    site: Floats
    clocks: Floats
    """For each half-life: the `SCALE` at which a view now counts, and the scaled `TOTAL`. Scaling
    new views up does the work of scaling all old ones down."""
    items: Floats
    """Scaled views at each half-life, and from `CLICKS` on, further counts."""
    owners: Ints
    """The source that holds each row of the next three: a segment's key, or an item's row + 1."""
    sources: Floats
    """The `MASS` of all that followed the source, in units of its `STAMP` on the clock."""
    partners: Ints
    """Item rows + 1. A partner may take any of `WAYS` places, and displaces the weakest."""
    pairs: Floats
    reads: Ints
    """Each reader's latest item rows, newest first, padded with -1."""
    read_times: Floats


def start_counts() -> Counts:
    site, clocks = np.zeros(SITE_WIDTH), np.array([np.ones(BANK), np.zeros(BANK)])
    site[NOW], site[TYPICAL] = -np.inf, FIRST_TYPICAL
    return Counts(
        site, clocks, np.zeros((0, ITEM_WIDTH)), np.zeros(0, np.int64), np.zeros((0, 2)),
        np.zeros((0, PARTNERS), np.int32), np.zeros((0, PARTNERS), np.float32),
        np.zeros((0, HISTORY), np.int32), np.zeros((0, HISTORY)),
    )  # fmt: skip


def source_rows(items: int) -> int:
    return SEGMENT_ROWS + KINDS * min(items, MOST_SOURCES)


@inlined
def row_of_item(item: int, kind: int) -> int:
    return SEGMENT_ROWS + KINDS * (item % MOST_SOURCES) + kind


@inlined
def row_of_segment(key: int) -> int:
    return key if key <= RETURNING else RETURNING + 1 + key % (SEGMENT_ROWS - RETURNING - 1)


@inlined
def faded(counts: Counts, row: int, half_life: int) -> float:
    """What a unit of a source's row is worth now."""
    return float(np.exp2((counts.sources[row, STAMP] - counts.site[CLOCK]) / HALF_LIVES[half_life]))


@inlined
def standing(last_read: float, now: float) -> int:
    if last_read == -np.inf:
        return FIRST_VISIT
    return IN_SESSION if now - last_read < SESSION_GAP else RETURNING


@inlined
def has_read(counts: Counts, reader: int, item: int) -> bool:
    found = False
    for n in range(HISTORY * (reader >= 0)):
        found |= counts.reads[reader, n] == item
    return found


@inlined
def remember(counts: Counts, reader: int, item: int, time: float) -> None:
    reads, times = counts.reads[reader], counts.read_times[reader]
    for n in range(HISTORY - 1, 0, -1):
        reads[n], times[n] = reads[n - 1], times[n - 1]
    reads[0], times[0] = item, time


@inlined
def note_evidence(counts: Counts, kind: int) -> None:
    counts.site[VIEW_EVIDENCE] *= EVIDENCE_DECAY
    counts.site[CLICK_EVIDENCE] *= EVIDENCE_DECAY
    counts.site[kind] += 1


@inlined
def is_credible(counts: Counts, reader: int, item: int, time: float) -> bool:
    """Whether a view should count, which it does not in a burst from readers who have no past."""
    site, scale, is_regular = counts.site, counts.clocks[SCALE, SHORT], False
    for n in range(HISTORY * (reader >= 0)):
        is_regular |= (
            counts.reads[reader, n] >= 0 and counts.read_times[reader, n] < time - SESSION_GAP
        )
    if not is_regular:
        usual = site[NEWCOMERS] / (site[REGULARS] + 1e-9 * scale)
        vouched = NEWCOMER_EXCESS * counts.items[item, BY_REGULARS] + NEWCOMER_ALLOWANCE * scale
        if counts.items[item, BY_NEWCOMERS] > max(usual, 1.0) * vouched:
            return False
    site[REGULARS if is_regular else NEWCOMERS] += scale
    counts.items[item, BY_REGULARS if is_regular else BY_NEWCOMERS] += scale
    return True


@inlined
def count_view(counts: Counts, reader: int, item: int, segments: Ints, time: float) -> None:
    site, clocks = counts.site, counts.clocks
    if site[CLOCK]:  # A gap counts for an hour at most, so that an outage is not taken for a lull.
        gap = min(max(time - site[NOW], 0.0), 3600.0)
        site[SECONDS] = site[SECONDS] / GROWTH[SHORT] + gap
    site[CLOCK], site[NOW] = site[CLOCK] + 1, time
    for h in range(BANK):
        clocks[SCALE, h] *= GROWTH[h]
        if clocks[SCALE, h] > 1e250:
            _rescale(counts, h)
        clocks[TOTAL, h] += clocks[SCALE, h]
        counts.items[item, h] += clocks[SCALE, h]
    note_evidence(counts, VIEW_EVIDENCE)

    last = counts.reads[reader, 0] if reader >= 0 else -1
    key = standing(counts.read_times[reader, 0] if last >= 0 else -np.inf, time)
    _count_pair(counts, row_of_segment(key), key, item, SHORT, 1.0)
    for key in segments:
        if key:
            _count_pair(counts, row_of_segment(key), key, item, MEDIUM, 1.0)
    if last < 0:
        return
    _count_pair(counts, row_of_item(last, NEXT_LATELY), last + 1, item, MEDIUM, 1.0)
    _count_pair(counts, row_of_item(last, NEXT), last + 1, item, LONG, 1.0)
    for back in range(PAIRED):
        other, weight = counts.reads[reader, back], FADE**back
        if other < 0:
            break
        _count_pair(counts, row_of_item(other, TOGETHER), other + 1, item, LONG, weight)
        _count_pair(counts, row_of_item(item, TOGETHER), item + 1, other, LONG, weight)
        if back < LATEST:
            _count_pair(
                counts, row_of_item(other, TOGETHER_LATELY), other + 1, item, MEDIUM, weight
            )


@inlined
def _rescale(counts: Counts, h: int) -> None:
    shrink = 1 / counts.clocks[SCALE, h]
    counts.clocks[SCALE, h], counts.clocks[TOTAL, h] = 1.0, counts.clocks[TOTAL, h] * shrink
    for own in counts.items:
        own[h] = own[h] * shrink if own[h] * shrink > 1e-30 else 0.0
        for column in range(CLICKS, UNMATCHED_CLICKS * (h == SHORT)):
            own[column] *= shrink
    if h == SHORT:
        counts.site[NEWCOMERS] *= shrink
        counts.site[REGULARS] *= shrink


@inlined
def _count_pair(
    counts: Counts, row: int, owner: int, item: int, half_life: int, weight: float
) -> None:
    partners, pairs, source = counts.partners[row], counts.pairs[row], counts.sources[row]
    worth = faded(counts, row, half_life)
    if counts.owners[row] != owner:
        if (
            source[MASS] * worth > 1
        ):  # A rival wears the owner down, so the busier one keeps the row.
            source[MASS] -= 1 / worth
            return
        counts.owners[row], worth = owner, 0.0
    if worth < 1 / 64:
        for n in range(PARTNERS):
            pairs[n] = pairs[n] * worth if pairs[n] * worth > 1e-6 else 0.0
        source[MASS], source[STAMP], worth = source[MASS] * worth, counts.site[CLOCK], 1.0
    first = WAYS * (item % (PARTNERS // WAYS))
    place = first
    for n in range(first, first + WAYS):
        if partners[n] == item + 1:
            place = n
            break
        if pairs[n] < pairs[place]:
            place = n
    if partners[place] != item + 1:
        partners[place], pairs[place] = item + 1, 0.0
    pairs[place] += weight / worth
    source[MASS] += weight / worth
