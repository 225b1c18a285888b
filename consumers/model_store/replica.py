"""The model and input offsets, rebuilt from a snapshot and kept up with the learning log."""

import secrets
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Literal

import structlog

from stream_nb.errors import InputError, StreamNBError
from stream_nb.features.erasing import without_keys
from stream_nb.features.stored import unpack_update
from stream_nb.model.editing import forget, known_values, renamed
from stream_nb.model.held_threshold import read_observations
from stream_nb.model.model import Model
from stream_nb.model.settings import Mode
from stream_nb.records.batch import rename_codes
from stream_nb.records.edits import Edits, without_categories
from stream_nb.records.packing import unpack_batch
from stream_nb.records.schema import Schema

from ..config.service import Config
from ..kafka.partition_log import span
from ..kafka.port import Cluster, KafkaTroubleError, Offsets, Partition, Writer
from ..runtime.clock import Clock
from .learning_log import (
    Drop,
    Forget,
    Rename,
    Reset,
    Seen,
    Served,
    Step,
    Watermark,
    learned_in,
    load_offsets,
    unpack_evidence,
)
from .ledger import Ledger
from .log_reader import DamagedEntryError, Entries, LogReader
from .snapshots import Chunks, Manifest, Origin, SnapshotStore
from .stored_config import StoredConfig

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
    """The model must be built again from what Kafka holds now."""


class Replica:
    """One process's copy of the model and the ledger, kept up from the learning log.

    Its model has the features, settings and goal of `built_for`, by default those of `config`,
    with each class under its present name.
    """

    def __init__(
        self,
        cluster: Cluster,
        config: Config,
        snapshots: SnapshotStore,
        on_progress: Callable[[], None] = lambda: None,
        clock: Clock = time,
        built_for: StoredConfig | None = None,
    ) -> None:
        self._cluster = cluster
        self._config = config
        self._snapshots = snapshots
        self._on_progress = on_progress
        self._clock = clock
        self.built_for = built_for or StoredConfig.of(config)
        self.log = Partition(config.log_topic, 0)
        self.log_id = cluster.topic_id(config.log_topic)
        # Marks the entries whose rows this process learned as it wrote them.
        self.own_key = secrets.token_bytes(8)
        # The classes in each of those entries that reading has not reached yet.
        self._own_ahead: deque[set[str]] = deque()
        self.model = self.built_for.build()
        self.ledger = Ledger()
        self.clocks: Offsets = {}  # input partitions' record times, as far as the log was read
        self.overdue: Offsets = {}  # how far the last step with overdue records read each of those
        self.watermarks: dict[Partition, Watermark] = {}
        self.moved_by_peers: set[Partition] = set()
        self.seen_rows = 0  # entered in the keys' histories since `base`, by any worker
        self.base: Manifest | None = None
        self._base_features: set[str] = set()
        self.damaged_snapshots = 0
        self.serving = False  # once True, `model` is in use, and stays the same object
        self._followed = 0.0
        self._candidates = snapshots.kept()
        self._reader = LogReader(cluster, self.log, self._restore(), self.own_key, on_progress)

    @property
    def position(self) -> int:
        return self._reader.position

    @property
    def offsets(self) -> Offsets:
        return self.ledger.offsets

    @property
    def edits(self) -> Edits:
        return self.ledger.edits

    @property
    def outdated(self) -> bool:
        """True if the log's newest config asks for another model than this one."""
        newest = self.ledger.config
        return newest is not None and not newest.renamed(self.edits).builds_same_model(
            self.built_for
        )

    def for_newest_config(self) -> "Replica":
        """Return a new replica that is built for the log's newest config. It must catch up."""
        same = self._cluster, self._config, self._snapshots, self._on_progress, self._clock
        return Replica(*same, self.ledger.config)

    def require_own_name(self) -> None:
        """Refuse to go on if an unrelated service owns the name, since their state would mix."""
        self.built_for.require_related(self.ledger.owner, self._config.name)

    def catch_up(self, to: Literal["stable", "latest"] | int) -> None:
        """Read to an offset or to the log's end.

        `latest` waits for open transactions, and stops where a snapshot may be taken.
        """
        end = to if isinstance(to, int) else self._cluster.offsets([self.log], to)[self.log]
        self._apply(self._reader.until(end))
        if to == "latest":
            self._apply(self._reader.rest_of_steps())

    def follow(self) -> None:
        """Learn what peers have committed, as far as it has arrived."""
        if self._clock.monotonic() - self._followed < _FOLLOW_EVERY_S:
            return
        self._followed = self._clock.monotonic()
        self._apply(self._reader.arrived())

    def note_own_step(self, entries: int, classes: set[str], seen_rows: int) -> None:
        """Note the entries that this process is logging, whose rows it has already learned.

        Their classes are kept until reading reaches them, in case a `Drop` comes first.
        """
        self.seen_rows += seen_rows
        self._own_ahead += [classes] * entries

    def save(self, writer: Writer, origin: Origin) -> Chunks:
        """Store the model and the ledger as a snapshot.

        It must have caught up to `latest`, and so past its own last entry.
        """
        chunks = self._snapshots.upload(writer, self.model)
        self._snapshots.publish(writer, chunks, origin, self.position, self.log_id, self.ledger)
        return chunks

    def close(self) -> None:
        self._reader.close()

    def _restore(self) -> int:
        """Load the newest undamaged snapshot, and return the log offset to read on from."""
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
            self.built_for = self.built_for.renamed(manifest.edits)
            self.model = self._build(stored, manifest)
            self.base = manifest
            self._base_features = set(stored.schema.specs)
            self.ledger = manifest.ledger()
            self.ledger.last_features = stored.schema.specs
            break
        if self.base and not self.base.is_of_log(self.log_id):
            raise self._lost(f"{self.log.topic!r} was deleted after the last snapshot")
        position = self.base.log_position if self.base else 0
        first, end = span(self._cluster, self.log)
        if not first <= position <= end:
            raise self._lost(
                f"it needs {self.log.topic!r} from offset {position}, but that topic now runs from"
                f" {first} to {end}"
            )
        return position

    def _build(self, stored: Model, manifest: Manifest) -> Model:
        """Adapt a snapshot's model to this config, or say that an operator's model misfits it."""
        replaced = manifest.origin in ("import", "rollback")
        misfit = self.built_for.misfit_with(stored) if replaced else None
        if misfit:
            raise InputError(
                f"{misfit}. The model was replaced by `model {manifest.origin}`: restart on the"
                " config that fits it."
            )
        return self.built_for.build(stored)

    def _apply(self, entries: Entries) -> None:
        """Apply log entries to the model and the ledger, except those of this process."""
        try:
            for offset, entry in entries:
                match entry:
                    case None:
                        self._own_ahead.popleft()
                        continue
                    case Step():
                        self._learn(offset, entry)
                    case Seen():
                        self._enter(offset, entry)
                    case Served():
                        self._count_served(offset, entry)
                    case Drop():
                        self._drop(entry)
                    case Rename():
                        self._rename(entry)
                        continue
                    case Forget():
                        self._forget(entry)
                        continue
                    case Reset(snapshot):
                        raise self._lost(
                            f"snapshot {snapshot}, which replaced it, is damaged or gone"
                        )
                self.ledger.note(entry)
        except DamagedEntryError as error:
            raise StateLostError(str(error)) from None

    def _learn(self, offset: int, step: Step) -> None:
        """Learn a peer's labelled rows, and note how far its partitions have got."""
        try:
            learned = [(unpack_batch(each.rows), each.late) for each in learned_in(step)]
        except ValueError as error:
            raise DamagedEntryError(self.log, offset, error) from None
        self.moved_by_peers |= load_offsets(step.offsets).keys()
        self.clocks |= load_offsets(step.clocks)
        self.overdue |= load_offsets(step.overdue)
        self.watermarks |= {Partition(topic, number): mark for topic, number, mark in step.levels}
        topics = [topic for topic, _, _ in step.offsets]
        owner = self.ledger.config
        erased = self.edits.erased_after(step.last_erasure)
        for logged, late in learned:
            # A peer may have written it just before it found a rename or an erasure.
            rows = without_categories(self.edits.renamed_batch(logged), erased)
            if late:
                late.classes = list(map(self.edits.current, late.classes))
            # A worker may commit a last step before it finds that its name was taken over.
            if not owner or owner.is_related(StoredConfig(topics, rows.schema.specs, {})):
                self._require_mode(step.mode)
                self._require_kinds(rows.schema)
                self.model.learn(rows, unpack_evidence(late, rows, self.model) if late else None)

    def _enter(self, offset: int, seen: Seen) -> None:
        """Enter a peer's records in the keys' histories, unless it is another service's."""
        try:
            update = unpack_update(seen.update)
        except ValueError as error:
            raise DamagedEntryError(self.log, offset, error) from None
        self.seen_rows += len(update.times)
        writer = StoredConfig(seen.inputs, dict.fromkeys(seen.features), {})
        owner = self.ledger.config
        if self.model.history and (not owner or owner.is_related(writer)):
            erased = self.edits.erased_after(seen.last_erasure)
            update = without_keys(update, erased, partial(known_values, self.model))
            labels, classes = rename_codes(update.labels, update.classes, self.edits.aliases)
            self.model.history.enter(update._replace(labels=labels, classes=classes))

    def _count_served(self, offset: int, served: Served) -> None:
        """Move the held threshold by a peer's served scores, unless they are of another class."""
        try:
            observations = read_observations(served.observations)
        except ValueError as error:
            raise DamagedEntryError(self.log, offset, error) from None
        threshold = self.model.threshold
        if threshold and threshold.goal.find == (served.find and self.edits.current(served.find)):
            threshold.enter(observations)

    def _drop(self, drop: Drop) -> None:
        """Forget classes, or ask for a rebuild if this process has learned out of order."""
        dropped = drop.among(self.model.classes)
        # Own rows that follow the drop in the log were learned before it. That matters only for
        # a class that goes, or that had no room until now.
        if set().union(*self._own_ahead) - (set(self.model.classes) - set(dropped)):
            raise StateReplacedError("classes were dropped while it was learning them")
        self.model.drop_classes(dropped)
        log.info("dropped classes", classes=len(dropped))

    def _rename(self, rename: Rename) -> None:
        """Rename or merge a class. A worker starts again, since its whole config may name it."""
        if self.serving:
            raise StateReplacedError(f"the class {rename.old!r} is now {rename.new!r}")
        self.ledger.note(rename)
        self.built_for = self.built_for.renamed(self.edits)
        self.model = renamed(self.model, self.edits)

    def _forget(self, order: Forget) -> None:
        """Erase values. Own rows that follow in the log were learned already, and lose them too."""
        self.ledger.note(order)
        forget(self.model, order.erasure.erased)
        log.info("erased values", fields=list(order.erasure.hashes))

    def _require_kinds(self, logged: Schema) -> None:
        """Refuse logged rows whose features are of other kinds, unless the snapshot has those.

        A worker may commit a last step in the former kinds before it finds that the model was
        replaced. Those values count as missing.
        """
        if logged != self.model.schema:
            others = (f for f in logged.features if f.name not in self._base_features)
            self.model.schema.require_same_kinds(Schema(tuple(others)))

    def _require_mode(self, mode: Mode) -> None:
        """Take on the logged mode if the model is empty and has no set one; refuse a conflict."""
        if mode == self.model.mode:
            return
        if not (self.model.settings.mode or self.model.version):
            self.model.start_afresh(mode)
        elif not self.base:  # else it is such a last step, whose rows serve either mode
            raise InputError(
                f"the stored model was learned in {mode} mode, not {self.model.mode}. Remove"
                " `model.mode` to carry on with it, or start a new model under another `name`."
            )

    def _lost(self, cause: str) -> StreamNBError:
        """Return the error for a gap or a reset in the log.

        Nothing is lost if a newer snapshot has appeared meanwhile; the error then asks to rebuild.
        """
        newest = self._snapshots.kept()[:1]
        if newest and newest != self._candidates[:1]:
            return StateReplacedError(
                f"snapshot {newest[0].chunks.id} ({newest[0].origin}) is newer"
            )
        return StateLostError(cause)
