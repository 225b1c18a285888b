"""Avro's binary encoding to MessagePack, which msgspec turns into objects.

Avro's libraries take longer over a record than all the rest of the pipeline. They also accept
trailing bytes and negative indexes, and let five bytes stand for millions of nulls.

    type           in Avro                                   in MessagePack (big-endian)
    null           nothing                                   C0
    boolean        one byte, 0 or 1                          C2 or C3
    int, long      a zigzag varint                           D3, 8 bytes
    a time         likewise                                  D7, extension code, 8 bytes
    float, double  4 or 8 bytes, little-endian               CB, 8 bytes
    string         a varint size, then UTF-8                 DB, 4-byte size, UTF-8
    bytes, fixed   a varint size unless fixed, then bytes    C9, 4-byte size, extension code, bytes
    enum           a varint index                            the symbol, as a string
    union          a varint index, then that branch          that branch
    record         its fields in order                       DF, 4-byte count, names and values
    array, map     blocks (a varint count, items), then 0    DD or DF, 4-byte count, items
"""

from typing import Any, NamedTuple

import numpy as np

from stream_nb.formats.registered.singles import as_written
from stream_nb.kernels.buffers import Octets, Spans
from stream_nb.kernels.jit import compiled, entry_point, inlined
from stream_nb.kernels.spans import copy_bytes
from stream_nb.kernels.varints import NO_VARINT, read_varint
from stream_nb.records.batch import Indices

# The kinds of node. Those from RECORD on contain other values.
NULL, BOOLEAN, LONG, FLOAT, DOUBLE, STRING, BYTES, FIXED, ENUM, UNION = range(10)
RECORD, ARRAY, MAP = range(10, 13)
PLAIN = -1  # as a node's extension code
MAX_DEPTH = 100
# Why a message has no MessagePack; FULL is the output's fault.
CUT_SHORT, BAD_INDEX, TRAILING, TOO_MANY, TOO_DEEP, FULL = range(-1, -7, -1)

_VALUES_PER_BYTE = 8  # a null or a record takes no byte of its own
_SPARE_VALUES = 64
_HEADER = 16  # bytes that a value takes in MessagePack, at most, beside its content
_CONTAINER_HEADER = 5  # a marker and a count

# The columns of `Program.nodes` and of `Program.members`.
_KIND, _FIRST_MEMBER, _COUNT, _EXTENSION = range(4)
_MEMBER_NODE, _NAME_START, _NAME_END = range(3)
# The stack has a row for each open container: its node, its members done and left, and where its
# header goes.
STACK_COLUMNS = 4
_NODE, _DONE, _LEFT, _HEADER_AT = range(STACK_COLUMNS)

# MessagePack's markers.
_NIL = 0xC0
_FALSE = 0xC2  # and true follows it
_EXT_32 = 0xC9
_FLOAT_64 = 0xCB
_INT_64 = 0xD3
_FIXEXT_8 = 0xD7
_STR_32 = 0xDB
_ARRAY_32 = 0xDD
_MAP_32 = 0xDF


class Program(NamedTuple):
    """An Avro schema flattened into arrays, which a kernel can walk. Node 0 is its root."""

    # For each: its kind; its first member; its members, or its bytes if fixed; its extension code.
    nodes: Indices
    # Fields, branches, symbols and items. For each: its node, and its name's bounds in `names`.
    members: Indices
    names: Octets  # as MessagePack


@entry_point
def transcode(program: Program, messages: Spans, out: Octets, ends: Indices, stack: Indices) -> int:
    """Rewrite Avro messages as MessagePack until `out` is full, and return how many were done.

    That is at least one, so the caller always gets on. For each, `ends` gets where it ends in
    `out`, or its negative fault code.
    """
    data, starts, sizes = messages
    written = 0
    for message in range(len(sizes)):
        own = data[starts[message] : starts[message] + sizes[message]]
        ends[message] = _message(program, own, out, written, stack)
        if ends[message] == FULL and written:
            return message
        written = max(written, ends[message])
    return len(sizes)


@compiled
def _message(program: Program, data: Octets, out: Octets, to: int, stack: Indices) -> int:
    """Rewrite one Avro message as MessagePack at `out[to:]`, and return its end or a fault code.

    Each turn of the loop reads one value. `stack` takes the place of recursion, and the turns are
    limited, so that neither deep nesting nor a huge count of nulls can stall the worker.
    """
    nodes = program.nodes
    members = program.members
    at = depth = node = 0
    for _ in range(_VALUES_PER_BYTE * len(data) + len(members) + _SPARE_VALUES):
        kind = nodes[node, _KIND]
        first = nodes[node, _FIRST_MEMBER]
        count = nodes[node, _COUNT]
        if to + _HEADER > len(out):
            return FULL
        if kind in (UNION, ENUM):
            index, at = read_varint(data, at)
            if at == NO_VARINT:
                return CUT_SHORT
            if not 0 <= index < count:
                return BAD_INDEX
            if kind == UNION:
                node = members[first + index, _MEMBER_NODE]
                continue
            to = _write_name(program, first + index, out, to)
        elif kind >= RECORD:
            if depth == len(stack):
                return TOO_DEEP
            stack[depth, _NODE] = node
            stack[depth, _DONE] = 0
            stack[depth, _LEFT] = count if kind == RECORD else 0
            stack[depth, _HEADER_AT] = to
            depth += 1
            to += _CONTAINER_HEADER  # written at its end, when its count is known
        else:
            at, to = _scalar(kind, count, nodes[node, _EXTENSION], data, at, out, to)

        while depth and to >= 0:  # find the next value, and close whatever has none left
            top = stack[depth - 1]
            kind = nodes[top[_NODE], _KIND]
            member = nodes[top[_NODE], _FIRST_MEMBER]
            if top[_LEFT] == 0 and kind != RECORD:
                top[_LEFT], at = _read_block_count(data, at)
                if at == NO_VARINT:
                    return CUT_SHORT
            if top[_LEFT] == 0:
                _put(out, top[_HEADER_AT], _ARRAY_32 if kind == ARRAY else _MAP_32, top[_DONE], 4)
                depth -= 1
                continue
            if kind == RECORD:
                member += top[_DONE]
                to = _write_name(program, member, out, to)
            elif kind == MAP:
                at, to = _scalar(STRING, 0, PLAIN, data, at, out, to)
            node = members[member, _MEMBER_NODE]
            top[_DONE] += 1
            top[_LEFT] -= 1
            break
        if to < 0:
            return to
        if depth == 0:
            return to if at == len(data) else TRAILING
    return TOO_MANY


@inlined
def _scalar(
    kind: int, size: int, code: int, data: Octets, at: int, out: Octets, to: int
) -> tuple[int, int]:
    """Rewrite one Avro scalar at `data[at:]` as MessagePack at `out[to:]`.

    Return the offsets after it in both, of which the second may be a fault code. `size` is its
    bytes if those are fixed, and `code` names the converter that it needs, if any.
    """
    value = 0
    if kind in (LONG, STRING, BYTES):
        value, at = read_varint(data, at)
        size = 0 if kind == LONG else value
    if at == NO_VARINT or not 0 <= size <= len(data) - at:
        return at, CUT_SHORT
    if size > len(out) - to - _HEADER:
        return at, FULL
    if kind == NULL:
        to = _put(out, to, _NIL, 0, 0)
    elif kind == BOOLEAN:
        to = _put(out, to, _FALSE + data[at], 0, 0) if data[at] < 2 else BAD_INDEX
    elif kind == LONG and code == PLAIN:
        to = _put(out, to, _INT_64, value, 8)
    elif kind == LONG:
        out[to] = _FIXEXT_8
        to = _put(out, to + 1, code, value, 8)
    elif kind in (FLOAT, DOUBLE):
        for shift in range(size):
            value |= int(data[at + shift]) << (8 * shift)
        if kind == FLOAT:
            single: Any = np.uint32(value).view(np.float32)
            value = int(np.float64(as_written(np.float64(single))).view(np.int64))
        to = _put(out, to, _FLOAT_64, value, 8)
    else:
        to = _put(out, to, _STR_32 if kind == STRING else _EXT_32, size, 4)
        if kind != STRING:
            to = _put(out, to, code, 0, 0)
        to = copy_bytes(data, at, size, out, to)
    return at + size, to


@compiled
def _read_block_count(data: Octets, at: int) -> tuple[int, int]:
    """Return how many items an array's or a map's next block has, and where they start.

    Avro may negate the count and add the block's size in bytes, which is skipped.
    """
    count, at = read_varint(data, at)
    if count >= 0:
        return count, at
    _, at = read_varint(data, at)
    return -count, at


@inlined
def _write_name(program: Program, member: int, out: Octets, to: int) -> int:
    """Copy a field's name or an enum's symbol to `out`, and return the end offset or FULL."""
    start = program.members[member, _NAME_START]
    size = program.members[member, _NAME_END] - start
    if size > len(out) - to:
        return FULL
    return copy_bytes(program.names, start, size, out, to)


@inlined
def _put(out: Octets, to: int, marker: int, value: int, size: int) -> int:
    """Write a MessagePack marker and `size` big-endian bytes of a value. Return the end offset."""
    out[to] = marker
    for offset in range(size):
        out[to + size - offset] = (value >> (8 * offset)) & 0xFF
    return to + size + 1
