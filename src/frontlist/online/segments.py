"""Click rates for each segment of users, backing off along a hierarchy.

A path has a label for each level, coarse to fine, and ends at the first `NO_LABEL`. An item's rate
in a segment is a Gamma variable around its rate in the segment above, worth `strength` clicks.
"""

import numpy as np

from frontlist.numerics.arrays import Ints
from frontlist.numerics.jit import inlined
from frontlist.online.cells import Cells, claim, combine, locate

NO_LABEL, ROOT, ALL_ITEMS = 0, 1, -1
CLICKS, VIEWS, TIME = range(3)
EFFECT_PRIOR_CLICKS = 20.0


@inlined
def _kept(cells: Cells, place: int, now: float, half_life: float) -> float:
    then = cells.values[place, TIME]
    return np.exp2((then - now) / half_life) if -np.inf < then < now else 1.0


@inlined
def _counts(
    cells: Cells, node: int, item: int, now: float, half_life: float
) -> tuple[float, float]:
    place = locate(cells, combine(node, item))
    kept = _kept(cells, place, now, half_life)
    return kept * cells.values[place, CLICKS], kept * cells.values[place, VIEWS]


@inlined
def segment_effect(cells: Cells, path: Ints, now: float, half_life: float) -> float:
    """How much more than other users this segment clicks on any item."""
    clicks, expected = _counts(cells, ROOT, ALL_ITEMS, now, half_life)
    overall = (EFFECT_PRIOR_CLICKS + clicks) / (EFFECT_PRIOR_CLICKS + expected)
    node, ratio = ROOT, overall
    for label in path:
        if label == NO_LABEL:
            break
        node = combine(node, label)
        clicks, expected = _counts(cells, node, ALL_ITEMS, now, half_life)
        ratio = (EFFECT_PRIOR_CLICKS + clicks) / (EFFECT_PRIOR_CLICKS / ratio + expected)
    return ratio / overall


@inlined
def in_segment(
    cells: Cells,
    path: Ints,
    item: int,
    rate: float,
    shape: float,
    strength: float,
    now: float,
    half_life: float,
) -> tuple[float, float]:
    """The mean and shape of the item's rate at the end of the path, from those among all users."""
    node = ROOT
    for label in path:
        if label == NO_LABEL:
            break
        node = combine(node, label)
        clicks, views = _counts(cells, node, item, now, half_life)
        inherited = strength / (strength + rate * views)
        rate = (strength + clicks) / (strength / rate + views)
        shape = 1 / (inherited**2 / shape + 1 / (strength + clicks))
    return rate, shape


@inlined
def count_along(
    cells: Cells, path: Ints, item: int, clicks: float, views: float, now: float, half_life: float
) -> None:
    """Add to each segment on the path. For `ALL_ITEMS`, `views` is the clicks expected."""
    node = ROOT
    for depth in range(-1 if item == ALL_ITEMS else 0, len(path)):
        if depth >= 0:
            if path[depth] == NO_LABEL:
                break
            node = combine(node, path[depth])
        place = claim(cells, combine(node, item))
        kept, values = _kept(cells, place, now, half_life), cells.values
        values[place, CLICKS] = kept * values[place, CLICKS] + clicks
        values[place, VIEWS] = kept * values[place, VIEWS] + views
        values[place, TIME] = now
