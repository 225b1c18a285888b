"""Seeded payments whose fraud labels come later, if at all."""

import random

from support.topics import as_bytes

HOUR = 3_600_000
START = 1_600_000_000_000


def add_label_topic(service, partitions, **labels):
    """`service.labels` becomes a second input, and `labels` the config's section."""
    service.labels = f"{service.input}-labels"
    service.topics.create(service.labels, partitions)
    service.configure(
        topics={"inputs": [service.input, service.labels]}, labels={"wait": "1h"} | labels
    )
    return service


def send_timed(service, timed):
    producer = service.topics.producer()
    for stamp, record in timed:
        topic = service.labels if "label" in record else service.input
        producer.produce(topic, as_bytes(record), timestamp=stamp)
    assert producer.flush(60) == 0


def payments(count, wait=HOUR, seed=0):
    """(time, record) in order: an event a second, and for the 2% of fraud a label within `wait`."""
    rng, stream = random.Random(seed), []
    for id in range(count):
        time, fraud = START + id * 1000, rng.random() < 0.02
        stream.append((time, {"id": id, "size": rng.gauss(2 * fraud, 1)}))
        if fraud:
            stream.append((time + rng.randrange(wait), {"id": id, "label": "fraud"}))
    return sorted(stream, key=lambda timed: timed[0])


def split_labels(records):
    """The records without their labels, and those labels with their ids."""
    events = [{key: value for key, value in r.items() if key != "label"} for r in records]
    return events, [{"id": r["id"], "label": r["label"]} for r in records if "label" in r]


def trailing(records, delay):
    """Each label right after the event that comes `delay` later than its own."""
    events, labels = split_labels(records)
    places = [(2 * i, e) for i, e in enumerate(events)]
    places += [(2 * (i + delay) + 1, label) for i, label in enumerate(labels)]
    return [record for _, record in sorted(places, key=lambda placed: placed[0])]
