"""What a command does while its kernels compile: it shows progress, and uses a second core."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress

from stream_nb.kernels.progress import on_compiling

from .clock import Clock

_SECONDS_BETWEEN_LINES = 3


def showing_progress(
    say: Callable[[str], object], clock: Clock = time
) -> AbstractContextManager[None]:
    """Have `say` show a line when compiling starts, and every few seconds while it goes on."""
    started: float | None = None
    said = 0.0

    def show() -> None:
        nonlocal started, said
        now = clock.monotonic()
        if started is None:
            started = said = now
            say("compiling the kernels for this machine; later starts take them from a cache")
        elif now - said >= _SECONDS_BETWEEN_LINES:
            said = now
            say(f"still compiling, after {now - started:.0f} s")

    return on_compiling(show)


def compile_command(groups: Sequence[str]) -> list[str]:
    """Return the command that compiles these groups of `worker/kernels.py`, in one process."""
    options = [f"--only={group}" for group in groups]
    return [sys.executable, "-P", "-m", "stream_nb.consumers", "compile", *options]


@contextmanager
def compiling_ahead(groups: Sequence[str]) -> Iterator[None]:
    """Have a second process compile these groups of kernels, once this one starts to compile.

    One is enough, since the model's kernel alone takes as long as the others together. If it fails,
    this process compiles each kernel when it needs it.
    """
    wanted = bool(groups) and _usable_cores() > 1

    def start() -> None:
        nonlocal wanted
        if wanted:
            wanted = False
            quiet = subprocess.DEVNULL
            with suppress(OSError):
                command = compile_command(groups)
                child = subprocess.Popen(command, stdin=quiet, stdout=quiet, stderr=quiet)
                cleanup.enter_context(child)
                cleanup.callback(child.kill)

    with ExitStack() as cleanup, on_compiling(start):
        yield


def _usable_cores() -> int:
    """Return the number of cores that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
