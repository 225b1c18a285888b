"""Word pairs and runs of letters."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from model.streams import batch_of, learned, taught

from stream_nb import NaiveBayes
from stream_nb.errors import InputError
from stream_nb.model.adaptive.state import MEMORIES, SUMS
from stream_nb.model.file import dump_model, load_model
from stream_nb.model.saved_evidence import converted_levels
from stream_nb.model.telling import telling_values
from stream_nb.model.word_pieces import MAX_PIECED_WORDS, letter_runs
from stream_nb.records.packing import pack_batch, unpack_batch
from stream_nb.records.schema import Schema
from stream_nb.records.tokens import tokenize
from stream_nb.sklearn import NaiveBayesClassifier

BOTH = {"kind": "multinomial", "word_pairs": True, "letters": 4}
FEATURES = {"note": BOTH, "shop": "categorical", "title": "multinomial"}
MODES = ["classic", "adaptive"]
WORDS = ["refund", "funds", "a", "card", "café", "declined", "$"]


def rows_of(count):
    rng = np.random.default_rng(0)
    rows = []
    for _ in range(count):
        words = rng.choice(WORDS, rng.integers(7)).tolist()
        label = min(words[:2], default="none")
        rows.append({"note": " ".join(words), "shop": label[0], "title": label[-1], "label": label})
    return rows


@pytest.mark.parametrize("mode", MODES)
def test_pieces_count_as_texts_of_their_own(mode):
    rows = rows_of(150)
    spelled_out = []
    for row in rows:
        words = tokenize(row["note"])
        pairs = list(map(" ".join, pairwise(words)))
        runs = [run.replace(" ", "_") for word in words for run in letter_runs(word, 4)]
        spelled_out.append(row | {"y": pairs, "z": runs})
    plain = FEATURES | dict.fromkeys(["note", "y", "z"], "multinomial")
    expected = learned(mode, features=plain).run(batch_of(spelled_out, plain))
    scores = learned(mode, features=FEATURES).run(batch_of(rows, FEATURES))
    np.testing.assert_array_equal(scores.probabilities, expected.probabilities)


@pytest.mark.parametrize("mode", MODES)
def test_batches_the_log_and_the_file_make_no_difference(mode):
    rows = rows_of(150)
    model = learned(mode, features=FEATURES)
    for start in range(0, len(rows), 30):
        model.learn(unpack_batch(pack_batch(batch_of(rows[start : start + 30], FEATURES))))
        model, _ = load_model(dump_model(model))
    assert dump_model(model) == dump_model(learned(mode, rows, FEATURES))
    assert model.schema.specs == FEATURES


@pytest.mark.parametrize("mode", MODES)
def test_explanations_name_words_and_add_up(mode):
    model = taught(FEATURES, [(row, row["label"]) for row in rows_of(100)], mode)
    row = {"note": "card refnud card declind card", "shop": "c", "title": "d"}
    terms = model.explain_one(row)
    scores = np.exp([sum(each.values()) for each in terms.values()])
    probabilities = model.predict_proba_one(row)
    assert scores / scores.sum() == pytest.approx([probabilities[label] for label in terms])
    for label, features in model.explain_values_one(row).items():
        assert terms[label].keys() - {"prior", "calibration"} == FEATURES.keys()
        assert list(features["note"]) == ["card", "refnud", "declind"]
        assert sum(features["note"].values()) == pytest.approx(terms[label]["note"], abs=1e-9)


def test_a_typo_is_understood_and_explained_by_its_own_word():
    examples = [({"note": "the refund"}, "money"), ({"note": "the parcel"}, "post")] * 20
    model = taught({"note": {"kind": "multinomial", "letters": 4}}, examples, "adaptive")
    assert model.predict_proba_one({"note": "the parcell"})["post"] > 0.9
    values = model.explain_values_one({"note": "the parcell"})
    leads = {
        word: term - values["money"]["note"][word] for word, term in values["post"]["note"].items()
    }
    assert leads["parcell"] > 5 * abs(leads["the"])


def test_word_order_tells_classes_apart_in_sklearn():
    frame = pd.DataFrame({"note": ["dog bites man", "man bites dog"] * 60})
    model = NaiveBayesClassifier(features={"note": {"kind": "multinomial", "word_pairs": True}})
    model.fit(frame, ["dull", "news"] * 60)
    assert model.predict(frame[:2]).tolist() == ["dull", "news"]


def test_only_the_first_words_of_a_long_text_make_pieces():
    text = " ".join(f"w{number}" for number in range(4 * MAX_PIECED_WORDS))
    features = {"note": BOTH | {"letters": 8}}
    counted = learned("classic", [{"note": text, "label": "a"}], features).statistics().counted
    assert {name: len(each.terms) for name, each in counted.items()} == {
        "note": 4 * MAX_PIECED_WORDS,
        "note (word pairs)": MAX_PIECED_WORDS - 1,
        "note (letters)": MAX_PIECED_WORDS,
    }


def test_telling_values_leave_out_runs_of_letters():
    rows = [{"note": f"my {word}", "label": word} for word in ["refund", "parcel"] * 30]
    telling = telling_values(learned("classic", rows, {"note": BOTH}).statistics())
    assert {each["value"] for each in telling["refund"]} == {"refund", "my refund"}


def test_waiting_evidence_keeps_its_pieces_when_a_feature_is_added():
    before = Schema.parse({"note": BOTH})
    after = Schema.parse({"a": "categorical", "note": BOTH})
    saved = list(range(1, 1 + 4 * MEMORIES + SUMS))
    levels = np.array([[saved]], np.uint8)
    assert converted_levels(levels, before, after).ravel().tolist() == [0] * MEMORIES + saved


@pytest.mark.parametrize("invisible", "\u00ad\u200b\u200c\u200d\u2060\ufeff\u200e")
def test_invisible_characters_do_not_split_a_word(invisible):
    assert tokenize(f"Re{invisible}fund {invisible} cafe{invisible}\u0301") == ["refund", "café"]


@pytest.mark.parametrize(
    ("features", "message"),
    [
        ({"a": BOTH | {"letters": True}}, "from 2 to 8"),
        ({"a": BOTH | {"letters": 99}}, "from 2 to 8"),
        ({"a": BOTH | {"word_pairs": 2}}, "true or false"),
        ({"a": BOTH | {"kind": "categorical"}}, "takes no option"),
        ({"a": BOTH, "a (letters)": "gaussian"}, "rename that feature"),
    ],
)
def test_wrong_options_are_refused(features, message):
    with pytest.raises(InputError, match=message):
        NaiveBayes(features)
