"""How good a worker's predictions are, on one basis: its tallies, and the judge's verdict."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

import numpy as np

from stream_nb.records.batch import Floats, Mask
from stream_nb.records.columns import factorize
from stream_nb.records.edits import Erased
from stream_nb.scoring.baselines import Baselines
from stream_nb.scoring.class_codes import ClassCodes
from stream_nb.scoring.judge import Aim, Held, Judge, Verdict
from stream_nb.scoring.names import NO_PREDICTION, OTHER_CLASSES, class_key
from stream_nb.scoring.outcomes import NO_MARKS, Basis, Marks, Outcomes, Totals, join_marks
from stream_nb.scoring.ranking import average_precision
from stream_nb.scoring.scorekeeper import Scorekeeper
from stream_nb.scoring.segments import Segments, WeakSegment, weak_segments
from stream_nb.scoring.tally import BaselineCounts, Tally

from .catalogue import SCORE_TITLES, STANDINGS, Sample

CLASS_SERIES = 50  # classes with series of their own; twice that if some prove to be strays
SHORT_WINDOW = 1_000
LONG_WINDOW = 5_000  # for figures that spread their labels over bins or classes
LONGEST_WINDOW = 50_000
_SOUGHT_IN_WINDOW = 100  # labels of the class to find, which the verdict's window stretches to hold
# The label before a late one had not arrived either when the prediction was served.
_FAIR_BASELINES = {"on_arrival": ("majority", "no_change"), "as_served": ("majority",)}
# Counting has a fixed cost that would dwarf a small step, so steps are counted together.
_MAX_PENDING_STEPS = 64
_MAX_PENDING_NUMBERS = 100_000


@dataclass(frozen=True)
class Probabilities:
    """The last `LONG_WINDOW` labels with their probabilities, which tallies do not keep."""

    marks: Marks
    actual: list[str]  # each row's class
    chances: dict[str, Floats]  # by class

    def plus(self, parts: Sequence[Outcomes], named: Sequence[str]) -> "Probabilities":
        """Return the window after these outcomes. It keeps the columns of the `named` classes.

        It keeps the model's first classes too: after a restart, a rare one is slow to be named.
        """
        names = {*named, *parts[-1].classes[:CLASS_SERIES]}
        blank = np.zeros(len(self.actual))
        columns = {name: [self.chances.get(name, blank)] for name in names}
        for classes, alike in groupby(parts, lambda part: part.classes[: part.chances.shape[1]]):
            table = np.concatenate([part.chances for part in alike])[-LONG_WINDOW:]
            known = dict(zip(classes, table.T, strict=True))
            unknown = np.zeros(len(table))
            for name, column in columns.items():
                column.append(known.get(name, unknown))
        return Probabilities(
            join_marks([self.marks, *(part.marks for part in parts)]).last(LONG_WINDOW),
            _last_labels(self.actual, parts),
            {name: np.concatenate(each)[-LONG_WINDOW:] for name, each in columns.items()},
        )

    @cached_property
    def average_precisions(self) -> dict[str, float]:
        """Each class's exact average precision by its key, over rows that had probabilities."""
        informed = self.marks.confidence > 0
        codes, names = factorize(self.actual)
        codes = codes[informed]
        return {
            class_key(name): average_precision(self.chances[name][informed], codes == code)
            for code, name in enumerate(names)
            if name in self.chances and code in codes
        }


@dataclass(frozen=True)
class Assessment:
    """One basis's scores at one moment. Nothing changes it, so it can be read without a lock."""

    basis: Basis
    judge: Judge
    # Of all labels: since the start, and over the two windows.
    total: Tally
    total_segments: Segments
    short: Tally
    long: Tally
    probabilities: Probabilities
    # Of the labels after the warm-up.
    warm_up: int  # those left out
    aim: Aim
    judged: Tally
    verdict: Verdict
    segments: Segments

    @property
    def weak_segments(self) -> list[WeakSegment]:
        return weak_segments(self.judge, self.segments, self.aim)

    def samples(self) -> Iterator[Sample]:
        """Yield the value of every series of this basis."""
        yield from self._totals()
        yield from self._recent_scores()
        yield from self._goal_scores()
        yield from self._segment_scores()

    def _totals(self) -> Iterator[Sample]:
        """Yield the counters of labels, which add up across workers."""
        basis = self.basis
        yield "scored_total", (basis,), self.total.labelled
        yield "correct_total", (basis,), self.total.right
        for name in _FAIR_BASELINES[basis]:
            right = self.total.baselines.get(name, BaselineCounts()).right
            yield "baseline_correct_total", (name, basis), right
        for actual, predicted, count in self.total.cells():
            yield "evaluated_total", (actual, predicted, basis), count

    def _recent_scores(self) -> Iterator[Sample]:
        """Yield the gauges over fixed windows of labels, which are the same whatever the goal."""
        basis = self.basis
        marks = self.probabilities.marks
        for metric, score in (
            ("accuracy_ratio", self.short.accuracy),
            ("log_loss", Totals(marks.last(SHORT_WINDOW)).log_loss),
            ("calibration_error_ratio", Totals(marks).calibration_error),
        ):
            if score is not None:
                yield metric, (basis,), score
        for name, counts in self.short.baselines.items():
            yield "baseline_accuracy_ratio", (name, basis), counts.right / self.short.labelled
        long = self.long
        for metric, wholes in (
            ("precision_ratio", long.predictions),
            ("recall_ratio", long.supports),
        ):
            for name, whole in wholes.items():
                if name not in (OTHER_CLASSES, NO_PREDICTION):
                    yield metric, (name, basis), long.hits.get(name, 0) / whole
        for name, score in self.probabilities.average_precisions.items():
            if name in long.confusion:
                yield "average_precision_ratio", (name, basis), score

    def _goal_scores(self) -> Iterator[Sample]:
        """Yield the verdict, so that alert rules need not judge the model a second way."""
        verdict = self.verdict
        labels = (verdict.measure, verdict.sought or "", self.basis)
        yield "goal_labels", labels, self.judged.labelled
        for standing in STANDINGS:
            yield "goal_standing", (standing, *labels), standing == verdict.standing
        if verdict.standing == "unknown":
            return
        for metric, value in ("goal_score", verdict.value), ("goal_baseline", verdict.baseline):
            if value is not None:
                yield metric, labels, value
        if self.held:
            yield "goal_held_ratio", (self.held.key, self.basis), self.held.value
            yield "goal_held_met", (self.held.key, self.basis), self.held.met

    @property
    def held(self) -> Held | None:
        """What a held goal yielded. Not for a budget: flagged records may get more labels."""
        held = self.verdict.held
        return held if held and held.key != "alerts" else None

    def _segment_scores(self) -> Iterator[Sample]:
        """Yield each segment's counters, its recent scores, and whether it is clearly worse."""
        basis = self.basis
        for field, values in self.total_segments.items():
            for value, tally in values.items():
                yield "segment_scored_total", (field, value, basis), tally.labelled
                yield "segment_correct_total", (field, value, basis), tally.right
        weak = {(each.field, each.value) for each in self.weak_segments}
        for field, values in self.segments.items():
            for value, tally in values.items():
                yield "segment_weak", (field, value, basis), (field, value) in weak
                for name, score in self.judge.scores(tally, self.aim).items():
                    if name in SCORE_TITLES and score is not None:
                        yield "segment_score", (field, value, name, basis), score


class Quality:
    """The outcomes of one basis: all count in the metrics, and the settled ones in the verdict."""

    def __init__(self, basis: Basis, judge: Judge, classes: ClassCodes) -> None:
        self.labels = 0
        self._basis: Basis = basis
        self._judge = judge
        self._classes = classes
        self._baselines = Baselines()
        self._warm_up = 0
        self._keeper = Scorekeeper(judge, window=LONGEST_WINDOW, classes=classes)
        self._probabilities = Probabilities(NO_MARKS, [], {})
        self._pending: list[Outcomes] = []
        self._pending_numbers = 0
        self._assessment: Assessment | None = None

    def add(self, outcomes: Outcomes, settled: Mask) -> None:
        """Count a step's outcomes. `settled` marks those that were predicted after the warm-up."""
        if not len(outcomes.rows):
            return
        self.labels += len(outcomes.rows)
        self._assessment = None
        labels = self._baselines.classes.encode_labels(outcomes.actual, outcomes.classes)
        guesses = zip(_FAIR_BASELINES[self._basis], self._baselines.guess(labels), strict=False)
        right = {name: guessed == labels for name, guessed in guesses}
        self._keeper.add(outcomes, right, settled)
        self._warm_up += len(settled) - int(np.count_nonzero(settled))
        self._pending.append(outcomes)
        self._pending_numbers += len(outcomes.rows) + outcomes.chances.size
        if (
            len(self._pending) >= _MAX_PENDING_STEPS
            or self._pending_numbers >= _MAX_PENDING_NUMBERS
        ):
            self._keep_probabilities()

    @property
    def class_names(self) -> set[str]:
        """Every class that its scores name."""
        self._keep_probabilities()
        return {*self._classes.names, *self._baselines.classes.names, *self._probabilities.chances}

    def rename(self, rename: Callable[[str], str], judge: Judge) -> None:
        """Carry on under classes' new names, which must differ. Rename the shared codes next."""
        keys = {class_key(name): class_key(rename(name)) for name in self.class_names}
        self._keeper.rename(keys, judge)
        self._baselines.classes.rename(rename)
        kept = self._probabilities
        chances = {rename(name): column for name, column in kept.chances.items()}
        self._probabilities = Probabilities(kept.marks, list(map(rename, kept.actual)), chances)
        self._judge = judge
        self._assessment = None

    def forget(self, erased: Erased) -> None:
        """Drop the segments of erased values."""
        self._keeper.forget(erased)
        self._assessment = None

    def recent(self, labels: int) -> Tally:
        """Return the tally of the last labels, with those of the warm-up."""
        return self._keeper.recent(labels) if labels else Tally()

    def assess(self) -> Assessment:
        """Return the scores as they stand. They are worked out again only after new labels."""
        if self._assessment:
            return self._assessment
        self._keep_probabilities()
        total = self._keeper.total()
        # All labels choose the aim, so that it does not flap with a window's mix of classes.
        aim = self._judge.aim(total)
        window = _verdict_window(aim, total)
        judged = self._keeper.recent(window, settled=True)
        self._assessment = Assessment(
            basis=self._basis,
            judge=self._judge,
            total=total,
            short=self._keeper.recent(SHORT_WINDOW),
            long=self._keeper.recent(LONG_WINDOW),
            probabilities=self._probabilities,
            warm_up=self._warm_up,
            aim=aim,
            judged=judged,
            verdict=self._judge.verdict(judged, aim),
            total_segments=self._keeper.total_segments(),
            segments=self._keeper.recent_segments(max(window, LONG_WINDOW), settled=True),
        )
        return self._assessment

    def _keep_probabilities(self) -> None:
        if self._pending:
            self._probabilities = self._probabilities.plus(self._pending, self._classes.names)
        self._pending = []
        self._pending_numbers = 0


def _verdict_window(aim: Aim, total: Tally) -> int:
    """Return how many labels to judge on: the rarer the class that counts, the more."""
    if aim.measure == "accuracy":
        return SHORT_WINDOW
    if aim.sought is None:
        return LONG_WINDOW
    needed = _SOUGHT_IN_WINDOW * total.labelled // max(total.supports[aim.sought], 1)
    return min(max(needed, LONG_WINDOW), LONGEST_WINDOW)


def _last_labels(earlier: list[str], parts: Sequence[Outcomes]) -> list[str]:
    """Return the names of the last `LONG_WINDOW` labels, without naming those that drop out."""
    labels: list[str] = []
    for part in reversed(parts):
        codes = part.actual[len(labels) - LONG_WINDOW :].tolist()
        labels[:0] = map(part.classes.__getitem__, codes)
        if len(labels) == LONG_WINDOW:
            return labels
    return [*earlier, *labels][-LONG_WINDOW:]
