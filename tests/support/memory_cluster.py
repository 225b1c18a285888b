"""Kafka in memory, behind the port: for tests of logic that need no broker.

It passes tests/kafka_port/test_contract.py. It is for one thread, so nothing blocks and nothing
times out. A rebalance completes at once: the other members' generation is void from then on, and
they learn so at their next poll. Topics are never compacted, expired or truncated.
"""

import json
import time
import uuid
from collections import defaultdict
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import NamedTuple

from kafka.partitioner import murmur2

from stream_nb.consumers.kafka.adapter_base import GuardedWriter
from stream_nb.consumers.kafka.port import (
    MAX_MESSAGE_BYTES,
    MAX_POLL_BYTES,
    Assignment,
    KafkaTroubleError,
    Partition,
    Position,
    refusal,
    topic_id_text,
)
from stream_nb.records.messages import NO_MESSAGES, Messages, concatenate_messages, header_bytes

_BROKER_DEFAULTS = {
    "cleanup.policy": "delete",
    "max.message.bytes": "1048588",
    "retention.bytes": "-1",
    "retention.ms": "604800000",
}
_BATCH_OVERHEAD_BYTES = 70  # about what Kafka adds to a message that is alone in its batch


class StoredMessage(NamedTuple):
    key: bytes | None
    value: bytes | None
    headers: list[tuple[str, bytes]]
    partition: int
    offset: int
    timestamp: int  # milliseconds since 1970


@dataclass(eq=False)
class _Transaction:
    logs: set = field(default_factory=set)
    aborted: bool = False

    def end(self, *, aborted):
        self.aborted = aborted
        for log in self.logs:
            del log.open_since[self]
            log.entries.append((None, self))
        self.logs.clear()


class _Log:
    """One partition. An entry's index is its offset; a transaction's marker has no message."""

    def __init__(self):
        self.entries = []
        self.open_since = {}
        self.earliest = 0

    @property
    def latest(self):
        return len(self.entries)

    @property
    def stable(self):
        return max(self.earliest, min(self.open_since.values(), default=self.latest))

    def committed_from(self, start):
        for offset in range(start, self.stable):
            message, transaction = self.entries[offset]
            if message and not (transaction and transaction.aborted):
                yield message


class _Group:
    def __init__(self):
        self.members = []  # in the order in which they joined
        self.generation = 0
        self.offsets = {}


class MemoryCluster:
    def __init__(self, clock=time):
        self._clock = clock
        self._logs = {}
        self._configs = {}
        self._topic_ids = {}
        self._groups = defaultdict(_Group)
        self._id_holders = {}

    # For tests.

    def produce(self, topic, values, keys=None, partition=0, timestamp=None, headers=()):
        """Values other than bytes and None go as JSON; `partition=None` lets the keys choose.

        `timestamp` is in milliseconds. Every message gets the same `headers`.
        """
        for key, value in zip(keys or [None] * len(values), values, strict=True):
            if not (value is None or isinstance(value, bytes)):
                value = json.dumps(value).encode()
            key = key.encode() if isinstance(key, str) else key
            self._append(topic, key, value, partition, headers, timestamp=timestamp)

    def read(self, topic):
        """Every committed message, partition by partition."""
        return [m for log in self._logs[topic] for m in log.committed_from(log.earliest)]

    @property
    def written(self):
        """Grows with every message and marker."""
        return sum(log.latest for logs in self._logs.values() for log in logs)

    def evict(self, group):
        """Drops every member, as when their sessions expire. One that polls again rejoins."""
        self._groups[group].members.clear()
        self._groups[group].generation += 1

    def delete_topic(self, topic):
        del self._logs[topic], self._configs[topic]

    # The port.

    def partition_count(self, topic):
        return len(self._logs[topic]) if topic in self._logs else None

    def ask_topic_id(self, topic):
        found = self.topic_id(topic)
        return lambda: found

    def topic_id(self, topic):
        return self._topic_ids[topic] if topic in self._logs else None

    def create_topic(self, topic, partitions, config):
        if topic in self._logs:
            return
        self._logs[topic] = [_Log() for _ in range(partitions)]
        self._topic_ids[topic] = topic_id_text(uuid.uuid4().bytes)
        self._configs[topic] = _BROKER_DEFAULTS | dict(config)
        for group in self._groups.values():
            if any(topic in member.topics for member in group.members):
                group.generation += 1

    def take_throttled_seconds(self):
        return 0

    def topic_config(self, topic):
        self._log(Partition(topic, 0))
        return dict(self._configs[topic])

    def offsets(self, partitions, at):
        def offset_in(log):
            if isinstance(at, str):
                return getattr(log, at)
            # Kafka's index of times also holds aborted messages.
            stored = (message for message, _ in log.entries[log.earliest : log.stable] if message)
            return next((m.offset for m in stored if m.timestamp >= at), log.stable)

        return {partition: offset_in(self._log(partition)) for partition in partitions}

    def committed_positions(self, group, partitions):
        offsets = self._groups[group].offsets
        return {p: Position(offsets[p]) for p in partitions if p in offsets}

    def divergences(self, positions):
        assert not positions, "this cluster gives no leader epochs"
        return {}

    def delete_before(self, partition, offset):
        log = self._log(partition)
        if "delete" not in self._configs[partition.topic]["cleanup.policy"]:
            raise refusal(f"trimming {partition}", "the topic is only compacted")
        if offset > log.latest:
            raise KafkaTroubleError(f"{partition} ends before offset {offset}")
        log.earliest = max(log.earliest, offset)

    def reader(self):
        return MemoryReader(self)

    def member(self, group, topics):
        return MemoryMember(self, self._groups[group], topics)

    def writer(self, transactional_id=None):
        writer = MemoryWriter(self, transactional_id)
        if transactional_id:
            if last_holder := self._id_holders.get(transactional_id):
                last_holder.fence()
            self._id_holders[transactional_id] = writer
        return writer

    def close(self):
        """Does nothing: several workers share one instance."""

    def _log(self, partition):
        if partition.number not in range(self.partition_count(partition.topic) or 0):
            raise KafkaTroubleError(f"{partition} does not exist")
        return self._logs[partition.topic][partition.number]

    def _append(self, topic, key, value, number, headers=(), transaction=None, timestamp=None):
        config = self.topic_config(topic)
        size = len(key or b"") + len(value or b"") + header_bytes(headers)
        if size + _BATCH_OVERHEAD_BYTES > min(int(config["max.message.bytes"]), MAX_MESSAGE_BYTES):
            raise refusal(f"writing to {topic!r}", "the message is too large", too_large=True)
        if key is None and "compact" in config["cleanup.policy"]:
            raise refusal(f"writing to {topic!r}", "a compacted topic needs keys")
        if number is None:
            logs = self._logs[topic]
            # Without a key any partition will do, so that is not always the same one.
            pick = sum(log.latest for log in logs) if key is None else murmur2(key) & 0x7FFFFFFF
            number = pick % len(logs)
        if timestamp is None:
            timestamp = int(self._clock.time() * 1000)
        log = self._log(Partition(topic, number))
        message = StoredMessage(key, value, list(headers), number, log.latest, timestamp)
        log.entries.append((message, transaction))
        if transaction:
            log.open_since.setdefault(transaction, message.offset)
            transaction.logs.add(log)
        return message.offset


class MemoryReader:
    def __init__(self, cluster):
        self._cluster = cluster
        self._positions = {}
        self._in_focus = []

    def seek(self, offsets):
        self._positions = dict(offsets)
        self._in_focus = list(offsets)

    def focus(self, partitions):
        assert set(partitions) <= set(self._positions), "focus on a partition without a seek"
        self._in_focus = list(partitions)

    def poll(self, timeout, max_records):
        parts, count, size = [], 0, 0
        for partition in self._in_focus:
            log, position = self._cluster._log(partition), self._positions[partition]
            if not log.earliest <= position <= log.latest:
                raise KafkaTroubleError(f"an offset is no longer in its topic: {partition}")
            taken, reached = [], max(position, log.stable)
            for message in log.committed_from(position):
                if count >= max_records or size >= MAX_POLL_BYTES:
                    reached = message.offset
                    break
                taken.append(message)
                count, size = count + 1, size + len(message.key or b"") + len(message.value or b"")
                size += header_bytes(message.headers)
            self._positions[partition] = reached
            if taken:
                keys, values, headers, _, offsets, times = map(list, zip(*taken, strict=True))
                parts.append(Messages.of(partition, offsets, times, keys, values, headers=headers))
        # A busy partition must not starve the others.
        self._in_focus = self._in_focus[1:] + self._in_focus[:1]
        return concatenate_messages(parts)

    def position(self, partition):
        return self._positions[partition]

    def last_read(self, partition):
        return None

    def close(self):
        self._in_focus = []


class _Generation(NamedTuple):
    group: _Group
    number: int


class MemoryMember(MemoryReader):
    """It joins its group at its first poll."""

    def __init__(self, cluster, group, topics):
        super().__init__(cluster)
        self.topics = list(topics)
        self.rebalancing = True
        self._group = group
        self._generation = None
        self._assignment = None

    def poll(self, timeout, max_records):
        group = self._group
        if self not in group.members:
            group.members.append(self)
            group.generation += 1
        if self._generation != group.generation:
            self._generation, self.rebalancing = group.generation, False
            self._assignment = Assignment(self._range(), _Generation(group, group.generation))
            self.seek({})
        return NO_MESSAGES if self._assignment else super().poll(timeout, max_records)

    def take_assignment(self):
        assignment, self._assignment = self._assignment, None
        return assignment

    def close(self):
        super().close()
        if self in self._group.members:
            self._group.members.remove(self)
            self._group.generation += 1

    def _range(self):
        """Its consecutive share of each topic. The first members take the remainder."""
        owned = []
        for topic in self.topics:
            readers = [member for member in self._group.members if topic in member.topics]
            share, extra = divmod(self._cluster.partition_count(topic) or 0, len(readers))
            rank = readers.index(self)
            first = rank * share + min(rank, extra)
            owned += [Partition(topic, first + n) for n in range(share + (rank < extra))]
        return sorted(owned)


class MemoryWriter(GuardedWriter):
    def __init__(self, cluster, transactional_id):
        super().__init__(lambda doing: nullcontext())
        self._cluster = cluster
        self._transactional_id = transactional_id
        self._transaction = None
        self._fenced = False
        self._queue = []
        self._last_offset = None

    def send(self, topic, key, value, *, partition=None, headers=(), timestamp=None):
        with self._doing("writing"):
            if self._transactional_id and not self._transaction:
                raise KafkaTroubleError("a transactional writer sends only in a transaction")
            self._queue.append((topic, key, value, partition, list(headers), timestamp))

    def send_many(self, topic, keys, values, keyless_partition=None, headers=None):
        for key, value, own in zip(keys, values, headers or [()] * len(keys), strict=True):
            number = keyless_partition if key is None else None
            self.send(topic, key, value, partition=number, headers=own)

    def append(self, partition, key, value):
        self.send(partition.topic, key, value, partition=partition.number)
        self.flush()
        return self._last_offset

    def flush(self):
        with self._doing("writing"):
            queue, self._queue = self._queue, []
            for *message, timestamp in queue:
                self._refuse_if_fenced()
                self._last_offset = self._cluster._append(*message, self._transaction, timestamp)

    def begin(self):
        with self._doing("beginning a transaction"):
            if self._transaction or not self._transactional_id:
                raise KafkaTroubleError("this writer cannot begin a transaction")
            self._transaction = _Transaction()

    def commit(self, offsets=None, assignment=None, epochs=None):
        self.flush()
        with self._doing("committing"):
            if not self._transaction:
                raise KafkaTroubleError("there is no transaction to commit")
            self._refuse_if_fenced()
            if offsets and assignment:
                group, generation = assignment.generation
                if generation != group.generation:
                    raise KafkaTroubleError("the group has moved on to another generation")
                group.offsets.update(offsets)
            self._transaction.end(aborted=False)
            self._transaction = None

    def close(self):
        self._failed = True
        self.fence()

    def fence(self):
        self._fenced = True
        if self._transaction:
            self._transaction.end(aborted=True)

    def _refuse_if_fenced(self):
        if self._fenced:
            raise KafkaTroubleError(f"another writer has taken the id {self._transactional_id!r}")
