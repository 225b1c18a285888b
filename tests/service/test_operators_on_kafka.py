"""What operators do to a running service, on real Kafka. The logic is tested in simulation."""

from contextlib import closing

import pytest
from support.service import run_command
from support.streams import mixed_records
from support.topics import wait_for

from stream_nb.consumers.config.loading import load_config
from stream_nb.consumers.kafka.connect import connect
from stream_nb.consumers.model_store.model_files import read_with_offsets
from stream_nb.consumers.model_store.stored_model import open_stored_model


@pytest.mark.parametrize("client", ["kafka-python", "confluent"])
def test_deleted_snapshots_a_dropped_class_and_a_recreated_input(make_service, client, tmp_path):
    service = make_service(
        kafka={"client": client}, snapshots={"every_records": 100, "keep": 2, "keep_hourly": 0}
    )
    topics, log = service.topics, f"{service.name}.learning-log"
    # As a killed worker of format 1 leaves it, but for longer than any test waits.
    topics.create(log, config={"retention.ms": "-1"})
    old_id = f"{service.name}-{service.input}-0"
    old = topics.producer(**{"transactional.id": old_id, "transaction.timeout.ms": 600_000})
    old.init_transactions(30)
    old.begin_transaction()
    old.produce(log, b"never committed")
    assert old.flush(30) == 0

    worker, records = service.start(), mixed_records(1300, labelled=1)
    records[0]["label"] = "junk"
    for part in (1, 2, 3):
        service.send(records[part * 100 - 100 : part * 100])
        worker.wait_until(lambda n=part: worker.log.count("] snapshot ") == n, "a snapshot")
    wait_for(lambda: topics.span(log)[0] > 0, "the log to be trimmed")
    snapshots = f"{service.name}.snapshots"
    topics.admin.delete_topics([snapshots])[snapshots].result(30)
    service.send(records[300:500])
    worker.wait_until(lambda: "saved again" in worker.log, "a new snapshot")
    worker.reaches("records_total", 500)
    assert "Dropped 1 class: ['junk']" in service.model_command("drop-class", "junk").stdout
    worker.wait_until(lambda: "dropped classes" in worker.log, "the drop")
    assert service.model_command("export", tmp_path / "m.snb").returncode == 0
    assert "starting again" not in worker.log

    topics.delete(service.input)
    topics.create(service.input)
    service.send(records[500:])
    status, message = worker.failure()
    assert status == 1
    assert "must resume at offset 500" in message
    assert len(service.predictions()) == 500
    source = f"kafka:{service.input}"
    replayed = run_command("replay", source, "-c", service.path, "--model", tmp_path / "m.snb")
    assert replayed.returncode == 2
    assert "--from 0" in replayed.stderr

    skipping = service.start(env={"STREAM_NB_TOPICS__SKIP_LOST_INPUT": "true"})
    skipping.reaches("model_version", 1300)
    served = service.predictions()
    assert [prediction["id"] for prediction in served] == list(range(1300))
    assert set(served[-1]["probabilities"]) == {"a", "b", "c"}


def test_a_replays_offsets_keep_their_topics_id_unless_an_import_trusts_them(service, tmp_path):
    saved, config = tmp_path / "m.snb", load_config(service.path)
    service.send(mixed_records(20))
    replayed = run_command("replay", f"kafka:{service.input}", "-c", service.path, "--save", saved)
    assert replayed.returncode == 0, replayed.stderr
    with closing(connect(config.kafka)) as cluster:
        ids = {service.input: cluster.topic_id(service.input)}
    assert read_with_offsets(saved)[1].topic_ids == ids

    assert service.model_command("import", saved, "--trust-offsets").returncode == 0
    with open_stored_model(config) as stored:
        ledger = stored.current()[1]
    assert (ledger.offsets, ledger.topic_ids) == ({(service.input, 0): 20}, {})
