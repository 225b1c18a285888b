"""Two models compared in pairs: on the same labels, so that the labels' own luck cancels out.

Each model's labels are dealt in turn into the same folds. Leaving out one fold at a time, from both
models at once, gives the jackknife's standard error of the difference in any measure.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from stream_nb.records.batch import Floats, Indices
from stream_nb.scoring.judge import Aim, Judge
from stream_nb.scoring.names import class_key
from stream_nb.scoring.outcomes import Outcomes
from stream_nb.scoring.ranking import BINS, Ranks, bins_of
from stream_nb.scoring.tally import Tally
from stream_nb.scoring.uncertainty import Comparison, compare

_FOLDS = 64
_MERGED_BINS = 8  # a standard error needs less detail than the score itself
_LEVELS = 1 + BINS // _MERGED_BINS  # the first is for the probability 0
_RANKED_CLASSES = 8  # where the class to find is not known until the end
_LABELLED, _ANSWERED, _RIGHT, _COST = range(4)


@dataclass
class Folds:
    """One model's sums for each fold."""

    sums: Floats = field(default_factory=lambda: np.zeros((4, _FOLDS)))
    # By `class_key`: (the rest or the class's own, folds, levels of its probability).
    ranked: dict[str, Indices] = field(default_factory=dict)

    def add(self, outcomes: Outcomes, judge: Judge) -> None:
        folds = (int(self.sums[_LABELLED].sum()) + np.arange(len(outcomes.rows))) % _FOLDS
        answered = outcomes.predicted >= 0
        right = outcomes.marks.right
        costs = np.array([judge.decisions.costs.get(name, 1.0) for name in outcomes.classes])
        cost = np.where(answered & ~right, costs[outcomes.actual], 0.0)
        self.sums += [np.bincount(folds, each, _FOLDS) for each in (None, answered, right, cost)]
        for column, name in enumerate(outcomes.classes[: outcomes.chances.shape[1]]):
            if self._ranks(name, judge):
                chances = outcomes.chances[:, column]
                levels = np.where(chances > 0, 1 + bins_of(chances) // _MERGED_BINS, 0)
                own = (outcomes.actual == column).astype(np.int64)
                np.add.at(self.ranked[class_key(name)], (own, folds, levels), 1)

    def _ranks(self, name: str, judge: Judge) -> bool:
        """Return True if the class may be the one to find, and make room for it if it is new."""
        key = class_key(name)
        if key in self.ranked:
            return True
        measure = judge.stated_measure
        if measure is None:
            wanted = len(self.ranked) < _RANKED_CLASSES
        else:
            wanted = measure == "average_precision" and name in judge.named_classes
        if wanted:
            self.ranked[key] = np.zeros((2, _FOLDS, _LEVELS), np.int64)
        return wanted


def merged(parts: Sequence[Folds]) -> Folds:
    whole = Folds()
    for part in parts:
        whole.sums += part.sums
        for name, counts in part.ranked.items():
            whole.ranked[name] = whole.ranked.get(name, 0) + counts
    return whole


@dataclass(frozen=True)
class Entry:
    """What a model brings to a comparison."""

    tally: Tally
    folds: Folds


def compare_models(judge: Judge, aim: Aim, ours: Entry, theirs: Entry) -> tuple[Comparison, float]:
    """Return how our model fares against theirs, and its lead, which is positive if it is ahead."""
    if aim.measure == "average_precision":
        return _on_ranking(judge, aim, ours, theirs)
    if aim.measure == "cost":
        return _on_sums(judge, ours, theirs, lambda sums: -_share(sums, _COST, _ANSWERED))
    if aim.measure == "answered":
        return _on_answers(judge, ours, theirs)
    result, lead = _on_sums(judge, ours, theirs, lambda sums: _share(sums, _RIGHT, _LABELLED))
    shows = f"{ours.tally.accuracy:.1%}" != f"{theirs.tally.accuracy:.1%}"
    return result if shows else "ties", lead


def _on_answers(judge: Judge, ours: Entry, theirs: Entry) -> tuple[Comparison, float]:
    """Compare two models that may abstain. Answering more is no merit if the answers are wrong."""
    if not judge.goal.accuracy:
        # Chow's rule: to abstain below p is to value a right answer at 1 - p, a wrong one at -p.
        floor = judge.decisions.abstain_below

        def gain(sums: Floats) -> Floats:
            return _share(sums, _RIGHT, _LABELLED) - floor * _share(sums, _ANSWERED, _LABELLED)

        return _on_sums(judge, ours, theirs, gain)
    we_keep, they_keep = (_keeps_goal(judge, entry.tally) for entry in (ours, theirs))
    if we_keep != they_keep:
        return ("beats", 1.0) if we_keep else ("loses", -1.0)
    if we_keep:
        return _on_sums(judge, ours, theirs, lambda sums: _share(sums, _ANSWERED, _LABELLED))
    return _on_sums(judge, ours, theirs, lambda sums: _share(sums, _RIGHT, _ANSWERED))


def _keeps_goal(judge: Judge, tally: Tally) -> bool:
    held = judge.held(tally)
    return held is not None and held.met


def _on_sums(
    judge: Judge, ours: Entry, theirs: Entry, merit: Callable[[Floats], Floats]
) -> tuple[Comparison, float]:
    """Compare on a merit that is a function of the folds' sums."""
    our_whole = ours.folds.sums.sum(axis=1, keepdims=True)
    their_whole = theirs.folds.sums.sum(axis=1, keepdims=True)
    lead = (merit(our_whole) - merit(their_whole)).item()
    leads = merit(our_whole - ours.folds.sums) - merit(their_whole - theirs.folds.sums)
    return compare(lead, judge.standard_errors * _jackknife_error(leads)), lead


def _on_ranking(judge: Judge, aim: Aim, ours: Entry, theirs: Entry) -> tuple[Comparison, float]:
    """Compare on average precision. A lead must also show at three decimals."""
    values = [judge.value(entry.tally, aim) or 0.0 for entry in (ours, theirs)]
    lead = values[0] - values[1]
    counts = [entry.folds.ranked.get(aim.sought or "") for entry in (ours, theirs)]
    if counts[0] is None or counts[1] is None:  # no folds, so take them for independent shares
        support = max(ours.tally.supports[aim.sought or ""], 1)
        error = math.sqrt(sum(value * (1 - value) for value in values) / support)
    else:
        error = _jackknife_error(_without_each_fold(counts[0]) - _without_each_fold(counts[1]))
    shows = f"{values[0]:.3f}" != f"{values[1]:.3f}"
    return compare(lead, judge.standard_errors * error) if shows else "ties", lead


def _without_each_fold(counts: Indices) -> Floats:
    """Return the average precision that is left when each fold in turn is taken out."""
    rest, own = counts.sum(axis=1, keepdims=True) - counts
    left = map(Ranks, own, own + rest)
    return np.array([ranks.average_precision or 0.0 for ranks in left])


def _jackknife_error(estimates: Floats) -> float:
    return math.sqrt((len(estimates) - 1) * estimates.var())


def _share(sums: Floats, part: int, whole: int) -> Floats:
    return np.asarray(sums[part] / np.maximum(sums[whole], 1))
