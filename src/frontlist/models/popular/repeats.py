"""How an item's click rate falls with the times that a user has already seen it."""

import numpy as np

from frontlist.data.events import Events
from frontlist.data.ids import NOBODY
from frontlist.numerics.arrays import Floats, Ints, group_by
from frontlist.online.gamma import SHAPE

COUNTED, PRIOR_CLICKS = 8, 10.0
CLEAR_GAIN = 15.0  # in log-likelihood; chance gives this much about once in 10,000 logs
NO_EFFECT = np.ones(1)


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
