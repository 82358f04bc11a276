"""Scoring and learning for any sum of products of blocks, one event at a time.

The blocks' rows are independent Gaussians, updated by moment matching on the linearised score.
"""

import math
from typing import NamedTuple

import numpy as np

from frontlist.numerics.arrays import Floats, Ints
from frontlist.numerics.jit import inlined, kernel
from frontlist.online.beliefs import INACTIVE
from frontlist.online.link import click_moments, observe
from frontlist.sampler.formula import ABSENT, BLOCK, LANE, MOST_FACTORS, STEP, CompiledFormula

KNOWN, OF_ITEM, OF_VISIT, OF_SITE = range(4)
"""A known block's record is its mean alone. The site's uncertainty is left out of predictions."""


class OnlineBlocks(NamedTuple):
    starts: Ints
    """Where each block begins, and the last ends, if their vectors are laid end to end."""
    kinds: Ints
    half_lives: Floats


@kernel
def follow_products(
    plan: CompiledFormula,
    blocks: OnlineBlocks,
    records: Floats,
    places: Ints,
    columns: Floats,
    noise: float,
    learn: bool,
) -> Floats:
    """Predict each event, and then learn it if asked. Returns the rows of `score_lists`.

    `places[n, b]` is where the record of event `n` in block `b` begins, or `INACTIVE`. `columns`
    has rows of offsets, times, responses and views, the last two weighted. `noise` is 0 for clicks.
    """
    scores, starts = np.empty((4, len(places))), blocks.starts
    slopes, gains = np.empty(starts[-1]), np.empty(starts[-1])
    scratch = np.empty((MOST_FACTORS + 1, plan.widths.max()))
    for n in range(len(places)):
        at, response, views = places[n], columns[2, n], columns[3, n]
        for b in range(len(at)):
            if at[b] != INACTIVE:
                for a in range(starts[b], starts[b + 1]):
                    slopes[np.uintp(a)] = 0
                if learn and blocks.kinds[b] != KNOWN:
                    size = starts[b + 1] - starts[b]
                    _fade(records[at[b] :], size, columns[1, n], blocks.half_lives[b])
        score, variance, of_item, of_site = columns[0, n], 0.0, 0.0, 0.0
        for product in range(len(plan.widths)):
            factors, width = plan.factors[product], plan.widths[product]
            if at[factors[0, BLOCK]] != INACTIVE:
                score += _multiply(factors, width, starts, records, at, slopes, scratch)
                variance += _joint_doubt(factors, width, blocks, records, at, scratch[-1])
        for b in range(len(at)):
            if at[b] != INACTIVE and blocks.kinds[b] != KNOWN:
                lanes = slice(starts[b], starts[b + 1])
                own = _project(records[at[b] :], slopes[lanes], gains[lanes])
                of_item += own * (blocks.kinds[b] == OF_ITEM)
                of_site += own * (blocks.kinds[b] == OF_SITE)
                variance += own * (blocks.kinds[b] != OF_SITE)

        if noise > 0:
            scores[0, n], scores[1, n] = score, math.sqrt(variance)
            scores[2, n], scores[3, n] = score / math.sqrt(noise), math.sqrt(of_item / noise)
        else:
            first, second, _ = click_moments(score, variance)
            scores[0, n], scores[1, n] = first, math.sqrt(max(second - first * first, 0.0))
            scores[2, n], scores[3, n] = math.log(first / (1 - first)), math.sqrt(of_item)
        if not learn or views == 0:
            continue

        variance += of_site
        slope, curvature = observe(score, variance, response, views, noise)
        for b in range(len(at)):
            if at[b] != INACTIVE and blocks.kinds[b] != KNOWN:
                _update(records[at[b] :], gains[starts[b] : starts[b + 1]], slope, curvature)
    return scores


@inlined
def _fade(record: Floats, size: int, now: float, half_life: float) -> None:
    """As `frontlist.online.beliefs.recall`, in place."""
    half = size * (size + 3) // 2
    then, record[half] = record[half], now
    if -np.inf < then < now:
        kept, start = np.exp2((then - now) / half_life), record[half + 1 :]
        for a in range(half):
            record[a] = start[a] + (kept if a < size else kept * kept) * (record[a] - start[a])


@inlined
def _multiply(
    factors: Ints,
    width: int,
    starts: Ints,
    records: Floats,
    at: Ints,
    slopes: Floats,
    scratch: Floats,
) -> float:
    """A product's value. Adds to its slopes, and leaves its later factors' product in `scratch`."""
    for f in range(MOST_FACTORS):
        block = factors[f, BLOCK]
        first = 0 if block == ABSENT else at[block] + factors[f, LANE]
        for a in range(width):
            scratch[f, a] = (
                1 if block == ABSENT else records[np.uintp(first + a * factors[f, STEP])]
            )
    value = 0.0
    for a in range(width):
        w, x, y, z = scratch[0, a], scratch[1, a], scratch[2, a], scratch[3, a]
        head, tail = w * x, y * z
        scratch[0, a], scratch[1, a] = x * tail, w * tail
        scratch[2, a], scratch[3, a], scratch[4, a] = head * z, head * y, tail
        value += head * tail
    for f in range(MOST_FACTORS):
        if factors[f, BLOCK] != ABSENT:
            first = starts[factors[f, BLOCK]] + factors[f, LANE]
            for a in range(width):
                slopes[np.uintp(first + a * factors[f, STEP])] += scratch[f, a]
    return value


@inlined
def _joint_doubt(
    factors: Ints, width: int, blocks: OnlineBlocks, records: Floats, at: Ints, weights: Floats
) -> float:
    """`Var(u'v)` has the trace of `S_u·S_v` besides its slopes. It is most of a cold pair's."""
    one, two = factors[0, BLOCK], factors[1, BLOCK]
    if two == ABSENT or blocks.kinds[two] == KNOWN:
        return 0.0
    total, starts = 0.0, blocks.starts
    for a in range(width):
        left = _entry(factors[0], a) + at[one] + starts[one + 1] - starts[one]
        right = _entry(factors[1], a) + at[two] + starts[two + 1] - starts[two]
        row = both = 0.0
        for b in range(a + 1):
            both = records[np.uintp(left + b * factors[0, STEP])] * weights[b]
            both *= records[np.uintp(right + b * factors[1, STEP])]
            row += both
        total += weights[a] * (2 * row - both)
    return max(total, 0.0)


@inlined
def _entry(factor: Ints, a: int) -> int:
    """Where a packed covariance pairs a factor's number `a` with its first."""
    row = factor[LANE] + a * factor[STEP]
    return row * (row + 1) // 2 + factor[LANE]


@inlined
def _project(record: Floats, slopes: Floats, gain: Floats) -> float:
    """Write `gain = S·slopes`, and return `slopes'·S·slopes`."""
    entry, variance = np.uintp(len(gain)), 0.0
    for a in range(len(gain)):
        along, across = slopes[a], 0.0
        for b in range(a):
            value = record[entry + np.uintp(b)]
            across += value * slopes[np.uintp(b)]
            gain[np.uintp(b)] += value * along
        gain[a] = across + record[entry + np.uintp(a)] * along
        variance += along * (gain[a] + across)
        entry += np.uintp(a + 1)
    return max(variance, 0.0)


@inlined
def _update(record: Floats, gain: Floats, slope: float, curvature: float) -> None:
    entry = np.uintp(len(gain))
    for a in range(len(gain)):
        record[a] += gain[a] * slope
        scaled = gain[a] * curvature
        for b in range(a + 1):
            record[entry + np.uintp(b)] -= scaled * gain[np.uintp(b)]
        entry += np.uintp(a + 1)
