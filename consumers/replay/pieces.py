"""Consecutive records of a source, not yet decoded."""

import time
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

import numpy as np

from stream_nb.errors import InputError
from stream_nb.files.chunks import Chunk, JsonChunk, TableChunk, match_names
from stream_nb.formats.json_columns import parse_each
from stream_nb.join.clock import ReadAhead
from stream_nb.records.batch import Indices
from stream_nb.records.fields import field_values
from stream_nb.records.messages import WHOLE_FILE, DeadLetter, Message, Messages, Partition

from ..times import parse_record_time


@dataclass(frozen=True)
class Piece:
    messages: Messages
    refused: list[DeadLetter] = field(default_factory=list)  # rows that a file's reader left out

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
        """An empty one stands for each record that is no JSON object."""
        if (table := self.messages.table) is None:
            return parse_each(self.messages.values)
        return TableChunk(self.messages.offsets, table).objects()

    def stamps(self, field: str, unit: str) -> Indices:
        """The times in that field. A record that lacks it has its neighbour's."""
        if not (messages := self.messages):
            return messages.times
        field = match_names([field], list(messages.table or ())).get(field, field)
        times = [parse_record_time(value, field) for value in field_values(self.objects(), field)]
        if (known := next((at for at in times if at is not None), None)) is None:
            raise InputError(
                f"--time: no record from {unit} {messages.offsets[0]} on has the field {field!r}"
            )
        return np.array([known := known if at is None else at for at in times], np.int64)

    def record_times(self, field: str | None) -> Indices:
        return self.stamps(field, "offset") if field else self.messages.times

    def split(self, count: int) -> tuple["Piece", "Piece"]:
        """The first `count` records, and the others."""
        if self.refused:
            return self.between(0, count), self.between(count, len(self))
        return Piece(self.messages.take(slice(count))), Piece(
            self.messages.take(slice(count, None))
        )

    def between(self, start: int, end: int) -> "Piece":
        """A file's rows from `start` up to `end`. Refused rows count too."""
        offsets = self.messages.offsets
        lines = sorted([*offsets.tolist(), *(row.message.offset for row in self.refused)])
        kept = lines[max(start, 0) : end]
        first, stop = (kept[0], kept[-1] + 1) if kept else (0, 0)
        refused = [row for row in self.refused if first <= row.message.offset < stop]
        return Piece(self.messages.take(slice(*offsets.searchsorted([first, stop]))), refused)


def timed(pieces: Iterable[Piece], field: str, unit: str, slack: int) -> Iterator[Piece]:
    """A file's pieces, with steadied times from that field."""
    ahead, held = ReadAhead(slack, round(time.time() * 1000)), deque[Piece]()
    times = np.empty(0, np.int64)
    for piece in chain(pieces, [None]):
        if piece is None:
            sure = ahead.read(times[:0], last=True)
        else:
            held.append(piece)
            sure = ahead.read(piece.stamps(field, unit))
        times = np.concatenate([times, sure])
        while held and len(held[0].messages) <= len(times):
            first = held.popleft()
            own, times = np.split(times, [len(first.messages)])
            yield replace(first, messages=replace(first.messages, times=own))
