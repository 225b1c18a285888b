"""Real workers on an in-memory cluster and a manual clock, turned by hand in this thread."""

import json
from contextlib import ExitStack, contextmanager

import structlog
from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families
from structlog.testing import LogCapture

from stream_nb.consumers.config.service import Config
from stream_nb.consumers.kafka.partition_log import span
from stream_nb.consumers.kafka.port import Partition
from stream_nb.consumers.metrics.collector import Collector
from stream_nb.consumers.metrics.monitor import Monitor
from stream_nb.consumers.model_store.snapshots import SnapshotStore
from stream_nb.consumers.model_store.stored_model import StoredModel
from stream_nb.consumers.worker.claim import Claim
from stream_nb.consumers.worker.committed_copy import CommittedCopy
from stream_nb.consumers.worker.pacing import Pacing
from stream_nb.consumers.worker.session import Session
from support.memory_cluster import MemoryCluster


@contextmanager
def logged():
    """The entries logged meanwhile, of every level, whatever an earlier command configured."""
    before, capture = structlog.get_config(), LogCapture()
    structlog.configure([capture], structlog.make_filtering_bound_logger(0))
    try:
        yield capture.entries
    finally:
        structlog.configure(**before)


class OperatedCluster(MemoryCluster):
    """With what an operator, or bad luck, can do to it."""

    _evict_at_commit = False

    def span(self, topic, partition=0):
        return span(self, Partition(topic, partition))

    def trim(self, topic, offset):
        self.delete_before(Partition(topic, 0), offset)

    def add_partition(self, topic):
        self._logs[topic].append(type(self._logs[topic][0])())

    def recreate_topic(self, topic, partitions=1, config=None):
        """Groups keep their offsets in it, as they do for a moment in Kafka."""
        self.delete_topic(topic)
        self.create_topic(topic, partitions, config or {})

    def reset_group(self, group, offsets):
        self._groups[group].offsets = dict(offsets)

    def evict_at_next_commit(self):
        """Evicts mid-step, when no poll can tell the worker."""
        self._evict_at_commit = True

    def writer(self, transactional_id=None):
        writer = super().writer(transactional_id)
        commit = writer.commit

        def commit_after_any_eviction(*arguments, **options):
            if self._evict_at_commit:
                self._evict_at_commit = False
                self.evict("m")
            commit(*arguments, **options)

        writer.commit = commit_after_any_eviction
        return writer


class ManualClock:
    def __init__(self, now=1_700_000_000.0):
        self.now = now

    def time(self):
        return self.now

    monotonic = time


class SimulatedWorker:
    """An error that `serve` would recover from, or exit on, comes out of `turn`."""

    def __init__(self, cluster, config, clock, claim, committed=None, pacing=None, monitor=None):
        self.config, self.claim = config, claim
        self.pacing = pacing or Pacing(clock)
        self.committed = committed or (config.http.predict and CommittedCopy(config, clock)) or None
        self.monitor = monitor or Monitor(config, clock.time)
        with ExitStack() as cleanup:
            self._session = Session(
                cluster, config, self.monitor, self.pacing, claim, cleanup, clock, self.committed
            )
            self._cleanup = cleanup.pop_all()
        self.running = True

    def turn(self):
        try:
            self._session.turn()
        except BaseException:
            self.kill()
            raise

    def stop(self):
        self._session.finish()
        self.kill()

    def kill(self):
        self.running = False
        self._cleanup.close()

    def series(self, name):
        """By the values of its labels, other than `model`."""
        return self.monitor.read().series[name]

    def scrape(self, name):
        """Its samples, after a round trip through Prometheus's text format."""
        families = text_string_to_metric_families(generate_latest(Collector(self.monitor)).decode())
        return [s for family in families for s in family.samples if s.name == f"streamnb_{name}"]

    def metric(self, name, *labels):
        """The sum of the series that have these among their labels' values."""
        return sum(n for values, n in self.series(name).items() if set(labels) <= set(values))


class Simulation:
    """A service named `m` that reads the topic `in`."""

    def __init__(self, features, partitions=1, **sections):
        self.clock = ManualClock()
        self.cluster = OperatedCluster(self.clock)
        self.cluster.create_topic("in", partitions, {})
        self.settings = {"name": "m", "features": features, "topics": {"inputs": ["in"]}}
        self.workers = []
        self.configure(**sections)

    def configure(self, **sections):
        """Merge into the config of workers that start from now on; None removes a key."""
        for section, keys in sections.items():
            merged = self.settings.get(section, {}) | keys
            self.settings[section] = {k: v for k, v in merged.items() if v is not None}
        self.config = Config(**self.settings)

    def rename(self, name):
        """From now on it stands for another service on the same cluster."""
        self.settings["name"] = name
        self.configure()

    def start(self, *, replace_config=False, settle=True):
        return self._add(self.config, Claim(self.config, replace=replace_config), settle)

    def recover(self, worker, *, settle=True, monitor=None):
        """As the same process does after an error from Kafka."""
        worker.kill()
        return self._add(
            worker.config, worker.claim, settle, worker.committed, worker.pacing, monitor
        )

    def _add(self, config, claim, settle=True, committed=None, pacing=None, monitor=None):
        self.workers.append(
            SimulatedWorker(self.cluster, config, self.clock, claim, committed, pacing, monitor)
        )
        if settle:
            self.settle()
        return self.workers[-1]

    def send(self, records, topic="in", **options):
        """Produce them, and let the running workers serve them."""
        self.cluster.produce(topic, records, **options)
        self.settle()

    def settle(self):
        """Turn the workers until they have nothing left to do. No time passes."""
        quiet_turns = 0
        while quiet_turns < 3:
            written = self.cluster.written
            for worker in self.workers:
                if worker.running:
                    worker.turn()
            quiet_turns = quiet_turns + 1 if self.cluster.written == written else 0

    def wait(self, seconds, in_steps_of=1):
        for _ in range(round(seconds / in_steps_of)):
            self.clock.now += in_steps_of
            self.settle()

    def predictions(self):
        return [json.loads(m.value) for m in self.cluster.read(self.config.predictions_topic)]

    def dead_letters(self):
        return self.cluster.read(self.config.dead_letters_topic)

    def stored(self):
        """What the `model` commands work on."""
        store = SnapshotStore(self.cluster, self.config, self.clock)
        return StoredModel(self.cluster, self.config, store)

    def model(self):
        """As `model show --json` describes it."""
        return self.stored().current()[0].describe()

    def close(self):
        for worker in self.workers:
            worker.kill()
