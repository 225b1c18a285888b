"""Where kafka-python hands over, and takes, whole batches. It uses the client's private names.

The client keeps its part: CRCs, aborted and control batches, sequences and retries.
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
_TOO_LARGE = ["too large"]  # in place of a value. The client asks for its length.
_add_to_poll = private_method(Fetcher, "_append")
_unpack_records = private_method(Fetcher.PartitionRecords, "_unpack_records")
_contains_abort_marker = private_method(Fetcher.PartitionRecords, "_contains_abort_marker")


def patch_fetcher() -> None:
    """A poll then gives, for each partition, a list of `Messages`."""
    replace_method(Fetcher, "_append", _add_while_room)
    replace_method(Fetcher.PartitionRecords, "_unpack_records", _unpack_batches)
    replace_method(Fetcher.PartitionRecords, "_contains_abort_marker", _is_abort_marker)
    replace_method(Fetcher.PartitionRecords, "take", _take)


def _is_abort_marker(fetched: Any, batch: Any) -> bool:
    """Allow for a marker that the log cleaner has emptied (KAFKA-7467). The client does not."""
    return bool(batch.records_count and _contains_abort_marker(fetched, batch))


class _WholeBatch(DefaultRecordBatch):  # type: ignore[misc]
    """A batch that yields one record for each piece, at its last offset, with a `Body` as value."""

    __slots__ = ()

    def __iter__(self) -> Iterator[Any]:
        packed = memoryview(self._buffer)[_BATCH_HEADER:]
        appended = self.timestamp_type
        time = self.max_timestamp if appended else self.first_timestamp
        for data, records, delta in pieces(
            packed, self.compression_type, self.records_count, self.last_offset_delta
        ):
            offset = self.base_offset + delta
            if data is None:
                yield DefaultRecord(0, offset, time, appended, None, _TOO_LARGE, ())
            else:
                body = Body(data, records, self.base_offset, time, appended)
                yield DefaultRecord(len(data), offset, time, appended, None, body, ())


class _WholeBatches:
    def __init__(self, records: Any) -> None:
        self._records = records

    def next_batch(self) -> Any:
        if type(batch := self._records.next_batch()) is DefaultRecordBatch:
            batch.__class__ = _WholeBatch
        return batch


def _unpack_batches(fetched: Any, partition: Any, records: Any, *deserializers: Any) -> Any:
    # Messages that were unframed but not yet wanted, and the offset that follows their batch.
    fetched.rest, fetched.after_rest = NO_MESSAGES, None
    return _unpack_records(fetched, partition, _WholeBatches(records), *deserializers)


def _add_while_room(fetcher: Any, polled: Any, fetched: Any, wanted: int, advance: bool) -> int:
    """The client bounds a poll only in records, and a fetch only in compressed bytes."""
    if not polled:
        fetcher.room = MAX_POLL_BYTES
    fetched.room, fetched.taken = fetcher.room, 0
    state = fetcher._subscriptions.assignment.get(fetched.topic_partition)
    if fetched.leader_epoch < 0 and state and state.position:
        # Or an empty fetch would erase the epoch by which the client notices a truncation.
        fetched.leader_epoch = state.position.leader_epoch
    _add_to_poll(fetcher, polled, fetched, wanted, advance)
    fetcher.room = fetched.room
    return int(fetched.taken) if fetcher.room > 0 else wanted  # which ends the poll


def _take(fetched: Any, wanted: int) -> list[Messages]:
    """The client's position follows `next_fetch_offset`, also into the middle of a batch."""
    if messages := fetched.rest:
        fetched.next_fetch_offset = fetched.after_rest
    else:
        messages = _unframe_more(fetched, wanted)
    if not messages:
        return []
    sizes = sizes_of(messages.keys) + sizes_of(messages.values)
    sizes = (sizes + sizes_of(messages.headers) if messages.headers else sizes).cumsum()
    fetched.taken = min(wanted, len(messages), int(sizes.searchsorted(fetched.room)) + 1)
    fetched.room -= int(sizes[fetched.taken - 1])
    # The client lets go of a fetch only when it is asked for a batch after the last.
    fetched.rest = messages.take(slice(fetched.taken, None))
    if fetched.rest:
        fetched.after_rest = fetched.next_fetch_offset
        fetched.next_fetch_offset = fetched.rest.offsets.item(0)
    return [messages.take(slice(fetched.taken))]


def _unframe_more(fetched: Any, wanted: int) -> Messages:
    fetched._maybe_raise_next_inline_exception()
    pulled, last_byte = [], fetched.bytes_read + fetched.room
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
        fetched._next_inline_exception = error  # for the next poll, so that these are not lost
    partition, parts = Partition(*fetched.topic_partition), []
    for is_whole, run in groupby(pulled, lambda record: type(record.value) is Body):
        if is_whole:
            parts.append(unframe(partition, [record.value for record in run]))
        else:  # written before Kafka 0.11
            columns = zip(
                *((r.offset, r.timestamp or -1, r.key, r.value) for r in run), strict=True
            )
            parts.append(Messages.of(partition, *columns))
    messages = concatenate_messages(parts)
    return messages.take(slice(int(messages.offsets.searchsorted(fetched.fetch_offset)), None))


def _too_large(partition: Partition, offset: int) -> KafkaRefusalError:
    return KafkaRefusalError(
        f"the record at {partition} offset {offset} unpacks to over {MAX_UNPACKED_BYTES:,} bytes."
        " To have workers skip it, stop them and move their group's offset:"
        " kafka-consumer-groups.sh --reset-offsets --execute --group NAME"
        f" --topic {partition.topic}:{partition.number} --to-offset {offset + 1}"
    )


def room_in_batch(producer: Any) -> int:
    return int(producer.config["batch_size"]) - int(_BATCH_HEADER)


def add_batch(producer: Any, topic: str, number: int, body: Body) -> Any:
    """Queue it as the client queues one that it has filled itself. Returns its future."""
    accumulator, partition = producer._accumulator, TopicPartition(topic, number)
    producer._ensure_valid_record_size(_BATCH_HEADER + len(body.data))
    if producer._transaction_manager.is_transactional():
        producer._transaction_manager.maybe_add_partition_to_transaction(partition)
    records = MemoryRecordsBuilder(
        2, accumulator.config["compression_attrs"], accumulator.config["batch_size"]
    )
    builder, now = records._builder, time.time_ns() // 10**6
    builder._buffer += body.data
    builder._first_timestamp = builder._max_timestamp = now
    builder._num_records, builder._last_offset = body.records, body.records - 1
    records.skip(body.records)
    batch = ProducerBatch(partition, records)
    future = FutureRecordMetadata(batch.produce_future, 0, now, None, -1, -1, -1)
    with accumulator._tp_lock(partition):
        accumulator._incomplete.add(batch)
        accumulator._batches[partition].append(batch)
        if len(accumulator._batches[partition]) > 1:
            producer._sender.wakeup()
    return future
