"""Writing a step's result to Kafka, and committing it as one transaction."""

import secrets
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter

from stream_nb.records.messages import DeadLetter, MessageHeaders, Messages, header_bytes
from stream_nb.step_result import StepResult

from ..config.service import Config
from ..kafka.port import Assignment, Offsets, Partition, Writer
from ..kafka.service_topics import OutputTopics
from ..kafka.size_limits import DEAD_LETTER_OVERHEAD, fit_forwards
from ..model_store.learning_log import (
    STEP_HEADER,
    Step,
    Watermark,
    seen_entries,
    served_entries,
    step_entries,
    store_offsets,
)
from ..model_store.replica import Replica
from .drift_keeper import DriftKeeper
from .intake.requests import Requests
from .topic_watch import TopicWatch
from .truncation import TruncationWatch

_MAX_ERROR_BYTES = 2048
# A record that was a dead letter before has these already.
_OWN_HEADERS = {
    "reason",
    "error",
    "topic",
    "partition",
    "offset",
    "truncated_from",
    "omitted_headers",
}


@dataclass
class StepWriter:
    """Writes each step's outputs as one transaction, for as long as one assignment lasts."""

    _writer: Writer
    _assignment: Assignment
    _config: Config
    _topics: OutputTopics
    _watch: TopicWatch
    _replica: Replica
    _drift: DriftKeeper
    _truncation: TruncationWatch
    _requests: Requests
    _open: bool = False
    _step_id: bytes = b""  # tells a candidate's warm start which step wrote a join message

    def write_ahead(self, result: StepResult) -> None:
        """Send a step's predictions and join messages so far, to travel while the step goes on."""
        self._begin()
        for part in result.predictions:
            self._write_predictions(self._config.predictions_topic, part)
        for topic, part in result.routed:
            self._write_predictions(topic, part)
        fit_forwards(result, self._topics.event_bytes)
        self._write_by_partition(self._config.join_topic, result.join.forwards)
        self._write_by_partition(self._config.waiting_topic, result.join.changes)
        result.predictions = []
        result.routed = []
        result.join.forwards = []
        result.join.changes = []

    def write(
        self, result: StepResult, watermarks: dict[Partition, Watermark] | None = None
    ) -> None:
        """Queue the step's other outputs in the same transaction."""
        # The log's entry wakes kafka-python's sender, which then enlists all partitions at once.
        self.write_ahead(result)
        self._write_log_entries(result, watermarks or {})
        if result.dead_letters:
            keys, values, headers = zip(*map(self._as_sent, result.dead_letters), strict=True)
            self._writer.send_many(self._config.dead_letters_topic, keys, values, None, headers)
        self._requests.write_answers(self._writer, result)
        self._drift.write(self._writer, result)

    def commit(self, result: StepResult) -> None:
        """Commit what `write` queued, together with the group's offsets."""
        offsets = self._offsets(result)
        # A client reads on in a recreated topic, from its position in the old one.
        self._watch.require_same({partition.topic for partition in offsets}, self._writer.flush)
        self._writer.commit(offsets, self._assignment, self._truncation.epochs_for(offsets))
        self._open = False
        self._replica.ledger.offsets |= offsets
        self._replica.clocks |= result.join.clocks

    def close(self) -> None:
        self._writer.close()

    def _begin(self) -> None:
        if not self._open:
            self._writer.begin()
            self._step_id = secrets.token_bytes(8) if self._config.labels else b""
        self._open = True

    def _offsets(self, result: StepResult) -> Offsets:
        """Return the step's offsets, and those of join partitions that it changed without reading.

        Kafka checks the group's generation only with offsets, and in the log they tell the
        partition's former owners that their stores are stale.
        """
        stored = self._replica.offsets
        return {inbox: stored[inbox] for inbox in result.join.changed} | result.offsets

    def _write_log_entries(
        self, result: StepResult, watermarks: dict[Partition, Watermark]
    ) -> None:
        """Queue the step's entries in the learning log, from which peers and restarts learn it."""
        replica = self._replica
        offsets = store_offsets(self._offsets(result))
        if not offsets:
            return
        ids = {
            topic: self._watch.ids[topic] for topic, _, _ in offsets if self._watch.ids.get(topic)
        }
        clocks = store_offsets(result.join.clocks)
        header = Step(offsets, replica.model.mode, clocks=clocks, topic_ids=ids, id=self._step_id)
        header.levels = [(*partition, mark) for partition, mark in watermarks.items()]
        header.last_erasure = replica.edits.last_erasure
        overdue = {partition: result.offsets[partition] for partition in result.join.overdue}
        header.overdue = store_offsets(overdue)
        replica.overdue |= overdue
        replica.watermarks |= watermarks
        entries = []
        for update in result.history:
            entries += seen_entries(update, replica.built_for, header.last_erasure)
        if replica.model.threshold and result.observations is not None:
            entries += served_entries(result.observations, replica.model.threshold.goal)
        entries += step_entries(header, result.learned)
        classes = {name for rows, _ in result.learned for name in rows.classes}
        replica.note_own_step(
            len(entries), classes, sum(len(each.times) for each in result.history)
        )
        for entry in entries:
            self._writer.send(
                replica.log.topic, replica.own_key, entry, partition=replica.log.number
            )

    def _write_predictions(self, topic: str, predictions: Messages) -> None:
        """Queue predictions under their records' keys."""
        for partition, part in predictions.by_partition():
            # Keeps keyless records in the order of their input partition.
            keyless = partition.number % self._topics.partitions[topic]
            headers = [own or () for own in part.headers or ()]
            self._writer.send_many(topic, part.keys, part.values, keyless, headers)
            self._requests.note_predictions(partition, part)

    def _write_by_partition(self, topic: str, messages: list[tuple[int, bytes]]) -> None:
        """Queue messages with the step's id, each for the partition that it is paired with."""
        for number, numbered in groupby(messages, itemgetter(0)):
            values = [value for _, value in numbered]
            headers = [[(STEP_HEADER, self._step_id)]] * len(values)
            self._writer.send_many(topic, [None] * len(values), values, number, headers)

    def _as_sent(self, dead_letter: DeadLetter) -> tuple[bytes | None, bytes, MessageHeaders]:
        """Return a dead letter's key, value and headers, cut to fit its topic.

        The headers say why it was rejected, where it came from, and what was cut.
        """
        (topic, partition, offset, key, value, original), rejection = dead_letter
        value = value or b""
        error = rejection.error.encode(errors="backslashreplace")[:_MAX_ERROR_BYTES]
        headers: list[tuple[str, bytes | None]] = [
            ("reason", rejection.reason.encode()),
            ("error", error.decode(errors="ignore").encode()),
            ("topic", topic.encode()),
            ("partition", b"%d" % partition),
            ("offset", b"%d" % offset),
        ]
        room = max(0, self._topics.dead_letter_bytes - DEAD_LETTER_OVERHEAD)
        size = len(key or b"") + len(value)
        kept = [header for header in original if header[0] not in _OWN_HEADERS]
        if size + header_bytes(kept) <= room:
            headers += kept
        elif kept:
            headers.append(("omitted_headers", b"%d" % len(kept)))
        if size > room:
            headers.append(("truncated_from", b"%d" % size))
            key = key and key[: room // 2]
            value = value[: room - len(key or b"")]
        return key, value, headers
