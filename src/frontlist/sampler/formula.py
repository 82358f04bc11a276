"""A score written as a sum of products of latent vectors, each chosen by columns of the event."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from frontlist.numerics.arrays import Floats, Ints
from frontlist.sampler.priors import FIRST_VARIANCE

Key = tuple[str, ...]
"""The columns whose values pick a row, such as `("user",)` or `("user", "day")`."""

MOST_FACTORS = 4
ABSENT = -1
BLOCK, LANE, STEP = range(3)


class Factor(msgspec.Struct, frozen=True):
    """A latent vector for each value of `key`. Equal factors are one and the same vector.

    Vectors that multiply each other number by number share a `space`.
    """

    key: Key
    space: str
    size: int = 1
    centre: float = 0.0
    """Where the prior starts. A factor that weighs the others starts at 1."""
    variance: float = FIRST_VARIANCE
    """Where the prior's variance starts."""
    label: str = ""
    """Tells apart two factors that are otherwise equal."""
    span: tuple[int, int] | None = None
    """The first number and the count, if a product takes only part of the vector."""

    @property
    def width(self) -> int:
        return self.span[1] if self.span else self.size

    def part(self, first: int, count: int = 1) -> "Factor":
        return msgspec.structs.replace(self, span=(first, count))


Product = tuple[Factor, ...]
"""Factors with different keys, multiplied number by number and summed. One number is repeated."""


class CompiledFormula(NamedTuple):
    """The products, for kernels."""

    widths: Ints
    factors: Ints
    """For each product and factor: its `BLOCK` or `ABSENT`, its first `LANE`, and a `STEP` of 1,
    or of 0 for a single number."""


class Formula:
    """Lays the factors that share a key side by side, as one block.

    >>> bias, u, v = Factor(("user",), "bias"), Factor(("user",), "f", 3), Factor(("item",), "f", 3)
    >>> formula = Formula([(bias,), (u, v)])
    >>> formula.sizes, formula.lanes(u)
    ({('user',): 4, ('item',): 3}, slice(1, 4, None))
    """

    def __init__(self, products: Iterable[Product]) -> None:
        self.products = list(products)
        self.sizes: dict[Key, int] = {}
        self._firsts: dict[Factor, int] = {}
        for factor in (_whole(each) for product in self.products for each in product):
            if factor not in self._firsts:
                self._firsts[factor] = self.sizes.get(factor.key, 0)
                self.sizes[factor.key] = self._firsts[factor] + factor.size
        self.keys, self.factors = list(self.sizes), list(self._firsts)

    def lanes(self, factor: Factor) -> slice:
        """Where a factor lies in its block."""
        first = self._firsts[_whole(factor)] + (factor.span[0] if factor.span else 0)
        return slice(first, first + factor.width)

    def centre(self, key: Key) -> Floats:
        return np.array([factor.centre for factor in self._by_lane(key)], float)

    def variances(self, key: Key) -> Floats:
        return np.array([factor.variance for factor in self._by_lane(key)], float)

    def plan(self, first_block: int = 0) -> CompiledFormula:
        factors = np.full((len(self.products), MOST_FACTORS, 3), ABSENT)
        for row, product in zip(factors, self.products, strict=True):
            for place, factor in enumerate(product):
                block = first_block + self.keys.index(factor.key)
                row[place] = block, self.lanes(factor).start, factor.width > 1
        widths = [max(factor.width for factor in product) for product in self.products]
        return CompiledFormula(np.array(widths, np.int64), factors)

    def free_spaces(self) -> list[list[Factor]]:
        """The factors of each space that is made of inner products, and so can be rotated."""
        spaces = []
        for name in dict.fromkeys(factor.space for factor in self.factors if factor.size > 1):
            used = [each for each in self.products if any(f.space == name for f in each)]
            if all(_is_inner(product, name) for product in used):
                spaces.append([factor for factor in self.factors if factor.space == name])
        return spaces

    def _by_lane(self, key: Key) -> list[Factor]:
        return [factor for factor in self.factors if factor.key == key for _ in range(factor.size)]


def joined(plans: Sequence[CompiledFormula]) -> CompiledFormula:
    return CompiledFormula(*map(np.concatenate, zip(*plans, strict=True)))


def merged(plan: CompiledFormula) -> CompiledFormula:
    """The same score in fewer products: one whose factors carry on from the last's joins it."""
    widths: list[int] = []
    kept: list[Ints] = []
    for width, factors in zip(plan.widths.tolist(), plan.factors, strict=True):
        present = factors[:, BLOCK] != ABSENT
        own = factors.copy()
        own[present, STEP] |= width == 1
        if kept and own[present, STEP].all():
            start = own - np.outer(present, np.arange(3) == LANE) * widths[-1]
            if np.array_equal(start, kept[-1]):
                widths[-1] += width
                continue
        widths.append(width)
        kept.append(own)
    return CompiledFormula(np.array(widths, np.int64), np.array(kept))


def _whole(factor: Factor) -> Factor:
    return msgspec.structs.replace(factor, span=None)


def _is_inner(product: Product, name: str) -> bool:
    return sum(each.space == name and not (each.centre or each.span) for each in product) == 2
