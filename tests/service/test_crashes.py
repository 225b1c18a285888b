import json
import random
import time

from support.chaos import Chaos
from support.histories import COUNTED
from support.late_streams import add_label_topic
from support.reference import essence, one_by_one
from support.streams import FEATURES, mixed_records
from support.verifier import model_faults, output_faults

from stream_nb.consumers.dev.local_broker import LocalBroker


def test_a_short_chaos_run_loses_and_repeats_nothing(make_service):
    with LocalBroker() as broker:
        service = make_service(
            bootstrap=broker.bootstrap, partitions=6, snapshots={"every_records": 2000}
        )
        service.configure(features=COUNTED)
        chaos = Chaos(
            add_label_topic(service, 4), [broker], seed=1, clients=("kafka-python", "confluent")
        )
        assert chaos.run(["wipe", "join", "pause", "leave", "broker"], 10_000, rate=200) == []


def test_one_worker_killed_repeatedly_publishes_what_an_unharmed_one_would(make_service):
    service = make_service(snapshots={"every_records": 500}, model={"mode": None})
    records, moment = mixed_records(4000), random.Random(0)
    for part in range(3):
        service.send(records[part * 1000 :][:500])
        worker = service.start().reaches("records_total", 1)
        service.send(records[part * 1000 + 500 :][:500])
        time.sleep(moment.uniform(0, 0.05))
        worker.kill()
    service.send(records[3000:])
    service.start().reaches("model_version", sum("label" in record for record in records)).stop()
    assert essence(service.predictions()) == one_by_one(records, FEATURES, "adaptive")


def test_the_verifier_catches_a_planted_duplicate_loss_and_wrong_statistic(service):
    records = mixed_records(200, labelled=1)
    service.send([*records, b"{"])
    service.start().reaches("records_total", 201).stop()
    shown = service.model()
    assert output_faults(service.topics, [service.input], service.name) == []
    assert model_faults(records, FEATURES, shown) == []

    service.topics.send(f"{service.name}.predictions", [service.predictions()[5]])
    service.send([{"id": "unserved", "size": 1}])
    lost, duplicate = output_faults(service.topics, [service.input], service.name)
    assert lost.startswith("lost")
    assert "unserved" in lost
    assert duplicate == f"duplicate: {(service.input, 0, 5, 'prediction', 5)}"

    assert model_faults(records[1:], FEATURES, shown)[0].startswith("class counts")
    nudged = json.loads(json.dumps(shown))
    nudged["features"]["size"]["classes"]["b"]["mean"] += 1e-8
    assert model_faults(records, FEATURES, nudged)[0].startswith("statistics of size")
