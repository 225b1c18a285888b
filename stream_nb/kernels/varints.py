"""Zigzag varints, as in Avro and in Kafka's records, for kernels.

Zigzag coding maps 0, -1, 1, -2, ... to 0, 1, 2, 3, ..., so that small values of either sign are
short. The result is written 7 bits to a byte, lowest first. Every byte but the last has its top
bit, 0x80, set.
"""

from stream_nb.kernels.buffers import Octets
from stream_nb.kernels.jit import inlined

NO_VARINT = -1  # as an offset. Reading from it fails too, so one check can follow several reads.
_MOST_BYTES = 10  # enough for 64 bits


@inlined
def read_varint(data: Octets, at: int) -> tuple[int, int]:
    """Read the zigzag varint at the offset `at`, and return its value and its end offset.

    The end offset is NO_VARINT if the varint is cut off or too long.
    """
    if at < 0:
        return 0, NO_VARINT
    bits = 0
    for count in range(min(_MOST_BYTES, len(data) - at)):
        bits |= (int(data[at + count]) & 0x7F) << (7 * count)
        if data[at + count] < 0x80:
            halved = (bits >> 1) & 0x7FFF_FFFF_FFFF_FFFF  # the mask makes the shift unsigned
            return halved ^ -(bits & 1), at + count + 1
    return 0, NO_VARINT


@inlined
def write_varint(out: Octets, to: int, value: int) -> int:
    """Write a value of up to 62 bits as a zigzag varint at `out[to:]`; return the end offset."""
    bits = (value << 1) ^ (value >> 63)
    while bits >= 0x80:
        out[to] = bits & 0x7F | 0x80
        to = to + 1
        bits = bits >> 7
    out[to] = bits
    return to + 1


@inlined
def varint_bytes(value: int) -> int:
    """Return the number of bytes that `write_varint` takes for this value."""
    bits = (value << 1) ^ (value >> 63)
    size = 1
    while bits >= 0x80:
        bits = bits >> 7
        size = size + 1
    return size
