"""Converting whole record batches to `Messages` and back, with no Python object for a record."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from kafka.errors import CorruptRecordError
from kafka.record.util import decode_varint, encode_varint

from stream_nb.records.blobs import Blobs
from stream_nb.records.messages import MessageHeaders, Messages, Partition

from . import framing_kernel as kernel
from .framing_kernel import (
    BATCH_BYTES,
    BATCH_COLUMNS,
    BATCH_RECORDS,
    HEADERS,
    KEY,
    OFFSET,
    RECORD_FRAMING,
    TIME,
    VALUE,
)

_SMALLEST_RECORD = 7  # bytes: one for each field


class Body(NamedTuple):
    """A batch's records, decompressed, with what its header says of them."""

    data: bytes | memoryview
    records: int
    first_offset: int = 0
    first_time: int = 0
    has_one_time: bool = False  # the broker's, in place of each record's own


class PackedHeaders(Blobs):
    """Each message's headers, kept in Kafka's wire form until they are read, as few ever are."""

    def _read(self, pieces: list[bytes]) -> list[Any]:
        """Decode each distinct set of headers once, since most messages share theirs."""
        decoded = {piece: _decode_headers(piece) for piece in set(pieces)}
        return list(map(decoded.__getitem__, pieces))


def unframe(partition: Partition, bodies: Sequence[Body]) -> Messages:
    """Parse record batches into `Messages` whose keys and values point into one shared buffer.

    Raise the client's `CorruptRecordError` for the first batch that is malformed.
    """
    data = b"".join(body.data for body in bodies)
    rows = [(len(body.data), *body[1:]) for body in bodies]
    batches = np.array(rows, np.int64).reshape(-1, BATCH_COLUMNS)
    counts = batches[:, BATCH_RECORDS]
    # Checked first, since the counts decide how much memory is taken.
    impossible = (counts < 0) | (counts * _SMALLEST_RECORD > batches[:, BATCH_BYTES])
    if impossible.any():
        raise _corrupt(partition, bodies[int(impossible.argmax())])
    found = np.empty((kernel.FIELDS, counts.sum()), np.int64)
    intact = kernel.unframe(np.frombuffer(data, np.uint8), batches, found)
    if intact < len(bodies):
        raise _corrupt(partition, bodies[intact])
    keys = Blobs(data, found[KEY], found[KEY + 1])
    values = Blobs(data, found[VALUE], found[VALUE + 1])
    has_headers = (found[HEADERS + 1] > 0).any()
    headers = PackedHeaders(data, found[HEADERS], found[HEADERS + 1]) if has_headers else None
    return Messages.of(partition, found[OFFSET], found[TIME], keys, values, headers=headers)


def frame(
    keys: Sequence[bytes | None],
    values: Sequence[bytes | None],
    headers: Sequence[MessageHeaders] | None,
    partitions: int,
    keyless: int,
    max_bytes: int,
) -> Iterator[tuple[int, Body]]:
    """Encode messages as record batches, and yield each batch with the number of its partition.

    A key's hash picks among `partitions`; messages without a key go to `keyless`. Each partition
    keeps its messages' order. Only a batch of a single record can be over `max_bytes`.
    """
    packed = Blobs.of(list(map(_encode_headers, headers))) if headers else Blobs.nulls(len(values))
    columns = [blobs.spans for blobs in (Blobs.of(keys), Blobs.of(values), packed)]
    key_spans, value_spans, header_spans = columns
    numbers = np.full(len(values), keyless)
    if partitions > 1:
        kernel.partition_keys(key_spans, partitions, numbers)
    sizes = RECORD_FRAMING + sum(column.sizes.clip(0) for column in columns)
    order = np.argsort(numbers, kind="stable")
    numbers = numbers[order]
    bytes_before = np.concatenate([[0], np.asarray(sizes)[order].cumsum()])
    start = 0
    while start < len(order):
        fitting_end = int(bytes_before.searchsorted(bytes_before[start] + max_bytes, "right")) - 1
        partition_end = int(numbers.searchsorted(numbers[start], "right"))
        end = min(max(fitting_end, start + 1), partition_end)
        out = np.empty(bytes_before[end] - bytes_before[start], np.uint8)
        size = kernel.frame(key_spans, value_spans, header_spans, order[start:end], out)
        yield numbers.item(start), Body(out.data[:size], end - start)
        start = end


def load_framing_kernels() -> None:
    """Compile or load the framing kernels by a round trip, so that no real batch waits for that."""
    for _, body in frame([b""], [b""], None, partitions=2, keyless=0, max_bytes=0):
        unframe(Partition("", 0), [body])


def _corrupt(partition: Partition, body: Body) -> Exception:
    """Build the client's own error for a malformed batch, naming its partition and offset."""
    error: Exception = CorruptRecordError(f"the batch at {partition} offset {body.first_offset}")
    return error


def _encode_headers(headers: MessageHeaders) -> bytes:
    """Encode headers as in a record: their count, then each name and value after its size."""
    packed = bytearray()
    encode_varint(len(headers), packed.append)
    for name, value in headers:
        for part in (name.encode(), value):
            encode_varint(-1 if part is None else len(part), packed.append)
            packed += part or b""
    return bytes(packed)


def _decode_headers(packed: bytes) -> MessageHeaders:
    """Decode a record's headers, replacing the bytes of a name that are not UTF-8.

    The client itself raises once on such a name, and then hangs.
    """
    parts: list[Any] = []
    at = decode_varint(packed, 0)[1] if packed else 0
    while at < len(packed):
        size, at = decode_varint(packed, at)
        parts.append(None if size < 0 else packed[at : at + size])
        at += max(size, 0)
    return [
        (name.decode(errors="replace"), value)
        for name, value in zip(parts[::2], parts[1::2], strict=True)
    ]
