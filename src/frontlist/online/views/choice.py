"""Each view as a choice among the live items: `P(item | visit) ∝ exp(weights · signals)`.

A view teaches the weights one Newton step, from its signals as they stood before it.
"""

from typing import NamedTuple

import numpy as np

from frontlist.numerics.arrays import Bools, Floats, Ints
from frontlist.numerics.jit import inlined, kernel
from frontlist.online.views.counts import (
    CLICK_EVIDENCE,
    CLICKS,
    CLOCK,
    NEXT_SAMPLE,
    SAMPLES,
    SCALE,
    SHORT,
    TYPICAL,
    UNMATCHED_CLICKS,
    Counts,
    count_view,
    has_read,
    is_credible,
    note_evidence,
    remember,
)
from frontlist.online.views.signals import (
    COUNT,
    SHORTLIST,
    SIGNALS,
    Traits,
    Visitor,
    Workspace,
    shortlist,
    signals_of,
    visitor_of,
)

PRIOR_WEIGHTS, _SDS = np.array(list(SIGNALS.values())).T.copy()
PRIOR_PRECISIONS = _SDS**-2
MEMORY = 5000  # sampled views
# Every view is sampled at first, and then ever fewer, down to one in `SPARSEST`.
DENSE_VIEWS, SPARSEST, ITEMS_FOR_A_VIEW = 1000, 64, 256
MOST_UNMATCHED_CLICKS = 5
LATER = 1e-3  # A click comes after the list that it was on.


class Weights(NamedTuple):
    means: Floats
    precision: Floats


def start_weights() -> Weights:
    return Weights(PRIOR_WEIGHTS.copy(), np.diag(PRIOR_PRECISIONS))


class Lifetimes(NamedTuple):
    births: Floats
    """When each item started, or else when it was first met. A view can bring this forward."""
    ends: Floats
    status: Ints
    is_offered: Bools
    """For each status."""


class Visits(NamedTuple):
    readers: Ints
    users: Ints
    segments: Ints
    times: Floats
    recent: Ints
    """What the visitor has just read besides, newest first."""


@kernel
def learn_reads(
    counts: Counts,
    weights: Weights,
    traits: Traits,
    lifetimes: Lifetimes,
    work: Workspace,
    visits: Visits,
    items: Ints,
    are_clicks: bool,
) -> None:
    """A click on a list joins its reader's history, but is no trend: the list caused it."""
    site = counts.site
    for n, item in enumerate(items):
        reader, time, own = visits.readers[n], visits.times[n], counts.items[item]
        if are_clicks:
            note_evidence(counts, CLICK_EVIDENCE)
            own[CLICKS] += counts.clocks[SCALE, SHORT]
            if reader < 0:
                own[UNMATCHED_CLICKS] = min(own[UNMATCHED_CLICKS] + 1, MOST_UNMATCHED_CLICKS)
            elif not has_read(counts, reader, item):
                remember(counts, reader, item, time + LATER)
            continue
        if has_read(counts, reader, item):
            continue
        if reader < 0 and own[UNMATCHED_CLICKS] >= 1:
            own[UNMATCHED_CLICKS] -= 1
            continue
        is_offered = lifetimes.is_offered[lifetimes.status[item]]
        if is_credible(counts, reader, item, time):
            if site[CLOCK] >= site[NEXT_SAMPLE] and is_offered and lifetimes.births[item] < time:
                visitor = visitor_of(
                    counts, reader, visits.recent, visits.segments[n], visits.users[n], time
                )
                _learn_choice(counts, weights, traits, lifetimes, work, visitor, item)
                sparsest = max(SPARSEST, len(lifetimes.births) // ITEMS_FOR_A_VIEW)
                site[NEXT_SAMPLE] = site[CLOCK] + min(
                    1 + site[SAMPLES] // DENSE_VIEWS * 4, sparsest
                )
            # A page that is no story, such as the front page, says nothing of what comes next.
            count_view(counts, reader if is_offered else -1, item, visits.segments[n], time)
        lifetimes.births[item] = min(lifetimes.births[item], time)
        if reader >= 0 and is_offered:
            remember(counts, reader, item, time)


@kernel
def remember_reads(counts: Counts, readers: Ints, items: Ints, times: Floats) -> None:
    for n, reader in enumerate(readers):
        if reader >= 0 and items[n] >= 0 and not has_read(counts, reader, items[n]):
            remember(counts, reader, items[n], times[n])


@kernel
def score_visits(
    counts: Counts,
    weights: Floats,
    traits: Traits,
    births: Floats,
    work: Workspace,
    visits: Visits,
    starts: Ints,
    items: Ints,
) -> Floats:
    """`weights · signals` for each pair, less what is typical of an item that gets read."""
    scores = np.empty(len(items))
    for n, reader in enumerate(visits.readers):
        own = slice(starts[n], starts[n + 1])
        visitor = visitor_of(
            counts, reader, visits.recent, visits.segments[n], visits.users[n], visits.times[n]
        )
        _weigh(weights, signals_of(counts, traits, births, work, visitor, items[own]), scores[own])
    return scores - counts.site[TYPICAL]


@kernel
def shortlist_for(
    counts: Counts, births: Floats, work: Workspace, visits: Visits, items: Ints, size: int
) -> Ints:
    """For a single visit."""
    visitor = visitor_of(
        counts, visits.readers[0], visits.recent, visits.segments[0], -1, visits.times[0]
    )
    return items[shortlist(counts, births, work, visitor, items, size)]


@inlined
def _weigh(weights: Floats, signals: Floats, scores: Floats) -> None:
    for n in range(len(scores)):
        scores[n] = 0
    for signal in range(COUNT):
        for n in range(len(scores)):
            scores[n] += weights[signal] * signals[signal, n]


@kernel
def _learn_choice(
    counts: Counts,
    weights: Weights,
    traits: Traits,
    lifetimes: Lifetimes,
    work: Workspace,
    visitor: Visitor,
    chosen: int,
) -> None:
    live, count = np.empty(len(lifetimes.births), np.int32), 0
    for read in visitor.reads:
        work.places[read] = 1
    for item, birth in enumerate(lifetimes.births):
        live[count] = item
        is_current = (birth < visitor.now) & (visitor.now < lifetimes.ends[item])
        count += is_current & lifetimes.is_offered[lifetimes.status[item]] & (not work.places[item])
    for read in visitor.reads:
        work.places[read] = 0
    live = live[:count]
    items = live[shortlist(counts, lifetimes.births, work, visitor, live, SHORTLIST)]
    if len(items) < 2 or not (items == chosen).any():
        return
    place = np.argmax(items == chosen)

    signals, scores = (
        signals_of(counts, traits, lifetimes.births, work, visitor, items),
        np.empty(len(items)),
    )
    _weigh(weights.means, signals, scores)
    chances, site = np.exp(scores - scores.max()), counts.site
    chances /= chances.sum()
    site[SAMPLES] += 1
    site[TYPICAL] += ((chances * scores).sum() - site[TYPICAL]) / min(site[SAMPLES], 100)
    roots, slopes, precision = (
        np.sqrt(chances).astype(np.float32),
        np.empty(COUNT),
        weights.precision,
    )
    for first in range(COUNT):
        own, mean = signals[first], 0.0
        for n in range(len(items)):
            mean += chances[n] * own[n]
        pull = PRIOR_PRECISIONS[first] * (weights.means[first] - PRIOR_WEIGHTS[first]) / MEMORY
        slopes[first] = own[place] - mean - pull
        for n in range(len(items)):
            own[n] = (own[n] - np.float32(mean)) * roots[n]
        for second in range(first + 1):
            covariance = np.float32(0)
            for n in range(len(items)):
                covariance += own[n] * signals[second, n]
            precision[first, second] += covariance - precision[first, second] / MEMORY
        precision[first, first] += PRIOR_PRECISIONS[first] / MEMORY
    step = slopes.copy()
    _solve(precision.copy(), step)
    if np.isfinite(step).all():
        # Newton's step overshoots on a surprise, so one view moves its own score by less than 1.
        weights.means[:] += step / (1 + (step * slopes).sum())


@inlined
def _solve(lower: Floats, values: Floats) -> None:
    """By Cholesky's method, in place. Only the lower triangle is read."""
    size = len(values)
    for row in range(size):
        for column in range(row + 1):
            rest = lower[row, column]
            for n in range(column):
                rest -= lower[row, n] * lower[column, n]
            lower[row, column] = rest / lower[column, column] if column < row else np.sqrt(rest)
        for n in range(row):
            values[row] -= lower[row, n] * values[n]
        values[row] /= lower[row, row]
    for row in range(size - 1, -1, -1):
        for n in range(row + 1, size):
            values[row] -= lower[n, row] * values[n]
        values[row] /= lower[row, row]
