import random
from collections import Counter

from support.late_streams import add_label_topic, split_labels
from support.streams import FEATURES, mixed_records
from support.topics import wait_for
from support.verifier import model_faults


def test_labels_meet_their_events_across_partitioners_workers_and_a_crash(make_service):
    service = add_label_topic(make_service(partitions=3, model={"mode": None}), 2)
    records = mixed_records(4000, labelled=1)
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
