"""Histograms of how long records and requests took, and of how late labels came."""

from typing import NamedTuple

import numpy as np

from stream_nb.records.batch import Floats, Indices

_HOUR = 3600
_DAY = 24 * _HOUR
LATENCY_BOUNDS_S = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, _HOUR)
DELAY_BOUNDS_S = (
    *(0.1, 1, 2, 5, 15, 60, 300, 900),
    *(hours * _HOUR for hours in (1, 3, 6, 12)),
    *(days * _DAY for days in (1, 2, 4, 7, 14, 30, 90)),
)
_REQUEST_BOUNDS_S = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
_STATUSES = (200, 400, 401, 408, 413, 422, 503)
# A producer's clock may run a little ahead. Further in the future, a timestamp is no send time.
_CLOCK_SKEW_S = 60


class Durations(NamedTuple):
    """A histogram of seconds. It is immutable, so that another thread can read it unlocked."""

    bounds: tuple[float, ...]
    counts: Indices  # by bucket; the last has no bound
    seconds: float  # their sum

    @classmethod
    def empty(cls, bounds: tuple[float, ...]) -> "Durations":
        return cls(bounds, np.zeros(len(bounds) + 1, np.int64), 0.0)

    @property
    def mean(self) -> float | None:
        return self.seconds / int(self.counts.sum()) if self.counts.any() else None

    def plus(self, seconds: Floats) -> "Durations":
        """Return a histogram that also counts these durations."""
        counts = np.bincount(np.searchsorted(self.bounds, seconds), minlength=len(self.counts))
        return Durations(self.bounds, self.counts + counts, self.seconds + float(seconds.sum()))


class Requests:
    """The counts and durations of the answers of one POST route.

    Only the server's loop writes it, so an answer never waits for the worker's lock.
    """

    def __init__(self) -> None:
        self.by_status = dict.fromkeys(_STATUSES, 0)
        self.durations = Durations.empty(_REQUEST_BOUNDS_S)

    def add(self, status: int, seconds: float) -> None:
        """Count an answer. Only successes are timed, since quick refusals would flatter."""
        self.by_status[status] += 1
        if status == 200:
            self.durations = self.durations.plus(np.array([seconds]))


def latencies(timestamps_ms: Indices, now: float) -> Floats:
    """Return the seconds since each Kafka timestamp, without those that cannot be a send time."""
    waits = now - timestamps_ms / 1000
    return np.maximum(waits[(timestamps_ms > 0) & (waits > -_CLOCK_SKEW_S)], 0)
