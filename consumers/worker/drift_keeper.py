"""A worker's drift watch: its alarms go to a topic, and its references outlive the worker."""

import hashlib
import math
from collections.abc import Sequence
from contextlib import closing

import msgspec
import structlog

from stream_nb.drift.watch import DriftWatch, References
from stream_nb.formats.sealed import SealedFormat
from stream_nb.step_result import StepResult

from ..clock import Clock
from ..config import Config
from ..kafka.port import Cluster, Partition, Writer
from ..kafka.scan import scan, span

log = structlog.get_logger()

REFERENCES = SealedFormat("set of drift references", b"SNBD", 1, References)
_SAVE_EVERY_S = 10


class DriftKeeper:
    """References belong to a set of partitions, since another set may hold other traffic."""

    def __init__(self, cluster: Cluster, config: Config, clock: Clock) -> None:
        self._clock = clock
        self._cluster = cluster
        self._config = config
        self._store = Partition(config.snapshots_topic, 2)
        self._key = b""
        self._saved = self._clock.monotonic()
        self.unsaved = False
        self.watch = DriftWatch(config.feature_schema)

    @property
    def due(self) -> bool:
        return self.unsaved and self._clock.monotonic() - self._saved >= _SAVE_EVERY_S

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

    def write(self, writer: Writer, result: StepResult) -> None:
        """The step's alarms; and the references with them, so that a restart repeats none."""
        self.unsaved |= bool(result.scored)
        for alarm in result.alarms:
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
            self.make_due()
        if self.due:
            sealed = REFERENCES.seal(self.watch.references())
            writer.send(self._store.topic, self._key, sealed, partition=self._store.number)
            self._saved, self.unsaved = self._clock.monotonic(), False

    def make_due(self) -> None:
        self._saved = -math.inf
