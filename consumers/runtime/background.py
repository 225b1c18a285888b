"""A thread that works beside a block of code."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def in_background(
    name: str,
    work: Callable[[threading.Event], None],
    patience_s: float,
    on_stop: Callable[[], None] = lambda: None,
) -> Iterator[None]:
    """Run `work` in a thread, and set its event when the block ends.

    It then calls `on_stop`, and waits only `patience_s` for the thread, since a call to a dead
    broker must not hold up the exit.
    """
    stop = threading.Event()
    thread = threading.Thread(target=work, args=(stop,), name=name, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        on_stop()
        thread.join(patience_s)
