"""Eight numbers in a vector register, as a numba type.

Factor vectors are too short for LLVM's loop vectoriser and too small for BLAS, so kernels pad
their rows to a multiple of `LANES` and spell the vector steps out. LLVM lowers them to whatever
the processor has. Offsets count elements from the start of a C-contiguous array.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, models, overload, register_model

LANES = 8


def padded(size: int) -> int:
    """The smallest multiple of `LANES` that holds `size` numbers."""
    return -(-size // LANES) * LANES


class Vector(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(name=f"Vector({dtype})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, LANES))


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = signature.args[0]
    start = context.make_array(array)(context, builder, arguments[0]).data
    vector = context.get_value_type(Vector(array.dtype))
    return builder.bitcast(builder.gep(start, [arguments[1]]), vector.as_pointer())


@intrinsic
def load(_: Any, array: Any, offset: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=4)

    return Vector(array.dtype)(array, types.intp), emit


@intrinsic
def store(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=4)

    return types.void(array, types.intp, Vector(array.dtype)), emit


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

    return Vector(number)(number), emit


@intrinsic
def load_one(_: Any, array: Any, offset: Any) -> Any:
    """One element in every lane."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = _address(context, builder, signature, arguments)
        element = context.get_value_type(array.dtype).as_pointer()
        return _broadcast(builder, builder.load(builder.bitcast(vector, element)))

    return Vector(array.dtype)(array, types.intp), emit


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
        if isinstance(left, Vector) and left == right:
            return lambda left, right: apply(left, right)
        return None

    for each in operators:
        overload(each)(choose)


_define([operator.add, operator.iadd], "fadd")
_define([operator.sub, operator.isub], "fsub")
_define([operator.mul, operator.imul], "fmul")
