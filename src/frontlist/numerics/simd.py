"""Eight numbers in a vector register, as a numba type.

Factor vectors are too short for LLVM's loop vectoriser and too small for BLAS, so kernels pad
their rows to a multiple of `LANES` and spell the vector steps out. LLVM lowers them to whatever
the processor has. Offsets count elements from the start of a C-contiguous array.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, models, overload, register_model

LANES = 8
_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INTEGERS = ir.VectorType(cgutils.int32_t, LANES)
_ROUNDER = 1.5 * 2**23  # adding this leaves a small number's nearest integer in the low bits
LOWEST_POWER = -60.0


def padded(size: int) -> int:
    """The smallest multiple of `LANES` that holds `size` numbers."""
    return -(-size // LANES) * LANES


class VectorType(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(name=f"Vector({dtype})")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: VectorType) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, LANES))


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = signature.args[0]
    start = context.make_array(array)(context, builder, arguments[0]).data
    vector = context.get_value_type(VectorType(array.dtype))
    return builder.bitcast(builder.gep(start, [arguments[1]]), vector.as_pointer())


@intrinsic
def load(_: Any, array: Any, offset: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=4)

    return VectorType(array.dtype)(array, types.intp), emit


@intrinsic
def store(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=4)

    return types.void(array, types.intp, VectorType(array.dtype)), emit


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Start bringing an element into the cache."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = builder.bitcast(
            _address(context, builder, signature, arguments), cgutils.voidptr_t
        )
        flags = [cgutils.int32_t(flag) for flag in (0, 3, 1)]  # read, keep, data
        kind = ir.FunctionType(ir.VoidType(), [address.type] + [cgutils.int32_t] * 3)
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, *flags])

    return types.void(array, types.intp), emit


def _broadcast(builder: Any, number: Any) -> Any:
    empty = ir.VectorType(number.type, LANES)(ir.Undefined)
    first = builder.insert_element(empty, number, cgutils.int32_t(0))
    return builder.shuffle_vector(first, empty, ir.VectorType(cgutils.int32_t, LANES)(None))


@intrinsic
def splat(_: Any, number: Any) -> Any:
    """`number` in every lane."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _broadcast(builder, arguments[0])

    return VectorType(number)(number), emit


@intrinsic
def load_one(_: Any, array: Any, offset: Any) -> Any:
    """One element in every lane."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = _address(context, builder, signature, arguments)
        element = context.get_value_type(array.dtype).as_pointer()
        return _broadcast(builder, builder.load(builder.bitcast(vector, element)))

    return VectorType(array.dtype)(array, types.intp), emit


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """The sum of the lanes."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        sums = arguments[0]
        for step in (4, 2, 1):
            partner = ir.VectorType(cgutils.int32_t, LANES)([lane ^ step for lane in range(LANES)])
            sums = builder.fadd(sums, builder.shuffle_vector(sums, sums, partner))
        return builder.extract_element(sums, cgutils.int32_t(0))

    return vector.dtype(vector), emit


def _define(operators: list[Callable[..., Any]], instruction: str) -> None:
    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return getattr(builder, instruction)(*arguments, flags=("contract",))

        return left(left, right), emit

    def choose(left, right):  # type: ignore[no-untyped-def]  # numba compares the signatures
        if isinstance(left, VectorType) and left == right:
            return lambda left, right: apply(left, right)
        return None

    for each in operators:
        overload(each)(choose)


_define([operator.add, operator.iadd], "fadd")
_define([operator.sub, operator.isub], "fsub")
_define([operator.mul, operator.imul], "fmul")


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
