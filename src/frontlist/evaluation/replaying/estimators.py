"""From a log to a policy's value: propensities, then estimators (Agarwal and Chen 2016, 4.4)."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import polars as pl

from frontlist.evaluation.replaying.log import ReplayLog
from frontlist.evaluation.replaying.targets import Replayed, Target
from frontlist.metrics.estimate import Estimate
from frontlist.numerics.arrays import Bools, Floats, Ints
from frontlist.numerics.jit import kernel

CELLS_AT_ONCE = 12_000_000
# The reward model trusts an item's own mean once it has about this many views.
PRIOR_VIEWS = 50.0
# Items' means are renewed just often enough that summing over a pool costs this much for a row.
ITEMS_FOR_A_ROW = 32
MATCHING, INVERSE, NORMALISED, ROBUST = ESTIMATORS = (
    "matching",
    "inverse-probability",
    "self-normalised",
    "doubly-robust",
)
FEWEST_EFFECTIVE_ROWS = 30
TOLERATED_GAP = 0.05


class Weighed(NamedTuple):
    """For each row of the log."""

    chances: Floats
    """That the policy puts the logged item in the logged slot."""
    predicted: Floats
    """The reward model's guess for the logged item."""
    expected: Floats
    """Its guess for whatever the policy puts in this slot."""
    reachable: Floats
    """The chance that the policy fills this slot from the pool."""
    kept: Bools
    """A thinning of the matches that leaves them distributed as the policy's own traffic."""


class Learning(NamedTuple):
    delay: float
    """Seconds before a response can be learned."""
    every: int
    """Decisions between updates."""


def weigh(
    log: ReplayLog,
    target: Target,
    reward_model: Replayed | None,
    learning: Learning | None,
    seed: int,
    progress: Callable[[int], None],
) -> Weighed:
    """The reward model adds running means of slots and items to `reward_model`, if there is one.

    They cover earlier decisions only, which keeps the doubly robust estimate unbiased even if the
    logging policy was learning too.
    """
    count, table = len(log.starts) - 1, np.zeros((4, len(log)))
    by_slot, by_item = np.zeros((log.length, 2)), np.zeros((len(log.names), 3))
    period, renewed = max(int(log.pools.sizes.mean()) // ITEMS_FOR_A_ROW, 1), 0
    outcomes = np.array([log.rewards, log.views])
    bars = (
        np.random.default_rng(seed).random(len(log)) * log.probabilities / log.probabilities.min()
    )
    learner = target if learning and isinstance(target, Replayed) else None
    times = log.data.events.numbers.get("time")
    served = [each for each in (target, reward_model) if isinstance(each, Replayed)]
    is_repeatable = learner is None and not (isinstance(target, Replayed) and target.draws)
    most_pairs, waiting = CELLS_AT_ONCE // (log.length + 1), np.zeros(0, np.int64)
    first, window = 0, 100_000
    while first < count:
        if learner and learning:
            window = learning.every
            now = np.inf if times is None else times[log.starts[first]] - learning.delay
            is_due = np.ones(len(waiting), bool) if times is None else times[waiting] <= now
            if is_due.any():
                learner.recommender.learn(learner.events.take(waiting[is_due]))
                waiting = waiting[~is_due]
        decisions = np.arange(first, min(first + window, count))
        likes = _first_alike(log, served, decisions) if is_repeatable else decisions - first
        is_new = likes == decisions - first
        taken = max(1, int((log.pools.sizes[decisions] * is_new).cumsum().searchsorted(most_pairs)))
        distinct, visits = decisions[:taken][is_new[:taken]], (is_new.cumsum() - 1)[likes[:taken]]

        asked = log.starts[distinct], *log.pools.offered(distinct)
        means = np.zeros(0) if reward_model is None else reward_model.means(*asked)
        starts = log.starts[first : first + taken + 1]
        renewed = _weigh(
            starts, visits, asked[1], asked[2], target.shares(*asked), means, log.items, log.places,
            log.slots, outcomes, by_slot, by_item, period, renewed, table,
        )  # fmt: skip
        if learner:
            rows = slice(starts[0], starts[-1])
            waiting = np.append(waiting, starts[0] + np.flatnonzero(bars[rows] < table[0, rows]))
        first, window = first + taken, 2 * taken
        progress(int(starts[-1]))
    return Weighed(table[0], table[1], table[2], table[3], bars < table[0])


def _first_alike(log: ReplayLog, served: list[Replayed], decisions: Ints) -> Ints:
    """Each decision's first with the same pool, user and features. Only that one is scored."""
    traits = [trait for each in served for trait in each.traits(log.starts[decisions])]
    columns = {str(n): each for n, each in enumerate([log.pools.chosen[decisions], *traits])}
    frame = pl.DataFrame(columns).with_row_index("place")
    return frame.select(pl.col("place").first().over(list(columns))).to_series().to_numpy()


@kernel
def _weigh(
    starts: Ints,
    visits: Ints,
    pool_starts: Ints,
    offered: Ints,
    shares: Floats,
    means: Floats,
    items: Ints,
    places: Ints,
    slots: Ints,
    outcomes: Floats,
    by_slot: Floats,
    by_item: Floats,
    period: int,
    renewed: int,
    table: Floats,
) -> int:
    """Fill `table` for the rows `starts[0]:starts[-1]`, and return the new `renewed`.

    `by_slot` and `by_item` hold a running mean of what is still unexplained, and its views. Guesses
    use a third column of `by_item`: its mean as of the row `renewed`, at most `period` rows ago.
    """
    misses, shape = np.empty(len(by_slot)), (len(pool_starts) - 1, len(by_slot))
    reachable, expected, summed_at = np.empty(shape), np.empty(shape), np.full(shape, -1)
    for decision, visit in enumerate(visits):
        rows = range(starts[decision], starts[decision + 1])
        if starts[decision] - renewed >= period:
            for item in items[renewed : starts[decision]]:
                by_item[item, 2] = by_item[item, 0]
            renewed = starts[decision]
        for row in rows:
            slot, place = slots[row], pool_starts[visit] + places[row]
            if summed_at[visit, slot] != renewed:
                total = mean = 0.0
                for n in range(pool_starts[visit], pool_starts[visit + 1]):
                    if shares[slot, n] > 0:
                        guess = by_item[offered[n], 2] + (means[n] if len(means) else 0.0)
                        total, mean = total + shares[slot, n], mean + shares[slot, n] * guess
                reachable[visit, slot], expected[visit, slot] = total, mean
                summed_at[visit, slot] = renewed
            modelled = means[place] if len(means) else 0.0
            misses[slot] = outcomes[0, row] - modelled
            table[0, row], table[3, row] = shares[slot, place], reachable[visit, slot]
            table[1, row] = by_slot[slot, 0] + by_item[items[row], 2] + modelled
            table[2, row] = by_slot[slot, 0] * reachable[visit, slot] + expected[visit, slot]
        for row in rows:
            slot, item, views = slots[row], items[row], outcomes[1, row]
            if views > 0:
                by_slot[slot, 1] += views
                by_slot[slot, 0] += (misses[slot] - by_slot[slot, 0]) * views / by_slot[slot, 1]
                by_item[item, 1] += views
                surprise = misses[slot] - by_slot[slot, 0] - by_item[item, 0]
                by_item[item, 0] += surprise * views / (by_item[item, 1] + PRIOR_VIEWS)
    return renewed


@dataclass(frozen=True)
class Valuation:
    estimates: dict[str, Estimate | None]
    """`None` where there is nothing to estimate from."""
    matched: int
    effective_rows: float
    unsupported: float
    """The share of the policy's choices that the log has no evidence for."""
    doubt: str | None
    """Why the estimates cannot be trusted, if they cannot."""


def value_policy(log: ReplayLog, weighed: Weighed) -> Valuation:
    units, rewards, views = log.units, log.rewards, log.views
    weights = weighed.chances / log.probabilities
    mass = weights * views
    estimates: dict[str, Estimate | None] = dict.fromkeys(ESTIMATORS[0 if log.is_uniform else 1 :])
    if not mass.any():
        return Valuation(estimates, 0, 0.0, 1.0, "the log never shows what it would choose")

    corrected = weighed.expected + weights * (rewards - weighed.predicted)
    estimates[INVERSE] = _guarded(units.mean(weights * rewards, views), log, mass)
    estimates[NORMALISED] = _guarded(units.mean(rewards, mass), log, mass)
    estimates[ROBUST] = _guarded(units.mean(corrected, views), log, mass)
    if log.is_uniform and (kept := weighed.kept * views).any():
        estimates[MATCHING] = _guarded(units.mean(rewards, kept), log, kept)

    # Weights average 1 if the log could have shown all that the policy chooses.
    support = units.mean(weights, views)
    low, high = support.interval(0.999)
    effective = float(mass.sum() ** 2 / (mass @ weights))
    outside = 1 - float(np.average(weighed.reachable, weights=views))
    is_short = high is not None and high < 1 - TOLERATED_GAP
    unsupported = round(max(outside, 1 - support.value if is_short else 0.0, 0.0), 9)
    doubt = None
    if unsupported > TOLERATED_GAP:
        doubt = f"the log has no evidence for {unsupported:.0%} of its choices"
    elif low is not None and low > 1 + TOLERATED_GAP:
        doubt = f"its weights average {support.value:.2f}, so the probabilities or pools are wrong"
    elif effective < FEWEST_EFFECTIVE_ROWS:
        doubt = f"its matches are worth only {effective:.0f} rows"
    return Valuation(estimates, int(np.count_nonzero(mass)), effective, unsupported, doubt)


def value_log(log: ReplayLog) -> Estimate:
    """What the logging policy itself earned."""
    return _guarded(log.units.mean(log.rewards, log.views), log, log.views)


def _guarded(estimate: Estimate, log: ReplayLog, mass: Floats) -> Estimate:
    """Allow for a rare reward on a heavy row, whose absence makes a sample look precise."""
    weights = mass / np.where(log.views, log.views, 1)
    squares, (lowest, highest) = mass * weights, log.typical_extremes
    heavy = float(squares @ weights / squares.sum() / mass.sum())
    jump, is_low = heavy * (highest - lowest), estimate.value <= (lowest + highest) / 2
    least = min(estimate.value, 0.0) if log.rewards.min() >= 0 else -np.inf
    return replace(estimate, rise=jump * is_low, fall=jump * (not is_low), least=least)
