"""The pieces in which a source is read, and how a file's records get their times."""

import time
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from stream_nb.errors import InputError, quote
from stream_nb.formats.envelopes import Change, Envelope, open_envelopes
from stream_nb.formats.parsed import Parsed, as_parsed
from stream_nb.formats.parser import Parser, Schemas
from stream_nb.join.clock import ReadAhead
from stream_nb.offline.files.chunks import Chunk, JsonChunk, TableChunk
from stream_nb.records.batch import Floats, Indices
from stream_nb.records.blobs import Blobs
from stream_nb.records.columns import Column, Field, Rejection
from stream_nb.records.fields import NO_TYPES, field_values, match_names
from stream_nb.records.messages import WHOLE_FILE, DeadLetter, Message, Messages, Partition
from stream_nb.records.sources import field_times
from stream_nb.records.times import TimeReader
from stream_nb.records.wrappings import with_wrapping

from .order_check import OrderCheck

_SIZED_ROWS = 9  # a table's first rows, whose text stands for that of all
_BYTES_PER_CELL = 8


@dataclass(frozen=True)
class Piece:
    """Consecutive records of a file or of topics, not yet decoded."""

    messages: Messages
    refused: list[DeadLetter] = field(default_factory=list)  # rows that a file's reader left out
    schemas: Schemas | None = None  # with a registry
    envelope: Envelope | None = None

    @classmethod
    def of_file(cls, name: str, chunk: Chunk) -> "Piece":
        """Return a file's chunk as messages whose offsets are its line numbers, all at time 0."""
        name = name.encode(errors="backslashreplace").decode()  # a path need not be UTF-8
        file = Partition(name, WHOLE_FILE)
        times = np.zeros_like(chunk.lines)
        blank = Blobs.nulls(len(chunk.lines))  # no keys, and for a table no values either
        if isinstance(chunk, JsonChunk):
            return cls(Messages.of(file, chunk.lines, times, blank, chunk.messages))
        refused = [
            DeadLetter(Message(name, WHOLE_FILE, line, None, None), rejection)
            for line, rejection in chunk.rejected.items()
        ]
        return cls(Messages.of(file, chunk.lines, times, blank, blank, chunk.columns), refused)

    def __len__(self) -> int:
        return len(self.messages) + len(self.refused)

    @property
    def size(self) -> int:
        """The bytes that its values take, estimated for a table, for the limits on memory."""
        table = self.messages.table
        if table is None:
            return self.messages.size
        cells = (cell for column in table.values() for cell in column[:_SIZED_ROWS])
        text_per_row = sum(len(cell) for cell in cells if type(cell) is str) // _SIZED_ROWS
        return (_BYTES_PER_CELL * len(table) + text_per_row) * len(self.messages)

    def objects(self) -> list[dict[str, Any]]:
        """Return the records as JSON objects, out of any envelope.

        An empty object keeps the place of each that is unreadable, or is not a table's new row.
        """
        if self.envelope is None or self.messages.table is not None:
            return self.parsed().objects()
        return [
            change.row if isinstance(change, Change) and change.operation != "update" else {}
            for change in self.changes(self.envelope)
        ]

    def changes(self, envelope: Envelope) -> list[Change | Rejection]:
        """Return each message as a table's change event, or the reason why it is not one."""
        return open_envelopes(Parser(schemas=self.schemas).parse, self.messages, envelope)

    def parsed(self) -> Parsed:
        """Return the messages parsed, with any envelope still on."""
        table = self.messages.table
        if table is None:
            return Parser(schemas=self.schemas).parse(self.messages)
        return as_parsed(TableChunk(self.messages.offsets, table).objects(), NO_TYPES)

    def column(self, field: str) -> Column:
        """Return each record's value of a field."""
        table = self.messages.table or {}
        field = match_names([field], list(table)).get(field, field)
        return table[field] if field in table else field_values(self.objects(), field)

    def stamps(self, field: str, reader: TimeReader, faults: dict[int, Rejection]) -> Floats:
        """Return each record's time in a field, in milliseconds, or NaN where it has none.

        Unreadable times are also added to `faults`, by the record's index.
        """
        return field_times(Field(field, self.column(field), faults), reader)

    def record_times(self, field: str | None, reader: TimeReader) -> Floats:
        """Return each record's time in `field`, or its message's timestamp where it has none."""
        own = self.stamps(field, reader, {}) if field else np.nan
        return np.where(np.isnan(own), self.messages.times, own)

    def split(self, count: int) -> tuple["Piece", "Piece"]:
        """Return the first `count` records, and the others."""
        if self.refused:
            return self.between(0, count), self.between(count, len(self))
        head = self.messages.take(slice(count))
        tail = self.messages.take(slice(count, None))
        return replace(self, messages=head), replace(self, messages=tail)

    def between(self, start: int, end: int) -> "Piece":
        """Return a file's rows from index `start` up to `end`. Refused rows count too."""
        offsets = self.messages.offsets
        lines = sorted([*offsets.tolist(), *(row.message.offset for row in self.refused)])
        kept = lines[max(start, 0) : end]
        first = kept[0] if kept else 0
        stop = kept[-1] + 1 if kept else 0
        refused = [row for row in self.refused if first <= row.message.offset < stop]
        return Piece(self.messages.take(slice(*offsets.searchsorted([first, stop]))), refused)


def forward_fill(last: float, stamps: Floats) -> Floats:
    """Replace each NaN with the time before it, or with the first known time if none is before.

    `last` is the time that precedes them all, and may be NaN.
    """
    times = np.append(last, stamps)
    known = ~np.isnan(times)
    sources = np.maximum.accumulate(np.where(known, np.arange(len(times)), known.argmax()))
    return times[sources[1:]]


def timed(
    pieces: Iterable[Piece], order: OrderCheck, reader: TimeReader, unit: str, *, strict: bool
) -> Iterator[Piece]:
    """Yield a file's pieces with timestamps from the field `order.field`, as Kafka would give.

    A time from a wrong clock is corrected. Only the records after it can show that, so a piece is
    held until all its times are settled. `order` sees every time, and may refuse an unsorted file.
    """
    ahead = ReadAhead(order.slack, round(time.time() * 1000))
    held: deque[Piece] = deque()
    times = np.empty(0, np.int64)  # those of the held records that are settled

    def release(settled: Indices) -> Iterator[Piece]:
        nonlocal times
        times = np.concatenate([times, settled])
        while held and len(held[0].messages) <= len(times):
            first = held.popleft()
            own, times = np.split(times, [len(first.messages)])
            yield replace(first, messages=replace(first.messages, times=own))

    for piece, given in _with_given_times(pieces, order.field, reader, unit, strict=strict):
        held.append(piece)
        settled = ahead.read(given)
        order.add(given, settled)
        yield from release(settled)
    no_more = np.empty(0, np.int64)
    settled = ahead.read(no_more, last=True)
    order.add(no_more, settled)
    order.require_sorted()
    yield from release(settled)


def _with_given_times(
    pieces: Iterable[Piece], field: str, reader: TimeReader, unit: str, *, strict: bool
) -> Iterator[tuple[Piece, Indices]]:
    """Yield each piece with its records' times in `field`. One without takes its neighbour's.

    An unreadable time raises InputError if `strict`. Otherwise it too takes its neighbour's, and
    the decoder rejects the record later.
    """
    last = np.nan
    for piece in pieces:
        faults: dict[int, Rejection] = {}
        stamps = forward_fill(last, piece.stamps(field, reader, faults))
        offsets = piece.messages.offsets
        last = stamps[-1] if len(stamps) else last
        if faults and (strict or np.isnan(last)):
            raise InputError(f"{unit} {offsets[min(faults)]}: {faults[min(faults)].error}")
        if len(stamps) and np.isnan(last):
            raise InputError(_why_no_time(piece, field, unit))
        yield piece, stamps.astype(np.int64)


def _why_no_time(piece: Piece, field: str, unit: str) -> str:
    """Say why no record of a piece has a time: the first is unreadable, or has other fields."""
    where = f"{unit} {piece.messages.offsets[0]}"
    parsed = piece.parsed()
    if 0 in parsed.rejections:
        return f"{where}: {parsed.rejections[0].error}"
    row = piece.objects()[0]
    error = f"no record from {where} on has a time in {field!r}; name its field with --time"
    return with_wrapping(f"{error}. The fields are {quote(list(row))}", row)
