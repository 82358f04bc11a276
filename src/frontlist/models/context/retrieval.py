"""A quick guess at one visit's scores, for the first pass over a large catalogue.

No product has two factors of the item, so given the visit the score is linear in the item's blocks.
"""

import numpy as np

from frontlist.models.context.live import Interactions, LivePairs, LiveTerms
from frontlist.models.context.parameters import LOW_BITS
from frontlist.models.latent.population import LivePopulation
from frontlist.numerics.arrays import Floats, Ints, unpack
from frontlist.numerics.jit import kernel
from frontlist.online.beliefs import INACTIVE, GaussianState
from frontlist.online.products import KNOWN, OF_ITEM
from frontlist.online.retrieval import to_ranking
from frontlist.sampler.formula import ABSENT


def approximate_utilities(
    terms: LiveTerms, met: Interactions, offset: float, items: Ints, now: float
) -> Floats:
    """Rows of the centres and sds that a policy ranks by. `met` is the visit with any one item."""
    active = terms.active(met, False)
    flat, places, _ = terms.lay_out(active, met, slice(1), now, False)
    slopes, uncertainties = _linearised(terms, flat, places[0])
    sums = np.zeros((3, len(items)), np.float32)
    for number in active:
        key, _, state = terms.blocks[number]
        lanes = slice(*terms.shapes.starts[number : number + 2])
        slope, uncertainty = slopes[lanes], uncertainties[lanes]
        if isinstance(state, LivePopulation) and "item" in key:
            prior = unpack(state.beliefs.newcomer_covariance)
            own, joint = float(slope @ prior @ slope), float(uncertainty @ prior.diagonal())
            _add(state.beliefs, items, slope, uncertainty, own, joint, sums)
        elif isinstance(state, LivePairs) and "item" in key:
            # Only the pairs that have had events differ from each other.
            codes, side = state.codes[: state.count], key.index("item")
            halves, value = (codes >> 32, codes & LOW_BITS), int(met.keys[key[1 - side]][0])
            rows = np.flatnonzero(halves[1 - side] == value & LOW_BITS).astype(np.int32)
            _add(
                state.beliefs,
                rows,
                slope,
                uncertainty,
                0.0,
                0.0,
                effects := np.zeros((3, len(rows)), np.float32),
            )
            sums[0] += np.bincount(halves[side][rows], effects[0], items.max() + 1)[items]
    sums[0] += offset + slopes[-1]
    sums[2] += uncertainties[-1]
    _finish(sums, terms.noise)
    return sums[:2]


@kernel
def _finish(sums: Floats, noise: float) -> None:
    to_ranking(sums[0], sums[1], sums[2], noise)


def _linearised(terms: LiveTerms, records: Floats, at: Ints) -> tuple[Floats, Floats]:
    """The mean and variance of what multiplies each number of the item's blocks; last, of the rest.

    The visit's numbers are taken to be uncorrelated.
    """
    starts, kinds = terms.shapes.starts, terms.shapes.kinds
    slopes, uncertainties = np.zeros((2, starts[-1] + 1))
    for width, factors in zip(terms.plan.widths.tolist(), terms.plan.factors.tolist(), strict=True):
        if at[factors[0][0]] == INACTIVE:
            continue
        means, squares, targets = np.ones(width), np.ones(width), np.full(width, -1)
        for block, lane, step in (each for each in factors if each[0] != ABSENT):
            lanes, size = lane + step * np.arange(width), starts[block + 1] - starts[block]
            if kinds[block] == OF_ITEM:
                targets = starts[block] + lanes
                continue
            mean = records[at[block] + lanes]
            diagonal = at[block] + size + lanes * (lanes + 3) // 2
            means *= mean
            squares *= mean**2 + (0 if kinds[block] == KNOWN else records[diagonal])
        np.add.at(slopes, targets, means)
        np.add.at(uncertainties, targets, squares - means**2)
    return slopes, uncertainties


@kernel
def _add(
    beliefs: GaussianState,
    rows: Ints,
    slopes: Floats,
    uncertainties: Floats,
    own: float,
    joint: float,
    sums: Floats,
) -> None:
    """Add each row's mean, the variance due to it, and the variance due to the visit.

    `own` and `joint` are a newcomer's. Others' are scaled by their first number's variance.
    """
    unit = 1 / beliefs.newcomer_covariance[0]
    for n in range(len(rows)):
        row, mean, variance = np.uintp(rows[n]), 0.0, 0.0
        place = beliefs.places[row]
        if place >= 0:
            scale = unit * beliefs.covariances[place, 0]
            for a in range(len(slopes)):
                mean += slopes[a] * beliefs.means[place, a]
                variance += uncertainties[a] * beliefs.means[place, a] ** 2
        else:
            scale = beliefs.spreads[row]
            if row < len(beliefs.fitted_covariances):
                scale = unit * beliefs.fitted_covariances[row, 0]
            for a in range(len(slopes)):
                mean += slopes[a] * beliefs.start_means[row, a]
                variance += uncertainties[a] * beliefs.start_means[row, a] ** 2
        sums[0, n] += mean
        sums[1, n] += scale * own
        sums[2, n] += variance + scale * joint
