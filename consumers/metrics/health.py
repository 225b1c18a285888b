"""A worker's liveness and readiness, for the probes, the live page and the watchdog."""

import os
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

import structlog

log = structlog.get_logger()

# Both are longer than any wait that the worker itself allows.
STALLED_S = 45
GIVE_UP_S = 120
_STRIKES = 5


class Trouble(NamedTuple):
    """A failure that still lasts."""

    since: float
    cause: str  # the latest


class Status(NamedTuple):
    """A copy of a worker's health at one moment."""

    ready: bool
    silence: float  # seconds since the loop last turned
    address: str  # Kafka's
    connecting_since: float | None  # through failed attempts, until a broker answers
    failure: Trouble | None  # until the worker is ready again


class Health:
    """The state of a worker's loop and of its connection to Kafka, which any thread may read."""

    def __init__(self, clock: Callable[[], float] = time.time) -> None:
        self.assignments = 0  # how often it has become ready
        self._clock = clock
        self._last_beat = time.monotonic()
        self._ready = False
        self._address = ""
        self._connecting_since: float | None = None
        self._failure: Trouble | None = None

    @property
    def ready(self) -> bool:
        """True from the end of a takeover until the next rebalance or failure."""
        return self._ready

    @ready.setter
    def ready(self, ready: bool) -> None:
        if ready:
            self.assignments += 1
            self._failure = None
        self._ready = ready

    def connecting(self, address: str) -> None:
        """Note an attempt to connect. A retry keeps the time of the first attempt."""
        self._address = address
        self._connecting_since = self._connecting_since or self._clock()

    def connected(self) -> None:
        self._connecting_since = None

    def failed(self, cause: str) -> None:
        """Note a failed Kafka call. Repeated failures keep the time of the first."""
        # A call to a dead broker takes a while to fail: the trouble began when the loop stopped.
        since = self._failure.since if self._failure else self._clock() - self.silence
        self._failure = Trouble(since, cause)

    def status(self) -> Status:
        return Status(
            self._ready, self.silence, self._address, self._connecting_since, self._failure
        )

    def beat(self) -> None:
        """Note that the loop has turned, so that neither probe nor watchdog takes it for hung."""
        self._last_beat = time.monotonic()

    @property
    def silence(self) -> float:
        """The seconds since the loop last turned."""
        return time.monotonic() - self._last_beat

    @property
    def alive(self) -> bool:
        return self.silence < STALLED_S

    @property
    def serving(self) -> bool:
        return self.alive and self.ready


def start_watchdog(health: Health) -> None:
    """End the process when its loop hangs: its heartbeats would keep its partitions forever."""

    def watch() -> None:
        strikes = 0
        # Counting looks gives a process that was merely suspended time to beat again.
        while strikes < _STRIKES:
            time.sleep(1)
            strikes = strikes + 1 if health.silence > GIVE_UP_S else 0
        log.critical("the worker's loop has stalled; exiting", seconds=round(health.silence))
        os._exit(1)

    threading.Thread(target=watch, name="watchdog", daemon=True).start()
