"""The framing, Protobuf, JSON Schema, and schemas that refer to others."""

import json
import random

import numpy as np
import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient, header_schema_id_serializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import text_format
from google.protobuf.message_factory import GetMessageClass
from support.registry import FORMATS, message_class
from support.simulation import logged

from stream_nb.consumers.config.registry import RegistrySettings
from stream_nb.consumers.config.service import Config
from stream_nb.consumers.registry.schemas import FetchedSchemas
from stream_nb.errors import InputError
from stream_nb.formats.connect_types import RowTypes
from stream_nb.formats.registered import schemas
from stream_nb.records.messages import Messages, Partition

PAYMENT = """
syntax = "proto3";
import "google/protobuf/timestamp.proto";
import "google/protobuf/wrappers.proto";
import "google/protobuf/struct.proto";
import "google/type/date.proto";
import "confluent/meta.proto";
import "confluent/type/decimal.proto";
message First { string name = 1; }
message Row {
  enum Channel { WEB = 0; SHOP = 1; }
  message Card { string country = 1; float risk = 2; Card replaces = 3; }
  double amount = 1 [(confluent.field_meta) = {doc: "in euros"}];
  optional double tip = 2;
  bool label = 3;
  int64 order_id = 4;
  Channel channel = 5;
  Card card = 6;
  repeated string tags = 7;
  map<string, int32> counts = 8;
  google.protobuf.Timestamp at = 9;
  google.protobuf.Int32Value age = 10;
  confluent.type.Decimal price = 11;
  google.type.Date day = 12;
  google.protobuf.Struct extra = 13;
  oneof payer { string email = 14; int32 account = 15; }
}
"""
FILLED = r"""
amount: 2.5 tip: 0 label: true order_id: 9007199254740993 channel: SHOP
card {country: "NZ" risk: 0.1} tags: ["a", "b"] counts {key: "k" value: 2}
at {seconds: 1 nanos: 5000000} age {value: 0} price {value: "\xfb." scale: 2}
day {year: 2026 month: 1 day: 2} extra {fields {key: "os" value {string_value: "x"}}} account: 0
"""
AS_JSON = {
    "amount": (2.5, 0.0),
    "tip": (0.0, None),
    "label": (True, False),
    "order_id": (2**53 + 1, 0),
    "channel": ("SHOP", "WEB"),
    "card": ({"country": "NZ", "risk": 0.1, "replaces": None}, None),
    "tags": (["a", "b"], []),
    "counts": ({"k": 2}, {}),
    "at": ("1970-01-01T00:00:01.005000+00:00", None),
    "age": (0, None),
    "price": (-12.34, None),
    "day": ("2026-01-02", None),
    "extra": ({"os": "x"}, None),
    "email": (None, None),
    "account": (0, None),
}


@pytest.fixture(scope="module")
def row_class():
    return message_class(PAYMENT)


@pytest.mark.parametrize("registered_as", ["text", "descriptor"])
def test_protobuf_means_what_json_would_say(registry, parse, row_class, registered_as):
    rows = [text_format.Parse(FILLED, row_class()), row_class()]
    if registered_as == "text":
        prefix = registry.add(PAYMENT, "PROTOBUF") + b"\2\2"
        values = [prefix + row.SerializeToString() for row in rows]
    else:
        serialize = ProtobufSerializer(row_class, SchemaRegistryClient({"url": registry.url}))
        values = [serialize(row, SerializationContext("t", MessageField.VALUE)) for row in rows]
    nested = {"card.risk": (0.1, None), "extra.os": ("x", None), "counts.k": (2, None)}
    expected = AS_JSON | nested | {"card.replaces.country": (None, None), "lacking": (None, None)}
    parsed = parse(values, list(expected))
    assert repr({name: tuple(parsed.column(name)) for name in expected}) == repr(expected)
    assert parsed.objects() == [{name: both[i] for name, both in AS_JSON.items()} for i in (0, 1)]
    np.testing.assert_equal(parse(values, ["tip"], ["tip"]).column("tip"), [0, np.nan])
    bases = [parsed.types[0][name].base for name in ("channel", "card.risk", "at", "age", "label")]
    assert bases == ["choice", "fraction", "time", "integer", "flag"]


@pytest.mark.parametrize(
    ("declared", "joined", "labelled"),
    [
        ("bool", True, []),
        ("bool", False, [True]),
        ("optional bool", True, [False]),
        ("string", True, [False]),
    ],
)
def test_an_event_is_refused_if_it_could_never_wait_for_its_label(
    registry, declared, joined, labelled
):
    schema = 'syntax = "proto3"; message Row { int32 id = 1; %s label = 2; %s }'
    event = registry.add(schema % (declared, "int32 size = 3;"), "PROTOBUF") + b"\0\x08\x01"
    label = registry.add(schema % ("bool", ""), "PROTOBUF") + b"\0\x08\x01"
    messages = Messages.of(Partition("t", 0), [0, 1], [0, 0], [None] * 2, [event, label])
    fetched = FetchedSchemas(RegistrySettings(url=registry.url))
    fetched.fetch(messages)
    config = Config(
        name="m", features={"size": "gaussian"}, labels={"wait": "1h"} if joined else None
    )
    decoded = config.decoder(fetched.readers).decode(messages)
    assert decoded.batch.labelled.tolist() == labelled
    assert labelled or "Declare it `optional`" in decoded.rejections[0].error
    assert list(decoded.late.positions) == [1] * joined


def test_message_indexes_pick_the_type(registry, parse):
    prefix, text = registry.add(PAYMENT, "PROTOBUF"), b"\n\2NZ"
    good = [b"\0" + text, b"\2\0" + text, b"\4\2\0" + text, b"\0"]
    bad = [b"", b"\2", b"\2\4", b"\2\1", b"\1", b"\4\0\0", b"\xff" * 99, b"\0\n\x7f"]
    parsed = parse([prefix + payload for payload in good + bad], ["name", "country"])
    assert parsed.column("name")[:4] == ["NZ", "NZ", None, ""]
    assert parsed.column("country")[:4] == [None, None, "NZ", None]
    reasons = {index: why.reason for index, why in parsed.rejections.items()}
    assert reasons == dict.fromkeys(range(4, 12), "invalid_protobuf")


NESTED = """syntax = "proto3";
message Row { %s message A { string a = 1; } message B { string b = 1; } }"""
MAP = "map<string, int32> counts = 1;"
SPELLED_MAP = """repeated CountsEntry counts = 1;
message CountsEntry { option map_entry = true; string key = 1; int32 value = 2; }"""


@pytest.mark.parametrize(
    ("map_field", "indexes"), [(MAP, [0, 1]), (MAP, [0, 2]), (SPELLED_MAP, [1, 2])]
)
def test_message_indexes_count_the_types_in_the_text(registry, parse, map_field, indexes):
    prefix = registry.add(NESTED % map_field, "PROTOBUF")
    values = [prefix + bytes([4, 0, 2 * index]) + b"\n\1x" for index in indexes]
    assert parse(values).objects() == [{"a": "x"}, {"b": "x"}]


def test_message_indexes_count_a_registered_descriptor_s_map_entries(registry, parse):
    row = message_class(NESTED % MAP)
    inner = GetMessageClass(row.DESCRIPTOR.nested_types_by_name["A"])
    serialize = ProtobufSerializer(inner, SchemaRegistryClient({"url": registry.url}))
    value = serialize(inner(a="x"), SerializationContext("t", MessageField.VALUE))
    assert parse([value]).objects() == [{"a": "x"}]


def test_a_schema_may_only_import_another_publicly(registry, parse):
    registry.add(NESTED % "", "PROTOBUF", "row")
    text = 'syntax = "proto3"; import public "row.proto";'
    prefix = registry.add(text, "PROTOBUF", references=[("row.proto", "row", 1)])
    assert parse([prefix + b"\4\0\2\n\1x"]).objects() == [{"b": "x"}]


def test_a_map_may_be_spelled_out_as_confluents_registry_prints_it(registry, parse):
    schema = """syntax = "proto3"; package shop;
    message Row {
      repeated .shop.Row.CountsEntry counts = 1;
      message CountsEntry { option map_entry = true; string key = 1; int32 value = 2; }
    }"""
    parsed = parse([registry.add(schema, "PROTOBUF") + b"\0\n\5\n\1k\x10\2"], ["counts.k"])
    assert (parsed.objects(), parsed.column("counts.k")) == ([{"counts": {"k": 2}}], [2])


def test_a_field_may_have_the_name_of_a_protobuf_attribute(registry, parse):
    prefix = registry.add('syntax = "proto3"; message R { int32 DESCRIPTOR = 1; }', "PROTOBUF")
    assert parse([prefix + b"\0\x08\7"]).objects() == [{"DESCRIPTOR": 7}]


def test_connects_json_schema_gives_a_decimal_its_scale_and_a_time_its_type(registry, parse):
    price = {
        "type": "number",
        "title": "org.apache.kafka.connect.data.Decimal",
        "connect.type": "bytes",
        "connect.parameters": {"scale": "2"},
    }
    at = {"type": "string", "title": "io.debezium.time.ZonedTimestamp"}
    prefix = registry.add({"type": "object", "properties": {"price": price, "at": at}}, "JSON")
    parsed = parse([prefix + b'{"price": "+y4="}', prefix + b'{"price": 1.5}'])
    types = RowTypes(parsed.types[0], "")
    assert [types.plain(row)["price"] for row in parsed.objects()] == [-12.34, 1.5]
    assert types.declared["at"].base == "time"


def test_the_registry_is_not_asked_for_a_number_that_can_be_no_id(registry, parse):
    registry.failure = 404, {"error_code": 404}  # which would stop a worker
    assert parse([b"\0\x80\0\0\1{}"]).rejections[0].reason == "invalid_json"


def test_formats_versions_and_framings_mix_and_keep_their_order(registry, parse):
    versions = [{"n": int}, {"n": int, "x": float}]
    in_header = {"schema.id.serializer": header_schema_id_serializer}
    writers = [
        (registry.serializer(format, fields, **conf), fields)
        for format in FORMATS
        for fields, conf in zip(versions, ({}, in_header), strict=True)
    ]
    writers.append((lambda row, _: json.dumps(row).encode(), versions[1]))
    chance, rows, values, headers = random.Random(1), [], [], []
    for n in range(200):
        write, fields = chance.choice(writers)
        rows.append({name: kind(n) for name, kind in fields.items()})
        headers.append([("trace", None)])
        values.append(write(rows[-1], headers[-1]))
    assert sum(len(own) == 2 for own in headers) > 50
    parsed = parse(values, ["n", "x"], ["x"], headers)
    assert (parsed.column("n"), parsed.objects()) == (list(range(200)), rows)
    np.testing.assert_equal(np.array(parsed.column("x"), float), [r.get("x", np.nan) for r in rows])


def test_the_header_wins_over_bytes_that_look_like_a_prefix(registry, parse):
    names = [{"name": name, "type": "int"} for name in "abcde"]
    prefix = registry.add({"type": "record", "name": "R", "fields": names})
    parsed = parse([b"\0\0\0\0\2"], headers=[[("__value_schema_id", prefix)]])
    assert parsed.objects() == [{"a": 0, "b": 0, "c": 0, "d": 0, "e": 1}]


def test_apicurio_s_header_is_named_only_where_the_value_is_no_json(parse):
    header = [("apicurio.value.globalId", (7).to_bytes(8))]
    parsed = parse([b"\2a", b'{"x": 1}'], headers=[header, header])
    assert {row: "Apicurio" in why.error for row, why in parsed.rejections.items()} == {0: True}


def test_references_are_followed_all_the_way_even_to_deleted_versions(registry, parse):
    def avro(name, kind):
        return {"type": "record", "name": f"a.{name}", "fields": [{"name": "x", "type": kind}]}

    def proto(name, kind, imported=""):
        return f'syntax = "proto3"; {imported} message {name} {{ {kind} x = 1; }}'

    def json_schema(inner):
        return {"type": "object", "properties": {"x": inner}}

    registry.add(avro("C", "int"), subject="c/1")
    registry.add(avro("B", "C"), subject="b", references=[("a.C", "c/1", 1)])
    first = registry.add(avro("A", "a.B"), references=[("a.B", "b", 1)])
    registry.add(proto("C", "int32"), "PROTOBUF", "pc")
    registry.add(proto("B", "C", 'import "p/c.proto";'), "PROTOBUF", "pb", [("p/c.proto", "pc", 1)])
    second = registry.add(proto("A", "B", 'import "b";'), "PROTOBUF", references=[("b", "pb", 1)])
    defined = json_schema({"$ref": "#/$defs/c"}) | {
        "$defs": {"c": json_schema({"type": "integer"})}
    }
    registry.add(defined, "JSON", "jb")
    optional = {"oneOf": [{"type": "null"}, {"$ref": "b.json"}]}
    third = registry.add(json_schema(optional), "JSON", references=[("b.json", "jb", 1)])
    registry.deleted = {"c/1", "pc", "jb"}

    parsed = parse(
        [first + b"\x0e", second + b"\0\n\4\n\2\x08\7", third + b'{"x":{"x":{"x":7}}}'], ["x.x.x"]
    )
    assert parsed.column("x.x.x") == [7, 7, 7]
    assert [types["x.x.x"].base for types in parsed.types] == ["integer"] * 3


@pytest.mark.parametrize(
    ("schema", "kind", "references", "cause"),
    [
        ('{"type": "nonsense"}', "AVRO", [], "not valid AVRO"),
        ('["null", "a.B"]', "AVRO", [], "nor a reference defines the type a.B"),
        ("[" * 100_000, "JSON", [], "not valid JSON"),
        ("message {", "PROTOBUF", [], "Expected message name"),
        ('import "../x";', "PROTOBUF", [("../x", "s", 1)], "not valid PROTOBUF"),
        ('"int"', "AVRO", [("x", "purged", 1)], "'purged', which is gone"),
        ("x", "XML", [], "unknown type 'XML'"),
    ],
    ids=range(7),
)
def test_a_schema_that_cannot_be_read_is_named(registry, parse, schema, kind, references, cause):
    with logged() as entries:
        parsed = parse([registry.add(schema, kind, references=references) + b"\0", b'{"x": 1}'])
    assert [cause in entry["cause"] for entry in entries] == [True]
    assert (parsed.rejections[0].reason, parsed.objects()) == ("bad_schema", [{}, {"x": 1}])
    assert cause in parsed.rejections[0].error


def test_a_missing_extra_says_how_to_install_it(registry, parse, monkeypatch):
    monkeypatch.setattr(schemas, "find_spec", lambda _: None)
    with pytest.raises(InputError, match=r'pip install "\.\[avro\]"'):
        parse([registry.add('"int"') + b"\0"])


def test_no_damage_to_a_frame_raises_or_touches_its_neighbours(registry, parse, row_class):
    fields, chance = {"amount": float, "tags": str}, random.Random(4)
    goods = [registry.serializer(f, fields)({"amount": 2.5, "tags": "a"}) for f in ("avro", "json")]
    filled = text_format.Parse(FILLED, row_class()).SerializeToString()
    goods.append(registry.add(PAYMENT, "PROTOBUF") + b"\2\2" + filled)
    values, headers = [], []
    for _ in range(4000):
        good = chance.choice(goods)
        # A damaged id costs a request, so few are.
        at = chance.randrange(0 if chance.random() < 0.05 else 5, len(good))
        damaged = (
            good[:at]
            + chance.randbytes(chance.randrange(3))
            + good[at + chance.choice([1, 1, 999]) :]
        )
        header = chance.choice([good[:5], good[:7], b"\1", b"\0", b"", None])
        values += [damaged, good]
        headers += [[("__value_schema_id", header)] if chance.random() < 0.2 else None, None]
    parsed = parse(values, list(AS_JSON), ["amount"], headers)
    assert all(len(parsed.column(name)) == len(values) for name in AS_JSON)
    assert list(parsed.column("amount")[1::2]) == [2.5] * 4000
    assert all(row["amount"] == 2.5 for row in parsed.objects()[1::2])
    reasons = {why.reason for why in parsed.rejections.values()}
    assert reasons >= {"invalid_avro", "invalid_protobuf", "invalid_json", "unknown_schema"}
