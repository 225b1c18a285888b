"""Writers, through kafka-python."""

import random
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from kafka import OffsetAndMetadata, TopicPartition

from stream_nb.records.messages import MessageHeaders

from ...config.kafka import KafkaSettings
from ..adapter_base import ABORT_TIMEOUT_S, GuardedWriter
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
from .framing import frame
from .internals import Transactions, close_producer
from .options import connected_client, translated
from .whole_batches import add_batch, room_in_batch


class PythonWriter(GuardedWriter):
    """The port's `Writer`, on a kafka-python producer."""

    def __init__(self, settings: KafkaSettings, transactional_id: str | None) -> None:
        self._sends: list[Any] = []
        super().__init__(translated)
        self._producer = connected_client("producer", settings, transactional_id=transactional_id)
        self._transactions = Transactions(self._producer)
        if transactional_id:
            self._take_id(transactional_id, self._producer.init_transactions)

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
        with self._doing(f"writing to {topic!r}"):
            sent = self._producer.send(topic, value, key, list(headers), partition, timestamp)
            self._sends.append(sent)

    def send_many(
        self,
        topic: str,
        keys: Column,
        values: Column,
        keyless_partition: int | None = None,
        headers: Sequence[MessageHeaders] | None = None,
    ) -> None:
        """Encode the messages as whole batches and queue those, which is far quicker than singly.

        Messages without a key go to `keyless_partition`, or else all to one random partition.
        """
        producer = self._producer
        with self._doing(f"writing to {topic!r}"):
            count = len(producer.partitions_for(topic))
            keyless = random.randrange(count) if keyless_partition is None else keyless_partition
            batches = frame(keys, values, headers, count, keyless, room_in_batch(producer))
            for number, body in batches:
                self._sends.append(add_batch(producer, topic, number, body))

    def append(self, partition: Partition, key: bytes, value: bytes | None) -> int:
        """Write one message at once, and return the offset that it got."""
        self.send(partition.topic, key, value, partition=partition.number)
        sent = self._sends[-1]
        self.flush()
        return int(sent.value.offset)

    def flush(self) -> None:
        """Wait for every queued message, and raise the error of the first that failed."""
        with self._doing("writing"):
            self._producer.flush(CALL_TIMEOUT_S)
            # The client's flush and commit both return normally after a send has expired.
            sends = self._sends
            self._sends = []
            for sent in sends:
                if not sent.succeeded():
                    sent.get(timeout=1)

    def begin(self) -> None:
        """Begin a transaction, and note it so that `close` can abort it."""
        with self._doing("beginning a transaction"):
            self._transactions.begin()
            self._in_transaction = True

    def commit(
        self,
        offsets: Offsets | None = None,
        assignment: Assignment | None = None,
        epochs: Epochs | None = None,
    ) -> None:
        """Flush, then commit the transaction together with the group's offsets and their epochs."""
        self.flush()
        with self._doing("committing"):
            if offsets and assignment:
                self._send_offsets(offsets, epochs or {}, assignment.generation)
            self._transactions.commit()
            self._in_transaction = False

    def close(self) -> None:
        """Abort any open transaction, and stop the producer without sending what is queued."""
        self._failed = True
        if self._in_transaction:
            self._in_transaction = False
            # Left open, it would hold up every read_committed reader until it timed out.
            with suppress(Exception):
                self._transactions.abort(ABORT_TIMEOUT_S)
        close_producer(self._producer)

    def _send_offsets(self, offsets: Offsets, epochs: Epochs, generation: Any) -> None:
        """Add the group's offsets to the transaction, under the generation that granted them.

        An evicted member has the generation -1, which Kafka would not fence, so it is refused here.
        """
        if generation.generation_id < 0:
            raise KafkaTroubleError("this worker is no longer a member of its group")
        wanted = {
            TopicPartition(*partition): OffsetAndMetadata(at, "", epochs.get(partition, NO_EPOCH))
            for partition, at in offsets.items()
        }
        self._transactions.send_offsets(wanted, generation)
