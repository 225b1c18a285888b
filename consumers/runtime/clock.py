"""The worker's source of time. The `time` module is one; tests pass one that they move by hand."""

from typing import Protocol


class Clock(Protocol):
    def time(self) -> float: ...

    def monotonic(self) -> float: ...
