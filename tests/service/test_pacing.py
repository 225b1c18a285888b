import pytest
import structlog
from support.service import COMMAND, run_command
from support.streams import mixed_records

from stream_nb.consumers.worker.pacing import MAX_STEP_RECORDS, ClientAdvice, next_step_records


def test_steps_grow_under_a_backlog_and_are_bounded_in_records_bytes_and_time():
    assert next_step_records(1000, 1000, 200_000, 0.01) == MAX_STEP_RECORDS
    assert next_step_records(5000, 3, 600, 0.01) == 5000
    assert next_step_records(1000, 1000, 1000 * 2**16, 0.1) == 128
    assert next_step_records(1000, 1000, 200_000, 4.0) == 250


@pytest.mark.parametrize(
    ("client", "growth", "said"),
    [("kafka-python", 2000, 1), ("kafka-python", -2000, 0), ("confluent", 2000, 0)],
)
def test_a_slow_client_that_keeps_falling_behind_says_so_once(client, growth, said):
    advice = ClientAdvice(client)
    with structlog.testing.capture_logs() as lines:
        for second in range(60):
            advice.note_lag(500_000 + growth * second)
    assert sum("`fast` extra" in line["event"] for line in lines) == said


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
