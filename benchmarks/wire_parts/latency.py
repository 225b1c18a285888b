"""From sending a record to a read_committed reader seeing its prediction, in light traffic."""

import time
from contextlib import closing
from statistics import median

import numpy as np
from confluent_kafka import TopicPartition
from harness import verdict

from .rig import CLIENTS, copy_loop, output_of, stream_nb
from .tables import spread, table

RATE = 1_000
WARM_UP_RECORDS = 1_000
TIMED_RECORDS = 12_000


def delays(rig, service, messages):
    """In milliseconds. Each key is its record's time of sending, and comes back on the output."""
    producer, found, sent = rig.topics.producer(), [], 0
    with closing(rig.topics.consumer()) as reader:
        reader.assign([TopicPartition(output_of(service), 0, 0)])
        reader.poll(30)  # the record that showed the worker to be up
        started = time.monotonic()
        while len(found) < len(messages):
            elapsed = time.monotonic() - started
            if elapsed > len(messages) / RATE + 60:
                raise RuntimeError(f"the output stalled:\n{service.workers[0].log}")
            while sent < min(elapsed * RATE, len(messages)):
                producer.produce(service.input, messages[sent][1], repr(time.monotonic()))
                producer.poll(0)
                sent += 1
            message = reader.poll(1 / RATE)
            if message is not None and not message.key().startswith(b"e"):  # not a request's
                found.append(1000 * (time.monotonic() - float(message.key())))
    return found


def latency(rig):
    source, timed = rig.source("elec2"), rig.scaled(TIMED_RECORDS)

    def measure(contender):
        with rig.service(contender, source.features) as service:
            rig.send(service.input, source.labelled[:1])
            rig.published(service, service.start(command=contender.command), 1)
            found = delays(rig, service, source.labelled[1 : 1 + WARM_UP_RECORDS + timed])
        return np.percentile(found[WARM_UP_RECORDS:], [50, 99])

    contenders = [*map(stream_nb, CLIENTS), copy_loop("confluent")]
    results = rig.interleaved(contenders, measure)
    print(f"At {RATE:,} records/s, with {timed:,} samples a round.\n")
    table(
        ["worker", "p50, ms", "p99, ms"],
        [(c, *map(spread, zip(*rounds, strict=True))) for c, rounds in results.items()],
    )
    p99 = {contender: median(p99 for _, p99 in rounds) for contender, rounds in results.items()}
    met = []
    for client in CLIENTS:
        ratio = p99[stream_nb(client)] / p99[copy_loop("confluent")]
        what = f"p99 on {client} against confluent's copy loop"
        met.append(verdict(what, f"{ratio:.2f} times", "at most 1.5 times", ratio <= 1.5))
    return met
