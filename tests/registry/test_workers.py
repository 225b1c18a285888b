"""Workers, `replay` and `init` on framed topics."""

import json
import ssl
import tomllib
from base64 import b64encode
from contextlib import closing

import pytest
import trustme
from confluent_kafka.serialization import MessageField
from support.reference import essence, one_by_one
from support.registry import FORMATS, FakeRegistry
from support.service import run_command
from support.simulation import logged

from stream_nb.consumers.config.loading import make_config
from stream_nb.consumers.kafka.retries import REQUEST_HEADER
from stream_nb.consumers.registry.client import RegistryRefusalError
from stream_nb.errors import InputError

FEATURES = {"size": "gaussian", "zip": "categorical"}
OLD = {"id": str, "size": float, "label": str}
NEW = OLD | {"zip": str}


def rows(count, fields=NEW, first=0):
    every = (
        {"id": f"e{n}", "size": n % 7 / 3 + n % 2, "zip": str(1000 + n % 40), "label": "ab"[n % 2]}
        for n in range(first, first + count)
    )
    return [{name: row[name] for name in fields} for row in every]


def reasons(service):
    return [dict(m.headers)["reason"].decode() for m in service.dead_letters()]


@pytest.fixture
def service(simulate, registry):
    return simulate(FEATURES, registry={"url": registry.url})


@pytest.mark.parametrize("failure", [(503, {}), (429, {}), (408, b"late"), (None, None)])
def test_an_outage_holds_the_worker_up_and_loses_nothing(service, registry, failure):
    records = rows(30, OLD) + rows(30, first=30)
    values = [*map(registry.serializer("avro", OLD), records[:30])]
    values += map(registry.serializer("json", NEW), records[30:])
    worker = service.start()
    service.send(values[:20])
    registry.failure = failure
    with logged() as entries:
        service.send(values[20:50])
        service.wait(30)
        service.send(values[50:])
        service.wait(2)
    assert len(service.predictions()) == 20
    assert (worker.metric("registry_down"), worker.metric("consumer_lag_records")) == (1, 40)
    (warning,) = [entry for entry in entries if entry["log_level"] == "warning"]
    assert registry.url in warning["cause"]

    peer = service.start()  # the group rebalances meanwhile
    registry.failure = None
    service.wait(6)
    assert [p["id"] for p in service.predictions()] == [row["id"] for row in records]
    assert (service.model()["class_counts"], reasons(service)) == ({"a": 30, "b": 30}, [])
    assert worker.metric("registry_down") == peer.metric("registry_down") == 0


def test_a_crash_during_an_outage_has_committed_no_held_record(service, registry):
    values = list(map(registry.serializer("avro", NEW), rows(10)))
    registry.failure = 500, {}
    worker = service.start()
    service.send(values)
    service.wait(5)
    worker.stop()
    registry.failure = None
    service.start()
    assert len(service.predictions()) == 10


def test_an_unknown_id_is_asked_for_again_briefly_and_then_remembered(service, registry):
    good, unknown = registry.serializer("avro", NEW)(rows(1)[0]), b"\0\0\0\0\x63payload"
    service.start()
    service.send([good, b"\0\0\0\0\2{}"])
    registry.add("{}", "JSON")  # it reaches this node late
    service.wait(1)
    assert reasons(service) == ["no_features"]

    service.send([unknown, good[:-1], good])
    service.wait(3)
    asked = len(registry.asked)
    service.send([unknown, good])
    assert reasons(service)[1:] == ["unknown_schema", "invalid_avro", "unknown_schema"]
    assert service.dead_letters()[1].value == unknown
    assert (len(service.predictions()), len(registry.asked)) == (3, asked)
    service.wait(60, in_steps_of=20)
    service.send([unknown])
    assert len(registry.asked) == asked + 1


@pytest.mark.parametrize(
    ("failure", "setting"),
    [
        ((404, b"<html>"), "registry.url"),
        ((404, {"error_code": 404}), "registry.url"),
        ((200, b"<html>sign in"), "registry.url"),
        ((403, {}), "registry.token"),
    ],
)
def test_a_refusal_stops_the_worker_and_names_the_setting(service, registry, failure, setting):
    service.start()
    registry.failure = failure
    with pytest.raises(RegistryRefusalError, match=setting):
        service.send([b"\0\0\0\0\1{}"])
    assert reasons(service) == []


@pytest.mark.parametrize("by", ["password", "token_file"])
def test_it_signs_in_over_tls_and_shows_no_secret(simulate, tmp_path, by):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(ca := tmp_path / "ca.pem")
    (token := tmp_path / "token").write_text("hunter2\n")
    basic = b64encode(b"me:hunter2").decode()
    given = {"username": "me", "password": "hunter2"} if by == "password" else {by: token}
    with closing(FakeRegistry(context)) as registry, logged() as entries:
        service = simulate(FEATURES, registry={"url": registry.url, **given})
        service.send([registry.add("{}", "JSON") + b'{"size": 1}'])
        with pytest.raises(RegistryRefusalError, match=r"registry\.ssl_ca_file"):
            service.start()
        service.configure(registry={"ssl_ca_file": ca})
        registry.authorization = "someone else"
        with pytest.raises(RegistryRefusalError, match="HTTP 401") as refused:
            service.start()
        registry.authorization = f"Basic {basic}" if by == "password" else "Bearer hunter2"
        service.start()
        assert len(service.predictions()) == 1
    shown = f"{refused.value} {entries} {service.config!r}"
    assert "hunter2" not in shown
    assert basic not in shown


@pytest.mark.parametrize(
    "section",
    [
        {"url": "https://me:hunter2@example.com"},
        {"url": "https://example.com?key=hunter2"},
        {"url": "file:///hunter2"},
        {"url": "https://example.com", "password": "hunter2"},
        {"url": "https://example.com", "username": "me", "password": "hunter2", "token": "hunter2"},
    ],
)
def test_a_bad_section_is_refused_without_its_secret(section):
    with pytest.raises(InputError, match="registry") as refused:
        make_config({"name": "m", "features": FEATURES, "registry": section}, "config")
    assert "hunter2" not in str(refused.value)


def test_without_a_registry_the_dead_letter_says_what_to_set(simulate, registry):
    service = simulate(FEATURES)
    service.start()
    service.send([registry.serializer("avro", NEW)(rows(1)[0]), b"\0\0\0\0\0", b"{"])
    assert reasons(service) == ["no_registry", "invalid_json", "invalid_json"]
    assert b"[registry] url" in dict(service.dead_letters()[0].headers)["error"]


@pytest.mark.parametrize("has_registry", [True, False])
def test_another_registry_s_framing_is_named(simulate, registry, has_registry):
    service = simulate(FEATURES, **({"registry": {"url": registry.url}} if has_registry else {}))
    service.start()
    version_id = bytes(range(16))
    glue = [b"\3\0" + version_id + b'{"size": 1}', b"\3\5" + version_id + b"x\x9c"]
    service.send([*glue, b"\0" + (7).to_bytes(8) + b"\2a", b"\3\0", bytes(20)])
    assert reasons(service) == ["foreign_framing"] * 3 + ["invalid_json"] * 2
    errors = [dict(letter.headers)["error"] for letter in service.dead_letters()]
    assert [b"AWS Glue" in error for error in errors[:3]] == [True, True, False]
    assert b"apicurio.registry.as-confluent" in errors[2]


def test_each_topic_gets_the_schema_of_its_own_context(service, registry):
    """The id 2 is the events' schema in one context, and the labels' in another."""

    def record(name, **fields):
        listed = [{"name": field, "type": kind} for field, kind in fields.items()]
        return {"type": "record", "name": name, "fields": listed}

    service.cluster.create_topic("verdicts", 1, {})
    service.configure(labels={"wait": "1h", "sources": [{"topic": "verdicts"}]})
    registry.add('"long"', subject="verdict")
    event = registry.add(record("Event", id="string", size="int"))
    with closing(FakeRegistry()) as other:
        registry.contexts["eu"] = other
        other.add({"type": "enum", "name": "Verdict", "symbols": ["a", "b"]}, subject="verdict")
        schema = record("Label", id="string", label="Verdict")
        label = other.add(schema, subject="verdicts-value", references=[("Verdict", "verdict", 1)])
        assert label == event
        service.send([event + b"\2e\2"])
        service.send([label + b"\2e\2"], "verdicts")
        service.start()
        service.wait(5)
    assert (service.model()["class_counts"], reasons(service)) == ({"b": 1}, [])


def test_framed_keys_serve_as_ids_and_join_a_framed_label_topic(service, registry):
    service.cluster.create_topic("verdicts", 1, {})
    service.configure(labels={"wait": "1h", "sources": [{"topic": "verdicts", "label": "verdict"}]})
    service.start()
    as_key = registry.serializer("avro", {"order": int}, part=MessageField.KEY)
    text_key = registry.add('"string"') + b"\x0812ab"
    binary_keys = [(2**24 + 5).to_bytes(8), (77 << 24).to_bytes(8), b"\0\x99" + bytes(14)]
    keys = [as_key({"order": 7}), text_key, *binary_keys, text_key + b"!"]
    event = registry.serializer("avro", NEW)({"size": 1.0})
    service.send([event] * len(keys), keys=keys)
    ids = [prediction["id"] for prediction in service.predictions()]
    assert ids == [7, "12ab", *(key.decode(errors="backslashreplace") for key in binary_keys)]
    assert [m.key for m in service.cluster.read("m.predictions")] == keys[:-1]
    assert reasons(service) == ["invalid_avro"]

    label = registry.serializer("protobuf", {"id": int, "verdict": bool})
    labels = [label({"id": 7, "verdict": False}), label({"verdict": True})]
    service.send(labels, "verdicts", keys=[None, text_key])
    assert service.model()["class_counts"] == {"false": 1, "true": 1}


def test_every_format_gives_the_predictions_of_plain_json_on_kafka(make_service, registry):
    """Both clients read one topic, whose schema changes while the registry is down."""
    records = rows(300, OLD) + rows(300, first=300)
    writers = [registry.serializer(format, fields) for fields in (OLD, NEW) for format in FORMATS]
    values = [writers[n // 300 * 3 + n % 3](row) for n, row in enumerate(records)]
    first = make_service(FEATURES, registry={"url": registry.url})
    second = make_service(FEATURES, registry={"url": registry.url}, partitions=0)
    second.configure(kafka={"client": "confluent"}, topics={"inputs": [first.input]})
    first.send(values[:300])
    workers = [first.start(), second.start()]
    for worker in workers:
        worker.reaches("records_total", 300)
    registry.failure = 503, {}
    first.send(values[300:450])
    for worker in workers:
        worker.reaches("registry_down", 1)
    first.send(values[450:])
    for worker in workers:
        assert worker.reaches("consumer_lag_records", 300).get("/healthz")[0] == 200
    registry.failure = None
    for service, worker in zip((first, second), workers, strict=True):
        worker.reaches("records_total", 600)
        assert essence(service.predictions()) == one_by_one(records, FEATURES)

    source, bootstrap = f"kafka:{first.input}", first.settings["kafka"]["bootstrap_servers"]
    replayed = run_command("replay", source, "-c", first.path, "--json")
    right = sum(p["prediction"] == p["label"] for p in first.predictions())
    assert json.loads(replayed.stdout)["accuracy"] == pytest.approx(right / 600)
    refused = run_command("init", source, "--bootstrap", bootstrap)
    assert (refused.returncode, "--registry URL" in refused.stderr) == (2, True)
    made = run_command("init", source, "--bootstrap", bootstrap, "--registry", registry.url)
    config = tomllib.loads(made.stdout)
    assert (config["registry"], config["features"]["size"]) == ({"url": registry.url}, "gaussian")


def test_a_request_in_json_is_answered_between_framed_records(service, registry):
    service.configure(http={"events": True})
    records = rows(21)
    service.start()
    service.cluster.produce("in", list(map(registry.serializer("avro", NEW), records[1:])))
    service.send(records[:1], "m.events", keys=["e0"], headers=[REQUEST_HEADER])
    assert essence(service.predictions()) == one_by_one(records, FEATURES, "adaptive")
    (answer,) = service.cluster.read("m.answers")
    assert json.loads(answer.value) == service.predictions()[0]
