"""The checks of one worker's health. Each yields a finding for what is wrong."""

from collections.abc import Iterator, Sequence

from stream_nb.scoring.judge import catches
from stream_nb.scoring.names import class_key, count_of, shorten

from ..metrics.drift import FRESH_ALARM_S, AlarmRun
from ..metrics.health import STALLED_S
from ..metrics.quality import LONG_WINDOW
from ..metrics.reading import SKIPPED, Reading, describe_skipped
from .bases import BasisView
from .findings import Finding, Level, as_sentences, gravest_first, healthy
from .recent import Recent

_CONNECTING_S = 2  # a broker that is up answers sooner
_QUIET_LOOP_S = 5
_NO_COMMIT_S = 30
_IDLE_S = 300
_RECENT_RECORDS = 100
_WORRYING_LAG = 1_000
# As in the alert rules.
_REJECTED_SHARE = 0.05
_ORPHAN_SHARE = 0.1
_FEWEST_ORPHANS = 20
_WORRYING_GAP = 0.02
_FEWEST_AFTER_ALARM = 100  # labels, before errors are said to have fallen
_BACK_WITHIN = 0.025  # of the error rate before the alarm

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


class Checkup:
    """Runs all checks on a worker, and remembers since when each finding has held.

    Ask it every second or so, from one thread at a time.
    """

    def __init__(self) -> None:
        self._first_found: dict[str, float] = {}
        self._healthy_since: float | None = None
        self._records = Recent(_RECENT_RECORDS)
        self._labels = Recent(_RECENT_RECORDS)
        self._minute = Recent()

    def findings(self, reading: Reading, bases: Sequence[BasisView], rate: float) -> list[Finding]:
        """Return what is wrong, gravest first, or else "Healthy". `rate` is records a second."""
        self._remember(reading)
        traffic = list(_traffic(reading, self._records))
        input_is_dead = any(finding.level == "waiting" for finding in traffic)
        found = [
            *_connection(reading),
            *_held_up(reading, self._minute),
            *_rejections(reading, self._records),
            *_lag(reading, rate),
            *_missing_labels(reading),
            *_unmatched_labels(self._labels),
            *_unreachable(reading),
            *_goal(reading, bases),
            *_drift(reading, input_is_dead),
            *_caps(reading, self._minute),
            *traffic,
            *_untrained(reading),
        ]
        now = reading.time
        self._first_found = {f.kind: self._first_found.get(f.kind, now) for f in found}
        found = [f for f in found if now - self._first_found[f.kind] >= f.patience]
        for finding in found:
            finding.since = finding.since or self._first_found[finding.kind]
        if all(finding.level == "note" for finding in found):
            self._healthy_since = self._healthy_since or now
            found.append(healthy(self._healthy_since))
        else:
            self._healthy_since = None
        return gravest_first(found)

    def _remember(self, reading: Reading) -> None:
        """Add a reading to the three windows, each of which is sized by its own kind of count."""
        late_labels = reading.counts("records_total")["late_label"]
        orphans = reading.counts("late_labels_total").get("orphan", 0)
        mishaps = ("recoveries_total", "throttled_seconds_total", "unlearned_events_total")
        self._records.add(reading, reading.total("records_total"))
        self._labels.add(reading, late_labels + orphans)
        self._minute.add(reading, sum(map(reading.total, mishaps)))


def _connection(reading: Reading) -> Iterator[Finding]:
    """Find a worker that is stalled, cut off from Kafka, or not serving yet: the gravest only."""
    ready, silence, address, connecting_since, failure = reading.status
    now = reading.time
    if silence >= STALLED_S:
        cause = "Its loop has stopped turning. If that lasts, the process ends itself."
        yield Finding("stalled", "down", "The worker has stalled", cause, now - silence)
    elif connecting_since and now - connecting_since >= _CONNECTING_S:
        since, cause = failure or (connecting_since, "No broker has answered since start-up")
        then = "It keeps trying, and loses nothing." if failure else "Unless one does, it exits."
        yield Finding(
            "kafka", "down", f"Cannot reach Kafka at {address}", as_sentences(cause, then), since
        )
    elif failure:
        cause = as_sentences(
            f"The last error from {address} was: {failure.cause}", "Nothing is lost."
        )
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
    elif reading.lag is None:
        cause = "It has just been given its partitions, and has not measured their lag yet."
        yield Finding("joining", "waiting", "Joining", cause)


def _held_up(reading: Reading, minute: Recent) -> Iterator[Finding]:
    """Find what outside the worker holds it up: the registry, a transaction, a quota, Kafka."""
    registry = reading.registry
    if registry and reading.status.ready:
        cause = as_sentences(registry.cause, "Records wait for their schemas, and nothing is lost.")
        yield Finding("registry", "down", "Waiting for Schema Registry", cause, registry.since)
    blocked = {p: n for p, n in reading.series["blocked_records"].items() if n}
    if blocked:
        (topic, number), *others = blocked
        place = f"{topic}, partition {number}" + (f", and {len(others)} more" if others else "")
        cause = (
            f"A producer's open transaction on {place} holds back"
            f" {count_of(sum(blocked.values()), 'record')}, until it commits or is aborted."
        )
        since = reading.time - max(reading.series["blocked_seconds"].values())
        yield Finding("blocked", "warning", "The input is blocked", cause, since)
    seconds = sum(minute.rise("throttled_seconds_total").values())
    if seconds >= 1:
        cause = f"In the last minute it held writes back for {seconds:,.0f} s. Raise the quota."
        yield Finding("throttled", "warning", "A Kafka quota is throttling this worker", cause)
    times = sum(minute.rise("recoveries_total").values())
    if reading.status.ready and times:
        cause = f"It started again {count_of(times, 'time')} in the last minute. Its log says why."
        yield Finding("recovered", "note", "Recovered from a failed Kafka call", cause)


def _rejections(reading: Reading, records: Recent) -> Iterator[Finding]:
    """Warn if too many recent records became dead letters, and say why and where they went."""
    kinds = records.rise("records_total")
    rejected = kinds.get("rejected", 0)
    read = sum(kinds.values())
    # Deletes and idle updates would hide that every row is rejected.
    rows = read - sum(kinds.get(kind, 0) for kind in SKIPPED)
    if rejected > _REJECTED_SHARE * rows:
        reasons = ", ".join(f"{n:,.0f} {r}" for r, n in records.rise("rejections_total").items())
        headline = "Every record is rejected" if rejected == rows else "Records are rejected"
        cause = (
            f"{rejected:,.0f} of the last {count_of(read, 'record')}: {reasons}."
            f" They are in the topic {reading.config.dead_letters_topic}."
        )
        yield Finding("rejections", "warning", headline, cause)


def _lag(reading: Reading, rate: float) -> Iterator[Finding]:
    """Warn if the worker is far behind, or is behind at all and reads nothing."""
    lag = reading.lag
    if not lag:
        return
    behind = f"{count_of(lag, 'record')} behind"
    if lag >= max(_WORRYING_LAG, rate):  # a second's traffic is only the step in hand
        pace = f": {lag / rate:,.0f} s of work, at {rate:,.0f} a second" if rate >= 1 else ""
        yield Finding("lag", "warning", "The worker is behind", f"It is {behind}{pace}.")
    elif reading.time - (reading.last_record or reading.started) >= _QUIET_LOOP_S:
        cause = f"It is {behind}, and reads none."
        yield Finding("stuck", "warning", "The worker is behind", cause, patience=_NO_COMMIT_S)


def _missing_labels(reading: Reading) -> Iterator[Finding]:
    """Warn while labels have stopped under `labels.otherwise`, and note a past outage."""
    events = reading.total("unassumed_events")
    if events:
        cause = (
            f"{count_of(events, 'overdue event')} will not be learned as labels.otherwise, since"
            " far too few labels came for them. Check the labels' producer, and their ids."
        )
        yield Finding("no_labels", "warning", "Labels are missing", cause)
    expired = reading.counts("unlearned_events_total").get("labels_missing")
    if expired:
        cause = f"{count_of(expired, 'event')} expired unlearned, since their labels never came."
        yield Finding("outage", "note", "Labels were missing for a while", cause)


def _unmatched_labels(labels: Recent) -> Iterator[Finding]:
    """Warn if many recent late labels found no event, which usually means that ids differ."""
    outcomes = labels.rise("late_labels_total")
    orphans = outcomes.get("orphan", 0)
    arrived = labels.rise("records_total").get("late_label", 0)
    # A label is an orphan only after `labels.wait`, which may be weeks. Until then it is early.
    early = min(labels.rise("waiting_records").get("label", 0), arrived)
    settled = orphans + outcomes.get("joined", 0)
    if orphans + early >= _FEWEST_ORPHANS and (
        orphans > _ORPHAN_SHARE * settled or early > arrived / 2
    ):
        fates = {"still waiting for an event": early, "given up after labels.wait": orphans}
        cause = as_sentences(
            ", ".join(f"{count_of(n, 'label')} {fate}" for fate, n in fates.items() if n),
            "Check that labels and events have the same ids.",
        )
        yield Finding("orphans", "warning", "Labels match no event", cause)


def _unreachable(reading: Reading) -> Iterator[Finding]:
    """Warn that no threshold meets the held goal, which leaves records unflagged or unanswered."""
    if reading.threshold and reading.threshold.state == "unreachable":
        cause = reading.threshold.sentence
        yield Finding("unreachable_goal", "warning", "The goal is out of reach", cause)


def _goal(reading: Reading, bases: Sequence[BasisView]) -> Iterator[Finding]:
    """Pass on each verdict that is bad news, a held goal that is missed, and weak segments."""
    for view in bases:
        labels = "late labels" if view.basis == "as_served" else "labelled records"
        span = f"On the last {view.headline.labels:,} {labels}"
        bad_news = _bad_news(view)
        if bad_news:
            yield Finding(view.basis, *bad_news, f"{span}: {view.sentence}")
        held = view.held
        if held and not held.met and not bad_news:
            cause = f"{span}, {held.key} was {held.value:.1%}, and the goal is {held.target:.1%}."
            yield Finding(f"held_{view.basis}", "warning", "The goal is not held", cause)
    weak = reading.assessments[bases[0].basis].weak_segments
    if weak:
        more = f"That is the worst of {len(weak)}." if len(weak) > 1 else ""
        cause = as_sentences(weak[0].sentence, more)
        yield Finding("segment", "note", "A segment is clearly worse", cause)


def _bad_news(view: BasisView) -> tuple[Level, str] | None:
    """Return the level and headline of a verdict, unless it is good or unknown.

    As in the alert rules, accuracy warns only well below the majority class: the last label is
    hard to beat on some streams, and no user could serve it. A tie warns only on many labels.
    """
    verdict = view.verdict
    if verdict.standing in ("beats", "unknown"):
        return None
    if verdict.standing == "misses" and verdict.sought:
        return "warning", f"The model misses {shorten(verdict.sought)!r}"
    if verdict.standing == "misses":
        return "warning", "The model gives next to no answers"
    if verdict.measure == "accuracy":
        gap = (view.lines["majority"] or 0) - (verdict.value or 0)
        is_worse = verdict.standing == "loses" and gap > _WORRYING_GAP
        level: Level = "note"
    else:
        is_worse = verdict.standing == "loses"
        level = "warning" if view.headline.labels >= LONG_WINDOW else "note"
    if is_worse:
        return "warning", "The model is worse than guessing"
    return level, "The model is no better than guessing"


def _drift(reading: Reading, input_is_dead: bool) -> Iterator[Finding]:
    """Warn of each kind's fresh drift alarms. Once the input has stopped, they are only notes."""
    for kind, headline in _DRIFTS.items():
        run = reading.alarm_runs.get(kind)
        if run is None or reading.time - run.latest_time >= FRESH_ALARM_S:
            continue
        more = f"That is the latest of {run.size:,} alarms." if run.size > 1 else ""
        level: Level = "note" if input_is_dead else "warning"
        cause = as_sentences(run.latest.message, more)
        fallen = _errors_fell(reading, run) if kind == "concept" else None
        if fallen:
            yield Finding("fallen", "note", "Errors have fallen again", f"{cause} {fallen}")
        else:
            yield Finding(kind, level, headline, cause, run.began)


def _errors_fell(reading: Reading, run: AlarmRun) -> str | None:
    """Say so if the errors that a concept alarm was about are back where they were."""
    alarm = run.latest
    since = reading.since_alarm
    if alarm.label is None:
        labels = since.labelled
        right = since.right
        # An alarm on the lasting statistics quotes their error rate, which may be the higher one.
        usual = min(alarm.before, 1 - (reading.assessments[run.basis].total.accuracy or 0))
    else:
        labels, right, _ = catches(since, class_key(alarm.label))
        usual = alarm.before
    margin = min(_BACK_WITHIN, (alarm.after - alarm.before) / 4)
    if labels < _FEWEST_AFTER_ALARM or 1 - right / labels > usual + margin:
        return None
    return f"The model was wrong on {1 - right / labels:.1%} of {labels:,} later labels."


def _untrained(reading: Reading) -> Iterator[Finding]:
    """Say that the model, or else its held threshold, awaits labels, and until when if known."""
    if not reading.status.ready:
        return
    if reading.series["model_version"].get(()) != 0:
        if reading.threshold and reading.threshold.state == "too_few_labels":
            cause = reading.threshold.sentence
            yield Finding("cautious", "waiting", "The goal is not held yet", cause)
        return
    labels = reading.config.labels
    until = None
    when = "That ends with the first label."
    if labels and labels.otherwise:
        when = "With labels.otherwise, an event is learned only once labels.wait has passed."
        if reading.first_deadline and reading.first_deadline > reading.time:
            until = reading.first_deadline
    cause = (
        f"The model has learned nothing, so every prediction is null. {when}"
        " To predict at once, replay past records with --save and import that model."
    )
    yield Finding("untrained", "waiting", "Cannot predict yet", cause, until=until)


def _caps(reading: Reading, minute: Recent) -> Iterator[Finding]:
    """Report each cap on memory that was reached, and what follows from it."""
    reached = reading.counts("cap_reached")
    for cap, effect in _CAPS.items():
        if reached.get(cap):
            cause = f"{effect} Look for ids among them, or raise the cap and restart."
            yield Finding(cap, "warning", f"model.max_{cap} is reached", cause)
    evicted = reading.counts("unlearned_events_total").get("evicted")
    if evicted:
        level: Level = "warning" if "evicted" in minute.rise("unlearned_events_total") else "note"
        cause = f"The oldest events are given up, and never learned: {evicted:,.0f} so far."
        yield Finding("waiting", level, "labels.max_waiting was reached", cause)
    keys = reading.total("history_evicted_keys_total")
    if keys:
        cause = f"{count_of(keys, 'key')} forgotten. A key that returns starts with no history."
        yield Finding("keys", "note", "history.max_keys was reached", cause)
    if reached.get("series"):
        cause = "Metrics and this page pool further classes or features. The model is unaffected."
        yield Finding("series", "note", "The cap on metric series is reached", cause)


def _traffic(reading: Reading, records: Recent) -> Iterator[Finding]:
    """Find a worker that has caught up and gets no records, or only ones that it skips."""
    if reading.lag != 0 or reading.total("blocked_records"):
        return  # the silence, if there is one, has another cause
    kinds = records.rise("records_total")
    skipped = sum(kinds.get(kind, 0) for kind in SKIPPED)
    last = reading.last_record
    if not reading.lags:
        cause = "The service has more workers than partitions, so this one has none to read."
        yield Finding("standby", "waiting", "Standing by", cause)
    elif last is None or reading.time - last >= _IDLE_S:
        cause = "The figures below date from then." if last else "None has come since it started."
        yield Finding("idle", "waiting", "No traffic", cause, last or reading.started)
    elif skipped > sum(kinds.values()) / 2:
        cause = (
            f"Of late: {describe_skipped(kinds)}. These count as traffic, but are not predicted"
            " or learned."
        )
        if skipped == sum(kinds.values()):
            yield Finding("all_skipped", "waiting", "Every record is skipped", cause)
        else:
            yield Finding("skipped", "note", "Most records are skipped", cause)
