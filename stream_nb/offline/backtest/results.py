"""What a replay found: the input of the summary, the JSON and the report."""

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from stream_nb.offline.backtest.conditions import Conditions
from stream_nb.offline.backtest.thresholds import Curve
from stream_nb.records.batch import Floats, Indices
from stream_nb.scoring.class_codes import RARE
from stream_nb.scoring.names import OTHER_CLASSES, count_of, short_names

if TYPE_CHECKING:
    from stream_nb.model.telling import TellingValue

DRIFT_KINDS = {
    "concept": "the model's error rate changed",
    "feature": "a feature's values changed",
    "prediction": "the mix of predictions changed",
}
FEWEST_TO_JUDGE = 100  # labels
_CLEAR_LEAD = 2  # standard errors
_RARE_RATIO = 10  # a class is rare if the commonest has over this many times its records
_RARE_CLASSES_TOLD = 3


@dataclass(frozen=True)
class ClassScore:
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
        """Those that accuracy hardly notices, without what may be stray labels."""
        commonest = max((score.support for score in self.classes.values()), default=0)
        return {
            name: score
            for name, score in self.classes.items()
            if RARE < score.support < commonest / _RARE_RATIO and name != OTHER_CLASSES
        }

    def beats(self, other: "Metrics") -> bool:
        """Whether it is more accurate by a margin that shows, and that chance would seldom give.

        It takes the two for independent samples, which is cautious: both tend to err on one record.
        """
        ours, theirs = self.accuracy or 0, other.accuracy or 0
        if min(self.labelled, other.labelled) < FEWEST_TO_JUDGE or f"{ours:.1%}" == f"{theirs:.1%}":
            return False
        variance = ours * (1 - ours) / self.labelled + theirs * (1 - theirs) / other.labelled
        return ours - theirs > _CLEAR_LEAD * math.sqrt(variance)


@dataclass(frozen=True)
class Contender:
    name: str
    metrics: Metrics
    after_warm_up: Metrics
    # Accuracy over time, in at most 512 stretches of equally many records.
    stretch_ends: Indices  # the number of records read by the end of each stretch
    stretch_labelled: Indices
    stretch_right: Indices


@dataclass(frozen=True)
class Reliability:
    """Ten equal bins of the likeliest class's probability."""

    counts: Indices
    confidence: Floats  # each bin's mean; NaN where empty
    accuracy: Floats


@dataclass(frozen=True)
class DriftMark:
    record: int  # counted from 1, from the start of a file
    kind: str  # concept, feature or prediction
    feature: str | None
    message: str  # what changed, from what, to what


def sets_apart(warm_up: int) -> bool:
    """Whether to lead with the scores after a warm-up. Every new model has one of one record."""
    return warm_up > 1


@dataclass(frozen=True)
class Results:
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
    curves: dict[str, Curve]  # of the 20 commonest classes, the rarest of them first
    # Each feature's mean contribution, in absolute log odds, to the lead of the likeliest class
    # over the next, for the final model on the last records. Largest first.
    telling_features: dict[str, float]
    late_labels: dict[str, int] = field(default_factory=dict)  # with [labels]: counts by outcome
    skipped: dict[str, int] = field(default_factory=dict)  # deletes, idle updates, tombstones
    telling_values: dict[str, list["TellingValue"]] = field(default_factory=dict)  # by class
    warm_up: int = 0  # labelled records that were predicted before anything was learned
    score_from: int | None = None  # the first record that was scored, counted from 0
    drift_untested: dict[str, str] = field(default_factory=dict)  # by kind, the reason
    untested_features: list[str] = field(default_factory=list)  # for drift

    def leading(self, contender: Contender) -> Metrics:
        """The scores that the summary and the report show."""
        return contender.after_warm_up if sets_apart(self.warm_up) else contender.metrics

    @property
    def scope(self) -> list[str]:
        """Sentences that say which records the leading scores leave out."""
        said = []
        if self.score_from is not None:
            said.append(f"Scores begin at record {self.score_from + 1:,}, counted from 1.")
        if sets_apart(self.warm_up) and self.model.after_warm_up.labelled:
            said.append(
                f"Scores leave out a warm-up of {self.warm_up:,} labelled records, predicted before"
                f" anything was learned. With them, accuracy is {self.model.metrics.accuracy:.1%}."
            )
        return said

    @property
    def rare_verdicts(self) -> list[str]:
        metrics, said = self.leading(self.model), []
        short = short_names(metrics.classes)
        for name, score in list(metrics.rare_classes.items())[:_RARE_CLASSES_TOLD]:
            share, ranked = score.support / metrics.labelled, score.average_precision
            ranking = f", average precision {ranked:.3f} (guessing: {share:.3f})" if ranked else ""
            said.append(
                f"The rare class {short[name]!r} ({share:.2%} of labels) has precision"
                f" {score.precision:.1%}, recall {score.recall:.1%}{ranking}."
            )
        return said

    @property
    def drift_notes(self) -> list[str]:
        """Sentences on the kinds of drift that raised no alarm."""
        alarmed, untested = {mark.kind for mark in self.drift}, self.drift_untested
        if self.conditions.seed is not None:
            return ["Drift was not tested, because the records were shuffled."]
        quiet = [kind for kind in DRIFT_KINDS if kind not in alarmed and kind not in untested]
        kinds = "" if len(quiet) == len(DRIFT_KINDS) else " or ".join(quiet) + " "
        said = [f"No {kinds}drift was detected."] * bool(quiet)
        said += (f"{kind.title()} drift was not tested: {why}." for kind, why in untested.items())
        if (left := self.untested_features) and "feature" not in untested:
            names = ", ".join(map(repr, short_names(left[:5]).values())) + ", ..." * (len(left) > 5)
            said.append(f"{count_of(len(left), 'feature')} could not be tested: {names}.")
        return said

    @property
    def unbeaten(self) -> list[Contender]:
        """The baselines that the model has not been shown to beat."""
        metrics, baselines = self.leading(self.model), (self.majority, self.no_change)
        return [b for b in baselines if metrics.labelled and not metrics.beats(self.leading(b))]

    @property
    def beaten_by(self) -> list[Contender]:
        """The challengers that beat the model, best first."""
        return [c for c in self._ahead if self.leading(c).beats(self.leading(self.model))]

    @property
    def _ahead(self) -> list[Contender]:
        """The challengers that were more accurate on as many labels, best first."""
        ahead = [
            rival
            for rival in self.challengers
            if rival.metrics.labelled == self.model.metrics.labelled
            and self._accuracy(rival) > self._accuracy(self.model)
        ]
        return sorted(ahead, key=self._accuracy, reverse=True)

    @property
    def verdict(self) -> str:
        metrics = self.leading(self.model)
        if metrics.accuracy is None and self.warm_up:
            return (
                f"All {self.warm_up:,} labelled records were predicted before anything was learned,"
                " so they say nothing of the model. Replay a longer history."
            )
        if metrics.accuracy is None:
            return "No record had a label, so nothing was scored."
        if metrics.labelled < FEWEST_TO_JUDGE:
            return (
                f"The model got {round(metrics.accuracy * metrics.labelled)} of {metrics.labelled}"
                f" right. That is too few labels for a verdict, which takes {FEWEST_TO_JUDGE}."
            )
        outcome = "beats both baselines"
        if level := [b for b in self.unbeaten if self._accuracy(b) >= metrics.accuracy]:
            outcome = f"does NOT beat guessing the {self._listed(level, ' or the ')}"
        elif close := self.unbeaten:
            outcome = f"is not clearly better than guessing the {self._listed(close, ' or the ')}"
        said = [f"The model ({metrics.accuracy:.1%}) {outcome}."]
        if winners := self.beaten_by:
            said.append(f"It is beaten by {self._listed(winners, ' and ')}.")
        elif ahead := self._ahead:
            said.append(f"It is behind {self._listed(ahead, ' and ')}, but not clearly.")
        if metrics.rare_classes:
            said.append("That is accuracy, which says little of a rare class.")
        return " ".join(said)

    def _accuracy(self, contender: Contender) -> float:
        return self.leading(contender).accuracy or 0

    def _listed(self, contenders: list[Contender], joint: str) -> str:
        short = short_names(each.name for each in (*self.challengers, *contenders))
        return joint.join(f"{short[each.name]} ({self._accuracy(each):.1%})" for each in contenders)
