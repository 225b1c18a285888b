"""The records that a worker has read ahead, and their release in time order.

A record's time is its `record.time`, or its Kafka timestamp if that is earlier or it has no other.
All times are in milliseconds.
"""

from collections.abc import Collection, Sequence

import numpy as np

from stream_nb.join.clock import BURST, FOREVER, NEVER, steadied
from stream_nb.records.batch import Indices
from stream_nb.records.messages import NO_MESSAGES, Messages, Offsets, Partition

from ...kafka.partition_queue import PartitionQueue, Timed, merge_by_time
from ...model_store.learning_log import Watermark

_LIVE_MS = 60_000
_HELD_RECORDS = 4 * BURST  # in each partition
_HELD_BYTES = 64 * 2**20  # in all


class _Queue(PartitionQueue):
    """A partition's held records, with times that a burst from a wrong clock cannot move."""

    def __init__(self, slack: int) -> None:
        super().__init__()
        self._slack = slack
        self._given_times = np.empty(0, np.int64)
        # The first record cannot be part of a burst: many follow it, or did, with no jump since.
        self.backed = False

    def add(self, polled: Messages, times: Indices, now: int) -> None:
        """Queue polled records, and work out again the never-falling times that order them all."""
        self.append(polled)
        self._given_times = np.concatenate([self._given_times, times])
        steady = steadied(np.clip(self._given_times, -1, now), self._slack)
        # A record must not hold up an older one behind it, so it takes that one's time.
        self.times = np.minimum.accumulate(steady[::-1])[::-1]
        self.backed |= len(self.times) > BURST

    def pop(self, count: int) -> Timed:
        """Remove the first records, and note whether the next one's time can still be trusted."""
        jumped = count == len(self.times) or self._jumps_within(count + 1)
        popped = super().pop(count)
        self._given_times = self._given_times[count:]
        self.backed = len(self.times) > BURST or (self.backed and not jumped)
        return popped

    def _jumps_within(self, count: int) -> bool:
        """Tell whether time leaps ahead by more than the slack among the first `count` records."""
        clocks = self.times[:count], self.messages.times[:count]
        return any(np.diff(times).max() > self._slack for times in clocks)


class Backlog:
    """The held records of one assignment's input partitions."""

    def __init__(self, inputs: Sequence[Partition], window: int) -> None:
        """Start empty. A partition's watermark lies at least `window` ahead of its next record."""
        self._window = window
        self._queues = {partition: _Queue(window) for partition in inputs}
        self._last_released: dict[Partition, int] = {}  # as times
        self.watermark = NEVER  # records up to this time may be released
        # While this is set, old records wait even if they were produced just now.
        self.catching_up = True

    def __len__(self) -> int:
        return sum(len(queue.times) for queue in self._queues.values())

    @property
    def partitions(self) -> Collection[Partition]:
        return self._queues.keys()

    @property
    def first_held(self) -> Offsets:
        return {p: queue.messages.offsets.item(0) for p, queue in self._holding.items()}

    @property
    def full(self) -> Collection[Partition]:
        """The partitions that hold their share of the memory, or enough records."""
        return {
            partition
            for partition, queue in self._holding.items()
            if len(queue.times) >= _HELD_RECORDS or queue.bytes * len(self._queues) >= _HELD_BYTES
        }

    def add(self, partition: Partition, polled: Messages, times: Indices, now: int) -> None:
        self._queues[partition].add(polled, times, now)

    def has_ready(self, now: int) -> bool:
        return any(self._count_ready(queue, now) for queue in self._holding.values())

    def release(self, now: int, limit: int) -> Messages:
        """Remove up to `limit` of the earliest records that may go on, and return them in order."""
        ready = [queue.times[: self._count_ready(queue, now)] for queue in self._holding.values()]
        if not any(map(len, ready)):
            return NO_MESSAGES
        last_time = int(np.sort(np.concatenate(ready))[:limit][-1])
        parts = []
        for partition, queue in self._holding.items():
            count = min(self._count_ready(queue, now), queue.count_until(last_time), limit)
            if count:
                parts.append(queue.pop(count))
                self._last_released[partition] = int(parts[-1].times[-1])
                limit -= count
        return merge_by_time(parts).messages

    def read_until(self, partition: Partition) -> int:
        """Return the time of the last record that was read from the partition."""
        times = self._queues[partition].times
        return int(times[-1]) if len(times) else self._last_released.get(partition, NEVER)

    def watermarks(self, ends: Offsets, min_records: int) -> dict[Partition, Watermark]:
        """Say how far each partition lets the others go: a window, and at least `min_records`."""
        window = self._window
        # Rounded, so that live traffic changes them only now and then.
        watermarks = {
            partition: Watermark((time // window + 2) * window, NEVER)
            for partition, time in self._last_released.items()
        }
        for partition, queue in self._holding.items():
            until = max(int(queue.times[0]) + window, int(queue.times[:min_records][-1]))
            # Fewer might all be from a wrong clock, with older records behind them.
            many = len(queue.times) > BURST
            # A transaction's marker may take the last offset.
            whole = queue.messages.offsets[-1] + 2 >= ends.get(partition, FOREVER)
            earliest = int(queue.messages.times.min()) if many or whole else NEVER
            watermarks[partition] = Watermark(until, earliest, queue.backed)
        return watermarks

    @property
    def _holding(self) -> dict[Partition, _Queue]:
        return {partition: queue for partition, queue in self._queues.items() if len(queue.times)}

    def _count_ready(self, queue: _Queue, now: int) -> int:
        """Count the records up to the watermark, or all of them if the rest are live."""
        count = queue.count_until(self.watermark)
        if count == len(queue.times):
            return count
        happened_just_now = queue.times[count] >= now - _LIVE_MS
        produced_just_now = queue.messages.times[count:].min() >= now - _LIVE_MS
        rest_is_live = happened_just_now or (produced_just_now and not self.catching_up)
        return len(queue.times) if rest_is_live else count
