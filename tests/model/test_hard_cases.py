"""Inputs on which Naive Bayes implementations commonly break."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from model.streams import BASE, XZ, X, adaptive, batch_of, classic, taught, two_classes

from stream_nb.errors import InputError
from stream_nb.model.file import dump_model, load_model


def test_a_class_without_variance():
    model = taught(X, [({"x": x}, y) for x, y in [(1, "a"), (1, "a"), (8, "b"), (9, "b")]])
    assert model.predict_proba_one({"x": 1}) == pytest.approx({"a": 1, "b": 0})


def test_a_far_value_goes_to_the_nearer_class():
    assert two_classes().predict_proba_one({"x": 100}) == {"a": 0, "b": 1}


def test_a_noisy_feature_does_not_raise_another_features_floor():
    model = two_classes(XZ, lambda x, y: {"x": x, "z": 1e9 * (-1) ** x})
    assert model.predict_proba_one({"x": 8.5, "z": 0})["b"] > 0.999


@pytest.mark.parametrize(("scale", "shift"), [(1e12, 0), (1e-12, 0), (1, 1e9), (1e99, 0)])
@pytest.mark.parametrize("mode", ["classic", "adaptive"])
def test_scale_and_shift_make_no_difference(scale, shift, mode):
    model = two_classes(row=lambda x, y: {"x": x * scale + shift}, mode=mode)
    expected = two_classes(mode=mode).predict_proba_one({"x": 5.0625})
    assert 0.1 < expected["a"] < 0.5
    assert model.predict_proba_one({"x": 5.0625 * scale + shift}) == pytest.approx(
        expected, abs=1e-6 if mode == "adaptive" else None
    )


@pytest.mark.parametrize("weight", [5e-324, 1e-200, 1e12])
def test_the_scale_of_weights_makes_no_difference(weight):
    model = taught(X, [({"x": x}, y, weight) for x, y in BASE])
    assert model.predict_proba_one({"x": 5.1}) == pytest.approx(
        two_classes().predict_proba_one({"x": 5.1})
    )


def test_two_thousand_features():
    names = [f"x{i}" for i in range(2000)]
    model = two_classes(dict.fromkeys(names, "gaussian"), lambda x, y: dict.fromkeys(names, x))
    assert model.predict_proba_one(dict.fromkeys(names, 4)) == {"a": 1, "b": 0}
    assert model.predict_proba_one(dict.fromkeys(names, 5)) == {"a": 0.5, "b": 0.5}


@pytest.mark.parametrize("asked", [0.1, 3, 1e100])
@pytest.mark.parametrize(
    "z", [lambda x, y: 0.1, lambda x, y: x if y == "a" else None, lambda x, y: None]
)
def test_a_feature_that_is_constant_or_unseen_by_a_class_decides_nothing(z, asked):
    model = two_classes(XZ, lambda x, y: {"x": x, "z": z(x, y)})
    expected = two_classes().predict_proba_one({"x": 5.1})
    assert model.predict_proba_one({"x": 5.1, "z": asked}) == pytest.approx(expected)


def test_a_class_that_never_saw_a_feature_keeps_its_prior():
    model = two_classes()
    model.learn_one({"x": 1.5}, "a")
    model.learn_one({}, "c", w=5)
    assert model.predict_proba_one({"x": 8.5}) == pytest.approx({"a": 0, "b": 0.5, "c": 0.5})


@pytest.mark.parametrize("mode", ["classic", "adaptive"])
def test_no_class_then_one_class_then_a_late_class(mode):
    model = taught(X, [], mode=mode)
    assert (model.predict_one({"x": 1}), model.predict_proba_one({"x": 1})) == (None, {})
    for x in range(500):
        model.learn_one({"x": x % 3}, "early")
    assert model.predict_proba_one({"x": 50}) == {"early": 1}
    for x in (49, 51):
        model.learn_one({"x": x}, "late")
    assert [model.predict_one({"x": x}) for x in (1, 50)] == ["early", "late"]


@pytest.mark.parametrize("alpha", [0, 1])
@pytest.mark.parametrize("make", [classic, adaptive])
def test_terms_never_learned_give_no_evidence_and_are_not_remembered(make, alpha):
    rows = [{"shop": "s", "note": "x y z", "label": "a"}, {"shop": "t", "note": "x", "label": "b"}]
    model = make([*rows, rows[0]], alpha=alpha)
    before = dump_model(model)
    unknown = batch_of([{"shop": "new", "note": "new words", "label": "new"}])
    blank = model.predict(batch_of([{}])).probabilities
    assert model.predict(unknown).probabilities.tolist() == blank.tolist()
    assert model.mode == "adaptive" or blank[0] == pytest.approx([2 / 3, 1 / 3])
    assert not model.predict(unknown, explain=True).contributions[0, 1:].any()
    model.run(batch_of([{"shop": "unlabelled", "note": "unlabelled"}]))
    assert dump_model(model) == before


def test_without_smoothing_all_classes_impossible_gives_the_priors():
    examples = [({"t": "x"}, "a", 3), ({"t": "y"}, "b")]
    model = taught({"t": "multinomial"}, examples, alpha=0)
    assert model.predict_proba_one({"t": "x y"}) == pytest.approx({"a": 0.75, "b": 0.25})


def test_without_smoothing_a_flag_never_seen_gives_no_evidence():
    model = two_classes(
        {"x": "gaussian", "f": "bernoulli"}, lambda x, y: {"x": x, "f": False}, alpha=0
    )
    assert model.predict_proba_one({"x": 8.5, "f": True})["b"] > 0.999


@pytest.mark.parametrize(
    ("x", "w", "field"),
    [
        ({"x": 1e200}, 1, "x"),
        ({"x": math.inf}, 1, "x"),
        ({"x": 1, "t": {"word": -1}}, 1, "t"),
        ({"x": 1}, -1, "weight"),
    ],
)
def test_an_absurd_row_is_rejected_whole(x, w, field, tmp_path):
    model = two_classes({"x": "gaussian", "t": "multinomial"})
    model.save(tmp_path / "before")
    with pytest.raises(InputError, match=f"field '{field}'"):
        model.learn_one(x, "new", w)
    model.save(tmp_path / "after")
    assert (tmp_path / "after").read_bytes() == (tmp_path / "before").read_bytes()


@pytest.mark.parametrize("make", [classic, adaptive])
def test_new_names_on_every_row_stop_at_the_caps(make):
    def rows(start):
        return [
            {"shop": f"s{i}", "note": f"w{i}", "label": f"c{i}" if i % 2 else "common"}
            for i in range(start, start + 1000)
        ]

    model = make(rows(0), max_classes=3, max_categories=10, max_tokens=20)
    assert model.classes == ["common", "c1", "c3"]
    assert model.version == 502
    assert model.capped == {"classes": 498, "categories": 492, "tokens": 482}
    slots = len(model.tables.state.terms.blocks)
    assert len(model.run(batch_of(rows(1000))).predicted) == 1000
    # Adaptive mode has swapped names meanwhile, and may hold room for all that the caps allow.
    assert len(model.tables.state.terms.blocks) == (slots if make is classic else 2 + 10 + 2 * 20)
    assert model.tables.class_room == 3
    features = model.describe()["features"]
    assert (features["shop"]["vocabulary_size"], features["note"]["vocabulary_size"]) == (10, 20)


def test_a_row_of_no_weight_is_predicted_and_not_learned():
    model = classic([{"label": "a"}])
    before = dump_model(model)
    scores = model.run(batch_of([{"shop": "s", "amount": 1, "label": "b", "weight": 0}]))
    assert scores.probabilities.tolist() == [[1]]
    assert dump_model(model) == before


NUMBER = st.none() | st.sampled_from([0, 1, 1e100, -1e100, 1e-160]) | st.floats(-1e100, 1e100)
COUNT = st.sampled_from([0, 5e-324, 1e-300, 1, 1e12]) | st.floats(0, 1e12)
ROW = st.fixed_dictionaries(
    {
        "amount": NUMBER,
        "age": NUMBER,
        "shop": st.sampled_from([None, "s", "t"]),
        "retries": st.sampled_from([None, 0, 2]),
        "note": st.dictionaries(st.sampled_from("xyz"), COUNT),
        "label": st.sampled_from([None, "a", "b", "c"]),
        "weight": COUNT,
    }
)


@pytest.mark.parametrize("make", [classic, adaptive])
@settings(max_examples=200)
@given(
    st.lists(ROW, min_size=3, max_size=12),
    st.sampled_from([0, 5e-324, 1, 1e308]),
    st.sampled_from(["empirical", "uniform", {"a": 0, "b": 1}, {"a": 5e-324, "c": 1}]),
)
def test_extremes_always_give_a_distribution_and_a_loadable_model(make, rows, alpha, priors):
    model, batch = make(alpha=alpha, priors=priors), batch_of(rows)
    scores = model.run(batch)
    assert (scores.probabilities >= 0).all()
    np.testing.assert_allclose(scores.probabilities.sum(axis=1), scores.informed)
    assert not np.isnan(model.predict(batch, explain=True).contributions.sum(axis=1)).any()
    data = dump_model(model)
    assert dump_model(load_model(data)[0]) == data
