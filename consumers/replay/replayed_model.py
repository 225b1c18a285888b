"""The classifiers that a replay runs side by side, each in a pipeline of its own."""

import sys
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median_high
from typing import get_args

import numpy as np
from numpy.typing import NDArray

from stream_nb.drift.watch import DriftWatch
from stream_nb.errors import InputError, quote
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
from stream_nb.records.batch import Mask
from stream_nb.records.messages import NO_MESSAGES, Messages, Offsets
from stream_nb.scoring.baselines import Baselines
from stream_nb.scoring.judge import BASELINE_NAMES, Judge
from stream_nb.scoring.outcomes import mark_predictions
from stream_nb.step_result import Scored, StepResult
from stream_nb.warm_up import Phase, WarmUp, needs_served_labels

from ..config.absent_fields import AbsentFields
from ..config.loading import load_config
from ..config.service import Config
from .withheld import WithheldLabels

_MAX_STEP_RECORDS = 20_000  # in a step, whose result holds each one's probability of every class


def step_length(records_read: int, label_delay: int = 0) -> int:
    """Return how many records the next step takes, where the config has [labels].

    A label is learned at the end of its step, so a step is short beside the history so far and,
    if it is over 50 records, beside the labels' usual delay.
    """
    return min(1 + records_read // 50, max(50, label_delay // 5), 2000)


class ReplayedModel:
    """One model in a replay, with its scorecard.

    It feeds a pipeline as a worker would, but hands the join's messages straight back.
    """

    def __init__(
        self,
        scorecard: Scorecard,
        config: Config,
        classifier: Classifier,
        delay: Delay,
        watch: DriftWatch | None = None,
        *,
        encoding: bool = False,
        schemas: Schemas | None = None,
        baselines: Baselines | None = None,
        warm_up: WarmUp | None = None,
    ) -> None:
        """Only the main model has `baselines`, and a `warm_up` that sets `settled_from`."""
        self.name = scorecard.name
        self.scorecard = scorecard
        self.baseline_cards = {
            key: Scorecard(name, Judge()) for key, name in BASELINE_NAMES.items() if baselines
        }
        self._baselines = baselines
        self._warm_up = warm_up
        self.settled_from: int | None = None  # the position of the first record after the warm-up
        self._settled_after: int | None = None  # the join's `progress` by then
        self._settles_with_step = False
        self.max_warm_up = FOREVER  # a challenger is let off no more records than the model
        self.labelled_on_arrival = 0
        self.needs_time = config.feature_schema.needs_time or config.goal.needs_time
        self.needs_served_labels = needs_served_labels(config.goal, config.feature_schema)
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
            between_parts=self._score_new_parts,
        )
        if classifier.model.history:
            classifier.model.history.limit(config.history.max_keys)
        self._forwards: list[bytes] = []
        self._clocks: Offsets = {}
        self._read = 0
        self._first = 0  # the position of the step's first record
        self._parts_scored = 0  # of that step
        self._step_end = 1
        self._label_delay = 0  # the usual one lately, in the join's `progress`
        # Scores cover what arrived after this `progress` of the join; without one, any number.
        self._scoring_after: int | None = 0

    def feed(self, messages: Messages, first: int) -> Iterator[StepResult]:
        """Process messages, the first of which has the position `first`, and yield each result."""
        start = 0
        if self.settled_from == 0:
            self._settled_after = 0
        while start < len(messages):
            end = start + (self._step_end - self._read if self.join else _MAX_STEP_RECORDS)
            if self._awaits_settling and self.settled_from is not None:
                # A challenger ends a step where the model's warm-up did, to score the same events.
                end = min(end, max(self.settled_from - first, start + 1))
            part = messages.take(slice(start, end))
            result = self._process(part, first + start)
            if self.withheld:
                self.withheld.hold(result)
            done = len(part) - len(result.unprocessed)
            yield result
            start += done
            self._read += done
            if self.join and self._read == self._step_end:
                self._step_end += step_length(self._read, self._label_delay)
                yield from self.end_step(first + start - 1)
                if self._settles_with_step and self.settled_from is None:
                    self.settled_from = first + start
                self._note_settling(first + start)
            elif self._awaits_settling and self.settled_from == first + start:
                yield from self.end_step(first + start - 1)
                self._note_settling(first + start)

    @property
    def _awaits_settling(self) -> bool:
        return self.join is not None and self._settled_after is None

    def _note_settling(self, position: int) -> None:
        """Mark the join's progress at the warm-up's end, since it dates waiting events by that."""
        reached = self.settled_from is not None and position >= self.settled_from
        if self.join and self._awaits_settling and reached:
            self._settled_after = self.join.progress

    def pause_scoring(self) -> None:
        """Only predict and learn, until `start_scoring`."""
        self._scoring_after = None

    def start_scoring(self, record: int) -> Iterator[StepResult]:
        """Score the records that come from now on, and no earlier one, however late its label."""
        yield from self.end_step(record)
        self._scoring_after = self.join.progress if self.join else 0

    def end_step(self, record: int, *, last: bool = False) -> Iterator[StepResult]:
        """Join what the step forwarded; then expire what record time has passed."""
        if not (self.join and self._partition and self._clocks):
            return
        while self.withheld and (labels := self.withheld.release(_MAX_STEP_RECORDS, ended=last)):
            while labels:
                result = self._process(labels, record)
                labels = result.unprocessed
                yield result
        values = self._forwards
        self._forwards = []
        zeros = np.zeros(len(values), np.int64)
        yield self._process(
            Messages.of(self._partition.inbox, zeros, zeros, values, values), record
        )
        while self.join.queued:
            yield self._process(NO_MESSAGES, record)
        now = max(self._clocks.values())
        while True:  # a label outage divides the expiry into rounds
            self.join.allow_expiry({self._partition.inbox: ExpiryLimit(now, FOREVER)}, now)
            if not self.join.due:
                return
            while self.join.due:
                yield self._process(NO_MESSAGES, record)
            if not last:
                return

    def _process(self, messages: Messages, first: int) -> StepResult:
        """Run one step of the pipeline, keep its messages for the join, and score it."""
        self._first = first
        self._parts_scored = 0
        result = self._pipeline.process(messages, FOREVER)
        self._forwards += (message for _, message in result.join.forwards)
        self._clocks |= result.join.clocks
        if self.join and result.join.releases:
            self._label_delay = self.join.progress - median_high(result.join.born.tolist())
        self._score_new_parts(result)
        return result

    def _score_new_parts(self, result: StepResult) -> None:
        """Score the parts that a step has finished since the last call, while the model goes on."""
        for scored in result.scored[self._parts_scored :]:
            if scored.basis == "as_served":  # counted where it was learned
                scored.positions = np.zeros(len(scored.batch), np.int64)
            scored.positions = self._first + scored.positions
            self._score(scored, result)
        self._parts_scored = len(result.scored)

    def _score(self, scored: Scored, result: StepResult) -> None:
        """Enter the outcomes that count on the scorecards, and leave only those in `scored`."""
        self._follow_warm_up(scored)
        rows = scored.outcomes.rows
        if scored.basis == "on_arrival":
            self.labelled_on_arrival += len(rows)
            if self._baselines:
                self.scorecard.timeline.add_arrivals(scored)
        if self._scoring_after is None:
            scored.outcomes = scored.outcomes.where(np.zeros(len(rows), np.bool_))
        elif self._scoring_after and scored.basis == "as_served":
            scored.outcomes = scored.outcomes.where(result.join.born[rows] > self._scoring_after)
        if len(scored.outcomes.rows):
            phases = self._phases(scored, result)
            baselines_right = self._score_baselines(scored, phases)
            self.scorecard.add(scored.positions, scored.outcomes, phases, baselines_right)

    def _follow_warm_up(self, scored: Scored) -> None:
        """Note where the warm-up ends. The join cannot date events within a step, so it waits."""
        if self._warm_up is None or self.settled_from is not None:
            return
        position = self._warm_up.first_settled(scored)
        if position == 0:
            self.settled_from = self._settled_after = 0
        elif position is not None and self.join:
            self._settles_with_step = True
        else:
            self.settled_from = position

    def _phases(self, scored: Scored, result: StepResult) -> NDArray[np.int8]:
        """Return the phase in which each outcome's prediction was made."""
        rows = scored.outcomes.rows
        phases = np.full(len(rows), Phase.SETTLING, np.int8)
        allowed = max(self.max_warm_up - self.scorecard.labelled(Phase.EMPTY), 0)
        phases[np.flatnonzero(~scored.scores.informed[rows])[:allowed]] = Phase.EMPTY
        if scored.basis == "as_served" and self._settled_after is not None:
            settled = result.join.born[rows] > self._settled_after
        elif scored.basis == "on_arrival" and self.settled_from is not None:
            settled = scored.positions[rows] >= self.settled_from
        else:
            return phases
        phases[settled & (phases != Phase.EMPTY)] = Phase.SETTLED
        return phases

    def _score_baselines(self, scored: Scored, phases: NDArray[np.int8]) -> dict[str, Mask]:
        """Score the baselines on the same records, and return where each one was right."""
        guesses = scored.scores.baseline_guesses
        if guesses is None or self._baselines is None:
            return {}
        counted = np.zeros(len(guesses), np.bool_)
        counted[scored.outcomes.rows] = True
        right = {}
        for (key, card), guessed in zip(self.baseline_cards.items(), guesses.T, strict=True):
            outcomes = mark_predictions(scored.batch, self._baselines.classes.names, guessed)
            outcomes = outcomes.where(counted[outcomes.rows])
            card.add(scored.positions, outcomes, phases, {})
            right[key] = outcomes.marks.right
        return right


def names_config(other: str) -> bool:
    """Tell whether `--compare` names a config file, and not a mode or a river classifier."""
    return other not in get_args(Mode) and (other.endswith(".toml") or Path(other).is_file())


def challenger(other: str, config: Config, delay: Delay, schemas: Schemas | None) -> ReplayedModel:
    """Set up what `--compare` names: a mode, a config file, or a river classifier.

    Whatever its own goal, it is judged by the main config's.
    """
    judge = Judge(config.goal.model_copy(update={"segments": []}), config.decisions)
    scorecard = Scorecard(other, judge, paired=True)
    if other in get_args(Mode):
        settings = config.model.model_copy(update={"mode": other})
        config = config.model_copy(update={"model": settings})
    elif names_config(other):
        config = _rival_config(Path(other), config)
    else:
        from stream_nb.offline.backtest.challengers import (
            RiverChallenger,  # river is slow to import
        )

        river = RiverChallenger(
            other,
            config.feature_schema,
            config.model.max_classes,
            config.decisions,
            config.goal.held_goal,
        )
        return ReplayedModel(scorecard, config, river, delay, schemas=schemas)
    model = Model(config.feature_schema, config.model)
    model.hold(config.goal.held_goal)
    classifier = DecidingModel(model, config.decisions)
    return ReplayedModel(scorecard, config, classifier, delay, schemas=schemas)


def _rival_config(path: Path, config: Config) -> Config:
    """Load a challenger's config, and make it read the same records and labels as the main one."""
    rival = load_config(path, config.registry.url if config.registry else None)
    own = {key: getattr(rival.record, key) for key in rival.record.model_fields_set}
    if own.get("label", config.record.label) != config.record.label:
        raise InputError(
            f"--compare {path} predicts {quote(own['label'])}, not {quote(config.record.label)},"
            " so its scores cannot be compared. Replay it by itself"
        )
    record = config.record.model_copy(update={"weight": None} | own)
    labels = config.labels and (rival.labels or config.labels)
    if labels and config.labels:
        labels = labels.model_copy(update={"unknown": config.labels.unknown})
    classes = rival.model.classes or config.model.classes
    settings = rival.model.model_copy(update={"classes": classes})
    return rival.model_copy(update={"record": record, "labels": labels, "model": settings})
