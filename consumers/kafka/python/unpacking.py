"""Decompressing a record batch piece by piece, since 68 kB of zstd can hold a gigabyte."""

import gzip
import io
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import lz4.frame
import zstandard
from kafka.codec import snappy_decode
from kafka.errors import CorruptRecordError, UnsupportedCodecError
from kafka.record.default_records import DefaultRecordBatch
from kafka.record.util import decode_varint

from ..port import MAX_POLL_BYTES

PIECE_BYTES = MAX_POLL_BYTES
MAX_UNPACKED_BYTES = 100_000_000  # of one record
_READ_BYTES = 2**18
_LONGEST_HEAD = 21  # of a record: its length, attributes, time and offset

_OPENERS: dict[int, Callable[[io.BytesIO], Any]] = {
    DefaultRecordBatch.CODEC_GZIP: gzip.open,
    DefaultRecordBatch.CODEC_LZ4: lz4.frame.open,
    # It has no streams, but shrinks data at most 22-fold.
    DefaultRecordBatch.CODEC_SNAPPY: lambda packed: io.BytesIO(snappy_decode(packed.read())),
    DefaultRecordBatch.CODEC_ZSTD: lambda packed: zstandard.ZstdDecompressor().stream_reader(
        packed, read_across_frames=True
    ),
}


class Piece(NamedTuple):
    """Consecutive whole records of a batch."""

    data: bytes | memoryview | None  # None for one record that is over the limit
    records: int
    last_offset_delta: int


def pieces(packed: memoryview, codec: int, records: int, last_offset_delta: int) -> Iterator[Piece]:
    """Yield a batch's records in pieces of about `PIECE_BYTES`, or of one larger record."""
    if codec == DefaultRecordBatch.CODEC_NONE:
        yield Piece(packed, records, last_offset_delta)
        return
    if codec not in _OPENERS:
        raise UnsupportedCodecError(f"unknown compression type {codec}")
    with _OPENERS[codec](io.BytesIO(packed)) as stream:
        buffer = bytearray()
        while _fill(buffer, stream, PIECE_BYTES + _LONGEST_HEAD):
            piece = _cut_piece(buffer, stream)
            records -= piece.records
            yield piece
    yield Piece(memoryview(buffer), records, last_offset_delta)


def _fill(buffer: bytearray, stream: Any, size: int) -> bool:
    """Read until the buffer has `size` bytes. Return False if the stream ends first."""
    while len(buffer) < size:
        data = stream.read(_READ_BYTES)
        if not data:
            return False
        buffer += data
    return True


def _cut_piece(buffer: bytearray, stream: Any) -> Piece:
    """Remove the records that end within `PIECE_BYTES` from a full buffer, or else the first."""
    last_start = 0
    end = _record_end(buffer, 0)
    records = 1
    while end < PIECE_BYTES:
        next_end = _record_end(buffer, end)
        if next_end > PIECE_BYTES:
            break
        last_start = end
        end = next_end
        records += 1
    offset_delta = _offset_delta(buffer, last_start)
    if end > MAX_UNPACKED_BYTES:
        _discard(buffer, stream, end)
        return Piece(None, records, offset_delta)
    _require(buffer, stream, end)
    data = bytes(memoryview(buffer)[:end])
    del buffer[:end]
    return Piece(data, records, offset_delta)


def _discard(buffer: bytearray, stream: Any, size: int) -> None:
    """Skip `size` bytes of the buffer and then the stream, without ever holding them all."""
    while size > len(buffer):
        size -= len(buffer)
        buffer.clear()
        _require(buffer, stream, 1)
    del buffer[:size]


def _require(buffer: bytearray, stream: Any, size: int) -> None:
    """Read until the buffer has `size` bytes, or raise because the batch is cut short."""
    if not _fill(buffer, stream, size):
        raise CorruptRecordError("a compressed batch ends within a record")


def _record_end(buffer: bytearray, start: int) -> int:
    """Return where the record at `start` ends, by the varint length that it opens with."""
    length, at = _varint(buffer, start)
    if length <= 0:
        raise CorruptRecordError(f"a compressed batch has a record of {length} bytes")
    return at + length


def _offset_delta(buffer: bytearray, start: int) -> int:
    """Return the fourth field of the record at `start`: its offset less the batch's first."""
    at = start
    for _ in ("length", "attributes", "time"):
        at = _varint(buffer, at)[1]
    return _varint(buffer, at)[0]


def _varint(buffer: bytearray, at: int) -> tuple[int, int]:
    """Return the varint at `at` and its end, or raise if the batch is corrupt there."""
    try:
        value, end = decode_varint(buffer, at)
    except (ValueError, IndexError):
        raise CorruptRecordError("a compressed batch has a malformed record") from None
    return value, end
