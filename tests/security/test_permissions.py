import time
from contextlib import closing

import pytest
from security.cluster import IMPATIENT, PASSWORD, documented_grants
from support.reference import essence, one_by_one
from support.streams import FEATURES, mixed_records
from support.topics import wait_for

from stream_nb.consumers.config.kafka import KafkaSettings
from stream_nb.consumers.kafka.connect import connect
from stream_nb.consumers.kafka.port import KafkaRefusalError, Partition

# Which permissions a worker needs does not depend on its client. How a refusal comes to light
# does, and is tested on both through the port.
on_one_client = pytest.mark.parametrize("client", ["kafka-python"])


def test_the_documented_acls_and_topics_are_enough_and_no_secret_is_logged(secured, service):
    secured.create_documented_topics(service.name)
    secured.allow(documented_grants(service))
    service.configure(
        kafka={"sasl_password_file": None},
        snapshots={"every_records": 50, "keep": 2, "keep_hourly": 0},
    )
    secret = {"STREAM_NB_KAFKA__SASL_PASSWORD": PASSWORD}
    worker = service.start("--log-level", "debug", env=secret)
    records = mixed_records(400, labelled=1)
    for sent in range(100, 500, 100):
        # One batch and one snapshot at a time, so that the rollback's target is known.
        started = time.time()
        service.send(records[sent - 100 : sent], options={"linger.ms": 1000})
        worker.reaches("records_total", sent).reaches("last_snapshot_timestamp_seconds", started)
    service.send([b"{"])
    worker.reaches("records_total", 401)
    log = f"{service.name}.learning-log"
    worker.wait_until(lambda: service.topics.span(log)[0] > 0, "the log to be trimmed")
    assert essence(service.predictions()) == one_by_one(records, FEATURES)
    assert len(service.dead_letters()) == 1

    service.configure(kafka=secured.sasl())
    rolled = service.model_command("rollback")
    assert rolled.returncode == 0, rolled.stderr
    assert service.model()["model_version"] == 300
    worker.wait_until(lambda: worker.metric("model_version") == 300, "the rollback")
    worker.stop()
    assert "starting again" not in worker.log
    assert "7c1f" not in worker.log + rolled.stdout + rolled.stderr


@on_one_client
@pytest.mark.parametrize(
    ("kind", "suffix", "operation"),
    [
        ("topic", "-in", "Read"),
        ("topic", ".", "Read"),
        ("topic", ".", "Write"),
        ("group", "", "Read"),
        ("transactional id", "-", "Write"),
    ],
)
def test_each_documented_acl_is_needed_and_named(secured, service, kind, suffix, operation):
    secured.create_documented_topics(service.name)
    grants, name = documented_grants(service), service.name + suffix
    (missing,) = (g for g in grants if (g[0], g[1], g[3]) == (kind, name, operation))
    # With Describe the worker gets as far as the operation itself.
    secured.allow({*grants, (*missing[:3], "Describe")} - {missing})
    service.send(mixed_records(10, labelled=1))
    status, message = service.start().failure()
    assert status == 1
    assert name in message
    assert kind.split()[0] in message.lower().partition("check this")[0]
    assert "ACLs" in message


@on_one_client
def test_a_worker_that_may_not_trim_warns_and_goes_on(secured, service):
    secured.create_documented_topics(service.name)
    secured.allow(grant for grant in documented_grants(service) if grant[3] != "Delete")
    service.configure(snapshots={"every_records": 1, "keep": 2, "keep_hourly": 0})
    worker, records = service.start(), mixed_records(40, labelled=1)
    for sent in range(10, 50, 10):
        started = time.time()
        service.send(records[sent - 10 : sent])
        worker.reaches("records_total", sent).reaches("last_snapshot_timestamp_seconds", started)
    worker.stop()
    for topic in (f"{service.name}.learning-log", f"{service.name}.snapshots"):
        assert worker.log.count(f"{topic!r} may not be trimmed") == 1
        assert service.topics.span(topic)[0] == 0
    assert "starting again" not in worker.log
    assert essence(service.predictions()) == one_by_one(records, FEATURES)


def read(cluster, partition):
    with closing(cluster.reader()) as reader:
        reader.seek({partition: 0})
        wait_for(lambda: reader.poll(0.1, 1), "a refusal", 20)


def join(cluster, partition):
    with closing(cluster.member(partition.topic, [partition.topic])) as member:
        wait_for(lambda: member.poll(0.1, 1), "a refusal", 20)


def write(cluster, partition):
    with closing(cluster.writer(partition.topic)) as writer:
        writer.begin()
        writer.append(partition, b"key", b"value")
        writer.commit()


REFUSED_CALLS = {
    "read": ("topic", "Read", read),
    "write": ("topic", "Write", write),
    "trim": ("topic", "Delete", lambda cluster, partition: cluster.delete_before(partition, 0)),
    "create": ("topic", "Create", lambda cluster, p: cluster.create_topic(f"{p.topic}-2", 1, {})),
    "join": ("group", "Read", join),
    "take an id": ("transactional id", "Write", write),
}


@pytest.mark.parametrize("call", REFUSED_CALLS)
def test_a_refusal_names_what_was_refused(secured, service, client, call):
    kind, operation, attempt = REFUSED_CALLS[call]
    grants = {(k, op) for k, refused, _ in REFUSED_CALLS.values() for op in (refused, "Describe")}
    secured.allow([(k, service.input, "prefixed", op) for k, op in grants - {(kind, operation)}])
    settings = KafkaSettings(client=client, **secured.sasl())
    with closing(connect(settings)) as cluster, pytest.raises(KafkaRefusalError) as refused:
        attempt(cluster, Partition(service.input, 0))
    cause, _, remedy = str(refused.value).partition("Check this")
    assert service.input in cause
    assert kind.split()[0] in cause.lower()
    assert "ACLs" in remedy


@on_one_client
def test_a_topic_that_may_not_be_created_is_named_with_its_command(secured, service):
    secured.allow(documented_grants(service))
    status, message = service.start().failure()
    assert status == 1
    assert f"--create --topic {service.name}.learning-log --partitions 1" in message


def test_a_wrong_password_stops_the_worker_and_is_not_logged(service, client):
    service.configure(kafka={"sasl_password_file": None, "options": IMPATIENT.get(client, {})})
    secret = {"STREAM_NB_KAFKA__SASL_PASSWORD": "wrong-7c1f"}
    worker = service.start("--log-level", "debug", env=secret)
    status, message = worker.failure()
    assert status == 1
    assert "sasl_username" in message
    assert "7c1f" not in worker.log
