"""Test-then-train in which each label arrives a fixed number of rows after its record."""

from collections import deque

import numpy as np

from stream_nb.model.classifier import Classifier, PendingScores
from stream_nb.model.saved_evidence import EvidenceTable, SavedEvidence
from stream_nb.records.batch import Batch, concatenate

_SAVED_BYTES_PER_CLASS = 2**21


class LabelDelay:
    """A classifier that learns row `i` once row `i + delay` has been predicted."""

    def __init__(self, classifier: Classifier, delay: int) -> None:
        self._classifier = classifier
        self.model = classifier.model
        self._delay = delay
        self._waiting: deque[Batch] = deque()
        self._predicted = self._learned = 0
        # Past the budget, only every so-many-th row saves its evidence.
        width = self.model.evidence_bytes
        self._stride = 1 + delay * width // _SAVED_BYTES_PER_CLASS
        self._table = EvidenceTable.blank(delay // self._stride + 2 if width else 0, width)

    def start(
        self, batch: Batch, saved: SavedEvidence | None = None, *, background: bool = False
    ) -> PendingScores:
        """It saves the rows' evidence itself, so it takes no `saved`."""
        assert saved is None
        if len(batch):
            self._waiting.append(batch)
        return self._advance(batch, self._predicted + len(batch) - self._delay, background)

    def learn(self, batch: Batch, saved: SavedEvidence) -> None:
        self._classifier.learn(batch, saved)

    def finish(self) -> None:
        """Learn the labels that are still on their way."""
        while self._waiting:
            first = self._waiting[0]
            self._advance(first.take(np.arange(0)), self._learned + len(first), False)()

    def _advance(self, events: Batch, learn_to: int, background: bool) -> PendingScores:
        due = self._take_waiting(max(0, learn_to - self._learned))
        rows = concatenate([events.unlabelled(), *due])
        late = np.arange(len(rows)) >= len(events)
        numbers = np.arange(len(rows)) + np.where(
            late, self._learned - len(events), self._predicted
        )
        order = np.argsort(numbers + late * self._delay, kind="stable")
        self._predicted += len(events)
        self._learned += len(rows) - len(events)

        slots = np.full(len(rows), -1)
        if size := len(self._table.levels):
            slots = np.where(numbers % self._stride, -1, numbers // self._stride % size)
        saved = SavedEvidence(late, slots, self._table).take(order)
        pending = self._classifier.start(rows.take(order), saved, background=background)
        return lambda: pending().take(np.flatnonzero(~saved.late))

    def _take_waiting(self, count: int) -> list[Batch]:
        taken = []
        while count:
            batch = self._waiting.popleft()
            if len(batch) > count:
                self._waiting.appendleft(batch.take(np.arange(count, len(batch))))
                batch = batch.take(np.arange(count))
            taken.append(batch)
            count -= len(batch)
        return taken
