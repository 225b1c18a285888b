"""Sizing steps, so that each ends well within its transaction's time-out and Kafka's quotas."""

import math
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import structlog

from stream_nb.join.store import STEP_BYTES

from ..kafka.port import MAX_POLL_BYTES, KafkaTroubleError
from ..runtime.clock import Clock

log = structlog.get_logger()

FIRST_STEP_RECORDS = 1_000
MAX_STEP_RECORDS = 80_000
JOIN_STEP_RECORDS = 20_000  # a joining step holds each event in several forms
_MIN_STEP_RECORDS = 20
_CPU_SECONDS = 1.0
# Well inside the transaction time-out. Any lower, and small steps would make a slow broker slower.
_ELAPSED_SECONDS = 3.0
# A quota lets about ten seconds' worth pass at once, and then stalls the writer. So a quick step
# is no proof that a much larger one would end in time.
_QUOTA_WINDOW_S = 11
_GROWTH = 1.3  # a step
_THROTTLED_GROWTH = 0.02  # a second
_RELIEVED_GROWTH = 0.1  # a second, after a whole window without throttling
_THROTTLED_STEPS_A_WINDOW = 25
_THROTTLED_RECORDS = 200  # at least, for a worker that meets a quota which others have used up
_THROTTLING_ENDS_S = 60
_REMINDER_S = 300
_TIMED_OUT_SHARE = 1 / 4  # of a step that ran out of time, for the next try
_SHORTEST_S = 1e-6


@dataclass
class StepSize:
    """How much input a step took."""

    records: int
    bytes: int


class Pacing:
    """The most records that the next step may take. It outlives a worker's sessions."""

    def __init__(self, clock: Clock = time) -> None:
        self._clock = clock
        self._limit: float = FIRST_STEP_RECORDS
        self._recent: deque[tuple[float, int]] = deque()  # when steps ended, and their records
        self._throttled_at = -math.inf
        self._warned_at = -math.inf

    @property
    def limit(self) -> int:
        return int(self._limit)

    @property
    def join_bytes(self) -> int:
        """The most bytes that the join may write in a step, since no poll bounds its work."""
        share = min(self._limit / JOIN_STEP_RECORDS, 1) if self._throttled else 1
        return int(STEP_BYTES * share)

    @contextmanager
    def step(self, size: StepSize) -> Iterator[StepSize]:
        """Time a step. One that takes fewer records than it was offered corrects its `size`."""
        started = self._clock.monotonic()
        cpu_before = time.process_time()
        try:
            yield size
        except KafkaTroubleError:
            if size.records and self._clock.monotonic() - started > _ELAPSED_SECONDS:
                self._set_limit(min(self._limit, size.records) * _TIMED_OUT_SHARE)
                log.warning("a step ran out of time; taking smaller ones", records=self.limit)
            raise
        if size.records:
            self.note_step(
                size, time.process_time() - cpu_before, self._clock.monotonic() - started
            )

    def note_step(self, size: StepSize, cpu_seconds: float, elapsed: float) -> None:
        """Shrink the limit after a step that cost too much, and let it grow after any other."""
        now = self._clock.monotonic()
        records = size.records
        self._recent.append((now, records))
        while self._recent[0][0] < now - _QUOTA_WINDOW_S:
            self._recent.popleft()
        # How many times as large the step could have been.
        room = min(
            _CPU_SECONDS / max(cpu_seconds, _SHORTEST_S),
            _ELAPSED_SECONDS / max(elapsed, _SHORTEST_S),
            MAX_POLL_BYTES / max(size.bytes, 1),
        )
        if room < 1:
            self._set_limit(min(self._limit, records * room))
        else:
            # A small step is mostly overhead, and says little about what a large one would cost.
            full = self._limit if records == self.limit else records
            self._set_limit(max(self._limit, full * min(room, self._growth(elapsed))))

    def note_throttling(self, seconds: float) -> None:
        """Take smaller steps, because brokers have delayed writes by so many seconds."""
        now = self._clock.monotonic()
        if not self._throttled:
            # What has just passed is about what the quota allows in a window.
            passed = sum(records for at, records in self._recent if at >= now - _QUOTA_WINDOW_S)
            self._set_limit(
                min(self._limit, max(passed / _THROTTLED_STEPS_A_WINDOW, _THROTTLED_RECORDS))
            )
        self._throttled_at = now
        if now - self._warned_at >= _REMINDER_S:
            self._warned_at = now
            log.warning(
                "Kafka is throttling this worker's writes. If lag grows, raise its quota"
                " (producer_byte_rate or request_percentage), or set a compression type under"
                " [kafka.options]",
                seconds=round(seconds, 3),
                step_records=self.limit,
            )

    @property
    def _throttled(self) -> bool:
        """Tell whether a broker has delayed this worker's writes lately."""
        return self._clock.monotonic() - self._throttled_at < _THROTTLING_ENDS_S

    def _growth(self, elapsed: float) -> float:
        """Return the factor by which the limit may grow after a step of so many seconds."""
        if not self._throttled:
            return _GROWTH
        relieved = self._clock.monotonic() - self._throttled_at > _QUOTA_WINDOW_S
        return 1 + elapsed * (_RELIEVED_GROWTH if relieved else _THROTTLED_GROWTH)

    def _set_limit(self, limit: float) -> None:
        """Set the limit on a step's records, within its fixed bounds."""
        self._limit = min(max(limit, _MIN_STEP_RECORDS), MAX_STEP_RECORDS)
