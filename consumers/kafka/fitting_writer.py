"""A writer that keeps each batch within its topic's `max.message.bytes`.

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

# The most bytes that Kafka's format adds to a batch, and to a record.
_BATCH_FRAMING = 61
_RECORD_FRAMING = 32
_USABLE_PERCENT = 90  # of a limit, since compression can make random bytes longer
_GUESS_DIVISOR = 4  # after each refused batch
_SMALLEST_GUESS = 1_000  # bytes

# For each cluster, what is assumed of the limits that this user may not read. A refused batch
# lowers it. It outlives the clients, since a worker replaces them after every failure.
_guessed_limits: dict[str, int] = {}


class FittingWriter:
    """A `Writer` that flushes early, for topics whose limit is below the client's batch size."""

    def __init__(self, writer: Writer, cluster: Cluster, settings: KafkaSettings) -> None:
        self._writer = writer
        self._cluster = cluster
        self._servers = settings.bootstrap_servers
        self._batch_bytes = batch_bytes(settings)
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
        """Queue one message, after a flush if its batch would outgrow the topic's limit."""
        with self._translate_size_refusals():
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
        """Queue the messages, with a flush wherever a batch would outgrow the topic's limit."""

        def send_part(part: slice) -> None:
            part_headers = headers[part] if headers else None
            self._writer.send_many(topic, keys[part], values[part], keyless_partition, part_headers)

        with self._translate_size_refusals():
            room = self._room(topic)
            if room is None:
                self._writer.send_many(topic, keys, values, keyless_partition, headers)
                return
            start = 0
            queued = self._queued_bytes.get(topic, 0)
            for row, size in enumerate(map(_record_bytes, keys, values, headers or repeat(()))):
                if queued and queued + size > room:
                    send_part(slice(start, row))
                    self._flush()
                    start = row
                    queued = 0
                queued += size
            self._queued_bytes[topic] = queued
            send_part(slice(start, None))

    def append(self, partition: Partition, key: bytes, value: bytes | None) -> int:
        """Write one message at once, in a batch that fits its topic, and return its offset."""
        with self._translate_size_refusals():
            self._make_room(partition.topic, key, value)
            offset = self._writer.append(partition, key, value)
        self._queued_bytes.clear()
        return offset

    def flush(self) -> None:
        with self._translate_size_refusals():
            self._flush()

    def begin(self) -> None:
        self._writer.begin()

    def commit(
        self,
        offsets: Offsets | None = None,
        assignment: Assignment | None = None,
        epochs: Epochs | None = None,
    ) -> None:
        """Commit the transaction. That also flushes, so the count of queued bytes starts again."""
        with self._translate_size_refusals():
            self._writer.commit(offsets, assignment, epochs)
        self._queued_bytes.clear()

    def close(self) -> None:
        self._writer.close()

    def _flush(self) -> None:
        self._writer.flush()
        self._queued_bytes.clear()

    def _make_room(self, topic: str, key: Data, value: Data, headers: Headers = ()) -> None:
        """Count a message as queued, after a flush if it would not fit beside the others."""
        room = self._room(topic)
        if room is not None:
            size = _record_bytes(key, value, headers)
            queued = self._queued_bytes.get(topic, 0)
            if queued and queued + size > room:
                self._flush()
                queued = 0
            self._queued_bytes[topic] = queued + size

    def _room(self, topic: str) -> int | None:
        """Return how many bytes may be queued for the topic, or None if any batch would fit."""
        if topic not in self._limits:
            self._limits[topic] = self._read_limit(topic)
        limit = self._limits[topic] or _guessed_limits.get(self._servers)
        if limit is None:
            return None
        room = limit * _USABLE_PERCENT // 100 - _BATCH_FRAMING
        return room if room < self._batch_bytes else None

    def _read_limit(self, topic: str) -> int | None:
        """Ask Kafka for the topic's `max.message.bytes`. Return None if this user may not."""
        limit = self._cluster.topic_config(topic).get("max.message.bytes")
        return int(limit) if limit else None

    @contextmanager
    def _translate_size_refusals(self) -> Iterator[None]:
        """Turn "too large" into a retriable error, if a new writer would make smaller batches.

        A new writer would if a topic's limit has been lowered, or if a limit cannot be read and
        the guess at it can still shrink. Otherwise the refusal stands, and stops the worker.
        """
        try:
            yield
        except TooLargeError:
            for topic, known in self._limits.items():
                if known is None:
                    continue
                current = self._read_limit(topic) or known
                if current < known:
                    raise KafkaTroubleError(
                        f"max.message.bytes of {topic!r} was lowered to {current}"
                    ) from None
            unread = [repr(topic) for topic, limit in self._limits.items() if limit is None]
            guess = _guessed_limits.get(self._servers, self._batch_bytes) // _GUESS_DIVISOR
            if not unread or guess < _SMALLEST_GUESS:
                raise
            _guessed_limits[self._servers] = guess
            raise KafkaTroubleError(
                f"Kafka found a batch too large, and this user may not read max.message.bytes of"
                f" {', '.join(unread)}. Grant DescribeConfigs, or lower kafka.options.batch_size"
            ) from None


def _record_bytes(key: Data, value: Data, headers: MessageHeaders = ()) -> int:
    """Return the most bytes that a message takes in an uncompressed batch."""
    size = len(key or b"") + len(value or b"") + _RECORD_FRAMING
    return size + header_bytes(headers) if headers else size
