"""The compiled JSON reader, held against the careful one."""

import json
import random
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.checked import interpret

from stream_nb.formats import json_kernel, json_tokens
from stream_nb.formats.json_columns import JsonColumns
from stream_nb.formats.json_values import parse_all
from stream_nb.formats.parsed import Wanted
from stream_nb.records.blobs import Blobs
from stream_nb.records.columns import Field
from stream_nb.records.fields import field_values

NUMERIC = ("n", "a.n", "é")
WANTED = Wanted((*NUMERIC, "t", "a", "a.b.t", 'q"'), frozenset(NUMERIC))
COLUMNS = JsonColumns(WANTED)
GOOD = (
    '{"n": -12.5e-1, "t": "x\\u00e9\\n€😀", "a": {"n": 0.30000000000000004, "b": {"t": [1, {}]}},'
    ' "other": [true, false, null, NaN, {"n": []}], "\\u00e9": 7}'
).encode()


def assert_read_alike(messages):
    """Returns how many the kernel judged."""
    parsed, (rows, rejections) = COLUMNS.read(messages), parse_all(messages)
    assert parsed.rejections == rejections
    for name in WANTED.names:
        fast, careful = (
            Field(name, c, {}) for c in (parsed.column(name), field_values(rows, name))
        )
        if name in NUMERIC:
            assert repr(fast.numbers().tolist()) == repr(careful.numbers().tolist())
        else:
            assert repr(list(fast.column)) == repr(careful.column)
            named = [
                [[*names, None][code] for code in codes]
                for codes, names in (fast.names(), careful.names())
            ]
            assert named[0] == named[1]
        assert fast.rejections == careful.rejections
    return COLUMNS._scan(Blobs.of(messages).spans).accepted.sum()


def damaged(count, seed):
    chance = random.Random(seed)
    pieces = [*(bytes([byte]) for byte in b'{}[]",:\\-+.eE0 \0\tu9\x80\xc0\xed\xa0\xf4\xff'), b""]
    pieces += [b'"n":1,', b'"a":{},', b'"a.n":2,', b"\\ud800", b"9" * 70, b"[" * 40, b"e999"]
    for _ in range(count):
        message = GOOD
        for _ in range(chance.choice([1, 1, 2])):
            at, cut = chance.randrange(len(message) + 1), chance.choice([0, 0, 0, 1, 1, 1, 5, 999])
            message = message[:at] + chance.choice(pieces) + message[at + cut :]
        yield message


KEYS = st.sampled_from(["n", "t", "a", "b", "a.n", "b.t", "a.b", "a.b.t", "é", 'q"', "", "z\n"])
SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4)
VALUES = st.recursive(
    SCALARS, lambda v: st.lists(v, max_size=2) | st.dictionaries(KEYS, v), max_leaves=6
)


@settings(max_examples=150)
@given(
    st.lists(st.dictionaries(KEYS, VALUES), max_size=4), st.booleans(), st.sampled_from([None, 1])
)
def test_any_objects_are_read_alike(rows, escaping, indent):
    messages = [json.dumps(row, ensure_ascii=escaping, indent=indent).encode() for row in rows]
    assert_read_alike([*messages, None, b"", GOOD])


def test_damaged_messages_are_read_alike():
    assert 1000 < assert_read_alike(list(damaged(20_000, seed=1))) < 15_000


def test_numbers_are_the_nearest_floats():
    chance = random.Random(2)
    texts = ["0", "-0", "-0.0", "0e0", "1e999", "5e-324", "9007199254740993", "1e22", "1e23"]
    for _ in range(20_000):
        digits = str(chance.randrange(10 ** chance.randrange(1, 25)))
        fraction = chance.choice(["", f".{chance.randrange(10 ** chance.randrange(1, 19)):04}"])
        exponent = chance.choice(
            ["", "", f"e{chance.randint(-40, 40)}", f"E+{chance.randrange(60)}"]
        )
        texts.append(chance.choice(["", "-"]) + digits + fraction + exponent)
    assert assert_read_alike([b'{"n":%b}' % text.encode() for text in texts]) == len(texts)


@pytest.mark.parametrize(
    "message",
    [
        b'{"n": 1, "n": 2}',
        b'{"a": {"n": 1}, "a": 5}',
        b'{"a.n": null, "a": {"n": 1}}',
        b'{"\\u006e": 1}',
        '{"é": {"n": 1}, "\\u00e9": 5}'.encode(),
        b'{"n": "1.5"}',
        b'{"n": true}',
        b'{"n": 1} {"n": 2}',
        b'\xef\xbb\xbf{"n": 1}',
        b'{"z": %b%b}' % (b"[" * 40, b"]" * 40),
    ],
)
def test_a_doubtful_message_goes_to_the_careful_parser_alone(message):
    assert assert_read_alike([GOOD, message, GOOD]) == 2


def test_no_bytes_make_it_reach_outside_its_arrays(monkeypatch):
    """Long numbers are left out: C reads those, from between two bytes that were checked."""
    messages = [m.replace(b"000000000000004", b"") for m in damaged(600, seed=3)]
    blobs = Blobs.of([m for m in messages if not re.search(rb"\d{15}|[eE][-+]?\d\d", m)])
    compiled = COLUMNS._scan(blobs.spans)
    interpret(monkeypatch, json_kernel)
    interpret(monkeypatch, json_tokens)
    np.testing.assert_equal(COLUMNS._scan(blobs.spans), compiled)
    assert 30 < compiled.accepted.sum() < len(blobs)
