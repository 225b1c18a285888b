"""`stream-nb demo`: the whole service on a local Kafka, in one command."""

import signal
import sys
from typing import Annotated

import typer


def demo(
    seconds: Annotated[int, typer.Option(min=1, max=3600, help="How long to feed rows.")] = 30,
) -> None:
    """Start a local Kafka, feed it a real stream, and serve it. Needs Java 17+."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        from ..dev.demo.run import run_demo

        print(run_demo(seconds))
    except KeyboardInterrupt:
        print("Stopped.", file=sys.stderr)
