"""Steps of several entries, message sizes, and logs in format 1."""

import struct

import pytest
from support.simulation import logged
from support.streams import FEATURES, as_messages, mixed_records

from stream_nb.consumers.kafka.port import KafkaTroubleError, Partition
from stream_nb.consumers.kafka.service_topics import prepare_topics
from stream_nb.consumers.model_store import learning_log
from stream_nb.consumers.model_store.learning_log import ENTRY, Start, Step, step_entries
from stream_nb.consumers.model_store.ledger import Ledger
from stream_nb.consumers.model_store.replica import Replica
from stream_nb.errors import InputError, StreamNBError
from stream_nb.records.packing import pack_batch

LOG = Partition("m.learning-log", 0)
STATE = {"retention.ms": "-1"}


@pytest.fixture
def service(simulate):
    service = simulate(partitions=2, model={"mode": "classic"})
    prepare_topics(service.cluster, service.config)
    return service


def rows(service, count):
    return service.config.decoder().decode(as_messages(mixed_records(count, labelled=1))).batch


def in_format_1(entry):
    sealed = ENTRY.seal(entry)
    return sealed[:4] + struct.pack("<H", 1) + sealed[6:]


def step_in_format_1(service, partition):
    """30 rows in three entries."""
    packed = pack_batch(rows(service, 10))
    return [in_format_1(Step([("in", partition, 30)], "classic", packed))] * 3


def step_in_format_2(service, partition):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(learning_log, "ENTRY_BYTES", 300)
        entries = step_entries(
            Step([("in", partition, 30)], "classic"), [(rows(service, 30), None)]
        )
    assert len(entries) > 2
    return entries


@pytest.mark.parametrize("step", [step_in_format_1, step_in_format_2])
def test_offsets_and_model_agree_wherever_the_logs_end_was_looked_up(service, step, monkeypatch):
    cluster, first, second = service.cluster, step(service, 0), step(service, 1)
    cluster.produce(LOG.topic, first[:1], [b"one"])
    replica = Replica(cluster, service.config, service.stored().snapshots)
    offsets = cluster.offsets

    def once_the_rest_is_written(partitions, at):
        monkeypatch.setattr(cluster, "offsets", offsets)
        end = offsets(partitions, at)
        replica.catch_up(end[LOG])
        for key, entries in ((b"two", second[:1]), (b"one", first[1:]), (b"two", second[1:])):
            cluster.produce(LOG.topic, entries, [key] * len(entries))
        return end

    monkeypatch.setattr(cluster, "offsets", once_the_rest_is_written)
    replica.catch_up("latest")
    assert replica.model.version == sum(replica.offsets.values()) == 60
    replica.save(cluster.writer(), "worker")
    assert service.model()["model_version"] == 60


def test_a_step_that_a_reset_cuts_keeps_its_offsets_and_teaches_nothing(service):
    entries, stored = step_in_format_2(service, 0), service.stored()
    service.cluster.produce(LOG.topic, entries[:1], [b"one"])
    stored.replace(stored.current()[0], "import", Ledger())
    service.cluster.produce(LOG.topic, entries[1:], [b"one"] * len(entries[1:]))
    model, ledger = stored.current()
    assert (model.version, ledger.offsets) == (0, {Partition("in", 0): 30})


@pytest.fixture
def upgraded(service):
    """It has what a worker of format 1 left."""
    service.cluster.produce("in", mixed_records(30))
    start = in_format_1(Start([("in", 0, 0), ("in", 1, 0)]))
    service.cluster.produce(LOG.topic, [start, *step_in_format_1(service, 0)])
    return service


def test_state_without_topic_ids_adopts_the_current_ones(upgraded):
    upgraded.start().kill()
    assert upgraded.predictions() == []
    upgraded.cluster.recreate_topic("in", partitions=2)
    upgraded.send(mixed_records(40))
    with pytest.raises(StreamNBError, match="deleted and recreated"):
        upgraded.start()


def test_state_without_a_config_still_refuses_an_unrelated_one(upgraded):
    upgraded.cluster.create_topic("other", 1, {})
    features = dict.fromkeys(FEATURES) | {"age": "gaussian"}
    upgraded.configure(features=features, topics={"inputs": ["other"]})
    with pytest.raises(InputError, match="--replace-config"):
        upgraded.start()
    upgraded.start(replace_config=True)
    assert upgraded.model()["model_version"] == 0


def test_the_transactional_ids_of_format_1_are_fenced_once(upgraded):
    def open_transaction(id, partition):
        writer = upgraded.cluster.writer(id)
        writer.begin()
        writer.append(partition, b"key", b"{}")
        return writer

    left_open = [open_transaction(id, LOG) for id in ("m-in-1", "m-admin")]
    upgraded.start().kill()
    for writer in left_open:
        with pytest.raises(KafkaTroubleError, match="another writer"):
            writer.commit()
    another_services = open_transaction("m-in-1", Partition("m.drift", 0))
    upgraded.start()
    another_services.commit()


def test_one_row_may_be_larger_than_the_logs_messages(simulate):
    service = simulate({f"text{n}": "multinomial" for n in range(8)})
    service.cluster.create_topic(LOG.topic, 1, STATE | {"max.message.bytes": "1000000"})
    words = [f"{n:05}{'x' * 40}" for n in range(2750)]
    service.cluster.recreate_topic("in", config={"max.message.bytes": "2000000"})
    service.send([{"label": "a"} | dict.fromkeys(service.config.features, words)])
    service.start().kill()
    assert sum(len(message.value) for message in service.cluster.read(LOG.topic)) > 1_000_000
    assert service.model()["model_version"] == 1


@pytest.mark.parametrize(
    ("topic", "limit"),
    [
        ("m.learning-log", 500_000),
        ("m.snapshots", 500_000),
        ("m.dead-letters", 1000),
        ("m.join", 1_048_588),
        ("m.waiting", 1_048_588),
    ],
)
def test_a_topic_that_a_record_could_overflow_is_served_with_one_warning(simulate, topic, limit):
    service = simulate(labels={"wait": "1h"})
    prepare_topics(service.cluster, service.config)
    settings = service.cluster.topic_config(topic) | {"max.message.bytes": str(limit)}
    service.cluster.recreate_topic(topic, service.cluster.partition_count(topic), settings)
    with logged() as entries:
        service.start()
    (warning,) = (entry["event"] for entry in entries if "max.message.bytes" in entry["event"])
    assert f"--alter --topic {topic} --add-config max.message.bytes=8388608" in warning
    service.send([{"id": 1, "size": 1}, {"id": 1, "label": "a"}, b"{"])
    assert (service.model()["model_version"], len(service.dead_letters())) == (1, 1)


@pytest.mark.parametrize("limit", [1_048_588, 100_000])
@pytest.mark.parametrize("topic", ["m.join", "m.waiting"])
def test_what_is_too_large_for_the_joins_topics_loses_only_its_own_join(simulate, topic, limit):
    service = simulate({"text": "multinomial"}, labels={"wait": "1h"})
    service.cluster.recreate_topic("in", config={"max.message.bytes": "2000000"})
    service.cluster.create_topic(topic, 1, STATE | {"max.message.bytes": str(limit)})
    words = [f"{n:05}{'x' * 995}" for n in range(limit // 900)]
    service.send([{"id": id, "text": words if id == 2 else "few"} for id in range(4)])
    service.send([{"id": id, "label": "a", "note": words if id == 1 else ""} for id in range(4)])
    with logged() as entries:
        worker = service.start()
    assert (len(service.predictions()), service.model()["model_version"]) == (4, 2)
    assert worker.metric("unlearned_events_total", "too_large") == 1
    assert sum("will not be learned" in entry["event"] for entry in entries) == 1
    (letter,) = service.dead_letters()
    assert (dict(letter.headers)["reason"], letter.value[:8]) == (b"too_large", b'{"id": 1')


def test_dead_letters_and_drift_alarms_fit_the_smallest_topics(simulate):
    service = simulate(model={"mode": "classic"})
    service.cluster.create_topic("m.dead-letters", 1, {"max.message.bytes": "4096"})
    service.cluster.create_topic("m.drift", 1, {"max.message.bytes": "100"})
    worker = service.start()
    service.send([b"{" * 50_000], keys=[b"k" * 50_000])
    service.send(mixed_records(3000, labelled=1))
    service.send([r | {"label": "z"} for r in mixed_records(300, 1)] + mixed_records(300, 2))
    service.send([r | {"size": 99 + r["id"] % 7} for r in mixed_records(2000, 3)])
    assert len(service.dead_letters()) == 1
    assert worker.metric("drift_events_total") > 0
