"""Readers and group members, through confluent-kafka."""

import time
from collections import defaultdict
from collections.abc import Sequence
from itertools import compress
from operator import itemgetter
from typing import Any

import numpy as np
from confluent_kafka import KafkaError, Message, TopicPartition

from stream_nb.records.messages import (
    NO_MESSAGES,
    MessageHeaders,
    Messages,
    concatenate_messages,
    header_bytes,
)

from ..adapter_base import Membership
from ..port import (
    CALL_TIMEOUT_S,
    MAX_POLL_BYTES,
    Assignment,
    Data,
    KafkaRefusalError,
    KafkaTroubleError,
    Offsets,
    Partition,
    Position,
    Positions,
)
from ..time_limit import close_quietly
from .epochs import as_position
from .options import failure, translated

_CHUNK = 100  # messages taken from the client at a time, between looks at their size
_RESET_PAUSE_S = 0.0005
_LARGE_KEY_BYTES = 2000  # on average; a full queue of such keys takes 80 MB
# The client reports these while it carries on by itself.
_TRANSIENT = {
    KafkaError._TRANSPORT,
    KafkaError._MAX_POLL_EXCEEDED,
    KafkaError.UNKNOWN_TOPIC_OR_PART,
}


class ConfluentReader:
    """The port's `Reader`, on a confluent-kafka consumer."""

    # The client looks up its group's coordinator even when it will never join.
    _harmless = _TRANSIENT | {KafkaError.GROUP_AUTHORIZATION_FAILED}

    def __init__(self, consumer: Any) -> None:
        self._consumer = consumer
        self._start_offsets: Offsets = {}
        self._last_read: Positions = {}  # the client forgets a partition that is out of focus
        self._reading: list[Partition] = []
        self._suspended = False

    def seek(self, offsets: Offsets) -> None:
        """Read exactly these partitions, from these offsets."""
        self._start_offsets = dict(offsets)
        self._last_read = {}
        self._assign(list(offsets))

    def focus(self, partitions: Sequence[Partition]) -> None:
        """Read only these partitions, and remember where the others stand, to resume them later."""
        # Not pause(): explicit offsets leave no doubt about where a partition resumes.
        if set(partitions) != set(self._reading):
            self._start_offsets |= {
                partition: self.position(partition) for partition in self._reading
            }
            for partition in self._reading:
                self._note_last_read(partition)
            self._assign(list(partitions))

    def _assign(self, partitions: list[Partition]) -> None:
        """Have the client fetch exactly these partitions, each from its remembered offset."""
        self._reading = partitions
        self._suspended = False
        with translated("seeking"):
            self._consumer.assign([TopicPartition(*p, self._start_offsets[p]) for p in partitions])
            self._await_reset(partitions)

    def _await_reset(self, partitions: list[Partition]) -> None:
        """Wait until the client has forgotten its former positions, which its own thread does.

        Until then it would report them, and a position past the sought one would skip records.
        """
        deadline = time.monotonic() + CALL_TIMEOUT_S
        asked = [TopicPartition(*partition) for partition in partitions]
        while asked and any(found.offset >= 0 for found in self._consumer.position(asked)):
            if time.monotonic() > deadline:
                raise KafkaTroubleError(f"the client did not seek within {CALL_TIMEOUT_S} s")
            time.sleep(_RESET_PAUSE_S)

    def poll(self, timeout: float, max_records: int) -> Messages:
        """Wait up to `timeout` seconds for a record, and return what is at hand, as columns.

        Messages are taken in chunks, so that a poll of large ones can stop at `MAX_POLL_BYTES`.
        """
        if self._suspended:
            self._assign(self._reading)
        messages: list[Any] = []
        keys: list[Data] = []
        values: list[Data] = []
        headers: list[MessageHeaders | None] = []
        key_bytes = value_bytes = 0  # headers count with the keys
        with translated("reading"):
            while len(messages) < max_records and key_bytes + value_bytes < MAX_POLL_BYTES:
                wanted = min(max_records - len(messages), _CHUNK)
                chunk = self._next_chunk(wanted, timeout=0 if messages else timeout)
                if not chunk:
                    break
                chunk_keys, chunk_values = _keys_and_values(chunk)
                chunk_headers = _headers(chunk)
                messages += chunk
                keys += chunk_keys
                values += chunk_values
                headers += chunk_headers
                key_bytes += sum(map(header_bytes, filter(None, chunk_headers)))
                key_bytes += sum(map(len, filter(None, chunk_keys)))
                value_bytes += sum(map(len, filter(None, chunk_values)))
        if any(map(Message.error, messages)):
            is_record = list(map(self._is_record, messages))
            messages = list(compress(messages, is_record))
            headers = list(compress(headers, is_record))
            keys, values = _keys_and_values(messages)
        if not messages:
            return NO_MESSAGES
        if key_bytes > max(MAX_POLL_BYTES // 2, _LARGE_KEY_BYTES * len(messages)):
            self._suspend_fetching()
        return self._as_columns(messages, keys, values, headers)

    def _next_chunk(self, wanted: int, timeout: float) -> list[Any]:
        """Take up to `wanted` fetched messages. If there are none, wait for a single one.

        The client's `consume` gets no time-out, since it would wait for all that it was asked for.
        """
        chunk: list[Any] = self._consumer.consume(wanted, 0)
        if chunk or not timeout:
            return chunk
        first = self._consumer.poll(timeout)
        return [] if first is None else [first]

    def _suspend_fetching(self) -> None:
        """Fetch nothing until the next poll, so that large keys or headers cannot fill the memory.

        The client's limit on its queue counts only values.
        """
        reading = self._reading
        self.focus([])
        self._reading = reading
        self._suspended = True

    def position(self, partition: Partition) -> int:
        """Return the next offset to read, which is the sought one until the client has read any."""
        with translated("reading"):
            (found,) = self._consumer.position([TopicPartition(*partition)])
        return int(found.offset) if found.offset >= 0 else self._start_offsets[partition]

    def last_read(self, partition: Partition) -> Position | None:
        """Return how far it has read since `seek`, or None if it has seen no leader epoch."""
        if partition in self._reading:
            self._note_last_read(partition)
        return self._last_read.get(partition)

    def _note_last_read(self, partition: Partition) -> None:
        """Remember the partition's offset and leader epoch, which the client forgets in `focus`."""
        with translated("reading"):
            (found,) = self._consumer.position([TopicPartition(*partition)])
        if found.offset >= 0 and found.leader_epoch is not None:
            self._last_read[partition] = as_position(found)

    def close(self) -> None:
        close_quietly(self._consumer.close)

    def _is_record(self, message: Any) -> bool:
        """Tell a record from a harmless error that came in its place, and raise any other error."""
        error = message.error()
        if error is not None and error.code() not in self._harmless:
            raise failure(error, f"reading {message.topic() or 'its topics'}")
        return error is None

    def _as_columns(
        self,
        messages: list[Any],
        keys: list[Data],
        values: list[Data],
        headers: list[MessageHeaders | None],
    ) -> Messages:
        """Group the polled messages by partition, and convert them to `Messages`."""
        if len(self._reading) == 1:
            return _columns(self._reading[0], messages, keys, values, headers)
        rows_by_place = defaultdict(list)
        places = zip(map(Message.topic, messages), map(Message.partition, messages), strict=True)
        for row, place in enumerate(places):
            rows_by_place[place].append(row)
        columns: list[list[Any]] = [messages, keys, values, headers]
        parts = []
        for place, rows in rows_by_place.items():
            picked = (list(map(column.__getitem__, rows)) for column in columns)
            parts.append(_columns(Partition._make(place), *picked))
        return concatenate_messages(parts)


def _headers(messages: list[Any]) -> list[MessageHeaders | None]:
    """Return each message's headers, or None for one with a header name that is not UTF-8.

    The client raises on such a name, and cannot give that message's other headers. Never ask it
    twice: the client keeps the half-built list, and would return it.
    """
    found: list[MessageHeaders | None] = []
    remaining: Any = map(Message.headers, messages)
    while len(found) < len(messages):
        try:
            found += remaining
        except (SystemError, UnicodeDecodeError):
            found.append(None)
    return found


def _keys_and_values(messages: list[Any]) -> tuple[list[Data], list[Data]]:
    return list(map(Message.key, messages)), list(map(Message.value, messages))


def _columns(
    partition: Partition,
    messages: list[Any],
    keys: list[Data],
    values: list[Data],
    headers: list[MessageHeaders | None],
) -> Messages:
    """Build one partition's `Messages`. Offsets without gaps are computed, which is quicker."""
    first = messages[0].offset()
    last = messages[-1].offset()
    gapless = last - first + 1 == len(messages)
    offsets: Any = np.arange(first, last + 1) if gapless else list(map(Message.offset, messages))
    stamps = np.fromiter(map(itemgetter(1), map(Message.timestamp, messages)), np.int64)
    return Messages.of(partition, offsets, stamps, keys, values, headers=headers)


class ConfluentMember(ConfluentReader, Membership):
    """The port's `Member`: a confluent-kafka reader that a consumer group gives its partitions."""

    _harmless = _TRANSIENT

    def __init__(self, consumer: Any, group: str, topics: Sequence[str]) -> None:
        ConfluentReader.__init__(self, consumer)
        Membership.__init__(self)
        self._group = group
        consumer.subscribe(list(topics), on_assign=self._on_assign, on_revoke=self._revoked)

    def poll(self, timeout: float, max_records: int) -> Messages:
        """Poll, but deliver nothing during a rebalance. Name the group in any refusal."""
        try:
            return self._deliverable(super().poll(timeout, max_records))
        except KafkaRefusalError as refusal:
            raise KafkaRefusalError(f"in group {self._group!r}: {refusal}") from None

    def _suspend_fetching(self) -> None:
        """Suspend fetching, unless an assignment is pending: that must wait for `seek`."""
        if not (self.rebalancing or self._assignment):
            super()._suspend_fetching()

    def _on_assign(self, consumer: Any, partitions: list[Any]) -> None:
        """Note a new assignment, and fetch nothing until `seek` has chosen its offsets.

        The client calls this from within a poll.
        """
        owned = sorted(Partition(p.topic, p.partition) for p in partitions)
        self._assigned(Assignment(owned, consumer.consumer_group_metadata()))
        consumer.assign([])
