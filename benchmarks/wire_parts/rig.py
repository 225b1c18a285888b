"""Topics to drain, workers to drain them, and one stopwatch for every contender."""

import argparse
import shutil
import sys
import time
from contextlib import closing, contextmanager, suppress
from functools import partial
from itertools import chain, cycle, islice
from pathlib import Path
from typing import NamedTuple

import msgspec
import psutil
from confluent_kafka import IsolationLevel, KafkaException, TopicPartition
from confluent_kafka.admin import OffsetSpec
from harness import undisturbed
from real_streams import read_stream
from support.service import COMMAND, Service
from support.topics import Topics

CLIENTS = ("kafka-python", "confluent")
PEERS = Path(__file__).parent / "peers"
LONG_BACKLOG = 4_000_000
_WARM_UP_ROWS = 2_000
_STALL_SECONDS = 300  # a cold compile cache takes a while


class Contender(NamedTuple):
    name: str
    client: str
    guarantee: str
    command: tuple

    def __str__(self):
        return f"{self.name}, on {self.client}"


def stream_nb(client):
    return Contender("stream-nb", client, "exactly once", tuple(COMMAND))


def other_release(program):
    """Another release's `stream-nb`, on the default client, from a command-line argument."""
    if not shutil.which(program):
        raise argparse.ArgumentTypeError(f"{program} is not a program")
    command = (Path(shutil.which(program)).absolute(),)
    return Contender("the other release", CLIENTS[0], "exactly once", command)


def script(name, client, model):
    guarantee = "exactly once" if model == "copy" else "at least once"
    return Contender(name, client, guarantee, (sys.executable, PEERS / "loop.py", model))


def copy_loop(client):
    return script("copy loop, no model", client, "copy")


def river(client):
    return script("river, record by record", client, "river")


class Source(NamedTuple):
    features: dict
    labels: list
    labelled: list  # of (key, value)
    unlabelled: list


class Backlog(NamedTuple):
    topic: str
    features: dict
    records: int
    untimed: int = 0
    output_partitions: int = 1


class Drained(NamedTuple):
    rate: float
    cpu_microseconds: float  # per record
    peak_megabytes: float


def cpu_seconds(worker):
    times = psutil.Process(worker.process.pid).cpu_times()
    return times.user + times.system


def output_of(service):
    return f"{service.name}.predictions"


class Rig:
    def __init__(self, bootstrap, folder, options):
        self.options = options
        self.topics = Topics(bootstrap)
        self._bootstrap, self._folder = bootstrap, folder
        self._sources, self._backlogs = {}, {}

    def scaled(self, count):
        return round(count * self.options.scale)

    def source(self, name):
        if name not in self._sources:
            stream = read_stream(self.options.data, name)

            def messages(fields):
                rows = zip(*(stream.columns[field] for field in fields), strict=True)
                records = (dict(zip(fields, row, strict=True)) for row in rows)
                return [(b"%d" % i, msgspec.json.encode(r)) for i, r in enumerate(records)]

            both = messages([*stream.features, "label"]), messages(stream.features)
            self._sources[name] = Source(stream.features, stream.labels, *both)
        return self._sources[name]

    def backlog(self, name, records, labelled=True):
        """A topic that repeats the stream, filled once. Unlabelled, it starts with some labels."""
        topic = f"{name}-{records}-{'labelled' if labelled else 'unlabelled'}"
        if topic not in self._backlogs:
            source, count = self.source(name), self.scaled(records)
            head = [] if labelled else source.labelled[:_WARM_UP_ROWS]
            body = cycle(source.labelled if labelled else source.unlabelled)
            self.topics.create(topic)
            self.send(topic, islice(chain(head, body), count))
            self._backlogs[topic] = Backlog(topic, source.features, count, len(head))
        return self._backlogs[topic]

    def send(self, topic, messages, codec="none"):
        """Topics.send takes several times as long, with its callback for each record."""
        failures, messages = [], iter(messages)
        producer = self.topics.producer(
            on_delivery=lambda error, _: failures.append(error),
            **{"delivery.report.only.error": True, "compression.type": codec},
        )
        while chunk := list(islice(messages, 50_000)):
            for key, value in chunk:
                producer.produce(topic, value, key)
            if producer.flush(60) or failures:
                raise RuntimeError(f"could not fill {topic}: {failures[:1]}")

    @contextmanager
    def service(self, contender, features, topic=None, output_partitions=1):
        """The product's defaults, on `topic` or on an empty input. Peers read the same config."""
        settings = {
            "model": {"mode": None},
            "kafka": {"client": contender.client},
            "topics": {"inputs": [topic]} if topic else {},
        }
        partitions = 0 if topic else 1
        service = Service(
            self._bootstrap, self._folder, features, partitions, self.topics, **settings
        )
        self.topics.create(output_of(service), output_partitions)
        with closing(service):
            yield service
        self.topics.delete(output_of(service))

    def stable_offset(self, topic, partitions=1):
        """How far a read_committed reader can read. Each transaction adds one to the records."""
        answers = self.topics.admin.list_offsets(
            {TopicPartition(topic, number): OffsetSpec.latest() for number in range(partitions)},
            isolation_level=IsolationLevel.READ_COMMITTED,
        ).values()
        return sum(answer.result(30).offset for answer in answers)

    def published(self, service, worker, offset, partitions=1):
        """Waits for the output to reach `offset`, and returns where it is."""

        def reached():
            with suppress(KafkaException):  # a new partition has no leader for a moment
                stable = self.stable_offset(output_of(service), partitions)
                return stable >= offset and stable

        return worker.wait_until(reached, f"output at offset {offset}", _STALL_SECONDS)

    def drain(self, contender, backlog, seconds):
        topics = backlog.topic, backlog.output_partitions
        with self.service(contender, backlog.features, *topics) as service:
            return self.time(service, service.start(command=contender.command), backlog, seconds)

    def warm_up(self, backlog, contender=None):
        """So that no timed run compiles a kernel that this traffic needs."""
        contender = contender or stream_nb(CLIENTS[0])
        with self.service(contender, backlog.features, backlog.topic) as service:
            worker = service.start(command=contender.command)
            self.published(service, worker, min(30_000, backlog.records))
        return backlog

    def time(self, service, worker, backlog, seconds):
        """From the output's first movement, to the first one `seconds` later or the last of all."""
        process = psutil.Process(worker.process.pid)
        published = partial(self.published, service, worker, partitions=backlog.output_partitions)
        first = offset = published(backlog.untimed + 1)
        started, cpu, peak, elapsed = time.monotonic(), cpu_seconds(worker), 0, 0
        if first >= backlog.records:
            raise SystemExit(f"{backlog.topic} drained too soon to be timed: raise --scale")
        while offset < backlog.records and elapsed < seconds * self.options.scale:
            offset = published(offset + 1)
            elapsed = time.monotonic() - started
            peak = max(peak, process.memory_info().rss)
        records = offset - first
        return Drained(records / elapsed, (cpu_seconds(worker) - cpu) / records * 1e6, peak / 1e6)

    def interleaved(self, contenders, measure, rounds=None):
        """Each contender's results. Every other round runs backwards, so order favours nobody."""
        results = {contender: [] for contender in contenders}
        for number in range(rounds or self.options.rounds):
            for contender in list(results)[:: -1 if number % 2 else 1]:
                print(f"round {number + 1}: {contender}", file=sys.stderr, flush=True)
                results[contender].append(undisturbed(partial(measure, contender)))
        return results

    def stored_bytes(self, topic):
        return sum(path.stat().st_size for path in self._folder.glob(f"*/{topic}-0/*.log"))
