"""Writers, through confluent-kafka."""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import repeat
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Producer, TopicPartition

from stream_nb.records.messages import MessageHeaders

from ...config.kafka import KafkaSettings
from ..adapter_base import ABORT_TIMEOUT_S, GuardedWriter, throttled_writes
from ..port import (
    CALL_TIMEOUT_S,
    NO_EPOCH,
    Assignment,
    Column,
    Data,
    Epochs,
    Headers,
    KafkaTroubleError,
    Offsets,
    Partition,
)
from ..time_limit import within
from .options import failure, open_client, translated

_ANY_PARTITION = -1
_AFTER_EFFECTS = {KafkaError._PURGE_QUEUE, KafkaError._PURGE_INFLIGHT, KafkaError._STATE}


class ConfluentWriter(GuardedWriter):
    """The port's `Writer`, on a confluent-kafka producer.

    No local variable may hold the producer or a method of it while a call can fail. The traceback
    would keep it from `close`, for the garbage collector to destroy in any thread, and that frees
    the producer's thread-local state before its destructor uses it.
    """

    def __init__(self, settings: KafkaSettings, transactional_id: str | None) -> None:
        super().__init__(translated)
        reports: list[Any] = []  # of deliveries: an error or None, and the message
        self._reports = reports
        # Not a method: a cycle through the producer would keep its threads alive.
        self._report = lambda error, message: reports.append((error, message))
        self._transactional = bool(transactional_id)
        options: dict[str, Any] = {"message.timeout.ms": CALL_TIMEOUT_S * 1000}
        if transactional_id:
            options = {"transactional.id": transactional_id}
        options["throttle_cb"] = lambda event: throttled_writes.add(event.throttle_time)
        self._producer = open_client(Producer, "producer", settings, options)
        if transactional_id:
            self._take_id(
                transactional_id, lambda: self._producer.init_transactions(CALL_TIMEOUT_S)
            )

    def send(
        self,
        topic: str,
        key: Data,
        value: Data,
        partition: int | None = None,
        headers: Headers = (),
        timestamp: int | None = None,
    ) -> None:
        """Queue one message. The next `flush` raises if its delivery failed."""
        with self._producing(topic):
            number = _ANY_PARTITION if partition is None else partition
            self._producer.produce(
                topic,
                value,
                key,
                number,
                self._report,
                timestamp=timestamp or 0,
                headers=list(headers),
            )

    def send_many(
        self,
        topic: str,
        keys: Column,
        values: Column,
        keyless_partition: int | None = None,
        headers: Sequence[MessageHeaders] | None = None,
    ) -> None:
        """Queue a message for each key and value. Those without a key go to `keyless_partition`."""
        keyless = _ANY_PARTITION if keyless_partition is None else keyless_partition
        numbers = [keyless if key is None else _ANY_PARTITION for key in keys]
        # The client fails a transaction in which any send failed, so those need no report each.
        report = None if self._transactional else self._report
        with self._producing(topic):
            arguments = repeat(topic), values, keys, numbers, repeat(report)
            if headers:
                for *each, own in zip(*arguments, headers, strict=False):
                    self._producer.produce(*each, headers=list(own))
            else:
                # This runs the loop in C, and keeps no result.
                deque(map(self._producer.produce, *arguments), maxlen=0)

    def append(self, partition: Partition, key: bytes, value: bytes | None) -> int:
        """Write one message at once, and return the offset from its delivery report."""
        reports = self._reports
        sent = []

        def report(error: Any, message: Any) -> None:
            reports.append((error, message))
            sent.append(message)

        with self._producing(partition.topic):
            self._producer.produce(partition.topic, value, key, partition.number, report)
        self.flush()
        return int(sent[0].offset())

    def flush(self) -> None:
        """Wait for every queued message, and raise if any failed or is still undelivered."""
        with self._doing("writing"):
            undelivered = self._producer.flush(CALL_TIMEOUT_S)
            for error, message in self._reports:
                if error:
                    raise failure(self._root_cause(error), f"writing to {message.topic()!r}")
            self._reports.clear()
            if undelivered:
                raise KafkaTroubleError(
                    f"Kafka did not take every message within {CALL_TIMEOUT_S} s"
                )

    def begin(self) -> None:
        """Begin a transaction, and note it so that `close` can abort it."""
        with self._doing("beginning a transaction"):
            self._producer.begin_transaction()
            self._in_transaction = True

    def commit(
        self,
        offsets: Offsets | None = None,
        assignment: Assignment | None = None,
        epochs: Epochs | None = None,
    ) -> None:
        """Flush, then commit the transaction together with the group's offsets and their epochs.

        The assignment's generation goes with them, so Kafka refuses a member that has been
        replaced.
        """
        self.flush()
        with self._doing("committing"):
            if offsets and assignment:
                known = epochs or {}
                wanted = [
                    TopicPartition(*partition, at, leader_epoch=known.get(partition, NO_EPOCH))
                    for partition, at in offsets.items()
                ]

                def send() -> None:
                    self._producer.send_offsets_to_transaction(
                        wanted, assignment.generation, CALL_TIMEOUT_S
                    )

                # It ignores its own time limit while the group's coordinator is down.
                within(CALL_TIMEOUT_S, "committing", send)
            self._producer.commit_transaction(CALL_TIMEOUT_S)
            self._in_transaction = False

    def close(self) -> None:
        """Abort any open transaction, drop the queued messages, and let go of the producer."""
        producer = self._producer
        self._producer = None
        self._failed = True
        if producer is not None:
            with suppress(KafkaException):
                if self._in_transaction:
                    # Left open, it would hold up every read_committed reader until it timed out.
                    producer.abort_transaction(ABORT_TIMEOUT_S)
            with suppress(KafkaException):
                producer.purge()

    @contextmanager
    def _producing(self, topic: str) -> Iterator[None]:
        """Guard sends to a topic, and report a failed transaction by its first error."""
        with self._doing(f"writing to {topic!r}"):
            try:
                yield
            except KafkaException as error:
                raise KafkaException(self._root_cause(error.args[0])) from None

    def _root_cause(self, error: Any) -> Any:
        """Return the error that failed the transaction, if `error` is only an after-effect of it.

        A failed transaction purges and refuses sends, and tells why only to its next call. So this
        makes such a call, which is sure to raise.
        """
        if self._in_transaction and error.code() in _AFTER_EFFECTS:
            try:
                self._producer.begin_transaction()
            except KafkaException as cause:
                return cause.args[0]
        return error
