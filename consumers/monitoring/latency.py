"""How long records took, from their Kafka timestamps to their commit."""

from typing import NamedTuple

import numpy as np

from stream_nb.records.batch import Indices

BOUNDS_S = np.array([0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 3600])
# A producer's clock may run a little ahead. Further in the future, a timestamp is no send time.
_CLOCK_SKEW_S = 60


class Latency(NamedTuple):
    counts: Indices = np.zeros(len(BOUNDS_S) + 1, np.int64)  # by bucket; the last has no bound
    seconds: float = 0.0

    def plus(self, timestamps_ms: Indices, now: float) -> "Latency":
        waits = now - timestamps_ms / 1000
        waits = np.maximum(waits[(timestamps_ms > 0) & (waits > -_CLOCK_SKEW_S)], 0)
        counts = np.bincount(BOUNDS_S.searchsorted(waits), minlength=len(self.counts))
        return Latency(self.counts + counts, self.seconds + float(waits.sum()))
