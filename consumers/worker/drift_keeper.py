"""A worker's drift watch: its alarms go to a topic, and its references outlive the worker."""

import hashlib
import math
from collections.abc import Callable, Sequence
from contextlib import closing, suppress

import msgspec
import structlog

from stream_nb.drift.alarm import Alarm
from stream_nb.drift.term_bins import erase_names
from stream_nb.drift.watch import DriftWatch, References
from stream_nb.records.edits import Edits, Erased
from stream_nb.sealed import SealedFormat
from stream_nb.step_result import StepResult

from ..config.service import Config
from ..kafka.partition_log import scan, span
from ..kafka.port import Cluster, Partition, Writer
from ..kafka.service_topics import MONITORING_PARTITION
from ..kafka.size_limits import message_room
from ..runtime.clock import Clock

log = structlog.get_logger()

REFERENCES = SealedFormat("set of drift references", b"SNBD", 2, References)
_SAVE_EVERY_S = 10
# Workers' reports share the partition, and would bury an idle service's references past the search.
_REFRESH_S = 3600
_SEARCH_BYTES = 64 * 2**20
_FIRST_STRETCH = 64  # offsets


def erase_from_references(cluster: Cluster, config: Config, erased: Erased) -> None:
    """Store again, without their names, all references that name an erased value.

    Running workers do so with their own. Those of former sets of partitions would stay for ever.
    """
    store = Partition(config.snapshots_topic, MONITORING_PARTITION)
    first, end = span(cluster, store)
    with closing(cluster.reader()) as reader:
        reader.seek({store: first})
        newest = {key: value for _, key, value in scan(reader, store, end)}
    with closing(cluster.writer()) as writer:
        for key, value in newest.items():
            with suppress(ValueError):  # a worker's report
                references = REFERENCES.open(value)
                for field in erased.keys() & references.features.keys():
                    erase_names(references.features[field][1].terms, erased[field])
                if key and references != REFERENCES.open(value):
                    writer.append(store, key, REFERENCES.seal(references))


class DriftKeeper:
    """The owner of a worker's drift watch, which publishes its alarms and stores its references.

    References belong to a set of partitions, since another set may hold other traffic.
    """

    def __init__(
        self, cluster: Cluster, config: Config, clock: Clock, store_is_lost: Callable[[], bool]
    ) -> None:
        self._store_is_lost = store_is_lost
        self._store_room = message_room(cluster, config.snapshots_topic)
        self._alarm_room = message_room(cluster, config.drift_topic)
        self._clock = clock
        self._cluster = cluster
        self._config = config
        self._store = Partition(config.snapshots_topic, MONITORING_PARTITION)
        self._key = b""
        self._said_too_large = False
        self._saved = self._clock.monotonic()
        self._refresh_at = math.inf
        self.unsaved = False
        self.watch = DriftWatch(config.feature_schema)

    @property
    def due(self) -> bool:
        """True if the next transaction should store the references."""
        now = self._clock.monotonic()
        return now >= self._refresh_at or (self.unsaved and now - self._saved >= _SAVE_EVERY_S)

    def resume(self, partitions: Sequence[Partition], edits: Edits) -> None:
        """Start a watch from the references stored for these partitions, unless it has them."""
        key = hashlib.sha256(" ".join(map(str, partitions)).encode()).hexdigest()[:16].encode()
        if key == self._key:
            return
        self._key = key
        self.unsaved = False
        stored = None if self._store_is_lost() else self._newest(key)
        self._refresh_at = self._clock.monotonic() + _REFRESH_S if stored else math.inf
        schema = self._config.feature_schema
        try:
            self.watch = DriftWatch(schema, REFERENCES.open(stored) if stored else None)
        except ValueError as error:
            log.error("the drift references are damaged; starting new ones", cause=str(error))
            self.watch = DriftWatch(schema)
        self.watch.apply(edits)

    def write(self, writer: Writer, result: StepResult) -> None:
        """Queue a step's alarms, and the references with them, so that a restart repeats none."""
        self.unsaved |= bool(result.scored)
        for alarm in result.alarms:
            self._write_alarm(writer, alarm)
            self.make_due()
        if self.due:
            self._saved = self._clock.monotonic()
            self._refresh_at = self._saved + _REFRESH_S
            # Writing to a deleted topic would fail the step, and with it drop the model.
            if not self._store_is_lost():
                self._write_references(writer)

    def make_due(self) -> None:
        """Have the next transaction store the references, if they have changed."""
        self._saved = -math.inf

    def save_again(self) -> None:
        """Have the next transaction store the references, since the stored ones will not do."""
        self.unsaved = bool(self._key)
        self.make_due()

    def _newest(self, key: bytes) -> bytes | None:
        """Return the key's last stored value, searching back from the end in doubling stretches.

        The search has a limit, since Kafka may compact the partition only after a gigabyte.
        """
        first, end = span(self._cluster, self._store)
        if first == end:
            return None
        width = _FIRST_STRETCH
        searched = 0
        newest = None
        with closing(self._cluster.reader()) as reader:
            while newest is None and first < end and searched < _SEARCH_BYTES:
                start = max(first, end - width)
                reader.seek({self._store: start})
                for offset, found, value in scan(reader, self._store, end):
                    if found == key:
                        newest = value
                    if offset < end:
                        searched += len(value or b"")
                end = start
                width *= 2
        return newest

    def _write_alarm(self, writer: Writer, alarm: Alarm) -> None:
        """Queue an alarm for the drift topic as JSON, or log an error if it would not fit."""
        record = {
            "model": self._config.name,
            "kind": alarm.kind,
            "feature": alarm.feature,
            "message": alarm.message,
            "before": alarm.before,
            "after": alarm.after,
        }
        key = (alarm.feature or alarm.kind).encode()
        value = msgspec.json.encode(record)
        if len(key) + len(value) <= self._alarm_room:
            writer.send(self._config.drift_topic, key, value)
        else:
            log.error("a drift alarm is over its topic's max.message.bytes", bytes=len(value))

    def _write_references(self, writer: Writer) -> None:
        """Queue the references for the snapshots' topic, or warn once if they would not fit."""
        sealed = REFERENCES.seal(self.watch.references())
        self.unsaved = False
        if len(sealed) <= self._store_room:
            writer.send(self._store.topic, self._key, sealed, partition=self._store.number)
        elif not self._said_too_large:
            self._said_too_large = True
            log.warning(
                "the drift references are over max.message.bytes, so a restart starts new ones",
                topic=self._store.topic,
                bytes=len(sealed),
            )
