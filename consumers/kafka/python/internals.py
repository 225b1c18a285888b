"""Workarounds for faults of kafka-python that no public hook reaches.

They and `whole_batches` use its private names, which is why its version has an upper bound.
"""

import ssl
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import kafka
from kafka.errors import KafkaConnectionError, KafkaError, KafkaTimeoutError, for_code
from kafka.net.selector import NetworkSelector
from kafka.net.transport import KafkaSSLTransport, KafkaTCPTransport
from kafka.producer.sender import Sender
from kafka.producer.transaction_manager import TransactionManager
from kafka.protocol.consumer import OffsetForLeaderEpochRequest
from kafka.protocol.frame import KafkaBytes

from stream_nb.errors import StreamNBError

from ..port import CALL_TIMEOUT_S, NO_EPOCH, KafkaTroubleError, Partition
from ..time_limit import close_quietly

_RECEIVE_BYTES = 2**20


def private_method(owner: type, name: str) -> Any:
    """Return the client's own method, or raise if this version of the client lacks it."""
    if not hasattr(owner, name):
        raise StreamNBError(
            f"kafka-python {kafka.__version__} has no {owner.__qualname__}.{name}, which the"
            " guarantee rests on. Install the version that constraints.txt names."
        )
    return getattr(owner, name)


def replace_method(owner: type, name: str, replacement: Any) -> None:
    """Replace a method that exists. Plain assignment would add one that nothing calls."""
    private_method(owner, name)
    setattr(owner, name, replacement)


_run_selector = private_method(NetworkSelector, "run")


def open_client(client_class: Any, options: dict[str, Any]) -> Any:
    """Construct a client, and close its threads and sockets if that fails, or they would leak."""
    networks = []

    def network(**config: Any) -> Any:
        """Open the client's network layer, keeping hold of it for the clean-up."""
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
    """Close a consumer and its sockets, without committing, even if Kafka does not answer."""
    close_quietly(lambda: consumer.close(autocommit=False, timeout_ms=1500))
    # close() skips this when the group's coordinator does not answer.
    close_quietly(consumer._client.close)


def close_producer(producer: Any) -> None:
    """Stop a producer at once, dropping what it has queued.

    Its own `close` flushes first, and stops nothing when that fails.
    """
    producer._closed = True
    producer._unregister_cleanup()
    with suppress(Exception):
        producer._sender.force_close()


def insist_on_rejoining(consumer: Any) -> None:
    """Mark the consumer as needing to rejoin its group, until it has done so.

    Otherwise a rejoin that new metadata set off is dropped if one poll does not finish it.
    """
    consumer._coordinator.request_rejoin()


def fetch_position(consumer: Any, partition: Any) -> Any:
    """Return the consumer's offset with its leader epoch, or None. This never blocks."""
    state = consumer._subscription.assignment.get(partition)
    return state and state.position


def epoch_end(admin: Any, leader: int, partition: Partition, epoch: int) -> int | None:
    """Ask the leader where that epoch ends in its log. Return None if it does not know it."""
    asked = OffsetForLeaderEpochRequest.OffsetForLeaderTopic.OffsetForLeaderPartition(
        partition=partition.number, current_leader_epoch=NO_EPOCH, leader_epoch=epoch
    )
    request = OffsetForLeaderEpochRequest(replica_id=-1, topics=[(partition.topic, [asked])])

    async def send() -> Any:
        return await admin._manager.send(request, node_id=leader)

    answer = admin._manager.run(send).topics[0].partitions[0]
    if answer.error_code:
        raise for_code(answer.error_code)(str(partition))
    return int(answer.end_offset) if answer.end_offset >= 0 else None


class Transactions:
    """A producer's transaction calls, with the time limits that the client's own lack."""

    def __init__(self, producer: Any) -> None:
        self._producer = producer
        self._manager = producer._transaction_manager
        # The producer enlists a partition under a lock on every send; once a transaction will do.
        self._enlist = cache(self._manager.maybe_add_partition_to_transaction)
        self._manager.maybe_add_partition_to_transaction = self._enlist

    def begin(self) -> None:
        """Begin a transaction, in which each partition must be enlisted anew."""
        self._enlist.cache_clear()
        self._producer.begin_transaction()

    def send_offsets(self, offsets: dict[Any, Any], generation: Any) -> None:
        self._await(self._manager.send_offsets_to_transaction(offsets, generation), CALL_TIMEOUT_S)

    def commit(self) -> None:
        self._await(self._manager.begin_commit(), CALL_TIMEOUT_S)

    def abort(self, seconds: float) -> None:
        self._await(self._manager.begin_abort(), seconds)

    def _await(self, request: Any, seconds: float) -> None:
        """Wake the client's sender thread, and wait up to `seconds` for the request to finish."""
        self._producer._sender.wakeup()
        if not request.wait(seconds * 1000):
            raise KafkaTroubleError(f"Kafka did not finish a transaction within {seconds:g} s")


def patch_client() -> None:
    """Replace those methods of kafka-python that are faulty or slow, for the whole process."""
    replace_method(KafkaTCPTransport, "_sock_recv", _receive)
    replace_method(KafkaSSLTransport, "_sock_recv", _receive)
    replace_method(KafkaBytes, "read", _read)
    replace_method(NetworkSelector, "run", _run_without_cycles)
    replace_method(Sender, "_record_exceptions_fn", _fail_whole_batch)
    replace_method(TransactionManager, "_maybe_fail_with_error", _fail_with_cause)
    # Splitting a refused batch wakes flush() early, which raises "Future not done". It also
    # reuses sequence numbers that later batches already hold.
    replace_method(Sender, "_can_split", lambda *_: False)


def _fail_whole_batch(
    sender: Any, error: Exception, record_errors: Any, message: str | None
) -> Callable[[int], Exception]:
    """Give every record of a refused batch the broker's error, with its first reason.

    The client gives it only to the records that the broker names, but a whole batch has one future.
    """
    reasons = [reason for _, reason in record_errors or () if reason]
    explained = type(error)(reasons[0]) if reasons else error
    return lambda index: explained


def _fail_with_cause(manager: Any) -> None:
    """Chain a failed transaction's error, so that a later send still shows a refusal as one."""
    if manager.has_error():
        raise KafkaError(
            f"the transaction has failed: {manager.last_error}"
        ) from manager.last_error


def _run_without_cycles(selector: Any, *arguments: Any) -> Any:
    """Run the client's event loop, and raise its time-out afresh, to free the fetched data.

    The original exception is in a reference cycle with every calling frame, and their fetches. The
    garbage collector counts objects, not bytes, so hundreds of megabytes would gather.
    """
    try:
        return _run_selector(selector, *arguments)
    except KafkaTimeoutError as cyclic:
        raise type(cyclic)(*cyclic.with_traceback(None).args) from None


def _receive(transport: Any) -> tuple[bytes, Exception | None]:
    """Read all that a socket holds, in large pieces. Report a hang-up only if no data came.

    The client reads 4 kB at a time, and waits for the GIL after each. Also, a broker that refuses
    a sign-in hangs up at once, and a client that reads both together drops the reply.
    """
    pieces = []
    cause = None
    try:
        while piece := transport._sock.recv(_RECEIVE_BYTES):
            pieces.append(piece)
        cause = "socket disconnected"
    except (BlockingIOError, InterruptedError, ssl.SSLWantReadError, ssl.SSLWantWriteError):
        pass
    except Exception as error:
        cause = str(error)
    if cause and not pieces:
        return b"", KafkaConnectionError(cause)
    return b"".join(pieces), None  # if it is closed, the next read finds that again


def _read(frame: Any, size: int | None = None) -> bytes:
    """Read bytes from a response with one copy. The client makes two, of a fetch's megabytes."""
    start = frame._idx
    frame._idx = len(frame) if size is None else min(start + size, len(frame))
    return bytes(memoryview(frame)[start : frame._idx])
