"""Patches that make kafka-python hand over, and take, whole record batches, for speed.

The client keeps its part: CRCs, aborted and control batches, sequences and retries. In the patches,
`fetched` is the client's `PartitionRecords`: what one fetch brought for one partition.
"""

import time
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from kafka import TopicPartition
from kafka.consumer.fetcher import Fetcher
from kafka.producer.future import FutureRecordMetadata
from kafka.producer.producer_batch import ProducerBatch
from kafka.record.default_records import DefaultRecord, DefaultRecordBatch
from kafka.record.memory_records import MemoryRecordsBuilder

from stream_nb.records.blobs import sizes_of
from stream_nb.records.messages import NO_MESSAGES, Messages, Partition, concatenate_messages

from ..port import MAX_POLL_BYTES, KafkaRefusalError
from .framing import Body, unframe
from .internals import private_method, replace_method
from .unpacking import MAX_UNPACKED_BYTES, pieces

_BATCH_HEADER = DefaultRecordBatch.HEADER_STRUCT.size
_FORMAT_VERSION = 2  # the "magic" of batches since Kafka 0.11
_TOO_LARGE = ["too large"]  # in place of a value. The client asks for its length.
_add_to_poll = private_method(Fetcher, "_append")
_unpack_records = private_method(Fetcher.PartitionRecords, "_unpack_records")
_contains_abort_marker = private_method(Fetcher.PartitionRecords, "_contains_abort_marker")


def patch_fetcher() -> None:
    """Patch the consumer so that a poll gives each partition's `Messages`, not single records."""
    replace_method(Fetcher, "_append", _add_while_room)
    replace_method(Fetcher.PartitionRecords, "_unpack_records", _unpack_batches)
    replace_method(Fetcher.PartitionRecords, "_contains_abort_marker", _is_abort_marker)
    replace_method(Fetcher.PartitionRecords, "take", _take)


def _is_abort_marker(fetched: Any, batch: Any) -> bool:
    """Tell whether a control batch marks an aborted transaction.

    The client's own test fails on a marker that the log cleaner has emptied (KAFKA-7467).
    """
    return bool(batch.records_count and _contains_abort_marker(fetched, batch))


class _WholeBatch(DefaultRecordBatch):  # type: ignore[misc]
    """A batch that yields one record for each piece, at its last offset, with a `Body` as value."""

    __slots__ = ()

    def __iter__(self) -> Iterator[Any]:
        """Decompress the batch piece by piece, and pass each piece off as one record."""
        packed = memoryview(self._buffer)[_BATCH_HEADER:]
        has_broker_time = self.timestamp_type
        time = self.max_timestamp if has_broker_time else self.first_timestamp
        for data, records, delta in pieces(
            packed, self.compression_type, self.records_count, self.last_offset_delta
        ):
            offset = self.base_offset + delta
            if data is None:
                yield DefaultRecord(0, offset, time, has_broker_time, None, _TOO_LARGE, ())
            else:
                body = Body(data, records, self.base_offset, time, has_broker_time)
                yield DefaultRecord(len(data), offset, time, has_broker_time, None, body, ())


class _WholeBatches:
    """A fetch's batches, of which those in today's format come out as `_WholeBatch`."""

    def __init__(self, records: Any) -> None:
        self._records = records

    def next_batch(self) -> Any:
        """Return the next batch, recast so that the client does not parse its records singly."""
        batch = self._records.next_batch()
        if type(batch) is DefaultRecordBatch:
            batch.__class__ = _WholeBatch
        return batch


def _unpack_batches(fetched: Any, partition: Any, records: Any, *deserializers: Any) -> Any:
    """Run the client's own loop over a fetch, but on whole batches in place of records."""
    # Messages that were unframed but not yet wanted, and the offset that follows their batch.
    fetched.rest = NO_MESSAGES
    fetched.after_rest = None
    return _unpack_records(fetched, partition, _WholeBatches(records), *deserializers)


def _add_while_room(fetcher: Any, polled: Any, fetched: Any, wanted: int, advance: bool) -> int:
    """Add a partition's messages to a poll, and end the poll once it has `MAX_POLL_BYTES`.

    Return how many of the `wanted` records are used up. The client itself bounds a poll only in
    records, and a fetch only in compressed bytes.
    """
    if not polled:
        fetcher.room = MAX_POLL_BYTES
    fetched.room = fetcher.room
    fetched.taken = 0
    state = fetcher._subscriptions.assignment.get(fetched.topic_partition)
    if fetched.leader_epoch < 0 and state and state.position:
        # Or an empty fetch would erase the epoch by which the client notices a truncation.
        fetched.leader_epoch = state.position.leader_epoch
    _add_to_poll(fetcher, polled, fetched, wanted, advance)
    fetcher.room = fetched.room
    return int(fetched.taken) if fetcher.room > 0 else wanted  # which ends the poll


def _take(fetched: Any, wanted: int) -> list[Messages]:
    """Take up to `wanted` messages from a fetch, within the poll's room, and keep the rest.

    The client's position follows `next_fetch_offset`, so that is set to the first message that is
    kept, even in the middle of a batch.
    """
    messages = fetched.rest
    if messages:
        fetched.next_fetch_offset = fetched.after_rest
    else:
        messages = _unframe_more(fetched, wanted)
    if not messages:
        return []
    sizes = sizes_of(messages.keys) + sizes_of(messages.values)
    if messages.headers:
        sizes = sizes + sizes_of(messages.headers)
    total_sizes = sizes.cumsum()
    fitting = int(total_sizes.searchsorted(fetched.room)) + 1  # with the one that fills the room
    fetched.taken = min(wanted, len(messages), fitting)
    fetched.room -= int(total_sizes[fetched.taken - 1])
    # The client lets go of a fetch only when it is asked for a batch after the last.
    fetched.rest = messages.take(slice(fetched.taken, None))
    if fetched.rest:
        fetched.after_rest = fetched.next_fetch_offset
        fetched.next_fetch_offset = fetched.rest.offsets.item(0)
    return [messages.take(slice(fetched.taken))]


def _unframe_more(fetched: Any, wanted: int) -> Messages:
    """Parse a fetch's next batches into messages, less any before the offset that was asked for.

    A broker sends whole batches, so the first may start before that offset.
    """
    partition = Partition(*fetched.topic_partition)
    pulled = _pull_batches(fetched, wanted)
    parts = []
    for is_whole, run in groupby(pulled, lambda record: type(record.value) is Body):
        if is_whole:
            parts.append(unframe(partition, [record.value for record in run]))
        else:  # written before Kafka 0.11
            rows = [(each.offset, each.timestamp or -1, each.key, each.value) for each in run]
            parts.append(Messages.of(partition, *zip(*rows, strict=True)))
    messages = concatenate_messages(parts)
    first = int(messages.offsets.searchsorted(fetched.fetch_offset))
    return messages.take(slice(first, None))


def _pull_batches(fetched: Any, wanted: int) -> list[Any]:
    """Take batches from the client's loop until they hold `wanted` records or fill the poll's room.

    An error after the first batch is kept for the next poll, so that the good ones are not lost.
    """
    fetched._maybe_raise_next_inline_exception()
    pulled = []
    last_byte = fetched.bytes_read + fetched.room
    try:
        for record in fetched.record_iterator:
            if record.value is _TOO_LARGE:
                fetched.next_fetch_offset = record.offset
                raise _too_large(Partition(*fetched.topic_partition), record.offset)
            pulled.append(record)
            wanted -= record.value.records if type(record.value) is Body else 1
            if wanted <= 0 or fetched.bytes_read >= last_byte:
                break
    except Exception as error:
        if not pulled:
            raise
        fetched._next_inline_exception = error
    return pulled


def _too_large(partition: Partition, offset: int) -> KafkaRefusalError:
    """Build the error for a record that is too large to decompress, with how to skip it."""
    return KafkaRefusalError(
        f"the record at {partition} offset {offset} unpacks to over {MAX_UNPACKED_BYTES:,} bytes."
        " To have workers skip it, stop them and move their group's offset:"
        " kafka-consumer-groups.sh --reset-offsets --execute --group NAME"
        f" --topic {partition.topic}:{partition.number} --to-offset {offset + 1}"
    )


def room_in_batch(producer: Any) -> int:
    """Return the bytes of records that fit the producer's `batch_size`, beside a batch's header."""
    return int(producer.config["batch_size"]) - int(_BATCH_HEADER)


def add_batch(producer: Any, topic: str, number: int, body: Body) -> Any:
    """Queue an encoded batch in the producer, and return the future of its delivery.

    This does what the client does with a batch that it has filled itself, so that it still
    compresses, numbers and retries it.
    """
    accumulator = producer._accumulator
    partition = TopicPartition(topic, number)
    producer._ensure_valid_record_size(_BATCH_HEADER + len(body.data))
    if producer._transaction_manager.is_transactional():
        producer._transaction_manager.maybe_add_partition_to_transaction(partition)
    records = MemoryRecordsBuilder(
        _FORMAT_VERSION, accumulator.config["compression_attrs"], accumulator.config["batch_size"]
    )
    builder = records._builder
    now = time.time_ns() // 10**6
    builder._buffer += body.data
    builder._first_timestamp = builder._max_timestamp = now
    builder._num_records = body.records
    builder._last_offset = body.records - 1
    records.skip(body.records)
    batch = ProducerBatch(partition, records)
    future = FutureRecordMetadata(batch.produce_future, 0, now, None, -1, -1, -1)  # with no sizes
    with accumulator._tp_lock(partition):
        accumulator._incomplete.add(batch)
        accumulator._batches[partition].append(batch)
        if len(accumulator._batches[partition]) > 1:
            producer._sender.wakeup()
    return future
