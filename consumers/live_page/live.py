"""What the live page shows: the present, and enough of the past to draw it."""

import threading
from collections import deque
from collections.abc import Sequence

import msgspec

from stream_nb.scoring.names import short_names

from ..metrics.monitor import Monitor, Reading
from .findings import Finding, Judge
from .standing import Standing, standings
from .wording import SKIPPED, skipped

SAMPLE_EVERY_S = 1
HISTORY_POINTS = 900
_RATE_POINTS = 10  # records are counted a step at a time, so a shorter rate would jump about


class Point(msgspec.Struct):
    time: float
    # Totals since the process started.
    records: float
    labelled: float
    unlabelled: float
    rate: float | None  # records a second
    lag: float | None  # with blocked records; None while it owns no partition
    scores: dict[str, dict[str, float | None]]  # by basis: the model's and the baselines' accuracy
    expected: float | None
    waiting: float | None  # events


class LiveView:
    def __init__(self, monitor: Monitor) -> None:
        self._monitor, self._judge, self._lock = monitor, Judge(), threading.Lock()
        self._history: deque[Point] = deque(maxlen=HISTORY_POINTS)

    def sample(self) -> None:
        with self._lock:
            self._history.append(self._look()[-1])

    def json(self) -> bytes:
        with self._lock:
            reading, bases, findings, now = self._look()
            history = list(self._history)
        series, kinds = reading.series, reading.counts("records_total")
        confusion = reading.tallies[bases[0].basis].recent_confusion(reading.class_names)
        return msgspec.json.encode(
            {
                "model": reading.model_name,
                "started": reading.started,
                "model_version": series["model_version"].get(()),
                "findings": findings,
                "now": now,
                "history": history,
                "last_record": reading.last_record,
                "kinds": {kind: count for kind, count in kinds.items() if kind not in SKIPPED},
                "skipped": skipped(kinds),
                "blocked": _blocked(reading),
                "bases": bases,
                "may_flatter": _mostly_unlabelled(history, now),
                "late_labels": _late_labels(reading),
                "confusion": [[*pair, count] for pair, count in confusion.items()],
                "features": [
                    {
                        "name": name,
                        "score": series["feature_drift_score"].get((name,)),
                        "psi": series["feature_drift_psi"].get((name,)),
                        "alarms": alarms,
                    }
                    for (name,), alarms in series["feature_drift_events_total"].items()
                ],
                "short_names": _short_names(reading),
                "rejected": {r: n for r, n in reading.counts("rejections_total").items() if n},
                "alarms": list(reading.journal.alarms),
                "predictions": list(reading.journal.predictions),
                "rejections": list(reading.journal.rejections),
            }
        )

    def _look(self) -> tuple[Reading, list[Standing], list[Finding], Point]:
        reading = self._monitor.read()
        bases = standings(reading)
        now = _point(reading, bases, self._history)
        return reading, bases, self._judge.findings(reading, bases, now.rate or 0), now


def _point(reading: Reading, bases: Sequence[Standing], history: Sequence[Point]) -> Point:
    kinds, rate = reading.counts("records_total"), None
    if history:
        before = history[-min(_RATE_POINTS, len(history))]
        if (seconds := reading.time - before.time) >= 1:
            rate = (sum(kinds.values()) - before.records) / seconds
    return Point(
        time=reading.time,
        records=sum(kinds.values()),
        labelled=kinds["labelled"],
        unlabelled=kinds["unlabelled"],
        rate=rate,
        lag=None if reading.lag is None else reading.lag + _blocked(reading),
        scores={each.basis: {"accuracy": each.accuracy, **each.baselines} for each in bases},
        expected=reading.series["expected_accuracy_ratio"].get(()),
        waiting=reading.series["waiting_records"].get(("event",)),
    )


def _blocked(reading: Reading) -> float:
    return sum(reading.series["blocked_records"].values())


def _short_names(reading: Reading) -> list[tuple[str, str]]:
    """The classes and features whose names are too long to show, each with its short form."""
    names = [*reading.class_names, *reading.counts("feature_drift_events_total")]
    names += (n for row in reading.journal.predictions for n in (row.predicted, row.label) if n)
    return [(name, short) for name, short in short_names(names).items() if short != name]


def _late_labels(reading: Reading) -> dict[str, object] | None:
    if not reading.series["late_labels_total"]:
        return None
    outcomes = reading.counts("late_labels_total") | reading.counts("unlearned_events_total")
    settled = sum(outcomes[outcome] for outcome in ("joined", "assumed", "expired", "evicted"))
    return {
        "outcomes": outcomes,
        "coverage": outcomes["joined"] / settled if settled else None,
        "mean_delay": reading.histograms["label_delay_seconds"].mean,
        "early": reading.series["waiting_records"].get(("label",)),
    }


def _mostly_unlabelled(history: Sequence[Point], now: Point) -> bool:
    """Over the history, if it saw traffic. Half counts: that is each event followed by its copy."""
    labelled, unlabelled = now.labelled, now.unlabelled
    if history and (history[0].labelled, history[0].unlabelled) != (labelled, unlabelled):
        labelled -= history[0].labelled
        unlabelled -= history[0].unlabelled
    return now.labelled > 0 and unlabelled >= labelled
