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
    """The port's `Reader`, on a kafka-python consumer."""

    def __init__(self, consumer: Any) -> None:
        self._consumer = consumer

    def seek(self, offsets: Offsets) -> None:
        """Read exactly these partitions, from these offsets."""
        with translated("seeking"):
            self._assign([TopicPartition(*partition) for partition in offsets])
            for partition, offset in offsets.items():
                self._consumer.seek(TopicPartition(*partition), offset)
        self.focus(list(offsets))

    def focus(self, partitions: Sequence[Partition]) -> None:
        """Pause all partitions but these. The paused ones keep their positions."""
        wanted = {TopicPartition(*partition) for partition in partitions}
        self._consumer.pause(*self._consumer.assignment() - wanted)
        self._consumer.resume(*wanted)

    def poll(self, timeout: float, max_records: int) -> Messages:
        """Wait up to `timeout` seconds for a record, and return what is at hand.

        The patched client gives lists of `Messages`, not of records: see `whole_batches`.
        """
        with translated("reading"):
            polled = self._consumer.poll(timeout * 1000, max_records)
        return concatenate_messages([part for parts in polled.values() for part in parts])

    def position(self, partition: Partition) -> int:
        """Return the next offset to read, or raise if Kafka does not confirm it in time."""
        with translated("reading"):
            offset = self._consumer.position(TopicPartition(*partition), CALL_TIMEOUT_S * 1000)
        if offset is None:
            raise KafkaTroubleError(f"Kafka did not confirm the position in {partition}")
        return int(offset)

    def last_read(self, partition: Partition) -> Position | None:
        """Return how far it has read since `seek`, or None if it has seen no leader epoch."""
        found = fetch_position(self._consumer, TopicPartition(*partition))
        if found is None or found.leader_epoch < 0:
            return None
        return Position(found.offset, found.leader_epoch)

    def close(self) -> None:
        close_consumer(self._consumer)

    def _assign(self, partitions: list[Any]) -> None:
        self._consumer.assign(partitions)


class PythonMember(PythonReader, Membership, ConsumerRebalanceListener):  # type: ignore[misc]
    """The port's `Member`: a kafka-python reader that a consumer group gives its partitions.

    The `on_` methods run on the client's I/O thread, so they only take notes and never block.
    """

    def __init__(self, consumer: Any, topics: Sequence[str]) -> None:
        PythonReader.__init__(self, consumer)
        Membership.__init__(self)
        consumer.subscribe(list(topics), listener=self)

    def poll(self, timeout: float, max_records: int) -> Messages:
        """Poll for messages. During a rebalance, wait for the join instead, and deliver none."""
        if not self.rebalancing:
            messages = super().poll(timeout, max_records)
            if not self.rebalancing:
                return self._deliverable(messages)
        # The client throws away a join that finishes between two polls, and starts another.
        super().poll(_JOIN_POLL_S, max_records)
        return self._deliverable(NO_MESSAGES)

    def on_partitions_revoked(self, revoked: Any) -> None:
        """Note that a rebalance has begun, and make sure that the client sees it through."""
        self._revoked()
        insist_on_rejoining(self._consumer)

    def on_partitions_assigned(self, assigned: Any) -> None:
        """Note the new assignment with its generation, and pause its partitions until `seek`."""
        # The client would go on from its old position, or fail for want of one.
        self._consumer.pause(*assigned)
        for partition in assigned:
            self._consumer.seek(partition, 0)
        # Taken now: once evicted, the member reports generation -1, which escapes fencing.
        generation = self._consumer.group_metadata()
        self._assigned(Assignment(sorted(Partition(*p) for p in assigned), generation))

    def _assign(self, partitions: list[Any]) -> None:
        """Do nothing: the consumer group assigns the partitions."""
