"""Whether each class is still predicted as often as it was."""

import math

import numpy as np

from stream_nb.drift.alarm import Alarm
from stream_nb.drift.term_bins import BINS, MISSING_BIN, TermBins
from stream_nb.drift.windows import BLOCK, PSI_WORTH_AN_ALARM, Windows, advance, alarm_deviations
from stream_nb.kernels.jit import entry_point
from stream_nb.model.scores import Scores
from stream_nb.records.batch import Codes, Floats, Indices, recode

_WINDOW_BLOCKS = (2, 6, 16)  # a rare class needs the long ones
_SAID, _OTHERS, _CHANCES = range(3)
_ODDS_WORTH_AN_ALARM = 2.5
_CONFIRMING_ODDS = 1.3
_MOST_SETTLING = 100_000  # records


class PredictionDrift:
    """Each class is tested against the rest."""

    def __init__(self) -> None:
        self.windows = tuple(Windows.empty(BINS, 3, blocks) for blocks in _WINDOW_BLOCKS)
        self.classes = TermBins()
        self._block = np.zeros((BINS, 3))
        self._filled = self._settling = 0
        self._results = np.empty((len(self.windows), 2, BINS))

    def update(self, scores: Scores) -> list[Alarm]:
        rows = self._settled(scores)
        scores = scores if len(rows) == len(scores.predicted) else scores.take(rows)
        slots = np.arange(len(scores.classes), dtype=np.int32)
        class_bins = self.classes.of(slots, scores.classes)
        said = recode(scores.predicted, class_bins) % BINS
        chances = np.require(scores.probabilities, np.float64, ["C", "W"])
        alarms, end, deviations = [], 0, alarm_deviations(len(slots))
        while end < len(said):
            tests = self._block, self._filled, self.windows, deviations, self._results
            taken, significant = _take_rows(said[end:], chances[end:], class_bins, *tests)
            end, self._filled = end + taken, (self._filled + taken) % BLOCK
            if significant and (change := self._change()):
                (bin, before, after), start = change, max(end - BLOCK, 0)
                name = self.classes.name(bin, scores.predicted[start:end], scores.classes)
                measure = f"the share of predictions of {name}"
                alarms.append(Alarm(rows.item(end - 1), "prediction", None, measure, before, after))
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

    def _change(self) -> tuple[int, float, float] | None:
        """The bin whose odds rose the most, or else fell, with its share before and after."""
        changes = []
        for windows, result in zip(self.windows, self._results, strict=True):
            for bin in np.flatnonzero(result[0, :MISSING_BIN] >= 1).tolist():
                before, after = _shares(windows.reference[bin]), _shares(windows.current[bin])
                odds, chance_odds = (_log_odds(after[i]) - _log_odds(before[i]) for i in (0, 1))
                large = abs(odds) >= math.log(_ODDS_WORTH_AN_ALARM)
                # A model that is still learning grows bolder about a class, on the same traffic.
                # Its mean probability for the class then stays where it was.
                confirmed = math.copysign(1, odds) * chance_odds >= math.log(_CONFIRMING_ODDS)
                if confirmed and (large or result[1, bin] >= PSI_WORTH_AN_ALARM):
                    changes.append((odds > 0, abs(odds), bin, before[0], after[0]))
        if not changes:
            return None
        for windows in self.windows:
            windows.restart(slice(None))
        return max(changes)[2:]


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
    """How many it took, and whether it stopped at a block with a significant result."""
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
            advance(windows[length], block, 2, deviations, results[length])
            for bin in range(MISSING_BIN):
                significant |= results[length, 0, bin] >= 1
        block[:] = 0
        if significant:
            return row + 1, True
    return len(said), False


def _shares(counts: Floats) -> tuple[float, float]:
    """The class's share of the predictions, and its mean probability."""
    records = counts[_SAID] + counts[_OTHERS]
    return float(counts[_SAID] / records), float(counts[_CHANCES] / records)


def _log_odds(share: float) -> float:
    return math.log((max(share, 0) + 1e-5) / (max(1 - share, 0) + 1e-5))
