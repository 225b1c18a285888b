"""Readers and group members, through kafka-python."""

from collections.abc import Sequence
from typing import Any

from kafka import ConsumerRebalanceListener, TopicPartition

from stream_nb.records.messages import NO_MESSAGES, Messages, concatenate_messages

from ..adapter_base import Membership
from ..port import CALL_TIMEOUT_S, Assignment, KafkaTroubleError, Offsets, Partition, Position
from .internals import close_consumer, fetch_position, insist_on_rejoining
from .options import translated

_JOIN_POLL_S = 0.5


class PythonReader:
    def __init__(self, consumer: Any) -> None:
        self._consumer = consumer

    def seek(self, offsets: Offsets) -> None:
        with translated("seeking"):
            self._assign([TopicPartition(*partition) for partition in offsets])
            for partition, offset in offsets.items():
                self._consumer.seek(TopicPartition(*partition), offset)
        self.focus(list(offsets))

    def focus(self, partitions: Sequence[Partition]) -> None:
        wanted = {TopicPartition(*partition) for partition in partitions}
        self._consumer.pause(*self._consumer.assignment() - wanted)
        self._consumer.resume(*wanted)

    def poll(self, timeout: float, max_records: int) -> Messages:
        with translated("reading"):
            polled = self._consumer.poll(timeout * 1000, max_records)
        return concatenate_messages([part for parts in polled.values() for part in parts])

    def position(self, partition: Partition) -> int:
        with translated("reading"):
            offset = self._consumer.position(TopicPartition(*partition), CALL_TIMEOUT_S * 1000)
        if offset is None:
            raise KafkaTroubleError(f"Kafka did not confirm the position in {partition}")
        return int(offset)

    def last_read(self, partition: Partition) -> Position | None:
        found = fetch_position(self._consumer, TopicPartition(*partition))
        if found is None or found.leader_epoch < 0:
            return None
        return Position(found.offset, found.leader_epoch)

    def close(self) -> None:
        close_consumer(self._consumer)

    def _assign(self, partitions: list[Any]) -> None:
        self._consumer.assign(partitions)


class PythonMember(PythonReader, Membership, ConsumerRebalanceListener):  # type: ignore[misc]
    """The `on_` methods run on the client's I/O thread, so they only take notes and never block."""

    def __init__(self, consumer: Any, topics: Sequence[str]) -> None:
        PythonReader.__init__(self, consumer)
        Membership.__init__(self)
        consumer.subscribe(list(topics), listener=self)

    def poll(self, timeout: float, max_records: int) -> Messages:
        if not self.rebalancing:
            messages = super().poll(timeout, max_records)
            if not self.rebalancing:
                return self._deliverable(messages)
        # The client throws away a join that finishes between two polls, and starts another.
        super().poll(_JOIN_POLL_S, max_records)
        return self._deliverable(NO_MESSAGES)

    def on_partitions_revoked(self, revoked: Any) -> None:
        self._revoked()
        insist_on_rejoining(self._consumer)

    def on_partitions_assigned(self, assigned: Any) -> None:
        # The client would go on from its old position, or fail for want of one.
        self._consumer.pause(*assigned)
        for partition in assigned:
            self._consumer.seek(partition, 0)
        # Taken now: once evicted, the member reports generation -1, which escapes fencing.
        generation = self._consumer.group_metadata()
        self._assigned(Assignment(sorted(Partition(*p) for p in assigned), generation))

    def _assign(self, partitions: list[Any]) -> None:
        """The group has done that."""
