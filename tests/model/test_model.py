"""Batches, merging and reconfiguring."""

import dataclasses
import json
import subprocess
import sys
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from model.streams import MIXED, adaptive, batch_of, classic, mixed_rows
from numba.core import caching

from stream_nb.errors import InputError
from stream_nb.kernels.jit import entry_point
from stream_nb.model.file import dump_model
from stream_nb.model.kernel import walk
from stream_nb.model.settings import ModelSettings
from stream_nb.records.schema import Schema

ROWS = mixed_rows(150)
TIGHT = {"max_classes": 4, "max_categories": 6, "max_tokens": 30}


def per_row(scores):
    columns = scores.known.sum(axis=1), scores.probabilities, scores.predicted, scores.versions
    return [
        (scores.classes[:known], probabilities[:known].tobytes(), predicted, version)
        for known, probabilities, predicted, version in zip(*columns, strict=True)
    ]


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.lists(st.integers(0, len(ROWS)), max_size=12), st.sampled_from([{}, TIGHT]))
def test_any_split_gives_the_same_bits(cuts, caps):
    whole, split = classic(**caps), classic(**caps)
    expected = per_row(whole.run(batch_of(ROWS)))
    parts = [ROWS[start:end] for start, end in pairwise([0, *sorted(cuts), len(ROWS)])]
    assert [row for part in parts for row in per_row(split.run(batch_of(part)))] == expected
    assert dump_model(split) == dump_model(whole)
    assert all(whole.capped.values()) == bool(caps)


@pytest.mark.parametrize("caps", [{}, TIGHT])
def test_run_is_predict_then_learn(caps):
    whole, stepped, steps = classic(**caps), classic(**caps), []
    for row in ROWS:
        steps += per_row(stepped.predict(batch_of([row])))
        stepped.learn(batch_of([row]))
    assert per_row(whole.run(batch_of(ROWS))) == steps
    assert dump_model(whole) == dump_model(stepped)


def test_scores_say_what_was_known_at_each_row():
    scores = classic().run(batch_of([{"label": "b"}, {}, {"label": "a"}, {}]))
    assert scores.classes == ["b", "a"]
    assert scores.known.sum(axis=1).tolist() == scores.versions.tolist() == [0, 1, 1, 2]
    assert scores.probabilities.tolist() == [[0, 0], [1, 0], [1, 0], [0.5, 0.5]]
    assert scores.predicted.tolist() == [-1, 0, 0, 1]


@pytest.mark.parametrize("priors", ["empirical", "uniform"])
@pytest.mark.parametrize("make", [classic, adaptive])
def test_explanations_add_up_to_the_probabilities(make, priors):
    model, batch = make(ROWS, priors=priors), batch_of(mixed_rows(20, seed=1))
    contributions = model.predict(batch, explain=True).contributions
    joint = np.exp(contributions.sum(axis=1))
    assert contributions.shape[1] == 1 + len(MIXED) + (
        0 if make is classic else 1 + 6
    )  # curve, pairs
    np.testing.assert_allclose(
        joint / joint.sum(axis=1, keepdims=True), model.predict(batch).probabilities, atol=1e-12
    )


def by_name(model):
    scores = model.predict(batch_of(mixed_rows(40, seed=2)))
    return scores.probabilities[:, np.argsort(scores.classes)]


@pytest.mark.parametrize("cut", [0, 1, 70, 150])
def test_merging_equals_learning_everything(cut):
    merged, other, whole = classic(ROWS[cut:]), classic(ROWS[:cut]), classic(ROWS)
    merged.merge(other)
    assert merged.version == whole.version
    assert dump_model(other) == dump_model(classic(ROWS[:cut]))
    for model in (merged, whole):
        model.learn(batch_of(mixed_rows(200, seed=3)))
    np.testing.assert_allclose(by_name(merged), by_name(whole), atol=1e-11)


def test_merging_with_itself_doubles_everything():
    model = classic(ROWS)
    model.merge(model)
    np.testing.assert_allclose(by_name(model), by_name(classic(ROWS * 2)), atol=1e-11)


@pytest.mark.parametrize("cap", TIGHT)
def test_a_merge_past_a_cap_is_refused(cap):
    model = classic(ROWS[:5], **{cap: TIGHT[cap]})
    before = dump_model(model)
    with pytest.raises(InputError, match=cap):
        model.merge(classic(ROWS))
    assert dump_model(model) == before


def test_a_merge_of_other_features_is_refused():
    with pytest.raises(InputError, match="'age'"):
        classic().merge(classic(features=MIXED | {"age": "categorical"}))


def test_reconfiguring_keeps_drops_and_adds_features():
    kept = {name: MIXED[name] for name in ("amount", "shop", "tags")}
    features = kept | {"a_flag": "bernoulli", "a_number": "gaussian", "a_text": "multinomial"}
    original, options = classic(ROWS), {"alpha": 0.5, "priors": "uniform"}
    changed = original.reconfigured(Schema.parse(features), ModelSettings(**options))
    assert changed.mode == "classic"
    assert changed.describe() == classic(ROWS, features).describe()
    np.testing.assert_array_equal(by_name(changed), by_name(classic(ROWS, features, **options)))
    changed.learn(batch_of(ROWS))
    assert dump_model(original) == dump_model(classic(ROWS))


def test_lowering_caps_forgets_nothing_and_admits_nothing():
    original = classic(ROWS)
    model = original.reconfigured(original.schema, ModelSettings(**TIGHT))
    assert model.describe() == original.describe()
    model.learn(batch_of([{"label": "new"}, {"label": "c0", "shop": "new", "note": "new"}]))
    assert model.capped == {"classes": 1, "categories": 1, "tokens": 1}


def test_reconfiguring_refuses_another_kind_or_mode():
    model = classic(ROWS)
    with pytest.raises(InputError, match="'age' was learned as gaussian"):
        model.reconfigured(Schema.parse({"age": "categorical"}), model.settings)
    with pytest.raises(InputError, match=r"learned in classic mode.*leave it unset"):
        model.reconfigured(model.schema, ModelSettings.model_construct(mode="other"))


def test_describe():
    features = {"n": "gaussian", "c": "categorical", "f": "bernoulli", "t": "multinomial"}
    rows = [
        {"n": 1, "c": "x", "f": True, "t": "no yes yes", "label": "a"},
        {"n": 3, "c": "x", "label": "a"},
        {"c": "y", "label": "b", "weight": 0.5},
    ]
    described = json.loads(json.dumps(classic(rows, features).describe(), allow_nan=False))
    assert (described["model_version"], described["mode"]) == (3, "classic")
    assert described["class_counts"] == {"a": 2, "b": 0.5}
    n, c, f, t = (described["features"][name] for name in features)
    assert n["classes"] == {
        "a": {"weight": 2, "mean": 2, "variance": 1},
        "b": {"weight": 0, "mean": None, "variance": None},
    }
    assert c["classes"]["b"] == {"total": 0.5, "counts": {"y": 0.5}}
    assert f["classes"]["a"] == {"total": 1, "counts": {"true": 1}}
    assert (t["kind"], t["vocabulary_size"]) == ("multinomial", 2)
    assert list(t["classes"]["a"]["top_tokens"].items()) == [("yes", 2), ("no", 1)]


def test_one_kernel_serves_every_shape_of_batch():
    batch = batch_of(ROWS)
    awkward = dataclasses.replace(
        batch,
        numbers=np.asfortranarray(batch.numbers),
        labels=np.repeat(batch.labels, 2)[::2],
        weights=np.frombuffer(batch.weights.tobytes()),
    )
    assert per_row(classic().run(awkward)) == per_row(classic().run(batch))
    for name, kind in MIXED.items():
        for count in (0, 1, 5):
            classic(ROWS[:count], {name: kind}).predict(batch_of(ROWS[:count]), explain=True)
    assert len(walk.signatures) == 1


def test_kernels_compile_where_no_cache_can_be_written(monkeypatch):
    def refuse(locator):
        raise PermissionError

    monkeypatch.setattr(caching._CacheLocator, "ensure_cache_path", refuse)
    double = entry_point(lambda x: 2 * x)
    assert double(4) == 8
    assert double.stats.cache_path is None


@pytest.mark.parametrize(
    ("module", "unwanted"), [("settings", "numba river"), ("file", "river pandas kafka")]
)
def test_imports_stay_light(module, unwanted):
    code = f"import sys, stream_nb.model.{module}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not set(loaded) & set(unwanted.split())
