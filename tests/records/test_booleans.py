"""`True`, `TRUE` and `true` are one name, also in what earlier releases stored."""

import pickle
from contextlib import contextmanager
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from support.simulation import logged

from stream_nb import NaiveBayes
from stream_nb.consumers.config.loading import make_config
from stream_nb.consumers.model_store.learning_log import Drop
from stream_nb.errors import InputError
from stream_nb.join.events import _open_context
from stream_nb.records.packing import _parse_schema
from stream_nb.records.sources import RESPELLED_KEYS
from stream_nb.records.values import RESPELLED
from stream_nb.sklearn import NaiveBayesClassifier

FEATURES = {"a": "categorical", "b": "categorical", "x": "gaussian"}


@contextmanager
def earlier_release():
    """Case counts in every name."""
    with patch.dict(RESPELLED, clear=True), patch.dict(RESPELLED_KEYS, clear=True):
        yield
    _open_context.cache_clear()
    _parse_schema.cache_clear()


def flags(rows, seed=0):
    """The label is `a` xor `b`, which only a pair of features can tell."""
    random = np.random.default_rng(seed)
    a, b = random.random((2, rows)) < 0.5
    return pd.DataFrame({"a": a, "b": b, "x": random.normal(size=rows)}), pd.Series(a ^ b)


def as_pandas_writes(frame):
    return frame.astype({"a": str, "b": str})


def saved_and_loaded(model, tmp_path):
    model.save(tmp_path / "m.snb")
    return NaiveBayes.load(tmp_path / "m.snb")


def test_every_spelling_is_one_class_one_category_and_one_key(simulate):
    count = {"derive": "count", "by": "member", "half_life": "1d"}
    service = simulate(features={"member": "categorical", "count": count})
    service.start()
    for values in (["True", "False"], ["TRUE", " FALSE"], [True, False], ["true", "false"]):
        service.send([{"member": value, "label": value} for value in values])
    model = service.model()
    assert model["class_counts"] == {"true": 4, "false": 4}
    assert model["features"]["member"]["classes"]["true"]["counts"] == {"true": 4}
    assert service.stored().current()[0].history.keys == 2


def test_ids_keep_their_case(simulate):
    service = simulate(labels={"wait": "1h"})
    service.start()
    service.send([{"id": id, "size": 1} for id in ("True", "true", "é")])
    service.send([{"id": "True", "label": "a"}, {"id": "true", "label": "b"}])
    assert service.model()["class_counts"] == {"a": 1, "b": 1}


def test_a_config_may_spell_its_classes_either_way():
    share = {"derive": "label_share", "of": "True", "by": "card", "half_life": 4}
    settings = {
        "name": "m",
        "features": {"share": share},
        "model": {"classes": ["True", "FALSE", True], "priors": {"True": 0.25, "False": 0.75}},
        "decisions": {"costs": {"True": 5, "true": 5}},
        "output": {"routes": {"TRUE": "review"}},
        "labels": {
            "wait": "1h",
            "otherwise": "False",
            "sources": [{"topic": "t", "value": "True"}],
        },
    }
    config = make_config(settings, "m.toml")
    assert config.feature_schema.of_history["share"].of == "true"
    assert config.model.classes == ("true", "false")
    assert config.model.priors == {"true": 0.25, "false": 0.75}
    assert config.decisions.costs == {"true": 5}
    assert config.output.routes == {"true": "review"}
    assert config.labels.otherwise == "false"
    assert config.labels.sources[0].value == "true"
    with pytest.raises(InputError, match=r"thresholds: 'true' is named in two spellings"):
        make_config(settings | {"decisions": {"thresholds": {"True": 0.2, "true": 0.3}}}, "m.toml")


@pytest.mark.parametrize("labels", [("False", "True"), ("FALSE", "TRUE"), (False, True)])
def test_python_callers_get_their_own_labels_back(labels, tmp_path):
    frame = pd.DataFrame({"a": ["False", "True"] * 5})
    classifier = NaiveBayesClassifier({"a": "categorical"}).fit(frame, list(labels) * 5)
    assert classifier.predict(pd.DataFrame({"a": [False, True]})).tolist() == list(labels)
    model = saved_and_loaded(classifier.model_, tmp_path)
    model.learn_one({"a": True}, "true")
    assert list(model.predict_proba_one({"a": True})) == list(labels)


@pytest.mark.parametrize("priors", ["empirical", {"True": 0.2, "False": 0.8}])
def test_a_stored_model_predicts_as_it_did_for_either_spelling(priors, tmp_path):
    frame, labels = flags(6000)
    new, truth = flags(50, seed=1)
    with earlier_release():
        old = NaiveBayes(FEATURES, priors=priors)
        old.learn_many(as_pandas_writes(frame), labels.astype(str))
        before = old.predict_proba_many(as_pandas_writes(new))
        old.save(tmp_path / "old.snb")
        pickled = pickle.dumps(old)
    assert ((before["True"] > 0.5) == truth).all()
    for model in (NaiveBayes.load(tmp_path / "old.snb"), pickle.loads(pickled)):
        model = saved_and_loaded(model, tmp_path)
        pd.testing.assert_frame_equal(model.predict_proba_many(new), before)
        assert model.predict_proba_one(new.iloc[0].to_dict()) == before.iloc[0].to_dict()


@pytest.mark.parametrize("mode", ["classic", "adaptive"])
def test_a_stored_model_with_four_classes_has_two(mode, tmp_path):
    random = np.random.default_rng(0)
    labels = pd.Series(random.random(3000) < 0.3)
    frame = pd.DataFrame({"x": random.normal(3 * labels), "a": random.choice(["p", "q"], 3000)})
    features = {"x": "gaussian", "a": "categorical"}
    with earlier_release():
        old = NaiveBayes(features, mode=mode)
        old.learn_many(frame[:1500], labels[:1500].astype(str))
        old.learn_many(frame[1500:2000], labels[1500:2000])
        old.save(tmp_path / "old.snb")
    merged = saved_and_loaded(NaiveBayes.load(tmp_path / "old.snb"), tmp_path)
    right = NaiveBayes(features, mode=mode)
    right.learn_many(frame[:2000], labels[:2000])
    found, wanted = (model.predict_proba_many(frame[2000:]) for model in (merged, right))
    assert list(found) == ["False", "True"]
    assert np.abs(found["True"] - wanted[True]).mean() < (1e-9 if mode == "classic" else 0.03)


@pytest.mark.parametrize("snapshots", [{}, {"every_records": 1}])
def test_a_service_carries_on_with_its_log_history_and_waiting_events(simulate, snapshots):
    share = {"derive": "label_share", "of": "True", "by": "member", "half_life": 4}
    features = {"member": "categorical", "share": share}
    with earlier_release():
        service = simulate(features=features, labels={"wait": "1h"}, snapshots=snapshots)
        worker = service.start()
        service.send([{"member": "True", "label": "True"}, {"member": "False", "label": "False"}])
        service.send([{"member": "True", "label": True}])
        service.send([{"id": id, "member": "True"} for id in ("waits", "met")])
        service.send([{"id": "met", "label": "True"}, {"id": "early", "label": "False"}])
        assert service.model()["class_counts"] == {"True": 2, "False": 1, "true": 1}
        worker.stop()
    service.configure(features=features)
    with logged() as entries:
        worker = service.start()
        service.send([{"id": id, "label": True} for id in ("waits", "met")])
        service.send([{"id": "early", "member": False}])
    model = service.model()
    assert model["class_counts"] == {"true": 4, "false": 2}
    assert model["features"]["member"]["vocabulary_size"] == 2
    assert service.dead_letters() == []
    assert [entry for entry in entries if entry["log_level"] != "info"] == []


def test_a_stored_drop_never_takes_the_other_spelling_along():
    assert Drop(["True", "False"], others=False).among(["true", "false"]) == []
    assert Drop(["True", "False"], others=True).among(["true", "false", "junk"]) == ["junk"]
