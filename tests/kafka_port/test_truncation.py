"""An input's log loses its tail and grows again, as after an unclean election (KIP-320)."""

import os
import signal
from contextlib import ExitStack

import pytest
from support.reference import essence, one_by_one
from support.streams import FEATURES, mixed_records
from support.topics import wait_for

from stream_nb.consumers.kafka.port import KafkaTroubleError, Partition, Position
from stream_nb.consumers.worker.truncation import TruncationWatch

RECORDS = mixed_records(100)
KEPT, LOST, REGROWN = RECORDS[:20], RECORDS[20:50], RECORDS[50:]


def test_what_replaces_a_lost_tail_is_read_once(frail_broker, frail_benches, make_service):
    """The cases share one restart of the broker, which takes long."""

    def on_each_client():
        clients = [{"client": bench.client} for bench in frail_benches]
        return [make_service(bootstrap=frail_broker.bootstrap, kafka=kafka) for kafka in clients]

    stopped, running = on_each_client(), on_each_client()
    workers = {service: service.start() for service in stopped + running}
    sizes = {}
    for service, worker in workers.items():
        service.send(KEPT)
        (segment,) = frail_broker.segments(service.input)
        sizes[segment] = segment.stat().st_size
        service.send(LOST)
        worker.reaches("records_total", len(KEPT + LOST))
    for service in stopped:
        workers[service].stop()

    with ExitStack() as frozen:
        for service in running:  # so that the log has regrown before they look
            workers[service].process.send_signal(signal.SIGSTOP)
            frozen.callback(workers[service].process.send_signal, signal.SIGCONT)
        with frail_broker.killed():
            for segment, size in sizes.items():
                os.truncate(segment, size)
        for service in workers:
            service.send(REGROWN)
    workers |= {service: service.start() for service in stopped}

    expected = one_by_one(RECORDS, FEATURES)
    for service, worker in workers.items():
        worker.wait_until(lambda s=service: len(s.predictions()) >= len(RECORDS), "predictions")
        assert worker.log.count("log was truncated; reading on") == 1
        worker.stop()
    for service in stopped:  # a later start does not go back again
        service.send(RECORDS[:1])
        assert "truncated" not in service.start().reaches("records_total", 1).log
        assert len(service.predictions()) == len(RECORDS) + 1
    for service in workers:
        assert essence(service.predictions()[: len(RECORDS)]) == expected
    for bench, service in zip(frail_benches, stopped, strict=True):
        check_the_port(bench, Partition(service.input, 0))


def check_the_port(bench, source):
    """Epoch 0 of `source` ends at 20, and a later one follows."""
    cluster = bench.connect()
    assert cluster.divergences({source: Position(20, 0)}) == {}
    assert cluster.divergences({source: Position(21, 0)}) == {source: 20}
    assert cluster.divergences({source: Position(999, 0)}) == {source: 20}
    assert cluster.divergences({source: Position(21, 999)}) == {source: None}

    # A reader that was sent to its offset just before the truncation notices nothing itself.
    reader = bench.closed_later(cluster.reader())
    reader.seek({source: 50})
    watch = TruncationWatch(cluster, reader)
    watch.resume({source: Position(50, 0)})
    assert watch.epochs_for({source: 50}) == {source: 0}
    bench.take(reader, 1)
    with pytest.raises(KafkaTroubleError, match="was truncated"):
        watch.epochs_for({source: 51})

    # With an older epoch, an offset after a marker would pass for truncated, and be read twice.
    writer = bench.transaction(cluster)
    marker = writer.append(source, b"k", b"{}") + 1
    writer.commit()
    reader.seek({source: marker})
    assert reader.last_read(source) is None
    wait_for(lambda: reader.poll(0.1, 1) or reader.position(source) > marker, "the marker")
    reader.poll(0.5, 1)
    reader.focus([])
    assert reader.last_read(source).epoch > 0
    assert cluster.divergences({source: reader.last_read(source)}) == {}
