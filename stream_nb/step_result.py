"""All that one step of the pipeline produced, as plain data."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from stream_nb.drift.alarm import Alarm, FeatureScore
from stream_nb.features.stored import HistoryUpdate
from stream_nb.formats.decoder import Decoded, Id
from stream_nb.join.joiner import JoinResult
from stream_nb.model.held_threshold import Observations
from stream_nb.model.saved_evidence import SavedEvidence
from stream_nb.model.scores import Scores
from stream_nb.records.batch import MISSING, Batch, Indices
from stream_nb.records.messages import NO_MESSAGES, DeadLetter, Messages, Offsets
from stream_nb.scoring.outcomes import Basis, Outcomes


@dataclass
class Scored:
    """Rows with their predictions, how the labelled ones fared, and the alarms that they raised."""

    basis: Basis
    batch: Batch
    scores: Scores
    outcomes: Outcomes
    alarms: list[Alarm]
    # Only on arrival: each row's id, and its index among the step's records.
    ids: Sequence[Id] = ()
    positions: Indices = field(default_factory=lambda: np.empty(0, np.int64))


@dataclass
class StepResult:
    """What one step wants written, logged and counted. The caller does all of that."""

    offsets: Offsets  # how far it has read each partition
    times: Indices  # of its records, whatever became of them
    predictions: list[Messages] = field(default_factory=list)
    routed: list[tuple[str, Messages]] = field(default_factory=list)  # those for other topics
    dead_letters: list[DeadLetter] = field(default_factory=list)
    # The labelled rows in the order of learning, for the learning log.
    learned: list[tuple[Batch, SavedEvidence | None]] = field(default_factory=list)
    # What was entered in the keys' histories, in order, for the learning log too.
    history: list[HistoryUpdate] = field(default_factory=list)
    observations: Observations | None = None  # what moved a held threshold, likewise
    scored: list[Scored] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)  # its records, by kind
    warnings: list[str] = field(default_factory=list)  # later steps may repeat them
    join: JoinResult = field(default_factory=JoinResult)
    feature_scores: dict[str, FeatureScore] = field(default_factory=dict)
    # Records that it left for the next step, because its output had grown too large.
    unprocessed: Messages = NO_MESSAGES

    @property
    def alarms(self) -> list[Alarm]:
        return [alarm for scored in self.scored for alarm in scored.alarms]

    def leave_rest_of(self, records: Messages) -> None:
        """Set aside for the next step the records that `add_records` has not counted."""
        count = self.counts.total()
        done = records.take(slice(count))
        self.offsets = done.ends
        self.times = done.times
        self.unprocessed = records.take(slice(count, None))

    def add_records(self, decoded: Decoded, scored: Scored) -> None:
        """Add the next part of the step's records, and count them by kind."""
        batch = decoded.batch
        labelled = len(scored.outcomes.rows)
        scored.ids = decoded.ids
        scored.positions = self.counts.total() + decoded.positions
        self.scored.append(scored)
        self.dead_letters += decoded.dead_letters
        if labelled:
            self.learned.append((batch.where(batch.labelled), None))
        labelled += int((decoded.row_labels != MISSING).sum())
        self.counts.update(
            labelled=labelled,
            unlabelled=len(batch) - labelled,
            late_label=len(decoded.late.positions),
            rejected=len(decoded.rejections),
            **decoded.skipped,
        )
        self.warnings += decoded.warnings
