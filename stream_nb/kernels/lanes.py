"""SIMD vectors for kernels, called lanes: four memories, four classes or 16 views at once.

Lanes take `+ - * /`, `min` and `max`, with lanes of their own type or with a number. A comparison
gives 1 or 0 in each lane. Every lane rounds just as a single number would.
"""

import math
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import extending
from numba.core import cgutils, types
from numba.core.datamodel import models
from numba.core.typing.templates import AbstractTemplate, infer_global, signature

from stream_nb.kernels.items import index_parts, item_address, mark_access
from stream_nb.kernels.jit import CHECKING_BOUNDS, inlined

Lanes: TypeAlias = Any
QUAD = 4
WIDE = 16
_ROOT_HALF_BITS = 0x3F3504F3  # sqrt(1 / 2) as a float32
_MANTISSA_BITS = 23  # of a float32
# An intrinsic's function is given numba's types, and returns a signature and a function that emits
# LLVM code. Kernels call it without the first argument, which is numba's typing context.
_intrinsic: Callable[[Any], Callable[..., Any]] = extending.intrinsic


def padded(size: int, lanes: int) -> int:
    """Round `size` up to a multiple of `lanes`, for an axis that is read in whole vectors."""
    return (size + lanes - 1) // lanes * lanes


class _LanesType(types.Type):
    """numba's type for a vector of `count` numbers of one `dtype`."""

    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype = dtype
        self.count = count
        super().__init__(f"{count} x {dtype}")


@extending.register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    """The data model that tells numba to hold lanes in an LLVM vector."""

    def __init__(self, manager: Any, lanes: _LanesType) -> None:
        element = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, lanes.count))  # type: ignore[no-untyped-call]


def _cast(context: Any, builder: Any, value: Any, given: Any, wanted: _LanesType) -> Any:
    """Emit LLVM code that converts a value to a SIMD vector type, so kernels can mix types.

    A number is broadcast to every lane. A vector is widened or narrowed to the other float type.
    """
    vector = context.get_value_type(wanted)
    if not isinstance(given, _LanesType):
        number = context.cast(builder, value, given, wanted.dtype)
        first = builder.insert_element(vector(None), number, cgutils.int32_t(0))
        return builder.shuffle_vector(first, first, ir.VectorType(cgutils.int32_t, vector.count)(0))
    narrower = wanted.dtype.bitwidth < given.dtype.bitwidth
    return (builder.fptrunc if narrower else builder.fpext)(value, vector)


def _address(context: Any, builder: Any, kinds: Any, values: Any, lanes: _LanesType) -> Any:
    """Emit code for a pointer to the vector that starts at an array's item.

    `values` starts with the array and the tuple of indices, and `kinds` with their types. Where
    bounds are checked, both the first and the last lane are.
    """
    index = index_parts(context, builder, kinds[1], values[1])
    if CHECKING_BOUNDS:
        last_lane = [*index[:-1], builder.add(index[-1], cgutils.intp_t(lanes.count - 1))]
        item_address(context, builder, kinds[0], values[0], last_lane)
    item = item_address(context, builder, kinds[0], values[0], index)
    return builder.bitcast(item, context.get_value_type(lanes).as_pointer())


def _loader(count: int) -> Callable[[Any, tuple[int, ...]], Lanes]:
    """Make the intrinsic `load(array, index)`, which reads `count` adjacent items as lanes."""

    def typer(_: Any, array: Any, index: Any) -> Any:
        lanes = _LanesType(array.dtype, count)

        def emit(context: Any, builder: Any, call: Any, values: Any) -> Any:
            return builder.load(_address(context, builder, call.args, values, lanes), align=1)

        return lanes(array, index), emit

    return _intrinsic(typer)


def _caster(dtype: Any) -> Callable[[Lanes], Lanes]:
    """Make the intrinsic that converts lanes to the float type `dtype`."""

    def typer(_: Any, given: Any) -> Any:
        lanes = _LanesType(dtype, given.count)

        def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
            return _cast(context, builder, values[0], given, lanes)

        return lanes(given), emit

    return _intrinsic(typer)


# `quad(array, index)` is four items from that index on, along the last axis.
quad = _loader(QUAD)
wide = _loader(WIDE)
# `singles(lanes)` converts to float32, and `doubles(lanes)` to float64.
singles = _caster(types.float32)
doubles = _caster(types.float64)


@_intrinsic
def put(_: Any, array: Any, index: Any, given: Any) -> Any:
    """Store lanes in an array from `index` on, along the last axis, in the array's type."""
    lanes = _LanesType(array.dtype, given.count)

    def emit(context: Any, builder: Any, call: Any, values: Any) -> None:
        address = _address(context, builder, call.args, values, lanes)
        store = builder.store(_cast(context, builder, values[2], given, lanes), address, align=1)
        mark_access(store, "item")

    return types.none(array, index, given), emit


@_intrinsic
def lane(_: Any, lanes: Any, index: Any) -> Any:
    """Return the number in one lane."""

    def emit(_: Any, builder: Any, __: Any, values: Any) -> Any:
        return builder.extract_element(*values)

    return lanes.dtype(lanes, index), emit


@_intrinsic
def root(_: Any, lanes: Any) -> Any:
    """Return the square root of each lane."""

    def emit(_: Any, builder: Any, __: Any, values: Any) -> Any:
        name = f"llvm.sqrt.v{lanes.count}f{lanes.dtype.bitwidth}"
        vector = values[0].type
        kind = ir.FunctionType(vector, [vector])
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)

    return lanes(lanes), emit


@_intrinsic
def summed(_: Any, lanes: Any) -> Any:
    """Return the sum of the lanes, added pairwise so that the rounding is always the same."""

    def emit(_: Any, builder: Any, __: Any, values: Any) -> Any:
        (vector,) = values
        while vector.type.count > 1:
            half = vector.type.count // 2
            picks = ir.VectorType(cgutils.int32_t, half)
            halves = (picks(list(range(start, start + half))) for start in (0, half))
            vector = builder.fadd(*(builder.shuffle_vector(vector, vector, h) for h in halves))
        return builder.extract_element(vector, cgutils.int32_t(0))

    return lanes.dtype(lanes), emit


@_intrinsic
def _power_and_factor(_: Any, lanes: Any) -> Any:
    """Split float32 lanes into (power, factor), with x = factor * 2 ** power, much as `frexp` does.

    The factor lies between sqrt(1 / 2) and sqrt(2), where the logarithm's series converges fast.
    """

    def emit(context: Any, builder: Any, call: Any, values: Any) -> Any:
        whole = ir.VectorType(cgutils.int32_t, lanes.count)
        vector = values[0].type
        bits = builder.bitcast(values[0], whole)
        power = builder.ashr(builder.sub(bits, whole(_ROOT_HALF_BITS)), whole(_MANTISSA_BITS))
        factor = builder.bitcast(
            builder.sub(bits, builder.shl(power, whole(_MANTISSA_BITS))), vector
        )
        parts = builder.sitofp(power, vector), factor
        return context.make_tuple(builder, call.return_type, parts)

    return types.UniTuple(lanes, 2)(lanes), emit


@inlined
def logarithm(x: Lanes) -> Lanes:
    """Return the natural logarithm of positive float32 lanes, to about 1e-7.

    With x = factor * 2 ** power, and s = (factor - 1) / (factor + 1):

        log(x) = power * log(2) + 2 * (s + s ** 3 / 3 + s ** 5 / 5 + s ** 7 / 7 + ...)
    """
    power, factor = _power_and_factor(x)
    s = (factor - 1) / (factor + 1)
    square = s * s
    return power * math.log(2) + s * (2 + square * (2 / 3 + square * (2 / 5 + square * (2 / 7))))


def _register_operator(emit: Callable[[Any, Any, Any], Any], *functions: Any) -> None:
    """Let kernels use a binary operator on lanes, or on lanes and a number.

    `functions` is the operator, then its in-place form if it has one. `emit(builder, a, b)` emits
    its LLVM code for two vectors.
    """

    class Typer(AbstractTemplate):
        def generic(self, given: Any, _: Any) -> Any:
            """Return the call's signature if its lanes are of one type, which the result has."""
            lanes = {kind for kind in given if isinstance(kind, _LanesType)}
            return signature(*lanes, *given) if len(lanes) == 1 else None

    def lower(context: Any, builder: Any, call: Any, values: Any) -> Any:
        """Emit the operation, once a number among its operands is broadcast to lanes."""
        given = zip(values, call.args, strict=True)
        return emit(builder, *(_cast(context, builder, *each, call.return_type) for each in given))

    for function in functions:
        infer_global(function)(Typer)
    for kinds in ((_LanesType, _LanesType), (_LanesType, types.Number), (types.Number, _LanesType)):
        extending.lower_builtin(functions[0], *kinds)(lower)


# A comparison gives 1.0 or 0.0 in each lane, and `max` and `min` select by a comparison.
_register_operator(ir.IRBuilder.fadd, operator.add, operator.iadd)
_register_operator(ir.IRBuilder.fsub, operator.sub, operator.isub)
_register_operator(ir.IRBuilder.fmul, operator.mul, operator.imul)
_register_operator(ir.IRBuilder.fdiv, operator.truediv)
_register_operator(
    lambda code, a, b: code.uitofp(code.fcmp_ordered(">", a, b), a.type), operator.gt
)
_register_operator(
    lambda code, a, b: code.uitofp(code.fcmp_ordered("==", a, b), a.type), operator.eq
)
_register_operator(lambda code, a, b: code.select(code.fcmp_ordered(">", a, b), a, b), max)
_register_operator(lambda code, a, b: code.select(code.fcmp_ordered("<", a, b), a, b), min)
