"""Undecoded records as columns, each with its key, its time and its place in a topic or a file."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from stream_nb.records.batch import Codes, Indices, recode
from stream_nb.records.blobs import Blobs, total_bytes
from stream_nb.records.columns import Coded, Column, Rejection


class Partition(NamedTuple):
    """One partition of a Kafka topic. A file or a request counts as one too."""

    topic: str
    number: int

    def __str__(self) -> str:
        return f"{self.topic}[{self.number}]"


Offsets = dict[Partition, int]
MessageHeaders = Sequence[tuple[str, bytes | None]]
_HEADER_FRAMING = 10  # at most, for the two varints that give a header's sizes
WHOLE_FILE = -1  # as a partition's number: its `topic` is a file's name, and its offsets are lines
REQUEST = -2  # likewise: the records came in a request, and have no place to name


def header_bytes(headers: MessageHeaders | None) -> int:
    """Return an upper bound on the bytes that these headers take in a Kafka message."""
    return sum(
        len(name.encode()) + len(data or b"") + _HEADER_FRAMING for name, data in headers or ()
    )


class Message(NamedTuple):
    """One message, as a dead letter quotes it."""

    topic: str
    partition: int
    offset: int
    key: bytes | None
    value: bytes | None
    headers: MessageHeaders = ()


class DeadLetter(NamedTuple):
    """A message that could not be used, with the reason."""

    message: Message
    rejection: Rejection


@dataclass(frozen=True)
class Messages:
    """Undecoded messages from any partitions, held as columns to spare an object for each."""

    partitions: Sequence[Partition]
    partition_codes: Codes  # for each message, an index into `partitions`
    offsets: Indices
    times: Indices  # milliseconds since 1970
    keys: Sequence[bytes | None]
    values: Sequence[bytes | None]
    # The rows of a CSV or Parquet file, by column. They stand in for the values, which are None.
    table: Mapping[str, Column] | None = None
    headers: Sequence[MessageHeaders | None] | None = None  # None if no message has any

    @classmethod
    def of(
        cls,
        partition: Partition,
        offsets: ArrayLike,
        times: ArrayLike,
        keys: Sequence[bytes | None],
        values: Sequence[bytes | None],
        table: Mapping[str, Column] | None = None,
        headers: Sequence[MessageHeaders | None] | None = None,
    ) -> "Messages":
        """Build the messages of a single partition from their columns."""
        codes = np.zeros(len(values), np.int32)
        offsets = np.asarray(offsets, np.int64)
        times = np.asarray(times, np.int64)
        if not isinstance(headers, Blobs) and not any(headers or ()):
            headers = None
        return cls([partition], codes, offsets, times, keys, values, table, headers)

    def __len__(self) -> int:
        return len(self.offsets)

    def __getitem__(self, index: int) -> Message:
        """Gather one message from the columns."""
        topic, number = self.partitions[self.partition_codes.item(index)]
        offset = self.offsets.item(index)
        headers = self.headers[index] if self.headers else None
        return Message(topic, number, offset, self.keys[index], self.values[index], headers or ())

    def __iter__(self) -> Iterator[Message]:
        return map(self.__getitem__, range(len(self)))

    @property
    def ends(self) -> Offsets:
        """The offset after each partition's last message here, which is where reading goes on."""
        ends = np.zeros(len(self.partitions), np.int64)
        np.maximum.at(ends, self.partition_codes, self.offsets + 1)
        return {p: end for p, end in zip(self.partitions, ends.tolist(), strict=True) if end}

    @property
    def size(self) -> int:
        """The bytes of the values and the headers."""
        if isinstance(self.headers, Blobs):
            return total_bytes(self.values) + total_bytes(self.headers)
        return total_bytes(self.values) + sum(map(header_bytes, filter(None, self.headers or ())))

    def may_have_header(self, name: str) -> bool:
        """Tell cheaply whether any message may have this header. Only a no is certain.

        Packed headers are searched as bytes and not unpacked, so a value can match too.
        """
        if isinstance(self.headers, Blobs):
            return name.encode() in self.headers.data
        return any(own == name for each in filter(None, self.headers or ()) for own, _ in each)

    def take(self, rows: slice | Indices) -> "Messages":
        """Return only these messages. An array of rows must hold no row twice.

        Consecutive rows are taken as a slice, which copies no array.
        """
        if isinstance(rows, np.ndarray) and len(rows) and (np.diff(rows) == 1).all():
            rows = slice(int(rows[0]), int(rows[-1]) + 1)

        def pick(column: Any) -> Any:
            """Take the rows from one column, which may be coded, an array, `Blobs` or a list."""
            if isinstance(column, Coded):
                return column.take(rows)
            if isinstance(rows, slice) or isinstance(column, np.ndarray | Blobs):
                return column[rows]
            return list(map(column.__getitem__, rows.tolist()))

        table = self.table
        if table:
            table = {name: pick(column) for name, column in table.items()}
        return Messages(
            self.partitions,
            pick(self.partition_codes),
            pick(self.offsets),
            pick(self.times),
            pick(self.keys),
            pick(self.values),
            table,
            pick(self.headers) if self.headers else self.headers,
        )

    def rows_by_partition(self) -> Iterator[tuple[Partition, Indices]]:
        """Yield each partition that has messages, with their indices in order."""
        order = np.argsort(self.partition_codes, kind="stable")
        bounds = self.partition_codes[order].searchsorted(np.arange(len(self.partitions) + 1))
        for partition, (start, end) in zip(self.partitions, pairwise(bounds), strict=True):
            if start < end:
                yield partition, order[start:end]

    def by_partition(self) -> Iterator[tuple[Partition, "Messages"]]:
        """Yield each partition that has messages, with those messages in order."""
        return ((partition, self.take(rows)) for partition, rows in self.rows_by_partition())


NO_MESSAGES = Messages(
    [], np.empty(0, np.int32), np.empty(0, np.int64), np.empty(0, np.int64), [], []
)


def concatenate_messages(parts: Sequence[Messages]) -> Messages:
    """Join groups of messages end to end. None of them may hold a file's table."""
    if len(parts) < 2:
        return parts[0] if parts else NO_MESSAGES
    headers = [part.headers for part in parts]
    codes: dict[Partition, int] = {}
    recoded = [
        recode(part.partition_codes, [codes.setdefault(p, len(codes)) for p in part.partitions])
        for part in parts
    ]
    return Messages(
        list(codes),
        np.concatenate(recoded),
        np.concatenate([part.offsets for part in parts]),
        np.concatenate([part.times for part in parts]),
        _join_column(parts, [part.keys for part in parts]),
        _join_column(parts, [part.values for part in parts]),
        headers=_join_column(parts, headers) if any(headers) else None,
    )


def _join_column(parts: Sequence[Messages], columns: Sequence[Any]) -> Sequence[Any]:
    """Join the parts' keys, values or headers. A part without that column gives nulls.

    The result stays in one buffer if all are the same kind of `Blobs`, and is otherwise a list.
    """
    pairs = list(zip(parts, columns, strict=True))
    kind, *others = {type(column) for column in columns if column} or {list}
    if issubclass(kind, Blobs) and not others:
        return kind.concatenate([column or kind.nulls(len(part)) for part, column in pairs])
    return list(chain.from_iterable(column or [None] * len(part) for part, column in pairs))
