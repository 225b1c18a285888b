"""Keeps each batch within its topic's `max.message.bytes`.

Kafka holds a whole batch to that limit, and both clients have one batch size for all topics.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import repeat

from stream_nb.records.messages import MessageHeaders, header_bytes

from ..config.kafka import KafkaSettings
from .options import batch_bytes
from .port import (
    Assignment,
    Cluster,
    Column,
    Data,
    Epochs,
    Headers,
    KafkaTroubleError,
    Offsets,
    Partition,
    TooLargeError,
    Writer,
)

# The most that Kafka's format adds.
_BATCH_FRAMING, _RECORD_FRAMING = 61, 32
_SMALLEST_GUESS = 1_000

# For each cluster, what is assumed of the limits that this user may not read. A refused batch
# lowers it. It outlives the clients, since a worker replaces them after every failure.
_guessed_limits: dict[str, int] = {}


class FittingWriter:
    """Flushes before a topic's queued messages outgrow a limit below the client's batch size."""

    def __init__(self, writer: Writer, cluster: Cluster, settings: KafkaSettings) -> None:
        self._writer, self._cluster = writer, cluster
        self._servers, self._batch_bytes = settings.bootstrap_servers, batch_bytes(settings)
        self._limits: dict[str, int | None] = {}
        self._queued_bytes: dict[str, int] = {}

    def send(
        self,
        topic: str,
        key: Data,
        value: Data,
        partition: int | None = None,
        headers: Headers = (),
        timestamp: int | None = None,
    ) -> None:
        with self._adapting():
            self._make_room(topic, key, value, headers)
            self._writer.send(topic, key, value, partition, headers, timestamp)

    def send_many(
        self,
        topic: str,
        keys: Column,
        values: Column,
        keyless_partition: int | None = None,
        headers: Sequence[MessageHeaders] | None = None,
    ) -> None:
        with self._adapting():
            if (room := self._room(topic)) is not None:
                start, queued = 0, self._queued_bytes.get(topic, 0)
                for end, size in enumerate(map(_size, keys, values, headers or repeat(()))):
                    if queued and queued + size > room:
                        part = slice(start, end)
                        own = headers and headers[part]
                        self._writer.send_many(
                            topic, keys[part], values[part], keyless_partition, own
                        )
                        self._flush()
                        start, queued = end, 0
                    queued += size
                keys, values, self._queued_bytes[topic] = keys[start:], values[start:], queued
                headers = headers and headers[start:]
            self._writer.send_many(topic, keys, values, keyless_partition, headers)

    def append(self, partition: Partition, key: bytes, value: bytes | None) -> int:
        with self._adapting():
            self._make_room(partition.topic, key, value)
            offset = self._writer.append(partition, key, value)
        self._queued_bytes.clear()
        return offset

    def flush(self) -> None:
        with self._adapting():
            self._flush()

    def begin(self) -> None:
        self._writer.begin()

    def commit(
        self,
        offsets: Offsets | None = None,
        assignment: Assignment | None = None,
        epochs: Epochs | None = None,
    ) -> None:
        with self._adapting():
            self._writer.commit(offsets, assignment, epochs)
        self._queued_bytes.clear()

    def close(self) -> None:
        self._writer.close()

    def _flush(self) -> None:
        self._writer.flush()
        self._queued_bytes.clear()

    def _make_room(self, topic: str, key: Data, value: Data, headers: Headers = ()) -> None:
        if (room := self._room(topic)) is not None:
            size, queued = _size(key, value, headers), self._queued_bytes.get(topic, 0)
            if queued and queued + size > room:
                self._flush()
                queued = 0
            self._queued_bytes[topic] = queued + size

    def _room(self, topic: str) -> int | None:
        """The bytes that may be queued for it. None when the client's own batches fit."""
        if topic not in self._limits:
            self._limits[topic] = self._read_limit(topic)
        limit = self._limits[topic] or _guessed_limits.get(self._servers)
        if limit is None:
            return None
        room = limit * 9 // 10 - _BATCH_FRAMING  # compression can make random bytes longer
        return room if room < self._batch_bytes else None

    def _read_limit(self, topic: str) -> int | None:
        limit = self._cluster.topic_config(topic).get("max.message.bytes")
        return int(limit) if limit else None

    @contextmanager
    def _adapting(self) -> Iterator[None]:
        """A refusal for size is only trouble if the next writer will make smaller batches."""
        try:
            yield
        except TooLargeError:
            for topic, limit in self._limits.items():
                if limit and (now := self._read_limit(topic) or limit) < limit:
                    raise KafkaTroubleError(
                        f"max.message.bytes of {topic!r} was lowered to {now}"
                    ) from None
            unread = [repr(topic) for topic, limit in self._limits.items() if limit is None]
            guess = _guessed_limits.get(self._servers, self._batch_bytes) // 4
            if not unread or guess < _SMALLEST_GUESS:
                raise
            _guessed_limits[self._servers] = guess
            raise KafkaTroubleError(
                f"Kafka found a batch too large, and this user may not read max.message.bytes of"
                f" {', '.join(unread)}. Grant DescribeConfigs, or lower kafka.options.batch_size"
            ) from None


def _size(key: Data, value: Data, headers: MessageHeaders = ()) -> int:
    size = len(key or b"") + len(value or b"") + _RECORD_FRAMING
    return size + header_bytes(headers) if headers else size
