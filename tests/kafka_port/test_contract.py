"""What the port promises, whether a client or the tests' own MemoryCluster is behind it."""

import time
import uuid

import pytest
from kafka import KafkaProducer
from support.topics import Topics, wait_for

from stream_nb.consumers.kafka import partition_log
from stream_nb.consumers.kafka.partition_log import scan, span
from stream_nb.consumers.kafka.port import (
    MAX_POLL_BYTES,
    KafkaRefusalError,
    KafkaTroubleError,
    Partition,
)

VALUES = [b"%d" % number for number in range(10)]


def test_topics_are_created_once_and_described(kafka):
    assert kafka.cluster.partition_count(kafka.name) is None
    kafka.cluster.create_topic(kafka.name, 3, {"retention.ms": "-1"})
    kafka.cluster.create_topic(kafka.name, 5, {"retention.ms": "9999"})
    assert kafka.cluster.partition_count(kafka.name) == 3
    config = kafka.cluster.topic_config(kafka.name)
    assert (config["retention.ms"], config["cleanup.policy"]) == ("-1", "delete")


def test_a_topic_that_is_created_again_has_a_new_id(kafka):
    topic = kafka.topic().topic
    first = kafka.cluster.topic_id(topic)
    assert len(first) == 22
    assert kafka.cluster.topic_id(topic) == first
    kafka.delete(topic)
    assert kafka.cluster.topic_id(topic) is None
    kafka.cluster.create_topic(topic, 1, {})
    assert kafka.cluster.topic_id(topic) not in (None, first)


def test_bytes_arrive_untouched(kafka):
    partition = kafka.topic()
    messages = [(b"\xff", b"\xff{"), (None, b""), (b"tombstone", None)]
    writer = kafka.closed_later(kafka.cluster.writer())
    for key, value in messages:
        writer.send(partition.topic, key, value, headers=[("why", b"\xfe")])
    assert writer.append(partition, b"last", b"x") == 3
    assert kafka.read(partition)[0].headers == [("why", b"\xfe")]
    read = list(scan(kafka.reader({partition: 0}), partition, 4))
    assert read == [(at, *message) for at, message in enumerate([*messages, (b"last", b"x")])]


def test_headers_arrive_with_their_messages(kafka):
    first, second = kafka.topic([b"bare"]), kafka.topic([b"bare"])
    headers = [("trace", b"\xfe"), ("null", None), ("trace", b""), ("é", b"x")]
    bare = kafka.reader({first: 0})
    assert wait_for(lambda: bare.poll(0.1, 9), "a record").headers is None
    kafka.send(second, [b"headed"], headers=headers)
    reader, read = kafka.reader({first: 0, second: 0}), []

    def finished():
        polled = reader.poll(0.1, 9)
        read.extend(zip(polled.values, polled.headers or [None] * len(polled), strict=True))
        return len(read) == 3

    wait_for(finished, "three records")
    assert {value: found or None for value, found in read} == {b"bare": None, b"headed": headers}


def test_headers_count_towards_the_size_of_a_poll(kafka):
    partition, padding = kafka.topic(), bytes(100_000)
    options = {} if kafka.name == "memory" else {"options": {"compression.type": "zstd"}}
    kafka.send(partition, [b"x"] * 300, headers=[("padding", padding)], **options)
    reader, counts = kafka.reader({partition: 0}), []
    wait_for(lambda: counts.append(len(reader.poll(0.1, 999))) or sum(counts) == 300, "all", 30)
    assert max(counts) <= MAX_POLL_BYTES // len(padding) + 100  # confluent's looks are 100 apart


def test_keys_pick_partitions_as_in_the_java_client(kafka, broker):
    ours, theirs = kafka.topic(partitions=5), f"java-{uuid.uuid4().hex}"
    keys = [b"key%d" % number for number in range(40)]
    topics = Topics(broker.bootstrap)
    topics.create(theirs, 5)
    topics.send(theirs, keys, keys, options={"partitioner": "murmur2_random"})
    writer = kafka.closed_later(kafka.cluster.writer())
    writer.send_many(ours.topic, [*keys, None], [*keys, b"keyless"], keyless_partition=3)
    writer.flush()
    expected = {m.key(): m.partition() for m in topics.read(theirs)} | {None: 3}
    assert {m.key: m.partition for m in kafka.read(ours)} == expected


def test_a_reader_reads_exactly_where_it_is_sent(kafka):
    first = kafka.topic(VALUES)
    second = kafka.topic([b"other"])
    reader = kafka.reader({first: 2})
    polled = wait_for(lambda: reader.poll(0.1, 3), "records")
    assert (polled.partitions, list(polled.offsets), reader.position(first)) == (
        [first],
        [2, 3, 4],
        5,
    )
    reader.seek({second: 0})
    assert kafka.take(reader, 1) == [(0, b"other")]
    assert not reader.poll(0.1, 100)


def test_partitions_out_of_focus_keep_their_positions(kafka):
    first, second = kafka.topic(VALUES), kafka.topic(VALUES)
    reader = kafka.reader({first: 0, second: 0})
    polled = wait_for(lambda: reader.poll(0.1, 1), "a record")
    other = second if polled.partitions[0] == first else first
    for partition, start in ((other, 0), (polled.partitions[0], 1)):
        reader.focus([partition])
        assert reader.position(partition) == start
        assert [offset for offset, _ in kafka.take(reader, 10 - start)] == list(range(start, 10))
    assert (reader.position(first), reader.position(second)) == (10, 10)
    reader.seek({first: 4})
    assert reader.position(first) == 4


def test_offsets_by_time(kafka):
    partition, now = kafka.topic(), int(time.time() * 1000)
    for moment in (now - 2000, now):
        kafka.send(partition, [b"x"], timestamp=moment)
    found = [kafka.cluster.offsets([partition], at)[partition] for at in (0, now - 1, now + 1)]
    assert found == [0, 1, 2]
    reader = kafka.reader({partition: 1})
    polled = wait_for(lambda: reader.poll(0.1, 1), "a record")
    assert list(polled.times) == [now]
    assert kafka.cluster.offsets([], "latest") == {}


@pytest.mark.parametrize("offset", [3, 11])
def test_an_offset_outside_the_partition_is_an_error_and_never_a_jump(kafka, offset):
    partition = kafka.topic(VALUES)
    kafka.cluster.delete_before(partition, 4)
    assert span(kafka.cluster, partition) == (4, 10)
    with pytest.raises(KafkaTroubleError, match="no longer in its topic"):
        kafka.take(kafka.reader({partition: offset}), 1)


def test_only_committed_records_are_read_and_markers_are_passed(kafka):
    partition = kafka.topic([b"plain"])
    aborted = kafka.transaction()
    aborted.append(partition, b"k", b"aborted")
    assert kafka.cluster.offsets([partition], "stable") == {partition: 1}
    assert kafka.cluster.offsets([partition], "latest") == {partition: 2}
    aborted.close()
    writer = kafka.transaction()
    offset = writer.append(partition, b"k", b"kept")
    writer.commit()
    reader = kafka.reader({partition: 0})
    assert [value for _, _, value in scan(reader, partition, offset + 2)] == [b"plain", b"kept"]
    assert reader.position(partition) == offset + 2


def test_a_scan_gives_up_behind_an_open_transaction(kafka, monkeypatch):
    monkeypatch.setattr(partition_log, "_PATIENCE_S", 0.3)
    partition = kafka.topic()
    kafka.transaction().append(partition, b"k", b"open")
    with pytest.raises(KafkaTroubleError, match="stuck at offset 0 of 1"):
        list(scan(kafka.reader({partition: 0}), partition, 1))


def test_closing_a_writer_aborts_at_once(kafka):
    partition = kafka.topic()
    writer = kafka.transaction()
    writer.append(partition, b"k", b"aborted")
    writer.close()
    kafka.settle(partition, seconds=7)  # before the transaction would time out
    assert kafka.visible(partition) == []


def test_taking_a_transactional_id_fences_its_last_holder(kafka):
    partition = kafka.topic()
    old = kafka.transaction()
    old.append(partition, b"k", b"old")
    new = kafka.transaction()
    with pytest.raises(KafkaTroubleError):
        old.commit()
    new.append(partition, b"k", b"new")
    old.close()
    new.commit()
    kafka.settle(partition)
    assert kafka.visible(partition) == [b"new"]


def test_a_refused_send_fails_the_commit(kafka):
    small, other = kafka.topic(config={"max.message.bytes": "1000"}), kafka.topic()
    writer = kafka.transaction()
    writer.append(other, b"k", b"fits")
    writer.send(small.topic, None, b"x" * 2000)
    with pytest.raises(KafkaRefusalError):
        writer.commit()
    writer.close()
    kafka.settle(other, seconds=7)
    assert kafka.visible(other) == []


def test_the_position_is_the_sought_one_straight_after_a_seek(kafka):
    source = kafka.topic(VALUES)
    reader = kafka.closed_later(kafka.cluster.reader())
    for _ in range(20):  # confluent-kafka forgets its position on another thread
        reader.seek({source: 0})
        assert (reader.position(source), reader.last_read(source)) == (0, None)
        kafka.take(reader, 3)


def test_a_member_waits_for_seek_and_commits_only_in_transactions(kafka):
    source, output = kafka.topic(VALUES, partitions=2), kafka.topic()
    member = kafka.member(source)
    assert member.rebalancing
    assignment = kafka.assignment(member)
    assert assignment.partitions == [source, Partition(source.topic, 1)]
    assert (len(member.poll(0.3, 100)), member.take_assignment()) == (0, None)
    assert kafka.committed(source) is None

    member.seek({source: 7})
    assert kafka.take(member, 3) == [(7, b"7"), (8, b"8"), (9, b"9")]
    writer = kafka.transaction()
    writer.send(output.topic, None, b"out")
    writer.commit({source: 8}, assignment)
    member.close()
    assert kafka.committed(source) == 8
    kafka.settle(output)
    assert kafka.visible(output) == [b"out"]


def test_after_a_rebalance_the_old_position_and_generation_are_void(kafka):
    source, output = kafka.topic(VALUES), kafka.topic()
    member = kafka.member(source)
    old = kafka.assignment(member)
    member.seek({source: 0})
    wait_for(lambda: member.poll(0.1, 4), "records")
    kafka.rebalance(member, source)
    assert not member.poll(0.3, 100)
    member.seek({source: 2})
    assert kafka.take(member, 8)[0] == (2, b"2")

    writer = kafka.transaction()
    writer.send(output.topic, None, b"stale")
    with pytest.raises(KafkaTroubleError):
        writer.commit({source: 4}, old)
    # Its next transaction would carry the rejected offsets.
    with pytest.raises(KafkaTroubleError, match="cannot be used again"):
        writer.begin()
    writer.close()
    kafka.settle(output, seconds=7)
    assert (kafka.visible(output), kafka.committed(source)) == ([], None)


def test_members_share_ranges_and_take_over_from_one_that_leaves(kafka):
    source = kafka.topic(partitions=3)
    members, shares = [kafka.member(source), kafka.member(source)], {}

    def shared():
        for member in members:
            member.poll(0.05, 1)
            if not member.rebalancing and (assignment := member.take_assignment()):
                shares[member] = [partition.number for partition in assignment.partitions]
        return sorted(shares.values()) == [[0, 1], [2]]

    wait_for(shared, "a range for each", 30)
    members[0].close()
    assert len(kafka.assignment(members[1]).partitions) == 3


class NotUtf8(str):
    """No client sends such a header key unless it is tricked."""

    def encode(self, *_):
        return b"\xff\xfe"


@pytest.mark.timeout(60, func_only=True)
@pytest.mark.parametrize("kafka", ["kafka-python", "confluent"], indirect=True)
@pytest.mark.parametrize("codec", [None, "gzip"])
def test_a_header_key_that_is_not_utf8_loses_nothing(kafka, broker, codec):
    partition = kafka.topic()
    values = [value * 50 for value in VALUES]
    options = {"bootstrap_servers": broker.bootstrap, "compression_type": codec, "linger_ms": 1000}
    producer = kafka.closed_later(KafkaProducer(**options))
    for number, value in enumerate(values):
        key = NotUtf8("xx") if number in (3, 4) else "fine"
        producer.send(partition.topic, value, headers=[(key, b"v")])
    producer.flush(30)
    reader, read = kafka.reader({partition: 0}), []
    wait_for(lambda: read.extend(reader.poll(0.1, 100)) or len(read) >= 10, "ten records", 30)
    assert [(message.offset, message.value) for message in read] == list(enumerate(values))
    garbled = [("\ufffd\ufffd", b"v")] if kafka.client == "kafka-python" else ()
    fine = [("fine", b"v")]
    assert [message.headers for message in read] == [fine] * 3 + [garbled] * 2 + [fine] * 5
