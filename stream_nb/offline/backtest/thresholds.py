"""What `decisions.thresholds` would give for one class, counted at the very values it offers."""

import json
import re
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from stream_nb.records.batch import Codes, Floats, Indices
from stream_nb.scoring.names import class_key
from stream_nb.scoring.outcomes import Outcomes

# Short decimals, so that a config reads back the same float. They are finer near 0, where a rare
# class's trade-off lies, and reach as far out as classic mode's probabilities usually do.
_TAIL = [float(f"{digits}e-{places}") for places in (3, 4) for digits in range(10, 100)]
_TAIL += [float(f"{digit}e-{places}") for places in range(4, 16) for digit in (1, 2, 5)]
THRESHOLDS = np.unique([*_TAIL, *np.arange(10, 101) / 100, *(round(1 - x, 15) for x in _TAIL)])
TARGETS = (0.1, 0.25, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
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
                at = np.flatnonzero(reaching).item(-1)
                threshold = THRESHOLDS.item(at)
                found = self.found.item(at)
                gave = recall.item(at), precision.item(at), found, self.said.item(at) - found
                line = f"thresholds = {{ {_toml_key(self.name)} = {threshold!r} }}"
                choices.append(Choice(target, threshold, *gave, line))
        return choices


@dataclass
class ThresholdCounts:
    """Counts, for each class and threshold, the records whose probability reaches it."""

    _counts: dict[str, Indices] = field(default_factory=dict)  # by class: found, then said
    # Each step's labels and probabilities, all with the same columns.
    _pending: list[tuple[Codes, Floats]] = field(default_factory=list)
    _names: list[str] = field(default_factory=list)  # of those columns
    _rows: int = 0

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

    def _count_pending(self) -> None:
        if not self._pending:
            return
        actual, chances = map(np.concatenate, zip(*self._pending, strict=True))
        self._pending = []
        self._rows = 0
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
