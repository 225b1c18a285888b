"""Test-then-train scores, summed up in bounded memory."""

from collections import Counter
from dataclasses import replace

import numpy as np

from stream_nb.evaluation.class_codes import RARE, ClassCodes
from stream_nb.evaluation.results import (
    NO_PREDICTION,
    OTHER_CLASSES,
    ClassScore,
    Contender,
    Metrics,
    Reliability,
)
from stream_nb.evaluation.verdicts import Confusion, Totals, Verdicts
from stream_nb.records.batch import Indices

_STRETCHES = 512


class Scorecard:
    def __init__(self, name: str) -> None:
        self._name = name
        self._classes = ClassCodes()
        self._cells = Counter[tuple[int, int]]()  # by the actual and the predicted code
        self._support, self._hits = np.zeros((2, self._classes.other + 1), np.int64)
        self._totals = Totals()
        self._stretch = 1
        self._stretches = np.zeros((2, _STRETCHES), np.int64)  # labelled, right

    def add(self, records: Indices, verdicts: Verdicts) -> None:
        """`records` numbers the rows of the verdicts' batch, from 0."""
        rows, classes, actual, predicted, marks = verdicts
        if not len(rows):
            return
        self._totals.add(marks)
        actual = self._classes.encode_labels(actual, classes)
        predicted, width = self._classes.encode(predicted, classes), len(self._hits) + 1
        self._support += np.bincount(actual, minlength=len(self._support))
        self._hits += np.bincount(actual[marks.right], minlength=len(self._hits))
        cells = actual.astype(np.int64) * width + predicted % width
        for cell, count in np.transpose(np.unique(cells, return_counts=True)).tolist():
            self._cells[divmod(cell, width)] += count
        self._widen(int(records[rows].max()) + 1)
        stretches = records[rows] // self._stretch
        self._stretches[0] += np.bincount(stretches, minlength=_STRETCHES)
        self._stretches[1] += np.bincount(stretches[marks.right], minlength=_STRETCHES)

    @property
    def pooled(self) -> bool:
        """Whether there were too many classes to score each one apart."""
        return bool(self._support[self._classes.other])

    @property
    def stray_labels(self) -> int:
        """How many labels were of a rare class, or of one that found no room."""
        support = self._support[:-1]
        return int(support[support <= RARE].sum() + self._support[-1])

    def contender(self, records: int) -> Contender:
        self._widen(records)
        ends = np.minimum(np.arange(1, -(-records // self._stretch) + 1) * self._stretch, records)
        return Contender(self._name, self._metrics(), ends, *self._stretches[:, : len(ends)])

    def reliability(self) -> Reliability:
        counts, confidence, right = self._totals.bins
        divisor = np.where(counts > 0, counts, np.nan)
        return Reliability(counts.astype(np.int64), confidence / divisor, right / divisor)

    def _widen(self, records: int) -> None:
        while records > self._stretch * _STRETCHES:
            merged = self._stretches.reshape(2, -1, 2).sum(axis=2)
            self._stretches = np.hstack([merged, np.zeros_like(merged)])
            self._stretch *= 2

    def _names(self) -> list[str]:
        """By code, and then no prediction. Once any class is pooled, so are the rare ones."""
        names = [OTHER_CLASSES] * len(self._support) + [NO_PREDICTION]
        for code, name in enumerate(self._classes.names):
            if not self.pooled or self._support[code] > RARE:
                names[code] = name
        return names

    def _metrics(self) -> Metrics:
        totals, total = self._totals, self._totals.labelled
        if (accuracy := totals.accuracy) is None:
            return Metrics(0, None, None, None, None, None, None, {}, {})
        names, cells, right = self._names(), Confusion(), Counter[str]()
        for (row, column), count in self._cells.items():
            cells[names[row], names[column]] += count
        for name, count in zip(names, self._hits.tolist(), strict=False):
            right[name] += count
        confusion: dict[str, dict[str, int]] = {}
        occurred, said = Counter[str](), Counter[str]()
        for (actual, predicted), count in sorted(cells.items()):
            confusion.setdefault(actual, {})[predicted] = count
            occurred[actual] += count
            said[predicted] += count
        classes = {}
        for name in sorted(
            {*occurred, *said.keys() - {NO_PREDICTION}}, key=lambda n: (-occurred[n], n)
        ):
            hits, support, guesses = right[name], occurred[name], said[name]
            precision, recall = hits / max(guesses, 1), hits / max(support, 1)
            classes[name] = ClassScore(support, precision, recall, 2 * hits / (support + guesses))
        by_chance = sum(count * said[name] for name, count in occurred.items()) / total**2
        metrics = Metrics(
            labelled=total,
            accuracy=accuracy,
            balanced_accuracy=sum(score.recall for score in classes.values()) / len(occurred),
            macro_f1=sum(score.f1 for score in classes.values()) / len(classes),
            kappa=(accuracy - by_chance) / (1 - by_chance) if by_chance < 1 else None,
            log_loss=totals.log_loss,
            ece=totals.calibration_error,
            confusion=confusion,
            classes=classes,
        )
        if self.pooled:  # these need every class's own counts
            return replace(metrics, balanced_accuracy=None, macro_f1=None, kappa=None)
        return metrics
