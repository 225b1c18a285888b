"""One model's test-then-train scores, summed up in bounded memory and apart for each phase."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import numpy as np
from numpy.typing import NDArray

from stream_nb.offline.backtest.pairing import Entry, Folds, merged
from stream_nb.offline.backtest.results import ClassScore, Contender, Metrics, Reliability
from stream_nb.offline.backtest.thresholds import Curve, ThresholdCounts, curves_of
from stream_nb.offline.backtest.timeline import Timeline
from stream_nb.records.batch import Indices, Mask
from stream_nb.scoring.class_codes import RARE, ClassCodes
from stream_nb.scoring.judge import Judge
from stream_nb.scoring.names import NO_PREDICTION, OTHER_CLASSES, class_key
from stream_nb.scoring.outcomes import Outcomes, Totals
from stream_nb.scoring.ranking import Ranking, Ranks
from stream_nb.scoring.scorekeeper import Scorekeeper
from stream_nb.scoring.segments import Segments, add_segments
from stream_nb.scoring.tally import Tally
from stream_nb.warm_up import Phase

Phases = Sequence[Phase]
AFTER_EMPTY = (Phase.SETTLING, Phase.SETTLED)
_SEGMENT_ROOM = 200  # values of a field; a file's results need not fit in Prometheus


class _PhaseCounts:
    """All that is counted of the records of one phase."""

    def __init__(self, judge: Judge, classes: ClassCodes) -> None:
        self.keeper = Scorekeeper(judge, segment_room=_SEGMENT_ROOM, classes=classes)
        self.totals = Totals()
        self.ranking = Ranking()
        self.thresholds = ThresholdCounts()
        self.folds = Folds()


class Scorecard:
    """Counts one model's outcomes, and gives its scores over any choice of phases."""

    def __init__(
        self, name: str, judge: Judge, *, paired: bool = False, with_thresholds: bool = False
    ) -> None:
        """With `paired` it can be compared with another model's. Both options cost time."""
        self.name = name
        self.timeline = Timeline(judge.named_classes)
        self._judge = judge
        self._paired = paired
        self._with_thresholds = with_thresholds
        self._classes = ClassCodes(reserved=judge.named_classes)
        self._phases = [_PhaseCounts(judge, self._classes) for _ in Phase]

    def add(
        self,
        positions: Indices,
        outcomes: Outcomes,
        phases: NDArray[np.int8],
        baselines_right: dict[str, Mask],
    ) -> None:
        """Count outcomes, each in its phase. `positions` numbers the rows of their batch."""
        for phase in np.unique(phases).tolist():
            counts = self._phases[phase]
            own = phases == phase
            part = outcomes.where(own)
            counts.keeper.add(part, {name: right[own] for name, right in baselines_right.items()})
            counts.totals.add(part.marks)
            if part.chances.size and phase != Phase.EMPTY:
                counts.ranking.add(part)
            if self._with_thresholds:
                counts.thresholds.add(part)
            if self._paired:
                counts.folds.add(part, self._judge)
        self.timeline.add_labels(positions, outcomes.where(phases != Phase.EMPTY))

    def labelled(self, phase: Phase) -> int:
        return self._phases[phase].totals.labelled

    @property
    def pooled(self) -> bool:
        """True if there were too many classes to score each one apart."""
        return any(OTHER_CLASSES in counts.keeper.total().confusion for counts in self._phases)

    @property
    def stray_labels(self) -> int:
        """The number of labels that were of a very rare class, or of one that found no room."""
        supports = self._counted(list(Phase)).supports
        return sum(n for name, n in supports.items() if n <= RARE or name == OTHER_CLASSES)

    def tally(self, phases: Phases, sought: str | None = None) -> Tally:
        """Return these phases' tally, with the ranking of the class `sought`."""
        tally = self._counted(phases)
        name = self._names_by_key().get(sought or "")
        if not sought or name is None:
            return tally
        histograms = (self._phases[phase].ranking.histogram(name) for phase in phases)
        ranked = sum((Tally(histograms={sought: each}) for each in histograms if each), Tally())
        return Tally(
            tally.confusion, tally.hits, tally.informed, tally.baselines, ranked.histograms
        )

    def entry(self, phases: Phases, sought: str | None) -> Entry:
        folds = merged([self._phases[phase].folds for phase in phases])
        return Entry(self.tally(phases, sought), folds)

    def segments(self, phases: Phases) -> Segments:
        parts = (self._phases[phase].keeper.total_segments() for phase in phases)
        return reduce(add_segments, parts)

    def curves(self, phases: Phases) -> dict[str, Curve]:
        supports = {name: score.support for name, score in self.metrics(phases).classes.items()}
        counts = [self._phases[phase].thresholds for phase in phases]
        return curves_of(counts, supports, first=self._judge.aim(self._counted(phases)).sought)

    def answers(self, phases: Phases) -> Curve:
        """Return the curve of the likeliest class, which shows what abstaining would give."""
        return Curve("", *np.sum([self._phases[p].thresholds.answers() for p in phases], axis=0))

    def reliability(self, phases: Phases) -> Reliability:
        counts, confidence, right = self._totals(phases).bins
        divisor = np.where(counts > 0, counts, np.nan)
        return Reliability(counts.astype(np.int64), confidence / divisor, right / divisor)

    def contender(self, records: int, headline: Phases) -> Contender:
        series = self.timeline.series(records)
        return Contender(
            self.name,
            self.metrics(list(Phase)),
            self.metrics(AFTER_EMPTY),
            series.ends,
            series.labelled,
            series.right,
            self.metrics(headline),
            series,
        )

    def metrics(self, phases: Phases) -> Metrics:
        """Compute the usual scores of classification, as scikit-learn defines them."""
        tally = self._counted(phases)
        if self.pooled:
            supports = self._counted(list(Phase)).supports
            tally = _pooling(tally, {name for name, count in supports.items() if count > RARE})
        total = tally.labelled
        if not total:
            return Metrics(0, None, None, None, None, None, None, {}, {})
        accuracy = tally.right / total
        occurred = tally.supports
        said = tally.predictions
        classes = self._class_scores(tally, phases)
        by_chance = sum(count * said[name] for name, count in occurred.items()) / total**2
        totals = self._totals(phases)
        metrics = Metrics(
            labelled=total,
            accuracy=accuracy,
            balanced_accuracy=sum(score.recall for score in classes.values()) / len(occurred),
            macro_f1=sum(score.f1 for score in classes.values()) / len(classes),
            kappa=(accuracy - by_chance) / (1 - by_chance) if by_chance < 1 else None,
            log_loss=totals.log_loss,
            ece=totals.calibration_error,
            confusion={
                name: dict(sorted(row.items())) for name, row in sorted(tally.confusion.items())
            },
            classes=classes,
        )
        if self.pooled:  # these need every class's own counts
            return replace(metrics, balanced_accuracy=None, macro_f1=None, kappa=None)
        return metrics

    def _class_scores(self, tally: Tally, phases: Phases) -> dict[str, ClassScore]:
        """Score each class that occurred or was predicted against the rest, the commonest first."""
        occurred = tally.supports
        said = tally.predictions
        names = self._names_by_key()
        keys = {*occurred, *said} - {NO_PREDICTION}
        scores = {}
        for key in sorted(keys, key=lambda key: (-occurred[key], key)):
            hits = tally.hits.get(key, 0)
            support = occurred[key]
            ranks = self._ranks(names[key], tally, phases) if key in names else None
            scores[key] = ClassScore(
                support,
                precision=hits / max(said[key], 1),
                recall=hits / max(support, 1),
                f1=2 * hits / (support + said[key]),
                average_precision=ranks.average_precision if ranks else None,
                roc_auc=ranks.roc_auc if ranks else None,
            )
        return scores

    def _ranks(self, name: str, tally: Tally, phases: Phases) -> Ranks | None:
        parts = [self._phases[phase].ranking.counts(name) for phase in phases]
        counts = [part for part in parts if part is not None]
        if not counts:
            return None
        rest, own = np.sum(counts, axis=0)
        support = tally.informed.get(class_key(name), 0)
        return Ranks.of_bins(own, rest, support, sum(tally.informed.values()))

    def _counted(self, phases: Phases) -> Tally:
        return sum((self._phases[phase].keeper.total() for phase in phases), Tally())

    def _totals(self, phases: Phases) -> Totals:
        totals = Totals()
        for phase in phases:
            totals.merge(self._phases[phase].totals)
        return totals

    def _names_by_key(self) -> dict[str, str]:
        return {class_key(name): name for name in self._classes.names}


def _pooling(tally: Tally, kept: set[str]) -> Tally:
    """Return the tally with every class but the `kept` ones counted as OTHER_CLASSES."""

    def key(name: str) -> str:
        return name if name in kept or name == NO_PREDICTION else OTHER_CLASSES

    def pooled(counts: dict[str, int]) -> Counter[str]:
        sums = Counter[str]()
        for name, count in counts.items():
            sums[key(name)] += count
        return sums

    confusion: dict[str, dict[str, int]] = {}
    for actual, predicted, count in tally.cells():
        row = confusion.setdefault(key(actual), {})
        row[key(predicted)] = row.get(key(predicted), 0) + count
    return Tally(confusion, pooled(tally.hits), pooled(tally.informed))
