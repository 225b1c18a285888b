"""`stream-nb broker`: a local Kafka to try things on."""

import signal
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer


def broker(
    port: Annotated[int, typer.Option(min=1, max=65535, help="Port on 127.0.0.1.")] = 9092,
    data_dir: Annotated[
        Path | None,
        typer.Option(help="Keep topics here across restarts. Default: discard them on exit."),
    ] = None,
) -> None:
    """Run single-node Apache Kafka on loopback, in the foreground. Needs Java 17+."""
    from ..dev.jars import KAFKA_VERSION
    from ..dev.local_broker import LocalBroker

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), LocalBroker(port, data_dir) as kafka:
        print(
            f"Apache Kafka {KAFKA_VERSION} is ready on {kafka.bootstrap}. Ctrl-C stops it.",
            file=sys.stderr,
        )
        while True:
            kafka.check_running()
            time.sleep(0.5)
