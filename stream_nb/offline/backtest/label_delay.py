"""Test-then-train in which each label arrives some rows, or some time, after its record.

Each late label is placed among the rows of one large batch, so no step need end where one arrives.
"""

from collections import deque
from dataclasses import replace
from itertools import takewhile

import numpy as np

from stream_nb.features.history import History, late_labels
from stream_nb.features.stored import HistoryUpdate
from stream_nb.model.classifier import Classifier, PendingScores
from stream_nb.model.held_threshold import AWAITED
from stream_nb.model.saved_evidence import EvidenceTable, SavedEvidence
from stream_nb.records.batch import ARRIVAL, Batch, Indices, Mask, concatenate

_SAVED_BYTES_PER_CLASS = 2**23
# Raw columns of a waiting row: the clock at which its label arrives, and its place among the rows
# that saved their evidence, or -1.
_DUE = "due"
_TURN = "turn"
_LONG_AGO = -(2**62)


class LabelDelay:
    """A classifier that learns row `i` once row `i + delay` has been predicted.

    With `by_time`, it learns it just before the first row that is `delay` milliseconds later.
    A record's time past `latest` is wrong, and moves no label.
    """

    def __init__(
        self, classifier: Classifier, delay: int, by_time: bool = False, latest: int = 2**62
    ) -> None:
        self._classifier = classifier
        self.model = classifier.model
        self._delay = delay
        self._by_time = by_time
        self._latest = latest
        self._waiting: deque[Batch] = deque()
        self._clock = _LONG_AGO if by_time else -1
        self._labelled = self._learned = self._turns = 0
        width = self.model.evidence_bytes
        slots = _SAVED_BYTES_PER_CLASS // max(width, 1)
        self._most_slots = (slots if by_time else min(slots, delay + 2)) if width else 0
        self._table = EvidenceTable.blank(0, width)  # a ring, which grows with the rows that wait
        self._oldest_turn = 0  # whose label has not arrived

    def derive(self, history: History, batch: Batch, now: int) -> HistoryUpdate:
        """Fill in the batch's features from the labels that have arrived, before `start`."""
        clocks = self._clocks(batch)
        rows, late = self._interleaved(
            batch, clocks, self._due(self._queued(batch, clocks), clocks)
        )
        update = history.derive(rows, now, late)
        batch.numbers[:] = rows.numbers[~late]
        batch.warming.update({name: mask[~late] for name, mask in rows.warming.items()})
        for at, feature in enumerate(batch.schema.categorical):
            if feature.name in batch.schema.of_history:
                batch.categories[:, at] = rows.categories[~late, at]
        return update

    def start(
        self, batch: Batch, saved: SavedEvidence | None = None, *, background: bool = False
    ) -> PendingScores:
        """Predict the batch's rows, and learn each earlier label at the row where it arrives.

        It saves the rows' evidence itself, so it takes no `saved`.
        """
        assert saved is None
        clocks = self._clocks(batch)
        queued = self._queued(batch, clocks)
        turns = np.full(len(batch), -1)
        turns[batch.labelled] = queued.raw[_TURN] = self._take_turns(queued, clocks, batch.labelled)
        raw: dict[str, Indices | Mask] = {_TURN: turns}
        if self.model.threshold:  # it keeps these rows' served scores until their labels come
            raw[AWAITED] = batch.labelled
            queued.raw[AWAITED] = np.zeros(len(queued), np.bool_)
        due = self._due(queued, clocks)
        rows, late = self._interleaved(replace(batch, raw=raw), clocks, due)
        self._waiting += [queued] if len(queued) else []
        self._forget(sum(map(len, due)))
        self._clock = int(clocks[-1]) if len(clocks) else self._clock
        saved = self._evidence(rows.raw[_TURN], late)
        pending = self._classifier.start(rows, saved, background=background)
        return lambda: pending().take(np.flatnonzero(~late))

    def learn(self, batch: Batch, saved: SavedEvidence) -> None:
        self._classifier.learn(batch, saved)

    def finish(self) -> None:
        """Learn the labels that are still on their way."""
        while self._waiting:
            rows = self._waiting.popleft()
            if self.model.history:
                self.model.history.enter(late_labels(rows))
            if self.model.threshold:
                self.model.threshold.observe_awaited_labels(rows)
            self.learn(rows, self._evidence(rows.raw[_TURN], np.ones(len(rows), np.bool_)))

    def _clocks(self, batch: Batch) -> Indices:
        """Return the clock at each row: its number, or with `by_time` the latest time so far."""
        if not self._by_time:
            return self._clock + 1 + np.arange(len(batch))
        assert batch.times is not None
        times = batch.raw.get(ARRIVAL, np.where(batch.times > self._latest, 0, batch.times))
        latest: Indices = np.maximum.accumulate(times)
        return np.maximum(latest, self._clock)

    def _queued(self, batch: Batch, clocks: Indices) -> Batch:
        """Return the labelled rows, each with the clock at which its label arrives."""
        return replace(batch, raw=batch.raw | {_DUE: clocks + self._delay}).where(batch.labelled)

    def _due(self, queued: Batch, clocks: Indices) -> list[Batch]:
        """Return the rows whose labels arrive by the last of these clocks."""
        return [rows.where(rows.raw[_DUE] <= clocks[-1]) for rows in self._reached(queued, clocks)]

    def _reached(self, queued: Batch, clocks: Indices) -> list[Batch]:
        """Return the waiting batches, whole, that may hold a label due by the last clock."""
        if not len(clocks):
            return []
        return [*takewhile(lambda rows: rows.raw[_DUE][0] <= clocks[-1], self._waiting), queued]

    def _interleaved(self, batch: Batch, clocks: Indices, due: list[Batch]) -> tuple[Batch, Mask]:
        """Return the batch without its labels and with each due label where it arrives.

        The mask marks those late rows. Rows take even places, and labels the odd ones between.
        """
        after = (
            2 * clocks.searchsorted(rows.raw[_DUE]) + (-1 if self._by_time else 1) for rows in due
        )
        order = np.argsort(np.concatenate([2 * np.arange(len(batch)), *after]), kind="stable")
        return concatenate([batch.unlabelled(), *due]).take(order), order >= len(batch)

    def _take_turns(self, queued: Batch, clocks: Indices, labelled: Mask) -> Indices:
        """Number the rows that save their evidence, and give the others -1.

        Where more rows wait than there are slots, only every so-many-th saves it.
        """
        numbers = self._labelled + np.arange(len(queued))
        slots = self._most_slots
        reached = self._reached(queued, clocks)
        dues = np.concatenate([[_LONG_AGO], *(rows.raw[_DUE] for rows in reached)])
        waiting = numbers - self._learned - (dues.searchsorted(clocks[labelled]) - 1)
        saving = (numbers % (1 + waiting // max(slots, 1)) == 0) & (slots > 0)
        self._labelled += len(queued)
        return np.where(saving, self._turns + saving.cumsum() - 1, -1)

    def _evidence(self, turns: Indices, late: Mask) -> SavedEvidence:
        """Give each row the slot of its saved evidence. Slots are reused, so some find it gone."""
        taken = self._turns + ((turns >= 0) & ~late).cumsum()
        arrived = late & (turns >= 0)
        self._oldest_turn = int(turns[arrived].max(initial=self._oldest_turn - 1)) + 1
        newest = int(taken.max(initial=self._turns))
        self._grow_table(int((taken - turns)[arrived].max(initial=newest - self._oldest_turn)))
        self._turns = newest
        slots = max(len(self._table.levels), 1)
        kept = (turns >= 0) & (taken - turns <= slots)
        return SavedEvidence(late, np.where(kept, turns % slots, -1), self._table)

    def _grow_table(self, waiting: int) -> None:
        """Make the ring hold the evidence of this many rows at once, as far as its limit allows."""
        old = self._table.levels
        if len(old) >= min(waiting, self._most_slots):
            return
        slots = min(max(waiting, 2 * len(old)), self._most_slots)
        self._table.levels = np.zeros((slots, *old.shape[1:]), np.uint8)
        turns = np.arange(max(self._turns - len(old), 0), self._turns)
        self._table.levels[turns % slots] = old[turns % max(len(old), 1)]

    def _forget(self, count: int) -> None:
        """Drop the oldest `count` waiting rows, whose labels have now arrived."""
        self._learned += count
        while count:
            rows = self._waiting.popleft()
            if len(rows) > count:
                self._waiting.appendleft(rows.take(np.arange(count, len(rows))))
            count -= min(count, len(rows))
