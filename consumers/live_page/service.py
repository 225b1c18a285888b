"""The whole service as one worker sees it: every worker's report, their totals and findings."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from stream_nb.scoring.names import count_of

from ..kafka.port import Partition
from .findings import Finding, gravest_first, healthy

SILENT_S = 20  # several missed reports, and longer than an open transaction can hide them
FORGOTTEN_S = 300
MAX_PEERS = 256
_WITHOUT_INPUT = {"idle", "standby"}


class Headline(Struct):
    """The one figure that says how well a worker's predictions meet the goal."""

    title: str
    value: float | None  # None on too few labels
    labels: int
    last_label: float | None
    is_share: bool = True
    # The share that must be read beside it, such as the recall, or the answers' accuracy.
    companion_title: str | None = None
    companion: float | None = None


class WorkerReport(Struct):
    """What a worker tells its peers about itself. Counts are since its process started."""

    id: str  # of the process
    name: str
    started: float
    partitions: list[tuple[str, int]]
    lag: float | None  # with blocked records; None while it is unknown
    blocked: float
    rate: float | None  # records a second
    records: float
    rejected: float
    alarms: float
    waiting: float | None  # events
    last_record: float | None
    last_rejection: float | None
    headline: Headline
    findings: list[Finding]  # the gravest first


class Heard(NamedTuple):
    """A report, and when it arrived by this worker's clock."""

    report: WorkerReport
    time: float


class Totals(Struct):
    """Sums over the workers that report. The lag is None unless every partition's is known."""

    workers: int
    lag: float | None
    blocked: float
    rate: float | None
    records: float
    rejected: float
    waiting: float | None
    last_record: float | None
    last_rejection: float | None
    headline: Headline


class Service(NamedTuple):
    """The workers of a service at one moment, this one first."""

    reporting: list[WorkerReport]
    silent: list[Heard]  # those whose partitions no other worker has taken
    unreported: int | None  # partitions; None until the service's are known

    def totals(self) -> Totals:
        """Add up the reports. A sum of lags with one missing would pass for the whole lag."""
        reports = self.reporting
        lags = [report.lag for report in reports]
        lag_is_known = self.unreported == 0 and None not in lags
        return Totals(
            workers=len(reports),
            lag=_sum_known(lags) if lag_is_known else None,
            blocked=sum(report.blocked for report in reports),
            rate=_sum_known(report.rate for report in reports),
            records=sum(report.records for report in reports),
            rejected=sum(report.rejected for report in reports),
            waiting=_sum_known(report.waiting for report in reports),
            last_record=_latest(report.last_record for report in reports),
            last_rejection=_latest(report.last_rejection for report in reports),
            headline=_mean_headline([report.headline for report in reports]),
        )

    def findings(self) -> list[Finding]:
        """Return all workers' findings, gravest first, so that any worker's trouble leads."""
        alike = defaultdict(list)
        several = len(self.reporting) + len(self.silent) > 1
        for report in self.reporting:
            for finding in report.findings:
                named = replace(finding, workers=[report.name] if several else [])
                alike[finding.kind, finding.level].append(named)
        found = [_merge(group) for group in alike.values()]
        # One worker without input is no fault of the service, and its own row says so.
        without_input = sum(len(alike[kind, "waiting"]) for kind in _WITHOUT_INPUT)
        if without_input < len(self.reporting):
            found = [finding for finding in found if finding.kind not in _WITHOUT_INPUT]
        elif alike["idle", "waiting"]:
            found = [finding for finding in found if finding.kind != "standby"]
        found = [*self._unreported(), *(finding for finding in found if finding.kind != "healthy")]
        if all(finding.level == "note" for finding in found):
            found.append(healthy(_latest(each.since for each in alike["healthy", "healthy"])))
        return gravest_first(found)

    def _unreported(self) -> list[Finding]:
        """Return a finding if part of the service is unknown, so that it is not called healthy."""
        if self.silent:
            cause = "It may be down or cut off from Kafka, and no other has taken its partitions."
            since = min(heard.time for heard in self.silent)
            names = [heard.report.name for heard in self.silent]
            headline = "A worker has stopped reporting"
            return [Finding("silent", "warning", headline, cause, since, workers=names)]
        if self.unreported == 0 or any(report.lag is None for report in self.reporting):
            return []  # a worker that is joining has its own finding
        which = "others" if self.unreported is None else count_of(self.unreported, "partition")
        cause = (
            f"No worker has reported on {which} yet. One may be starting, may have just stopped,"
            " or may run a release that sends no reports."
        )
        return [Finding("unreported", "waiting", "Part of the service is unknown", cause)]


class Peers:
    """The latest report of each other worker. A worker that stops reporting ages out."""

    def __init__(self) -> None:
        # Of the whole service. Where no reports are exchanged, none but the worker's own count.
        self.partitions: Sequence[Partition] | None = ()
        self._heard: dict[str, Heard] = {}  # by id, the newest last

    def hear(self, report: WorkerReport, now: float) -> None:
        """Keep a report in place of that worker's last, dropping the oldest beyond the cap."""
        self._heard.pop(report.id, None)
        self._heard[report.id] = Heard(report, now)
        if len(self._heard) > MAX_PEERS:
            del self._heard[next(iter(self._heard))]

    def service(self, own: WorkerReport, now: float) -> Service:
        """Return the workers as they stand. A partition counts once, for its newest claimant."""
        self._heard = {id: h for id, h in self._heard.items() if now - h.time < FORGOTTEN_S}
        reporting = [own]
        silent = []
        claimed = set(own.partitions)
        for heard in reversed(self._heard.values()):
            partitions = heard.report.partitions
            if not claimed.isdisjoint(partitions):
                continue  # it has died, or will report its new partitions in a moment
            if now - heard.time < SILENT_S:
                reporting.append(heard.report)
                claimed.update(partitions)
            elif partitions:
                silent.append(heard)
        unreported = None if self.partitions is None else len(set(self.partitions) - claimed)
        return Service(reporting, silent, unreported)


def _merge(alike: Sequence[Finding]) -> Finding:
    """Make one of several workers' findings of a kind. Its cause is the first named worker's."""
    if alike[0].kind == "idle":  # the service has been idle only since its last record anywhere
        return replace(max(alike, key=lambda finding: finding.since or 0), workers=[])
    soonest_first = sorted(alike, key=lambda finding: finding.until or math.inf)
    workers = [name for finding in soonest_first for name in finding.workers]
    return replace(soonest_first[0], workers=workers)


def _mean_headline(headlines: Sequence[Headline]) -> Headline:
    """Average the workers' figures of the leading measure, weighted by their labels."""
    leading = next((each for each in headlines if each.value is not None), headlines[0])
    alike = [each for each in headlines if each.title == leading.title]
    scored = [each for each in alike if each.value is not None]
    return replace(
        leading,
        value=_weighted_mean((each.value, each.labels) for each in scored),
        companion=_weighted_mean((each.companion, each.labels) for each in scored),
        labels=sum(each.labels for each in scored or alike),
        last_label=_latest(each.last_label for each in alike),
    )


def _weighted_mean(pairs: Iterable[tuple[float | None, int]]) -> float | None:
    """Return the mean of the known values by their weights, or None if none is known."""
    known = [(value, weight) for value, weight in pairs if value is not None]
    weights = sum(weight for _, weight in known)
    return sum(value * weight for value, weight in known) / weights if weights else None


def _sum_known(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return sum(known) if known else None


def _latest(times: Iterable[float | None]) -> float | None:
    return max((time for time in times if time is not None), default=None)
