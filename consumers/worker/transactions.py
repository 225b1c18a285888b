"""What a worker commits, and under which identity."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from stream_nb.drift.alarm import Alarm
from stream_nb.model.saved_evidence import Lateness
from stream_nb.records.batch import Batch

from ..config import Config
from ..kafka.port import Assignment, Offsets, Writer
from ..model_store.learning_log import Step, step_entries, store_offsets
from ..model_store.replica import Replica
from .drift_keeper import DriftKeeper
from .join_topics import JoinOutcome, LateJoin
from .step import Outcome, dead_letter, publish
from .topics import Outputs


class Transactions:
    def __init__(
        self,
        config: Config,
        outputs: Outputs,
        replica: Replica,
        drift: DriftKeeper,
        join: LateJoin | None,
    ) -> None:
        self._config = config
        self._outputs = outputs
        self._replica = replica
        self._drift = drift
        self._join = join
        self.assignment = Assignment([], None)
        self.writer: Writer | None = None  # while the assignment has a partition
        self._logged = False
        self._touched: Offsets = {}

    def begin(self) -> None:
        assert self.writer
        self.writer.begin()
        self._logged, self._touched = False, {}

    def add(
        self,
        offsets: Offsets,
        outcome: Outcome,
        joining: JoinOutcome | None,
        alarms: Sequence[Alarm],
    ) -> None:
        """A part of the step that will reach `offsets`: its outputs and its log entries."""
        writer, config, batch = self.writer, self._config, outcome.decoded.batch
        assert writer
        self._touched |= joining.touched if joining else {}
        # Naming a join partition tells its former owners that their stores are stale.
        offsets, clocks = self._touched | offsets, joining.clocks if joining else {}
        self._replica.clocks |= clocks
        # First, so that these large messages travel while the predictions are handed over.
        self._log(offsets, clocks, batch.where(batch.labelled))
        publish(outcome, writer, config, self._outputs)
        if self._join and joining:
            self._join.write(writer, joining)
            for label, rejection in joining.found.conflicts:
                dead_letter(writer, config, self._outputs, label.origin, rejection)
            if joining.joined:
                self._log(offsets, clocks, joining.joined.batch, joining.joined.lateness)
        self._drift.announce(writer, alarms)

    def commit(self, offsets: Offsets) -> None:
        """With the group's offsets, and the drift references if they are due."""
        assert self.writer
        # Kafka checks the group's generation only with offsets, and an expiry alone has read none.
        offsets = self._touched | offsets
        if offsets and not self._logged:
            self._log(offsets, {}, None)
        self._drift.save_if_due(self.writer)
        if self._join:
            # The stores are scratch space, so they can be written while Kafka is at work.
            with ThreadPoolExecutor(1) as thread:
                committing = thread.submit(self.writer.commit, offsets, self.assignment)
                self._join.store()
                committing.result()
        else:
            self.writer.commit(offsets, self.assignment)
        self._replica.offsets |= offsets

    def close(self) -> None:
        if self.writer:
            self.writer.close()
        self.writer = None

    def _log(
        self,
        offsets: Offsets,
        clocks: Offsets,
        rows: Batch | None,
        lateness: Lateness | None = None,
    ) -> None:
        assert self.writer
        replica, self._logged = self._replica, True
        header = Step(store_offsets(offsets), replica.model.mode, None, None, store_offsets(clocks))
        for entry in step_entries(header, rows, lateness):
            self.writer.send(
                replica.log.topic, replica.own_key, entry, partition=replica.log.number
            )
