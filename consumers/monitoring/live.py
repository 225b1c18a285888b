"""What the live page shows: the present, and enough of the past to draw it."""

from collections import deque
from collections.abc import Sequence

import msgspec

from .monitor import Monitor, Reading
from .quality import BASELINES

SAMPLE_EVERY_S = 1
HISTORY_POINTS = 900


class Point(msgspec.Struct):
    time: float
    # Totals since the process started.
    records: float
    labelled: float
    unlabelled: float
    lag: float | None  # None while it owns no partition
    accuracy: float | None
    majority: float | None
    no_change: float | None
    expected: float | None
    waiting: float | None  # events


class LiveView:
    def __init__(self, monitor: Monitor) -> None:
        self._monitor = monitor
        self._history: deque[Point] = deque(maxlen=HISTORY_POINTS)

    def sample(self) -> None:
        self._history.append(_point(self._monitor.read()))

    def json(self) -> bytes:
        reading, history = self._monitor.read(), self._history.copy()
        series, basis, now = reading.series, _basis(reading), _point(reading)
        confusion = reading.tallies[basis].recent_confusion(reading.class_names)
        return msgspec.json.encode(
            {
                "model": reading.model_name,
                "ready": series["ready"][()],
                "alive": self._monitor.health.alive,
                "model_version": series["model_version"].get(()),
                "caps": [cap for (cap,), reached in series["cap_reached"].items() if reached],
                "now": now,
                "history": list(history),
                "basis": basis,
                "may_flatter": basis == "on_arrival" and _mostly_unlabelled(history, now),
                "log_loss": series["log_loss"].get((basis,)),
                "calibration_error": series["calibration_error_ratio"].get((basis,)),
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
                "rejected": sum(series["rejections_total"].values()),
                "alarms": list(reading.journal.alarms),
                "predictions": list(reading.journal.predictions),
                "rejections": list(reading.journal.rejections),
            }
        )


def _basis(reading: Reading) -> str:
    """The most trustworthy one that has a score."""
    return "as_served" if ("as_served",) in reading.series["accuracy_ratio"] else "on_arrival"


def _point(reading: Reading) -> Point:
    series, basis = reading.series, _basis(reading)
    records, lags = series["records_total"], series["consumer_lag_records"]
    majority, no_change = (series["baseline_accuracy_ratio"].get((b, basis)) for b in BASELINES)
    return Point(
        time=reading.time,
        records=sum(records.values()),
        labelled=records["labelled",],
        unlabelled=records["unlabelled",],
        lag=sum(lags.values()) if lags else None,
        accuracy=series["accuracy_ratio"].get((basis,)),
        majority=majority,
        no_change=no_change,
        expected=series["expected_accuracy_ratio"].get(()),
        waiting=series["waiting_records"].get(("event",)),
    )


def _late_labels(reading: Reading) -> dict[str, object] | None:
    series = reading.series
    if not series["late_labels_total"]:
        return None
    counted = series["late_labels_total"] | series["unlearned_events_total"]
    outcomes = {outcome: count for (outcome,), count in counted.items()}
    settled = sum(outcomes[outcome] for outcome in ("joined", "assumed", "expired", "evicted"))
    return {
        "outcomes": outcomes,
        "coverage": outcomes["joined"] / settled if settled else None,
        "mean_delay": reading.histograms["label_delay_seconds"].mean,
        "early": series["waiting_records"].get(("label",)),
    }


def _mostly_unlabelled(history: Sequence[Point], now: Point) -> bool:
    """Over the history, if it saw traffic. Half counts: that is each event followed by its copy."""
    labelled, unlabelled = now.labelled, now.unlabelled
    if history and (history[0].labelled, history[0].unlabelled) != (labelled, unlabelled):
        labelled -= history[0].labelled
        unlabelled -= history[0].unlabelled
    return now.accuracy is not None and unlabelled >= labelled
