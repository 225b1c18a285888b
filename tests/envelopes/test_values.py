"""What one enveloped message decodes to."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.changes import change, column, decimal_column, key, unscaled, with_schema
from support.streams import as_messages

from stream_nb.formats.connect_types import UNAVAILABLE, inline_types
from stream_nb.formats.decoder import Decoder, RecordFields
from stream_nb.formats.envelopes import open_envelopes
from stream_nb.formats.parsed import Parsed
from stream_nb.formats.parser import Parser
from stream_nb.records.fields import FieldType
from stream_nb.records.schema import Schema

SCHEMA = Schema.parse({"amount": "gaussian", "shop": "categorical"})
ROW = {"id": 1, "amount": 2.5, "shop": "a", "label": None}
MOMENT = "2024-05-06T07:08:09.123"


def decode(messages, envelope="debezium", keys=None, **fields):
    decoder = Decoder(SCHEMA, RecordFields(envelope=envelope, **fields), {})
    return decoder.decode(as_messages(messages, keys and [k and k.encode() for k in keys]))


def opened(message, envelope):
    return open_envelopes(Parser().parse, as_messages([message]), envelope)[0].row


@pytest.mark.parametrize(
    ("declared", "written", "meant"),
    [
        (decimal_column("x", 2), "+y4=", -12.34),
        (decimal_column("x", 0), unscaled(10**19 + 1), 10**19 + 1),
        (decimal_column("x", -2), "ZA==", 10_000),
        (decimal_column("x", 2), 12.34, 12.34),  # decimal.format=NUMERIC
        (decimal_column("x", 2), None, None),
        (
            column("x", "struct", "io.debezium.data.VariableScaleDecimal"),
            {"scale": 5, "value": "BMsv"},
            3.14159,
        ),
        (column("x", "int32", "io.debezium.time.Date"), 19849, "2024-05-06"),
        (column("x", "int32", "org.apache.kafka.connect.data.Date"), -1, "1969-12-31"),
        (column("x", "int64", "io.debezium.time.Timestamp"), 1714979289123, f"{MOMENT}000+00:00"),
        (column("x", "int64", "io.debezium.time.Timestamp"), 1000, "1970-01-01T00:00:01+00:00"),
        (
            column("x", "int64", "io.debezium.time.MicroTimestamp"),
            1714979289123456,
            f"{MOMENT}456+00:00",
        ),
        (
            column("x", "int64", "io.debezium.time.NanoTimestamp"),
            1714979289123456789,
            f"{MOMENT}456+00:00",
        ),
        (column("x", "int64", "io.debezium.time.MicroTimestamp"), 9223372036825200000, None),
        (column("x", "string", "io.debezium.time.ZonedTimestamp"), f"{MOMENT}Z", f"{MOMENT}Z"),
        (column("x", "string", "io.debezium.time.ZonedTimestamp"), "infinity", None),
        (column("x", "double"), "NaN", None),
        (column("x", "string"), "NaN", "NaN"),
        (column("x", "string"), "+y4=", "+y4="),
        (column("x", "string"), UNAVAILABLE, None),
        (column("x", "array"), [UNAVAILABLE], None),
        (column("x", "struct", fields=[decimal_column("y", 1)]), {"y": "ZA=="}, {"y": 10.0}),
    ],
)
def test_values_mean_what_their_schema_says(declared, written, meant):
    assert opened(change("c", {"x": written}, columns=[declared]), "debezium") == {"x": meant}
    assert opened(with_schema({"x": written}, [declared]), "connect") == {"x": meant}


@given(st.integers(-(10**15), 10**15), st.integers(0, 15))
def test_any_decimal_is_the_nearest_number(number, scale):
    message = with_schema({"x": unscaled(number)}, [decimal_column("x", scale)])
    assert opened(message, "connect") == {"x": number / 10**scale}


def test_a_registrys_types_convert_alike():
    types = {
        "after.amount": FieldType("bytes", scale=2),
        "after.at": FieldType("integer", "io.debezium.time.Date"),
    }
    event = change("c", {"amount": "+y4=", "at": 1})

    def parse(_):
        return Parsed(None, lambda: [event], {}, [types])

    (found,) = open_envelopes(parse, as_messages([b"\0\0\0\0\1"]), "debezium")
    assert found.row == {"amount": -12.34, "at": "1970-01-02"}
    assert [own.base for own in found.types.values()] == ["fraction", "time"]


def test_without_a_schema_a_lost_scale_or_unit_is_said():
    rows = [{"amount": "+y4="}, {"amount": 1, "at": 19_849}, {"amount": "a lot"}]
    rows += [{"amount": {"scale": 5, "value": "BMsv"}, "at": 1714979289123456}]
    decoded = decode([change("c", row) for row in rows], time="at")
    scale, unit, other = (why.error for why in decoded.rejections.values())
    assert "decimal.handling.mode=double" in scale
    assert "schemas.enable=true" in unit
    assert other.endswith("not a number")
    assert decoded.batch.numbers.tolist() == [[3.14159]]
    assert decoded.batch.times.tolist() == [1714979289123]


def test_days_without_their_unit_are_not_taken_for_seconds():
    rows = [{"amount": 1, "at": at} for at in (19_849, 1_714_979_289, 1_714_979_289_123)]
    messages = [change("c", row) for row in rows]
    messages.append(change("c", rows[0], columns=[column("at", "int64")]))  # declared a number
    decoded = decode(messages, time="at")
    assert list(decoded.rejections) == [0]
    assert "days. Without a schema" in decoded.rejections[0].error
    assert decoded.batch.times.tolist() == [1_714_979_289_000, 1_714_979_289_123, 19_849_000]


@pytest.mark.parametrize("has_schema", [True, False])
@pytest.mark.parametrize(
    ("name", "text", "seconds"),
    [
        ("IsoDate", "2023-11-21Z", 1_700_524_800),
        ("IsoDate", "2023-11-21+02:00", 1_700_524_800 - 7200),
        ("IsoTimestamp", "2023-11-21T00:01:00Z", 1_700_524_860),
        ("IsoTimestamp", "2023-11-21T00:00:01.500000001Z", 1_700_524_801.5),
    ],
)
def test_isostring_times_are_read(has_schema, name, text, seconds):
    columns = [
        column("at", "string", f"io.debezium.time.{name}"),
        column("shop", "string", "io.debezium.time.IsoTime"),
    ]
    row = {"at": text, "shop": "04:05:11.789Z"}
    decoded = decode([change("c", row, columns=columns if has_schema else None)], time="at")
    assert decoded.batch.times.tolist() == [seconds * 1000]


def test_each_schema_is_parsed_once():
    inline_types.cache_clear()
    columns = [[column("amount", kind)] for kind in ("double", "float")]
    decoded = decode([change("c", ROW, columns=columns[n % 2]) for n in range(50)])
    assert (len(decoded.batch), inline_types.cache_info().misses) == (50, 2)


def test_a_label_with_a_default_is_warned_of():
    (warning,) = decode(
        [change("c", ROW, columns=[column("label", "string", default="ok")])]
    ).warnings
    assert "replace.null.with.default=false" in warning
    assert not decode([change("c", ROW, columns=[column("shop", "string", default="a")])]).warnings


def test_deletes_are_skipped_like_tombstones():
    gone = ROW | {"label": "a"}
    truncated = {"source": {}, "op": "t"}
    messages = [change("d", before=gone), None, {"schema": None, "payload": None}, truncated]
    decoded = decode([*messages, gone | {"__deleted": "true"}, gone | {"__op": "d"}])
    assert decoded.skipped == {"delete": 4, "tombstone": 2}
    assert (len(decoded.batch), decoded.rejections) == (0, {})


def test_flattened_rows_teach_once_if_they_have_their_operation():
    row = ROW | {"label": "a", "__deleted": "false"}
    decoded = decode([row | {"__op": "c"}, row | {"__op": "u"}], "connect")
    assert (decoded.positions.tolist(), decoded.late.positions.tolist()) == ([0], [1])
    assert "add.fields=op" in decode([row], "connect").warnings[0]


def test_a_changed_primary_key_does_not_teach_again():
    messages = as_messages([change("c", ROW | {"label": "a"}), change("c", ROW)])
    messages = replace(messages, headers=[[("__debezium.oldkey", b'{"id":0}')]] * 2)
    decoded = Decoder(SCHEMA, RecordFields(envelope="debezium"), {}).decode(messages)
    assert (decoded.positions.tolist(), decoded.late.positions.tolist()) == ([1], [0])


def test_a_key_serves_as_the_id():
    keys = [key(7), key(8, schema=False), '{"no": 9}', '"ten"', "{plain", '{"b": 1, "a": 2}', None]
    messages = [change("c", {"amount": 1})] * len(keys)
    assert decode(messages, keys=keys).ids == [7, 8, 9, "ten", "{plain", '{"a":2,"b":1}', None]
    assert decode([{"amount": 1}], None, ['{"id": 8}']).ids == ['{"id": 8}']


@pytest.mark.parametrize(
    ("message", "configured", "needed"),
    [
        (change("c", ROW), None, "debezium"),
        (change("d", before=ROW, columns=[column("id", "int32")]), None, "debezium"),
        (with_schema(ROW, [column("id", "int32")]), None, "connect"),
        (change("c", ROW), "connect", "debezium"),
    ],
)
def test_a_dead_letter_names_the_envelope_to_set(message, configured, needed):
    (why,) = decode([message], configured).rejections.values()
    assert why.reason == "no_envelope"
    assert f'envelope = "{needed}"' in why.error


def test_without_the_setting_dotted_names_still_reach_into_an_envelope():
    decoder = Decoder(Schema.parse({"after.amount": "gaussian"}), RecordFields())
    assert decoder.decode(as_messages([change("u", ROW)])).batch.numbers.tolist() == [[2.5]]


def test_a_bad_change_event_is_one_dead_letter():
    decoded = decode([change("x", ROW), change("c", "{}"), change("c"), b"{", change("c", ROW)])
    reasons = [why.reason for why in decoded.rejections.values()]
    assert (reasons, decoded.ids) == (["bad_envelope"] * 3 + ["invalid_json"], [1])


NAMES = ["schema", "payload", "op", "before", "after", "source", "type", "fields", "field", "name"]
NAMES += ["parameters", "scale", "value", "id", "amount", "label", "__op", "__deleted"]
LEAVES = st.sampled_from([*"cudr", "struct", "+y4=", "é", "", 10**30, -(10**9), 1.5, True, None])
ANY = st.recursive(LEAVES, lambda x: st.lists(x) | st.dictionaries(st.sampled_from(NAMES), x))
ROWS = st.fixed_dictionaries(dict.fromkeys(["id", "amount", "label"], ANY))
TYPED = st.sampled_from(
    [
        None,
        [decimal_column("amount", 10**9), decimal_column("id", 0)],
        [column("amount", "int64", "io.debezium.time.Date")],
    ]
)
MESSAGES = (
    ANY
    | st.builds(change, LEAVES, ROWS | ANY, ROWS | ANY, TYPED)
    | st.builds(with_schema, ROWS, st.lists(ANY, max_size=2))
)


@given(st.lists(MESSAGES, max_size=4), st.booleans())
def test_every_message_has_one_outcome(messages, joining):
    fields = RecordFields(envelope="debezium")
    decoder = Decoder(SCHEMA, fields, {} if joining else None, retracting=True)
    plain = as_messages(messages)
    got = decoder.decode(replace(plain, keys=plain.values[::-1]))
    outcomes = len(got.batch), len(got.late.ids), len(got.rejections), got.skipped.total()
    assert sum(outcomes) == len(messages)
