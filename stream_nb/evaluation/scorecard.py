"""Test-then-train scores, summed up in constant memory for a given set of classes."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from stream_nb.evaluation.results import NO_PREDICTION, ClassScore, Contender, Metrics, Reliability
from stream_nb.model.scores import Scores
from stream_nb.records.batch import MISSING, Batch, Codes, Floats, Indices, recode

CONFIDENCE_BINS = 10
_SMALLEST_CHANCE = 1e-15
_STRETCHES = 512


def actual_slots(batch: Batch, classes: Sequence[str]) -> Codes:
    """Each label's place among `classes`; one past their end for a class that is not there."""
    slots = {name: slot for slot, name in enumerate(classes)}
    return recode(batch.labels, [slots.get(name, len(slots)) for name in batch.classes])


def losses(probabilities: Floats, actual: Codes) -> Floats:
    """The log loss of each row. A class that the model had not met costs -ln(1e-15)."""
    inside = actual < probabilities.shape[1]
    chances = probabilities[np.arange(len(actual)), actual * inside] * inside
    return np.asarray(-np.log(np.maximum(chances, _SMALLEST_CHANCE)))


def confidence_sums(confidence: Floats, right: Floats) -> Floats:
    """For each bin: its rows, their summed confidence, and how many were right."""
    bins = np.minimum((confidence * CONFIDENCE_BINS).astype(np.int64), CONFIDENCE_BINS - 1)
    return np.array(
        [np.bincount(bins, w, CONFIDENCE_BINS) for w in (None, confidence, right)], float
    )


def calibration_error(sums: Floats) -> float:
    return float(np.abs(sums[1] - sums[2]).sum() / sums[0].sum())


class Scorecard:
    def __init__(self, name: str) -> None:
        self._name = name
        self._confusion = Counter[tuple[str, str]]()
        self._loss = 0.0
        self._bins = np.zeros((3, CONFIDENCE_BINS))
        self._stretch = 1
        self._stretches = np.zeros((2, _STRETCHES), np.int64)  # labelled, right

    def add(self, records: Indices, batch: Batch, scores: Scores) -> None:
        """Score the labelled rows. `records` numbers the rows from 0."""
        self.add_guesses(records, batch, scores.predicted, scores.classes)
        rows = np.flatnonzero(batch.labelled & (scores.known > 0))
        if len(rows):
            actual, chances = actual_slots(batch, scores.classes)[rows], scores.probabilities[rows]
            self._loss += losses(chances, actual).sum()
            right = scores.best(scores.probabilities)[rows] == actual
            self._bins += confidence_sums(chances.max(axis=1), right.astype(float))

    def add_guesses(
        self, records: Indices, batch: Batch, predicted: Codes, names: Sequence[str]
    ) -> None:
        """Score predictions that have no probabilities. They index `names`."""
        rows = np.flatnonzero(batch.labelled)
        if not len(rows):
            return
        width = len(names) + 1
        pairs = batch.labels[rows].astype(np.int64) * width + predicted[rows] - MISSING
        cells, cell_of_row, counts = np.unique(pairs, return_inverse=True, return_counts=True)
        right = []
        for cell, count in zip(cells.tolist(), counts.tolist(), strict=True):
            actual, guess = batch.classes[cell // width], cell % width + MISSING
            self._confusion[actual, NO_PREDICTION if guess < 0 else names[guess]] += count
            right.append(guess >= 0 and actual == names[guess])
        self._widen(int(records[rows].max()) + 1)
        stretches = records[rows] // self._stretch
        self._stretches[0] += np.bincount(stretches, minlength=_STRETCHES)
        self._stretches[1] += np.bincount(
            stretches[np.array(right)[cell_of_row]], minlength=_STRETCHES
        )

    def contender(self, records: int) -> Contender:
        self._widen(records)
        ends = np.minimum(np.arange(1, -(-records // self._stretch) + 1) * self._stretch, records)
        return Contender(self._name, self._metrics(), ends, *self._stretches[:, : len(ends)])

    def reliability(self) -> Reliability:
        counts, confidence, right = self._bins
        divisor = np.where(counts > 0, counts, np.nan)
        return Reliability(counts.astype(np.int64), confidence / divisor, right / divisor)

    def _widen(self, records: int) -> None:
        while records > self._stretch * _STRETCHES:
            merged = self._stretches.reshape(2, -1, 2).sum(axis=2)
            self._stretches = np.hstack([merged, np.zeros_like(merged)])
            self._stretch *= 2

    def _metrics(self) -> Metrics:
        if not (total := self._confusion.total()):
            return Metrics(0, None, None, None, None, None, None, {}, {})
        confusion: dict[str, dict[str, int]] = {}
        occurred, said = Counter[str](), Counter[str]()
        for (actual, predicted), count in sorted(self._confusion.items()):
            confusion.setdefault(actual, {})[predicted] = count
            occurred[actual] += count
            said[predicted] += count
        classes = {}
        for name in sorted(
            {*occurred, *said.keys() - {NO_PREDICTION}}, key=lambda n: (-occurred[n], n)
        ):
            hits, support, guesses = self._confusion[name, name], occurred[name], said[name]
            precision, recall = hits / max(guesses, 1), hits / max(support, 1)
            classes[name] = ClassScore(support, precision, recall, 2 * hits / (support + guesses))
        accuracy = int(self._stretches[1].sum()) / total
        by_chance = sum(count * said[name] for name, count in occurred.items()) / total**2
        with_chances = self._bins[0].sum()
        return Metrics(
            labelled=total,
            accuracy=accuracy,
            balanced_accuracy=sum(score.recall for score in classes.values()) / len(occurred),
            macro_f1=sum(score.f1 for score in classes.values()) / len(classes),
            kappa=(accuracy - by_chance) / (1 - by_chance) if by_chance < 1 else None,
            log_loss=float(self._loss / with_chances) if with_chances else None,
            ece=calibration_error(self._bins) if with_chances else None,
            confusion=confusion,
            classes=classes,
        )
