"""The records of Kafka's batch format (magic 2), taken apart and put together in compiled code.

A batch's body is its records, one after another. Each varint is zigzag, and a size of -1 is a null.

    size            varint   of the rest of the record
    attributes      1 byte   unused, 0
    time delta      varint   from the batch's first time
    offset delta    varint   from the batch's first offset
    key             varint size, then the bytes
    value           varint size, then the bytes
    header count    varint
    each header     a name and a value, both laid out like the key; the name is never null
"""

from stream_nb.kernels.buffers import Octets, Spans
from stream_nb.kernels.jit import entry_point, inlined
from stream_nb.kernels.spans import copy_span
from stream_nb.kernels.varints import NO_VARINT, read_varint, varint_bytes, write_varint
from stream_nb.records.batch import Indices
from stream_nb.records.blobs import NULL

# The columns of what `unframe` is told of each batch, in the order of `Body`'s fields.
BATCH_BYTES = 0
BATCH_RECORDS = 1
BATCH_FIRST_OFFSET = 2
BATCH_FIRST_TIME = 3
BATCH_HAS_ONE_TIME = 4
BATCH_COLUMNS = 5

# The rows of what `unframe` finds. The last three each take two: a start, and then a size.
OFFSET = 0
TIME = 1
KEY = 2
VALUE = 4
HEADERS = 6
FIELDS = 8

RECORD_FRAMING = 24  # the most bytes that `frame` adds to a record

_MURMUR_SEED = 0x9747B28C  # Kafka's
_MURMUR_FACTOR = 0x5BD1E995
_LOW_32_BITS = 0xFFFF_FFFF
_LOW_31_BITS = 0x7FFF_FFFF


@entry_point
def unframe(data: Octets, batches: Indices, found: Indices) -> int:
    """Locate each record's fields in `data`, and return how many batches precede a corrupt one.

    `data` holds the batches' bodies end to end, and `batches` has a row for each. A column of
    `found` gets a record's offset and time, and where its key, value and headers lie. A record is

        size, attributes, time delta, offset delta, key, value, header count, headers

    Nothing is copied. Once a read fails, `at` stays NO_VARINT, so one check covers several reads.
    """
    at = 0
    row = 0
    for batch in range(len(batches)):
        body = data[: at + batches[batch, BATCH_BYTES]]
        for _ in range(batches[batch, BATCH_RECORDS]):
            size, at = read_varint(body, at)
            if at == NO_VARINT or not 0 < size <= len(body) - at:
                return batch
            record = body[: at + size]
            time_delta, at = read_varint(record, at + 1)  # past the attributes
            offset_delta, at = read_varint(record, at)
            if batches[batch, BATCH_HAS_ONE_TIME]:
                time_delta = 0
            found[TIME, row] = batches[batch, BATCH_FIRST_TIME] + time_delta
            found[OFFSET, row] = batches[batch, BATCH_FIRST_OFFSET] + offset_delta
            for field in (KEY, VALUE):
                found[field, row], found[field + 1, row], at = _read_field(record, at)
            found[HEADERS, row] = at
            count, at = read_varint(record, at)
            found[HEADERS + 1, row] = len(record) - found[HEADERS, row] if count else NULL
            if not 0 <= count <= size:
                return batch
            for _ in range(count):
                _, name_size, at = _read_field(record, at)
                at = NO_VARINT if name_size == NULL else _read_field(record, at)[2]
            if at != len(record):
                return batch
            row += 1
        if at != len(body):
            return batch
    return len(batches)


@inlined
def _read_field(data: Octets, at: int) -> tuple[int, int, int]:
    """Read a varint size and skip that many bytes. Return their start, their size and their end.

    The size is NULL for a null. The end is NO_VARINT if the field runs past the data.
    """
    size, at = read_varint(data, at)
    if at == NO_VARINT or size > len(data) - at:
        return 0, NULL, NO_VARINT
    return at, max(size, NULL), at + max(size, 0)


@entry_point
def frame(keys: Spans, values: Spans, headers: Spans, rows: Indices, out: Octets) -> int:
    """Write these rows to `out` as the records of one batch, and return the bytes written.

    `headers` are encoded already, with their count. All records get the batch's time. Each is

        size, attributes (0), time delta (0), offset delta, key, value, header count, headers
    """
    to = 0
    for offset_delta, row in enumerate(rows):
        key_size = keys.sizes[row]
        value_size = values.sizes[row]
        headers_size = headers.sizes[row]
        size = 2 + varint_bytes(offset_delta)  # with the attributes and the time delta
        size += varint_bytes(key_size) + max(key_size, 0)
        size += varint_bytes(value_size) + max(value_size, 0)
        size += max(headers_size, 1)  # a count of 0 takes a byte
        to = write_varint(out, to, size)
        out[to] = 0
        out[to + 1] = 0
        to = write_varint(out, to + 2, offset_delta)
        to = write_varint(out, to, key_size)
        to = copy_span(keys, row, out, to)
        to = write_varint(out, to, value_size)
        to = copy_span(values, row, out, to)
        to = copy_span(headers, row, out, to) if headers_size > 0 else write_varint(out, to, 0)
    return to


@entry_point
def partition_keys(keys: Spans, count: int, partitions: Indices) -> None:
    """Set each key's partition as the Java client does, so that all producers agree on it.

    That is the low 31 bits of the key's MurmurHash2, modulo `count`. A null key's partition stays
    as it is. In 32-bit arithmetic, with the factor m and little-endian words:

        h = seed ^ size
        for each whole word w:     k = w * m;  h = (h * m) ^ ((k ^ (k >> 24)) * m)
        for a last, short word w:  h = (h ^ w) * m
        h = (h ^ (h >> 13)) * m;  hash = h ^ (h >> 15)
    """
    for row in range(len(partitions)):
        size = keys.sizes[row]
        if size == NULL:
            continue
        mixed = _MURMUR_SEED ^ size
        for first in range(0, size, 4):
            word = 0
            for at in range(min(4, size - first)):
                word |= int(keys.data[keys.starts[row] + first + at]) << (8 * at)
            if size - first >= 4:
                word = (word * _MURMUR_FACTOR) & _LOW_32_BITS
                word = (word ^ (word >> 24)) * _MURMUR_FACTOR
                mixed = ((mixed * _MURMUR_FACTOR) ^ word) & _LOW_32_BITS
            else:
                mixed = ((mixed ^ word) * _MURMUR_FACTOR) & _LOW_32_BITS
        mixed = ((mixed ^ (mixed >> 13)) * _MURMUR_FACTOR) & _LOW_32_BITS
        partitions[row] = ((mixed ^ (mixed >> 15)) & _LOW_31_BITS) % count
