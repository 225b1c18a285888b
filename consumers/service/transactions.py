"""What a worker commits, and under which identity."""

from collections.abc import Sequence

from stream_nb.evaluation.alarm import Alarm

from ..config import Config
from ..kafka.port import Assignment, Offsets, Writer
from .drift_keeper import DriftKeeper
from .late_join import JoinOutcome, LateJoin
from .learning_log import Step, step_entries, store_offsets
from .replica import Replica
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

    def commit(
        self,
        offsets: Offsets,
        outcome: Outcome | None = None,
        joining: JoinOutcome | None = None,
        alarms: Sequence[Alarm] = (),
    ) -> None:
        """One step: its outputs, the join's messages, the log's entries and the group's offsets."""
        writer, replica, config = self.writer, self._replica, self._config
        assert writer
        # Naming a join partition tells its former owners that their stores are stale.
        offsets, clocks = (joining.touched | offsets, joining.clocks) if joining else (offsets, {})
        header = Step(store_offsets(offsets), replica.model.mode, None, None, store_offsets(clocks))
        batch = outcome.decoded.batch if outcome else None
        entries = step_entries(header, batch.where(batch.labelled) if batch else None)
        if joining and joining.joined:
            entries += step_entries(header, joining.joined.batch, joining.joined.lateness)

        writer.begin()
        # First, so that these large messages travel while the predictions are handed over.
        for entry in entries:
            writer.send(replica.log.topic, replica.own_key, entry, partition=replica.log.number)
        if outcome:
            publish(outcome, writer, config, self._outputs)
        if self._join and joining:
            self._join.write(writer, joining)
            for label, rejection in joining.found.conflicts:
                dead_letter(writer, config, self._outputs, label.origin, rejection)
        self._drift.write(writer, alarms)
        writer.commit(offsets, self.assignment)
        replica.offsets |= offsets
        replica.clocks |= clocks

    def save_drift_references(self) -> None:
        if self.writer:
            self.writer.begin()
            self._drift.write(self.writer, (), save=True)
            self.writer.commit()

    def close(self) -> None:
        if self.writer:
            self.writer.close()
        self.writer = None
