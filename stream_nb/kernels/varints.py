"""Zigzag varints, as in Avro and in Kafka's records, for kernels."""

from stream_nb.kernels.buffers import Octets
from stream_nb.kernels.jit import inlined

NO_VARINT = -1  # as a place. Reading from it fails too, so one check can follow several reads.


@inlined
def read_varint(data: Octets, at: int) -> tuple[int, int]:
    """Its value, and the place after it."""
    bits = 0
    for count in range(min(10, len(data) - at) if at >= 0 else 0):
        bits |= (int(data[at + count]) & 0x7F) << (7 * count)
        if data[at + count] < 0x80:
            return ((bits >> 1) & 0x7FFF_FFFF_FFFF_FFFF) ^ -(bits & 1), at + count + 1
    return 0, NO_VARINT


@inlined
def write_varint(out: Octets, to: int, value: int) -> int:
    """For a value within 62 bits. Returns the place after it."""
    bits = (value << 1) ^ (value >> 63)
    while bits >= 0x80:
        out[to], to, bits = bits & 0x7F | 0x80, to + 1, bits >> 7
    out[to] = bits
    return to + 1


@inlined
def varint_bytes(value: int) -> int:
    bits, size = (value << 1) ^ (value >> 63), 1
    while bits >= 0x80:
        bits, size = bits >> 7, size + 1
    return size
