"""What the report's tables show, cut to a size that can be read."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stream_nb.offline.backtest.results import DRIFT_KINDS, DriftMark, Metrics, Results
from stream_nb.offline.backtest.thresholds import Curve, is_enough
from stream_nb.scoring.names import NO_PREDICTION

MOST_MATRIX_CLASSES = 15
MOST_MARKS_LISTED = 150


@dataclass(frozen=True)
class Matrix:
    """A confusion matrix as it is shown."""

    classes: list[str]
    extra_columns: list[str]
    rows: dict[str, list[int]]  # by actual class: a count for each class, then each extra column


@dataclass(frozen=True)
class DriftGroup:
    """The alarms of one kind, of which only some may be listed."""

    kind: str
    meaning: str
    count: int
    listed: list[DriftMark]
    features: Counter[str]


def confusion_matrix(metrics: Metrics) -> Matrix:
    """Return the matrix of the most frequent classes. Each row still adds up to its support."""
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


def threshold_curves(results: Results) -> dict[str, Curve]:
    """Return the curves of the classes that have records enough to choose a threshold by."""
    metrics = results.leading(results.model)
    return {
        name: curve
        for name, curve in results.curves.items()
        if name in metrics.classes and is_enough(metrics.classes[name].support, metrics.labelled)
    }


def drift_groups(drift: Sequence[DriftMark]) -> list[DriftGroup]:
    """Group the alarms by kind. Of very many, those listed are spread from first to last."""
    groups = []
    for kind, meaning in DRIFT_KINDS.items():
        if marks := [mark for mark in drift if mark.kind == kind]:
            spread = np.linspace(0, len(marks) - 1, min(len(marks), MOST_MARKS_LISTED))
            listed = [marks[round(place)] for place in spread]
            features = Counter(mark.feature for mark in marks if mark.feature)
            groups.append(DriftGroup(kind, meaning, len(marks), listed, features))
    return groups
