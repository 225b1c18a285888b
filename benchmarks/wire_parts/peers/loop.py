"""A hand-written worker on either client: a transactional copy, or a model at least once."""

import sys
import time

import models
from job import BOOTSTRAP, CLIENT, INPUT, NAME, OUTPUT

COPY_STEP = 10_000
MODEL_STEP = 1_000


class Confluent:
    def __init__(self, transactional):
        from confluent_kafka import Consumer, Producer

        common = {
            "bootstrap.servers": BOOTSTRAP,
            "retry.backoff.ms": 5,
            "socket.nagle.disable": True,
        }
        reading = {
            "group.id": NAME,
            "auto.offset.reset": "earliest",
            "enable.auto.commit": False,
            "fetch.queue.backoff.ms": 5,
        }
        writing = {"linger.ms": 5 if transactional else 100, "delivery.report.only.error": True}
        writing |= {"transactional.id": NAME} if transactional else {"enable.idempotence": True}
        self.consumer, self.producer = Consumer(common | reading), Producer(common | writing)
        self.consumer.subscribe([INPUT])
        self._transactional = transactional

    def poll(self, count):
        if self._transactional:
            # Takes what has arrived: waiting for a full step would add latency.
            messages = self.consumer.consume(1, 1)
            messages += self.consumer.consume(count - 1, 0)
        else:
            messages = self.consumer.consume(count, 1)
        return [m.key() for m in messages], [m.value() for m in messages]

    def send(self, keys, values):
        produce = self.producer.produce
        for key, value in zip(keys, values, strict=True):
            produce(OUTPUT, value, key)

    def add_offsets(self):
        consumer = self.consumer
        positions = consumer.position(consumer.assignment())
        self.producer.send_offsets_to_transaction(positions, consumer.consumer_group_metadata())


class KafkaPython:
    def __init__(self, transactional):
        from kafka import KafkaConsumer, KafkaProducer

        common = {"bootstrap_servers": BOOTSTRAP, "retry_backoff_ms": 5, "metrics_enabled": False}
        self.consumer = KafkaConsumer(
            INPUT,
            group_id=NAME,
            auto_offset_reset="earliest",
            enable_auto_commit=False,
            isolation_level="read_committed",
            max_partition_fetch_bytes=2 * 2**20,
            **common,
        )
        self.producer = KafkaProducer(
            transactional_id=NAME if transactional else None,
            batch_size=500_000,
            linger_ms=5 if transactional else 100,
            **common,
        )

    def poll(self, count):
        polled = self.consumer.poll(timeout_ms=1000, max_records=count)
        messages = next(iter(polled.values()), [])
        return [m.key for m in messages], [m.value for m in messages]

    def send(self, keys, values):
        send = self.producer.send
        for key, value in zip(keys, values, strict=True):
            send(OUTPUT, value, key, partition=0)

    def add_offsets(self):
        from kafka import OffsetAndMetadata

        consumer = self.consumer
        offsets = {
            p: OffsetAndMetadata(consumer.position(p), "", -1) for p in consumer.assignment()
        }
        self.producer.send_offsets_to_transaction(offsets, consumer.group_metadata())


def copy(client):
    client.producer.init_transactions()
    while True:
        keys, values = client.poll(COPY_STEP)
        if keys:
            client.producer.begin_transaction()
            client.send(keys, values)
            client.add_offsets()
            client.producer.commit_transaction()


def at_least_once(client, answer):
    committed = time.monotonic()
    while True:
        keys, values = client.poll(MODEL_STEP)
        if keys:
            client.send(keys, answer(values))
            if time.monotonic() - committed > 1:
                client.producer.flush()
                client.consumer.commit()
                committed = time.monotonic()


if __name__ == "__main__":
    connect = {"confluent": Confluent, "kafka-python": KafkaPython}[CLIENT]
    if sys.argv[1] == "copy":
        copy(connect(transactional=True))
    else:
        answer = getattr(models, sys.argv[1])()
        at_least_once(connect(transactional=False), answer)
