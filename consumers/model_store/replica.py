"""The model and input offsets, rebuilt from a snapshot and kept up with the learning log."""

import secrets
import time
from collections.abc import Callable
from typing import Literal

import structlog

from stream_nb.errors import InputError, StreamNBError
from stream_nb.model.model import Model
from stream_nb.model.settings import Mode
from stream_nb.records.packing import unpack_batch

from ..clock import Clock
from ..config import Config
from ..kafka.port import Cluster, KafkaTroubleError, Offsets, Partition
from ..kafka.scan import scan, span
from .learning_log import ENTRY, Entry, Reset, Step, load_offsets, note_offsets, unpack_evidence
from .snapshots import Manifest, SnapshotStore

log = structlog.get_logger()

_FOLLOW_EVERY_S = 0.1  # a look at the log costs a tenth of a small step
_REMEDY = (
    "Replace the model with `stream-nb model import FILE` or `stream-nb model rollback --to ID`,"
    " or start a new one under another `name`."
)


class StateLostError(StreamNBError):
    """What Kafka holds is not enough to rebuild the model."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"cannot rebuild the model: {cause}. {_REMEDY}")


class StateReplacedError(KafkaTroubleError):
    """There is a newer snapshot to start from."""


class Replica:
    """`on_progress` is called for every entry, so that a long read is not taken for a stall."""

    def __init__(
        self,
        cluster: Cluster,
        config: Config,
        snapshots: SnapshotStore,
        on_progress: Callable[[], None] = lambda: None,
        clock: Clock = time,
    ) -> None:
        self._cluster = cluster
        self._config = config
        self._snapshots = snapshots
        self._on_progress = on_progress
        self._clock = clock
        self.log = Partition(config.log_topic, 0)
        # Marks the entries whose rows this process learned as it wrote them.
        self.own_key = secrets.token_bytes(8)
        self.model = Model(config.feature_schema, config.model)
        self.offsets: Offsets = {}
        self.clocks: Offsets = {}  # input partitions' record times, as far as the log was read
        self.moved_by_peers: set[Partition] = set()
        self.base: Manifest | None = None
        self.damaged_snapshots = 0
        self._followed = 0.0
        self._candidates = snapshots.kept()
        position = self._restore()
        self._reader = cluster.reader()
        self._reader.seek({self.log: position})

    @property
    def position(self) -> int:
        return self._reader.position(self.log)

    def catch_up(self, to: Literal["stable", "latest"] | int) -> None:
        """Read to an offset or to the log's end; `latest` waits for open transactions."""
        end = to if isinstance(to, int) else self._cluster.offsets([self.log], to)[self.log]
        for message in scan(self._reader, self.log, end):
            self._apply(*message)

    def follow(self) -> None:
        """Learn what peers have committed, as far as it has arrived."""
        if self._clock.monotonic() - self._followed < _FOLLOW_EVERY_S:
            return
        self._followed = self._clock.monotonic()
        while polled := self._reader.poll(0, 1000):
            for message in polled:
                self._apply(message.offset, message.key, message.value)

    def close(self) -> None:
        self._reader.close()

    def _restore(self) -> int:
        for manifest in self._candidates:
            try:
                stored = self._snapshots.load(manifest.chunks)
            except ValueError as error:
                self.damaged_snapshots += 1
                log.error(
                    "snapshot is damaged; falling back to the one before",
                    snapshot=manifest.chunks.id,
                    cause=str(error),
                )
                continue
            self.model = stored.reconfigured(self._config.feature_schema, self._config.model)
            self.offsets, self.base = load_offsets(manifest.offsets), manifest
            break
        position = self.base.log_position if self.base else 0
        first, end = span(self._cluster, self.log)
        if not first <= position <= end:
            raise self._lost(
                f"it needs {self.log.topic!r} from offset {position}, but that topic now runs from"
                f" {first} to {end}"
            )
        return position

    def _apply(self, offset: int, key: bytes | None, value: bytes | None) -> None:
        self._on_progress()
        if key == self.own_key:
            return
        try:
            entry: Entry = ENTRY.open(value)
            rows = unpack_batch(entry.rows) if isinstance(entry, Step) and entry.rows else None
        except ValueError as error:
            raise StateLostError(f"cannot read offset {offset} of {self.log}: {error}") from None
        if isinstance(entry, Reset):
            raise self._lost(f"snapshot {entry.snapshot}, which replaced it, is damaged or gone")
        note_offsets(self.offsets, entry)
        if isinstance(entry, Step):
            self.moved_by_peers |= load_offsets(entry.offsets).keys()
            self.clocks |= load_offsets(entry.clocks)
        if isinstance(entry, Step) and rows:
            self._require_mode(entry.mode)
            self.model.learn(
                rows, unpack_evidence(entry.late, rows, self.model) if entry.late else None
            )

    def _require_mode(self, mode: Mode) -> None:
        if mode == self.model.mode:
            return
        if self._config.model.mode or self.model.version:
            raise InputError(
                f"the stored model was learned in {mode} mode, not {self.model.mode}. Remove"
                " `model.mode` to carry on with it, or start a new model under another `name`."
            )
        self.model.start_afresh(mode)

    def _lost(self, cause: str) -> StreamNBError:
        """A gap or a reset is no loss when a snapshot that covers it has appeared meanwhile."""
        newest = self._snapshots.kept()[:1]
        if newest != self._candidates[:1]:
            return StateReplacedError(
                f"snapshot {newest[0].chunks.id} ({newest[0].origin}) is newer"
            )
        return StateLostError(cause)
