import random
from types import SimpleNamespace

import numpy as np
from support.streams import mixed_records

from stream_nb.consumers.replay import merged_topics
from stream_nb.records.messages import Messages, concatenate_messages

START = 1_600_000_000_000  # 2020-09-13T12:26:40Z


def test_a_replay_equals_what_was_served_and_hands_over_to_a_new_service(make_service, replay):
    served, records = make_service(model={"mode": None}), mixed_records(1200)
    served.send([*records[:1000], b"{", None], keys=[f"k{index}" for index in range(1002)])
    served.start().reaches("records_total", 1002)
    admin, source = served.topics.admin, f"kafka:{served.input}"

    def traces():
        groups = {group.group_id for group in admin.list_consumer_groups().result(30).valid}
        return groups, set(admin.list_topics(timeout=30).topics), served.topics.span(served.input)

    before = traces()
    found = replay(source, "-c", served.path, "--save", "m.snb")
    assert found["predictions"] == served.predictions()
    assert f"{served.input}[0] offset 1000" in found["said"]
    assert traces() == before

    served.send(records[1000:])
    served.workers[0].reaches("records_total", 1202)
    fresh = make_service(partitions=0, topics={"inputs": [served.input]}, model={"mode": None})
    assert fresh.model_command("import", "m.snb").returncode == 0
    fresh.start().reaches("records_total", 200)
    assert fresh.predictions() == served.predictions()[1000:]
    assert (
        replay(source, "-c", served.path, "--model", "m.snb")["predictions"] == fresh.predictions()
    )


def test_partitions_merge_by_time_whatever_the_polls_bring(make_service, replay, monkeypatch):
    service, rng = make_service(partitions=3), random.Random(0)
    other = f"{service.input}-b"
    service.topics.create(other, 2)  # one of its partitions stays empty
    places = [(service.input, 0), (service.input, 1), (service.input, 2), (other, 0)]
    producer, sent = service.topics.producer(), []
    for id in range(600):
        topic, partition = rng.choice(places)
        sent.append((id // 3, topic, partition, id))
        value = b'{"id": %d, "size": 1}' % id
        producer.produce(topic, value, partition=partition, timestamp=START + id // 3 * 1000)
    producer.flush(30)

    def ids(*words):
        found = replay(f"kafka:{other},{service.input}", "-c", service.path, *words)
        return [prediction["id"] for prediction in found["predictions"]]

    expected = [id for *_, id in sorted(sent)]
    assert ids() == expected
    monkeypatch.setattr(merged_topics, "_POLL_RECORDS", 7)
    assert ids() == expected
    assert ids("--from", "2020-09-13T12:26:50Z", "--to", "2020-09-13T12:27:00") == expected[30:60]
    assert len(ids("--from", 2, "--to", 5)) == 4 * 3
    assert ids("--from", "1h") == []


def test_a_replay_ends_on_gaps_open_transactions_and_an_empty_topic(service, replay, run):
    words = (f"kafka:{service.input}", "-c", service.path)
    assert "0 records" in run(*words).stdout
    producer = service.topics.producer(**{"transactional.id": service.name})
    producer.init_transactions(30)
    for id, end in enumerate(
        [producer.commit_transaction, producer.abort_transaction] * 2 + [None]
    ):
        producer.begin_transaction()
        producer.produce(service.input, b'{"id": %d, "size": 1}' % id)
        producer.flush(30)
        if end:
            end(30)
    assert [prediction["id"] for prediction in replay(*words)["predictions"]] == [0, 2]
    producer.abort_transaction(30)


def test_a_partition_that_is_ahead_waits_with_few_bytes(monkeypatch):
    count, value, held = 3000, bytes(200_000), []

    class Reader:
        """Each poll brings five records of every partition. Partition 1 is an hour ahead."""

        def seek(self, offsets):
            self.at = dict(offsets)

        def focus(self, partitions):
            self.partitions = partitions

        def position(self, partition):
            return self.at[partition]

        def poll(self, *_):
            parts = []
            for partition in self.partitions:
                offsets = np.arange(5) + self.at[partition]
                times = START + offsets + partition.number * 3_600_000
                parts.append(Messages.of(partition, offsets, times, [None] * 5, [value] * 5))
                self.at[partition] += 5
            held.append(sum(self.at.values()) - merged)
            return concatenate_messages(parts)

        def close(self):
            pass

    reader, merged = Reader(), 0
    cluster = SimpleNamespace(
        partition_count=lambda topic: 2,
        offsets=lambda partitions, at: dict.fromkeys(partitions, 0 if at == "earliest" else count),
        reader=lambda: reader,
    )
    for piece in merged_topics.MergedTopics(cluster, ["in"]).pieces():
        merged += len(piece)
    assert merged == 2 * count
    assert max(held) * len(value) < 50e6
