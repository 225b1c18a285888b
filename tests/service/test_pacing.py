import pytest
from support.memory_cluster import MemoryWriter
from support.quotas import set_producer_quota
from support.service import COMMAND, run_command
from support.simulation import ManualClock, logged
from support.streams import mixed_records

from stream_nb.consumers.kafka.adapter_base import ThrottleMeter
from stream_nb.consumers.kafka.port import TRANSACTION_TIMEOUT_MS, KafkaTroubleError
from stream_nb.consumers.worker.pacing import (
    FIRST_STEP_RECORDS,
    MAX_STEP_RECORDS,
    Pacing,
    StepSize,
)


def limit_after(records, size=200_000, cpu=0.01, elapsed=0.01):
    pacing = Pacing(ManualClock())
    pacing.note_step(StepSize(records, size), cpu, elapsed)
    return pacing.limit


def test_steps_are_bounded_in_bytes_cpu_time_and_elapsed_time():
    assert limit_after(3, size=600) == FIRST_STEP_RECORDS
    assert limit_after(1000, size=1000 * 2**16) == 128
    assert limit_after(1000, cpu=4.0, elapsed=4.0) == 250
    assert limit_after(1000, elapsed=6.0) == 500
    assert limit_after(1000, elapsed=2.0) > 1000  # a slow broker needs large steps


def test_steps_grow_under_a_backlog_and_do_so_again_once_throttling_has_ended():
    pacing = Pacing(clock := ManualClock())

    def quick_steps():
        for _ in range(20):
            pacing.note_step(StepSize(pacing.limit, 1000), 0.01, 0.01)
        return pacing.limit

    assert quick_steps() == MAX_STEP_RECORDS
    unthrottled_join = pacing.join_bytes
    clock.now += 20
    pacing.note_throttling(1)
    assert quick_steps() < 300
    assert pacing.join_bytes < unthrottled_join / 30
    clock.now += 60
    assert quick_steps() > 30_000
    assert pacing.join_bytes == unthrottled_join


def test_delays_that_overlap_count_once():
    meter = ThrottleMeter()
    for seconds in (1000, 2000, 500, 0):
        meter.add(seconds)
    assert meter.take() == pytest.approx(2000, abs=60)
    assert meter.take() == 0


class SlowCommits:
    """Each commit takes `cost(predictions)` seconds, and fails past the transaction time-out."""

    def __init__(self, service, cost):
        self.service, self.steps, self.time_outs = service, [], 0
        open_writer = service.cluster.writer

        def writer(transactional_id=None):
            opened, sent = open_writer(transactional_id), []
            commit, send_many = opened.commit, opened.send_many

            def counted(topic, keys, *rest):
                sent.extend(keys)
                send_many(topic, keys, *rest)

            def slow_commit(*arguments):
                records, seconds = len(sent), cost(len(sent)) if sent else 0
                sent.clear()
                service.clock.now += seconds
                if seconds * 1000 > TRANSACTION_TIMEOUT_MS:
                    raise KafkaTroubleError("the transaction timed out")
                commit(*arguments)
                self.steps += [records] if records else []

            opened.commit, opened.send_many = slow_commit, counted
            return opened

        service.cluster.writer = writer

    def drain(self, count):
        self.service.cluster.produce("in", [b'{"size": 1}'] * count)
        worker = self.service.start(settle=False)
        while sum(self.steps) < count:
            try:
                worker.turn()
            except KafkaTroubleError:
                self.time_outs += 1
                assert self.time_outs < 5
                worker = self.service.recover(worker, settle=False)
        assert len(self.service.predictions()) == count
        return worker


def test_a_time_out_shrinks_the_steps_of_the_next_session(simulate):
    slow = SlowCommits(simulate(), lambda records: records / 50)
    slow.drain(2000)
    assert slow.time_outs == 1
    assert slow.steps[0] == 250
    assert set(slow.steps[1:-1]) <= {149, 150}


def test_so_does_one_while_the_first_predictions_of_a_large_step_are_sent(simulate, monkeypatch):
    service = simulate()
    worker = service.start()
    worker.pacing.note_step(StepSize(10_000, 1), 0, 0)

    def stall(*_):
        service.clock.now += 10
        raise KafkaTroubleError("the transaction timed out")

    monkeypatch.setattr(MemoryWriter, "send_many", stall)
    with pytest.raises(KafkaTroubleError):
        service.send([b'{"size": 1}'] * 10_000)
    assert worker.pacing.limit == 2500


def test_a_quick_failure_does_not_shrink_steps(simulate):
    service = simulate()
    worker = service.start()
    service.cluster.evict_at_next_commit()
    with pytest.raises(KafkaTroubleError):
        service.send(mixed_records(10))
    assert service.recover(worker).pacing.limit == FIRST_STEP_RECORDS


def test_a_quota_is_named_and_used_without_a_time_out(simulate):
    service, quota, written, delays = simulate(), 500, [], []
    clock, started = service.clock, service.clock.now

    def cost(records):
        """As Kafka does: the delay that brings the last ten seconds' rate down to the quota."""
        written.append((clock.now, records))
        delays.append(max(0, sum(n for at, n in written if at > clock.now - 10) / quota - 10))
        return 0.02 + delays[-1]

    service.cluster.take_throttled_seconds = lambda: delays.pop() if delays else 0
    slow = SlowCommits(service, cost)
    with logged() as lines:
        worker = slow.drain(35_000)
    assert slow.time_outs == 0
    assert (35_000 - 10 * quota) / (clock.now - started) > 0.7 * quota
    assert worker.metric("throttled_seconds_total") > 30
    assert sum("throttling" in line["event"] for line in lines) == 1


@pytest.mark.parametrize("client", ["kafka-python", "confluent"])
def test_a_real_quota_is_named_and_loses_nothing(broker, service, client):
    service.configure(kafka={"client": client, "options": {"client_id": service.name}})
    set_producer_quota(broker.bootstrap, service.name, 20_000)
    service.send(mixed_records(1100, labelled=0.1))
    worker = service.start().reaches("throttled_seconds_total", 0.001)
    set_producer_quota(broker.bootstrap, service.name, 10**9)
    worker.reaches("records_total", 1100)
    assert "Kafka is throttling this worker's writes" in worker.log
    assert [prediction["id"] for prediction in service.predictions()] == list(range(1100))


def test_without_the_extra_the_setting_says_how_to_install_it(service):
    service.configure(kafka={"client": "confluent"})
    hidden = (
        "import sys; sys.modules['confluent_kafka'] = None; import stream_nb.consumers.__main__"
    )
    status, message = service.start(command=[COMMAND[0], "-c", hidden]).failure()
    assert status == 2
    assert 'pip install ".[fast]"' in message


def test_workers_on_either_client_share_a_group_their_state_and_their_partitioning(make_service):
    service, records = make_service(partitions=4), mixed_records(900, labelled=1)
    keys = [str(record["id"] % 30) for record in records]
    fast = {"STREAM_NB_KAFKA__CLIENT": "confluent"}
    service.send(records[:300], keys[:300])
    service.start(env=fast).reaches("model_version", 300).stop()
    workers = [service.start(), service.start(env=fast)]
    for worker in workers:
        worker.wait_until(lambda w=worker: len(w.samples("consumer_lag_records")) == 2, "its share")
    service.send(records[300:600], keys[300:600])
    assert all(worker.reaches("model_version", 600).metric("records_total") for worker in workers)
    workers[1].stop()
    service.send(records[600:], keys[600:])
    workers[0].reaches("model_version", 900)
    served = service.topics.read(f"{service.name}.predictions")
    assert len(served) == 900
    assert len({(message.key(), message.partition()) for message in served}) == 30
    shown = [
        run_command("model", "show", "--json", "-c", service.path, env=env) for env in (fast, {})
    ]
    assert shown[0].stdout == shown[1].stdout != ""
