"""One pass over a source: every model predicts each record, is scored, then learns."""

import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, BinaryIO

from stream_nb.drift.watch import DriftWatch
from stream_nb.errors import quote
from stream_nb.formats.parser import Schemas
from stream_nb.model.classifier import DecidingModel
from stream_nb.offline.backtest.conditions import Conditions
from stream_nb.offline.backtest.doubtful_labels import doubtful_labels
from stream_nb.offline.backtest.judgement import Judgement, judge_replay
from stream_nb.offline.backtest.label_order import LabelOrder
from stream_nb.offline.backtest.results import DRIFT_KINDS, Contender, DriftMark, Results
from stream_nb.offline.backtest.scorecard import AFTER_EMPTY, Phases, Scorecard
from stream_nb.records.columns import build_batch
from stream_nb.records.messages import WHOLE_FILE, DeadLetter, Partition
from stream_nb.scoring.baselines import WithBaselines
from stream_nb.scoring.class_codes import TRACKED_CLASSES
from stream_nb.scoring.judge import FEWEST_LABELS, Judge
from stream_nb.scoring.names import OTHER_CLASSES
from stream_nb.step_result import Scored, StepResult
from stream_nb.warm_up import Phase, WarmUp, needs_served_labels

from ..config.absent_classes import AbsentClasses
from ..config.service import Config
from .drift_coverage import DriftCoverage
from .pieces import Piece
from .replayed_model import ReplayedModel

if TYPE_CHECKING:
    from stream_nb.offline.backtest.insights import Insights

    from .delay_engines import SeenIds

_SKIPPED = ("delete", "idle_update", "tombstone")
_SHOWN_REJECTIONS = 5


class Trial:
    """Feeds the model and its challengers the same records, and gathers the results."""

    def __init__(
        self,
        config: Config,
        classifier: DecidingModel,
        challengers: Sequence[ReplayedModel],
        conditions: Conditions,
        *,
        insights: "Insights | None",
        ids: "SeenIds | None",
        with_thresholds: bool,
        predictions: BinaryIO | None,
        unit: str,
        schemas: Schemas | None = None,
        scoring: bool = True,
    ) -> None:
        """Set up the models. `unit` is what places a record in the source, such as "line".

        Unless it is `scoring` from the start, it only learns until `start_scoring`.
        """
        self._model = classifier.model
        self._challengers = challengers
        self._conditions = conditions
        self._predictions = predictions
        self._unit = unit
        self._judge = Judge(config.goal, config.decisions)
        second_round = needs_served_labels(config.goal, config.feature_schema) or any(
            rival.needs_served_labels for rival in challengers
        )
        self._absent_classes = AbsentClasses(config)
        self._with_baselines = WithBaselines(classifier)
        watch = DriftWatch(config.feature_schema) if conditions.seed is None else None
        self._main = ReplayedModel(
            Scorecard(
                "stream-nb", self._judge, paired=bool(challengers), with_thresholds=with_thresholds
            ),
            config,
            self._with_baselines,
            conditions.delay,
            watch,
            encoding=bool(predictions),
            schemas=schemas,
            baselines=self._with_baselines.baselines,
            warm_up=WarmUp(second_round=second_round, learning=conditions.learning),
        )
        self._insights = insights
        self._ids = ids
        self.label_order = LabelOrder()
        self._coverage = DriftCoverage()
        self._drift: list[DriftMark] = []
        self._rejections = Counter[str]()
        self._first_rejections: list[str] = []
        self._late_labels = Counter({"joined": 0} if config.labels else {})
        self._skipped = Counter[str]()
        self._warnings: dict[str, None] = {}
        no_rows, _ = build_batch(self._model.schema, 0, defaultdict(list))
        self._model.predict(no_rows)  # loads the kernel, outside the timing
        self._started = time.perf_counter()
        self.records = 0
        self.scoring = scoring
        self._score_from: int | None = None
        for model in () if scoring else (self._main, *challengers):
            model.pause_scoring()

    @property
    def labelled_on_arrival(self) -> int:
        return self._main.labelled_on_arrival

    def start_scoring(self, number: int) -> None:
        """Score from the next record on, which the source calls `number`."""
        self._reject(self._run(lambda model: model.start_scoring(self.records - 1)))
        self.scoring = True
        self._score_from = number

    def feed(self, piece: Piece) -> None:
        """Run the next records through every model."""
        alarms = len(self._drift)
        rejected = self._run(lambda model: model.feed(piece.messages, self.records))
        if piece.refused:
            self._drift[alarms:] = [self._renumbered(mark, piece) for mark in self._drift[alarms:]]
            rejected = sorted([*rejected, *piece.refused], key=lambda row: row.message.offset)
        self._reject(rejected)
        self.records += len(piece)

    def _renumbered(self, mark: DriftMark, piece: Piece) -> DriftMark:
        """Add to an alarm's record number the rows that the file's reader refused before it."""
        line = piece.messages.offsets[mark.record - 1 - self._conditions.skipped - self.records]
        unseen = sum(row.message.offset < line for row in piece.refused)
        return replace(mark, record=mark.record + int(unseen))

    def _run(self, steps: Callable[[ReplayedModel], Iterable[StepResult]]) -> list[DeadLetter]:
        """Run the model and then the challengers, and return the model's dead letters."""
        rejected = self._count(steps(self._main))
        for rival in self._challengers:
            rival.max_warm_up = self._main.scorecard.labelled(Phase.EMPTY)
            rival.settled_from = self._main.settled_from
            deque(steps(rival), maxlen=0)
        return rejected

    def _count(self, steps: Iterable[StepResult]) -> list[DeadLetter]:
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
        """Count rejections by reason, and keep the first few with their places."""
        for (topic, number, offset, *_), rejection in rejected:
            self._rejections[rejection.reason] += 1
            if len(self._first_rejections) < _SHOWN_REJECTIONS:
                partition = "" if number == WHOLE_FILE else f"{Partition(topic, number)} "
                place = f"{partition}{self._unit} {offset}"
                self._first_rejections.append(f"{place}: {rejection.error}")

    def _add_scored(self, scored: Scored) -> None:
        """Note a step's alarms, and show its rows to all that watches the model's input."""
        for alarm in scored.alarms:
            record = self._conditions.skipped + int(scored.positions[alarm.row]) + 1
            self._drift.append(DriftMark(record, alarm.kind, alarm.feature, alarm.message))
        self._coverage.add(scored.basis, scored.batch, scored.scores)
        if scored.basis == "on_arrival":  # a join releases its assumed labels in runs
            self.label_order.add(scored.batch)
        if self._insights:
            self._insights.add(scored.batch)
        if self._ids is not None:
            self._ids.add(scored.ids)

    def finish(self, warnings: Iterable[str]) -> Results:
        """Let the labels that are still on their way arrive, and sum up."""
        self._reject(self._run(lambda model: model.end_step(self.records - 1, last=True)))
        if self._main.delay:
            self._main.delay.finish()
        if join := self._main.join:
            self._late_labels.update({f"{k}s_waiting": n for k, n in join.waiting.items()})
        records = self.records
        model = self._model
        card = self._main.scorecard
        headline = self._headline_phases()
        settled_from = self._main.settled_from if headline == [Phase.SETTLED] else None
        skipped = self._conditions.skipped
        main = card.contender(records, headline)
        baselines = self._main.baseline_cards
        rivals = [rival.scorecard.contender(records, headline) for rival in self._challengers]
        features = [feature.name for feature in model.schema.features]
        return Results(
            conditions=self._conditions,
            records=records,
            rejections=dict(self._rejections.most_common()),
            first_rejections=self._first_rejections,
            warnings=list(dict.fromkeys([*warnings, *self._own_warnings(main, rivals)])),
            records_per_second=records / (time.perf_counter() - self._started),
            model=main,
            majority=baselines["majority"].contender(records, headline),
            no_change=baselines["no_change"].contender(records, headline),
            challengers=rivals,
            judgement=self._judgement(main, headline, settled_from),
            drift=sorted(self._drift, key=lambda mark: mark.record),
            skipped=dict(+self._skipped),
            late_labels=dict(self._late_labels),
            reliability=card.reliability(headline),
            drift_untested=self._untested_drift(features),
            untested_features=self._coverage.untested_features(features),
            curves=card.curves(headline),
            answers=card.answers(headline),
            derived_features=self._insights.derived_features(model.schema)
            if self._insights
            else {},
            all_curves=card.curves(list(Phase)),
            warm_up=card.labelled(Phase.EMPTY),
            settled_from=None if settled_from is None else skipped + settled_from,
            score_from=self._score_from,
            threshold=model.threshold.status if model.threshold else None,
            telling_features=self._insights.telling_features(model) if self._insights else {},
            telling_values=self._insights.telling_values(model) if self._insights else {},
        )

    def _headline_phases(self) -> Phases:
        """Choose the settled model's records, or more if those are too few for a verdict."""
        card = self._main.scorecard
        settled = card.tally([Phase.SETTLED])
        nothing_earlier = settled.labelled and not card.labelled(Phase.SETTLING)
        aim = self._judge.aim(card.tally(AFTER_EMPTY))
        if nothing_earlier or self._judge.verdict(settled, aim).standing != "unknown":
            return [Phase.SETTLED]
        # Every new model is empty for one record, which is not worth setting apart.
        return AFTER_EMPTY if card.labelled(Phase.EMPTY) > 1 else list(Phase)

    def _judgement(self, main: Contender, headline: Phases, settled_from: int | None) -> Judgement:
        card = self._main.scorecard
        sought = self._judge.aim(card.tally(headline)).sought
        rivals = {
            rival.name: rival.scorecard.entry(headline, sought) for rival in self._challengers
        }
        first = max(settled_from or 0, (self._score_from or 0) - self._conditions.skipped)
        model = card.entry(headline, sought)
        return judge_replay(self._judge, model, rivals, card.segments(headline), main.series, first)

    def _own_warnings(self, main: Contender, rivals: list[Contender]) -> list[str]:
        """Gather what was doubtful in the records, their labels and the challengers."""
        model = self._model
        labelled = main.metrics.labelled
        warnings = [*self._warnings, *self._unjoined_labels(), *self._missing_labels()]
        warnings += self._main.decoder.take_warnings(ended=True)
        for rival in self._challengers:
            own = rival.decoder.take_warnings(ended=True)
            warnings += [f"in {rival.name}, {w}" for w in own if w not in warnings]
        warnings += self._absent_classes.take_warnings(model.classes, ended=True)
        warnings += doubtful_labels({k: score.support for k, score in main.metrics.classes.items()})
        conditions = self._conditions
        at_once = conditions.learning and not conditions.delay
        warnings += self.label_order.warnings(from_topics=conditions.from_topics, at_once=at_once)
        warnings += self._too_many_classes(labelled)
        if model.threshold and model.threshold.status.state != "holding":
            warnings.append(f"at the end: {model.threshold.status.sentence}")
        warnings += (
            f"model.max_{cap} was reached, so {ignored:,} values were not learned"
            for cap, ignored in model.capped.items()
            if ignored
        )
        warnings += (
            f"{rival.name} scored {rival.metrics.labelled:,} records, not {labelled:,}"
            for rival in rivals
            if rival.metrics.labelled != labelled
        )
        return warnings

    def _untested_drift(self, features: list[str]) -> dict[str, str]:
        """Say, for each kind of drift that could not be tested, why not."""
        if self._conditions.seed is not None:
            return dict.fromkeys(DRIFT_KINDS, "the records were shuffled")
        alarmed = {mark.kind for mark in self._drift}
        untested = self._coverage.untested(features)
        return {kind: why for kind, why in untested.items() if kind not in alarmed}

    def _missing_labels(self) -> Iterator[str]:
        """Warn of events that got no assumed label because labels had stopped coming."""
        waiting = self._main.join.unassumed if self._main.join else 0
        events = waiting + self._late_labels["events_labels_missing"]
        if events:
            yield (
                f"labels are missing for a stretch of {events:,} events, so those were neither"
                " learned as labels.otherwise nor scored"
            )

    def _unjoined_labels(self) -> Iterator[str]:
        """Warn of labels that `--label-delay` held back, and that then found no event."""
        withheld = self._main.withheld
        if not withheld:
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
        """Warn of a label that looks like an id, and of classes that are scored together."""
        card = self._main.scorecard
        if labelled >= FEWEST_LABELS and card.stray_labels > labelled / 2:
            yield (
                f"the label {quote(self._conditions.label)} looks like an id: most of its values"
                " are rare. Name another field with --label, or list the real ones in model.classes"
            )
        if card.pooled:
            yield (
                f"there are over {TRACKED_CLASSES:,} classes, so rare and late ones count together"
                f" as {OTHER_CLASSES}, and balanced accuracy, macro F1 and kappa are left out"
            )
