"""Pairs of features, bins that follow the classes, and the calibration curve."""

from itertools import islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from model.streams import MIXED, adaptive, mixed_rows
from numba import njit
from river import datasets
from river.datasets import synth
from sklearn.metrics import average_precision_score

from stream_nb import NaiveBayes
from stream_nb.model.adaptive.calibration import calibration
from stream_nb.model.adaptive.state import KNOTS
from stream_nb.model.classifier import DecidingModel
from stream_nb.model.file import dump_model, load_model
from stream_nb.model.model import Model
from stream_nb.model.saved_evidence import converted_levels
from stream_nb.model.settings import ModelSettings
from stream_nb.model.terms import term_names
from stream_nb.offline.backtest.label_delay import LabelDelay
from stream_nb.records.columns import build_batch
from stream_nb.records.schema import Schema


def numbers(table, labels):
    columns = {f"x{index:02}": column for index, column in enumerate(np.asarray(table).T)}
    return build_batch(
        Schema.parse(dict.fromkeys(columns, "gaussian")), len(labels), columns, labels
    )[0]


def from_river(pairs):
    rows, labels = zip(*pairs, strict=True)
    return numbers([list(row.values()) for row in rows], labels)


def judged(batch, delay=0, model=None):
    """The scores, and whether each was right."""
    model = model or Model(batch.schema, ModelSettings())
    scores = LabelDelay(DecidingModel(model), delay).start(batch)()
    said = np.array([*scores.classes, None])[scores.predicted]
    return scores, said == np.array(batch.classes)[batch.labels]


def xor(rows, features, a, b, seed=0):
    table = np.random.default_rng(seed).random((rows, features))
    return numbers(table, (table[:, a] > 0.5) ^ (table[:, b] > 0.5))


def strongest_term(model, batch):
    scores = model.predict(batch.take(np.arange(50)), explain=True)
    strongest = np.ptp(scores.contributions, axis=2).sum(axis=0).argmax()
    return term_names(model.schema, scores.terms)[0][strongest]


def test_bananas():
    assert judged(from_river(datasets.Bananas()))[1].mean() >= 0.86


@pytest.mark.parametrize("delay", [0, 500])
@pytest.mark.parametrize("pair", [(3, 4), (7, 33)])
def test_one_pair_is_found_among_noise_and_named(pair, delay):
    batch = xor(15_000, 52, *pair)
    model = Model(batch.schema, ModelSettings())
    assert judged(batch, delay, model)[1][-3000:].mean() > 0.95
    assert strongest_term(model, batch) == "x{:02} & x{:02}".format(*pair)


def test_pairs_that_stop_helping_give_up_their_places():
    model = Model(xor(1, 12, 0, 1).schema, ModelSettings())
    pairs = [(a, b) for a in range(12) for b in range(a) if (a + b) % 2][:30]
    assert len(pairs) > model.terms - 14  # more than there are places
    for seed, pair in enumerate(pairs):
        assert judged(xor(4000, 12, *pair, seed), model=model)[1][-500:].mean() > 0.9


def test_categories_pair_and_a_missing_value_says_nothing():
    model, rng = (
        NaiveBayes({"a": "categorical", "b": "bernoulli", "calibration": "gaussian"}),
        np.random.default_rng(0),
    )
    for a, b in rng.integers(2, size=(600, 2)).tolist():
        model.learn_one({"a": f"v{a}", "b": bool(b)}, a ^ b)
    assert model.predict_proba_one({"a": "v1", "b": False})[1] > 0.9
    terms = model.explain_one({"a": "v1", "b": False})[1]
    assert terms.keys() == {"prior", "a", "b", "a & b", "calibration", "calibration (curve)"}
    assert "a & b" not in model.explain_one({"a": "v1"})[1]


def test_pairs_and_their_search_outlast_a_reload_and_a_change_of_features():
    batch = xor(6000, 12, 2, 9)
    model = Model(batch.schema, ModelSettings())
    model.learn(batch.take(np.arange(5000)))
    rest, reloaded = batch.take(np.arange(5000, 6000)), load_model(dump_model(model))[0]
    fewer = Schema.parse(dict.fromkeys(["a", "x02", "x09"], "gaussian"))
    assert (
        judged(rest.with_schema(fewer), model=model.reconfigured(fewer, model.settings))[1].mean()
        > 0.95
    )
    assert model.run(rest).probabilities.tobytes() == reloaded.run(rest).probabilities.tobytes()
    assert dump_model(model) == dump_model(reloaded)


@pytest.mark.parametrize("side", [1, -1])
def test_bins_find_a_rare_class_in_a_tail(side):
    rng = np.random.default_rng(0)
    amounts = rng.lognormal(size=40_000)
    # Half of the class is anywhere, which misleads a bell curve.
    in_tail = amounts > np.quantile(amounts, 0.996)
    batch = numbers(side * amounts[:, None], in_tail | (rng.random(len(amounts)) < 0.004))
    scores, _ = judged(batch)
    chances = scores.probabilities[20_000:, scores.classes.index("true")]
    assert average_precision_score(in_tail[20_000:], chances) > 0.9
    assert np.median(chances[in_tail[20_000:]]) > 0.5


@pytest.mark.parametrize(
    "make", [lambda: synth.SEA(noise=0.1, seed=7), lambda: synth.Hyperplane(seed=7)]
)
def test_noisy_labels_are_calibrated(make):
    scores, right = judged(from_river(islice(make(), 10_000)))
    confidence = scores.probabilities.max(axis=1)
    tenths = np.minimum(confidence * 10, 9).astype(int)
    assert np.abs(np.bincount(tenths, confidence - right)).sum() / len(right) <= 0.02


calibrated = njit(lambda curve, scores: calibration(curve, scores, len(scores)))


@given(
    st.lists(st.floats(-50, 50), min_size=KNOTS, max_size=KNOTS),
    st.lists(st.integers(-4000, 4000), min_size=2, max_size=5, unique=True),
)
def test_no_curve_changes_the_winner(shifts, hundredths):
    scores = np.array(hundredths) / 100
    winner, (top, shift) = scores.argmax(), calibrated(np.array([shifts, [100.0] * KNOTS]), scores)
    scores[top] += shift
    assert scores.argmax() == winner == top


def test_saved_evidence_follows_its_features_into_another_config():
    model, other = adaptive(mixed_rows(50)), Schema.parse({"a": "gaussian"} | MIXED)
    levels = np.arange(1, model.evidence_bytes + 1, dtype=np.uint8).reshape(1, 1, -1)
    wider = converted_levels(levels, model.schema, other)
    assert (wider[0, 0, :4].tolist(), wider[0, 0, 4:8].tolist()) == ([0] * 4, [1, 2, 3, 4])
    assert converted_levels(wider, other, model.schema).tolist() == levels.tolist()
    with pytest.raises(ValueError, match="does not fit"):
        converted_levels(levels[..., :-3], model.schema, model.schema)
