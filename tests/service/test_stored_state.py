import re

import pytest
from msgspec.structs import replace
from support.reference import essence, one_by_one
from support.simulation import logged
from support.streams import FEATURES, mixed_records

from stream_nb import NaiveBayes
from stream_nb.consumers.config.sections import SnapshotSettings
from stream_nb.consumers.kafka.port import Partition
from stream_nb.consumers.kafka.service_topics import prepare_state_topics
from stream_nb.consumers.model_store.model_files import read_with_offsets, save_with_offsets
from stream_nb.consumers.model_store.replica import StateLostError, StateReplacedError
from stream_nb.consumers.model_store.snapshots import MANIFEST, Chunks, Manifest, worth_keeping
from stream_nb.errors import InputError, StreamNBError


@pytest.fixture
def service(simulate):
    return simulate(model={"mode": "classic"})


def serve(service, records):
    """A new worker that has served the records."""
    worker = service.start()
    service.send(records)
    return worker


def test_old_state_is_trimmed_and_damaged_snapshots_fall_back(service):
    service.configure(snapshots={"every_records": 100, "keep": 3, "keep_hourly": 0})
    records, cluster, topic = mixed_records(700, labelled=1), service.cluster, "m.snapshots"
    for record in records[:100]:  # a model of several chunks
        record["note"] = [f"{record['id']}-{token}" for token in range(700)]
    worker = service.start()
    for part in range(6):
        service.send(records[part * 100 :][:100])
        service.wait(2)
    worker.stop()
    newest, second, third = service.stored().snapshots.kept()
    assert [m.chunks.model_version for m in (newest, second, third)] == [600, 500, 400]
    assert newest.chunks.size > 2_000_000
    assert cluster.span("m.learning-log")[0] > 0
    assert cluster.span(topic, 1)[0] > 0

    # As compaction would leave them: one torn, one with a chunk of other bytes.
    for manifest, chunk in ((newest, None), (second, b"garbage")):
        cluster.produce(topic, [chunk], keys=[f"{manifest.chunks.id}/1"], partition=1)
        stretched = replace(manifest.chunks, last_offset=cluster.span(topic, 1)[1] - 1)
        cluster.produce(topic, [MANIFEST.seal(replace(manifest, chunks=stretched))], [stretched.id])
    cluster.produce(topic, [b"not a manifest"], keys=["other"])

    with logged() as entries:
        worker = serve(service, records[600:])
    errors = [str(entry) for entry in entries if entry["log_level"] == "error"]
    assert worker.metric("damaged_snapshots_total") == 2
    for manifest, cause in ((newest, "missing"), (second, "truncated")):
        assert any("damaged" in e and cause in e and manifest.chunks.id in e for e in errors)
    assert any("damaged snapshot manifest" in error for error in errors)
    assert essence(service.predictions()) == one_by_one(records, FEATURES)


def test_an_idle_service_keeps_its_old_snapshots_for_rollback():
    minutes = [9003, 9002, 9001, 9000, 130, 125, 61, 5]
    manifests = [Manifest(Chunks(str(m), m, 0, 0, 0, 0), "worker", m * 60, m, []) for m in minutes]
    kept = worth_keeping(manifests, SnapshotSettings(keep=2, keep_hourly=3))
    assert [manifest.log_position for manifest in kept] == [9003, 9002, 9000, 125, 61]


def test_expired_or_rewound_group_offsets_never_repeat_history(service):
    records = mixed_records(300)
    serve(service, records[:100]).stop()
    service.cluster.reset_group("m", {})
    serve(service, records[100:200]).stop()
    service.cluster.reset_group("m", {Partition("in", 0): 0})
    with logged() as entries:
        serve(service, records[200:])
    assert any("rewound" in entry["event"] for entry in entries)
    assert essence(service.predictions()) == one_by_one(records, FEATURES)


def test_input_that_expired_unread_stops_the_worker_until_the_loss_is_accepted(service):
    serve(service, mixed_records(10)).stop()
    service.send(mixed_records(10, first_id=10))
    service.cluster.trim("in", 15)
    with pytest.raises(StreamNBError, match="must resume at offset 10, but runs from 15") as stop:
        service.start()
    assert stop.type is StreamNBError  # neither waited out nor blamed on the config
    section, key = re.search(r"stream_nb_(\w+)__(\w+)=true", str(stop.value).lower()).groups()
    service.configure(**{section: {key: True}})
    service.start()
    assert [p["id"] for p in service.predictions()] == [*range(10), *range(15, 20)]


def test_a_lost_log_stops_the_worker_until_the_model_is_replaced(service):
    records, log = mixed_records(30, labelled=1), "m.learning-log"
    serve(service, records[:10]).stop()
    serve(service, records[10:20]).kill()
    service.cluster.trim(log, service.cluster.span(log)[1])
    with pytest.raises(StateLostError, match="model rollback"):
        service.start()

    stored = service.stored()
    stored.roll_back(stored.snapshots.kept()[0].chunks.id)
    serve(service, records[20:]).stop()
    served = service.predictions()
    assert [p["id"] for p in served] == list(range(30))
    assert served[20]["model_version"] == 10

    for topic in (log, "m.snapshots"):
        service.cluster.delete_topic(topic)
    with pytest.raises(StateLostError, match="has committed offsets"):
        service.start()


def test_a_rollback_and_an_import_reach_every_worker(simulate, tmp_path):
    service = simulate(partitions=2, snapshots={"every_records": 100}, model={"mode": "classic"})
    workers = [service.start(), service.start()]

    def versions():
        service.wait(2)
        return [worker.metric("model_version") for worker in workers]

    def reload():
        for _ in workers:
            with pytest.raises(StateReplacedError):
                service.wait(2)
        return [service.start(), service.start()]

    service.send(mixed_records(100, labelled=1), partition=0)
    service.send([{"size": 1, "label": "poison"}] * 50, partition=1)
    assert versions() == [150, 150]

    assert service.stored().roll_back(None).chunks.model_version == 100
    workers = reload()
    for partition in (0, 1):
        service.send([{"size": 1, "label": "after"}], partition=partition)
    assert versions() == [102, 102]
    assert [worker.metric("records_total") for worker in workers] == [1, 1]
    assert set(service.model()["class_counts"]) == {"a", "b", "c", "after"}
    kept = service.stored().snapshots.kept()
    assert [manifest.origin for manifest in kept] == ["rollback", "replaced", "worker"]

    warm = NaiveBayes({"size": "gaussian"}, mode="classic")
    warm.learn_one({"size": 1}, "warm")
    warm.save(tmp_path / "warm.snb")
    import_model(service, tmp_path / "warm.snb")
    workers = reload()
    assert versions() == [1, 1]
    service.send([{"id": "last", "size": 1}], partition=1)
    assert len(service.predictions()) == 153
    assert service.predictions()[-1]["probabilities"] == {"warm": 1}


def import_model(service, path):
    model, learned_to = read_with_offsets(path)
    prepare_state_topics(service.cluster, service.config)
    service.stored().replace(model, "import", learned_to)


def test_an_export_warm_starts_another_service_where_it_left_off(service, tmp_path):
    records = mixed_records(200)
    serve(service, records[:100]).stop()
    save_with_offsets(tmp_path / "m.snb", *service.stored().current())
    service.send(records[100:])
    service.rename("second")
    import_model(service, tmp_path / "m.snb")
    service.start()
    assert essence(service.predictions()) == one_by_one(records, FEATURES)[100:]


def test_an_exports_offsets_do_not_count_in_a_recreated_topic(service, tmp_path):
    serve(service, mixed_records(100)).stop()
    save_with_offsets(tmp_path / "m.snb", *service.stored().current())
    service.cluster.recreate_topic("in")
    service.send(mixed_records(200))
    service.rename("second")
    import_model(service, tmp_path / "m.snb")
    with pytest.raises(StreamNBError, match="deleted and recreated"):
        service.start()
    service.configure(topics={"skip_lost_input": True})
    service.start()
    assert len(service.predictions()) == 200


def test_features_may_come_and_go_but_not_change_kind(service):
    serve(service, mixed_records(100)).stop()
    serve(service, mixed_records(100, seed=1)).kill()  # these are only in the log
    before = service.model()

    service.configure(features={"colour": None, "age": "gaussian"})
    serve(service, [{"age": 30, "label": "a"}]).stop()
    after = service.model()
    assert set(after["features"]) == {"size", "note", "new", "age"}
    assert all(after["features"][name] == before["features"][name] for name in ("size", "note"))
    assert after["features"]["age"]["classes"]["a"]["mean"] == 30

    service.configure(features={"size": "categorical"})
    with pytest.raises(InputError, match=r"'size' was learned as gaussian.*another `name`"):
        service.start()


def test_an_unset_mode_follows_stored_state_and_another_is_refused(service):
    serve(service, mixed_records(50)).kill()  # no snapshot, only the log
    service.configure(model={"mode": None})
    assert service.model()["mode"] == "classic"
    service.configure(model={"mode": "adaptive"})
    with pytest.raises(InputError, match="learned in classic mode"):
        service.start()
