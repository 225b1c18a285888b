"""Turns a file's rows into messages, and writes them in order at a given pace."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any, NamedTuple

import msgspec

from stream_nb.errors import InputError, quote
from stream_nb.formats.json_values import parse_each
from stream_nb.offline.autoconfig.dates import file_time_format, format_note
from stream_nb.offline.files.chunks import Chunk, JsonChunk, TableChunk
from stream_nb.offline.files.reader import RecordFile
from stream_nb.records.fields import field_values, match_names, outer_names
from stream_nb.records.values import as_text

from ..kafka.port import Writer
from .timestamps import Timestamps

_FAULTS_SHOWN = 10
# Few enough to be confirmed well inside the writer's time limit on a slow link.
_ROWS_PER_FLUSH = 2000
_SECONDS_PER_FLUSH = 0.1


class FileRows(NamedTuple):
    """Consecutive rows of a file as Kafka messages, with each one's line for error messages."""

    lines: Sequence[int]
    keys: Sequence[bytes | None]
    values: Sequence[bytes]
    times: Sequence[int] | None = None


class Outbox:
    """Turns a file's rows into JSON messages, and counts those that it must leave out.

    Columns take the spelling of the `wanted` names that they match, so that the service finds them.
    `key` and `time_field` name the fields that give a message its key and its timestamp.
    """

    def __init__(
        self,
        records: RecordFile,
        wanted: Sequence[str],
        key: str | None,
        time_field: str | None,
        tell: Callable[[str], None],
    ) -> None:
        self.left_out = 0
        self.keyless = 0
        self._records = records
        self._tell = tell
        self._key = key
        self._time = time_field
        self._held: list[Chunk] = []
        self._notes_told = 0
        self._tell_notes()
        names = records.names or []
        respelled = {old: new for new, old in match_names(wanted, names).items() if old != new}
        for old, new in respelled.items():
            tell(f"column {old!r} is sent as {new!r}, as the config spells it")
        self._names = [respelled.get(name, name) for name in names]
        if key and names:
            self._key = _column("--key", key, self._names)
        if time_field and names:
            self._time = _column("--time", time_field, self._names)

    def find_time_format(self) -> str | None:
        """Return the format of the rows' times. The chunks that it reads are held, to be sent."""

        def columns(field: str) -> Iterator[list[Any]]:
            for chunk in self._records.chunks:
                self._held.append(chunk)
                yield field_values(self._objects(chunk), field)

        found = self._time and file_time_format(self._time, columns(self._time))
        if found:
            self._tell(format_note(found))
        return found

    def messages(self, timestamps: Timestamps | None) -> Iterator[FileRows]:
        """Yield each chunk of the file as messages. JSON lines are sent just as they stand."""
        for chunk in chain(self._held, self._records.chunks):
            self._tell_notes()
            if isinstance(chunk, JsonChunk):
                values = chunk.messages
                rows = self._objects(chunk) if self._key or self._time else []
            else:
                for line, rejection in chunk.rejected.items():
                    self._leave_out(line, rejection.error)
                rows = self._objects(chunk)
                values = list(map(msgspec.json.encode, rows))
            keys: list[bytes | None] = [None] * len(values)
            if self._key:
                keys = list(map(_as_key, field_values(rows, self._key)))
            messages = FileRows(chunk.lines.tolist(), keys, values)
            if timestamps and self._time:
                messages = self._timed(messages, field_values(rows, self._time), timestamps)
            if self._key:
                self.keyless += messages.keys.count(None)
            yield messages

    def _tell_notes(self) -> None:
        """Show the user the reader's new notes, which can grow with each chunk."""
        for note in self._records.notes[self._notes_told :]:
            self._tell(note)
            self._notes_told += 1

    def _timed(
        self, messages: FileRows, cells: Sequence[object], timestamps: Timestamps
    ) -> FileRows:
        """Give messages the timestamps in `cells`, and leave out those whose time is unusable."""
        times = {}
        for row, cell in enumerate(cells):
            try:
                times[row] = timestamps.of(cell)
            except InputError as error:
                self._leave_out(messages.lines[row], str(error))
        return FileRows(
            [messages.lines[row] for row in times],
            [messages.keys[row] for row in times],
            [messages.values[row] for row in times],
            list(times.values()),
        )

    def _leave_out(self, line: int, why: str) -> None:
        """Count a row that is not sent, and tell the user why for the first few."""
        self.left_out += 1
        if self.left_out <= _FAULTS_SHOWN:
            self._tell(f"{self._records.unit} {line} was not sent: {why}")

    def _objects(self, chunk: Chunk) -> list[dict[str, Any]]:
        """Return a chunk's rows as JSON objects. A table's have the respelled names."""
        if isinstance(chunk, JsonChunk):
            return parse_each(chunk.messages)
        columns = dict(zip(self._names, chunk.columns.values(), strict=True))
        return TableChunk(chunk.lines, columns).objects()


class Sender:
    """Writes messages to a topic in order, at up to `rate` a second.

    A row counts as sent once the broker has confirmed it.
    """

    def __init__(self, writer: Writer, topic: str, rate: float | None, unit: str) -> None:
        self.sent = 0
        self._writer = writer
        self._topic = topic
        self._rate = rate
        self._unit = unit
        self._due = time.monotonic()
        self._last_line = 0
        self._unconfirmed: Sequence[int] = ()

    def send(self, messages: FileRows) -> None:
        """Write the messages in small batches, and wait for the broker to confirm each batch.

        After a failure, only one batch is then in doubt.
        """
        step = _ROWS_PER_FLUSH
        if self._rate:
            step = max(1, int(min(step, self._rate * _SECONDS_PER_FLUSH)))
        for start in range(0, len(messages.lines), step):
            part = slice(start, start + step)
            lines = messages.lines[part]
            self._pace(len(lines))
            self._unconfirmed = lines
            keys = messages.keys[part]
            values = messages.values[part]
            if messages.times is None:
                self._writer.send_many(self._topic, keys, values)
            else:
                for key, value, at in zip(keys, values, messages.times[part], strict=True):
                    self._writer.send(self._topic, key, value, timestamp=at)
            self._writer.flush()
            self.sent += len(lines)
            self._last_line = lines[-1]
            self._unconfirmed = ()

    def progress(self) -> str:
        """Say how far sending got, for a user who has to carry on after a failure."""
        report = f"Rows already sent: {self.sent:,}"
        if self.sent:
            report += f", up to {self._unit} {self._last_line}"
        if self._unconfirmed:
            first = self._unconfirmed[0]
            last = self._unconfirmed[-1]
            report += f". Some from {self._unit} {first} to {last} may have arrived too"
        return report + "."

    def _pace(self, rows: int) -> None:
        """Sleep until the next rows are due, so that sending keeps to the rate."""
        if self._rate:
            now = time.monotonic()
            time.sleep(max(0.0, self._due - now))
            # Time lost to a stalled input or broker is not made up in a burst.
            self._due = max(self._due, now) + rows / self._rate


def _column(option: str, field: str, names: Sequence[str]) -> str:
    """Return the column that an option names, as the file spells it, or raise InputError."""
    if column := match_names([field], names).get(field):
        return column
    if set(outer_names(field)) & set(names):  # a field of a nested column
        return field
    raise InputError(f"{option} {field!r} is not a column; the columns are {quote(list(names))}")


def _as_key(value: object) -> bytes | None:
    """Return a field's value as a message key, or None if it is missing or not a plain value."""
    with suppress(ValueError):
        if name := as_text(value):
            return name.encode()
    return None
