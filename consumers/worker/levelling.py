"""Keeps all workers' input partitions level in record time while they read a backlog.

Unlevelled, a key's history would hold records and labels from the future of the record that is
being predicted. Each worker holds back what it has read ahead, and tells its peers through the
learning log how far each of its partitions lets them go. A live record is never held back.
"""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
import structlog

from stream_nb.join.clock import BURST, MAX_SLACK, NEVER, steadied
from stream_nb.join.joiner import FOREVER
from stream_nb.records.messages import NO_MESSAGES, Messages, Offsets, Partition
from stream_nb.records.messages import concatenate_messages as concatenate

from ..model_store.learning_log import Level

log = structlog.get_logger()

_WINDOWS_A_WAIT = 32
_LEAST_RECORDS = 100  # that the slowest partition gains in a round, however sparse it is
_HELD_RECORDS, _HELD_BYTES = 4 * BURST, 64 * 2**20  # of each partition; of all
_PATIENCE_MS = 60_000


class _Queue:
    def __init__(self, slack: int) -> None:
        self._slack = slack
        # Whether its first time cannot be a burst's: many follow it, or did, with no jump since.
        self.backed = False
        self.messages, self.bytes = NO_MESSAGES, 0
        self.times = np.empty(0, np.int64)  # steadied, and never falling

    def add(self, messages: Messages, now: int) -> None:
        self.messages = concatenate([self.messages, messages]) if self.messages else messages
        self.bytes += messages.size
        times = steadied(np.clip(self.messages.times, -1, now), self._slack)
        self.times = np.minimum.accumulate(times[::-1])[::-1]
        self.backed |= len(times) > BURST

    def pop(self, count: int) -> Messages:
        first, rest = slice(count), slice(count, None)
        popped, self.messages = self.messages.take(first), self.messages.take(rest)
        jumped = count == len(self.times) or np.diff(self.times[: count + 1]).max() > self._slack
        self.times, self.bytes = self.times[rest], self.bytes - popped.size
        self.backed = len(self.times) > BURST or (self.backed and not jumped)
        return popped


class Leveller:
    """For one assignment. Times are in milliseconds."""

    def __init__(self, inputs: Sequence[Partition], wait: int) -> None:
        self._window = max(wait // _WINDOWS_A_WAIT, MAX_SLACK)
        self._queues = {partition: _Queue(self._window) for partition in inputs}
        self._gate, self._moved = NEVER, FOREVER  # the time up to which records pass; since when
        self._ends: Offsets = {}
        self._passed: Offsets = {}  # the time of each partition's last record that passed
        self._told: dict[Partition, Level] = {}
        self._patient = True

    @property
    def first_held(self) -> Offsets:
        return {p: queue.messages.offsets.item(0) for p, queue in self._holding.items()}

    @property
    def full(self) -> Collection[Partition]:
        """The partitions to read no further for now."""
        return {
            partition
            for partition, queue in self._holding.items()
            if len(queue.times) >= _HELD_RECORDS or queue.bytes * len(self._queues) >= _HELD_BYTES
        }

    def has_ready(self, now: int) -> bool:
        return any(self._ready(queue, now) for queue in self._holding.values())

    def pass_on(self, polled: Messages, now: int, limit: int) -> Messages:
        """Take these in. Returns the join's, and up to `limit` records whose time has come."""
        others = []
        for partition, messages in polled.by_partition():
            if partition in self._queues:
                self._queues[partition].add(messages, now)
            else:
                others.append(messages)
        ready = {p: q.times[:n] for p, q in self._holding.items() if (n := self._ready(q, now))}
        if not ready:
            return concatenate(others)
        self._moved = FOREVER
        last = np.sort(np.concatenate([*ready.values()]))[:limit][-1]
        ready = {p: times[: times.searchsorted(last, "right")] for p, times in ready.items()}
        parts, turns = [], []
        for partition, times in ready.items():
            if count := min(len(times), limit):
                parts.append(self._queues[partition].pop(count))
                turns.append(times[:count])
                self._passed[partition], limit = int(times[count - 1]), limit - count
        merged = concatenate(parts).take(np.argsort(np.concatenate(turns), kind="stable"))
        return concatenate([*others, merged])

    def take_news(self) -> dict[Partition, Level]:
        """The levels that peers have yet to hear. All that has passed must be committed."""
        news = {p: level for p, level in self._levels().items() if level != self._told.get(p)}
        self._told |= news
        return news

    def advance(
        self, ends: Offsets, read: Offsets, levels: Mapping[Partition, Level], now: int
    ) -> None:
        """Let records pass as far as every input partition with a backlog allows."""
        self._ends = ends
        behind = {p for p, end in ends.items() if read.get(p, 0) < end} | self._holding.keys()
        untils = {p: levels[p].until if p in levels else NEVER for p in behind}
        gate = min(untils.values(), default=self._gate)
        if gate != self._gate:
            self._gate, self._moved, self._patient = gate, now, True
        self._moved = min(self._moved, now) if self._holding else FOREVER
        if self._patient and now - self._moved >= _PATIENCE_MS:
            self._patient = False
            slowest = str(min(untils, key=untils.__getitem__))
            log.warning("a partition's backlog is not moving; going on without it", slowest=slowest)

    @property
    def _holding(self) -> dict[Partition, _Queue]:
        return {partition: queue for partition, queue in self._queues.items() if len(queue.times)}

    def _ready(self, queue: _Queue, now: int) -> int:
        passing = int(queue.times.searchsorted(self._gate, "right"))
        rest_is_live = passing < len(queue.times) and queue.times[passing] >= now - MAX_SLACK
        return len(queue.times) if rest_is_live or not self._patient else passing

    def _levels(self) -> dict[Partition, Level]:
        # Rounded, so that live traffic has news only now and then.
        window = self._window
        levels = {p: Level((t // window + 2) * window, NEVER) for p, t in self._passed.items()}
        for partition, queue in self._holding.items():
            times, messages = queue.times, queue.messages
            until = max(int(times[0]) + window, int(times[:_LEAST_RECORDS][-1]))
            # Fewer might all be from a wrong clock, with older records behind them.
            many = len(times) > BURST
            whole = messages.offsets[-1] + 1 >= self._ends.get(partition, FOREVER) - 1
            earliest = int(messages.times.min()) if many or whole else NEVER
            levels[partition] = Level(until, earliest, queue.backed)
        return levels


def unread_from(levels: Mapping[Partition, Level], clocks: Offsets) -> Offsets:
    """For each partition, a time that no unread record precedes. It is never past a sure one."""
    sure = max([NEVER, *clocks.values(), *(lv.earliest for lv in levels.values() if lv.backed)])
    return {partition: min(level.earliest, sure) for partition, level in levels.items()}
