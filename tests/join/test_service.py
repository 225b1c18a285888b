import random
import sys
import time
from collections import Counter

import pytest
from support.late_streams import HOUR, START, add_label_topic, payments, send_timed, split_labels
from support.streams import FEATURES, mixed_records
from support.topics import as_bytes, wait_for
from support.verifier import model_faults


@pytest.fixture
def joining(make_service):
    def make(partitions=1, label_partitions=1, features=FEATURES, mode=None, **labels):
        service = make_service(features, partitions=partitions, model={"mode": mode})
        return add_label_topic(service, label_partitions, **labels)

    return make


def test_labels_meet_their_events_across_partitioners_workers_and_a_crash(joining):
    service, records = joining(partitions=3, label_partitions=2), mixed_records(4000, labelled=1)
    events, labels = split_labels(records)
    random.Random(0).shuffle(labels)
    for late in labels:
        late["id"] = str(late["id"])

    def send_labels(part):
        service.topics.send(service.labels, part, [late["id"] for late in part])

    def total(workers, name, **selector):
        return sum(worker.metric(name, **selector) for worker in workers)

    workers = [service.start(), service.start()]
    workers[0].ready()
    send_labels(labels[:1000])  # most before their events
    for part in (events[:2000], events[2000:]):
        murmur = {"partitioner": "murmur2_random"}
        service.send(part, [str(event["id"]) for event in part], options=murmur)
        wait_for(lambda: total(workers, "evaluated_total") > 0, "the first joins")
    wait_for(lambda: total(workers, "waiting_records", kind="event") == 3000, "the rest to wait")
    scored = [s for worker in workers for s in worker.samples("evaluated_total")]
    for worker in workers:
        worker.kill()

    send_labels(labels[1000:])
    survivor = service.start().reaches("model_version", 4000)
    assert "rebuilt waiting events" in survivor.log
    assert survivor.metric("late_labels_total", outcome="joined") == 3000
    confusion = Counter()
    for sample in scored + survivor.samples("evaluated_total"):
        assert sample.labels["basis"] == "as_served"
        confusion[sample.labels["actual"], sample.labels["predicted"]] += sample.value
    served = service.predictions()
    assert confusion == Counter(
        (records[p["id"]]["label"], p["prediction"] or "__none__") for p in served
    )
    assert model_faults(records, FEATURES, service.model()) == []


def test_a_restart_rebuilds_the_very_model_that_late_labels_made(joining):
    service, (events, labels) = joining(), split_labels(mixed_records(900, labelled=1))
    worker = service.start()
    for part in (slice(300), slice(300, 600), slice(600, 900)):
        service.send(events[part])
        service.topics.send(service.labels, labels[part])
        worker.reaches("model_version", part.stop)
    probe = [events[0] | {"id": None}]
    service.send(probe)
    assert worker.reaches("unlearned_events_total", 1, reason="no_id")
    worker.kill()
    service.send(probe)
    service.start().reaches("records_total", 1)
    before, after = service.predictions()[-2:]
    assert before["probabilities"] == after["probabilities"]


def test_label_topics_in_their_own_shape_with_repeats_conflicts_and_orphans(joining):
    service = joining(wait="3s")
    chargebacks = f"{service.input}-chargebacks"
    service.topics.create(chargebacks)
    service.configure(
        labels={"sources": [{"topic": chargebacks, "id": "payment.id", "value": "fraud"}]}
    )
    service.send([{"id": id, "size": 1} for id in (1, 2, 2, 3)])
    charged = {"payment": {"id": 1}, "size": 99}
    service.topics.send(chargebacks, [charged, charged, {"payment": {"id": 9}}, {"size": 1}])
    service.topics.send(
        service.labels, [{"id": 2, "label": "ok"}, {"id": 2, "label": "no"}], ["k", "k"]
    )
    worker = service.start().reaches("late_labels_total", 1, outcome="orphan")
    worker.reaches("unlearned_events_total", 1, reason="expired")

    outcomes = {
        s.labels["outcome"]: s.value for s in worker.samples("late_labels_total") if s.value
    }
    assert outcomes == {"joined": 2, "duplicate": 1, "conflict": 1, "orphan": 1}
    assert worker.metric("unlearned_events_total", reason="repeated") == 1
    assert worker.metric("records_total", kind="late_label") == 5
    assert len(service.predictions()) == 4
    shown = service.model()
    assert shown["class_counts"] == {"fraud": 1, "ok": 1}
    assert shown["features"]["size"]["classes"]["fraud"]["mean"] == 1
    letters = {dict(m.headers())["reason"]: m for m in service.dead_letters()}
    assert b"'payment.id'" in dict(letters[b"bad_label"].headers())["error"]
    conflict = letters[b"conflicting_label"]
    assert (conflict.key(), conflict.value()) == (b"k", b'{"id": 2, "label": "no"}')
    assert dict(conflict.headers())["offset"] == b"1"


def test_an_old_backlog_with_a_lagging_topic_and_absurd_times_joins_as_it_would_have_live(joining):
    service = joining(label_partitions=2, features={"size": "gaussian"}, otherwise="ok")
    stream = payments(20_000)
    frauds = sum("label" in record for _, record in stream)
    for at, stamp in ((5000, 1), (9000, START + 24 * 365 * 5 * HOUR)):
        stream[at] = stamp, stream[at][1]
    worker = service.start().ready()
    # The labels are in Kafka first, but far behind in being read.
    producer = service.topics.producer()
    for index in range(60_000):
        producer.produce(service.labels, None, b"k", partition=0, timestamp=START + index // 1000)
    producer.flush(60)
    send_timed(service, [timed for timed in stream if "label" in timed[1]])
    send_timed(service, [timed for timed in stream if "label" not in timed[1]])
    worker.reaches("model_version", 20_000)
    assert service.model()["class_counts"] == {"fraud": frauds, "ok": 20_000 - frauds}
    assert worker.metric("late_labels_total", outcome="assumed") == 20_000 - frauds


def test_a_label_in_an_open_transaction_holds_its_event_back(joining):
    service = joining(wait="1s", otherwise="ok")
    worker = service.start().ready()
    producer = service.topics.producer(**{"transactional.id": service.labels})
    producer.init_transactions(30)
    producer.begin_transaction()
    producer.produce(service.labels, as_bytes({"id": 1, "label": "fraud"}), timestamp=START)
    assert producer.flush(30) == 0
    # The last two move record time past the first one's deadline.
    send_timed(
        service, [(START + min(id - 1, 1) * HOUR, {"id": id, "size": 1}) for id in (1, 2, 3)]
    )
    worker.reaches("waiting_records", 1, kind="event")
    time.sleep(3)  # three chances to expire it
    producer.commit_transaction(30)
    worker.reaches("model_version", 1).stop()
    assert worker.log.count("starting again") == 0
    assert service.model()["class_counts"]["fraud"] == 1


def test_a_worker_that_lost_its_place_in_the_group_cannot_commit_an_expiry(joining):
    service = joining(wait="1s", otherwise="ok")
    outdated_once = """
from stream_nb.consumers.worker.session import Session
step = Session._step
def step_as_outdated(session, runs):
    if not runs:
        Session._step, held = step, session._transactions.assignment
        stale = held.generation._replace(generation_id=held.generation.generation_id + 1)
        session._transactions.assignment = held._replace(generation=stale)
    step(session, runs)
Session._step = step_as_outdated
import stream_nb.consumers.__main__
"""
    service.send([{"id": 1, "size": 1}])
    worker = service.start(command=[sys.executable, "-c", outdated_once])
    worker.reaches("late_labels_total", 1, outcome="assumed").stop()
    assert "IllegalGeneration" in worker.log
    assert service.model()["class_counts"] == {"ok": 1}


def test_both_topics_are_trimmed_to_what_a_rebuild_needs(joining):
    service = joining()
    eager = (
        "from stream_nb.consumers.worker import join_topics; join_topics._TRIM_EVERY_S = 0;"
        "import stream_nb.consumers.__main__"
    )
    worker = service.start(command=[sys.executable, "-c", eager])

    def trimmed(suffix):
        return service.topics.span(f"{service.name}.{suffix}")[0] > 0

    send_timed(service, [(START, {"id": id, "size": 1}) for id in range(3)])
    worker.reaches("waiting_records", 1, kind="event")
    service.send([{"id": id, "size": 1} for id in range(3, 8)])
    worker.reaches("unlearned_events_total", 3, reason="expired")
    worker.wait_until(lambda: trimmed("join") and trimmed("waiting"), "both to be trimmed")
    worker.kill()
    service.topics.send(service.labels, [{"id": id, "label": "a"} for id in range(8)])
    service.start().reaches("waiting_records", 3, kind="label").stop()
    assert service.model()["class_counts"] == {"a": 5}


def test_a_lost_change_log_stops_the_worker_until_it_is_deleted(joining):
    service, waiting = joining(), "{0.name}.waiting"
    for id in range(2):
        service.send([{"id": id, "size": 1}])
        service.start().reaches("waiting_records", id + 1).stop()
    service.topics.trim(waiting.format(service), 1)
    status, message = service.start().failure()
    assert status == 1
    assert "it gives 1 of 2 waiting ids" in message
    service.topics.delete(waiting.format(service))
    service.start().ready()
