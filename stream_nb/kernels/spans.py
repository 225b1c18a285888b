"""Copying and comparing byte strings, in compiled code."""

from typing import Any

import numba

from stream_nb.kernels.buffers import Octets, Spans
from stream_nb.kernels.jit import CHECKING_BOUNDS, inlined

_memcpy: Any = numba.types.ExternalFunction("memcpy", numba.void(*[numba.intp] * 3))
_memcmp: Any = numba.types.ExternalFunction("memcmp", numba.int32(*[numba.intp] * 3))


@inlined
def _check_bounds(data: Octets, start: int, size: int) -> None:
    """Extend numba's checks, where they are on, to the bytes that C is about to touch."""
    if CHECKING_BOUNDS and size and not 0 <= start <= start + size <= len(data):
        raise IndexError("a span is out of bounds")


@inlined
def copy_bytes(data: Octets, start: int, size: int, out: Octets, to: int) -> int:
    """Copy `size` bytes from `data[start:]` to `out[to:]`, and return the end offset in `out`."""
    _check_bounds(data, start, size)
    _check_bounds(out, to, size)
    _memcpy(out.ctypes.data + to, data.ctypes.data + start, size)
    return to + size


@inlined
def same_bytes(one: Octets, start: int, other: Octets, other_start: int, size: int) -> bool:
    """Return whether the `size` bytes at `one[start:]` equal those at `other[other_start:]`."""
    _check_bounds(one, start, size)
    _check_bounds(other, other_start, size)
    return bool(_memcmp(one.ctypes.data + start, other.ctypes.data + other_start, size) == 0)


@inlined
def copy_span(spans: Spans, index: int, out: Octets, to: int) -> int:
    """Copy the string `index` to `out[to:]`, and return the end offset in `out`.

    A null, whose size is negative, copies nothing.
    """
    size = spans.sizes[index]
    return copy_bytes(spans.data, spans.starts[index], size, out, to) if size > 0 else to


@inlined
def same_spans(spans: Spans, one: int, other: int) -> bool:
    """Return whether two of the strings are equal. A null equals only another null."""
    data, starts, sizes = spans
    size = max(sizes[one], 0)
    return sizes[one] == sizes[other] and same_bytes(data, starts[one], data, starts[other], size)
