"""A worker's drift watch: its alarms go to a topic, and its references outlive the worker."""

import hashlib
import math
import time
from collections.abc import Sequence
from contextlib import closing

import msgspec
import structlog

from stream_nb.drift.alarm import Alarm
from stream_nb.drift.watch import DriftWatch, References
from stream_nb.formats.sealed import Envelope

from ..config import Config
from ..kafka.port import Cluster, Partition, Writer
from ..kafka.scan import scan, span

log = structlog.get_logger()

REFERENCES = Envelope("set of drift references", b"SNBD", 1, References)
_SAVE_EVERY_S = 10


class DriftKeeper:
    """References belong to a set of partitions, since another set may hold other traffic."""

    def __init__(self, cluster: Cluster, config: Config) -> None:
        self._cluster = cluster
        self._config = config
        self._store = Partition(config.snapshots_topic, 2)
        self._key = b""
        self._saved = time.monotonic()
        self.unsaved = False
        self.watch = DriftWatch(config.feature_schema)

    @property
    def due(self) -> bool:
        return self.unsaved and time.monotonic() - self._saved >= _SAVE_EVERY_S

    def resume(self, partitions: Sequence[Partition]) -> None:
        key = hashlib.sha256(" ".join(map(str, partitions)).encode()).hexdigest()[:16].encode()
        if key == self._key:
            return
        self._key, self.unsaved, stored = key, False, None
        first, end = span(self._cluster, self._store)
        if first < end:
            with closing(self._cluster.reader()) as reader:
                reader.seek({self._store: first})
                for _, found, value in scan(reader, self._store, end):
                    stored = value if found == key else stored
        schema = self._config.feature_schema
        try:
            self.watch = DriftWatch(schema, REFERENCES.open(stored) if stored else None)
        except ValueError as error:
            log.error("the drift references are damaged; starting new ones", cause=str(error))
            self.watch = DriftWatch(schema)

    def announce(self, writer: Writer, alarms: Sequence[Alarm]) -> None:
        """The references go in the same transaction, so that a restart repeats no alarm."""
        self.unsaved = True
        for alarm in alarms:
            record = {
                "model": self._config.name,
                "kind": alarm.kind,
                "feature": alarm.feature,
                "message": alarm.message,
                "before": alarm.before,
                "after": alarm.after,
            }
            key = (alarm.feature or alarm.kind).encode()
            writer.send(self._config.drift_topic, key, msgspec.json.encode(record))
        if alarms:
            self.make_due()

    def make_due(self) -> None:
        self._saved = -math.inf

    def save_if_due(self, writer: Writer) -> None:
        if self.due:
            sealed = REFERENCES.seal(self.watch.references())
            writer.send(self._store.topic, self._key, sealed, partition=self._store.number)
            self._saved, self.unsaved = time.monotonic(), False
