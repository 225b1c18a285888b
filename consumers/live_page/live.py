"""The data behind the live page: the present, and enough of the past to draw it."""

import secrets
import threading
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from stream_nb.scoring.names import short_names, shorten

from ..kafka.port import Partition
from ..metrics.monitor import Monitor
from ..metrics.reading import SKIPPED, Reading, describe_skipped
from .bases import BasisView, view_bases, view_segments
from .checks import Checkup
from .service import Peers, Service, Totals, WorkerReport

SAMPLE_EVERY_S = 1
CHART_POINTS = 900
_RATE_POINTS = 10  # records are counted a step at a time, so a shorter rate would jump about
_MOST_REPORTED_FINDINGS = 10
_LONGEST_CAUSE = 400


class Lines(msgspec.Struct):
    """The model's and the baselines' scores. A chart draws only those of the present measure."""

    measure: str
    lines: dict[str, float | None]


class Point(msgspec.Struct):
    """One second's figures, for the charts."""

    time: float
    # This worker's totals since it started.
    records: float
    labelled: float
    unlabelled: float
    # The whole service's.
    rate: float | None  # records a second
    lag: float | None  # with blocked records
    waiting: float | None  # events
    # This worker's.
    scores: dict[str, Lines]  # by basis
    expected: float | None


class _Look(NamedTuple):
    """All that is worked out from one reading."""

    reading: Reading
    bases: list[BasisView]
    service: Service
    totals: Totals
    point: Point


class LiveView:
    """The page's state, which the HTTP server's threads and the exchange of reports share."""

    def __init__(self, monitor: Monitor) -> None:
        self.name = "this worker"  # until the server knows its port
        self._id = secrets.token_hex(8)
        self._monitor = monitor
        self._checkup = Checkup()
        self._peers = Peers()
        self._lock = threading.Lock()
        self._points: deque[Point] = deque(maxlen=CHART_POINTS)

    def sample(self) -> None:
        """Add a point to the charts. Call it every second, whether or not anyone looks."""
        with self._lock:
            self._points.append(self._look().point)

    def expect(self, partitions: Sequence[Partition] | None) -> None:
        """Note the partitions that reports should cover, or with None that those are unknown."""
        with self._lock:
            self._peers.partitions = partitions

    def hear(self, report: WorkerReport) -> None:
        """Take in a report from Kafka, unless it is this worker's own."""
        if report.id != self._id:
            with self._lock:
                self._peers.hear(report, self._monitor.clock())

    def report_for_peers(self) -> WorkerReport | None:
        """Return this worker's report, or None if there is no sign of another worker to read it."""
        with self._lock:
            service = self._look().service
        own, *peers = service.reporting
        others_own_partitions = own.lag is not None and service.unreported
        return own if peers or others_own_partitions else None

    def json(self) -> bytes:
        """Return everything that the page shows, as /live.json."""
        with self._lock:
            reading, bases, service, totals, now = self._look()
            points = list(self._points)
        kinds = reading.counts("records_total")
        leading = reading.assessments[bases[0].basis]
        return msgspec.json.encode(
            {
                "model": reading.config.name,
                "started": reading.started,
                "model_version": reading.series["model_version"].get(()),
                "findings": service.findings(),
                "totals": totals,
                "workers": service.reporting,
                "silent": service.silent,
                "now": now,
                "points": points,
                "kinds": {kind: count for kind, count in kinds.items() if kind not in SKIPPED},
                "skipped": describe_skipped(kinds),
                "bases": bases,
                "threshold": reading.threshold.sentence if reading.threshold else None,
                "segments": view_segments(leading),
                "may_flatter": _mostly_unlabelled(points, now),
                "late_labels": _late_labels(reading),
                "confusion": list(leading.long.cells()),
                "features": _features(reading),
                "short_names": _short_names(reading),
                "rejected": {r: n for r, n in reading.counts("rejections_total").items() if n},
                "dead_letters": reading.config.dead_letters_topic,
                "alarms": list(reading.journal.alarms),
                "predictions": list(reading.journal.predictions),
                "rejections": list(reading.journal.rejections),
            }
        )

    def _look(self) -> _Look:
        """Read the monitor, check this worker's health, and put its report beside its peers'."""
        reading = self._monitor.read()
        bases = view_bases(reading)
        service = self._peers.service(self._report(reading, bases), reading.time)
        totals = service.totals()
        kinds = reading.counts("records_total")
        point = Point(
            time=reading.time,
            records=sum(kinds.values()),
            labelled=kinds["labelled"],
            unlabelled=kinds["unlabelled"],
            rate=totals.rate,
            lag=totals.lag,
            waiting=totals.waiting,
            scores={each.basis: Lines(each.verdict.measure, each.lines) for each in bases},
            expected=reading.series["expected_accuracy_ratio"].get(()),
        )
        return _Look(reading, bases, service, totals, point)

    def _report(self, reading: Reading, bases: Sequence[BasisView]) -> WorkerReport:
        """Sum up this worker, in a size that is fit to send to its peers."""
        rate = self._rate(reading)
        findings = self._checkup.findings(reading, bases, rate or 0)[:_MOST_REPORTED_FINDINGS]
        blocked = reading.total("blocked_records")
        rejections = reading.journal.rejections
        return WorkerReport(
            id=self._id,
            name=self.name,
            started=reading.started,
            partitions=sorted(reading.lags or ()),
            lag=None if reading.lag is None else reading.lag + blocked,
            blocked=blocked,
            rate=rate,
            records=reading.total("records_total"),
            rejected=reading.total("rejections_total"),
            alarms=reading.total("drift_events_total"),
            waiting=reading.series["waiting_records"].get(("event",)),
            last_record=reading.last_record,
            last_rejection=rejections[-1].time if rejections else None,
            headline=bases[0].headline,
            findings=[replace(f, cause=shorten(f.cause, _LONGEST_CAUSE)) for f in findings],
        )

    def _rate(self, reading: Reading) -> float | None:
        """Return this worker's records a second over the last few points, once there are any."""
        if not self._points:
            return None
        before = self._points[-min(_RATE_POINTS, len(self._points))]
        seconds = reading.time - before.time
        records = reading.total("records_total") - before.records
        return records / seconds if seconds >= 1 else None


def _features(reading: Reading) -> list[dict[str, object]]:
    """Return a row for each feature in the drift table."""
    series = reading.series
    return [
        {
            "name": name,
            "score": series["feature_drift_score"].get((name,)),
            "psi": series["feature_drift_psi"].get((name,)),
            "alarms": alarms,
        }
        for name, alarms in reading.counts("feature_drift_events_total").items()
    ]


def _short_names(reading: Reading) -> list[tuple[str, str]]:
    """Return the classes and features whose names are too long to show, with their short forms."""
    names = [*reading.class_names, *reading.counts("feature_drift_events_total")]
    names += (n for row in reading.journal.predictions for n in (row.predicted, row.label) if n)
    return [(name, short) for name, short in short_names(names).items() if short != name]


def _late_labels(reading: Reading) -> dict[str, object] | None:
    """Return the figures of the section on late labels, or None for a service without a join."""
    if not reading.config.labels:
        return None
    outcomes = reading.counts("late_labels_total") | reading.counts("unlearned_events_total")
    settled = sum(outcomes[outcome] for outcome in ("joined", "assumed", "expired", "evicted"))
    return {
        "outcomes": outcomes,
        "otherwise": reading.config.labels.otherwise,
        "scored": reading.series["scored_total"]["as_served",],
        "coverage": outcomes["joined"] / settled if settled else None,
        "mean_delay": reading.histograms["label_delay_seconds"].mean,
        "events": reading.series["waiting_records"].get(("event",)),
        "early": reading.series["waiting_records"].get(("label",)),
    }


def _mostly_unlabelled(points: Sequence[Point], now: Point) -> bool:
    """Tell whether at least half of the traffic has no label, so that accuracy may flatter.

    It looks at the charts' span, if that saw traffic. Half is each event followed by its copy.
    """
    labelled = now.labelled
    unlabelled = now.unlabelled
    if points and (points[0].labelled, points[0].unlabelled) != (labelled, unlabelled):
        labelled -= points[0].labelled
        unlabelled -= points[0].unlabelled
    return now.labelled > 0 and unlabelled >= labelled
