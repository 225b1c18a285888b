"""Seeded faults against workers and brokers while traffic flows."""

import itertools
import random
import re
import shutil
import signal
import threading
import time
from collections import Counter
from contextlib import ExitStack, contextmanager, nullcontext

from stream_nb.consumers.dev.local_broker import LocalBroker, new_cluster_id
from stream_nb.consumers.dev.ports import free_port
from stream_nb.model.file import read_model
from stream_nb.model.held_threshold import read_observations
from support.checkout import Callers
from support.edits import MARKED_SHARE, Marks, Operator
from support.histories import COUNTED, counts_in
from support.streams import mixed_records
from support.topics import wait_for
from support.traffic import Feeder, LateFeeder, Tail
from support.verifier import (
    edited,
    goal_faults,
    model_faults,
    output_faults,
    parsed,
    with_late_labels,
)

FAULTS = ("kill", "pause", "join", "leave", "broker", "kill", "kill", "pause")
EDITS = ("rename", "forget")
WORKERS = 3
SESSION_TIMEOUT_S = 6


@contextmanager
def broker_cluster(size):
    """Brokers that keep every topic on every node, and go on with one node down."""
    controllers = {node: f"127.0.0.1:{free_port()}" for node in range(1, size + 1)}
    quorum = size // 2 + 1
    shared = {
        "controller.quorum.voters": ",".join(f"{n}@{at}" for n, at in controllers.items()),
        "default.replication.factor": size,
        "offsets.topic.replication.factor": size,
        "transaction.state.log.replication.factor": size,
        "min.insync.replicas": quorum,
        "transaction.state.log.min.isr": quorum,
    }
    cluster_id, brokers = new_cluster_id(), []
    with ExitStack() as stack:
        for node, controller in controllers.items():
            port = free_port()
            listeners = f"PLAINTEXT://127.0.0.1:{port},CONTROLLER://{controller}"
            properties = shared | {"node.id": node, "listeners": listeners}
            brokers.append(LocalBroker(port, properties=properties, cluster_id=cluster_id))
            stack.callback(brokers[-1].stop)
            brokers[-1].launch()
        for broker in brokers:
            broker.wait_ready()
        yield brokers


class Chaos:
    """Labels come late if the service has `[labels]`, and callers post if it has `http.events`.

    Workers take turns among the `clients`.
    """

    def __init__(self, service, brokers, seed, report=lambda line: None, clients=()):
        self._service, self._brokers, self._report = service, brokers, report
        self._seed, self._random = seed, random.Random(seed)
        self._running, self._leaving = [], []
        self._labels = service.settings.get("labels")
        self._clients = itertools.cycle(clients)
        self._disks = {}
        self._pauses = {}
        self._broker_restart = None
        self._urls = {}
        self.callers = None
        self.injected = Counter()
        self.records = 0

    def run(self, faults, records, rate):
        """What the verifier finds wrong, after the faults and at least that many records."""
        service = self._service
        for _ in range(WORKERS):
            self._start()
        self._running[0].ready()
        if "goal" in service.settings or "rename" in faults:
            self._teach_every_class()
        marks = Marks(MARKED_SHARE if "forget" in faults else 0)
        self._operator = Operator(service, marks)
        feeder = (LateFeeder if self._labels else Feeder)(service, rate, self._seed, marks)
        self._feeder = feeder
        if service.settings["http"].get("events"):
            self.callers = Callers(service, self._addresses, self._seed, marks)
        with Tail(service) as tail:
            with self.callers or nullcontext(), feeder:
                for number, fault in enumerate(faults):
                    # Most faults hit a working group; the rest pile on the one before.
                    if number == 0 or self._random.random() < 0.6:
                        self._await_progress(tail)
                    time.sleep(self._random.uniform(0, 1.5))
                    getattr(self, f"_{fault}")()
                    self.injected[fault] += 1
                    self._report(f"{number + 1} {fault}: {feeder.sent} in, {tail.count} out")
                self._operator.finish()
            feeder.feed(max(0, records - feeder.sent))
            self._settle()
            feeder.flush()
            self.records = feeder.sent
            # Twice, as one worker's last step may have handed work to another.
            wait_for(lambda: self._drained() and self._drained(), "the backlog to drain", 600)
        for worker in self._running:
            worker.stop()
        faults = [f"exit status {s}" for w in self._leaving if (s := w.process.wait(90)) != 0]
        return faults + self._verify()

    def _teach_every_class(self):
        """Only a known class can be renamed, and only then does each late label's score count."""
        records = mixed_records(30, first_id=-30, labelled=1)
        self._service.send(records)
        for worker in self._running:
            worker.reaches("model_version", len(records))

    def _verify(self):
        service = self._service
        aliases = self._operator.aliases
        inputs = [record for record in map(parsed, service.topics.read(service.input)) if record]
        inputs += self.callers.records if self.callers else []
        twice = len(inputs) - len({record["id"] for record in inputs})
        self._report(f"{len(inputs):,} records were sent, of which {twice} reached Kafka twice")
        routes = service.settings.get("output", {}).get("routes", {})
        features = service.settings["features"]
        plain = {name: kind for name, kind in features.items() if name not in COUNTED}
        records = inputs
        if self._labels:
            labels = map(parsed, service.topics.read(service.labels))
            records = with_late_labels(inputs, labels, self._labels.get("otherwise"))
        records = list(edited(records, aliases, self._operator.erased))
        faults = [
            *output_faults(
                service.topics, [service.input], service.name, routes, aliases, self.callers
            ),
            *model_faults(records, plain, service.model()),
        ]
        goal = service.settings.get("goal")
        model = self._exported() if goal or plain != features else None
        if plain != features:
            faults += self._history_faults(model, records)
        if goal:
            topics = [f"{service.name}.predictions", *routes.values()]
            predictions = (parsed(each) for topic in topics for each in service.topics.read(topic))
            late = {each["id"] for each in records if "label" in each}
            late -= {each["id"] for each in inputs if "label" in each}
            unfinished = len(read_observations(model.threshold.export().pending))
            faults += goal_faults(predictions, goal["find"], aliases, late, unfinished)
        return faults

    def _exported(self):
        path = self._service.path.with_suffix(".snb")
        exported = self._service.model_command("export", path)
        assert exported.returncode == 0, exported.stderr
        return read_model(path)[0]

    def _history_faults(self, model, records):
        """Each key's count in an export must be the number of its records, or 0 once erased."""
        sent = Counter(record["colour"] for record in records if record["colour"])
        counts = counts_in(model, [*sent, *self._operator.erased])
        return [] if counts == sent else [f"keys' counts: {counts} for {dict(sent)}"]

    def _drained(self):
        time.sleep(2)
        lags = {
            (sample.labels["topic"], sample.labels["partition"]): sample.value
            for worker in self._running
            for sample in worker.samples("consumer_lag_records")
        }
        service = self._service
        topics = service.settings["topics"]["inputs"]
        if self._labels:
            topics = [*topics, f"{service.name}.join"]
            waiting = (worker.metric("waiting_records", kind="event") for worker in self._running)
            if "otherwise" in self._labels and any(waiting):
                return False
        if self.callers:
            topics = [*topics, f"{service.name}.events"]
        partitions = sum(len(service.topics.partitions(topic)) for topic in topics)
        return len(lags) >= partitions and not any(lags.values())

    def _await_progress(self, tail):
        since = time.monotonic() + 0.5
        wait_for(lambda: max(tail.last_seen.values(), default=0) > since, "any output", 180)

    def _start(self, disk=None):
        disk = disk or self._service.path.with_suffix(f".{len(self._disks)}.disk")
        disk.mkdir(exist_ok=True)
        env = {"STREAM_NB_LABELS__DIRECTORY": str(disk)} if self._labels else {}
        if client := next(self._clients, None):
            env["STREAM_NB_KAFKA__CLIENT"] = client
        self._running.append(self._service.start(env=env))
        self._disks[self._running[-1]] = disk

    def _addresses(self):
        """Those of the workers that listen, as a load balancer without probes would have them."""
        running = list(self._running)
        for worker in running:
            if worker not in self._urls and (url := re.search(r"http://[\d.]+:\d+\s", worker.log)):
                self._urls[worker] = url[0].strip()
        return [self._urls[worker] for worker in running if worker in self._urls]

    def _victim(self):
        """A worker that is past its start-up and not paused. None may have died by itself."""
        for worker in self._running:
            assert worker.process.poll() is None, f"status {worker.process.poll()}: {worker.log}"

        def awake():
            paused = {worker for worker, timer in self._pauses.items() if timer.is_alive()}
            return [w for w in self._running if w not in paused and "starting" in w.log]

        candidates = wait_for(awake, "a worker to harm")
        return candidates[int(self._random.random() * len(candidates))]

    def _kill(self, wipe=False):
        victim = self._victim()
        victim.kill()
        self._running.remove(victim)
        if wipe:
            shutil.rmtree(self._disks[victim])
        self._start(self._disks[victim])

    def _wipe(self):
        self._kill(wipe=True)

    def _pause(self):
        victim = self._victim()
        victim.process.send_signal(signal.SIGSTOP)
        seconds = SESSION_TIMEOUT_S + self._random.uniform(1, 6)
        timer = threading.Timer(seconds, victim.process.send_signal, [signal.SIGCONT])
        self._pauses[victim] = timer
        timer.start()

    def _join(self):
        self._start()

    def _leave(self):
        victim = self._victim()
        victim.process.terminate()
        self._running.remove(victim)
        self._leaving.append(victim)
        if len(self._running) < WORKERS:
            self._start()

    def _rename(self):
        self._operator.rename(self._random)

    def _forget(self):
        self._operator.forget(self._feeder.await_delivery)

    def _broker(self):
        self._await_brokers()
        if len(self._brokers) == 1:
            # A worker that finds no broker at start-up exits, as it should.
            for worker in self._running:
                worker.wait_until(lambda w=worker: "serving" in w.log, "its first assignment")
        victim = self._random.choice(self._brokers)
        victim.kill()
        self._broker_restart = threading.Timer(self._random.uniform(0, 5), victim.start)
        self._broker_restart.start()

    def _await_brokers(self):
        """Kafka itself only promises to survive the loss of a minority."""

        def in_sync():
            topics = self._service.topics.admin.list_topics(timeout=60).topics.values()
            partitions = (p for topic in topics for p in topic.partitions.values())
            return all(len(p.isrs) == len(self._brokers) for p in partitions)

        if self._broker_restart:
            self._broker_restart.join()
            wait_for(in_sync, "the replicas to catch up", 180)

    def _settle(self):
        for timer in self._pauses.values():
            timer.join()
        self._await_brokers()
