"""Noticing that a producer's open transaction holds an input back.

Lag is counted to the stable end, which stops at that transaction, so it stays at 0.
"""

from collections.abc import Container, Sequence
from typing import NamedTuple

from ..kafka.port import Cluster, Offsets, Partition
from ..metrics.monitor import Monitor
from ..runtime.clock import Clock

BLOCKED_AFTER_S = 10  # shorter transactions are ordinary
LOOK_EVERY_S = 5


class _Block(NamedTuple):
    """A stretch of a partition that an open transaction keeps from being read."""

    offsets: int  # between the stable end and the latest one
    since: float


class BlockedInput:
    """Tells the monitor how many offsets of each input are blocked, and for how long."""

    def __init__(
        self, cluster: Cluster, inputs: Container[str], monitor: Monitor, clock: Clock
    ) -> None:
        self._cluster = cluster
        self._inputs = inputs
        self._monitor = monitor
        self._clock = clock
        self._ends: Offsets = {}
        self._blocks: dict[Partition, _Block] = {}
        self._next_look = 0.0

    def note(self, stable_ends: Offsets) -> None:
        """Compare these ends with the last ones. Ask Kafka only about those that stood still."""
        now = self._clock.monotonic()
        ends = {p: end for p, end in stable_ends.items() if p.topic in self._inputs}
        unmoved = [p for p, end in ends.items() if end == self._ends.get(p)]
        self._ends = ends
        self._blocks = {p: block for p, block in self._blocks.items() if p in unmoved}
        if unmoved and now >= self._next_look:
            self._next_look = now + LOOK_EVERY_S
            self._blocks = self._find_blocks(unmoved, now)
        blocked = dict.fromkeys(ends, (0, 0.0))
        for partition, block in self._blocks.items():
            if now - block.since >= BLOCKED_AFTER_S:
                blocked[partition] = block.offsets, now - block.since
        self._monitor.blocked(blocked)

    def _find_blocks(self, partitions: Sequence[Partition], now: float) -> dict[Partition, _Block]:
        """Find the partitions with records past their stable end, and since when they have had."""
        blocks = {}
        for partition, latest in self._cluster.offsets(partitions, "latest").items():
            if latest > self._ends[partition]:
                since = self._blocks[partition].since if partition in self._blocks else now
                blocks[partition] = _Block(latest - self._ends[partition], since)
        return blocks
