"""What a replay found: the input of the summary, the JSON and the report."""

from dataclasses import dataclass, field

from stream_nb.records.batch import Floats, Indices

NO_PREDICTION, OTHER_CLASSES = "__none__", "__other__"


@dataclass(frozen=True)
class ClassScore:
    support: int
    precision: float  # 0 when the class was never predicted
    recall: float  # 0 when it never occurred
    f1: float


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
    # Actual, then predicted, which may be NO_PREDICTION. Empty cells are left out.
    confusion: dict[str, dict[str, int]]
    classes: dict[str, ClassScore]  # most frequent first


@dataclass(frozen=True)
class Contender:
    name: str
    metrics: Metrics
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
class Curve:
    """One class against the rest, when it is predicted at a probability of at least a threshold."""

    thresholds: Floats  # ascending
    precision: Floats  # NaN where nothing reaches the threshold
    recall: Floats


@dataclass(frozen=True)
class DriftMark:
    record: int  # counted from 1
    kind: str  # concept, feature or prediction
    feature: str | None
    message: str  # what changed, from what, to what


@dataclass(frozen=True)
class Results:
    source: str
    mode: str
    label_delay: int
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

    @property
    def verdict(self) -> str:
        accuracy = self.model.metrics.accuracy
        if accuracy is None:
            return "No record had a label, so nothing was scored."
        unbeaten = [
            f"{baseline.name} ({baseline.metrics.accuracy:.1%})"
            for baseline in (self.majority, self.no_change)
            if (baseline.metrics.accuracy or 0) >= accuracy
        ]
        if unbeaten:
            guesses = " or the ".join(unbeaten)
            return f"The model ({accuracy:.1%}) does NOT beat guessing the {guesses}."
        return f"The model ({accuracy:.1%}) beats both baselines."
