"""JSON's tokens (RFC 8259), checked and read in compiled code.

Each function takes the offset `at` of a token's first byte in one message, and returns the offset
after the token. It returns NONE if the token is not valid, which leaves it to the careful parser.
"""

from typing import Any

import numba
import numpy as np

from stream_nb.kernels.buffers import Octets
from stream_nb.kernels.jit import compiled, inlined
from stream_nb.records.batch import Indices
from stream_nb.records.values import EXACT_INTEGERS

NONE = -1
QUOTE, COMMA, COLON = b'",:'
OPEN_OBJECT, CLOSE_OBJECT, OPEN_ARRAY, CLOSE_ARRAY = b"{}[]"
MINUS, ZERO, NINE = b"-09"
TO_LOWER = 0x20  # the bit that makes `E` into `e`

_SPACE, _BACKSLASH, _PLUS, _DOT = b" \\+."
_LOWER_A, _LOWER_E, _LOWER_F, _LOWER_U = b"aefu"
_FIRST_NON_ASCII = 0x80
_WHITESPACE_BITS = sum(1 << byte for byte in b" \n\r\t")
_ESCAPES = tuple(b'"\\/bfnrt')
_LITERALS = tuple(int.from_bytes(word) for word in (b"null", b"true", b"false", b"NaN"))
_MAX_LITERAL_BYTES = len("false")
_MAX_NUMBER_BYTES = 60
_EXACT_POWERS = np.array([float(10**power) for power in range(23)])  # that a float holds exactly

_strtod: Any = numba.types.ExternalFunction("strtod", numba.float64(numba.intp, numba.intp))


@inlined
def byte_at(data: Octets, at: int) -> int:
    """Return the byte at an offset, or 0 past the end, which no token may hold.

    Every byte of a message is read through this, or lies before one that was. So a message that is
    cut short cannot make a kernel read outside it.
    """
    return int(data[at]) if at < len(data) else 0


@inlined
def skip_whitespace(data: Octets, at: int) -> int:
    """Return the first offset from `at` on that holds no space, tab or line break."""
    while byte_at(data, at) <= _SPACE and (_WHITESPACE_BITS >> byte_at(data, at)) & 1:
        at += 1
    return at


@inlined
def skip_string(data: Octets, at: int) -> tuple[int, bool]:
    """Check the string whose opening quote is at `at`. Return its end, and if it has an escape."""
    at += 1
    escaped = False
    while byte_at(data, at) != QUOTE:
        byte = byte_at(data, at)
        if byte < _SPACE:  # a control character, or the end of the message
            return NONE, escaped
        if byte == _BACKSLASH:
            at = _skip_escape(data, at + 1)
            escaped = True
        else:
            at = at + 1 if byte < _FIRST_NON_ASCII else _skip_multibyte(data, at)
        if at == NONE:
            return NONE, escaped
    return at + 1, escaped


@compiled
def _skip_escape(data: Octets, at: int) -> int:
    """Check what follows a backslash: a known letter, or `u` and 4 hex digits. Return its end."""
    if byte_at(data, at) != _LOWER_U:
        return at + 1 if byte_at(data, at) in _ESCAPES else NONE
    for digit in range(at + 1, at + 5):
        byte = byte_at(data, digit)
        if not (ZERO <= byte <= NINE or _LOWER_A <= (byte | TO_LOWER) <= _LOWER_F):
            return NONE
    return at + 5


@compiled
def _skip_multibyte(data: Octets, at: int) -> int:
    """Check one UTF-8 character of two to four bytes, and return its end, or NONE if it is invalid.

    Its first byte is 110xxxxx, 1110xxxx or 11110xxx, and the others are 10xxxxxx. The x bits are
    the code point, which must need that many bytes, be at most U+10FFFF, and be no surrogate.
    """
    first = byte_at(data, at)
    if first < 0xE0:
        size = 2
        least = 0x80
    elif first < 0xF0:
        size = 3
        least = 0x800
    else:
        size = 4
        least = 0x10000
    point = first & (0xFF >> size)
    for following in range(at + 1, at + size):
        if (byte_at(data, following) & 0xC0) != 0x80:
            return NONE
        point = (point << 6) | (byte_at(data, following) & 0x3F)
    is_surrogate = 0xD800 <= point <= 0xDFFF
    valid = first >= 0xC0 and least <= point <= 0x10FFFF and not is_surrogate
    return at + size if valid else NONE


@compiled
def skip_literal(data: Octets, at: int) -> int:
    """Return the end of `null`, `true`, `false` or Python's `NaN`, or NONE for anything else.

    The letters so far are packed into one integer, so that each word takes one comparison.
    """
    letters = 0
    for end in range(at + 1, at + 1 + _MAX_LITERAL_BYTES):
        letters = (letters << 8) | byte_at(data, end - 1)
        if letters == 0:
            break
        if letters in _LITERALS:
            return end
    return NONE


@inlined
def _read_digits(data: Octets, at: int, whole: int) -> tuple[int, int]:
    """Append a run of decimal digits to the integer `whole`. Return the run's end, and the result.

    The integer stops growing once it is too long for a float, so that it cannot overflow.
    """
    while ZERO <= byte_at(data, at) <= NINE:
        whole = min(whole, EXACT_INTEGERS) * 10 + byte_at(data, at) - ZERO
        at += 1
    return at, whole


@inlined
def read_number(data: Octets, at: int, wanted: bool, stopped: Indices) -> tuple[int, float]:
    """Check a number, and return its end and, if it is `wanted`, the nearest float.

    The number is `whole * 10**power`. If a float holds both factors exactly, one multiplication or
    division rounds it correctly (Clinger's fast path). C's strtod reads any other, and notes in
    `stopped` how far it got.
    """
    start = at
    negative = byte_at(data, at) == MINUS
    first = at + negative
    at, whole = _read_digits(data, first, 0)
    valid = at == first + 1 or (at > first and byte_at(data, first) != ZERO)  # no leading zero
    integer_end = at
    power = 0
    if byte_at(data, at) == _DOT:
        at, whole = _read_digits(data, at + 1, whole)
        power = integer_end + 1 - at
        valid &= power < 0
    if (byte_at(data, at) | TO_LOWER) == _LOWER_E:
        sign = byte_at(data, at + 1)
        first = at + 1 + (sign in (MINUS, _PLUS))
        at, exponent = _read_digits(data, first, 0)
        valid &= at > first
        power += -exponent if sign == MINUS else exponent
    after = byte_at(data, skip_whitespace(data, at))
    too_long = at - start > _MAX_NUMBER_BYTES
    if not valid or too_long or after not in (COMMA, CLOSE_OBJECT, CLOSE_ARRAY):
        return NONE, np.nan
    if not wanted or (whole == 0 and at == integer_end):  # the integer -0 is plain 0
        return at, 0.0
    if whole <= EXACT_INTEGERS and abs(power) < len(_EXACT_POWERS):
        scale = _EXACT_POWERS[abs(power)]
        number = whole * scale if power > 0 else whole / scale
        return at, -number if negative else number
    # It stops at the comma or bracket that follows; or early, in a locale with a decimal comma.
    number = _strtod(data.ctypes.data + start, stopped.ctypes.data)
    return at if stopped[0] == data.ctypes.data + at else NONE, number
