"""When a worker takes a snapshot, and what it does when their topic is deleted."""

import math
from contextlib import closing

import structlog

from stream_nb.errors import InputError

from ..config.service import Config
from ..kafka.port import Cluster, KafkaRefusalError, KafkaTroubleError, Writer
from ..kafka.service_topics import prepare_state_topics
from ..runtime.clock import Clock
from .replica import Replica, StateLostError
from .snapshots import SnapshotStore

log = structlog.get_logger()

_RESCUE_AGAIN_S = 10
# A long run of small steps slows start-up as many rows do.
_MAX_LOG_OFFSETS = 20_000


class Snapshotter:
    """Takes a replica's snapshots, so that start-up need not read a long log."""

    def __init__(
        self, cluster: Cluster, config: Config, store: SnapshotStore, replica: Replica, clock: Clock
    ) -> None:
        self._clock = clock
        self._cluster = cluster
        self._config = config
        self._settings = config.snapshots
        self._store = store
        self._replica = replica
        self._writer: Writer | None = None
        self._topic_id = cluster.topic_id(config.snapshots_topic)
        self._rescue_at = -math.inf
        base = replica.base
        self._position = base.log_position if base else 0
        self._version = base.chunks.model_version if base else 0
        self._seen_rows = 0
        # Counted from the stored one, so that a worker that keeps restarting still takes them.
        self._taken = base.created if base else self._clock.time()
        if replica.damaged_snapshots:
            self._taken = 0

    @property
    def due(self) -> bool:
        """True once enough rows, log entries or time have passed since the last snapshot."""
        # A commit's marker moves the position by one, and changes nothing.
        grown = self._replica.position - self._position
        # A snapshot costs as much as its keys, so it waits for at least as many records.
        history = self._replica.model.history
        enough_seen = max(self._settings.every_records, history.keys if history else 0)
        return grown > 1 and (
            self._replica.model.version - self._version >= self._settings.every_records
            or self._replica.seen_rows - self._seen_rows >= enough_seen
            or self._clock.time() - self._taken >= self._settings.every
            or grown >= _MAX_LOG_OFFSETS
        )

    @property
    def unsaved(self) -> bool:
        """True if the model has learned or seen rows since the last snapshot."""
        replica = self._replica
        return (replica.model.version, replica.seen_rows) != (self._version, self._seen_rows)

    @property
    def topic_is_lost(self) -> bool:
        """True from the topic's deletion until `rescue` has succeeded."""
        return self._cluster.topic_id(self._config.snapshots_topic) != self._topic_id

    def take(self) -> bool:
        """Take a snapshot between steps, and prune old ones. Return whether one was taken."""
        if self.topic_is_lost:
            return False
        self._replica.catch_up("latest")
        try:
            if not self._replica.outdated:
                self._save(self._replica)
            elif not self._save_for_newest_config():
                return False
            self._store.prune(self._open_writer())
        except KafkaTroubleError:
            if not self.topic_is_lost:  # else starting again would drop the only copy
                raise
            return False
        return True

    def rescue(self) -> bool:
        """Store the model again if the snapshots' topic was deleted. Return whether it did.

        Call it between steps. Until it succeeds, only running workers hold the model.
        """
        if self._clock.monotonic() < self._rescue_at or not self.topic_is_lost:
            return False
        topic = self._config.snapshots_topic
        first_try = self._rescue_at == -math.inf
        self._rescue_at = self._clock.monotonic() + _RESCUE_AGAIN_S
        self._replica.catch_up("latest")
        if first_try and self._replica.outdated:
            return False  # a peer may have the newest config's features
        self.close()
        try:
            prepare_state_topics(self._cluster, self._config)
            topic_id = self._cluster.topic_id(topic)
            if not self._store.kept():
                self._save(self._replica)
        except (InputError, KafkaRefusalError, KafkaTroubleError) as error:
            log.error(
                "the snapshots topic was deleted, and only running workers hold the model",
                topic=topic,
                cause=str(error),
            )
            return False
        log.error("the snapshots topic was deleted; the model is saved again", topic=topic)
        self._topic_id = topic_id
        self._rescue_at = -math.inf
        return True

    def hurry(self) -> None:
        """Let the next `rescue` run at once, since the worker is about to stop."""
        self._rescue_at = self._clock.monotonic()

    def close(self) -> None:
        if self._writer:
            self._writer.close()
        self._writer = None

    def _save_for_newest_config(self) -> bool:
        """Build and save the newest config's model. Return whether that succeeded.

        Saving this worker's own model would erase the features that only that config has.
        """
        try:
            with closing(self._replica.for_newest_config()) as newest:
                newest.catch_up("latest")
                if newest.outdated:
                    return False
                self._save(newest)
        except (InputError, StateLostError) as error:
            log.error("cannot take a snapshot for the newest config", cause=str(error))
            self._note_taken()
            return False
        return True

    def _save(self, replica: Replica) -> None:
        chunks = replica.save(self._open_writer(), "worker")
        self._note_taken()
        log.info("snapshot", id=chunks.id, model_version=chunks.model_version, bytes=chunks.size)

    def _note_taken(self) -> None:
        """Count the wait for the next snapshot from here."""
        self._position = self._replica.position
        self._version = self._replica.model.version
        self._seen_rows = self._replica.seen_rows
        self._taken = self._clock.time()

    def _open_writer(self) -> Writer:
        self._writer = self._writer or self._cluster.writer()
        return self._writer
