"""What a replay found: the input of the summary, the JSON and the report."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from stream_nb.model.threshold_rules import ThresholdStatus
from stream_nb.offline.backtest.conditions import Conditions
from stream_nb.offline.backtest.judgement import Judgement
from stream_nb.offline.backtest.thresholds import Curve
from stream_nb.offline.backtest.timeline import Series
from stream_nb.records.batch import Floats, Indices
from stream_nb.scoring.class_codes import RARE
from stream_nb.scoring.judge import RARE_RATIO
from stream_nb.scoring.names import OTHER_CLASSES, count_of, short_names

if TYPE_CHECKING:
    from stream_nb.model.telling import TellingValue

DRIFT_KINDS = {
    "concept": "the model's error rate changed",
    "feature": "a feature's values changed",
    "prediction": "the mix of predictions changed",
}
_FEW_CLASSES = 10
_RARE_CLASSES_TOLD = 3
_FEATURES_TOLD = 5


@dataclass(frozen=True)
class ClassScore:
    """One class's scores against all the others."""

    support: int
    precision: float  # 0 when the class was never predicted
    recall: float  # 0 when it never occurred
    f1: float
    # Over the records that had probabilities. None without any of the class, or of the others.
    average_precision: float | None = None
    roc_auc: float | None = None


@dataclass(frozen=True)
class Metrics:
    """One contender's scores. Each is None when nothing could be scored."""

    labelled: int
    accuracy: float | None
    balanced_accuracy: float | None
    macro_f1: float | None
    kappa: float | None
    log_loss: float | None
    ece: float | None
    # Classes go by `class_key`. Actual, then predicted, which may be NO_PREDICTION.
    # Empty cells are left out.
    confusion: dict[str, dict[str, int]]
    classes: dict[str, ClassScore]  # most frequent first

    @property
    def rare_classes(self) -> dict[str, ClassScore]:
        """The classes that accuracy hardly notices, without what may be stray labels.

        Among many classes most are small, so none of those is called rare.
        """
        if sum(score.support > RARE for score in self.classes.values()) > _FEW_CLASSES:
            return {}
        commonest = max((score.support for score in self.classes.values()), default=0)
        return {
            name: score
            for name, score in self.classes.items()
            if RARE < score.support < commonest / RARE_RATIO and name != OTHER_CLASSES
        }


@dataclass(frozen=True)
class Contender:
    """The scores of the model, of a baseline or of a challenger."""

    name: str
    metrics: Metrics  # over all scored records
    after_warm_up: Metrics  # without those that were predicted before anything was learned
    # Accuracy over time, in at most 512 stretches of equally many records.
    stretch_ends: Indices  # the number of records read by the end of each stretch
    stretch_labelled: Indices
    stretch_right: Indices
    headline: Metrics | None = None  # once the model had settled, if it did
    series: Series | None = None  # the same stretches with their times, and by class


@dataclass(frozen=True)
class Reliability:
    """Ten equal bins of the likeliest class's probability."""

    counts: Indices
    confidence: Floats  # each bin's mean; NaN where empty
    accuracy: Floats


@dataclass(frozen=True)
class DriftMark:
    """A drift alarm, with the record that raised it."""

    record: int  # counted from 1, from the start of a file
    kind: str  # concept, feature or prediction
    feature: str | None
    message: str  # what changed, from what, to what


@dataclass(frozen=True)
class Results:
    """All that a replay found. The *headline* is its scores once the model had settled."""

    conditions: Conditions
    records: int  # all that were read, rejected ones too
    rejections: dict[str, int]  # by reason
    first_rejections: list[str]  # each with its line or offset
    warnings: list[str]
    records_per_second: float
    model: Contender
    majority: Contender
    no_change: Contender  # the last label that had arrived
    challengers: list[Contender]
    drift: list[DriftMark]
    reliability: Reliability
    judgement: Judgement
    # Over the headline's records: of the class to find, then of the commonest, the rarest first.
    curves: dict[str, Curve]
    # Each feature's mean contribution, in absolute log odds, to the lead of the likeliest class
    # over the next, for the final model on the last records. Largest first.
    telling_features: dict[str, float]
    late_labels: dict[str, int] = field(default_factory=dict)  # with [labels]: counts by outcome
    skipped: dict[str, int] = field(default_factory=dict)  # deletes, idle updates, tombstones
    telling_values: dict[str, list["TellingValue"]] = field(default_factory=dict)  # by class
    warm_up: int = 0  # labelled records that were predicted before anything was learned
    settled_from: int | None = None  # the headline's first record, from 0; None if it never settled
    all_curves: dict[str, Curve] = field(default_factory=dict)  # over all scored records
    answers: Curve | None = None  # of the likeliest class, over the headline's records
    derived_features: dict[str, str] = field(default_factory=dict)  # each one's meaning
    score_from: int | None = None  # the first record that was scored, counted from 0
    drift_untested: dict[str, str] = field(default_factory=dict)  # by kind, the reason
    untested_features: list[str] = field(default_factory=list)  # for drift
    threshold: ThresholdStatus | None = None  # under a held goal: how it stood at the end

    def leading(self, contender: Contender) -> Metrics:
        """Return the scores that the summary and the report show."""
        return contender.headline or contender.metrics

    @property
    def left_out(self) -> int:
        """The number of labelled records that the headline leaves out as the warm-up."""
        return self.model.metrics.labelled - self.leading(self.model).labelled

    @property
    def scope(self) -> list[str]:
        """Sentences that say which records the headline leaves out."""
        said = []
        if self.score_from is not None:
            said.append(f"Scores begin at record {self.score_from + 1:,}, counted from 1.")
        if not self.leading(self.model).labelled:
            return said
        if self.left_out:
            until = "anything was learned"
            if self.settled_from is not None:
                until = f"the model had settled, at record {self.settled_from + 1:,}"
            said.append(
                f"Scores leave out a warm-up of {count_of(self.left_out, 'labelled record')},"
                f" predicted before {until}. With the warm-up, accuracy would be"
                f" {self.model.metrics.accuracy:.1%}, counting unanswered records as wrong."
            )
        if self.settled_from is None:
            said.append(
                "The replay is too short to score the settled model, so it may do better than this."
            )
        return said

    @property
    def rare_verdicts(self) -> list[str]:
        """Sentences on the rare classes: the one to find, and then those most often missed."""
        metrics = self.leading(self.model)
        rare = metrics.rare_classes
        sought = self.judgement.verdict.sought
        names = sorted(rare, key=lambda name: (name != sought, rare[name].recall))
        short = short_names(metrics.classes)
        said = []
        for name in names[:_RARE_CLASSES_TOLD]:
            score = rare[name]
            share = score.support / metrics.labelled
            ranked = score.average_precision
            ranking = f", average precision {ranked:.3f} (guessing: {share:.3f})" if ranked else ""
            said.append(
                f"The rare class {short[name]!r} ({share:.2%} of labels) has precision"
                f" {score.precision:.1%}, recall {score.recall:.1%}{ranking}."
            )
        return said

    @property
    def drift_notes(self) -> list[str]:
        """Sentences on the kinds of drift that raised no alarm."""
        if self.conditions.seed is not None:
            return ["Drift was not tested, because the records were shuffled."]
        alarmed = {mark.kind for mark in self.drift}
        untested = self.drift_untested
        quiet = [kind for kind in DRIFT_KINDS if kind not in alarmed and kind not in untested]
        kinds = "" if len(quiet) == len(DRIFT_KINDS) else " or ".join(quiet) + " "
        said = [f"No {kinds}drift was detected."] if quiet else []
        said += (f"{kind.title()} drift was not tested: {why}." for kind, why in untested.items())
        left = self.untested_features
        if left and "feature" not in untested:
            names = ", ".join(map(repr, short_names(left[:_FEATURES_TOLD]).values()))
            more = ", ..." if len(left) > _FEATURES_TOLD else ""
            features = count_of(len(left), "feature")
            said.append(f"{features} had too few settled values to test for drift: {names}{more}.")
        return said

    @property
    def beaten_by(self) -> list[Contender]:
        """The challengers that beat the model on the goal's measure, best first."""
        if self.judgement.verdict.standing == "unknown":
            return []
        by_name = {challenger.name: challenger for challenger in self.challengers}
        return [by_name[rival.name] for rival in self.judgement.rivals_that("loses")]

    @property
    def verdict(self) -> str:
        """The conclusion in words: against guessing, on a held goal, and against challengers."""
        metrics = self.leading(self.model)
        if self.warm_up and not metrics.labelled:
            return (
                f"All {self.warm_up:,} labelled records were predicted before anything was learned,"
                " so they say nothing of the model. Replay a longer history."
            )
        judgement = self.judgement
        said = [judgement.verdict.sentence, judgement.held_sentence, *judgement.rival_sentences]
        by_accuracy = judgement.verdict.measure == "accuracy"
        if by_accuracy and metrics.rare_classes and judgement.verdict.standing != "unknown":
            said.append("That is accuracy, which says little of a rare class; see goal.find.")
        return " ".join(filter(None, said))
