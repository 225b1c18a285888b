import json
import time

from support.streams import mixed_records

from stream_nb.consumers.worker.blocked_input import BLOCKED_AFTER_S, LOOK_EVERY_S

NOTICED_S = BLOCKED_AFTER_S + LOOK_EVERY_S + 1


def open_transaction(service, count, producer="upstream"):
    writer = service.cluster.writer(producer)
    writer.begin()
    for record in mixed_records(count):
        writer.send("in", None, json.dumps(record).encode(), partition=0)
    writer.flush()
    return writer


def test_an_open_transaction_shows_until_it_ends(simulate):
    service = simulate(partitions=2)
    worker, writer = service.start(), open_transaction(service, 20)
    service.wait(NOTICED_S)
    assert worker.series("blocked_records") == {("in", "0"): 20, ("in", "1"): 0}
    assert worker.metric("consumer_lag_records") == 0
    seconds = worker.metric("blocked_seconds")
    service.send(mixed_records(5), partition=0)
    service.wait(60)
    assert worker.metric("blocked_records") == 25
    assert worker.metric("blocked_seconds") == seconds + 60
    writer.commit()
    service.wait(1)
    assert worker.metric("blocked_records") == worker.metric("blocked_seconds") == 0
    assert worker.metric("records_total") == 25


def test_short_transactions_never_count_though_one_is_always_open(simulate):
    service = simulate()
    worker = service.start()
    service.wait(2 * NOTICED_S)  # the end stands still here too
    older = open_transaction(service, 3, "first")
    for number in range(12):
        newer = open_transaction(service, 3, f"producer-{number}")
        for _ in range(BLOCKED_AFTER_S - 1):
            service.wait(1)
            assert worker.series("blocked_seconds") == {("in", "0"): 0}
        older.commit()
        older = newer


def test_it_costs_a_busy_worker_no_call_and_an_idle_one_few(simulate, monkeypatch):
    service, asked = simulate(), []
    service.start()
    offsets = service.cluster.offsets

    def counting(partitions, at):
        asked.extend(at for partition in partitions if partition.topic == "in")
        return offsets(partitions, at)

    monkeypatch.setattr(service.cluster, "offsets", counting)
    for _ in range(20):
        service.send(mixed_records(1))
        service.wait(1)
    assert asked.count("latest") == 0
    service.wait(4 * LOOK_EVERY_S)
    assert asked.count("latest") == 4


def test_on_kafka_a_long_transaction_blocks_and_short_ones_do_not(make_service):
    service = make_service(partitions=2)
    worker = service.start().ready()
    slow, brisk = (
        service.topics.producer(**{"transactional.id": f"{service.name}-{name}"})
        for name in ("slow", "brisk")
    )
    for producer in (slow, brisk):
        producer.init_transactions(60)
        producer.begin_transaction()
    for record in mixed_records(2000):
        slow.produce(service.input, json.dumps(record), partition=0)
    slow.flush(60)

    def blocked_after_a_short_transaction():
        brisk.produce(service.input, b'{"size": 1}', partition=1)
        brisk.flush(60)
        time.sleep(1.5)  # long enough for its partition's end to stand still
        assert worker.metric("blocked_records", partition="1") == 0
        brisk.commit_transaction(60)
        brisk.begin_transaction()
        return worker.metric("blocked_records", partition="0")

    assert worker.wait_until(blocked_after_a_short_transaction, "the blockage") == 2000
    assert worker.metric("consumer_lag_records", partition="0") == 0
    finding = json.loads(worker.get("/live.json")[1])["findings"][0]
    assert finding["headline"] == "The input is blocked"
    assert f"{service.input}, partition 0 holds back 2,000 records" in finding["cause"]
    slow.abort_transaction(60)
    worker.wait_until(lambda: not worker.metric("blocked_seconds"), "its end")
