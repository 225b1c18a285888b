"""A Python caller's rows with their derived features. Each row enters its keys' history once."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from stream_nb.features.history import late_labels
from stream_nb.model.inputs import now_ms, row_batch
from stream_nb.model.model import Model
from stream_nb.model.saved_evidence import EvidenceTable
from stream_nb.records.batch import Batch
from stream_nb.records.times import TimeReaders

Row = Mapping[str, Any]


class ServedRow(EvidenceTable):
    """The evidence of one prediction, with the row as it was then derived."""

    row: Batch


class CallersRows:
    """The step that turns a caller's rows into batches, with features of their keys' history.

    A caller may predict, serve (`evidence_one`) and learn one row in separate calls. The row must
    enter the history once, and must never see itself there.
    """

    def __init__(self, model: Model, time_field: str | None, time_format: str | None) -> None:
        self._model = model
        self._time_field = time_field
        self.times = TimeReaders(time_format)
        # A row may be predicted just before or just after it is served, and never sees itself.
        self._predicted: Row | None = None
        self._served: tuple[Row, Batch] | None = None

    def to_predict(self, x: Row) -> Batch:
        """Return a row as a batch to predict, and leave the history as it is.

        A row that was just served is already in the history, so the batch derived then is reused.
        """
        if self._served and self._served[0] == x:
            return self._served[1]
        batch = self.peeked(row_batch(self._model.schema, x, self._time_field, self.times))
        self._predicted = dict(x) if self._model.history else None
        self._served = None
        return batch

    def to_serve(self, x: Row) -> Batch:
        """Return a row as a batch to save evidence for, and enter it in the history.

        The batch is kept for a prediction of the same row that may follow, unless one came first.
        """
        was_predicted = self._predicted is not None and self._predicted == x
        batch = self.entered(row_batch(self._model.schema, x, self._time_field, self.times))
        if self._model.history and not was_predicted:
            self._served = dict(x), batch
        return batch

    def to_learn(self, x: Row, y: object, w: object, served: EvidenceTable | None) -> Batch:
        """Return a row as a batch to learn, with the label `y` and the weight `w`.

        A row that was served keeps the features derived then, and only its label enters the
        history. Any other row enters the history now.
        """
        batch = row_batch(self._model.schema, x, self._time_field, self.times, y, w)
        if not (self._model.schema.derives and isinstance(served, ServedRow)):
            return self.entered(batch)
        batch = replace(
            served.row, labels=batch.labels, classes=batch.classes, weights=batch.weights
        )
        if self._model.history:
            self._model.history.enter(late_labels(batch))
        return batch

    def peeked(self, batch: Batch) -> Batch:
        """Fill in the batch's derived features, without entering its rows in the history."""
        if self._model.history:
            self._model.history.peek(batch)
        return batch

    def entered(self, batch: Batch) -> Batch:
        """Fill in the batch's derived features, and enter its rows in the history."""
        self._predicted = self._served = None
        if self._model.history:
            self._model.history.derive(batch, now_ms())
        return batch
