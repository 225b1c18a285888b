"""A worker's life from one start-up to the next failure."""

import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from itertools import chain
from threading import Event

import numpy as np
import structlog

from stream_nb.evaluation.alarm import Alarm

from ..config import Config
from ..kafka.port import Assignment, Cluster, Offsets, Partition, Run, Writer
from ..monitoring.monitor import Monitor
from .drift_keeper import DriftKeeper
from .kernels import load_kernels
from .late_join import JoinOutcome, LateJoin
from .learning_log import Step, step_entries, store_offsets
from .pacing import FIRST_STEP_RECORDS, ClientAdvice, next_step_records
from .replica import Replica
from .snapshots import SnapshotStore
from .snapshotter import Snapshotter
from .step import Outcome, dead_letter, process, publish
from .takeover import fence, resume_offsets
from .topics import prepare_topics

log = structlog.get_logger()

_IDLE_POLL_S = 0.2
_HOUSEKEEPING_S = 1.0


class Session:
    """Whatever it opens is closed by `cleanup`. After an error, only a new session is safe."""

    def __init__(
        self,
        cluster: Cluster,
        config: Config,
        monitor: Monitor,
        advice: ClientAdvice,
        stop: Event,
        cleanup: ExitStack,
    ) -> None:
        self._cluster = cluster
        self._config = config
        self._monitor = monitor
        self._advice = advice
        self._stop = stop
        self._decoder = config.decoder()
        self._outputs = prepare_topics(cluster, config)
        store = cleanup.enter_context(closing(SnapshotStore(cluster, config)))
        self._replica = cleanup.enter_context(
            closing(Replica(cluster, config, store, monitor.health.beat))
        )
        self._snapshotter = cleanup.enter_context(
            closing(Snapshotter(cluster, config, store, self._replica))
        )
        # The slow parts come before joining, so that they hold up no peer.
        load_kernels(self._replica.model.mode, monitor.health.beat)
        self._replica.catch_up("stable")
        monitor.restored(self._replica.model, self._replica.damaged_snapshots)
        if self._replica.base:
            monitor.snapshot(self._replica.base.created)
        self._drift = DriftKeeper(cluster, config)
        self._join: LateJoin | None = None
        if config.labels:
            join = LateJoin(cluster, config, self._replica, self._outputs.join_partitions)
            self._join = cleanup.enter_context(closing(join))
        self._member = cleanup.enter_context(
            closing(cluster.member(config.name, config.subscriptions))
        )
        self._assignment = Assignment([], None)
        self._writer: Writer | None = None
        cleanup.callback(self._drop_writer)
        self._own_last_entry = -1
        self._step_records = FIRST_STEP_RECORDS
        self._housekept = 0.0

    def run(self) -> None:
        while not self._stop.is_set():
            self._monitor.health.beat()
            expiring = self._join is not None and self._join.due
            runs = self._member.poll(0 if expiring else _IDLE_POLL_S, self._step_records)
            if self._member.rebalancing:
                self._monitor.health.ready = False
            elif assignment := self._member.take_assignment():
                self._take_over(assignment)
            else:
                self._replica.follow()
                if runs or expiring:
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
        if self._join:
            self._join.resume(partitions, self._monitor.health.beat)
        self._member.seek(offsets)
        self._monitor.health.ready = True
        log.info(
            "serving",
            partitions=" ".join(map(str, partitions)) or "none",
            model_version=self._replica.model.version,
        )

    def _step(self, runs: list[Run]) -> None:
        started, model, watch = time.monotonic(), self._replica.model, self._drift.watch
        inputs = [run for run in runs if run.partition.topic != self._config.join_topic]
        outcome = process(inputs, self._decoder, model, self._config)
        alarms = watch.update(outcome.decoded.batch, outcome.scores)
        joining = self._join.step(outcome, runs, model) if self._join else None
        if joining and joining.joined:
            alarms += watch.judge(joining.joined.batch, joining.joined.served, "as_served")
        self._drift.unsaved = True
        self._commit({run.partition: run.offsets[-1] + 1 for run in runs}, outcome, joining, alarms)

        for alarm in alarms:
            log.warning(f"{alarm.kind} drift", change=alarm.message)
        timestamps = np.fromiter(chain.from_iterable(run.timestamps for run in inputs), np.int64)
        self._monitor.committed(outcome.decoded, outcome.scores, timestamps)
        self._monitor.drift(alarms, watch.features.take_scores())
        self._monitor.model(model)
        if joining:
            self._monitor.joined(joining.found, joining.joined)
        if inputs:
            size, seconds = outcome.size, time.monotonic() - started
            self._step_records = next_step_records(
                self._step_records, len(timestamps), size, seconds
            )

    def _commit(
        self,
        offsets: Offsets,
        outcome: Outcome | None = None,
        joining: JoinOutcome | None = None,
        alarms: Sequence[Alarm] = (),
    ) -> None:
        """The one transaction: outputs, the join's messages, the log, and the group's offsets."""
        writer, replica, config = self._writer, self._replica, self._config
        assert writer
        # Naming a join partition tells its former owners that their stores are stale.
        offsets, clocks = (joining.touched | offsets, joining.clocks) if joining else (offsets, {})
        header = Step(store_offsets(offsets), replica.model.mode, None, None, store_offsets(clocks))
        batch = outcome.decoded.batch if outcome else None
        entries = step_entries(header, batch.where(batch.labelled) if batch else None)
        writer.begin()
        if outcome:
            publish(outcome, writer, config, self._outputs)
        if self._join and joining:
            self._join.write(writer, joining)
            for label, rejection in joining.found.conflicts:
                dead_letter(writer, config, self._outputs, label.origin, rejection)
            if joining.joined:
                entries += step_entries(header, joining.joined.batch, joining.joined.lateness)
        self._drift.write(writer, alarms)
        for entry in entries[:-1]:
            writer.send(replica.log.topic, replica.own_key, entry, partition=replica.log.number)
        self._own_last_entry = writer.append(replica.log, replica.own_key, entries[-1])
        writer.commit(offsets, self._assignment)
        replica.offsets |= offsets
        replica.clocks |= clocks

    def _keep_house(self) -> None:
        if self._takes_snapshots and self._snapshotter.due:
            self._snapshot()
        if self._join:
            self._join.note_positions(self._member)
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
        lag = {p: max(0, ends[p] - position) for p, position in positions.items()}
        self._monitor.lag(lag)
        self._advice.note_lag(sum(lag.values()))
        self._monitor.model(self._replica.model)
        if self._join:
            self._join.keep_house()
            self._monitor.waiting(self._join.waiting)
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
