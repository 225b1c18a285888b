"""Which of a worker's scored predictions were made after the model's warm-up."""

import numpy as np

from stream_nb.join.joiner import JoinResult
from stream_nb.model.threshold_rules import ThresholdStatus
from stream_nb.records.batch import Mask
from stream_nb.step_result import Scored
from stream_nb.warm_up import FEWEST_LEARNED, WarmUp, needs_served_labels

from ..config.service import Config


class Settling:
    """Applies a replay's rule for the warm-up to one session of a worker.

    A late label's event does not say which model version served it. So it counts if it reached the
    join after the warm-up had ended.
    """

    def __init__(self, config: Config, version: int) -> None:
        """`version` is that of the model that the session starts with."""
        second_round = needs_served_labels(config.goal, config.feature_schema)
        self._warm_up = WarmUp(second_round=second_round, learning=True)
        # When the warm-up ended, in model versions and in the join's progress.
        self._version: int | None = 0 if version >= FEWEST_LEARNED else None
        self._progress: int | None = None
        self._threshold_started = False

    def settled(self, scored: Scored, join: JoinResult, threshold: ThresholdStatus | None) -> Mask:
        """Count a step's labels, and mark the outcomes that a settled model predicted.

        A held `threshold`, as it was before the step, prolongs the warm-up until it has labels.
        """
        rows = scored.outcomes.rows
        self._threshold_started |= threshold is None or threshold.state != "too_few_labels"
        if self._version is None or not self._threshold_started:
            self._progress = join.progress
        if self._version is None:
            self._warm_up.first_settled(scored)
            self._version = self._warm_up.needed
        if self._version is None or not self._threshold_started or not len(rows):
            return np.zeros(len(rows), np.bool_)
        if scored.basis == "on_arrival":
            return scored.scores.versions[rows] >= self._version
        informed = scored.outcomes.marks.confidence > 0
        if self._progress is None:
            return informed
        return informed & (join.born[rows] > self._progress)
