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


@entry_point
def find_slots(heads_at: Records, size: int, starts: Indices) -> int:
    """How many whole slots `size` bytes begin with. `starts` gets one more: where they end."""
    count = at = 0
    while at + HEAD_BYTES <= size:
        head = heads_at[at]
        end = at + HEAD_BYTES + head.id_size + max(head.label_size, 0) + head.payload_size
        if end > size or min(head.id_size, head.label_size + 1, head.payload_size) < 0:
            break
        starts[count] = at
        count, at = count + 1, end
    starts[count] = at
    return count


@entry_point
def copy_to(spans: Spans, out: Octets, places: Indices) -> None:
    """Each span to its place, which then moves past it."""
    for index in range(len(places)):
        places[index] = copy_span(spans, index, out, places[index])


@entry_point
def checksum_spans(spans: Spans, table: Indices, checksums: Indices) -> None:
    for index in range(len(checksums)):
        state, start = 0xFFFFFFFF, spans.starts[index]
        for at in range(start, start + spans.sizes[index]):
            state = table[np.uint8(state) ^ spans.data[at]] ^ (state >> 8)
        checksums[index] = state ^ 0xFFFFFFFF


@entry_point
def hash_spans(spans: Spans, seed: int, hashes: NDArray[np.uint32]) -> None:
    """FNV-1a, with a last mix so that the low bits are good too."""
    for index in range(len(hashes)):
        state, start = np.uint64(seed), spans.starts[index]
        for at in range(start, start + spans.sizes[index]):
            state = (state ^ np.uint64(spans.data[at])) * np.uint64(0x100000001B3)
        state = (state ^ (state >> np.uint64(29))) * np.uint64(0x9E3779B97F4A7C15)
        hashes[index] = state >> np.uint64(32)


@entry_point
def find_firsts(spans: Spans, hashes: NDArray[np.uint32], table: Indices, firsts: Indices) -> None:
    """For each span, the first that equals it; NONE for a null. `table` is scratch, all NONE."""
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
