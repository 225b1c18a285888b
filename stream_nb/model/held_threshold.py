"""A decision threshold that moves with the stream, so that the model keeps to a goal.

Served scores are counted in faded histograms: the labelled ones by outcome, and under an alert
budget all of them. After every `BLOCK` observations the threshold is read off those histograms, so
it depends on the order of the observations and never on where a batch ends.

A row's *score* is its probability of the class to find, or else that of its likeliest class. It is
*positive* if its label is that class, and *selected* (flagged, or answered) if its score is above
the threshold. So a threshold of 1 selects nothing.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Annotated, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from stream_nb.model.scores import Scores
from stream_nb.model.threshold_rules import (
    BINS,
    THRESHOLDS,
    Cut,
    HeldGoal,
    ScoreCounts,
    ThresholdStatus,
)
from stream_nb.records.batch import MISSING, Batch, Codes, Indices, Mask

BLOCK = 100
# A raw column, for a backtest: the rows whose labels will come as late rows, in the same order.
AWAITED = "awaited"

# The bits of an observation's `kind`. Stored state and the learning log depend on them.
SERVED = 1
LABELLED = 2
POSITIVE = 4
OBSERVATION = np.dtype([("bin", "<u2"), ("kind", "u1"), ("time", "<i8")])
Observations = NDArray[np.void]

_Count = Annotated[float, msgspec.Meta(ge=0, le=1e30)]


class StoredThreshold(msgspec.Struct):
    """A held threshold in a model file."""

    goal: HeldGoal
    histograms: bytes  # (3, BINS) little-endian doubles: negatives, positives and served
    negatives: _Count
    positives: _Count
    informative: _Count
    exposure: _Count
    overspent: Annotated[float, msgspec.Meta(ge=-1e30, le=1e30)]
    clock: int | None
    pending: bytes  # the observations of the unfinished block


class _Served(NamedTuple):
    """What is needed to count served predictions, once their labels are known."""

    bins: Indices
    informed: Mask  # False where the model had too few classes for the score to mean anything
    candidates: NDArray[np.object_]  # the classes that the scores are of

    def take(self, rows: Mask | slice) -> "_Served":
        return _Served._make(column[rows] for column in self)


_NONE_SERVED = _Served(np.empty(0, np.int64), np.empty(0, np.bool_), np.empty(0, object))


def read_observations(data: bytes) -> Observations:
    """Return stored observations. Raise ValueError if they are damaged."""
    observations = np.frombuffer(data, OBSERVATION)
    if (observations["bin"] >= BINS).any():
        raise ValueError("a served score is out of range")
    return observations


class HeldThreshold:
    """Decides rows by the threshold in force, and moves it as scores and labels are observed."""

    def __init__(self, goal: HeldGoal, stored: StoredThreshold | None = None) -> None:
        """Carry on from `stored`, even under another goal, if it counted the same class's scores.

        Raises ValueError if `stored` is damaged.
        """
        self.goal = goal
        self.frozen = False  # while True it only decides, as for a request
        self._counts = ScoreCounts()
        self._pending = np.empty(0, OBSERVATION)
        self._unlogged: list[Observations] = []
        self._awaiting = _NONE_SERVED
        if stored and stored.goal.find == goal.find:
            self._restore(stored)
        self._cut = self._counts.cut_for(goal)

    @property
    def value(self) -> float:
        """The threshold in force."""
        return float(THRESHOLDS[self._cut.level])

    @property
    def status(self) -> ThresholdStatus:
        """The threshold, and whether it holds the goal."""
        return self._cut.describe(self.goal)

    def decide(self, batch: Batch, scores: Scores, late: Mask | None = None) -> Scores:
        """Return the scores with each row's decision and threshold, and observe the rows.

        A row's own label moves the threshold only for later rows. The `late` rows are a backtest's
        labels, of earlier rows that were marked as `AWAITED`.
        """
        served = self._served(scores)
        if self.frozen:
            levels = np.full(len(batch), self._cut.level)
        elif late is None or AWAITED not in batch.raw:
            levels = self._observe_rows(batch, served, np.ones(len(batch), np.bool_))
        else:
            self._await_labels(served.take(batch.raw[AWAITED]))
            for column, earlier in zip(served, self._take_awaiting(late.sum()), strict=True):
                column[late] = earlier
            levels = self._observe_rows(batch, served, ~late)
        predicted = self._predictions(scores, served.bins > levels)
        return replace(scores, predicted=predicted, thresholds=THRESHOLDS[levels])

    def observe_labels(self, batch: Batch, served: Scores) -> None:
        """Count late labels against the scores that were served for their rows."""
        self._observe_rows(batch, self._served(served), np.zeros(len(batch), np.bool_))

    def observe_awaited_labels(self, batch: Batch) -> None:
        """Count a backtest's last labels, which come after all of its records."""
        self._observe_rows(batch, self._take_awaiting(len(batch)), np.zeros(len(batch), np.bool_))

    def take_unlogged(self) -> Observations:
        """Return what was observed since the last call, for the learning log."""
        observations = np.concatenate([np.empty(0, OBSERVATION), *self._unlogged])
        self._unlogged = []
        return observations

    def enter(self, observations: Observations) -> Indices:
        """Count observations, such as a peer's. Return the level in force before each, and after.

        A level is an index into `THRESHOLDS`.
        """
        before = len(self._pending)
        queue = np.concatenate([self._pending, observations])
        whole = len(queue) - len(queue) % BLOCK
        levels = [self._cut.level]
        for start in range(0, whole, BLOCK):
            self._cut = self._count_block(queue[start : start + BLOCK])
            levels.append(self._cut.level)
        self._pending = queue[whole:].copy()
        return np.array(levels)[np.arange(before, len(queue) + 1) // BLOCK]

    def restart_clock(self) -> None:
        """Go on from the next records' time, so that the time until then earns no alerts."""
        self._counts.clock = None
        self._pending = self._pending.copy()
        self._pending["time"] = -1

    def export(self) -> StoredThreshold:
        """Return all of its state, for a model file."""
        counts = self._counts
        return StoredThreshold(
            self.goal,
            counts.histograms.astype("<f8").tobytes(),
            counts.negatives,
            counts.positives,
            counts.informative,
            counts.exposure,
            counts.overspent,
            counts.clock,
            self._pending.tobytes(),
        )

    def _restore(self, stored: StoredThreshold) -> None:
        """Check and take over stored counts. A budget's own counts serve only the same budget."""
        histograms = np.frombuffer(stored.histograms, "<f8").reshape(3, BINS).astype(np.float64)
        if not ((histograms >= 0) & (histograms <= 1e30)).all():
            raise ValueError("a count of served scores is out of range")
        self._pending = read_observations(stored.pending)
        if len(self._pending) >= BLOCK:
            raise ValueError("the threshold has too many pending observations")
        self._counts = ScoreCounts(
            histograms,
            stored.negatives,
            stored.positives,
            stored.informative,
            stored.exposure,
            stored.overspent,
            stored.clock,
        )
        if stored.goal != self.goal:
            self._counts.overspent = 0.0
        if stored.goal.measure != self.goal.measure:
            self._counts.forget_served()

    def _count_block(self, block: Observations) -> Cut:
        """Add a block to the histograms, and return the cut that they now call for."""
        kinds = block["kind"]
        bins = block["bin"].astype(np.int64)
        labelled = kinds & LABELLED > 0
        served = kinds & SERVED > 0
        level = self._cut.level
        if labelled.any():
            positive = kinds[labelled] & POSITIVE > 0
            self._counts.add_labelled(self.goal, level, bins[labelled], positive)
        if self.goal.is_budget and served.any():
            self._counts.add_served(self.goal, level, bins[served], block["time"][served])
        return self._counts.cut_for(self.goal)

    def _observe_rows(self, batch: Batch, served: _Served, arrived: Mask) -> Indices:
        """Count the rows' labels, and those that `arrived` just now. Return each row's level."""
        positive = _names(batch.labels, batch.classes) == served.candidates
        kinds = np.where(batch.labelled, LABELLED + POSITIVE * positive, 0)
        if self.goal.is_budget:
            kinds[arrived] += SERVED
        counted = served.informed & (kinds > 0)
        observations = np.zeros(counted.sum(), OBSERVATION)
        observations["bin"] = served.bins[counted]
        observations["kind"] = kinds[counted]
        observations["time"] = -1 if batch.times is None else batch.times[counted]
        self._unlogged.append(observations)
        observed_before = counted.cumsum() - counted
        return np.asarray(self.enter(observations)[observed_before])

    def _await_labels(self, served: _Served) -> None:
        """Queue served scores until a backtest gives their labels."""
        self._awaiting = _Served._make(map(np.append, self._awaiting, served))

    def _take_awaiting(self, count: int) -> _Served:
        """Remove and return the oldest queued scores, whose labels have now come."""
        oldest = self._awaiting.take(slice(count))
        self._awaiting = self._awaiting.take(slice(count, None))
        return oldest

    def _served(self, scores: Scores) -> _Served:
        """Return each row's score as a bin, and the class that it is of."""
        rows = len(scores.predicted)
        find = self.goal.find
        if not scores.classes or (find and find not in scores.classes):
            return _Served(
                np.zeros(rows, np.int64), np.zeros(rows, np.bool_), np.empty(rows, object)
            )
        if find:
            candidates = np.full(rows, scores.classes.index(find), np.int32)
        else:
            candidates = scores.best(scores.probabilities)
        cells = np.arange(rows), candidates
        informed = scores.known[cells] & (scores.known.sum(axis=1) > 1)
        bins = THRESHOLDS.searchsorted(np.minimum(scores.probabilities[cells], 1))
        return _Served(bins, informed, _names(candidates, scores.classes))

    def _predictions(self, scores: Scores, selected: Mask) -> Codes:
        """Return each row's class: an unselected row gets the likeliest other one, or none."""
        find = self.goal.find
        if find is None:
            return np.where(selected, scores.predicted, MISSING)
        if find not in scores.classes:
            return scores.predicted
        column = scores.classes.index(find)
        merits = scores.probabilities.copy()
        merits[:, column] = -1
        others = scores.best(merits)
        others[others == column] = MISSING  # the model knows no other class
        return np.where(selected, np.int32(column), others)


@contextmanager
def frozen(threshold: HeldThreshold | None) -> Iterator[None]:
    """Let a threshold decide rows without observing them, since a request is not a record."""
    if threshold is None:
        yield
        return
    threshold.frozen = True
    try:
        yield
    finally:
        threshold.frozen = False


def _names(codes: Codes, names: Sequence[str]) -> NDArray[np.object_]:
    return np.array([*names, None], object)[codes]
