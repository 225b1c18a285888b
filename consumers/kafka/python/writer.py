"""Writers, through kafka-python."""

from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from typing import Any

from kafka import KafkaProducer, OffsetAndMetadata, TopicPartition

from ..guarded_writer import ABORT_TIMEOUT_S, GuardedWriter
from ..port import CALL_TIMEOUT_S, Assignment, Headers, KafkaTroubleError, Offsets, Partition
from ..settings import KafkaSettings
from .clients import close_producer, open_client
from .options import client_options, translated


class PythonWriter(GuardedWriter):
    def __init__(self, settings: KafkaSettings, transactional_id: str | None) -> None:
        self._sends: list[Any] = []
        super().__init__(translated)
        options = client_options(KafkaProducer, settings, transactional_id=transactional_id)
        self._producer = open_client(KafkaProducer, options)
        # The producer's own commit, abort and send-offsets wait for this without a time limit.
        self._transactions = self._producer._transaction_manager
        # The producer enlists a partition under a lock on every send; once a transaction will do.
        self._enlist = cache(self._transactions.maybe_add_partition_to_transaction)
        self._transactions.maybe_add_partition_to_transaction = self._enlist
        if transactional_id:
            self._take_id(transactional_id, self._producer.init_transactions)

    def send(
        self,
        topic: str,
        key: bytes | None,
        value: bytes | None,
        *,
        partition: int | None = None,
        headers: Headers = (),
    ) -> None:
        with self._doing(f"writing to {topic!r}"):
            self._sends.append(self._producer.send(topic, value, key, list(headers), partition))

    def send_many(
        self,
        topic: str,
        keys: Iterable[bytes | None],
        values: Iterable[bytes],
        *,
        keyless_partition: int | None = None,
    ) -> None:
        send = self._producer.send
        with self._doing(f"writing to {topic!r}"):
            self._sends += [
                send(topic, value, key, None, keyless_partition if key is None else None)
                for key, value in zip(keys, values, strict=True)
            ]

    def append(self, partition: Partition, key: bytes, value: bytes | None) -> int:
        self.send(partition.topic, key, value, partition=partition.number)
        sent = self._sends[-1]
        self.flush()
        return int(sent.value.offset)

    def flush(self) -> None:
        with self._doing("writing"):
            self._producer.flush(CALL_TIMEOUT_S)
            # The client's flush and commit both return normally after a send has expired.
            sends, self._sends = self._sends, []
            for sent in sends:
                if not sent.succeeded():
                    sent.get(timeout=1)

    def begin(self) -> None:
        with self._doing("beginning a transaction"):
            self._enlist.cache_clear()
            self._producer.begin_transaction()
            self._in_transaction = True

    def commit(self, offsets: Offsets | None = None, assignment: Assignment | None = None) -> None:
        self.flush()
        with self._doing("committing"):
            if offsets and assignment:
                self._send_offsets(offsets, assignment.generation)
            self._await(self._transactions.begin_commit(), CALL_TIMEOUT_S)
            self._in_transaction = False

    def close(self) -> None:
        self._failed = True
        if self._in_transaction:
            self._in_transaction = False
            # Left open, it would hold up every read_committed reader until it timed out.
            with suppress(Exception):
                self._await(self._transactions.begin_abort(), ABORT_TIMEOUT_S)
        close_producer(self._producer)

    def _await(self, request: Any, seconds: float) -> None:
        self._producer._sender.wakeup()
        if not request.wait(seconds * 1000):
            raise KafkaTroubleError(f"Kafka did not finish a transaction within {seconds:g} s")

    def _send_offsets(self, offsets: Offsets, generation: Any) -> None:
        if generation.generation_id < 0:
            raise KafkaTroubleError("this worker is no longer a member of its group")
        wanted = {TopicPartition(*p): OffsetAndMetadata(o, "", -1) for p, o in offsets.items()}
        request = self._transactions.send_offsets_to_transaction(wanted, generation)
        self._await(request, CALL_TIMEOUT_S)
