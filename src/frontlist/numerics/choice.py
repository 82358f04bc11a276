"""The vector steps that choosing among weighted options needs. All are for single precision."""

import math
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from frontlist.numerics.simd import LANES

_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INTEGERS = ir.VectorType(cgutils.int32_t, LANES)
_ROUNDER = 1.5 * 2**23  # adding this leaves a small number's nearest integer in the low bits
LOWEST_POWER = -60.0


def _lanewise(emit: Callable[[Any, Any], Any]) -> Any:
    @intrinsic
    def apply(_: Any, vector: Any) -> Any:
        return vector(vector), lambda context, builder, signature, given: emit(builder, *given)

    return apply


def _pairwise(emit: Callable[[Any, Any, Any], Any]) -> Any:
    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        return left(left, left), lambda context, builder, signature, given: emit(builder, *given)

    return apply


def _larger(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


def _largest(builder: Any, vector: Any) -> Any:
    for step in 1, 2, 4:
        partner = _INTEGERS([lane ^ step for lane in range(LANES)])
        vector = _larger(builder, vector, builder.shuffle_vector(vector, vector, partner))
    return vector


def _running_sums(builder: Any, vector: Any) -> Any:
    for step in 1, 2, 4:
        # Each upper half of a run of `2·step` lanes takes the sum of its lower half.
        sources = [lane // step * step - 1 if lane & step else LANES for lane in range(LANES)]
        below = builder.shuffle_vector(vector, _FLOATS(None), _INTEGERS(sources))
        vector = builder.fadd(vector, below)
    return vector


def _last(builder: Any, vector: Any) -> Any:
    return builder.shuffle_vector(vector, vector, _INTEGERS([LANES - 1] * LANES))


def _power_of_two(builder: Any, power: Any) -> Any:
    def same(number: float) -> Any:
        return _FLOATS([number] * LANES)

    power = _larger(builder, power, same(LOWEST_POWER))
    rounded = builder.fadd(power, same(_ROUNDER))
    fraction = builder.fsub(power, builder.fsub(rounded, same(_ROUNDER)))
    terms = [same(math.log(2) ** n / math.factorial(n)) for n in range(6)]
    series = terms.pop()
    for term in reversed(terms):
        product = builder.fmul(series, fraction, flags=("contract",))
        series = builder.fadd(product, term, flags=("contract",))
    exponent = builder.shl(builder.bitcast(rounded, _INTEGERS), _INTEGERS([23] * LANES))
    return builder.bitcast(builder.add(builder.bitcast(series, _INTEGERS), exponent), _FLOATS)


larger = _pairwise(_larger)
quotient = _pairwise(lambda builder, left, right: builder.fdiv(left, right))
largest = _lanewise(_largest)
"""The largest lane, in every lane."""
running_sums = _lanewise(_running_sums)
last = _lanewise(_last)
"""The last lane, in every lane."""
power_of_two = _lanewise(_power_of_two)
"""`2^x` for `x ≤ 0`, to four parts in a million. Powers below `LOWEST_POWER` are raised to it."""


@intrinsic
def count_below(_: Any, vector: Any, limits: Any) -> Any:
    """How many lanes are below their limits."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        mask = builder.bitcast(builder.fcmp_ordered("<", *arguments), ir.IntType(LANES))
        return builder.ctpop(builder.zext(mask, cgutils.intp_t))

    return types.intp(vector, vector), emit
