import os
import signal
import sys
import time
import typing
import uuid
from contextlib import ExitStack, closing, contextmanager

import pytest
from support.memory_cluster import MemoryCluster, StoredMessage
from support.topics import Topics, wait_for

from stream_nb.consumers.config.kafka import KafkaSettings
from stream_nb.consumers.dev.local_broker import LocalBroker
from stream_nb.consumers.kafka.connect import connect
from stream_nb.consumers.kafka.port import Partition

CLIENTS = typing.get_args(KafkaSettings.model_fields["client"].annotation)


class Bench:
    """The port, an independent client, and fresh names, on one broker."""

    def __init__(self, broker, client, cleanup):
        self._broker, self.client, self._cleanup = broker, client, cleanup
        self.name = f"p{uuid.uuid4().hex[:8]}"
        self.topics = Topics(broker.bootstrap)
        self.cluster = self.connect()

    def connect(self, **options):
        settings = KafkaSettings(
            bootstrap_servers=self._broker.bootstrap, client=self.client, options=options
        )
        return self.closed_later(connect(settings))

    def closed_later(self, opened):
        return self._cleanup.enter_context(closing(opened))

    def topic(self, values=(), partitions=1, config=None):
        """Its first partition, which holds `values`."""
        topic = f"{self.name}-{uuid.uuid4().hex[:6]}"
        self.cluster.create_topic(topic, partitions, config or {})
        if values:
            self.send(Partition(topic, 0), values)
        return Partition(topic, 0)

    def delete(self, topic):
        self.topics.delete(topic)

    def send(self, partition, values, **message):
        self.topics.send(partition.topic, values, partition=partition.number, **message)

    def read(self, partition):
        """The committed messages of its whole topic."""
        return [
            StoredMessage(
                m.key(), m.value(), m.headers() or [], m.partition(), m.offset(), m.timestamp()[1]
            )
            for m in self.topics.read(partition.topic)
        ]

    def reader(self, offsets):
        reader = self.closed_later(self.cluster.reader())
        reader.seek(offsets)
        return reader

    def member(self, partition, cluster=None):
        return self.closed_later((cluster or self.cluster).member(self.name, [partition.topic]))

    def transaction(self, cluster=None, id="writer"):
        writer = self.closed_later((cluster or self.cluster).writer(f"{self.name}-{id}"))
        writer.begin()
        return writer

    def assignment(self, member):
        def assigned():
            member.poll(0.05, 100)
            return not member.rebalancing and member.take_assignment()

        return wait_for(assigned, "an assignment", 30)

    def rebalance(self, member, partition):
        """Another member joins, whose name sorts last so that it is given nothing."""
        other = self.topics.consumer(**{"group.id": self.name, "client.id": "zz"})
        self.closed_later(other).subscribe([partition.topic])
        return self.assignment(member)

    def take(self, reader, count):
        """Offset and value of the next `count` messages, or more."""
        taken = []

        def enough():
            taken.extend((message.offset, message.value) for message in reader.poll(0.1, 1000))
            return len(taken) >= count

        wait_for(enough, f"{count} messages", 30)
        return taken

    def visible(self, partition):
        return [message.value for message in self.read(partition)]

    def committed(self, partition):
        position = self.cluster.committed_positions(self.name, [partition]).get(partition)
        return position and position.offset

    def settle(self, partition, seconds=30):
        """Waits until no transaction is open in it."""

        def settled():
            stable = self.cluster.offsets([partition], "stable")
            return stable == self.cluster.offsets([partition], "latest")

        wait_for(settled, "the transaction's end", seconds)


class MemoryBench(Bench):
    def __init__(self, cleanup):
        self._cleanup = cleanup
        self.name = "memory"
        self.cluster = MemoryCluster()

    def delete(self, topic):
        self.cluster.delete_topic(topic)

    def send(self, partition, values, **message):
        self.cluster.produce(partition.topic, values, partition=partition.number, **message)

    def read(self, partition):
        return self.cluster.read(partition.topic)

    def rebalance(self, member, partition):
        self.member(partition).poll(0, 1)
        return self.assignment(member)


class FrailBroker(LocalBroker):
    def segments(self, topic):
        """The files of its first partition, oldest first."""
        return sorted(self._data_dir.glob(f"*/{topic}-0/*.log"))

    @contextmanager
    def paused(self):
        os.kill(self.pid, signal.SIGSTOP)
        time.sleep(0.1)  # the signal takes a moment to reach every thread
        try:
            yield
        finally:
            os.kill(self.pid, signal.SIGCONT)

    @contextmanager
    def killed(self):
        self.kill()
        try:
            yield
        finally:
            self.start()


@pytest.fixture(params=[*CLIENTS, "memory"])
def kafka(request):
    with ExitStack() as cleanup:
        if request.param == "memory":
            yield MemoryBench(cleanup)
        else:
            yield Bench(request.getfixturevalue("broker"), request.param, cleanup)


@pytest.fixture(params=CLIENTS)
def real(request, broker):
    with ExitStack() as cleanup:
        yield Bench(broker, request.param, cleanup)


@pytest.fixture(scope="session")
def frail_broker():
    """A broker that tests may pause and kill."""
    properties = {
        "auto.create.topics.enable": "true",
        "group.min.session.timeout.ms": 1000,
        "log.cleaner.backoff.ms": 100,
        # KAFKA-20734 may drop a commit's markers if the only broker is fenced, as after a pause.
        "broker.session.timeout.ms": 120_000,
    }
    with FrailBroker(properties=properties) as running:
        yield running


@pytest.fixture
def frail(frail_broker):
    """For faults that are provoked through kafka-python's own options."""
    with ExitStack() as cleanup:
        yield Bench(frail_broker, "kafka-python", cleanup)


@pytest.fixture
def frail_benches(frail_broker):
    """One for each client, to share an outage: a broker takes long to start again."""
    with ExitStack() as cleanup:
        yield [Bench(frail_broker, client, cleanup) for client in CLIENTS]


@pytest.fixture
def impatient(monkeypatch):
    """Inside it, the port's calls give up after a second."""

    @contextmanager
    def shortened():
        with monkeypatch.context() as patch:
            for name, module in list(sys.modules.items()):
                if name.startswith("stream_nb.") and hasattr(module, "CALL_TIMEOUT_S"):
                    patch.setattr(module, "CALL_TIMEOUT_S", 1)
            yield

    return shortened
