"""A time limit for client calls that have none."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

from .port import KafkaTroubleError

T = TypeVar("T")


def within(seconds: float, doing: str, call: Callable[[], T]) -> T:
    """A call that overruns is left behind on a daemon thread, so its client must be closed."""
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(call())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, name=doing, daemon=True).start()
    if not wait([outcome], seconds).done:
        raise KafkaTroubleError(f"Kafka did not answer within {seconds:g} s while {doing}")
    return outcome.result()
