"""Records what commit 80bb86f leaves behind, for tests/service/test_upgrade.py.

    PYTHONPATH=RELEASE/tests RELEASE/.venv/bin/python tests/golden/record_upgrade_v2.py NEW_FILE

Record a later release in a new file: never replace one.
"""

import json
import lzma
import signal
import sys
import tempfile
import time
from pathlib import Path

import msgspec
from support.service import Service
from support.streams import FEATURES, mixed_records

from stream_nb.consumers.dev.local_broker import LocalBroker

# Everything happens three years ago, so that what waits is overdue on any machine.
SHIFT_S = 3 * 365 * 86_400
IN_THE_PAST = f"""
import time
seconds = time.time
time.time = lambda: seconds() - {SHIFT_S}
time.time_ns = lambda: int(time.time() * 1e9)
"""
# What this worker's last step forwards is committed to the join topic, and never read.
DIE_AFTER_FORWARDING = """
import os
from stream_nb.consumers.worker.session import Session
step = Session._step
def step_and_die(session, messages):
    rest = step(session, messages)
    if len(messages) and any(p.topic == "upgraded2-in" for p in messages.partitions):
        os.kill(os.getpid(), 9)
    return rest
Session._step = step_and_die
"""
SERVE = "import stream_nb.consumers.__main__"
DERIVED = {
    "visits": {"derive": "count", "by": "card", "half_life": "1h"},
    "spend": {"derive": "ratio", "of": "size", "by": "card", "half_life": "30d"},
    "risk": {"derive": "label_share", "of": "c", "by": "card", "half_life": 4},
    "novel": {"derive": "is_new", "of": "colour", "by": "card"},
    "hour": {"derive": "hour"},
}
SECTIONS = {
    "record": {"time": "at"},
    "topics": {"inputs": ["upgraded2-in"]},
    "model": {"mode": "adaptive"},
    "labels": {"wait": "1h", "otherwise": "a", "sources": [{"topic": "upgraded2-labels"}]},
    "history": {"max_keys": 5000},
    "http": {"predict": True},
    "snapshots": {"keep": 10},
}


def now_ms():
    return int((time.time() - SHIFT_S) * 1000)


def payments(count, first_id, labelled=1):
    made = mixed_records(count, seed=first_id, first_id=first_id, labelled=labelled)
    for payment in made:
        payment["size"] = payment["size"] and round(payment["size"], 2)
        payment["card"] = payment["id"] % 40
        payment["at"] = 1_700_000_000 + 10 * payment["id"]
    return made


def run_service(service):
    labels_to_come = {}
    probes = payments(12, 4000, labelled=0)

    def start(patch=""):
        return service.start(command=[sys.executable, "-c", IN_THE_PAST + patch + SERVE])

    def send(topic, messages):
        for partition in (0, 1):
            part = messages[partition::2]
            service.topics.send(topic, part, partition=partition, timestamp=now_ms())

    def events(first_id, count):
        """Those of class a never get a label."""
        made = payments(count, first_id)
        labels = {record["id"]: record.pop("label") for record in made}
        labels_to_come.update({id: label for id, label in labels.items() if label != "a"})
        return made

    def send_labels(ids):
        late = [{"id": id, "label": labels_to_come.pop(id)} for id in ids if id in labels_to_come]
        send("upgraded2-labels", late)
        return len(late)

    def probe(worker):
        time.sleep(2)  # until the copy that answers has caught up
        return [json.loads(worker.get("/predict", json.dumps(p).encode())[1]) for p in probes]

    # With a short wait, events are joined and assumed. Each clean stop leaves a snapshot.
    service.configure(labels={"wait": "10s"}, history={"max_keys": 4000})
    send(service.input, payments(2900, 0) + events(2900, 200))
    send_labels(range(2900, 3100))
    start().reaches("model_version", 3100).stop()

    # The log's tail has a new config, and labelled rows. Events wait, some with their labels.
    service.configure(**SECTIONS)
    worker = start().ready()
    send(service.input, payments(100, 3100) + events(3200, 150))
    worker.reaches("model_version", 3200).reaches("waiting_records", 150, kind="event")
    unsent = events(3400, 20)
    send_labels(range(3200, 3280))
    early = send_labels(range(3400, 3420))
    worker.reaches("waiting_records", early, kind="label")
    file_answers = probe(worker)
    worker.kill()
    file = service.path.with_suffix(".snb")
    assert service.model_command("export", file).returncode == 0

    service.topics.send(service.input, events(3350, 10), partition=0, timestamp=now_ms())
    assert start(DIE_AFTER_FORWARDING).process.wait(90) == -signal.SIGKILL
    assert 3359 in [prediction["id"] for prediction in service.predictions()]
    last_file = service.path.with_suffix(".last.snb")
    assert service.model_command("export", last_file).returncode == 0
    return {
        "sections": SECTIONS,
        "features": FEATURES | DERIVED,
        "time": now_ms(),
        "events_to_come": unsent,
        "labels_to_come": [{"id": id, "label": label} for id, label in labels_to_come.items()],
        "shown": service.model(),
        "model_file": file.read_bytes(),
        "history": msgspec.msgpack.decode(last_file.read_bytes()[24:])["history"],
        "probes": probes,
        "file_answers": file_answers,
    }


def record(bootstrap, folder):
    service = Service(bootstrap, folder, FEATURES | DERIVED, partitions=0)
    service.name, service.input = "upgraded2", "upgraded2-in"
    service.configure(**SECTIONS)
    for suffix in ("-in", "-labels", ".predictions", ".drift"):
        service.topics.create(service.name + suffix, 2, {"retention.ms": "-1"})
    try:
        return {"name": service.name, **run_service(service)}
    finally:
        service.close()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        data_dir = Path(folder) / "broker"
        with LocalBroker(data_dir=data_dir) as broker:
            recorded = record(broker.bootstrap, Path(folder))
        # This release stores the ids of topics, which only the broker's own files can keep.
        recorded["broker_files"] = {
            str(path.relative_to(data_dir)): path.read_bytes()
            for path in sorted(data_dir.glob("kafka-data/**/*"))
            if path.is_file()
        }
    with lzma.open(sys.argv[1], "xb") as file:
        file.write(msgspec.msgpack.encode(recorded))
