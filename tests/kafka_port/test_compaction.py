"""Compacted inputs and outputs, on either client."""

import json
import time
from contextlib import suppress

import pytest
from kafka.record.memory_records import MemoryRecords
from support.service import run_command
from support.streams import mixed_records
from support.topics import as_bytes, wait_for

from stream_nb.consumers.kafka.port import KafkaRefusalError

COMPACTED = {"cleanup.policy": "compact"}
EAGERLY = {"segment.ms": "100", "delete.retention.ms": "1", "min.cleanable.dirty.ratio": "0.001"}


def has_emptied_marker(broker, topic):
    for segment in broker.segments(topic):
        with suppress(FileNotFoundError):  # the cleaner has replaced it
            batches = MemoryRecords(segment.read_bytes())
            while batches.has_next():
                batch = batches.next_batch()
                if batch.is_control_batch and not batch.records_count:
                    return True
    return False


def test_a_marker_that_the_cleaner_has_emptied_is_read_past(
    frail_broker, frail_benches, make_service
):
    """KAFKA-7467: it keeps the last batch of each producer, without its record."""
    bench = frail_benches[0]
    source = bench.topic(config=COMPACTED | EAGERLY)
    records = iter(mixed_records(2000))
    transactional = {"transactional.id": bench.name}
    crashed = bench.topics.producer(**transactional)
    crashed.init_transactions(30)
    crashed.begin_transaction()
    crashed.produce(source.topic, b"aborted", b"aborted")
    assert crashed.flush(30) == 0
    bench.topics.producer(**transactional).init_transactions(30)
    other, sent = bench.topics.producer(), []

    def write_on():
        sent.append(as_bytes(next(records)))
        other.produce(source.topic, sent[-1], b"%d" % len(sent))
        assert other.flush(30) == 0
        time.sleep(0.1)
        return has_emptied_marker(frail_broker, source.topic)

    wait_for(write_on, "an emptied marker", 60)
    for each in frail_benches:
        taken = each.take(each.reader({source: 0}), len(sent))
        assert [value for _, value in taken] == sent

    service = make_service(bootstrap=frail_broker.bootstrap, topics={"inputs": [source.topic]})
    checked = run_command("check", "-c", service.path)
    assert checked.returncode == 0, checked.stdout + checked.stderr
    assert f"of {len(sent)} records" in checked.stdout
    service.start().reaches("records_total", len(sent))
    assert len(service.predictions()) == len(sent)


@pytest.mark.parametrize("keys", [[b"k", None, b"k"], [None, b"k"], [b"k", None, None]])
def test_a_batch_with_any_keyless_record_is_refused_for_good(real, keys):
    output, bystander = real.topic(config=COMPACTED), real.topic()
    writer = real.transaction()
    with pytest.raises(KafkaRefusalError, match=r"cleanup\.policy=compact") as refusal:  # noqa: PT012
        writer.send_many(bystander.topic, [None], [b"v"])
        writer.send_many(output.topic, keys, [b"v"] * len(keys), 0)
        writer.commit()
    assert output.topic in str(refusal.value)


def test_a_refusal_is_not_hidden_by_the_sends_after_it(real):
    output, bystander = real.topic(config=COMPACTED), real.topic()
    writer = real.transaction()
    with pytest.raises(KafkaRefusalError, match=r"cleanup\.policy=compact"):  # noqa: PT012
        writer.send_many(output.topic, [b"k", None], [b"v", b"v"], 0)
        time.sleep(1)  # for the broker's answer
        writer.send_many(bystander.topic, [None], [b"v"])
        writer.commit()


def test_a_compacted_output_is_named_and_serves_until_a_record_has_no_key(real, make_service):
    service = make_service(kafka={"client": real.client})
    output = f"{service.name}.predictions"
    service.topics.create(output, config=COMPACTED)
    warning = f"topic {output!r} has cleanup.policy=compact"
    checks = json.loads(run_command("check", "--json", "-c", service.path).stdout)["checks"]
    assert [each["status"] for each in checks if warning in each["message"]] == ["warning"]

    records = mixed_records(20)
    service.send(records[:10], keys=[b"%d" % number for number in range(10)])
    worker = service.start().reaches("records_total", 10)
    assert warning in worker.log
    service.send(records[10:], keys=[b"k", None] * 5)
    status, message = worker.failure()
    assert status == 1
    assert "cleanup.policy=compact" in message
    assert output in message
    assert "starting again" not in worker.log
