"""How predictions are scored against labels, for the metrics and for a replay alike."""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from stream_nb.records.batch import Batch, Codes, Floats, Indices, Mask, recode
from stream_nb.records.segment_values import SegmentValues, take_segments

# Whether the label came with its record, or was joined later to the prediction that was served.
Basis = Literal["on_arrival", "as_served"]

CONFIDENCE_BINS = 10
_SMALLEST_CHANCE = 1e-15  # what a class that the model had not met is charged


class Marks(NamedTuple):
    """How good each prediction was, with a row for each label."""

    right: Mask
    loss: Floats
    confidence: Floats  # in the likeliest class; 0 where there were no probabilities
    likeliest_right: Mask  # differs from `right` under thresholds, costs and abstention

    def last(self, count: int) -> "Marks":
        return Marks._make(column[-count:] for column in self)


NO_MARKS = Marks(np.empty(0, np.bool_), np.empty(0), np.empty(0), np.empty(0, np.bool_))


def join_marks(parts: Iterable[Marks]) -> Marks:
    return Marks._make(map(np.concatenate, zip(*parts, strict=True)))


class Outcomes(NamedTuple):
    """The labelled rows of a batch, held against their predictions."""

    rows: Indices
    classes: list[str]  # the classifier's, then any other labels
    actual: Codes
    predicted: Codes  # MISSING where there was no prediction
    marks: Marks
    chances: Floats  # (rows, the classifier's classes); no columns where it gives no probabilities
    segments: SegmentValues  # of the fields in `goal.segments`

    def where(self, kept: Mask) -> "Outcomes":
        if kept.all():
            return self
        return Outcomes(
            self.rows[kept],
            self.classes,
            self.actual[kept],
            self.predicted[kept],
            Marks._make(column[kept] for column in self.marks),
            self.chances[kept],
            take_segments(self.segments, kept),
        )


def mark_predictions(
    batch: Batch,
    classes: Sequence[str],
    predicted: Codes,
    probabilities: Floats | None = None,
    segments: SegmentValues | None = None,
) -> Outcomes:
    """Hold the predictions of a batch's labelled rows against their labels.

    `classes` names the columns of `probabilities`, and `predicted` indexes it.
    """
    rows = batch.labelled.nonzero()[0]
    slots = {name: slot for slot, name in enumerate(classes)}
    actual = recode(batch.labels[rows], [slots.setdefault(n, len(slots)) for n in batch.classes])
    predicted = predicted[rows]
    right = actual == predicted
    if probabilities is None or not len(classes):
        chances = np.empty((len(rows), 0))
        marks = Marks(right, np.zeros(len(rows)), np.zeros(len(rows)), right)
    else:
        each = np.arange(len(rows))
        chances = probabilities.take(rows, 0)
        known = actual < len(classes)
        likeliest = chances.argmax(axis=1)
        chance_of_label = np.where(known, chances[each, np.where(known, actual, 0)], 0.0)
        loss = -np.log(np.maximum(chance_of_label, _SMALLEST_CHANCE))
        marks = Marks(right, loss, chances[each, likeliest], actual == likeliest)
    segments = take_segments(segments or {}, rows)
    return Outcomes(rows, list(slots), actual, predicted, marks, chances, segments)


class Totals:
    """Sums of marks, which give accuracy, log loss and the expected calibration error.

    A score is None until there is something to compute it from.
    """

    def __init__(self, marks: Marks = NO_MARKS) -> None:
        self.labelled = self.right = 0
        self._loss = 0.0
        # For each bin of confidence: its rows, their summed confidence, and how many were right.
        self.bins = np.zeros((3, CONFIDENCE_BINS))
        self.add(marks)

    def add(self, marks: Marks) -> None:
        self.labelled += len(marks.right)
        self.right += int(marks.right.sum())
        informed = marks.confidence > 0
        confidence = marks.confidence[informed]
        self._loss += float(marks.loss[informed].sum())
        bins = np.minimum((confidence * CONFIDENCE_BINS).astype(np.int64), CONFIDENCE_BINS - 1)
        weights = None, confidence, marks.likeliest_right[informed]
        self.bins += [np.bincount(bins, weight, CONFIDENCE_BINS) for weight in weights]

    def merge(self, other: "Totals") -> None:
        self.labelled += other.labelled
        self.right += other.right
        self._loss += other._loss
        self.bins += other.bins

    @property
    def accuracy(self) -> float | None:
        return self.right / self.labelled if self.labelled else None

    @property
    def log_loss(self) -> float | None:
        return self._mean(self._loss)

    @property
    def calibration_error(self) -> float | None:
        return self._mean(np.abs(self.bins[1] - self.bins[2]).sum())

    def _mean(self, total: float) -> float | None:
        """Divide by the number of predictions that had probabilities."""
        return float(total / self.bins[0].sum()) if self.bins[0].any() else None
