"""How far record time has safely come: no label from before it is still unread in Kafka."""

from collections.abc import Mapping
from typing import NamedTuple

from stream_nb.join.clock import NEVER
from stream_nb.join.joiner import FOREVER

from ..kafka.port import Offsets, Partition

_QUIET_MS = 5000


class Limit(NamedTuple):
    """What may expire: deadlines before `time`, of slots that arrived by `step`."""

    time: int
    step: int


class Horizon:
    """A partition with a backlog holds time back to its own clock.

    One that has been read to where it ended a moment ago holds back nothing that was waiting then.
    """

    def __init__(self) -> None:
        self._barriers: dict[Partition, tuple[int, Limit]] = {}
        self._ends: Offsets = {}
        self._quiet_since = 0

    def advance(
        self, ends: Offsets, read: Offsets, clocks: Mapping[Partition, int], step: int, now: int
    ) -> Limit:
        """`ends` are all input partitions', looked up after `now`; `read` is how far they are."""
        if ends != self._ends or any(read.get(p, 0) < end for p, end in ends.items()):
            self._ends, self._quiet_since = ends, now
        # Records tell the time while they flow, however old they are. Then the wall clock does.
        flowing = now - self._quiet_since < _QUIET_MS
        present = Limit(max(clocks.values(), default=NEVER) if flowing else now, step)
        limits = []
        for partition, end in ends.items():
            limit = Limit(clocks.get(partition, NEVER), FOREVER)
            for barrier in (self._barriers.pop(partition, None), (end, present)):
                if barrier and read.get(partition, 0) < barrier[0]:
                    self._barriers[partition] = barrier
                    break
                limit = barrier[1] if barrier else limit
            limits.append(limit)
        return Limit(min(limit.time for limit in limits), min(limit.step for limit in limits))
