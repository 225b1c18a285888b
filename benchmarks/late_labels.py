"""Whether late labels are joined exactly and learned without skew, and what the join costs."""

import argparse
import json
import random
import re
import subprocess
import sys
import tempfile
import time
import tomllib
import uuid
from collections import Counter
from contextlib import closing
from functools import partial
from itertools import cycle
from pathlib import Path
from statistics import median

import pandas as pd
import psutil
from harness import undisturbed, verdict
from real_streams import folder, read_stream
from support.late_streams import HOUR, add_label_topic, payments, send_timed, split_labels, trailing
from support.service import COMMAND, Service, run_command
from support.topics import as_bytes
from wire_parts.rig import CLIENTS, Rig, cpu_seconds, output_of, river

from stream_nb.consumers.dev.local_broker import LocalBroker

JAVA = {"partitioner": "murmur2_random"}
THROUGHPUT_EVENTS, TAUGHT_FIRST = 500_000, 3_000
BACKLOG_PAYMENTS = 400_000
SPARSE_PAYMENTS = 100_000
WEEK = 7 * 24 * HOUR
WAITING_EVENTS, REBUILD_SECONDS = 5_000_000, 74 / 5


class Bench:
    def __init__(self, bootstrap, scratch, options):
        self._bootstrap, self.scratch, self.client = bootstrap, scratch, options.client
        self.rig = Rig(bootstrap, scratch, options)
        stream = read_stream(options.data, "elec2")
        self.features = stream.features
        self.rows = [
            row | {"label": str(label)}
            for row, label in zip(stream.dicts(), stream.labels, strict=True)
        ]

    def service(self, features=None, **sections):
        sections |= {"model": {"mode": None}, "kafka": {"client": self.client}}
        features = features or self.features
        return closing(Service(self._bootstrap, self.scratch, features, 3, **sections))

    def records(self, count):
        """elec2, repeated as needed. Its ids are random, which is the store's worst case."""
        rng = random.Random(0)
        for index in range(count):
            yield self.rows[index % len(self.rows)] | {
                "id": str(uuid.UUID(int=rng.getrandbits(128)))
            }

    def handbook(self, count):
        """The handbook's config, and its first payments, each with its time in milliseconds."""
        data = self.rig.options.data
        frame = pd.read_csv(data / "handbook.csv.gz", nrows=self.rig.scaled(count))
        stamps = pd.to_datetime(frame["time"]).dt.as_unit("ms").astype("int64").tolist()
        config = tomllib.loads((data / "handbook.toml").read_text())
        del config["name"]
        return config, list(zip(stamps, frame.to_dict("records"), strict=True))

    def fill(self, topic, timed):
        """Its partitions take the (timestamp, record) pairs in turn, and all appear at once."""
        partitions = cycle(self.rig.topics.partitions(topic))
        options = {"queue.buffering.max.messages": 0, "transactional.id": topic}
        producer = self.rig.topics.producer(**options, **{"transaction.timeout.ms": 600_000})
        producer.init_transactions(60)
        producer.begin_transaction()
        for stamp, record in timed:
            producer.produce(topic, as_bytes(record), partition=next(partitions), timestamp=stamp)
        producer.commit_transaction()

    def history(self, partitions, timed=()):
        """A new topic that keeps its records however old they are."""
        topic = f"history-{uuid.uuid4().hex[:8]}"
        self.rig.topics.create(topic, partitions, {"retention.ms": "-1"})
        if timed:
            self.fill(topic, timed)
        return topic


def replay_rate(command, *arguments):
    """Records a second by the replay's own stopwatch, which leaves out the start."""
    words = [*command, "replay", "--json", *map(str, arguments)]
    result = subprocess.run(words, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, check=True)
    return json.loads(result.stdout)["records_per_second"]


def send_keyed(service, topic, records, options=None):
    service.topics.send(topic, records, [record["id"] for record in records], options)


def seconds_until(worker, name, value, **labels):
    """Asks seldom until it is nearly there, since a scrape costs the worker time."""
    started, pause = time.monotonic(), 0.1

    def reached():
        nonlocal pause
        time.sleep(pause)
        found, seconds = worker.metric(name, **labels), time.monotonic() - started
        pause = min(max(seconds * (value - found) / max(found, 1) / 3, 0.1), 1)
        return found >= value

    worker.wait_until(reached, f"{name} to reach {value}", 3600)
    return time.monotonic() - started


def exactness(bench):
    records = list(bench.records(len(bench.rows)))
    events, labels = split_labels(records)
    random.Random(0).shuffle(labels)
    with bench.service() as service:
        worker = add_label_topic(service, 2).start().ready()
        # In turns, so that the model learns while it serves, and half of the labels come first.
        for start in range(0, len(events), 5000):
            send_keyed(service, service.input, events[start : start + 5000], JAVA)
            send_keyed(service, service.labels, labels[start : start + 5000])
            worker.reaches("records_total", 2 * min(start + 5000, len(events)))
        seconds_until(worker, "model_version", len(events))
        confusion = Counter()
        for sample in worker.samples("evaluated_total"):
            confusion[sample.labels["actual"], sample.labels["predicted"]] += sample.value
        joined = worker.metric("late_labels_total", outcome="joined")
        worker.stop()
        learned, served = service.model()["class_counts"], service.predictions()
    truth = {record["id"]: record["label"] for record in records}
    offline = Counter((truth[p["id"]], p["prediction"] or "__none__") for p in served)
    once = joined == len(served) == len(records) and learned == Counter(truth.values())
    measured = f"{joined:,.0f} joined, {sum(learned.values()):,.0f} learned"
    wrong = ((confusion - offline) + (offline - confusion)).total()
    return verdict("elec2 on two topics", measured, f"{len(records):,} each", once) & verdict(
        f"differences from an offline join in {len(offline)} confusion counters",
        wrong,
        0,
        not wrong,
    )


def replay(bench):
    def accuracy(records, *arguments):
        path = bench.scratch / "records.jsonl"
        path.write_bytes(b"\n".join(map(as_bytes, records)))
        result = run_command("replay", path, "-c", service.path, "--json", *arguments)
        result.check_returncode()
        return 100 * json.loads(result.stdout)["accuracy"]

    records = list(bench.records(len(bench.rows)))
    with bench.service() as service:
        delayed = accuracy(records, "--label-delay", 100)
        service.configure(labels={"wait": "1h"})
        joined = accuracy(trailing(records, 100))
    measured = f"{joined:.2f}% against {delayed:.2f}% with --label-delay 100"
    return verdict("labels 100 rows behind", measured, "within 1", abs(joined - delayed) <= 1)


def replay_speed(bench):
    """elec2 with [labels] and a delay of 100, against another release."""
    other = bench.rig.options.against
    if not other:
        print("replay_speed is left out, since it needs --against")
        return True
    records = list(bench.records(bench.rig.scaled(len(bench.rows))))
    cases = {
        "--label-delay 100": (records, ["--label-delay", 100]),
        "labels 100 rows behind": (trailing(records[: len(records) // 4], 100), []),
    }
    path = bench.scratch / "records.jsonl"
    met = True
    with bench.service(labels={"wait": "1h"}) as service:
        for what, (lines, options) in cases.items():
            path.write_bytes(b"\n".join(map(as_bytes, lines)))
            rates = bench.rig.interleaved(
                [tuple(COMMAND), (other,)],
                lambda command: replay_rate(command, path, "-c", service.path, *options),  # noqa: B023
            )
            ours, theirs = map(median, rates.values())
            measured = f"{ours:,.0f} records a second, {ours / theirs:.1f} times {theirs:,.0f}"
            met &= verdict(f"replay with [labels], {what}", measured, "6 times", ours >= 6 * theirs)
    return met


def fraud_share(bench, count=60_000):
    stream, shares = payments(count), {}
    with bench.service({"size": "gaussian"}) as service:
        worker = add_label_topic(service, 2, otherwise="ok").start().ready()

        def learned():
            counts = Counter()
            for sample in worker.samples("evaluated_total"):
                counts[sample.labels["actual"]] += sample.value
            if counts.total() >= 10_000:
                shares[counts.total()] = 100 * counts["fraud"] / counts.total()
            return counts

        for start in range(0, len(stream), 1500):
            send_timed(service, stream[start : start + 1500])
            worker.reaches("records_total", min(start + 1500, len(stream)))
            learned()
        worker.wait_until(lambda: learned().total() == count, "the last events to be learned")
        scored = learned()
        worker.stop()
        whole = service.model()["class_counts"] == scored
    whole &= scored["fraud"] == len(stream) - count
    low, high = min(shares.values()), max(shares.values())
    measured = f"{low:.2f}% to {high:.2f}% in {len(shares)} samples from {min(shares):,.0f} on"
    met = whole and low >= 1.5 and high <= 2.5
    return verdict("the learned share of 2% fraud", measured, "1.5% to 2.5%", met)


def throughput(bench):
    """One worker drains a backlog, from readiness until it has learned every event.

    Some labelled records come first, so that each event has a prediction and evidence to keep.
    """
    rig, count = bench.rig, bench.rig.scaled(THROUGHPUT_EVENTS)
    records = list(bench.records(TAUGHT_FIRST + count))
    events, labels = split_labels(records[TAUGHT_FIRST:])
    inputs = {"late-events": (3, records[:TAUGHT_FIRST] + events), "late-labels": (2, labels)}
    for topic, (partitions, part) in inputs.items():
        rig.topics.create(topic, partitions)
        rig.send(topic, ((record["id"], as_bytes(record)) for record in part))
    plain = rig.backlog("elec2", 100_000)

    def joining():
        with bench.service() as service:
            service.configure(
                topics={"inputs": ["late-events"]},
                labels={"wait": "1h", "sources": [{"topic": "late-labels"}]},
            )
            worker = service.start().ready()
            before = cpu_seconds(worker)
            seconds = seconds_until(worker, "model_version", len(records))
            cpu = (cpu_seconds(worker) - before) / count * 1e6
            memory = peak_megabytes(worker)
        print(f"{count / seconds:,.0f} events a second, {cpu:.1f} µs of CPU each, {memory:.0f} MB")
        return count / seconds

    def peer():
        return max(rig.drain(river(client), plain, seconds=2).rate for client in CLIENTS)

    rounds = [(undisturbed(joining), undisturbed(peer)) for _ in range(rig.options.rounds)]
    ours, rivers = map(median, zip(*rounds, strict=True))
    measured = f"{ours:,.0f} against river's {rivers:,.0f} records, {ours / rivers:.1f} times"
    return verdict("events joined and learned a second", measured, "10 times", ours >= 10 * rivers)


def drain_rate(rig, service, workers, count):
    """Predictions a second, from the first one until `count` are committed."""
    rig.published(service, workers[0], 1)
    started = time.monotonic()
    before = sum(map(cpu_seconds, workers))
    rig.published(service, workers[0], count)  # transactions' markers count here too
    workers[0].wait_until(
        lambda: sum(worker.metric("predictions_total") for worker in workers) >= count,
        "the last predictions",
    )
    rate = count / (time.monotonic() - started)
    cpu = (sum(map(cpu_seconds, workers)) - before) / count * 1e6
    print(f"{len(workers)} worker(s): {rate:,.0f} a second, {cpu:.1f} µs of CPU each")
    return rate


def backlog(bench):
    """The handbook's payments on 6 partitions, with their labels and then with late chargebacks."""
    config, timed = bench.handbook(BACKLOG_PAYMENTS)
    stamps, records = zip(*timed, strict=True)
    events, _ = split_labels(records)
    frauds = [(at + WEEK, {"id": r["id"]}) for at, r in timed if r["label"] == "fraud"]
    labelled = bench.history(6, timed)
    unlabelled = bench.history(6, zip(stamps, events, strict=True))
    chargebacks = bench.history(1, [(at, record) for at, record in frauds if at <= stamps[-1]])
    sources = [{"topic": chargebacks, "value": "fraud"}]
    labels = {"wait": "169h", "otherwise": "ok", "sources": sources}
    cases = {
        "labelled payments": ([labelled], {}),
        "payments and chargebacks": ([unlabelled, chargebacks], {"labels": labels}),
    }

    def serving(own):
        with bench.service(**own) as service:
            bench.rig.topics.create(output_of(service))
            return drain_rate(bench.rig, service, [service.start()], len(timed))

    def replaying(own, topics):
        with bench.service(**own) as service:
            return replay_rate(COMMAND, f"kafka:{','.join(topics)}", "-c", service.path)

    met = True
    for what, (topics, sections) in cases.items():
        own = config | sections | {"topics": {"inputs": topics[:1]}}
        rates = [
            (undisturbed(partial(serving, own)), undisturbed(partial(replaying, own, topics)))
            for _ in range(bench.rig.options.rounds)
        ]
        served, replayed = map(median, zip(*rates, strict=True))
        measured = f"{served:,.0f} a second, {served / replayed:.0%} of replay's {replayed:,.0f}"
        met &= verdict(f"a backlog of {what}", measured, "50%", 2 * served >= replayed)
    return met


def sparse_backlog(bench):
    """The handbook's labelled payments, about 7 a minute on 6 partitions, by 1 worker and by 3."""
    config, timed = bench.handbook(SPARSE_PAYMENTS)

    def serving(count, command=COMMAND):
        topic = bench.history(6)
        with bench.service(**config, topics={"inputs": [topic]}) as service:
            bench.rig.topics.create(output_of(service))
            workers = [service.start(command=command) for _ in range(count)]
            workers[0].wait_until(lambda: shared_evenly(workers, topic, 6), "a settled group", 600)
            bench.fill(topic, timed)
            return drain_rate(bench.rig, service, workers, len(timed))

    rates = bench.rig.interleaved([1, 3], serving)
    one, three = map(median, rates.values())
    if other := bench.rig.options.against:
        print(f"{other}:")
        serving(1, [other])
        serving(3, [other])
    measured = f"{three:,.0f} a second, against {one:,.0f} by one"
    return verdict("a sparse backlog by three workers", measured, "no slower", three >= one)


def shared_evenly(workers, topic, partitions):
    """Whether each worker's latest assignment has its share of the topic."""
    latest = (worker.log.rpartition("partitions=")[2].partition("\n")[0] for worker in workers)
    return all(line.count(f"{topic}[") == partitions // len(workers) for line in latest)


def peak_megabytes(worker):
    """Linux keeps the peak; elsewhere this is the present size."""
    status = Path(f"/proc/{worker.process.pid}/status")
    if status.exists():
        return int(re.search(r"VmHWM:\s*(\d+)", status.read_text())[1]) * 1024 / 1e6
    return psutil.Process(worker.process.pid).memory_info().rss / 1e6


def rebuild(bench):
    """Labelled records are sent one by one meanwhile, and each is awaited."""
    rng, count, waits = random.Random(0), bench.rig.scaled(WAITING_EVENTS), []
    tails = cycle([as_bytes({name: r[name] for name in bench.features})[1:] for r in bench.rows])
    backlog = (
        (None, b'{"id": "%032x", %b' % (rng.getrandbits(128), next(tails))) for _ in range(count)
    )
    with bench.service() as service:
        worker = add_label_topic(service, 2, wait="7d").start().ready()
        bench.rig.send(service.input, backlog, "lz4")
        seconds_until(worker, "waiting_records", count, kind="event")
        filling = peak_megabytes(worker)
        worker.stop()
        launched, producer = time.monotonic(), service.topics.producer()
        worker = service.start().ready()
        ready = time.monotonic() - launched
        while worker.metric("waiting_records", kind="event") < count:
            sent, end = time.monotonic(), bench.rig.stable_offset(output_of(service), 3)
            producer.produce(service.input, as_bytes(bench.rows[len(waits)]))
            producer.flush(60)
            bench.rig.published(service, worker, end + 1, 3)
            waits.append(time.monotonic() - sent)
            time.sleep(0.3)
        seconds, rebuilding = time.monotonic() - launched, peak_megabytes(worker)
        print(f"ready after {ready:.1f} s; {cpu_seconds(worker):.1f} s of the worker's CPU in all")
    what, most = f"{count:,} waiting events", REBUILD_SECONDS
    served = f"{len(waits)} records served, each within {max(waits, default=0):.1f} s"
    memory = f"at most {filling:.0f} MB while they arrive, {rebuilding:.0f} MB in the rebuild"
    return (
        verdict(f"from launch to {what}", f"{seconds:.1f} s", f"{most} s", seconds <= most)
        & verdict("meanwhile", served, "within 2 s", bool(waits) and max(waits) <= 2)
        & verdict(what, memory, "500 MB", max(filling, rebuilding) < 500)
    )


def main():
    scaled = replay_speed, throughput, backlog, sparse_backlog, rebuild
    checks = {check.__name__: check for check in (exactness, replay, fraud_share, *scaled)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=folder, help="a folder with elec2 and handbook")
    parser.add_argument("--client", choices=CLIENTS, default="kafka-python")
    parser.add_argument("--only", nargs="+", choices=checks, default=checks)
    parser.add_argument("--rounds", type=int, default=3, help="of the parts that measure speed")
    parser.add_argument("--against", help="another release's stream-nb, to compare with")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the last five's sizes")
    arguments = parser.parse_args()
    with LocalBroker() as broker, tempfile.TemporaryDirectory() as scratch:
        bench = Bench(broker.bootstrap, Path(scratch), arguments)
        met = [checks[name](bench) for name in arguments.only]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
