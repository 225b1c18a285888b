"""How much the counters have risen of late."""

from collections import deque
from typing import NamedTuple

from ..metrics.reading import Reading

RECENT_S = 60
_METRICS = (
    "records_total",
    "rejections_total",
    "late_labels_total",
    "unlearned_events_total",
    "waiting_records",
    "recoveries_total",
    "throttled_seconds_total",
)


class _Sample(NamedTuple):
    """The counters at one moment."""

    time: float
    size: float
    counts: dict[str, dict[str, float]]  # by metric, then by its one label


class Recent:
    """A window over the counters: the last minute, stretched back to hold `fewest` items.

    So a slow stream is not judged by one record, and a fault stays in view after traffic stops.
    """

    def __init__(self, fewest: int = 0) -> None:
        self._fewest = fewest
        self._samples = deque([_Sample(0, 0, {})])
        self._now = self._samples[0]

    def add(self, reading: Reading, size: float) -> None:
        """Move the window up to a reading. `size` is the running count of its items."""
        counts = {metric: reading.counts(metric) for metric in _METRICS}
        samples = self._samples
        now = _Sample(reading.time, size, counts)
        self._now = now
        if size != samples[-1].size and abs(now.time - samples[-1].time) >= 1:
            samples.append(now)
        while (
            len(samples) > 1
            and now.time - samples[1].time >= RECENT_S
            and size - samples[1].size >= self._fewest
        ):
            samples.popleft()

    def rise(self, metric: str) -> dict[str, float]:
        """Return how far each of a metric's series rose in the window, largest first, if at all."""
        before = self._samples[0].counts.get(metric, {})
        risen = {label: n - before.get(label, 0) for label, n in self._now.counts[metric].items()}
        return {label: n for label, n in sorted(risen.items(), key=lambda item: -item[1]) if n > 0}
