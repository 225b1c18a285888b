"""Whether a worker is healthy: what is wrong with it, the gravest first, why, and since when."""

from collections.abc import Iterator, Sequence
from typing import Literal, get_args

from msgspec import Struct

from stream_nb.scoring.names import count_of

from ..metrics.health import STALLED_S
from ..metrics.monitor import Reading
from .recent import Recent
from .standing import Standing
from .wording import SKIPPED, skipped

# A note never outranks "Healthy".
Level = Literal["down", "warning", "waiting", "healthy", "note"]

_CONNECTING_S = 2  # a broker that is up answers sooner
_QUIET_LOOP_S = 5
_NO_COMMIT_S = 30
_IDLE_S = 300
_FRESH_ALARM_S = 900
_RECENT_RECORDS = 100
_WORRYING_LAG = 1_000
# As in the alert rules.
_REJECTED_SHARE, _ORPHAN_SHARE, _FEWEST_ORPHANS, _WORRYING_GAP = 0.05, 0.1, 20, 0.02

_DRIFTS = {
    "concept": "Drift alarm: errors rose",
    "prediction": "Drift alarm: the mix of predictions changed",
    "feature": "Drift alarm: an input changed",
}
_CAPS = {
    "classes": "Records of further classes are predicted, but not learned.",
    "categories": "A feature's further categories give no evidence.",
    "tokens": "A feature's further tokens give no evidence.",
}


class Finding(Struct):
    kind: str  # the same for as long as the condition lasts
    level: Level
    headline: str
    cause: str
    since: float | None = None  # by default, when it was first found
    patience: float = 0  # seconds that it must last before it is shown


class Judge:
    """To be asked every second or so, from one thread at a time."""

    def __init__(self) -> None:
        self._first_found: dict[str, float] = {}
        self._healthy_since: float | None = None
        self._records, self._labels = Recent(_RECENT_RECORDS), Recent(_RECENT_RECORDS)
        self._minute = Recent()

    def findings(
        self, reading: Reading, standings: Sequence[Standing], rate: float
    ) -> list[Finding]:
        """The first is the verdict. `rate` is in records a second."""
        self._remember(reading)
        found = [
            *_connection(reading),
            *_held_up(reading, self._minute),
            *_rejections(self._records),
            *_lag(reading, rate),
            *_missing_labels(reading),
            *_unmatched_labels(self._labels),
            *_accuracy(standings),
            *_drift(reading),
            *_caps(reading, self._minute),
            *_traffic(reading, self._records),
        ]
        now = reading.time
        self._first_found = {f.kind: self._first_found.get(f.kind, now) for f in found}
        found = [f for f in found if now - self._first_found[f.kind] >= f.patience]
        for finding in found:
            finding.since = finding.since or self._first_found[finding.kind]
        if all(finding.level == "note" for finding in found):
            self._healthy_since = self._healthy_since or now
            cause = "It keeps up with its input, and has no fresh drift alarm."
            found.append(Finding("healthy", "healthy", "Healthy", cause, self._healthy_since))
        else:
            self._healthy_since = None
        return sorted(found, key=lambda finding: get_args(Level).index(finding.level))

    def _remember(self, reading: Reading) -> None:
        kinds, orphans = reading.counts("records_total"), reading.counts("late_labels_total")
        self._records.add(reading, sum(kinds.values()))
        self._labels.add(reading, kinds["late_label"] + orphans.get("orphan", 0))
        mishaps = ("recoveries_total", "throttled_seconds_total", "unlearned_events_total")
        self._minute.add(reading, sum(sum(reading.counts(name).values()) for name in mishaps))


def _connection(reading: Reading) -> Iterator[Finding]:
    ready, silence, address, connecting_since, failure = reading.status
    now = reading.time
    if silence >= STALLED_S:
        cause = "Its loop has stopped turning. If that lasts, the process ends itself."
        yield Finding("stalled", "down", "The worker has stalled", cause, now - silence)
    elif connecting_since and now - connecting_since >= _CONNECTING_S:
        since, cause = failure or (connecting_since, "No broker has answered since start-up")
        then = "It keeps trying, and loses nothing." if failure else "Unless one does, it exits."
        yield Finding(
            "kafka", "down", f"Cannot reach Kafka at {address}", _then(cause, then), since
        )
    elif failure:
        cause = _then(f"The last error from {address} was: {failure.cause}", "Nothing is lost.")
        yield Finding("failure", "down", "Starting again after a Kafka error", cause, failure.since)
    elif not ready and reading.last_record is None:
        cause = "It is loading the model, or waiting for its partitions."
        yield Finding("starting", "waiting", "Starting", cause)
    elif not ready:
        cause = "Partitions are changing hands, or the model is being loaded again."
        yield Finding("rebalancing", "waiting", "Not serving", cause)
    elif silence >= _QUIET_LOOP_S:
        cause = f"Kafka at {address} is slow to answer, or one step is taking long."
        yield Finding("quiet", "warning", "The worker is held up", cause, now - silence)


def _held_up(reading: Reading, minute: Recent) -> Iterator[Finding]:
    if (registry := reading.registry) and reading.status.ready:
        cause = _then(registry.cause, "Records wait for their schemas, and nothing is lost.")
        yield Finding("registry", "down", "Waiting for Schema Registry", cause, registry.since)
    if blocked := {p: n for p, n in reading.series["blocked_records"].items() if n}:
        (topic, number), *others = blocked
        place = f"{topic}, partition {number}" + (f", and {len(others)} more" if others else "")
        cause = (
            f"A producer's open transaction on {place} holds back"
            f" {count_of(sum(blocked.values()), 'record')}, until it commits or is aborted."
        )
        since = reading.time - max(reading.series["blocked_seconds"].values())
        yield Finding("blocked", "warning", "The input is blocked", cause, since)
    if (seconds := sum(minute.rise("throttled_seconds_total").values())) >= 1:
        cause = f"In the last minute it held writes back for {seconds:,.0f} s. Raise the quota."
        yield Finding("throttled", "warning", "A Kafka quota is throttling this worker", cause)
    if reading.status.ready and (times := sum(minute.rise("recoveries_total").values())):
        cause = f"It started again {count_of(times, 'time')} in the last minute. Its log says why."
        yield Finding("recovered", "note", "Recovered from a failed Kafka call", cause)


def _rejections(records: Recent) -> Iterator[Finding]:
    kinds = records.rise("records_total")
    rejected, read = kinds.get("rejected", 0), sum(kinds.values())
    # Deletes and idle updates would hide that every row is rejected.
    rows = read - sum(kinds.get(kind, 0) for kind in SKIPPED)
    if rejected > _REJECTED_SHARE * rows:
        reasons = ", ".join(f"{n:,.0f} {r}" for r, n in records.rise("rejections_total").items())
        headline = "Every record is rejected" if rejected == rows else "Records are rejected"
        cause = f"{rejected:,.0f} of the last {count_of(read, 'record')}: {reasons}."
        yield Finding("rejections", "warning", headline, cause)


def _lag(reading: Reading, rate: float) -> Iterator[Finding]:
    if not (lag := reading.lag) or not reading.status.ready:
        return
    behind = f"{count_of(lag, 'record')} behind"
    if lag >= max(_WORRYING_LAG, rate):  # a second's traffic is only the step in hand
        pace = f": {lag / rate:,.0f} s of work, at {rate:,.0f} a second" if rate >= 1 else ""
        yield Finding("lag", "warning", "The worker is behind", f"It is {behind}{pace}.")
    elif reading.time - (reading.last_record or reading.started) >= _QUIET_LOOP_S:
        cause = f"It is {behind}, and reads none."
        yield Finding("stuck", "warning", "The worker is behind", cause, patience=_NO_COMMIT_S)


def _missing_labels(reading: Reading) -> Iterator[Finding]:
    if events := reading.series["unassumed_events"].get(()):
        cause = (
            f"{count_of(events, 'overdue event')} will not be learned as labels.otherwise, since"
            " far too few labels came for them. Check the labels' producer, and their ids."
        )
        yield Finding("no_labels", "warning", "Labels are missing", cause)
    if events := reading.counts("unlearned_events_total").get("labels_missing"):
        cause = f"{count_of(events, 'event')} expired unlearned, since their labels never came."
        yield Finding("outage", "note", "Labels were missing for a while", cause)


def _unmatched_labels(labels: Recent) -> Iterator[Finding]:
    outcomes, read = labels.rise("late_labels_total"), labels.rise("records_total")
    orphans, arrived = outcomes.get("orphan", 0), read.get("late_label", 0)
    # A label is an orphan only after `labels.wait`, which may be weeks. Until then it is early.
    early = min(labels.rise("waiting_records").get("label", 0), arrived)
    settled = orphans + outcomes.get("joined", 0)
    if orphans + early >= _FEWEST_ORPHANS and (
        orphans > _ORPHAN_SHARE * settled or early > arrived / 2
    ):
        fates = {"still waiting for an event": early, "given up after labels.wait": orphans}
        cause = _then(
            ", ".join(f"{count_of(n, 'label')} {fate}" for fate, n in fates.items() if n),
            "Check that labels and events have the same ids.",
        )
        yield Finding("orphans", "warning", "Labels match no event", cause)


def _accuracy(standings: Sequence[Standing]) -> Iterator[Finding]:
    for standing in standings:
        if standing.outcomes.get("majority") != "loses":
            continue
        accuracy, majority = standing.right / standing.labels, standing.baselines["majority"]
        if majority - accuracy > _WORRYING_GAP:
            labels = "late labels" if standing.basis == "as_served" else "labelled records"
            cause = (
                f"It was right on {accuracy:.1%} of the last {standing.labels:,} {labels};"
                f" always naming the commonest class gets {majority:.1%}."
            )
            yield Finding(standing.basis, "warning", "The model is worse than guessing", cause)


def _drift(reading: Reading) -> Iterator[Finding]:
    fresh = [
        alarm for alarm in reading.journal.alarms if reading.time - alarm.time < _FRESH_ALARM_S
    ]
    for kind, headline in _DRIFTS.items():
        if alarms := [alarm for alarm in fresh if alarm.kind == kind]:
            more = f"That is the latest of {len(alarms)} alarms." if len(alarms) > 1 else ""
            cause = _then(alarms[-1].message, more)
            yield Finding(kind, "warning", headline, cause, alarms[0].time)


def _caps(reading: Reading, minute: Recent) -> Iterator[Finding]:
    reached = reading.counts("cap_reached")
    for cap, effect in _CAPS.items():
        if reached.get(cap):
            cause = f"{effect} Look for ids among them, or raise the cap and restart."
            yield Finding(cap, "warning", f"model.max_{cap} is reached", cause)
    if evicted := reading.counts("unlearned_events_total").get("evicted"):
        level: Level = "warning" if "evicted" in minute.rise("unlearned_events_total") else "note"
        cause = f"The oldest events are given up, and never learned: {evicted:,.0f} so far."
        yield Finding("waiting", level, "labels.max_waiting was reached", cause)
    if keys := reading.series["history_evicted_keys_total"].get(()):
        cause = f"{count_of(keys, 'key')} forgotten. A key that returns starts with no history."
        yield Finding("keys", "note", "history.max_keys was reached", cause)
    if reached.get("series"):
        cause = "Metrics and this page pool further classes or features. The model is unaffected."
        yield Finding("series", "note", "The cap on metric series is reached", cause)


def _traffic(reading: Reading, records: Recent) -> Iterator[Finding]:
    if not reading.status.ready or reading.lag or any(reading.series["blocked_records"].values()):
        return  # the silence, if there is one, has another cause
    kinds, last = records.rise("records_total"), reading.last_record
    if last is None or reading.time - last >= _IDLE_S:
        cause = "The figures below date from then." if last else "None has come since it started."
        if reading.lag is None:
            cause = "It has no partition to read, and stands by."
        yield Finding("idle", "waiting", "No traffic", cause, last or reading.started)
    elif (unused := sum(kinds.get(kind, 0) for kind in SKIPPED)) > sum(kinds.values()) / 2:
        cause = (
            f"Of late: {skipped(kinds)}. These count as traffic, but are not predicted or learned."
        )
        if unused == sum(kinds.values()):
            yield Finding("all_skipped", "waiting", "Every record is skipped", cause)
        else:
            yield Finding("skipped", "note", "Most records are skipped", cause)


def _then(cause: str, sequel: str) -> str:
    """A log's phrase as a sentence, and one more."""
    return f"{cause[:1].upper()}{cause[1:].rstrip('.')}. {sequel}".rstrip()
