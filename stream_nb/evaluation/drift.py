"""Drift alarms for a stream of scored batches."""

from typing import NamedTuple

import numpy as np

from stream_nb.evaluation.recent import RecentAccuracy
from stream_nb.evaluation.scorecard import actual_slots
from stream_nb.model.scores import Scores
from stream_nb.records.batch import Batch
from stream_nb.records.schema import Schema


class Alarm(NamedTuple):
    row: int
    kind: str
    feature: str | None
    message: str


class DriftWatch:
    def __init__(self, schema: Schema) -> None:
        self._recent = RecentAccuracy()

    def update(self, batch: Batch, scores: Scores) -> list[Alarm]:
        rows = np.flatnonzero(batch.labelled)
        rises = self._recent.update((actual_slots(batch, scores.classes) == scores.predicted)[rows])
        return [Alarm(int(rows[at]), "concept", None, "the error rate rose") for at in rises]
