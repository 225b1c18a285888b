import json
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from model.streams import (
    BASE,
    MIXED,
    XZ,
    X,
    adaptive,
    batch_of,
    classic,
    mixed_rows,
    taught,
    two_classes,
)
from river import datasets
from sklearn.metrics import average_precision_score, roc_auc_score
from support.hard_streams import HARD_STREAMS, heavy_tails, rare_positives

from stream_nb.errors import InputError
from stream_nb.model.classifier import DecidingModel
from stream_nb.model.file import dump_model, load_model, read_model
from stream_nb.model.model import Model
from stream_nb.model.saved_evidence import EvidenceTable
from stream_nb.model.scores import join_scores
from stream_nb.model.settings import ModelSettings
from stream_nb.offline.backtest.label_delay import LabelDelay
from stream_nb.records.columns import build_batch
from stream_nb.records.schema import Schema

ROWS = mixed_rows(700)
GOLDEN = Path(__file__).parents[1] / "golden"
teach = partial(taught, mode="adaptive")
base = partial(two_classes, mode="adaptive")


def stream(features, columns, labels):
    return build_batch(Schema.parse(features), len(labels), columns, labels)[0]


def delayed(model, delay):
    return LabelDelay(DecidingModel(model), delay) if delay else model


def judged(batch, mode="adaptive", delay=0, **options):
    """Test-then-train: the scores, and each row's class among them."""
    model = Model(batch.schema, ModelSettings(mode=mode, **options))
    scores = delayed(model, delay).start(batch)()
    return scores, np.array([scores.classes.index(name) for name in batch.classes])[batch.labels]


def accuracy(scores, actual):
    return np.mean(scores.predicted == actual)


def log_loss(scores, actual):
    chances = scores.probabilities[np.arange(len(actual)), actual][
        actual < scores.known.sum(axis=1)
    ]
    return -np.log(np.maximum(chances, 1e-15)).mean()


def test_it_is_the_default_and_does_not_merge():
    assert Model(Schema.parse(X), ModelSettings()).mode == "adaptive"
    assert classic().reconfigured(Schema.parse(MIXED), ModelSettings()).mode == "classic"
    with pytest.raises(InputError, match="classic"):
        base().merge(base())


@settings(max_examples=15)
@given(st.lists(st.integers(0, len(ROWS)), max_size=6), st.sampled_from([0, 1, 37]))
def test_batches_and_reloads_change_no_bit(cuts, delay):
    whole, split = adaptive(), adaptive()
    expected = delayed(whole, delay).start(batch_of(ROWS))()
    runner, parts = delayed(split, delay), []
    for start, end in pairwise([0, *sorted(cuts), len(ROWS)]):
        if not delay:
            runner = split = load_model(dump_model(split))[0]
        parts.append(runner.start(batch_of(ROWS[start:end]), background=True)())
    assert join_scores(parts).probabilities.tobytes() == expected.probabilities.tobytes()
    assert dump_model(split) == dump_model(whole)


def test_learning_without_scoring_and_late_labels_reach_the_classic_statistics():
    scored, late = adaptive(), adaptive()
    scored.run(batch_of(ROWS))
    assert dump_model(scored) == dump_model(adaptive(ROWS))
    queue = delayed(late, 100)
    queue.start(batch_of(ROWS))()
    queue.finish()
    for model in (scored, late):
        assert model.describe() == classic(ROWS).describe() | {"mode": "adaptive"}


def test_features_come_and_go_with_the_rest_intact():
    model = adaptive(ROWS)
    wider = model.reconfigured(
        Schema.parse(MIXED | {"a": "gaussian", "z": "categorical"}), model.settings
    )
    probe = batch_of(mixed_rows(30, seed=1))
    np.testing.assert_allclose(
        wider.predict(probe).probabilities, model.predict(probe).probabilities
    )
    assert dump_model(wider.reconfigured(model.schema, model.settings)) == dump_model(model)


@pytest.mark.parametrize("version", [1, 2])
def test_a_golden_adaptive_file_predicts_as_it_did_and_goes_on_learning(version):
    model, _ = read_model(GOLDEN / f"model-v{version}-adaptive.snb")
    expected = json.loads((GOLDEN / f"model-v{version}-adaptive.json").read_text())["probabilities"]
    probe = batch_of(mixed_rows(20, seed=1))
    for loaded in (model, load_model(dump_model(model))[0]):
        np.testing.assert_allclose(loaded.predict(probe).probabilities, expected, atol=1e-6)
    rng = np.random.default_rng(0)
    rows = [
        {"amount": a, "age": b, "label": f"c{int(a * b > 0)}"}
        for a, b in rng.normal(size=(4000, 2))
    ]
    scores = model.run(batch_of(rows))
    said = np.array(scores.classes)[scores.predicted]
    assert np.mean(said[-500:] == [row["label"] for row in rows[-500:]]) > 0.9


def test_a_damaged_adaptive_array_is_refused():
    model = adaptive(ROWS)
    for name, damage in (("means", b"short"), ("seen", np.int64(-1).tobytes())):
        learned = model.statistics()
        learned.adaptive["age"][name] = damage
        with pytest.raises(ValueError):  # noqa: PT011
            Model(model.schema, model.settings, learned)


@pytest.mark.parametrize("delay", [0, 20])
def test_no_prediction_depends_on_its_own_or_a_later_label(delay):
    batch = stream(*heavy_tails(np.random.default_rng(0), 600))
    flipped = replace(batch, labels=np.where(np.arange(600) >= 400, 1 - batch.labels, batch.labels))
    before, after = (judged(rows, delay=delay)[0].probabilities for rows in (batch, flipped))
    assert np.flatnonzero((before != after).any(axis=1))[0] == 401 + delay


@pytest.mark.parametrize("seed", range(3))
def test_with_shuffled_labels_it_does_no_better_than_the_majority(seed):
    rng = np.random.default_rng(seed)
    features, columns, labels = heavy_tails(rng, 10_000)
    majority = np.bincount(labels).max() / len(labels)
    assert accuracy(*judged(stream(features, columns, labels))) > majority + 0.02
    assert accuracy(*judged(stream(features, columns, rng.permutation(labels)))) <= majority


@pytest.mark.parametrize("make", HARD_STREAMS)
def test_hard_streams_cost_no_more_log_loss_than_in_classic_mode(make):
    batch = stream(*make(np.random.default_rng(0), 8000))
    assert log_loss(*judged(batch)) <= log_loss(*judged(batch, "classic"))


def test_the_rare_class_is_ranked_about_as_well_as_in_classic_mode():
    def precision(scores, actual):
        rare = scores.classes.index("1")
        return average_precision_score(actual == rare, scores.probabilities[:, rare])

    batches = (stream(*rare_positives(np.random.default_rng(seed), 20_000)) for seed in range(5))
    gains = [precision(*judged(each)) - precision(*judged(each, "classic")) for each in batches]
    assert np.mean(gains) > 0
    assert min(gains) >= -0.01


@pytest.mark.parametrize("name", ["Phishing", "Bananas", "ImageSegments", "Shuttle"])
def test_it_keeps_up_with_classic_mode_on_rivers_streams_and_is_calibrated(name):
    rows, labels = zip(*getattr(datasets, name)(), strict=True)
    columns = {field: [row[field] for row in rows] for field in rows[0]}
    batch = stream(dict.fromkeys(columns, "gaussian"), columns, labels)
    scores, actual = judged(batch)
    assert accuracy(scores, actual) >= accuracy(*judged(batch, "classic")) - 0.005
    assert scores.probabilities.max(axis=1).mean() == pytest.approx(
        accuracy(scores, actual), abs=0.02
    )


def runs_of_labels(rows):
    """Labels that come in runs, which a short memory knows only when they arrive at once."""
    rng = np.random.default_rng(0)
    labels = np.repeat(rng.integers(2, size=rows // 20), 20)
    return rng.normal(labels, 1), labels


def test_late_labels_train_on_the_evidence_that_was_served():
    values, labels = runs_of_labels(2000)
    served_way, fresh_way, notes, said, right = teach(X, []), teach(X, []), [], [], 0
    for index, x in enumerate(values):
        said.append(served_way.predict_one({"x": x}))
        right += fresh_way.predict_one({"x": x}) == labels[index]
        notes.append(served_way.evidence_one({"x": x}))
        if (due := index - 100) >= 0:
            served_way.learn_one({"x": values[due]}, labels[due], served=notes[due])
            fresh_way.learn_one({"x": values[due]}, labels[due])
    assert np.mean(said == labels) > right / len(labels) + 0.05
    scores, _ = judged(stream(X, {"x": values}, labels), delay=100)
    assert [scores.classes[c] for c in scores.predicted[101:]] == list(map(str, said[101:]))


def late_ranking(columns, labels, delay):
    """The ROC AUC over the last quarter of a stream whose labels are late."""
    batch = stream(dict.fromkeys(columns, "gaussian"), columns, labels.tolist())
    scores, _ = judged(batch, delay=delay)
    last = slice(-len(labels) // 4, None)
    return roc_auc_score(labels[last], scores.probabilities[last, scores.classes.index("true")])


def test_late_labels_are_not_judged_by_what_a_far_younger_model_said():
    rng = np.random.default_rng(0)
    rows = 12_000
    strong = rng.uniform(-1, 1, rows)
    chances = np.where(np.cos(9 * strong) > 0, 0.4, 0.1)  # which no bell curve fits
    labels = rng.random(rows) < chances
    strong[:4000] = np.nan
    weak = {f"weak{index}": rng.normal(size=rows) for index in range(8)}
    best = roc_auc_score(labels[-3000:], chances[-3000:])
    assert late_ranking({"strong": strong} | weak, labels, delay=3000) > best - 0.033


def test_features_that_only_tell_the_time_cost_little_under_a_long_delay():
    rng = np.random.default_rng(0)
    rows = 40_000
    strong = rng.normal(size=rows)
    rate, *clocks = rng.normal(size=(9, rows // 100)).repeat(100, axis=1)
    labels = rng.logistic(size=rows) < strong + rate
    weak = {f"weak{index}": clock for index, clock in enumerate(clocks)}
    best = roc_auc_score(labels[-10_000:], strong[-10_000:])
    assert late_ranking({"strong": strong} | weak, labels, delay=2000) > best - 0.02


def test_kept_evidence_follows_its_classes_into_another_order():
    served = EvidenceTable(np.array([[[1], [2]]], np.uint8), ["a", "b"])
    served.align(["c", "b", "a"], 4)
    assert served.levels.ravel().tolist() == [255, 2, 1, 255]


def test_given_priors_shift_the_odds_and_are_not_learned_away():
    batch = stream(*heavy_tails(np.random.default_rng(0), 5000))
    (plain, actual), (given, _) = judged(batch), judged(batch, priors={"0": 0.1, "1": 0.9})
    one, zero = plain.classes.index("1"), plain.classes.index("0")
    share = np.mean(actual[:-1] == one)
    odds = [
        scores.probabilities[-1, one] / scores.probabilities[-1, zero] for scores in (plain, given)
    ]
    assert odds[1] / odds[0] == pytest.approx(9 / (share / (1 - share)))


def test_the_textbook_traps():
    flat = teach(X, [({"x": x}, y) for x, y in [(1, "a"), (1, "a"), (8, "b"), (9, "b")]])
    assert flat.predict_one({"x": 1}) == "a"
    assert base().predict_proba_one({"x": 100})["b"] > 0.9
    noisy = base(XZ, lambda x, y: {"x": x, "z": 1e9 * (-1) ** x})
    assert noisy.predict_one({"x": 8.5, "z": 0}) == "b"
    names = [f"x{i}" for i in range(2000)]
    wide = base(dict.fromkeys(names, "gaussian"), lambda x, y: dict.fromkeys(names, x))
    assert wide.predict_proba_one(dict.fromkeys(names, 4)) == pytest.approx({"a": 1, "b": 0})


@pytest.mark.parametrize("asked", [0.1, 3, 1e100])
@pytest.mark.parametrize("z", [lambda x, y: 0.1, lambda x, y: x if y == "a" else None])
@pytest.mark.parametrize("repeats", [1, 100])
def test_a_feature_that_is_constant_or_unseen_by_a_class_decides_nothing(z, asked, repeats):
    model = teach(XZ, [({"x": x, "z": z(x, y)}, y) for x, y in BASE * repeats])
    terms = model.explain_one({"z": asked})
    assert terms["a"]["z"] == pytest.approx(terms["b"]["z"], abs=1e-3)


def test_ten_million_records_leave_every_memory_sound():
    rng, model = np.random.default_rng(0), adaptive(features=X)
    labels = rng.integers(2, size=500_000)
    batch = stream(X, {"x": 1e9 + rng.normal(labels, 0.2)}, labels)
    for _ in range(19):
        model.learn(batch)
    scores = model.run(batch)
    assert np.isfinite(scores.probabilities).all()
    assert np.mean(np.array(scores.classes)[scores.predicted] == labels.astype(str)) > 0.99
    statistics = load_model(dump_model(model))[0].describe()["features"]["x"]["classes"]
    assert statistics["1"]["variance"] == pytest.approx(0.04, rel=0.01)
