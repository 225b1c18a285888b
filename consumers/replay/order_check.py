"""Checking, in bounded memory, that a file's records are in order of time."""

import numpy as np

from stream_nb.errors import InputError, quote
from stream_nb.records.batch import Indices

_SAMPLED = 512
# Of all pairs of records. In a shuffled file, or one sorted by card, half are the wrong way round.
_UNSORTED_PAIRS = 0.2
_MANY_FALLS = 10  # each burst from a wrong clock gives one
_DOUBTFUL_PAIRS = 0.01
_DOUBTFUL_FALLS = 0.05  # of the records
_ENOUGH_RECORDS = 100_000  # to refuse a file before its end


class OrderCheck:
    """Watches a file's times go by, to refuse or warn of a file that is not sorted by them.

    It counts falls, where time goes back by more than `slack` from one record to the next, and
    estimates the share of all pairs of records that are the wrong way round.
    """

    def __init__(self, field: str, slack: int, need: str | None) -> None:
        """Start a check. `need` names what depends on the order; without it no file is refused."""
        self.field = field
        self.slack = slack
        self._need = need
        self._given = _EvenSample()
        self._steadied = _EvenSample()
        self._last = np.empty(0, np.int64)
        self._falls = 0

    def add(self, given: Indices, steadied: Indices) -> None:
        """Take the next times, as the file has them and with wrong clocks mended."""
        self._given.add(given)
        self._steadied.add(steadied)
        times = np.concatenate([self._last, given])
        self._falls += int(np.count_nonzero(np.diff(times) < -self.slack))
        self._last = times[-1:]
        if self._given.count >= _ENOUGH_RECORDS and self._falls >= _MANY_FALLS:
            self.require_sorted()

    def require_sorted(self) -> None:
        """Raise InputError if the file is clearly unsorted, and something depends on its order."""
        if self._need and self._reversed_pairs() >= _UNSORTED_PAIRS:
            raise InputError(
                f"{self._description()}, and {self._need} depends on their order. Give --sort, or"
                " --keep-order if they really come in this order"
            )

    def warnings(self) -> list[str]:
        """Warn of a file with enough disorder to doubt that the records came in this order."""
        often = self._falls >= max(_MANY_FALLS, _DOUBTFUL_FALLS * self._given.count)
        if not (often or self._steadied.reversed_pairs(self.slack) >= _DOUBTFUL_PAIRS):
            return []
        return [f"{self._description()}. Unless they really come in this order, give --sort"]

    def _reversed_pairs(self) -> float:
        """Return the share of pairs in the wrong order, excusing a few bursts from wrong clocks."""
        # Each card's short history passes for a burst from a wrong clock, but there are many.
        sample = self._given if self._falls >= _MANY_FALLS else self._steadied
        return sample.reversed_pairs(self.slack)

    def _description(self) -> str:
        """Say how far the file is out of order, for an error or a warning."""
        share = self._given.reversed_pairs(self.slack)
        falls = f"time falls back at {self._falls:,} of {self._given.count:,} records, and "
        return (
            f"the file is not in order of {quote(self.field)}: {falls if self._falls else ''}"
            f"{share:.1%} of its pairs of records are the wrong way round"
        )


class _EvenSample:
    """A bounded, evenly spaced sample of times: every n-th, where n doubles as more come."""

    def __init__(self) -> None:
        self.count = 0
        self._stride = 1
        self.times = np.empty(0, np.int64)

    def add(self, times: Indices) -> None:
        """Keep every n-th of the next times, and halve the sample whenever it grows too large."""
        self.times = np.append(self.times, times[-self.count % self._stride :: self._stride])
        self.count += len(times)
        while len(self.times) > _SAMPLED:
            self.times = self.times[::2]
            self._stride *= 2

    def reversed_pairs(self, slack: int) -> float:
        """Return the share of pairs whose first time is over `slack` later than the second."""
        times = self.times
        reversed_pairs = np.count_nonzero(np.triu(times[:, None] > times + slack))
        return float(reversed_pairs / max(len(times) * (len(times) - 1) // 2, 1))
