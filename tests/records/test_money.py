import csv
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.streams import as_messages

from stream_nb import NaiveBayes
from stream_nb.formats.decoder import Decoder, RecordFields
from stream_nb.offline.files.reader import open_records
from stream_nb.records.columns import build_batch
from stream_nb.records.numerals import read_amount
from stream_nb.records.schema import Schema
from stream_nb.records.values import BadValueError, as_number

AMOUNTS = {
    "$53.23": 53.23,
    "$84,835.00 ": 84835,
    "$1,234": 1234,
    "-$5": -5,
    "$-5": -5,
    "($1,200.50)": -1200.5,
    "$ -": 0,
    "£.99": 0.99,
    "1.234,50 €": 1234.5,
    "1 234,50\u00a0€": 1234.5,
    "€0,5": 0.5,
    "CHF 1'234.50": 1234.5,
    "₹12,34,567": 1234567,
    "12.5 USD": 12.5,
    "82.5%": 82.5,
    "31,2 %": 31.2,
    "00:00": 0,
    "6:17": 22_620,
    "66:05:01.5": 237_901.5,
}
NOT_AMOUNTS = [
    "$",
    "$5k",
    "$5-$10",
    "5$5",
    "$1,23",
    "$1e3",
    "($5",
    "--$5",
    "5%%",
    "$5%",
    "3:1",
    "1:60",
    "1,234 €",
]
SCHEMA = Schema.parse({"x": "gaussian", "text": "categorical"})


@pytest.mark.parametrize("text", NOT_AMOUNTS)
def test_other_text_is_no_number(text):
    cause = "decimals or for thousands" if text == "1,234 €" else ""
    with pytest.raises(BadValueError, match=f"is .*{cause}"):
        as_number(text)


@given(st.integers(-(10**12), 10**12), st.sampled_from(["${}", "{} €", "EUR {}"]), st.booleans())
def test_any_amount_with_cents_is_read(cents, layout, continental):
    text = f"{cents / 100:,.2f}"
    if continental and "$" not in layout:
        text = text.translate(str.maketrans(",.", ".,"))
    assert read_amount(layout.format(text)) == cents / 100


def from_json(texts, tmp_path, layout="%s", **spelling):
    rows = (json.dumps({"x": text, "text": text}, **spelling)[1:-1] for text in texts)
    messages = [f"{{{layout % row}}}".encode() for row in rows]
    return Decoder(SCHEMA, RecordFields()).decode(as_messages(messages)).batch


def from_csv(texts, tmp_path):
    with (tmp_path / "in.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("x", "text"), *zip(texts, texts, strict=True)])
    with open_records(tmp_path / "in.csv") as file:
        (chunk,) = file.chunks
    batch, faults = build_batch(SCHEMA, len(texts), chunk.columns)
    return batch.take(np.setdiff1d(np.arange(len(texts)), list(faults)))


PATHS = {
    "escaped JSON": from_json,
    "raw JSON": lambda *given: from_json(*given, ensure_ascii=False),
    # A repeated key makes the compiled reader hand the message over.
    "doubtful JSON": lambda *given: from_json(*given, '"x": 0, %s'),
    "CSV": from_csv,
}


@pytest.mark.parametrize("path", PATHS)
def test_a_gaussian_feature_reads_the_number_and_a_categorical_one_the_text(path, tmp_path):
    batch = PATHS[path]([*NOT_AMOUNTS, *AMOUNTS], tmp_path)
    assert batch.numbers[:, 0].tolist() == list(AMOUNTS.values())
    assert [batch.terms[0][code] for code in batch.categories[:, 0]] == [*map(str.strip, AMOUNTS)]


def test_the_python_model_reads_amounts_too():
    written, plain = NaiveBayes({"x": "gaussian"}), NaiveBayes({"x": "gaussian"})
    for text, number in AMOUNTS.items():
        written.learn_one({"x": text}, number > 50)
        plain.learn_one({"x": number}, number > 50)
    assert written.predict_proba_one({"x": "$60"}) == plain.predict_proba_one({"x": 60})
