"""The outcomes of one basis as metrics: totals since the start, and recent scores."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby

import numpy as np

from stream_nb.records.batch import Codes, Floats, Indices, Mask
from stream_nb.scoring.baselines import Baselines
from stream_nb.scoring.names import class_key
from stream_nb.scoring.outcomes import NO_MARKS, Confusion, Marks, Outcomes, Totals, join_marks
from stream_nb.scoring.ranking import Ranks

from .catalogue import Sample
from .classes import FIRST_CLASS_SERIES, MAX_CLASS_SERIES, SERIES_SLOTS, ClassSeries, series_slots

SHORT_WINDOW = 1_000
LONG_WINDOW = 5_000  # for figures that spread their labels over bins or classes
BASELINES = ("majority", "no_change")
# The label before a late one had not arrived either when the prediction was served.
_FAIR = {"on_arrival": BASELINES, "as_served": BASELINES[:1]}
# Counting has a fixed cost that would dwarf a small step, so steps are counted together.
_MOST_PENDING_STEPS, _MOST_PENDING_NUMBERS = 64, 100_000


@dataclass(frozen=True)
class Tally:
    """Never changed in place, so that it can be read without a lock."""

    confusion: Indices = field(default_factory=lambda: np.zeros(SERIES_SLOTS**2, np.int64))
    correct: int = 0
    baselines_correct: Indices = field(default_factory=lambda: np.zeros(len(BASELINES), np.int64))
    # The last LONG_WINDOW labels.
    cells: Codes = field(default_factory=lambda: np.empty(0, np.int32))
    baselines_right: Mask = field(default_factory=lambda: np.empty((len(BASELINES), 0), np.bool_))
    marks: Marks = NO_MARKS
    chances: dict[str, Floats] = field(default_factory=dict)  # by class

    def samples(self, basis: str, names: Sequence[str]) -> Iterator[Sample]:
        """`names` are those of the series slots."""
        yield "scored_total", (basis,), int(self.confusion.sum())
        yield "correct_total", (basis,), self.correct
        for baseline, correct in zip(_FAIR[basis], self.baselines_correct.tolist(), strict=False):
            yield "baseline_correct_total", (baseline, basis), correct
        for pair, count in _named(self.confusion, names).items():
            yield "evaluated_total", (*pair, basis), count
        if len(self.cells):
            yield from self._recent_samples(basis)
            yield from self._class_samples(basis, names)

    def recent_confusion(self, names: Sequence[str]) -> Confusion:
        return _named(np.bincount(self.cells), names)

    def _recent_samples(self, basis: str) -> Iterator[Sample]:
        short = Totals(self.marks.last(SHORT_WINDOW))
        for metric, score in (
            ("accuracy_ratio", short.accuracy),
            ("log_loss", short.log_loss),
            ("calibration_error_ratio", Totals(self.marks).calibration_error),
        ):
            if score is not None:
                yield metric, (basis,), score
        for baseline, right in zip(_FAIR[basis], self.baselines_right, strict=False):
            yield "baseline_accuracy_ratio", (baseline, basis), float(right[-SHORT_WINDOW:].mean())

    def _class_samples(self, basis: str, names: Sequence[str]) -> Iterator[Sample]:
        counts = np.bincount(self.cells, minlength=SERIES_SLOTS**2).reshape(SERIES_SLOTS, -1)
        for metric, totals in ("precision_ratio", counts.sum(0)), ("recall_ratio", counts.sum(1)):
            for slot in np.flatnonzero(totals[:MAX_CLASS_SERIES]).tolist():
                yield metric, (names[slot], basis), float(counts[slot, slot] / totals[slot])
        informed = self.marks.confidence > 0
        actual = self.cells[informed] // SERIES_SLOTS
        for slot in np.unique(actual[actual < MAX_CLASS_SERIES]).tolist():
            ranks = Ranks.exact(self.chances[names[slot]][informed], actual == slot)
            yield "average_precision_ratio", (names[slot], basis), ranks.average_precision or 0.0


class Quality:
    def __init__(self, classes: ClassSeries) -> None:
        self.labels = 0
        self._classes = classes
        self._baselines = Baselines()
        self._tally = Tally()
        self._pending: list[tuple[Codes, Codes, Codes, Outcomes]] = []
        self._pending_numbers = 0

    def add(self, outcomes: Outcomes) -> None:
        rows, classes, actual, predicted, *_ = outcomes
        if not len(rows):
            return
        self.labels += len(rows)
        series = (
            self._classes.encode_labels(actual, classes),
            self._classes.encode(predicted, classes),
        )
        # The baselines tell more classes apart than get a series.
        self._pending.append(
            (*series, self._baselines.classes.encode_labels(actual, classes), outcomes)
        )
        self._pending_numbers += len(rows) + outcomes.chances.size
        if (
            len(self._pending) >= _MOST_PENDING_STEPS
            or self._pending_numbers >= _MOST_PENDING_NUMBERS
        ):
            self._count_pending()

    def tally(self) -> Tally:
        if self._pending:
            self._count_pending()
        return self._tally

    def _count_pending(self) -> None:
        actuals, predictions, labels, parts = zip(*self._pending, strict=True)
        self._pending, self._pending_numbers = [], 0
        actual, old = np.concatenate(actuals), self._tally
        marks = join_marks(part.marks for part in parts)
        cells = series_slots(actual) * SERIES_SLOTS + series_slots(np.concatenate(predictions))
        tracked = np.concatenate(labels)
        baselines_right = np.array(self._baselines.guess(tracked)) == tracked
        self._tally = Tally(
            old.confusion + np.bincount(cells, minlength=SERIES_SLOTS**2),
            old.correct + int(marks.right.sum()),
            old.baselines_correct + baselines_right.sum(axis=1),
            np.concatenate([old.cells, cells])[-LONG_WINDOW:],
            np.hstack([old.baselines_right, baselines_right])[:, -LONG_WINDOW:],
            join_marks([old.marks, marks]).last(LONG_WINDOW),
            self._recent_chances(parts),
        )

    def _recent_chances(self, parts: Sequence[Outcomes]) -> dict[str, Floats]:
        """Also of classes with no series yet: after a restart, a rare one is slow to get one."""
        old, before = self._tally.chances, np.zeros(len(self._tally.cells))
        names = {*self._classes.names, *parts[-1].classes[:FIRST_CLASS_SERIES]}
        columns = {name: [old.get(class_key(name), before)] for name in names}
        for classes, alike in groupby(parts, lambda part: part.classes[: part.chances.shape[1]]):
            table = np.concatenate([part.chances for part in alike])
            known, unknown = dict(zip(classes, table.T, strict=True)), np.zeros(len(table))
            for name, column in columns.items():
                column.append(known.get(name, unknown))
        return {class_key(n): np.concatenate(each)[-LONG_WINDOW:] for n, each in columns.items()}


def _named(counts: Indices, names: Sequence[str]) -> Confusion:
    """Added up by name, since the spare slots all count as `__other__`."""
    named = Confusion()
    cells = np.flatnonzero(counts)
    for cell, count in zip(cells.tolist(), counts[cells].tolist(), strict=True):
        named[names[cell // SERIES_SLOTS], names[cell % SERIES_SLOTS]] += count
    return named
