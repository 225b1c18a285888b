"""Predictions scored against their labels, on one basis."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from stream_nb.evaluation.baselines import Baselines
from stream_nb.evaluation.recent import (
    LONG_WINDOW,
    SHORT_WINDOW,
    Verdicts,
    join_verdicts,
    judge,
    recent_figures,
)
from stream_nb.evaluation.scorecard import actual_slots
from stream_nb.records.batch import MISSING, Batch, Codes, Floats, Indices, Mask

from .catalogue import Sample
from .classes import MAX_CLASS_SERIES, SERIES_SLOTS, UNTRACKED, ClassCodes, series_slots

BASELINES = ("majority", "no_change")
# The label before a late one had not arrived either when the prediction was served.
_FAIR = {"on_arrival": BASELINES, "as_served": BASELINES[:1]}
# Counting has a fixed cost that would dwarf a small step, so steps are counted together.
_MOST_PENDING_STEPS, _MOST_PENDING_LABELS = 64, 2_000


@dataclass(frozen=True)
class Tally:
    """Never changed in place, so that it can be read without a lock."""

    confusion: Indices = field(default_factory=lambda: np.zeros(SERIES_SLOTS**2, np.int64))
    correct: int = 0
    baselines_correct: Indices = field(default_factory=lambda: np.zeros(len(BASELINES), np.int64))
    # The last LONG_WINDOW labels.
    cells: Codes = field(default_factory=lambda: np.empty(0, np.int32))
    baselines_right: Mask = field(default_factory=lambda: np.empty((len(BASELINES), 0), np.bool_))
    verdicts: Verdicts = field(
        default_factory=lambda: judge(
            np.empty(0, np.int32), np.empty((0, 0)), np.empty(0, np.int32)
        )
    )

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

    def recent_confusion(self, names: Sequence[str]) -> Counter[tuple[str, str]]:
        return _named(np.bincount(self.cells), names)

    def _recent_samples(self, basis: str) -> Iterator[Sample]:
        figures = recent_figures(self.verdicts)
        yield "accuracy_ratio", (basis,), figures.accuracy
        for baseline, right in zip(_FAIR[basis], self.baselines_right, strict=False):
            yield "baseline_accuracy_ratio", (baseline, basis), float(right[-SHORT_WINDOW:].mean())
        if figures.log_loss is not None:
            yield "log_loss", (basis,), figures.log_loss
        if figures.calibration_error is not None:
            yield "calibration_error_ratio", (basis,), figures.calibration_error

    def _class_samples(self, basis: str, names: Sequence[str]) -> Iterator[Sample]:
        counts = np.bincount(self.cells, minlength=SERIES_SLOTS**2).reshape(SERIES_SLOTS, -1)
        for metric, totals in ("precision_ratio", counts.sum(0)), ("recall_ratio", counts.sum(1)):
            for slot in np.flatnonzero(totals[:MAX_CLASS_SERIES]).tolist():
                yield metric, (names[slot], basis), float(counts[slot, slot] / totals[slot])


class Quality:
    def __init__(self, classes: ClassCodes) -> None:
        self._classes = classes
        self._baselines = Baselines()
        self._tally = Tally()
        self._pending: list[tuple[Codes, Codes, Verdicts]] = []
        self._pending_labels = 0

    def add(
        self, batch: Batch, probabilities: Floats, predicted: Codes, classes: Sequence[str]
    ) -> None:
        """Score the labelled rows. `classes` names the columns, which `predicted` indexes."""
        rows = batch.labelled.nonzero()[0]
        if not len(rows):
            return
        predicted = predicted[rows]
        self._pending.append(
            (
                self._classes.encode(batch.labels[rows], batch.classes),
                self._classes.encode(predicted, classes),
                judge(actual_slots(batch, classes)[rows], probabilities.take(rows, 0), predicted),
            )
        )
        self._pending_labels += len(rows)
        if (
            len(self._pending) >= _MOST_PENDING_STEPS
            or self._pending_labels >= _MOST_PENDING_LABELS
        ):
            self._count_pending()

    def tally(self) -> Tally:
        if self._pending:
            self._count_pending()
        return self._tally

    def _count_pending(self) -> None:
        actuals, predictions, parts = zip(*self._pending, strict=True)
        self._pending, self._pending_labels = [], 0
        actual, verdicts, old = np.concatenate(actuals), join_verdicts(parts), self._tally
        cells = series_slots(actual) * SERIES_SLOTS + series_slots(np.concatenate(predictions))
        # Given the same names in the same order each time, the baselines answer in our codes.
        tracked = np.where(actual == UNTRACKED, MISSING, actual)
        baselines_right = np.array(self._baselines.guess(tracked, self._classes.names)) == actual
        self._tally = Tally(
            old.confusion + np.bincount(cells, minlength=SERIES_SLOTS**2),
            old.correct + int(verdicts.right.sum()),
            old.baselines_correct + baselines_right.sum(axis=1),
            np.concatenate([old.cells, cells])[-LONG_WINDOW:],
            np.hstack([old.baselines_right, baselines_right])[:, -LONG_WINDOW:],
            Verdicts._make(c[-LONG_WINDOW:] for c in join_verdicts([old.verdicts, verdicts])),
        )


def _named(counts: Indices, names: Sequence[str]) -> Counter[tuple[str, str]]:
    """Added up by name, since a user's class may be called `__other__` too."""
    named = Counter[tuple[str, str]]()
    cells = np.flatnonzero(counts)
    for cell, count in zip(cells.tolist(), counts[cells].tolist(), strict=True):
        named[names[cell // SERIES_SLOTS], names[cell % SERIES_SLOTS]] += count
    return named
