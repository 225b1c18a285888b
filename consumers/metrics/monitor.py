"""What the worker has committed."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import structlog

from stream_nb.drift.alarm import Alarm, FeatureScore
from stream_nb.model.model import Model
from stream_nb.model.scores import Scores
from stream_nb.records.batch import Floats, Indices
from stream_nb.scoring.names import OTHER_CLASSES
from stream_nb.step_result import Scored, StepResult

from ..kafka.port import Offsets, Partition
from .catalogue import CATALOGUE, STARTING_AT_ZERO, STARTING_AT_ZERO_IF_JOINING
from .classes import SERIES_SLOTS, ClassSeries, series_slots
from .durations import DELAY_BOUNDS_S, LATENCY_BOUNDS_S, Durations, latencies
from .health import Health, Status, Trouble
from .journal import Journal
from .peaks import Peaks
from .quality import SHORT_WINDOW, Quality, Tally
from .requests import Requests

log = structlog.get_logger()

MAX_FEATURE_SERIES = 200
_AFTER_A_CAP = {
    "adaptive": "new names are learned only as rare, idle ones give way",
    "classic": "new names are not learned",
}

Series = dict[str, dict[tuple[str, ...], float]]  # by metric, then by its labels' values


@dataclass(frozen=True)
class Reading:
    """Everything, as of one moment between two steps."""

    model_name: str
    time: float
    series: Series
    histograms: dict[str, Durations]  # by metric
    tallies: dict[str, Tally]  # by basis
    class_names: list[str]  # by series slot
    journal: Journal
    started: float
    last_record: float | None
    last_labels: dict[str, float]  # by basis, when one was last scored
    status: Status
    registry: Trouble | None

    def counts(self, metric: str) -> dict[str, float]:
        """Of a metric with at most one label, by that label."""
        return {"".join(labels): value for labels, value in self.series.get(metric, {}).items()}

    @property
    def lag(self) -> float | None:
        """None while the worker owns no partition."""
        lags = self.series["consumer_lag_records"]
        return sum(lags.values()) if lags else None


class Monitor:
    """Written by the worker's loop once a step, and read by the HTTP server's threads."""

    def __init__(
        self,
        model_name: str,
        features: Sequence[str],
        clock: Callable[[], float] = time.time,
        *,
        joining: bool = False,
    ) -> None:
        self.health = Health(clock)
        self._model_name = model_name
        self._clock, self._started = clock, clock()
        self._last_record: float | None = None
        self._last_labels: dict[str, float] = {}
        self._registry: Trouble | None = None
        self._lock = threading.Lock()
        self._series: Series = {metric.name: {} for metric in CATALOGUE}
        self._feature_series = {
            name: name if index < MAX_FEATURE_SERIES else OTHER_CLASSES
            for index, name in enumerate(features)
        }
        self._classes = ClassSeries()
        self._predictions = np.zeros(SERIES_SLOTS, np.int64)
        self._quality = {"on_arrival": Quality(self._classes)}
        self._unlabelled_chances = np.empty(0)
        self._histograms = {"latency_seconds": Durations.empty(LATENCY_BOUNDS_S)}
        self._peaks = Peaks()
        self._evicted_keys = 0
        self._caps_logged: set[str] = set()
        self._warned: set[str] = set()
        self._journal = Journal()
        self._requests: Requests | None = None
        if joining:
            self._quality["as_served"] = Quality(self._classes)
            self._histograms["label_delay_seconds"] = Durations.empty(DELAY_BOUNDS_S)
        for name, *labels in STARTING_AT_ZERO + (STARTING_AT_ZERO_IF_JOINING if joining else ()):
            self._add(name, 0, *labels)
        for feature in self._feature_series.values():
            self._add("feature_drift_events_total", 0, feature)

    def count_requests(self) -> Requests:
        """From now on, their metrics exist."""
        self._requests = Requests()
        return self._requests

    def committed(self, result: StepResult) -> None:
        now, join = self._clock(), result.join
        with self._lock:
            rejections = [rejection for _, rejection in result.dead_letters]
            for name, counts in (
                ("records_total", result.counts),
                ("rejections_total", Counter(rejection.reason for rejection in rejections)),
                ("late_labels_total", join.labels),
                ("unlearned_events_total", join.unlearned),
            ):
                for label, count in counts.items():
                    self._add(name, count, label)
            if result.counts.total():
                self._last_record = now
            for scored in result.scored:
                if len(scored.outcomes.rows):
                    self._last_labels[scored.basis] = now
                self._quality[scored.basis].add(scored.outcomes)
                if scored.basis == "on_arrival":
                    self._count_predictions(scored, now)
            self._count_drift(result.alarms, result.feature_scores, now)
            self._journal.add_rejections(rejections, now)
            self._observe("latency_seconds", latencies(result.times, now))
            if join.delays:
                self._observe("label_delay_seconds", np.array(join.delays) / 1000)
            self._series["last_commit_timestamp_seconds"][()] = now
        for warning in result.warnings:
            if warning not in self._warned:
                self._warned.add(warning)
                log.warning(warning)

    def waiting(self, counts: Mapping[str, int]) -> None:
        with self._lock:
            self._series["waiting_records"] = {(kind,): count for kind, count in counts.items()}

    def unassumed(self, events: int) -> None:
        """Note how many overdue events wait on for lack of labels, and log a change of state."""
        with self._lock:
            before = self._series["unassumed_events"].get(())
            self._series["unassumed_events"][()] = events
        if events and not before:
            log.warning(
                "labels have stopped coming, so overdue events wait on and are not learned as"
                " labels.otherwise. Check the labels' producer and their ids",
                events=events,
            )
        elif before and not events:
            log.info("labels are coming again")

    def snapshot(self, created: float) -> None:
        with self._lock:
            self._series["last_snapshot_timestamp_seconds"][()] = created

    def model(self, model: Model) -> None:
        with self._lock:
            self._series["model_version"][()] = model.version
            self._series["cap_reached"] = {(cap,): n > 0 for cap, n in model.capped.items()}
            if history := model.history:
                self._series["history_keys"][()] = history.keys
                self._add("history_evicted_keys_total", history.evicted - self._evicted_keys)
                self._evicted_keys = history.evicted
        for cap, ignored in model.capped.items():
            if ignored and cap not in self._caps_logged:
                self._caps_logged.add(cap)
                log.warning(
                    f"model.max_{cap} is reached: {_AFTER_A_CAP[model.mode]}", ignored=ignored
                )

    def restored(self, model: Model, damaged_snapshots: int) -> None:
        self._evicted_keys = model.history.evicted if model.history else 0  # not this process's
        self.model(model)
        with self._lock:
            self._add("damaged_snapshots_total", damaged_snapshots)

    def lag(self, lag: Offsets) -> None:
        with self._lock:
            self._series["consumer_lag_records"] = {
                (topic, str(number)): records for (topic, number), records in lag.items()
            }

    def blocked(self, blocked: Mapping[Partition, tuple[int, float]]) -> None:
        """How many offsets an open transaction holds back, and for how many seconds it has."""
        with self._lock:
            for at, name in enumerate(("blocked_records", "blocked_seconds")):
                self._series[name] = {(t, str(n)): held[at] for (t, n), held in blocked.items()}

    def registry(self, trouble: str | None) -> None:
        """Why records are waiting for the registry, if they are."""
        with self._lock:
            self._series["registry_down"][()] = trouble is not None
            since = self._registry.since if self._registry else self._clock()
            self._registry = None if trouble is None else Trouble(since, trouble)

    def throttled(self, seconds: float) -> None:
        with self._lock:
            self._add("throttled_seconds_total", seconds)

    def recovering(self, cause: str) -> None:
        self.health.failed(cause)
        with self._lock:
            self._add("recoveries_total", 1)

    def read(self) -> Reading:
        now = self._clock()
        with self._lock:
            series = {name: dict(values) for name, values in self._series.items()}
            tallies = {basis: quality.tally() for basis, quality in self._quality.items()}
            names, classes_capped = self._classes.series_names(), self._classes.capped
            predictions, chances = self._predictions, self._unlabelled_chances
            histograms = dict(self._histograms)
            peaks, journal = self._peaks.held(now), self._journal.copy()
            last_record, last_labels = self._last_record, dict(self._last_labels)
        # The loop replaces these arrays and never changes them, so it need not wait for the rest.
        for basis, tally in tallies.items():
            for metric, labels, value in tally.samples(basis, names):
                series[metric][labels] = value
        said = series["predictions_total"]
        for slot in np.flatnonzero(predictions).tolist():
            said[names[slot],] = said.get((names[slot],), 0) + predictions.item(slot)
        if len(chances):
            series["expected_accuracy_ratio"][()] = float(chances.mean())
        for feature, peak in peaks.items():
            series["feature_drift_score"][feature,] = float(peak.score)
            series["feature_drift_psi"][feature,] = float(peak.psi)
        features_capped = len(self._feature_series) > MAX_FEATURE_SERIES
        series["cap_reached"]["series",] = classes_capped or features_capped
        if (evicted := series["unlearned_events_total"].get(("evicted",))) is not None:
            series["cap_reached"]["waiting",] = evicted > 0
        if not self.health.ready:  # a peer may be counting the same events by now
            for name in ("waiting_records", "blocked_records", "blocked_seconds"):
                series[name] = {}
        if self._requests:
            histograms["request_seconds"] = self._requests.durations
            series["requests_total"] = {(str(s),): n for s, n in self._requests.by_status.items()}
        series["ready"][()] = self.health.serving
        return Reading(
            self._model_name,
            now,
            series,
            histograms,
            tallies,
            names,
            journal,
            self._started,
            last_record,
            last_labels,
            self.health.status(),
            self._registry,
        )

    def _count_predictions(self, scored: Scored, now: float) -> None:
        scores = scored.scores
        slots = series_slots(self._classes.encode(scores.predicted, scores.classes))
        self._predictions = self._predictions + np.bincount(slots, minlength=SERIES_SLOTS)
        if len(unlabelled := (~scored.batch.labelled).nonzero()[0]):
            self._expect(scores, unlabelled[-SHORT_WINDOW:])
        self._journal.add_predictions(scored, now)

    def _count_drift(
        self, alarms: Sequence[Alarm], scores: Mapping[str, FeatureScore], now: float
    ) -> None:
        """`scores` holds the features that the step tested, each at its highest."""
        series = self._feature_series
        for alarm in alarms:
            self._add("drift_events_total", 1, alarm.kind)
            if alarm.feature is not None:
                self._add("feature_drift_events_total", 1, series[alarm.feature])
        self._journal.add_alarms(alarms, now)
        if scores:
            self._peaks.add(((series[name], score) for name, score in scores.items()), now)

    def _expect(self, scores: Scores, rows: Indices) -> None:
        """No answer has no chance of being right, just as accuracy counts it."""
        chances = np.zeros(len(rows))
        answered = scores.predicted[rows] >= 0
        rows = rows[answered]
        chances[answered] = scores.probabilities[rows, scores.predicted[rows]]
        joined = np.concatenate([self._unlabelled_chances, chances])
        self._unlabelled_chances = joined[-SHORT_WINDOW:]

    def _observe(self, name: str, seconds: Floats) -> None:
        self._histograms[name] = self._histograms[name].plus(seconds)

    def _add(self, name: str, amount: float, *labels: str) -> None:
        self._series[name][labels] = self._series[name].get(labels, 0) + amount
