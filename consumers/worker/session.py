"""A worker's life from one start-up to the next failure."""

import time
from contextlib import ExitStack, closing
from itertools import chain
from threading import Event

import numpy as np
import structlog

from stream_nb.drift.alarm import Alarm

from ..config import Config
from ..kafka.port import Assignment, Cluster, Offsets, Partition
from ..model_store.replica import Replica
from ..model_store.snapshots import SnapshotStore
from ..model_store.snapshotter import Snapshotter
from ..monitoring.monitor import Monitor
from .drift_keeper import DriftKeeper
from .join_topics import JoinOutcome, LateJoin
from .kernels import load_kernels
from .pacing import FIRST_STEP_RECORDS, JOIN_STEP_RECORDS, ClientAdvice, next_step_records
from .step import Outcome, Run, process
from .takeover import fence, resume_offsets
from .topics import prepare_topics
from .transactions import Transactions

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
        outputs = prepare_topics(cluster, config)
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
            join = LateJoin(cluster, config, self._replica, outputs.join_partitions)
            self._join = cleanup.enter_context(closing(join))
        self._member = cleanup.enter_context(
            closing(cluster.member(config.name, config.subscriptions))
        )
        self._transactions = cleanup.enter_context(
            closing(Transactions(config, outputs, self._replica, self._drift, self._join))
        )
        self._log_end = 0
        self._step_records = FIRST_STEP_RECORDS
        self._housekept = 0.0

    def run(self) -> None:
        while not self._stop.is_set():
            self._monitor.health.beat()
            expiring = self._join is not None and self._join.due
            limit = min(self._step_records, JOIN_STEP_RECORDS) if self._join else self._step_records
            polled = self._member.poll(0 if expiring else _IDLE_POLL_S, limit)
            runs = [
                Run(p, m.offsets.tolist(), m.times.tolist(), m.keys, m.values)
                for p, m in polled.by_partition()
            ]
            if self._member.rebalancing:
                self._monitor.health.ready = False
            elif assignment := self._member.take_assignment():
                self._take_over(assignment)
            else:
                self._replica.follow()
                if runs or expiring:
                    for portion in self._join.portions(runs) if self._join else [runs]:
                        self._step(portion)
                self._keep_house()
        self._drift.make_due()
        self._commit_without_records({})
        if self._takes_snapshots and self._snapshotter.unsaved:
            self._snapshot()

    def _take_over(self, assignment: Assignment) -> None:
        transactions, offsets = self._transactions, {}
        transactions.close()
        transactions.assignment = assignment
        if partitions := assignment.partitions:
            transactions.writer = writer = fence(self._cluster, self._config.name, partitions)
            offsets = resume_offsets(self._cluster, self._config, self._replica, writer, partitions)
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
        started, model, watch = time.process_time(), self._replica.model, self._drift.watch
        offsets = {run.partition: run.offsets[-1] + 1 for run in runs}
        inputs = [run for run in runs if run.partition.topic != self._config.join_topic]
        parts: list[tuple[Outcome, JoinOutcome | None, list[Alarm]]] = []

        def emit(outcome: Outcome) -> None:
            alarms = watch.update(outcome.decoded.batch, outcome.scores)
            joining = self._join.step(outcome, runs, model) if self._join else None
            if joining and joining.joined:
                alarms += watch.judge(joining.joined.batch, joining.joined.served, "as_served")
            self._transactions.add(offsets, outcome, joining, alarms)
            parts.append((outcome, joining, alarms))

        self._transactions.begin()
        process(inputs, self._decoder, model, self._config, emit)
        self._transactions.commit(offsets)
        for part in parts:
            self._report(*part)
        self._monitor.model(model)
        if records := sum(len(run.offsets) for run in inputs):
            size, seconds = (
                sum(outcome.size for outcome, _, _ in parts),
                time.process_time() - started,
            )
            self._step_records = next_step_records(self._step_records, records, size, seconds)

    def _report(self, outcome: Outcome, joining: JoinOutcome | None, alarms: list[Alarm]) -> None:
        """Only committed work is counted."""
        for alarm in alarms:
            log.warning(f"{alarm.kind} drift", change=alarm.message)
        timestamps = np.fromiter(
            chain.from_iterable(run.timestamps for run in outcome.runs), np.int64
        )
        self._monitor.committed(outcome.decoded, outcome.scores, timestamps)
        self._monitor.drift(alarms, self._drift.watch.features.take_scores())
        if joining:
            self._monitor.joined(joining.found, joining.joined)

    def _commit_without_records(self, offsets: Offsets) -> None:
        if self._transactions.writer and (offsets or self._drift.due):
            self._transactions.begin()
            self._transactions.commit(offsets)

    def _keep_house(self) -> None:
        if self._takes_snapshots and self._snapshotter.due:
            self._snapshot()
        if self._join:
            # Or a backlog of input would starve the join, and be predicted by a stale model.
            lagging = self._join.note_positions(self._member)
            self._member.focus(lagging or self._transactions.assignment.partitions)
        if time.monotonic() - self._housekept < _HOUSEKEEPING_S:
            return
        owned = self._transactions.assignment.partitions
        positions = {partition: self._member.position(partition) for partition in owned}
        # Past transaction markers, so that their expiry is not taken for lost input.
        stored = self._replica.offsets
        self._commit_without_records({p: at for p, at in positions.items() if at != stored[p]})
        # Also how an idle worker finds out that the cluster is gone: polls just come back empty.
        ends = self._cluster.offsets([*owned, self._replica.log], "stable")
        # Reading the log only as it arrives would not keep up with several busy peers.
        self._replica.catch_up(self._log_end)
        self._log_end = ends[self._replica.log]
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
        return Partition(self._config.inputs[0], 0) in self._transactions.assignment.partitions

    def _snapshot(self) -> None:
        self._replica.catch_up("latest")
        self._snapshotter.take()
        self._monitor.snapshot(time.time())
