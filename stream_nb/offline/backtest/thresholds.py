"""What `decisions.thresholds` would give for one class, counted at the very values it offers."""

import json
import re
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from stream_nb.records.batch import Codes, Floats, Indices
from stream_nb.scoring.judge import FEWEST_LABELS
from stream_nb.scoring.names import class_key
from stream_nb.scoring.outcomes import Outcomes

# Short decimals, so that a config reads back the same float. They are finer near 0, where a rare
# class's trade-off lies, and reach as far out as classic mode's probabilities usually do.
_TAIL = [float(f"{digits}e-{places}") for places in (3, 4) for digits in range(10, 100)]
_TAIL += [float(f"{digit}e-{places}") for places in range(4, 16) for digit in (1, 2, 5)]
THRESHOLDS = np.unique([*_TAIL, *np.arange(10, 101) / 100, *(round(1 - x, 15) for x in _TAIL)])
TARGETS = (0.1, 0.25, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
_BUDGETS = (0.001, 0.0025, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2)  # shares of the records
_ACCURACIES = (0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.95, 0.98, 0.99)
FEWEST_OF_CLASS = 20  # records, for any threshold to be offered
FEWEST_FOUND = 10  # for a precision to be offered; one lucky record would give 100%
_MAX_CURVES = 20
_MAX_COUNTED = 2000  # classes
_MAX_PENDING = 2000  # rows; counting has a fixed cost that would dwarf a small step

Aim = Literal["recall", "precision"]


@dataclass(frozen=True)
class Choice:
    """A threshold that reaches a target, with what it gave."""

    target: float
    threshold: float
    recall: float
    precision: float
    found: int
    false_alarms: int
    config: str  # the line for [decisions]


@dataclass(frozen=True)
class AnswerChoice:
    """A value of `abstain_below` that reaches a target accuracy, with what it gave."""

    target: float
    threshold: float
    accuracy: float
    answered: float  # a share of the labelled records


def is_enough(support: int, labelled: int) -> bool:
    """Tell whether a class has records enough to choose a threshold by."""
    return support >= FEWEST_OF_CLASS and labelled >= FEWEST_LABELS


@dataclass(frozen=True)
class Curve:
    """One class against the rest, when it is predicted at a probability of at least a threshold."""

    name: str  # as the labels have it
    found: Indices  # for each of THRESHOLDS, the class's records that reach it
    said: Indices  # all the records that do

    @property
    def precision(self) -> Floats:
        """The precision at each threshold, or NaN where nothing reaches it."""
        return self.found / np.where(self.said > 0, self.said, np.nan)

    def choices(self, aim: Aim, support: int, labelled: int) -> list[Choice]:
        """Choose a threshold for each target that can be reached.

        `support` of the `labelled` records are the class's.
        """
        if not is_enough(support, labelled):
            return []
        recall = self.found / support
        precision = self.precision
        choices = []
        for target in TARGETS:
            if aim == "recall":
                reaching = recall >= target
            elif target > support / labelled:  # else always naming the class would do
                reaching = (precision >= target) & (self.found >= FEWEST_FOUND)
                reaching &= self.found == self.found[reaching].max(initial=0)
            else:
                continue
            if reaching.any():
                choices.append(self._choice(target, np.flatnonzero(reaching).item(-1), support))
        return choices

    def budget_choices(self, support: int, labelled: int) -> list[Choice]:
        """Choose, for each share of records that may be flagged, the threshold that finds most."""
        choices = []
        found = 0
        for budget in _BUDGETS:
            within = (self.said <= budget * labelled) & (self.said >= FEWEST_FOUND)
            most = self.found[within].max(initial=0)
            if most > found:  # else the smaller budget did as well
                found = most
                at = np.flatnonzero(within & (self.found == most)).item(-1)
                choices.append(self._choice(budget, at, support))
        return choices

    def answer_choices(self, labelled: int) -> list[AnswerChoice]:
        """Choose, on the likeliest class's curve, the lowest threshold for each target accuracy."""
        accuracy = self.precision
        sound = (self.found >= FEWEST_OF_CLASS) & (THRESHOLDS < 1) & (labelled >= FEWEST_LABELS)
        choices = {}  # by threshold, so that of several targets that share one the highest stays
        for target in _ACCURACIES:
            reaching = sound & (accuracy >= target)
            if reaching.any():
                most = self.said[reaching].max()
                at = np.flatnonzero(reaching & (self.said == most)).item(-1)
                answered = self.said.item(at) / labelled
                choices[at] = AnswerChoice(target, THRESHOLDS.item(at), accuracy.item(at), answered)
        return list(choices.values())

    def _choice(self, target: float, at: int, support: int) -> Choice:
        """Return what the threshold at one place of THRESHOLDS gave."""
        threshold = THRESHOLDS.item(at)
        found = self.found.item(at)
        said = self.said.item(at)
        line = f"thresholds = {{ {_toml_key(self.name)} = {threshold!r} }}"
        return Choice(target, threshold, found / support, found / said, found, said - found, line)


@dataclass
class ThresholdCounts:
    """Counts, for each class and threshold, the records whose probability reaches it."""

    _counts: dict[str, Indices] = field(default_factory=dict)  # by class: found, then said
    # Each step's labels and probabilities, all with the same columns.
    _pending: list[tuple[Codes, Floats]] = field(default_factory=list)
    _names: list[str] = field(default_factory=list)  # of those columns
    _rows: int = 0
    # The same for the likeliest class, whichever it is: those that were right, then all.
    _answers: Indices = field(default_factory=lambda: np.zeros((2, len(THRESHOLDS)), np.int64))

    def add(self, outcomes: Outcomes) -> None:
        if not outcomes.chances.size:
            return
        names = outcomes.classes[: outcomes.chances.shape[1]]
        if names != self._names or self._rows >= _MAX_PENDING:
            self._count_pending()
        self._names = names
        self._pending.append((outcomes.actual, outcomes.chances))
        self._rows += len(outcomes.rows)

    def counts(self) -> dict[str, Indices]:
        self._count_pending()
        return self._counts

    def answers(self) -> Indices:
        """Return, for each threshold, the right answers and all the answers that are so sure."""
        self._count_pending()
        return self._answers

    def _count_pending(self) -> None:
        """Add the steps that have gathered to the counts."""
        if not self._pending:
            return
        actual, chances = map(np.concatenate, zip(*self._pending, strict=True))
        self._pending = []
        self._rows = 0
        confidence = chances.max(axis=1)
        right = chances.argmax(axis=1) == actual
        self._answers += [_reaching(confidence[right]), _reaching(confidence)]
        for slot, (name, column) in enumerate(zip(self._names, chances.T, strict=True)):
            if name in self._counts or len(self._counts) < _MAX_COUNTED:
                counts = np.array([_reaching(column[actual == slot]), _reaching(column)])
                self._counts[name] = self._counts.get(name, 0) + counts


def curves_of(
    parts: list[ThresholdCounts], supports: dict[str, int], first: str | None
) -> dict[str, Curve]:
    """Return the curves of the class `first` and then of the commonest, the rarest of them first.

    Classes go by `class_key`.
    """
    counts: dict[str, Indices] = {}
    for part in parts:
        for name, own in part.counts().items():
            counts[name] = counts.get(name, 0) + own
    curves = {class_key(name): Curve(name, *own) for name, own in counts.items()}
    # More are found than scored where a class's first labels were pooled with others.
    sound = [k for k, n in supports.items() if n and k in curves and curves[k].found[0] <= n]
    sound.sort(key=lambda key: (key != first, -supports[key], key))
    shown = sound[:_MAX_CURVES][::-1]
    shown.sort(key=lambda key: key != first)
    return {key: curves[key] for key in shown}


def _reaching(chances: Floats) -> Indices:
    """Count the probabilities that reach each of THRESHOLDS."""
    return len(chances) - np.sort(chances).searchsorted(THRESHOLDS)


def _toml_key(name: str) -> str:
    """Write a class's name as a key of TOML, quoted if it must be."""
    if re.fullmatch(r"[A-Za-z0-9_-]+", name):
        return name
    # What cannot be seen is escaped, so that it survives being copied from a page.
    quoted = json.dumps(name, ensure_ascii=False)
    return "".join(c if c.isprintable() else f"\\U{ord(c):08X}" for c in quoted)
