"""Choosing the settings of a positive-only fit, and its mix of signals, on held-out pairs."""

from typing import NamedTuple

import numpy as np
import polars as pl
from scipy import sparse
from scipy.optimize import Bounds, minimize

from frontlist.data.ids import NOBODY
from frontlist.models.base import Separable
from frontlist.models.ranking import best_items
from frontlist.models.scored.rows import DenseRows, SparseRows
from frontlist.models.scored.similar import similarities, weighted
from frontlist.numerics.arrays import Floats, Ints
from frontlist.numerics.team import ALONE, Team
from frontlist.sampler.chain import Chain
from frontlist.sampler.factors import Side
from frontlist.sampler.implicit import (
    UNSEEN_WEIGHT,
    Implicit,
    ImplicitBlock,
    confidence_for,
    strengths_of,
)
from frontlist.sampler.modes import ModeTerm, PenaltyPrior
from frontlist.sampler.priors import Features
from frontlist.sampler.workers import Workers

HELD_SHARE, FEWEST_HELD, MOST_JUDGES, MOST_PAIRS = 0.2, 500, 2000, 5_000_000
RARITY_POWER = 0.3
# The first trial. Its confidence is a share of the sampler's, and its penalty follows from that.
FIRST_RANK, CONFIDENCE_SHARE, LEAST_GUESS, PENALTY_SCALE = 64, 0.5, 4.0, 12.0
LARGEST_RANK, TRIAL_SWEEPS, MOST_MOVES, CLEAR_GAIN, SHORTLIST = 128, 6, 4, 1.004, 20
SIGNALS = "factors", "popularity", "cosine", "regression"
PRIOR_WEIGHTS, PRIOR_SDS = np.array([4.0, 0.1, 4, 10]), np.array([3.0, 0.3, 5, 5])
# A user with little or no history has little else, and must not be led to what nobody chose.
LEAST_WEIGHTS = np.array([1.0, 0.02, -np.inf, -np.inf])


class Settings(NamedTuple):
    rank: int
    confidence: float
    penalty: float


class Choice(NamedTuple):
    settings: Settings
    weights: Floats
    """Of the `SIGNALS`, in log-odds."""
    users: list[str]
    blocks: Floats
    """Those users' blocks, for the whole fit to start from."""


class _Trial(NamedTuple):
    settings: Settings
    users: Floats
    items: Floats
    weights: Floats
    ndcg: float


def rarities_of(popularity: Ints, team: Team = ALONE) -> Floats:
    """A factor on the weight of each item's ones, which averages 1 over the pairs.

    Without it the factors are spent on the few items that everyone chose.
    """
    rarities = np.maximum(popularity, 1) ** -RARITY_POWER
    scale = team.sum(popularity.sum()) / team.sum(rarities @ popularity)
    return (scale * rarities).astype(np.float32)


def choose(
    counts: sparse.csr_array,
    users: pl.Series,
    rank: int | None,
    confidence: float | None,
    rng: np.random.Generator,
    workers: Workers,
) -> Choice | None:
    """`None` if there are too few pairs to hold out. A given rank or confidence is kept."""
    rows = np.flatnonzero(np.diff(counts.indptr) > 1)
    rows = rows[rng.random(len(rows)) * counts.nnz < MOST_PAIRS]
    kept, held = _hold_out(counts[rows], rng)
    if held.nnz < FEWEST_HELD:
        return None
    split = _Split(kept, held, rng, workers)
    guess = confidence_for(counts.shape[0] * counts.shape[1] / counts.nnz)
    strength = float(strengths_of(kept.data).mean())
    guess = confidence or max(CONFIDENCE_SHARE * guess, LEAST_GUESS) / strength
    first = Settings(
        FIRST_RANK if rank is None else rank, guess, PENALTY_SCALE * (guess * strength) ** 0.5
    )
    best = split.trial(first)

    def improves(move: dict[str, float]) -> bool:
        nonlocal best
        scaled = {name: getattr(best.settings, name) * by for name, by in move.items()}
        if (settings := best.settings._replace(**scaled)).rank > LARGEST_RANK:
            return False
        trial = split.trial(settings)
        if better := trial.ndcg > CLEAR_GAIN * best.ndcg:
            best = trial
        return better

    def climb(*moves: dict[str, float]) -> None:
        """Repeat the first move that helps, while it does."""
        for move in moves:
            if improves(move):
                all(improves(move) for _ in range(MOST_MOVES - 1))
                return

    climb({"penalty": 1.6}, {"penalty": 1 / 1.6})
    if rank is None:
        climb({"rank": 2})
    if confidence is None:
        # More confidence fits the ones more closely, so it needs as much more penalty.
        climb(*({"confidence": by, "penalty": by} for by in (2, 0.5)))
    # The whole fit has the held-out pairs too, and they would otherwise dilute the penalty.
    settings = best.settings._replace(penalty=best.settings.penalty * (1 + held.nnz / kept.nnz))
    return Choice(settings, split.weights(best), users.gather(rows).to_list(), best.users)


def _hold_out(
    counts: sparse.csr_array, rng: np.random.Generator
) -> tuple[sparse.csr_array, sparse.csr_array]:
    """The pairs that are kept, and a share of some users' pairs."""
    # An item with one user links nothing, and such items can be most of a catalogue.
    kept = counts[:, np.bincount(counts.indices, minlength=counts.shape[1]) > 1]
    sizes, held = np.diff(kept.indptr), kept.copy()
    is_judge = np.zeros(len(sizes), bool)
    is_judge[rng.permutation(np.flatnonzero(sizes > 1))[:MOST_JUDGES]] = True
    is_held = np.repeat(is_judge, sizes) & (rng.random(kept.nnz) < HELD_SHARE)
    kept.data[is_held], held.data[:] = 0, is_held
    kept.eliminate_zeros()
    held.eliminate_zeros()
    return kept, held


class _Split:
    """The judges are the users with held-out pairs. Each chooses those from a shortlist."""

    def __init__(
        self,
        kept: sparse.csr_array,
        held: sparse.csr_array,
        rng: np.random.Generator,
        workers: Workers,
    ) -> None:
        self._kept, self._seed, self._workers = kept, int(rng.integers(2**63)), workers
        popularity = np.bincount(kept.indices, minlength=kept.shape[1])
        self._popularity = np.log1p(popularity)
        self._strengths = strengths_of(kept.data) * rarities_of(popularity)[kept.indices]
        self._judges = np.flatnonzero(np.diff(held.indptr))
        self._histories, self._held = weighted(kept[self._judges]), held[self._judges]
        self._similarities = similarities(kept, workers)
        self._links = [SparseRows.of(each) for each in self._similarities]
        self._nearest = self._best(self._without_factors(np.array([0, 0.1, 10, 10])))

    def trial(self, settings: Settings) -> _Trial:
        """Each starts from the same noise. Starting from another trial would hide overfitting."""
        kept, rng, size = self._kept, np.random.default_rng(self._seed), settings.rank + 1
        who, what = (each.astype(np.int32) for each in kept.nonzero())

        def side_of(own: Ints, other: Ints, count: int) -> Side:
            features = Features(sparse.csr_array(np.ones((count, 1))), np.zeros(1, int))
            prior = PenaltyPrior(features, size, rng, UNSEEN_WEIGHT * settings.penalty)
            return Side(ImplicitBlock(own, other, prior, UNSEEN_WEIGHT, rng), prior)

        users = side_of(who, what, kept.shape[0])
        items = side_of(what, who, kept.shape[1])
        family = Implicit(self._strengths, UNSEEN_WEIGHT * settings.confidence)
        chain = Chain(family, [ModeTerm(users, items)], self._workers, rng)
        for _ in range(TRIAL_SWEEPS):
            chain.sweep()
        blocks = users.block.values[:, :size], items.block.values[:, :size]
        lists = self._nearest, self._best(Separable.of_blocks(blocks[0][self._judges], blocks[1]))
        fitted = self._mix(*blocks, lists)
        return _Trial(settings, *blocks, *fitted)

    def weights(self, trial: _Trial) -> Floats:
        """Fitted again with the items that the mix puts first, which no one signal may have."""
        factors = Separable.of_blocks(trial.users[self._judges], trial.items)
        mix = Separable.sum(
            [factors.scaled(trial.weights[0]), self._without_factors(trial.weights)]
        )
        lists = self._nearest, self._best(factors), self._best(mix)
        return self._mix(trial.users, trial.items, lists)[0]

    def _without_factors(self, weights: Floats) -> Separable:
        links = self._histories, self._similarities.mixed(weights[2:])
        ones = np.ones((len(self._judges), 1))
        return Separable(ones, weights[1] * self._popularity[:, None], links)

    def _best(self, scores: Separable) -> Ints:
        return best_items(scores, self._histories, SHORTLIST, self._workers)

    def _mix(self, users: Floats, items: Floats, lists: tuple[Ints, ...]) -> tuple[Floats, float]:
        """The weights that best explain the choices among the lists' items, and their nDCG."""
        merged = np.sort(np.hstack(lists))
        judges, places = np.nonzero(np.diff(merged, prepend=NOBODY))
        listed, own = merged[judges, places], SparseRows.of(self._histories)
        signals = np.array(
            [
                DenseRows.of(users).meet(DenseRows.of(items), self._judges[judges], listed),
                self._popularity[listed],
                *(own.meet(each, judges, listed)[0] for each in self._links),
            ]
        )
        discounts = 1 / np.log2(np.arange(merged.shape[1]) + 2)
        ideals = discounts.cumsum()[np.minimum(np.diff(self._held.indptr), len(discounts)) - 1]
        gains = self._held[judges, listed] / ideals[judges]
        weights = choice_weights(signals, judges, gains)
        table = np.zeros((2, *merged.shape))
        table[0], table[:, judges, places] = np.inf, (-weights @ signals, gains)
        ranked = np.take_along_axis(table[1], table[0].argsort(), 1)
        return weights, float((ranked @ discounts).mean())


def choice_weights(signals: Floats, lists: Ints, shares: Floats) -> Floats:
    """The posterior mode of `w` in `P(j) ∝ exp(w'x_j)`, where `j` is an entry of a list.

    `signals` has a column for each entry. `lists` is sorted, and `shares` is how much each entry
    was chosen.
    """
    if not shares.any():
        return PRIOR_WEIGHTS
    used = np.bincount(lists, shares)[lists] > 0
    signals, shares = signals[:, used], shares[used]
    _, starts, sizes = np.unique(lists[used], return_index=True, return_counts=True)
    totals, chosen = np.add.reduceat(shares, starts), signals @ shares
    # In units of the signals' spread, the problem is well conditioned.
    scales = 1 / np.sqrt(signals.var(axis=1) * totals.sum() + PRIOR_SDS**-2)

    def loss(scaled: Floats) -> tuple[float, Floats]:
        scores = (weights := scaled * scales) @ signals
        tops = np.maximum.reduceat(scores, starts)
        odds = np.exp(scores - tops.repeat(sizes))
        sums, away = np.add.reduceat(odds, starts), (weights - PRIOR_WEIGHTS) / PRIOR_SDS
        slope = signals @ (odds * (totals / sums).repeat(sizes)) - chosen + away / PRIOR_SDS
        return totals @ (tops + np.log(sums)) - weights @ chosen + away @ away / 2, slope * scales

    bounds = Bounds(LEAST_WEIGHTS / scales)
    return scales * minimize(loss, PRIOR_WEIGHTS / scales, jac=True, bounds=bounds, tol=1e-6).x
