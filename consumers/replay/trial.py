"""One pass over a source: every entrant predicts each record, is scored, then learns."""

import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, BinaryIO

import numpy as np

from stream_nb.drift.watch import DriftWatch
from stream_nb.errors import quote
from stream_nb.formats.parser import Schemas
from stream_nb.model.classifier import DecidingModel
from stream_nb.offline.backtest.conditions import Conditions
from stream_nb.offline.backtest.doubtful_labels import doubtful_labels
from stream_nb.offline.backtest.label_order import LabelOrder
from stream_nb.offline.backtest.results import DRIFT_KINDS, DriftMark, Results
from stream_nb.offline.backtest.scorecard import Scorecard
from stream_nb.offline.backtest.thresholds import ThresholdCounts
from stream_nb.records.messages import WHOLE_FILE, DeadLetter, Partition
from stream_nb.scoring.baselines import WithBaselines
from stream_nb.scoring.class_codes import TRACKED_CLASSES
from stream_nb.scoring.names import OTHER_CLASSES
from stream_nb.scoring.outcomes import mark_predictions
from stream_nb.step_result import Scored, StepResult

from ..config.absent_classes import AbsentClasses
from ..config.service import Config
from .drift_coverage import DriftCoverage
from .entrants import Entrant
from .pieces import Piece

if TYPE_CHECKING:
    from stream_nb.offline.backtest.insights import Insights

_SKIPPED = ("delete", "idle_update", "tombstone")
_SHOWN_REJECTIONS = 5
_LABELS_TO_JUDGE = 100


class Trial:
    def __init__(
        self,
        config: Config,
        classifier: DecidingModel,
        challengers: Sequence[Entrant],
        conditions: Conditions,
        *,
        insights: "Insights | None",
        with_thresholds: bool,
        predictions: BinaryIO | None,
        unit: str,
        schemas: Schemas | None = None,
        scoring: bool = True,
    ) -> None:
        """`unit` is what places a record in the source, such as "line".

        Unless it is `scoring` from the start, it only learns until `start_scoring`.
        """
        self._model, self._challengers, self._conditions = classifier.model, challengers, conditions
        self._predictions, self._unit = predictions, unit
        self._absent_classes = AbsentClasses(config)
        self._with_baselines = WithBaselines(classifier)
        watch = DriftWatch(config.feature_schema) if conditions.seed is None else None
        self._main = Entrant(
            "stream-nb",
            config,
            self._with_baselines,
            conditions.delay,
            watch,
            encoding=bool(predictions),
            schemas=schemas,
        )
        self._baseline_cards = Scorecard("majority class"), Scorecard("last label")
        self._insights, self._thresholds = insights, ThresholdCounts()
        self._with_thresholds = with_thresholds
        self.label_order = LabelOrder()
        self._coverage = DriftCoverage()
        self._drift: list[DriftMark] = []
        self._rejections = Counter[str]()
        self._first_rejections: list[str] = []
        self._late_labels = Counter({"joined": 0} if config.labels else {})
        self._skipped = Counter[str]()
        self._warnings: dict[str, None] = {}
        self._started = time.perf_counter()
        self.records = 0
        self.scoring = scoring
        self._score_from: int | None = None
        for entrant in () if scoring else (self._main, *challengers):
            entrant.pause_scoring()

    @property
    def labelled_on_arrival(self) -> int:
        return self._main.labelled_on_arrival

    def start_scoring(self, number: int) -> None:
        """`number` is what the source calls the next record."""
        self._reject(self._run(lambda entrant: entrant.start_scoring(self.records - 1)))
        self.scoring, self._score_from = True, number

    def feed(self, piece: Piece) -> None:
        alarms = len(self._drift)
        rejected = self._run(lambda entrant: entrant.feed(piece.messages, self.records))
        if piece.refused:
            self._drift[alarms:] = [self._renumbered(mark, piece) for mark in self._drift[alarms:]]
            rejected = sorted([*rejected, *piece.refused], key=lambda row: row.message.offset)
        self._reject(rejected)
        self.records += len(piece)

    def _renumbered(self, mark: DriftMark, piece: Piece) -> DriftMark:
        """The entrants never saw the rows that the file's reader refused, so did not count them."""
        line = piece.messages.offsets[mark.record - 1 - self._conditions.skipped - self.records]
        unseen = sum(row.message.offset < line for row in piece.refused)
        return replace(mark, record=mark.record + int(unseen))

    def _run(self, steps: Callable[[Entrant], Iterable[StepResult]]) -> list[DeadLetter]:
        """The model first, then the challengers. It returns the model's dead letters."""
        rejected = self._tally(steps(self._main))
        for rival in self._challengers:
            rival.most_warm_up = self._main.scorecard.warm_up
            deque(steps(rival), maxlen=0)
        return rejected

    def _tally(self, steps: Iterable[StepResult]) -> list[DeadLetter]:
        """Count what the model's steps produced, and return their dead letters."""
        rejected = []
        for result in steps:
            for scored in result.scored:
                self._add_scored(scored)
            self._coverage.add_features(result.feature_scores)
            for lines in filter(None, result.predictions):
                assert self._predictions
                self._predictions.write(b"\n".join(filter(None, lines.values)) + b"\n")
            self._late_labels.update(result.join.labels)
            self._late_labels.update({f"events_{k}": n for k, n in result.join.unlearned.items()})
            self._skipped.update({kind: result.counts[kind] for kind in _SKIPPED})
            self._warnings |= dict.fromkeys(result.warnings)
            rejected += result.dead_letters
        return rejected

    def _reject(self, rejected: Iterable[DeadLetter]) -> None:
        for (topic, number, offset, *_), rejection in rejected:
            self._rejections[rejection.reason] += 1
            if len(self._first_rejections) < _SHOWN_REJECTIONS:
                partition = "" if number == WHOLE_FILE else f"{Partition(topic, number)} "
                place = f"{partition}{self._unit} {offset}"
                self._first_rejections.append(f"{place}: {rejection.error}")

    def _add_scored(self, scored: Scored) -> None:
        guesses, baselines = scored.scores.baseline_guesses, self._with_baselines.baselines
        if guesses is not None and len(rows := scored.outcomes.rows):
            counted, warming = np.zeros(len(guesses), np.bool_), ~scored.scores.informed
            counted[rows] = True
            for card, guessed in zip(self._baseline_cards, guesses.T, strict=True):
                outcomes = mark_predictions(scored.batch, baselines.classes.names, guessed)
                card.add(scored.positions, outcomes.where(counted[outcomes.rows]), warming)
        for alarm in scored.alarms:
            record = self._conditions.skipped + int(scored.positions[alarm.row]) + 1
            self._drift.append(DriftMark(record, alarm.kind, alarm.feature, alarm.message))
        if self._with_thresholds:
            self._thresholds.add(scored.outcomes)
        self._coverage.add(scored.basis, scored.batch, scored.scores)
        if scored.basis == "on_arrival":  # a join releases its assumed labels in runs
            self.label_order.add(scored.batch)
        if self._insights:
            self._insights.add(scored.batch)

    def finish(self, warnings: Iterable[str]) -> Results:
        self._reject(self._run(lambda entrant: entrant.end_step(self.records - 1, last=True)))
        if self._main.delay:
            self._main.delay.finish()
        if join := self._main.join:
            self._late_labels.update({f"{k}s_waiting": n for k, n in join.waiting.items()})
        records, model = self.records, self._model
        main = self._main.scorecard.contender(records)
        majority, no_change = (card.contender(records) for card in self._baseline_cards)
        rivals = [rival.scorecard.contender(records) for rival in self._challengers]
        supports = {name: score.support for name, score in main.metrics.classes.items()}
        warnings = [*warnings, *self._warnings, *self._unjoined_labels(), *self._missing_labels()]
        warnings += self._main.decoder.take_warnings(ended=True)
        for rival in self._challengers:
            own = rival.decoder.take_warnings(ended=True)
            warnings += [f"in {rival.name}, {w}" for w in own if w not in warnings]
        warnings += self._absent_classes.take_warnings(model.classes, ended=True)
        warnings += doubtful_labels(supports)
        warnings += self.label_order.warnings(from_topics=self._conditions.from_topics)
        warnings += self._too_many_classes(main.metrics.labelled)
        warnings += (
            f"model.max_{cap} was reached, so {ignored:,} values were not learned"
            for cap, ignored in model.capped.items()
            if ignored
        )
        warnings += (
            f"{rival.name} scored {rival.metrics.labelled:,} records, not {main.metrics.labelled:,}"
            for rival in rivals
            if rival.metrics.labelled != main.metrics.labelled
        )
        features = [feature.name for feature in model.schema.features]
        return Results(
            conditions=self._conditions,
            records=records,
            rejections=dict(self._rejections.most_common()),
            first_rejections=self._first_rejections,
            warnings=list(dict.fromkeys(warnings)),
            records_per_second=records / (time.perf_counter() - self._started),
            model=main,
            majority=majority,
            no_change=no_change,
            challengers=rivals,
            drift=sorted(self._drift, key=lambda mark: mark.record),
            skipped=dict(+self._skipped),
            late_labels=dict(self._late_labels),
            reliability=self._main.scorecard.reliability(),
            drift_untested=self._untested_drift(features),
            untested_features=self._coverage.untested_features(features),
            curves=self._thresholds.curves(supports),
            warm_up=self._main.scorecard.warm_up,
            score_from=self._score_from,
            telling_features=self._insights.telling_features(model) if self._insights else {},
            telling_values=self._insights.telling_values(model) if self._insights else {},
        )

    def _untested_drift(self, features: list[str]) -> dict[str, str]:
        if self._conditions.seed is not None:
            return dict.fromkeys(DRIFT_KINDS, "the records were shuffled")
        alarmed = {mark.kind for mark in self._drift}
        untested = self._coverage.untested(features)
        return {kind: why for kind, why in untested.items() if kind not in alarmed}

    def _missing_labels(self) -> Iterator[str]:
        waiting = self._main.join.unassumed if self._main.join else 0
        if events := waiting + self._late_labels["events_labels_missing"]:
            yield (
                f"labels are missing for a stretch of {events:,} events, so those were neither"
                " learned as labels.otherwise nor scored"
            )

    def _unjoined_labels(self) -> Iterator[str]:
        if not (withheld := self._main.withheld):
            return
        if withheld.without_id:
            yield (
                f"{withheld.without_id:,} labelled records have no id, so their labels could not be"
                " joined. Name its field in record.id"
            )
        if orphans := self._late_labels["orphan"]:
            yield (
                f"{orphans:,} labels met no waiting event, so they were neither learned nor scored."
                " labels.wait must cover --label-delay"
            )

    def _too_many_classes(self, labelled: int) -> Iterator[str]:
        card = self._main.scorecard
        if labelled >= _LABELS_TO_JUDGE and card.stray_labels > labelled / 2:
            yield (
                f"the label {quote(self._conditions.label)} looks like an id: most of its values"
                " are rare. Name another field with --label, or list the real ones in model.classes"
            )
        if card.pooled:
            yield (
                f"there are over {TRACKED_CLASSES:,} classes, so rare and late ones count together"
                f" as {OTHER_CLASSES}, and balanced accuracy, macro F1 and kappa are left out"
            )
