"""One row at a time gives the bits that a batch gives."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from model.streams import MIXED, batch_of, mixed_rows, taught

from stream_nb import NaiveBayes
from stream_nb.errors import InputError
from stream_nb.model.adaptive.kernel import walk as walk_adaptive
from stream_nb.model.file import dump_model
from stream_nb.model.inputs import row_batch
from stream_nb.model.kernel import walk
from stream_nb.records.batch import concatenate
from stream_nb.records.times import TimeReaders

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

FEATURES = MIXED | {"card.limit": "gaussian"}
ODD = st.sampled_from(
    [None, pd.NA, "", " 2 ", "yes", True, np.float32(0.1), np.int8(3), 10**30, 10**400, "\ud800"]
)
NUMBERS = st.floats(-9, 9) | st.integers(-3, 3)
WORDS = st.sampled_from("abcdefg")
BAGS = st.lists(WORDS).map(" ".join) | st.lists(WORDS) | st.dictionaries(WORDS, st.floats(0, 3))
ANYTHING = ODD | st.floats() | BAGS
GOOD = {
    "amount": NUMBERS,
    "age": NUMBERS,
    "shop": WORDS | NUMBERS,
    "retries": NUMBERS | st.booleans(),
    "note": BAGS,
    "tags": BAGS,
    "card": st.fixed_dictionaries({"limit": NUMBERS}),
    "label": st.sampled_from(["a", "b", "c", 1, 1.0, True]),
    "weight": st.sampled_from([0, 0.25, 1.0, 1, 1e9]),
}
ROWS = st.builds(
    lambda row, dropped, spoiled: {k: v for k, v in row.items() if k not in dropped} | spoiled,
    st.fixed_dictionaries(GOOD),
    st.sets(st.sampled_from(list(GOOD)), max_size=3),
    st.dictionaries(st.sampled_from(list(GOOD)), ANYTHING, max_size=2),
)
SETTINGS = st.fixed_dictionaries(
    {
        "mode": st.sampled_from(["classic", "adaptive"]),
        "alpha": st.sampled_from([0, 1.0]),
        "priors": st.sampled_from(["empirical", "uniform", {"a": 0.9, "b": 0.1}]),
        "max_classes": st.sampled_from([2, 256]),
        "max_categories": st.sampled_from([2, 100]),
        "max_tokens": st.sampled_from([3, 100]),
    }
)


def predict_and_learn(model, row):
    probabilities = list(model.predict_proba_one(row).values())
    model.learn_one(row, row.get("label"), row.get("weight", 1.0))
    return probabilities


def assert_same_as_batch(model, answers, batch):
    whole = model.clone()._model
    scores = whole.run(batch)
    known, probabilities = scores.known[:, scores.by_name], scores.probabilities[:, scores.by_name]
    assert answers == [row[has].tolist() for row, has in zip(probabilities, known, strict=True)]
    assert dump_model(model._model) == dump_model(whole)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.sets(st.sampled_from(list(FEATURES)), max_size=5), SETTINGS, st.lists(ROWS, min_size=12))
def test_any_rows_give_a_batchs_answers_state_and_errors(left_out, options, rows):
    model = NaiveBayes({n: kind for n, kind in FEATURES.items() if n not in left_out}, **options)
    answers, batches = [], []
    for row in [*rows, {}]:
        label, weight, error = row.get("label"), row.get("weight"), None
        try:
            batches.append(row_batch(model._model.schema, row, None, TimeReaders(), label, weight))
        except InputError as refusal:
            error = str(refusal)
        if error:
            with pytest.raises(InputError) as raised:
                model.learn_one(row, label, weight)
            assert str(raised.value) == error
        else:
            answers.append(predict_and_learn(model, row))
    assert_same_as_batch(model, answers, concatenate(batches))


def test_a_long_stream_is_pruned_as_in_a_batch():
    rng, rows = np.random.default_rng(0), []
    for index, row in enumerate(mixed_rows(60) * 100):
        junk = {"label": f"junk{index}"} if 100 <= index < 130 else {}
        paired = {"age": rng.normal(), "shop": f"s{index // 50}", "tags": [f"t{index // 20}"]}
        rows.append(row | paired | junk | {"weight": rng.choice([0.5, 1.0, 2.0])})
    model = NaiveBayes(MIXED, max_classes=20, max_categories=16, max_tokens=32)
    answers = [predict_and_learn(model, row) for row in rows]
    assert max(map(len, answers)) == 20 > len(answers[-1])
    assert "s0" not in model._model.statistics().counted["shop"].terms
    assert_same_as_batch(model, answers, batch_of(rows))


@pytest.mark.parametrize(("mode", "kernel"), [("classic", walk), ("adaptive", walk_adaptive)])
def test_rows_and_frames_take_turns_on_one_compiled_kernel(mode, kernel):
    rows, model = mixed_rows(120), NaiveBayes(MIXED, mode=mode)
    for start in range(0, 120, 20):
        frame = pd.DataFrame(rows[start : start + 10])
        model.learn_many(frame, frame["label"], frame["weight"])
        for row in rows[start + 10 : start + 20]:
            predict_and_learn(model, row)
    whole = model.clone()._model
    whole.learn(batch_of(rows))
    assert dump_model(model._model) == dump_model(whole)
    assert len(kernel.signatures) == 1


def test_threads_predict_at_the_same_time():
    rows = mixed_rows(200)
    model = taught(MIXED, [(row, row.get("label")) for row in rows], mode="adaptive")
    expected = list(map(model.predict_proba_one, rows))
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(model.predict_proba_one, rows * 5)) == expected * 5


@pytest.mark.parametrize("mode", ["classic", "adaptive"])
def test_river_measures_the_models_memory_and_not_the_compilers(mode):
    model = NaiveBayes({"size": "gaussian"}, mode=mode)
    model.learn_one({"size": 1.0}, "a")
    assert model._raw_memory_usage < 100_000
