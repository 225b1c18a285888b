"""Seeded streams of 20 mixed features, and the changes that a drift detector must find."""

from dataclasses import replace

import numpy as np

from stream_nb.drift.watch import DriftWatch
from stream_nb.model.classifier import DecidingModel
from stream_nb.model.model import Model
from stream_nb.model.settings import ModelSettings
from stream_nb.offline.backtest.label_delay import LabelDelay
from stream_nb.records.batch import Bag, Batch, recode
from stream_nb.records.columns import build_batch
from stream_nb.records.schema import Schema
from stream_nb.scoring.outcomes import mark_predictions

KINDS = {
    "n": ("gaussian", 10),
    "c": ("categorical", 6),
    "f": ("bernoulli", 3),
    "t": ("multinomial", 1),
}
SCHEMA = Schema.parse({f"{p}{i}": kind for p, (kind, count) in KINDS.items() for i in range(count)})
CARDINALITIES = (2, 3, 5, 12, 50, 2000)
WORDS, WORDS_A_ROW = 5000, 6


def _zipf(rng, size, count):
    return np.minimum(np.exp(rng.random(count) * np.log(size + 1)).astype(np.int32) - 1, size - 1)


def stationary(rng, rows, positives=0.3, gap=0.6):
    """The label moves five numbers by `gap` deviations, and one flag."""
    labels = (rng.random(rows) < positives).astype(np.int32)
    numbers = rng.normal(size=(rows, 10))
    numbers[:, 5:] += gap * labels[:, None]
    numbers[:, 1] = np.exp(2 * numbers[:, 1])  # money
    numbers[:, 2] = rng.poisson(0.3, rows)  # mostly 0
    numbers[rng.random(rows) < 0.3, 3] = np.nan
    categories = [_zipf(rng, size, rows) for size in CARDINALITIES]
    categories += [rng.random(rows) < share for share in (0.5, 0.01, 0.2 + 0.2 * labels)]
    # Each of a row's words comes from a part of the vocabulary of its own, so none repeats.
    words = _zipf(rng, WORDS // WORDS_A_ROW, (rows, WORDS_A_ROW)) * WORDS_A_ROW + np.arange(
        WORDS_A_ROW
    )
    bag = Bag(
        np.arange(rows + 1) * WORDS_A_ROW, words.ravel().astype(np.int32), np.ones(words.size)
    )
    terms = [[f"v{i}" for i in range(size)] for size in CARDINALITIES]
    terms += [("false", "true")] * 3 + [[f"w{i}" for i in range(WORDS)]]
    table = np.column_stack(categories).astype(np.int32)
    return Batch(SCHEMA, numbers, table, (bag,), tuple(terms), labels, ["no", "yes"], np.ones(rows))


def _number(column, change):
    def changed(rng, batch):
        batch.numbers[:, column] = change(batch.numbers[:, column])
        return batch

    return f"n{column}", changed


def _new_category(column):
    def changed(rng, batch):
        terms = list(batch.terms)
        batch.categories[rng.random(len(batch)) < 0.2, column] = len(terms[column])
        terms[column] = [*terms[column], "new"]
        return replace(batch, terms=tuple(terms))

    return f"c{column}", changed


def _category_goes_missing(rng, batch):
    batch.categories[:, 2] = recode(batch.categories[:, 2], [-1] * CARDINALITIES[2])
    return batch


def _other_language(rng, batch):
    return replace(batch, terms=(*batch.terms[:-1], [f"x{word}" for word in batch.terms[-1]]))


# Each names the one feature that changes.
FEATURE_CHANGES = {
    "a shift of half a deviation": _number(0, lambda x: x + 0.5),
    "a change of units": _number(1, lambda x: x * 100),
    "a number goes missing": _number(3, lambda x: np.nan),
    "a category goes missing": ("c2", _category_goes_missing),
    "a new category takes 20% of 5": _new_category(2),
    "a new category takes 20% of 2,000": _new_category(5),
    "text in another language": ("t0", _other_language),
}


def one_telling_feature(rng, rows, swap_at):
    """It gives 98% accuracy. The two labels swap at that row."""
    side = rng.random(rows) < 0.5
    labels = np.where(side ^ (np.arange(rows) >= swap_at), "yes", "no").tolist()
    columns = {"x": rng.normal(4.11 * side)}
    return build_batch(Schema.parse({"x": "gaussian"}), rows, columns, labels)[0]


class Watched:
    """A learning model under a drift watch. Its labels may be so many rows late."""

    def __init__(self, mode="adaptive", schema=SCHEMA, delay=0):
        self.model = Model(schema, ModelSettings(mode=mode))
        self.watch = DriftWatch(schema)
        self._learner = LabelDelay(DecidingModel(self.model), delay) if delay else self.model

    def feed(self, batch):
        """The batch's alarms."""
        scores = self._learner.start(batch)()
        outcomes = mark_predictions(batch, scores.classes, scores.predicted)
        return self.watch.update("on_arrival", batch, scores, outcomes)


def outcomes(rng, count, error_rate):
    """Arguments for `ConceptDrift.update`: two even classes, wrong at that rate."""
    labels = rng.integers(2, size=count).astype(np.int32)
    wrong = rng.random(count) < error_rate
    return np.arange(count), labels, ["no", "yes"], wrong, wrong
