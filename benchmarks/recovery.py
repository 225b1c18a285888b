"""How soon workers share, fail over and restart, and whether their memory grows."""

import argparse
import json
import random
import signal
import statistics
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import psutil
from confluent_kafka import TopicPartition
from harness import verdict
from support.service import Service
from support.streams import FEATURES, mixed_records
from support.topics import as_bytes, wait_for
from support.traffic import Feeder, Tail

from stream_nb import NaiveBayes
from stream_nb.consumers.dev.local_broker import LocalBroker


def two_workers(service):
    """Both, once each owns half of the partitions."""
    half = len(service.topics.partitions(service.input)) // 2
    workers = [service.start(), service.start()]
    wait_for(lambda: all(len(w.samples("consumer_lag_records")) == half for w in workers), "both")
    return workers


def sharing(make):
    """From sending a label to one worker, to a prediction of the other that has learned it."""
    with closing(make(FEATURES, 2)) as service:
        two_workers(service)
        producer, consumer = service.topics.producer(), service.topics.consumer()
        consumer.assign([TopicPartition(f"{service.name}.predictions", 1, -2)])
        delays = []
        for version in range(1, 32):
            started, seen = time.monotonic(), 0
            producer.produce(service.input, b'{"size": 1, "label": "a"}', partition=0)
            while seen < version:
                producer.produce(service.input, b'{"size": 1}', partition=1)
                seen = json.loads(consumer.poll(30).value())["model_version"]
            delays.append(time.monotonic() - started)
        consumer.close()
    steady = delays[1:]
    measured = f"median {statistics.median(steady):.2f} s, worst {max(steady):.2f} s of 30"
    return verdict("a label reaches a peer's predictions", measured, "1 s", max(steady) <= 1)


def kill_in_transaction(service, victim, peer):
    """Freeze the victim until its open transaction is seen to hold up the log, then kill it."""
    log = TopicPartition(f"{service.name}.learning-log", 0)
    with closing(service.topics.consumer()) as reader:
        while peer.process.poll() is None:
            time.sleep(random.uniform(0.5, 1))
            victim.process.send_signal(signal.SIGSTOP)
            frozen = time.monotonic()
            time.sleep(0.2)
            _, written = service.topics.span(log.topic)
            time.sleep(0.5)
            if reader.get_watermark_offsets(log, timeout=30)[1] < written:
                victim.kill()
                return frozen
            victim.process.send_signal(signal.SIGCONT)
    raise RuntimeError(peer.log)


def failover(make, partitions=6):
    """From the moment that a worker dies, to new output from every partition."""
    with closing(make(FEATURES, partitions)) as service:
        victim, survivor = two_workers(service)
        with Feeder(service, 1000), Tail(service) as tail:
            wait_for(lambda: len(tail.last_seen) == partitions, "output from every partition")
            died = kill_in_transaction(service, victim, survivor)
            since = time.monotonic() + 1
            wait_for(lambda: min(tail.last_seen.values()) > since, "output to resume")
            seconds = time.monotonic() - died
    what = f"output resumes on {partitions} partitions after kill -9 in a transaction"
    return verdict(what, f"{seconds:.1f} s", "15 s", seconds <= 15)


def takeover(make):
    return failover(make, partitions=64)


def large_model(make):
    """A 50 MB text model through import, a worker's own snapshot, and a restart."""
    features = {"note": "multinomial"}
    model = NaiveBayes(features, mode="classic")
    for part in range(31):
        model.learn_one({"note": [f"w{part}x{i}" for i in range(6400)]}, f"class{part}")
    with closing(make(features, 1)) as service:
        model.save(service.path.with_suffix(".snb"))
        service.model_command("import", service.path.with_suffix(".snb")).check_returncode()
        service.send([{"note": "w7x1", "label": "class7"}])
        service.start().reaches("records_total", 1).stop()
        service.send([{"note": "w7x1"}])
        started = time.monotonic()
        service.start().reaches("records_total", 1)
        seconds = time.monotonic() - started
        snapshot, served = service.model()["snapshots"][0], service.predictions()[-1]
    whole = (snapshot["origin"], served["prediction"], served["model_version"])
    measured = f"{snapshot['bytes'] / 1e6:.0f} MB, first prediction {seconds:.1f} s after launch"
    return verdict("restart from a snapshot", measured, "whole", whole == ("worker", "class7", 32))


def memory(make):
    with closing(make(FEATURES, 1)) as service:
        worker, resident, sent = service.start(), [], 0
        block = list(map(as_bytes, mixed_records(100_000)))
        for total in (500_000, 5_000_000):
            while sent < total:
                service.send(block)
                worker.reaches("records_total", sent)
                sent += len(block)
            worker.reaches("records_total", total)
            resident.append(psutil.Process(worker.process.pid).memory_info().rss / 1e6)
        first, end = service.topics.span(f"{service.name}.learning-log")
    early, late = resident
    print(f"the learning log keeps its last {end - first:,} offsets of {end:,}")
    measured = f"{early:.0f} MB after 500,000 records, {late:.0f} MB after 5 million"
    return verdict("memory", measured, "within 10%", late <= 1.1 * early)


def main():
    checks = {check.__name__: check for check in (sharing, failover, takeover, large_model, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=checks, default=checks)
    arguments = parser.parse_args()
    with LocalBroker() as broker, tempfile.TemporaryDirectory() as folder:

        def make(features, partitions):
            return Service(broker.bootstrap, Path(folder), features, partitions)

        met = [checks[name](make) for name in arguments.only]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
