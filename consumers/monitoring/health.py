"""Whether the worker's loop still turns, and whether it is serving."""

import os
import threading
import time

import structlog

log = structlog.get_logger()

# Both are longer than any wait that the worker itself allows.
STALLED_S = 45
GIVE_UP_S = 120


class Health:
    def __init__(self) -> None:
        self._last_beat = time.monotonic()
        self.ready = False

    def beat(self) -> None:
        self._last_beat = time.monotonic()

    @property
    def silence(self) -> float:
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
        while strikes < 5:
            time.sleep(1)
            strikes = strikes + 1 if health.silence > GIVE_UP_S else 0
        log.critical("the worker's loop has stalled; exiting", seconds=round(health.silence))
        os._exit(1)

    threading.Thread(target=watch, name="watchdog", daemon=True).start()
