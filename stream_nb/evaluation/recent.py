"""How right the model has been lately, and whether that has got worse."""

import numpy as np

# `river.drift.ADWIN` wraps this window, but forgets everything after any change, even a welcome
# one, and so misses a rise that follows a fall. It also takes seconds to import.
from river._river_rust.drift import AdaptiveWindowing

from stream_nb.records.batch import Mask

WINDOW = 1000


class RecentAccuracy:
    def __init__(self) -> None:
        self._window = np.empty(0, np.bool_)
        self._errors = AdaptiveWindowing(0.002, 32, 5, 5, 10)

    @property
    def accuracy(self) -> float:
        """Over the last WINDOW labels."""
        return float(self._window.mean())

    def update(self, right: Mask) -> list[int]:
        """Where ADWIN saw the error rate rise."""
        self._window = np.concatenate([self._window, right])[-WINDOW:]
        alarms = []
        for index, wrong in enumerate((~right).tolist()):
            before = self._error_rate()
            if self._errors.update(wrong) and self._error_rate() > before:
                alarms.append(index)
        return alarms

    def _error_rate(self) -> float:
        return self._errors.get_total() / max(self._errors.get_width(), 1)
