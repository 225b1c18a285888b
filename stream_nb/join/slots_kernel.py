"""Packing slots, finding them again, and telling equal byte strings, in compiled code."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_nb.kernels.buffers import Octets, Spans
from stream_nb.kernels.jit import entry_point
from stream_nb.kernels.spans import copy_span, same_spans
from stream_nb.records.batch import Indices

Records = NDArray[Any]  # of a structured type
HEAD_BYTES = 64
NONE = -1
_FNV_PRIME = 0x100000001B3
_GOLDEN_RATIO = 0x9E3779B97F4A7C15  # 2**64 / 1.618...


@entry_point
def find_slots(heads_at: Records, size: int, starts: Indices) -> int:
    """Find where each whole slot starts in a buffer of `size` bytes, and return their number.

    A slot is a 64-byte head, then its id, its label and its payload, whose sizes the head gives.
    `heads_at[i]` is the head that would start at byte i. `starts` also gets the last one's end.
    """
    count = at = 0
    while at + HEAD_BYTES <= size:
        head = heads_at[at]
        end = at + HEAD_BYTES + head.id_size + max(head.label_size, 0) + head.payload_size
        if end > size or min(head.id_size, head.label_size + 1, head.payload_size) < 0:
            break
        starts[count] = at
        count = count + 1
        at = end
    starts[count] = at
    return count


@entry_point
def copy_to(spans: Spans, out: Octets, places: Indices) -> None:
    """Copy each byte string to its place in `out`, and advance that place past it."""
    for index in range(len(places)):
        places[index] = copy_span(spans, index, out, places[index])


@entry_point
def checksum_spans(spans: Spans, table: Indices, checksums: Indices) -> None:
    """Write each byte string's CRC-32. It picks an id's partition, so it can never change."""
    for index in range(len(checksums)):
        state = 0xFFFFFFFF
        start = spans.starts[index]
        for at in range(start, start + spans.sizes[index]):
            state = table[np.uint8(state) ^ spans.data[at]] ^ (state >> 8)
        checksums[index] = state ^ 0xFFFFFFFF


@entry_point
def hash_spans(spans: Spans, seed: int, hashes: NDArray[np.uint32]) -> None:
    """Write a seeded 32-bit hash of each byte string: FNV-1a, mixed so the low bits are good."""
    for index in range(len(hashes)):
        state = np.uint64(seed)
        start = spans.starts[index]
        for at in range(start, start + spans.sizes[index]):
            state = (state ^ np.uint64(spans.data[at])) * np.uint64(_FNV_PRIME)
        state = (state ^ (state >> np.uint64(29))) * np.uint64(_GOLDEN_RATIO)
        hashes[index] = state >> np.uint64(32)


@entry_point
def find_firsts(spans: Spans, hashes: NDArray[np.uint32], table: Indices, firsts: Indices) -> None:
    """Write, for each byte string, the index of the first equal one, or NONE for a null.

    `table` is scratch space for a hash table with linear probing. It must be all NONE, and its
    length a power of 2.
    """
    mask = len(table) - 1
    for index in range(len(firsts)):
        at = hashes[index] & mask
        while table[at] != NONE and not (
            hashes[table[at]] == hashes[index] and same_spans(spans, table[at], index)
        ):
            at = (at + 1) & mask
        if table[at] == NONE:
            table[at] = index
        firsts[index] = NONE if spans.sizes[index] < 0 else table[at]
