"""Avro's binary encoding to MessagePack, which msgspec turns into objects.

Avro's libraries take longer over a record than all the rest of the pipeline. They also accept
trailing bytes and negative indexes, and let five bytes stand for millions of nulls.
"""

from typing import Any, NamedTuple

import numpy as np

from stream_nb.formats.registered.singles import as_written
from stream_nb.kernels.buffers import Octets, Spans
from stream_nb.kernels.jit import compiled, entry_point, inlined
from stream_nb.kernels.spans import copy_bytes
from stream_nb.kernels.varints import NO_VARINT, read_varint
from stream_nb.records.batch import Indices

NULL, BOOLEAN, LONG, FLOAT, DOUBLE, STRING, BYTES, FIXED, ENUM, UNION, RECORD, ARRAY, MAP = range(
    13
)
PLAIN = -1  # as a node's extension code
MAX_DEPTH = 100
# Why a message has no MessagePack; FULL is the output's fault.
CUT_SHORT, BAD_INDEX, TRAILING, TOO_MANY, TOO_DEEP, FULL = range(-1, -7, -1)

_VALUES_PER_BYTE = 8  # a null or a record takes no byte of its own
_HEADER = 16  # bytes that a value takes in MessagePack, at most, beside its content


class Program(NamedTuple):
    """A schema as arrays. Node 0 is its root."""

    # For each: its kind; its first member; its members, or its bytes if fixed; its extension code.
    nodes: Indices
    # Fields, branches, symbols and items. For each: its node, and its name's bounds in `names`.
    members: Indices
    names: Octets  # as MessagePack


@entry_point
def transcode(program: Program, messages: Spans, out: Octets, ends: Indices, stack: Indices) -> int:
    """Returns how many messages it got through before `out` was full, at least one.

    For each, `ends` gets where it ends in `out`, or its fault.
    """
    (data, starts, sizes), written = messages, 0
    for message in range(len(sizes)):
        own = data[starts[message] : starts[message] + sizes[message]]
        ends[message] = _message(program, own, out, written, stack)
        if ends[message] == FULL and written:
            return message
        written = max(written, ends[message])
    return len(sizes)


@compiled
def _message(program: Program, data: Octets, out: Octets, to: int, stack: Indices) -> int:
    """A row of `stack` is an open node, its members so far, those left, and its header's place."""
    nodes, members = program.nodes, program.members
    at = depth = node = 0
    for _ in range(_VALUES_PER_BYTE * len(data) + len(members) + 64):
        kind, first, count = nodes[node, 0], nodes[node, 1], nodes[node, 2]
        if to + _HEADER > len(out):
            return FULL
        if kind in (UNION, ENUM):
            index, at = read_varint(data, at)
            if at == NO_VARINT:
                return CUT_SHORT
            if not 0 <= index < count:
                return BAD_INDEX
            if kind == UNION:
                node = members[first + index, 0]
                continue
            to = _name(program, first + index, out, to)
        elif kind >= RECORD:
            if depth == len(stack):
                return TOO_DEEP
            stack[depth, 0], stack[depth, 1], stack[depth, 3] = node, 0, to
            stack[depth, 2] = count if kind == RECORD else 0
            depth, to = depth + 1, to + 5
        else:
            at, to = _scalar(kind, count, nodes[node, 3], data, at, out, to)

        while depth and to >= 0:  # find the next value, and close whatever has none left
            top = stack[depth - 1]
            kind, first = nodes[top[0], 0], nodes[top[0], 1]
            if top[2] == 0 and kind != RECORD:
                top[2], at = _block(data, at)
                if at == NO_VARINT:
                    return CUT_SHORT
            if top[2] == 0:
                _put(out, top[3], 0xDD if kind == ARRAY else 0xDF, top[1], 4)
                depth -= 1
                continue
            if kind == RECORD:
                first += top[1]
                to = _name(program, first, out, to)
            elif kind == MAP:
                at, to = _scalar(STRING, 0, PLAIN, data, at, out, to)
            node, top[1], top[2] = members[first, 0], top[1] + 1, top[2] - 1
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
    """The places after it. The second may be a fault instead."""
    value = 0
    if kind in (LONG, STRING, BYTES):
        value, at = read_varint(data, at)
        size = 0 if kind == LONG else value
    if at == NO_VARINT or not 0 <= size <= len(data) - at:
        return at, CUT_SHORT
    if size > len(out) - to - _HEADER:
        return at, FULL
    if kind == NULL:
        to = _put(out, to, 0xC0, 0, 0)
    elif kind == BOOLEAN:
        to = _put(out, to, 0xC2 + data[at], 0, 0) if data[at] < 2 else BAD_INDEX
    elif kind == LONG and code == PLAIN:
        to = _put(out, to, 0xD3, value, 8)
    elif kind == LONG:
        out[to] = 0xD7
        to = _put(out, to + 1, code, value, 8)
    elif kind in (FLOAT, DOUBLE):
        for shift in range(size):
            value |= int(data[at + shift]) << (8 * shift)
        if kind == FLOAT:
            single: Any = np.uint32(value).view(np.float32)
            value = int(np.float64(as_written(np.float64(single))).view(np.int64))
        to = _put(out, to, 0xCB, value, 8)
    else:
        to = _put(out, to, 0xDB if kind == STRING else 0xC9, size, 4)
        if kind != STRING:
            to = _put(out, to, code, 0, 0)
        to = copy_bytes(data, at, size, out, to)
    return at + size, to


@compiled
def _block(data: Octets, at: int) -> tuple[int, int]:
    """How many items come next. A negative count is followed by their size, which is not needed."""
    count, at = read_varint(data, at)
    return (count, at) if count >= 0 else (-count, read_varint(data, at)[1])


@inlined
def _name(program: Program, member: int, out: Octets, to: int) -> int:
    start, end = program.members[member, 1], program.members[member, 2]
    if end - start > len(out) - to:
        return FULL
    return copy_bytes(program.names, start, end - start, out, to)


@inlined
def _put(out: Octets, to: int, marker: int, value: int, size: int) -> int:
    out[to] = marker
    for offset in range(size):
        out[to + size - offset] = (value >> (8 * offset)) & 0xFF
    return to + size + 1
