"""How right the model has been lately, and whether that has got worse."""

import numpy as np
from river.drift import ADWIN

from stream_nb.records.batch import Mask

WINDOW = 1000


class RecentAccuracy:
    def __init__(self) -> None:
        self._window = np.empty(0, np.bool_)
        self._errors = ADWIN()

    @property
    def accuracy(self) -> float:
        """Over the last WINDOW labels."""
        return float(self._window.mean())

    def update(self, right: Mask) -> int:
        """The number of times that ADWIN saw the error rate rise."""
        self._window = np.concatenate([self._window, right])[-WINDOW:]
        alarms = 0
        for wrong in (~right).tolist():
            before = self._errors.estimation
            self._errors.update(wrong)
            alarms += self._errors.drift_detected and self._errors.estimation > before
        return alarms
