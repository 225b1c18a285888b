"""Debezium's change events, as Confluent's Avro and Protobuf converters write them."""

import io

import fastavro
import pytest
from support.registry import message_class


def record(name, **fields):
    listed = [{"name": field, "type": kind} for field, kind in fields.items()]
    return {"type": "record", "name": name, "fields": listed}


def named(name, kind, **more):
    return {"type": kind, "connect.name": name, **more}


ANY_SCALE = record("io.debezium.data.VariableScaleDecimal", scale="int", value="bytes")
ROW = record(
    "Value",
    no="int",
    price=named(
        "org.apache.kafka.connect.data.Decimal",
        "bytes",
        logicalType="decimal",
        precision=9,
        scale=2,
    ),
    rate=["null", ANY_SCALE | {"connect.name": ANY_SCALE["name"]}],
    at=named("io.debezium.time.MicroTimestamp", "long"),
    label=["null", "string"],
)
EVENT = record(
    "shop.public.orders.Envelope",
    before=["null", ROW],
    after=["null", "Value"],
    source=record("io.debezium.connector.postgresql.Source", txId=["null", "long"]),
    op="string",
)


def test_rows_are_created_labelled_and_deleted(simulate, registry):
    def framed(schema, value):
        fastavro.schemaless_writer(out := io.BytesIO(), schema, value)
        return registry.add(schema) + out.getvalue()

    def event(op, before, after):
        return framed(EVENT, {"op": op, "before": before, "after": after, "source": {"txId": 1}})

    service = simulate(
        {"price": "gaussian", "rate": "gaussian"},
        registry={"url": registry.url},
        record={"envelope": "debezium", "time": "at"},
        labels={"wait": "1h"},
        output={"keep": ["price", "rate", "at"]},
    )
    service.start()
    rate = {"scale": 1, "value": b"\7"}
    row = {"no": 7, "price": b"\xfb.", "rate": rate, "at": 1_500_000, "label": None}
    update = event("u", None, row | {"label": "a"})
    values = [event("c", None, row), update, update, event("d", row, None), None]
    service.send(values, keys=[framed(record("Key", no="int"), {"no": 7})] * len(values))
    (prediction,) = service.predictions()
    kept = {"price": -12.34, "rate": 0.7, "at": "1970-01-01T00:00:01.500000+00:00"}
    assert (prediction["id"], prediction["fields"]) == (7, kept)
    assert (service.model()["class_counts"], list(service.dead_letters())) == ({"a": 1}, [])


PROTOBUF_EVENT = """syntax = "proto3";
import "google/protobuf/wrappers.proto";
message Envelope {
  Value before = 1; Value after = 2; string op = 3; %s int64 ts_ms = 4;
  message Value { int32 id = 1; double price = 2; int64 at = 3; %s label = 4; }
}"""


def create_in_protobuf(simulate, registry, text, rows, **record):
    service = simulate(
        {"price": "gaussian"},
        registry={"url": registry.url},
        record={"envelope": "debezium", **record},
    )
    service.start()
    prefix = registry.add(text, "PROTOBUF") + b"\0"
    envelope = message_class(text, "Envelope")
    service.send([prefix + envelope(op="c", after=row).SerializeToString() for row in rows])
    errors = [dict(letter.headers)["error"].decode() for letter in service.dead_letters()]
    return service, errors


@pytest.mark.parametrize(("kind", "label"), [("bool", True), ("int32", 1)])
def test_a_label_whose_null_is_lost_is_refused(simulate, registry, kind, label):
    rows = [{"id": 1, "price": 1}, {"id": 2, "price": 2, "label": label}]
    service, errors = create_in_protobuf(simulate, registry, PROTOBUF_EVENT % ("", kind), rows)
    assert ["optional.for.nullables=true" in error for error in errors] == [True, True]
    assert service.predictions() == []


@pytest.mark.parametrize(
    ("elsewhere", "kind", "label", "learned"),
    [
        ("optional", "optional bool", False, {"false": 1}),
        ("", "google.protobuf.BoolValue", {"value": False}, {"false": 1}),
        ("", "string", "ok", {"ok": 1}),
        ("optional", "bool", True, {"false": 1, "true": 1}),  # the column is NOT NULL
    ],
)
def test_a_label_whose_null_is_kept_is_learned(simulate, registry, elsewhere, kind, label, learned):
    rows = [{"id": 1, "price": 1}, {"id": 2, "price": 2, "label": label}]
    text = PROTOBUF_EVENT % (elsewhere, kind)
    service, errors = create_in_protobuf(simulate, registry, text, rows)
    assert (service.model()["class_counts"], errors) == (learned, [])


def test_a_date_whose_unit_protobuf_drops_is_refused(simulate, registry):
    days, millis, micros = 19_849, 1_714_979_289_123, 1_714_979_289_123_456
    rows = [{"id": id, "price": 1, "at": at} for id, at in enumerate((days, millis, micros))]
    text = PROTOBUF_EVENT % ("optional", "optional bool")
    service, errors = create_in_protobuf(simulate, registry, text, rows, time="at")
    assert ["time.precision.mode" in error for error in errors] == [True]
    assert [prediction["id"] for prediction in service.predictions()] == [1, 2]
