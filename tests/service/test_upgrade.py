"""Today's worker takes over all that commit c3b901a stored.

`golden/upgrade-v1.msgpack.xz` was made by `golden/record_upgrade.py`, with that build and a real
broker. An adaptive service with `[labels]` and a feature of every kind ran on two partitions, and
was killed. The file holds every topic's settings and committed messages, the group's offsets, an
exported model, and what that build answered. Never record it again. The service left:

- two snapshots, drift references, and a log whose tail has on-arrival rows and late rows with
  their evidence;
- 160 waiting events, 20 early labels and 140 remembered ids;
- 10 events and a label that were forwarded to the join topic, and not yet read from it.

Adaptive learning may change, so probabilities are compared only for a model as it was loaded.
"""

import lzma
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from pathlib import Path

import msgspec
import pytest
from confluent_kafka import TopicPartition
from support.streams import mixed_records
from support.topics import wait_for
from support.verifier import model_faults, output_faults, parsed, with_late_labels

GOLDEN = Path(__file__).parents[1] / "golden/upgrade-v1.msgpack.xz"
# The recorded timestamps must be kept, whatever today's date is.
TIMELESS = {"retention.ms": "-1", "message.timestamp.after.max.ms": str(2**63 - 1)}


def load_partition(topics, topic, partition, span, messages):
    """Each gap in the offsets was a commit marker, so the messages before it are a transaction."""
    transactional = len(messages) < span[1]
    options = {"transactional.id": f"loader-{topic}-{partition}", "retry.backoff.ms": 10}
    producer = topics.producer(**options if transactional else {})
    if transactional:
        producer.init_transactions(30)
    for _, run in groupby(enumerate(messages), lambda pair: pair[1][0] - pair[0]):
        if transactional:
            producer.begin_transaction()
        for _, (_, timestamp, key, value, headers) in run:
            headers = headers and list(map(tuple, headers))
            producer.produce(topic, value, key, partition, timestamp=timestamp, headers=headers)
        assert producer.flush(30) == 0
        if transactional:
            producer.commit_transaction(30)
    wait_for(lambda: list(topics.span(topic, partition)) == span, f"all of {topic}-{partition}")


def load_topic(topics, topic, settings, partitions):
    topics.create(topic, len(partitions), settings | TIMELESS)
    for number, partition in enumerate(partitions):
        load_partition(topics, topic, number, **partition)
    assert [[m.offset(), m.timestamp()[1], m.key(), m.value()] for m in topics.read(topic)] == [
        message[:4] for partition in partitions for message in partition["messages"]
    ]


@pytest.fixture
def old():
    return msgspec.msgpack.decode(lzma.decompress(GOLDEN.read_bytes()))


@pytest.fixture
def service(make_service, old):
    """The stored bytes name their topics, so a broker can hold this service only once."""
    service = make_service(old["features"], partitions=0)
    service.name, (service.input,) = old["name"], old["sections"]["topics"]["inputs"]
    service.configure(**old["sections"])
    topics = service.topics
    with ThreadPoolExecutor(len(old["topics"])) as pool:
        list(pool.map(lambda name: load_topic(topics, name, **old["topics"][name]), old["topics"]))
    group = topics.consumer(**{"group.id": service.name})
    group.commit(offsets=[TopicPartition(*at) for at in old["group_offsets"]], asynchronous=False)
    group.close()
    return service


def assert_answers(service, worker, probes, expected):
    version = expected[0]["model_version"]
    worker.wait_until(lambda: worker.metric("model_version") == version, "the replaced model")
    done = worker.metric("unlearned_events_total", reason="no_id")
    service.send(probes, partition=1)
    worker.reaches("unlearned_events_total", done + len(probes), reason="no_id")
    for answer, before in zip(service.predictions()[-len(probes) :], expected, strict=True):
        assert (answer["model_version"], answer["prediction"]) == (version, before["prediction"])
        # Another processor may round the last bits otherwise.
        assert answer["probabilities"] == pytest.approx(before["probabilities"], rel=1e-9)


def test_a_worker_takes_over_what_the_first_release_stored(service, old, tmp_path):
    topics, labels_topic = service.topics, old["sections"]["labels"]["sources"][0]["topic"]
    shown = service.model()
    for key in ("mode", "model_version", "class_counts", "offsets", "snapshots"):
        assert shown[key] == old["shown"][key]

    # The forwarded label is joined, and the forwarded events wait with the rest.
    worker = service.start().reaches("model_version", 3141)
    worker.wait_until(lambda: worker.metric("waiting_records", kind="event") == 169, "the events")
    assert worker.metric("waiting_records", kind="label") == 20

    # Ids that the old build joined are remembered, so these repeats teach nothing.
    old_labels = list(map(parsed, topics.read(labels_topic)))
    joined = [late for late in old_labels if late["id"] < 5030]
    topics.send(labels_topic, joined + old["labels_to_come"])
    service.send(old["events_to_come"])
    worker.reaches("model_version", 3330).reaches("late_labels_total", 140, outcome="duplicate")
    worker.wait_until(lambda: worker.metric("waiting_records") == 0, "nothing to wait")
    outcomes = {s.labels["outcome"]: s.value for s in worker.samples("late_labels_total")}
    assert outcomes == {"joined": 190, "duplicate": 140, "conflict": 0, "orphan": 0, "assumed": 0}
    assert worker.metric("scored_total", basis="as_served") == 190
    events, labels = map(parsed, topics.read(service.input)), old_labels + old["labels_to_come"]
    assert model_faults(with_late_labels(events, labels), old["features"], service.model()) == []

    # New references would test nothing in their first 3,000 records.
    assert worker.metric("drift_events_total") == 0
    shifted = mixed_records(1000, first_id=10_000, labelled=0)
    service.send([record | {"size": 50 + record["id"] % 7} for record in shifted])
    worker.reaches("feature_drift_events_total", 1, feature="size")
    worker.reaches("waiting_records", 1000, kind="event")

    (snapshot,) = (s["id"] for s in old["shown"]["snapshots"] if s["model_version"] == 2980)
    rolled_back = service.model_command("rollback", "--to", snapshot)
    assert rolled_back.returncode == 0, rolled_back.stderr
    assert_answers(service, worker, old["probes"], old["snapshot_answers"])
    (tmp_path / "old.snb").write_bytes(old["model_file"])
    imported = service.model_command("import", tmp_path / "old.snb")
    assert imported.returncode == 0, imported.stderr
    assert_answers(service, worker, old["probes"], old["file_answers"])

    worker.stop()
    assert output_faults(topics, [service.input], service.name) == []
    assert "damaged" not in worker.log
