"""A ground truth smoothed from a random bucket's log (Agarwal and Chen 2016, 4.3 and 6.5.1)."""

import numpy as np
from scipy.special import xlogy

from frontlist.data.dataset import Dataset, Layout
from frontlist.data.events import NO_COLUMNS
from frontlist.errors import InputError
from frontlist.evaluation.schemes.compare import EARLIER_SHARE
from frontlist.evaluation.schemes.world import World, require_size
from frontlist.models.base import weighted_counts
from frontlist.models.popular.prior import fit_prior
from frontlist.models.settings import shown_family
from frontlist.numerics.arrays import Floats, Ints
from frontlist.numerics.jit import kernel

BANDWIDTHS = (1, 2, 4, 8, 16, 32, 64, 128)
FEWEST_INTERVALS = 8
OWN_CLICKS = 4.0  # what an item's lifetime rate is worth in each of its intervals


def world_from_log(data: Dataset, interval: float = 300.0, delay: int = 0) -> World:
    """An item lives from its first event to its last, at a rate smoothed over both directions.

    The bandwidth is the one that best predicts each interval from the others. New items' prior
    comes from the log's first quarter alone.
    """
    events = data.events
    shown_family("logistic", events)
    if "time" not in events.numbers:
        raise InputError(
            f"{events.source.name} has no time column. Name it with --column time=NAME"
        )
    if not interval > 0 or delay < 0:
        raise InputError("the interval must be above 0 seconds, and the delay at least 0")
    seconds, items = events.numbers["time"], events.items.codes
    require_size(span := (seconds.max() - seconds.min()) / interval)
    times = (seconds // interval - seconds.min() // interval).astype(np.int64)
    if span < FEWEST_INTERVALS:
        raise InputError(
            f"{events.source.name} spans under {FEWEST_INTERVALS} intervals. Shorten --interval"
        )
    starts, ends = np.full(items.max() + 1, times.max()), np.zeros(items.max() + 1, np.int64)
    np.minimum.at(starts, items, times)
    np.maximum.at(ends, items, times)
    lives = ends - starts + 1
    require_size(lives.sum())

    clicks, views = weighted_counts(events)
    early = times < int((times.max() + 1) * EARLIER_SHARE)
    if not (views[early].any() and views[~early].any()):
        raise InputError(f"{events.source.name} needs views both in its first quarter and after it")
    totals, earlier = (
        np.array([np.bincount(items, each * rows) for each in (clicks, views)], float)
        for rows in (1, early)
    )
    overall, prior = (fit_prior(c, v, NO_COLUMNS, Layout(), None) for c, v in (totals, earlier))
    lifetime_rates = (totals[0] + overall.mean * overall.views) / (totals[1] + overall.views)

    places = (lives.cumsum() - lives - starts)[items] + times
    counts = np.array([np.bincount(places, each, lives.sum()) for each in (clicks, views)], float)
    others = totals.repeat(lives, axis=1) - counts
    centre = (others[0] + overall.mean * overall.views) / (others[1] + overall.views)

    def score(sums: Floats) -> float:
        """Each interval's own counts are left out of its rate, the lifetime one's included."""
        rates = _shrunk(np.maximum(sums - counts, 0), centre)
        return float((xlogy(counts[0], rates) - counts[1] * rates).sum())

    best, highest = np.zeros_like(counts), score(counts)
    for bandwidth in BANDWIDTHS:
        window = np.exp(-0.5 * np.linspace(-4, 4, 8 * bandwidth + 1) ** 2)
        sums = np.array([_weighted_sums(each, lives, window) for each in counts])
        if (current := score(sums)) > highest:
            best, highest = sums, current
    rates = np.minimum(_shrunk(best, lifetime_rates.repeat(lives)), 1)[None]
    worth = prior.mean * prior.views, prior.views
    return World(starts, ends, rates, np.bincount(times, views).astype(float), worth, delay)


@kernel
def _weighted_sums(counts: Floats, lives: Ints, window: Floats) -> Floats:
    """Spread each count under the window, within its own item's life."""
    sums, radius, first = np.zeros(len(counts)), len(window) // 2, 0
    for life in lives:
        for at in range(first, first + life):
            count = counts[at]
            if count:
                low, high = max(at - radius, first), min(at + radius + 1, first + life)
                reached, weights = sums[low:high], window[low - at + radius :]
                for n in range(high - low):
                    reached[n] += count * weights[n]
        first += life
    return sums


def _shrunk(sums: Floats, centre: Floats) -> Floats:
    return (sums[0] + OWN_CLICKS) / (sums[1] + OWN_CLICKS / centre)
