import pytest
from support.late_streams import HOUR, START, payments, split_labels
from support.streams import FEATURES, mixed_records
from support.topics import as_bytes

from stream_nb.consumers.kafka.port import KafkaTroubleError, Partition
from stream_nb.errors import StreamNBError

ONE_MEGABYTE = {"max.message.bytes": "1000000", "retention.ms": "-1"}
# Near the limit of the join's topic, so it goes through that even to the worker that read it.
LARGE_LABEL = {"label": "a", "comment": "x" * 600_000}


@pytest.fixture
def joining(simulate):
    def make(label_partitions=1, features=FEATURES, **labels):
        inputs = {"inputs": ["in", "labels"]}
        service = simulate(features, topics=inputs, labels={"wait": "1h"} | labels)
        service.cluster.create_topic("labels", label_partitions, {})
        return service

    return make


def test_a_restart_rebuilds_the_very_model_that_late_labels_made(joining):
    service, (events, labels) = joining(), split_labels(mixed_records(900, labelled=1))
    worker = service.start()
    for part in (slice(300), slice(300, 600), slice(600, 900)):
        service.send(events[part])
        service.send(labels[part], "labels")
        assert worker.metric("model_version") == part.stop
    probe = [events[0] | {"id": None}]
    service.send(probe)
    assert worker.metric("unlearned_events_total", "no_id") == 1
    worker.kill()
    service.send(probe)
    service.start()
    before, after = service.predictions()[900:]
    assert before["probabilities"] == after["probabilities"]


@pytest.mark.parametrize("labels_first", [False, True])
def test_a_pause_in_a_backfill_loses_no_label(joining, labels_first):
    service, (events, labels) = joining(), split_labels(mixed_records(30, labelled=1))
    worker = service.start()
    parts = [(events, "in"), (labels[:20], "labels")]
    for records, topic in parts[:: -1 if labels_first else 1]:
        service.send(records, topic, timestamp=round(service.clock.now * 1000) - 48 * HOUR)
        service.wait(600, in_steps_of=100)
    assert worker.metric("late_labels_total", "joined") == 20
    service.wait(3600, in_steps_of=600)
    assert worker.metric("unlearned_events_total", "expired") == 10


def test_a_backfill_is_noticed_though_live_records_follow_it_at_once(joining):
    service, (events, labels) = joining(), split_labels(mixed_records(3003, labelled=1))
    worker = service.start()
    then = round(service.clock.now * 1000) - 48 * HOUR
    service.send(events[:3000], timestamp=then)
    service.send(events[3000:])
    service.wait(30)
    service.send(labels[:3000], "labels", timestamp=then)
    assert worker.metric("late_labels_total", "joined") == 3000


def test_a_backfill_goes_on_expiring_once_joined_ids_fill_half_the_room(joining):
    service = joining(max_waiting=1000)
    events, labels = split_labels(mixed_records(1500, labelled=1))
    worker = service.start()
    then = round(service.clock.now * 1000) - 48 * HOUR
    for hour, start in enumerate(range(0, len(events), 100)):
        service.cluster.produce("in", events[start : start + 100], timestamp=then + hour * HOUR)
        service.send(labels[start : start + 90], "labels", timestamp=then + hour * HOUR)
        service.wait(7)
    assert worker.metric("unlearned_events_total", "evicted") == 0
    assert worker.metric("late_labels_total", "joined") == 1350


def test_live_records_that_are_over_a_wait_apart_are_no_backfill(joining):
    service = joining(wait="60s")
    service.cluster.add_partition("in")
    worker = service.start()
    for number, event in enumerate(split_labels(mixed_records(10, labelled=1))[0]):
        service.send([event], partition=number % 2)
        service.wait(40, in_steps_of=4)
    assert worker.metric("unlearned_events_total", "expired") == 9


def test_label_topics_in_their_own_shape_with_repeats_conflicts_and_orphans(joining):
    source = {"topic": "chargebacks", "id": "payment.id", "value": "fraud"}
    service = joining(wait="3s", sources=[source])
    service.cluster.create_topic("chargebacks", 1, {})
    service.send([{"id": id, "size": 1} for id in (1, 2, 2, 3)])
    charged = {"payment": {"id": 1}, "size": 99}
    service.send([charged, charged, {"payment": {"id": 9}}, {"size": 1}], "chargebacks")
    service.send([{"id": 2, "label": "ok"}, {"id": 2, "label": "no"}], "labels", keys=["k", "k"])
    worker = service.start()
    service.wait(20)

    outcomes = {outcome: n for (outcome,), n in worker.series("late_labels_total").items() if n}
    assert outcomes == {"joined": 2, "duplicate": 1, "conflict": 1, "orphan": 1}
    assert worker.metric("unlearned_events_total", "expired") == 1
    assert worker.metric("unlearned_events_total", "repeated") == 1
    assert worker.metric("records_total", "late_label") == 5
    assert len(service.predictions()) == 4
    shown = service.model()
    assert shown["class_counts"] == {"fraud": 1, "ok": 1}
    assert shown["features"]["size"]["classes"]["fraud"]["mean"] == 1
    letters = {dict(m.headers)["reason"]: m for m in service.dead_letters()}
    assert b"'payment.id'" in dict(letters[b"bad_label"].headers)["error"]
    conflict = letters[b"conflicting_label"]
    assert (conflict.key, conflict.value) == (b"k", b'{"id": 2, "label": "no"}')
    assert dict(conflict.headers)["offset"] == b"1"


def test_an_old_backlog_with_a_lagging_topic_and_absurd_times_joins_as_it_would_have_live(joining):
    service = joining(label_partitions=2, features={"size": "gaussian"}, otherwise="ok")
    stream = payments(20_000)
    frauds = sum("label" in record for _, record in stream)
    for at, stamp in ((5000, 1), (9000, START + 24 * 365 * 5 * HOUR)):
        stream[at] = stamp, stream[at][1]
    worker, produce = service.start(), service.cluster.produce
    # The labels are in Kafka first, but far behind in being read.
    for millisecond in range(60):
        produce("labels", [None] * 1000, timestamp=START + millisecond)
    for stamp, record in stream:
        produce("labels" if "label" in record else "in", [record], partition=None, timestamp=stamp)
    for _ in range(200):  # a second a step, so that it looks for what has expired while it lags
        service.clock.now += 1
        worker.turn()
    assert service.model()["class_counts"] == {"fraud": frauds, "ok": 20_000 - frauds}
    assert worker.metric("late_labels_total", "assumed") == 20_000 - frauds


def test_a_label_in_an_open_transaction_holds_its_event_back(joining):
    service = joining(wait="1s", otherwise="ok")
    worker = service.start()
    producer = service.cluster.writer("labeller")
    producer.begin()
    producer.append(Partition("labels", 0), None, as_bytes({"id": 1, "label": "fraud"}))
    service.send([{"id": 1, "size": 1}])
    service.wait(10)
    service.send([{"id": id, "size": 1} for id in (2, 3)])  # past the first one's deadline
    service.wait(10)
    assert worker.metric("model_version") == 0
    producer.commit()
    service.wait(10)
    assert service.model()["class_counts"] == {"fraud": 1, "ok": 2}


def test_a_worker_that_lost_its_place_in_the_group_cannot_commit_an_expiry(joining):
    service = joining(wait="15s", otherwise="ok")
    service.send([{"id": 1, "size": 1}])
    service.start()
    service.wait(12)  # past the commit that saves the drift references
    service.cluster.evict_at_next_commit()
    service.wait(2)  # it has nothing to commit before the expiry
    with pytest.raises(KafkaTroubleError, match="another generation"):
        service.wait(20)
    assert service.model()["class_counts"] == {}
    worker = service.start()
    service.wait(20)
    assert worker.metric("late_labels_total", "assumed") == 1
    assert service.model()["class_counts"] == {"ok": 1}


@pytest.mark.parametrize("restart", [False, True])
def test_a_label_skips_the_joins_topic_only_if_it_overtakes_none_there(joining, restart):
    service = joining()
    service.cluster.create_topic("m.join", 1, ONE_MEGABYTE)
    worker = service.start()
    service.send([{"id": id, "size": 1} for id in (1, 2)])
    assert not service.cluster.read("m.join")
    service.cluster.produce("labels", [{"id": 1, **LARGE_LABEL}])
    worker.turn()
    assert worker.metric("model_version") == 0
    service.cluster.produce("labels", [{"id": 1, "label": "b"}])
    if restart:
        worker.kill()
        service.start()
    service.wait(2)
    assert service.model()["class_counts"] == {"a": 1}
    end = service.cluster.span("m.join")[1]
    service.send([{"id": 2, "label": "a"}], "labels")
    assert service.model()["class_counts"] == {"a": 2}
    assert service.cluster.span("m.join")[1] == end > 0


def test_a_worker_that_lost_its_place_in_the_group_cannot_commit_a_join(joining):
    service = joining()
    service.send([{"id": 1, "size": 1}])
    service.start()
    service.cluster.evict_at_next_commit()
    with pytest.raises(KafkaTroubleError, match="another generation"):
        service.send([{"id": 1, "label": "a"}], "labels")
    assert service.model()["class_counts"] == {}
    assert service.start().metric("late_labels_total", "joined") == 1
    assert service.model()["class_counts"] == {"a": 1}


def test_both_topics_are_trimmed_to_what_a_rebuild_needs(joining):
    service = joining()
    service.cluster.create_topic("m.join", 1, ONE_MEGABYTE)
    service.send([{"id": id, "size": 1} for id in range(3)], timestamp=START)
    service.send([{"id": "stray", **LARGE_LABEL}], "labels", timestamp=START)
    worker = service.start()
    service.wait(1)
    service.send([{"id": id, "size": 1} for id in range(3, 8)])
    service.wait(60)
    assert worker.metric("unlearned_events_total", "expired") == 3
    assert service.cluster.span("m.join")[0] > 0
    assert service.cluster.span("m.waiting")[0] > 0
    worker.kill()
    service.send([{"id": id, "label": "a"} for id in range(8)], "labels")
    worker = service.start()
    service.wait(1)
    assert worker.metric("waiting_records", "label") == 3
    assert service.model()["class_counts"] == {"a": 5}


@pytest.mark.parametrize("peer_joins", [False, True])
def test_inputs_are_served_during_a_rebuild_while_labels_and_expiry_wait(
    joining, monkeypatch, peer_joins
):
    service = joining(label_partitions=2, wait="30s", otherwise="ok")
    worker = service.start()
    for id in range(0, 120, 4):
        service.send([{"id": id + more, "size": 1} for more in range(4)])
    worker.kill()
    service.cluster.produce("labels", [{"id": id, "label": "a"} for id in range(0, 120, 3)])
    service.cluster.produce("in", [{"id": "new", "size": 1}])
    monkeypatch.setattr("stream_nb.consumers.worker.intake.join_rebuild._REBUILD_TURN_S", 0)
    workers = [worker := service.start(settle=False)]
    for _ in range(10):
        service.clock.now += 5
        worker.turn()
    assert (worker.monitor.health.ready, len(service.predictions())) == (True, 121)
    assert (worker.series("waiting_records"), worker.metric("late_labels_total")) == ({}, 0)
    workers += [service.start(settle=False)] if peer_joins else []
    service.wait(60)
    assert service.model()["class_counts"] == {"a": 40, "ok": 81}
    assert sum(each.metric("late_labels_total") for each in workers) == 121


def test_a_lost_change_log_stops_the_worker_until_it_is_deleted(joining):
    service = joining()
    for id in range(2):
        service.send([{"id": id, "size": 1}])
        service.start().stop()
    service.cluster.trim("m.waiting", 1)
    with pytest.raises(StreamNBError, match="it gives 1 of 2 waiting ids") as stop:
        service.start()
    assert stop.type is StreamNBError  # neither waited out nor blamed on the config
    service.cluster.delete_topic("m.waiting")
    assert service.start().monitor.health.ready


def test_with_a_constant_label_a_key_and_an_empty_object_are_enough(joining):
    service = joining(sources=[{"topic": "labels", "value": "fraud"}])
    worker = service.start()
    service.send([{"id": id, "size": 1} for id in "abcd"])
    service.send([{}, None, b"", b"yes", {}], "labels", keys=[*"abcd", None])
    assert service.model()["class_counts"] == {"fraud": 1}
    assert worker.metric("records_total", "tombstone") == 1
    reasons = [dict(letter.headers)["reason"] for letter in service.dead_letters()]
    assert reasons == [b"invalid_json", b"invalid_json", b"bad_label"]


def test_a_waiting_event_keeps_its_words_in_order(joining):
    service = joining(features={"note": {"kind": "multinomial", "word_pairs": True}})
    service.start()
    service.send([{"id": 1, "note": "to be or to be"}, {"id": 2, "note": {"x": 2, "y": 1}}])
    service.send([{"id": 1, "label": "a"}, {"id": 2, "label": "a"}], "labels")
    learned = service.model()["features"]
    tokens = {name: each["classes"]["a"]["top_tokens"] for name, each in learned.items()}
    assert tokens["note"] == {"to": 2, "be": 2, "or": 1, "x": 2, "y": 1}
    assert tokens["note (word pairs)"] == {"to be": 2, "be or": 1, "or to": 1, "x y": 1}
