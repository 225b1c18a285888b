"""How many events usually pass between two labelled ones, and how many are beyond chance."""

import msgspec
import numpy as np

from stream_nb.join.clock import NEVER
from stream_nb.records.batch import Mask

# Before the first label nothing is known of the stream, and this many events may be assumed.
FIRST_GAP = 100
SHORTEST_OUTAGE = 30  # events
_FALSE_ALARM_CHANCE = 1e-4  # for each gap
_GAPS_KEPT = 200  # however old they are


class LabelGaps(msgspec.Struct):
    """Faded sums over past gaps. A gap is a labelled event and the unlabelled ones before it."""

    count: float = 0
    total: float = 0
    squares: float = 0
    # The gap that is still open: its events so far, and the deadline of the first of them.
    open_events: int = 0
    open_since: int = NEVER

    @property
    def label_share(self) -> float:
        """The share of events that get a label. It needs at least one gap."""
        return self.count / self.total

    @property
    def burstiness(self) -> float:
        """The variance of a count of labels over its mean: 1 where labels are independent."""
        return max(self.squares * self.count / (2 * self.total**2), 1)

    @property
    def longest_by_chance(self) -> float:
        """The longest gap that chance explains.

        Labels come in bursts, so the gaps that matter are those between bursts. They are taken
        to be exponential, with a rate known only from k of them. The next one then exceeds x
        with the chance (1 + x / total) ** -k.
        """
        if not self.count:
            return FIRST_GAP
        bursts = max(self.count / self.burstiness, 1)
        return max(self.total * float(_FALSE_ALARM_CHANCE ** (-1 / bursts) - 1), SHORTEST_OUTAGE)

    def add(self, size: float, times: float = 1) -> None:
        """Count a gap of this size, so many times."""
        self.count += times
        self.total += times * size
        self.squares += times * size**2

    def add_events(self, labelled: Mask, last_deadline: int) -> None:
        """Take in the next events, in the order of their deadlines."""
        ends = np.flatnonzero(labelled)
        if len(ends):
            gaps = np.diff(ends, prepend=-1 - self.open_events).astype(np.float64)
            if not self.count:  # the labels may have started later than the events
                gaps[0] = min(gaps[0], FIRST_GAP)
            self.count += len(gaps)
            self.total += float(gaps.sum())
            self.squares += float(gaps @ gaps)
            self.open_events = 0
        if not self.open_events:
            self.open_since = last_deadline
        self.open_events += len(labelled) - (int(ends[-1]) + 1 if len(ends) else 0)

    def fade(self, factor: float) -> None:
        """Scale down the weight of past gaps, but keep enough of them to judge by."""
        factor = max(factor, _GAPS_KEPT / max(self.count, _GAPS_KEPT))
        self.count *= factor
        self.total *= factor
        self.squares *= factor
