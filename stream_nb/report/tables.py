"""What the report's tables show, cut to a size that can be read."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stream_nb.evaluation.results import NO_PREDICTION, Curve, DriftMark, Metrics

MOST_MATRIX_CLASSES = 15
MOST_MARKS_LISTED = 150
ROUND_THRESHOLDS = (0.001, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 0.8, 0.9, 0.95, 0.99, 0.999)
DRIFT_KINDS = {
    "concept": "the model's error rate changed",
    "feature": "a feature's values changed",
    "prediction": "the mix of predictions changed",
}


@dataclass(frozen=True)
class Matrix:
    classes: list[str]
    extra_columns: list[str]
    rows: dict[str, list[int]]  # by actual class: a count for each class, then each extra column


@dataclass(frozen=True)
class TradeOff:
    threshold: float
    precision: float
    recall: float
    found: int


@dataclass(frozen=True)
class DriftGroup:
    kind: str
    meaning: str
    count: int
    listed: list[DriftMark]
    features: Counter[str]


def confusion_matrix(metrics: Metrics) -> Matrix:
    """The most frequent classes. Each row still adds up to its class's support."""
    classes = list(metrics.classes)[:MOST_MATRIX_CLASSES]
    actual = {name: metrics.confusion[name] for name in classes if name in metrics.confusion}
    rows = {name: [row.get(column, 0) for column in classes] for name, row in actual.items()}
    unanswered = [row.get(NO_PREDICTION, 0) for row in actual.values()]
    elsewhere = [
        sum(row.values()) - sum(rows[name]) - row.get(NO_PREDICTION, 0)
        for name, row in actual.items()
    ]
    extra_columns = []
    for heading, counts in (("any other", elsewhere), ("no answer", unanswered)):
        if any(counts):
            extra_columns.append(heading)
            for cells, count in zip(rows.values(), counts, strict=True):
                cells.append(count)
    return Matrix(classes, extra_columns, rows)


def round_thresholds(curve: Curve) -> list[TradeOff]:
    """The curve's own points nearest to round thresholds: nothing is interpolated."""
    if not len(curve.thresholds):
        return []
    nearest = np.abs(curve.thresholds[:, None] - ROUND_THRESHOLDS).argmin(axis=0)
    return [
        TradeOff(
            curve.thresholds[index], curve.precision[index], curve.recall[index], curve.found[index]
        )
        for index in np.unique(nearest).tolist()
        if not np.isnan(curve.precision[index])
    ]


def drift_groups(drift: Sequence[DriftMark]) -> list[DriftGroup]:
    groups = []
    for kind, meaning in DRIFT_KINDS.items():
        if marks := [mark for mark in drift if mark.kind == kind]:
            spread = np.linspace(0, len(marks) - 1, min(len(marks), MOST_MARKS_LISTED))
            listed = [marks[round(place)] for place in spread]
            features = Counter(mark.feature for mark in marks if mark.feature)
            groups.append(DriftGroup(kind, meaning, len(marks), listed, features))
    return groups
