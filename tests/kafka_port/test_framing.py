"""The compiled framing, held against kafka-python's own."""

import random
import struct
from collections import namedtuple
from contextlib import suppress
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kafka import TopicPartition
from kafka.codec import gzip_encode
from kafka.consumer.fetcher import Fetcher, IsolationLevel
from kafka.errors import CorruptRecordError
from kafka.partitioner.default import murmur2
from kafka.record.default_records import DefaultRecordBatch, DefaultRecordBatchBuilder
from kafka.record.memory_records import MemoryRecords, MemoryRecordsBuilder
from kafka.record.util import calc_crc32c
from support.checked import interpret

from stream_nb.consumers.kafka.python import framing, framing_kernel, unpacking, whole_batches
from stream_nb.records.messages import Partition

Aborted = namedtuple("Aborted", "producer_id first_offset")
APPEND_TIME, CONTROL = 0x08, 0x20
SIZES = st.sampled_from([1, 30, 400, 2**20])
DATA = st.none() | st.binary(max_size=9) | st.just(b"long" * 80)
HEADERS = st.lists(st.tuples(st.text(max_size=3), DATA), max_size=2)
RECORDS = st.lists(
    st.tuples(st.integers(1, 3), st.integers(0, 2**42), DATA, DATA, HEADERS), max_size=5
)


def batch(base, records, codec=0, flags=0, producer=-1, compacted_tail=0):
    """Its bytes, and the offset after it. Each record starts with its distance from the last."""
    builder = DefaultRecordBatchBuilder(2, codec, producer > 0, producer, 0, 0, 2**20)
    delta = -1
    for gap, *record in records:
        builder.append(delta := delta + gap, *record)
    data = builder.build()
    last = max(delta, 0) + compacted_tail
    struct.pack_into(">q", data, 0, base)
    struct.pack_into(">hi", data, 21, data[22] | flags, last)
    struct.pack_into(">I", data, 17, calc_crc32c(bytes(data[21:])))
    return bytes(data), base + last + 1


@st.composite
def fetches(draw):
    """A partition's bytes, and its aborted transactions."""
    data, offset, aborted = b"", 0, []
    if draw(st.booleans()):
        old = MemoryRecordsBuilder(1, 0, 9999)
        old.append(5, b"old", None)
        old.close()
        data, offset = bytes(old.buffer()), 1
    for producer in range(1, draw(st.integers(1, 5))):
        outcome, first = draw(st.sampled_from([None, "abort", "commit"])), offset
        options = draw(st.integers(0, 4)), draw(st.sampled_from([0, APPEND_TIME]))
        own, offset = batch(
            offset, draw(RECORDS), *options, producer if outcome else -1, draw(st.integers(0, 2))
        )
        data += own
        if outcome:
            marker = [(1, 0, struct.pack(">hh", 0, outcome == "commit"), bytes(6), [])]
            own, offset = batch(offset, marker, 0, CONTROL, producer)
            data += own
            aborted += [Aborted(producer, first)] * (outcome == "abort")
    return data + data[:20], offset, aborted  # a fetch may end in part of a batch


def fetched(data, start, aborted, unpack):
    kind = type("Fetched", (Fetcher.PartitionRecords,), {"_unpack_records": unpack})
    options = {"isolation_level": IsolationLevel.READ_COMMITTED, "aborted_transactions": aborted}
    return kind(start, TopicPartition("t", 0), MemoryRecords(data), **options)


def as_rows(messages):
    times = messages.times.tolist()
    rows = [
        (m.offset, t, m.key, m.value, list(m.headers)) for m, t in zip(messages, times, strict=True)
    ]
    listed = zip(messages.keys, messages.values, messages.headers or [()] * len(rows), strict=True)
    assert [(key, value, list(headers or ())) for key, value, headers in listed] == [
        r[2:] for r in rows
    ]
    return rows


@settings(max_examples=200)
@given(fetches(), st.integers(0, 6), st.integers(1, 9), SIZES, SIZES)
def test_a_fetch_gives_what_the_client_itself_would(fetch, start, wanted, room, piece):
    data, end, aborted = fetch
    start = min(start, max(end - 1, 0))
    theirs = fetched(data, start, aborted, whole_batches._unpack_records)
    expected = [
        (r.offset, r.timestamp, r.key, r.value, list(r.headers)) for r in theirs.record_iterator
    ]
    ours, rows = fetched(data, start, aborted, whole_batches._unpack_batches), []
    while ours:
        ours.room = room
        with patch.multiple(unpacking, PIECE_BYTES=piece, _READ_BYTES=7):
            taken = [row for part in whole_batches._take(ours, wanted) for row in as_rows(part)]
        rows += taken
        assert len(taken) <= wanted
        # Wherever the client is told to resume, it neither repeats nor skips a record.
        assert [row for row in expected if row[0] < ours.next_fetch_offset] == rows
    assert (rows, ours.next_fetch_offset) == (expected, theirs.next_fetch_offset)


@settings(max_examples=100)
@given(
    st.lists(st.tuples(DATA, DATA, HEADERS)), st.integers(1, 7), st.sampled_from([1, 500, 2**20])
)
def test_batches_are_those_that_the_client_itself_would_build(records, partitions, most):
    columns = [[record[at] for record in records] for at in range(3)]
    left = {number: [] for number in range(partitions)}
    for record in records:
        left[0 if record[0] is None else (murmur2(record[0]) & 0x7FFFFFFF) % partitions].append(
            record
        )
    for number, body in framing.frame(*columns, partitions, 0, most):
        own, left[number] = left[number][: body.records], left[number][body.records :]
        assert bytes(body.data) == batch(0, [(1, 0, *record) for record in own])[0][61:]
        assert body.records == 1 or len(body.data) <= most
    assert not any(left.values())


def test_a_failed_crc_is_raised_after_the_batches_before_it():
    good, offset = batch(0, [(1, 0, None, b"good", [])])
    data = good + batch(offset, [(1, 0, None, b"bad", [])])[0].replace(b"bad", b"bud")
    ours = fetched(data, 0, [], whole_batches._unpack_batches)
    ours.room = 999
    assert [list(part.values) for part in whole_batches._take(ours, 9)] == [[b"good"]]
    with pytest.raises(CorruptRecordError):
        whole_batches._take(ours, 9)


@pytest.mark.parametrize("checking_bounds", [False, True])
def test_bad_bytes_are_refused_or_read_as_the_client_reads_them(checking_bounds, monkeypatch):
    if checking_bounds:
        interpret(monkeypatch, framing_kernel)
    records = [(1, 7, b"key", b"value", [("a", b"b"), ("c", None)]), (2, 900, None, None, [])] * 2
    (good, _), chance, accepted = batch(0, records), random.Random(1), 0
    for _ in range(2000):
        at, noise = (
            chance.randrange(57, len(good)),
            chance.choice([chance.randbytes(1), b"\xff" * 9, b""]),
        )
        data = good[:at] + noise + good[at + chance.choice([0, 1, 1, 1, 99]) :]
        if len(data) < 61:
            continue
        theirs = DefaultRecordBatch(data)
        body = framing.Body(data[61:], theirs.records_count, 0, theirs.first_timestamp)
        try:
            rows = as_rows(framing.unframe(Partition("t", 0), [body]))
        except CorruptRecordError:
            continue
        with suppress(CorruptRecordError):  # as for a header's name that is not UTF-8
            assert rows == [(r.offset, r.timestamp, r.key, r.value, r.headers) for r in theirs]
            accepted += 1
    assert 100 < accepted < 1500


def test_damaged_records_in_a_compressed_batch_are_refused_or_all_handed_on(monkeypatch):
    monkeypatch.setattr(unpacking, "PIECE_BYTES", 30)
    monkeypatch.setattr(unpacking, "_READ_BYTES", 7)
    good = batch(0, [(1, 7, b"key", b"value", [])] * 9)[0][61:]
    chance = random.Random(1)
    refused = 0
    for _ in range(500):
        at = chance.randrange(len(good))
        data = good[:at] + chance.choice([chance.randbytes(1), b"\xff" * 12]) + good[at + 1 :]
        try:
            pieces = list(unpacking.pieces(memoryview(gzip_encode(data)), 1, 9, 8))
        except CorruptRecordError:
            refused += 1
            continue
        assert b"".join(piece.data for piece in pieces) == data
        assert sum(piece.records for piece in pieces) == 9
    assert 0 < refused < 250
