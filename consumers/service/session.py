"""A worker's life from one start-up to the next failure."""

import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from threading import Event

import numpy as np
import structlog

from stream_nb.evaluation.alarm import Alarm
from stream_nb.records.batch import Batch
from stream_nb.records.decoder import Decoder

from ..config import Config
from ..kafka.port import Assignment, Cluster, Offsets, Partition, Run, Writer
from ..monitoring.monitor import Monitor
from .drift_keeper import DriftKeeper
from .learning_log import step_entries
from .replica import Replica
from .snapshots import SnapshotStore
from .snapshotter import Snapshotter
from .step import Outcome, process, publish
from .takeover import fence, resume_offsets
from .topics import prepare_topics

log = structlog.get_logger()

_IDLE_POLL_S = 0.2
_HOUSEKEEPING_S = 1.0
_MAX_STEP_RECORDS = 10_000
_STEP_TARGET_S = 0.5


class Session:
    """Whatever it opens is closed by `cleanup`. After an error, only a new session is safe."""

    def __init__(
        self,
        cluster: Cluster,
        config: Config,
        monitor: Monitor,
        stop: Event,
        cleanup: ExitStack,
    ) -> None:
        self._cluster = cluster
        self._config = config
        self._monitor = monitor
        self._stop = stop
        self._decoder = Decoder(config.feature_schema, config.record)
        self._outputs = prepare_topics(cluster, config)
        store = cleanup.enter_context(closing(SnapshotStore(cluster, config)))
        self._replica = cleanup.enter_context(
            closing(Replica(cluster, config, store, monitor.health.beat))
        )
        self._snapshotter = cleanup.enter_context(
            closing(Snapshotter(cluster, config, store, self._replica))
        )
        # The slow parts come before joining, so that they hold up no peer.
        process([], self._decoder, self._replica.model, config.decisions)  # compiles the kernel
        self._replica.catch_up("stable")
        monitor.restored(self._replica.model, self._replica.damaged_snapshots)
        if self._replica.base:
            monitor.snapshot(self._replica.base.created)
        self._drift = DriftKeeper(cluster, config)
        self._member = cleanup.enter_context(closing(cluster.member(config.name, config.inputs)))
        self._assignment = Assignment([], None)
        self._writer: Writer | None = None
        cleanup.callback(self._drop_writer)
        self._own_last_entry = -1
        self._step_records = 1_000
        self._housekept = 0.0

    def run(self) -> None:
        while not self._stop.is_set():
            self._monitor.health.beat()
            runs = self._member.poll(_IDLE_POLL_S, self._step_records)
            if self._member.rebalancing:
                self._monitor.health.ready = False
            elif assignment := self._member.take_assignment():
                self._take_over(assignment)
            else:
                self._replica.follow()
                if runs:
                    self._step(runs)
                self._keep_house()
        if self._drift.unsaved:
            self._save_references()
        if self._takes_snapshots and self._snapshotter.unsaved:
            self._snapshot()

    def _take_over(self, assignment: Assignment) -> None:
        self._drop_writer()
        self._assignment, offsets = assignment, {}
        if partitions := assignment.partitions:
            self._writer = fence(self._cluster, self._config.name, partitions)
            offsets = resume_offsets(
                self._cluster, self._config, self._replica, self._writer, partitions
            )
            self._drift.resume(partitions)
        self._member.seek(offsets)
        self._monitor.health.ready = True
        log.info(
            "serving",
            partitions=" ".join(map(str, partitions)) or "none",
            model_version=self._replica.model.version,
        )

    def _step(self, runs: list[Run]) -> None:
        started = time.monotonic()
        outcome = process(runs, self._decoder, self._replica.model, self._config.decisions)
        alarms = self._drift.watch.update(outcome.decoded.batch, outcome.scores)
        self._drift.unsaved = True
        self._commit({run.partition: run.offsets[-1] + 1 for run in runs}, outcome, alarms)
        for alarm in alarms:
            log.warning(f"{alarm.kind} drift", change=alarm.message)
        self._monitor.drift(alarms, self._drift.watch.features.take_scores())
        timestamps = np.concatenate([run.timestamps for run in runs], dtype=np.int64)
        self._monitor.committed(outcome.decoded, outcome.scores, timestamps)
        self._monitor.model(self._replica.model)
        # Keeps a step well inside the transaction time-out, however costly its records are.
        records = sum(len(run.offsets) for run in runs)
        affordable = int(records * _STEP_TARGET_S / (time.monotonic() - started))
        self._step_records = min(max(affordable, 500), _MAX_STEP_RECORDS)

    def _commit(
        self, offsets: Offsets, outcome: Outcome | None = None, alarms: Sequence[Alarm] = ()
    ) -> None:
        """The one transaction: outputs, the log entry, and the group's offsets."""
        assert self._writer
        replica = self._replica
        labelled: Batch | None = None
        self._writer.begin()
        if outcome:
            publish(outcome, self._writer, self._config, self._outputs)
            labelled = outcome.decoded.batch.where(outcome.decoded.batch.labelled)
        self._drift.write(self._writer, alarms)
        for entry in step_entries(offsets, replica.model.mode, labelled):
            self._own_last_entry = self._writer.append(replica.log, replica.own_key, entry)
        self._writer.commit(offsets, self._assignment)
        replica.offsets |= offsets

    def _keep_house(self) -> None:
        if self._takes_snapshots and self._snapshotter.due:
            self._snapshot()
        if time.monotonic() - self._housekept < _HOUSEKEEPING_S:
            return
        owned = self._assignment.partitions
        positions = {partition: self._member.position(partition) for partition in owned}
        # Past transaction markers, so that their expiry is not taken for lost input.
        if moved := {p: at for p, at in positions.items() if at != self._replica.offsets[p]}:
            self._commit(moved)
        if self._drift.due:
            self._save_references()
        # Also how an idle worker finds out that the cluster is gone: polls just come back empty.
        ends = self._cluster.offsets([*owned, self._replica.log], "stable")
        self._monitor.lag({p: max(0, ends[p] - position) for p, position in positions.items()})
        self._monitor.model(self._replica.model)
        self._housekept = time.monotonic()

    @property
    def _takes_snapshots(self) -> bool:
        return Partition(self._config.inputs[0], 0) in self._assignment.partitions

    def _snapshot(self) -> None:
        self._replica.catch_up(self._own_last_entry + 1)
        self._snapshotter.take()
        self._monitor.snapshot(time.time())

    def _save_references(self) -> None:
        if self._writer:
            self._writer.begin()
            self._drift.write(self._writer, (), save=True)
            self._writer.commit()

    def _drop_writer(self) -> None:
        if self._writer:
            self._writer.close()
        self._writer = None
