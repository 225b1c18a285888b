"""Every use of kafka-python's private names, and the reason for the upper bound on its version.

Each one works round a fault that no public hook reaches.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from itertools import islice
from typing import Any

from kafka.consumer.fetcher import Fetcher
from kafka.net.transport import KafkaSSLTransport, KafkaTCPTransport
from kafka.producer.sender import Sender
from kafka.record.default_records import DefaultRecordBatch

from ..port import CALL_TIMEOUT_S, MAX_POLL_BYTES, KafkaTroubleError
from ..time_limit import close_quietly

_add_to_poll = Fetcher._append
_read_message = DefaultRecordBatch._read_msg
_receive_tcp, _receive_ssl = KafkaTCPTransport._sock_recv, KafkaSSLTransport._sock_recv


def open_client(client_class: Any, options: dict[str, Any]) -> Any:
    """The clients leak threads and sockets when their constructors fail."""
    networks = []

    def network(**config: Any) -> Any:
        opened = client_class.DEFAULT_CONFIG["kafka_client"](**config)
        networks.append(opened)
        # The clients accept these options, but never pass them on to their metadata requests.
        opened._manager.cluster.config.update(
            allow_auto_create_topics=False, retry_backoff_ms=options["retry_backoff_ms"]
        )
        return opened

    try:
        return client_class(**options, kafka_client=network)
    except BaseException:
        for opened in networks:
            close_quietly(opened.close)
        raise


def close_consumer(consumer: Any) -> None:
    close_quietly(lambda: consumer.close(autocommit=False, timeout_ms=1500))
    # close() skips this when the group's coordinator does not answer.
    close_quietly(consumer._client.close)


def close_producer(producer: Any) -> None:
    # close() flushes first, and stops nothing when that fails.
    producer._closed = True
    producer._unregister_cleanup()
    with suppress(Exception):
        producer._sender.force_close()


def insist_on_rejoining(consumer: Any) -> None:
    """A rejoin that new metadata set off is otherwise dropped if one poll does not finish it."""
    consumer._coordinator.request_rejoin()


class Transactions:
    """A producer's transactions. Its own commit, abort and send-offsets have no time limit."""

    def __init__(self, producer: Any) -> None:
        self._producer, self._manager = producer, producer._transaction_manager
        # The producer enlists a partition under a lock on every send; once a transaction will do.
        self._enlist = cache(self._manager.maybe_add_partition_to_transaction)
        self._manager.maybe_add_partition_to_transaction = self._enlist

    def begin(self) -> None:
        self._enlist.cache_clear()
        self._producer.begin_transaction()

    def send_offsets(self, offsets: dict[Any, Any], generation: Any) -> None:
        self._await(self._manager.send_offsets_to_transaction(offsets, generation), CALL_TIMEOUT_S)

    def commit(self) -> None:
        self._await(self._manager.begin_commit(), CALL_TIMEOUT_S)

    def abort(self, seconds: float) -> None:
        self._await(self._manager.begin_abort(), seconds)

    def _await(self, request: Any, seconds: float) -> None:
        self._producer._sender.wakeup()
        if not request.wait(seconds * 1000):
            raise KafkaTroubleError(f"Kafka did not finish a transaction within {seconds:g} s")


def patch_client() -> None:
    DefaultRecordBatch._read_msg = _read_leniently
    KafkaTCPTransport._sock_recv = _data_first(_receive_tcp)
    KafkaSSLTransport._sock_recv = _data_first(_receive_ssl)
    Fetcher._append, Fetcher.PartitionRecords.take = _add_while_room, _take_while_room
    # Splitting a refused batch wakes flush() early, which raises "Future not done". It also
    # reuses sequence numbers that later batches already hold.
    Sender._can_split = lambda *_: False


def _add_while_room(fetcher: Any, polled: Any, fetched: Any, wanted: int, advance: bool) -> int:
    """The client bounds a poll only in records, and a fetch only in compressed bytes."""
    if not polled:
        fetcher.room = MAX_POLL_BYTES
    fetched.last_byte = fetched.bytes_read + fetcher.room
    added = _add_to_poll(fetcher, polled, fetched, wanted, advance)
    fetcher.room = fetched.last_byte - fetched.bytes_read
    return int(added) if fetcher.room > 0 else wanted  # which ends the poll


def _take_while_room(fetched: Any, wanted: int) -> list[Any]:
    fetched._maybe_raise_next_inline_exception()
    records = []
    try:
        for record in islice(fetched.record_iterator, wanted):
            records.append(record)
            if fetched.bytes_read >= fetched.last_byte:
                break
    except Exception as error:
        if not records:
            raise
        fetched._next_inline_exception = error  # for the next poll, so that these are not lost
    return records


def _read_leniently(batch: Any) -> Any:
    """The client raises once on a header key that is not UTF-8, and then hangs.

    Seeking past it would lose the good records of the same batch.
    """
    try:
        return _read_message(batch)
    except UnicodeDecodeError:
        # The failed read has not moved the batch's position.
        batch._buffer = _LenientBuffer(batch._buffer)
        return _read_message(batch)


class _LenientBuffer(bytearray):
    def __getitem__(self, index: Any) -> Any:
        item = super().__getitem__(index)
        return _LenientBuffer(item) if isinstance(index, slice) else item

    def decode(self, encoding: str = "utf-8", errors: str = "replace") -> str:
        return super().decode(encoding, errors)


def _data_first(receive: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """A broker refuses a sign-in and hangs up at once.

    When the client reads both together it drops the reply, and reports only "socket disconnected".
    """

    def receive_data_first(transport: Any) -> tuple[bytes, Exception | None]:
        data, error = receive(transport)
        return data, None if data else error  # the next read finds the connection closed again

    return receive_data_first
