"""Today's worker takes over all that earlier releases stored.

Each `golden/upgrade-*.msgpack.xz` was made by a `golden/record_upgrade*.py`, with that release and
a real broker. An adaptive service with `[labels]` and a feature of every kind ran on two
partitions, and was killed. The file holds what Kafka then held, an exported model, and what that
release answered. Never record one again.

Adaptive learning may change, so probabilities are compared only for a model as it was loaded.
"""

import lzma
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from pathlib import Path

import msgspec
import pytest
from confluent_kafka import TopicPartition
from support.streams import FEATURES, mixed_records
from support.topics import wait_for
from support.verifier import model_faults, output_faults, parsed, with_late_labels

from stream_nb import NaiveBayes
from stream_nb.consumers.dev.local_broker import LocalBroker
from stream_nb.model.file import read_model

GOLDEN = Path(__file__).parents[1] / "golden"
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


def recorded(version):
    packed = (GOLDEN / f"upgrade-{version}.msgpack.xz").read_bytes()
    return msgspec.msgpack.decode(lzma.decompress(packed))


def same_service(make_service, old, **options):
    service = make_service(old["features"], partitions=0, **options)
    service.name, (service.input,) = old["name"], old["sections"]["topics"]["inputs"]
    service.configure(**old["sections"])
    return service


@pytest.fixture
def first_release(make_service):
    """Its messages in new topics. They name those, so a broker can hold this service only once."""
    old = recorded("v1")
    service = same_service(make_service, old)
    topics = service.topics
    with ThreadPoolExecutor(len(old["topics"])) as pool:
        list(pool.map(lambda name: load_topic(topics, name, **old["topics"][name]), old["topics"]))
    group = topics.consumer(**{"group.id": service.name})
    group.commit(offsets=[TopicPartition(*at) for at in old["group_offsets"]], asynchronous=False)
    group.close()
    return service, old


@pytest.fixture
def second_release(make_service, tmp_path):
    """Its local broker's own folder, since its messages hold the ids of their topics."""
    old = recorded("v2")
    for name, content in old["broker_files"].items():
        path = tmp_path / "broker" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    with LocalBroker(data_dir=tmp_path / "broker") as broker:
        yield same_service(make_service, old, bootstrap=broker.bootstrap), old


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


def test_a_worker_takes_over_what_the_first_release_stored(first_release, tmp_path):
    """Commit c3b901a left:

    - two snapshots, drift references, and a log whose tail has on-arrival rows and late rows with
      their evidence;
    - 160 waiting events, 20 early labels and 140 remembered ids;
    - 10 events and a label that were forwarded to the join topic, and not yet read from it.
    """
    service, old = first_release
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


def exported_history(service, path):
    exported = service.model_command("export", path)
    assert exported.returncode == 0, exported.stderr
    return read_model(path)[0].history.export()


def test_a_worker_takes_over_what_the_second_release_stored(second_release, tmp_path):
    """Commit 80bb86f ran with `otherwise` and derived features, years ago by its clock. It left:

    - a snapshot with a history, drift references, and a log whose tail has a changed config, rows,
      and what they and the joined labels added to the history;
    - 150 waiting events, some of which hold their labels, and a few early labels;
    - 10 events that were forwarded to the join topic, and not yet read from it.
    """
    service, old = second_release
    topics, labels_topic = service.topics, old["sections"]["labels"]["sources"][0]["topic"]
    shown = service.model()
    for key in ("mode", "model_version", "class_counts", "offsets", "snapshots"):
        assert shown[key] == old["shown"][key]
    history = exported_history(service, tmp_path / "taken-over.snb")
    assert history == msgspec.convert(old["history"], type(history))

    # All that waits is overdue, so it is learned as its label, or else as `otherwise`.
    topics.send(labels_topic, old["labels_to_come"], timestamp=old["time"])
    service.send(old["events_to_come"], timestamp=old["time"])
    worker = service.start().reaches("model_version", 3380)
    labels = list(map(parsed, topics.read(labels_topic)))
    learned = list(with_late_labels(map(parsed, topics.read(service.input)), labels, "a"))
    assert model_faults(learned, FEATURES, service.model()) == []
    late = Counter(record["label"] for record in learned if record["id"] >= 3200)
    assert worker.metric("late_labels_total", outcome="assumed") == late["a"]
    assert worker.metric("scored_total", basis="as_served") == late.total() == 180
    # The waiting events still had their cards, so each label counts in a share, and only once.
    groups = exported_history(service, tmp_path / "settled.snb").groups
    assert max(group.tallies[:2] for group in groups.values()) == (3380, 3380)

    # New references would test nothing in their first 3,000 records.
    assert worker.metric("drift_events_total") == 0
    shifted = mixed_records(1000, first_id=10_000, labelled=0)
    service.send([record | {"size": 50 + record["id"] % 7} for record in shifted])
    worker.reaches("feature_drift_events_total", 1, feature="size")
    worker.reaches("waiting_records", 1000, kind="event").stop()
    assert output_faults(topics, [service.input], service.name) == []
    assert "damaged" not in worker.log

    (tmp_path / "old.snb").write_bytes(old["model_file"])
    model = NaiveBayes.load(tmp_path / "old.snb", time="at")
    for probe, before in zip(old["probes"], old["file_answers"], strict=True):
        assert model.predict_proba_one(probe) == pytest.approx(before["probabilities"], rel=1e-9)
