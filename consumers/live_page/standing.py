"""How the model stands against its baselines, on each basis apart."""

from typing import Literal

from msgspec import Struct

from stream_nb.scoring.names import count_of

from ..metrics.quality import BASELINES, SHORT_WINDOW
from ..metrics.reading import Reading, describe_skipped
from .service import Headline

FEWEST_LABELS = 100
_STANDARD_ERRORS = 3  # the page looks again every second, so 2 would often be chance
_NAMES = {"majority": "the majority class", "no_change": "the last label"}

Outcome = Literal["beats", "ties", "loses"]
_VERBS: dict[Outcome, str] = {
    "beats": "beats",
    "ties": "cannot be told apart from",
    "loses": "is worse than",
}


class Standing(Struct):
    """Over the last labels of one basis. On a handful, it has no figures and no outcomes."""

    basis: str
    labels: int
    right: int
    last_label: float | None
    sentence: str = ""
    accuracy: float | None = None
    baselines: dict[str, float] = {}
    outcomes: dict[str, Outcome] = {}
    log_loss: float | None = None
    calibration_error: float | None = None

    @property
    def headline(self) -> Headline:
        return Headline("Accuracy", self.accuracy, self.labels, self.last_label)

    @property
    def lines(self) -> dict[str, float | None]:
        return {"accuracy": self.accuracy, **self.baselines}


def standings(reading: Reading) -> list[Standing]:
    """The bases that have labels, the most trustworthy first; or one that says why none has."""
    found = [_standing(reading, basis) for basis in sorted(reading.tallies)]  # as_served first
    found.sort(key=lambda standing: -min(standing.labels, FEWEST_LABELS))
    return [standing for standing in found if standing.labels] or found[:1]


def _standing(reading: Reading, basis: str) -> Standing:
    series, tally = reading.series, reading.tallies[basis]
    right = tally.marks.right[-SHORT_WINDOW:]
    standing = Standing(basis, len(right), int(right.sum()), reading.last_labels.get(basis))
    if not standing.labels:
        standing.sentence = _why_unscored(reading)
    elif standing.labels < FEWEST_LABELS:
        standing.sentence = (
            f"Too few labels to judge: the model was right on {standing.right} of {len(right)}."
        )
    else:
        standing.accuracy = series["accuracy_ratio"][basis,]
        standing.log_loss = series["log_loss"].get((basis,))
        standing.calibration_error = series["calibration_error_ratio"].get((basis,))
        for name, guessed in zip(BASELINES, tally.baselines_right[:, -SHORT_WINDOW:], strict=True):
            if (accuracy := series["baseline_accuracy_ratio"].get((name, basis))) is not None:
                standing.baselines[name] = accuracy
                standing.outcomes[name] = _outcome(
                    int((right & ~guessed).sum()), int((guessed & ~right).sum())
                )
        standing.sentence = f"The model ({standing.accuracy:.1%}) {_compared(standing.outcomes)}."
    return standing


def _outcome(won: int, lost: int) -> Outcome:
    """McNemar's test, on the labels that only one of the two got right."""
    if abs(won - lost) <= _STANDARD_ERRORS * (won + lost) ** 0.5:
        return "ties"
    return "beats" if won > lost else "loses"


def _compared(outcomes: dict[str, Outcome]) -> str:
    first, *others = outcomes.values()
    if others == [first]:
        return f"{_VERBS[first]} {'either baseline' if first == 'ties' else 'both baselines'}"
    return ", and ".join(f"{_VERBS[outcome]} {_NAMES[name]}" for name, outcome in outcomes.items())


def _why_unscored(reading: Reading) -> str:
    kinds, outcomes = reading.counts("records_total"), reading.counts("late_labels_total")
    unmatched = outcomes.get("orphan", 0) + reading.counts("waiting_records").get("label", 0)
    if unmatched:
        return f"Nothing is scored yet: {count_of(unmatched, 'label')} matched no event."
    if arrived := kinds["late_label"]:
        return f"Nothing is scored yet: {count_of(arrived, 'late label')} arrived, none settled."
    unread = [f"{count_of(kinds['rejected'], 'record')} rejected"] if kinds["rejected"] else []
    if text := describe_skipped(kinds):
        unread.append(f"{text} skipped")
    aside = f" ({'; '.join(unread)})" if unread else ""
    return f"No label has been read since this worker started{aside}."
