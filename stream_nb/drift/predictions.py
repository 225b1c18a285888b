"""Prediction drift: a class is predicted more or less often than it was."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from stream_nb.drift.alarm import Alarm
from stream_nb.drift.episodes import Episodes
from stream_nb.drift.term_bins import BINS, MISSING_BIN, TermBins
from stream_nb.drift.windows import (
    BLOCK,
    PSI,
    PSI_WORTH_AN_ALARM,
    SIGNIFICANCE,
    UNTESTED,
    Windows,
    advance,
    alarm_deviations,
)
from stream_nb.kernels.jit import compiled, entry_point
from stream_nb.model.scores import Scores
from stream_nb.records.batch import Codes, Floats, Indices

_WINDOW_BLOCKS = (2, 6, 16)  # a rare class needs the long ones
_TAKEOVER_BLOCKS = 3
_TAKEOVER_RISE = 0.5  # in a class's share
# A class's counts: its predictions, those of other classes, and the sum of its probabilities.
_SAID, _OTHERS, _CHANCES = range(3)
_TESTED_COUNTS = 2
_ODDS_WORTH_AN_ALARM = 2.5
_CONFIRMING_ODDS = 1.3
MOST_SETTLING = 100_000  # records
_SMALLEST_SHARE = 1e-5  # keeps the odds of a class that is never predicted finite


class _Change(NamedTuple):
    """A change in one class's share of the predictions. The greater of two is the one to tell."""

    rose: bool
    log_odds: float  # how far they moved, either way
    bin: int
    before: float
    after: float
    psi: float


class PredictionDrift:
    """Tests each class's share of the predictions against its reference, over three windows.

    Those tests ask much of a bursty stream, and restart at each burst. So a fourth window watches
    for a takeover: a rise so large that it needs no test, as when the labels are swapped.
    """

    def __init__(self) -> None:
        self.windows = tuple(Windows.empty(BINS, 3, blocks) for blocks in _WINDOW_BLOCKS)
        self.takeover = Windows.empty(BINS, 3, _TAKEOVER_BLOCKS)
        self.classes = TermBins()
        self.episodes = Episodes()
        self._block = np.zeros((BINS, 3))
        self._filled = 0
        self._settling = 0  # records that are still to be left out
        self._results = np.empty((len(self.windows) + 1, 2, BINS))  # the takeover's come last

    def update(self, scores: Scores) -> list[Alarm]:
        """Take a batch's predictions, and return the alarms of the blocks that they complete."""
        records = len(scores.predicted)
        rows = self._settled(scores)
        if len(rows) < records:
            scores = scores.take(rows)
        slots = np.arange(len(scores.classes), dtype=np.int32)
        class_bins = self.classes.of(slots, scores.classes)
        said = np.append(class_bins, np.int32(MISSING_BIN)).take(scores.predicted)
        chances = np.require(scores.probabilities, np.float64, ["C", "W"])
        alarms = []
        end = 0
        while end < len(said):
            taken, significant = _take_rows(
                said[end:],
                chances[end:],
                class_bins,
                self._block,
                self._filled,
                (*self.windows, self.takeover),
                alarm_deviations(len(slots)),
                self._results,
            )
            end += taken
            self._filled = (self._filled + taken) % BLOCK
            if significant:
                recent = scores.predicted[max(end - BLOCK, 0) : end]
                alarms += self._accept_change(rows.item(end - 1), recent, scores.classes)
        self.episodes.records += records
        return alarms

    def _settled(self, scores: Scores) -> Indices:
        """Return the rows after a warm-up without predictions, and after as many again.

        Late labels take that long once more to judge the model's first predictions, and so tune it.
        """
        rows = np.flatnonzero(scores.informed)
        self._settling = min(self._settling + len(scores.predicted) - len(rows), MOST_SETTLING)
        skipped = min(self._settling, len(rows))
        self._settling -= skipped
        return rows[skipped:]

    def _accept_change(self, row: int, recent: Codes, classes: Sequence[str]) -> list[Alarm]:
        """Restart the windows if the block up to `row` shows a change, and alarm if it is new."""
        takeover = max(_changes([self.takeover], self._results[-1:]), default=None)
        change = takeover or max(_changes(self.windows, self._results[:-1]), default=None)
        if change is None:
            return []
        is_new = self.episodes.add_change("predictions", row, change.psi)
        if takeover:
            is_new |= self.episodes.add_change("takeover", row, change.psi)
        for windows in self.windows:
            windows.restart(slice(None))
        if takeover or is_new:
            self.takeover.restart(slice(None))
        if not is_new:
            return []
        measure = f"the share of predictions of {self.classes.name(change.bin, recent, classes)}"
        return [Alarm(row, "prediction", None, measure, change.before, change.after)]


def _changes(lengths: Sequence[Windows], results: Floats) -> Iterator[_Change]:
    """Yield the last test's significant changes that are also large, and not mere learning."""
    for windows, result in zip(lengths, results, strict=True):
        for bin in np.flatnonzero(result[SIGNIFICANCE, :MISSING_BIN] >= 1).tolist():
            before, chance_before = _shares(windows.reference[bin])
            after, chance_after = _shares(windows.current[bin])
            moved = _log_odds(after) - _log_odds(before)
            chance_moved = _log_odds(chance_after) - _log_odds(chance_before)
            psi = result.item(PSI, bin)
            large = abs(moved) >= math.log(_ODDS_WORTH_AN_ALARM) or psi >= PSI_WORTH_AN_ALARM
            # A model that is still learning grows bolder about a class, on the same traffic.
            # Its mean probability for the class then stays where it was.
            confirmed = math.copysign(1, moved) * chance_moved >= math.log(_CONFIRMING_ODDS)
            if large and confirmed:
                yield _Change(moved > 0, abs(moved), bin, before, after, psi)


@entry_point
def _take_rows(
    said: Codes,
    chances: Floats,
    class_bins: Codes,
    block: Floats,
    filled: int,
    windows: tuple[Windows, ...],
    deviations: float,
    results: Floats,
) -> tuple[int, bool]:
    """Count predictions into blocks and test each, until one has a significant result.

    Return how many rows were taken, and whether it stopped at such a block. The last of the
    `windows` is the takeover's.
    """
    for row in range(len(said)):
        block[said[row], _SAID] += 1
        for c in range(len(class_bins)):
            block[class_bins[c], _CHANCES] += chances[row, c]
        if (filled + row + 1) % BLOCK:
            continue
        for bin in range(BINS):
            block[bin, _OTHERS] = BLOCK - block[bin, _SAID]
        significant = False
        for length in range(len(windows)):
            advance(windows[length], block, _TESTED_COUNTS, deviations, results[length])
            if length == len(windows) - 1:
                _judge_by_rise(windows[length], results[length, SIGNIFICANCE])
            for bin in range(MISSING_BIN):
                significant |= results[length, SIGNIFICANCE, bin] >= 1
        block[:] = 0
        if significant:
            return row + 1, True
    return len(said), False


@compiled
def _judge_by_rise(windows: Windows, significance: Floats) -> None:
    """Replace each class's significance with the rise of its share, which is 1 at a takeover."""
    for bin in range(MISSING_BIN):
        if significance[bin] != UNTESTED:
            said = windows.reference[bin, _SAID]
            before = said / (said + windows.reference[bin, _OTHERS])
            after = windows.current[bin, _SAID] / (_TAKEOVER_BLOCKS * BLOCK)
            significance[bin] = (after - before) / _TAKEOVER_RISE


def _shares(counts: Floats) -> tuple[float, float]:
    """Return a class's share of the predictions, and its mean probability."""
    records = counts[_SAID] + counts[_OTHERS]
    return float(counts[_SAID] / records), float(counts[_CHANCES] / records)


def _log_odds(share: float) -> float:
    return math.log((max(share, 0) + _SMALLEST_SHARE) / (max(1 - share, 0) + _SMALLEST_SHARE))
