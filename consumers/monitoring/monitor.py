"""What the worker has committed, as Prometheus metrics."""

import threading
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from stream_nb.evaluation.alarm import Alarm, FeatureScore
from stream_nb.evaluation.recent import RecentAccuracy
from stream_nb.model.model import Model
from stream_nb.model.scores import Scores
from stream_nb.records.batch import Codes, Indices, recode
from stream_nb.records.decoder import Decoded

from ..kafka.port import Offsets
from .catalogue import CATALOGUE, PREFIX
from .health import Health

MAX_CLASS_SERIES = 50
NO_PREDICTION, OTHER_CLASSES = "__none__", "__other__"
_KINDS = ("unlabelled", "labelled", "late_label", "tombstone", "rejected")


class Monitor:
    """Written by the worker's loop once a step, and read by the HTTP server's threads."""

    def __init__(self, model_name: str, features: Sequence[str]) -> None:
        self.health = Health()
        self._model_name = model_name
        self._lock = threading.Lock()
        self._series: dict[str, dict[tuple[str, ...], float]] = {m.name: {} for m in CATALOGUE}
        self._named_classes: set[str] = set()
        self._recent = RecentAccuracy()
        for kind in _KINDS:
            self._add("records_total", 0, kind)
        for kind in ("concept", "feature", "prediction"):
            self._add("drift_events_total", 0, kind)
        for feature in features:
            self._add("feature_drift_events_total", 0, feature)
        self._add("recoveries_total", 0)

    def committed(self, decoded: Decoded, scores: Scores, timestamps: Indices) -> None:
        batch = decoded.batch
        labelled = batch.labelled
        slots = {name: slot for slot, name in enumerate(scores.classes)}
        # A class that the model has no room for gets a slot that no prediction can equal.
        actual = recode(batch.labels[labelled], [slots.get(c, len(slots)) for c in batch.classes])
        predicted = scores.predicted[labelled]
        self._recent.update(actual == predicted)
        names = [*scores.classes, OTHER_CLASSES, NO_PREDICTION]
        with self._lock:
            self._add("records_total", len(actual), "labelled")
            self._add("records_total", len(batch) - len(actual), "unlabelled")
            self._add("records_total", decoded.tombstones, "tombstone")
            self._add("records_total", len(decoded.rejections), "rejected")
            for reason, count in Counter(r.reason for r in decoded.rejections.values()).items():
                self._add("rejections_total", count, reason)
            for labels, count in self._tally(names, scores.predicted):
                self._add("predictions_total", count, *labels)
            for labels, count in self._tally(names, actual, predicted):
                self._add("evaluated_total", count, *labels, "on_arrival")
            if len(actual):
                self._series["accuracy_ratio"]["on_arrival",] = self._recent.accuracy

    def drift(self, alarms: Sequence[Alarm], scores: Mapping[str, FeatureScore]) -> None:
        with self._lock:
            for alarm in alarms:
                self._add("drift_events_total", 1, alarm.kind)
                if alarm.feature is not None:
                    self._add("feature_drift_events_total", 1, alarm.feature)
            for feature, score in scores.items():
                self._series["feature_drift_score"][feature,] = score.score
                self._series["feature_drift_psi"][feature,] = score.psi

    def snapshot(self, created: float) -> None:
        with self._lock:
            self._series["last_snapshot_timestamp_seconds"][()] = created

    def model(self, model: Model) -> None:
        with self._lock:
            self._series["model_version"][()] = model.version
            self._series["cap_reached"] = {(cap,): n > 0 for cap, n in model.capped.items()}

    def restored(self, model: Model, damaged_snapshots: int) -> None:
        self.model(model)
        with self._lock:
            self._add("damaged_snapshots_total", damaged_snapshots)

    def lag(self, lag: Offsets) -> None:
        with self._lock:
            self._series["consumer_lag_records"] = {
                (topic, str(number)): records for (topic, number), records in lag.items()
            }

    def recovering(self) -> None:
        with self._lock:
            self._add("recoveries_total", 1)

    def collect(self) -> Iterator[Metric]:
        with self._lock:
            series = {name: dict(values) for name, values in self._series.items()}
        for metric in CATALOGUE:
            make = CounterMetricFamily if metric.type == "counter" else GaugeMetricFamily
            family = make(PREFIX + metric.name, metric.help, labels=["model", *metric.labels])
            for labels, value in series[metric.name].items():
                family.add_metric([self._model_name, *labels], value)
            yield family

    def _add(self, name: str, amount: float, *labels: str) -> None:
        self._series[name][labels] = self._series[name].get(labels, 0) + amount

    def _tally(self, names: Sequence[str], *columns: Codes) -> Iterator[tuple[list[str], int]]:
        """How often each combination of classes occurs."""
        shape = (len(names),) * len(columns)
        counts = np.bincount(np.ravel_multi_index(columns, shape, mode="wrap"))
        for cell in np.flatnonzero(counts):
            slots = np.unravel_index(cell, shape)
            yield [self._series_name(names[int(slot)]) for slot in slots], int(counts[cell])

    def _series_name(self, name: str) -> str:
        if name != NO_PREDICTION and name not in self._named_classes:
            if len(self._named_classes) >= MAX_CLASS_SERIES:
                return OTHER_CLASSES
            self._named_classes.add(name)
        return name
