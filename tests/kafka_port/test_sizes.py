"""Batches fit their topics, and polls their limit in bytes, on either client."""

import random
import tracemalloc
from contextlib import closing

import pytest
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource
from support.topics import wait_for

from stream_nb.consumers.kafka import fitting_writer
from stream_nb.consumers.kafka.port import MAX_POLL_BYTES, KafkaRefusalError, KafkaTroubleError
from stream_nb.consumers.kafka.python.framing import load_framing_kernels

SMALL = {"max.message.bytes": "100000"}
JUNK = [random.Random(number).randbytes(3000) for number in range(600)]


@pytest.fixture(autouse=True)
def no_guesses(monkeypatch):
    monkeypatch.setattr(fitting_writer, "_guessed_limits", {})


def write_singly(writer, topic):
    for value in JUNK:
        writer.send(topic, None, value, headers=[("error", value[:2000])])


def write_at_once(writer, topic):
    for part in (JUNK[:20], JUNK[20:]):
        writer.send_many(topic, [b"key"] * len(part), part)


def commit(bench, write, topic, writer=None):
    with closing(writer or bench.transaction()) as writer:
        write(writer, topic)
        writer.commit()


def test_junk_records_all_reach_a_dead_letter_topic_with_a_low_limit(real, make_service):
    service = make_service(kafka={"client": real.client})
    service.topics.create(f"{service.name}.dead-letters", config=SMALL)
    service.send(JUNK[:300])
    worker = service.start()
    worker.wait_until(lambda: len(service.dead_letters()) >= 300, "the dead letters")
    assert [message.value() for message in service.dead_letters()] == JUNK[:300]
    assert "starting again" not in worker.log


@pytest.mark.parametrize("write", [write_singly, write_at_once])
def test_batches_fit_outside_transactions_too(real, write):
    partition = real.topic(config=SMALL)
    writer = real.closed_later(real.connect(compression_type="lz4").writer())
    write(writer, partition.topic)
    writer.append(partition, b"last", bytes(99_000))
    assert real.visible(partition) == [*JUNK, bytes(99_000)]


@pytest.mark.parametrize("write", [write_singly, write_at_once])
def test_a_lowered_limit_costs_one_transaction(real, write):
    partition, writer = real.topic(), real.transaction()
    writer.append(partition, b"key", b"aborted")
    lower = ConfigEntry("max.message.bytes", "100000", incremental_operation=AlterConfigOpType.SET)
    resource = ConfigResource("topic", partition.topic, incremental_configs=[lower])
    real.topics.admin.incremental_alter_configs([resource])[resource].result(30)
    wait_for(lambda: SMALL.items() <= real.topics.config(partition.topic).items(), "the limit")
    with pytest.raises(KafkaTroubleError, match="was lowered to 100000"):
        commit(real, write, partition.topic, writer)
    commit(real, write, partition.topic)
    real.settle(partition)
    assert real.visible(partition) == JUNK


def test_a_limit_that_may_not_be_read_is_found_by_trying(real, monkeypatch):
    partition = real.topic(config={"max.message.bytes": "200000"})
    monkeypatch.setattr(real.cluster, "topic_config", lambda topic: {})
    with pytest.raises(KafkaTroubleError, match="Grant DescribeConfigs"):
        commit(real, write_at_once, partition.topic)
    commit(real, write_at_once, partition.topic)
    real.settle(partition)
    assert real.visible(partition) == JUNK

    def keep_trying():
        for _ in range(5):
            with pytest.raises(KafkaTroubleError), closing(real.cluster.writer()) as writer:
                writer.append(partition, b"key", bytes(300_000))

    with pytest.raises(KafkaRefusalError):
        keep_trying()


@pytest.mark.parametrize(
    ("codec", "large"),
    [("zstd", "value"), ("zstd", "key"), ("gzip", "value"), ("lz4", "value"), ("snappy", "key")],
)
def test_a_poll_is_bounded_in_unpacked_bytes_and_loses_nothing(real, codec, large):
    partition, count, padding = real.topic(), 400, bytes(100_000)
    numbers = [b"%d" % number for number in range(count)]
    keys, values = (numbers, [padding] * count)[:: 1 if large == "value" else -1]
    real.send(partition, values, keys=keys, options={"compression.type": codec})
    reader, read, sizes = real.reader({partition: 0}), [], []

    def finished():
        polled = reader.poll(0.1, 10_000)
        read.extend(polled.keys if large == "value" else polled.values)
        sizes.append(len(polled) * len(padding))
        assert reader.position(partition) == len(read)
        return len(read) >= count

    wait_for(finished, "every record", 30)
    assert read == numbers
    assert max(sizes) <= MAX_POLL_BYTES + 100 * len(padding)  # confluent's looks are 100 apart


def topic_with_one_batch(bench, codec, values):
    partition = bench.topic()
    limits = dict.fromkeys(("batch.size", "message.max.bytes"), 10**9)
    options = limits | {"compression.type": codec, "linger.ms": 30_000}
    producer = bench.topics.producer(**options)
    producer.list_topics(partition.topic, 30)
    for value in values:
        producer.produce(partition.topic, value, partition=0)
    assert producer.flush(60) == 0
    return partition


@pytest.mark.parametrize("real", ["kafka-python"], indirect=True)
@pytest.mark.parametrize("codec", ["zstd", "gzip", "lz4"])
def test_a_batch_that_unpacks_to_a_huge_size_is_read_in_little_memory(real, codec):
    count, value = 160, bytes(10**6)
    partition = topic_with_one_batch(real, codec, [value] * count)
    load_framing_kernels()
    reader, offsets = real.reader({partition: 3}), []

    def finished():
        polled = reader.poll(0.1, 1000)
        assert all(each == value for each in polled.values)
        offsets.extend(polled.offsets.tolist())
        return reader.position(partition) == count

    tracemalloc.start()
    try:
        wait_for(finished, "every record", 60)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert offsets == list(range(3, count))
    assert peak < 100 * 10**6


@pytest.mark.parametrize("real", ["kafka-python"], indirect=True)
def test_a_record_over_the_limit_is_refused_by_its_offset_and_can_be_skipped(real):
    partition = topic_with_one_batch(real, "zstd", [b"before", bytes(10**8), b"after"])
    reader = real.reader({partition: 0})
    assert real.take(reader, 1) == [(0, b"before")]
    assert reader.position(partition) == 1
    for refusing in (reader, real.reader({partition: 1})):
        with pytest.raises(KafkaRefusalError, match=r"offset 1 unpacks to over.*--to-offset 2"):
            real.take(refusing, 1)
    assert real.take(real.reader({partition: 2}), 1) == [(2, b"after")]


@pytest.mark.parametrize("real", ["confluent"], indirect=True)
def test_a_batch_that_confluent_will_not_unpack_is_a_refusal(real):
    partition = topic_with_one_batch(real, "zstd", [bytes(10**6)] * 160)
    with pytest.raises(KafkaRefusalError, match=r'kafka\.client = "kafka-python"'):
        real.take(real.reader({partition: 0}), 1)
