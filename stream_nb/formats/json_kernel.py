"""JSON objects to columns, in compiled code.

It judges only strict, shallow JSON whose wanted numbers are numbers. It leaves any other message
to the careful parser, which has the last word on what is valid.
"""

from typing import Any, NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray

from stream_nb.kernels.buffers import Octets, Spans
from stream_nb.kernels.jit import compiled, entry_point, inlined
from stream_nb.kernels.spans import copy_span, same_bytes, same_spans
from stream_nb.records.batch import Codes, Floats, Indices, Mask

NONE = -1
MAX_DEPTH = 32
# The columns of a row of `Plan.keys`.
PARENT, START, SIZE, COLUMN, CHILD = range(5)

_MAX_NUMBER_BYTES = 60
_EXACT_POWERS = np.array([float(10**power) for power in range(23)])
_QUOTE, _BACKSLASH, _COMMA, _COLON, _MINUS, _PLUS, _DOT, _ZERO, _NINE = b'"\\,:-+.09'
_OBJECT, _ARRAY, _LOWER_E, _LOWER_U, _LOWER_A, _LOWER_F = b"{[euaf"
_TO_CLOSING, _TO_LOWER = 2, 0x20  # `{` to `}` and `[` to `]`; `E` to `e`
_SPACES = sum(1 << byte for byte in b" \n\r\t")
_ESCAPES = tuple(b'"\\/bfnrt')
_NULL, _TRUE, _FALSE, _NAN = (int.from_bytes(w) for w in (b"null", b"true", b"false", b"NaN"))

_strtod: Any = numba.types.ExternalFunction("strtod", numba.float64(numba.intp, numba.intp))


class Plan(NamedTuple):
    """The wanted fields. Object 0 is the message, and the others are objects on the way to one."""

    # For each key: its object, its place in `names`, its column, and the object that it holds.
    keys: Indices
    names: Octets
    slots: Indices  # a hash table of the keys, by `hash_of` and their object
    numeric: int  # so many columns come first, and hold numbers


class Found(NamedTuple):
    judged: Mask
    numbers: Floats  # by column, then message
    # For the other columns likewise: where each value's JSON starts, and its size, or 0.
    starts: Indices
    sizes: Indices


@entry_point
def scan(plan: Plan, messages: Spans, most_bytes: int, found: Found, scratch: Indices) -> None:
    """`scratch` has two places for each key, one for each column, three for each level, and two."""
    keys, columns = len(plan.keys), len(found.numbers) + len(found.starts)
    scratch[:] = NONE
    follows, rest = scratch[: keys + 1], scratch[keys + 1 :]
    marks, stack = rest[: keys + columns], rest[keys + columns :]
    for row in range(len(messages.sizes)):
        start, size = messages.starts[row], messages.sizes[row]
        data = messages.data[: start + size]
        found.judged[row] = 0 < size <= most_bytes and _object(
            plan, data, start, row, found, follows, marks, stack
        )


@inlined
def _object(
    plan: Plan,
    data: Octets,
    at: int,
    row: int,
    found: Found,
    follows: Indices,
    marks: Indices,
    stack: Indices,
) -> bool:
    """A level of `stack` is where it opened, its key, and its object. `marks` catch repeats.

    `follows` has the key that last came first, and then the one that last came after each.
    """
    at = _space(data, at)
    if _byte(data, at) != _OBJECT:
        return False
    depth, key, before = 0, NONE, NONE
    while True:  # at a value
        start, first = at, _byte(data, at)
        number, closed = np.nan, True
        if first in (_OBJECT, _ARRAY):
            if depth == MAX_DEPTH:
                return False
            at = _space(data, at + 1)
            closed = _byte(data, at) == first + _TO_CLOSING
            if closed:
                at += 1
            else:
                stack[3 * depth], stack[3 * depth + 1] = start, key
                stack[3 * depth + 2] = plan.keys[key, CHILD] if key != NONE else -min(depth, 1)
                depth += 1
        elif first == _QUOTE:
            at = _string(data, at)[0]
        elif first == _MINUS or _ZERO <= first <= _NINE:
            wanted = key != NONE and 0 <= plan.keys[key, COLUMN] < plan.numeric
            at, number = _number(data, at, wanted, stack[-1:])
        else:
            at = _word(data, at)

        while closed:  # a value has ended, and with it perhaps the objects around it
            if at == NONE:
                return False
            column = NONE if key == NONE else plan.keys[key, COLUMN]
            if column != NONE:
                if marks[len(plan.keys) + column] == row:
                    return False
                marks[len(plan.keys) + column] = row
                if column >= plan.numeric:
                    found.starts[column - plan.numeric, row] = start
                    found.sizes[column - plan.numeric, row] = at - start
                elif number == number or data[start] | _TO_LOWER == _NULL >> 24:
                    found.numbers[column, row] = number
                else:
                    return False
            at = _space(data, at)
            if depth == 0:
                return at == len(data)
            if _byte(data, at) == _COMMA:
                at, closed = _space(data, at + 1), False
            else:
                depth -= 1
                start, key, number = stack[3 * depth], stack[3 * depth + 1], np.nan
                at = at + 1 if _byte(data, at) == data[start] + _TO_CLOSING else NONE

        key = NONE
        if data[stack[3 * depth - 3]] == _OBJECT:
            if _byte(data, at) != _QUOTE:
                return False
            start, parent = at + 1, stack[3 * depth - 1]
            key = follows[before + 1]
            if key != NONE and plan.keys[key, PARENT] == parent and _is_at(plan, key, data, start):
                at = start + plan.keys[key, SIZE] + 1
            else:
                at, escaped = _string(data, at)
                if at == NONE:
                    return False
                key = NONE if parent == NONE else _look_up(plan, parent, data, start, at - 1)
                if escaped and key == NONE and parent != NONE:
                    return False
            if key != NONE:
                follows[before + 1], before, child = key, key, plan.keys[key, CHILD]
                if child != NONE:
                    if marks[child] == row:
                        return False
                    marks[child] = row
            at = _space(data, at)
            if _byte(data, at) != _COLON:
                return False
            at = _space(data, at + 1)


@inlined
def _byte(data: Octets, at: int) -> int:
    """Every byte of a message is read through this, or lies before one that was."""
    return int(data[at]) if at < len(data) else 0


@inlined
def _space(data: Octets, at: int) -> int:
    while _byte(data, at) <= 0x20 and _SPACES >> _byte(data, at) & 1:
        at += 1
    return at


@inlined
def _string(data: Octets, at: int) -> tuple[int, bool]:
    """The place after it, and whether it has an escape."""
    at, escaped = at + 1, False
    while _byte(data, at) != _QUOTE:
        byte = _byte(data, at)
        if byte < 0x20:
            return NONE, escaped
        if byte == _BACKSLASH:
            at, escaped = _escape(data, at + 1), True
        else:
            at = at + 1 if byte < 0x80 else _character(data, at)
        if at == NONE:
            return NONE, escaped
    return at + 1, escaped


@compiled
def _escape(data: Octets, at: int) -> int:
    if _byte(data, at) != _LOWER_U:
        return at + 1 if _byte(data, at) in _ESCAPES else NONE
    for digit in range(at + 1, at + 5):
        byte = _byte(data, digit)
        if not (_ZERO <= byte <= _NINE or _LOWER_A <= byte | _TO_LOWER <= _LOWER_F):
            return NONE
    return at + 5


@compiled
def _character(data: Octets, at: int) -> int:
    """One of several bytes, if it is valid UTF-8."""
    first = _byte(data, at)
    size, least = (2, 0x80) if first < 0xE0 else (3, 0x800) if first < 0xF0 else (4, 0x10000)
    point = first & (0xFF >> size)
    for following in range(at + 1, at + size):
        if _byte(data, following) & 0xC0 != 0x80:
            return NONE
        point = point << 6 | _byte(data, following) & 0x3F
    valid = first >= 0xC0 and least <= point <= 0x10FFFF and not 0xD800 <= point <= 0xDFFF
    return at + size if valid else NONE


@compiled
def _word(data: Octets, at: int) -> int:
    letters = 0
    for end in range(at + 1, at + 6):
        letters = letters << 8 | _byte(data, end - 1)
        if letters == 0:
            break
        if letters in (_NULL, _TRUE, _FALSE, _NAN):
            return end
    return NONE


@inlined
def _digits(data: Octets, at: int, whole: int) -> tuple[int, int]:
    """They continue the number `whole`, which stops growing once it is too long to be exact."""
    while _ZERO <= _byte(data, at) <= _NINE:
        at, whole = at + 1, min(whole, 2**53) * 10 + _byte(data, at) - _ZERO
    return at, whole


@inlined
def _number(data: Octets, at: int, wanted: bool, stopped: Indices) -> tuple[int, float]:
    """The place after it, and if it is `wanted` the nearest float."""
    start, negative = at, _byte(data, at) == _MINUS
    first = at + negative
    at, whole = _digits(data, first, 0)
    valid = at == first + 1 or (at > first and _byte(data, first) != _ZERO)
    power, integer_end = 0, at
    if _byte(data, at) == _DOT:
        at, whole = _digits(data, at + 1, whole)
        power = integer_end + 1 - at
        valid &= power < 0
    if _byte(data, at) | _TO_LOWER == _LOWER_E:
        sign = _byte(data, at + 1)
        first = at + 1 + (sign in (_MINUS, _PLUS))
        at, exponent = _digits(data, first, 0)
        valid &= at > first
        power += -exponent if sign == _MINUS else exponent
    after = _byte(data, _space(data, at))
    if not valid or at - start > _MAX_NUMBER_BYTES or after not in (_COMMA, 0x7D, 0x5D):
        return NONE, np.nan
    if not wanted or (whole == 0 and at == integer_end):
        return at, 0.0
    if whole <= 2**53 and abs(power) < len(_EXACT_POWERS):  # then one operation rounds it rightly
        scale = _EXACT_POWERS[abs(power)]
        number = whole * scale if power > 0 else whole / scale
        return at, -number if negative else number
    # It stops at the comma or bracket that follows; or early, in a locale with a decimal comma.
    number = _strtod(data.ctypes.data + start, stopped.ctypes.data)
    return at if stopped[0] == data.ctypes.data + at else NONE, number


@inlined
def hash_of(data: Octets, seed: int) -> int:
    for at in range(len(data)):
        seed = (seed ^ int(data[at])) * 16777619 & 0xFFFF_FFFF
    return seed ^ seed >> 15


@inlined
def _is_at(plan: Plan, key: int, data: Octets, at: int) -> bool:
    """Whether the key's name is there, and then a quote."""
    start, size = plan.keys[key, START], plan.keys[key, SIZE]
    return _byte(data, at + size) == _QUOTE and same_bytes(plan.names, start, data, at, size)


@inlined
def _look_up(plan: Plan, parent: int, data: Octets, start: int, end: int) -> int:
    slot = hash_of(data[start:end], parent)
    while True:
        key = int(plan.slots[slot & len(plan.slots) - 1])
        if key == NONE:
            return key
        fits = plan.keys[key, PARENT] == parent and plan.keys[key, SIZE] == end - start
        if fits and _is_at(plan, key, data, start):
            return key
        slot += 1


@entry_point
def distinct(values: Spans, codes: Codes, slots: NDArray[np.int32], out: Octets) -> int:
    """Each value's code. `out` gets them as a JSON array that starts with null; returns its size.

    `slots` is a hash table with room to spare, and full of NONE.
    """
    data, starts, sizes = values
    for to, byte in enumerate((_ARRAY, 0x6E, 0x75, 0x6C, 0x6C)):
        out[to] = byte
    to, count = 5, 1
    for row in range(len(sizes)):
        own = data[starts[row] : starts[row] + sizes[row]]
        codes[row], slot = 0, hash_of(own, 0)
        for _ in range(16 if len(own) else 0):  # however values collide; one may then come twice
            other = slots[slot & len(slots) - 1]
            if other == NONE:
                slots[slot & len(slots) - 1] = row
                break
            if same_spans(values, row, other):
                codes[row] = codes[other]
                break
            slot += 1
        if len(own) and not codes[row]:
            out[to] = _COMMA
            codes[row], count, to = count, count + 1, copy_span(values, row, out, to + 1)
    out[to] = _ARRAY + _TO_CLOSING
    return to + 1
