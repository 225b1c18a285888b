"""Telling callers when kernels are really compiled, not loaded. This does not import numba."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

Listener = Callable[[], None]

_listeners: list[Listener] = []


@contextmanager
def on_compiling(listener: Listener) -> Iterator[None]:
    """Call `listener` before each function is compiled, and while another process is waited for."""
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)


def report_compiling() -> None:
    """Call the listeners, on the thread that compiles."""
    for listener in tuple(_listeners):
        listener()
