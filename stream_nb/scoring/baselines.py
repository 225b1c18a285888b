"""Two guesses that need no features: the commonest label so far, and the last one."""

from dataclasses import replace

import numpy as np

from stream_nb.kernels.jit import entry_point
from stream_nb.model.classifier import Classifier, PendingScores
from stream_nb.model.saved_evidence import SavedEvidence
from stream_nb.records.batch import MISSING, Batch, Codes, Indices
from stream_nb.scoring.class_codes import ClassCodes

_MAJORITY, _LAST = range(2)


class Baselines:
    """Guesses each label from the earlier ones, in the codes of its `classes`. Never `other`."""

    def __init__(self) -> None:
        self.classes = ClassCodes()
        self._counts = np.zeros(self.classes.other, np.int64)
        self._held = np.full(2, MISSING, np.int32)

    def guess(self, labels: Codes) -> tuple[Codes, Codes]:
        """Return the majority class and the last label before each row, and count its label."""
        guesses = np.empty((2, len(labels)), np.int32)
        _guess(np.array(labels, np.int32), self._counts, self._held, guesses)
        return guesses[_MAJORITY], guesses[_LAST]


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
        """Guess for each row of a batch, and learn the labels that it has."""
        baselines = self.baselines
        return baselines.guess(baselines.classes.encode_labels(batch.labels, batch.classes))


@entry_point
def _guess(labels: Codes, counts: Indices, held: Codes, guesses: Codes) -> None:
    """Write each row's two guesses, and then count its label. A tie keeps the old majority."""
    for row, label in enumerate(labels):
        majority = held[_MAJORITY]
        guesses[_MAJORITY, row], guesses[_LAST, row] = majority, held[_LAST]
        if 0 <= label < len(counts):
            counts[label] += 1
            held[_LAST] = label
            if majority == MISSING or counts[label] > counts[majority]:
                held[_MAJORITY] = label
