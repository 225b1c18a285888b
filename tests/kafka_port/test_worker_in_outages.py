"""A real worker rides out an outage or exits non-zero. It never hangs while looking healthy."""

import json
import signal
import sys
import threading
from contextlib import contextmanager
from typing import get_args

from support.reference import essence, one_by_one
from support.streams import FEATURES, mixed_records
from support.topics import as_bytes

from stream_nb.consumers.config.kafka import KafkaSettings

CLIENTS = get_args(KafkaSettings.model_fields["client"].annotation)
SHORT_OPTIONS = {"kafka-python": {"bootstrap_timeout_ms": 3000}}
# The usual command, but for SIGUSR1: after it, the client's `poll` does {fault}.
WITH_A_FAULTY_CLIENT = """
import signal, sys, threading, time
from kafka import KafkaConsumer
from stream_nb.consumers.cli.main import main

monotonic, skipped = time.monotonic, 0
time.monotonic = lambda: monotonic() + skipped

def hang_for_an_hour():
    global skipped
    skipped = 3600
    print("an hour has passed", file=sys.stderr, flush=True)
    threading.Event().wait()

def faulty_poll(*arguments):
    {fault}

signal.signal(signal.SIGUSR1, lambda *_: setattr(KafkaConsumer, "poll", faulty_poll))
main()
"""


@contextmanager
def traffic(services, records):
    """Sends records one at a time. Yields a function that stops it; the rest go at the end."""
    producer, unsent, stop = services[0].topics.producer(), iter(records), threading.Event()

    def send(record):
        for service in services:
            producer.produce(service.input, as_bytes(record))

    def trickle():
        for record in unsent:
            send(record)
            if stop.wait(0.01):
                return

    thread = threading.Thread(target=trickle)
    thread.start()
    try:
        yield stop.set
    finally:
        stop.set()
        thread.join()
    for record in unsent:
        send(record)
    assert producer.flush(60) == 0


def test_workers_ride_out_a_broker_kill_and_stop_on_sigterm_while_it_hangs(
    make_service, frail_broker
):
    """An idle and a busy worker on each client share the outages, which take long to stage."""

    def on_each_client():
        sections = [{"client": c, "options": SHORT_OPTIONS.get(c, {})} for c in CLIENTS]
        return [make_service(bootstrap=frail_broker.bootstrap, kafka=kafka) for kafka in sections]

    records, idle, busy = mixed_records(3000), on_each_client(), on_each_client()
    for service in busy:
        service.configure(http={"predict": True})
    workers = {service: service.start() for service in idle + busy}
    for service in workers:
        # Null keys, values and header values, which kafka-python reads but will not send.
        service.send([None, b"{", *records[:100]], headers=[("null", None)])
    for worker in workers.values():
        worker.reaches("records_total", 102)

    with traffic(busy, records[100:]) as pause_traffic:
        for service in busy:
            workers[service].reaches("records_total", 150)
        with frail_broker.killed():
            pause_traffic()
            for worker in workers.values():
                worker.wait_until(lambda w=worker: w.get("/readyz")[0] == 503, "unreadiness")
                assert worker.get("/healthz")[0] == 200
                assert worker.metric("records_total") < len(records)
            for worker in map(workers.get, busy):
                assert worker.get("/readyz/predict")[0] == 200
                status, answer = worker.get("/predict", as_bytes(records[0]))
                assert (status, json.loads(answer)["model_version"] > 0) == (200, True)
    for service in idle:
        service.send(records[100:])
    for service, worker in workers.items():
        worker.ready()
        worker.wait_until(lambda s=service: len(s.predictions()) >= len(records), "predictions")

    with frail_broker.paused():
        for worker in workers.values():
            worker.process.terminate()
        for worker in workers.values():
            assert worker.process.wait(90) == 0, worker.log
    expected = one_by_one(records, FEATURES)
    for service, worker in workers.items():
        assert essence(service.predictions()) == expected
        assert [(m.key(), m.value()) for m in service.dead_letters()] == [(None, b"{")]
        assert "Traceback" not in worker.log


def worker_whose_poll_does(fault, service):
    command = [sys.executable, "-c", WITH_A_FAULTY_CLIENT.format(fault=fault)]
    worker = service.start(command=command).ready()
    worker.process.send_signal(signal.SIGUSR1)
    return worker


def test_a_stalled_loop_fails_healthz_and_then_exits(service):
    worker = worker_whose_poll_does("hang_for_an_hour()", service)
    worker.wait_until(lambda: "an hour has passed" in worker.log, "the stall")
    assert (worker.get("/healthz")[0], worker.get("/readyz")[0]) == (503, 503)
    status, last_line = worker.failure()
    assert status == 1
    assert "stalled" in last_line


def test_a_bug_in_the_client_ends_the_worker_and_is_named(service):
    worker = worker_whose_poll_does("raise KeyError('bug')", service)
    assert worker.process.wait(60) != 0
    assert "KeyError: " in worker.log
