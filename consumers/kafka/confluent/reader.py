"""Readers and group members, through confluent-kafka."""

from collections import defaultdict
from collections.abc import Sequence
from operator import itemgetter
from typing import Any

import numpy as np
from confluent_kafka import KafkaError, Message, TopicPartition

from stream_nb.records.messages import NO_MESSAGES, Messages, concatenate_messages

from ..membership import Membership
from ..port import MAX_POLL_BYTES, Assignment, KafkaRefusalError, Offsets, Partition
from ..time_limit import close_quietly
from .options import failure, translated

_SIP = 2000  # messages taken from the client at a time, between looks at their size
# The client reports these while it carries on by itself.
_PASSING = {KafkaError._TRANSPORT, KafkaError._MAX_POLL_EXCEEDED, KafkaError.UNKNOWN_TOPIC_OR_PART}


class ConfluentReader:
    # The client looks up its group's coordinator even when it will never join.
    _harmless = _PASSING | {KafkaError.GROUP_AUTHORIZATION_FAILED}

    def __init__(self, consumer: Any) -> None:
        self._consumer = consumer
        self._sought: Offsets = {}
        self._reading: list[Partition] = []

    def seek(self, offsets: Offsets) -> None:
        self._sought = dict(offsets)
        self._assign(list(offsets))

    def focus(self, partitions: Sequence[Partition]) -> None:
        # Not pause(): explicit offsets leave no doubt about where a partition resumes.
        if set(partitions) != set(self._reading):
            self._sought |= {partition: self.position(partition) for partition in self._reading}
            self._assign(list(partitions))

    def _assign(self, partitions: list[Partition]) -> None:
        self._reading = partitions
        with translated("seeking"):
            self._consumer.assign([TopicPartition(*p, self._sought[p]) for p in partitions])

    def poll(self, timeout: float, max_records: int) -> Messages:
        with translated("reading"):
            # consume() would wait for all that it was asked for.
            messages = self._consumer.consume(min(max_records, _SIP), 0)
            if not messages and timeout and (first := self._consumer.poll(timeout)) is not None:
                messages = [first]
            values = list(map(Message.value, messages))
            size = sum(map(len, filter(None, values)))
            while messages and len(messages) < max_records and size < MAX_POLL_BYTES:
                if not (more := self._consumer.consume(min(max_records - len(messages), _SIP), 0)):
                    break
                messages += more
                values += map(Message.value, more)
                size += sum(map(len, filter(None, values[-len(more) :])))
        if any(map(Message.error, messages)):
            messages = list(filter(self._is_record, messages))
            values = list(map(Message.value, messages))
        return self._as_columns(messages, values) if messages else NO_MESSAGES

    def position(self, partition: Partition) -> int:
        with translated("reading"):
            (found,) = self._consumer.position([TopicPartition(*partition)])
        return int(found.offset) if found.offset >= 0 else self._sought[partition]

    def close(self) -> None:
        close_quietly(self._consumer.close)

    def _is_record(self, message: Any) -> bool:
        error = message.error()
        if error is not None and error.code() not in self._harmless:
            raise failure(error, f"reading {message.topic() or 'its topics'}")
        return error is None

    def _as_columns(self, messages: list[Any], values: list[bytes | None]) -> Messages:
        if len(self._reading) == 1:
            return _columns(self._reading[0], messages, values)
        shares = defaultdict(list)
        places = zip(map(Message.topic, messages), map(Message.partition, messages), strict=True)
        for place, message in zip(places, messages, strict=True):
            shares[place].append(message)
        return concatenate_messages(
            [
                _columns(Partition._make(place), share, list(map(Message.value, share)))
                for place, share in shares.items()
            ]
        )


def _columns(partition: Partition, messages: list[Any], values: list[Any]) -> Messages:
    first, last = messages[0].offset(), messages[-1].offset()
    gapless = last - first + 1 == len(messages)
    offsets: Any = np.arange(first, last + 1) if gapless else list(map(Message.offset, messages))
    stamps = np.fromiter(map(itemgetter(1), map(Message.timestamp, messages)), np.int64)
    return Messages.of(partition, offsets, stamps, list(map(Message.key, messages)), values)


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

    def _on_assign(self, consumer: Any, partitions: list[Any]) -> None:
        """Fetches nothing until `seek`. The client calls this from within a poll."""
        owned = sorted(Partition(p.topic, p.partition) for p in partitions)
        self._assigned(Assignment(owned, consumer.consumer_group_metadata()))
        consumer.assign([])
