"""The counts and gauges of what a worker has committed."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping

import numpy as np
import structlog

from stream_nb.model.model import Model
from stream_nb.model.scores import Scores
from stream_nb.model.threshold_rules import STATES, ThresholdStatus
from stream_nb.records.batch import Floats, Indices
from stream_nb.records.edits import Edits
from stream_nb.scoring.class_codes import ClassCodes
from stream_nb.scoring.judge import Judge
from stream_nb.scoring.names import OTHER_CLASSES
from stream_nb.scoring.tally import Tally
from stream_nb.step_result import Scored, StepResult

from ..config.service import Config
from ..kafka.port import Offsets, Partition
from .catalogue import CATALOGUE, STARTING_AT_ZERO, STARTING_AT_ZERO_IF_JOINING
from .drift import FRESH_ALARM_S, AlarmRun, Peaks, extend_run
from .durations import DELAY_BOUNDS_S, LATENCY_BOUNDS_S, Durations, Requests, latencies
from .health import Health, Trouble
from .journal import Journal
from .quality import CLASS_SERIES, LONG_WINDOW, SHORT_WINDOW, Quality
from .reading import Reading, Series
from .settling import Settling

log = structlog.get_logger()

MAX_FEATURE_SERIES = 200
_GOAL_LOG_EVERY_S = 60  # a goal at the edge of reach may change its state with every step
_STANDARD_ERRORS = 3  # a verdict is drawn again every second, so 2 would often be chance
_LABELS_SINCE_ALARM = 500
_AFTER_A_CAP = {
    "adaptive": "new names are learned only as rare, idle ones give way",
    "classic": "new names are not learned",
}


class Monitor:
    """A worker's metrics: its loop writes them once a step, and the HTTP server's threads read."""

    def __init__(self, config: Config, clock: Callable[[], float] = time.time) -> None:
        self.health = Health(clock)
        self.config = config  # with each class under its present name
        self.clock = clock
        self._started = clock()
        self._lags: Offsets = {}
        self._lags_assignment: int | None = None  # which one they were measured under
        self._first_deadline: float | None = None
        self._alarm_runs: dict[str, AlarmRun] = {}
        self._last_record: float | None = None
        self._last_labels: dict[str, float] = {}
        self._registry: Trouble | None = None
        self._threshold: ThresholdStatus | None = None
        self._logged_goal_state: str | None = None
        self._goal_log_due = 0.0
        self._lock = threading.Lock()
        self._series: Series = {metric.name: {} for metric in CATALOGUE}
        self._feature_series = {
            name: name if index < MAX_FEATURE_SERIES else OTHER_CLASSES
            for index, name in enumerate(config.features)
        }
        self._aliases: Mapping[str, str] = {}
        self._last_erasure = 0
        self._start_scores()
        self._settling = Settling(config, version=0)
        self._unlabelled_chances = np.empty(0)
        self._histograms = {"latency_seconds": Durations.empty(LATENCY_BOUNDS_S)}
        self._peaks = Peaks()
        self._evicted_keys = 0
        self._caps_logged: set[str] = set()
        self._warned: set[str] = set()
        self._journal = Journal()
        self._requests: dict[str, Requests] = {}  # by the prefix of their metrics
        at_zero = list(STARTING_AT_ZERO)
        if config.labels:
            at_zero += STARTING_AT_ZERO_IF_JOINING
            self._histograms["label_delay_seconds"] = Durations.empty(DELAY_BOUNDS_S)
        if config.http.events:
            at_zero.append(("event_retries_total",))
        for name, *labels in at_zero:
            self._add(name, 0, *labels)
        for feature in self._feature_series.values():
            self._add("feature_drift_events_total", 0, feature)

    def count_requests(self, prefix: str = "") -> Requests:
        """Return the counter for a POST route, whose metrics exist from now on."""
        self._requests[prefix] = Requests()
        return self._requests[prefix]

    def retried(self, records: int) -> None:
        """Count records of POST /events that were dropped as retries."""
        with self._lock:
            self._add("event_retries_total", records)

    def _start_scores(self) -> None:
        """Begin the tallies by class and by segment, with nothing in them."""
        config = self.config
        judge = Judge(config.goal, config.decisions, _STANDARD_ERRORS)
        self._classes = ClassCodes(CLASS_SERIES, reserved=judge.named_classes)
        self._predictions = np.zeros(len(self._classes.keys()), np.int64)  # by class code
        self._quality = {"on_arrival": Quality("on_arrival", judge, self._classes)}
        if config.labels:
            self._quality["as_served"] = Quality("as_served", judge, self._classes)
        self._alarm_runs.pop("concept", None)  # it counts by those tallies' labels

    def _rename_scores(self, edits: Edits) -> None:
        """Carry the scores over to classes' new names, or start again where two have merged.

        A mix-up of those two would count as a mistake, though it is none any more.
        """
        names = set().union(*(quality.class_names for quality in self._quality.values()))
        undone = self._aliases.keys() - edits.aliases.keys() - set(edits.aliases.values())
        if undone or len(set(map(edits.current, names))) < len(names):
            self._start_scores()
            return
        judge = Judge(self.config.goal, self.config.decisions, _STANDARD_ERRORS)
        for quality in self._quality.values():
            quality.rename(edits.current, judge)
        self._classes.rename(edits.current)

    def edited(self, config: Config, edits: Edits) -> None:
        """Follow renames and erasures in the scores and alarms. `config` has the present names."""
        erased = edits.erased_after(self._last_erasure)
        self._last_erasure = edits.last_erasure
        with self._lock:
            if edits.aliases != self._aliases:
                self.config = config
                self._rename_scores(edits)
                self._aliases = edits.aliases
            for quality in self._quality.values():
                quality.forget(erased)
            self._journal.drop_mentions(erased.keys())
            if (run := self._alarm_runs.get("feature")) and run.latest.feature in erased:
                del self._alarm_runs["feature"]

    def committed(self, result: StepResult) -> None:
        """Count a step, once it is committed, and log each of its warnings the first time."""
        now = self.clock()
        join = result.join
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
                settled = self._settling.settled(scored, join, self._threshold)
                self._quality[scored.basis].add(scored.outcomes, settled)
                if scored.basis == "on_arrival":
                    self._count_predictions(scored, now)
                self._count_alarms(scored, now)
            if scores := result.feature_scores:
                self._peaks.add(((self._feature_series[n], s) for n, s in scores.items()), now)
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
        """Note how many events and early labels wait in the join, by kind."""
        with self._lock:
            self._series["waiting_records"] = {(kind,): count for kind, count in counts.items()}

    def first_deadline(self, seconds: float | None) -> None:
        """Note when the first waiting event is due, which ends an untrained model's silence."""
        self._first_deadline = seconds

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
        """Note when the newest known snapshot was taken."""
        with self._lock:
            self._series["last_snapshot_timestamp_seconds"][()] = created

    def model(self, model: Model) -> None:
        """Note the model's version, history and caps, and warn once of each cap reached."""
        with self._lock:
            self._series["model_version"][()] = model.version
            self._series["cap_reached"] = {(cap,): n > 0 for cap, n in model.capped.items()}
            if history := model.history:
                self._series["history_keys"][()] = history.keys
                self._add("history_evicted_keys_total", history.evicted - self._evicted_keys)
                self._evicted_keys = history.evicted
        if model.threshold:
            self._note_threshold(model.threshold.status)
        for cap, ignored in model.capped.items():
            if ignored and cap not in self._caps_logged:
                self._caps_logged.add(cap)
                log.warning(
                    f"model.max_{cap} is reached: {_AFTER_A_CAP[model.mode]}", ignored=ignored
                )

    def restored(self, model: Model, damaged_snapshots: int) -> None:
        """Note the model that a start-up loaded, and the damaged snapshots that it skipped."""
        self._evicted_keys = model.history.evicted if model.history else 0  # not this process's
        self._settling = Settling(self.config, model.version)
        self.model(model)
        with self._lock:
            self._add("damaged_snapshots_total", damaged_snapshots)

    def lag(self, lag: Offsets) -> None:
        """Note the records left in each partition of the present assignment."""
        with self._lock:
            self._lags = lag
            self._lags_assignment = self.health.assignments
            self._series["consumer_lag_records"] = {
                (topic, str(number)): records for (topic, number), records in lag.items()
            }

    def blocked(self, blocked: Mapping[Partition, tuple[int, float]]) -> None:
        """Note how many offsets an open transaction holds back, and for how many seconds."""
        with self._lock:
            for at, name in enumerate(("blocked_records", "blocked_seconds")):
                self._series[name] = {(t, str(n)): held[at] for (t, n), held in blocked.items()}

    def registry(self, trouble: str | None) -> None:
        """Note why records are waiting for Schema Registry, or with None that they are not."""
        with self._lock:
            self._series["registry_down"][()] = trouble is not None
            since = self._registry.since if self._registry else self.clock()
            self._registry = None if trouble is None else Trouble(since, trouble)

    def throttled(self, seconds: float) -> None:
        """Count time for which a Kafka quota held writes back."""
        with self._lock:
            self._add("throttled_seconds_total", seconds)

    def recovering(self, cause: str) -> None:
        """Count a restart after a failed Kafka call, and keep its cause for the page."""
        self.health.failed(cause)
        with self._lock:
            self._add("recoveries_total", 1)

    def read(self) -> Reading:
        """Return a copy of all figures. Scores are worked out after the lock is released."""
        now = self.clock()
        with self._lock:
            status = self.health.status()
            measured = status.ready and self._lags_assignment == self.health.assignments
            reading = Reading(
                config=self.config,
                time=now,
                series={name: dict(values) for name, values in self._series.items()},
                histograms=dict(self._histograms),
                assessments={basis: quality.assess() for basis, quality in self._quality.items()},
                class_names=self._classes.keys(),
                journal=self._journal.copy(),
                alarm_runs=dict(self._alarm_runs),
                since_alarm=self._since_concept_alarm(now),
                started=self._started,
                last_record=self._last_record,
                last_labels=dict(self._last_labels),
                lags=self._lags if measured else None,
                first_deadline=self._first_deadline,
                status=status,
                registry=self._registry,
                threshold=self._threshold,
            )
            for feature, peak in self._peaks.held(now).items():
                reading.series["feature_drift_score"][feature,] = float(peak.score)
                reading.series["feature_drift_psi"][feature,] = float(peak.psi)
            predictions = self._predictions
            chances = self._unlabelled_chances
        # The loop replaces these arrays and never changes them, so it need not wait for the rest.
        _fill_in_scores(reading, predictions, chances)
        self._fill_in_state(reading)
        return reading

    def _since_concept_alarm(self, now: float) -> Tally:
        """Return the tally that shows whether errors have fallen since a fresh concept alarm."""
        run = self._alarm_runs.get("concept")
        if run is None or now - run.latest_time >= FRESH_ALARM_S:
            return Tally()
        quality = self._quality[run.basis]
        # One class's alarm needs a longer window, to hold enough of that class.
        window = _LABELS_SINCE_ALARM if run.latest.label is None else LONG_WINDOW
        return quality.recent(min(quality.labels - run.scored, window))

    def _fill_in_state(self, reading: Reading) -> None:
        """Add the series that follow from others: caps, readiness, and the requests' counts."""
        series = reading.series
        features_capped = len(self._feature_series) > MAX_FEATURE_SERIES
        series["cap_reached"]["series",] = self._classes.capped or features_capped
        if self.config.labels:
            series["cap_reached"]["waiting",] = series["unlearned_events_total"]["evicted",] > 0
        if not reading.status.ready:  # a peer may be counting the same events by now
            for name in ("waiting_records", "blocked_records", "blocked_seconds"):
                series[name] = {}
        for prefix, requests in self._requests.items():
            counts = requests.by_status.items()
            series[f"{prefix}requests_total"] = {(str(status),): n for status, n in counts}
            reading.histograms[f"{prefix}request_seconds"] = requests.durations
        series["ready"][()] = self.health.serving

    def _note_threshold(self, status: ThresholdStatus) -> None:
        """Update the held goal's metrics, and log a change of its state."""
        with self._lock:
            self._threshold = status
            self._series["threshold"][()] = status.threshold
            self._series["goal_state"] = {(state,): state == status.state for state in STATES}
        if status.state != self._logged_goal_state and self.clock() >= self._goal_log_due:
            self._logged_goal_state = status.state
            self._goal_log_due = self.clock() + _GOAL_LOG_EVERY_S
            write = log.warning if status.state == "unreachable" else log.info
            write(status.sentence)

    def _count_predictions(self, scored: Scored, now: float) -> None:
        """Count newly published predictions by class, and keep the last few for the page."""
        scores = scored.scores
        slots = len(self._predictions)
        codes = self._classes.encode(scores.predicted, scores.classes) % slots  # MISSING is last
        self._predictions = self._predictions + np.bincount(codes, minlength=slots)
        unlabelled = (~scored.batch.labelled).nonzero()[0]
        if len(unlabelled):
            self._keep_confidence(scores, unlabelled[-SHORT_WINDOW:])
        self._journal.add_predictions(scored, now)

    def _count_alarms(self, scored: Scored, now: float) -> None:
        """Count drift alarms by kind and by feature, and keep them for the page."""
        for alarm in scored.alarms:
            self._add("drift_events_total", 1, alarm.kind)
            if alarm.feature is not None:
                self._add("feature_drift_events_total", 1, self._feature_series[alarm.feature])
            later = int(np.count_nonzero(scored.outcomes.rows > alarm.row))
            labels = self._quality[scored.basis].labels - later
            run = self._alarm_runs.get(alarm.kind)
            self._alarm_runs[alarm.kind] = extend_run(run, alarm, now, scored.basis, labels)
        self._journal.add_alarms(scored.alarms, now)

    def _keep_confidence(self, scores: Scores, rows: Indices) -> None:
        """Keep these rows' probabilities of being right, whose mean is the expected accuracy.

        No answer has no chance of being right, just as accuracy counts it.
        """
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


def _fill_in_scores(reading: Reading, predictions: Indices, chances: Floats) -> None:
    """Add the series of the tallies, of the predictions by class, and of expected accuracy."""
    series = reading.series
    names = reading.class_names
    for assessment in reading.assessments.values():
        for metric, labels, value in assessment.samples():
            series[metric][labels] = value
    by_class = series["predictions_total"]
    for slot in np.flatnonzero(predictions).tolist():
        by_class[names[slot],] = by_class.get((names[slot],), 0) + predictions.item(slot)
    if len(chances):
        series["expected_accuracy_ratio"][()] = float(chances.mean())
