"""The classifiers that a replay runs side by side, each in a pipeline of its own."""

import sys
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median_high
from typing import get_args

import numpy as np

from stream_nb.drift.watch import DriftWatch
from stream_nb.features.history import History
from stream_nb.features.kernel import ABSURDLY_AHEAD_MS
from stream_nb.formats.parser import Schemas
from stream_nb.join.clock import FOREVER
from stream_nb.join.horizon import ExpiryLimit
from stream_nb.join.late_join import LateJoin
from stream_nb.model.classifier import Classifier, DecidingModel
from stream_nb.model.model import Model
from stream_nb.model.settings import Mode
from stream_nb.offline.backtest.conditions import Delay
from stream_nb.offline.backtest.label_delay import LabelDelay
from stream_nb.offline.backtest.scorecard import Scorecard
from stream_nb.pipeline import Pipeline
from stream_nb.records.messages import NO_MESSAGES, Messages, Offsets
from stream_nb.step_result import Scored, StepResult

from ..config.absent_fields import AbsentFields
from ..config.loading import load_config
from ..config.service import Config
from .withheld import WithheldLabels

_MOST_RECORDS = 16_000  # in a step, whose result holds each one's probability of every class


def step_length(records_read: int, label_delay: int = 0) -> int:
    """Records in a step with [labels]. A label is learned at the end of its step, so a step is
    short beside the history so far and, if it is over 50 records, beside the labels' usual delay.
    """
    return min(1 + records_read // 50, max(50, label_delay // 5), 2000)


class Entrant:
    """It feeds a pipeline as a worker would, but hands the join's messages straight back."""

    def __init__(
        self,
        name: str,
        config: Config,
        classifier: Classifier,
        delay: Delay,
        watch: DriftWatch | None = None,
        *,
        encoding: bool = False,
        schemas: Schemas | None = None,
    ) -> None:
        self.name = name
        self.scorecard = Scorecard(name)
        self.most_warm_up = FOREVER  # a challenger is let off no more records than the model
        self.labelled_on_arrival = 0
        self.needs_time = config.feature_schema.needs_time
        self.keeps_history = bool(config.feature_schema.of_history)
        self.decoder = AbsentFields(config, schemas)
        self.delay = self.withheld = None
        if delay and config.labels:
            self.withheld = WithheldLabels(self.decoder, config.record, delay)
        elif delay:
            latest = time.time_ns() // 10**6 + ABSURDLY_AHEAD_MS
            self.delay = LabelDelay(classifier, delay.amount, delay.by_time, latest)
        self.join = None
        if config.labels:
            # The source has read ahead and steadied the times, so the join doubts none of them.
            self.join = LateJoin(config.join_settings(1, durable=False)._replace(slack_ms=FOREVER))
        self._partition = self.join and self.join.own(0)
        self._pipeline = Pipeline(
            self.withheld or self.decoder,
            self.delay or classifier,
            self.join,
            watch,
            derive=self.delay.derive if self.delay else History.derive,
            encoding=encoding,
            # It cuts no prediction, but a step ends early once its output is large.
            max_prediction_bytes=sys.maxsize if encoding else None,
            output=config.output,
        )
        if classifier.model.history:
            classifier.model.history.limit(config.history.max_keys)
        self._forwards: list[bytes] = []
        self._clocks: Offsets = {}
        self._read, self._step_end, self._label_delay = 0, 1, 0
        # Scores cover what arrived after this `progress` of the join; without one, any number.
        self._scoring_after: int | None = 0
        self._pipeline.predict(NO_MESSAGES)  # loads the kernel, outside the timing

    def feed(self, messages: Messages, first: int) -> Iterator[StepResult]:
        """The pipeline's results, with positions in the whole source. These begin at `first`."""
        start = 0
        while start < len(messages):
            end = start + (self._step_end - self._read if self.join else _MOST_RECORDS)
            part = messages.take(slice(start, end))
            result = self._process(part, first + start)
            if self.withheld:
                self.withheld.hold(result)
            done = len(part) - len(result.unprocessed)
            yield result
            start, self._read = start + done, self._read + done
            if self.join and self._read == self._step_end:
                self._step_end += step_length(self._read, self._label_delay)
                yield from self.end_step(first + start - 1)

    def pause_scoring(self) -> None:
        self._scoring_after = None

    def start_scoring(self, record: int) -> Iterator[StepResult]:
        """Score the records that come from now on, and no earlier one, however late its label."""
        yield from self.end_step(record)
        self._scoring_after = self.join.progress if self.join else 0

    def end_step(self, record: int, *, last: bool = False) -> Iterator[StepResult]:
        """Join what the step forwarded; then expire what record time has passed."""
        if not (self.join and self._partition and self._clocks):
            return
        while self.withheld and (labels := self.withheld.release(_MOST_RECORDS, ended=last)):
            while labels:
                result = self._process(labels, record)
                labels = result.unprocessed
                yield result
        values, self._forwards = self._forwards, []
        zeros = np.zeros(len(values), np.int64)
        yield self._process(
            Messages.of(self._partition.inbox, zeros, zeros, values, values), record
        )
        while self.join.queued:
            yield self._process(NO_MESSAGES, record)
        now = max(self._clocks.values())
        while True:  # a label outage divides the expiry into rounds
            self.join.allow_expiry(self._partition.inbox, ExpiryLimit(now, FOREVER), now)
            if not self.join.due:
                return
            while self.join.due:
                yield self._process(NO_MESSAGES, record)
            if not last:
                return

    def _process(self, messages: Messages, first: int) -> StepResult:
        result = self._pipeline.process(messages, FOREVER)
        self._forwards += (message for _, message in result.join.forwards)
        self._clocks |= result.join.clocks
        if self.join and result.join.releases:
            self._label_delay = self.join.progress - median_high(result.join.born.tolist())
        for scored in result.scored:
            if scored.basis == "as_served":  # counted where it was learned
                scored.positions = np.zeros(len(scored.batch), np.int64)
            scored.positions = first + scored.positions
            self._score(scored, result)
        return result

    def _score(self, scored: Scored, result: StepResult) -> None:
        """It leaves in `scored` only the outcomes that count."""
        rows = scored.outcomes.rows
        if scored.basis == "on_arrival":
            self.labelled_on_arrival += len(rows)
        if self._scoring_after is None:
            scored.outcomes = scored.outcomes.where(np.zeros(len(rows), np.bool_))
        elif self._scoring_after and scored.basis == "as_served":
            scored.outcomes = scored.outcomes.where(result.join.born[rows] > self._scoring_after)
        warming = ~scored.scores.informed
        if warming.any():
            rows = scored.outcomes.rows
            warming[rows[warming[rows]][max(self.most_warm_up - self.scorecard.warm_up, 0) :]] = (
                False
            )
        self.scorecard.add(scored.positions, scored.outcomes, warming)


def challenger(other: str, config: Config, delay: Delay, schemas: Schemas | None) -> Entrant:
    """`other` is a mode, a config file, or the name of a river classifier."""
    if other in get_args(Mode):
        config = config.model_copy(
            update={"model": config.model.model_copy(update={"mode": other})}
        )
    elif other.endswith(".toml") or Path(other).is_file():
        rival = load_config(Path(other))
        # It is judged on the same labels, unless it names its own.
        own = {key: getattr(rival.record, key) for key in rival.record.model_fields_set}
        record = config.record.model_copy(update={"weight": None} | own)
        labels = config.labels and (rival.labels or config.labels)
        classes = rival.model.classes or (None if "label" in own else config.model.classes)
        settings = rival.model.model_copy(update={"classes": classes})
        config = rival.model_copy(update={"record": record, "labels": labels, "model": settings})
    else:
        from stream_nb.offline.backtest.challengers import (
            RiverChallenger,  # river is slow to import
        )

        river = RiverChallenger(other, config.feature_schema, config.model.max_classes)
        return Entrant(other, config, river, delay, schemas=schemas)
    model = Model(config.feature_schema, config.model)
    return Entrant(other, config, DecidingModel(model, config.decisions), delay, schemas=schemas)
