"""Record time that one absurd timestamp cannot move."""

import numpy as np

from stream_nb.records.batch import Indices

NEVER = -(2**62)


def steadied(stamps: Indices, before: int | None) -> Indices:
    """The median of each timestamp and its neighbours, which leaves a rising series as it is.

    >>> steadied(np.array([10, 9999, 12, 13, 0, 15]), None).tolist()
    [10, 12, 13, 12, 13, 15]
    """
    if before is None:  # a first record can only be doubted for having no time at all
        before = int(stamps[0] if stamps[0] > 0 else stamps[:2].max())
    padded = np.concatenate([[before], stamps, stamps[-1:]])
    earlier, later = padded[:-2], padded[2:]
    return np.clip(stamps, np.minimum(earlier, later), np.maximum(earlier, later))


class RecordClock:
    """One partition's time, in milliseconds. It takes two records in a row to move it forward."""

    def __init__(self) -> None:
        self.watermark = NEVER
        self.reached = NEVER  # unlike the watermark, it goes back when old records follow new ones
        self._last: int | None = None

    def read(self, stamps: Indices, now: int) -> tuple[Indices, Indices, Indices]:
        """For each record: its time; that or the watermark, whichever is later; the watermark."""
        stamps = np.minimum(stamps, now)
        times = steadied(stamps, self._last)
        previous = np.concatenate([[NEVER if self._last is None else self._last], stamps[:-1]])
        marks = np.maximum(np.maximum.accumulate(np.minimum(stamps, previous)), self.watermark)
        self.watermark, self._last = int(marks[-1]), int(stamps[-1])
        self.reached = min(self._last, int(previous[-1]))
        return times, np.maximum(times, marks), marks
