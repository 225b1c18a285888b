"""How much a step may take, and whether the worker keeps up."""

from collections import deque

import structlog

from ..kafka.port import MAX_POLL_BYTES

log = structlog.get_logger()

FIRST_STEP_RECORDS = 1_000
MAX_STEP_RECORDS = 40_000
JOIN_STEP_RECORDS = 10_000  # a joining step holds each event in several forms
_MIN_STEP_RECORDS = 20
_STEP_SECONDS = 1.0  # well inside the transaction time-out
_WORRYING_LAG = 10_000


def next_step_records(limit: int, records: int, size: int, seconds: float) -> int:
    """The limit for the next step, from the bytes and CPU time that the last one cost.

    A step takes only what has arrived, so it is small when traffic is light. Time spent
    waiting does not count: smaller steps would only make a slow broker slower.
    """
    affordable = int(
        records * min(_STEP_SECONDS / max(seconds, 1e-6), MAX_POLL_BYTES / max(size, 1))
    )
    # A small step is mostly overhead, and says little about what a large one would cost.
    if affordable >= records:
        affordable = max(affordable, limit)
    return min(max(affordable, _MIN_STEP_RECORDS), MAX_STEP_RECORDS)


class ClientAdvice:
    """Says once that there is a faster client, when lag keeps growing on the slower one."""

    def __init__(self, client: str) -> None:
        self._said = client != "kafka-python"
        self._lags: deque[int] = deque(maxlen=15)

    def note_lag(self, lag: int) -> None:
        """About once a second."""
        lags = self._lags
        lags.append(lag)
        growing = len(lags) == lags.maxlen and lags[0] < lags[len(lags) // 2] < lag
        if growing and lag > _WORRYING_LAG and not self._said:
            self._said = True
            log.warning(
                'falling behind. The `fast` extra, with kafka.client = "confluent", is several'
                " times as fast",
                lag=lag,
            )
