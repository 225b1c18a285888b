"""The records of Kafka's batch format (magic 2), taken apart and put together in compiled code.

A record is its size, its attributes, its time and offset less the batch's, a key, a value, and
headers. Each number is a zigzag varint, and a size of -1 is a null.
"""

from stream_nb.kernels.buffers import Octets, Spans
from stream_nb.kernels.jit import entry_point, inlined
from stream_nb.kernels.spans import copy_span
from stream_nb.kernels.varints import NO_VARINT, read_varint, varint_bytes, write_varint
from stream_nb.records.batch import Indices
from stream_nb.records.blobs import NULL

# The rows of what `unframe` finds. The last three pairs are a start and a size.
OFFSET, TIME, KEY, VALUE, HEADERS, FIELDS = 0, 1, 2, 4, 6, 8
RECORD_FRAMING = 24  # the most that `frame` adds to a record


@entry_point
def unframe(data: Octets, batches: Indices, found: Indices) -> int:
    """Returns the index of the first corrupt batch, or their count.

    A row of `batches` is the size of its records in `data`, their count, its first offset, its
    first time, and whether that is the time of all.
    """
    at = row = 0
    for batch in range(len(batches)):
        body = data[: at + batches[batch, 0]]
        for _ in range(batches[batch, 1]):
            size, at = read_varint(body, at)
            if at == NO_VARINT or not 0 < size <= len(body) - at:
                return batch
            record = body[: at + size]
            found[TIME, row], at = read_varint(record, at + 1)
            found[OFFSET, row], at = read_varint(record, at)
            found[TIME, row] = batches[batch, 3] + (0 if batches[batch, 4] else found[TIME, row])
            found[OFFSET, row] += batches[batch, 2]
            for field in (KEY, VALUE):
                found[field, row], found[field + 1, row], at = _sized(record, at)
            found[HEADERS, row] = at
            count, at = read_varint(record, at)
            found[HEADERS + 1, row] = len(record) - found[HEADERS, row] if count else NULL
            if not 0 <= count <= size:
                return batch
            for _ in range(count):
                _, name_size, at = _sized(record, at)
                at = NO_VARINT if name_size == NULL else _sized(record, at)[2]
            if at != len(record):
                return batch
            row += 1
        if at != len(body):
            return batch
    return len(batches)


@inlined
def _sized(data: Octets, at: int) -> tuple[int, int, int]:
    """Where the bytes start, their size, and the place after them."""
    size, at = read_varint(data, at)
    if at == NO_VARINT or size > len(data) - at:
        return 0, NULL, NO_VARINT
    return at, max(size, NULL), at + max(size, 0)


@entry_point
def frame(keys: Spans, values: Spans, headers: Spans, rows: Indices, out: Octets) -> int:
    """The records of one batch, all with its time. Returns their size. `headers` are packed."""
    to = 0
    for number, row in enumerate(rows):
        key, value, packed = keys.sizes[row], values.sizes[row], headers.sizes[row]
        size = 2 + varint_bytes(number) + varint_bytes(key) + varint_bytes(value)
        to = write_varint(out, to, size + max(key, 0) + max(value, 0) + max(packed, 1))
        out[to] = out[to + 1] = 0
        to = write_varint(out, to + 2, number)
        to = copy_span(keys, row, out, write_varint(out, to, key))
        to = copy_span(values, row, out, write_varint(out, to, value))
        to = copy_span(headers, row, out, to) if packed > 0 else write_varint(out, to, 0)
    return to


@entry_point
def partition_keys(keys: Spans, count: int, partitions: Indices) -> None:
    """As the Java client does, by MurmurHash2. A null key's partition stays as it is."""
    factor, bits = 0x5BD1E995, 0xFFFF_FFFF
    for row in range(len(partitions)):
        size = keys.sizes[row]
        if size == NULL:
            continue
        mixed = 0x9747B28C ^ size
        for first in range(0, size, 4):
            word = 0
            for at in range(min(4, size - first)):
                word |= int(keys.data[keys.starts[row] + first + at]) << 8 * at
            if size - first >= 4:
                word = word * factor & bits
                mixed = (mixed * factor ^ (word ^ word >> 24) * factor) & bits
            else:
                mixed = (mixed ^ word) * factor & bits
        mixed = (mixed ^ mixed >> 13) * factor & bits
        partitions[row] = ((mixed ^ mixed >> 15) & 0x7FFF_FFFF) % count
