"""Factors can turn without changing a score, and the chain wanders as they do.

A product of means is only right if each draw is first turned onto the earlier ones.
"""

from collections.abc import Mapping
from itertools import compress

import numpy as np

from frontlist.numerics.arrays import Floats
from frontlist.sampler.factors import Side
from frontlist.sampler.formula import Factor, Formula, Key

# Weights that differ between contexts by more than this share of their mean hold the factors in
# place, and turning them would change the scores.
EVEN_WEIGHTS = 0.5
ENOUGH_ROWS = 10_000  # to find a turn from


class Alignment:
    changing = ("_turned",)

    def __init__(self, formula: Formula, sides: Mapping[Key, Side]) -> None:
        self._formula, self._sides = formula, sides
        self._spaces = formula.free_spaces()
        self._turned: list[bool] | None = None

    @property
    def has_uneven_weights(self) -> bool:
        return not all(self._is_even(each) for each in self._formula.factors if each.size > 1)

    def turns(self) -> dict[Key, Floats]:
        """For each block `A`, the `T` for which `A·T` lines up with the draws recorded so far."""
        if self._turned is None:
            self._turned = [all(map(self._is_even, each)) for each in self._spaces]
        turns: dict[Key, Floats] = {
            key: np.eye(side.block.size) for key, side in self._sides.items()
        }
        for factors in compress(self._spaces, self._turned):
            plain = [each for each in factors if not each.centre]
            scales = {each: np.ones(each.size) for each in factors}
            for weights in (each for each in factors if each.centre):
                # With the mean weight moved into a factor, the weights are nearly immune to turns.
                mean = self._values(weights).mean(axis=0)
                if (abs(mean) > 0.05).all():
                    scales[weights], scales[plain[0]] = 1 / mean, mean
            overlap = sum(self._overlap(each, scales[each]) for each in plain if len(each.key) == 1)
            left, _, right = np.linalg.svd(overlap)
            for factor in factors:
                lanes, turn = (
                    self._formula.lanes(factor),
                    (left @ right) ** (1 + bool(factor.centre)),
                )
                turns[factor.key][lanes, lanes] = scales[factor][:, None] * turn
        return turns

    def _values(self, factor: Factor) -> Floats:
        return self._sides[factor.key].block.values[:, self._formula.lanes(factor)]

    def _is_even(self, factor: Factor) -> bool:
        if not factor.centre:
            return True
        values = self._values(factor)
        return bool((values.std(axis=0) < EVEN_WEIGHTS * abs(values.mean(axis=0))).all())

    def _overlap(self, factor: Factor, scales: Floats) -> Floats:
        side, lanes = self._sides[factor.key], self._formula.lanes(factor)
        if not side.averages.count:
            return np.eye(factor.size)
        rows = slice(None, None, len(side.block.means) // ENOUGH_ROWS + 1)
        means, earlier = side.block.means[rows], side.averages.sums["blocks"][rows]
        ones = np.ones(len(means), np.float32)
        overlap = means.T @ earlier - np.outer(ones @ means, ones @ earlier) / max(len(means), 1)
        overlap = side.block.prior.team.sum(overlap)
        overlap = scales[:, None] * overlap[lanes, lanes]
        return overlap / (np.linalg.norm(overlap) or 1)  # One factor can grow at another's cost.
