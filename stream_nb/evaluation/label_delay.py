"""Test-then-train in which each label arrives a fixed number of rows after its record."""

from collections import deque

import numpy as np

from stream_nb.model.decisions import DecisionSettings, run_and_decide
from stream_nb.model.model import Model
from stream_nb.model.saved_evidence import Lateness, Served
from stream_nb.model.scores import Scores
from stream_nb.records.batch import Batch, concatenate

_KEPT_BYTES_PER_CLASS = 2**21


class DelayedLabels:
    """Row `i` is learned once row `i + delay` has been predicted, however rows are batched."""

    def __init__(self, model: Model, delay: int, decisions: DecisionSettings | None = None) -> None:
        self._model = model
        self._delay = delay
        self._decisions = decisions or DecisionSettings()
        self._waiting: deque[Batch] = deque()
        self._predicted = self._learned = 0
        # Past the budget, only every so-many-th row keeps its evidence.
        self._stride = 1 + delay * model.views // _KEPT_BYTES_PER_CLASS
        self._served = Served.blank(delay // self._stride + 2 if model.views else 0, model.views)

    def run(self, batch: Batch) -> Scores:
        """The predictions for these rows."""
        if len(batch):
            self._waiting.append(batch)
        return self._advance(batch, self._predicted + len(batch) - self._delay)

    def finish(self) -> None:
        """Learn the labels that are still on their way."""
        while self._waiting:
            first = self._waiting[0]
            self._advance(first.take(np.arange(0)), self._learned + len(first))

    def _advance(self, events: Batch, learn_to: int) -> Scores:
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
        if size := len(self._served.levels):
            slots = np.where(numbers % self._stride, -1, numbers // self._stride % size)
        lateness = Lateness(late, slots, self._served).take(order)
        scores = run_and_decide(self._model, self._decisions, rows.take(order), lateness)
        return scores.take(np.flatnonzero(~lateness.late))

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
