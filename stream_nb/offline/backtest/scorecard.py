"""Test-then-train scores, summed up in bounded memory."""

from collections import Counter
from dataclasses import replace

import numpy as np

from stream_nb.offline.backtest.results import (
    ClassScore,
    Contender,
    Metrics,
    Reliability,
)
from stream_nb.records.batch import Codes, Indices, Mask
from stream_nb.scoring.class_codes import RARE, ClassCodes
from stream_nb.scoring.names import NO_PREDICTION, OTHER_CLASSES, class_key
from stream_nb.scoring.outcomes import Confusion, Outcomes, Totals
from stream_nb.scoring.ranking import Ranking

_STRETCHES = 512


class _Counts:
    def __init__(self, codes: int) -> None:
        self.cells = Counter[tuple[int, int]]()  # by the actual and the predicted code
        self.hits = np.zeros(codes, np.int64)

    def add(self, actual: Codes, predicted: Codes, right: Mask) -> None:
        self.hits += np.bincount(actual[right], minlength=len(self.hits))
        width = len(self.hits) + 1
        cells = actual.astype(np.int64) * width + predicted % width
        for cell, count in np.transpose(np.unique(cells, return_counts=True)).tolist():
            self.cells[divmod(cell, width)] += count


class Scorecard:
    """The *warm-up* is the labelled records that were predicted before anything was learned."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._classes = ClassCodes()
        self._support, self._informed = np.zeros((2, self._classes.other + 1), np.int64)
        self._warm_up, self._after = _Counts(len(self._support)), _Counts(len(self._support))
        self._totals, self._ranking = Totals(), Ranking()
        self._stretch = 1
        self._stretches = np.zeros((2, _STRETCHES), np.int64)  # labelled, right

    def add(self, records: Indices, outcomes: Outcomes, warming: Mask) -> None:
        """For each row of the outcomes' batch: its number from 0, and whether it is warm-up."""
        rows, classes, actual, predicted, marks, chances, _ = outcomes
        if not len(rows):
            return
        self._totals.add(marks)
        actual = self._classes.encode_labels(actual, classes)
        predicted, right = self._classes.encode(predicted, classes), marks.right
        self._support += np.bincount(actual, minlength=len(self._support))
        if chances.size:
            self._ranking.add(outcomes)
            self._informed += np.bincount(actual[marks.confidence > 0], None, len(self._support))
        self._widen(int(records[rows].max()) + 1)
        if (early := warming[rows]).any():
            self._warm_up.add(actual[early], predicted[early], right[early])
            rows, actual, predicted = rows[~early], actual[~early], predicted[~early]
            right = right[~early]
        self._after.add(actual, predicted, right)
        stretches = records[rows] // self._stretch
        self._stretches[0] += np.bincount(stretches, minlength=_STRETCHES)
        self._stretches[1] += np.bincount(stretches[right], minlength=_STRETCHES)

    @property
    def warm_up(self) -> int:
        return self._warm_up.cells.total()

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
        whole, after = self._metrics(self._warm_up, self._after), self._metrics(self._after)
        labelled, right = self._stretches[:, : len(ends)]
        return Contender(self._name, whole, after, ends, labelled, right)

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
                names[code] = class_key(name)
        return names

    def _metrics(self, *parts: _Counts) -> Metrics:
        names, cells, right = self._names(), Confusion(), Counter[str]()
        for part in parts:
            for (row, column), count in part.cells.items():
                cells[names[row], names[column]] += count
            for name, count in zip(names, part.hits.tolist(), strict=False):
                right[name] += count
        if not (total := cells.total()):
            return Metrics(0, None, None, None, None, None, None, {}, {})
        totals, accuracy = self._totals, right.total() / total
        informed = dict(zip(names, self._informed.tolist(), strict=False))
        confusion: dict[str, dict[str, int]] = {}
        occurred, said = Counter[str](), Counter[str]()
        for (actual, predicted), count in sorted(cells.items()):
            confusion.setdefault(actual, {})[predicted] = count
            occurred[actual] += count
            said[predicted] += count
        classes, own_names = {}, {class_key(name): name for name in self._classes.names}
        for name in sorted(
            {*occurred, *said.keys() - {NO_PREDICTION}}, key=lambda n: (-occurred[n], n)
        ):
            hits, support, guesses = right[name], occurred[name], said[name]
            precision, recall = hits / max(guesses, 1), hits / max(support, 1)
            pool = name == OTHER_CLASSES
            ranks = None if pool else self._ranking.ranks(own_names[name], informed[name])
            ranking = (ranks.average_precision, ranks.roc_auc) if ranks else (None, None)
            f1 = 2 * hits / (support + guesses)
            classes[name] = ClassScore(support, precision, recall, f1, *ranking)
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
