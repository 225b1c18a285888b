import json

import numpy as np
import pytest
from model.streams import adaptive, classic, mixed_rows
from support.streams import as_messages

from stream_nb.formats.decoder import Decoder, RecordFields
from stream_nb.model import classifier
from stream_nb.model.classifier import DecidingModel
from stream_nb.model.decisions import DecisionSettings
from stream_nb.model.file import dump_model
from stream_nb.pipeline import Pipeline

ROWS = mixed_rows(150)


def published(model, rows, **settings):
    decoder = Decoder(model.schema, RecordFields(weight="weight"))
    pipeline = Pipeline(decoder, DecidingModel(model, DecisionSettings(**settings)))
    blank = dict.fromkeys(model.schema.specs)
    (predictions,) = pipeline.process(as_messages([blank | row for row in rows]), 0).predictions
    return list(map(json.loads, predictions.values))


@pytest.mark.parametrize(
    ("settings", "decision"),
    [
        ({}, "ok"),
        ({"costs": {"fraud": 2.9}}, "ok"),
        ({"costs": {"fraud": 3.1}}, "fraud"),
        ({"thresholds": {"fraud": 0.21}}, "ok"),
        ({"thresholds": {"fraud": 0.19}}, "fraud"),
        ({"thresholds": {"fraud": 0.19, "spam": 0.1}}, "spam"),
        ({"thresholds": {"ok": 0.9}}, "fraud"),
        ({"abstain_below": 0.59}, "ok"),
        ({"abstain_below": 0.61}, None),
    ],
)
def test_a_rule_changes_the_decision_and_not_the_probabilities(settings, decision):
    model = classic([{"label": label} for label in ["ok"] * 3 + ["fraud", "spam"]])
    (prediction,) = published(model, [{}], **settings)
    assert prediction["prediction"] == decision
    assert prediction["probabilities"] == pytest.approx({"ok": 0.6, "fraud": 0.2, "spam": 0.2})
    assert "explanation" not in prediction


def test_a_threshold_never_picks_a_class_that_was_not_yet_known():
    rows = [{"label": "a"}, {"label": "b"}, {}]
    served = published(classic(), rows, thresholds={"a": 1})
    assert [p["prediction"] for p in served] == [None, "a", "b"]


@pytest.mark.parametrize("make", [classic, adaptive])
def test_contributions_add_up_to_the_log_odds_and_change_nothing(make, monkeypatch):
    monkeypatch.setattr(classifier, "_MAX_CONTRIBUTIONS", 1000)
    explaining, silent = make(), make()
    served = published(explaining, ROWS, top_features=2)
    assert [p["probabilities"] for p in served] == [
        p["probabilities"] for p in published(silent, ROWS)
    ]
    assert dump_model(explaining) == dump_model(silent)
    checked = 0
    for prediction in served:
        chances = prediction["probabilities"]
        assert ("explanation" in prediction) == (len(chances) > 1)
        if len(chances) > 1 and chances[(why := prediction["explanation"])["against"]] > 1e-200:
            first, second = why["contributions"].values()
            odds = chances[prediction["prediction"]] / chances[why["against"]]
            assert abs(first) >= abs(second)
            assert first + second + why["rest"] == pytest.approx(np.log(odds), abs=1e-6)
            checked += 1
    assert checked > 100


def test_costs_and_thresholds_exclude_each_other():
    with pytest.raises(ValueError, match="not both"):
        DecisionSettings(costs={"a": 1}, thresholds={"a": 0.5})


@pytest.mark.parametrize("make", [classic, adaptive])
def test_an_abstention_explains_its_likeliest_class(make):
    answers = published(make(), ROWS, top_features=3)
    served = published(make(), ROWS, top_features=3, abstain_below=0.9)
    abstentions = 0
    for answer, prediction in zip(answers, served, strict=True):
        if "explanation" in answer:
            abstained = prediction["prediction"] is None
            leader = {"for": answer["prediction"]} if abstained else {}
            assert prediction["explanation"] == answer["explanation"] | leader
            abstentions += abstained
    assert 10 < abstentions < 140


def test_an_explanation_gives_each_derived_value(simulate):
    features = {
        "attempts": {"derive": "count", "by": "card", "half_life": "1h"},
        "gap": {"derive": "since_last", "by": "card"},
        "new_shop": {"derive": "is_new", "of": "shop", "by": "card"},
        "hour": {"derive": "hour"},
        "size": "gaussian",
    }
    service = simulate(features, decisions={"top_features": 1})
    service.start()
    service.send([{"card": 1, "shop": 1, "label": "ab"[n % 2]} for n in range(20)])
    service.send([{"card": 2, "shop": 1}])
    known, new = (p["explanation"]["derived"] for p in service.predictions()[-2:])
    assert known == {"attempts": 19, "gap": 0, "new_shop": False, "hour": "22"}
    assert new == {"attempts": 0, "gap": None, "new_shop": True, "hour": "22"}
