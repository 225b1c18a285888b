"""A worker's life from one start-up to the next failure: poll, process, write, commit."""

import time
from collections.abc import Collection
from contextlib import ExitStack, closing
from dataclasses import replace

import structlog

from stream_nb.join.late_join import LateJoin
from stream_nb.model.classifier import DecidingModel
from stream_nb.pipeline import Pipeline
from stream_nb.records.messages import NO_MESSAGES, Messages
from stream_nb.step_result import StepResult

from ..absent.classes import AbsentClasses
from ..absent.fields import AbsentFields
from ..clock import Clock
from ..config import Config
from ..kafka.port import Assignment, Cluster, Offsets, Partition, partitions_of
from ..model_store.learning_log import Level
from ..model_store.replica import Replica
from ..model_store.snapshots import SnapshotStore
from ..model_store.snapshotter import Snapshotter
from ..model_store.transactional_ids import fence
from ..monitoring.monitor import Monitor
from .blocked_input import BlockedInput
from .claim import Claim
from .committed_copy import CommittedCopy
from .drift_keeper import DriftKeeper
from .join_topics import JoinTopics
from .kernels import load_kernels
from .levelling import Leveller
from .pacing import JOIN_STEP_RECORDS, Pacing, StepSize
from .schema_gate import SchemaGate
from .takeover import resume_offsets
from .topic_watch import TopicWatch, await_inputs
from .topics import prepare_topics
from .transactions import Transactions

log = structlog.get_logger()

_IDLE_POLL_S = 0.2
_HOUSEKEEPING_S = 1.0
_LEVELLING_S = 0.02  # a poll, while records are held back


class Session:
    """Whatever it opens is closed by `cleanup`. After an error, only a new session is safe."""

    def __init__(
        self,
        cluster: Cluster,
        config: Config,
        monitor: Monitor,
        pacing: Pacing,
        claim: Claim,
        cleanup: ExitStack,
        clock: Clock = time,
        committed: CommittedCopy | None = None,
    ) -> None:
        self._cluster, self._config, self._clock = cluster, config, clock
        self._monitor, self._pacing, self._committed = monitor, pacing, committed
        if claim.made:
            await_inputs(cluster, config)
        self._topics = prepare_topics(cluster, config)
        self._watch = TopicWatch(cluster, config)
        store = cleanup.enter_context(closing(SnapshotStore(cluster, config, clock)))
        claim.replace_unrelated(cluster, store)
        self._replica = replica = cleanup.enter_context(
            closing(Replica(cluster, config, store, monitor.health.beat, clock))
        )
        self._snapshotter = cleanup.enter_context(
            closing(Snapshotter(cluster, config, store, replica, clock))
        )
        # The slow parts come before joining, so that they hold up no peer.
        load_kernels(replica.model, config, monitor.health.beat)
        replica.catch_up("stable")
        claim.make(cluster, replica)
        monitor.restored(replica.model, replica.damaged_snapshots)
        if replica.base:
            monitor.snapshot(replica.base.created)
        self._drift = DriftKeeper(cluster, config, clock, lambda: self._snapshotter.topic_is_lost)
        join = self._join_topics = None
        if config.labels:
            settings = config.join_settings(self._topics.join_partitions, durable=True)
            join = cleanup.enter_context(closing(LateJoin(settings)))
            self._join_topics = JoinTopics(cluster, config, replica, join, clock)
            cleanup.callback(self._join_topics.close)
        self._gate = config.registry and SchemaGate(config.registry, monitor, clock)
        classifier = DecidingModel(replica.model, config.decisions)
        self._decoder = AbsentFields(config, self._gate.schemas.readers if self._gate else None)
        self._pipeline = Pipeline(
            self._decoder,
            classifier,
            join=join,
            max_prediction_bytes=self._topics.prediction_bytes,
            output=config.output,
            route_bytes=self._topics.route_bytes,
        )
        self._absent_classes = AbsentClasses(config)
        self._blocked = BlockedInput(cluster, config.inputs, monitor, clock)
        self._member = cleanup.enter_context(
            closing(cluster.member(config.name, config.subscriptions))
        )
        self._assignment = Assignment([], None)
        self._transactions: Transactions | None = None  # while it has a partition
        cleanup.callback(self._close_transactions)
        self._leveller: Leveller | None = None
        self._log_end = 0
        self._housekept = -_HOUSEKEEPING_S

    def turn(self) -> None:
        """One turn of the worker's loop. It waits briefly for records."""
        self._between_steps()
        join = self._pipeline.join
        holding = bool(self._gate and self._gate.held)
        due = join is not None and join.due and not holding
        limit = min(self._pacing.limit, JOIN_STEP_RECORDS) if join else self._pacing.limit
        patience = _IDLE_POLL_S
        if self._leveller and self._first_held and not holding:
            patience = 0 if self._leveller.has_ready(self._now) else _LEVELLING_S
        messages = self._member.poll(
            0 if due or (self._rebuilding and not holding) else patience, limit
        )
        if self._member.rebalancing:
            self._monitor.health.ready = False
        elif assignment := self._member.take_assignment():
            self._take_over(assignment)
        else:
            self._replica.follow()
            self._replica.require_own_name()
            if self._gate:
                messages = self._gate.admit(messages)
                if self._gate.held:
                    self._stand_still()
                    return
                if holding:
                    self._focus(self._partitions)
            if self._leveller:
                messages = self._leveller.pass_on(messages, self._now, limit)
            while messages or due:
                messages, due = self._step(messages), bool(join and join.queued)
                self._between_steps()  # one poll can make thousands of steps
            if self._leveller and (news := self._leveller.take_news()):
                self._commit_without_records({p: self._position(p) for p in news}, news)
            self._keep_house()

    def _between_steps(self) -> None:
        self._monitor.health.beat()
        if seconds := self._cluster.take_throttled_seconds():
            self._pacing.note_throttling(seconds)
            self._monitor.throttled(seconds)
        if self._committed:
            self._committed.refresh(self._replica)

    def _stand_still(self) -> None:
        """While the gate holds messages, the worker stays in its group and commits nothing."""
        self._member.focus([])
        if self._clock.monotonic() - self._housekept >= _HOUSEKEEPING_S:
            ends, done = self._cluster.offsets(self._partitions, "stable"), self._replica.offsets
            self._monitor.lag({p: max(0, end - done[p]) for p, end in ends.items()})
            self._blocked.note(ends)
            self._housekept = self._clock.monotonic()

    def _step(self, messages: Messages) -> Messages:
        """Returns the messages that did not fit into this step."""
        assert self._transactions
        if self._pipeline.join:
            self._pipeline.join.step_bytes = self._pacing.join_bytes
        with self._pacing.step(StepSize(len(messages), messages.size)) as size:
            result = self._pipeline.process(messages, self._now)
            size.records = len(result.times)
            self._transactions.write(result)
            self._transactions.commit(result)
        self._report(result)
        return result.unprocessed

    def finish(self) -> None:
        """Save what would make the next start quicker."""
        self._snapshotter.hurry()
        self._rescue_snapshots()
        self._drift.make_due()
        self._commit_without_records({})
        if self._takes_snapshots and self._snapshotter.unsaved:
            self._snapshot()

    def _take_over(self, assignment: Assignment) -> None:
        cluster, config, replica, offsets = self._cluster, self._config, self._replica, {}
        self._close_transactions()
        if self._gate:
            self._gate.drop()
        self._assignment, partitions = assignment, assignment.partitions
        if partitions:
            writer = fence(cluster, config.name, partitions)
            self._transactions = Transactions(
                writer, assignment, config, self._topics, self._watch, replica, self._drift
            )
            offsets = resume_offsets(
                cluster, config, replica, self._watch, writer, assignment, self._clock
            )
            self._drift.resume(partitions)
            self._pipeline = replace(
                self._pipeline,
                watch=self._drift.watch,
                between_parts=self._transactions.write_ahead,
            )
        if self._join_topics:
            self._join_topics.resume(partitions)
        if config.labels and replica.model.history:
            inputs = [partition for partition in partitions if partition.topic in config.inputs]
            self._leveller = Leveller(inputs, round(config.labels.wait * 1000))
        self._member.seek(offsets)
        if self._rebuilding:
            self._focus(partitions)
        self._monitor.health.ready = True
        owned = " ".join(map(str, partitions)) or "none"
        log.info("serving", partitions=owned, model_version=replica.model.version)

    def _close_transactions(self) -> None:
        if self._transactions:
            self._transactions.close()
        self._transactions = None

    def _report(self, result: StepResult) -> None:
        """Only committed work is counted."""
        for alarm in result.alarms:
            log.warning(f"{alarm.kind} drift", change=alarm.message)
        if evicted := result.join.unlearned["evicted"]:
            log.error("labels.max_waiting is reached; gave up the oldest events", events=evicted)
        if large := result.join.unlearned["too_large"]:
            log.error("events over the join's max.message.bytes will not be learned", events=large)
        model = self._replica.model
        result.warnings += self._decoder.take_warnings()
        result.warnings += self._absent_classes.take_warnings(model.tables.classes, model.version)
        self._monitor.committed(result)
        self._monitor.model(self._replica.model)

    def _commit_without_records(
        self, offsets: Offsets, levels: dict[Partition, Level] | None = None
    ) -> None:
        if self._transactions and (offsets or self._drift.due):
            result = StepResult(offsets, NO_MESSAGES.times)
            self._transactions.write(result, levels)
            self._transactions.commit(result)

    def _keep_house(self) -> None:
        if self._takes_snapshots and self._snapshotter.due:
            self._snapshot()
        if self._join_topics:
            self._join_topics.go_on_rebuilding()
            # Or a backlog of input would starve the join, and be predicted by a stale model.
            behind = self._join_topics.note_positions(self._member)
            if self._leveller and self._first_held:  # then the leveller waits for the join
                full = self._leveller.full
                self._focus([p for p in self._partitions if p not in full])
                self._level(self._leveller, self._join_topics)
            else:
                self._focus(behind or self._partitions)
        if self._clock.monotonic() - self._housekept < _HOUSEKEEPING_S:
            return
        self._watch.require_same()
        self._rescue_snapshots()
        positions = {partition: self._position(partition) for partition in self._partitions}
        # Past transaction markers, so that their expiry is not taken for lost input.
        stored = self._replica.offsets
        self._commit_without_records({p: at for p, at in positions.items() if at != stored[p]})
        # Also how an idle worker finds out that the cluster is gone: polls just come back empty.
        ends = self._cluster.offsets([*positions, self._replica.log], "stable")
        # Reading the log only as it arrives would not keep up with several busy peers.
        self._replica.catch_up(self._log_end)
        self._log_end = ends[self._replica.log]
        lag = {p: max(0, ends[p] - position) for p, position in positions.items()}
        self._monitor.lag(lag)
        self._blocked.note(ends)
        self._monitor.model(self._replica.model)
        if self._join_topics:
            if self._leveller:
                self._level(self._leveller, self._join_topics)
            self._join_topics.keep_house()
            self._monitor.waiting({} if self._rebuilding else self._join_topics.join.waiting)
        self._housekept = self._clock.monotonic()

    def _level(self, leveller: Leveller, join_topics: JoinTopics) -> None:
        """A round: the join has taken in all that passed, so more may pass."""
        if join_topics.settled and not leveller.has_ready(self._now):
            cluster, replica = self._cluster, self._replica
            ends = cluster.offsets(partitions_of(cluster, self._config.inputs), "stable")
            leveller.advance(ends, replica.offsets, replica.levels, self._now)
            if leveller.has_ready(self._now):
                join_topics.keep_house()

    def _focus(self, partitions: list[Partition]) -> None:
        self._member.focus([p for p in partitions if p not in self._rebuilding])

    @property
    def _rebuilding(self) -> Collection[Partition]:
        return self._join_topics.rebuilding if self._join_topics else ()

    def _position(self, partition: Partition) -> int:
        return self._first_held.get(partition, self._member.position(partition))

    @property
    def _first_held(self) -> Offsets:
        return self._leveller.first_held if self._leveller else {}

    @property
    def _now(self) -> int:
        return round(self._clock.time() * 1000)

    @property
    def _partitions(self) -> list[Partition]:
        return self._assignment.partitions

    @property
    def _takes_snapshots(self) -> bool:
        return Partition(self._config.inputs[0], 0) in self._partitions

    def _snapshot(self) -> None:
        if self._snapshotter.take():
            self._monitor.snapshot(self._clock.time())

    def _rescue_snapshots(self) -> None:
        if self._snapshotter.rescue():
            self._monitor.snapshot(self._clock.time())
            if not self._member.rebalancing:
                self._take_over(self._assignment)  # for a writer that never knew the old topic
                self._drift.save_again()
