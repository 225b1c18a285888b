"""JSON objects to columns, in compiled code.

It accepts only strict, shallow JSON whose wanted numbers are numbers. It leaves any other message
to the careful parser, which has the last word on what is valid.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_nb.formats.json_tokens import (
    CLOSE_ARRAY,
    COLON,
    COMMA,
    MINUS,
    NINE,
    NONE,
    OPEN_ARRAY,
    OPEN_OBJECT,
    QUOTE,
    TO_LOWER,
    ZERO,
    byte_at,
    read_number,
    skip_literal,
    skip_string,
    skip_whitespace,
)
from stream_nb.kernels.buffers import Octets, Spans
from stream_nb.kernels.jit import entry_point, inlined
from stream_nb.kernels.spans import copy_span, same_bytes, same_spans
from stream_nb.records.batch import Codes, Floats, Indices, Mask

MAX_DEPTH = 32
ROOT = 0  # the number of the object that is the whole message
# The columns of a row of `Plan.keys`.
KEY_COLUMNS = 5
PARENT, START, SIZE, COLUMN, CHILD = range(KEY_COLUMNS)

# The stack has three numbers for each open object or array: the offset of its opening bracket,
# the key whose value it is, and its number among the plan's objects.
_LEVEL = 3
_OPENED_AT, _KEY, _OBJECT = range(_LEVEL)

_TO_CLOSING = CLOSE_ARRAY - OPEN_ARRAY  # and likewise from `{` to `}`
_LOWER_N = ord("n")
_FNV_PRIME = 16777619
_MAX_PROBES = 16
_SHORT_VALUE = len("false")
_ARRAY_OF_NULL = tuple(b"[null")


class Plan(NamedTuple):
    """The wanted fields, as a table of the JSON keys that lead to them.

    Objects are numbered: the message is ROOT, and the others lie on the way to a nested field.
    """

    # For each key: its object, its place in `names`, its column, and the object that it holds.
    keys: Indices
    names: Octets
    slots: Indices  # a hash table of the keys, by `hash_of` and their object
    numeric: int  # so many columns come first, and hold numbers


class Found(NamedTuple):
    """What `scan` found in each message: numbers as floats, and other values as spans of JSON."""

    accepted: Mask  # the other messages are left to the careful parser
    numbers: Floats  # by column, then message
    # For the other columns likewise: where each value's JSON starts, and its size, or 0.
    starts: Indices
    sizes: Indices


def scratch_for(plan: Plan, columns: int) -> Indices:
    """Allocate the working memory that `scan` needs, since a kernel cannot allocate."""
    next_keys = len(plan.keys) + 1
    seen = len(plan.keys) + columns
    stack = _LEVEL * MAX_DEPTH + 1  # the last is for `read_number`
    return np.empty(next_keys + seen + stack, np.int64)


@entry_point
def scan(plan: Plan, messages: Spans, max_bytes: int, found: Found, scratch: Indices) -> None:
    """Validate each message as a JSON object, and put its wanted fields in `found`."""
    keys = len(plan.keys)
    columns = len(found.numbers) + len(found.starts)
    scratch[:] = NONE
    next_keys = scratch[: keys + 1]
    rest = scratch[keys + 1 :]
    seen = rest[: keys + columns]
    stack = rest[keys + columns :]
    for row in range(len(messages.sizes)):
        start = messages.starts[row]
        size = messages.sizes[row]
        data = messages.data[: start + size]
        found.accepted[row] = 0 < size <= max_bytes and _scan_message(
            plan, data, start, row, found, next_keys, seen, stack
        )


@inlined
def _scan_message(
    plan: Plan,
    data: Octets,
    at: int,
    row: int,
    found: Found,
    next_keys: Indices,
    seen: Indices,
    stack: Indices,
) -> bool:
    """Walk the JSON object at `data[at:]`, and store its wanted values. Return False to give up.

    Each turn reads a value, closes the containers that end after it, and reads the next key.

    Messages mostly have their keys in one order, so `next_keys[key + 1]` remembers which key last
    followed each, to be tried before the hash table. `seen` has the last row in which each nested
    object, and then each column, came up: one that comes twice is left to the careful parser.
    """
    at = skip_whitespace(data, at)
    if byte_at(data, at) != OPEN_OBJECT:
        return False
    depth = 0
    key = NONE  # the plan's key for the value at hand, if it is wanted
    previous_key = NONE
    while True:
        # Read a value, or open the container that it is.
        start = at
        first = byte_at(data, at)
        number = np.nan
        ended = True
        if first in (OPEN_OBJECT, OPEN_ARRAY):
            if depth == MAX_DEPTH:
                return False
            at = skip_whitespace(data, at + 1)
            ended = byte_at(data, at) == first + _TO_CLOSING
            if ended:
                at += 1
            else:
                _push(plan, stack, depth, start, key)
                depth += 1
        elif first == QUOTE:
            at, _ = skip_string(data, at)
        elif first == MINUS or ZERO <= first <= NINE:
            wanted = key != NONE and 0 <= plan.keys[key, COLUMN] < plan.numeric
            at, number = read_number(data, at, wanted, stack[-1:])
        else:
            at = skip_literal(data, at)

        # Store the value that has ended, and then each container that ends with it.
        while ended:
            if at == NONE:
                return False
            column = NONE if key == NONE else plan.keys[key, COLUMN]
            if column != NONE:
                if seen[len(plan.keys) + column] == row:
                    return False
                seen[len(plan.keys) + column] = row
                if column >= plan.numeric:
                    _store_span(found, column - plan.numeric, row, data, start, at - start)
                elif not np.isnan(number) or (data[start] | TO_LOWER) == _LOWER_N:  # null or NaN
                    found.numbers[column, row] = number
                else:
                    return False
            at = skip_whitespace(data, at)
            if depth == 0:
                return at == len(data)
            if byte_at(data, at) == COMMA:
                at = skip_whitespace(data, at + 1)
                ended = False
            else:
                depth -= 1
                start = stack[_LEVEL * depth + _OPENED_AT]
                key = stack[_LEVEL * depth + _KEY]
                number = np.nan
                at = at + 1 if byte_at(data, at) == data[start] + _TO_CLOSING else NONE

        # Within an object, read the next key and its colon.
        key = NONE
        top = _LEVEL * (depth - 1)
        if data[stack[top + _OPENED_AT]] == OPEN_OBJECT:
            at, key = _read_key(plan, data, at, stack[top + _OBJECT], next_keys[previous_key + 1])
            if at == NONE:
                return False
            if key != NONE:
                next_keys[previous_key + 1] = key
                previous_key = key
                child = plan.keys[key, CHILD]
                if child != NONE:
                    if seen[child] == row:
                        return False
                    seen[child] = row
            at = skip_whitespace(data, at)
            if byte_at(data, at) != COLON:
                return False
            at = skip_whitespace(data, at + 1)


@inlined
def _store_span(found: Found, column: int, row: int, data: Octets, start: int, size: int) -> None:
    """Store where a value lies. A short one that repeats the last row's is given that one's place.

    `distinct` then need not read it, which in a wide message would miss the processor's cache.
    """
    earlier = found.starts[column, row - 1] if row else start
    repeats = size <= _SHORT_VALUE and earlier < start and found.sizes[column, row - 1] == size
    at = 0
    while repeats and at < size:
        repeats = data[earlier + at] == data[start + at]
        at += 1
    found.starts[column, row] = earlier if repeats else start
    found.sizes[column, row] = size


@inlined
def _push(plan: Plan, stack: Indices, depth: int, opened_at: int, key: int) -> None:
    """Note on the stack that an object or an array has opened, as the value of `key`."""
    level = _LEVEL * depth
    stack[level + _OPENED_AT] = opened_at
    stack[level + _KEY] = key
    if key != NONE:
        stack[level + _OBJECT] = plan.keys[key, CHILD]
    else:
        stack[level + _OBJECT] = ROOT if depth == 0 else NONE


@inlined
def _read_key(plan: Plan, data: Octets, at: int, parent: int, guess: int) -> tuple[int, int]:
    """Read a key of the object `parent`. Return its end, and its row in the plan if it is wanted.

    `guess` is tried first, which spares hashing. The end is NONE if the key is invalid, or has an
    escape under which it could be a wanted one.
    """
    if byte_at(data, at) != QUOTE:
        return NONE, NONE
    start = at + 1
    if guess != NONE and plan.keys[guess, PARENT] == parent and _is_at(plan, guess, data, start):
        return start + plan.keys[guess, SIZE] + 1, guess
    end, escaped = skip_string(data, at)
    if end == NONE or parent == NONE:
        return end, NONE
    key = _look_up(plan, parent, data, start, end - 1)
    if escaped and key == NONE:
        return NONE, NONE
    return end, key


@inlined
def hash_of(data: Octets, seed: int) -> int:
    """Return the 32-bit FNV-1a hash of the bytes, with its high bits folded into the low ones."""
    for at in range(len(data)):
        seed = ((seed ^ int(data[at])) * _FNV_PRIME) & 0xFFFF_FFFF
    return seed ^ (seed >> 15)


@inlined
def _is_at(plan: Plan, key: int, data: Octets, at: int) -> bool:
    """Tell whether `data[at:]` starts with this key's name and then a closing quote."""
    start = plan.keys[key, START]
    size = plan.keys[key, SIZE]
    return byte_at(data, at + size) == QUOTE and same_bytes(plan.names, start, data, at, size)


@inlined
def _look_up(plan: Plan, parent: int, data: Octets, start: int, end: int) -> int:
    """Find the key `data[start:end]` of the object `parent` in the plan's hash table.

    Return its row in `plan.keys`, or NONE if it is not wanted. Collisions take the next slot.
    """
    slot = hash_of(data[start:end], parent)
    while True:
        key = int(plan.slots[slot & (len(plan.slots) - 1)])
        if key == NONE:
            return key
        fits = plan.keys[key, PARENT] == parent and plan.keys[key, SIZE] == end - start
        if fits and _is_at(plan, key, data, start):
            return key
        slot += 1


@entry_point
def distinct(values: Spans, codes: Codes, slots: NDArray[np.int32], out: Octets) -> int:
    """Dictionary-encode JSON values, so that Python parses each distinct one only once.

    `out` gets the distinct values as a JSON array, whose size is returned, and `codes` gets each
    value's index in it. The array starts with null, for absent values. `slots` is a hash table
    with room to spare, and full of NONE.
    """
    data, starts, sizes = values
    for to, byte in enumerate(_ARRAY_OF_NULL):
        out[to] = byte
    to = len(_ARRAY_OF_NULL)
    count = 1
    for row in range(len(sizes)):
        if row and starts[row] == starts[row - 1] and sizes[row] == sizes[row - 1]:
            codes[row] = codes[row - 1]
            continue
        codes[row] = 0
        own = data[starts[row] : starts[row] + sizes[row]]
        if len(own) == 0:
            continue
        slot = hash_of(own, 0)
        for _ in range(_MAX_PROBES):  # however values collide; one may then be listed twice
            other = slots[slot & (len(slots) - 1)]
            if other == NONE:
                slots[slot & (len(slots) - 1)] = row
                break
            if same_spans(values, row, other):
                codes[row] = codes[other]
                break
            slot += 1
        if codes[row] == 0:
            codes[row] = count
            count += 1
            out[to] = COMMA
            to = copy_span(values, row, out, to + 1)
    out[to] = CLOSE_ARRAY
    return to + 1
