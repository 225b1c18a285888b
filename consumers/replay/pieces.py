"""Consecutive records of a source, not yet decoded, each with its place."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import Any

import numpy as np

from stream_nb.errors import InputError
from stream_nb.files.chunks import Chunk, JsonChunk, TableChunk, match_names
from stream_nb.formats.decoder import Decoded, Decoder, LabelShape, parse_each
from stream_nb.formats.encoder import FileSource, Source
from stream_nb.records.batch import Indices
from stream_nb.records.columns import Rejection
from stream_nb.records.fields import field_values

from ..kafka.port import Partition
from ..times import parse_record_time


@dataclass(frozen=True)
class TopicPiece:
    partitions: Sequence[Partition]
    offsets: Sequence[int]
    timestamps: Indices
    keys: Sequence[bytes | None]
    values: Sequence[bytes | None]

    def __len__(self) -> int:
        return len(self.offsets)

    @property
    def size(self) -> int:
        return sum(map(len, filter(None, self.values)))

    def objects(self) -> list[dict[str, Any]]:
        return list(filter(None, parse_each(self.values)))

    def decode(self, decoder: Decoder, by_topic: Mapping[str, LabelShape]) -> Decoded:
        shapes = (
            [by_topic.get(partition.topic) for partition in self.partitions] if by_topic else None
        )
        return decoder.decode(self.values, self.keys, shapes)

    def times(self, field: str | None) -> Indices:
        return self.timestamps

    def sources(self, rows: Indices) -> Iterable[object]:
        places = ((self.partitions[row], self.offsets[row]) for row in rows.tolist())
        return (Source(topic, number, offset) for (topic, number), offset in places)

    def rejections(self, found: dict[int, Rejection]) -> Iterator[tuple[str, Rejection]]:
        for row, rejection in sorted(found.items()):
            yield f"{self.partitions[row]} offset {self.offsets[row]}", rejection


@dataclass(frozen=True)
class FilePiece:
    file: str
    unit: str
    chunk: Chunk

    def __len__(self) -> int:
        """Rows that the file's reader refused come last."""
        return len(self.chunk.lines) + len(self._refused)

    @property
    def size(self) -> int:
        if isinstance(self.chunk, JsonChunk):
            return sum(map(len, self.chunk.messages))
        texts = (c for column in self.chunk.columns.values() for c in column[:9] if type(c) is str)
        row = 8 * len(self.chunk.columns) + sum(map(len, texts)) // 9
        return row * len(self.chunk.lines)

    def objects(self) -> list[dict[str, Any]]:
        return list(filter(None, self._rows()))

    def _rows(self) -> list[dict[str, Any]]:
        chunk = self.chunk
        return parse_each(chunk.messages) if isinstance(chunk, JsonChunk) else chunk.objects()

    def times(self, field: str | None) -> Indices:
        """Without a field, time stands still. A record that lacks it has its neighbour's."""
        chunk = self.chunk
        if field is None:
            return np.zeros(len(self), np.int64)
        if isinstance(chunk, TableChunk):
            field = match_names([field], list(chunk.columns)).get(field, field)
        times = [parse_record_time(value, field) for value in field_values(self._rows(), field)]
        if (known := next((time for time in times if time is not None), None)) is None:
            raise InputError(
                f"--time: no record from {self.unit} {self.first_line} on has the field {field!r}"
            )
        times += [None] * len(self._refused)
        return np.array([known := known if time is None else time for time in times], np.int64)

    @property
    def first_line(self) -> int:
        return min([*self.chunk.lines[:1].tolist(), *self._refused], default=0)

    def decode(self, decoder: Decoder, by_topic: Mapping[str, LabelShape]) -> Decoded:
        if isinstance(self.chunk, JsonChunk):
            return decoder.decode(self.chunk.messages)
        return decoder.decode_table(self.chunk)

    def sources(self, rows: Indices) -> Iterable[object]:
        return map(FileSource, repeat(self.file), self.chunk.lines[rows].tolist())

    def rejections(self, found: dict[int, Rejection]) -> Iterator[tuple[str, Rejection]]:
        by_line = {int(self.chunk.lines[row]): why for row, why in found.items()}
        for line, rejection in sorted({**by_line, **self._refused}.items()):
            yield f"{self.unit} {line}", rejection

    def between(self, start: int, end: int) -> "FilePiece":
        chunk, rows = self.chunk, slice(max(start, 0), end)
        if isinstance(chunk, JsonChunk):
            return FilePiece(
                self.file, self.unit, JsonChunk(chunk.lines[rows], chunk.messages[rows])
            )
        kept = sorted([*chunk.lines.tolist(), *chunk.rejected])[rows]
        refused = {line: chunk.rejected[line] for line in kept if line in chunk.rejected}
        first = int(chunk.lines.searchsorted(kept[0])) if kept else 0
        rows = slice(first, first + len(kept) - len(refused))
        columns = {name: column[rows] for name, column in chunk.columns.items()}
        return FilePiece(self.file, self.unit, TableChunk(chunk.lines[rows], columns, refused))

    @property
    def _refused(self) -> dict[int, Rejection]:
        return dict(self.chunk.rejected) if isinstance(self.chunk, TableChunk) else {}


Piece = TopicPiece | FilePiece
