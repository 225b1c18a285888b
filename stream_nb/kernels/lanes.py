"""Short vectors for kernels: a source's four memories, four classes, or eight views at once.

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

from stream_nb.kernels.jit import CHECKING_BOUNDS, inlined

Lanes: TypeAlias = Any
QUAD, OCTET = 4, 8
_ROOT_HALF_BITS = 0x3F3504F3
# Its function is given types, and returns a signature and what emits the code.
_intrinsic: Callable[[Any], Callable[..., Any]] = extending.intrinsic


def padded(size: int, lanes: int) -> int:
    """The length of an axis that is read in whole lanes."""
    return -(-size // lanes) * lanes


class _LanesType(types.Type):
    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"{count} x {dtype}")


@extending.register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: _LanesType) -> None:
        element = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, lanes.count))  # type: ignore[no-untyped-call]


def _cast(context: Any, builder: Any, value: Any, given: Any, wanted: _LanesType) -> Any:
    vector = context.get_value_type(wanted)
    if not isinstance(given, _LanesType):
        number = context.cast(builder, value, given, wanted.dtype)
        first = builder.insert_element(vector(None), number, cgutils.int32_t(0))
        return builder.shuffle_vector(first, first, ir.VectorType(cgutils.int32_t, vector.count)(0))
    narrower = wanted.dtype.bitwidth < given.dtype.bitwidth
    return (builder.fptrunc if narrower else builder.fpext)(value, vector)


def _address(context: Any, builder: Any, kinds: Any, values: Any, lanes: _LanesType) -> Any:
    """Of an array's item. `kinds` and `values` start with the array and the tuple of indices."""
    array = context.make_array(kinds[0])(context, builder, values[0])
    given = zip(cgutils.unpack_tuple(builder, values[1]), kinds[1], strict=True)
    index = [context.cast(builder, value, kind, types.intp) for value, kind in given]
    if CHECKING_BOUNDS:
        last_lane = [*index[:-1], builder.add(index[-1], cgutils.intp_t(lanes.count - 1))]
        for end in (index, last_lane):
            cgutils.get_item_pointer(context, builder, kinds[0], array, end, boundscheck=True)
    item = cgutils.get_item_pointer(context, builder, kinds[0], array, index)
    return builder.bitcast(item, context.get_value_type(lanes).as_pointer())


def _loader(count: int) -> Callable[[Any, tuple[int, ...]], Lanes]:
    def typer(_: Any, array: Any, index: Any) -> Any:
        lanes = _LanesType(array.dtype, count)

        def emit(context: Any, builder: Any, call: Any, values: Any) -> Any:
            return builder.load(_address(context, builder, call.args, values, lanes), align=1)

        return lanes(array, index), emit

    return _intrinsic(typer)


def _caster(dtype: Any) -> Callable[[Lanes], Lanes]:
    def typer(_: Any, given: Any) -> Any:
        lanes = _LanesType(dtype, given.count)
        return lanes(given), lambda c, b, _, values: _cast(c, b, values[0], given, lanes)

    return _intrinsic(typer)


# `quad(array, index)` is four items from that index on, along the last axis.
quad, octet = _loader(QUAD), _loader(OCTET)
singles, doubles = _caster(types.float32), _caster(types.float64)


@_intrinsic
def put(_: Any, array: Any, index: Any, given: Any) -> Any:
    """Stores lanes from that index on, in the array's type."""
    lanes = _LanesType(array.dtype, given.count)

    def emit(context: Any, builder: Any, call: Any, values: Any) -> None:
        address = _address(context, builder, call.args, values, lanes)
        builder.store(_cast(context, builder, values[2], given, lanes), address, align=1)

    return types.none(array, index, given), emit


@_intrinsic
def lane(_: Any, lanes: Any, index: Any) -> Any:
    return lanes.dtype(lanes, index), lambda _, builder, __, given: builder.extract_element(*given)


@_intrinsic
def root(_: Any, lanes: Any) -> Any:
    def emit(_: Any, builder: Any, __: Any, values: Any) -> Any:
        name, vector = f"llvm.sqrt.v{lanes.count}f{lanes.dtype.bitwidth}", values[0].type
        kind = ir.FunctionType(vector, [vector])
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)

    return lanes(lanes), emit


@_intrinsic
def summed(_: Any, lanes: Any) -> Any:
    def emit(_: Any, builder: Any, __: Any, values: Any) -> Any:
        (vector,) = values
        while half := vector.type.count // 2:
            picks = ir.VectorType(cgutils.int32_t, half)
            halves = (picks(list(range(start, start + half))) for start in (0, half))
            vector = builder.fadd(*(builder.shuffle_vector(vector, vector, h) for h in halves))
        return builder.extract_element(vector, cgutils.int32_t(0))

    return lanes.dtype(lanes), emit


@_intrinsic
def _split(_: Any, lanes: Any) -> Any:
    """Singles as a power of 2, and a factor within a square root of 2 of 1."""

    def emit(context: Any, builder: Any, call: Any, values: Any) -> Any:
        whole, vector = ir.VectorType(cgutils.int32_t, lanes.count), values[0].type
        bits = builder.bitcast(values[0], whole)
        power = builder.ashr(builder.sub(bits, whole(_ROOT_HALF_BITS)), whole(23))
        factor = builder.bitcast(builder.sub(bits, builder.shl(power, whole(23))), vector)
        parts = builder.sitofp(power, vector), factor
        return context.make_tuple(builder, call.return_type, parts)

    return types.UniTuple(lanes, 2)(lanes), emit


@inlined
def logarithm(x: Lanes) -> Lanes:
    """Of positive singles, to about 1e-7."""
    power, factor = _split(x)
    s = (factor - 1) / (factor + 1)
    square = s * s
    return power * math.log(2) + s * (2 + square * (2 / 3 + square * (2 / 5 + square * (2 / 7))))


def _teach(emit: Callable[[Any, Any, Any], Any], *functions: Any) -> None:
    class Typer(AbstractTemplate):
        def generic(self, given: Any, _: Any) -> Any:
            lanes = {kind for kind in given if isinstance(kind, _LanesType)}
            return signature(*lanes, *given) if len(lanes) == 1 else None

    def lower(context: Any, builder: Any, call: Any, values: Any) -> Any:
        given = zip(values, call.args, strict=True)
        return emit(builder, *(_cast(context, builder, *each, call.return_type) for each in given))

    for function in functions:
        infer_global(function)(Typer)
    for kinds in ((_LanesType, _LanesType), (_LanesType, types.Number), (types.Number, _LanesType)):
        extending.lower_builtin(functions[0], *kinds)(lower)


_teach(ir.IRBuilder.fadd, operator.add, operator.iadd)
_teach(ir.IRBuilder.fsub, operator.sub, operator.isub)
_teach(ir.IRBuilder.fmul, operator.mul, operator.imul)
_teach(ir.IRBuilder.fdiv, operator.truediv)
_teach(lambda code, a, b: code.uitofp(code.fcmp_ordered(">", a, b), a.type), operator.gt)
_teach(lambda code, a, b: code.uitofp(code.fcmp_ordered("==", a, b), a.type), operator.eq)
_teach(lambda code, a, b: code.select(code.fcmp_ordered(">", a, b), a, b), max)
_teach(lambda code, a, b: code.select(code.fcmp_ordered("<", a, b), a, b), min)
