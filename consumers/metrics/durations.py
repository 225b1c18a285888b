"""Histograms of how long records took, and of how late labels came."""

from typing import NamedTuple

import numpy as np

from stream_nb.records.batch import Floats, Indices

_HOUR, _DAY = 3600, 86_400
LATENCY_BOUNDS_S = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, _HOUR)
DELAY_BOUNDS_S = (
    *(0.1, 1, 2, 5, 15, 60, 300, 900),
    *(hours * _HOUR for hours in (1, 3, 6, 12)),
    *(days * _DAY for days in (1, 2, 4, 7, 14, 30, 90)),
)
# A producer's clock may run a little ahead. Further in the future, a timestamp is no send time.
_CLOCK_SKEW_S = 60


class Durations(NamedTuple):
    bounds: tuple[float, ...]
    counts: Indices  # by bucket; the last has no bound
    seconds: float

    @classmethod
    def empty(cls, bounds: tuple[float, ...]) -> "Durations":
        return cls(bounds, np.zeros(len(bounds) + 1, np.int64), 0.0)

    @property
    def mean(self) -> float | None:
        return self.seconds / int(self.counts.sum()) if self.counts.any() else None

    def plus(self, seconds: Floats) -> "Durations":
        counts = np.bincount(np.searchsorted(self.bounds, seconds), minlength=len(self.counts))
        return Durations(self.bounds, self.counts + counts, self.seconds + float(seconds.sum()))


def latencies(timestamps_ms: Indices, now: float) -> Floats:
    waits = now - timestamps_ms / 1000
    return np.maximum(waits[(timestamps_ms > 0) & (waits > -_CLOCK_SKEW_S)], 0)
