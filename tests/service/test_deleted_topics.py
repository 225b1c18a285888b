"""Topics that are deleted, and perhaps created again, under a service."""

import pytest
from support.reference import essence, one_by_one
from support.simulation import logged
from support.streams import FEATURES, mixed_records

from stream_nb.consumers.kafka.port import KafkaTroubleError, refusal
from stream_nb.consumers.model_store.replica import StateLostError
from stream_nb.errors import StreamNBError

TRIMMING = {"every_records": 100, "keep": 2, "keep_hourly": 0}


def ids(service):
    return sorted(prediction["id"] for prediction in service.predictions())


@pytest.mark.parametrize("count", [10, 50, 80])
@pytest.mark.parametrize("end", ["stop", "kill", "keep running"])
def test_a_recreated_input_stops_the_worker_however_far_it_has_filled(simulate, end, count):
    service = simulate()
    worker = service.start()
    service.send(mixed_records(50))
    if end != "keep running":
        getattr(worker, end)()
    service.cluster.recreate_topic("in")
    service.cluster.produce("in", mixed_records(count, first_id=50))
    if worker.running:
        with pytest.raises(KafkaTroubleError):
            service.wait(2)
    with pytest.raises(StreamNBError, match=r"must resume at offset 50.*recreated") as stop:
        service.recover(worker)
    assert stop.type is StreamNBError
    assert ids(service) == list(range(50))

    service.configure(topics={"skip_lost_input": True})
    service.start().kill()
    service.configure(topics={"skip_lost_input": None})
    service.start()
    assert ids(service) == list(range(50 + count))


def test_the_groups_old_offsets_skip_nothing_in_a_partition_that_a_peer_takes(simulate):
    service = simulate(partitions=3, topics={"skip_lost_input": True})
    for partition in range(3):
        service.send(mixed_records(10, first_id=10 * partition), partition=partition)
    service.start().stop()
    service.cluster.recreate_topic("in", partitions=2)
    for partition in range(2):
        service.send(mixed_records(30, first_id=30 + 30 * partition), partition=partition)
    service.start(settle=False).turn()  # accepts the loss, and reads nothing yet
    service.workers[-1].kill()
    service.start()
    assert ids(service) == list(range(90))
    assert len(service.stored().current()[1].offsets) == 2


def test_a_running_worker_waits_for_its_input_to_come_back(simulate):
    service = simulate()
    worker = service.start()
    service.cluster.delete_topic("in")
    with pytest.raises(KafkaTroubleError, match="does not exist again yet"):
        service.recover(worker)


@pytest.mark.parametrize("topic", ["labels", "m.join"])
def test_a_recreated_label_or_join_topic_stops_the_worker(simulate, topic):
    service = simulate(labels={"wait": "1h", "sources": [{"topic": "labels"}]})
    service.cluster.create_topic("labels", 1, {})
    service.start().stop()
    service.cluster.recreate_topic(topic, config=service.cluster.topic_config(topic))
    with pytest.raises(StreamNBError, match=rf"{topic}\[0\] must resume"):
        service.start()


def test_lost_waiting_events_are_logged_once(simulate):
    service = simulate(labels={"wait": "1h"})
    service.send(mixed_records(5, labelled=0))
    service.start().stop()
    service.cluster.delete_topic("m.waiting")
    with logged() as entries:
        service.start().stop()
        service.start()
    assert [e["topic"] for e in entries if e["log_level"] == "error"] == ["m.waiting"]


def test_a_recreated_log_is_not_taken_for_the_one_that_a_snapshot_knows(simulate):
    service, log = simulate(), "m.learning-log"
    service.send(mixed_records(10))
    service.start().stop()
    entries = [message.value for message in service.cluster.read(log)]
    service.cluster.recreate_topic(log, config=service.cluster.topic_config(log))
    service.cluster.produce(log, entries * 5)
    with pytest.raises(StateLostError, match="was deleted"):
        service.start()


def serve_until_the_log_is_trimmed(service, records):
    for start in range(0, len(records), 100):
        service.send(records[start : start + 100])
        service.wait(2)
    assert service.cluster.span("m.learning-log")[0] > 0


@pytest.mark.parametrize("then", ["idle", "busy", "stop"])
def test_a_worker_outlives_the_snapshots_topic_and_saves_its_model_again(simulate, then):
    service = simulate(snapshots=TRIMMING, model={"mode": "classic"})
    records, worker = mixed_records(600, labelled=1), service.start()
    serve_until_the_log_is_trimmed(service, records[:300])
    service.cluster.delete_topic("m.snapshots")
    served = 500 if then == "busy" else 300
    if then == "stop":
        worker.stop()
    else:
        service.clock.now += 60  # so that the drift references are due in the next step
        service.send(records[300:served])
        service.wait(2)
        worker.kill()
    assert {message.partition for message in service.cluster.read("m.snapshots")} == {0, 1, 2}
    service.start()
    service.send(records[served:])
    assert essence(service.predictions()) == one_by_one(records, FEATURES)


def test_a_worker_that_may_not_create_the_snapshots_topic_serves_until_it_is_back(
    simulate, monkeypatch
):
    service, records = simulate(snapshots=TRIMMING), mixed_records(500, labelled=1)
    worker, cluster = service.start(), service.cluster
    serve_until_the_log_is_trimmed(service, records[:300])
    settings = cluster.topic_config("m.snapshots")
    cluster.delete_topic("m.snapshots")

    def refuse(*_):
        raise refusal("creating a topic", "not authorized")

    with monkeypatch.context() as patch, logged() as entries:
        patch.setattr(cluster, "create_topic", refuse)
        service.send(records[300:])
        service.wait(15)
    assert sum("only running workers" in entry["event"] for entry in entries) == 2
    cluster.create_topic("m.snapshots", 3, settings)
    service.wait(10)
    worker.kill()
    assert service.model()["model_version"] == 500
