"""`init` and `replay` on enveloped records."""

import io
import json
import tomllib
import uuid
from base64 import b64decode

import pytest
from fastavro import schemaless_writer
from support.changes import DECIMAL, change, column, decimal_column, unscaled, with_schema
from support.registry import FakeRegistry
from support.topics import Topics
from typer.testing import CliRunner

from stream_nb.consumers.cli.main import app
from stream_nb.consumers.config.loading import make_config

COLUMNS = [
    column("order_no", "int32"),
    decimal_column("amount", 2),
    column("rate", "double"),
    column("branch", "string"),
    column("tier", "string", "io.debezium.data.Enum"),
    column("gift", "boolean"),
    column("placed", "int64", "io.debezium.time.MicroTimestamp"),
    column("label", "string"),
]
FEATURES = {
    "amount": "gaussian",
    "rate": "gaussian",
    "branch": "categorical",
    "tier": "categorical",
    "gift": "bernoulli",
}
ROWS = [
    {
        "order_no": n,
        "amount": unscaled(n * 37 % 1001),
        "rate": float(n % 2),
        "branch": str(100 + n % 17 * 3),
        "tier": ["yes", "no"][n // 7 % 2],
        "gift": n // 2 % 2 == 0,
        "placed": (1_700_000_000 + n) * 10**6,
        "label": "fraud" if n % 5 == 0 else "ok",
    }
    for n in range(100)
]


def changes(columns=COLUMNS):
    """Each row is inserted, labelled, touched and deleted."""
    return [
        message
        for row in ROWS
        for message in (
            change("c", row | {"label": None}, columns=columns),
            change("u", row, columns=columns),
            change("u", row, columns=columns),
            change("d", before=row, columns=columns),
        )
    ]


def run(*words):
    result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return result


@pytest.fixture
def file(tmp_path):
    def file(messages):
        (tmp_path / "orders.jsonl").write_text("\n".join(map(json.dumps, messages)))
        return tmp_path / "orders.jsonl"

    return file


def init(*words):
    result = run("init", *words)
    return make_config(tomllib.loads(result.stdout), "init"), result


def test_init_reads_the_rows_and_their_declared_types(file):
    config, _ = init(file([with_schema(row, COLUMNS) for row in ROWS]))
    assert (config.record.envelope, config.record.id) == ("connect", "order_no")
    assert (config.features, config.labels.wait) == (FEATURES, 30 * 86400)


def test_inits_config_for_debezium_learns_each_row_once(file, tmp_path):
    source = file(changes())
    config, result = init(source, "--time", "placed")
    assert (config.record.envelope, config.record.id) == ("debezium", "order_no")
    assert config.features == FEATURES
    (tmp_path / "orders.toml").write_text(result.stdout)
    for given in (["-c", tmp_path / "orders.toml"], []):
        results = json.loads(run("replay", source, "--json", *given).stdout)
        assert {name: c["support"] for name, c in results["classes"].items()} == {
            "ok": 80,
            "fraud": 20,
        }
        assert (results["skipped"], results["rejected"]) == ({"delete": 100}, 0)


def test_init_leaves_out_decimals_that_have_no_schema(file):
    config, result = init(file(changes(None)))
    assert config.record.envelope == "debezium"
    assert "amount" not in config.features
    assert "decimal.handling.mode=double" in result.stderr


def test_init_warns_of_invented_labels_and_hidden_updates(file):
    columns = [*COLUMNS[:-1], column("label", "string", default="ok")]
    config, result = init(file([with_schema(r | {"__deleted": "false"}, columns) for r in ROWS]))
    assert config.features == FEATURES
    assert "replace.null.with.default=false" in result.stderr
    assert "add.fields=op" in result.stderr


def test_replay_counts_what_it_skips_and_learns_each_row_once(file, tmp_path):
    config = tmp_path / "orders.toml"
    record = 'record = { envelope = "debezium", id = "order_no" }'
    config.write_text(f'name = "o"\n{record}\nfeatures.rate = "gaussian"')
    result = run("replay", file([change("r", ROWS[0]), *changes()]), "-c", config)
    assert "401 records, 100 labelled, 0 rejected" in result.stdout
    assert "Skipped: 100 delete" in result.stdout


@pytest.mark.parametrize(
    ("names", "id"), [(["order_no"], "order_no"), (["branch", "order_no"], "whole_key")]
)
def test_on_a_topic_the_primary_key_is_the_id(broker, names, id):
    topics, topic = Topics(broker.bootstrap), f"t{uuid.uuid4().hex[:8]}"
    topics.create(topic)
    keys = [json.dumps({name: row[name] for name in names}) for row in ROWS for _ in range(4)]
    topics.send(topic, changes(), keys)
    source = f"kafka:{topic}", "--bootstrap", broker.bootstrap
    assert init(*source)[0].record.id == id
    assert json.loads(run("replay", *source, "--json").stdout)["late_labels"]["joined"] == 100


def nullable(name, type, logical=None, **more):
    type = {"type": type, "connect.name": logical, **more} if logical else type
    return {"name": name, "type": ["null", type], "default": None}


def test_debezium_in_avro_with_framed_keys(broker, request):
    registry, topics = FakeRegistry(), Topics(broker.bootstrap)
    request.addfinalizer(registry.close)
    cents = {"logicalType": "decimal", "precision": 10, "scale": 2}
    columns = [
        nullable("amount", "bytes", DECIMAL, **cents, **{"connect.parameters": {"scale": "2"}}),
        nullable("rate", "double"),
        nullable("branch", "string"),
        nullable("tier", "string", "io.debezium.data.Enum"),
        nullable("gift", "boolean"),
        nullable("placed", "long", "io.debezium.time.MicroTimestamp"),
        nullable("label", "string"),
    ]
    value = {"type": "record", "name": "Value", "fields": columns}
    fields = [nullable("before", value), nullable("after", "Value"), nullable("op", "string")]
    schema = {"type": "record", "name": "Envelope", "fields": fields}
    prefix, write_key = registry.add(schema), registry.serializer("avro", {"order_no": int})
    values, keys = [], []
    for event in changes(None):
        side = "before" if event["op"] == "d" else "after"
        row, written = event[side], io.BytesIO()
        schemaless_writer(
            written, schema, event | {side: row | {"amount": b64decode(row["amount"])}}
        )
        values.append(prefix + written.getvalue())
        keys.append(write_key({"order_no": row["order_no"]}))
    topics.create(topic := f"t{uuid.uuid4().hex[:8]}")
    topics.send(topic, values, keys)

    source = f"kafka:{topic}", "--bootstrap", broker.bootstrap, "--registry", registry.url
    config, result = init(*source, "--time", "placed")
    assert (config.record.envelope, config.features) == ("debezium", FEATURES)
    assert "numbers from 0 to 9.99" in result.stdout
    results = json.loads(run("replay", *source, "--json").stdout)
    assert (results["late_labels"]["joined"], results["skipped"]) == (100, {"delete": 100})
