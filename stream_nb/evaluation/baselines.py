"""Two guesses that need no features: the commonest label so far, and the last one."""

from dataclasses import replace

import numpy as np

from stream_nb.evaluation.class_codes import ClassCodes
from stream_nb.model.classifier import Classifier, PendingScores
from stream_nb.model.saved_evidence import SavedEvidence
from stream_nb.records.batch import MISSING, Batch, Codes, Indices


class Baselines:
    """It takes labels, and guesses, in the codes of its `classes`. It never guesses `other`."""

    def __init__(self) -> None:
        self.classes = ClassCodes()
        self._counts = np.zeros(self.classes.other, np.int64)
        self._highest = 0
        self._majority = self._last = MISSING

    def guess(self, labels: Codes) -> tuple[Codes, Codes]:
        """Each row's majority and last label, from before its own."""
        rows = np.flatnonzero((labels >= 0) & (labels != self.classes.other))
        arrived = labels[rows]
        running = self._count(arrived)
        # The majority changes only when a class's count passes every count before it.
        highest = np.maximum.accumulate(np.concatenate([[self._highest], running]))
        passing = running > highest[:-1]
        self._highest = int(highest[-1])
        majority, self._majority = _carried(
            len(labels), rows[passing], arrived[passing], self._majority
        )
        last, self._last = _carried(len(labels), rows, arrived, self._last)
        return majority, last

    def _count(self, arrived: Codes) -> Indices:
        """For each label, how often its class has now occurred."""
        order = np.argsort(arrived, kind="stable")
        grouped = arrived[order]
        running = self._counts[arrived]
        running[order] += np.arange(1, len(order) + 1) - grouped.searchsorted(grouped)
        np.maximum.at(self._counts, arrived, running)
        return running


class WithBaselines:
    """A classifier whose scores carry the baselines' guesses, made from the same labels."""

    def __init__(self, classifier: Classifier) -> None:
        self._classifier = classifier
        self.model = classifier.model
        self.baselines = Baselines()

    def start(
        self, batch: Batch, saved: SavedEvidence | None = None, *, background: bool = False
    ) -> PendingScores:
        pending = self._classifier.start(batch, saved, background=background)
        guesses = np.column_stack(self._guess(batch))
        return lambda: replace(pending(), baseline_guesses=guesses)

    def learn(self, batch: Batch, saved: SavedEvidence) -> None:
        self._classifier.learn(batch, saved)
        self._guess(batch)

    def _guess(self, batch: Batch) -> tuple[Codes, Codes]:
        baselines = self.baselines
        return baselines.guess(baselines.classes.encode_labels(batch.labels, batch.classes))


def _carried(rows: int, changed_after: Indices, values: Codes, before: int) -> tuple[Codes, int]:
    """At each row, the value as last changed; and the value after them all."""
    history = np.concatenate([[before], values]).astype(np.int32)
    return history[changed_after.searchsorted(np.arange(rows))], int(history[-1])
