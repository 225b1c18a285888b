"""Readers and group members, through confluent-kafka."""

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
    MAX_POLL_BYTES,
    Assignment,
    Data,
    KafkaRefusalError,
    Offsets,
    Partition,
    Position,
    Positions,
)
from ..time_limit import close_quietly
from .epochs import as_position
from .options import failure, translated

_SIP = 100  # messages taken from the client at a time, between looks at their size
_LARGE_KEY_BYTES = 2000  # on average; a full queue of such keys takes 80 MB
# The client reports these while it carries on by itself.
_PASSING = {KafkaError._TRANSPORT, KafkaError._MAX_POLL_EXCEEDED, KafkaError.UNKNOWN_TOPIC_OR_PART}


class ConfluentReader:
    # The client looks up its group's coordinator even when it will never join.
    _harmless = _PASSING | {KafkaError.GROUP_AUTHORIZATION_FAILED}

    def __init__(self, consumer: Any) -> None:
        self._consumer = consumer
        self._sought: Offsets = {}
        self._last_read: Positions = {}  # the client forgets a partition that is out of focus
        self._reading: list[Partition] = []
        self._resting = False

    def seek(self, offsets: Offsets) -> None:
        self._sought = dict(offsets)
        self._last_read = {}
        self._assign(list(offsets))

    def focus(self, partitions: Sequence[Partition]) -> None:
        # Not pause(): explicit offsets leave no doubt about where a partition resumes.
        if set(partitions) != set(self._reading):
            self._sought |= {partition: self.position(partition) for partition in self._reading}
            for partition in self._reading:
                self._note_last_read(partition)
            self._assign(list(partitions))

    def _assign(self, partitions: list[Partition]) -> None:
        self._reading, self._resting = partitions, False
        with translated("seeking"):
            self._consumer.assign([TopicPartition(*p, self._sought[p]) for p in partitions])

    def poll(self, timeout: float, max_records: int) -> Messages:
        if self._resting:
            self._assign(self._reading)
        messages: list[Any] = []
        keys: list[Data] = []
        values: list[Data] = []
        headers: list[MessageHeaders | None] = []
        key_bytes = value_bytes = 0  # headers count with the keys
        with translated("reading"):
            while len(messages) < max_records and key_bytes + value_bytes < MAX_POLL_BYTES:
                # consume() would wait for all that it was asked for.
                sip = self._consumer.consume(min(max_records - len(messages), _SIP), 0)
                if not (sip or messages) and timeout:
                    sip = [] if (first := self._consumer.poll(timeout)) is None else [first]
                if not sip:
                    break
                messages += sip
                keys += map(Message.key, sip)
                values += map(Message.value, sip)
                headers += (found := _headers(sip))
                key_bytes += sum(map(header_bytes, filter(None, found)))
                key_bytes += sum(map(len, filter(None, keys[-len(sip) :])))
                value_bytes += sum(map(len, filter(None, values[-len(sip) :])))
        if any(map(Message.error, messages)):
            records = list(map(self._is_record, messages))
            messages, headers = list(compress(messages, records)), list(compress(headers, records))
            keys, values = _contents(messages)
        if not messages:
            return NO_MESSAGES
        if key_bytes > max(MAX_POLL_BYTES // 2, _LARGE_KEY_BYTES * len(messages)):
            self._rest()
        return self._as_columns(messages, keys, values, headers)

    def _rest(self) -> None:
        """Fetch nothing until the next poll: the client's limit on its queue counts only values."""
        reading = self._reading
        self.focus([])
        self._reading, self._resting = reading, True

    def position(self, partition: Partition) -> int:
        with translated("reading"):
            (found,) = self._consumer.position([TopicPartition(*partition)])
        return int(found.offset) if found.offset >= 0 else self._sought[partition]

    def last_read(self, partition: Partition) -> Position | None:
        if partition in self._reading:
            self._note_last_read(partition)
        return self._last_read.get(partition)

    def _note_last_read(self, partition: Partition) -> None:
        with translated("reading"):
            (found,) = self._consumer.position([TopicPartition(*partition)])
        if found.offset >= 0 and found.leader_epoch is not None:
            self._last_read[partition] = as_position(found)

    def close(self) -> None:
        close_quietly(self._consumer.close)

    def _is_record(self, message: Any) -> bool:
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
        if len(self._reading) == 1:
            return _columns(self._reading[0], messages, keys, values, headers)
        shares = defaultdict(list)
        places = zip(map(Message.topic, messages), map(Message.partition, messages), strict=True)
        for row, place in enumerate(places):
            shares[place].append(row)
        columns: list[list[Any]] = [messages, keys, values, headers]
        return concatenate_messages(
            [
                _columns(Partition._make(place), *(list(map(c.__getitem__, rows)) for c in columns))
                for place, rows in shares.items()
            ]
        )


def _headers(messages: list[Any]) -> list[MessageHeaders | None]:
    """None for a message with a header name that is not UTF-8: the client cannot give the others.

    Never ask such a message twice. The client keeps the half-built list, and would return it.
    """
    found: list[MessageHeaders | None] = []
    remaining: Any = map(Message.headers, messages)
    while len(found) < len(messages):
        try:
            found += remaining
        except (SystemError, UnicodeDecodeError):
            found.append(None)
    return found


def _contents(messages: list[Any]) -> tuple[list[Data], list[Data]]:
    return list(map(Message.key, messages)), list(map(Message.value, messages))


def _columns(
    partition: Partition,
    messages: list[Any],
    keys: list[Data],
    values: list[Data],
    headers: list[MessageHeaders | None],
) -> Messages:
    first, last = messages[0].offset(), messages[-1].offset()
    gapless = last - first + 1 == len(messages)
    offsets: Any = np.arange(first, last + 1) if gapless else list(map(Message.offset, messages))
    stamps = np.fromiter(map(itemgetter(1), map(Message.timestamp, messages)), np.int64)
    return Messages.of(partition, offsets, stamps, keys, values, headers=headers)


class ConfluentMember(ConfluentReader, Membership):
    _harmless = _PASSING

    def __init__(self, consumer: Any, group: str, topics: Sequence[str]) -> None:
        ConfluentReader.__init__(self, consumer)
        Membership.__init__(self)
        self._group = group
        consumer.subscribe(list(topics), on_assign=self._on_assign, on_revoke=self._revoked)

    def poll(self, timeout: float, max_records: int) -> Messages:
        try:
            return self._deliverable(super().poll(timeout, max_records))
        except KafkaRefusalError as refusal:
            raise KafkaRefusalError(f"in group {self._group!r}: {refusal}") from None

    def _rest(self) -> None:
        if not (self.rebalancing or self._assignment):  # else it must not resume before `seek`
            super()._rest()

    def _on_assign(self, consumer: Any, partitions: list[Any]) -> None:
        """Fetches nothing until `seek`. The client calls this from within a poll."""
        owned = sorted(Partition(p.topic, p.partition) for p in partitions)
        self._assigned(Assignment(owned, consumer.consumer_group_metadata()))
        consumer.assign([])
