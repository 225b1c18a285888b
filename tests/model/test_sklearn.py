"""The scikit-learn estimator."""

import importlib
import sys

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_iris, load_wine
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    check_estimator,
)

from stream_nb.consumers.kafka.service_topics import prepare_state_topics
from stream_nb.consumers.model_store.model_files import read_with_offsets
from stream_nb.errors import InputError
from stream_nb.offline.autoconfig.infer import infer
from stream_nb.sklearn import NaiveBayesClassifier

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error:X does not have valid")

KINDS = {"amount": "gaussian", "shop": "categorical", "new": "bernoulli", "note": "multinomial"}


def orders(count=300):
    """Sorted by label, which mostly the text tells."""
    rng, fraud = np.random.default_rng(0), np.arange(count) >= count * 2 // 3
    frame = pd.DataFrame(
        {
            "amount": np.where(rng.random(count) < 0.1, np.nan, rng.normal(fraud * 0.3)),
            "shop": rng.choice(["north", "south", None], count),
            "new": rng.random(count) < 0.5,
            "note": [" ".join(f"w{n}" for n in rng.integers(20, size=6) + 8 * f) for f in fraud],
        }
    )
    return frame, fraud


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("mode", [None, "classic"])
def test_passes_scikit_learns_estimator_checks(mode):
    check_estimator(NaiveBayesClassifier(mode=mode))
    check_dataframe_column_names_consistency("NaiveBayes", NaiveBayesClassifier(mode=mode))


def test_infers_the_kinds_that_init_does():
    frame, fraud = orders()
    frame = frame.assign(
        id=range(len(frame)),
        at=pd.date_range("2024-01-01", periods=len(frame), freq="h").astype(str),
        floor=np.arange(len(frame)) % 3,
        card=[{"country": "NZ" if n % 2 else "FR"} for n in range(len(frame))],
    )
    with pytest.warns(RuntimeWarning, match="left out 2 .*'id' .an id.*'at' .a timest") as caught:
        classifier = NaiveBayesClassifier().fit(frame, fraud)
    assert caught[0].filename == __file__
    by_init = infer(frame.assign(label=fraud).to_dict("records"), "label").features
    assert classifier.features_ == by_init
    assert by_init == KINDS | {"floor": "categorical", "card.country": "categorical"}


def test_reads_pandas_types_and_a_long_sorted_frame_to_its_end():
    count = np.arange(12_000)
    frame = pd.DataFrame(
        {
            "code": pd.Categorical(count % 50),
            "late": pd.array([None] * 11_000 + list(range(500)) * 2, "Int64"),
            "tags": [np.array(["a", f"t{n % 3}"]) for n in count],
            "same": 1,
            "row": count,
            "seen": pd.Timestamp("2024-01-01"),
        }
    )
    with pytest.warns(RuntimeWarning, match="left out 2 .*'row'.*'seen'"):
        kinds = NaiveBayesClassifier().fit(frame, count % 2).features_
    assert list(kinds.values()) == ["categorical", "gaussian", "multinomial", "gaussian"]


@pytest.mark.parametrize("convert", [pd.DataFrame.to_numpy, lambda f: f.to_numpy().tolist()])
def test_an_array_or_lists_of_mixed_columns_are_read_as_a_frame_is(convert):
    frame, fraud = orders()
    classifier = NaiveBayesClassifier().fit(convert(frame), fraud)
    assert classifier.features_ == {f"x{n}": kind for n, kind in enumerate(KINDS.values())}
    assert classifier.score(convert(frame), fraud) > 0.9


def test_fit_shuffles_reproducibly():
    X, y = load_iris(return_X_y=True)

    def fitted(**options):
        return NaiveBayesClassifier(**options).fit(X[::2], y[::2])

    assert fitted().score(X[1::2], y[1::2]) > 0.9
    assert (fitted().predict_proba(X) == fitted().predict_proba(X)).all()
    assert (fitted().predict_proba(X) != fitted(random_state=1).predict_proba(X)).any()
    with pytest.warns(RuntimeWarning, match="sorted by label"):
        fitted(shuffle=False)


def test_partial_fit_keeps_the_order_and_takes_new_classes():
    X, y = load_wine(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(y))
    X, y = X[order], np.where(np.arange(len(y)) > 150, 10, y[order])
    parts = NaiveBayesClassifier().partial_fit(X[:100], y[:100], classes=[0, 1, 2, 3])
    assert parts.partial_fit(X[100:], y[100:]).classes_.tolist() == [0, 1, 2, 3, 10]
    whole = NaiveBayesClassifier(shuffle=False).fit(X, y)
    assert (parts.predict_proba(X) == np.insert(whole.predict_proba(X), 3, 0, axis=1)).all()


def test_text_in_cross_validation_and_a_pipeline_in_a_search():
    frame, fraud = orders()
    assert cross_val_score(NaiveBayesClassifier(), frame, fraud, scoring="roc_auc").min() > 0.9
    scale = make_column_transformer((StandardScaler(), ["amount"]), remainder="passthrough")
    grid = {"naivebayesclassifier__features": [{"x0": "gaussian"}, None]}
    search = GridSearchCV(make_pipeline(scale, NaiveBayesClassifier()), grid, cv=3)
    assert search.fit(frame, fraud).best_params_ == {"naivebayesclassifier__features": None}
    assert search.best_score_ > 0.9


def test_another_process_goes_on_with_a_fitted_estimator():
    frame, fraud = orders()
    here = NaiveBayesClassifier(mode="classic").fit(frame, fraud)
    # At this max_nbytes, joblib hands every array over read-only.
    with joblib.parallel_config(backend="multiprocessing", max_nbytes=0):
        (there,) = joblib.Parallel(2)([joblib.delayed(here.partial_fit)(frame, fraud)])
    assert (there.predict_proba(frame) == here.partial_fit(frame, fraud).predict_proba(frame)).all()


def test_a_service_imports_the_saved_file_and_answers_alike(simulate, tmp_path):
    frame, fraud = orders()
    classifier = NaiveBayesClassifier().fit(frame, pd.Series(fraud, dtype="boolean"))
    classifier.save(tmp_path / "orders.snb")
    service = simulate(classifier.features_)
    prepare_state_topics(service.cluster, service.config)
    model, learned_to = read_with_offsets(tmp_path / "orders.snb")
    service.stored().replace(model, "import", learned_to)
    service.start()
    row = {"amount": 0.5, "shop": "north", "new": True, "note": "w9 w12 w19"}
    service.send([row])
    ((ok, bad),) = classifier.predict_proba(pd.DataFrame([row]))
    served = service.predictions()[-1]["probabilities"]
    assert served == pytest.approx({"false": ok, "true": bad}, abs=1e-6)


COUNT = {"derive": "count", "by": "x0", "half_life": "1h"}


@pytest.mark.parametrize(
    ("features", "X", "y", "cause"),
    [
        (None, [[0.5], [1.5], [np.inf], [2.5], [3.5]], "ababa", "position 2, field 'x0'"),
        (None, [[0.5], [1.5]], ["a", None], "missing label"),
        (None, [[0.5], [1.5]], ["a", "a "], "differ only in spacing"),
        (None, [[n] for n in range(30)], "ab" * 15, "no column is usable.*an id.*`features`"),
        ({"count": COUNT}, [[1], [2]], "ab", "derived features need rows in order"),
    ],
)
def test_bad_input_is_named_and_leaves_it_unfitted(features, X, y, cause):
    classifier = clone(NaiveBayesClassifier(features))
    with pytest.raises(InputError, match=cause):
        classifier.fit(X, list(y))
    with pytest.raises(NotFittedError):
        classifier.predict(X)


@pytest.mark.parametrize("missing", ["sklearn.base", "pandas"])
def test_without_the_extra_it_says_how_to_install_it(missing, monkeypatch):
    monkeypatch.delitem(sys.modules, "stream_nb.sklearn")
    monkeypatch.delitem(sys.modules, "stream_nb.offline.autoconfig.frame")
    monkeypatch.setitem(sys.modules, missing, None)
    with pytest.raises(ImportError, match=r'pip install "\.\[sklearn\]"'):
        importlib.import_module("stream_nb.sklearn")
