"""The chain: a family and a list of terms, swept in turn.

Freeing a chain from a poor mode.

When contexts weigh a factor with opposite signs and there is little noise, the chain can lock half
the users to the wrong sign. Tempering the likelihood melts such a mode and spares a better one.
"""

from collections.abc import Callable, Sequence
from enum import Enum, auto
from functools import partial
from itertools import cycle, islice, pairwise
from typing import Any

import numpy as np

from frontlist.numerics.arrays import Floats, Ints
from frontlist.numerics.jit import kernel
from frontlist.sampler import state
from frontlist.sampler.families import Family, Logistic
from frontlist.sampler.ordinal import Ordinal
from frontlist.sampler.stretch import stretch_every, stretch_move
from frontlist.sampler.terms import Term, Working
from frontlist.sampler.workers import RowRange, Task, Workers, divide_evenly

LIMIT = 1.1
LOW_NOISE = 0.25  # as a share of the response's variance; with more, poor modes melt unaided
HEATS, HOT_SWEEPS, COOL_SWEEPS = (4, 8, 16), 20, 12
PATIENCE, MOST_ROUNDS, CLEAR_GAIN = 6, 30, 0.8
PROBES = 1000
OVERRELAXATION = 0.7
CUTS_EVERY = 3


class Averages:
    """The mean of each named quantity over the draws added so far.

    >>> averages = Averages()
    >>> averages.add(x=1.0), averages.add(x=2.0)
    (None, None)
    >>> float(averages["x"])
    1.5
    """

    changing = ("count", "sums")

    def __init__(self) -> None:
        self.count = 0
        self.sums: dict[str, Any] = {}

    def add(self, **draws: Any) -> None:
        for name, draw in draws.items():
            if self.count:
                self.sums[name] += draw
            else:
                self.sums[name] = np.array(draw)
        self.count += 1

    def __getitem__(self, name: str) -> Any:
        return self.sums[name] / self.count


def split_r_hat(scores: Floats) -> float:
    """Gelman and Rubin's ratio between a chain's two halves, pooled over probe events.

    `scores` has a row for each kept sweep and a column for each probe. Scores are used because
    the parameters behind them wander along directions that change no prediction. The ratio is
    near 1 when the halves agree, and infinite when there are too few sweeps to tell.
    """
    half = len(scores) // 2
    if half < 4:
        return float("inf")
    halves = np.stack([scores[:half], scores[-half:]]).astype(np.float64)
    within = halves.var(axis=1, ddof=1).mean()
    between = halves.mean(axis=1).var(axis=0, ddof=1).mean()
    return float(np.sqrt((half - 1) / half + between / within))


def reheat(chain: "Chain") -> None:
    """Heat and cool a Gaussian chain, until it is at a low of noise that has stood for a while."""
    family = chain.family
    lowest, idle = family.noise_variance, 0
    for heat in islice(cycle(HEATS), MOST_ROUNDS if 0 < lowest < LOW_NOISE else 0):
        for sweep in range(HOT_SWEEPS + COOL_SWEEPS):
            if sweep < HOT_SWEEPS:
                chain.working.precision = 1 / min(heat * lowest, 1)
            chain.sweep()
        idle += 1
        if family.noise_variance < CLEAR_GAIN * lowest:
            lowest, idle = family.noise_variance, 0
        if idle >= PATIENCE and CLEAR_GAIN * family.noise_variance < lowest:
            break


class Pace(Enum):
    """Pólya-Gamma steps are short when clicks are rare, so the burn-in starts with bolder ones."""

    HURRIED = auto()
    """Steps of the likelihood's own size, which find the factors."""
    FORCED = auto()
    """Stretch moves that are always accepted, which find the variances."""
    EXACT = auto()


class Chain:
    """Between sweeps, `working` is ready for the first term's draw."""

    changing = ("family", "terms", "working", "_rng", "_trace", "_averages", "_cuts", "_sweeps")

    def __init__(
        self, family: Family, terms: Sequence[Term], workers: Workers, rng: np.random.Generator
    ) -> None:
        self.family, self.terms, self._rng = family, terms, rng
        events, self._team = len(family.responses), workers.team
        parts = divide_evenly(events, self._team.own(rng))
        self.working = Working(np.ones((events, 2), np.float32), parts, workers)
        probes = min(-(-PROBES // self._team.size), events)
        self._probes = np.linspace(0, events - 1, probes).astype(np.int64)
        self._trace: list[Floats] = []
        self._averages, self._cuts = Averages(), Averages()
        self._sweeps = 0
        self.restart()

    def restart(self) -> None:
        """Take up the terms' present values."""
        self._respond(self.terms, [], Pace.EXACT)

    def run(
        self,
        sweeps: int,
        on_sweep: Callable[[int], None] = lambda done: None,
        checkpointer: state.Checkpointer | None = None,
    ) -> float:
        """Sweep, then leave the terms at their posterior means. Returns the convergence ratio.

        Afterwards `working` holds the likelihood's own curvature at those means, which is what
        covariances need: the sampler's weights would make them far too narrow for rare clicks.
        """
        burn_in = sweeps // 4
        paces = [Pace.HURRIED] * (burn_in // 2) + [Pace.FORCED] * (burn_in * 2 // 5)
        paces += [Pace.EXACT] * (sweeps - len(paces))
        first = 0
        if saved := checkpointer and checkpointer.load():
            sweep, first = saved[0], saved[0] + 1
            state.restore(self, saved[1])
            self._conclude(self.terms, paces[sweep], keep=sweep >= burn_in)
            on_sweep(first)
        for sweep in range(first, sweeps):
            stale = self._draw(paces[sweep])
            # Here each event's working response is about to be drawn, so none needs saving.
            if checkpointer and checkpointer.is_due():
                checkpointer.save(sweep, state.dump(self))
            self._conclude(stale, paces[sweep], keep=sweep >= burn_in)
            on_sweep(sweep + 1)
        self.family.level = float(self._averages["level"])
        self.family.noise_variance = float(self._averages["noise_variance"])
        if isinstance(self.family, Ordinal):
            self.family.cuts = self._cuts["cuts"]
        for term in self.terms:
            term.settle()

        def linearise(part: RowRange) -> float:
            _evaluate(self.terms, part)
            return self.family.linearise(
                part, self.scores(part.rows), self.working.pairs[part.rows]
            )

        self.working.precision = self.working.each_part(linearise)[0]
        return split_r_hat(np.hstack(self._team.gather(np.array(self._trace))))

    def sweep(self, pace: Pace = Pace.EXACT, keep: bool = False) -> None:
        """Draw every unknown once, and count the draw toward the posterior means if `keep`."""
        self._conclude(self._draw(pace), pace, keep)

    def _draw(self, pace: Pace) -> Sequence[Term]:
        """Returns the terms whose values are stale."""
        family, working, terms = self.family, self.working, self.terms
        terms[0].draw(working)
        for drawn, term in pairwise(terms):
            working.each_part(partial(self._hand_over, drawn, term))
            term.draw(working)
        stale = terms[-1:]
        if isinstance(family, Logistic) and pace is not Pace.HURRIED:
            forced = pace is Pace.FORCED
            working.overrelaxation = 0.0 if forced else OVERRELAXATION
            if forced or self._sweeps % stretch_every(family) == 0:
                working.each_part(partial(_evaluate, stale))
                stale = stretch_move(family, terms, self.scores, working, self._rng, forced)
        if isinstance(family, Ordinal):
            forced = pace is not Pace.EXACT
            working.overrelaxation = 0.0 if forced else OVERRELAXATION
            if forced or self._sweeps % CUTS_EVERY == 0:
                working.each_part(partial(_evaluate, stale))
                family.draw_cuts(self.scores(slice(None)), working, self._rng, forced)
                stale = []
        return stale

    def _conclude(self, stale: Sequence[Term], pace: Pace, keep: bool) -> None:
        family = self.family
        self._respond(stale, [term.record for term in self.terms if keep], pace)
        if keep:
            self._averages.add(level=family.level, noise_variance=family.noise_variance)
            if isinstance(family, Ordinal):
                self._cuts.add(cuts=family.cuts)
            self._trace.append(self.scores(self._probes))
            if not np.isfinite(self._trace[-1]).all():
                raise FloatingPointError("the sampler reached a score that is not finite")
        self._sweeps += 1

    def scores(self, rows: slice | Ints) -> Floats:
        scores = self.terms[0].values[rows] + self.family.level
        for term in self.terms[1:]:
            scores += term.values[rows]
        return scores

    def _respond(self, stale: Sequence[Term], meanwhile: Sequence[Task], pace: Pace) -> None:
        """Score, draw the working response and add back the first term, all in one pass."""
        working, first = self.working, self.terms[0]
        family = self.family
        fill = (
            family.hurry if isinstance(family, Logistic) and pace is Pace.HURRIED else family.fill
        )

        def respond(part: RowRange) -> float:
            _evaluate(stale, part)
            own, pairs = first.values[part.rows], working.pairs[part.rows]
            return fill(part, self.scores(part.rows), own, pairs)

        statistics = working.each_part(respond, meanwhile)
        working.precision = self.family.draw(self._team.sum(sum(statistics)), self._rng)

    def _hand_over(self, drawn: Term, following: Term, part: RowRange) -> None:
        drawn.evaluate(part.rows)
        _swap(self.working.pairs[part.rows], following.values[part.rows], drawn.values[part.rows])


@kernel
def _swap(pairs: Floats, added: Floats, taken: Floats) -> None:
    for n in range(len(pairs)):
        pairs[n, 0] += added[n] - taken[n]


def _evaluate(terms: Sequence[Term], part: RowRange) -> None:
    for term in terms:
        term.evaluate(part.rows)
