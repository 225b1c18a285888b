"""Records as other programs write them: words for no value, dots in keys, and hidden fields."""

import json

import numpy as np
import pandas as pd
import pytest
from support.streams import as_messages

from stream_nb import NaiveBayes
from stream_nb.consumers.config.absent_fields import AbsentFields
from stream_nb.consumers.config.service import Config
from stream_nb.errors import InputError
from stream_nb.formats.decoder import Decoder, RecordFields
from stream_nb.offline.autoconfig.infer import infer
from stream_nb.offline.autoconfig.source_sample import SourceSample, infer_source
from stream_nb.records.schema import Schema

RECORD = {"size": 1.5, "label": "a"}
HIDDEN = [
    ({"Records": [RECORD]}, "'Records' is a list of objects"),
    ({"body": json.dumps(RECORD)}, "'body' is JSON inside a string"),
    ({"span": {"tags": [{"key": "size", "value": 1}]}}, "'span.tags' is a list of {key, value}"),
]


def decode(features, records):
    return Decoder(Schema.parse(features), RecordFields()).decode(as_messages(records))


@pytest.mark.parametrize("word", ["-", "NA", "null", "?", "\\N"])
def test_a_word_for_no_value_is_missing_except_among_names(word):
    features = {"size": "gaussian", "ok": "bernoulli", "via": "categorical"}
    batch = decode(features, [dict.fromkeys([*features, "label"], word)]).batch
    assert np.isnan(batch.numbers[0, 0])
    assert batch.categories.tolist() == [[-1, 0]]
    assert (list(batch.terms[1]), batch.classes) == ([word], [word])


def test_t_and_f_are_booleans_only_for_a_flag():
    records = [{"ok": letter, "sex": letter, "label": letter} for letter in "tf"]
    batch = decode({"ok": "bernoulli", "sex": "categorical"}, records).batch
    assert batch.categories[:, 0].tolist() == [1, 0]
    assert list(batch.terms[1]) == batch.classes == ["t", "f"]


def test_init_sees_through_such_spellings():
    rows = [
        {
            "ms": "-" if n % 3 else f"{n / 7:.3f}",
            "ok": "tf"[n % 5 > 1],
            "sex": "fm"[n % 7 > 2],
            "log.origin": {"file.name": "abc"[n % 11 % 3]},
            "label": "tf"[n % 2],
        }
        for n in range(300)
    ]
    assert infer(rows, "label").features == {
        "ms": "gaussian",
        "ok": "bernoulli",
        "sex": "categorical",
        "log.origin.file.name": "categorical",
    }


def test_any_dot_may_be_part_of_a_key():
    records = [
        {"a.b": {"c.d": 1}},
        {"a": {"b.c": {"d": 2}}},
        {"a": {"x": 0}, "a.b.c": {"d": 3}},
        {"a": {"b": {"x": 0}}, "a.b": {"c": {"d": 4}}},
    ]
    features = {"a.b.c.d": "gaussian"}
    assert decode(features, records).batch.numbers[:, 0].tolist() == [1, 2, 3, 4]
    model = NaiveBayes(features, mode="classic")
    model.learn_many(pd.DataFrame({"a.b": [{"c.d": n} for n in (1, 2, 8, 9)]}), "xxyy")
    assert model.predict_one({"a.b": {"c.d": 9}}) == "y"


@pytest.mark.parametrize(("record", "cause"), HIDDEN)
def test_hidden_fields_are_named_as_the_cause(record, cause):
    assert cause in decode({"size": "gaussian"}, [record]).rejections[0].error
    with pytest.raises(InputError, match=cause.partition(" is ")[2]):
        infer_source(SourceSample(rows=[record] * 9), None)
    rows = [record | {"x": n % 7 / 2, "label": n % 2} for n in range(50)]
    found, _ = infer_source(SourceSample(rows=rows), None)
    assert list(found.features) == ["x"]
    assert cause in str(found.notes)


def test_a_configured_field_within_a_string_is_warned_of_with_the_cause():
    decoder = AbsentFields(Config(name="m", features={"x": "gaussian", "body.size": "gaussian"}))
    decoder.decode(as_messages([{"x": 1, "body": json.dumps(RECORD)}]))
    assert "'body' is JSON inside a string" in decoder.take_warnings(ended=True)[0]


def test_a_record_that_was_encoded_twice_is_named_so():
    twice = json.dumps(json.dumps(RECORD)).encode()
    assert "JSON inside a string" in decode({"size": "gaussian"}, [twice]).rejections[0].error
