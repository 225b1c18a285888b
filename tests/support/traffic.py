"""Background threads that feed a topic and watch another."""

import heapq
import json
import random
import threading
import time

from confluent_kafka import TopicPartition

from support.edits import Marks
from support.streams import mixed_records
from support.topics import as_bytes


class _Background:
    def __enter__(self):
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._thread.join()


class Feeder(_Background):
    """Keyed records at a steady rate, one in 200 of them not JSON."""

    def __init__(self, service, rate, seed=0, marks=None):
        self._service, self._rate, self._seed = service, rate, seed
        self._random = random.Random(seed)
        self._marks = marks or Marks()
        self._producer = service.topics.producer(**{"queue.buffering.max.messages": 0})
        self._feeding = threading.Lock()
        self.sent = 0

    def feed(self, count):
        for record in mixed_records(count, f"{self._seed}-{self.sent}", first_id=self.sent):
            id = record["id"]
            if id % 200 == 199:
                self._producer.produce(self._service.input, b"{%d" % id, str(id))
            else:
                self._send(record)
        self._producer.poll(0)
        self.sent += count

    def flush(self):
        self.await_delivery()

    def await_delivery(self):
        """Any thread may call it. Feeding pauses meanwhile, or it might never end."""
        with self._feeding:
            assert self._producer.flush(120) == 0

    def _send(self, record):
        self._send_now(record)

    def _send_now(self, record):
        with self._marks.marking([record], self._random) as (marked,):
            self._producer.produce(self._service.input, as_bytes(marked), str(record["id"]))

    def _run(self):
        while not self._stop.wait(0.05):
            with self._feeding:
                self.feed(max(1, round(self._rate * 0.05)))


class LateFeeder(Feeder):
    """Most labels go to `service.labels`, up to 10 s late. Some come early, and some twice."""

    def __init__(self, service, rate, seed=0, marks=None):
        super().__init__(service, rate, seed, marks)
        self._held = []  # a heap of (the id that it follows, a tie-breaker, the event or label)

    def flush(self):
        self._release(float("inf"))
        super().flush()

    def _send(self, record):
        rng, id = self._random, record["id"]
        delays = [0]  # the event's, then its labels'
        if "label" in record and rng.random() < 0.8:
            late = {"id": id, "label": record.pop("label")}
            delays = [rng.uniform(0, 10 * self._rate) for _ in range(2 + (rng.random() < 0.1))]
            if rng.random() < 0.85:
                delays[0] = 0
            for delay in delays[1:]:
                heapq.heappush(self._held, (id + delay, rng.random(), late))
        heapq.heappush(self._held, (id + delays[0], rng.random(), record))
        self._release(id)

    def _release(self, id):
        while self._held and self._held[0][0] <= id:
            _, key, record = heapq.heappop(self._held)
            if "colour" in record:
                self._send_now(record)
            else:
                self._producer.produce(self._service.labels, as_bytes(record), str(key))


class Tail(_Background):
    """When a read_committed reader last saw a prediction for each input partition."""

    def __init__(self, service):
        self._topics, self._topic = service.topics, f"{service.name}.predictions"
        self.count = 0
        self.last_seen = {}

    def _run(self):
        consumer = self._topics.consumer()
        partitions = self._topics.partitions(self._topic)
        consumer.assign([TopicPartition(self._topic, partition, -2) for partition in partitions])
        while not self._stop.is_set():
            for message in consumer.consume(1000, 0.05):
                if not message.error():
                    source = json.loads(message.value())["source"]
                    self.last_seen[source["partition"]] = time.monotonic()
                    self.count += 1
        consumer.close()
