"""The worker's source of time. The `time` module is one; tests pass one that they move by hand."""

from typing import Protocol


class Clock(Protocol):
    """A source of time that tests can replace."""

    def time(self) -> float:
        """Return the seconds since 1970."""

    def monotonic(self) -> float:
        """Return seconds that never go back, for measuring durations."""
