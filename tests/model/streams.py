"""Rows and models for the model's tests."""

from functools import partial

import numpy as np

from stream_nb import NaiveBayes
from stream_nb.model.model import Model
from stream_nb.model.settings import ModelSettings
from stream_nb.records.columns import build_batch
from stream_nb.records.schema import Schema

MIXED = {
    "amount": "gaussian",
    "age": "gaussian",
    "shop": "categorical",
    "retries": {"kind": "bernoulli", "binarize": 1.0},
    "note": "multinomial",
    "tags": "multinomial",
}


def mixed_rows(count, seed=0):
    """Every kind of feature, with gaps, weights, and names that keep arriving."""
    rng = np.random.default_rng(seed)
    rows = []
    for index in range(count):
        label = int(rng.integers(2 + index // 30))
        row = {
            "amount": rng.normal(label, 1),
            "age": rng.normal(40, 1 + label),
            "shop": f"s{rng.integers(3 + index // 10) + label}",
            "retries": int(rng.integers(2 + label)),
            "note": " ".join(f"w{word + label}" for word in rng.integers(5 + index, size=4)),
            "tags": {f"t{rng.integers(6)}": rng.random()},
            "label": f"c{label}",
            "weight": rng.choice([0, 0.25, 1, 1, 3]),
        }
        rows.append({name: value for name, value in row.items() if rng.random() > 0.15})
    return rows


def batch_of(rows, features=MIXED):
    columns = {name: [row.get(name) for row in rows] for name in [*features, "label", "weight"]}
    batch, rejections = build_batch(
        Schema.parse(features), len(rows), columns, columns["label"], columns["weight"]
    )
    assert not rejections
    return batch


def learned(mode, rows=(), features=MIXED, **settings):
    model = Model(Schema.parse(features), ModelSettings(mode=mode, **settings))
    model.learn(batch_of(rows, features))
    return model


classic = partial(learned, "classic")
adaptive = partial(learned, "adaptive")


def taught(features, examples, mode="classic", **settings):
    """A classifier that has learned `(x, y)` or `(x, y, w)` examples one at a time."""
    model = NaiveBayes(features, mode=mode, **settings)
    for example in examples:
        model.learn_one(*example)
    return model


X = {"x": "gaussian"}
XZ = {"x": "gaussian", "z": "gaussian"}
BASE = [(1, "a"), (2, "a"), (8, "b"), (9, "b")]


def two_classes(features=X, row=lambda x, y: {"x": x}, **options):
    return taught(features, [(row(x, y), y) for x, y in BASE], **options)
