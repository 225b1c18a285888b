"""Classic mode gives the textbook's numbers."""

import math

import numpy as np
import pandas as pd
import pytest
from model.streams import batch_of, classic, taught
from sklearn import datasets, naive_bayes
from sklearn.model_selection import train_test_split

from stream_nb import NaiveBayes

ROWS = 300
RNG = np.random.default_rng(1)
Y = RNG.integers(3, size=ROWS)
NUMBERS = RNG.normal(Y[:, None] * 0.5, 1 + Y[:, None], (ROWS, 4)) * [1, 10, 0.1, 100]
COUNTS = RNG.poisson(1 + (Y[:, None] + np.arange(4)) % 3)
WEIGHTS = RNG.uniform(0.1, 5, ROWS)
NAMES = list("abcd")
PRIORS = {"empirical": None, "uniform": [1 / 3] * 3, "given": [0.7, 0.2, 0.1]}


def peer_and_data(kind, alpha, priors):
    """scikit-learn's model and its input, then our features and our input."""
    counts = pd.DataFrame(COUNTS, columns=NAMES)
    smoothing = {"alpha": alpha, "class_prior": priors}
    if kind == "gaussian":
        peer = naive_bayes.GaussianNB(var_smoothing=0, priors=priors)
        return peer, NUMBERS, dict.fromkeys(NAMES, kind), pd.DataFrame(NUMBERS, columns=NAMES)
    if kind == "categorical":
        peer = naive_bayes.CategoricalNB(**smoothing)
        return peer, COUNTS % 4, dict.fromkeys(NAMES, kind), counts % 4
    if kind == "bernoulli":
        peer = naive_bayes.BernoulliNB(binarize=1.0, **smoothing)
        return peer, COUNTS, {name: {"kind": kind, "binarize": 1.0} for name in NAMES}, counts
    bags = pd.DataFrame({"bag": counts.to_dict("records")})
    return naive_bayes.MultinomialNB(**smoothing), COUNTS, {"bag": kind}, bags


@pytest.mark.parametrize("kind", ["gaussian", "categorical", "multinomial", "bernoulli"])
@pytest.mark.parametrize("priors", PRIORS)
@pytest.mark.parametrize(("alpha", "weights"), [(1.0, None), (0.3, WEIGHTS)])
def test_agrees_with_scikit_learn(kind, priors, alpha, weights):
    peer, array, features, frame = peer_and_data(kind, alpha, PRIORS[priors])
    ours = dict(enumerate(PRIORS[priors])) if priors == "given" else priors
    model = NaiveBayes(features, mode="classic", alpha=alpha, priors=ours)
    model.learn_many(frame, Y, weights)
    peer.fit(array, Y, sample_weight=weights)

    np.testing.assert_allclose(
        model.predict_proba_many(frame), peer.predict_proba(array), rtol=0, atol=1e-9
    )
    joint = model.joint_log_likelihood(frame.iloc[0].to_dict())
    assert joint == pytest.approx(dict(enumerate(peer.predict_joint_log_proba(array[:1])[0])))


def test_predicts_held_out_real_data_as_scikit_learn_does():
    frame, labels = datasets.load_wine(return_X_y=True, as_frame=True)
    train, test, known, _ = train_test_split(frame, labels, test_size=0.2, random_state=13)
    model = NaiveBayes(dict.fromkeys(frame, "gaussian"), mode="classic")
    model.learn_many(train, known)
    expected = naive_bayes.GaussianNB(var_smoothing=0).fit(train, known).predict(test)
    assert model.predict_many(test).tolist() == expected.tolist()


def test_iris_means_and_variances():
    iris = datasets.load_iris()
    rows = [
        dict(zip(NAMES, x, strict=True), label=y)
        for x, y in zip(iris.data, iris.target, strict=True)
    ]
    features = classic(rows, dict.fromkeys(NAMES, "gaussian")).describe()["features"]
    first = [features[name]["classes"]["0"] for name in NAMES]
    assert [f["mean"] for f in first] == pytest.approx([5.006, 3.428, 1.462, 0.246])
    assert [f["variance"] for f in first] == pytest.approx([0.121764, 0.140816, 0.029556, 0.010884])


def test_a_sneezing_builder_has_a_cold_however_often_asked():
    patients = [
        ("nurse", "sneeze", "cold"),
        ("farmer", "sneeze", "allergy"),
        ("builder", "headache", "concussion"),
        ("builder", "headache", "cold"),
        ("teacher", "sneeze", "cold"),
        ("teacher", "headache", "concussion"),
    ]
    model = taught(
        {"job": "categorical", "symptom": "categorical"},
        [({"job": job, "symptom": symptom}, illness) for job, symptom, illness in patients],
        alpha=0,
    )
    for _ in range(3):
        joint = model.joint_log_likelihood({"job": "builder", "symptom": "sneeze"})
        assert {illness: math.exp(score) for illness, score in joint.items()} == pytest.approx(
            {"cold": 1 / 9, "allergy": 0, "concussion": 0}
        )


def test_multinomial_smoothing():
    examples = [({"t": "x x y"}, "a"), ({"t": ["z"]}, "b")]
    terms = taught({"t": "multinomial"}, examples, alpha=0.5).explain_one({"t": {"x": 2}})
    assert terms["a"]["t"] == pytest.approx(2 * math.log((2 + 0.5) / (3 + 0.5 * 3)))
    assert terms["b"]["t"] == pytest.approx(2 * math.log((0 + 0.5) / (1 + 0.5 * 3)))


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0)])
def test_binarized_flags_and_a_tie_to_the_class_that_sorts_first(order):
    points = [{"u": u, "v": v} for u, v in [(0.3, 0.2), (1.3, 1.2), (1.1, 1.2), (0.99, 0.99)]]
    features = {name: {"kind": "bernoulli", "binarize": 1} for name in "uv"}
    model = taught(features, [(points[label], label) for label in order])
    assert [model.predict_one(point) for point in points] == [0, 1, 1, 0]
    tied = model.predict_proba_one(points[1])
    assert max(tied, key=tied.get) == 1


def test_chinese_text():
    examples = [({"t": "免费领取大奖"}, "spam"), ({"t": "明天下午开会"}, "ham")]
    model = taught({"t": "multinomial"}, examples)
    assert [model.predict_one({"t": t}) for t in ("点击免费领", "下午见")] == ["spam", "ham"]


@pytest.mark.parametrize(
    ("priors", "expected"),
    [
        ({"a": 0.9, "b": 0.1}, [0.9 / 1.5, 0.1 / 1.5, 0.5 / 1.5]),
        ({"a": 0.3, "b": 0.1, "c": 0.1, "not seen yet": 0.5}, [0.6, 0.2, 0.2]),
        ({"a": 0, "b": 0, "c": 0, "not seen yet": 1}, [1 / 3] * 3),
    ],
)
def test_given_priors_that_name_other_classes_than_the_data(priors, expected):
    model = classic([{"label": label} for label in "abcc"], priors=priors)
    assert model.predict(batch_of([{}])).probabilities[0] == pytest.approx(expected)
