"""A replay's counts over time, in at most 512 stretches of equally many records."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stream_nb.records.batch import ARRIVAL, Codes, Indices, recode
from stream_nb.scoring.names import class_key
from stream_nb.scoring.outcomes import Outcomes
from stream_nb.step_result import Scored

_STRETCHES = 512
_FOLLOWED_CLASSES = 16  # those that the config names, and then the first that come
_ORDERLY_SHARE = 0.9  # of stretches that must end no earlier than the one before, to have dates
_LABELS, _RIGHT, _FLAGGED, _ALERTS = range(4)


@dataclass(frozen=True)
class ClassSeries:
    """One class's counts in each stretch."""

    support: Indices  # its labels
    caught: Indices
    flagged: Indices  # the labelled records that were predicted as it
    alerts: Indices  # all the records that were, with or without a label


@dataclass(frozen=True)
class Series:
    """Counts for each stretch. A late label counts in the stretch in which it was joined."""

    ends: Indices  # the number of records read by the stretch's end
    labelled: Indices
    right: Indices
    answered: Indices
    classes: dict[str, ClassSeries]  # of the followed ones, by `class_key`
    # Of each stretch's last record, in milliseconds. None without record times, or out of order.
    times: Indices | None


class Timeline:
    """Counts by stretch and class. Stretches merge in pairs when the records outgrow them."""

    def __init__(self, named_classes: Sequence[str]) -> None:
        self._slots: dict[str, int] = {}
        self._slots_of(named_classes)
        self._length = 1  # of a stretch, in records
        # A slot for each followed class, then one for all others, then one for no prediction.
        self._counts = np.zeros((4, _STRETCHES, _FOLLOWED_CLASSES + 2), np.int64)
        self._times = np.zeros(_STRETCHES, np.int64)

    def add_labels(self, positions: Indices, outcomes: Outcomes) -> None:
        """Count outcomes. `positions` numbers each row of their batch in the source, from 0."""
        if not len(outcomes.rows):
            return
        stretches = self._stretches(positions[outcomes.rows])
        slots = self._slots_of(outcomes.classes)
        actual = recode(outcomes.actual, slots)
        right = outcomes.marks.right
        self._count(_LABELS, stretches, actual)
        self._count(_RIGHT, stretches[right], actual[right])
        self._count(_FLAGGED, stretches, recode(outcomes.predicted, slots))

    def add_arrivals(self, scored: Scored) -> None:
        """Count the predictions of records as they arrive, and note their times."""
        if not len(scored.batch):
            return
        stretches = self._stretches(scored.positions)
        predicted = recode(scored.scores.predicted, self._slots_of(scored.scores.classes))
        self._count(_ALERTS, stretches, predicted)
        times = scored.batch.raw.get(ARRIVAL, scored.batch.times)
        if times is not None:
            self._times[stretches] = times  # the last one of each stays

    def series(self, records: int) -> Series:
        self._widen(records)
        used = -(-records // self._length)
        ends = np.minimum(np.arange(1, used + 1) * self._length, records)
        labels, right, flagged, alerts = self._counts[:, :used]
        classes = {
            class_key(name): ClassSeries(labels[:, at], right[:, at], flagged[:, at], alerts[:, at])
            for name, at in self._slots.items()
        }
        answered = flagged[:, :-1].sum(axis=1)
        times = _orderly(self._times[:used])
        return Series(ends, labels.sum(axis=1), right.sum(axis=1), answered, classes, times)

    def _count(self, kind: int, stretches: Indices, slots: Codes) -> None:
        """Add one to each pair of a stretch and a slot. MISSING takes the last slot."""
        width = self._counts.shape[2]
        cells = stretches * width + np.where(slots < 0, width - 1, slots)
        np.add.at(self._counts[kind].reshape(-1), cells, 1)

    def _slots_of(self, names: Sequence[str]) -> list[int]:
        """Return each class's slot, and follow new ones while there is room."""
        for name in names[:_FOLLOWED_CLASSES]:
            if len(self._slots) < _FOLLOWED_CLASSES:
                self._slots.setdefault(name, len(self._slots))
        return [self._slots.get(name, _FOLLOWED_CLASSES) for name in names]

    def _stretches(self, positions: Indices) -> Indices:
        self._widen(int(positions.max()) + 1)
        return positions // self._length

    def _widen(self, records: int) -> None:
        """Double the stretches' length until they hold so many records."""
        while records > self._length * _STRETCHES:
            counts = self._counts[:, 0::2] + self._counts[:, 1::2]
            times = np.where(self._times[1::2] > 0, self._times[1::2], self._times[0::2])
            self._counts = np.concatenate([counts, np.zeros_like(counts)], axis=1)
            self._times = np.concatenate([times, np.zeros_like(times)])
            self._length *= 2


def _orderly(times: Indices) -> Indices | None:
    """Return the times made to rise steadily, or None if they are unknown or far from in order."""
    known = times[times > 0]
    if len(known) < 2 or known[-1] <= known[0] or (np.diff(known) >= 0).mean() < _ORDERLY_SHARE:
        return None
    # The clip keeps one wrong clock from stretching the span.
    return np.maximum.accumulate(np.clip(times, known[0], known[-1]))
