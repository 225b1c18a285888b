"""Two services' served answers, scored against the same labels once the candidate has warmed up."""

from collections.abc import Sequence

import numpy as np

from stream_nb.join.clock import FOREVER
from stream_nb.offline.backtest.scorecard import Scorecard
from stream_nb.records.batch import MISSING, Batch
from stream_nb.scoring.judge import Judge
from stream_nb.scoring.outcomes import mark_predictions
from stream_nb.warm_up import Phase, WarmUp

from .pairs import Answer, Pairs

_ROUNDING = 1e-9  # of a sum of probabilities


class PairedScores:
    """A scorecard for each service, and the candidate's warm-up.

    The warm-up lasts until the candidate has learned enough labels of records that it served
    itself, since only those have its new features.
    """

    def __init__(self, pairs: Pairs, judge: Judge, *, second_round: bool) -> None:
        self._pairs = pairs
        self._warm_up = WarmUp(second_round=second_round, learning=True)
        self._first_label_at = FOREVER
        self._settled_at = FOREVER
        self._first_version = FOREVER
        self.candidate = Scorecard("candidate", judge, paired=True)
        self.live = Scorecard("live", judge, paired=True)
        self._columns = {name: at for at, name in enumerate(judge.named_classes)}
        self.left_out = 0
        self.versions = 0, 0  # the candidate's and the live one's, at the last scored record

    @property
    def settled(self) -> bool:
        return self._settled_at < FOREVER

    def add(self, labelled: Batch, position: int) -> None:
        """Count rows of a `Labeller`, whose labels became known once `position` were read."""
        places = labelled.numbers.astype(np.int64)
        answers = self._pairs.find(places[:, :2].tolist())
        if not self.settled:
            self._follow_warm_up(labelled, [ours for ours, _ in answers], position)
        # With a backlog, the candidate may have answered before it had learned those labels.
        needed = self._first_version + (self._warm_up.needed or 0)
        after_warm_up = (places[:, 2] >= self._settled_at).tolist()
        rows = []
        kept = []
        for row, (ours, theirs) in enumerate(answers):
            if ours and theirs and after_warm_up[row] and ours.model_version >= needed:
                rows.append(row)
                kept.append((ours, theirs))
            elif ours and theirs:
                self.left_out += 1
        if kept:
            batch = labelled.take(np.array(rows))
            self._score(self.candidate, batch, [ours for ours, _ in kept])
            self._score(self.live, batch, [theirs for _, theirs in kept])
            self.versions = kept[-1][0].model_version, kept[-1][1].model_version

    def _follow_warm_up(
        self, labelled: Batch, answers: Sequence[Answer | None], position: int
    ) -> None:
        """Count the labels of the candidate's own records, until they are enough."""
        versions = [answer.model_version for answer in answers if answer]
        if not versions:
            return
        batch = labelled.where(np.array([answer is not None for answer in answers]))
        self._first_version = min(self._first_version, *versions)
        self._first_label_at = min(self._first_label_at, position)
        outcomes = mark_predictions(batch, [], np.full(len(batch), MISSING, np.int32))
        self._warm_up.count(outcomes, batch.numbers[outcomes.rows, 2] >= self._first_label_at)
        if self._warm_up.needed is not None:
            self._settled_at = position

    def _score(self, card: Scorecard, batch: Batch, answers: Sequence[Answer]) -> None:
        """Hold one service's answers against the batch's labels."""
        columns = self._columns
        predicted = [
            MISSING
            if said.prediction is None
            else columns.setdefault(said.prediction, len(columns))
            for said in answers
        ]
        cells = [
            (row, columns.setdefault(name, len(columns)), chance)
            for row, said in enumerate(answers)
            for name, chance in said.probabilities.items()
        ]
        for name in batch.classes:
            columns.setdefault(name, len(columns))
        chances = np.full((len(answers), len(columns)), np.nan)
        if cells:
            rows, places, values = zip(*cells, strict=True)
            chances[rows, places] = values
        # Under output.top_classes, all other classes so far share what remains.
        omitted = np.isnan(chances)
        rest = 1 - np.nansum(chances, axis=1, keepdims=True)
        rest[(rest < _ROUNDING) | omitted.all(axis=1, keepdims=True)] = 0
        shares = rest / np.maximum(omitted.sum(axis=1, keepdims=True), 1)
        chances = np.where(omitted, shares, chances)
        outcomes = mark_predictions(batch, list(columns), np.array(predicted, np.int32), chances)
        phases = np.full(len(batch), Phase.SETTLED, np.int8)
        card.add(batch.numbers[:, 2].astype(np.int64), outcomes, phases, {})
