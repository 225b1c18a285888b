"""What the report shows of the goal: its scores in tables, and over time."""

from typing import NamedTuple

import numpy as np

from stream_nb.offline.backtest.judgement import Scores
from stream_nb.offline.backtest.results import Results
from stream_nb.records.batch import Indices

_DAY_MS = 86_400_000
_COUNT = ",.0f"
_SHARE = ".1%"
# Each score's heading and format, in the order of the columns.
_COLUMNS = {
    "labelled": ("Labels", _COUNT),
    "cost": ("Cost a record", ".3g"),
    "average_precision": ("Average precision", ".3f"),
    "answered": ("Answered", _SHARE),
    "answered_accuracy": ("Right when answered", _SHARE),
    "support": ("To find", _COUNT),
    "caught": ("Caught", _COUNT),
    "false_alarms": ("False alarms", _COUNT),
    "recall": ("Recall", _SHARE),
    "precision": ("Precision", _SHARE),
    "accuracy": ("Accuracy", _SHARE),
}


class Ratio(NamedTuple):
    """A score over time, as two counts for each stretch of records."""

    name: str
    parts: Indices
    wholes: Indices


def columns(scores: Scores) -> dict[str, tuple[str, str]]:
    """Return the heading and format of each score. Accuracy shows only where it is the measure."""
    shown = {key: column for key, column in _COLUMNS.items() if key in scores}
    if shown.keys() - {"labelled", "accuracy"}:
        del shown["accuracy"]
    return shown


def ratios(results: Results) -> list[Ratio]:
    """Return the goal's scores over time, or none if the goal is accuracy."""
    series = results.model.series
    verdict = results.judgement.verdict
    if series is None:
        return []
    if verdict.measure == "answered":
        return [
            Ratio("Right when answered", series.right, series.answered),
            Ratio("Answered", series.answered, series.labelled),
        ]
    own = series.classes.get(verdict.sought or "")
    if own is None:
        return []
    return [Ratio("Recall", own.caught, own.support), Ratio("Precision", own.caught, own.flagged)]


def records_per_day(results: Results) -> float | None:
    """Return the stream's rate since the warm-up, in record time, if its records have times."""
    series = results.model.series
    if series is None or series.times is None:
        return None
    first = max((results.settled_from or 0) - results.conditions.skipped, 0)
    start = min(int(np.searchsorted(series.ends, first)), len(series.ends) - 1)
    days = (series.times[-1] - series.times[start]) / _DAY_MS
    return float((series.ends[-1] - series.ends[start]) / days) if days else None
