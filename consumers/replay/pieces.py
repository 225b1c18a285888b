"""Consecutive records of a source, not yet decoded."""

import time
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

import numpy as np

from stream_nb.errors import InputError
from stream_nb.formats.envelopes import Change, Envelope, open_envelopes
from stream_nb.formats.parsed import Parsed, as_parsed
from stream_nb.formats.parser import Parser, Schemas
from stream_nb.join.clock import ReadAhead
from stream_nb.offline.files.chunks import Chunk, JsonChunk, TableChunk
from stream_nb.records.batch import Floats
from stream_nb.records.columns import Field, Rejection
from stream_nb.records.fields import NO_TYPES, field_values, match_names
from stream_nb.records.messages import WHOLE_FILE, DeadLetter, Message, Messages, Partition
from stream_nb.records.times import as_time, read_times

from .order_check import OrderCheck


@dataclass(frozen=True)
class Piece:
    messages: Messages
    refused: list[DeadLetter] = field(default_factory=list)  # rows that a file's reader left out
    schemas: Schemas | None = None  # with a registry
    envelope: Envelope | None = None

    @classmethod
    def of_file(cls, name: str, chunk: Chunk) -> "Piece":
        """Every row has the time 0."""
        name = name.encode(errors="backslashreplace").decode()  # a path need not be UTF-8
        file, blank = Partition(name, WHOLE_FILE), [None] * len(chunk.lines)
        places = file, chunk.lines, np.zeros_like(chunk.lines), blank
        if isinstance(chunk, JsonChunk):
            return cls(Messages.of(*places, chunk.messages))
        refused = [
            DeadLetter(Message(name, WHOLE_FILE, line, None, None), rejection)
            for line, rejection in chunk.rejected.items()
        ]
        return cls(Messages.of(*places, blank, chunk.columns), refused)

    def __len__(self) -> int:
        return len(self.messages) + len(self.refused)

    @property
    def size(self) -> int:
        if (table := self.messages.table) is None:
            return self.messages.size
        texts = (cell for column in table.values() for cell in column[:9] if type(cell) is str)
        return (8 * len(table) + sum(map(len, texts)) // 9) * len(self.messages)

    def objects(self) -> list[dict[str, Any]]:
        """An empty one stands for each record that is no JSON object, or no new row."""
        if self.envelope is None or self.messages.table is not None:
            return self.parsed().objects()
        return [
            change.row if isinstance(change, Change) and change.operation != "update" else {}
            for change in self.changes(self.envelope)
        ]

    def changes(self, envelope: Envelope) -> list[Change | Rejection]:
        return open_envelopes(Parser(schemas=self.schemas).parse, self.messages, envelope)

    def parsed(self) -> Parsed:
        if (table := self.messages.table) is None:
            return Parser(schemas=self.schemas).parse(self.messages)
        return as_parsed(TableChunk(self.messages.offsets, table).objects(), NO_TYPES)

    def stamps(self, field: str, faults: dict[int, Rejection]) -> Floats:
        """The times in that field, or NaN. `faults` gets the unreadable ones, by index."""
        table = self.messages.table or {}
        field = match_names([field], list(table)).get(field, field)
        column = table[field] if field in table else field_values(self.objects(), field)
        times = read_times(column)
        return np.asarray(
            Field(field, column, faults).each(as_time) if times is None else times, float
        )

    def record_times(self, field: str | None) -> Floats:
        """A record without a time in `field` has its message's."""
        own = self.stamps(field, {}) if field else np.nan
        return np.where(np.isnan(own), self.messages.times, own)

    def split(self, count: int) -> tuple["Piece", "Piece"]:
        """The first `count` records, and the others."""
        if self.refused:
            return self.between(0, count), self.between(count, len(self))
        head, tail = self.messages.take(slice(count)), self.messages.take(slice(count, None))
        return replace(self, messages=head), replace(self, messages=tail)

    def between(self, start: int, end: int) -> "Piece":
        """A file's rows from `start` up to `end`. Refused rows count too."""
        offsets = self.messages.offsets
        lines = sorted([*offsets.tolist(), *(row.message.offset for row in self.refused)])
        kept = lines[max(start, 0) : end]
        first, stop = (kept[0], kept[-1] + 1) if kept else (0, 0)
        refused = [row for row in self.refused if first <= row.message.offset < stop]
        return Piece(self.messages.take(slice(*offsets.searchsorted([first, stop]))), refused)


def filled(last: float, stamps: Floats) -> Floats:
    """Each NaN takes the time before it, or else the first."""
    times = np.append(last, stamps)
    known = ~np.isnan(times)
    sources = np.maximum.accumulate(np.where(known, np.arange(len(times)), known.argmax()))
    return times[sources[1:]]


def timed(
    pieces: Iterable[Piece], order: OrderCheck, unit: str, *, strict: bool
) -> Iterator[Piece]:
    """A file's pieces, with steadied times from `order.field`. A row without has its neighbour's.

    Unless it is `strict`, so has one whose time is unreadable, which the decoder then rejects.
    """
    field = order.field
    last = np.nan
    ahead, held = ReadAhead(order.slack, round(time.time() * 1000)), deque[Piece]()
    times = np.empty(0, np.int64)
    for piece in chain(pieces, [None]):
        if piece is None:
            sure = ahead.read(times[:0], last=True)
            order.add(sure[:0], sure)
            order.require_sorted()
        else:
            held.append(piece)
            faults: dict[int, Rejection] = {}
            stamps, offsets = filled(last, piece.stamps(field, faults)), piece.messages.offsets
            last = stamps[-1] if len(stamps) else last
            if faults and (strict or np.isnan(last)):
                raise InputError(f"{unit} {offsets[min(faults)]}: {faults[min(faults)].error}")
            if len(stamps) and np.isnan(last):
                raise InputError(
                    f"no record from {unit} {offsets[0]} on has a time in {field!r}; name its"
                    " field with --time"
                )
            given = stamps.astype(np.int64)
            sure = ahead.read(given)
            order.add(given, sure)
        times = np.concatenate([times, sure])
        while held and len(held[0].messages) <= len(times):
            first = held.popleft()
            own, times = np.split(times, [len(first.messages)])
            yield replace(first, messages=replace(first.messages, times=own))
