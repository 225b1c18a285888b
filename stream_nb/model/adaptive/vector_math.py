"""Small kernels. Those without a loop are inlined into loops that then vectorise."""

import math

import numpy as np

from stream_nb.jit import compiled_sum, inlined
from stream_nb.model.adaptive.state import Singles
from stream_nb.records.batch import Floats

single = np.float32
_ROOT_HALF_BITS = 0x3F3504F3


@inlined
def log_single(x: np.float32) -> np.float32:
    """The logarithm of a positive number, to about 1e-7. The C library's does not vectorise."""
    bits = single(x).view(np.int32)
    exponent = np.int32(np.int32(bits - _ROOT_HALF_BITS) >> 23)
    mantissa = np.int32(bits - (exponent << 23)).view(np.float32)
    s = (mantissa - single(1)) / (mantissa + single(1))
    square = s * s
    series = single(2) + square * (
        single(2 / 3) + square * (single(2 / 5) + square * single(2 / 7))
    )
    return single(single(exponent) * single(math.log(2)) + s * series)


@inlined
def larger(a: np.float32, b: np.float32) -> np.float32:
    """`max` minds NaN, and so does not vectorise."""
    return a if a > b else b


@inlined
def smaller(a: np.float32, b: np.float32) -> np.float32:
    return a if a < b else b


@compiled_sum
def dot(weights: Floats, values: Singles) -> float:
    total = 0.0
    for index in range(len(weights)):
        total += weights[index] * values[index]
    return total
