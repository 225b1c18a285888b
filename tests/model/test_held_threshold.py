"""A held goal on made-up scores whose meaning is known, and with the real model."""

from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
import pytest

from stream_nb.errors import InputError
from stream_nb.model.classifier import DecidingModel
from stream_nb.model.decisions import DecisionSettings
from stream_nb.model.file import dump_model, load_model
from stream_nb.model.held_threshold import HeldThreshold
from stream_nb.model.model import Model
from stream_nb.model.scores import Scores, join_scores
from stream_nb.model.settings import ModelSettings
from stream_nb.model.threshold_rules import THRESHOLDS
from stream_nb.offline.backtest.label_delay import LabelDelay
from stream_nb.records.columns import build_batch
from stream_nb.records.schema import Schema
from stream_nb.scoring.goal import GoalSettings

SCHEMA = Schema.parse({"x": "gaussian"})
MINUTE = 60_000
GOALS = [
    {"find": "bad", "precision": 0.7},
    {"find": "bad", "recall": 0.5},
    {"find": "bad", "alerts": "2%"},
    {"find": "bad", "alerts": "50/d"},
    {"accuracy": 0.97},
]


def goal(**keys):
    return GoalSettings(**keys).held_goal


def stream(count, seed=0, apart=2.0):
    """One record a minute, of which a tenth are bad and have a larger `x`."""
    random = np.random.default_rng(seed)
    bad = random.random(count) < 0.1
    columns = {"x": random.normal(size=count) + apart * bad}
    batch, _ = build_batch(SCHEMA, count, columns, np.where(bad, "bad", "ok").tolist())
    return replace(batch, times=np.arange(count) * MINUTE), bad


def scores_of(batch, shift=0.0):
    """Scores that rank by `x`, and are not calibrated."""
    chance = 1 / (1 + np.exp(3 - 3 * batch.numbers[:, 0] - shift))
    known = np.ones((len(batch), 2), np.bool_)
    predicted = (chance > 0.5).astype(np.int32)
    versions = np.zeros(len(batch), np.int64)
    return Scores(["ok", "bad"], known, np.c_[1 - chance, chance], predicted, versions)


def model_for(keys):
    model = Model(SCHEMA, ModelSettings())
    model.hold(goal(**keys))
    return model


def test_thresholds_rise_to_one():
    assert (np.diff(THRESHOLDS) > 0).all()
    assert (THRESHOLDS[0], THRESHOLDS[512], THRESHOLDS[-1]) == (1.8e-35, 0.293, 1)


@pytest.mark.parametrize("keys", GOALS, ids=str)
def test_a_goal_is_held_again_after_the_scores_shift(keys):
    batch, bad = stream(80_000)
    held = HeldThreshold(goal(**keys))
    shift = -2.0 * (np.arange(len(batch)) > 20_000)
    predicted = held.decide(batch, scores_of(batch, shift)).predicted[40_000:]
    bad = bad[40_000:]
    flagged = predicted == 1
    got, wanted, margin = {
        "precision": (bad[flagged].mean(), 0.7, 0.02),
        "recall": (flagged[bad].mean(), 0.5, 0.02),
        "alert_share": (flagged.mean(), 0.02, 0.001),
        "alert_rate": (flagged.mean() * 1440, 50, 2),
        "accuracy": ((predicted == bad)[predicted >= 0].mean(), 0.97, 0.004),
    }[held.goal.measure]
    assert got == pytest.approx(wanted, abs=margin)
    assert held.status.state == "holding"


@pytest.mark.parametrize("delay", [0, 150])
@pytest.mark.parametrize("keys", GOALS, ids=str)
def test_results_depend_neither_on_batches_nor_on_explanations(keys, delay):
    batch, _ = stream(2500)

    def run(cuts, top_features=0):
        model = model_for(keys)
        classifier = DecidingModel(model, DecisionSettings(top_features=top_features))
        classifier = LabelDelay(classifier, delay) if delay else classifier
        parts = [classifier.start(batch.take(rows))() for rows in np.split(np.arange(2500), cuts)]
        scores = join_scores(parts)
        return scores.thresholds.tolist(), scores.predicted.tolist(), model.threshold.export()

    whole = run([])
    assert len(set(whole[0])) > 3
    assert run([1, 2, 99, 100, 777, 778, 2001]) == whole
    assert run([1000], top_features=1) == whole


def test_a_late_label_counts_against_the_score_that_was_served():
    batch, _ = stream(3000)
    model = model_for(GOALS[0])
    delayed = LabelDelay(DecidingModel(model), 500)
    served = delayed.start(batch)()
    assert (served.thresholds[:1100] == 1).all()  # it predicts from 500 on, and hears 500 later
    delayed.finish()
    expected = HeldThreshold(goal(**GOALS[0]))
    expected.observe_labels(batch, served)
    assert model.threshold.export() == expected.export()


@pytest.mark.parametrize("keys", GOALS, ids=str)
def test_a_saved_model_goes_on_to_the_bit(keys):
    batch, _ = stream(3000)
    model = model_for(keys)
    DecidingModel(model).start(batch.take(np.arange(1555)))()
    loaded, _ = load_model(dump_model(model))
    for each in (model, loaded):
        DecidingModel(each).start(batch.take(np.arange(1555, 3000)))()
    assert dump_model(loaded) == dump_model(model)


def test_the_golden_file_of_version_3_opens_whole():
    data = (Path(__file__).parents[1] / "golden" / "model-v3-goal.snb").read_bytes()
    model, _ = load_model(data)
    assert dump_model(model) == data
    assert model.threshold.status.sentence == (
        "Holding 50 alerts a day for 'bad'. The threshold is 0.69."
    )
    model.hold(goal(find="bad", recall=0.5))
    assert model.threshold.value == 0.443


def test_another_goal_keeps_the_scores_of_the_same_class_only():
    model = model_for(GOALS[0])
    DecidingModel(model).start(stream(3000)[0])()
    before = model.threshold.value
    model.hold(goal(find="bad", recall=0.9))
    assert model.threshold.status.state == "holding"
    assert model.threshold.value < before
    model.hold(goal(accuracy=0.9))
    assert model.threshold.status.state == "too_few_labels"
    model.hold(None)
    assert dump_model(model)[8] == 2  # the format's version


def test_a_goal_out_of_reach_flags_nothing_and_says_so():
    batch, _ = stream(20_000, apart=0.3)
    held = HeldThreshold(goal(find="bad", precision=0.9))
    assert not held.decide(batch, scores_of(batch)).predicted.any()
    assert held.status[:2] == (1, "unreachable")
    assert held.status.sentence.startswith("Cannot reach 90% precision for 'bad': the best")


def test_without_labels_only_a_budget_flags():
    batch = stream(5000)[0].unlabelled()
    precise = HeldThreshold(goal(find="bad", precision=0.7))
    assert not precise.decide(batch, scores_of(batch)).predicted.any()
    assert precise.status.state == "too_few_labels"
    budget = HeldThreshold(goal(find="bad", alerts="2%"))
    assert budget.decide(batch, scores_of(batch)).predicted.sum() == pytest.approx(100, abs=15)


@pytest.mark.parametrize("fault", ["one wrong time", "a wrong clock", "an outage"])
def test_a_rate_outlasts(fault):
    batch, _ = stream(40_000)
    rows = {"one wrong time": [9000], "a wrong clock": slice(9000, 9500)}
    batch.times[rows.get(fault, slice(9000, None))] += 10**11
    held = HeldThreshold(goal(find="bad", alerts="50/d"))
    flagged = held.decide(batch, scores_of(batch)).predicted == 1
    assert flagged[9000:16_200].sum() / 5 == pytest.approx(50, rel=0.15)
    assert flagged[20_000:].mean() * 1440 == pytest.approx(50, rel=0.05)


@pytest.mark.parametrize("days", [1.5, 3, 7, 30])
@pytest.mark.parametrize("rate", [25, 200])
def test_a_pause_saves_up_one_days_alerts_at_most(days, rate):
    batch, _ = stream(30_000)
    batch.times[20_050:] += round(days * 1440 * MINUTE)
    held = HeldThreshold(goal(find="bad", alerts=f"{rate}/d"))
    flagged = held.decide(batch, scores_of(batch)).predicted == 1
    assert flagged[20_050:][: 2 * 1440].sum() < (2 + 1) * rate * 1.1


def test_a_daily_rate_is_kept_on_nightly_batches():
    batch, _ = stream(60_000)
    batch.times[:] = np.arange(60_000) // 1000 * 1445 * MINUTE
    held = HeldThreshold(goal(find="bad", alerts="50/d"))
    flagged = held.decide(batch, scores_of(batch)).predicted == 1
    assert flagged[20_000:].sum() / 40 == pytest.approx(50, rel=0.1)


def test_a_rate_follows_a_stream_that_slows_down_for_good():
    batch, _ = stream(30_000)
    batch.times[10_000:] = 100 * batch.times[10_000:] - 99 * batch.times[10_000]
    held = HeldThreshold(goal(find="bad", alerts="2/d"))
    flagged = held.decide(batch, scores_of(batch)).predicted == 1
    assert flagged[13_000:].mean() * 14.4 == pytest.approx(2, rel=0.1)


def test_a_budget_above_the_traffic_is_out_of_reach():
    batch, _ = stream(5000)
    held = HeldThreshold(goal(find="bad", alerts="5000/d"))
    held.decide(batch, scores_of(batch))
    assert held.status.sentence.startswith("Cannot reach 5,000 alerts a day for 'bad': there are")


@pytest.mark.parametrize(
    "damage",
    [
        {"histograms": b"\0" * 8},
        {"histograms": np.full(3 * len(THRESHOLDS), np.nan).tobytes()},
        {"pending": b"\xff" * 11},
        {"pending": b"\0" * 5},
        {"exposure": -1.0},
    ],
    ids=lambda damage: next(iter(damage)),
)
def test_a_damaged_threshold_is_refused(damage, monkeypatch):
    model = model_for(GOALS[0])
    damaged = msgspec.structs.replace(model.threshold.export(), **damage)
    monkeypatch.setattr(model.threshold, "export", lambda: damaged)
    with pytest.raises(InputError, match="inconsistent"):
        load_model(dump_model(model))
