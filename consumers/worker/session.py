"""A worker's life from one start-up to the next failure: poll, process, write, commit."""

import time
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial

import structlog

from stream_nb.join.late_join import LateJoin
from stream_nb.model.classifier import DecidingModel
from stream_nb.model.editing import known_values
from stream_nb.pipeline import Pipeline
from stream_nb.records.messages import NO_MESSAGES, Messages
from stream_nb.step_result import StepResult

from ..config.absent_classes import AbsentClasses
from ..config.absent_fields import AbsentFields
from ..config.renaming import former_names, renamed_config
from ..config.service import Config
from ..kafka.port import Assignment, Cluster, Offsets, Partition
from ..kafka.service_topics import prepare_topics
from ..metrics.monitor import Monitor
from ..model_store.learning_log import Watermark
from ..model_store.replica import Replica
from ..model_store.snapshots import SnapshotStore
from ..model_store.snapshotter import Snapshotter
from ..model_store.transactional_ids import fence
from ..registry.schemas import FetchedSchemas
from ..runtime.clock import Clock
from .claim import Claim
from .committed_copy import CommittedCopy
from .drift_keeper import DriftKeeper
from .housekeeping import Housekeeping
from .intake.join_first import JoinFirst
from .intake.requests import Requests
from .intake.rule import Intake, Rule
from .intake.schema_gate import SchemaGate
from .intake.time_order import TimeOrder
from .join_topics import JoinTopics
from .kernels import load_kernels
from .pacing import JOIN_STEP_RECORDS, Pacing, StepSize
from .takeover import resume_positions
from .topic_watch import TopicWatch, await_inputs
from .transactions import StepWriter
from .truncation import TruncationWatch
from .warm_start import start_warm

log = structlog.get_logger()


class Session:
    """A worker's clients, model and loop. After an error, only a new session is safe.

    Whatever it opens is closed by `cleanup`.
    """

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
        self._cluster = cluster
        self._monitor = monitor
        self._pacing = pacing
        self._clock = clock
        self._committed = committed
        if claim.made:
            await_inputs(cluster, config)
        start_warm(cluster, config, clock, monitor.health.beat)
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
        replica.serving = True
        for sentence in former_names(config, replica.edits):
            log.warning(sentence)
        self._config = config = renamed_config(config, replica.edits)
        self._last_erasure = replica.edits.last_erasure
        monitor.edited(config, replica.edits)
        monitor.restored(replica.model, replica.damaged_snapshots)
        if replica.base:
            monitor.snapshot(replica.base.created)
        self._drift = DriftKeeper(cluster, config, clock, lambda: self._snapshotter.topic_is_lost)
        join = self._join_topics = None
        if config.labels:
            settings = config.join_settings(self._topics.join_partitions, durable=True)
            known = partial(known_values, replica.model)
            join = cleanup.enter_context(closing(LateJoin(settings, replica.edits, known)))
            join.message_bytes = self._topics.event_bytes
            self._join_topics = JoinTopics(cluster, config, replica, join, clock)
            cleanup.callback(self._join_topics.rebuild.close)
        schemas = None
        if config.registry:
            schemas = FetchedSchemas(config.registry, monitor.health.beat, clock)
        classifier = DecidingModel(replica.model, config.decisions)
        self._decoder = AbsentFields(config, schemas.readers if schemas else None)
        self._pipeline = Pipeline(
            self._decoder,
            classifier,
            join=join,
            edits=replica.edits,
            max_prediction_bytes=self._topics.prediction_bytes,
            output=config.output,
            route_bytes=self._topics.route_bytes,
        )
        self._absent_classes = AbsentClasses(config)
        self._member = cleanup.enter_context(
            closing(cluster.member(config.name, config.subscriptions))
        )
        self._requests = cleanup.enter_context(
            closing(Requests(cluster, config, self._member, self._commit_offsets, monitor, clock))
        )
        self._intake = Intake(self._member, self._rules(schemas))
        self._housekeeping = Housekeeping(
            cluster, config, replica, self._join_topics, self._commit_offsets, monitor, clock
        )
        self._assignment = Assignment([], None)
        self._step_writer: StepWriter | None = None  # while it has a partition
        cleanup.callback(self._close_step_writer)

    def turn(self) -> None:
        """Run one turn of the worker's loop. It waits briefly for records."""
        self._between_steps()
        join = self._pipeline.join
        join_is_due = bool(join and join.due)
        limit = min(self._pacing.limit, JOIN_STEP_RECORDS) if join else self._pacing.limit
        limit = self._intake.limit(limit)
        polled = self._intake.poll(limit, wait=not join_is_due)
        if self._follow_group():
            return
        self._replica.follow()
        self._follow_erasures()
        self._replica.require_own_name()
        messages = self._intake.admit(polled, limit)
        if self._intake.stalled:
            if self._housekeeping.due:
                self._housekeeping.run_while_stalled(self._assignment.partitions)
            return
        while messages or join_is_due:
            messages = self._step(messages)
            join_is_due = bool(join and join.queued)
            self._between_steps()  # one poll can make thousands of steps
        self._intake.after_steps()
        self._keep_house()

    def _step(self, messages: Messages) -> Messages:
        """Process, write and commit one transaction. Return the messages that did not fit."""
        assert self._step_writer
        if self._pipeline.join:
            self._pipeline.join.step_bytes = self._pacing.join_bytes
        with self._pacing.step(StepSize(len(messages), messages.size)) as size:
            result = self._pipeline.process(messages, round(self._clock.time() * 1000))
            size.records = len(result.times)
            self._step_writer.write(result, {} if result.unprocessed else self._intake.watermarks)
            self._step_writer.commit(result)
        self._report(result)
        return result.unprocessed

    def finish(self) -> None:
        """Save what would make the next start quicker."""
        self._snapshotter.hurry()
        self._rescue_snapshots()
        self._drift.make_due()
        self._commit_offsets({})
        if self._takes_snapshots and self._snapshotter.unsaved:
            self._snapshot()

    def _rules(self, schemas: FetchedSchemas | None) -> list[Rule]:
        """List the rules that hold input back, in the order in which messages meet them."""
        rules: list[Rule] = []
        if schemas:
            rules.append(SchemaGate(schemas, self._monitor, self._clock))
        if self._join_topics:
            rules.append(self._join_topics.rebuild)
            rules.append(JoinFirst(self._join_topics, self._member, self._config.inputs))
        if self._replica.model.history or self._config.goal.needs_time:
            rules.append(
                TimeOrder(
                    self._cluster,
                    self._config,
                    self._member,
                    self._replica,
                    self._config.decoder(schemas.readers if schemas else None),
                    self._join_topics,
                    self._commit_watermarks,
                    self._clock,
                )
            )
        return [*rules, self._requests]

    def _between_steps(self) -> None:
        """Show that the loop is alive, heed Kafka's quotas, and refresh the model for requests."""
        self._monitor.health.beat()
        if seconds := self._cluster.take_throttled_seconds():
            self._pacing.note_throttling(seconds)
            self._monitor.throttled(seconds)
        if self._committed:
            self._committed.refresh(self._replica, self._config)

    def _follow_erasures(self) -> None:
        """Take values that the model has just lost out of the drift references and the scores."""
        edits = self._replica.edits
        if edits.last_erasure != self._last_erasure:
            self._last_erasure = edits.last_erasure
            self._monitor.edited(self._config, edits)
            self._drift.watch.apply(edits)
            self._drift.save_again()

    def _follow_group(self) -> bool:
        """Act on a rebalance. Return whether the last poll met one, and so brought no records."""
        if self._member.rebalancing:
            self._monitor.health.ready = False
            return True
        assignment = self._member.take_assignment()
        if assignment:
            self._take_over(assignment)
        return assignment is not None

    def _take_over(self, assignment: Assignment) -> None:
        """Fence the partitions' former owners, and resume where the learning log says."""
        cluster = self._cluster
        config = self._config
        replica = self._replica
        partitions = assignment.partitions
        self._close_step_writer()
        self._assignment = assignment
        offsets = {}
        if partitions:
            writer = fence(cluster, config.name, partitions)
            truncation = TruncationWatch(cluster, self._member)
            self._step_writer = StepWriter(
                writer,
                assignment,
                config,
                self._topics,
                self._watch,
                replica,
                self._drift,
                truncation,
                self._requests,
            )
            positions = resume_positions(
                cluster, config, replica, self._watch, writer, assignment, self._clock
            )
            truncation.resume(positions)
            offsets = {partition: position.offset for partition, position in positions.items()}
            self._drift.resume(partitions, replica.edits)
            self._pipeline = replace(
                self._pipeline,
                watch=self._drift.watch,
                between_parts=self._step_writer.write_ahead,
            )
        if self._join_topics:
            self._join_topics.resume(partitions)
        self._intake.assign(partitions, offsets)
        self._monitor.health.ready = True
        owned = " ".join(map(str, partitions)) or "none"
        log.info("serving", partitions=owned, model_version=replica.model.version)

    def _close_step_writer(self) -> None:
        if self._step_writer:
            self._step_writer.close()
        self._step_writer = None

    def _report(self, result: StepResult) -> None:
        """Log and count a step, once it is committed."""
        for alarm in result.alarms:
            log.warning(f"{alarm.kind} drift", change=alarm.message)
        if evicted := result.join.unlearned["evicted"]:
            log.error("labels.max_waiting is reached; gave up the oldest events", events=evicted)
        if missing := result.join.unlearned["labels_missing"]:
            log.warning("gave up events whose labels never came", events=missing)
        if large := result.join.unlearned["too_large"]:
            log.error("events over the join's max.message.bytes will not be learned", events=large)
        model = self._replica.model
        result.warnings += self._decoder.take_warnings()
        result.warnings += self._absent_classes.take_warnings(model.tables.classes, model.version)
        self._monitor.committed(result)
        self._monitor.model(self._replica.model)

    def _commit_offsets(
        self, offsets: Offsets, watermarks: dict[Partition, Watermark] | None = None
    ) -> None:
        """Commit a step without records, if it has offsets or the drift references are due."""
        if self._step_writer and (offsets or self._drift.due):
            result = StepResult(offsets, NO_MESSAGES.times)
            self._step_writer.write(result, watermarks)
            self._step_writer.commit(result)

    def _commit_watermarks(self, watermarks: dict[Partition, Watermark]) -> None:
        positions = self._intake.positions()
        self._commit_offsets({p: positions[p] for p in watermarks}, watermarks)

    def _keep_house(self) -> None:
        if self._takes_snapshots and self._snapshotter.due:
            self._snapshot()
        if self._housekeeping.due:
            self._watch.require_same()
            self._rescue_snapshots()
            self._housekeeping.run(self._intake.positions())

    @property
    def _takes_snapshots(self) -> bool:
        return Partition(self._config.inputs[0], 0) in self._assignment.partitions

    def _snapshot(self) -> None:
        if self._snapshotter.take():
            self._monitor.snapshot(self._clock.time())

    def _rescue_snapshots(self) -> None:
        """Save the model again if the snapshots' topic was deleted."""
        if self._snapshotter.rescue():
            self._monitor.snapshot(self._clock.time())
            if not self._member.rebalancing:
                self._take_over(self._assignment)  # for a writer that never knew the old topic
                self._drift.save_again()
