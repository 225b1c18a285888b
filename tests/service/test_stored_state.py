import re

from confluent_kafka import TopicPartition
from msgspec.structs import replace
from support.reference import essence, one_by_one
from support.streams import FEATURES, mixed_records

from stream_nb import NaiveBayes
from stream_nb.consumers.config import SnapshotSettings
from stream_nb.consumers.model_store.snapshots import MANIFEST, Chunks, Manifest, worth_keeping


def feed(service, worker, records):
    """Send the records, and wait until the worker has served them."""
    served = worker.metric("records_total")
    service.send(records)
    return worker.reaches("records_total", served + len(records))


def snapshots_taken(worker, count):
    worker.wait_until(lambda: worker.log.count("] snapshot ") >= count, f"snapshot {count}")


def test_old_state_is_trimmed_and_damaged_snapshots_fall_back(make_service):
    settings = {"every_records": 100, "keep": 3, "keep_hourly": 0}
    service = make_service(snapshots=settings)
    records = mixed_records(700, labelled=1)
    for record in records[:100]:  # a model of several chunks
        record["note"] = [f"{record['id']}-{token}" for token in range(700)]
    worker = service.start()
    for part in range(6):
        snapshots_taken(feed(service, worker, records[part * 100 :][:100]), part + 1)
    worker.stop()
    newest, second, third = service.model()["snapshots"]
    assert [s["model_version"] for s in (newest, second, third)] == [600, 500, 400]
    assert newest["bytes"] > 2_000_000
    topic = f"{service.name}.snapshots"
    assert service.topics.span(f"{service.name}.learning-log")[0] > 0
    assert service.topics.span(topic, 1)[0] > 0

    # As compaction would leave them: one torn, one with a chunk of other bytes.
    manifests = {
        m.key().decode(): m.value() for m in service.topics.read(topic) if not m.partition()
    }
    for snapshot, chunk in ((newest, None), (second, b"garbage")):
        service.topics.send(topic, [chunk], keys=[f"{snapshot['id']}/1"], partition=1)
        stretched = stretch(manifests[snapshot["id"]], service.topics.span(topic, 1)[1] - 1)
        service.topics.send(topic, [stretched], keys=[snapshot["id"]], partition=0)
    service.topics.send(topic, [b"not a manifest"], keys=["other"], partition=0)

    worker = feed(service, service.start(), records[600:])
    assert worker.metric("damaged_snapshots_total") == 2
    assert re.search(rf"error.*damaged.*missing.*{newest['id']}", worker.log)
    assert re.search(rf"error.*damaged.*truncated.*{second['id']}", worker.log)
    assert "damaged snapshot manifest" in worker.log
    assert essence(service.predictions()) == one_by_one(records, FEATURES)


def stretch(message, last_offset):
    manifest = MANIFEST.open(message)
    return MANIFEST.seal(
        replace(manifest, chunks=replace(manifest.chunks, last_offset=last_offset))
    )


def test_an_idle_service_keeps_its_old_snapshots_for_rollback():
    minutes = [9003, 9002, 9001, 9000, 130, 125, 61, 5]
    manifests = [Manifest(Chunks(str(m), m, 0, 0, 0, 0), "worker", m * 60, m, []) for m in minutes]
    kept = worth_keeping(manifests, SnapshotSettings(keep=2, keep_hourly=3))
    assert [manifest.log_position for manifest in kept] == [9003, 9002, 9000, 125, 61]


def test_expired_or_rewound_group_offsets_never_repeat_history(service):
    records = mixed_records(300)
    feed(service, service.start(), records[:100]).stop()
    service.topics.delete_group(service.name)
    feed(service, service.start(), records[100:200]).stop()

    operator = service.topics.consumer(**{"group.id": service.name})
    operator.commit(offsets=[TopicPartition(service.input, 0, 0)], asynchronous=False)
    operator.close()
    assert "rewound" in feed(service, service.start(), records[200:]).log
    assert essence(service.predictions()) == one_by_one(records, FEATURES)


def test_input_that_expired_unread_stops_the_worker_until_the_loss_is_accepted(service):
    feed(service, service.start(), mixed_records(10)).stop()
    service.send(mixed_records(10, first_id=10))
    service.topics.trim(service.input, 15)
    status, message = service.start().failure()
    assert status == 1
    assert "must resume at offset 10, but runs from 15" in message
    variable, value = re.search(r"(STREAM_NB_\w+)=(\w+)", message).groups()
    service.start(env={variable: value}).reaches("records_total", 5)
    assert [p["id"] for p in service.predictions()] == [*range(10), *range(15, 20)]


def test_a_lost_log_stops_the_worker_until_the_model_is_replaced(service):
    records, log = mixed_records(30, labelled=1), f"{service.name}.learning-log"
    feed(service, service.start(), records[:10]).stop()
    worker = feed(service, service.start(), records[10:20])
    worker.kill()
    service.topics.trim(log, service.topics.span(log)[1])
    status, message = service.start().failure()
    assert status == 1
    assert "model rollback" in message

    listing = service.model_command("show").stderr
    snapshot = re.search(r"^([0-9a-f]{8}) ", listing, re.MULTILINE)[1]
    assert service.model_command("rollback", "--to", snapshot).returncode == 0
    feed(service, service.start(), records[20:]).stop()
    served = service.predictions()
    assert [p["id"] for p in served] == list(range(30))
    assert served[20]["model_version"] == 10

    for topic in (log, f"{service.name}.snapshots"):
        service.topics.delete(topic)
    assert "has committed offsets" in service.start().failure()[1]


def test_rollback_export_and_import_while_workers_run(make_service, tmp_path):
    service = make_service(partitions=2, snapshots={"every_records": 100})
    workers = [service.start(), service.start()]
    for worker in workers:
        worker.wait_until(lambda w=worker: len(w.samples("consumer_lag_records")) == 1, "its share")

    def all_at(version):
        for worker in workers:
            worker.wait_until(lambda w=worker: w.metric("model_version") == version, version)

    good = mixed_records(100, labelled=1)
    service.send(good, partition=0)
    all_at(100)
    workers[0].wait_until(lambda: any("] snapshot " in w.log for w in workers), "a snapshot")
    service.send([{"size": 1, "label": "poison"}] * 50, partition=1)
    all_at(150)
    assert service.model_command("export", tmp_path / "poisoned.snb").returncode == 0
    assert "poison" in NaiveBayes.load(tmp_path / "poisoned.snb").predict_proba_one({})

    assert service.model_command("rollback", "--to", "nothing").returncode == 2
    assert "model_version 100" in service.model_command("rollback").stdout
    for partition in (0, 1):
        service.send([{"size": 1, "label": "after"}], partition=partition)
    all_at(102)
    shown = service.model()
    assert set(shown["class_counts"]) == {"a", "b", "c", "after"}
    assert [s["origin"] for s in shown["snapshots"]] == ["rollback", "replaced", "worker"]

    warm = NaiveBayes({"size": "gaussian"}, mode="classic")
    warm.learn_one({"size": 1}, "warm")
    warm.save(tmp_path / "warm.snb")
    assert service.model_command("import", tmp_path / "warm.snb").returncode == 0
    all_at(1)
    service.send([{"id": "last", "size": 1}], partition=1)
    workers[0].wait_until(lambda: len(service.predictions()) == 153, "the last prediction")
    assert service.predictions()[-1]["probabilities"] == {"warm": 1}


def test_an_export_warm_starts_another_service_where_it_left_off(make_service, tmp_path):
    first, records = make_service(), mixed_records(200)
    feed(first, first.start(), records[:100]).stop()
    first.model_command("export", tmp_path / "m.snb")
    second = make_service(partitions=0, topics={"inputs": [first.input]})
    assert second.model_command("import", tmp_path / "m.snb").returncode == 0
    first.send(records[100:])
    second.start().reaches("records_total", 100)
    assert essence(second.predictions()) == one_by_one(records, FEATURES)[100:]


def test_features_may_come_and_go_but_not_change_kind(service):
    feed(service, service.start(), mixed_records(100)).stop()
    feed(service, service.start(), mixed_records(100, seed=1)).kill()  # these are only in the log
    before = service.model()

    service.configure(features={"colour": None, "age": "gaussian"})
    feed(service, service.start(), [{"age": 30, "label": "a"}]).stop()
    after = service.model()
    assert set(after["features"]) == {"size", "note", "new", "age"}
    assert all(after["features"][name] == before["features"][name] for name in ("size", "note"))
    assert after["features"]["age"]["classes"]["a"]["mean"] == 30

    service.configure(features={"size": "categorical"})
    status, message = service.start().failure()
    assert status == 2
    assert "'size' was learned as gaussian" in message
    assert "another `name`" in message


def test_an_unset_mode_follows_stored_state_and_another_is_refused(service):
    feed(service, service.start(), mixed_records(50)).kill()  # no snapshot, only the log
    service.configure(model={"mode": None})
    assert service.model()["mode"] == "classic"
    service.configure(model={"mode": "adaptive"})
    status, message = service.start().failure()
    assert status == 2
    assert "learned in classic mode" in message
