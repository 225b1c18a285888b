"""Kafka as an independent client sees it."""

import json
import time
import uuid

from confluent_kafka import Consumer, KafkaError, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, ConfigResource, NewTopic


def wait_for(condition, what, seconds=90):
    """The first true result."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)
    return result


def as_bytes(record):
    return record if record is None or isinstance(record, bytes) else json.dumps(record).encode()


class Topics:
    def __init__(self, bootstrap, **options):
        self.options = {"bootstrap.servers": bootstrap, "log_level": 0, **options}
        self.admin = AdminClient(self.options)

    def create(self, topic, partitions=1, config=None):
        new = NewTopic(topic, partitions, config=config or {})
        self.admin.create_topics([new])[topic].result(30)
        wait_for(lambda: len(self.partitions(topic)) == partitions, f"topic {topic}")

    def delete(self, topic):
        self.admin.delete_topics([topic])[topic].result(30)
        wait_for(lambda: not self.partitions(topic), f"the deletion of {topic}")

    def partitions(self, topic):
        return sorted(self.admin.list_topics(topic, timeout=30).topics[topic].partitions)

    def config(self, topic):
        (described,) = self.admin.describe_configs([ConfigResource("topic", topic)]).values()
        return {name: entry.value for name, entry in described.result(30).items()}

    def producer(self, **options):
        return Producer({**self.options, "enable.idempotence": True, "linger.ms": 5, **options})

    def consumer(self, **options):
        defaults = {
            "group.id": f"reader-{uuid.uuid4().hex}",
            "isolation.level": "read_committed",
            "enable.auto.commit": False,
            "auto.offset.reset": "earliest",
            "fetch.wait.max.ms": 20,
            "fetch.queue.backoff.ms": 5,
        }
        return Consumer({**self.options, **defaults, **options})

    def send(self, topic, records, keys=None, options=None, **message):
        producer, failures = self.producer(**options or {}), []

        def delivered(error, _):
            failures.extend([error] if error else [])

        for index, record in enumerate(records):
            key = keys[index] if keys else None
            producer.produce(topic, as_bytes(record), key, on_delivery=delivered, **message)
            if index % 20_000 == 19_999:
                producer.flush(60)
        assert producer.flush(60) == 0
        assert not failures, failures[0]

    def read(self, topic):
        """Every committed message, partition by partition."""
        consumer = self.consumer(**{"enable.partition.eof": True})
        messages = {partition: [] for partition in self.partitions(topic)}
        unfinished = set(messages)
        consumer.assign([TopicPartition(topic, partition, -2) for partition in messages])

        def finished():
            while batch := consumer.consume(10_000, 0.02):
                for message in batch:
                    if not message.error():
                        messages[message.partition()].append(message)
                    elif message.error().code() == KafkaError._PARTITION_EOF:
                        unfinished.discard(message.partition())
                if not unfinished:
                    break
            return not unfinished

        try:
            wait_for(finished, f"the end of {topic}")
        finally:
            consumer.close()
        return [message for partition in messages.values() for message in partition]

    def span(self, topic, partition=0):
        """The first offset and the high watermark."""
        consumer = self.consumer(**{"isolation.level": "read_uncommitted"})
        try:
            return consumer.get_watermark_offsets(TopicPartition(topic, partition), timeout=30)
        finally:
            consumer.close()

    def trim(self, topic, offset, partition=0):
        (deleted,) = self.admin.delete_records([TopicPartition(topic, partition, offset)]).values()
        deleted.result(30)

    def delete_group(self, group):
        self.admin.delete_consumer_groups([group])[group].result(30)
