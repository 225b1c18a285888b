"""Whether each class is still predicted as often as it was."""

import math

import numpy as np

from stream_nb.drift.alarm import Alarm
from stream_nb.drift.term_bins import BINS, MISSING_BIN, TermBins
from stream_nb.drift.windows import BLOCK, PSI_WORTH_AN_ALARM, Windows, advance, alarm_deviations
from stream_nb.model.scores import Scores
from stream_nb.records.batch import Floats, Indices, recode

_WINDOW_BLOCKS = (2, 6, 16)  # a rare class needs the long ones
_SAID, _OTHERS, _CHANCES = range(3)
_ODDS_WORTH_AN_ALARM = 2.5
_CONFIRMING_ODDS = 1.3
_MOST_SETTLING = 100_000  # records


class PredictionDrift:
    """Each class is tested against the rest."""

    def __init__(self) -> None:
        self.windows = [Windows.empty(BINS, 3, blocks) for blocks in _WINDOW_BLOCKS]
        self.classes = TermBins()
        self._block = np.zeros((BINS, 3))
        self._filled = self._settling = 0
        self._result = np.empty((2, BINS))

    def update(self, scores: Scores) -> list[Alarm]:
        rows = self._settled(scores)
        scores = scores if len(rows) == len(scores.predicted) else scores.take(rows)
        slots = np.arange(len(scores.classes), dtype=np.int32)
        class_bins = self.classes.of(slots, scores.classes)
        said = recode(scores.predicted, class_bins) % BINS
        alarms, start = [], 0
        while start < len(said):
            end = min(len(said), start + BLOCK - self._filled)
            chances = np.ones(end - start) @ scores.probabilities[start:end]
            self._block[:, _SAID] += np.bincount(said[start:end], minlength=BINS)
            self._block[:, _CHANCES] += np.bincount(class_bins, chances, BINS)
            self._filled = (self._filled + end - start) % BLOCK
            if not self._filled and (change := self._test_block(len(slots))):
                bin, before, after = change
                name = self.classes.name(bin, scores.predicted[start:end], scores.classes)
                measure = f"the share of predictions of {name}"
                alarms.append(Alarm(rows.item(end - 1), "prediction", None, measure, before, after))
            start = end
        return alarms

    def _settled(self, scores: Scores) -> Indices:
        """The rows after a warm-up without predictions, and after as many again.

        Late labels take that long once more to judge the model's first predictions, and so tune it.
        """
        rows = np.flatnonzero(scores.informed)
        self._settling = min(self._settling + len(scores.predicted) - len(rows), _MOST_SETTLING)
        skipped = min(self._settling, len(rows))
        self._settling -= skipped
        return rows[skipped:]

    def _test_block(self, classes: int) -> tuple[int, float, float] | None:
        """The bin whose odds rose the most, or else fell, with its share before and after."""
        block, self._block = self._block, np.zeros_like(self._block)
        block[:, _OTHERS] = BLOCK - block[:, _SAID]
        deviations, changes = alarm_deviations(classes), []
        for windows in self.windows:
            advance(windows, block, 2, deviations, self._result)
            for bin in np.flatnonzero(self._result[0, :MISSING_BIN] >= 1).tolist():
                before, after = _shares(windows.reference[bin]), _shares(windows.current[bin])
                odds, chance_odds = (_log_odds(after[i]) - _log_odds(before[i]) for i in (0, 1))
                large = abs(odds) >= math.log(_ODDS_WORTH_AN_ALARM)
                # A model that is still learning grows bolder about a class, on the same traffic.
                # Its mean probability for the class then stays where it was.
                confirmed = math.copysign(1, odds) * chance_odds >= math.log(_CONFIRMING_ODDS)
                if confirmed and (large or self._result[1, bin] >= PSI_WORTH_AN_ALARM):
                    changes.append((odds > 0, abs(odds), bin, before[0], after[0]))
        if not changes:
            return None
        for windows in self.windows:
            windows.restart(slice(None))
        return max(changes)[2:]


def _shares(counts: Floats) -> tuple[float, float]:
    """The class's share of the predictions, and its mean probability."""
    records = counts[_SAID] + counts[_OTHERS]
    return float(counts[_SAID] / records), float(counts[_CHANCES] / records)


def _log_odds(share: float) -> float:
    return math.log((max(share, 0) + 1e-5) / (max(1 - share, 0) + 1e-5))
