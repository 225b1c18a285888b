"""Each test provokes a fault that kafka-python would mishandle if left to itself."""

import gc
import socket
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import NewPartitions
from kafka.net.selector import NetworkSelector
from kafka.producer.sender import Sender
from support.topics import wait_for

from stream_nb.consumers.kafka import adapter_base
from stream_nb.consumers.kafka.port import KafkaTroubleError, Partition


def is_connected(candidate):
    try:
        candidate.getpeername()
    except OSError:
        return False
    return True


@contextmanager
def nothing_left_open():
    """No thread or connection. The client leaves only refused sockets to the garbage collector."""

    def in_use():
        sockets = (each for each in gc.get_objects() if type(each) is socket.socket)
        return {*threading.enumerate(), *filter(is_connected, sockets)}

    before = in_use()
    gc.disable()
    try:
        yield
        deadline = time.monotonic() + 10
        while (leaked := in_use() - before) and time.monotonic() < deadline:
            time.sleep(0.3)
        assert not leaked
    finally:
        gc.enable()


def test_sends_that_expired_fail_the_commit(frail, frail_broker):
    output = frail.topic()
    writer = frail.transaction(frail.connect(delivery_timeout_ms=2500, request_timeout_ms=1000))
    writer.append(output, b"k", b"delivered")
    with frail_broker.paused():
        for _ in range(5):
            writer.send(output.topic, None, b"expires")
            time.sleep(0.15)
        time.sleep(3)
    with pytest.raises(KafkaTroubleError):
        writer.commit()
    frail.transaction()
    frail.settle(output)
    assert frail.visible(output) == []


def test_a_poll_that_times_out_does_not_keep_its_callers_data(frail):
    source = frail.topic([b"input"])
    member = frail.member(source, frail.connect())
    frail.assignment(member)
    member.seek({source: 0})
    frail.take(member, 1)

    def poll_while_holding():
        held = set()
        for _ in range(3):
            assert not member.poll(0.01, 1)
        return weakref.ref(held)

    gc.disable()
    try:
        assert poll_while_holding()() is None
    finally:
        gc.enable()


def test_an_evicted_member_cannot_commit(frail):
    source, output = frail.topic([b"input"]), frail.topic()
    member = frail.member(source, frail.connect(max_poll_interval_ms=2000))
    assignment = frail.assignment(member)
    member.seek({source: 0})
    frail.take(member, 1)

    def evicted():
        (group,) = frail.topics.admin.describe_consumer_groups([frail.name]).values()
        return not group.result().members and member._consumer.group_metadata().generation_id < 0

    wait_for(evicted, "the eviction")
    # What the client says now would pass the broker's check of the generation.
    unfenced = assignment._replace(generation=member._consumer.group_metadata())
    assert unfenced.generation.generation_id == -1
    for claim in (assignment, unfenced):
        writer = frail.transaction()
        writer.send(output.topic, None, b"twice")
        with pytest.raises(KafkaTroubleError):
            writer.commit({source: 1}, claim)
        writer.close()
    frail.settle(output)
    assert (frail.visible(output), frail.committed(source)) == ([], None)

    frail.assignment(member)
    assert not member.poll(0.3, 100)
    member.seek({source: 0})
    assert frail.take(member, 1) == [(0, b"input")]


def test_short_polls_with_work_between_still_join(frail):
    member = frail.member(frail.topic())

    def assigned():
        member.poll(0.001, 100)
        return member.take_assignment()

    assert wait_for(assigned, "an assignment", 15).generation.generation_id <= 3


def test_a_rejoin_for_new_partitions_survives_a_poll_that_ends_too_soon(frail, monkeypatch):
    source = frail.topic()
    member = frail.member(source, frail.connect(metadata_max_age_ms=200))
    frail.assignment(member)
    coordinator = member._consumer._coordinator
    join = coordinator._do_join_and_sync_async

    async def slow_join():
        assignment = await join()
        await coordinator._manager._net.sleep(0.7)
        return assignment

    monkeypatch.setattr(coordinator, "_do_join_and_sync_async", slow_join)
    frail.topics.admin.create_partitions([NewPartitions(source.topic, 2)])[source.topic].result(30)
    wait_for(lambda: member.poll(0.001, 100) or member.rebalancing, "the rejoin")
    # Later joins are quick, since the client drops one that ends between polls.
    monkeypatch.undo()
    assert len(frail.assignment(member).partitions) == 2


def test_offsets_are_read_afresh_after_a_time_out_and_never_from_under_a_transaction(
    frail, impatient
):
    source = frail.topic()
    group = frail.closed_later(frail.topics.consumer(**{"group.id": frail.name}))
    group.commit(offsets=[TopicPartition(*source, 1)], asynchronous=False)
    assert frail.committed(source) == 1
    producer = frail.topics.producer(**{"transactional.id": frail.name})
    producer.init_transactions(30)
    producer.begin_transaction()
    producer.send_offsets_to_transaction(
        [TopicPartition(*source, 9)], group.consumer_group_metadata(), 30
    )
    with nothing_left_open(), impatient(), pytest.raises(KafkaTroubleError):
        frail.committed(source)
    producer.commit_transaction(30)
    assert frail.committed(source) == 9


def test_nothing_creates_a_topic_by_asking_for_it(frail):
    missing = Partition(f"{frail.name}-typo", 0)
    assert frail.cluster.partition_count(missing.topic) is None
    assert not frail.reader({missing: 0}).poll(0.2, 1)
    assert not frail.member(missing).poll(0.2, 1)
    writer = frail.closed_later(frail.connect(max_block_ms=500).writer())
    with pytest.raises(KafkaTroubleError):
        writer.append(missing, b"k", b"v")
    assert missing.topic not in frail.topics.admin.list_topics(timeout=30).topics


@pytest.mark.parametrize("outage", ["paused", "killed"])
def test_in_an_outage_every_call_ends_and_nothing_is_left_open(
    frail, frail_broker, impatient, outage
):
    source = frail.topic([b"input"])
    frail.cluster.close()  # or it may reconnect when the broker is back, and pass for a leak
    with nothing_left_open():
        cluster = frail.connect(bootstrap_timeout_ms=2000, request_timeout_ms=2000)
        member = frail.member(source, cluster)
        assignment = frail.assignment(member)
        member.seek({source: 0})
        sending, offsets, committing = (frail.transaction(cluster, id) for id in "abc")
        for writer in (sending, offsets, committing):
            writer.append(source, b"k", b"v")
        calls = [
            lambda: sending.append(source, b"k", b"v"),
            lambda: offsets.commit({source: 1}, assignment),
            committing.commit,
            lambda: cluster.offsets([source], "stable"),
            cluster.reader,
            cluster.writer,
            lambda: frail.connect(bootstrap_timeout_ms=300),
        ]
        with getattr(frail_broker, outage)(), impatient(), ThreadPoolExecutor(len(calls)) as pool:
            for outcome in [pool.submit(call) for call in calls]:
                assert isinstance(outcome.exception(20), KafkaTroubleError)
            member.poll(0.1, 1)
            opened = [sending, offsets, committing, member, cluster]
            list(pool.map(lambda client: client.close(), opened, timeout=20))


@pytest.mark.parametrize(
    ("owner", "method"),
    [(Sender, "run_once"), (NetworkSelector, "_poll_once")],
    ids=["the sender", "the I/O threads"],
)
@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_a_bug_in_a_thread_of_the_client_is_trouble_that_new_clients_get_over(
    frail, impatient, monkeypatch, owner, method
):
    output, writer = frail.topic(), frail.transaction()
    writer.append(output, b"k", b"lost")
    sender, healthy = writer._writer._producer._sender, getattr(owner, method)

    def buggy(self, *arguments, **options):
        if self in (sender, sender._client._net):
            time.sleep(0.01)  # the sender would spin
            raise RuntimeError("bug")
        return healthy(self, *arguments, **options)

    monkeypatch.setattr(owner, method, buggy)
    with impatient(), pytest.raises(KafkaTroubleError):  # noqa: PT012
        for _ in range(3):  # the thread may finish the round that it is in
            writer.append(output, b"k", b"lost")
    writer.close()

    successor = frail.transaction(frail.connect())
    successor.append(output, b"k", b"kept")
    successor.commit()
    frail.settle(output)
    assert frail.visible(output) == [b"kept"]


def test_a_join_that_never_ends_is_an_error(frail, frail_broker, monkeypatch):
    monkeypatch.setattr(adapter_base, "JOIN_PATIENCE_S", 0.5)
    member = frail.member(frail.topic())
    with frail_broker.paused(), pytest.raises(KafkaTroubleError, match="join"):
        frail.assignment(member)
