"""What is known about a visit and each of its candidates, and which candidates are worth a look."""

from typing import NamedTuple

import numpy as np

from frontlist.numerics.arrays import Bools, Floats, Ints
from frontlist.numerics.jit import inlined, kernel
from frontlist.online.views.counts import (
    BANK,
    CLICKS,
    FADE,
    HISTORY,
    IN_SESSION,
    LATEST,
    LONG,
    MASS,
    MEDIUM,
    NEXT,
    NEXT_LATELY,
    PARTNERS,
    SCALE,
    SECONDS,
    SESSION_GAP,
    SHORT,
    TOGETHER,
    TOGETHER_LATELY,
    TOTAL,
    Counts,
    faded,
    row_of_item,
    row_of_segment,
    standing,
)

# Each signal, with the weight that a site starts from and the sd of that guess.
SIGNALS = {
    "trend over 10 views": (0.25, 0.2),
    "trend over 100 views": (0.7, 0.3),
    "trend over 1,000 views": (0.4, 0.3),
    "trend over 10,000 views": (0.0, 0.3),
    "trend over 100,000 views": (0.0, 0.3),
    "trend squared": (0.0, 0.2),
    "trend, in a session": (0.0, 0.2),
    "rise, in a session": (0.0, 0.2),
    "age": (-0.4, 0.3),
    "too new to have trended": (0.2, 0.3),
    "new since the last visit": (0.3, 0.3),
    "next read lately, in a session": (0.2, 0.3),
    "next read, in a session": (0.2, 0.3),
    "next read lately, on return": (0.0, 0.3),
    "next read, on return": (0.0, 0.3),
    "read together lately": (0.2, 0.3),
    "read together": (0.5, 0.4),
    "read together, on average": (-0.1, 0.4),
    "segment": (0.6, 0.4),
    "new, in a session or returning": (0.6, 0.3),
    "followers, against the trend": (0.45, 0.3),
    "labels of the last read": (0.7, 0.7),
    "labels of earlier reads": (0.3, 0.7),
    "text of recent reads": (1.0, 1.5),
    "factors of the user": (0.3, 0.7),
    "factors of recent reads": (0.5, 1.0),
}
SQUARE, SESSION_TREND, SESSION_RISE, AGE, YOUTH, APPEARED, NEXT_IN_SESSION = range(BANK, 12)
NEXT_ON_RETURN, PAIRED_LATELY, PAIRED_SUM, PAIRED_MEAN, SEGMENT, STANDING = 13, 15, 16, 17, 18, 19
FOLLOWERS, LAST_LABELS, EARLIER_LABELS, TEXT, USER_FACTORS, RECENT_FACTORS, COUNT = range(20, 27)

# Imaginary views that keep a ratio of small counts near its prior.
PRIOR_VIEWS, PRIOR_SITE_VIEWS = np.float32(0.3), np.float32(60)
SEGMENT_PRIOR, NEXT_PRIOR, TOGETHER_PRIOR = 1.0, 0.3, 2.0
TYPICAL_TREND, TREND_BESIDE_FOLLOWERS, FOLLOWED_READS = -5.0, 0.3, 3
LABELS, SHORTLIST = 8, 128


class Traits(NamedTuple):
    """What describes the items. Rows past the end of an array are blank."""

    labels: Ints
    """Hashes of each item's categories and tags, padded with 0."""
    text: Floats
    """Of length 1 or 0."""
    factors: Floats
    """A fit's, of length 1 or 0."""
    lengths: Floats
    """The length that the factors had."""
    user_factors: Floats


class Visitor(NamedTuple):
    reads: Ints
    """Item rows, newest first."""
    last_read: float
    segments: Ints
    user: int
    now: float


class Workspace(NamedTuple):
    """An entry for each item. Every kernel leaves it as zeros."""

    places: Ints
    boosts: Floats


@kernel
def visitor_of(
    counts: Counts, reader: int, recent: Ints, segments: Ints, user: int, now: float
) -> Visitor:
    """A reader as of `now`, who has just read `recent` as well."""
    reads, count, last_read = np.empty(HISTORY, np.int32), 0, now if len(recent) else -np.inf
    for item in recent[:HISTORY]:
        reads[count], count = item, count + 1
    for n in range(HISTORY * (reader >= 0)):
        item, time = counts.reads[reader, n], counts.read_times[reader, n]
        if item >= 0 and time <= now and count < HISTORY and not _is_among(item, recent):
            reads[count], count, last_read = item, count + 1, max(last_read, time)
    return Visitor(reads[:count], last_read, segments, user, now)


@kernel
def signals_of(
    counts: Counts, traits: Traits, births: Floats, work: Workspace, visitor: Visitor, items: Ints
) -> Floats:
    """A row for each of `SIGNALS`, and a column for each item."""
    signals, reads = np.zeros((COUNT, len(items)), np.float32), visitor.reads
    shares = np.empty((BANK, len(items)), np.float32)
    _trend_and_age(counts, births, visitor, items, shares, signals)
    for n, item in enumerate(items):
        work.places[item] = n + 1
    _company(counts, work, visitor, shares, np.empty(len(items), np.float32), signals)
    if len(reads):
        _match_labels(traits.labels, reads, items, signals)
        _match_vectors(traits.text, reads, items, signals[TEXT])
        _match_vectors(traits.factors, reads, items, signals[RECENT_FACTORS])
    for n, item in enumerate(items):
        work.places[item] = 0
        if 0 <= visitor.user < len(traits.user_factors) and item < len(traits.factors):
            match = _dot(traits.user_factors[visitor.user], traits.factors[item])
            signals[USER_FACTORS, n] = match * traits.lengths[item]
    return signals


@kernel
def shortlist(
    counts: Counts, births: Floats, work: Workspace, visitor: Visitor, items: Ints, size: int
) -> Bools:
    """Which `size` of the items are most read, newest, or most read with the visitor's reads."""
    if len(items) <= size:
        return np.ones(len(items), np.bool_)
    _boost_all(counts, work, visitor, 1.0)
    per_view, pace = 1 / np.maximum(counts.clocks[TOTAL], 1e-9), _pace(counts)
    promise = np.empty(len(items), np.float32)
    for n, item in enumerate(items):
        own, since = counts.items[item], max(visitor.now - births[item], 0.0) * pace
        lately = own[1] * per_view[1] + (own[SHORT] + own[CLICKS]) * per_view[SHORT]
        usually = own[MEDIUM] * per_view[MEDIUM] + 0.1 * own[LONG] * per_view[LONG]
        promise[n] = lately + 0.3 * usually + work.boosts[item] + 0.1 / (10 + since)
    _boost_all(counts, work, visitor, 0.0)

    # Positive floats order as their bits do, so a histogram of the leading bits finds the cut.
    grades, sizes = promise.view(np.int32) >> 20, np.zeros(2048, np.int32)
    for grade in grades:
        sizes[grade & 2047] += 1
    cut, room = 2047, size
    while sizes[cut] < room:
        room, cut = room - sizes[cut], cut - 1
    kept = grades > cut
    for n in range(len(items) - 1, -1, -1):  # Later rows are the newer items.
        if room and grades[n] == cut:
            kept[n], room = True, room - 1
    return kept


@inlined
def _pace(counts: Counts) -> float:
    """Views in a second."""
    views = counts.clocks[TOTAL, SHORT] / counts.clocks[SCALE, SHORT]
    return float((views + 1) / (counts.site[SECONDS] + 60))


@inlined
def _is_among(item: int, items: Ints) -> bool:
    found = False
    for each in items:
        found |= each == item
    return found


@inlined
def _log(x: np.float32) -> np.float32:
    """To within 10⁻⁴. Unlike the library's, a loop over this one uses vector instructions."""
    bits = np.float32(x).view(np.int32)
    mantissa = np.int32((bits & 0x7FFFFF) | 0x3F800000).view(np.float32)
    z = (mantissa - np.float32(1)) / (mantissa + np.float32(1))
    series = z * (np.float32(2) + z * z * (np.float32(0.6636) + z * z * np.float32(0.46)))
    return np.float32(np.int32(bits >> 23) - np.int32(127)) * np.float32(0.6931472) + series


@inlined
def _add(totals: Floats, values: Floats, weight: float) -> None:
    for n in range(len(totals)):
        totals[n] += np.float32(weight) * values[n]


@inlined
def _dot(first: Floats, second: Floats) -> float:
    total = np.float32(0)
    for n in range(len(first)):
        total += first[n] * second[n]
    return float(total)


@inlined
def _trend_and_age(
    counts: Counts, births: Floats, visitor: Visitor, items: Ints, shares: Floats, signals: Floats
) -> None:
    """Also fill in each item's share of the views at each half-life."""
    pace, totals = _pace(counts), counts.clocks[TOTAL]
    lately = totals[SHORT] / counts.clocks[SCALE, SHORT]
    for n, item in enumerate(items):
        age = min(max(visitor.now - births[item], 0.0), 1e10)
        signals[AGE, n] = 1 + age / 3600
        signals[YOUTH, n] = (lately + PRIOR_SITE_VIEWS) / (
            min(age * pace, lately) + PRIOR_SITE_VIEWS
        )
        signals[APPEARED, n] = len(visitor.reads) > 0 and births[item] > visitor.last_read
        for h in range(BANK):
            shares[h, n] = counts.items[item, h] / counts.clocks[SCALE, h]
    for h in range(BANK):
        total = np.float32(totals[h] / counts.clocks[SCALE, h] + 1e-9)
        for n in range(len(items)):
            signals[h, n] = _log((shares[h, n] + PRIOR_VIEWS) / (total + PRIOR_SITE_VIEWS))
            shares[h, n] /= total
    in_session = np.float32(standing(visitor.last_read, visitor.now) == IN_SESSION)
    for n in range(len(items)):
        signals[AGE, n], signals[YOUTH, n] = _log(signals[AGE, n]), _log(signals[YOUTH, n])
        trend = signals[SHORT, n] - np.float32(TYPICAL_TREND)
        signals[SQUARE, n], signals[SESSION_TREND, n] = trend * trend / 10, in_session * trend
        signals[SESSION_RISE, n] = in_session * (signals[SHORT, n] - signals[MEDIUM, n])


@inlined
def _company(
    counts: Counts,
    work: Workspace,
    visitor: Visitor,
    shares: Floats,
    lifts: Floats,
    signals: Floats,
) -> None:
    """What others read who were in the same segments, or who had read the same items."""
    reads, key = visitor.reads, standing(visitor.last_read, visitor.now)
    if _lifts(counts, work, row_of_segment(key), key, SHORT, shares, SEGMENT_PRIOR, lifts):
        _add(signals[STANDING], lifts, 1.0)
    given = 0
    for segment in visitor.segments:
        given += segment != 0
    for segment in visitor.segments:
        row = row_of_segment(segment)
        if segment and _lifts(counts, work, row, segment, MEDIUM, shares, SEGMENT_PRIOR, lifts):
            _add(signals[SEGMENT], lifts, given**-0.5)
    if not len(reads):
        return
    in_session = 1 / (1 + (visitor.now - visitor.last_read) / SESSION_GAP)
    for kind in range(NEXT_LATELY, NEXT + 1):
        row = row_of_item(reads[0], kind)
        if _lifts(counts, work, row, reads[0] + 1, MEDIUM + kind, shares, NEXT_PRIOR, lifts):
            _add(signals[NEXT_IN_SESSION + kind], lifts, in_session)
            _add(signals[NEXT_ON_RETURN + kind], lifts, 1 - in_session)
    root = ((1 - FADE ** len(reads)) / (1 - FADE)) ** 0.5
    for back, read in enumerate(reads):
        row = row_of_item(read, TOGETHER)
        if _lifts(counts, work, row, read + 1, LONG, shares, TOGETHER_PRIOR, lifts):
            _add(signals[PAIRED_SUM], lifts, FADE**back / root)
        row = row_of_item(read, TOGETHER_LATELY)
        if back < LATEST and _lifts(counts, work, row, read + 1, MEDIUM, shares, 1.0, lifts):
            _add(signals[PAIRED_LATELY], lifts, FADE**back / root)
    _add(signals[PAIRED_MEAN], signals[PAIRED_SUM], 1 / root)

    followers = signals[FOLLOWERS]
    for back, read in enumerate(reads[:FOLLOWED_READS]):
        row = row_of_item(read, TOGETHER_LATELY if back else NEXT_LATELY)
        if counts.owners[row] == read + 1:
            worth = faded(counts, row, MEDIUM)
            _add_pairs(
                counts,
                work,
                row,
                0.5**back * worth / (counts.sources[row, MASS] * worth + 3),
                followers,
            )
    for n in range(len(followers)):
        trend = np.float32(TREND_BESIDE_FOLLOWERS) * shares[SHORT, n] + np.float32(1e-4)
        followers[n] = np.float32(in_session) * _log(np.float32(1) + followers[n] / trend)


@inlined
def _add_pairs(counts: Counts, work: Workspace, row: int, weight: float, totals: Floats) -> None:
    """Add a source's count with each candidate."""
    for n in range(PARTNERS):
        place = work.places[counts.partners[row, n] - 1] * (counts.partners[row, n] > 0)
        if place:
            totals[place - 1] += counts.pairs[row, n] * weight


@inlined
def _lifts(
    counts: Counts,
    work: Workspace,
    row: int,
    owner: int,
    h: int,
    shares: Floats,
    prior: float,
    lifts: Floats,
) -> bool:
    """The log of how much more often each item followed a source than its share would suggest."""
    if counts.owners[row] != owner:
        return False
    worth, own_shares = faded(counts, row, h), shares[h]
    mass, added = np.float32(counts.sources[row, MASS] * worth), np.float32(prior)
    for n in range(len(lifts)):
        lifts[n] = added
    _add_pairs(counts, work, row, worth, lifts)
    for n in range(len(lifts)):
        lifts[n] = _log(lifts[n] / (mass * own_shares[n] + added))
    return True


@inlined
def _boost_all(counts: Counts, work: Workspace, visitor: Visitor, kept: float) -> None:
    """Give each item its chance of following the visitor's reads, or with `kept` of 0 undo that."""
    for back, read in enumerate(visitor.reads[:LATEST]):
        for kind in range(NEXT, TOGETHER + 1, TOGETHER - NEXT):
            row = row_of_item(read, kind)
            if counts.owners[row] == read + 1 and (kind == TOGETHER or back == 0):
                worth = faded(counts, row, LONG)
                weight = 0.3 * FADE**back * worth / (counts.sources[row, MASS] * worth + 10)
                for n in range(PARTNERS):
                    partner = counts.partners[row, n]
                    if partner:
                        boost = work.boosts[partner - 1] + weight * counts.pairs[row, n]
                        work.boosts[partner - 1] = kept * boost


@inlined
def _match_labels(labels: Ints, reads: Ints, items: Ints, signals: Floats) -> None:
    for back, read in enumerate(reads[:LATEST]):
        if read >= len(labels):
            continue
        own, size = labels[read], 0
        for label in own:
            size += label != 0
        for n, item in enumerate(items):
            shared = 0
            for place in range(size * (item < len(labels))):
                for other in range(LABELS):
                    shared += labels[item, other] == own[place]
            if shared:
                weight = FADE**back / min(len(reads) - 1, LATEST) ** 0.5 if back else 1.0
                signals[EARLIER_LABELS if back else LAST_LABELS, n] += weight * shared / size**0.5


@kernel
def _match_vectors(vectors: Floats, reads: Ints, items: Ints, matches: Floats) -> None:
    """Each item's cosine with the reads, of which later ones count for more."""
    if not vectors.size:
        return
    profile = np.zeros(vectors.shape[1], np.float32)
    for back, read in enumerate(reads):
        if read < len(vectors):
            _add(profile, vectors[read], 0.7**back)
    length = _dot(profile, profile) ** 0.5
    for n, item in enumerate(items):
        if length and item < len(vectors):
            matches[n] = _dot(profile, vectors[item]) / length
