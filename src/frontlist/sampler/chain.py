"""The chain: a family and a list of terms, swept in turn."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from frontlist.numerics.arrays import Floats
from frontlist.sampler.averages import Averages
from frontlist.sampler.convergence import split_r_hat
from frontlist.sampler.families import Family, Logistic
from frontlist.sampler.stretch import stretch_move
from frontlist.sampler.terms import Term
from frontlist.sampler.workers import Part, Workers, divide_evenly
from frontlist.sampler.working import Working

PROBES = 1000
FORCED_SWEEPS = 30
STRETCH_EVERY = 3


class Chain:
    def __init__(
        self, family: Family, terms: Sequence[Term], workers: Workers, rng: np.random.Generator
    ) -> None:
        self.family, self.terms, self._rng = family, terms, rng
        events = len(family.responses)
        self.working = Working.empty(events, divide_evenly(events, rng), workers)
        self._probes = np.linspace(0, events - 1, min(PROBES, events)).astype(np.int64)
        self._trace: list[Floats] = []
        self._averages = Averages()
        self._sweeps = 0

    def run(self, sweeps: int, on_sweep: Callable[[], None] = lambda: None) -> float:
        """Sweep, then leave the terms at their posterior means. Returns the convergence ratio.

        Afterwards `working` holds the likelihood's own curvature at those means, which is what
        covariances need: the sampler's weights would make them far too narrow for rare clicks.
        """
        burn_in = sweeps // 4
        for sweep in range(sweeps):
            self.sweep(exact=sweep >= min(FORCED_SWEEPS, burn_in))
            if sweep >= burn_in:
                self.record()
            on_sweep()
        self.family.level = float(self._averages["level"])
        self.family.noise_variance = float(self._averages["noise_variance"])
        for term in self.terms:
            term.settle()
            self._each_part(partial(self._evaluate, term, False))
        self.family.linearise(self.scores, self.working)
        return split_r_hat(np.array(self._trace))

    def sweep(self, exact: bool = True) -> None:
        """Draw every unknown once. A sweep that is not `exact` hurries toward the posterior."""
        family, working = self.family, self.working
        if isinstance(family, Logistic) and (not exact or self._sweeps % STRETCH_EVERY == 0):
            stretch_move(family, self.terms, self.scores, working, self._rng, forced=not exact)
        family.draw(self.scores, working, self._rng)
        for term in self.terms:
            self._each_part(partial(self._add_back, term))
            term.draw(working)
            self._each_part(partial(self._evaluate, term, term is not self.terms[-1]))
        self._sweeps += 1

    def record(self) -> None:
        """Count the current state toward the posterior means."""
        self._trace.append(self.scores(self._probes))
        if not np.isfinite(self._trace[-1]).all():
            raise FloatingPointError("the sampler reached a score that is not finite")
        self._averages.add(level=self.family.level, noise_variance=self.family.noise_variance)
        for term in self.terms:
            term.record()

    def scores(self, rows: slice | np.ndarray) -> Floats:
        scores = self.terms[0].values[rows] + self.family.level
        for term in self.terms[1:]:
            scores += term.values[rows]
        return scores

    def _each_part(self, function: Callable[[Part], None]) -> None:
        self.working.workers.map(function, self.working.parts)

    def _add_back(self, term: Term, part: Part) -> None:
        self.working.residuals[part.rows] += term.values[part.rows]

    def _evaluate(self, term: Term, take_off: bool, part: Part) -> None:
        term.evaluate(part.rows)
        if take_off:
            self.working.residuals[part.rows] -= term.values[part.rows]
