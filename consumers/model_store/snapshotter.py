"""When the group's first worker takes a snapshot."""

import structlog

from ..clock import Clock
from ..config import Config
from ..kafka.port import Cluster, Writer
from .learning_log import store_offsets
from .replica import Replica
from .snapshots import SnapshotStore

log = structlog.get_logger()

# A long run of small steps slows start-up as many rows do.
_MAX_LOG_OFFSETS = 20_000


class Snapshotter:
    def __init__(
        self, cluster: Cluster, config: Config, store: SnapshotStore, replica: Replica, clock: Clock
    ) -> None:
        self._clock = clock
        self._cluster = cluster
        self._settings = config.snapshots
        self._store = store
        self._replica = replica
        self._writer: Writer | None = None
        base = replica.base
        self._position = base.log_position if base else 0
        self._version = base.chunks.model_version if base else 0
        # Counted from the stored one, so that a worker that keeps restarting still takes them.
        self._taken = base.created if base else self._clock.time()
        if replica.damaged_snapshots:
            self._taken = 0

    @property
    def due(self) -> bool:
        # A commit's marker moves the position by one, and changes nothing.
        grown = self._replica.position - self._position
        return grown > 1 and (
            self._replica.model.version - self._version >= self._settings.every_records
            or self._clock.time() - self._taken >= self._settings.every
            or grown >= _MAX_LOG_OFFSETS
        )

    @property
    def unsaved(self) -> bool:
        return self._replica.model.version != self._version

    def take(self) -> None:
        """The replica must have read past its own last entry, whose rows the model holds."""
        replica = self._replica
        self._writer = self._writer or self._cluster.writer()
        chunks = self._store.upload(self._writer, replica.model)
        position = replica.position
        self._store.publish(
            self._writer, chunks, "worker", position, store_offsets(replica.offsets)
        )
        self._position, self._version, self._taken = (
            position,
            chunks.model_version,
            self._clock.time(),
        )
        log.info("snapshot", id=chunks.id, model_version=chunks.model_version, bytes=chunks.size)
        self._store.prune(self._writer)

    def close(self) -> None:
        if self._writer:
            self._writer.close()
