"""What POST /predict has answered."""

import numpy as np

from .durations import Durations

_BOUNDS_S = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
_STATUSES = (200, 400, 401, 408, 413, 503)


class Requests:
    """Only the server's loop writes it, so an answer never waits for the worker's lock."""

    def __init__(self) -> None:
        self.by_status = dict.fromkeys(_STATUSES, 0)
        self.durations = Durations.empty(_BOUNDS_S)

    def add(self, status: int, seconds: float) -> None:
        self.by_status[status] += 1
        if status == 200:
            self.durations = self.durations.plus(np.array([seconds]))
