"""Record time that a burst from one wrong clock cannot move.

A *jump* is a difference of more than `slack` between the timestamps of neighbours in a partition.
A *burst* is up to BURST records between a jump and a jump back, and takes its neighbours' time.
So a jump is in doubt until that many records have followed it. A replay reads ahead to find out;
a worker cannot, and holds expiry back meanwhile. All times are in milliseconds.
"""

import numpy as np

from stream_nb.records.batch import Indices

NEVER = -(2**62)
FOREVER = 2**62
BURST = 1000
MAX_SLACK = 60_000
_CONTEXT = 2 * BURST  # records: a burst, and what came before it
_LIVE = 5000  # a timestamp this near the wall clock is right


def slack_for(wait: int) -> int:
    """Return the largest clock error not worth doubting: one that cuts 2% off `wait`."""
    return min(wait // 50, MAX_SLACK)


def steadied(stamps: Indices, slack: int, *, whole: bool = True) -> Indices:
    """Return the times with each burst moved between its neighbours. Lasting jumps stay.

    Unless the stamps are `whole`, more may follow, and a fall that they may explain stays too.

    >>> steadied(np.array([10, 900, 901, 13, 14, 0, 0, 17, 500, 501]), slack=2).tolist()
    [10, 13, 13, 13, 14, 14, 14, 17, 500, 501]
    """
    times = stamps.copy()
    for fall in (np.flatnonzero(np.diff(stamps) < -slack) + 1).tolist():
        high = int(times[fall - 1])
        low = int(times[fall])
        if high - low <= slack:  # inside a burst that is already moved
            continue
        # Either the records before the fall are ahead, or those after it are behind.
        before = times[max(fall - BURST - 1, 0) : fall]
        after = times[fall : fall + BURST + 1]
        size = max((high - low) // 2, slack)
        ahead = _records_until_jump(-before[::-1], size, -low - slack)
        behind = _records_until_jump(after, size, high - slack)
        # At an edge, a burst has only one jump.
        to_start = len(before) if len(before) <= BURST and before.min() > low else 0
        to_end = len(after) if len(after) <= BURST and after.max() < high else 0
        if not (whole or behind) and (0 < to_end < ahead if ahead else to_start):
            continue
        if not (ahead or behind):
            ahead = to_start
            behind = to_end
        if ahead and (not behind or ahead <= behind):
            np.minimum(before[-ahead:], low, out=before[-ahead:])
        else:
            np.maximum(after[:behind], high, out=after[:behind])
    return times


def _records_until_jump(times: Indices, size: int, level: int) -> int:
    """Count the records before the first rise of over `size` that reaches `level`, or 0."""
    jumps = np.flatnonzero((times[1:] - times[:-1] > size) & (times[1:] >= level))
    return int(jumps[0]) + 1 if len(jumps) else 0


def _before_first_jump(times: Indices, slack: int) -> int:
    """Return the index of the last record before a jump, or of the last of all."""
    jumps = np.flatnonzero(np.abs(np.diff(times)) > slack)
    return int(jumps[0]) if len(jumps) else len(times) - 1


class RecordClock:
    """One partition's time, for a reader that must answer at once."""

    def __init__(self, slack: int) -> None:
        self.reached = NEVER  # as far as is beyond doubt; a backfill takes it back
        self._slack = slack
        self._recent = np.empty(0, np.int64)

    def read(self, stamps: Indices, now: int) -> Indices:
        """Return each record's time, with bursts moved and none past `now`. Update `reached`."""
        known = np.concatenate([self._recent, np.clip(stamps, -1, now)])
        times = steadied(known, self._slack, whole=False)
        self._recent = known[-_CONTEXT:]
        live = abs(int(stamps[-1]) - now) <= _LIVE
        recent = times[-2:] if live else times[-BURST - 1 :]
        sure = min(_before_first_jump(recent, self._slack), max(len(recent) - 2, 0))
        self.reached = int(recent[sure:].min())
        return times[-len(stamps) :]


class ReadAhead:
    """One partition's times, for a reader that can keep records back until they are sure."""

    def __init__(self, slack: int, now: int) -> None:
        self._slack = slack
        self._now = now
        self._stamps = np.empty(0, np.int64)
        self._answered = 0  # of those stamps

    def read(self, stamps: Indices, *, last: bool = False) -> Indices:
        """Take in more timestamps, and return the times of the next records that are now sure.

        That may be none. With `last`, no more will follow, and it returns all that are left.
        """
        known = np.concatenate([self._stamps, np.clip(stamps, -1, -NEVER)])
        times = steadied(known, self._slack)
        start = self._answered
        if last:
            end = len(known)
            self._doubt_the_future(times[-BURST - 1 :])
        elif len(known) <= _CONTEXT:  # the first records may be a burst
            end = start
        else:
            tail = known[-_CONTEXT:]
            end = max(start, len(known) - len(tail) + _before_first_jump(tail, self._slack) + 1)
        dropped = max(end - _CONTEXT, 0)
        self._stamps = known[dropped:]
        self._answered = end - dropped
        return times[start:end]

    def _doubt_the_future(self, times: Indices) -> None:
        """Move a final burst that lies in the future back to the last time before it, in place.

        Only the wall clock can tell a burst at the very end from the records after a gap.
        """
        past = np.flatnonzero(times <= self._now)
        if len(past) and (times[past[-1] + 1 :] > times[past[-1]] + self._slack).all():
            times[past[-1] :] = times[past[-1]]
