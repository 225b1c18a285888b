"""`stream-nb check`, on a broker with ACLs."""

import json
from contextlib import closing

import pytest
from kafka import KafkaAdminClient, errors
from security.cluster import IMPATIENT, USER, documented_grants
from security.identity import IdentityProvider, signing_key
from support.registry import FakeRegistry
from support.streams import mixed_records
from typer.testing import CliRunner

from stream_nb.consumers.cli.main import app
from stream_nb.consumers.dev.ports import LOOPBACK, free_port

on_one_client = pytest.mark.parametrize("client", ["confluent"])


def check(service, status):
    """Messages by status, then by check and subject, with the service's name as `m`."""
    ran = CliRunner().invoke(app, ["check", "--json", "-c", str(service.path)])
    assert ran.exit_code == status, ran.output
    report = json.loads(ran.stdout.replace(service.name, "m"))
    assert report["ok"] == (status == 0)
    lines = {"ok": {}, "warning": {}, "failed": {}, "not checked": {}}
    for line in report["checks"]:
        messages = lines[line["status"]]
        key = f"{line['check']} {line['subject'] or ''}".strip()
        messages[key] = f"{messages.get(key, '')} {line['message']}".lstrip()
    return lines


@pytest.fixture
def admitted(secured, service):
    """A service with every advised permission, and no topic of its own yet."""
    advised = [
        ("topic", f"{service.name}.", "prefixed", op) for op in ("Create", "DescribeConfigs")
    ]
    secured.allow([*documented_grants(service), *advised])
    return service


def test_a_healthy_set_up_passes_and_is_left_as_it_was(secured, admitted, monkeypatch):
    describe, refusals = KafkaAdminClient.describe_groups, [errors.CoordinatorNotAvailableError()]

    def as_on_a_new_cluster(*arguments):
        if refusals:
            raise refusals.pop()
        return describe(*arguments)

    monkeypatch.setattr(KafkaAdminClient, "describe_groups", as_on_a_new_cluster)
    admitted.configure(labels={"wait": "1h"})
    admitted.send(mixed_records(1500, labelled=1))
    lines = check(admitted, 0)
    assert lines["warning"] == lines["failed"] == {}
    assert lines["ok"]["sample m-in"].startswith("of 1,000 records, 1,000 decode (1,000 with")
    assert lines["ok"]["topic m.waiting"].startswith("`serve` may create it")
    admin = secured.topics.admin
    assert [t for t in admin.list_topics(timeout=30).topics if admitted.name in t] == [
        admitted.input
    ]
    assert admitted.name not in [g.group_id for g in admin.list_consumer_groups().result(30).valid]


def test_each_missing_permission_is_found_with_its_command(secured, service):
    for suffix in ("learning-log", "snapshots"):
        secured.topics.create(f"{service.name}.{suffix}", 3)
    needed = "input m-in", "ACLs m-in", "ACLs m.drift", "ACLs group m", "transactions"
    failed = check(service, 1)["failed"]
    assert failed.keys() >= set(needed)
    assert failed["ACLs m-in"].endswith("--operation Read --topic m-in")
    assert failed["ACLs group m"].endswith("--operation Read --group m")

    secured.allow(grant for grant in documented_grants(service) if grant[3] != "Delete")
    failed = check(service, 1)["failed"]
    assert failed.keys() == {
        *("ACLs m.learning-log", "ACLs m.snapshots"),
        *("topic m.predictions", "topic m.dead-letters", "topic m.drift"),
    }
    assert "lacks Delete" in failed["ACLs m.snapshots"]
    assert "kafka-topics.sh --create --topic m.drift" in failed["topic m.drift"]


def test_a_group_that_may_only_be_described_never_passes(secured, service):
    secured.allow([("group", service.name, "literal", "Describe")])
    assert "ACLs group m" not in check(service, 1)["ok"]


@on_one_client
def test_unfit_topics_and_records_are_named(secured, admitted):
    secured.topics.create(f"{admitted.name}.learning-log")
    secured.topics.create(f"{admitted.name}.dead-letters", 1, {"max.message.bytes": "2000"})
    secured.allow([("topic", f"{admitted.name}-typo", "literal", "Read")])
    admitted.configure(topics={"inputs": [admitted.input, f"{admitted.name}-typo"]})
    admitted.send([{"size": 1}, b"{", b"{"])
    lines = check(admitted, 1)
    failed, warned = lines["failed"], lines["warning"]
    assert failed.keys() == {"input m-typo", "topic m.learning-log", "sample m-in"}
    assert "does not exist" in failed["input m-typo"]
    assert "has retention.ms=604800000" in failed["topic m.learning-log"]
    assert "2 would be dead letters, most often invalid_json" in failed["sample m-in"]
    assert "max.message.bytes=2000" in warned["topic m.dead-letters"]
    assert "no record has the label 'label'" in warned["sample m-in"]


@on_one_client
def test_the_sample_is_read_with_the_registrys_schemas(admitted):
    with closing(FakeRegistry()) as registry:
        admitted.configure(registry={"url": registry.url})
        write = registry.serializer("avro", {"size": float, "label": str})
        admitted.send([write({"size": 1.0, "label": "a"})])
        lines = check(admitted, 0)
        assert "1 decode (1 with a label)" in lines["ok"]["sample m-in"]
        assert "'colour'" in lines["warning"]["sample m-in"]
        registry.authorization = "Basic other"
        lines = check(admitted, 1)
    assert lines["failed"].keys() == {"registry"}
    assert lines["not checked"]["sample m-in"] == "the registry failed"


@pytest.mark.parametrize("client", ["kafka-python"])
def test_a_failed_connection_is_told_from_a_failed_sign_in(secured, service, client):
    options = {"bootstrap_timeout_ms": 300}
    service.configure(kafka={"bootstrap_servers": f"{LOOPBACK}:{free_port()}", "options": options})
    assert check(service, 1)["failed"].keys() == {"connection"}
    wrong = {"sasl_password_file": secured.folder / "key-password", "options": IMPATIENT[client]}
    service.configure(kafka=secured.sasl() | wrong)
    lines = check(service, 1)
    assert lines["failed"].keys() == {"sign-in"}
    assert "7c1f" not in str(lines)


@pytest.mark.parametrize(
    ("refuser", "remedy"), [("endpoint", "Try again later."), ("broker", "oauth_scope.")]
)
def test_a_refused_token_is_a_failed_sign_in(secured, service, client, refuser, remedy):
    with closing(IdentityProvider(USER, secured.folder / "broker.pem")) as provider:
        if refuser == "endpoint":
            provider.failure = 503, b""
        provider.key = signing_key("unknown to the broker")
        service.settings["kafka"] = {}
        options = IMPATIENT.get(client, {})
        service.configure(kafka=secured.oauth(provider, client=client, options=options))
        failed = check(service, 1)["failed"]
    assert failed.keys() == {"sign-in"}
    assert failed["sign-in"].endswith(remedy)


def test_a_config_that_does_not_load_is_one_line(tmp_path):
    (path := tmp_path / "c.toml").write_text('name = "m"\n')
    ran = CliRunner().invoke(app, ["check", "-c", str(path)])
    assert ran.exit_code == 2
    line, summary = ran.stdout.splitlines()
    assert (line.split()[:2], summary) == (["failed", "config:"], "1 failed.")
    assert "features" in line


@on_one_client
def test_a_running_worker_is_not_disturbed(admitted):
    admitted.send(mixed_records(10))
    worker = admitted.start().reaches("records_total", 10)
    for other in ("kafka-python", "confluent"):
        admitted.configure(kafka={"client": other})
        lines = check(admitted, 0)
        assert lines["not checked"].keys() == {"config", "transactions"}
        assert lines["ok"]["stored model"].startswith("its config fits")
    admitted.configure(features={"size": "categorical"})
    assert "'size'" in check(admitted, 1)["failed"]["stored model"]
    admitted.send(mixed_records(10, first_id=10))
    worker.reaches("records_total", 20)
    assert (worker.log.count("] serving"), worker.metric("recoveries_total")) == (1, 0)
    assert [prediction["id"] for prediction in admitted.predictions()] == list(range(20))
