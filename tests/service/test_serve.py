"""`serve` as a process, on real Kafka. Its logic is tested in test_worker.py."""

import json
import random
import signal
import socket
from collections import Counter

import pytest
from support.reference import essence, one_by_one
from support.streams import FEATURES, mixed_records

from stream_nb.consumers.dev.ports import free_port


def test_predictions_and_metrics_equal_a_record_by_record_loop(service):
    records = mixed_records(7000)  # enough for a step that goes in parts
    service.send(records, keys=[f"k{i}" for i in range(len(records))])
    worker = service.start().reaches("records_total", len(records))

    messages = service.topics.read(f"{service.name}.predictions")
    served = [json.loads(message.value()) for message in messages]
    assert essence(served) == one_by_one(records, FEATURES)
    assert [m.key().decode() for m in messages] == [f"k{i}" for i in range(len(records))]
    assert [(p["id"], p.get("label")) for p in served] == [
        (r["id"], r.get("label")) for r in records
    ]
    assert served[7]["source"] == {"topic": service.input, "partition": 0, "offset": 7}

    scored = [(p["label"], p["prediction"] or "__none__") for p in served if "label" in p]
    confusion = {
        (s.labels["actual"], s.labels["predicted"]): s.value
        for s in worker.samples("evaluated_total")
    }
    assert confusion == Counter(scored)
    assert worker.metric("predictions_total", model=service.name) == len(records)
    assert worker.metric("records_total", kind="labelled") == len(scored)
    assert worker.metric("model_version") == len(scored)
    recent = sum(actual == predicted for actual, predicted in scored[-1000:]) / 1000
    assert worker.metric("accuracy_ratio", basis="on_arrival") == pytest.approx(recent)
    assert [worker.get(path)[0] for path in ("/healthz", "/readyz", "/other")] == [200, 200, 404]
    shown = service.model()
    assert shown["class_counts"] == Counter(actual for actual, _ in scored)
    assert shown["telling_values"].keys() == shown["class_counts"].keys()
    assert "size" in service.model_command("show").stdout

    for topic, policy in (("learning-log", "delete"), ("snapshots", "compact,delete")):
        config = service.topics.config(f"{service.name}.{topic}")
        assert (config["retention.ms"], config["cleanup.policy"]) == ("-1", policy)
    worker.stop(signal.SIGINT)


def test_bad_records_become_dead_letters_and_the_rest_go_on(service):
    good = {"size": 1, "label": "a"}
    bad = {
        b"{": "invalid_json",
        b"[1]": "not_an_object",
        b"": "invalid_json",
        b"\xff\xfe": "invalid_json",
        b"[" * 100_000: "too_large",
        b'{"other": 1}': "no_features",
        b'{"size": 1e200, "label": "a"}': "out_of_range",
        b'{"size": 1, "label": "\\ud800"}': "bad_value",
        b"x" * 1_048_400: "invalid_json",
    }
    options = {"message.max.bytes": 2_000_000}
    service.send([good, *bad, None, good], headers=[("trace", None)], options=options)
    service.send([b"?"], keys=[b"\xffkey"])
    service.topics.create(f"{service.input}2")
    service.configure(topics={"inputs": None})
    inputs = {"STREAM_NB_TOPICS__INPUTS": f"{service.input},{service.input}2"}
    worker = service.start(env=inputs).reaches("records_total", len(bad) + 4)

    assert [p["source"]["offset"] for p in service.predictions()] == [0, len(bad) + 2]
    *letters, keyed = service.dead_letters()
    assert {m.value(): dict(m.headers())["reason"].decode() for m in letters} == bad
    headers = dict(letters[6].headers())
    assert b"'size'" in headers["error"]
    assert (headers["topic"].decode(), headers["partition"], headers["offset"]) == (
        service.input,
        b"0",
        b"7",
    )
    assert keyed.key() == b"\xffkey"
    assert worker.metric("records_total", kind="tombstone") == 1
    assert worker.metric("rejections_total", reason="invalid_json") == 5
    assert worker.metric("model_version") == 2


def test_what_exceeds_one_message_is_split_or_cut(make_service):
    service = make_service({"note": "multinomial"})
    service.topics.create(f"{service.name}.dead-letters")  # with the broker's own size limit
    rng = random.Random(0)
    words = (" ".join(f"{rng.random():.9f}"[2:] for _ in range(400)) for _ in range(400))
    service.send([{"note": note, "label": "a"} for note in words], options={"linger.ms": 1000})
    service.send([b"x" * 1_048_400] * 2, options={"message.max.bytes": 2_000_000})
    worker = service.start().reaches("records_total", 402)

    letters = service.dead_letters()
    assert [dict(letter.headers())["truncated_from"] for letter in letters] == [b"1048400"] * 2
    from_log = service.model()
    assert from_log["snapshots"] == []
    assert from_log["features"]["note"]["classes"]["a"]["total"] == 400 * 400

    worker.stop()
    service.topics.trim(f"{service.name}.learning-log", 1)  # the log alone no longer does
    from_snapshot = service.model()
    assert from_snapshot["snapshots"][0]["bytes"] > 2_000_000
    assert from_snapshot["features"] == from_log["features"]


def test_lag_reaches_zero_past_markers_and_on_an_empty_partition(make_service):
    service = make_service(partitions=2)
    producer = service.topics.producer(**{"transactional.id": service.name})
    producer.init_transactions(30)
    for end in (producer.commit_transaction, producer.abort_transaction):
        producer.begin_transaction()
        producer.produce(service.input, b'{"size": 1}', partition=0)
        producer.flush(30)
        end(30)
    worker = service.start().reaches("records_total", 1)
    worker.wait_until(
        lambda: [s.value for s in worker.samples("consumer_lag_records")] == [0, 0], "zero lag"
    )
    worker.stop()
    assert len(service.predictions()) == 1

    # Only markers expire, so nothing was lost.
    service.topics.trim(service.input, service.topics.span(service.input)[1])
    service.start().ready()


def test_an_unreachable_broker_is_named(service):
    address = f"127.0.0.1:{free_port()}"
    status, message = service.start(env={"STREAM_NB_KAFKA__BOOTSTRAP_SERVERS": address}).failure()
    assert status == 1
    assert f"cannot connect to Kafka at {address}" in message


def test_a_missing_input_topic_is_named(make_service):
    service = make_service(partitions=0)
    status, message = service.start().failure()
    assert status == 2
    assert f"'{service.input}' does not exist" in message
    assert "no model named" in service.model_command("show").stderr


def test_a_taken_port_is_named(service):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        status, message = service.start(env={"STREAM_NB_HTTP__LISTEN": address}).failure()
    assert status == 1
    assert f"cannot listen on {address}" in message


def test_a_log_topic_that_would_expire_is_refused(service):
    service.topics.create(f"{service.name}.learning-log")
    status, message = service.start().failure()
    assert status == 2
    assert "retention.ms" in message
