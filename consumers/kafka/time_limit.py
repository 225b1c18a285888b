"""Limits on how long a client call may take, and on how often it is tried."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import TypeVar

from .port import KafkaTroubleError

T = TypeVar("T")

_CLOSE_TIMEOUT_S = 2
_TRIES_A_SECOND = 20


def in_background(doing: str, call: Callable[[], T]) -> Future[T]:
    """Run `call` on a daemon thread named `doing`, so that a hung call cannot block the exit."""
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(call())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, name=doing, daemon=True).start()
    return outcome


def within(seconds: float, doing: str, call: Callable[[], T]) -> T:
    """Return the result of `call`, or raise if it takes over `seconds`: clients can hang.

    A call that overruns is left behind on a daemon thread, so its client must be closed.
    """
    outcome = in_background(doing, call)
    if not wait([outcome], seconds).done:
        raise KafkaTroubleError(f"Kafka did not answer within {seconds:g} s while {doing}")
    return outcome.result()


def close_quietly(close: Callable[[], object]) -> None:
    """Close a client, ignoring errors and waiting only briefly, since Kafka may be down."""
    with suppress(Exception):
        within(_CLOSE_TIMEOUT_S, "closing", close)


def retried(
    call: Callable[[], T], is_transient: Callable[[Exception], bool], seconds: int = 2
) -> T:
    """Return the result of `call`, trying again for about `seconds` while its errors are transient.

    A new or re-elected leader needs a moment before it answers.
    """
    for _ in range(_TRIES_A_SECOND * seconds):
        try:
            return call()
        except Exception as error:
            if not is_transient(error):
                raise
        time.sleep(1 / _TRIES_A_SECOND)
    return call()
