"""Terms that each hold for some events only, such as those of one context."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from frontlist.numerics.arrays import Floats, Ints
from frontlist.sampler.state import Rota
from frontlist.sampler.terms import Stretch, Term, Working


class LocalTerms:
    """`terms[t]` was built on the events `members[t]`, which are sorted and belong to no other."""

    changing = ("_terms", "_turns")

    def __init__(self, terms: Sequence[Term], members: Sequence[Ints], events: int) -> None:
        self._terms, self._parts = terms, list(zip(terms, members, strict=True))
        self._turns = Rota(self._parts)
        self.values = np.zeros(events, np.float32)

    def draw(self, working: Working) -> None:
        for term, members in self._parts:
            term.draw(within(working, members))

    def evaluate(self, rows: slice) -> None:
        for term, members in self._parts:
            own = _among(members, rows)
            term.evaluate(own)
            self.values[members[own]] = term.values[own]

    def stretch(self) -> Stretch | None:
        """Of one term at a time."""
        term, members = next(self._turns)
        if (inner := term.stretch()) is None:
            return None

        def pieces(rows: slice) -> list[Floats]:
            own = _among(members, rows)
            spread = np.zeros((len(inner.counts), rows.stop - rows.start), np.float32)
            spread[:, members[own] - rows.start] = inner.pieces(own)
            return list(spread)

        return replace(inner, pieces=pieces)

    def record(self) -> None:
        for term, _ in self._parts:
            term.record()

    def settle(self) -> None:
        for term, _ in self._parts:
            term.settle()


def within(working: Working, members: Ints) -> Working:
    return replace(working, pairs=working.pairs.take(members, axis=0), parts=[])


def _among(members: Ints, rows: slice) -> slice:
    return slice(*members.searchsorted([rows.start, rows.stop]).tolist())
