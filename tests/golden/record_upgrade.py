"""Records what a released build leaves behind, for tests/service/test_upgrade.py.

    PYTHONPATH=tests RELEASE/.venv/bin/python tests/golden/record_upgrade.py NEW_FILE

It is written for commit c3b901a. Record a later release in a new file: never replace one.
"""

import lzma
import signal
import sys
import tempfile
from pathlib import Path

import msgspec
from confluent_kafka import TopicPartition
from confluent_kafka.admin import ConfigResource
from support.service import Service
from support.streams import FEATURES, mixed_records
from support.topics import wait_for

from stream_nb.consumers.kafka.local_broker import LocalBroker

# What this worker's last step forwards is committed to the join topic, and never read.
DIES_AFTER_FORWARDING = """
import os
from stream_nb.consumers.service.session import Session
step = Session._step
def step_and_die(session, runs):
    step(session, runs)
    if any(run.partition.topic == "upgraded-in" for run in runs):
        os.kill(os.getpid(), 9)
Session._step = step_and_die
import stream_nb.consumers.__main__
"""
SECTIONS = {
    "topics": {"inputs": ["upgraded-in"]},
    "model": {"mode": "adaptive"},
    "labels": {"wait": "5200w", "sources": [{"topic": "upgraded-labels"}]},
    "snapshots": {"keep": 10},
}


def records(count, first_id, labelled):
    made = mixed_records(count, seed=first_id, first_id=first_id, labelled=labelled)
    return [record | {"size": record["size"] and round(record["size"], 2)} for record in made]


def run_service(service):
    labels_to_come = {}
    probes = [record | {"id": None} for record in records(12, 9000, labelled=0)]

    def send(topic, messages):
        for partition in (0, 1):
            service.topics.send(topic, messages[partition::2], partition=partition)

    def events(first_id, count):
        made = records(count, first_id, labelled=1)
        labels_to_come.update({record["id"]: record.pop("label") for record in made})
        return made

    def send_labels(ids):
        send("upgraded-labels", [{"id": id, "label": labels_to_come.pop(id)} for id in ids])

    def probe(worker):
        done = worker.metric("unlearned_events_total", reason="no_id")
        service.send(probes, partition=1)
        worker.reaches("unlearned_events_total", done + len(probes), reason="no_id")
        return service.predictions()[-len(probes) :]

    # Each clean stop leaves a snapshot and the drift references.
    send(service.input, records(2900, 0, labelled=1) + events(3000, 200))
    service.start().reaches("waiting_records", 200, kind="event").stop()
    send_labels(range(3000, 3080))
    worker = service.start().reaches("model_version", 2980)
    snapshot_answers = probe(worker)
    worker.stop()

    # The log's tail: rows labelled on arrival, and late ones. Then 20 labels before their events.
    worker = service.start().ready()
    send(service.input, records(100, 4000, labelled=1) + events(5000, 100))
    worker.reaches("waiting_records", 220, kind="event")
    unsent = events(6000, 20)
    send_labels([*range(3080, 3110), *range(5000, 5030), *range(6000, 6020)])
    worker.reaches("model_version", 3140).reaches("waiting_records", 20, kind="label")
    file_answers = probe(worker)
    worker.kill()
    file = service.path.with_suffix(".snb")
    assert service.model_command("export", file).returncode == 0

    service.send(events(7000, 10), partition=0)
    send_labels([5030])
    dying = service.start(command=[sys.executable, "-c", DIES_AFTER_FORWARDING])
    assert dying.process.wait(90) == -signal.SIGKILL
    wait_for(lambda: 7009 in [p["id"] for p in service.predictions()], "the last step")
    return {
        "sections": SECTIONS,
        "features": FEATURES,
        "events_to_come": unsent,
        "labels_to_come": [{"id": id, "label": label} for id, label in labels_to_come.items()],
        "shown": service.model(),
        "model_file": file.read_bytes(),
        "probes": probes,
        "snapshot_answers": snapshot_answers,
        "file_answers": file_answers,
    }


def dump_topic(topics, topic):
    (described,) = topics.admin.describe_configs([ConfigResource("topic", topic)]).values()
    messages = topics.read(topic)
    return {
        "settings": {k: e.value for k, e in described.result(30).items() if e.source == 1},
        "partitions": [
            {
                "span": topics.span(topic, partition),
                "messages": [
                    (m.offset(), m.timestamp()[1], m.key(), m.value(), m.headers())
                    for m in messages
                    if m.partition() == partition
                ],
            }
            for partition in topics.partitions(topic)
        ],
    }


def dump_kafka(topics, group):
    names = [t for t in sorted(topics.admin.list_topics(timeout=30).topics) if t.startswith(group)]
    consumer = topics.consumer(**{"group.id": group})
    every = [TopicPartition(t, p) for t in names for p in topics.partitions(t)]
    committed = consumer.committed(every, 30)
    consumer.close()
    return {
        "name": group,
        "topics": {topic: dump_topic(topics, topic) for topic in names},
        "group_offsets": [(c.topic, c.partition, c.offset) for c in committed if c.offset >= 0],
    }


if __name__ == "__main__":
    with LocalBroker() as broker, tempfile.TemporaryDirectory() as folder:
        service = Service(broker.bootstrap, Path(folder), FEATURES, partitions=0)
        service.name, service.input = "upgraded", "upgraded-in"
        service.configure(**SECTIONS)
        for topic in ("upgraded-in", "upgraded-labels"):
            service.topics.create(topic, 2)
        try:
            recorded = run_service(service) | dump_kafka(service.topics, service.name)
        finally:
            service.close()
    with lzma.open(sys.argv[1], "xb") as file:
        file.write(msgspec.msgpack.encode(recorded))
