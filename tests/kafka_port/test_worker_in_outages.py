"""A real worker rides out an outage or exits non-zero. It never hangs while looking healthy."""

import sys
import threading
from contextlib import closing

import pytest
from support.reference import essence, one_by_one
from support.service import Service
from support.streams import FEATURES, mixed_records
from support.topics import wait_for

from stream_nb.consumers.kafka.connect import connect
from stream_nb.consumers.kafka.port import KafkaTroubleError, Partition
from stream_nb.consumers.kafka.settings import KafkaSettings

SHORT_LIMITS = """
from stream_nb.consumers.kafka import port
port.CALL_TIMEOUT_S, port.CONNECT_TIMEOUT_S, port.SESSION_TIMEOUT_MS = 4, 2, 3000
"""
SMALL_STEPS = """
from stream_nb.consumers.worker import pacing
pacing.MAX_STEP_RECORDS = 20
"""
SHORT_OPTIONS = {"kafka-python": {"request_timeout_ms": 3500}}
# Once the file `trigger` exists, the client's method does FAULT instead.
SABOTAGE = """
import os, threading
from {module} import {cls} as target
real = target.{method}
def sabotaged(*arguments, **options):
    if os.path.exists({trigger!r}):
        {fault}
    return real(*arguments, **options)
target.{method} = sabotaged
"""


def command(*preludes):
    main = "from stream_nb.consumers.cli.main import main; main()"
    return [sys.executable, "-c", "\n".join([*preludes, main])]


@pytest.fixture
def service(frail_broker, client, tmp_path):
    kafka = {"client": client, "options": SHORT_OPTIONS.get(client, {})}
    made = Service(frail_broker.bootstrap, tmp_path, FEATURES, kafka=kafka)
    yield made
    made.close()


def test_it_rides_out_a_broker_kill_when_idle_and_in_traffic(service, frail_broker):
    def unready_but_alive():
        worker.wait_until(lambda: worker.get("/readyz")[0] == 503, "unreadiness")
        assert worker.get("/healthz")[0] == 200

    records = mixed_records(4000)
    service.send(records[:1000])
    worker = service.start(command=command(SHORT_LIMITS, SMALL_STEPS))
    worker.reaches("records_total", 1000)
    with frail_broker.killed():
        unready_but_alive()
    worker.ready()

    output = f"{service.name}.predictions"
    service.send(records[1000:1500])
    worker.reaches("records_total", 1001)
    service.send(records[1500:])
    worker.reaches("records_total", 1501)
    with frail_broker.killed():
        assert worker.metric("records_total") < len(records)
        unready_but_alive()
    worker.ready()
    worker.wait_until(lambda: len(service.topics.read(output)) >= len(records), "every prediction")
    worker.stop()
    assert essence(service.predictions()) == one_by_one(records, FEATURES)
    assert "Traceback" not in worker.log


def test_an_unanswered_question_about_offsets_is_an_error(frail_broker, client, impatient):
    settings = KafkaSettings(bootstrap_servers=frail_broker.bootstrap, client=client)
    partition = Partition(f"unanswered-{client}", 0)
    with closing(connect(settings)) as cluster:
        cluster.create_topic(partition.topic, 1, {})
        with frail_broker.paused(), impatient():
            for at in ("earliest", 0):
                with pytest.raises(KafkaTroubleError):
                    cluster.offsets([partition], at)


def test_commits_end_in_time_and_none_is_left_open_when_the_broker_dies(
    frail_broker, client, impatient
):
    settings = KafkaSettings(bootstrap_servers=frail_broker.bootstrap, client=client)
    source, commits, failures = Partition(f"dying-{client}", 0), set(), []

    def commit_until_it_fails(writer):
        with closing(writer):
            try:
                while True:
                    writer.begin()
                    writer.send(source.topic, None, b"output")
                    writer.commit({source: 0}, assignment)
                    commits.add(writer)
            except KafkaTroubleError as trouble:
                failures.append(trouble)

    with closing(connect(settings)) as cluster:
        cluster.create_topic(source.topic, 1, {})
        with closing(cluster.member(source.topic, [source.topic])) as member:
            assignment = wait_for(lambda: member.poll(0.1, 1) or member.take_assignment(), "a join")
            # Enough of them that one is caught in each of a commit's requests.
            writers = [cluster.writer(f"{source.topic}-{number}") for number in range(10)]
            for writer in writers:
                threading.Thread(target=commit_until_it_fails, args=[writer], daemon=True).start()
            wait_for(lambda: len(commits) == len(writers), "a commit from each")
            with impatient(), frail_broker.killed():
                wait_for(lambda: len(failures) == len(writers), "every commit to give up", 40)
    with closing(connect(settings)) as cluster:
        for number in range(len(writers)):
            cluster.writer(f"{source.topic}-{number}").close()
        assert cluster.committed_offsets(source.topic, [source]) == {source: 0}


def test_sigterm_ends_it_while_the_broker_hangs(service, frail_broker):
    worker = service.start(command=command(SHORT_LIMITS)).ready()
    with frail_broker.paused():
        worker.stop()
    assert "Traceback" not in worker.log


def sabotaged_worker(service, target, fault, *preludes):
    module, cls, method = target.rsplit(".", 2)
    trigger = service.path.with_name("trigger")
    sabotage = SABOTAGE.format(
        module=module, cls=cls, method=method, trigger=str(trigger), fault=fault
    )
    worker = service.start(command=command(SHORT_LIMITS, sabotage, *preludes)).ready()
    return worker, trigger


@pytest.mark.parametrize("client", ["kafka-python"])
def test_a_stalled_loop_fails_healthz_and_then_exits(service):
    limits = "from stream_nb.consumers.monitoring import health as h\n"
    limits += "def hang(): h.STALLED_S = h.GIVE_UP_S = 1; threading.Event().wait()"
    worker, trigger = sabotaged_worker(service, "kafka.KafkaConsumer.poll", "hang()", limits)
    trigger.touch()
    worker.wait_until(lambda: worker.get("/healthz")[0] == 503, "/healthz to fail")
    assert worker.get("/readyz")[0] == 503
    status, last_line = worker.failure()
    assert status == 1
    assert "stalled" in last_line


@pytest.mark.parametrize("client", ["kafka-python"])
@pytest.mark.parametrize(
    ("target", "error"),
    [
        ("kafka.consumer.fetcher.Fetcher.fetch_records", "KeyError"),
        ("kafka.producer.sender.Sender.run_once", "AssertionError"),
        ("kafka.net.selector.NetworkSelector._poll_once", "RuntimeError"),
    ],
    ids=["in the caller", "in the sender thread", "in the I/O threads"],
)
def test_a_bug_in_the_client_ends_in_recovery_or_an_exit(service, target, error):
    worker, trigger = sabotaged_worker(service, target, f"raise {error}('bug')")
    trigger.touch()
    records = mixed_records(10)
    service.send(records)
    wait_for(lambda: worker.process.poll() or "starting again" in worker.log, "a reaction", 60)
    trigger.unlink()
    if worker.process.poll():
        assert f"{error}: " in worker.log
    else:
        worker.reaches("records_total", len(records)).stop()
        assert essence(service.predictions()) == one_by_one(records, FEATURES)


def test_null_keys_and_header_values_stop_nothing(service):
    service.send([None, b"{", {"size": 1}], headers=[("null", None)])
    service.start().reaches("records_total", 3)
    assert [(letter.key(), letter.value()) for letter in service.dead_letters()] == [(None, b"{")]
    assert len(service.predictions()) == 1
