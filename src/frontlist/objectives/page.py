"""Arranging a whole page: no item twice, and a discount on items that are like those above."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment

from frontlist.numerics.arrays import Floats, Ints
from frontlist.numerics.jit import kernel
from frontlist.objectives.scores import Groups

EMPTY = -1


def likeness(groups: Groups, items: int) -> Floats:
    """The cosine between items' groups: 1 for the same groups, and 0 for none in common."""
    members = np.zeros((items, len(groups)))
    for place, numbers in enumerate(groups.values()):
        members[numbers, place] = 1
    members /= np.sqrt(np.maximum(members.sum(axis=1, keepdims=True), 1))
    return members @ members.T


def arrange(values: Floats, weights: Sequence[float], alike: Floats, discount: float) -> Ints:
    """Each slot's item, or `EMPTY`. As many slots are filled as can be.

    `values` has a row for each slot, with NaN where an item may not go. The page is worth
    `Σ weight·value·discount^n`, where `n` is an item's likeness to those in weightier slots.
    The best page without the discount is found exactly, and then improved by single changes.

    >>> values, alike = np.array([[9.0, 8, 6]] * 2), np.array([[1.0, 1, 0], [1, 1, 0], [0, 0, 1]])
    >>> arrange(values, [1, 0.9], alike, 1.0), arrange(values, [1, 0.9], alike, 0.5)
    (array([0, 1]), array([0, 2]))
    """
    order = np.argsort(-np.asarray(weights), kind="stable")
    gains = (values * np.asarray(weights)[:, None])[order]
    allowed, page = ~np.isnan(gains), np.full(len(order), EMPTY)
    # Filling a slot outweighs any choice of items, and an earlier slot breaks a tie.
    size = np.abs(gains[allowed]).max(initial=0) or 1
    earlier = 1e-9 * np.arange(len(order))[:, None]
    worth = np.where(allowed, gains / size * (1 - earlier) + 4 * len(order) - earlier, 0)
    slots, items = linear_sum_assignment(worth, maximize=True)
    page[slots] = np.where(allowed[slots, items], items, EMPTY)
    if discount < 1:
        _improve(page, gains, discount**alike)
    return page[np.argsort(order)]


@kernel
def _improve(page: Ints, gains: Floats, discounts: Floats) -> None:
    """Put another item in a slot, or exchange two, for as long as that helps."""
    best, is_settled = _worth(page, gains, discounts), False
    while not is_settled:
        is_settled = True
        for slot in range(len(page)):
            for item in range(gains.shape[1]):
                old, other = page[slot], slot
                if old == EMPTY or item == old or np.isnan(gains[slot, item]):
                    continue
                for each in range(len(page)):
                    if page[each] == item:
                        other = each
                page[other] = old
                page[slot] = item
                worth = _worth(page, gains, discounts)
                if worth > best + 1e-12 * abs(best):  # An exchange that is not allowed gives NaN.
                    best, is_settled = worth, False
                else:
                    page[other] = item
                    page[slot] = old


@kernel
def _worth(page: Ints, gains: Floats, discounts: Floats) -> float:
    total = 0.0
    for slot, item in enumerate(page):
        if item != EMPTY:
            kept = 1.0
            for above in range(slot):
                if page[above] != EMPTY:
                    kept *= discounts[item, page[above]]
            total += gains[slot, item] - (1 - kept) * abs(gains[slot, item])
    return total
