"""`score_lists` for many visits that share their candidates, as matrix products.

With `φ = [1, u]` and `ψ = [1, v]`, a score's variance is `⟨φφ', S_item⟩ + ⟨S_user, ψψ' + S_v⟩`.
Each term is a product of a vector for the user and one for the item, and so is the mean.
"""

import math
from functools import cache

import numpy as np
from threadpoolctl import ThreadpoolController

from frontlist.numerics.arrays import Floats, Ints
from frontlist.numerics.jit import kernel
from frontlist.online.beliefs import GaussianState, recall
from frontlist.online.gaussian import LEVEL, NOW, SLOTS_IN_USE, Site, score_lists
from frontlist.online.link import SPACING, moments_from_odds

FEWEST_VISITS = 32
# A pair in a product costs under a tenth of one scored alone, so most may go to waste.
MOST_WASTE = 10
CELLS_IN_CACHE = 16_000

_thread_pools = cache(ThreadpoolController)


def score_visits(
    users: GaussianState,
    items: GaussianState,
    site: Site,
    visitors: Ints,
    offsets: Floats,
    starts: Ints,
    candidates: Ints,
) -> Floats:
    """What `score_lists` returns, to within rounding, by whichever way is quicker."""
    if len(visitors) >= FEWEST_VISITS and len(candidates):
        shown, columns = _distinct(candidates, len(items.places))
        if len(visitors) * len(shown) <= MOST_WASTE * len(candidates):
            # Without a ragged edge, BLAS rounds equal items alike, so ties stay ties.
            terms = _item_terms(items, site, np.resize(shown, -(-len(shown) // 8) * 8))
            of_items = [np.ascontiguousarray(each.T) for each in terms]
            scores, step = np.empty((4, len(candidates))), max(CELLS_IN_CACHE // len(shown), 16)
            for first in range(0, len(visitors), step):
                some, bounds = slice(first, first + step), starts[first : first + step + 1]
                of_users = _user_terms(users, site.state, visitors[some], offsets[some])
                # The products are too small to repay threads, which stall on a busy machine.
                with _thread_pools().limit(limits=1, user_api="blas"):
                    means, of_item, of_user = map(np.matmul, of_users, of_items)
                block = scores[:, bounds[0] : bounds[-1]]
                _pick(
                    means,
                    of_item,
                    of_user,
                    bounds,
                    candidates,
                    columns,
                    block[0],
                    block[1],
                    block[3],
                )
                _link(block, site.noise_variance)
            return scores
    return score_lists(users, items, site, visitors, offsets, starts, candidates)


def _link(block: Floats, noise: float) -> None:
    """From the score's mean and sd in the first two rows, and the item's sd in the last."""
    if noise > 0:
        block[2] = block[0] / math.sqrt(noise)
        block[3] /= math.sqrt(noise)
        return
    # NumPy's exp and log work on whole vectors, and numba's do not.
    against = np.exp(-np.clip(block[0], -30.0, 30.0))
    steps = np.exp(np.minimum(block[1], 20.0) * (SPACING / 2))
    _click_rates(against, steps, block[0], block[1], block[2])
    np.log(block[2], out=block[2])


@kernel
def _distinct(candidates: Ints, items: int) -> tuple[Ints, Ints]:
    """The items that occur, and each item's place among them."""
    shown, columns, count = np.empty(items, np.int32), np.zeros(items, np.uint32), 0
    is_met = np.zeros(items, np.bool_)
    for item in candidates:
        if not is_met[item]:
            is_met[item], shown[count], columns[item] = True, item, count
            count += 1
    return shown[:count], columns


@kernel
def _item_terms(items: GaussianState, site: Site, shown: Ints) -> tuple[Floats, Floats, Floats]:
    size, slots = items.start_means.shape[1], int(site.state[SLOTS_IN_USE])
    means, pulls = np.ones((len(shown), size + 1)), np.empty((slots, size))
    own = np.empty((len(shown), len(items.newcomer_covariance)))
    for_user = np.empty((len(shown), len(items.newcomer_covariance)))
    for n, item in enumerate(shown):
        mean, place = means[n, :size], items.places[item]
        kept = recall(items, item, site.state[NOW], mean, own[n])
        coupled = slots if kept > 0 else 0
        for slot in range(coupled):
            for a in range(size):
                mean[a] += kept * items.couplings[place, slot, a] * site.slot_means[slot]
                pulls[slot, a] = 0
                for other in range(slots):
                    pull = site.slot_covariance[slot, other] * items.couplings[place, other, a]
                    pulls[slot, a] += kept * kept * pull
        entry = 0
        for a in range(size):
            for b in range(a + 1):
                both = 1.0 if a == b else 2.0
                outer = (mean[a] if a else 1.0) * (mean[b] if b else 1.0)
                for_user[n, entry] = both * (outer + (own[n, entry] if b else 0.0))
                for slot in range(coupled):
                    own[n, entry] += pulls[slot, a] * items.couplings[place, slot, b]
                own[n, entry] *= both
                entry += 1
    return means, own, for_user


@kernel
def _user_terms(
    users: GaussianState, state: Floats, visitors: Ints, offsets: Floats
) -> tuple[Floats, Floats, Floats]:
    size, entries = users.start_means.shape[1], len(users.newcomer_covariance)
    means = np.empty((len(visitors), size + 1))
    for_item, own = np.empty((len(visitors), entries)), np.empty((len(visitors), entries))
    for n, user in enumerate(visitors):
        recall(users, user, state[NOW], means[n, :size], own[n])
        means[n, size], means[n, 0] = means[n, 0] + state[LEVEL] + offsets[n], 1.0
        entry = 0
        for a in range(size):
            for b in range(a + 1):
                for_item[n, entry] = means[n, a] * means[n, b]
                entry += 1
    return means, for_item, own


@kernel
def _pick(
    means: Floats,
    of_item: Floats,
    of_user: Floats,
    bounds: Ints,
    candidates: Ints,
    columns: Ints,
    centres: Floats,
    sds: Floats,
    item_sds: Floats,
) -> None:
    """Take the pairs that were asked for out of the products."""
    offered, n = candidates[bounds[0] :], np.uintp(0)
    for visit in range(len(bounds) - 1):
        for _ in range(bounds[visit + 1] - bounds[visit]):
            column = columns[np.uintp(offered[n])]
            centres[n], item_sds[n] = means[visit, column], of_item[visit, column]
            sds[n] = of_item[visit, column] + of_user[visit, column]
            n += np.uintp(1)
    for each in range(len(sds)):
        sds[each], item_sds[each] = math.sqrt(abs(sds[each])), math.sqrt(abs(item_sds[each]))


@kernel
def _click_rates(against: Floats, steps: Floats, means: Floats, sds: Floats, odds: Floats) -> None:
    for n in range(len(means)):
        first, second, _ = moments_from_odds(against[n], steps[n])
        means[n], sds[n] = first, math.sqrt(abs(second - first * first))
        odds[n] = first / (1 - first)
