"""The path of a record. `serve` and `replay` both feed it, a step of messages at a time.

    decode -> derive -> predict and learn -> join -> score and watch -> encode

A record's label may come steps later. It is then joined, learned and scored in that later step.
It opens no socket and reads no clock.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np

from stream_nb.drift.alarm import Alarm
from stream_nb.drift.watch import DriftWatch
from stream_nb.features.history import History
from stream_nb.features.stored import HistoryUpdate
from stream_nb.formats.decoder import Decoded
from stream_nb.formats.edited_input import apply_edits
from stream_nb.formats.encoder import bytes_per_prediction, publish
from stream_nb.formats.output import OutputSettings
from stream_nb.join.arrivals import Arrivals
from stream_nb.join.late_join import LateJoin
from stream_nb.model.classifier import Classifier
from stream_nb.model.held_threshold import frozen
from stream_nb.model.scores import Scores
from stream_nb.records.batch import Batch, Mask
from stream_nb.records.edits import Edits
from stream_nb.records.messages import Messages
from stream_nb.records.segment_values import SegmentValues
from stream_nb.scoring.outcomes import Basis, Outcomes, mark_predictions
from stream_nb.step_result import Scored, StepResult

_PART_RECORDS = 8000
_PART_BYTES = 2 * 2**20
_STEP_OUTPUT_BYTES = 16 * 2**20
_BLIND_GOAL = (
    "the goal of {} sees no event with a label of labels.unknown. If those are the model's own"
    " alerts, let some through to get real labels, or set goal.alerts, which needs none"
)
_Predicted = tuple[Decoded, Scores, Arrivals | None]


class Decodes(Protocol):
    """A decoder, or something that wraps one."""

    def decode(self, messages: Messages) -> Decoded: ...


@dataclass(frozen=True)
class Pipeline:
    """Takes messages through decoding, the model, the join, scoring and encoding."""

    decoder: Decodes
    classifier: Classifier
    join: LateJoin | None = None  # with [labels]
    watch: DriftWatch | None = None
    edits: Edits = field(default_factory=Edits)  # a service's renames and erasures
    # Fills in a batch's derived features, and enters its rows in the history.
    derive: Callable[[History, Batch, int], HistoryUpdate] = field(default=History.derive)
    encoding: bool = True  # off where only the scores are wanted
    max_prediction_bytes: int | None = None  # with its key and headers
    output: OutputSettings = field(default_factory=OutputSettings)
    # The same limit for each topic of `output.routes`. Without them, predictions stay together.
    route_bytes: Mapping[str, int] = field(default_factory=dict)
    # Called between the parts of a large step. It may take the messages so far, and send them.
    between_parts: Callable[[StepResult], None] = field(default=lambda _: None)

    def process(self, messages: Messages, now: int) -> StepResult:
        """Run one step of messages through the pipeline, at the time `now` in milliseconds.

        It changes the classifier, the join and the watch. A worker that then fails to commit the
        result must drop all three.
        """
        # The join's topic holds what earlier steps forwarded. All other messages are records.
        records = self.join.queue_forwarded(messages) if self.join else messages
        result = StepResult({}, records.times)
        for decoded, scores, arrivals in self._predict_and_learn(records, now, result):
            if self.join and arrivals:  # unlabelled records and late labels go off to be joined
                self.join.forward(arrivals, scores, now, result.join)
            scored = self._score_and_watch("on_arrival", decoded.batch, scores, decoded.segments)
            result.add_records(decoded, scored)
            if self.encoding:
                self._encode(decoded, scores, result, self.route_bytes)
            if result.counts.total() < len(records):
                self.between_parts(result)
        result.leave_rest_of(records)
        if self.join:
            self._join_and_learn(self.join, result)
        if threshold := self.classifier.model.threshold:
            result.observations = threshold.take_unlogged()
        if self.watch:
            result.feature_scores = self.watch.features.take_scores()
        return result

    def predict(self, messages: Messages) -> StepResult:
        """Return only the predictions and dead letters of `process`, and learn nothing.

        No prediction is routed, so they keep the order of their records.
        """
        decoded = self.decoder.decode(messages)
        if history := self.classifier.model.history:
            history.peek(decoded.batch)
        with frozen(self.classifier.model.threshold):
            scores = self.classifier.start(decoded.batch.unlabelled())()
        result = StepResult(messages.ends, messages.times, dead_letters=decoded.dead_letters)
        self._encode(decoded, scores, result, {})
        return result

    def _derive(self, decoded: Decoded, now: int, result: StepResult) -> None:
        """Give each row its features from its keys' histories, and then enter it in them."""
        history = self.classifier.model.history
        if history is None:
            return
        result.history.append(self.derive(history, decoded.batch, now))

    def _predict_and_learn(
        self, records: Messages, now: int, result: StepResult
    ) -> Iterator[_Predicted]:
        """Predict each row, learn it if it has a label, and yield the results in parts.

        While the model works on one part, on another core, the caller finishes the part before it
        and the next one is decoded.
        """
        wait_for_previous = None
        for decoded in self._decode(records):
            self._derive(decoded, now, result)
            previous = wait_for_previous() if wait_for_previous else None
            background = len(decoded.messages) < len(records)
            wait_for_previous = self._start(decoded, background=background)
            if previous:
                yield previous
        if wait_for_previous:
            yield wait_for_previous()

    def _decode(self, records: Messages) -> Iterator[Decoded]:
        """Decode the records in parts, and stop early once their predictions would be too large.

        That happens with many long class names. The rest is left for the next step.
        """
        start = 0
        room = _STEP_OUTPUT_BYTES
        size = min(_PART_RECORDS, len(records) * _PART_BYTES // max(records.size, 1))
        classes = set(self.classifier.model.classes)
        while start < len(records):
            # The model waits for the first of several parts, so that one is small.
            wanted = size // 4 if start == 0 and size < len(records) else size
            rows = max(min(wanted, room // self._bytes_each(classes)), 1)
            decoded = self.decoder.decode(records.take(slice(start, start + rows)))
            decoded = apply_edits(decoded, self.edits)
            with_new = classes.union(decoded.batch.classes)
            output = len(decoded.batch) * self._bytes_each(with_new)
            if output > room and rows > 1:
                size = rows // 4
                continue
            yield (
                decoded.with_row_labels_apart(self.join.settings.unknown) if self.join else decoded
            )
            start += rows
            room -= output
            classes = with_new
            if room < _STEP_OUTPUT_BYTES // 2:
                return

    def _bytes_each(self, classes: set[str]) -> int:
        """Estimate the size of one prediction, or return 1 where output has no limit."""
        return bytes_per_prediction(classes) if self.max_prediction_bytes else 1

    def _start(self, decoded: Decoded, *, background: bool) -> Callable[[], _Predicted]:
        """Start the model on a part, and return a function that waits for its scores."""
        # Records that will wait for a label save the evidence behind their predictions.
        arrivals = Arrivals(decoded, self.classifier.model) if self.join else None
        saved = arrivals.saved if arrivals else None
        wait = self.classifier.start(decoded.batch, saved, background=background)
        return lambda: (decoded, wait(), arrivals)

    def _join_and_learn(self, join: LateJoin, result: StepResult) -> None:
        """Match the events and labels that earlier steps forwarded, and learn each pair.

        The prediction that was served for the event is scored against its label.
        """
        self.between_parts(result)
        if joined := join.meet(self.classifier.model, result.join):
            self.between_parts(result)
            self.classifier.learn(joined.batch, joined.saved)
            if threshold := self.classifier.model.threshold:
                threshold.observe_labels(joined.batch, joined.served)
            result.learned.append((joined.batch, joined.saved))
            result.scored.append(
                self._score_and_watch("as_served", joined.batch, joined.served, joined.segments)
            )
        threshold = self.classifier.model.threshold
        if result.join.unlearned["unknown"] and threshold and not threshold.goal.is_budget:
            result.warnings.append(_BLIND_GOAL.format(threshold.goal.describe()))
        history = self.classifier.model.history
        if history and result.join.labelled:
            result.history.append(join.labels_for_history(result.join))
            history.enter(result.history[-1])
        result.offsets |= result.join.absorbed
        result.dead_letters += result.join.conflicts

    def _score_and_watch(
        self, basis: Basis, batch: Batch, scores: Scores, segments: SegmentValues
    ) -> Scored:
        """Hold predictions against their labels, and show both to the drift detectors."""
        outcomes = mark_predictions(
            batch, scores.classes, scores.predicted, scores.probabilities, segments
        )
        return Scored(basis, batch, scores, outcomes, self._watch(basis, batch, scores, outcomes))

    def _watch(self, basis: Basis, batch: Batch, scores: Scores, outcomes: Outcomes) -> list[Alarm]:
        """Run the drift detectors. A held threshold's moves are no drift, so they are hidden."""
        if not self.watch:
            return []
        if self.classifier.model.threshold:
            scores = replace(scores, predicted=scores.best(scores.probabilities))
            outcomes = mark_predictions(batch, scores.classes, scores.predicted)
        return self.watch.update(basis, batch, scores, outcomes)

    def _encode(
        self, decoded: Decoded, scores: Scores, result: StepResult, route_bytes: Mapping[str, int]
    ) -> None:
        """Add each prediction to the result, as JSON that fits the topic that it is routed to."""

        def encode(wanted: Mask, limit: int | None) -> Messages:
            rows = np.flatnonzero(wanted)
            part = (decoded, scores) if wanted.all() else (decoded.take(rows), scores.take(rows))
            predictions, unfit = publish(*part, self.output, limit)
            result.dead_letters += unfit
            return predictions

        left = np.ones(len(decoded.batch), np.bool_)
        routes = self.output.routes
        for topic, limit in route_bytes.items():
            codes = [code for code, name in enumerate(scores.classes) if routes.get(name) == topic]
            routed = left & np.isin(scores.predicted, codes)
            if routed.any():
                result.routed.append((topic, encode(routed, limit)))
                left &= ~routed
        result.predictions.append(encode(left, self.max_prediction_bytes))
