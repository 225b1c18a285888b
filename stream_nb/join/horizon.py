"""Works out which waiting events may expire.

An event must not expire while its label may still lie unread in an input partition.
"""

from collections.abc import Mapping
from typing import NamedTuple

from stream_nb.join.clock import BURST, FOREVER, NEVER
from stream_nb.records.messages import Offsets, Partition

QUIET_MS = 5000  # without records for so long, the wall clock tells the time
_LONGEST_PAUSE_MS = 3_600_000


class ExpiryLimit(NamedTuple):
    """Ids may expire whose deadline is before `time`, and that arrived by the join's `progress`."""

    time: int
    progress: int


class Backfill:
    """Notices old records that are sent while it watches. Their labels may not be sent yet."""

    def __init__(self, wait: int) -> None:
        self._pause = min(wait, _LONGEST_PAUSE_MS)
        self._noticed: Offsets = {}  # at first the inputs' ends, since a backlog is no backfill
        self._until = NEVER

    def may_go_on(self, ends: Offsets, overdue: Offsets, now: int) -> bool:
        """Tell whether overdue records came of late. `overdue` has the offsets after the last."""
        self._noticed = ends | self._noticed
        for partition in ends.keys() & overdue.keys():
            if overdue[partition] > self._noticed[partition]:
                self._noticed[partition] = overdue[partition]
                self._until = now + self._pause
        return now < self._until


class Horizon:
    """Each input partition sets a limit, and the strictest one holds.

    A partition with a backlog allows expiry up to its own record time. Once it has been read to
    where it ended at some moment, it allows what was due at that moment.
    """

    def __init__(self) -> None:
        # For each partition: an end that it has yet to reach, and the limit that holds from then.
        self._barriers: dict[Partition, tuple[int, ExpiryLimit]] = {}
        self._ends: Offsets = {}
        self._first_read: Offsets = {}
        self._quiet_since = 0

    def advance(
        self,
        ends: Offsets,
        read: Offsets,
        clocks: Mapping[Partition, int],
        progress: int,
        now: int,
        unread_from: Offsets | None = None,
    ) -> ExpiryLimit:
        """Return how far events may expire, given how far the inputs have been read.

        `ends` are all input partitions' end offsets, looked up after `now`. `read` is the offset
        that each has reached, and `clocks` its record time. Where a partition's owner has read
        ahead, `unread_from` has a time that no unread record precedes.
        """
        if ends != self._ends or any(read.get(p, 0) < end for p, end in ends.items()):
            self._ends = ends
            self._quiet_since = now
        # Records tell the time while they flow, however old they are. Then the wall clock does.
        flowing = now - self._quiet_since < QUIET_MS
        present = ExpiryLimit(max(clocks.values(), default=NEVER) if flowing else now, progress)
        limits = []
        for partition, end in ends.items():
            # A new owner may have begun inside a burst, with no jump to show it.
            position = read.get(partition, 0)
            sure = position - self._first_read.setdefault(partition, position) > BURST
            clock = clocks.get(partition, NEVER) if sure else NEVER
            ahead = (unread_from or {}).get(partition, NEVER)
            limit = ExpiryLimit(ahead if ahead > NEVER else clock, FOREVER)
            for barrier in (self._barriers.pop(partition, None), (end, present)):
                if barrier and position < barrier[0]:
                    self._barriers[partition] = barrier
                    break
                limit = barrier[1] if barrier else limit
            limits.append(limit)
        return ExpiryLimit(
            min(limit.time for limit in limits), min(limit.progress for limit in limits)
        )
